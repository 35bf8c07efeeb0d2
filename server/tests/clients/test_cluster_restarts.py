"""Nodes that stop and start again lose no data, and bring none back."""

import shutil
import signal

import pytest
from clusters import (  # noqa: F401
    Lab,
    Node,
    await_replicas,
    call,
    join,
    lab_fixture,
)
from conftest import PATIENCE, eventually
from faults import LOG, History
from shards import (
    DOWN,
    PATIENT,
    RESTARTED,
    answers,
    await_log,
    await_return,
    shard,
    status,
)
from test_cluster_moves import (
    KEYS,
    QUICK,
    ask,
    count,
    fill,
    finish_move,
    migration,
    move,
    open_move,
    replica_of,
)

JOURNAL = ("--appendonly", "yes", "--appendfsync", "always")
SNAPSHOTS = ("--save", "3600 1")


def stop(nodes: list[Node], number: int) -> None:
    for node in nodes:
        node.process.send_signal(number)
    for node in nodes:
        assert node.process.wait(PATIENCE) == (
            0 if number == signal.SIGTERM else -number
        )


def is_behind(primary: Node, replica: Node) -> bool:
    records = (primary.folder / "nodes.conf").read_text().splitlines()
    identity = replica.id
    return any(line.startswith(identity) and "behind=true" in line for line in records)


@pytest.mark.parametrize("is_cut_off", [True, False])
def test_a_restarted_primary_keeps_what_its_replica_lacks(
    lab: Lab, is_cut_off: bool
) -> None:
    primary, replica = shard(lab, 1, *JOURNAL, *PATIENT)
    client = primary.connect()
    assert [call(client, "SET", "first", 1), call(client, "WAIT", 1, 0)] == ["OK", 1]
    primary.from_nodes.cut(new_too=is_cut_off)
    for number in range(50):
        assert call(client, "SET", number, 1) == "OK"
    primary.kill()
    assert primary.start()
    eventually(lambda: answers(primary, "GET", "49") == "1")
    assert replica.call("DBSIZE") == 1
    primary.from_nodes.heal()
    assert ask(primary, "SET", "last", 1) == "OK"
    eventually(lambda: answers(replica, "DBSIZE") == 52)
    assert [primary.replication("role"), primary.call("DBSIZE")] == ["master", 52]


def test_a_primary_that_restarts_from_an_old_snapshot_yields(lab: Lab) -> None:
    primary, replica = shard(lab, 1, *PATIENT)
    client = primary.connect()
    assert [call(client, "SET", "k", "old"), call(client, "SAVE")] == ["OK", "OK"]
    assert [call(client, "SET", "k", "new"), call(client, "WAIT", 1, 0)] == ["OK", 1]
    primary.kill()
    assert primary.start()
    await_replicas(replica, [primary])
    assert ask(replica, "GET", "k") == "new"


def told_offset(replica: Node) -> int:
    """How far the replica says that its data is, when a restarted primary asks."""
    identity = replica.id
    reply = replica.call("CLUSTER", "PLEDGE", identity, identity)
    assert reply.startswith("OK ")
    return int(reply.partition("+")[2] or 0)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_replica_tells_of_every_write_that_it_has_acknowledged(
    lab: Lab, is_restarted: bool
) -> None:
    primary, replica = shard(lab, 1, *PATIENT)
    client = primary.connect()
    assert replica.call("SAVE") == "OK"
    for number in range(10):
        if is_restarted:
            replica.kill()
            assert replica.start()
            await_replicas(primary, [replica])
        before = int(primary.replication("master_repl_offset"))
        assert call(client, "SET", "k", number) == "OK"
        assert call(client, "WAIT", 1, 0) == 1
        assert told_offset(replica) > before


@pytest.mark.parametrize("does_load_end", [True, False])
def test_a_restarted_primary_waits_for_a_replica_that_loads_its_snapshot(
    lab: Lab, does_load_end: bool
) -> None:
    flags = ("--repl-diskless-load", "flushdb", "--repl-backlog-size", "16kb")
    primary, replica = shard(lab, 1, *flags, *PATIENT)
    client, proxy = primary.connect(), primary.from_nodes
    assert [call(client, "SET", "k", "old"), call(client, "SAVE")] == ["OK", "OK"]
    assert [call(client, "SET", "k", "newer"), call(client, "WAIT", 1, 0)] == ["OK", 1]
    confirmed = told_offset(replica)

    # The replica misses more than the backlog holds, and gets only part of a snapshot.
    proxy.cut(new_too=False)
    assert call(client, "CLIENT", "KILL", "TYPE", "replica") == 1
    assert call(client, "SET", "filler", "x" * 2**22) == "OK"
    assert call(client, "DEL", "filler") == 1
    proxy.barrier = b"newer"
    assert replica.call("CLIENT", "KILL", "TYPE", "master") == 1
    eventually(lambda: str(replica.call("DBSIZE")).startswith("-LOADING"))
    eventually(lambda: "state=online" in (primary.replication("slave0") or ""))
    eventually(lambda: told_offset(replica) > confirmed)

    primary.kill()
    assert primary.start()
    eventually(lambda: "declines" in status(lab, replica))
    eventually(lambda: answers(primary, "GET", "k") == RESTARTED)
    if does_load_end:
        proxy.lift_barrier()
        eventually(lambda: answers(replica, "GET", "k") == "newer")
    else:
        proxy.hang_up()
        eventually(lambda: answers(primary, "GET", "k") == "old")


def test_a_restarted_replica_does_not_take_over_before_it_has_caught_up(
    lab: Lab, capfd: pytest.CaptureFixture[str]
) -> None:
    primary, replica = shard(lab, 1)
    client = primary.connect()
    assert [call(client, "SET", "k", "old"), call(client, "WAIT", 1, 0)] == ["OK", 1]
    assert replica.call("SAVE") == "OK"
    assert [call(client, "SET", "k", "newer"), call(client, "WAIT", 1, 0)] == ["OK", 1]
    assert primary.call("SAVE") == "OK"
    replica.kill()
    primary.from_nodes.barrier = b"newer"
    assert replica.start()
    eventually(lambda: replica.replication("master_link_status") == "up")
    capfd.readouterr()
    primary.kill()
    await_log(capfd, "has not synced since it started")
    primary.from_nodes.barrier = None
    assert primary.start()
    eventually(lambda: answers(primary, "GET", "k") == "newer")


@pytest.mark.parametrize("way", ["SIGTERM", "SHUTDOWN"])
def test_a_primary_hands_over_before_it_stops(lab: Lab, way: str) -> None:
    primary, replica = nodes = shard(lab, 1, *PATIENT)
    with History(nodes) as history:
        history.await_write(primary, is_confirmed=True)
        if way == "SIGTERM":
            primary.process.terminate()
        else:
            assert answers(primary, "SHUTDOWN") is None
        assert primary.process.wait(PATIENCE) == 0
        history.await_write(replica)
        assert primary.start()
        await_return(history, nodes, replica)
    history.check(primary, replica, loses_nothing=True)


def test_a_primary_stops_though_it_cannot_hand_over(lab: Lab) -> None:
    primary, replica = shard(lab, 1, *PATIENT)
    assert primary.call("SET", "k", 1) == "OK"
    lab.etcd.kill()
    stop([primary], signal.SIGTERM)
    assert [replica.replication("role"), replica.call("DBSIZE")] == ["slave", 1]


def test_a_replica_whose_shutdown_fails_may_take_over(lab: Lab) -> None:
    primary, replica = shard(lab, 1, *PATIENT)
    (replica.folder / "dump.rdb").mkdir()
    assert replica.call("SHUTDOWN", "SAVE").startswith("-ERR Errors trying to SHUTDOWN")
    assert [primary.call("SET", "k", 1), primary.call("WAIT", 1, 0)] == ["OK", 1]
    eventually(lambda: replica.call("DBSIZE") == 1)
    primary.kill()
    assert primary.start()
    eventually(lambda: answers(replica, "GET", "k") == "1")


@pytest.mark.parametrize("flags", [JOURNAL, SNAPSHOTS], ids=["journal", "snapshots"])
def test_a_shard_that_is_stopped_at_once_loses_nothing(
    lab: Lab, flags: tuple[str, ...]
) -> None:
    nodes = shard(lab, 2, *flags, *PATIENT)
    with History(nodes) as history:
        history.await_write(nodes[0], is_confirmed=True)
        stop(nodes, signal.SIGTERM)
    for node in reversed(nodes):
        assert node.start()

    def log() -> list[str] | None:
        replies = (answers(node, "LRANGE", LOG, 0, -1) for node in nodes)
        return next((reply for reply in replies if isinstance(reply, list)), None)

    assert {write.token for write in history.writes} <= set(eventually(log))


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"]
)
@pytest.mark.parametrize("flags", [JOURNAL, SNAPSHOTS], ids=["journal", "snapshots"])
def test_a_cluster_restarts_with_a_replica_missing(
    lab: Lab, flags: tuple[str, ...], number: int
) -> None:
    first, second = primaries = join(lab.nodes(2, *flags, *PATIENT))
    present, missing = (replica_of(lab, node, *flags, *PATIENT) for node in primaries)
    assert [first.call("SET", "b", 1), second.call("SET", "a", 2)] == ["OK", "OK"]
    assert [node.call("SAVE") for node in primaries] == ["OK", "OK"]
    stop([missing, present], number)
    stop(primaries, number)
    for node in first, second, present:
        assert node.start()
    assert [ask(first, "GET", "b"), ask(second, "GET", "a")] == ["1", "2"]
    assert ask(second, "SET", "a", 3) == "OK"
    assert missing.start()
    await_replicas(second, [missing])
    assert ask(second, "GET", "a") == "3"


def test_a_process_with_a_copy_of_a_running_nodes_file_gives_way(lab: Lab) -> None:
    [primary] = join(lab.nodes(1, *PATIENT))
    replica = replica_of(lab, primary, *PATIENT)
    [twin] = lab.nodes(1, *PATIENT)
    twin.kill()
    shutil.copy(primary.folder / "nodes.conf", twin.folder)
    assert primary.call("SET", "k", 1) == "OK"
    # For its first five seconds the primary would give way itself.
    assert primary.call("BLPOP", "jobs", 5) is None
    assert twin.start()
    refusal = f"{DOWN}, since another process runs with this node's id"
    eventually(lambda: answers(twin, "SET", "k", 2) == refusal)
    eventually(lambda: twin.address not in replica.call("CLUSTER", "NODES"))
    assert ask(primary, "GET", "k") == "1"
    stop([twin], signal.SIGTERM)


def test_an_importer_drops_the_keys_of_a_snapshot_from_before_its_import(
    lab: Lab,
) -> None:
    first, second = join(lab.nodes(2))
    fill(first, KEYS)
    assert [first.call("SET", "f", "mine"), first.call("SAVE")] == ["OK", "OK"]
    move(first, second)
    assert [ask(second, "DEL", KEYS[0]), ask(second, "SET", KEYS[1], "new")] == [
        1,
        "OK",
    ]
    open_move(second, first)
    first.kill()
    assert first.start()
    assert ask(first, "GET", "f") == "mine"
    assert ask(second, "GET", KEYS[0]) is None
    finish_move(second, first)
    assert ask(first, "MGET", *KEYS) == [None, "new", "old", "old", "old"]


def test_an_importer_keeps_the_keys_that_it_has_saved_since(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    fill(source, KEYS)
    open_move(source, target)
    assert source.call(*migration(target.port, KEYS[:2])) == "OK"
    assert target.call("SAVE") == "OK"
    target.kill()
    assert target.start()
    assert ask(source, "GET", KEYS[0]) == "old"
    finish_move(source, target)
    assert ask(target, "EXISTS", *KEYS) == len(KEYS)


@pytest.mark.parametrize("has_returned", [False, True])
def test_a_replica_that_has_missed_a_move_takes_over_only_after_it_has_caught_up(
    lab: Lab, has_returned: bool
) -> None:
    source, replica = shard(lab, 1)
    [target] = lab.nodes(1, *QUICK)
    assert target.call("CLUSTER", "MEET", "127.0.0.1", source.from_nodes.port) == "OK"
    eventually(lambda: source.info("known_nodes") == "3")
    fill(source, KEYS)
    assert source.call("WAIT", 1, 0) == 1
    open_move(source, target)
    source.from_nodes.cut()
    assert source.call(*migration(target.port, KEYS[:1])) == "OK"
    eventually(lambda: is_behind(source, replica))
    assert count(replica) == len(KEYS)
    if has_returned:
        source.from_nodes.heal()
        eventually(lambda: not is_behind(source, replica))
    source.kill()
    if has_returned:
        eventually(lambda: answers(replica, "GET", KEYS[1]) == "old")
        assert count(replica) == len(KEYS) - 1
    else:
        eventually(lambda: "stands" in status(lab, replica))
        # A replica that stands says so in its note, which is written with its bid.
        note = lab.etcd.control("get", f"/tessera/1/default/notes/{replica.id}")
        assert "follows=" in note and "wary" not in note
        eventually(lambda: replica.call("GET", KEYS[0]) == DOWN)
        assert replica.replication("role") == "slave"


def test_a_primary_does_not_hand_over_to_a_replica_that_has_just_died(lab: Lab) -> None:
    primary, replica = shard(lab, 1, *JOURNAL)
    client = primary.connect()
    assert [call(client, "SET", "k", 1), call(client, "WAIT", 1, 0)] == ["OK", 1]
    eventually(lambda: "loading" not in str(primary.call("CLUSTER", "SHARDS")))
    # Its link stays open, as when its machine loses power.
    primary.from_nodes.cut()
    replica.kill()
    stop([primary], signal.SIGTERM)
    assert primary.start()
    eventually(lambda: answers(primary, "GET", "k") == "1")
