"""Resident bytes for each key. Each shape has fresh servers, and many shapes' servers rest at once.

A figure is the difference between a full server and one with a part of the data, so that buffers
and the allocator's partly used pages cancel out.
"""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from mmap import PAGESIZE

from ..measures import SETTLE_SECONDS, Figures, Lineup, blaming
from ..servers import BenchError, Server
from .keyspace import Keyspace, three_quarters_full
from .results import MEMORY, Plan
from .shapes import Shape
from .value_types import TYPES

# A fill aims at the larger size, or at so many elements if that is less, but never under the smaller.
LEAST_BYTES, MOST_BYTES, ELEMENTS = 12_000_000, 64_000_000, 100_000
# A power of two, so that the part's tables are as full as the whole's.
PARTS = 4
# The shapes that are being filled at once, and all that have servers.
FILLING, UNDER_WAY = 3, 20


def keys_for(shape: Shape, lineup: Lineup) -> int:
    value_type = TYPES[shape.type]
    element = shape.element_size + value_type.overhead
    size = value_type.key_overhead + shape.key_size + shape.count * element
    aim = max(LEAST_BYTES / size, min(MOST_BYTES / size, ELEMENTS / shape.count))
    keys = (
        lineup.scaled(shape.keys)
        if shape.keys
        else three_quarters_full(aim * lineup.scale)
    )
    return max(keys, math.ceil(PARTS / shape.count))


def part_of(whole: Keyspace) -> Keyspace:
    """Fewer keys, or fewer elements of the only key."""
    if whole.keys > 1:
        return Keyspace(whole.shape, math.ceil(whole.keys / PARTS))
    return Keyspace(replace(whole.shape, count=math.ceil(whole.shape.count / PARTS)), 1)


class MemorySweep:
    def __init__(self, lineup: Lineup) -> None:
        self.lineup = lineup
        self.filling = threading.Semaphore(FILLING)
        # A free port is only taken once its server has started.
        self.starting = threading.Lock()
        self.stopped = threading.Event()

    def rest(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise CancelledError

    def filled(self, keyspace: Keyspace, stack: ExitStack) -> Mapping[str, Server]:
        with self.starting:
            servers = stack.enter_context(
                self.lineup.start(list(self.lineup.servers), pinned=False)
            )
        keyspace.write_to(servers)
        return servers

    def measure(self, shape: Shape) -> dict[str, Figures]:
        figures = {}
        with ExitStack() as stack:
            with self.filling:
                self.rest(0)
                whole = Keyspace(shape, keys_for(shape, self.lineup))
                part = part_of(whole)
                keys = (whole.elements - part.elements) / shape.count
                more, less = self.filled(whole, stack), self.filled(part, stack)
                # Their contents would add up over the shapes that rest.
                del whole, part
            self.rest(SETTLE_SECONDS * min(self.lineup.scale, 1))
            for name in more:
                with blaming(name):
                    growth = more[name].resident_bytes() - less[name].resident_bytes()
                if growth < PAGESIZE and self.lineup.scale >= 1:
                    raise BenchError(f"{name}: more data took no more memory")
                # At a tiny scale, noise is all that there is.
                figures[name] = max(growth, PAGESIZE) / keys
        return {MEMORY: figures}


@contextmanager
def memory_plan(shapes: Sequence[Shape], lineup: Lineup) -> Iterator[Plan]:
    """Measuring begins at once, and stops when the block ends."""
    sweep = MemorySweep(lineup)
    with ThreadPoolExecutor(UNDER_WAY) as pool:
        try:
            yield {shape: pool.submit(sweep.measure, shape).result for shape in shapes}
        finally:
            sweep.stopped.set()
            pool.shutdown(cancel_futures=True)
