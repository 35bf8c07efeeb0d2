"""What a newcomer sees: Tessera with no flags, sharing the machine with its client."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from .measures import (
    REDIS,
    TESSERA,
    VALKEY,
    Figures,
    Loadgen,
    Preload,
    Rig,
    Speed,
    ValkeyBenchmark,
    WithSavePoints,
    children_cpu_seconds,
)
from .rivals import CEILING, CLIENT, accepts
from .rows import GET, LISTS, MOVE, SET, M, Row
from .servers import Server, alone, running

KEYS = Preload(M)
SEEDS = count(1)


@dataclass(frozen=True)
class AgainstIoThreads(Speed):
    """By the wall clock, beside each peer both with one thread and with two."""

    wall_clock: bool = True
    all_hits: bool = True
    has_ceiling: bool = False

    def take(self, rig: Rig) -> Figures:
        shares: list[float] = []

        def own_trial() -> float:
            before = children_cpu_seconds()
            work = self.load.run(usual[TESSERA], rig, pinned=False)
            rate = self.rate(usual[TESSERA], work, work.seconds)
            shares.append((children_cpu_seconds() - before) / work.seconds)
            return rate

        with ExitStack() as stack:
            usual = stack.enter_context(rig.start(list(rig.servers), False))
            threaded = stack.enter_context(
                rig.start([REDIS, VALKEY], False, common=["--io-threads", "2"])
            )
            more = {f"{name} with I/O threads": threaded[name] for name in threaded}
            trials: dict[str, Callable[[], float]] = self.trials(usual | more, rig)
            trials[TESSERA] = own_trial
            trials |= {name: alone(more[name], trials[name]) for name in more}
            if self.has_ceiling:
                canned = running([str(rig.ceiling())], is_ready=accepts)
                bare = replace(self, all_hits=False)
                trials[CEILING] = partial(bare.trial, stack.enter_context(canned), rig)
            return rig.medians(trials) | {CLIENT: statistics.median(shares)}


@dataclass(frozen=True)
class AgainstOneShard(Speed):
    """For each CPU second, with nothing confined to a CPU."""

    def take(self, rig: Rig) -> Figures:
        with (
            rig.start([TESSERA], False, self.tessera_flags) as many,
            rig.start([TESSERA], False, ["--shards", "1"]) as one,
        ):
            return self.compare(many | {"one shard": one[TESSERA]}, rig)

    def trial(self, server: Server, rig: Rig) -> float:
        before = server.cpu_seconds()
        work = self.load.run(server, rig, pinned=False)
        return self.rate(server, work, server.cpu_seconds() - before)


class Reseeded(Loadgen):
    """The same moves in every round would empty some lists."""

    def command(self, server: Server, rig: Rig) -> list[str]:
        return [*super().command(server, rig), f"--seed={next(SEEDS)}"]


def from_each_client(name: str, title: str, load: ValkeyBenchmark) -> list[Row]:
    command = load.command.replace("__rand_int__", "{any}").replace(
        "__data__", "{value}"
    )
    options = f"--command '{command}' -P {load.pipeline} -c {load.connections}"
    fill = LISTS if load.command == MOVE else KEYS
    measures = {
        "valkey-benchmark": AgainstIoThreads(load, fill, has_ceiling=fill is KEYS),
        "tessera-loadgen": AgainstIoThreads(
            Reseeded(options, load.requests, load.keys), fill
        ),
    }
    return [
        Row(
            f"wall-{name}-{client.partition('-')[2]}",
            f"{title}, from {client}",
            measure,
        )
        for client, measure in measures.items()
    ]


# Request counts aim at half a second for each trial.
LOADS = [
    ("one", "GET, one connection", ValkeyBenchmark(GET, 10_000, 1, connections=1)),
    ("get", "GET, no pipeline", ValkeyBenchmark(GET, 40_000, 1)),
    ("get-16", "GET, pipeline 16", ValkeyBenchmark(GET, 400_000)),
    ("set-16", "SET, pipeline 16", ValkeyBenchmark(SET, 320_000)),
    ("get-64", "GET, pipeline 64", ValkeyBenchmark(GET, 640_000, 64)),
    (
        "move-16",
        "RPOPLPUSH between random lists, pipeline 16",
        ValkeyBenchmark(MOVE, 240_000, keys=LISTS.count),
    ),
]
MANY_SHARDS = ["--shards", "16"]
ROWS = [
    *(row for load in LOADS for row in from_each_client(*load)),
    Row(
        "many-shards",
        "GET, pipeline 16, 16 shards beside one",
        AgainstOneShard(
            ValkeyBenchmark(GET, 640_000),
            KEYS,
            all_hits=True,
            tessera_flags=MANY_SHARDS,
        ),
        MANY_SHARDS,
    ),
]
GROUPS = {
    "no-flags": [replace(row, measure=WithSavePoints(row.measure)) for row in ROWS]
}
