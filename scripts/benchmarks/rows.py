"""What each row measures. Request counts aim at about a second for each trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha1

from .cluster import InCluster
from .failover import Failover
from .large_keys import (
    LARGE_KEYS,
    LargeKey,
    LoadingMemory,
    Pause,
    ResyncMemory,
    SavingMemory,
)
from .listeners import Listened
from .measures import (
    AgainstUntimed,
    BullMq,
    ClientCpu,
    Fill,
    IdleConnections,
    Loadgen,
    Measure,
    Memory,
    Preload,
    Speed,
    ValkeyBenchmark,
    WithSavePoints,
)
from .replication import Applying, FullSync, WithReplica
from .rivals import UnderCeiling
from .snapshots import Dataset, Loading, Saving, SnapshotLatency, SnapshotMemory

M = 1_000_000


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Measure
    # What the measure gives Tessera on its command line, as the table shows it.
    flags: Sequence[str] = ()
    # What Redis must load for it.
    module: str | None = None


KEYS = Fill(["SET key:{n:012} {value}"], M)
KEY = "key:__rand_int__"
GET = f"GET {KEY}"
SET = f"SET {KEY} __data__"
MOVE = "RPOPLPUSH list:__rand_int__ list:__rand_int__"
# They are so long that random moves leave none empty.
LISTS = Fill(["RPUSH list:{n:012}" + " {value}" * 200], 10_000)
SET_16 = ValkeyBenchmark(SET, 800_000)
RECORD = "name Widget-{small} price 19.99 stock {small} type tools brand Acme stars 4"
# Three counters that are dense, as any well-used one is.
HLLS = [
    f"PFADD hll:{counter} "
    + " ".join(f"{counter}:{item}" for item in range(part, 10_000, 10))
    for counter in range(3)
    for part in range(10)
]
# Enough items to touch every page of a filter or sketch.
ITEMS = [f"item{item}" for item in range(1000)]
MIO = ["--io-driver", "mio"]
ALL_EVENTS = ["--notify-keyspace-events", "KEA"]
CLUSTERED = ["--cluster-enabled", "yes"]
TRANSFER = ["MULTI", "DECR from:{any}", "INCR to:{any}", "EXEC"]


def on_keys(command: str, requests: int, pipeline: int = 16) -> Speed:
    return Speed(
        ValkeyBenchmark(command, requests, pipeline), Preload(M), all_hits=True
    )


def on_mio(speed: Speed) -> Speed:
    return replace(speed, tessera_flags=MIO)


def on_counters(command: str, requests: int) -> Speed:
    return Speed(ValkeyBenchmark(command, requests), Fill(HLLS, 1))


def scripted(source: str, keys: int, requests: int, wall_clock: bool = False) -> Speed:
    """EVALSHA of a script that is given one random counter's name, as a key or as an argument."""
    call = f"EVALSHA {sha1(source.encode()).hexdigest()} {keys} counter:__rand_int__"
    load = ValkeyBenchmark(call, requests, keys=100_000)
    return Speed(load, Fill([f'SCRIPT LOAD "{source}"'], 1), wall_clock)


def sketch(create: str, add: str, redisbloom: int) -> Memory:
    return Memory(Fill([create, add], 500), redisbloom)


def client_cpu(pipeline: int, requests: int) -> ClientCpu:
    ours = Loadgen(f"--mix get --pipeline {pipeline}", requests)
    return ClientCpu(ours, ValkeyBenchmark(GET, requests, pipeline), KEYS)


CACHE = [
    Row("get", "GET, no pipeline", UnderCeiling(ValkeyBenchmark(GET, 150_000, 1))),
    Row("get-16", "GET, pipeline 16", UnderCeiling(ValkeyBenchmark(GET, M))),
    Row("set-16", "SET, pipeline 16", UnderCeiling(SET_16)),
    Row(
        "get-64", "GET, pipeline 64", UnderCeiling(ValkeyBenchmark(GET, 1_500_000, 64))
    ),
    Row("string-memory", "16-byte key with a 32-byte value", Memory(KEYS)),
    Row(
        "ttl-memory",
        "16-byte key with a 32-byte value and a TTL",
        Memory(Fill(["SET key:{n:012} {value} EX 3600"], M)),
    ),
    Row("connection-memory", "One of 10,000 idle connections", IdleConnections(10_000)),
]

CACHE = [replace(row, measure=WithSavePoints(row.measure)) for row in CACHE]

COLLECTIONS = [
    Row(
        "zadd",
        "ZADD into 1M members, pipeline 16",
        Speed(
            ValkeyBenchmark("ZADD board __rand_int__ player:__rand_int__", 150_000),
            Fill(["ZADD board {n} player:{n:012}"], M),
        ),
    ),
    Row(
        "mget",
        "MGET of 10 keys, pipeline 16",
        on_keys("MGET" + f" {KEY}" * 10, 120_000),
    ),
    Row(
        "mset",
        "MSET of 10 keys, pipeline 16",
        on_keys("MSET" + f" {KEY} __data__" * 10, 80_000),
    ),
    Row(
        "multi-wall",
        "MULTI over two keys",
        Speed(
            Loadgen(
                " ".join(f"--command '{command}'" for command in TRANSFER),
                60_000,
                keys=100_000,
            ),
            wall_clock=True,
        ),
    ),
    Row(
        "lmove-wall",
        "LMOVE between lists",
        Speed(
            ValkeyBenchmark(
                "LMOVE list:__rand_int__ list:__rand_int__ LEFT RIGHT",
                80_000,
                1,
                keys=1000,
            ),
            replace(LISTS, count=1000),
            wall_clock=True,
        ),
    ),
    Row(
        "brpop-wall",
        "Jobs through BRPOP on four lists",
        Speed(
            Loadgen("--scenario queue --queues 4 --connections 25", 50_000),
            wall_clock=True,
        ),
    ),
    Row(
        "zset-memory",
        "Member of a 400,000-member leaderboard",
        Memory(Fill(["ZADD board {n} user:{n:06}"], 400_000)),
    ),
    Row(
        "set-memory",
        "15-byte member of a set",
        Memory(Fill(["SADD set member:{n:08}"], 400_000)),
    ),
    Row(
        "hash-memory",
        "Six-field record as a hash",
        Memory(Fill(["HSET item:{n:07} " + RECORD], 400_000)),
    ),
    Row(
        "list-memory", "32-byte item of a list", Memory(Fill(["RPUSH list {value}"], M))
    ),
]

STREAMS = [
    Row(
        "xadd",
        "XADD, pipeline 16",
        Speed(ValkeyBenchmark("XADD events * user __rand_int__ action login", 600_000)),
    ),
    Row(
        "xreadgroup",
        "Entries through XADD, XREADGROUP and XACK",
        Speed(
            Loadgen("--scenario consumer-group --connections 25 --pipeline 16", 300_000)
        ),
    ),
    Row(
        "fan-out",
        "Deliveries to 100 subscribers",
        Speed(Loadgen("--scenario pubsub --connections 10 --consumers 100", 10_000)),
    ),
    Row(
        "events",
        "SET, pipeline 16, with all keyspace events and one subscriber",
        Listened(
            SET_16,
            Preload(M),
            common_flags=ALL_EVENTS,
            greeting=["PSUBSCRIBE __key*"],
        ),
        ALL_EVENTS,
    ),
    Row(
        "tracking",
        "SET, pipeline 16, of keys that four clients track",
        Listened(
            ValkeyBenchmark(SET, 400_000, keys=400_000),
            Preload(400_000),
            greeting=["HELLO 3", "CLIENT TRACKING on"],
            listeners=4,
            reads=400_000,
        ),
    ),
    Row(
        "broadcast",
        "SET, pipeline 16, with four clients that track all keys",
        Listened(
            SET_16,
            Preload(M),
            greeting=["HELLO 3", "CLIENT TRACKING on BCAST"],
            listeners=4,
        ),
    ),
    Row(
        "stream-memory",
        "Two-field stream entry",
        Memory(Fill(["XADD events * user user:{n:07} action login"], M)),
    ),
]

PROBABILISTIC = [
    Row("pfadd", "PFADD, pipeline 16", on_counters("PFADD hll:0 __rand_int__", M)),
    Row(
        "pfcount",
        "PFCOUNT of three dense keys, pipeline 16",
        on_counters("PFCOUNT hll:0 hll:1 hll:2", 32_000),
    ),
    Row(
        "pfmerge",
        "PFMERGE of three dense keys, pipeline 16",
        on_counters("PFMERGE all hll:0 hll:1 hll:2", 32_000),
    ),
    Row(
        "bloom-memory",
        "Bloom filter for 100,000 items at 1%",
        sketch(
            "BF.RESERVE bloom:{n} 0.01 100000",
            "BF.MADD bloom:{n} " + " ".join(ITEMS),
            137_968,
        ),
    ),
    Row(
        "cuckoo-memory",
        "Cuckoo filter for 100,000 items",
        sketch(
            "CF.RESERVE cuckoo:{n} 100000",
            "CF.INSERT cuckoo:{n} ITEMS " + " ".join(ITEMS),
            131_152,
        ),
    ),
    Row(
        "cms-memory",
        "Count-Min Sketch at 0.001 and 0.01",
        sketch(
            "CMS.INITBYPROB cms:{n} 0.001 0.01",
            "CMS.INCRBY cms:{n} " + " ".join(f"{item} 1" for item in ITEMS),
            56_056,
        ),
    ),
]

SCRIPTS = [
    Row(
        "script",
        "One-INCR script, pipeline 16",
        scripted("return redis.call('incr', KEYS[1])", 1, 400_000),
    ),
    Row(
        "script-wall",
        "One-INCR script with an undeclared key",
        scripted("return redis.call('incr', ARGV[1])", 0, 400_000, wall_clock=True),
    ),
    Row(
        "bullmq",
        "BullMQ jobs",
        Speed(BullMq(10_000), wall_clock=True),
    ),
]

CONTAINERS = [
    Row("mio-get", "GET, no pipeline, on mio", on_mio(on_keys(GET, 150_000, 1)), MIO),
    Row("mio-get-16", "GET, pipeline 16, on mio", on_mio(on_keys(GET, M)), MIO),
]

CLUSTER = [
    Row(
        f"cluster-{name.lower()}-16",
        f"{name}, pipeline 16, in cluster mode",
        InCluster(ValkeyBenchmark(command, M), Preload(M), all_hits=True),
        CLUSTERED,
    )
    for name, command in [("GET", GET), ("SET", SET)]
]

FAILOVER = [
    Row(
        f"failover-{seconds}s",
        f"From kill -9 of a primary to its replica's first write, node timeout {seconds} s",
        Failover(seconds * 1000),
        CLUSTERED,
    )
    for seconds in (2, 5)
]

LARGE = Dataset("strings", Preload(5 * M))
# A peer's rewrite runs in a child, whose processor time would not be counted.
EVERYSEC = [
    "--appendonly",
    "yes",
    "--appendfsync",
    "everysec",
    "--auto-aof-rewrite-percentage",
    "0",
]

PERSISTENCE = [
    Row("save", "Keys saved, of 5M", Saving(LARGE)),
    Row("load", "Keys loaded, of 5M", Loading(LARGE)),
    Row(
        "snapshot-memory",
        "Extra memory in a snapshot of 5M keys under full write load",
        SnapshotMemory(LARGE, Loadgen("--mix set --pipeline 16", 1000 * M, 5 * M)),
    ),
    Row(
        "snapshot-p99.9",
        "p99.9 of 20,000 SETs a second in snapshots of 5M keys",
        SnapshotLatency(
            LARGE, Loadgen("--mix set --rate 20000", 80_000, 5 * M), "p99_9"
        ),
    ),
    Row(
        "set-everysec",
        "SET, pipeline 16, appendfsync everysec",
        Speed(SET_16, Preload(M), common_flags=EVERYSEC),
        EVERYSEC,
    ),
]


def large_key_rows(key: LargeKey) -> list[Row]:
    memory: list[tuple[str, str, Measure]] = [
        ("save", "to save", SavingMemory(key)),
        ("load", "to load", LoadingMemory(key)),
        ("resync", "to resync", ResyncMemory(key)),
    ]
    pause = f"Longest write in snapshots of {key.title}"
    return [
        Row(f"large-{key.name}-pause", pause, Pause(key)),
        *(
            Row(
                f"large-{key.name}-{name}",
                f"Extra memory {purpose} {key.title}",
                measure,
            )
            for name, purpose, measure in memory
        ),
    ]


DIAGNOSIS = [
    Row(
        "accounting",
        "GET, pipeline 16, with each command timed",
        AgainstUntimed(ValkeyBenchmark(GET, M), Preload(M), all_hits=True),
    ),
]

REPLICATION = [
    Row(
        "set-replicated",
        "SET, pipeline 16, with one replica",
        WithReplica(SET_16, Preload(M)),
    ),
    Row("replica-apply", "SETs that a replica applies", Applying(SET_16, Preload(M))),
    Row("full-sync", "Keys in a full sync, of 5M", FullSync(LARGE)),
]

LOADGEN = [
    Row(
        "client-cpu",
        "Load generator's CPU for a GET, no pipeline",
        client_cpu(1, 150_000),
    ),
    Row(
        "client-cpu-16",
        "Load generator's CPU for a GET, pipeline 16",
        client_cpu(16, M),
    ),
]

GROUPS = {
    "cache": CACHE,
    "collections": COLLECTIONS,
    "streams": STREAMS,
    "probabilistic": PROBABILISTIC,
    "scripts": SCRIPTS,
    "persistence": PERSISTENCE,
    "replication": REPLICATION,
    "large-keys": [row for key in LARGE_KEYS for row in large_key_rows(key)],
    "diagnosis": DIAGNOSIS,
    "containers": CONTAINERS,
    "cluster": CLUSTER,
    "failover": FAILOVER,
    "loadgen": LOADGEN,
}
