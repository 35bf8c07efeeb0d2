"""Runs the trials of scripts/scaling that go by the clock, and sorts their spans by distance."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .servers import BenchError

CPUS = len(os.sched_getaffinity(0))
NEAR, FAR = "near", "far"
# In place of a count of shards: two servers of one shard that share nothing, each on its own CPU.
APART = 0


@dataclass(frozen=True)
class Span:
    """A short time of load. One thread has no distance, and so no placement."""

    rate: float
    # Beside the span of the first count of shards that was next to it in time.
    gain: float = 1
    # It is also absent if the probes before and after disagree.
    placement: str | None = None
    line_ns: float = 0
    streamed_ns: float = 0


def median_span(spans: Sequence[Span], placement: str | None = None) -> Span | None:
    """The medians of the spans that have this placement, or of all."""
    chosen = [span for span in spans if placement in (None, span.placement)]
    if not chosen:
        return None
    return Span(
        median_rate(chosen),
        median_gain(chosen),
        placement,
        statistics.median(span.line_ns for span in chosen),
        statistics.median(span.streamed_ns for span in chosen),
    )


def median_gain(spans: Sequence[Span]) -> float:
    return statistics.median(span.gain for span in spans)


def median_rate(spans: Sequence[Span]) -> float:
    return statistics.median(span.rate for span in spans)


@dataclass(frozen=True)
class Trials:
    program: Path
    keys: int
    connections: int
    pipeline: int
    rounds: int
    spans: int
    millis: int
    # A line takes at least this long between cores that are far apart.
    far_ns: float

    def command(self, shards: int, threads: int, workload: str) -> list[str]:
        options = (
            f"--shards {shards} --threads {threads} --workload {workload} --keys "
            f"{self.keys} --connections {self.connections} --pipeline {self.pipeline}"
        )
        return [str(self.program), *options.split()]

    def timed_command(self, shards: int, workload: str, flag: str) -> list[str]:
        plan = ["timed", f"--spans={self.spans}", f"--millis={self.millis}", flag]
        return self.command(shards, CPUS, workload) + plan

    def lock(self, shards: int) -> Any:
        command = self.timed_command(shards, "get", "--time-lock")
        return json.loads(subprocess.check_output(command))["lock"]

    def curve(self, counts: Sequence[int], workload: str) -> dict[int, list[Span]]:
        """The spans for each count of shards, which may be APART."""
        groups = []
        for shards in counts:
            command = self.timed_command(shards or 1, workload, "--alternate")
            cpus = sorted(os.sched_getaffinity(0))[:2]
            apart = [["taskset", "-c", str(cpu), *command] for cpu in cpus]
            groups.append(apart if shards == APART else [command])
        spans: dict[int, list[Span]] = {shards: [] for shards in counts}
        for _ in range(self.rounds):
            results = alternate(groups, self.spans)
            for shards, result in zip(counts, results, strict=True):
                spans[shards] += map(self.span_of, result, results[0])
        return spans

    def span_of(self, group: Sequence[Any], first: Sequence[Any]) -> Span:
        rate, ends = rate_of(group), group[0]["distances"]
        gain = rate / rate_of(first)
        seen = {FAR if end["line_ns"] >= self.far_ns else NEAR for end in ends if end}
        if len(seen) != 1:
            return Span(rate, gain)
        line, streamed = (
            statistics.mean(end[name] for end in ends)
            for name in ("line_ns", "streamed_ns")
        )
        return Span(rate, gain, seen.pop(), line, streamed)


def rate_of(group: Sequence[Any]) -> float:
    return sum(float(span["commands"] / span["seconds"]) for span in group)


def alternate(groups: Sequence[Sequence[list[str]]], spans: int) -> list[list[Any]]:
    """Runs the groups of trials by turns, so that noise hits all alike.

    Gives the figures by group, then by span, then by trial.
    """
    with ExitStack() as stack:
        started = [[Trial(stack, command) for command in group] for group in groups]
        for _ in range(spans):
            for group in started:
                for trial in group:
                    trial.process.send_signal(signal.SIGCONT)
                for trial in group:
                    trial.await_pause()
        return [list(zip(*map(Trial.spans, group), strict=True)) for group in started]


class Trial:
    """A process that stops itself before each span."""

    def __init__(self, stack: ExitStack, command: list[str]) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.output = Path(folder, "figures.json")
        with self.output.open("w") as output:
            self.process = subprocess.Popen(command, cwd=folder, stdout=output)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)
        self.await_pause()

    def await_pause(self) -> None:
        """Waits until it has stopped itself, or has ended well."""
        events = os.WSTOPPED | os.WEXITED | os.WNOWAIT
        state = os.waitid(os.P_PID, self.process.pid, events)
        if not (state and state.si_code == os.CLD_STOPPED) and self.process.wait() != 0:
            raise BenchError("a trial failed")

    def spans(self) -> Any:
        return json.loads(self.output.read_text())["spans"]
