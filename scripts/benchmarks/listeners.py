"""Writes that other connections are told of."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Thread

from .measures import Rig, Speed
from .servers import HOST, TIMEOUT, BenchError, Server

DONE = b"listener-done"


@dataclass(frozen=True)
class Listened(Speed):
    """A speed while each listener, which has sent `greeting`, reads all that it is sent."""

    greeting: Sequence[str] = ()
    listeners: int = 1
    # Before each round, the listeners read so many keys between them.
    reads: int = 0

    def trial(self, server: Server, rig: Rig) -> float:
        with ExitStack() as stack:
            for number in range(self.listeners):
                keys = range(number, rig.scaled(self.reads), self.listeners)
                reads = [f"GET key:{key:012}" for key in keys] if self.reads else []
                stack.enter_context(listening(server, [*self.greeting, *reads]))
            return super().trial(server, rig)


@contextmanager
def listening(server: Server, commands: Sequence[str]) -> Iterator[None]:
    with socket.create_connection((HOST, server.port), TIMEOUT) as connection:
        ping = b"PING " + DONE + b"\r\n"
        connection.sendall("\r\n".join([*commands, ""]).encode() + ping)
        drain(connection)
        received: list[int] = []

        def listen() -> None:
            # It shares the load's core, and leaves the server's alone.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            received.append(drain(connection))

        thread = Thread(target=listen)
        thread.start()
        try:
            yield
        finally:
            connection.sendall(ping)
            thread.join()
        if not received or received[0] < 100:
            raise BenchError("a listener was told of nothing")


def drain(connection: socket.socket) -> int:
    """Reads up to the reply to the PING, and tells how many bytes that was."""
    total, tail = 0, b""
    while DONE not in tail:
        if not (chunk := connection.recv(1 << 20)):
            raise BenchError("the server closed a listener")
        total, tail = total + len(chunk), tail[-len(DONE) :] + chunk
    return total
