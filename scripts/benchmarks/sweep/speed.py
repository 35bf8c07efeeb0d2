"""Commands for each second of a server's processor time, at pipeline 16."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

from ..measures import Figures, Lineup, blaming
from ..servers import Server
from .client import Connection, Replies, connect, encode
from .keyspace import Keyspace, three_quarters_full
from .results import READ, WRITE, Plan, ratio
from .shapes import Shape
from .value_types import Target

PIPELINE, CONNECTIONS = 16, 50
# The keys have so many elements or bytes between them, unless one key has more.
ELEMENTS, BYTES = 50_000, 16_000_000
# A lap visits so many elements, or an eighth of all if that is more, and at most so many bytes.
LAP_ELEMENTS, LAP_BYTES = 16_000, 8_000_000
TRIAL_SECONDS = 0.03
# A ratio under this is measured anew, with so many times the rounds.
CLOSE, MORE_ROUNDS = 1.15, 3
# The kernel adds a thread's latest time to its process's when the thread sleeps.
ACCOUNTING_SECONDS = 0.001


@dataclass(frozen=True)
class Load:
    """Pipelines that are sent in order, over and over."""

    pipelines: Sequence[bytes]
    replies: Replies
    # At most the pipelines of one lap, so that no two in flight have the same target.
    connections: int

    @staticmethod
    def of(laps: Sequence[Sequence[bytes]], patterns: Sequence[bytes]) -> "Load":
        pipelines = [
            b"".join(lap[at : at + PIPELINE])
            for lap in laps
            for at in range(0, len(lap), PIPELINE)
        ]
        replies = Replies(patterns, PIPELINE // len(patterns))
        return Load(pipelines, replies, min(CONNECTIONS, len(pipelines) // len(laps)))


class Player:
    """Sends a load to one server. Each trial goes on where the last one stopped."""

    def __init__(
        self, load: Load, server: Server, connections: Sequence[Connection]
    ) -> None:
        self.server, self.replies = server, load.replies
        self.pipelines = cycle(load.pipelines)
        self.connections = connections[: load.connections]

    def trial(self, seconds: float) -> float:
        before = self.server.cpu_seconds()
        end = time.monotonic() + seconds
        waiting = deque(self.connections)
        for connection in waiting:
            connection.send(next(self.pipelines))
        answered = 0
        while waiting:
            connection = waiting.popleft()
            connection.expect(self.replies)
            answered += PIPELINE
            if time.monotonic() < end:
                connection.send(next(self.pipelines))
                waiting.append(connection)
        time.sleep(ACCOUNTING_SECONDS)
        return answered / (self.server.cpu_seconds() - before)


def keys_for(shape: Shape, lineup: Lineup) -> int:
    elements = min(ELEMENTS, BYTES / shape.element_size) * lineup.scale
    keys = (
        lineup.scaled(shape.keys)
        if shape.keys
        else three_quarters_full(elements / shape.count)
    )
    return max(keys, -(-PIPELINE // shape.count))


def lap_of(keyspace: Keyspace) -> list[Target]:
    """Enough targets for whole pipelines."""
    total = keyspace.elements
    wanted = min(
        max(LAP_ELEMENTS, total // 8), LAP_BYTES // keyspace.shape.element_size, total
    )
    return keyspace.targets(wanted // PIPELINE * PIPELINE)


def loads_of(keyspace: Keyspace) -> dict[str, Load]:
    """The reads come first, since they name elements that the writes replace."""
    shape, value_type, targets = keyspace.shape, keyspace.type, lap_of(keyspace)
    keyed = [(target, shape.key(target.key_number)) for target in targets]
    reads = [encode(value_type.read(shape, target), key) for target, key in keyed]
    writes = [
        [
            encode(command, key)
            for target, key in keyed
            for command in value_type.write(shape, target, lap, keyspace.rng)
        ]
        for lap in (0, 1)
    ]
    return {
        READ: Load.of([reads], [value_type.read_pattern(shape)]),
        WRITE: Load.of(writes, value_type.write_patterns(shape)),
    }


@contextmanager
def on_second_core() -> Iterator[None]:
    """The pinned servers have the first."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [sorted(allowed)[1]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def compare(players: Mapping[str, Player], lineup: Lineup) -> Figures:
    for name, player in players.items():
        with blaming(name):
            # This has each connection's buffers allocated.
            player.trial(0)
    seconds = TRIAL_SECONDS * lineup.scale
    trials = {name: partial(player.trial, seconds) for name, player in players.items()}
    figures = lineup.medians(trials)
    if ratio(READ, figures) < CLOSE:
        return replace(lineup, rounds=lineup.rounds * MORE_ROUNDS).medians(trials)
    return figures


def speeds(shape: Shape, lineup: Lineup) -> dict[str, Figures]:
    """The figures of the main read and the main write."""
    keyspace = Keyspace(shape, keys_for(shape, lineup))
    with ExitStack() as stack:
        servers = stack.enter_context(lineup.start(list(lineup.servers), pinned=True))
        stack.enter_context(on_second_core())
        keyspace.write_to(servers)
        connections = {
            name: [stack.enter_context(connect(server)) for _ in range(CONNECTIONS)]
            for name, server in servers.items()
        }
        figures = {
            measure: compare(
                {
                    name: Player(load, servers[name], connections[name])
                    for name in servers
                },
                lineup,
            )
            for measure, load in loads_of(keyspace).items()
        }
        keyspace.check(servers)
        return figures


@contextmanager
def speed_plan(shapes: Sequence[Shape], lineup: Lineup) -> Iterator[Plan]:
    """A shape is measured when its figures are asked for."""
    yield {shape: partial(speeds, shape, lineup) for shape in shapes}
