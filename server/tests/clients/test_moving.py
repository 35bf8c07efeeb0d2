"""tessera-move, between clusters of Redis, Valkey and Tessera."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from certificates import make_certificate
from clusters import lab_fixture, reshard  # noqa: F401
from conftest import PATIENCE, eventually, free_port
from moving import (
    PROGRAM,
    Cluster,
    Mixer,
    Writer,
    assert_same,
    ends,
    fill,
    follow_fixture,  # noqa: F401
    run,
    slot_of,
    transact,
)
from replicas import site_fixture  # noqa: F401
from workload import pipeline

ONE = ((0, 16383),)
TWO = ((0, 999, 7000, 12000), (1000, 6999, 12001, 16383))
THREE = ((0, 5000), (5001, 11000), (11001, 16383))
LIBRARY = "#!lua name=%s\nredis.register_function('%s', function() return %d end)"


def load_library(node, name, number):
    assert node.call("FUNCTION", "LOAD", "REPLACE", LIBRARY % (name, name, number)) == name


def owns(node, slot):
    ranges = node.call("CLUSTER", "SLOTS")
    return any(first <= slot <= last and owner[1] == node.port for first, last, owner, *_ in ranges)


def await_refusal(writer):
    eventually(lambda: writer.refusals > 0)


@pytest.mark.parametrize("make", ["redis74", "redis", "valkey"])
def test_a_cluster_moves_through_its_failovers_and_back(lab, follow, make):
    source, target = Cluster(lab, make, TWO), Cluster(lab, "tessera", THREE)
    first, second = source.nodes
    replicas = [source.add_replica(node) for node in (first, second)]
    target.add_replica(target.nodes[0])
    fill(source.ready(), 3000)
    load_library(first, "early", 1)
    with Writer(source) as writer, Mixer(source, make) as mixer:
        mixer.advance(4)
        follower = follow(*ends(source, target.ready())).await_line()
        source.fail_over(replicas[0])
        follower.await_line(f"Resumed the stream of {replicas[0].address}")
        assert follower.snapshots() == 2
        source.replace(second, replicas[1])
        # Redis itself may lose what a killed primary has acknowledged.
        writer.advance()
        before_takeover = set(writer.acknowledged)
        load_library(replicas[1], "late", 2)
        mixer.advance(4)
        follower.cut_over()
        await_refusal(writer)
    assert len(writer.acknowledged) > len(before_takeover)
    assert writer.lost(target) == writer.lost(source) <= before_takeover
    assert_same(source, target)
    assert [node.call("FCALL", "late", 0) for node in target.primaries()] == [2, 2, 2]
    assert "a cutover has closed the source" in run(
        "check", "--replace", *ends(source, target), status=1
    )

    assert "Reopened 3 nodes" in run("reopen", "--from", source.address)
    assert source.call("SET", "stray", 1) == "OK"
    with Writer(target, "back") as writer, Mixer(target, make) as mixer:
        follower = follow("--replace", *ends(target, source)).await_line()
        target.fail_over(target.nodes[3])
        mixer.advance(4)
        follower.cut_over()
        await_refusal(writer)
    assert not writer.lost(source)
    assert source.call("EXISTS", "stray") == 0
    assert_same(target, source)


def test_slots_move_within_either_cluster_and_the_target_fails_over(lab, follow):
    source, target = Cluster(lab, "redis", TWO), Cluster(lab, "tessera", THREE)
    replica = target.add_replica(target.nodes[2])
    source.nodes.append(new := source.start())
    source.meet(new)
    fill(source.ready(), 3000)
    with Writer(source) as writer, Mixer(source, "redis") as mixer:
        killed = follow(*ends(source, target.ready())).await_line()
        killed.kill()
        eventually(lambda: all("follow" not in it.call("CLIENT", "LIST") for it in target.nodes))
        assert "--replace deletes them" in run("follow", *ends(source, target), status=1)
        follower = follow("--replace", *ends(source, target)).await_line()
        # A write whose reply is lost must be neither lost nor repeated.
        for node in target.primaries():
            assert node.call("CLIENT", "PAUSE", 200, "WRITE") == "OK"
            writer.advance()
            assert node.call("CLIENT", "KILL", "TYPE", "normal") > 0
        reshard(source.nodes[0], source.nodes[1], 5)
        # Redis 8's atomic way, to a node that had no slots and then between two that have.
        for node, first, last in (new, 3000, 3999), (source.nodes[0], 15000, 15999):
            assert not node.call("CLUSTER", "MIGRATION", "IMPORT", first, last).startswith("-")
            eventually(partial(owns, node, first))
        reshard(target.nodes[0], target.nodes[1], 5)
        assert (
            not target.nodes[0].call("CLUSTER", "MIGRATION", "IMPORT", 7000, 8000).startswith("-")
        )
        eventually(partial(owns, target.nodes[0], 7000))
        follower.await_next()
        # The deletions stand for writes that the replica has missed.
        with follower.stopped():
            lost = [key for key in writer.keys if slot_of(key) > 11000]
            assert [target.nodes[2].call("DEL", key) for key in lost] == [1] * len(lost) != []
            offset = int(target.nodes[2].replication("master_repl_offset"))
            eventually(lambda: int(replica.replication("master_repl_offset")) >= offset)
            target.replace(target.nodes[2], replica)
        mixer.advance(4)
        follower.cut_over()
    assert follower.snapshots() == 3
    assert not writer.lost(target)
    assert_same(source, target)


@pytest.mark.parametrize("make", ["valkey", "tessera"])
def test_a_source_that_waits_for_its_replicas_can_still_move_slots(lab, follow, make):
    source, target = Cluster(lab, make, TWO), Cluster(lab, "tessera")
    first, second = source.nodes
    source.add_replica(first)
    fill(source.ready(), 3000)
    with Writer(source) as writer:
        follower = follow(*ends(source, target.ready())).await_line()
        reshard(first, second, 10)
        if make == "valkey":
            assert (
                second.call("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", 3000, 6999, "NODE", first.id)
                == "OK"
            )
            eventually(lambda: owns(first, 3000))
        else:
            assert first.call("CLUSTER", "REBALANCE") > 2000
        writer.advance()
        follower.cut_over()
    assert not writer.lost(target)
    assert_same(source, target)


def test_writes_that_reach_the_target_after_a_deadline_still_count(lab, follow):
    source, target = Cluster(lab, "redis", TWO), Cluster(lab, "tessera")
    fill(source.ready(), 100)
    follower = follow(*ends(source, target.ready())).await_line()
    with follower.stopped():
        transact(
            source,
            "{a}",
            """RPUSH {a}kept 1 2; PEXPIRE {a}kept 200; PERSIST {a}kept;
            SET {a}lock me PX 200; PEXPIRE {a}lock 9000000;
            SET {a}count 5 PX 200; INCR {a}count; RENAME {a}count {a}sum; PERSIST {a}sum;
            SADD {a}brief x; PEXPIRE {a}brief 200; SUNIONSTORE {a}all {a}brief; SMOVE {a}all {a}far x;
            SET {a}rate 1 PX 200; INCR {a}rate;
            HSET {a}h f 1 g 2; HPEXPIRE {a}h 200 FIELDS 1 f; HINCRBY {a}h f 1; HPERSIST {a}h FIELDS 1 f;
            HSETEX {a}i PX 200 FIELDS 1 f 1; EXPIRE {a}i 9000; HSET {a}i g 2""",
        )
        eventually(lambda: source.call("EXISTS", "{a}rate") == 0)
    eventually(lambda: target.call("SISMEMBER", "{a}far", "x"))
    other = next(node for node in source.nodes if node != source.owner("{a}"))
    assert other.call("FLUSHALL") == "OK"
    # WAIT does not take the follower for a replica.
    connection = source.owner("{a}").connect()
    assert pipeline(connection, [("SET", "{a}last", 1), ("WAIT", 1, 300)]) == ["OK", 0]
    follower.cut_over()
    assert target.call("MGET", "{a}sum", "{a}lock", "{a}rate") == ["6", "me", None]
    assert target.call("HMGET", "{a}h", "f", "g") == ["2", "2"]
    assert_same(source, target)


def test_values_over_the_targets_limits_and_a_snapshot_from_disk(lab, follow):
    limits = ("--proto-max-bulk-len", "1048576", "--client-query-buffer-limit", "1048576")
    source = Cluster(lab, "redis", ONE, "--repl-diskless-sync", "no")
    target, noise = Cluster(lab, "tessera", ONE, *limits), random.Random(1).randbytes
    assert source.ready().call("RPUSH", "list", *(noise(1000) for _ in range(3000))) == 3000
    follower = follow(*ends(source, target.ready())).await_line()
    assert source.call("SET", "string", noise(2_000_000)) == "OK"
    assert source.call("APPEND", "string", "end") == 2_000_003
    follower.cut_over()
    assert target.nodes[0].call("CONFIG", "GET", "proto-max-bulk-len")[1] == "1048576"
    assert_same(source, target)


def test_indexes_and_rules_move(lab, follow):
    source, target = Cluster(lab, "tessera", TWO), Cluster(lab, "tessera", THREE)
    node = source.ready().nodes[0]
    for line in (
        "FT.CREATE books PREFIX 1 book: SCHEMA title TEXT",
        "FT.CREATE old PREFIX 1 old: SCHEMA title TEXT",
        "FT.SYNUPDATE books g sea ocean",
    ):
        assert node.call(*line.split()) == "OK"
    for number in range(20):
        source.call("HSET", f"book:{number}", "title", "the sea", "year", number)
        source.call("HSET", f"old:{number}", "title", "gone")
    transact(
        source,
        "{t}",
        "TS.CREATE {t}raw; TS.CREATE {t}sum; TS.CREATERULE {t}raw {t}sum AGGREGATION sum 10; TS.ADD {t}raw 1 5",
    )
    with Mixer(source, "tessera") as mixer:
        mixer.advance(4)
        follower = follow(*ends(source, target.ready())).await_line()
        for line in (
            "FT.ALTER books SCHEMA ADD year NUMERIC",
            "FT.ALIASADD shelf books",
            "FT.DROPINDEX old DD",
        ):
            assert node.call(*line.split()) == "OK"
        # The target loses the series, and with it the rule.
        transact(source, "{t}", "TS.ADD {t}raw 2 6; PEXPIRE {t}raw 1; PERSIST {t}raw")
        follower.await_line("Only a snapshot has the compaction rules")
        mixer.advance(4)
    follower.cut_over()
    assert_same(source, target)
    assert target.call("TS.ADD", "{t}raw", 10, 0) == 10
    assert target.call("TS.RANGE", "{t}sum", "-", "+") == [[0, "11"]]
    for node in target.nodes:
        assert node.call("FT._LIST") == ["books"]
        assert node.call("FT.SEARCH", "shelf", "ocean @year:[5 9]", "LIMIT", 0, 0) == [5]


def test_a_cutover_that_cannot_finish_leaves_the_source_open(lab, follow, tmp_path):
    source, target = Cluster(lab, "redis"), Cluster(lab, "tessera")
    (node,), (other,) = source.ready().nodes, target.ready().nodes
    assert "no `tessera-move follow`" in run("cutover", "--dir", tmp_path, status=2)
    follower = follow(*ends(source, target)).await_line()
    assert "follow` writes to the target" in run("follow", *ends(source, target), status=1)
    assert "follow` writes to the source" in run("check", *ends(target, source), status=1)
    assert node.call("CONFIG", "SET", "min-replicas-to-write", 1) == "OK"
    assert other.call("CONFIG", "SET", "min-replicas-to-write", 1) == "OK"
    assert node.call("SET", "a", 1) == "OK"
    follower.await_line("the target answers: NOREPLICAS")

    def has_closed_in_vain():
        assert "No cutover" in run("cutover", "--dir", tmp_path, "--timeout", "1s", status=1)
        return "Closing the source" in follower.output()

    eventually(has_closed_in_vain)
    assert node.call("CONFIG", "GET", "min-replicas-to-write")[1] == "1"
    assert other.call("CONFIG", "SET", "min-replicas-to-write", 0) == "OK"
    eventually(lambda: other.call("GET", "a") == "1")

    assert (
        other.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "200kb") == "OK"
    )
    fill(source, 20000)
    follower.await_line("has evicted keys")
    assert follower.process.wait(PATIENCE) == 2


def test_check_lists_what_cannot_be_moved(lab):
    source = Cluster(lab, "tessera", TWO)
    target = Cluster(lab, "valkey", ONE, "--cluster-databases", "2")
    node, (other,) = source.ready().nodes[0], target.ready().nodes
    source.call("JSON.SET", "document", "$", "1")
    assert node.call("FT.CREATE", "books", "SCHEMA", "title", "TEXT") == "OK"
    for number, each in enumerate(source.nodes):
        load_library(each, "twice", number)
        each.call("SCRIPT", "LOAD", "return 1")
        each.call("ACL", "SETUSER", "app", "on", ">hunter2")
        each.call("CONFIG", "SET", "notify-keyspace-events", "Ex")
    assert (
        pipeline(other.connect(), [("SET", "a", 1), ("SELECT", 1), ("SET", "b", 1)]) == ["OK"] * 3
    )
    output = run("check", *ends(source, target), status=1)
    for line in (
        "Obstacle: the target has 1 keys; --replace",
        'Obstacle: 1 keys, such as "document", have the type ReJSON-RL',
        'Obstacle: the target lacks search, for the indexes "books"',
        """Obstacle: the source's primaries have different code in the library "twice\"""",
        "Note: 2 cached scripts",
        'Note: users are not moved, and the target lacks "app"',
        'Note: notify-keyspace-events is "xE" on the source, and "" on the target',
    ):
        assert line in output
    assert "1 keys in database 1" in run("check", *ends(target, source), status=1)
    assert "the same cluster" in run("check", *ends(source, source.nodes[1]), status=2)
    assert other.call("DBSIZE") == 1


def test_users_and_tls_with_no_secret_in_sight(lab, follow, tmp_path):
    (cert, key), (stranger, _) = (make_certificate(tmp_path, name) for name in ("node", "stranger"))
    tls = ("--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
    port = free_port()
    source = Cluster(lab, "redis", ONE, "--tls-port", port, "--tls-cluster", "yes", *tls)
    (node,), (other,) = source.ready().nodes, (target := Cluster(lab, "tessera").ready()).nodes
    fill(source, 100)
    page = (Path(__file__).parents[3] / "docs/moving.md").read_text()
    rules = [
        line.split()[4:] for line in page.splitlines() if line.startswith("ACL SETUSER mover on")
    ]
    for each, password, rule in zip((node, other), ("hunter2", "sesame"), rules, strict=True):
        assert each.call("ACL", "SETUSER", "mover", "on", f">{password}", *rule[1:]) == "OK"
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    flags = [
        *("--from", f"127.0.0.1:{port}", "--from-user", "mover", "--to", target.address),
        *("--to-user", "mover", "--from-cert", cert, "--from-key", key),
    ]
    secret = ("--from-password-file", tmp_path / "password")
    environment = {
        **os.environ,
        "TESSERA_TO_PASSWORD": "sesame",
        "TESSERA_FROM_PASSWORD": "hunter3",
    }
    outputs = [
        run("check", *flags, *secret, "--from-cacert", stranger, status=2, env=environment),
        run("check", *flags, "--from-cacert", cert, status=2, env=environment),
        run("check", "--from", "redis://me:hunter2@127.0.0.1:1", "--to", target.address, status=2),
    ]
    for output, cause in zip(
        outputs, ("UnknownIssuer", "password is wrong", "HOST:PORT"), strict=True
    ):
        assert cause in output
    flags += (*secret, "--from-cacert", cert)
    node.call("ACL", "SETUSER", "mover", "-psync")
    assert "'psync' command" in run("check", *flags, status=1, env=environment)
    node.call("ACL", "SETUSER", "mover", "+psync")
    follower = follow(*flags, env=environment).await_line()
    assert other.call("CLIENT", "KILL", "USER", "mover") > 0
    transact(source, "{a}", "RPUSH {a}l 2 1; SORT {a}l STORE {a}m")
    follower.cut_over()
    outputs += follower.output(), run("compare", *flags, env=environment)
    assert "Compared 102 keys: 0 differ" in outputs[-1]
    assert not any(word in output for output in outputs for word in ("hunter", "sesame"))


MANY = range(700)
SAME = [
    ["SET", "text", "x" * 300_000],
    ["RPUSH", "list", *MANY],
    ["SADD", "set", *MANY],
    ["ZADD", "zset", *(word for n in MANY for word in (n / 3, n))],
    ["HSET", "hash", *(word for n in MANY for word in (n, n))],
    ["HSET", "fields", "f", 1],
    ["PFADD", "hll", *MANY],
    ["ARSET", "array", 2**63, *MANY],
    ["VADD", "vectors", "VALUES", 2, 1, 3, "e"],
    *(["XADD", key, f"1-{n + 1}", "f", n] for key in ("stream", "groups") for n in MANY),
    ["XGROUP", "CREATE", "groups", "g", 0],
    ["XREADGROUP", "GROUP", "g", "c", "STREAMS", "groups", ">"],
    ["MSET", "deadline", 1, "type", 1, "missing", 1],
    ["SELECT", 3],
    ["SET", "far", 1],
    ["SELECT", 0],
]
CHANGES = {
    "SETRANGE text 299999 y": '"text": the values differ',
    "LSET list 699 x": '"list": the values differ',
    "SREM set 5": '"set": the values differ',
    "ZINCRBY zset 0.001 699": '"zset": the values differ',
    "HSET hash 5 6": '"hash": the values differ',
    "HEXPIRE fields 9000 FIELDS 1 f": '"fields": the deadlines of fields differ',
    "PFADD hll x y z": '"hll": the values differ',
    f"ARSET array {2**63 + 699} x": '"array": the values differ',
    "VSETATTR vectors e {}": '"vectors": the values differ',
    "XDEL stream 1-700": '"stream": the values differ',
    "XCLAIM groups g d 0 1-700 JUSTID": '"groups": the consumer groups differ',
    "PEXPIREAT deadline 99999999999999": '"deadline": the deadline is none on the source, and 99999999999999 on the target',
    "SUNIONSTORE type set": '"type": the type is string on the source, and set on the target',
    "DEL missing": '"missing": only on the source',
    "SET extra 1": '"extra": only on the target',
    "SELECT 3": None,
    "SET far 2": '"far" in database 3: the values differ',
}


def test_compare_finds_each_kind_of_difference_and_no_other(site):
    packed = [f"--{kind}-max-listpack-entries 9000".split() for kind in ("hash", "zset")]
    source = site.start(
        "redis",
        "--hll-sparse-max-bytes",
        0,
        "--set-max-intset-entries",
        9000,
        *packed[0],
        *packed[1],
    )
    target = site.start(3)
    for server in source, target:
        assert not any(isinstance(it, str) for it in pipeline(server.connect(), SAME))
    compare = ("compare", *ends(source, target), "--patience", "200ms")
    assert run(*compare) == "Compared 15 keys: 0 differ, and 0 changed too often to tell.\n"
    pipeline(target.connect(), [line.split() for line in CHANGES])
    *lines, total = run(*compare, status=1).splitlines()
    assert sorted(lines) == sorted(filter(None, CHANGES.values()))
    assert total.startswith("Compared 16 keys: 16 differ")
    assert len(run(*compare, "--limit", 2, status=1).splitlines()) == 4


def test_compare_reads_again_what_changes_meanwhile(site):
    source, target = site.start("redis"), site.start(3)
    assert source.call("SET", "late", 1) == b"OK"
    with ThreadPoolExecutor() as pool:
        comparing = pool.submit(run, "compare", *ends(source, target), "--patience", "60s")
        eventually(lambda: "cmdstat_type" in target.fields("commandstats"))
        assert target.call("SET", "late", 1) == b"OK"
        assert "0 differ, and 0 changed" in comparing.result()

        def is_called_changing():
            command = [PROGRAM, "compare", *ends(source, target), "--patience", "1s"]
            comparing = pool.submit(subprocess.run, command, capture_output=True, text=True)
            while not comparing.done():
                source.call("INCR", "late")
            return comparing.result().returncode == 3 and comparing.result().stdout

        assert source.call("INCR", "late") == 2
        assert eventually(is_called_changing).startswith('"late": keeps changing')
