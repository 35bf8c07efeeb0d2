"""Measures recall@10 against queries for each CPU second, with inserts and memory.

Recall is against an exact scan of the vectors as they were before any quantisation.
The first run embeds WordNet's definitions, which takes a few minutes.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np  # type: ignore[import-not-found, unused-ignore]
from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]

from . import embeddings
from .embeddings import Vectors
from .markdown import print_table
from .measures import REDIS, TESSERA
from .nearest import Engine, K, USearch, search_index, vector_set
from .options import lineup_parser, positive, run_script, servers_of
from .pictures import save_svg

VECTORS, QUERIES = 50_000, 1000
EFS = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448)
GOAL = 0.95
# A curve ends where it passes this.
ENOUGH = 0.99

Start = Callable[[], AbstractContextManager[Engine]]


@dataclass(frozen=True)
class Result:
    inserts_per_second: float
    bytes_per_vector: float
    # Recall and queries for each CPU second, as ef rises.
    curve: list[tuple[float, float]]

    def speed_at_goal(self) -> float | None:
        """Between two points, the logarithm of the speed is taken as linear."""
        if self.curve[0][0] >= GOAL:
            return self.curve[0][1]
        for (low, fast), (high, slow) in pairwise(self.curve):
            if high >= GOAL:
                return float(fast * (slow / fast) ** ((GOAL - low) / (high - low)))
        return None


def engines(arguments: argparse.Namespace) -> Iterator[tuple[str, Start]]:
    servers = servers_of(arguments)
    tessera = [str(servers[TESSERA]), "--shards", str(arguments.shards)]
    for precision, quantisation in (("i8", "Q8"), ("f32", "NOQUANT")):
        yield f"Tessera VSIM {precision}", partial(vector_set, tessera, quantisation)
        yield (
            f"Redis VSIM {precision}",
            partial(vector_set, [str(servers[REDIS])], quantisation),
        )
        yield f"usearch {precision}", partial(in_process, precision)
    yield "Tessera FT.SEARCH f32", partial(search_index, tessera)
    many = [str(servers[TESSERA]), "--shards", "16"]
    yield "Tessera FT.SEARCH on 16 shards f32", partial(search_index, many)


def in_process(precision: str) -> AbstractContextManager[Engine]:
    return nullcontext(USearch(precision))


def measure(
    engine: Engine,
    vectors: Vectors,
    queries: Vectors,
    truth: list[set[int]],
    rounds: int,
) -> Result:
    memory, start = engine.memory(), engine.cpu_seconds()
    engine.insert(vectors)
    inserts = len(vectors) / (engine.cpu_seconds() - start)
    size = (engine.memory() - memory) / len(vectors)
    curve = []
    for ef in EFS:
        times = []
        for _ in range(rounds):
            start = engine.cpu_seconds()
            found = engine.search(queries, ef)
            times.append(engine.cpu_seconds() - start)
        hits = sum(
            len(best.intersection(rows))
            for best, rows in zip(truth, found, strict=True)
        )
        curve.append((hits / K / len(queries), len(queries) / float(np.median(times))))
        if curve[-1][0] >= ENOUGH:
            break
    return Result(inserts, size, curve)


def exactly_nearest(vectors: Vectors, queries: Vectors) -> list[set[int]]:
    batches = (
        queries[start : start + 50] @ vectors.T for start in range(0, len(queries), 50)
    )
    return [
        set(np.argpartition(row, -K)[-K:].tolist())
        for batch in batches
        for row in batch
    ]


def draw(results: dict[str, Result], title: str, path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
    colours: dict[str, str] = {}
    for name, result in results.items():
        engine, _, precision = name.rpartition(" ")
        colour = colours.setdefault(engine, f"C{len(colours)}")
        style = "o-" if precision == "f32" else "s--"
        axes.plot(*zip(*result.curve), style, color=colour, label=name, markersize=4)
    axes.axvline(GOAL, color="grey", linewidth=0.5)
    axes.set(
        title=title,
        xlabel=f"Recall@{K}",
        ylabel="Queries for each CPU second",
        yscale="log",
    )
    axes.legend()
    save_svg(figure, path)


def main() -> None:
    parser = lineup_parser(__doc__, rounds=3)
    parser.prog = "scripts/recall"
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        help="measure only the engines whose names contain one of these",
    )
    add(
        "--synthetic",
        type=positive,
        metavar="COUNT",
        help="use so many synthetic vectors",
    )
    add("--shards", type=positive, default=1, help="Tessera's shards (default: 1)")
    add("--picture", type=Path, help="draw the curves in this SVG file")
    arguments = parser.parse_args()
    chosen = {
        name: start
        for name, start in engines(arguments)
        if any(part in name for part in arguments.names or [""])
    }
    if not chosen:
        parser.error("no engine has such a name")

    count = max(K, round((arguments.synthetic or VECTORS) * arguments.scale))
    if arguments.synthetic:
        title, rows = (
            f"{count:,} synthetic vectors",
            embeddings.synthetic(count + QUERIES),
        )
    else:
        cache = Path(os.environ["TESSERA_TOOLS"], "recall")
        title, rows = f"{count:,} embeddings", embeddings.real(count + QUERIES, cache)
    vectors, queries = rows[:count], rows[count:]
    truth, results = exactly_nearest(vectors, queries), {}

    def row(name: str) -> list[str]:
        with chosen[name]() as engine:
            result = results[name] = measure(
                engine, vectors, queries, truth, arguments.rounds
            )
        print(
            name,
            *(f"{recall:.3f}:{speed:.0f}" for recall, speed in result.curve),
            file=sys.stderr,
        )
        figures = (
            result.speed_at_goal(),
            result.inserts_per_second,
            result.bytes_per_vector,
        )
        return [
            name,
            *("never" if figure is None else f"{figure:,.0f}" for figure in figures),
        ]

    header = [
        "Engine",
        f"Queries/CPU s at recall {GOAL}",
        "Inserts/CPU s",
        "Bytes/vector",
    ]
    print_table(title, header, map(row, chosen))
    if arguments.picture:
        draw(results, title, arguments.picture)


if __name__ == "__main__":
    run_script(main)
