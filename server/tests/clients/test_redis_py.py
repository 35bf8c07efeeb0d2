"""redis-py, used as a cache."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import redis
import redis.asyncio


@pytest.fixture(params=[{}, {"protocol": 2}, {"protocol": 3}], ids=["default", "resp2", "resp3"])
def options(request):
    return {"host": "127.0.0.1", "socket_timeout": 30, **request.param}


@pytest.fixture
def cache(port, options):
    with redis.Redis(port=port, **options) as client:
        yield client


def test_identity(cache):
    assert cache.ping()
    assert cache.info()["redis_version"] == "8.8.0"
    assert cache.info("server")["tessera_version"]
    assert cache.client_info()["lib-ver"] == redis.__version__


def test_cache_aside(cache):
    page = pickle.dumps({"title": "naïve", "body": bytes(range(256)) * 1000})
    assert cache.get("page:1") is None
    assert cache.set("page:1", page, ex=timedelta(hours=1))
    assert cache.get("page:1") == page
    assert 3000 < cache.ttl("page:1") <= 3600
    assert cache.getex("page:1", persist=True) == page
    assert cache.ttl("page:1") == -1
    assert cache.delete("page:1", "page:2") == 1
    assert cache.exists("page:1") == 0


def test_batches_and_invalidation_by_prefix(cache):
    users = {f"user:{index}": str(index).encode() for index in range(500)}
    assert cache.mset({**users, "other": "kept"})
    assert cache.mget([*users, "missing"]) == [*users.values(), None]
    assert cache.unlink(*cache.scan_iter(match="user:*", count=50)) == 500
    assert cache.keys() == [b"other"]


def test_a_pipeline_keeps_its_order_around_an_error(cache):
    pipeline = cache.pipeline(transaction=False)
    pipeline.set("a", "text").incr("a").rename("a", "b").get("b")
    stored, error, renamed, value = pipeline.execute(raise_on_error=False)
    assert (stored, renamed, value) == (True, True, b"text")
    assert str(error).endswith("value is not an integer or out of range")


def test_threads_share_a_counter_through_the_pool(cache):
    with ThreadPoolExecutor(8) as threads:
        counts = threads.map(lambda _: cache.incr("hits"), range(800))
    assert sorted(counts) == list(range(1, 801))


def test_password_database_and_name(start_server, options):
    port = start_server("--requirepass", "secret")
    for password in [None, "wrong"]:
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(port=port, password=password, retry=None, **options).get("a")
    with redis.Redis(port=port, password="secret", db=3, client_name="web", **options) as cache:
        cache.set("a", 1)
        assert cache.info("keyspace")["db3"]["keys"] == 1
        assert cache.client_info()["name"] == "web"


def test_a_full_server_raises_out_of_memory(cache):
    cache.set("a", 1)
    cache.config_set("maxmemory", 1)
    with pytest.raises(redis.OutOfMemoryError):
        cache.set("b", 2)
    assert cache.get("a") == b"1"


def test_asyncio(port, options):
    async def use():
        async with redis.asyncio.Redis(port=port, **options) as cache:
            await asyncio.gather(*(cache.set(f"key{n}", n, px=100_000) for n in range(50)))
            return await asyncio.gather(*(cache.get(f"key{n}") for n in range(50)))

    assert [int(value) for value in asyncio.run(use())] == list(range(50))
