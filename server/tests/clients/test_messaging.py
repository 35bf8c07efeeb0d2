"""Client-side caches and pub/sub, as stock clients do them."""

import pytest
import redis
from conftest import PATIENCE, eventually
from redis.cache import CacheConfig


def test_redis_py_cache(port):
    writer = redis.Redis(port=port)
    cached = redis.Redis(port=port, protocol=3, cache_config=CacheConfig())
    writer.mset({"a": 1, "b": 2})
    assert (cached.get("a"), cached.mget("a", "b")) == (b"1", [b"1", b"2"])
    hits = writer.info("stats")["keyspace_hits"]
    assert (cached.get("a"), cached.mget("a", "b")) == (b"1", [b"1", b"2"])
    assert writer.info("stats")["keyspace_hits"] == hits

    writer.set("b", 3)
    eventually(lambda: cached.mget("a", "b") == [b"1", b"3"])
    writer.pexpire("a", 20)
    eventually(lambda: cached.get("a") is None)
    assert cached.get("b") == b"3"
    writer.flushall()
    eventually(lambda: cached.get("b") is None)


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py_pubsub(port, protocol):
    client = redis.Redis(port=port, protocol=protocol, decode_responses=True)
    client.config_set("notify-keyspace-events", "Ex")
    ear = client.pubsub()

    def hear():
        message = ear.get_message(timeout=PATIENCE)
        return message["type"], message["channel"], message["data"]

    ear.subscribe("news")
    ear.psubscribe("__keyevent@0__:*")
    ear.ssubscribe("local")
    assert [hear()[0] for _ in range(3)] == ["subscribe", "psubscribe", "ssubscribe"]
    assert (client.publish("news", "one"), client.spublish("local", "two")) == (1, 1)
    client.set("session", "x", px=1)
    assert hear() == ("message", "news", "one")
    assert hear() == ("smessage", "local", "two")
    assert hear() == ("pmessage", "__keyevent@0__:expired", "session")
    ear.close()
    eventually(lambda: client.pubsub_numsub("news") == [("news", 0)])


def test_node_redis(port, run_node):
    run_node("node_redis_messaging.cjs", port)
