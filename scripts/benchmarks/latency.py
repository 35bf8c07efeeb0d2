"""Tail latency in an open loop, at half the rate that the faster peer can sustain."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .measures import REDIS, VALKEY, Figures, Loadgen, Preload, Rig
from .servers import BenchError, Server

# A pause is to be measured, not to end the run.
PATIENT = "--timeout 60s"
# Every server takes keys faster than this, in keys a second.
SLOWEST_FILL = 150_000


@dataclass(frozen=True)
class Steady:
    """A load on a fresh server, for `seconds` at the rate that is chosen for it."""

    # As a closed loop, it also finds the peers' top rate.
    load: Loadgen
    fill: Preload | None = None
    seconds: float = 5
    # Each server's latencies in each round. The rows of all percentiles share them.
    taken: dict[str, list[Any]] = field(default_factory=dict)

    def latencies(self, rig: Rig) -> dict[str, list[Any]]:
        if not self.taken:
            peers = replace(rig, servers={p: rig.servers[p] for p in (REDIS, VALKEY)})
            rate = round(max(peers.medians(self.closed_loops(peers)).values()) / 2)
            rounds: dict[str, list[Any]] = defaultdict(list)

            def trial(name: str) -> float:
                with rig.start([name], pinned=True) as servers:
                    report = self.run(servers[name], rate, rig)
                rounds[name].append(report["total"]["latency_us"])
                return rate

            self.rounds(rig).medians(
                {name: partial(trial, name) for name in rig.servers}
            )
            self.taken.update(rounds)
        return self.taken

    def rounds(self, rig: Rig) -> Rig:
        return rig

    def closed_loops(self, rig: Rig) -> dict[str, partial[float]]:
        return {name: partial(self.top_rate, name, rig) for name in rig.servers}

    def top_rate(self, name: str, rig: Rig) -> float:
        with rig.start([name], pinned=True) as servers:
            if self.fill:
                self.fill.into(servers[name], rig)
            work = self.load.run(servers[name], rig, pinned=True)
        return work.count / work.seconds

    def open_loop(self, rate: int, requests: float) -> Loadgen:
        options = f"{self.load.options} --rate {rate} {PATIENT}"
        return replace(self.load, options=options, requests=round(requests))

    def run(self, server: Server, rate: int, rig: Rig) -> Any:
        if self.fill:
            self.fill.into(server, rig)
        return self.open_loop(rate, rate * self.seconds).report(server, rig, True)


@dataclass(frozen=True)
class Growing(Steady):
    """Every request adds a key, until there are so many. That takes long, so it is done once."""

    keys: int = 0

    def rounds(self, rig: Rig) -> Rig:
        return replace(rig, rounds=1)

    def run(self, server: Server, rate: int, rig: Rig) -> Any:
        report = self.open_loop(rate, self.keys).report(server, rig, True)
        server.check_keys(rig.scaled(self.keys))
        return report


@dataclass(frozen=True)
class Expiring(Steady):
    """So many other keys expire in the same millisecond, a tenth of the way into the load."""

    keys: int = 0

    def run(self, server: Server, rate: int, rig: Rig) -> Any:
        if self.fill:
            self.fill.into(server, rig)
        keys = rig.scaled(self.keys)
        start = time.time() + 1 + keys / SLOWEST_FILL
        deadline = round((start + self.seconds * rig.scale / 10) * 1000)
        doomed = f"--command 'SET old:{{serial}} {{value}} PXAT {deadline}' -P 64"
        Loadgen(doomed, self.keys).run(server, rig, pinned=True)
        if (spare := start - time.time()) < 0:
            raise BenchError("the keys that are to expire were written too slowly")
        time.sleep(spare)
        report = self.open_loop(rate, rate * self.seconds).report(server, rig, True)
        # A server must not look good by leaving the work for later.
        if (expired := int(server.info("stats", "expired_keys"))) < keys / 2:
            raise BenchError(f"only {expired} of {keys} keys expired during the load")
        return report


@dataclass(frozen=True)
class Percentile:
    of: Steady
    name: str
    unit = "µs"

    def take(self, rig: Rig) -> Figures:
        return {
            server: statistics.median(latency[self.name] for latency in rounds)
            for server, rounds in self.of.latencies(rig).items()
        }
