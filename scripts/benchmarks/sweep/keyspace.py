"""Draws the keys of a shape, and writes them to servers."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from random import Random

from ..measures import blaming
from ..servers import BenchError, Server
from .client import around_key, bulk, connect, replies_of
from .shapes import Shape
from .value_types import NUMERAL, OK, POSITIVE, TYPES, Target

# Keys repeat the contents of earlier keys after so many elements or bytes, but never within a key.
FRESH_ELEMENTS, FRESH_BYTES = 20_000, 4_000_000
# The fill waits for replies after so many commands or bytes, so that the servers' buffers stay small.
WINDOW_COMMANDS, WINDOW_BYTES = 256, 64_000
ADDED = b"(?:%b|%b|%b)" % (POSITIVE, OK, NUMERAL)


def three_quarters_full(keys: float) -> int:
    """The nearest number of keys that leaves the peers' key tables halfway between two doublings."""
    return round(1.5 * 2 ** round(math.log2(keys / 1.5))) if keys >= 2 else 1


class Keyspace:
    """The same in every run."""

    def __init__(self, shape: Shape, keys: int) -> None:
        self.shape, self.keys = shape, keys
        self.elements = keys * shape.count
        self.type = TYPES[shape.type]
        self.rng = Random(shape.name)
        fresh = min(FRESH_ELEMENTS, FRESH_BYTES // shape.element_size) // shape.count
        # A multiple of the number of elements keeps their turns from key to key.
        period = max(1, fresh // len(shape.elements)) * len(shape.elements)
        self.contents = [
            shape.draw(self.rng, number) for number in range(min(keys, period))
        ]

    def targets(self, count: int) -> list[Target]:
        """Distinct elements in a random order."""
        chosen = self.rng.sample(range(self.elements), count)
        return [
            Target(
                number, position, self.contents[number % len(self.contents)][position]
            )
            for number, position in (divmod(each, self.shape.count) for each in chosen)
        ]

    def requests(self) -> Iterator[bytes]:
        fills = [
            list(map(around_key, self.type.fill(self.shape, values, self.rng)))
            for values in self.contents
        ]
        for number in range(self.keys):
            key = bulk(self.shape.key(number))
            yield from map(key.join, fills[number % len(fills)])

    def write_to(self, servers: Mapping[str, Server]) -> None:
        """The servers work on each window together."""
        with ExitStack() as stack:
            connections = {
                name: stack.enter_context(connect(servers[name])) for name in servers
            }
            for window in windows(self.requests()):
                data = b"".join(window)
                for name, connection in connections.items():
                    with blaming(name):
                        connection.send(data)
                for name, connection in connections.items():
                    with blaming(name):
                        connection.expect(replies_of(ADDED, len(window)))
        self.check(servers)

    def check(self, servers: Mapping[str, Server]) -> None:
        """Fails unless each server has all the keys, with the right lengths and deadlines."""
        shape = self.shape
        ends = [shape.key(number).decode() for number in (0, self.keys - 1)]
        for name, server in servers.items():
            with blaming(name):
                # A run that lasts a minute can reach a save point, whose costs would be counted.
                if any(server.folder.glob("*.rdb")):
                    raise BenchError(
                        "it has saved meanwhile; lower --scale or --rounds"
                    )
                server.check_keys(self.keys)
                for key in ends:
                    length = int(server.send([f"{self.type.length_command} {key}"]))
                    if length != shape.count:
                        raise BenchError(f"{key} has {length} elements")
                expiring = self.keys if shape.has_ttl else 0
                if f"expires={expiring}," not in server.info("keyspace", "db0"):
                    raise BenchError(f"the keys with a TTL are not {expiring}")


def windows(requests: Iterable[bytes]) -> Iterator[list[bytes]]:
    window: list[bytes] = []
    size = 0
    for request in requests:
        window.append(request)
        size += len(request)
        if len(window) == WINDOW_COMMANDS or size >= WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window
