"""Starts and stops the servers, and reads their processor time and memory."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

HOST = "127.0.0.1"
TIMEOUT = 30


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

    def misses(self) -> int:
        for line in self.send(["INFO stats"]).splitlines():
            if line.startswith("keyspace_misses:"):
                return int(line.partition(":")[2])
        raise BenchError("INFO has no keyspace_misses")

    def cpu_seconds(self) -> float:
        """User and system time of all threads, to the nanosecond."""
        # This is the id that clock_getcpuclockid gives, which Python does not wrap.
        return time.clock_gettime((~self.pid << 3) | 2)

    def resident_bytes(self) -> int:
        # Unlike statm, this file counts pages exactly.
        rollup = Path(f"/proc/{self.pid}/smaps_rollup").read_text()
        return int(rollup.partition("Anonymous:")[2].split()[0]) * 1024


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def on_core(index: int) -> list[str]:
    """The prefix that pins a command to one of the allowed cores."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the server, one for its load")
    return ["taskset", "--cpu-list", str(cores[index])]


@contextmanager
def running(command: Sequence[str]) -> Iterator[Server]:
    port = free_port()
    address = ["--port", str(port), "--bind", HOST, "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w+") as log,
        subprocess.Popen(
            [*command, *address], cwd=folder, stdout=log, stderr=log
        ) as process,
    ):
        try:
            server = Server(process.pid, port)
            deadline = time.monotonic() + TIMEOUT
            while not answers(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchError(f"the server did not start: {log.read().strip()}")
                time.sleep(0.05)
            yield server
        finally:
            # It has nothing to save, and a hung server must stop too.
            process.kill()


def answers(server: Server) -> bool:
    try:
        return server.send(["PING"]) == "PONG"
    except ConnectionError:
        return False
