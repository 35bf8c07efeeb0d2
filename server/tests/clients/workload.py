"""Random writes of every type, and a server's whole content as ordinary commands show it."""

import random
import re
import threading
import time

import redis
from clusters import call, read
from conftest import eventually

DATABASES = (0, 1, 9)
# The longest of the TTLs that run out during a test, in milliseconds.
BRIEF = 80

SCRIPT = """
local member = redis.call('spop', KEYS[1]) or redis.call('time')[2]
redis.call('rpush', KEYS[2], member)
return redis.call('incrbyfloat', KEYS[3], '0.1')
"""
LIBRARY = """#!lua name=lib%s
redis.register_function('fn%s', function(keys) return redis.call('rpush', keys[1], '%s') end)
"""

# Redis does not tell its replicas of a consumer that a fruitless read or claim has made.
CONSUMER = "XGROUP CREATECONSUMER <stream1> <group1> <member1>"

# A line is sent in one piece. <x> is a draw from `Load.draw`, and <x1> is the same all through its line.
EVERYWHERE = """
SET <string> <value>; APPEND <string> <value>; SETRANGE <string> <n> <value>; GETDEL <string>
SET <string> <value> PX <ms>; SET <string> <value> KEEPTTL GET; SETEX <string> 9000 <value>
MSET <string> <value> <string> <value>; MSETNX <string> 1 <string> 2; GETEX <string> PX <ms>
INCRBY <counter> <n>; DECR <counter>; PEXPIRE <counter> <ms>; INCRBYFLOAT <float> 0.<n>
SETBIT <string> <n> 1; BITFIELD <string> INCRBY u8 <n> 7; BITOP XOR <string> <string> <string>
RENAME <string> <string>; COPY <list> <list> DB 9 REPLACE; MOVE <set> 1; UNLINK <zset> <string>
PEXPIRE <list> <ms>; PEXPIRE <hash> <ms> LT; PERSIST <counter>; EXPIRE <set> 9000; EXPIRE <string> -1
RPUSH <list> <value> <member> <member>; LPUSH <list> <member>; LPOP <list>; LREM <list> 1 <member>
LMOVE <list> <list> LEFT RIGHT; LMPOP 2 <list> <list> RIGHT COUNT 2; LTRIM <list> 0 <n>
RPUSH <list1> a b; BLPOP <list> <list1> 0.001; BLMOVE <list1> <list> LEFT LEFT 0.001
SADD <set> <member> <member> <n>; SPOP <set>; SPOP <set> 2; SMOVE <set> <set> <member>
SADD <set> <n> <n> <n>; SUNIONSTORE <set> <set> <set>; SORT <set> ALPHA STORE <list>
ZADD <zset> <n> <member> 0.<n> <member>; ZINCRBY <zset> 0.1 <member>; ZPOPMIN <zset>
ZUNIONSTORE <zset> 2 <zset> <zset> WEIGHTS 0.3 2; ZRANGESTORE <zset> <zset> 0 5; BZPOPMAX <zset> 0.001
GEOADD <geo> 13.<n> 38.<n> <member>; GEOSEARCHSTORE <geo> <geo> FROMLONLAT 13 38 BYRADIUS 90 km
PFADD <hll> <value> <n>; PFCOUNT <hll>; PFMERGE <hll> <hll>
HSET <hash> <member> <value> <member> <n>; HDEL <hash> <member>; HINCRBY <hash> count <n>
HSET <hash1> <member1> 1; HPEXPIRE <hash1> <ms> FIELDS 2 <member1> <member>
HINCRBYFLOAT <hash1> sum 0.<n>; HPEXPIRE <hash1> <ms> NX FIELDS 1 sum
HSET <hash1> <member1> 2; HPEXPIRE <hash1> <ms> FIELDS 1 <member1>; HPERSIST <hash1> FIELDS 1 <member1>
XADD <stream> 1-* f <value>; XADD <log> MAXLEN ~ 20 * a 1 b 2; XTRIM <log> MAXLEN 9<n>
XGROUP CREATE <stream> <group> 0 MKSTREAM; XGROUP DELCONSUMER <stream> <group> <member>
<consumer>; XADD <stream1> 1-* f 1; XREADGROUP GROUP <group1> <member1> COUNT 2 STREAMS <stream1> >
<consumer>; XREADGROUP GROUP <group1> <member1> COUNT 1 NOACK STREAMS <stream1> >
<consumer>; XAUTOCLAIM <stream1> <group1> <member1> 0 - COUNT 2
<consumer>; XCLAIM <stream1> <group1> <member1> 0 <id> <id> <id>
XACK <stream> <group> <id> <id>; XDEL <stream> <id>; XGROUP SETID <stream> <group> <id>
MULTI; INCR <counter>; SELECT <db>; RPUSH <list> <value>; SPOP <set>; PUBLISH news <n>; EXEC
EVAL <script> 3 <set> <list> <float>
FUNCTION LOAD REPLACE <library>; FCALL fn0 1 <list>; FUNCTION DELETE lib2
SELECT <db>; SWAPDB 1 9
"""
# Redis 8.8 and Valkey have these.
SINCE_REDIS_8 = """
HSETEX <hash> PX <ms> FIELDS 2 <member> 1 <member> 2; HSETEX <hash> KEEPTTL FIELDS 1 <member> 3
HGETEX <hash> PX <ms> FIELDS 1 <member>
HGETEX <hash> PERSIST FIELDS 1 <member>
HGETDEL <hash> FIELDS 1 <member>; MSETEX 2 <string> 1 <string> 2 PX <ms>
SET <string1> old; SET <string1> new IFEQ old
"""
EXTRAS = {
    "redis74": "",
    "valkey": SINCE_REDIS_8,
    "redis": SINCE_REDIS_8
    + """
SET <string1> old; DELEX <string1> IFEQ old; INCREX <counter> BYINT <n> PX <ms>
BITOP ONE <string> <string> <string>; XADD <log> IDMP <group> <member> * f 1
XDELEX <stream> ACKED IDS 1 <id>; XACKDEL <stream> <group> KEEPREF IDS 2 <id> <id>
XNACK <stream> <group> FAIL IDS 2 <id> <id>
<consumer>; XREADGROUP GROUP <group1> <member1> COUNT 2 CLAIM 1 STREAMS <stream1> >
VREM <vectors1> <member1>; VADD <vectors1> VALUES 2 <n> 1 <member1>; VSETATTR <vectors> <member> <n>
""",
    "tessera": """
TS.ADD <series> 1<n> <n> ON_DUPLICATE SUM LABELS kind raw; TS.INCRBY <gauge> 0.<n> CHUNK_SIZE 48
TS.ADD <series1> 0 1 ON_DUPLICATE LAST; TS.DEL <series1> 11<n> +; RENAME <summary> <summary>
TS.ADD <series1> 0 1 ON_DUPLICATE MAX; TS.CREATE <summary1>; DEL <summary>
TS.CREATERULE <series> <summary> AGGREGATION avg 2
BF.ADD <bloom> <value>; CF.ADD <cuckoo> <value>; CF.DEL <cuckoo> <member>
CMS.INITBYDIM <sketch1> 20 3; CMS.INCRBY <sketch1> <member> <n>
TOPK.RESERVE <top1> 3; TOPK.ADD <top1> <member> <member> <value>
TDIGEST.CREATE <digest1>; TDIGEST.ADD <digest1> <n> 0.<n>
JSON.SET <doc1> $ [[],0] NX; JSON.ARRAPPEND <doc1> $[0] 1<n> {}; JSON.NUMINCRBY <doc1> $..* <n>
JSON.SET <doc1> $ [[],0] NX; JSON.MSET <doc1> $[1] <n> <doc> $ [[1],1] <doc1> $[1] <n>
JSON.DEL <doc> $[0][1]
""",
}
EXTRAS["tessera"] += EXTRAS["redis"]
# What a well-formed command gets for its key's state, or for the server's.
EXCUSES = re.compile(
    "no such key|NOGROUP|BUSYGROUP|requires the key to exist|objects are the same|already exists"
    "|(Function|Library) not found|Not found|LOADING|READONLY|EXECABORT|UNBLOCKED"
    "|key does not exist|already has a src rule"
)


class Load:
    """Writes to whichever server is `target`, with the commands of a `dialect` of EXTRAS."""

    def __init__(self, target, dialect, seed=1):
        self.target, self.random = target, random.Random(seed)
        self.lines = [*filter(None, (EVERYWHERE + EXTRAS[dialect]).splitlines())]
        self.rounds, self.errors, self.is_over = 0, [], True

    def __enter__(self):
        self.is_over, self.thread = False, threading.Thread(target=self.run, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.thread.join()
        assert not self.errors, self.errors[0]

    def advance(self, rounds=5):
        """Waits until every line has been answered so many more times."""
        goal = self.rounds + rounds
        eventually(lambda: self.rounds >= goal or self.errors)

    def draw(self, kind):
        pick, below = self.random.choice, self.random.randrange
        match kind:
            case "n":
                return below(12)
            case "db":
                return pick(DATABASES)
            case "ms":
                return pick([1 + below(BRIEF), 10**7 + below(10**7)])
            case "member":
                return f"m{below(6)}"
            case "group":
                return f"g{below(2)}"
            case "value":
                return self.random.randbytes(pick([0, 3, 10, 70, 300]))
            case "script":
                return SCRIPT
            case "library":
                return LIBRARY % (number := below(3), number, below(1000))
            case "id":
                return f"1-{below(1 + self.rounds // 3)}"
            case "stream" | "log":
                return f"{kind}:{below(3)}"
        return f"{kind}:{below(12)}"

    def commands(self, line):
        kept = {}

        def fill(word):
            if not (found := re.fullmatch(r"(.*)<([a-z]+)(1?)>", word)):
                return word
            prefix, kind, is_kept = found.groups()
            drawn = kept.setdefault(kind, self.draw(kind)) if is_kept else self.draw(kind)
            return f"{prefix}{drawn}" if prefix else drawn

        commands = line.replace("<consumer>", CONSUMER).split(";")
        return [[*map(fill, command.split())] for command in commands]

    def run(self):
        connection = None
        while not self.is_over:
            lines = self.random.sample(self.lines, len(self.lines))
            commands = [command for line in lines for command in self.commands(line)]
            try:
                if not connection or connection.port != self.target.port:
                    connection = self.target.connect()
                for command, reply in zip(commands, pipeline(connection, commands), strict=True):
                    if isinstance(reply, str) and not EXCUSES.search(reply):
                        self.errors.append((command, reply))
                self.rounds += 1
            except redis.ConnectionError:
                connection = None
            time.sleep(0.002)


def pipeline(connection, commands):
    """Errors are the only replies of the type str."""
    connection.send_packed_command(connection.pack_commands(commands), check_health=False)
    return [read(connection) for _ in commands]


def pairs(items):
    return dict(zip(items[::2], items[1::2], strict=True))


def stream(reply):
    """Leaves out the layout, and the times that each server takes from its own clock."""
    fields = pairs(reply)
    groups = [pairs(group) for group in fields[b"groups"]]
    for group in groups:
        consumers = map(pairs, group[b"consumers"])
        group[b"consumers"] = [(one[b"name"], one[b"pending"]) for one in consumers]
    shared = b"name last-delivered-id entries-read pending consumers".split()
    whole = b"length last-generated-id max-deleted-entry-id entries-added entries".split()
    return [[group[name] for name in shared] for group in groups], [fields[name] for name in whole]


# For each type, the command that reads a key, and what makes its reply comparable.
READERS = {
    b"string": ("GET _", bytes),
    b"list": ("LRANGE _ 0 -1", list),
    b"set": ("SMEMBERS _", sorted),
    b"zset": (
        "ZRANGE _ 0 -1 WITHSCORES",
        lambda reply: {k: float(v) for k, v in pairs(reply).items()},
    ),
    b"hash": ("HGETALL _", pairs),
    b"stream": ("XINFO STREAM _ FULL COUNT 0", stream),
    **dict.fromkeys([b"MBbloom--", b"MBbloomCF", b"CMSk-TYPE", b"TopK-TYPE"], ("DUMP _", bytes)),
    b"TSDB-TYPE": ("TS.RANGE _ - + LATEST", list),
    b"vectorset": ("VSIM _ VALUES 2 1 9 COUNT 999 TRUTH WITHSCORES", pairs),
    b"ReJSON-RL": ("JSON.GET _", bytes),
    b"TDIS-TYPE": ("TDIGEST.QUANTILE _ 0 0.3 0.7 1", list),
}


def dataset(server, databases=DATABASES):
    """Every key with its value and deadlines, and the functions. Nothing may change meanwhile."""
    connection, found = server.connect(), {}

    def ask(keys, line_of):
        lines = (line_of(key).split() for key in keys)
        commands = [
            [key if word == "_" else word for word in line] for key, line in zip(keys, lines)
        ]
        return dict(zip(keys, pipeline(connection, commands), strict=True))

    for database in databases:
        call(connection, "SELECT", database)
        keys = call(connection, "KEYS", "*")
        kinds, deadlines = ask(keys, lambda _: "TYPE _"), ask(keys, lambda _: "PEXPIRETIME _")
        readers = {key: READERS[kinds[key]] for key in keys}
        for key, reply in ask(keys, lambda key, readers=readers: readers[key][0]).items():
            # A HyperLogLog's bytes depend on when it was counted, and on who has packed it.
            is_hll = key.startswith(b"hll:")
            value = call(connection, "PFCOUNT", key, "none") if is_hll else readers[key][1](reply)
            if kinds[key] == b"hash":
                times = call(connection, "HPEXPIRETIME", key, "FIELDS", len(value), *value)
                value = dict(zip(value, zip(value.values(), times, strict=True), strict=True))
            found[database, key] = kinds[key], deadlines[key], value
    for library in map(pairs, call(connection, "FUNCTION", "LIST", "WITHCODE")):
        found["library", library[b"library_name"]] = library[b"library_code"]
    connection.disconnect()
    return found


def is_swept(server):
    """Whether no expired field is left. The scan deletes expired keys, which Redis may leave for long."""
    connection, is_clean = server.connect(), True
    for database in DATABASES:
        call(connection, "SELECT", database)
        for key in call(connection, "SCAN", 0, "COUNT", 10**6)[1]:
            if key.startswith(b"hash:"):
                length, items = pipeline(connection, [("HLEN", key), ("HGETALL", key)])
                is_clean &= 2 * length == len(items)
    connection.disconnect()
    return is_clean


def assert_same(primary, *replicas):
    """Waits for the brief TTLs to end and for the stream to drain, and compares key by key."""
    time.sleep((BRIEF + 2) / 1000)
    eventually(lambda: is_swept(primary))
    mark = str(time.time()).encode()
    assert primary.call("SET", "mark", mark) == b"OK"
    expected = dataset(primary)
    assert len(expected) > 20

    def compare(replica):
        eventually(lambda: replica.is_following() and replica.call("GET", "mark") == mark)
        actual = dataset(replica)
        for key in expected.keys() | actual.keys():
            one, other = expected.get(key), actual.get(key)
            assert one == other, f"{key} is\n{one}\nbut on {replica.make}\n{other}"
        eventually(lambda: replica.sizes() == primary.sizes())
        assert replica.info("unexpected_error_replies") in (0, None)

    for replica in replicas:
        compare(replica)
