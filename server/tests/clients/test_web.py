"""What web applications share between their processes: caches, locks, limits and rooms."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from conftest import PATIENCE, eventually
from django.core.cache.backends.redis import RedisCache
from redis.exceptions import LockNotOwnedError

THREADS = 8

# Admits a request if fewer than `limit` were admitted in the last `window` microseconds.
SLIDING_WINDOW = """
local limit, window, request = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
if redis.call('ZCARD', KEYS[1]) >= limit then return false end
redis.call('ZADD', KEYS[1], now, request)
redis.call('PEXPIRE', KEYS[1], window / 1000 + 1000)
return now
"""


def in_parallel(work, count):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(count)))


def test_django_cache(port):
    cache = RedisCache(f"redis://127.0.0.1:{port}/1", {"KEY_PREFIX": "site"})
    pages = {f"page:{n}": {"title": "é", "body": b"\0\r\n" * n} for n in range(100)}
    cache.set_many(pages, timeout=3600)
    assert cache.get_many([*pages, "missing"]) == pages
    assert cache.get("page:1", version=2) is None
    assert not cache.add("page:1", "other")
    assert cache.get_or_set("hits", 0, timeout=None) == 0
    assert sorted(in_parallel(lambda _: cache.incr("hits"), 200)) == list(range(1, 201))
    assert cache.touch("page:1", timeout=1)
    eventually(lambda: not cache.has_key("page:1"))
    assert cache.get("page:2") == pages["page:2"]
    cache.delete_many(pages)
    assert cache.get_many([*pages, "hits"]) == {"hits": 200}
    assert cache.clear()
    assert cache.get("hits") is None


@pytest.mark.parametrize("protocol", [2, 3])
def test_lock_under_contention(protocol, port):
    client = redis.Redis("127.0.0.1", port, protocol=protocol)

    def deposit(turn):
        account = f"account:{turn % 3}"
        with client.lock(f"lock:{account}", 3600, sleep=0.001, blocking_timeout=PATIENCE) as lock:
            balance = int(client.get(account) or 0)
            assert lock.extend(60) and lock.reacquire()
            client.set(account, balance + 1)

    in_parallel(deposit, 300)
    assert client.mget(f"account:{n}" for n in range(3)) == [b"100"] * 3
    assert client.keys("lock:*") == []


def test_an_expired_lock_cannot_release_its_successor(port):
    client = redis.Redis("127.0.0.1", port)
    slow, successor = client.lock("lock", 0.05), client.lock("lock", 3600, sleep=0.01)
    assert slow.acquire() and successor.acquire(blocking_timeout=PATIENCE)
    with pytest.raises(LockNotOwnedError):
        slow.release()
    assert successor.owned()


def test_limiter_admits_exactly_its_limit(port):
    admit = redis.Redis("127.0.0.1", port).register_script(SLIDING_WINDOW)
    times = in_parallel(lambda n: admit([f"user:{n % 5}"], [20, 3600 * 10**6, n]), 500)
    assert [sum(map(bool, times[user::5])) for user in range(5)] == [20] * 5


def test_limiter_window_slides(port):
    admit = redis.Redis("127.0.0.1", port).register_script(SLIDING_WINDOW)
    limit, window = 3, 50_000

    def wait_for_turn(request):
        return eventually(lambda: admit(["user"], [limit, window, request]))

    times = sorted(in_parallel(wait_for_turn, 24))
    assert min(late - early for early, late in zip(times, times[limit:])) >= window


@pytest.mark.parametrize("factory", ["createAdapter", "createShardedAdapter"])
def test_socket_io(factory, port, run_node):
    run_node("socket_io_rooms.cjs", port, factory)
