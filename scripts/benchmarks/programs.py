"""Builds the programs that a script measures, and sees that a signal stops them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


def build(*options: str) -> None:
    subprocess.run(["cargo", "build", "--release", *options], cwd=ROOT, check=True)


def program(given: Path | None, name: str, kind: str = "package") -> Path:
    """The given program, or else a release build of a package or an example."""
    if given:
        return given.resolve(strict=True)
    build(f"--{kind}", name)
    return TARGET / ("release/examples" if kind == "example" else "release") / name


def exit_on_signals() -> None:
    """Leaving by an exception stops the servers on the way out."""
    for stop in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))


def doublings(most: int) -> list[int]:
    """1, 2, 4 and so on, ending with `most`."""
    return sorted({most, *(1 << power for power in range(most.bit_length()))})
