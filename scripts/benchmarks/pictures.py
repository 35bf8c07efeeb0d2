"""What the pictures in docs/ share. Needs matplotlib."""

from pathlib import Path
from typing import Any

from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]

AHEAD, BEHIND = "#3a78b5", "#d9822b"


def save_svg(figure: Any, path: Path) -> None:
    # Fixed ids and no date give the same file for the same figures.
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tessera"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
