"""One shard under faults. The checks are of the order of events, and never of how long they take."""

import re
import shutil
import signal
from contextlib import suppress

import pytest
import redis
from clusters import Node, attach, await_replicas, call, lab_fixture, read  # noqa: F401
from conftest import eventually
from faults import LOG, History, Proxy

DOWN = "-CLUSTERDOWN The cluster is down"
# With this no lease lapses during a test.
PATIENT = ("--cluster-node-timeout", "60000")


def start(lab, *flags):
    """A node that reaches etcd through one proxy, and that other nodes reach through another."""
    to_etcd, from_nodes = Proxy(lab.etcd.port), Proxy()
    lab.processes += to_etcd, from_nodes
    node = lab.start(
        Node,
        *("--cluster-etcd", f"http://127.0.0.1:{to_etcd.port}"),
        *("--cluster-announce-port", from_nodes.port),
        *("--cluster-node-timeout", 2000, *flags),
    )
    node.to_etcd, node.from_nodes, from_nodes.target = to_etcd, from_nodes, node.port
    eventually(lambda: node.info("etcd_link_status") == "up")
    return node


def add_replica(lab, primary, *flags):
    replica = start(lab, *flags)
    attach(replica, primary, primary.from_nodes.port)
    return replica


def shard(lab, replicas, *flags):
    primary = start(lab, *flags)
    assert primary.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383) == "OK"
    others = [add_replica(lab, primary, *flags) for _ in range(replicas)]
    await_replicas(primary, others)
    return [primary, *others]


def answers(node, *words):
    """Like `call`, for a node that closes connections as its tenure ends."""
    with suppress(redis.ConnectionError):
        return node.call(*words)


def sign(lab, node):
    return lab.etcd.control(
        "get", f"/tessera/1/default/alive/{node.id}", "--print-value-only"
    )


def await_return(history, nodes, heir):
    await_replicas(heir, [node for node in nodes if node is not heir])
    history.await_write(heir, is_confirmed=True)


def test_kill(lab):
    primary, *replicas = nodes = shard(lab, 2)
    with History(nodes) as history:
        history.await_write(primary, is_confirmed=True)
        primary.kill()
        heir = history.await_write(*replicas)
        assert primary.start()
        await_return(history, nodes, heir)
    history.check(primary, heir)
    eventually(lambda: primary.call("DBSIZE") == 1)


def test_pause(lab):
    primary, *replicas = nodes = shard(lab, 2)
    late = {
        words: primary.connect()
        for words in [("SET", "k", 1), ("LLEN", LOG), ("FLUSHALL",)]
    }
    with History(nodes) as history:
        history.await_write(primary, is_confirmed=True)
        primary.process.send_signal(signal.SIGSTOP)
        try:
            heir = history.await_write(*replicas)
            for words, connection in late.items():
                connection.send_command(*words)
        finally:
            primary.process.send_signal(signal.SIGCONT)
        for connection in late.values():
            with suppress(redis.ConnectionError):
                assert re.match("-(CLUSTERDOWN|MOVED|READONLY) ", str(read(connection)))
        await_return(history, nodes, heir)
    history.check(primary, heir)


@pytest.mark.parametrize("from_replicas_too", [False, True])
def test_partition(lab, from_replicas_too):
    primary, *replicas = nodes = shard(lab, 2)
    links = [primary.to_etcd, *(node.from_nodes for node in nodes if from_replicas_too)]
    waiter = primary.connect()
    waiter.send_command("BLPOP", "jobs", 0)
    with History(nodes) as history:
        history.await_write(primary, is_confirmed=True)
        for link in links:
            link.cut()
        heir = history.await_write(*replicas)
        assert answers(primary, "GET", "k") in (DOWN, None)
        eventually(lambda: answers(primary, "FLUSHALL") == DOWN)
        with pytest.raises(redis.ConnectionError):
            read(waiter)
        for link in links:
            link.heal()
        await_return(history, nodes, heir)
    history.check(primary, heir)


def pledges(node):
    found = re.search(r"cluster\|pledge:calls=(\d+)", node.call("INFO", "commandstats"))
    return int(found[1]) if found else 0


def test_without_etcd_a_primary_serves_while_all_its_replicas_stand_behind_it(lab):
    primary, *replicas = nodes = shard(lab, 2)
    with History(nodes) as history:
        lab.etcd.kill()
        # It asks at most ten times a second, so its lease is over after this many.
        enough = pledges(replicas[0]) + 15
        eventually(lambda: pledges(replicas[0]) > enough)
        history.await_write(primary, is_confirmed=True)
        replicas[1].from_nodes.cut()
        eventually(lambda: answers(primary, "GET", "k") == DOWN)
        replicas[1].from_nodes.heal()
        history.await_write(primary, is_confirmed=True)
        # etcd returns for the replicas alone, while their pledges run.
        primary.to_etcd.cut()
        assert lab.etcd.start()
        heir = history.await_write(*replicas)
        primary.to_etcd.heal()
        await_return(history, nodes, heir)
    history.check(primary, heir)


def test_a_replica_that_its_primary_has_not_heard_of_does_not_take_over(lab):
    [primary] = shard(lab, 0)
    replica = start(lab)
    assert replica.call("CLUSTER", "MEET", "127.0.0.1", primary.from_nodes.port) == "OK"
    primary.to_etcd.cut()
    assert replica.call("CLUSTER", "REPLICATE", primary.id) == "OK"
    with History([primary, replica]) as history:
        eventually(lambda: "stands synced" in sign(lab, replica))
        assert "has not heard" in replica.call("CLUSTER", "FAILOVER", "FORCE")
        history.await_write(primary, is_confirmed=True)
    history.check(primary, loses_nothing=True)


def test_the_most_advanced_replica_takes_over(lab):
    primary, behind = shard(lab, 1)
    primary.from_nodes.cut(new_too=False)
    ahead = add_replica(lab, primary)
    await_replicas(primary, [ahead])
    client = primary.connect()
    assert [call(client, "SET", "k", 1), call(client, "WAIT", 1, 0)] == ["OK", 1]
    primary.kill()
    eventually(lambda: answers(ahead, "GET", "k") == "1")
    await_replicas(ahead, [behind])


def test_a_primary_that_restarts_empty_hands_over(lab):
    primary, replica = nodes = shard(lab, 1, *PATIENT)
    with History(nodes) as history:
        history.await_write(primary, is_confirmed=True)
        primary.kill()
        assert primary.start()
        await_return(history, nodes, replica)
    history.check(primary, replica)


@pytest.mark.parametrize("keeps_identity", [True, False])
def test_a_replica_that_may_not_take_over_keeps_its_data(lab, keeps_identity):
    primary, replica = shard(lab, 1, "--cluster-replica-no-failover", "yes")
    client = primary.connect()
    assert [call(client, "SET", "k", 1), call(client, "WAIT", 1, 0)] == ["OK", 1]
    primary.kill()
    if not keeps_identity:
        shutil.rmtree(primary.folder)
        primary.folder.mkdir()
    assert primary.start()
    eventually(lambda: "declines synced" in sign(lab, replica))
    assert primary.call("PSYNC", "?", -1).startswith("-NOMASTERLINK")
    assert "please use CLUSTER FAILOVER FORCE" in replica.call("CLUSTER", "FAILOVER")
    assert replica.call("CLUSTER", "FAILOVER", "FORCE") == "OK"
    eventually(lambda: answers(replica, "GET", "k") == "1")


def test_a_shard_that_restarts_whole_keeps_its_primary(lab):
    primary, replica = nodes = shard(lab, 1, *PATIENT)
    assert [primary.call("SET", "k", 1), primary.call("SAVE")] == ["OK", "OK"]
    for node in nodes:
        node.kill()
    assert primary.start()
    assert primary.call("GET", "k") == DOWN
    assert replica.start()
    eventually(lambda: answers(primary, "GET", "k") == "1")
    await_replicas(primary, [replica])


def test_manual_failovers(lab):
    first, second, third = nodes = shard(lab, 2, *PATIENT)
    with History(nodes) as history:
        history.await_write(first, is_confirmed=True)
        assert second.call("CLUSTER", "FAILOVER") == "OK"
        await_return(history, nodes, second)
    history.check(first, second, loses_nothing=True)
    with History(nodes) as history:
        history.await_write(second, is_confirmed=True)
        assert third.call("CLUSTER", "FAILOVER", "FORCE") == "OK"
        await_return(history, nodes, third)
    history.check(second, third)
    third.kill()
    assert first.call("CLUSTER", "FAILOVER", "TAKEOVER") == "OK"
    assert (first.call("SET", "k", 1), first.info("my_epoch")) == ("OK", "3")
