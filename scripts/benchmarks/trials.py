"""Runs the trials of scripts/scaling that go by the clock, and sorts their spans by distance."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

CPUS = len(os.sched_getaffinity(0))
NEAR, FAR = "near", "far"


@dataclass(frozen=True)
class Span:
    """A short time of load. One thread has no distance, and so no placement."""

    rate: float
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
        statistics.median(span.rate for span in chosen),
        placement,
        statistics.median(span.line_ns for span in chosen),
        statistics.median(span.streamed_ns for span in chosen),
    )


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

    def timed(self, shards: int, workload: str, *flags: str) -> Any:
        plan = ["timed", f"--spans={self.spans}", f"--millis={self.millis}", *flags]
        command = self.command(shards, CPUS, workload) + plan
        with tempfile.TemporaryDirectory() as folder:
            return json.loads(subprocess.check_output(command, cwd=folder))

    def spans_of(self, figures: Any) -> list[Span]:
        spans = []
        for span, ends in zip(
            figures["spans"], pairwise(figures["distances"]), strict=True
        ):
            rate = span["commands"] / span["seconds"]
            seen = {
                FAR if end["line_ns"] >= self.far_ns else NEAR for end in ends if end
            }
            if len(seen) == 1:
                line, streamed = (
                    statistics.mean(end[name] for end in ends)
                    for name in ("line_ns", "streamed_ns")
                )
                spans.append(Span(rate, seen.pop(), line, streamed))
            else:
                spans.append(Span(rate))
        return spans

    def curve(self, counts: Sequence[int], workload: str) -> dict[int, list[Span]]:
        """The spans for each count of shards. The counts take turns, so that drift hits all alike."""
        spans: dict[int, list[Span]] = {shards: [] for shards in counts}
        for _ in range(self.rounds):
            for shards in spans:
                spans[shards] += self.spans_of(self.timed(shards, workload))
        return spans
