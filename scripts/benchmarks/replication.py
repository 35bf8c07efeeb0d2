"""What a replica costs its primary, and how fast it follows. Each server is paired with its own kind."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from .measures import TESSERA, Figures, Preload, Rig, ValkeyBenchmark, blaming
from .servers import HOST, BenchError, Server, running, wait_until
from .snapshots import Dataset


def attach(replica: Server, primary: Server) -> None:
    primary.send(["CONFIG SET repl-diskless-sync-delay 0"])
    replica.send([f"REPLICAOF {HOST} {primary.port}"])
    wait_until(
        lambda: replica.info("replication", "master_link_status") == "up", "a full sync"
    )


@dataclass(frozen=True)
class Pair:
    primary: Server
    replica: Server

    def catch_up(self) -> None:
        end = int(self.primary.info("replication", "master_repl_offset"))
        wait_until(
            lambda: int(self.replica.info("replication", "slave_repl_offset")) >= end,
            "the replica",
        )
        if self.primary.info("stats", "sync_full") != "1":
            raise BenchError("the replica fell behind, and needed another full sync")


@dataclass(frozen=True)
class WithReplica:
    """Work for each second of the primary's CPU. The replica shares the client's core."""

    load: ValkeyBenchmark
    fill: Preload
    unit = "/CPU s"

    def take(self, rig: Rig) -> Figures:
        with ExitStack() as stack:
            pairs = {
                name: stack.enter_context(self.pair(name, rig)) for name in rig.servers
            }
            return rig.medians(
                {name: partial(self.trial, pairs[name], rig) for name in pairs}
            )

    @contextmanager
    def pair(self, name: str, rig: Rig) -> Iterator[Pair]:
        with ExitStack() as stack:
            with blaming(name):
                primary, replica = (
                    stack.enter_context(running(rig.command(name, core)))
                    for core in (0, 1)
                )
                self.fill.into(primary, rig)
                attach(replica, primary)
            yield Pair(primary, replica)

    def trial(self, pair: Pair, rig: Rig) -> float:
        return self.rates(pair, rig)[0]

    def rates(self, pair: Pair, rig: Rig) -> tuple[float, float]:
        """The primary's and the replica's, until the replica has applied the last write."""
        primary, replica = pair.primary.cpu_seconds(), pair.replica.cpu_seconds()
        work = self.load.run(pair.primary, rig, pinned=True)
        pair.catch_up()
        return (
            work.count / (pair.primary.cpu_seconds() - primary),
            work.count / (pair.replica.cpu_seconds() - replica),
        )


@dataclass(frozen=True)
class Applying(WithReplica):
    """A Tessera replica's rate, beside its primary's in the same trials."""

    def take(self, rig: Rig) -> Figures:
        with self.pair(TESSERA, rig) as pair:
            accepted, applied = zip(*(self.rates(pair, rig) for _ in range(rig.rounds)))
        return {
            TESSERA: statistics.median(applied),
            "its primary": statistics.median(accepted),
        }


@dataclass(frozen=True)
class FullSync:
    """Keys for each second from REPLICAOF on an empty server until its link is up."""

    data: Dataset
    unit = "/s"

    def take(self, rig: Rig) -> Figures:
        with self.data.loaded(rig) as servers:
            return rig.medians(
                {
                    name: partial(self.trial, name, servers[name], rig)
                    for name in servers
                }
            )

    def trial(self, name: str, primary: Server, rig: Rig) -> float:
        with running(rig.command(name, None)) as replica:
            start = time.monotonic()
            attach(replica, primary)
            seconds = time.monotonic() - start
            replica.check_keys(self.data.size(rig))
        return self.data.size(rig) / seconds
