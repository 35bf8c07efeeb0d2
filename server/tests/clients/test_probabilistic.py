"""redis-py's helpers for the probabilistic types."""

import pytest
import redis


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def client(request, port):
    options = {"protocol": request.param, "decode_responses": True, "socket_timeout": 30}
    with redis.Redis(host="127.0.0.1", port=port, **options) as client:
        yield client


def field(info, attribute, name):
    """redis-py makes an object of a RESP2 INFO reply, and may leave a RESP3 map as it is."""
    return info[name] if isinstance(info, dict) else getattr(info, attribute)


def copy_in_chunks(family, source, destination):
    cursor, chunk = family.scandump(source, 0)
    while cursor:
        family.loadchunk(destination, cursor, chunk)
        cursor, chunk = family.scandump(source, cursor)


def test_hyperloglog(client):
    for day in range(3):
        assert client.pfadd(f"day:{day}", *range(day * 5000, day * 5000 + 10_000)) == 1
    days = [f"day:{day}" for day in range(3)]
    assert client.pfmerge("all", *days)
    assert client.pfcount("all") == client.pfcount(*days) == pytest.approx(20_000, rel=0.025)
    assert client.strlen("all") == 12_304


def test_bloom(client):
    bf = client.bf()
    assert bf.create("seen", 0.001, 100, expansion=4)
    assert bf.add("seen", "ann")
    assert not bf.add("seen", "ann")
    added = sum(bf.madd("seen", *range(1000)))
    assert bf.card("seen") == added + 1 > 990
    assert field(bf.info("seen"), "filterNum", "Number of filters") == 3
    copy_in_chunks(bf, "seen", "copy")
    assert all(bf.mexists("copy", *range(1000)))
    assert not bf.exists("copy", "bob")
    assert bf.insert("new", ["a", "a"], capacity=10, error=0.01, noScale=True) == [1, 0]


def test_bloom_growth_that_cannot_fit_loses_nothing(client):
    bf = client.bf()
    bf.create("seen", 1e-9, 1000, expansion=32768)
    bf.madd("seen", *range(1000))
    client.config_set("maxmemory", "64mb")
    with pytest.raises(redis.OutOfMemoryError):
        bf.add("seen", "one more")
    assert all(bf.mexists("seen", *range(1000)))


def test_cuckoo(client):
    cf = client.cf()
    assert cf.create("stock", 200, expansion=2, bucket_size=4, max_iterations=50)
    assert cf.add("stock", "nut")
    assert not cf.addnx("stock", "nut")
    assert cf.insertnx("stock", ["nut", "bolt"]) == [0, 1]
    assert all(cf.insert("stock", list(range(1000))))
    assert cf.delete("stock", "nut")
    assert field(cf.info("stock"), "insertedNum", "Number of items inserted") == 1001
    copy_in_chunks(cf, "stock", "copy")
    assert all(cf.mexists("copy", *range(1000)))
    assert cf.exists("copy", "bolt")
    assert cf.count("copy", "bolt") >= 1


def test_count_min(client):
    cms = client.cms()
    assert cms.initbyprob("east", 0.002, 0.05)
    assert cms.initbydim("west", 1000, 5)
    assert cms.incrby("east", ["tea", "jam"], [4, 1]) == [4, 1]
    assert cms.incrby("west", ["tea"], [10]) == [10]
    assert cms.merge("west", 2, ["east", "west"], ["3", "1"])
    assert cms.query("west", "tea", "jam") == [22, 3]
    assert field(cms.info("west"), "count", "count") == 25


def test_top_k(client):
    topk = client.topk()
    assert topk.reserve("songs", 2, 500, 4, 0.9)
    assert topk.incrby("songs", ["waltz", "tango"], [9, 2]) == [None, None]
    assert topk.add("songs", "polka", "polka") == [None, "tango"]
    assert topk.list("songs", withcount=True) == ["waltz", 9, "polka", 2]
    assert topk.query("songs", "tango", "polka") == [0, 1]
    assert field(topk.info("songs"), "width", "width") == 500


def test_top_k_replays_alike_on_any_shard(client):
    topk = client.topk()
    topk.reserve("songs", 5, 4, 3, 0.9)
    stream = [f"song:{n * n % 41}" for n in range(2000)]
    topk.add("songs", *stream)
    copies = [f"copy:{n}" for n in range(6)]
    for copy in copies:
        assert client.copy("songs", copy)
    expelled, top = topk.add("songs", *stream), topk.list("songs", withcount=True)
    for copy in copies:
        assert topk.add(copy, *stream) == expelled
        assert topk.list(copy, withcount=True) == top


def test_t_digest(client):
    digest = client.tdigest()
    for key, values in [("low", range(5000)), ("high", range(5000, 10_000))]:
        assert digest.create(key, 200)
        assert digest.add(key, list(values))
    assert digest.merge("all", 2, "low", "high", compression=300, override=True)
    assert (digest.min("all"), digest.max("all")) == (0, 9999)
    assert digest.quantile("all", 0.5, 0.99) == pytest.approx([5000, 9900], abs=20)
    assert digest.cdf("all", 2500) == pytest.approx([0.25], abs=0.002)
    assert digest.rank("all", 0) == digest.revrank("all", 9999) == [0]
    assert digest.byrank("all", 9999) == digest.byrevrank("all", 0) == [9999]
    assert digest.trimmed_mean("all", 0.1, 0.9) == pytest.approx(5000, abs=50)
    assert field(digest.info("all"), "compression", "Compression") == 300
    assert digest.reset("all")
    assert digest.rank("all", 1) == [-2]


@pytest.mark.parametrize(
    ("command", "in_redisbloom"),
    [
        ("BF.RESERVE key 0.01 100000", 137_968),
        ("CF.RESERVE key 100000", 131_152),
        ("CMS.INITBYPROB key 0.001 0.01", 56_056),
    ],
)
def test_memory_is_close_to_redisbloom(client, command, in_redisbloom):
    client.execute_command(*command.split())
    assert client.memory_usage("key") == pytest.approx(in_redisbloom, rel=0.05)


def test_sketches_are_evicted(start_server):
    port = start_server("--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru")
    with redis.Redis(host="127.0.0.1", port=port, socket_timeout=30) as client:
        for n in range(60):
            assert client.cms().initbydim(f"sketch:{n}", 65_536, 4)
        assert 0 < client.dbsize() < 34


def test_each_change_and_nothing_else_is_announced_under_its_command(client):
    script = [
        ("bf.madd b x y", True),
        ("bf.add b x", False),
        ("cf.add c x", True),
        ("cf.addnx c x", False),
        ("cf.del c y", False),
        ("cf.del c x", True),
        ("cms.initbydim m 9 2", True),
        ("cms.incrby m x 1", True),
        ("cms.merge m 1 m", True),
        ("topk.reserve t 1", True),
        ("topk.add t x", True),
        ("tdigest.create d", True),
        ("tdigest.add d 1 2", True),
        ("tdigest.quantile d 0.5", False),
        ("tdigest.merge e 1 d", True),
    ]
    expected = [line.split()[0] for line, is_change in script if is_change]
    client.config_set("notify-keyspace-events", "Kd")
    with client.pubsub() as events:
        events.psubscribe("__keyspace@0__:*")
        assert events.get_message(timeout=30)["type"] == "psubscribe"
        for line, _ in script:
            client.execute_command(*line.split())
        assert [events.get_message(timeout=30)["data"] for _ in expected] == expected
