"""Saving and loading, and what a snapshot costs a server that is in use."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .measures import SETTLE_SECONDS, Figures, Fill, Loadgen, Preload, Rig, blaming
from .servers import DUMP, BenchError, Server, running, wait_until

# Each sample of memory walks the page tables of the server and its child.
SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Dataset:
    """Data that each server is filled with once. Every row starts from that server's own dump."""

    name: str
    fill: Fill | Preload

    def size(self, rig: Rig) -> int:
        return rig.scaled(self.fill.count)

    def dump(self, name: str, rig: Rig) -> Path:
        path = rig.scratch / f"{self.name} of {name}.rdb"
        if not path.exists():
            with blaming(name), running(rig.command(name, None)) as server:
                self.fill.into(server, rig)
                server.send(["SAVE"])
                (server.folder / DUMP).rename(path)
        return path

    @contextmanager
    def loaded(self, rig: Rig) -> Iterator[dict[str, Server]]:
        with ExitStack() as stack:
            servers = {}
            for name in rig.servers:
                start = running(rig.command(name, None), self.dump(name, rig))
                with blaming(name):
                    servers[name] = stack.enter_context(start)
            yield servers

    def medians(self, trial: Callable[[Server, Rig], float], rig: Rig) -> Figures:
        with self.loaded(rig) as servers:
            return rig.medians(
                {name: partial(trial, servers[name], rig) for name in servers}
            )


def changes(server: Server) -> str:
    return server.info("persistence", "rdb_changes_since_last_save")


def is_saving(server: Server) -> bool:
    if server.info("persistence", "rdb_bgsave_in_progress") == "1":
        return True
    if server.info("persistence", "rdb_last_bgsave_status") != "ok":
        raise BenchError("a snapshot failed")
    return False


@dataclass(frozen=True)
class Saving:
    """Keys for each second of SAVE on an idle server."""

    data: Dataset
    unit = "/s"

    def take(self, rig: Rig) -> Figures:
        return self.data.medians(self.trial, rig)

    def trial(self, server: Server, rig: Rig) -> float:
        start = time.monotonic()
        server.send(["SAVE"])
        return self.data.size(rig) / (time.monotonic() - start)


@dataclass(frozen=True)
class Loading:
    """Keys for each second from the start of the process until it serves them."""

    data: Dataset
    unit = "/s"

    def take(self, rig: Rig) -> Figures:
        return rig.medians(
            {
                name: partial(self.trial, name, self.data.dump(name, rig), rig)
                for name in rig.servers
            }
        )

    def trial(self, name: str, dump: Path, rig: Rig) -> float:
        start = time.monotonic()
        with running(rig.command(name, None), dump) as server:
            seconds = time.monotonic() - start
            server.check_keys(self.data.size(rig))
        return self.data.size(rig) / seconds


@dataclass(frozen=True)
class SnapshotMemory:
    """The peak during BGSAVE, over the memory at rest. The load must outlast the snapshot."""

    data: Dataset
    load: Loadgen
    unit = "%"

    def take(self, rig: Rig) -> Figures:
        with self.data.loaded(rig) as servers:
            time.sleep(SETTLE_SECONDS * min(rig.scale, 1))
            # One base serves all rounds, or what an allocator keeps from one would hide in the next.
            return rig.medians(
                {
                    name: partial(self.trial, server, server.bytes_with_children(), rig)
                    for name, server in servers.items()
                }
            )

    def trial(self, server: Server, at_rest: int, rig: Rig) -> float:
        idle, peak = changes(server), at_rest
        with subprocess.Popen(
            self.load.command(server, rig), stdout=subprocess.DEVNULL
        ) as load:
            try:
                wait_until(
                    lambda: load.poll() is not None or changes(server) != idle,
                    "the load",
                )
                server.send(["BGSAVE"])
                while True:
                    peak = max(peak, server.bytes_with_children())
                    if not is_saving(server):
                        break
                    time.sleep(SAMPLE_SECONDS * min(rig.scale, 1))
                if load.poll() is not None:
                    raise BenchError("the load ended before the snapshot")
            finally:
                load.kill()
        if server.info("stats", "total_error_replies") != "0":
            raise BenchError("the load had error replies")
        return (peak - at_rest) / at_rest * 100


@dataclass(frozen=True)
class SnapshotLatency:
    """A percentile of an open-loop load, throughout which one BGSAVE follows another."""

    data: Dataset
    load: Loadgen
    percentile: str
    unit = "µs"

    def take(self, rig: Rig) -> Figures:
        return self.data.medians(self.trial, rig)

    def trial(self, server: Server, rig: Rig) -> float:
        idle = changes(server)
        with ThreadPoolExecutor(1) as pool:
            report = pool.submit(self.load.report, server, rig, pinned=False)
            # The start of a snapshot, which is a peer's fork, must fall within the load.
            wait_until(lambda: report.done() or changes(server) != idle, "the load")
            if report.done() and not report.exception():
                raise BenchError("the load ended before a snapshot; raise --scale")
            while not report.done():
                server.send(["BGSAVE"])
                wait_until(lambda: not is_saving(server), "a snapshot")
            return float(report.result()["total"]["latency_us"][self.percentile])
