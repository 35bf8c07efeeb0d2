"""Each key stays in one place while slots move and nodes fail."""

import json
import signal
import socket

import pytest
import redis
from clusters import (  # noqa: F401
    Lab,
    Node,
    RedisNode,
    attach,
    await_agreement,
    await_replicas,
    call,
    join,
    lab_fixture,
    manage,
    read,
    reshard,
)
from conftest import eventually
from faults import Proxy

# The slot of the tag b, which the first of two nodes has.
SLOT = 3300
KEYS = [f"{{b}}{number}" for number in range(5)]
QUICK = ("--cluster-node-timeout", "2000")


def fill(node: Node, keys: list[str]) -> None:
    assert node.call("MSET", *(word for key in keys for word in (key, "old"))) == "OK"


def count(node: Node) -> object:
    return node.call("CLUSTER", "COUNTKEYSINSLOT", SLOT)


def set_slot(node: Node, action: str, peer: Node) -> None:
    assert node.call("CLUSTER", "SETSLOT", SLOT, action, peer.id) == "OK"


def open_move(source: Node, target: Node) -> None:
    set_slot(target, "IMPORTING", source)
    set_slot(source, "MIGRATING", target)


def migration(port: int, keys: list[str], timeout: int = 30_000) -> list[object]:
    return ["MIGRATE", "127.0.0.1", port, "", 0, timeout, "KEYS", *keys]


def finish_move(source: Node, target: Node) -> None:
    if keys := source.call("CLUSTER", "GETKEYSINSLOT", SLOT, 100_000):
        assert source.call(*migration(target.port, keys)) == "OK"
    set_slot(target, "NODE", target)
    set_slot(source, "NODE", target)


def move(source: Node, target: Node) -> None:
    open_move(source, target)
    finish_move(source, target)


def ask(node: Node, *words: object) -> object:
    """Follows redirects, and waits while the slot cannot be used."""

    def attempt() -> list[object] | None:
        reply = node.call(*words)
        if isinstance(reply, str) and reply.startswith(("-ASK", "-MOVED")):
            port = int(reply.rpartition(":")[2])
            other = redis.Connection(port=port, protocol=2, decode_responses=True)
            call(other, "ASKING")
            reply = call(other, *words)
            other.disconnect()
        return (
            None
            if str(reply).startswith(
                ("-TRYAGAIN", "-CLUSTERDOWN", "-LOADING", "-MOVED")
            )
            else [reply]
        )

    return eventually(attempt)[0]


def replica_of(lab: Lab, primary: Node, *flags: str) -> Node:
    [replica] = lab.nodes(1, *flags)
    attach(replica, primary)
    await_replicas(primary, [replica])
    return replica


def await_promotion(replica: Node) -> None:
    eventually(lambda: replica.replication("role") == "master")


def await_held(node: Node) -> None:
    """Waits until a pause holds a client's command."""
    eventually(lambda: "blocked_clients:1" in node.call("INFO", "clients"))


def restart_with_strays(lab: Lab) -> tuple[Node, Node]:
    first, second = join(lab.nodes(2))
    # More than one step removes.
    fill(first, [*KEYS, *(f"{{b}}more{number}" for number in range(2500))])
    assert [first.call("SET", "f", "mine"), first.call("SAVE")] == ["OK", "OK"]
    move(first, second)
    first.kill()
    assert first.start()
    await_agreement([first, second])
    return first, second


def test_keys_of_an_old_snapshot_do_not_return_with_their_slot(lab: Lab) -> None:
    first, second = restart_with_strays(lab)
    assert second.call("DEL", *KEYS) == len(KEYS)
    eventually(lambda: first.call("PING") == "PONG")
    move(second, first)
    assert first.call("EXISTS", *KEYS) == 0
    assert [first.call("DBSIZE"), first.call("GET", "f")] == [2501, "mine"]


def test_fix_finds_no_second_owner_after_a_restart(lab: Lab) -> None:
    first, second = restart_with_strays(lab)
    assert second.call("DEL", *KEYS) == len(KEYS)
    eventually(lambda: first.call("KEYS", "*") == ["f"])
    manage("fix", first.address, "--cluster-search-multiple-owners")
    assert first.call("GET", KEYS[0]) == f"-MOVED {SLOT} {second.address}"
    assert [second.call("EXISTS", *KEYS), count(second)] == [0, 2500]


@pytest.mark.parametrize("way", ["import", "assignment", "none"])
def test_a_slot_that_is_taken_leaves_no_keys(lab: Lab, way: str) -> None:
    first, second = join(lab.nodes(2, "--appendonly", "yes"))
    replica = replica_of(lab, first)
    fill(first, KEYS)
    assert first.call("WAIT", 1, 0) == 1
    set_slot(second, "NODE", second)
    eventually(lambda: "MOVED" in first.call("GET", KEYS[0]))
    if way == "import":
        set_slot(first, "IMPORTING", second)
        assert [count(first), count(replica)] == [0, 0]
    elif way == "assignment":
        set_slot(second, "NODE", first)
        eventually(lambda: "MOVED" not in str(first.call("GET", KEYS[0])))
        assert ask(first, "EXISTS", *KEYS) == 0
    eventually(lambda: [count(first), count(replica)] == [0, 0])


def test_keys_of_an_unassigned_slot_are_kept(lab: Lab) -> None:
    first, _ = nodes = join(lab.nodes(2))
    fill(first, KEYS)
    assert first.call("CLUSTER", "DELSLOTS", SLOT) == "OK"
    assert first.call("SAVE") == "OK"
    first.kill()
    assert first.start()
    eventually(lambda: first.call("CLUSTER", "ADDSLOTS", SLOT) == "OK")
    await_agreement(nodes)
    assert first.call("EXISTS", *KEYS) == len(KEYS)


@pytest.mark.parametrize("moved", [1, 4])
@pytest.mark.parametrize("state", ["open", "called off", "unassigned"])
def test_fix_loses_no_key_of_half_a_move(lab: Lab, moved: int, state: str) -> None:
    source, target = nodes = join(lab.nodes(2, "--cluster-require-full-coverage", "no"))
    fill(source, KEYS)
    open_move(source, target)
    assert source.call(*migration(target.port, KEYS[:moved])) == "OK"
    if state == "called off":
        assert source.call("CLUSTER", "SETSLOT", SLOT, "STABLE") == "OK"
    elif state == "unassigned":
        assert source.call("CLUSTER", "DELSLOTS", SLOT) == "OK"
    await_agreement(nodes)
    manage("fix", source.address)
    await_agreement(nodes)
    manage("check", source.address)
    assert ask(source, "EXISTS", *KEYS) == len(KEYS)
    assert {count(source), count(target)} == {0, len(KEYS)}


def test_migrate_waits_for_its_target_to_hear_of_the_slot(lab: Lab) -> None:
    lab.processes.append(to_etcd := Proxy(lab.etcd.port))
    flags = ("--cluster-require-full-coverage", "no")
    [source] = lab.nodes(1, *flags)
    [target] = lab.nodes(
        1, *flags, "--cluster-etcd", f"http://127.0.0.1:{to_etcd.port}"
    )
    join([source, target])
    fill(source, KEYS)
    assert source.call("CLUSTER", "DELSLOTS", SLOT) == "OK"
    eventually(lambda: "not served" in target.call("GET", KEYS[0]))
    to_etcd.cut()
    mover = source.connect()
    for action in ("NODE", "IMPORTING"):
        assert call(mover, "CLUSTER", "SETSLOT", SLOT, action, target.id) == "OK"
    mover.send_command(*migration(target.port, KEYS))
    eventually(lambda: target.calls("cluster|transfer") > 0)
    to_etcd.heal()
    assert read(mover) == "OK"
    assert target.call("EXISTS", *KEYS) == len(KEYS)


def revision(lab: Lab) -> int:
    status = json.loads(lab.etcd.control("endpoint", "status", "-w", "json"))
    return status[0]["Status"]["header"]["revision"]


def test_a_series_of_moves_takes_two_transactions_a_slot(lab: Lab) -> None:
    source, target = nodes = join(lab.nodes(2))
    before = revision(lab)
    reshard(source, target, 40)
    # A pause of a second, as on a loaded machine, begins a new series.
    assert 2 * 40 < revision(lab) - before <= 2 * 40 + 10
    await_agreement(nodes)
    manage("check", source.address)


def test_a_tool_that_gives_up_leaves_no_slot_open(lab: Lab) -> None:
    source, target = nodes = join(lab.nodes(2))
    open_move(source, target)
    tool = target.connect()
    for words in [
        (SLOT, "NODE", target.id),
        (SLOT + 1, "IMPORTING", source.id),
        (SLOT + 1, "STABLE"),
    ]:
        assert call(tool, "CLUSTER", "SETSLOT", *words) == "OK"
    eventually(lambda: all("[" not in it.call("CLUSTER", "NODES") for it in nodes))


def test_an_import_with_keys_is_not_called_off(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    fill(source, KEYS)
    open_move(source, target)
    assert source.call(*migration(target.port, KEYS[:1])) == "OK"
    stable = ("CLUSTER", "SETSLOT", SLOT, "STABLE")
    assert target.call(*stable).startswith(
        "STILL importing. This node has the only copies"
    )
    client = target.connect()
    replies = [call(client, *words) for words in (["MULTI"], stable, ["EXEC"])]
    assert replies[2][0].startswith("-ERR This node has the only copies")
    assert f"[{SLOT}-<-" in target.call("CLUSTER", "NODES")
    assert source.call(*stable) == "OK"
    assert target.call(*migration(source.port, KEYS[:1])) == "OK"
    assert target.call(*stable) == "OK"
    assert source.call("EXISTS", *KEYS) == len(KEYS)


def test_a_manual_failover_waits_for_a_slow_migrate(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    replica = replica_of(lab, source)
    fill(source, KEYS)
    open_move(source, target)
    assert target.call("CLIENT", "PAUSE", 60_000, "WRITE") == "OK"
    mover = source.connect()
    mover.send_command(*migration(target.port, KEYS[:1]))
    await_held(target)
    assert replica.call("CLUSTER", "FAILOVER") == "OK"
    writer = source.connect()

    def holds_writes() -> bool:
        writer.send_command("SET", "f", 1)
        return not writer.can_read(0.5) or read(writer) != "OK"

    eventually(holds_writes)
    assert replica.replication("role") == "slave"
    assert target.call("CLIENT", "UNPAUSE") == "OK"
    assert read(mover) == "OK"
    await_promotion(replica)
    assert [count(replica), count(target)] == [len(KEYS) - 1, 1]
    assert [ask(replica, "DEL", KEYS[0]), ask(replica, "GET", KEYS[0])] == [1, None]


@pytest.mark.parametrize("end", ["source", "target"])
def test_migrate_answers_once_the_replicas_have_the_move(lab: Lab, end: str) -> None:
    source, target = join(lab.nodes(2))
    replica = replica_of(lab, source if end == "source" else target)
    fill(source, KEYS)
    open_move(source, target)
    replica.process.send_signal(signal.SIGSTOP)
    mover, writer = source.connect(), source.connect()
    mover.send_command(*migration(target.port, KEYS[:1]))
    eventually(lambda: count(target) == 1)
    writer.send_command("DEL", KEYS[0])
    assert not mover.can_read(0.3) and not writer.can_read(0)
    assert count(source) == len(KEYS) - (end == "source")
    replica.process.send_signal(signal.SIGCONT)
    assert [read(mover), read(writer)] == ["OK", f"-ASK {SLOT} {target.address}"]
    assert count(replica) == (len(KEYS) - 1 if end == "source" else 1)


def test_a_compaction_rule_moves_with_its_slot(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    replica = replica_of(lab, target)
    raw, sums, peaks = KEYS[:3]
    for key in (raw, sums, peaks):
        assert source.call("TS.CREATE", key) == "OK"
    for key, name in ((sums, "sum"), (peaks, "max")):
        assert source.call("TS.CREATERULE", raw, key, "AGGREGATION", name, 10) == "OK"
    source.call("TS.MADD", raw, 1, 2, raw, 2, 3)
    open_move(source, target)
    assert source.call(*migration(target.port, [sums])) == "OK"
    assert [count(source), count(target)] == [0, 3]
    assert ask(source, "TS.ADD", raw, 11, 4) == 11
    finish_move(source, target)
    assert [target.call("TS.GET", key) for key in (sums, peaks)] == [[0, "5"], [0, "3"]]
    reader = replica.connect()
    call(reader, "READONLY")
    eventually(lambda: call(reader, "TS.GET", sums) == [0, "5"])


def test_a_dead_replica_holds_up_no_move(lab: Lab) -> None:
    source, target = join(lab.nodes(2, *QUICK))
    replicas = [replica_of(lab, node, *QUICK) for node in (source, target)]
    fill(source, KEYS)
    open_move(source, target)
    for replica in replicas:
        replica.kill()
    finish_move(source, target)
    assert target.call("EXISTS", *KEYS) == len(KEYS)


def test_a_migrate_that_times_out_leaves_one_copy(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    lab.processes.append(proxy := Proxy(target.port))
    fill(source, KEYS)
    open_move(source, target)
    assert target.call("CLIENT", "PAUSE", 60_000, "WRITE") == "OK"
    mover = source.connect()
    mover.send_command(*migration(proxy.port, KEYS[:1], 2000))
    await_held(target)
    proxy.cut()
    assert target.call("CLIENT", "UNPAUSE") == "OK"
    assert read(mover).startswith("-IOERR")
    assert ask(source, "DEL", KEYS[0]) == 1
    assert [ask(source, "GET", KEYS[0]), count(source), count(target)] == [None, 4, 0]


def test_no_key_arrives_after_the_source_has_asked(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    open_move(source, target)
    # These stand for connections whose keys are still in the network.
    late, unrelated = target.connect(), target.connect()
    assert call(late, "CLUSTER", "TRANSFER", "BEGIN", SLOT) == "OK"
    assert call(unrelated, "CLUSTER", "TRANSFER", "BEGIN", SLOT + 1) == "OK"
    source.kill()
    assert source.start()
    assert ask(source, "SET", KEYS[0], "new") == "OK"
    with pytest.raises(redis.ConnectionError):
        call(late, "PING")
    assert call(unrelated, "PING") == "PONG"


def test_a_slot_in_doubt_takes_no_writes_and_says_why(lab: Lab) -> None:
    source, target = join(
        lab.nodes(2, "--masteruser", "node", "--masterauth", "secret")
    )
    assert target.call("ACL", "SETUSER", "node", "on", ">secret") == "OK"
    fill(source, KEYS)
    open_move(source, target)
    assert target.call("CLIENT", "PAUSE", 60_000, "WRITE") == "OK"
    mover = source.connect()
    mover.send_command(*migration(target.port, KEYS[:1], 1000))
    assert read(mover).startswith("-IOERR")
    assert source.call("DEL", KEYS[0]).startswith("-TRYAGAIN The slot takes no writes")
    assert source.call("EVAL", "return 1", 1, KEYS[0]).startswith("-TRYAGAIN")
    assert [source.call("GET", KEYS[0]), source.call("SET", "f", 1)] == ["old", "OK"]
    assert "cluster|transfer" in source.call(*migration(target.port, KEYS, 1000))
    assert target.call("ACL", "SETUSER", "node", "+cluster|transfer") == "OK"
    assert ask(source, "DEL", KEYS[0]) == 1


@pytest.mark.parametrize("end", ["source", "target"])
def test_a_crash_in_the_middle_of_migrate(lab: Lab, end: str) -> None:
    source, target = join(lab.nodes(2, *QUICK))
    heir = replica_of(lab, source if end == "source" else target, *QUICK)
    lab.processes.append(proxy := Proxy(target.port))
    fill(source, KEYS)
    open_move(source, target)
    assert target.call("CLIENT", "PAUSE", 60_000, "WRITE") == "OK"
    mover = source.connect()
    mover.send_command(*migration(proxy.port, KEYS[:2]))
    await_held(target)
    # The target gets the keys, and the source does not learn it.
    proxy.cut()
    assert target.call("CLIENT", "UNPAUSE") == "OK"
    eventually(lambda: count(target) == 2)
    victim = source if end == "source" else target
    assert victim.call("WAIT", 1, 0) == 1
    victim.kill()
    if end == "target":
        for link in proxy.sockets:
            link.shutdown(socket.SHUT_RDWR)
        assert read(mover).startswith("-IOERR")
    await_promotion(heir)
    source, target = (heir, target) if end == "source" else (source, heir)
    assert [ask(source, "DEL", KEYS[0]), ask(source, "SET", KEYS[1], "new")] == [
        1,
        "OK",
    ]
    assert ask(source, "GET", KEYS[0]) is None
    finish_move(source, target)
    assert target.call("MGET", *KEYS) == [None, "new", "old", "old", "old"]


def test_a_source_that_restarts_from_a_snapshot_drops_what_has_moved(lab: Lab) -> None:
    source, target = join(lab.nodes(2))
    keys = [f"{{b}}{number}" for number in range(2500)]
    fill(source, keys)
    assert source.call("SAVE") == "OK"
    open_move(source, target)
    assert source.call(*migration(target.port, keys[:2000])) == "OK"
    assert ask(source, "SET", keys[0], "new") == "OK"
    source.kill()
    assert source.start()
    assert ask(source, "APPEND", keys[0], "er") == len("newer")
    assert [count(source), count(target)] == [500, 2000]
    assert ask(source, "GET", keys[0]) == "newer"


def test_keys_move_to_a_redis_cluster(lab: Lab) -> None:
    [source], [target] = join(lab.nodes(1)), join([lab.start(RedisNode)])
    fill(source, KEYS)
    assert source.call(*migration(target.port, KEYS)) == "OK"
    assert [count(source), count(target)] == [0, len(KEYS)]


def test_reading_a_replica_changes_no_value(lab: Lab) -> None:
    [primary] = join(lab.nodes(1))
    replica = replica_of(lab, primary)
    primary.call("CF.RESERVE", "filter", 8)
    primary.call("CF.INSERT", "filter", "ITEMS", *range(40))
    writer, reader = primary.connect(), replica.connect()
    # Deleting compacts by itself once it has taken a tenth of the items.
    for number in range(3):
        assert call(writer, "CF.DEL", "filter", number) == 1
    call(writer, "PFADD", "visitors", "a", "b")
    assert [call(writer, "WAIT", 1, 0), call(reader, "READONLY")] == [1, "OK"]

    def dumps(node: Node) -> list[object]:
        with redis.Redis(port=node.port) as client:
            client.execute_command("READONLY")
            return [client.dump("filter"), client.dump("visitors")]

    before = dumps(primary)
    assert call(reader, "CF.COMPACT", "filter") == "OK"
    assert call(reader, "PFCOUNT", "visitors") == 2
    assert dumps(replica) == before
    assert call(writer, "CF.COMPACT", "filter") == "OK"
    assert [call(writer, "PFCOUNT", "visitors"), call(writer, "WAIT", 1, 0)] == [2, 1]
    assert dumps(replica) == dumps(primary)
    assert all(old != new for old, new in zip(before, dumps(primary)))
