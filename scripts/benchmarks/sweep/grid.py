"""The shapes that are swept."""

from collections.abc import Iterator, Sequence

from .shapes import Shape, integer, text
from .value_types import TYPES

COLLECTIONS = [name for name in TYPES if name != "string"]
HASHES = ["hash", "timed-hash"]
TABLES = [*HASHES, "set", "zset"]

COUNTS = [1, 5, 50, 1000, 1_000_000]
ELEMENTS = [integer(9), *map(text, [1, 16, 100, 256, 1000, 4000, 64_000])]
STRING_SIZES = [8, 32, 64, 500, 2000, 10_000, 17_000, 25_000]
LONG_KEY = 100
# A shape is left out if the elements of one key would pass this.
MOST_BYTES = 100_000_000


def by_size(types: Sequence[str], count: int, *sizes: int) -> list[Shape]:
    return [Shape(name, count, (text(size),)) for name in types for size in sizes]


def by_count(types: Sequence[str], *counts: int) -> list[Shape]:
    return [shape for count in counts for shape in by_size(types, count, 16)]


# Pairs of shapes: one just before a change of encoding, and one just after it.
OUR_EDGES = [
    # A value leaves its key's cell.
    *by_size(["string"], 1, 1000, 1001),
    # A key leaves its cell.
    *(Shape("string", 1, (text(16),), key_size=size) for size in (255, 256)),
    # A string leaves the pages, and replies refer to it.
    *by_size(["string"], 1, 16_383, 16_384),
    # A string keeps its request's buffer.
    *by_size(["string"], 1, 32_767, 32_768),
    # Long elements stop being packed: 1 KiB in all, more than eight of them, or 8 KiB in all.
    *by_size(TABLES, 13, 65),
    *by_size(TABLES, 16, 65),
    *by_size(TABLES, 8, 256),
    *by_size(TABLES, 9, 256),
    *by_size(TABLES, 5, 1500, 1700),
    # A packed hash gets a directory.
    *by_count(HASHES, 64, 65),
    # A compact table becomes a full one: by its length, or at 128 KiB.
    *by_count(TABLES, 512, 513),
    *by_size(TABLES, 50, 2400, 2800),
    # An element of a full table leaves its cell.
    *by_size(TABLES, 1000, 4000, 4200),
    # An element is just over a size of the allocator's.
    *by_size(TABLES, 1000, 1030),
]
PEERS_EDGES = [
    # The end of embstr beside a 16-byte key: in Redis, in Valkey, and in Valkey with a TTL.
    *by_size(["string"], 1, 25, 26, 97, 98),
    *(Shape("string", 1, (text(size),), has_ttl=True) for size in (89, 90)),
    # The limits of a listpack.
    *by_size(TABLES, 5, 64, 65),
    *by_count(HASHES, 512, 513),
    *by_count(["set", "zset"], 128, 129),
    *by_count(["list"], 454, 455),
    *by_size(["list"], 50, 8100, 8200),
    # The limit of an intset, and its other widths.
    *(Shape("set", count, (integer(9),)) for count in (512, 513)),
    *(Shape("set", 50, (integer(digits),)) for digits in (4, 18)),
    # The entries and the bytes in a stream's node.
    *by_count(["stream"], 100, 101),
    *by_size(["stream"], 50, 2000, 2100),
    # A table doubles: Valkey's at 7 times a power of two, and Redis's at a power of two.
    *by_count(TABLES, 3584, 3585, 4096, 4097),
    *(
        Shape("string", 1, (text(16),), keys=full + more)
        for full in (7 << 15, 1 << 18)
        for more in (0, 1)
    ),
]

JOB = {
    b"name": text(12),
    b"data": text(250),
    b"opts": text(40),
    b"timestamp": integer(13),
    b"delay": integer(1),
    b"priority": integer(1),
    b"attempts": integer(1),
    b"processedOn": integer(13),
}
NAMED = {
    Shape(
        "string", 1, (text(32),), keys=1_000_000, label="cache"
    ): "One of 1M 32-byte strings",
    Shape(
        "string", 1, tuple(map(text, range(1000, 3001, 50))), label="page"
    ): "A string of 1 to 3 kB",
    Shape(
        "hash",
        2,
        (integer(1), text(100)),
        has_ttl=True,
        fields=(b"user", b"token"),
        label="session",
    ): "A session: a user and a 100-byte token, with a TTL",
    Shape(
        "hash", len(JOB), tuple(JOB.values()), fields=tuple(JOB), label="job"
    ): "A job: eight fields, one of 250 bytes",
    Shape("timed-hash", 3, (text(16),), label="leases"): "Three fields with deadlines",
    Shape("set", 3, (text(90),), label="tokens"): "A set of three 90-byte members",
    Shape("list", 500, (integer(3),), label="ids"): "A list of 500 integers",
}


def regular() -> Iterator[Shape]:
    for element in [*ELEMENTS, integer(4), integer(18), *map(text, STRING_SIZES)]:
        yield Shape("string", 1, (element,))
    for element in ELEMENTS:
        yield Shape("string", 1, (element,), has_ttl=True)
        yield Shape("string", 1, (element,), key_size=LONG_KEY)
    for name in COLLECTIONS:
        for count in COUNTS:
            for element in ELEMENTS:
                yield Shape(name, count, (element,))
        yield from by_count([name], 30_000)
        yield Shape(name, 5, (text(16),), key_size=LONG_KEY)
        for size in (16, 100):
            yield Shape(name, 5, (text(size),), has_ttl=True)


def is_possible(shape: Shape) -> bool:
    if TYPES[shape.type].is_distinct and not shape.elements[0].has_distinct(
        shape.count
    ):
        return False
    return shape.count * shape.element_size <= MOST_BYTES


def place(shape: Shape) -> tuple[int, int, int, bool]:
    """Orders the rows of a type's heat map."""
    return shape.count, shape.keys or 0, shape.key_size, shape.has_ttl


UNNAMED = sorted(
    filter(is_possible, {*regular(), *OUR_EDGES, *PEERS_EDGES}),
    key=lambda shape: (list(TYPES).index(shape.type), place(shape), shape.elements),
)
SHAPES = {shape.name: shape for shape in [*NAMED, *UNNAMED]}
