"""The table of docs/performance.md: its order, its lines, and reading and updating the page."""

from .extended import GROUPS as EXTENDED
from .measures import TESSERA, Figures
from .programs import ROOT
from .rivals import CEILING
from .rows import GROUPS as BASIC
from .rows import Row
from .servers import BenchError

PAGE = ROOT / "docs/performance.md"
COLUMNS = ["Measure", "Ratio", "Tessera", "Best other", "Unit", "Flags"]
HEADER = f"| {' | '.join(COLUMNS)} |\n|---|--:|--:|---|---|---|"
GROUPS = BASIC | EXTENDED
ROWS = [row for rows in GROUPS.values() for row in rows]
# In the order of the table.
HEADINGS = {
    "cache": "Strings and connections",
    "size": "Many keys",
    "values": "Large values",
    "threads": "Two cores",
    "containers": "Without io_uring",
    "collections": "Collections and several keys",
    "streams": "Streams and pub/sub",
    "probabilistic": "Probabilistic types",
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


def heading_line(heading: str) -> str:
    return f"| **{heading}** |" + " |" * (len(COLUMNS) - 1)


def number(figure: float) -> str:
    return f"{figure:,.{1 if figure < 1000 else 0}f}"


def row_line(row: Row, figures: Figures) -> str:
    """Tessera's figure beside the best of the others, and in bold where it is worse."""
    unit, own = row.measure.unit, figures[TESSERA]
    is_speed = unit.startswith("/")
    others = [name for name in figures if name not in (TESSERA, CEILING)]
    rival = (max if is_speed else min)(others, key=lambda name: figures[name])
    best = figures[rival]
    if unit == "%":
        # A percentage of extra memory can be zero.
        ratio = "-"
    elif best <= 0:
        raise BenchError(f"{rival}'s figure is too small to measure; raise --scale")
    else:
        ratio = f"{own / best:.2f}×" if own / best >= 0.005 else "<0.01×"
    title = row.title
    if CEILING in figures:
        title += f" ({CEILING}: {figures[CEILING] / best:.2f}×)"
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


def read_page() -> dict[str, dict[str, str]]:
    """The cells of each of the page's rows, by its title and their columns."""
    titles = {row.title for row in ROWS}
    return {
        title_of(line): dict(zip(COLUMNS, line.strip("| ").split(" | "), strict=True))
        for line in PAGE.read_text().splitlines()
        if title_of(line) in titles
    }


def replace_in_page(row: Row, line: str) -> None:
    lines = PAGE.read_text().splitlines()
    places = [place for place, old in enumerate(lines) if title_of(old) == row.title]
    if len(places) != 1:
        raise BenchError(f"{PAGE.name} has {len(places)} rows with this title, not one")
    lines[places[0]] = line
    PAGE.write_text("\n".join([*lines, ""]))
