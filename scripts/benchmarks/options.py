"""The options that the scripts which measure over sockets share, and the rig that they make."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from .measures import REDIS, TESSERA, VALKEY, Rig
from .programs import ROOT, exit_on_signals, program
from .servers import BenchError


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def factor(text: str) -> float:
    if not 0 < (number := float(text)) <= 100:
        raise argparse.ArgumentTypeError("it must be above 0 and at most 100")
    return number


def lineup_parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--rounds",
        type=positive,
        default=rounds,
        help=f"rounds of each timed figure (default: {rounds})",
    )
    add(
        "--scale",
        type=factor,
        default=1,
        help="factor on keys and on a trial's length (default: 1)",
    )
    add(
        "--server",
        type=Path,
        help="measure this program instead of building the server",
    )
    return parser


def rig_parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = lineup_parser(description, rounds)
    parser.add_argument(
        "--loadgen",
        type=Path,
        help="use this program instead of building the load generator",
    )
    parser.set_defaults(ceiling=None, modules={})
    return parser


def servers_of(arguments: argparse.Namespace) -> dict[str, Path]:
    installed = subprocess.check_output([ROOT / "scripts/install-peers"], text=True)
    peers = Path(installed.strip()).resolve()
    return {
        TESSERA: program(arguments.server, "tessera-server"),
        REDIS: peers / "redis/bin/redis-server",
        VALKEY: peers / "valkey/bin/valkey-server",
    }


@contextmanager
def rig_of(arguments: argparse.Namespace) -> Iterator[Rig]:
    servers = servers_of(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        yield Rig(
            servers=servers,
            loadgen=program(arguments.loadgen, "tessera-loadgen"),
            valkey_benchmark=servers[VALKEY].with_name("valkey-benchmark"),
            ceiling=partial(program, arguments.ceiling, "ceiling", "example"),
            rounds=arguments.rounds,
            scale=arguments.scale,
            scratch=Path(scratch),
            modules=arguments.modules,
        )


def run_script(main: Callable[[], int | None]) -> None:
    exit_on_signals()
    try:
        sys.exit(main())
    except (BenchError, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"{Path(sys.argv[0]).name}: {failure}")
