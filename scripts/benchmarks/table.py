"""The table of docs/performance.md: its order, its lines, and reading and updating the page."""

from .extended import GROUPS as EXTENDED
from .measures import TESSERA, Figures
from .programs import ROOT
from .redis_types import GROUPS as REDIS_TYPES
from .rivals import CEILING, CLIENT
from .rows import GROUPS as BASIC
from .rows import Row
from .servers import BenchError
from .unconfigured import GROUPS as UNCONFIGURED

PAGE = ROOT / "docs/performance.md"
COLUMNS = ["Measure", "Ratio", "Tessera", "Best other", "Unit", "Flags"]
HEADER = f"| {' | '.join(COLUMNS)} |\n|---|--:|--:|---|---|---|"
SUITES = {"basic": UNCONFIGURED | BASIC | REDIS_TYPES, "extended": EXTENDED}
GROUPS = SUITES["basic"] | SUITES["extended"]
ROWS = [row for rows in GROUPS.values() for row in rows]
# In the order of the table.
HEADINGS = {
    "no-flags": "No flags, on cores that the client shares",
    "cache": "Strings and connections",
    "size": "Many keys",
    "values": "Large values",
    "containers": "Without io_uring",
    "collections": "Collections and several keys",
    "streams": "Streams and pub/sub",
    "probabilistic": "Probabilistic types",
    "json": "JSON",
    "time-series": "Time series",
    "arrays": "Arrays",
    "scripts": "Scripts",
    "defaults": "valkey-benchmark's own tests, pipeline 16",
    "latency": "Latency",
    "eviction": "Eviction",
    "persistence": "Persistence",
    "replication": "Replication",
    "large-keys": "Large keys",
    "cluster": "Cluster mode",
    "failover": "Failover",
    "diagnosis": "Statistics",
    "loadgen": "The load generator",
}
assert HEADINGS.keys() == GROUPS.keys()
# The page knows a row by its title.
assert len({row.title for row in ROWS}) == len(ROWS)


def heading_line(heading: str) -> str:
    return f"| **{heading}** |" + " |" * (len(COLUMNS) - 1)


def number(figure: float) -> str:
    return f"{figure:,.{1 if figure < 1000 else 0}f}"


def row_line(row: Row, figures: Figures) -> str:
    """Tessera's figure beside the best of the others, and in bold where it is worse."""
    unit, own = row.measure.unit, figures[TESSERA]
    is_speed = unit.startswith("/")
    others = [name for name in figures if name not in (TESSERA, CEILING, CLIENT)]
    rival = (max if is_speed else min)(others, key=lambda name: figures[name])
    best = figures[rival]
    if unit == "%":
        # A percentage of extra memory can be zero.
        ratio = "-"
    elif best <= 0:
        raise BenchError(f"{rival}'s figure is too small to measure; raise --scale")
    else:
        ratio = f"{own / best:.2f}×" if own / best >= 0.005 else "<0.01×"
    notes = [f"{CLIENT}: {figures[CLIENT]:.0%}"] if CLIENT in figures else []
    if CEILING in figures:
        notes.append(f"{CEILING}: {figures[CEILING] / best:.2f}×")
    title = f"{row.title} ({', '.join(notes)})" if notes else row.title
    is_worse = own < best if is_speed else own > best
    cells = [
        title,
        ratio,
        f"**{number(own)}**" if is_worse else number(own),
        f"{number(best)} ({rival})",
        unit,
        f"`{' '.join(row.flags)}`" if row.flags else "none",
    ]
    return f"| {' | '.join(cells)} |"


def title_of(line: str) -> str:
    return line.removeprefix("| ").partition(" |")[0].partition(" (")[0]


def split_page() -> tuple[str, dict[str, str], str]:
    """The text before the table's rows, the rows by their titles, and the text after."""
    before, header, rest = PAGE.read_text().partition(f"{HEADER}\n")
    if not header:
        raise BenchError(f"{PAGE.name} has no table with these columns")
    body, gap, after = rest.partition("\n\n")
    lines = (line for line in body.splitlines() if not line.startswith("| **"))
    return before + header, {title_of(line): line for line in lines}, gap + after


def read_page() -> dict[str, dict[str, str]]:
    """The cells of each of the page's rows, by its title and their columns."""
    return {
        title: dict(zip(COLUMNS, line.strip("| ").split(" | "), strict=True))
        for title, line in split_page()[1].items()
    }


def put_in_page(row: Row, line: str) -> list[str]:
    """Rewrites the table with this line, and gives the titles of the rows that it has dropped."""
    before, lines, after = split_page()
    lines[row.title] = line
    table = []
    for group, heading in HEADINGS.items():
        if known := [
            lines.pop(each.title) for each in GROUPS[group] if each.title in lines
        ]:
            table += [heading_line(heading), *known]
    PAGE.write_text(before + "\n".join(table) + after)
    return list(lines)
