"""Draws a picture for each measure, with a heat map for each type. Needs matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import colors, patches, pyplot  # type: ignore[import-not-found, unused-ignore]

from ..pictures import AHEAD, BEHIND, save_svg
from .grid import NAMED, UNNAMED, place
from .results import MEMORY, PAGE, READ, Cells, loses, picture_name, ratio
from .shapes import SHORT_KEY, Element, Shape
from .value_types import TYPES

# The colours deepen up to this factor either way, and so far that black stays legible on them.
FULL, DEPTH = 2, 0.75
BANDS = [["string"], ["hash", "timed-hash"], ["set", "zset"], ["list", "stream"]]
# In inches.
CELL_WIDTH, CELL_HEIGHT = 0.46, 0.2
# In cells.
LABELS_WIDTH, HEADING_HEIGHT = 3.8, 4.5


@dataclass(frozen=True)
class HeatMap:
    title: str
    rows: list[str]
    columns: list[str]
    # By row and column.
    shapes: dict[tuple[int, int], Shape]


def row_label(shape: Shape) -> str:
    notes = [
        *([f"{shape.count:,} in a key"] if shape.type != "string" else []),
        *([f"one of {shape.keys:,} keys"] if shape.keys else []),
        *([f"{shape.key_size}-byte key"] if shape.key_size != SHORT_KEY else []),
        *(["with a TTL"] if shape.has_ttl else []),
    ]
    return ", ".join(notes) or f"{SHORT_KEY}-byte key"


def column_label(element: Element) -> str:
    return f"{element.size}\n{'B' if element.is_text else 'digits'}"


def map_of_type(name: str, measure: str) -> HeatMap:
    value_type = TYPES[name]
    shapes = [shape for shape in UNNAMED if shape.type == name]
    rows = {place(shape): row_label(shape) for shape in shapes}
    columns = sorted({shape.elements[0] for shape in shapes})
    command = value_type.read_title if measure == READ else value_type.write_title
    return HeatMap(
        value_type.title if measure == MEMORY else f"{value_type.title}: {command}",
        list(rows.values()),
        list(map(column_label, columns)),
        {
            (list(rows).index(place(shape)), columns.index(shape.elements[0])): shape
            for shape in shapes
        },
    )


def map_of_named() -> HeatMap:
    shapes = {(0, column): shape for column, shape in enumerate(NAMED)}
    return HeatMap("Named shapes", [""], [shape.label for shape in NAMED], shapes)


class Sheet:
    """Bands of heat maps, on axes whose unit is a cell."""

    def __init__(self, measure: str, cells: Cells) -> None:
        self.measure, self.cells = measure, cells
        self.figure = pyplot.figure()
        self.axes: Any = self.figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self.palette = colors.LinearSegmentedColormap.from_list(
            "", [BEHIND, "#f4f4f4", AHEAD]
        )
        self.width, self.height = 0.0, 1.5

    def colour(self, factor: float) -> Any:
        lead = math.log(factor, FULL) * (-1 if self.measure == MEMORY else 1)
        return self.palette((max(-1.0, min(1.0, lead)) * DEPTH + 1) / 2)

    def write(self, x: float, y: float, words: str, **style: Any) -> None:
        self.axes.text(
            x, y, words, **{"ha": "center", "va": "center", "size": 8} | style
        )

    def add_band(self, maps: Sequence[HeatMap]) -> None:
        left, top = 0.0, self.height + HEADING_HEIGHT
        for heat_map in maps:
            self.add(heat_map, left + LABELS_WIDTH, top)
            left += LABELS_WIDTH + len(heat_map.columns)
        self.width = max(self.width, left)
        self.height = top + max(len(heat_map.rows) for heat_map in maps)

    def add(self, heat_map: HeatMap, left: float, top: float) -> None:
        self.write(left, top - 2.5, heat_map.title, ha="left", size=11, weight="bold")
        for column, label in enumerate(heat_map.columns):
            self.write(left + column + 0.5, top - 0.9, label, size=7.5)
        middles = [top + row + 0.5 for row in range(len(heat_map.rows))]
        for y, label in zip(middles, heat_map.rows, strict=True):
            self.write(left - 0.15, y, label, ha="right")
        right = left + len(heat_map.columns)
        self.axes.hlines(middles, left, right, "#e4e4e4", linewidth=0.5, zorder=0)
        for (row, column), shape in heat_map.shapes.items():
            if shape in self.cells:
                self.add_cell(
                    left + column, top + row, ratio(self.measure, self.cells[shape])
                )

    def add_cell(self, x: float, y: float, factor: float) -> None:
        self.axes.add_artist(
            patches.Rectangle((x, y), 1, 1, fc=self.colour(factor), ec="white")
        )
        weight = "bold" if loses(self.measure, factor) else "normal"
        self.write(x + 0.5, y + 0.55, f"{factor:.2f}", weight=weight)

    def save(self, caption: str) -> None:
        self.write(LABELS_WIDTH, 1.2, caption, ha="left", size=10)
        right, bottom = self.width + 0.5, self.height + 1
        self.axes.set(xlim=(0, right), ylim=(bottom, 0))
        self.figure.set_size_inches(right * CELL_WIDTH, bottom * CELL_HEIGHT)
        save_svg(self.figure, PAGE.with_name(picture_name(self.measure)))


def draw(measure: str, cells: Cells) -> None:
    sheet = Sheet(measure, cells)
    sheet.add_band([map_of_named()])
    for names in BANDS:
        sheet.add_band([map_of_type(name, measure) for name in names])
    subject = "Resident memory" if measure == MEMORY else "Speed at pipeline 16"
    sheet.save(
        f"{subject}, relative to the better of Redis 8.8 and Valkey 9.1. "
        "Blue is ahead and orange is behind. A cell that loses is in bold."
    )
