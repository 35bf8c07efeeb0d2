"""Starts and stops the servers, and reads their processor time and memory."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

HOST = "127.0.0.1"
TIMEOUT = 30
LOAD_TIMEOUT = 300
DUMP = "dump.rdb"


class BenchError(Exception):
    """A figure cannot be had, or could not be trusted."""


def read_reply(replies: BinaryIO) -> str:
    """Reads a RESP2 reply as text. An error at any depth is raised."""
    line = replies.readline().decode().rstrip()
    marker, text = line[:1], line[1:]
    if marker in ("+", ":"):
        return text
    if marker == "$":
        return "" if text == "-1" else replies.read(int(text) + 2)[:-2].decode()
    if marker == "*":
        return " ".join(read_reply(replies) for _ in range(int(text)))
    raise BenchError(text or "the server closed the connection")


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    folder: Path

    def send(self, commands: Iterable[str]) -> str:
        """Pipelines inline commands, and returns the last reply."""
        reply, pending = "", iter(commands)
        with (
            socket.create_connection((HOST, self.port), TIMEOUT) as connection,
            connection.makefile("rb") as replies,
        ):
            while batch := list(islice(pending, 200)):
                connection.sendall("\r\n".join([*batch, ""]).encode())
                for _ in batch:
                    reply = read_reply(replies)
        return reply

    def info(self, section: str, field: str) -> str:
        for line in self.send([f"INFO {section}"]).splitlines():
            if line.startswith(f"{field}:"):
                return line.partition(":")[2]
        raise BenchError(f"INFO has no {field}")

    def misses(self) -> int:
        return int(self.info("stats", "keyspace_misses"))

    def check_keys(self, count: int) -> None:
        if (found := int(self.send(["DBSIZE"]))) != count:
            raise BenchError(f"the server has {found} keys instead of {count}")

    def cpu_seconds(self) -> float:
        """User and system time of all threads, to the nanosecond."""
        # This is the id that clock_getcpuclockid gives, which Python does not wrap.
        return time.clock_gettime((~self.pid << 3) | 2)

    def resident_bytes(self) -> int:
        return mapped_bytes(self.pid, "Anonymous:")

    def present_bytes(self) -> int:
        """All resident memory, which is what `peak_bytes` is the peak of."""
        return self.status_bytes("VmRSS:")

    def peak_bytes(self) -> int:
        return self.status_bytes("VmHWM:")

    def reset_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def status_bytes(self, field: str) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(field)[2].split()[0]) * 1024

    def bytes_with_children(self) -> int:
        """Anonymous memory, in which a page that a forked child shares counts once."""
        # The children are listed first: a later fork must not add to a parent counted whole.
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        total = mapped_bytes(self.pid, "Pss_Anon:")
        for child in children.split():
            with suppress(FileNotFoundError, ProcessLookupError):
                total += mapped_bytes(int(child), "Pss_Anon:")
        return total


def mapped_bytes(pid: int, field: str) -> int:
    # Unlike statm, this file counts pages exactly.
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.partition(field)[2].split()[0]) * 1024


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + LOAD_TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"timed out waiting for {what}")
        time.sleep(0.01)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def on_core(index: int) -> list[str]:
    """The prefix that pins a command to one of the allowed cores."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the server, one for its load")
    return ["taskset", "--cpu-list", str(cores[index])]


def answers(server: Server) -> bool:
    try:
        return server.info("persistence", "loading") == "0"
    except ConnectionError:
        return False


def alone(server: Server, trial: Callable[[], float]) -> Callable[[], float]:
    """Suspends a server except during this trial of it. Idle I/O threads may spin, and take a CPU."""

    def run() -> float:
        os.killpg(server.pid, signal.SIGCONT)
        try:
            return trial()
        finally:
            os.killpg(server.pid, signal.SIGSTOP)

    os.killpg(server.pid, signal.SIGSTOP)
    return run


@contextmanager
def running(
    command: Sequence[str],
    dump: Path | None = None,
    is_ready: Callable[[Server], bool] = answers,
    save_points: bool = False,
) -> Iterator[Server]:
    """A server in a folder of its own, once it has loaded `dump`."""
    port = free_port()
    flags = ["--port", str(port), "--bind", HOST]
    if not save_points:
        flags += ["--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w+") as log,
    ):
        if dump:
            # A save replaces the link, and leaves the file as it is.
            Path(folder, DUMP).hardlink_to(dump)
        process = subprocess.Popen(
            [*command, *flags],
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            server = Server(process.pid, port, Path(folder))
            wait_until(
                lambda: process.poll() is not None or is_ready(server), "a start"
            )
            if process.poll() is not None:
                log.seek(0)
                raise BenchError(f"the server did not start: {log.read().strip()}")
            yield server
        finally:
            # It has nothing to save, and a hung server or a forked child must stop too.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
