"""What a command costs by counts that do not depend on the machine, and a model of speed from them."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .servers import BenchError
from .trials import Span, Trials

BOUNDARY = "tessera_count_boundary"
# So many commands are counted, after as many to warm up, in at least so many turns of each core.
COMMANDS, MIN_ROUNDS = 100_000, 8


@dataclass(frozen=True)
class Counts:
    """For each command. lines.c tells the two kinds of line apart."""

    shards: int
    instructions: float
    messages: float
    scattered_lines: float
    streamed_lines: float

    def speed_up(self, alone: "Counts", rate_alone: float, distance: Span) -> float:
        """Instructions take as long as on one shard, and each line that changes cores adds its time."""
        nanos_alone = 1e9 / rate_alone
        nanos = (
            nanos_alone * self.instructions / alone.instructions
            + self.scattered_lines * distance.line_ns
            + self.streamed_lines * distance.streamed_ns
        )
        return self.shards * nanos_alone / nanos


def valgrind_says(*query: str) -> list[str]:
    return subprocess.check_output(
        ["pkg-config", *query, "valgrind"], text=True
    ).split()


def build_line_counter(folder: Path) -> None:
    """Valgrind finds a tool by its name and platform, in the folder that VALGRIND_LIB names."""
    arch, system, platform, address = (
        valgrind_says(f"--variable={name}")[0]
        for name in ("arch", "os", "platform", "valt_load_address")
    )
    options = (
        f"-O2 -Wall -DVGA_{arch} -DVGO_{system} -DVGP_{arch}_{system} "
        f"-DVGPV_{arch}_{system}_vanilla -fno-builtin -fno-stack-protector -fno-pie "
        f"-static -nodefaultlibs -nostartfiles -u _start -Wl,-Ttext-segment={address}"
    )
    source, tool = Path(__file__).with_name("lines.c"), folder / f"lines-{platform}"
    libraries = [*valgrind_says("--cflags", "--libs"), f"-lgcc-sup-{platform}"]
    subprocess.run(["cc", *options.split(), "-o", tool, source, *libraries], check=True)
    preload, prefix = (
        f"vgpreload_core-{platform}.so",
        valgrind_says("--variable=prefix")[0],
    )
    (folder / preload).symlink_to(Path(prefix, "libexec/valgrind", preload))


@dataclass(frozen=True)
class Counter:
    trials: Trials
    tools: Path

    def run(
        self, options: Sequence[str], shards: int, threads: int, workload: str
    ) -> tuple[dict[str, int], str]:
        """The trial's figures, and what valgrind has printed."""
        in_a_round = shards * self.trials.connections * self.trials.pipeline
        rounds = max(MIN_ROUNDS, min(COMMANDS, self.trials.keys) // in_a_round)
        command = self.trials.command(shards, threads, workload)
        is_own = "--tool=lines" in options
        done = subprocess.run(
            [
                "valgrind",
                "--quiet",
                *options,
                *command,
                "counted",
                f"--rounds={rounds}",
            ],
            env=os.environ | ({"VALGRIND_LIB": str(self.tools)} if is_own else {}),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise BenchError(done.stderr.strip() or "valgrind failed")
        return json.loads(done.stdout), done.stderr

    def instructions(self, shards: int, workload: str) -> float:
        profile = self.tools / f"callgrind.{workload}.{shards}"
        options = [
            "--tool=callgrind",
            f"--dump-before={BOUNDARY}",
            f"--callgrind-out-file={profile}",
        ]
        figures, _ = self.run(options, shards, 1, workload)
        # The second dump has what happened between the two boundaries.
        dump = Path(f"{profile}.2").read_text()
        return int(dump.partition("\nsummary:")[2].split()[0]) / figures["commands"]

    def counts(self, shards: int, workload: str) -> Counts:
        figures, log = self.run(["--tool=lines"], shards, shards, workload)
        before, after = re.findall(r"^lines: (\d+) (\d+)$", log, re.MULTILINE)
        scattered, streamed = (
            (int(last) - int(first)) / figures["commands"]
            for first, last in zip(before, after, strict=True)
        )
        messages = figures["messages"] / figures["commands"]
        instructions = self.instructions(shards, workload)
        return Counts(shards, instructions, messages, scattered, streamed)


@contextmanager
def counter(trials: Trials, keep_in: Path | None) -> Iterator[Counter]:
    """Callgrind's profiles go with the tool, which is built first."""
    if keep_in:
        keep_in.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep_in or Path(scratch)).resolve()
        build_line_counter(folder)
        yield Counter(trials, folder)
