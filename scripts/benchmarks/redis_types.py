"""The rows of JSON, time series and arrays, which Redis 8.8 has and Valkey lacks."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from random import Random
from shlex import quote

from .measures import (
    JSON,
    REDIS,
    TESSERA,
    TIME_SERIES,
    VALUE,
    Figures,
    Loadgen,
    Measure,
    Memory,
    Rig,
    Speed,
    blaming,
)
from .rows import M, Row
from .servers import BenchError, Server

START = 1_700_000_000_000
# The samples or elements in one command of a fill.
BATCH = 50


@dataclass(frozen=True)
class BesideRedis:
    """A measure of Tessera and of Redis alone, which loads this module."""

    measure: Measure
    module: str | None

    @property
    def unit(self) -> str:
        return self.measure.unit

    def take(self, rig: Rig) -> Figures:
        servers = {name: rig.servers[name] for name in (TESSERA, REDIS)}
        flags = ["--loadmodule", str(rig.modules[self.module])] if self.module else []
        return self.measure.take(replace(rig, servers=servers, redis_flags=flags))


@dataclass(frozen=True)
class Generated:
    """A fill of `count` items, by the commands that a function gives for so many."""

    commands: Callable[[int], Iterable[str]]
    count: int

    def into(self, server: Server, rig: Rig) -> None:
        server.send(self.commands(rig.scaled(self.count)))


@dataclass(frozen=True)
class Probed(Speed):
    """A path or a filter that selects nothing is no error. So after the fill, all servers must
    give the same words for `probe`, and some."""

    probe: str = ""

    def trials(
        self, servers: Mapping[str, Server], rig: Rig
    ) -> dict[str, Callable[[], float]]:
        trials, replies = super().trials(servers, rig), []
        for name, server in servers.items():
            with blaming(name):
                replies.append(sorted(server.send([self.probe]).split()))
        if replies[0] in ([], ["[]"]) or any(it != replies[0] for it in replies):
            raise BenchError(f"the replies to {self.probe} are empty or differ")
        return trials


def speed(
    command: str, requests: int, fill: Generated, keys: int, probe: str | None = None
) -> Probed:
    """At pipeline 16. Semicolons separate the commands of an operation. Unless it is given, the
    probe is the last of them, for the first key."""
    commands = command.split("; ")
    # A slow command has fewer connections, so that each still sends many pipelines.
    connections = min(50, max(1, requests // 1000))
    options = f"-P {16 // len(commands)} -c {connections} --timeout 60s"
    options += "".join(f" --command {quote(each)}" for each in commands)
    probe = probe or commands[-1]
    for placeholder, first in FIRST.items():
        probe = probe.replace(placeholder, first)
    return Probed(Loadgen(options, requests, keys), fill, all_hits=True, probe=probe)


FIRST = {
    "{key}": "0" * 12,
    "{index}": "0",
    "{random}": "0",
    "{value}": VALUE,
}


def rows_of(module: str | None, *rows: tuple[str, str, Measure]) -> list[Row]:
    return [
        Row(name, title, BesideRedis(measure, module), module=module)
        for name, title, measure in rows
    ]


def document(n: int) -> str:
    """The first 100,000 have 283 bytes on average."""
    orders = [
        {"sku": f"sku-{(n + j) % 5000:04}", "qty": j + 1, "price": (n + j) % 500 + 0.99}
        for j in range(2)
    ]
    fields = {
        "id": n,
        "name": f"user-{n:06}",
        "email": f"user{n:06}@example.com",
        "active": n % 2 == 0,
        "score": n % 1000 / 10,
        "tags": [f"tag{n % 50}", f"tag{n % 7}"],
        "address": {
            "street": f"{n} Harbour Road",
            "city": f"city{n % 100}",
            "zip": f"{n:05}",
        },
        "orders": orders,
    }
    return json.dumps(fields, separators=(",", ":"))


def documents(key: str, count: int) -> Iterator[str]:
    return (f"JSON.SET {key.format(n)} $ '{document(n)}'" for n in range(count))


def one_document(members: int) -> Iterator[str]:
    yield "JSON.SET users $ {}"
    for n in range(members):
        yield f"JSON.SET users $.u{n:012} '{document(n)}'"


def on_documents(command: str, requests: int) -> Probed:
    fill = Generated(partial(documents, "doc:{:012}"), 100_000)
    return speed(command, requests, fill, fill.count)


# So many make 1 MB of text.
MEMBERS = 3400

DOCUMENTS = rows_of(
    JSON,
    (
        "json-set",
        "JSON.SET of a 283-byte document, pipeline 16",
        on_documents(f"JSON.SET doc:{{key}} $ '{document(54_321)}'", 150_000),
    ),
    (
        "json-get",
        "JSON.GET of a 283-byte document, pipeline 16",
        on_documents("JSON.GET doc:{key}", 250_000),
    ),
    (
        "json-set-path",
        "JSON.SET of one field, pipeline 16",
        on_documents("JSON.SET doc:{key} $.orders[1].qty {random}", 300_000),
    ),
    (
        "json-get-path",
        "JSON.GET of one field, pipeline 16",
        on_documents("JSON.GET doc:{key} $.address.city", 400_000),
    ),
    (
        "json-set-large",
        "JSON.SET of one field in a 1 MB document, pipeline 16",
        speed(
            "JSON.SET users $.u{key}.orders[1].qty {random}",
            300_000,
            Generated(one_document, MEMBERS),
            MEMBERS,
        ),
    ),
    (
        "json-memory",
        "283-byte document",
        Memory(Generated(partial(documents, "doc:{}"), 100_000)),
    ),
)


def series(length: int, unit: int, samples: int, key: str = "ts:{}") -> Iterator[str]:
    """Series of this length, which get their samples in turn, a second apart. Each is a random
    walk from 200 by up to 3, divided by `unit`."""
    keys = [key.format(n) for n in range(max(1, samples // length))]
    for n, name in enumerate(keys):
        yield f"TS.CREATE {name} LABELS metric temp host h{n} zone z{n % 10}"
    steps = partial(Random(1).choices, range(-3, 4), k=length - 1)
    walks = [accumulate(steps(), initial=200) for _ in keys]
    for second, values in enumerate(zip(*walks, strict=True)):
        time = START + 1000 * second
        added = [f"{k} {time} {v / unit:g}" for k, v in zip(keys, values, strict=True)]
        for first in range(0, len(added), BATCH):
            yield "TS.MADD " + " ".join(added[first : first + BATCH])


def on_series(
    command: str, requests: int, count: int, length: int, probe: str | None = None
) -> Probed:
    fill = Generated(partial(series, length, 10, key="ts:{:012}"), count * length)
    return speed(command, requests, fill, count, probe)


SERIES = rows_of(
    TIME_SERIES,
    (
        "ts-add",
        "TS.ADD, pipeline 16",
        on_series(
            "TS.ADD ts:{key} * {random} ON_DUPLICATE LAST",
            400_000,
            100_000,
            1,
            probe=f"TS.GET ts:{0:012}",
        ),
    ),
    (
        "ts-range",
        "TS.RANGE of 1,000 samples as averages by the minute, pipeline 16",
        on_series("TS.RANGE ts:{key} - + AGGREGATION avg 60000", 20_000, 500, 1000),
    ),
    (
        "ts-mrange",
        "TS.MRANGE of 10,000 series of 100 samples as maxima by the minute, pipeline 16",
        on_series(
            "TS.MRANGE - + AGGREGATION max 60000 FILTER metric=temp", 16, 10_000, 100
        ),
    ),
    (
        "ts-memory",
        "Sample with one decimal",
        Memory(Generated(partial(series, 1000, 10), 3 * M)),
    ),
    (
        "ts-whole-memory",
        "Sample of a whole number",
        Memory(Generated(partial(series, 1000, 1), 3 * M)),
    ),
)

Element = Callable[[Random], object]


def integer(random: Random) -> int:
    return random.randrange(M)


def price(random: Random) -> str:
    return f"{1000 * random.random():.2f}"


def wide_integer(random: Random) -> int:
    return random.getrandbits(61)


def text(size: int, random: Random) -> str:
    return "x" + random.randbytes(size).hex()[: size - 1]


def elements(element: Element, count: int) -> Iterator[str]:
    random = Random(1)
    for first in range(0, count, BATCH):
        values = (str(element(random)) for _ in range(min(BATCH, count - first)))
        yield f"ARSET array {first} " + " ".join(values)


def shuffled(element: Element, count: int) -> Iterator[str]:
    random = Random(1)
    indexes = random.sample(range(count), count)
    for first in range(0, count, BATCH):
        pairs = (f"{at} {element(random)}" for at in indexes[first : first + BATCH])
        yield "ARMSET array " + " ".join(pairs)


def one_by_one(element: Element, count: int) -> Iterator[str]:
    random = Random(1)
    return (f"ARINSERT array {element(random)}" for _ in range(count))


def rings(size: int, element: Element, count: int) -> Iterator[str]:
    random = Random(1)
    for n in range(count):
        values = (str(element(random)) for _ in range(size))
        yield f"ARRING ring:{n:012} {size} " + " ".join(values)


def on_array(command: str, requests: int = 500_000) -> Probed:
    return speed(command, requests, Generated(partial(elements, integer), M), M)


def on_rings(command: str, requests: int, element: Element = integer) -> Probed:
    fill = Generated(partial(rings, 100, element), 5000)
    return speed(command, requests, fill, fill.count)


ARRAYS = rows_of(
    None,
    (
        "arset",
        "ARSET among 1M integers, pipeline 16",
        on_array("ARSET array {index} {random}"),
    ),
    (
        "arget",
        "ARGET among 1M integers, pipeline 16",
        on_array("ARGET array {index}"),
    ),
    (
        "armset",
        "ARMSET of 10 among 1M integers, pipeline 16",
        on_array("ARMSET array" + " {random} {random}" * 10, 120_000),
    ),
    (
        "ardel",
        "ARDEL and ARSET of one index among 1M integers, pipeline 16",
        on_array("ARDEL array {index}; ARSET array {index} {random}", 250_000),
    ),
    ("arinsert", "ARINSERT, pipeline 16", on_rings("ARINSERT log {value}", 500_000)),
    (
        "arring",
        "ARRING into rings of 100, pipeline 16",
        on_rings("ARRING ring:{key} 100 {random}", 500_000),
    ),
    (
        "argetrange",
        "ARGETRANGE of 100 integers, pipeline 16",
        on_rings("ARGETRANGE ring:{key} 0 99", 100_000),
    ),
    (
        "arop",
        "AROP SUM of 100 integers, pipeline 16",
        on_rings("AROP ring:{key} 0 99 SUM", 250_000),
    ),
    (
        "arop-prices",
        "AROP SUM of 100 prices, pipeline 16",
        on_rings("AROP ring:{key} 0 99 SUM", 50_000, price),
    ),
    (
        "argrep",
        "ARGREP of 100 integers with an expression, pipeline 16",
        on_rings("ARGREP ring:{key} - + RE 7[0-3]+$", 40_000),
    ),
    (
        "array-memory",
        "Integer below 1M in an array",
        Memory(Generated(partial(elements, integer), 3 * M)),
    ),
    (
        "array-text-memory",
        "32-byte text in an array",
        Memory(Generated(partial(elements, partial(text, 32)), M)),
    ),
    (
        "array-wide-memory",
        "62-bit integer in an array that is set out of order",
        Memory(Generated(partial(shuffled, wide_integer), 2 * M)),
    ),
    (
        "array-long-memory",
        "4,092-byte text in an array",
        Memory(Generated(partial(one_by_one, partial(text, 4092)), 25_000)),
    ),
)

GROUPS = {"json": DOCUMENTS, "time-series": SERIES, "arrays": ARRAYS}
