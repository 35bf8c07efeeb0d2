"""CLUSTER MIGRATION, REBALANCE and SLOT-STATS, while no node fails."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import pytest
import redis
from clusters import (  # noqa: F401
    SLOTS,
    Lab,
    Node,
    RedisNode,
    attach,
    await_agreement,
    call,
    join,
    lab_fixture,
    read,
)
from conftest import eventually
from migrations import (
    KEYS,
    RANGE,
    SEAL,
    SLOT,
    STORE,
    Pair,
    Raw,
    await_state,
    begin,
    fields,
    fill,
    migrate,
    stored,
    task,
)
from workload import BRIEF, LIBRARY, Load, dataset, is_swept, pipeline

# For the second of three nodes.
REQUESTS = """
MIGRATION IMPORT 1; MIGRATION IMPORT 1 2 3; MIGRATION IMPORT 2 1; MIGRATION IMPORT 1 16384
MIGRATION IMPORT a b; MIGRATION IMPORT 1 5 5 9; MIGRATION IMPORT 1 2 16000 16001
MIGRATION IMPORT 6000 6001; MIGRATION IMPORT 5000 6000; MIGRATION EXPORT 1 2; MIGRATION STATUS
MIGRATION STATUS ALL; MIGRATION STATUS ALL 1; MIGRATION STATUS ID; MIGRATION STATUS ID x
MIGRATION STATUS x; MIGRATION CANCEL ALL; MIGRATION CANCEL ID x; MIGRATION CANCEL ID x y
MIGRATION CANCEL x; SLOT-STATS SLOTSRANGE 5459 5463; SLOT-STATS SLOTSRANGE 2 1
SLOT-STATS SLOTSRANGE 1 16384; slot-stats SLOTSRANGE 1; slot-stats x y; SLOT-STATS ORDERBY x
SLOT-STATS ORDERBY cpu-usec; SLOT-STATS ORDERBY memory-bytes; SLOT-STATS ORDERBY KEY-COUNT LIMIT 3
SLOT-STATS ORDERBY key-count ASC LIMIT 2; SLOT-STATS ORDERBY key-count LIMIT 0
SLOT-STATS ORDERBY key-count LIMIT; SLOT-STATS ORDERBY key-count ASC DESC
SLOT-STATS ORDERBY key-count LIMIT 1 LIMIT 2; SLOT-STATS ORDERBY key-count x
"""


def test_replies_are_those_of_redis(lab: Lab) -> None:
    def transcript(nodes: list[Node]) -> list[object]:
        first, node, _ = join(nodes)
        assert node.call("MSET", "{c}1", 1, "{c}2", 2) == "OK"
        lines = re.split("[;\n]", REQUESTS.strip())
        replies = [(line, node.call("CLUSTER", *line.split())) for line in lines]
        fill(first)
        identity = begin(node, 7, 7, *RANGE)
        for end in node, first:
            found = await_state(end, "completed")
            names = [found.pop(name) for name in ("id", "source", "dest")]
            assert names == [identity, first.id, node.id]
            replies += [(k, v if isinstance(v, str) else v >= 0) for k, v in found.items()]
        assert node.call("CONFIG", "SET", "cluster-slot-stats-enabled", "net") == "OK"
        replies += [node.call(*words) for words in [("SET", "b", "x" * 30), ("GET", "b")]]
        replies.append(node.call("CLUSTER", "SLOT-STATS", "ORDERBY", "network-bytes-in", "LIMIT", 2))
        replies.append(node.call("CONFIG", "SET", "cluster-slot-stats-enabled", "yes"))
        return [*replies, re.findall(r"cluster_slot_m\w+", node.call("CLUSTER", "INFO"))]

    expected = transcript([lab.start(RedisNode) for _ in range(3)])
    actual = transcript(lab.nodes(3))
    assert [pair for pair in zip(actual, expected, strict=True) if pair[0] != pair[1]] == []


class SlotLoad(Load):
    """All its keys are in one slot."""

    def __init__(self, node: Node) -> None:
        super().__init__(Raw(node), "tessera")
        self.lines = [it for it in self.lines if not re.search("SELECT|DB 9|FUNCTION", it)]

    def draw(self, kind: str) -> object:
        drawn = super().draw(kind)
        return f"{drawn}{{b}}" if str(drawn).startswith(f"{kind}:") else drawn


def test_every_type_moves_by_snapshot_and_by_stream(lab: Lab) -> None:
    pair = Pair(lab)
    replica = pair.replica_of(pair.target)
    assert pair.source.call("FUNCTION", "LOAD", LIBRARY % (0, 0, 0)) == "lib0"
    large, text = Raw(pair.source).connect(), random.Random(1).randbytes(700_000)
    members = [text[at : at + 40] for at in range(0, 600_000, 40)]
    requests = [("SET", "{b}text", text, "EX", 9000), ("RPUSH", "{b}list", *members)]
    requests += [("HSET", "{b}hash", *members), ("SADD", "{b}set", *members[:3000])]
    requests += [("HEXPIRE", "{b}hash", 9000, "FIELDS", 1, members[0])]
    assert not any(isinstance(it, str) for it in pipeline(large, requests))
    with SlotLoad(pair.source) as load:
        load.advance(8)
        pair.link.barrier = STORE
        begin(pair.target)
        await_state(pair.source, "send-stream")
        assert call(large, "SET", "{b}later", text) == b"OK"
        load.advance(8)
    time.sleep((BRIEF + 2) / 1000)
    eventually(lambda: is_swept(Raw(pair.source)))
    expected = dataset(Raw(pair.source))
    pair.finish()
    assert task(pair.target)["retries"] == 0
    await_agreement([pair.source, pair.target, replica])
    for node in pair.target, replica:
        actual = dataset(Raw(node))
        assert [key for key in expected | actual if expected.get(key) != actual.get(key)] == []
    eventually(lambda: stored(pair.source) == 0)


def shown(node: Node) -> list[Any]:
    return [
        node.call("DBSIZE"),
        len(node.call("KEYS", "*")),
        len(node.call("SCAN", 0, "COUNT", 10**6)[1]),
        node.call("RANDOMKEY") is not None,
        node.call("CLUSTER", "COUNTKEYSINSLOT", SLOT),
    ]


def test_each_key_shows_once(lab: Lab) -> None:
    pair = Pair(lab)
    source, target = pair.source, pair.target
    replica, left = pair.replica_of(target), pair.replica_of(source)
    assert source.call("FT.CREATE", "i", "SCHEMA", "t", "TEXT") == "OK"
    fill(source)
    assert source.call("HSET", "{b}doc", "t", "word") == 1
    assert source.call("TS.CREATE", "{b}series", "LABELS", "kind", "raw") == "OK"
    count = len(KEYS) + 2
    nothing, everything = [0, 0, 0, False, 0], [count, count, count, True, count]

    def assert_found_once() -> None:
        for node in source, target:
            assert node.call("FT.SEARCH", "i", "word", "NOCONTENT") == [1, "{b}doc"]
            assert node.call("TS.QUERYINDEX", "kind=raw") == ["{b}series"]

    pair.run_until(STORE)
    eventually(lambda: stored(replica) == count)
    assert [shown(source), shown(target), shown(replica)[:4]] == [everything, nothing, nothing[:4]]
    assert target.call("GET", KEYS[0]) == f"-MOVED {SLOT} {source.address}"
    assert "active atomic slot migration" in source.call("CLUSTER", "SETSLOT", SLOT, "STABLE")
    assert "overlapping" in target.call("CLUSTER", "MIGRATION", "IMPORT", SLOT, SLOT)
    assert "already in progress" in target.call("CLUSTER", "MIGRATION", "IMPORT", 1, 1)
    assert target.info("slot_migration_active_tasks") == "1"
    assert_found_once()
    pair.finish()
    assert [shown(source), shown(target)] == [nothing, everything]
    assert_found_once()
    eventually(lambda: [stored(source), stored(left), shown(replica)] == [0, 0, everything])
    eventually(lambda: source.info("slot_migration_stats_active_trim_completed") == "1")
    migrate(source)
    assert [shown(source), shown(target)] == [everything, nothing]


def test_clients_of_the_slots_wait_and_are_sent_on(lab: Lab) -> None:
    pair = Pair(lab)
    source = pair.source
    fill(source)
    blocked, subscriber, writer = (source.connect() for _ in range(3))
    blocked.send_command("BLPOP", "{b}list", 0)
    eventually(lambda: "blocked_clients:1" in source.call("INFO", "clients"))
    assert call(subscriber, "SSUBSCRIBE", "{b}news") == ["ssubscribe", "{b}news", 1]
    pair.run_until(SEAL)
    writer.send_command("SET", KEYS[0], "new")
    assert not writer.can_read(0.1)
    assert [source.call("GET", KEYS[0]), source.call("SET", "f", 1)] == ["old", "OK"]
    pair.finish()
    moved = f"-MOVED {SLOT} 127.0.0.1:{pair.link.port}"
    assert [read(writer), read(blocked)] == [moved, moved]
    assert read(subscriber) == ["sunsubscribe", "{b}news", 0]
    assert pair.target.call("GET", KEYS[0]) == "old"


@pytest.mark.parametrize("cause", ["cancel", "flushall", "maxmemory"])
def test_an_import_that_is_called_off_leaves_nothing(lab: Lab, cause: str) -> None:
    pair = Pair(lab)
    source, target = pair.source, pair.target
    replica = pair.replica_of(target)
    fill(source)
    identity = pair.run_until(STORE)
    if cause == "cancel":
        assert target.call("CLUSTER", "MIGRATION", "CANCEL", "ID", identity) == 1
    elif cause == "flushall":
        assert target.call("FLUSHALL") == "OK"
    else:
        limit = ("maxmemory-policy", "allkeys-random", "maxmemory", 1)
        assert target.call("CONFIG", "SET", *limit) == "OK"
        assert source.call("SET", KEYS[0], "new") == "OK"
    pair.link.lift_barrier()
    assert cause in await_state(target, "canceled")["last_error"].lower()
    eventually(lambda: [stored(target), stored(replica)] == [0, 0])
    assert [source.call("DEL", KEYS[1]), source.call("DBSIZE")] == [1, len(KEYS) - 1]
    assert target.call("CONFIG", "SET", "maxmemory", 0) == "OK"
    migrate(target)
    assert target.call("DBSIZE") == len(KEYS) - 1


@pytest.mark.parametrize("cause", ["flush", "slow target", "overflow"])
def test_an_import_is_tried_again(lab: Lab, cause: str) -> None:
    pair = Pair(lab)
    source, target = pair.source, pair.target
    fill(source)

    def configure(name: str, value: object) -> None:
        assert source.call("CONFIG", "SET", name, value) == "OK"

    if cause == "slow target":
        configure("cluster-slot-migration-write-pause-timeout", 1000)
    elif cause == "overflow":
        configure("client-output-buffer-limit", "replica 1mb 0 0")
    pair.run_until(SEAL if cause == "slow target" else STORE)
    if cause == "flush":
        assert source.call("FLUSHALL") == "OK"
    assert source.call("SET", KEYS[0], "new" * 400_000) == "OK"
    eventually(lambda: task(target)["retries"] > 0)
    configure("client-output-buffer-limit", "replica 0 0 0")
    pair.finish()
    assert target.call("STRLEN", KEYS[0]) == 1_200_000
    assert target.call("DBSIZE") == (1 if cause == "flush" else len(KEYS))


def count_up(node: Node, is_over: Event) -> dict[str, int]:
    """Follows MOVED. Any other error fails the test, as does a count that is not the next."""
    connections, counts, ports = {}, dict.fromkeys(map(str, range(40)), 0), {}
    while not is_over.is_set():
        for key, count in counts.items():
            port = ports.get(key, node.port)
            if port not in connections:
                connections[port] = redis.Connection(port=port, protocol=2, socket_timeout=30)
            reply = call(connections[port], "INCR", key)
            if str(reply).startswith("-MOVED"):
                ports[key] = int(reply.rpartition(":")[2])
            else:
                assert reply == count + 1
                counts[key] = reply
    return counts


def share(node: Node) -> int:
    return len(node.call("CLUSTER", "SLOT-STATS", "SLOTSRANGE", 0, SLOTS - 1))


def test_rebalance_fills_and_drains_under_writes(lab: Lab) -> None:
    *primaries, replica = nodes = lab.nodes(4)
    first, second, new = primaries
    join([first, second])
    assert new.call("CLUSTER", "MEET", "127.0.0.1", first.port) == "OK"
    attach(replica, first)
    await_agreement(nodes)
    plan = new.call("CLUSTER", "REBALANCE", "PLAN")
    assert sorted(step[:2] for step in plan) == sorted([it.id, new.id] for it in (first, second))
    assert first.call("CLUSTER", "REBALANCE", "DRAIN", "x") == "-ERR Unknown node x"
    drains = [word for node in primaries for word in ("DRAIN", node.id)]
    assert "No primary would be left" in first.call("CLUSTER", "REBALANCE", *drains)
    with ThreadPoolExecutor() as pool:
        counting = pool.submit(count_up, first, is_over := Event())
        try:
            assert replica.call("CLUSTER", "REBALANCE") == SLOTS // 3
            assert sorted(map(share, primaries)) == [5461, 5461, 5462]
            assert second.call("CLUSTER", "REBALANCE") == 0
            assert first.call("CLUSTER", "REBALANCE", "DRAIN", replica.id) in (5461, 5462)
        finally:
            is_over.set()
    assert [*map(share, primaries)] == [0, SLOTS // 2, SLOTS // 2]
    with redis.RedisCluster("127.0.0.1", new.port) as client:
        assert {key: int(client.get(key) or 0) for key in counting.result()} == counting.result()
    assert first.replication("role") == "master"


def test_slot_stats_follow_the_keys(lab: Lab) -> None:
    source, target = join(lab.nodes(2, "--cluster-slot-stats-enabled", "yes"))

    def figures(node: Node) -> dict[str, int]:
        [[_, found]] = node.call("CLUSTER", "SLOT-STATS", "SLOTSRANGE", SLOT, SLOT)
        keys = node.call("CLUSTER", "GETKEYSINSLOT", SLOT, 10**6)
        sizes = pipeline(node.connect(), [("MEMORY", "USAGE", it, "SAMPLES", 0) for it in keys])
        assert found[:4] == ["key-count", len(keys), "memory-bytes", sum(sizes)]
        return fields(found)

    load = SlotLoad(source)
    load.lines = [line for line in load.lines if "<ms>" not in line]
    with load:
        load.advance(6)
    assert min(figures(source).values()) > 0
    [[busiest, _]] = source.call("CLUSTER", "SLOT-STATS", "ORDERBY", "cpu-usec", "LIMIT", 1)
    assert busiest == SLOT
    migrate(target)
    migrate(source)
    assert figures(source)["network-bytes-in"] == 0
    assert [source.call("CONFIG", "RESETSTAT"), source.call("FLUSHALL")] == ["OK", "OK"]
    assert max(figures(source).values()) == 0
