"""The sweep's figures: their ratios, their file, and their summary on the page."""

import csv
from collections.abc import Callable, Mapping
from statistics import geometric_mean

from ..markdown import line, rule
from ..measures import REDIS, TESSERA, VALKEY, Figures
from ..programs import ROOT
from ..servers import BenchError
from ..table import number
from .grid import NAMED, SHAPES
from .shapes import Shape
from .value_types import TYPES

PAGE = ROOT / "docs/sweep.md"
FILE = PAGE.with_suffix(".tsv")
BEGIN, END = "<!-- scripts/sweep --update writes from here -->\n", "<!-- to here -->\n"

MEMORY, READ, WRITE = "memory", "read", "write"
TITLES = {MEMORY: "Memory", READ: "Main read", WRITE: "Main write"}
UNITS = {MEMORY: "B a key", READ: "/CPU s", WRITE: "/CPU s"}
SERVERS = [TESSERA, REDIS, VALKEY]
# The mean is over elements of up to this size.
SMALL = 256

Cells = dict[Shape, Figures]
# By measure.
Results = dict[str, Cells]
# For each shape, what gives its figures by measure.
Plan = Mapping[Shape, Callable[[], Mapping[str, Figures]]]


def best_peer(measure: str, figures: Figures) -> str:
    return (min if measure == MEMORY else max)(
        [REDIS, VALKEY], key=lambda name: figures[name]
    )


def ratio(measure: str, figures: Figures) -> float:
    return figures[TESSERA] / figures[best_peer(measure, figures)]


def loses(measure: str, factor: float) -> bool:
    """As the ratio is printed."""
    return round(factor, 2) > 1 if measure == MEMORY else round(factor, 2) < 1


def worst_first(measure: str, cells: Cells) -> list[Shape]:
    return sorted(
        cells, key=lambda shape: ratio(measure, cells[shape]), reverse=measure == MEMORY
    )


def losers(measure: str, cells: Cells) -> list[Shape]:
    ranked = worst_first(measure, cells)
    return [shape for shape in ranked if loses(measure, ratio(measure, cells[shape]))]


def ratio_text(measure: str, figures: Figures) -> str:
    factor = ratio(measure, figures)
    return f"**{factor:.2f}×**" if loses(measure, factor) else f"{factor:.2f}×"


CELL_COLUMNS = ["Cell", "Measure", "Ratio", "Tessera", "Better peer", "Unit"]


def cell_row(measure: str, shape: Shape, figures: Figures) -> list[str]:
    peer = best_peer(measure, figures)
    own, theirs = number(figures[TESSERA]), f"{number(figures[peer])} ({peer})"
    return [
        shape.name,
        measure,
        ratio_text(measure, figures),
        own,
        theirs,
        UNITS[measure],
    ]


def small_mean(measure: str, cells: Cells) -> str:
    small = [
        shape for shape in cells if shape not in NAMED and shape.element_size <= SMALL
    ]
    if not small:
        return "-"
    return f"{geometric_mean(ratio(measure, cells[shape]) for shape in small):.2f}×"


SUMMARY_COLUMNS = [
    "Measure",
    f"Geometric mean, up to {SMALL} B",
    "Worst cell",
    "Cells that lose",
]


def summary_row(title: str, measure: str, cells: Cells) -> list[str]:
    worst = worst_first(measure, cells)[0]
    return [
        title,
        small_mean(measure, cells),
        f"{ratio_text(measure, cells[worst])} (`{worst.name}`)",
        f"{len(losers(measure, cells))} of {len(cells)}",
    ]


def summary_rows(results: Results) -> list[list[str]]:
    """For each measure, all its cells, and then those of each type."""
    rows = []
    for measure, cells in results.items():
        if cells:
            rows.append(summary_row(f"**{TITLES[measure]}**", measure, cells))
        for name, value_type in TYPES.items():
            if own := {shape: cells[shape] for shape in cells if shape.type == name}:
                rows.append(summary_row(value_type.title, measure, own))
    return rows


def named_rows(results: Results) -> list[list[str]]:
    return [
        [
            title,
            *(
                number(results[MEMORY][shape][name])
                if shape in results[MEMORY]
                else "-"
                for name in SERVERS
            ),
            *(
                ratio_text(measure, cells[shape]) if shape in cells else "-"
                for measure, cells in results.items()
            ),
        ]
        for shape, title in NAMED.items()
    ]


def picture_name(measure: str) -> str:
    return f"{PAGE.stem}-{measure}.svg"


def load() -> Results:
    """The stored figures of the shapes that are still swept."""
    results: Results = {measure: {} for measure in TITLES}
    if FILE.exists():
        for row in csv.DictReader(FILE.read_text().splitlines(), delimiter="\t"):
            if shape := SHAPES.get(row["cell"]):
                results[row["measure"]][shape] = {
                    name: float(row[name]) for name in SERVERS
                }
    return results


def store(measured: Mapping[str, Cells]) -> None:
    """Replaces these figures in the file, and the page's summary of the whole file."""
    results = {
        measure: cells | measured.get(measure, {}) for measure, cells in load().items()
    }
    rows = [["measure", "cell", *SERVERS]]
    for measure, cells in results.items():
        digits = 2 if measure == MEMORY else 0
        rows += [
            [
                measure,
                name,
                *(f"{cells[shape][server]:.{digits}f}" for server in SERVERS),
            ]
            for name, shape in SHAPES.items()
            if shape in cells
        ]
    FILE.write_text("".join("\t".join(row) + "\n" for row in rows))
    put_in_page(load())


def put_in_page(results: Results) -> None:
    before, begin, rest = PAGE.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{PAGE.name} lacks the marks around its figures")
    named_columns = ["Shape", *(f"{name}, B" for name in SERVERS), *TITLES.values()]
    blocks = [
        table(SUMMARY_COLUMNS, summary_rows(results)),
        table(named_columns, named_rows(results)),
        *(
            f"![{TITLES[measure]}: the ratio of every cell, as a heat map]({picture_name(measure)})"
            for measure, cells in results.items()
            if cells
        ),
    ]
    PAGE.write_text(before + begin + "\n" + "\n\n".join(blocks) + "\n\n" + end + after)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join([line(header), rule(header), *map(line, rows)])
