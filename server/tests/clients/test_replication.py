"""Replication with Redis and Valkey under load and faults, Redis Sentinel, and a live move."""

import re
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
import redis
from clusters import TOOLS
from conftest import PATIENCE, eventually, free_port
from replicas import Sentinel, site_fixture  # noqa: F401
from test_tls import files, pki  # noqa: F401
from workload import Load, assert_same, dataset


def dialect(*makes):
    """That of the server that has the fewest commands."""
    return next((make for make in makes if isinstance(make, str)), "tessera")


def require_login(server):
    """Only the user `copy` may replicate the server, which logs in so to its own primary."""
    for line in [
        "ACL SETUSER copy on >secret +psync +replconf +ping",
        "ACL SETUSER default -psync -sync",
        "CONFIG SET masteruser copy masterauth secret",
    ]:
        assert server.call(*line.split()) == b"OK"


def cut(link, primary, load):
    """Loses some of the stream on its way, and waits for the replica to ask for it again."""
    full, partial = primary.syncs()
    link.cut()
    load.advance(2)
    link.sever()
    eventually(lambda: primary.syncs() != (full, partial))
    assert primary.syncs() == (full, partial + 1)
    load.advance()


# A number stands for Tessera with so many shards.
@pytest.mark.parametrize(
    "makes",
    [("redis74", 4), ("redis", 3), ("valkey", 2), (4, "redis"), (3, "valkey"), (4, 3), (1, 5)],
    ids=str,
)
def test_a_pair_ends_with_the_same_data(site, makes):
    primary, replica = map(site.start, makes)
    link, load = site.link_to(primary), Load(primary, dialect(*makes))
    # Each stage is compared, since a later full sync would hide its faults.
    with load:
        load.advance(15)
        replica.follow(link)
        load.advance()
        cut(link, primary, load)
        cut(link, primary, load)
    assert_same(primary, replica)

    with load:
        assert replica.call("CONFIG", "REWRITE") == replica.call("SAVE") == b"OK"
        load.advance()
        replica.restart()
        eventually(replica.is_following)
        load.advance()
    assert_same(primary, replica)
    assert primary.syncs() == (1, 3)

    # The primary comes back with less than the replica has.
    with load:
        assert primary.call("SAVE") == b"OK"
        load.advance()
        assert primary.call("SET", "unsaved", 1) == b"OK"
        eventually(lambda: replica.call("GET", "unsaved") == b"1")
        primary.restart()
        eventually(lambda: primary.syncs() == (1, 0) and replica.is_following())
        load.advance()
    assert_same(primary, replica)


@pytest.mark.parametrize("makes", [("redis", 4, "redis", 2), (3, "redis", 2, 1)], ids=str)
def test_a_chain_outlives_its_head(site, makes):
    head, second, third, last = chain = [*map(site.start, makes)]
    links = [site.link_to(server) for server in chain[:-1]]
    load = Load(head, "redis")
    if head.make == "redis":
        # A Redis that is behind loses the fields that another Redis persists just in time.
        load.lines = [line for line in load.lines if not re.search("PERSIST.* FIELDS", line)]
    with load:
        for replica, link in zip(chain[1:], links, strict=True):
            replica.follow(link)
            load.advance()
        for primary, link in zip(chain, links):
            cut(link, primary, load)
    assert_same(*chain)

    with load:
        load.advance()
        head.kill()
        assert second.call("REPLICAOF", "NO", "ONE") == b"OK"
        load.target = second
        load.advance(10)
    assert_same(second, third, last)
    assert second.info("sync_full") == third.info("sync_full") == 1


@contextmanager
def counting(increment):
    """Calls `increment` over and over, and gives the list of the results that were acknowledged."""
    results, is_over = [], threading.Event()

    def run():
        while not is_over.wait(0.001):
            with suppress(redis.ReadOnlyError, redis.ConnectionError, redis.TimeoutError):
                results.append(increment())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield results
    finally:
        is_over.set()
        thread.join()


def await_more(results):
    goal = len(results) + 10
    eventually(lambda: len(results) >= goal)


@pytest.mark.parametrize("make", ["redis", "redis74", "valkey"])
def test_a_live_move_loses_no_write(site, make):
    """The steps of docs/replication.md."""
    old, new = site.start(make), site.start(4)
    clients = {server: redis.Redis("127.0.0.1", server.port) for server in (old, new)}
    load = Load(old, make)
    for server in old, new:
        require_login(server)

    def move(source, target):
        eventually(lambda: "state=online" in source.info("slave0"))
        listed = dict(field.split("=") for field in source.info("slave0").split(","))
        limit = "TIMEOUT", PATIENCE * 1000
        assert source.call("FAILOVER", "TO", listed["ip"], listed["port"], *limit) == b"OK"
        eventually(lambda: target.info("role") == "master" and source.is_following())
        assert source.call("SET", "late", 1).startswith("-READONLY")
        load.target = target
        load.advance()
        await_more(counts)

    with load, counting(lambda: clients[load.target].incr("moves")) as counts:
        load.advance(10)
        new.follow(old)
        await_more(counts)
        move(old, new)
        assert new.syncs() == (0, 1)
        if make != "redis74":
            move(new, old)
            assert old.syncs() == (1, 1)
    assert counts == list(range(1, len(counts) + 1))
    assert int(load.target.call("GET", "moves")) == len(counts)
    if make != "redis74":
        assert_same(old, new)


def test_sentinel_fails_over_and_its_client_follows(site):
    first, heir, other = nodes = [
        site.start(shards, "--replica-priority", priority, "--replica-serve-stale-data", "no")
        for shards, priority in [(4, 100), (3, 10), (2, 100)]
    ]
    heir.follow(first)
    other.follow(first)
    lines = [
        f"sentinel monitor main 127.0.0.1 {first.port} 2",
        "sentinel failover-timeout main 3000",
    ]
    sentinels = [site.start("redis", *lines, kind=Sentinel) for _ in range(3)]
    periods = ["info-period", 200, "ping-period", 100, "publish-period", 200, "ask-period", 100]
    for sentinel in sentinels:
        assert sentinel.call("SENTINEL", "DEBUG", *periods, "tilt-period", 500) == b"OK"
    watch = redis.Sentinel([("127.0.0.1", sentinel.port) for sentinel in sentinels])

    def await_view(primary, replicas):
        def agrees(sentinel):
            state, known = sentinel.sentinel_master("main"), sentinel.sentinel_slaves("main")
            linked = {one["port"] for one in known if one.get("master-port") == primary.port}
            view = state["port"], state["flags"], state["num-other-sentinels"], linked
            return view == (primary.port, "master", 2, {replica.port for replica in replicas})

        eventually(lambda: all(map(agrees, watch.sentinels)))

    def set_patience(millis):
        for sentinel in sentinels:
            assert (
                sentinel.call("SENTINEL", "SET", "main", "down-after-milliseconds", millis) == b"OK"
            )

    client, confirmed = watch.master_for("main", socket_timeout=PATIENCE), []

    def increment():
        count, replicas = client.pipeline(transaction=False).incr("n").wait(2, 50).execute()
        if replicas == 2:
            confirmed.append(count)
        return count

    await_view(first, [heir, other])
    with Load(first, "tessera") as load, counting(increment) as counts:
        await_more(confirmed)
        first.kill()
        set_patience(1000)
        eventually(lambda: heir.info("role") == "master")
        set_patience(30000)
        load.target = heir
        await_view(heir, [other])
        await_more(counts)
        assert watch.discover_master("main") == ("127.0.0.1", heir.port)

        # It returns as an empty primary, and Sentinel demotes it.
        assert first.start()
        await_view(heir, [first, other])
        await_more(confirmed)
    assert confirmed == sorted(set(confirmed)), "a confirmed write was lost"
    assert_same(heir, first, other)
    assert int(watch.slave_for("main").get("n")) >= counts[-1]
    line = f"replicaof 127.0.0.1 {heir.port}\n"
    texts = [(node.folder / "server.conf").read_text() for node in nodes]
    assert line in texts[0] and "replicaof" not in texts[1] and line in texts[2]


@pytest.mark.parametrize("diskless", ["yes", "no"])
def test_redis_cli_takes_a_backup_that_redis_loads(site, tmp_path, diskless):
    server = site.start(4, "--repl-diskless-sync", diskless)

    def back_up(option):
        command = [TOOLS / "redis/bin/redis-cli", "-p", str(server.port), option, "backup.rdb"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=PATIENCE)
        copy = site.start("redis")
        shutil.move(tmp_path / "backup.rdb", copy.folder / "dump.rdb")
        copy.restart()
        return copy

    with Load(server, "redis") as load:
        load.advance(10)
        assert server.call("SET", "before", 1) == b"OK"
        assert back_up("--rdb").call("GET", "before") == b"1"
    assert_same(server)
    whole = dataset(server)
    assert dataset(back_up("--rdb")) == whole
    functions = {key: code for key, code in whole.items() if key[0] == "library"}
    assert functions and dataset(back_up("--functions-rdb")) == functions


@pytest.mark.parametrize("makes", [("redis", 3), (3, "redis"), (3, 2)], ids=str)
def test_a_replica_logs_in_over_tls(site, pki, makes):  # noqa: F811
    ports = free_port(), free_port()
    tls = [*files(pki, "bare.crt", "bare.key"), "--tls-replication", "yes"]
    primary, replica = (
        site.start(make, "--tls-port", port, *tls) for make, port in zip(makes, ports)
    )
    for server in primary, replica:
        require_login(server)
    with Load(primary, dialect(*makes)) as load:
        load.advance(10)
        assert replica.call("REPLICAOF", "127.0.0.1", ports[0]) == b"OK"
        eventually(replica.is_following)
        load.advance()
    assert_same(primary, replica)
    assert f"port={ports[1]}," in primary.info("slave0")
    assert b" user=copy " in primary.call("CLIENT", "LIST", "TYPE", "replica")
