"""The kinds of figure, and how each is taken."""

import csv
import json
import math
import resource
import shlex
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from .servers import (
    HOST,
    LOAD_TIMEOUT,
    TIMEOUT,
    BenchError,
    Server,
    on_core,
    read_reply,
    running,
)

TESSERA, REDIS, VALKEY = "Tessera", "Redis 8.8", "Valkey 9.1"
# The modules that Redis can be given.
JSON, TIME_SERIES = "json", "timeseries"
VALUE = "x" * 32
# Allocators hand freed pages back to the kernel over about ten seconds.
SETTLE_SECONDS = 12

Figures = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Lineup:
    """The servers that a run compares, and how much it asks of them."""

    servers: Mapping[str, Path]
    rounds: int
    scale: float
    # Whether `start` leaves the servers their default save points.
    save_points: bool = False
    redis_flags: Sequence[str] = ()

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def command(self, name: str, core: int | None) -> list[str]:
        """On one core or on all. Tessera has a shard for each by itself."""
        return [*([] if core is None else on_core(core)), str(self.servers[name])]

    @contextmanager
    def start(
        self,
        names: Sequence[str],
        pinned: bool,
        flags: Sequence[str] = (),
        common: Sequence[str] = (),
    ) -> Iterator[dict[str, Server]]:
        """Fresh servers. Only Tessera is given `flags`, and all are given `common`."""
        with ExitStack() as stack:
            started = {}
            for name in names:
                command = self.command(name, 0 if pinned else None)
                command += [*common, *(flags if name == TESSERA else [])]
                command += self.redis_flags if name == REDIS else []
                with blaming(name):
                    started[name] = stack.enter_context(
                        running(command, save_points=self.save_points)
                    )
            yield started

    def medians(self, trials: Mapping[str, Callable[[], float]]) -> Figures:
        """Runs the trials in rounds, each of which starts with a different one."""
        names = list(trials)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(self.rounds):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                with blaming(name):
                    samples[name].append(trials[name]())
        return {name: statistics.median(samples[name]) for name in names}


@dataclass(frozen=True, kw_only=True)
class Rig(Lineup):
    """A lineup, with the programs that load it."""

    loadgen: Path
    valkey_benchmark: Path
    # Gives the server of canned replies, which is built only if a row needs it.
    ceiling: Callable[[], Path]
    # Files that several rows use.
    scratch: Path
    modules: Mapping[str, Path]


class Measure(Protocol):
    @property
    def unit(self) -> str:
        """It starts with a slash for a speed. Any other figure is a cost."""

    def take(self, rig: Rig) -> Figures: ...


@dataclass(frozen=True)
class WithSavePoints:
    """A measure whose servers are given nothing but an address."""

    measure: Measure

    @property
    def unit(self) -> str:
        return self.measure.unit

    def take(self, rig: Rig) -> Figures:
        return self.measure.take(replace(rig, save_points=True))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (BenchError, OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"{name}: {error}") from error


class Filling(Protocol):
    @property
    def count(self) -> int:
        """How many items it stores at the full scale."""

    def into(self, server: Server, rig: Rig) -> None: ...


@dataclass(frozen=True)
class Fill:
    """Commands that are sent for each `n` below `count`.

    `{n}` takes a format, `{small}` is `n` modulo 1000, and `{value}` has 32 bytes.
    """

    commands: Sequence[str]
    count: int

    def into(self, server: Server, rig: Rig) -> None:
        server.send(
            command.format(n=n, small=n % 1000, value=VALUE)
            for n in range(rig.scaled(self.count))
            for command in self.commands
        )


@dataclass(frozen=True)
class Preload:
    """16-byte keys with values of one size, which the load generator writes."""

    count: int
    value_size: int = len(VALUE)

    def into(self, server: Server, rig: Rig) -> None:
        options = f"--preload --mix get --pipeline 64 --value-size {self.value_size}"
        Loadgen(options, 1, self.count).run(server, rig, pinned=False)
        server.check_keys(rig.scaled(self.count))


@dataclass(frozen=True)
class Work:
    """What a client says that it finished."""

    count: int
    seconds: float


def run_client(command: Sequence[str], pinned: bool) -> str:
    """The clients fail on an error reply, so errors cannot pass as speed."""
    done = subprocess.run(
        [*(on_core(1) if pinned else []), *command],
        capture_output=True,
        text=True,
        timeout=LOAD_TIMEOUT,
        check=False,
    )
    if done.returncode != 0:
        raise BenchError(done.stderr.strip() or f"{command[0]} failed")
    return done.stdout


@dataclass(frozen=True)
class ValkeyBenchmark:
    """One command from valkey-benchmark."""

    command: str
    requests: int
    pipeline: int = 16
    keys: int = 1_000_000
    value_size: int = len(VALUE)
    connections: int = 50

    def selection(self) -> str:
        return f"-- {self.command}"

    def run(self, server: Server, rig: Rig, pinned: bool) -> Work:
        # Whole pipelines on every connection make the count exact.
        flight = self.connections * self.pipeline
        requests = max(1, rig.scaled(self.requests) // flight) * flight
        options = (
            f"-h {HOST} -p {server.port} -c {self.connections} -d {self.value_size} "
            f"-P {self.pipeline} -n {requests} -r {rig.scaled(self.keys)} --csv {self.selection()}"
        )
        output = run_client([str(rig.valkey_benchmark), *options.split()], pinned)
        result = next(csv.DictReader(output.splitlines()))
        return Work(requests, requests / float(result["rps"]))


@dataclass(frozen=True)
class Loadgen:
    """A run of tessera-loadgen. It counts delivered messages, or else operations."""

    options: str
    requests: int
    keys: int = 1_000_000

    def run(self, server: Server, rig: Rig, pinned: bool) -> Work:
        report = self.report(server, rig, pinned)
        messages = report["messages"]
        count = messages["delivered"] if messages else report["operations"]
        return Work(count, report["seconds"])

    def report(self, server: Server, rig: Rig, pinned: bool) -> Any:
        return json.loads(run_client(self.command(server, rig), pinned))

    def command(self, server: Server, rig: Rig) -> list[str]:
        options = (
            f"--host {HOST} --port {server.port} --requests {rig.scaled(self.requests)} "
            f"--keys {rig.scaled(self.keys)} --quiet --json - --allow-missed-rate "
            f"{self.options}"
        )
        return [str(rig.loadgen), *shlex.split(options)]


@dataclass(frozen=True)
class TimedLoadgen:
    """A run of tessera-loadgen that ends by the clock."""

    options: str
    keys: int

    def report(self, server: Server, rig: Rig, seconds: float, warm_up: float) -> Any:
        times = f"--duration {math.ceil(seconds * 1000)}ms --warmup {round(warm_up * 1000)}ms"
        load = Loadgen(f"{self.options} {times}", 10**12, self.keys)
        return load.report(server, rig, pinned=False)


@dataclass(frozen=True)
class BullMq:
    """Empty jobs that one Node.js process adds, runs and removes."""

    jobs: int

    def run(self, server: Server, rig: Rig, pinned: bool) -> Work:
        jobs = rig.scaled(self.jobs)
        program = Path(__file__).with_name("bullmq.cjs")
        command = ["env", f"NODE_PATH={node_modules()}", "node", str(program)]
        seconds = run_client([*command, HOST, str(server.port), str(jobs)], pinned)
        return Work(jobs, float(seconds))


@cache
def node_modules() -> str:
    installer = Path(__file__).parent.with_name("install-node-clients")
    return run_client([str(installer)], pinned=False).strip()


@dataclass(frozen=True)
class Speed:
    """Work for each second of server CPU, or of the wall clock."""

    load: ValkeyBenchmark | Loadgen | BullMq
    fill: Filling | None = None
    wall_clock: bool = False
    # Whether the fill covers every key that the load reads.
    all_hits: bool = False
    tessera_flags: Sequence[str] = ()
    common_flags: Sequence[str] = ()

    @property
    def unit(self) -> str:
        return "/s" if self.wall_clock else "/CPU s"

    def take(self, rig: Rig) -> Figures:
        pinned = not self.wall_clock
        with rig.start(
            list(rig.servers), pinned, self.tessera_flags, self.common_flags
        ) as servers:
            return self.compare(servers, rig)

    def compare(self, servers: Mapping[str, Server], rig: Rig) -> Figures:
        return rig.medians(self.trials(servers, rig))

    def trials(
        self, servers: Mapping[str, Server], rig: Rig
    ) -> dict[str, Callable[[], float]]:
        """Fills the servers first."""
        for name, server in servers.items():
            if self.fill:
                with blaming(name):
                    self.fill.into(server, rig)
        return {name: partial(self.trial, servers[name], rig) for name in servers}

    def trial(self, server: Server, rig: Rig) -> float:
        before = server.cpu_seconds()
        work = self.load.run(server, rig, pinned=not self.wall_clock)
        cpu = server.cpu_seconds() - before
        return self.rate(server, work, work.seconds if self.wall_clock else cpu)

    def rate(self, server: Server, work: Work, seconds: float) -> float:
        if self.all_hits and (misses := server.misses()):
            raise BenchError(f"{misses} reads missed keys that were loaded")
        if work.seconds <= 0:
            raise BenchError("the run was too short to time; raise --scale")
        return work.count / seconds


@dataclass(frozen=True)
class AgainstUntimed(Speed):
    """Tessera's defaults, beside a Tessera that times no single command."""

    def take(self, rig: Rig) -> Figures:
        off = ["--latency-tracking", "no", "--slowlog-log-slower-than", "-1"]
        with (
            rig.start([TESSERA], True) as usual,
            rig.start([TESSERA], True, off) as untimed,
        ):
            return self.compare(usual | {"untimed": untimed[TESSERA]}, rig)


@dataclass(frozen=True)
class Memory:
    """The growth of a fresh server's resident memory, for each item of a fill."""

    fill: Filling
    # RedisBloom's bytes, for a type that the peers lack without that module.
    redisbloom: int | None = None
    unit = "B"

    def take(self, rig: Rig) -> Figures:
        names = [TESSERA] if self.redisbloom else list(rig.servers)
        with rig.start(names, pinned=True) as servers:
            time.sleep(min(rig.scale, 1))
            before = {name: servers[name].resident_bytes() for name in names}
            for name in names:
                with blaming(name):
                    self.fill.into(servers[name], rig)
            time.sleep(SETTLE_SECONDS * min(rig.scale, 1))
            items = rig.scaled(self.fill.count)
            figures = {
                name: (servers[name].resident_bytes() - before[name]) / items
                for name in names
            }
        return figures | ({"RedisBloom": self.redisbloom} if self.redisbloom else {})


@dataclass(frozen=True)
class IdleConnections:
    """The growth of resident memory for each connection that has had one reply."""

    count: int
    unit = "B"

    def take(self, rig: Rig) -> Figures:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with rig.start(list(rig.servers), pinned=True) as servers:
            figures = {}
            for name, server in servers.items():
                with blaming(name):
                    figures[name] = self.trial(server, rig)
            return figures

    def trial(self, server: Server, rig: Rig) -> float:
        count = rig.scaled(self.count)
        server.send([f"CONFIG SET maxclients {count + 1}"])
        time.sleep(min(rig.scale, 1))
        before = server.resident_bytes()
        with ExitStack() as stack:
            for _ in range(count):
                connection = socket.create_connection((HOST, server.port), TIMEOUT)
                stack.enter_context(connection).sendall(f"ECHO {VALUE}\r\n".encode())
                with connection.makefile("rb") as replies:
                    read_reply(replies)
            time.sleep(SETTLE_SECONDS * min(rig.scale, 1))
            return (server.resident_bytes() - before) / count


@dataclass(frozen=True)
class ClientCpu:
    """Each client's own CPU for a request, under the same load on Valkey."""

    ours: Loadgen
    theirs: ValkeyBenchmark
    fill: Fill
    unit = "ns"

    def take(self, rig: Rig) -> Figures:
        with rig.start([VALKEY], pinned=True) as servers:
            self.fill.into(servers[VALKEY], rig)
            trial = partial(self.trial, servers[VALKEY], rig)
            return rig.medians(
                {
                    TESSERA: partial(trial, self.ours),
                    "valkey-benchmark": partial(trial, self.theirs),
                }
            )

    @staticmethod
    def trial(server: Server, rig: Rig, load: Loadgen | ValkeyBenchmark) -> float:
        before = children_cpu_seconds()
        work = load.run(server, rig, pinned=True)
        return (children_cpu_seconds() - before) / work.count * 1e9


def children_cpu_seconds() -> float:
    """Only children that have ended count, so a running server does not."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
