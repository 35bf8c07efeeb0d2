"""A client that is cheap enough to load a server: requests are built beforehand, and one regular
expression checks all the replies of a pipeline."""

import re
import socket
from collections.abc import Sequence
from contextlib import closing
from functools import cache

from ..servers import HOST, TIMEOUT, BenchError, Server
from .value_types import Command

RECEIVE_BYTES = 1 << 18
# The first line of a string or an array that has more to come.
OPENING = re.compile(rb"[$*][1-9]\d*\r\n")


def bulk(word: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(word), word)


def around_key(command: Command) -> tuple[bytes, bytes]:
    """The request before its key, and after it."""
    head = b"*%d\r\n%b" % (len(command) + 1, bulk(command[0]))
    return head, b"".join(map(bulk, command[1:]))


def encode(command: Command, key: bytes) -> bytes:
    return bulk(key).join(around_key(command))


class Replies:
    """What a pipeline must get: replies that match the patterns in turn, so many times over."""

    def __init__(self, patterns: Sequence[bytes], times: int) -> None:
        self.whole = re.compile(b"(?:%b){%d}" % (b"".join(patterns), times), re.DOTALL)
        self.some = re.compile(b"(?:%b)*" % b"|".join(patterns), re.DOTALL)

    def unmatched(self, received: bytearray) -> bytes:
        """The start of what follows the right replies."""
        matched = self.some.match(received)
        start = matched.end() if matched else 0
        return bytes(received[start : start + 200])


@cache
def replies_of(pattern: bytes, count: int) -> Replies:
    return Replies([pattern], count)


class Connection:
    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection((HOST, server.port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self.socket.close()

    def send(self, requests: bytes) -> None:
        self.socket.sendall(requests)

    def expect(self, replies: Replies) -> None:
        received = bytearray()
        while not replies.whole.fullmatch(received):
            rest = replies.unmatched(received) if received else b""
            if b"\r\n" in rest and not OPENING.match(rest):
                raise BenchError(f"unexpected reply: {rest!r}")
            try:
                more = self.socket.recv(RECEIVE_BYTES)
            except TimeoutError:
                raise BenchError(f"the replies are wrong or stop at {rest!r}") from None
            if not more:
                raise BenchError("the server closed the connection")
            received += more


def connect(server: Server) -> closing[Connection]:
    return closing(Connection(server))
