"""The rows that take longest."""

from .eviction import HitRate
from .latency import Expiring, Growing, Percentile, Steady
from .measures import Fill, Loadgen, Memory, Preload, Speed, ValkeyBenchmark
from .rivals import (
    AgainstValkey,
    DefaultTest,
    MemoryGrowth,
    Popping,
)
from .rows import GET, SET, M, Row

COMMANDS = {"GET": GET, "SET": SET}


def default_test(name: str, requests: int = 800_000) -> Speed:
    return Speed(DefaultTest(name, requests))


def default_read(name: str, requests: int) -> Speed:
    fill = Fill(["SET key:{n:012} xxx"], DefaultTest.keys)
    return Speed(DefaultTest(name, requests), fill, all_hits=True)


def default_range(items: int) -> Speed:
    """The test of that name would count the LPUSHes that it starts with."""
    load = ValkeyBenchmark(f"LRANGE mylist 0 {items - 1}", 10 * M // items)
    return Speed(load, Fill(["LPUSH mylist" + " xxx" * 600], 1), all_hits=True)


DEFAULT_TESTS: dict[str, Speed | Popping] = {
    "ping_inline": default_test("ping_inline", M),
    "ping_mbulk": default_test("ping_mbulk", M),
    "set": default_test("set"),
    "get": default_read("get", M),
    "incr": default_test("incr"),
    "lpush": default_test("lpush"),
    "rpush": default_test("rpush"),
    "lpop": Popping(DefaultTest("lpop", 800_000), "lpush"),
    "rpop": Popping(DefaultTest("rpop", 800_000), "lpush"),
    "sadd": default_test("sadd"),
    "hset": default_test("hset"),
    "spop": Popping(DefaultTest("spop", 400_000), "sadd"),
    "zadd": default_test("zadd", 300_000),
    "zpopmin": Popping(DefaultTest("zpopmin", 300_000), "zadd"),
    **{f"lrange_{items}": default_range(items) for items in (100, 300, 500, 600)},
    "mset": default_test("mset", 150_000),
    "mget": default_read("mget", 200_000),
    "xadd": default_test("xadd", 600_000),
    # Their library calls the API by the name `server`, which Redis lacks.
    "function_load": AgainstValkey(DefaultTest("function_load", 20_000)),
    "fcall": AgainstValkey(DefaultTest("fcall", 400_000)),
}
DEFAULTS = [
    Row(f"default-{name}", name.upper(), test) for name, test in DEFAULT_TESTS.items()
]

VALUES = [
    Row(
        f"{name.lower()}-{size.lower().replace(' ', '')}-{pipeline}",
        f"{name} of {size}, "
        + (f"pipeline {pipeline}" if pipeline > 1 else "no pipeline"),
        Speed(
            ValkeyBenchmark(command, requests, pipeline, keys, value_size),
            Preload(keys, value_size),
            all_hits=True,
        ),
    )
    for size, value_size, keys, pipeline, requests in [
        ("4 KB", 4096, 50_000, 1, 100_000),
        ("4 KB", 4096, 50_000, 16, 300_000),
        ("1 MB", 1 << 20, 200, 1, 3000),
    ]
    for name, command in COMMANDS.items()
]


MIX = Loadgen("--mix get=9,set=1", 150_000)
NEW_KEYS = Loadgen("--command 'SET key:{serial} {value}' --pipeline 16", M)
LATENCY = [
    Row(f"{label}-{name}", f"{label} {title}", Percentile(load, percentile))
    for name, title, load in [
        ("steady", "at half the peer's top rate", Steady(MIX, Preload(M))),
        ("growing", "while growing to 20M keys", Growing(NEW_KEYS, keys=20 * M)),
        ("expiry", "while 1M keys expire", Expiring(MIX, Preload(M), 10, keys=M)),
    ]
    for label, percentile in [("p99", "p99"), ("p99.9", "p99_9")]
]

CACHE_ASIDE = Loadgen(
    "--scenario cache-aside --distribution zipf --value-size 100 --pipeline 16",
    3 * M,
    keys=5 * M,
)
EVICTION = [
    Row(
        f"hits-{policy}",
        f"Hits under allkeys-{policy} in 64 MiB of resident memory",
        HitRate(f"allkeys-{policy}", 64 << 20, CACHE_ASIDE),
        ["--maxmemory", "…", "--maxmemory-policy", "…"],
    )
    for policy in ("lru", "lfu")
]

SIZE = [
    Row("memory-10m", "One of 10M keys", Memory(Preload(10 * M))),
    Row("memory-growth", "One of 10M keys, beside one of 1M", MemoryGrowth(10 * M, M)),
    *(
        Row(
            f"{name.lower()}-16-10m",
            f"{name}, pipeline 16, on 10M keys",
            Speed(
                ValkeyBenchmark(COMMANDS[name], M, keys=10 * M),
                Preload(10 * M),
                all_hits=True,
            ),
        )
        for name in COMMANDS
    ),
]

GROUPS = {
    "defaults": DEFAULTS,
    "values": VALUES,
    "latency": LATENCY,
    "eviction": EVICTION,
    "size": SIZE,
}
