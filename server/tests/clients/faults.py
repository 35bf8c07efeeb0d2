"""Partitions on loopback, and a record of which node took which write."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import redis
from clusters import call
from conftest import eventually

LOG = "log"


class Proxy:
    """Forwards to a port. While it is cut, bytes are delayed and not lost, as TCP would have it."""

    def __init__(self, target=None):
        self.target, self.sockets, self.gates, self.is_cut = target, [], [], False
        # A connection holds back all from these bytes on, until it is told to go on.
        self.barrier, self.may_go_on = None, threading.Event()
        self.lock = threading.Lock()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                near, gate = self.listener.accept()[0], threading.Event()
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                with self.lock:
                    self.sockets += near, far
                    self.gates.append(gate)
                    if not self.is_cut:
                        gate.set()
                for ends in (near, far), (far, near):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(
                        target=self.pump, args=(*ends, gate), daemon=True
                    ).start()

    def cut(self, new_too=True):
        with self.lock:
            self.is_cut = new_too
            for gate in self.gates:
                gate.clear()

    def heal(self):
        with self.lock:
            self.is_cut = False
            for gate in self.gates:
                gate.set()

    def lift_barrier(self):
        self.barrier = None
        self.may_go_on.set()

    def hang_up(self):
        with self.lock:
            for each in self.sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def kill(self):
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()
        self.heal()
        self.lift_barrier()
        for each in self.listener, *self.sockets:
            each.close()

    def pump(self, source, target, gate):
        with suppress(OSError):
            while data := source.recv(65536):
                gate.wait()
                if (barrier := self.barrier) and (at := data.find(barrier)) >= 0:
                    target.sendall(data[:at])
                    data = data[at:]
                    self.may_go_on.wait()
                target.sendall(data)
        gate.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@dataclass
class Write:
    node: object
    token: str
    sent: float
    acknowledged: float
    is_confirmed: bool = False


class History:
    """Offers writes for one slot to every node of a shard, whoever the primary is said to be.

    Each node has a writer that asks WAIT for all replicas, and one that never waits.
    """

    def __init__(self, nodes):
        self.writes, self.is_over, self.replicas = [], False, len(nodes) - 1
        self.threads = [
            threading.Thread(target=self.write, args=(node, waits), daemon=True)
            for node in nodes
            for waits in (False, True)
        ]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        for thread in self.threads:
            thread.join()

    def write(self, node, waits):
        connection = redis.Connection(
            host="127.0.0.1", port=node.port, protocol=2, socket_timeout=30
        )
        while not self.is_over:
            sent = time.monotonic()
            token = f"{node.port} {waits} {sent}"
            with suppress(redis.RedisError):
                if isinstance(call(connection, "RPUSH", LOG, token), int):
                    self.writes.append(
                        write := Write(node, token, sent, time.monotonic())
                    )
                    if waits:
                        write.is_confirmed = (
                            call(connection, "WAIT", self.replicas, 200)
                            == self.replicas
                        )
            time.sleep(0.005)
        connection.disconnect()

    def await_write(self, *nodes, is_confirmed=False):
        """Waits for one of the nodes to take a write that is sent from now on, and gives that node."""
        start, seen = time.monotonic(), len(self.writes)

        def fits(write):
            return (
                write.node in nodes
                and write.sent > start
                and write.is_confirmed >= is_confirmed
            )

        return eventually(lambda: next(filter(fits, self.writes[seen:]), None)).node

    def check(self, *primaries, loses_nothing=False):
        """Only these nodes took writes, one after the other, and the last has all that it must."""
        assert {write.node for write in self.writes} == set(primaries)
        for old, new in pairwise(primaries):
            last = max(write.sent for write in self.writes if write.node is old)
            first = min(
                write.acknowledged for write in self.writes if write.node is new
            )
            assert last < first, "two primaries took writes"
        log = primaries[-1].call("LRANGE", LOG, 0, -1)
        owed = {
            write.token for write in self.writes if write.is_confirmed or loses_nothing
        }
        assert owed and not owed - set(log), "a write was lost"
        assert len(log) == len(set(log)), "a write was repeated"
