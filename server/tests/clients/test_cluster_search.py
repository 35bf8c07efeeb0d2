"""A search on any node answers for the whole cluster, or fails."""

import json
import random
import signal
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import redis
from certificates import make_certificate
from clusters import (  # noqa: F401
    Lab,
    Node,
    attach,
    await_agreement,
    await_replicas,
    call,
    join,
    lab_fixture,
)
from conftest import eventually, free_port
from redis.commands.search.aggregation import AggregateRequest
from redis.commands.search.field import NumericField, TextField
from redis.commands.search.query import Query
from redis.crc import key_slot

Words = tuple[object, ...]

QUICK = ("--cluster-node-timeout", "2000")
# No query here may end for lack of CPU time.
UNHURRIED = ("TIMEOUT", 60_000)
# The slot of the tag b, which the first of two nodes has.
SLOT = 3300
WORDS = [stem + end for stem in ("run", "walk", "sail") for end in ("", "s", "ing", "er")]
VECTOR = "6 TYPE FLOAT32 DIM 2 DISTANCE_METRIC L2"
SCHEMA = f"SCHEMA t TEXT g TAG n NUMERIC SORTABLE v VECTOR FLAT {VECTOR} h VECTOR HNSW {VECTOR}"
POINT = ("PARAMS", 2, "p", struct.pack("2f", 0.5, 0.5))


def words(text: str) -> Words:
    """Splits at spaces. Inside a word, `~` stands for one."""
    return tuple(word.replace("~", " ") for word in text.split())


def create(node: Node, name: str = "i") -> object:
    return node.call("FT.CREATE", name, *words(SCHEMA))


def documents(count: int, prefix: str = "d") -> Iterator[Words]:
    """No two have the same number or vector, and their lengths grow with their slots."""
    rng = random.Random(prefix)
    for number in range(count):
        key = f"{prefix}{number}"
        length = 1 + key_slot(key.encode()) // 3000 + rng.randrange(4)
        vector = struct.pack("2f", rng.random(), rng.random())
        fields = {"t": " ".join(rng.choices(WORDS, k=length)), "g": f"g{rng.randrange(5)}"}
        values = {**fields, "n": number + 0.25, "v": vector, "h": vector}
        yield ("HSET", key, *(word for pair in values.items() for word in pair))


def cluster_client(node: Node, **options: Any) -> redis.RedisCluster:
    return redis.RedisCluster("127.0.0.1", node.port, **options)


def load(client: Any, requests: Iterator[Words]) -> None:
    with client, client.pipeline(transaction=False) as pipeline:
        for request in requests:
            pipeline.execute_command(*request)
        pipeline.execute()


def keys(node: Node, index: str = "i", query: str = "*") -> object:
    """The keys that match, or the error."""
    reply = node.call("FT.SEARCH", index, query, "NOCONTENT", "LIMIT", 0, 10_000, *UNHURRIED)
    if isinstance(reply, str):
        return reply
    assert reply[0] == len(reply) - 1
    return sorted(reply[1:])


def names(count: int, prefix: str = "d") -> list[str]:
    return sorted(f"{prefix}{number}" for number in range(count))


def info(node: Node, name: str) -> Any:
    reply = node.call("FT.INFO", "i")
    return reply[reply.index(name) + 1]


def started(lab: Lab, count: int, *flags: str) -> list[Node]:
    """Primaries that have an index of 60 documents."""
    nodes: list[Node] = join(lab.nodes(count, *flags))
    assert create(nodes[-1]) == "OK"
    load(cluster_client(nodes[0]), documents(60))
    return nodes


# None of these has a tie at the edge of what it returns, or leaves its order to ties.
SEARCHES = [
    "* SORTBY n DESC LIMIT 7 5 RETURN 2 t n WITHSORTKEYS",
    "run LIMIT 0 0",
    "run~walk SORTBY n LIMIT 0 200 WITHSCORES RETURN 1 t HIGHLIGHT",
    "sai*~-walker SORTBY n LIMIT 0 200 WITHSCORES NOCONTENT",
    "%wakl%|@g:{g*} SORTBY n WITHSCORES SCORER TFIDF NOCONTENT",
    "runner SORTBY n WITHSCORES SCORER BM25STD.NORM NOCONTENT",
    "sailer SORTBY n LIMIT 0 3 WITHSCORES EXPLAINSCORE NOCONTENT",
    "absent",
    "@nowhere:x",
    "*=>[KNN~7~@v~$p~AS~d] SORTBY d RETURN 1 d",
    "*=>[KNN~9~@h~$p] SORTBY n DESC LIMIT 2 4 RETURN 1 n",
    "*=>[KNN~9~@h~$p] LIMIT 0 0",
    "walk=>[KNN~5~@v~$p] SORTBY n WITHSCORES SCORER BM25STD.NORM NOCONTENT",
    "@v:[VECTOR_RANGE~0.05~$p]=>{$YIELD_DISTANCE_AS:d} SORTBY d LIMIT 0 200 RETURN 1 d",
]
REDUCERS = [
    *("COUNT 0", "SUM 1 @m", "AVG 1 @m", "STDDEV 1 @m", "MIN 1 @m", "MAX 1 @m"),
    *("QUANTILE 2 @n 0.3", "COUNT_DISTINCT 1 @t", "COUNT_DISTINCTISH 1 @t"),
    "FIRST_VALUE 4 @t BY @n DESC",
]
AGGREGATIONS = [
    "* LOAD 2 @g @t APPLY 9-@n/7 AS m GROUPBY 1 @g REDUCE "
    + " REDUCE ".join(REDUCERS)
    + " SORTBY 1 @g",
    "* GROUPBY 1 @n REDUCE TOLIST 1 @n AS l REDUCE RANDOM_SAMPLE 2 @n 3 SORTBY 1 @n",
    "walk LOAD 1 @__key FILTER @n>20 SORTBY 2 @n DESC LIMIT 3 6",
    "sail ADDSCORES SCORER BM25STD.NORM SORTBY 3 @__score DESC @n MAX 8",
    "*=>[KNN~11~@v~$p~AS~d] GROUPBY 0 REDUCE COUNT 0 REDUCE MAX 1 @d REDUCE SUM 1 @n",
    "run=>[KNN~6~@h~$p~AS~d] ADDSCORES LOAD 1 @t SORTBY 1 @d",
    "* LOAD 1 @t APPLY @t+1 AS x",
]
HYBRIDS = [
    "SEARCH run VSIM @v $p KNN 2 K 7 COMBINE LINEAR 6 ALPHA 0.3 BETA 0.7 WINDOW 200"
    + " LOAD 3 @__key @__score @n SORTBY 1 @n LIMIT 0 200",
    "SEARCH absent VSIM @h $p FILTER @g:{g1} LOAD 2 @__score @n",
]
QUERIES = [
    *(("FT.SEARCH", "i", *words(it), *POINT, *UNHURRIED, "DIALECT", 2) for it in SEARCHES),
    *(("FT.AGGREGATE", "i", *words(it), *POINT, *UNHURRIED, "DIALECT", 2) for it in AGGREGATIONS),
    *(("FT.HYBRID", "i", *words(it), *POINT, *UNHURRIED) for it in HYBRIDS),
    ("FT.TAGVALS", "i", "g"),
    words("FT.SEARCH j * SORTBY n DESC LIMIT 1 3 DIALECT 3"),
    words("FT.AGGREGATE j * LOAD 2 $.list @n SORTBY 1 @n DIALECT 3"),
]


def answers(connection: redis.Connection) -> list[object]:
    def timeless(reply: Any) -> object:
        if isinstance(reply, dict):
            reply.pop("execution_time", None)
        return reply[:-1] if isinstance(reply, list) and "execution_time" in reply else reply

    replies = [timeless(call(connection, *query)) for query in QUERIES]
    profile = call(connection, *words("FT.PROFILE i SEARCH QUERY run~-walk* LIMIT 0 0"))
    connection.disconnect()
    if isinstance(profile, dict):
        return [*replies, profile["Results"], profile["Profile"]["Shards"][0]["Iterators profile"]]
    return replies


def test_every_node_answers_as_a_standalone_server_does(lab: Lab, port: int) -> None:
    nodes = join(lab.nodes(3))
    nested = [json.dumps({"n": it, "list": [it, {"a": [None, "x"]}]}) for it in range(9)]
    for client in cluster_client(nodes[1]), redis.Redis(port=port):
        client.execute_command("FT.CREATE", "i", "PREFIX", 1, "d", *words(SCHEMA))
        client.execute_command(*words("FT.SYNUPDATE i 1 sailer runner"))
        client.execute_command(*words("FT.CREATE j ON JSON SCHEMA $.n AS n NUMERIC"))
        sets = (("JSON.SET", f"j{at}", "$", text) for at, text in enumerate(nested))
        load(client, iter([*documents(150), *sets]))
    for node, protocol in zip(nodes, [2, 3, 3]):
        alone = redis.Connection(port=port, protocol=protocol, decode_responses=True)
        expected = answers(alone)
        assert sum(isinstance(reply, str) for reply in expected) == 2
        for query, ours, theirs in zip([*QUERIES, 0, 0], answers(node.connect(protocol)), expected):
            assert ours == theirs, query
        assert int(info(node, "num_docs")) == 150
    pages = [nodes[2].call(*words(f"FT.SEARCH i * NOCONTENT LIMIT {at} 50")) for at in (0, 50, 100)]
    assert sorted(key for page in pages for key in page[1:]) == names(150)


def test_definitions_reach_every_node_before_the_reply(lab: Lab) -> None:
    primaries = started(lab, 2)
    replica, spare = lab.nodes(2)
    attach(replica, primaries[1])
    assert spare.call("CLUSTER", "MEET", "127.0.0.1", primaries[0].port) == "OK"
    await_replicas(primaries[1], [replica])
    await_agreement(nodes := [*primaries, replica, spare])
    eventually(lambda: all(len(it.call("CLUSTER", "NODES").splitlines()) == 4 for it in nodes))
    for node, change, question, expected in [
        (spare, "FT.ALIASADD a i", "FT.SEARCH a * LIMIT 0 0", [60]),
        (nodes[1], "FT.ALTER a SCHEMA ADD x TAG", "FT.TAGVALS i x", []),
        (nodes[0], "FT.SYNUPDATE i 1 boat", "FT.SYNDUMP a", ["boat", ["1"]]),
        (nodes[1], "FT.ALIASDEL a", "FT.INFO a", "-SEARCH_INDEX_NOT_FOUND Index not found: a"),
        (nodes[1], "FT.DROPINDEX i DD", "DBSIZE", 0),
    ]:
        assert node.call(*words(change)) == "OK"
        assert [it.call(*words(question)) for it in nodes] == [expected] * 4, change
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda it: create(primaries[it % 2], f"i{it // 2}"), range(6))
        assert sorted(map(str, replies))[2:4] == ["-SEARCH_INDEX_EXISTS Index already exists", "OK"]
    assert all(it.call("FT._LIST") == ["i0", "i1", "i2"] for it in nodes)
    for lacking in "FT.CREATE t TEMPORARY 9 SCHEMA t TAG", "FT.SPELLCHECK i0 x", "FT.MGET i0 d1":
        assert "cluster" in primaries[0].call(*words(lacking))
    assert spare.call("FLUSHALL") == "OK"
    eventually(lambda: len(spare.call("FT._LIST")) == 3)
    assert primaries[1].call("FLUSHALL") == "OK"
    eventually(lambda: all(it.call("FT._LIST") == [] for it in nodes))


def test_a_primary_that_is_down_fails_queries_and_gets_the_definitions_back(lab: Lab) -> None:
    first, second = started(lab, 2)
    assert first.call(*words("FT.SYNUPDATE i 1 boat sail")) == "OK"
    assert first.call(*words("FT.ALIASADD a i")) == "OK"
    expected = keys(first, "a", "boat")
    for victim, other in (first, second), (second, first):
        victim.kill()
        for request in "FT.SEARCH i *", "FT.INFO i", "FT.DROPINDEX i":
            assert other.call(*words(request)).startswith("-CLUSTERDOWN"), request
        assert victim.start()
        eventually(lambda it=victim: it.call("FT._LIST") == ["i"])
        await_agreement([first, second])
        load(cluster_client(first), documents(60))
        assert keys(victim, "a", "boat") == expected != []
    lab.etcd.kill()
    assert create(second, "later") == "OK"
    assert keys(first, "later") == names(60)


def test_nodes_that_all_restart_keep_every_index_that_one_has_saved(lab: Lab) -> None:
    nodes = first, second = started(lab, 2)
    assert first.call("SAVE") == "OK"
    assert create(first, "later") == "OK"
    assert second.call("SAVE") == "OK"
    for node in nodes:
        node.kill()
    assert all(node.start() for node in nodes)
    eventually(lambda: keys(first, "later") == names(60))
    assert keys(second) == names(60)


def test_a_replica_that_takes_over_answers_for_its_slots(lab: Lab) -> None:
    first, second = started(lab, 2, *QUICK)
    [replica] = lab.nodes(1, *QUICK)
    attach(replica, first)
    await_replicas(first, [replica])
    assert create(second, "later") == "OK"
    first.process.send_signal(signal.SIGSTOP)

    def has_all() -> bool:
        found = keys(second, "later")
        assert found == names(60) or str(found).startswith(("-CLUSTERDOWN", "-TRYAGAIN"))
        return found == names(60)

    eventually(has_all)
    assert second.call("FT.DROPINDEX", "i") == "OK"
    first.process.send_signal(signal.SIGCONT)
    eventually(lambda: all(it.call("FT._LIST") == ["later"] for it in (first, second, replica)))


def set_slot(node: Node, action: str, peer: Node) -> None:
    assert node.call("CLUSTER", "SETSLOT", SLOT, action, peer.id) == "OK"


def migrate(source: Node, target: Node, *rest: object) -> None:
    assert source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 30_000, *rest) == "OK"


def test_a_slot_moves_to_a_node_that_joins_later(lab: Lab) -> None:
    [source], [target] = started(lab, 1), lab.nodes(1)
    load(cluster_client(source), documents(20, "{b}"))
    expected = sorted(names(60) + names(20, "{b}"))
    assert keys(source) == expected
    assert source.calls("cluster|search") == source.calls("cluster|define") == 0
    assert target.call("CLUSTER", "MEET", "127.0.0.1", source.port) == "OK"
    eventually(lambda: keys(target) == expected)

    def move(source: Node, target: Node) -> None:
        set_slot(target, "IMPORTING", source)
        set_slot(source, "MIGRATING", target)
        for key in names(20, "{b}"):
            migrate(source, target, "KEYS", key)
        set_slot(target, "NODE", target)
        set_slot(source, "NODE", target)

    with ThreadPoolExecutor(1) as pool:
        for ends in (source, target), (target, source):
            moving = pool.submit(move, *ends)
            while not moving.done():
                found = keys(target)
                assert found == expected or str(found).startswith("-TRYAGAIN")
            moving.result()
    set_slot(target, "IMPORTING", source)
    set_slot(source, "MIGRATING", target)
    migrate(source, target, "KEYS", "{b}0", "{b}1")
    migrate(source, target, "COPY", "KEYS", "{b}2")
    for node in source, target:
        eventually(lambda it=node: keys(it) == expected)
        assert int(info(node, "num_docs")) == 80


def test_the_keys_of_a_lost_slot_do_not_show(lab: Lab) -> None:
    first, second = started(lab, 2)
    # So many that the graph is walked. The lost ones are the nearest.
    load(cluster_client(first), documents(1100, "{f}"))
    load(cluster_client(first), (("HSET", f"{{b}}{it}", "h", POINT[3]) for it in range(5)))
    set_slot(second, "NODE", second)
    await_agreement([first, second])
    nearest = ("FT.SEARCH", "i", "*=>[KNN 4 @h $p]", "NOCONTENT", *POINT, "DIALECT", 2)
    count, *found = second.call(*nearest, *UNHURRIED)
    assert count == 4 and not any(key.startswith("{b}") for key in found)
    assert int(info(second, "num_docs")) == 1160


def test_transactions_and_scripts_need_all_slots(lab: Lab) -> None:
    [whole], [part, _] = started(lab, 1), started(lab, 2)
    for request in "FT.SEARCH i * LIMIT 0 0", "FT.INFO i", "FT.ALIASUPDATE a i":
        for node in whole, part:
            connection = node.connect()
            steps = [call(connection, *words(it)) for it in ("MULTI", request, "EXEC")]
            script = call(connection, "EVAL", "return redis.call(unpack(ARGV))", 0, *words(request))
            for reply in steps[2][0], script:
                assert str(reply).startswith("-ERR This command needs") == (node is part)


def test_rights_and_tls(lab: Lab, tmp_path: Path) -> None:
    cert, key = make_certificate(tmp_path, "node")
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    flags = ["--tls-cluster", "yes", "--masteruser", "node", "--masterauth", "secret", *files]
    ports = [free_port(), free_port()]
    nodes = first, second = [lab.nodes(1, "--tls-port", it, *flags)[0] for it in ports]
    rights = [f"+cluster|{it}" for it in ("myid", "search", "indexes", "define", "transfer")]
    for node, slots in zip(nodes, [(0, 8191), (8192, 16383)]):
        assert node.call("ACL", "SETUSER", "node", "on", ">secret", *rights) == "OK"
        assert node.call("CLUSTER", "ADDSLOTSRANGE", *slots) == "OK"
    assert second.call("CLUSTER", "MEET", "127.0.0.1", ports[0]) == "OK"
    await_agreement(nodes)
    assert first.call(*words("ACL SETUSER app on nopass +@read +@write +@search"), "~{a}*") == "OK"
    app = first.connect()
    assert call(app, "AUTH", "app", "") == "OK"
    assert call(app, *words("FT.CREATE own PREFIX 1 {a} SCHEMA t TEXT")) == "OK"
    assert create(first) == "OK"
    assert second.call("HSET", "{a}1", "t", "x") == 1
    assert call(app, *words("FT.SEARCH own x")) == [1, "{a}1", ["t", "x"]]
    for request in "FT.SEARCH i x", "FT.DROPINDEX i DD", "CLUSTER DEFINE 1 x":
        assert call(app, *words(request)).startswith("-NOPERM")
    assert second.call("ACL", "SETUSER", "node", "-cluster|search") == "OK"
    assert f"{ports[1]} refuses this node: NOPERM" in str(keys(first))


BY_LABEL = [
    "TS.QUERYINDEX kind=a",
    "TS.MGET LATEST WITHLABELS FILTER kind=(a,b)",
    "TS.MRANGE - + SELECTED_LABELS room AGGREGATION min,max 2 FILTER kind=a",
    "TS.MREVRANGE - + COUNT 3 FILTER kind!=a room=(0,1) GROUPBY room REDUCE avg",
    "TS.MRANGE - + FILTER kind=none",
    "TS.MGET WITHLABELS kind=a",
]


def series() -> Iterator[Words]:
    for number, key in enumerate(names(20, "s") + names(6, "{b}")):
        yield ("TS.CREATE", key, "LABELS", "kind", "ab"[number % 2], "room", number % 3)
        yield from (("TS.ADD", key, time, number / (time + 1)) for time in range(number % 7))


def test_queries_by_label_cover_the_cluster_also_while_a_slot_moves(lab: Lab, port: int) -> None:
    source, target = nodes = join(lab.nodes(2, *QUICK))
    for client in redis.Redis(port=port), cluster_client(source):
        load(client, series())

    def answers(port: int) -> list[object]:
        connections = [redis.Connection(port=port, protocol=it) for it in (2, 3)]
        return [call(it, *words(query)) for it in connections for query in BY_LABEL]

    expected = answers(port)
    assert len(expected[0]) == 13
    assert answers(source.port) == answers(target.port) == expected
    set_slot(target, "IMPORTING", source)
    set_slot(source, "MIGRATING", target)
    migrate(source, target, "KEYS", "{b}0", "{b}1")
    migrate(source, target, "COPY", "KEYS", "{b}2")
    for node in nodes:
        eventually(lambda it=node: answers(it.port) == expected)

    app, other = source.connect(), next(it for it in names(20, "s") if key_slot(it.encode()) > 8191)
    steps = [call(app, *words(it)) for it in ("MULTI", BY_LABEL[0], "EXEC")]
    assert str(steps[2][0]).startswith("-ERR This command needs other nodes")
    assert target.call("TS.ALTER", other, "LABELS", "kind", "secret") == "OK"
    assert source.call(*words("ACL SETUSER app on nopass +@read"), "~{b}*") == "OK"
    assert call(app, "AUTH", "app", "") == "OK"
    assert call(app, "TS.QUERYINDEX", "kind=none") == []
    assert call(app, "TS.QUERYINDEX", "kind=secret").startswith("-NOPERM")


def test_damaged_requests_between_nodes_are_refused(lab: Lab) -> None:
    [node] = started(lab, 1)
    rng, connection = random.Random(1), node.connect()
    for _ in range(200):
        noise = bytes(rng.choices([0, 1, 2, 3, 127, 255], k=rng.randrange(40)))
        assert call(connection, "CLUSTER", "SEARCH", 1, noise, "ft.search", "i", "*")[0] == "-"
        assert call(connection, "CLUSTER", "INDEXES", 1, "FIGURES", "i", noise)[0] == "-"
        assert call(connection, "CLUSTER", "SERIES", 1, b"\x7f" + noise, "ts.mget", "x")[0] == "-"
        call(connection, "CLUSTER", "DEFINE", 1, noise)
    assert "same release" in node.call("CLUSTER", "INDEXES", 2, "SURVEY")
    assert keys(node) == names(60)


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(lab: Lab, protocol: int) -> None:
    nodes = join(lab.nodes(2))
    with cluster_client(nodes[0], protocol=protocol, decode_responses=True) as client:
        for _ in range(2):
            index = client.ft("books")
            index.create_index([TextField("title"), NumericField("year", sortable=True)])
            for year in range(30):
                client.hset(f"book:{year}", mapping={"title": "a tale", "year": year})
            found = index.search(Query("tales").sort_by("year", asc=False).paging(0, 2))
            request = AggregateRequest("*").sort_by("@year", max=30).cursor(count=20)
            page = index.aggregate(request)
            if protocol == 2:
                assert (found.total, [it.id for it in found.docs]) == (30, ["book:29", "book:28"])
                assert (len(page.rows), len(index.aggregate(page.cursor).rows)) == (20, 10)
            else:
                assert [it["id"] for it in found["results"]] == ["book:29", "book:28"]
                assert len(page[0]["results"]) == 20
            owner = client.get_node_from_key("book:0")
            assert client.execute_command("FT.DEL", "books", "book:0", target_nodes=owner) == 1
            assert int(index.info()["num_docs"]) == 29
            client.flushall()
