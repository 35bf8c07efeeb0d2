"""One shard under faults. The checks are of the order of events, and never of how long they take."""

import re
import shutil
import signal
from contextlib import suppress

import pytest
import redis
from clusters import await_replicas, call, lab_fixture, read  # noqa: F401
from conftest import eventually
from faults import LOG, History
from shards import (
    DOWN,
    LAPSED,
    PATIENT,
    RESTARTED,
    add_replica,
    answers,
    await_return,
    shard,
    start,
    status,
)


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
    # These name no key, so no slot's check covers them.
    keyless = [("FLUSHALL",), ("EVAL", "return redis.call('del', 'log')", 0)]
    transactions = [primary.connect() for _ in keyless]
    for connection, words in zip(transactions, keyless):
        assert [call(connection, "MULTI"), call(connection, *words)] == ["OK", "QUEUED"]
    with History(nodes) as history:
        history.await_write(primary, is_confirmed=True)
        for link in links:
            link.cut()
        heir = history.await_write(*replicas)
        assert answers(primary, "GET", "k") in (LAPSED, None)
        eventually(lambda: answers(primary, "FLUSHALL") == LAPSED)
        assert [call(connection, "EXEC") for connection in transactions] == [LAPSED] * 2
        assert primary.call("EVAL_RO", "return redis.call('llen', 'log')", 0) == LAPSED
        with pytest.raises(redis.ConnectionError):
            read(waiter)
        for link in links:
            link.heal()
        await_return(history, nodes, heir)
    history.check(primary, heir)


def test_without_etcd_a_primary_serves_while_all_its_replicas_stand_behind_it(lab):
    primary, *replicas = nodes = shard(lab, 2)
    with History(nodes) as history:
        lab.etcd.kill()
        # It asks at most ten times a second, so its lease is over after this many.
        enough = replicas[0].calls("cluster|pledge") + 15
        eventually(lambda: replicas[0].calls("cluster|pledge") > enough)
        history.await_write(primary, is_confirmed=True)
        replicas[1].from_nodes.cut()
        eventually(lambda: answers(primary, "GET", "k") == LAPSED)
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
        eventually(lambda: "stands synced" in status(lab, replica))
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


def test_a_replica_that_is_too_far_behind_does_not_take_over(lab):
    primary, replica = shard(lab, 1, "--cluster-replica-validity-factor", 1)
    primary.from_nodes.kill()
    eventually(
        lambda: int(replica.replication("master_link_down_since_seconds") or 0) >= 4
    )
    primary.kill()
    eventually(lambda: "stands stale" in status(lab, replica))
    assert replica.call("SET", "k", 1) == DOWN
    replica.call("CONFIG", "SET", "cluster-replica-validity-factor", 0)
    eventually(lambda: answers(replica, "SET", "k", 1) == "OK")


def test_a_replica_takes_nothing_from_another_node_at_its_primarys_address(lab):
    primary, replica = shard(lab, 1, *PATIENT)
    [stranger] = shard(lab, 0)
    client = primary.connect()
    assert [call(client, "SET", "k", 1), call(client, "WAIT", 1, 0)] == ["OK", 1]
    primary.from_nodes.target = stranger.port
    primary.kill()
    eventually(lambda: stranger.calls("replconf") >= 2)
    assert replica.call("CLUSTER", "FAILOVER", "TAKEOVER") == "OK"
    assert (stranger.calls("psync"), replica.call("GET", "k")) == (0, "1")


def test_clients_are_told_of_a_replica_once_it_has_synced(lab):
    def described(node, field):
        members = node.call("CLUSTER", "SHARDS")[0][3]
        return [member[member.index(field) + 1] for member in members]

    def servers():
        return [server[2] for server in primary.call("CLUSTER", "SLOTS")[0][2:]]

    [primary] = shard(lab, 0, *PATIENT)
    primary.from_nodes.cut()
    replica = add_replica(lab, primary, *PATIENT)
    eventually(lambda: described(primary, "health") == ["online", "loading"])
    assert servers() == [primary.id]
    primary.from_nodes.heal()
    eventually(lambda: servers() == [primary.id, replica.id])
    client = primary.connect()
    assert [call(client, "SET", "k", "x" * 999), call(client, "WAIT", 1, 0)] == [
        "OK",
        1,
    ]
    for node in primary, replica:
        assert min(described(node, "replication-offset")) > 999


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
    eventually(lambda: "declines synced" in status(lab, replica))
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
    assert primary.call("GET", "k") == RESTARTED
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
    # Neither this pledge nor one to an earlier primary delays a takeover.
    assert first.call("CLUSTER", "PLEDGE", first.id, third.id).startswith("OK")
    third.kill()
    assert first.call("CLUSTER", "FAILOVER", "TAKEOVER") == "OK"
    assert (first.call("SET", "k", 1), first.info("my_epoch")) == ("OK", "3")
