"""For each type: the commands that fill a key, its main read and its main write."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from .shapes import Shape

# A command's name, and the arguments that follow its key.
Command = tuple[bytes, ...]

TTL = b"86400"
# A command of the fill has at most so many elements, and no more bytes unless one element does.
COMMAND_ELEMENTS, COMMAND_BYTES = 100, 16_000
# A range has so many elements, or one if they are longer than this.
RANGE_ELEMENTS, RANGE_ELEMENT_SIZE = 10, 1000
FIRST_ENTRY_MILLIS = 1_700_000_000_000

OK, ZERO, ONE = rb"\+OK\r\n", rb":0\r\n", rb":1\r\n"
POSITIVE = rb":[1-9]\d*\r\n"
# A score or the id of an entry.
NUMERAL = rb"\$\d+\r\n[\d-]+\r\n"


class Target(NamedTuple):
    """An element that a server holds."""

    key_number: int
    position: int
    value: bytes


def value_pattern(shape: Shape) -> bytes:
    sizes = sorted({element.size for element in shape.elements})
    return rb"\$(?:%b)\r\n" % b"|".join(rb"%d\r\n.{%d}" % (n, n) for n in sizes)


def runs(shape: Shape) -> Iterator[range]:
    """The positions of the elements that each command of a fill adds."""
    step = max(1, min(COMMAND_ELEMENTS, COMMAND_BYTES // shape.element_size))
    for start in range(0, shape.count, step):
        yield range(start, min(start + step, shape.count))


def range_length(shape: Shape) -> int:
    is_short = shape.element_size <= RANGE_ELEMENT_SIZE
    return min(shape.count, RANGE_ELEMENTS if is_short else 1)


def fresh_value(shape: Shape, target: Target, rng: Random) -> bytes:
    return shape.element(target.key_number, target.position).draw(rng, 1)[0]


class ValueType(ABC):
    title: str
    read_title: str
    write_title: str
    length_command: str
    # Roughly what the leanest encoding adds to an element, in bytes.
    overhead: int
    # Roughly what a key takes on the peers, besides its name and its elements.
    key_overhead = 32
    is_distinct = False

    def fill(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        yield from self.add(shape, values, rng)
        if shape.has_ttl:
            yield b"EXPIRE", TTL

    @abstractmethod
    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]: ...

    @abstractmethod
    def read(self, shape: Shape, target: Target) -> Command: ...

    def read_pattern(self, shape: Shape) -> bytes:
        """Matches the reply of a read that finds its element, and no other."""
        return value_pattern(shape)

    @abstractmethod
    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        """Changes the key and keeps its shape. Laps 0 and 1 take turns on each target."""

    @abstractmethod
    def write_patterns(self, shape: Shape) -> list[bytes]:
        """One for each command of a write."""


class String(ValueType):
    title, read_title, write_title = "Strings", "GET", "SET"
    length_command, overhead = "EXISTS", 0

    def fill(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        return self.add(shape, values, rng)

    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        yield b"SET", values[0], *((b"EX", TTL) if shape.has_ttl else ())

    def read(self, shape: Shape, target: Target) -> Command:
        return (b"GET",)

    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        return list(self.add(shape, [fresh_value(shape, target, rng)], rng))

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [OK]


class Hash(ValueType):
    title, read_title, write_title = "Hashes", "HGET", "HSET"
    length_command, overhead = "HLEN", 8

    def set_fields(self, pairs: Sequence[bytes]) -> Command:
        return b"HSET", *pairs

    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        for run in runs(shape):
            yield self.set_fields(
                [word for at in run for word in (shape.field(at), values[at])]
            )

    def read(self, shape: Shape, target: Target) -> Command:
        return b"HGET", shape.field(target.position)

    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        pair = shape.field(target.position), fresh_value(shape, target, rng)
        return [self.set_fields(pair)]

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [ZERO]


class TimedHash(Hash):
    title, write_title = "Hashes with field deadlines", "HSETEX"
    overhead = 18

    def set_fields(self, pairs: Sequence[bytes]) -> Command:
        return b"HSETEX", b"EX", TTL, b"FIELDS", b"%d" % (len(pairs) // 2), *pairs

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [ONE]


class Set(ValueType):
    title, read_title, write_title = "Sets", "SISMEMBER", "SREM and SADD"
    length_command, overhead, is_distinct = "SCARD", 2, True

    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        return ((b"SADD", *values[run.start : run.stop]) for run in runs(shape))

    def read(self, shape: Shape, target: Target) -> Command:
        return b"SISMEMBER", target.value

    def read_pattern(self, shape: Shape) -> bytes:
        return ONE

    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        # Adding first would take a set that is at a limit into its next encoding.
        return [(b"SREM", target.value), (b"SADD", target.value)]

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [ONE, ONE]


class SortedSet(ValueType):
    title, read_title, write_title = "Sorted sets", "ZSCORE", "ZADD"
    length_command, overhead, is_distinct = "ZCARD", 7, True

    @staticmethod
    def score(rng: Random, remainder: int) -> bytes:
        """The fill and the two laps each have a remainder, so every write changes the score."""
        return b"%d" % (rng.getrandbits(21) * 3 + remainder)

    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        for run in runs(shape):
            yield (
                b"ZADD",
                *[word for at in run for word in (self.score(rng, 2), values[at])],
            )

    def read(self, shape: Shape, target: Target) -> Command:
        return b"ZSCORE", target.value

    def read_pattern(self, shape: Shape) -> bytes:
        return NUMERAL

    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        return [(b"ZADD", b"CH", self.score(rng, lap), target.value)]

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [ONE]


class List(ValueType):
    title, read_title, write_title = "Lists", "LRANGE", "LPOP and RPUSH"
    length_command, overhead = "LLEN", 2

    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        return ((b"RPUSH", *values[run.start : run.stop]) for run in runs(shape))

    def read(self, shape: Shape, target: Target) -> Command:
        return b"LRANGE", b"0", b"%d" % (range_length(shape) - 1)

    def read_pattern(self, shape: Shape) -> bytes:
        length = range_length(shape)
        return rb"\*%d\r\n(?:%b){%d}" % (length, value_pattern(shape), length)

    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        return [(b"LPOP",), (b"RPUSH", target.value)]

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [value_pattern(shape), POSITIVE]


class Stream(ValueType):
    title, read_title, write_title = "Streams", "XRANGE", "XADD with MAXLEN"
    length_command, overhead = "XLEN", 12
    # The last node is allocated at its full size.
    key_overhead = 4096

    @staticmethod
    def entry_id(position: int) -> bytes:
        """Ids from the clock would make the size of a stream depend on the speed of its fill."""
        return b"%d-0" % (FIRST_ENTRY_MILLIS + position)

    def add(
        self, shape: Shape, values: Sequence[bytes], rng: Random
    ) -> Iterator[Command]:
        for position, value in enumerate(values):
            yield b"XADD", self.entry_id(position), b"f", value

    def read(self, shape: Shape, target: Target) -> Command:
        length = range_length(shape)
        start = self.entry_id(min(target.position, shape.count - length))
        return b"XRANGE", start, b"+", b"COUNT", b"%d" % length

    def read_pattern(self, shape: Shape) -> bytes:
        length = range_length(shape)
        entry = rb"\*2\r\n%b\*2\r\n\$1\r\nf\r\n%b" % (NUMERAL, value_pattern(shape))
        return rb"\*%d\r\n(?:%b){%d}" % (length, entry, length)

    def write(
        self, shape: Shape, target: Target, lap: int, rng: Random
    ) -> list[Command]:
        return [(b"XADD", b"MAXLEN", b"%d" % shape.count, b"*", b"f", target.value)]

    def write_patterns(self, shape: Shape) -> list[bytes]:
        return [NUMERAL]


TYPES: dict[str, ValueType] = {
    "string": String(),
    "hash": Hash(),
    "timed-hash": TimedHash(),
    "set": Set(),
    "zset": SortedSet(),
    "list": List(),
    "stream": Stream(),
}
