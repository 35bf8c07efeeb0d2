"""Replicas in a cluster, as tools and stock clients see them."""

import json
import os
import subprocess
from pathlib import Path

import redis
from certificates import make_certificate
from clusters import (  # noqa: F401
    TOOLS,
    attach,
    await_agreement,
    await_replicas,
    call,
    join,
    lab_fixture,
    manage,
    reshard,
)
from conftest import eventually, free_port

NO_WRITES = "#!lua flags=no-writes\nreturn redis.call('get', KEYS[1])"


def replica_of(primary, nodes):
    port = str(primary.port)
    [replica] = eventually(
        lambda: [node for node in nodes if node.replication("master_port") == port]
    )
    await_replicas(primary, [replica])
    return replica


def test_replicas_are_made_read_and_removed(lab):
    *nodes, extra = lab.nodes(7)
    primary = nodes[0]
    manage("create", *(node.address for node in nodes), "--cluster-replicas", 1)
    replica = replica_of(primary, nodes)
    await_agreement(nodes)
    assert manage("check", primary.address).count("1 additional replica(s)") == 3
    writer, reader, listener = primary.connect(), replica.connect(), replica.connect()
    call(listener, "SUBSCRIBE", "news")
    for message in "first", "second":
        call(writer, "PUBLISH", "news", message)
        assert [call(writer, "SET", "b", 1), call(writer, "WAIT", 1, 0)] == ["OK", 1]
    assert [listener.read_response()[2] for _ in range(2)] == ["first", "second"]

    moved = f"-MOVED 3300 {primary.address}"
    for words, reply in [
        (["GET", "b"], moved),
        (["READONLY"], "OK"),
        (["GET", "b"], "1"),
        (["SET", "b", 2], moved),
        (["EVAL", NO_WRITES, 1, "b"], "1"),
        (["EVAL", "return 1", 1, "b"], moved),
        (["FLUSHALL"], "-READONLY You can't write against a read only replica."),
        (["REPLICAOF", "NO", "ONE"], "-ERR REPLICAOF not allowed in cluster mode."),
        (["CLUSTER", "ADDSLOTS", 1], "-ERR A replica cannot have slots"),
        (
            ["CLUSTER", "SETSLOT", 1, "STABLE"],
            "-ERR Please use SETSLOT only with masters.",
        ),
        (["CLUSTER", "FORGET", primary.id], "-ERR Can't forget my master!"),
    ]:
        assert call(reader, *words) == reply
    assert "only replicate a master" in primary.call("CLUSTER", "REPLICATE", replica.id)
    assert "must be empty" in primary.call("CLUSTER", "REPLICATE", nodes[1].id)

    role = ("--cluster-slave", "--cluster-master-id", primary.id)
    manage("add-node", extra.address, primary.address, *role)
    await_replicas(primary, [extra])
    await_agreement([*nodes, extra])
    assert extra.call("DBSIZE") == 1
    manage("del-node", primary.address, extra.id)
    assert (extra.call("DBSIZE"), extra.replication("role")) == (0, "master")


def test_a_move_of_a_slot_outlasts_failovers_at_both_ends(lab):
    *primaries, new_source, new_target = nodes = lab.nodes(4)
    source, target = join(primaries)
    for replica, primary in (new_source, source), (new_target, target):
        attach(replica, primary)
        await_replicas(primary, [replica])
    source.call("MSET", "b", 1, "{b}x", 2)
    target.call("CLUSTER", "SETSLOT", 3300, "IMPORTING", source.id)
    source.call("CLUSTER", "SETSLOT", 3300, "MIGRATING", target.id)
    assert source.call("MIGRATE", "127.0.0.1", target.port, "b", 0, 30000) == "OK"
    for replica, primary in (new_source, source), (new_target, target):
        assert replica.call("CLUSTER", "FAILOVER") == "OK"
        await_replicas(replica, [primary])
    await_agreement(nodes)
    assert new_source.call("GET", "b") == f"-ASK 3300 {new_target.address}"
    client = redis.RedisCluster(host="127.0.0.1", port=source.port)
    assert [client.get("b"), client.get("{b}x")] == [b"1", b"2"]


def test_a_replica_applies_its_primarys_stream_whatever_the_slots(lab):
    primary, other, replica = lab.nodes(3)
    join([primary, other])
    library = "#!lua name=lib\nredis.register_function{function_name='get', flags={'no-writes'}, callback=function(keys) return redis.call('get', keys[1]) end}"
    writer = primary.connect()
    assert [call(writer, "SET", "b", 1), call(writer, "FUNCTION", "LOAD", library)] == [
        "OK",
        "lib",
    ]
    attach(replica, primary)
    await_replicas(primary, [replica])
    reader, listener = replica.connect(), replica.connect()
    assert call(listener, "SSUBSCRIBE", "b") == ["ssubscribe", "b", 1]

    # The replica alone takes the cluster to be down.
    primary.call("CONFIG", "SET", "cluster-require-full-coverage", "no")
    assert primary.call("CLUSTER", "DELSLOTS", 16000) == "OK"
    eventually(lambda: replica.info("state") == "fail")
    crossing = "redis.call('set', '{b}x', 2) return redis.call('set', 'f', 3)"
    assert call(writer, "EVAL", crossing, 0) == "OK"
    assert [call(writer, "SPUBLISH", "b", "hi"), call(writer, "WAIT", 1, 0)] == [0, 1]
    assert listener.read_response() == ["smessage", "b", "hi"]
    assert other.call("CLUSTER", "ADDSLOTS", 16000) == "OK"
    eventually(lambda: replica.info("state") == "ok")

    assert sorted(call(reader, "CLUSTER", "GETKEYSINSLOT", 3300, 9)) == ["b", "{b}x"]
    assert call(reader, "READONLY") == "OK"
    assert call(reader, "FCALL", "get", 1, "f") == "3"
    assert call(reader, "EVAL_RO", "return redis.call('get', 'b')", 1, "b") == "1"
    assert call(reader, "GET", "a") == f"-MOVED 15495 {other.address}"
    assert call(reader, "READWRITE") == "OK"
    assert call(reader, "GET", "b") == f"-MOVED 3300 {primary.address}"


def test_clients_run_through_resharding_and_failover(lab):
    def launch(*words):
        environment = {**os.environ, "NODE_PATH": str(TOOLS / "node/node_modules")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        lab.processes.append(
            subprocess.Popen(map(str, words), env=environment, **pipes)
        )
        return lab.processes[-1]

    def output(program):
        text = program.communicate(timeout=60)[0]
        assert program.returncode == 0
        return text

    *primaries, replica = nodes = lab.nodes(4, "--cluster-node-timeout", 2000)
    primary, entry, _ = join(primaries)
    attach(replica, primary)
    await_replicas(primary, [replica])
    await_agreement(nodes)
    retry = redis.retry.Retry(redis.backoff.ConstantBackoff(0.1), 300)
    client = redis.RedisCluster(host="127.0.0.1", port=entry.port, retry=retry)
    ioredis = launch(
        "node", Path(__file__).with_name("ioredis_failover.cjs"), entry.port
    )
    eventually(lambda: primary.calls("sadd"))
    assert client.incr("b") == 1
    assert (
        client.execute_command("WAIT", 1, 0, target_nodes=client.get_node_from_key("b"))
        == 1
    )

    # The pause keeps the load generator from ending before the primary has died.
    assert primary.call("CLIENT", "PAUSE", 120_000, "WRITE") == "OK"
    loadgen = launch(
        Path(os.environ["TESSERA_SERVER"]).with_name("tessera-loadgen"),
        *(
            "--cluster",
            "-p",
            entry.port,
            "-c",
            2,
            "--requests",
            3000,
            "--timeout",
            "60s",
        ),
        *("--mix", "set=1", "--allow-errors", "-q", "--json", "-"),
    )
    eventually(lambda: "blocked_clients:3" in primary.call("INFO", "clients"))
    reshard(entry, primary, 4)
    identity = primary.id
    primary.kill()
    assert client.incr("b") == 2
    # Only what was on its way to the primary as it died may fail.
    assert json.loads(output(loadgen))["total"]["errors"] == 2
    assert replica.calls("set") > 0
    additions = replica.calls("sadd")
    eventually(lambda: replica.calls("sadd") > additions)
    assert output(ioredis) == "done\n"

    # This one exits at a failover of Redis Cluster too, so it starts afterwards.
    assert entry.call("CLUSTER", "FORGET", identity) == "OK"
    await_agreement(nodes[1:])
    benchmark = [TOOLS / "redis/bin/redis-benchmark", "--cluster", "-p", entry.port]
    output(launch(*benchmark, "-q", "-c", 3, "-n", 300, "-t", "lpush"))
    assert replica.calls("lpush") > 0


def test_nodes_use_tls_and_their_own_user(lab, tmp_path):
    cert, key = make_certificate(tmp_path, "node")
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    nodes = []
    for port in free_port(), free_port():
        flags = [
            "--tls-port",
            port,
            *files,
            "--tls-cluster",
            "yes",
            "--tls-replication",
            "yes",
        ]
        flags += [
            "--masteruser",
            "node",
            "--masterauth",
            "secret",
            "--cluster-node-timeout",
            1000,
        ]
        [node] = lab.nodes(1, *flags)
        rights = ["+psync", "+replconf", "+ping", "+cluster|relay", "+cluster|pledge"]
        assert node.call("ACL", "SETUSER", "node", "on", ">secret", *rights) == "OK"
        nodes.append((node, port))
    (primary, port), (replica, _) = nodes
    primary.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    attach(replica, primary, port)
    await_replicas(primary, [replica])
    listener = replica.connect()
    call(listener, "SUBSCRIBE", "news")
    primary.call("PUBLISH", "news", "hello")
    assert listener.read_response()[2] == "hello"
    lab.etcd.kill()
    # It asks at most ten times a second, so its lease is over after this many.
    enough = replica.calls("cluster|pledge") + 10
    eventually(lambda: replica.calls("cluster|pledge") > enough)
    assert "user=node" in replica.call("CLIENT", "LIST", "TYPE", "NORMAL")
    eventually(lambda: primary.info("state") == "ok")
