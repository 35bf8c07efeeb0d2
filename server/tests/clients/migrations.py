"""Atomic migrations that a test can stop at a step."""

from typing import Any

import redis
from clusters import Lab, Node, attach, await_replicas, call, join
from conftest import eventually
from faults import Proxy

# The slot of the tag b, which the first of two nodes has, as it has that of f.
SLOT = 3300
RANGE = (3200, 3400)
KEYS = [f"{{b}}{number}" for number in range(1500)]
# The source's questions after the snapshot, and while it holds the writes.
STORE, SEAL = b"$5\r\nSTORE\r\n", b"$4\r\nSEAL\r\n"


def fields(reply: list[Any]) -> dict[str, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def task(node: Node) -> dict[str, Any]:
    """The latest."""
    tasks = node.call("CLUSTER", "MIGRATION", "STATUS", "ALL")
    return fields(tasks[0]) if tasks else {"state": None}


def await_state(node: Node, state: str) -> dict[str, Any]:
    return eventually(lambda: (found := task(node))["state"] == state and found)


def begin(target: Node, *slots: int) -> str:
    identity = target.call("CLUSTER", "MIGRATION", "IMPORT", *(slots or RANGE))
    assert len(identity) == 40, identity
    return identity


def migrate(target: Node, *slots: int) -> None:
    begin(target, *slots)
    await_state(target, "completed")


def fill(node: Node) -> None:
    assert node.call("MSET", *(word for key in KEYS for word in (key, "old"))) == "OK"


def stored(node: Node) -> int:
    """How many keys a node has, with the hidden ones."""
    counts = node.call("INFO", "keyspace").partition("db0:keys=")[2]
    return int(counts.partition(",")[0] or 0)


def proxied(lab: Lab, target: int | None = None) -> Proxy:
    lab.processes.append(proxy := Proxy(target))
    return proxy


class Raw:
    """A node as workload.py wants it."""

    def __init__(self, node: Node) -> None:
        self.port = node.port

    def connect(self) -> redis.Connection:
        connection = redis.Connection(port=self.port, protocol=2, socket_timeout=30)
        call(connection, "READONLY")
        return connection


class Pair:
    """Two primaries. The target is reached through a proxy, and so is the source's etcd."""

    def __init__(self, lab: Lab, *flags: str) -> None:
        self.lab, self.flags = lab, flags
        self.link, self.to_etcd = proxied(lab), proxied(lab, lab.etcd.port)
        etcd = f"http://127.0.0.1:{self.to_etcd.port}"
        [self.source] = lab.nodes(1, *flags, "--cluster-etcd", etcd)
        announced = ("--cluster-announce-port", self.link.port)
        [self.target] = lab.nodes(1, *flags, *announced, "--shards", "2")
        self.link.target = self.target.port
        join([self.source, self.target])

    def replica_of(self, primary: Node) -> Node:
        [replica] = self.lab.nodes(1, *self.flags)
        attach(replica, primary, self.link.port if primary is self.target else None)
        await_replicas(primary, [replica])
        return replica

    def run_until(self, question: bytes) -> str:
        """Begins a migration that stops before the target gets this question."""
        self.link.may_go_on.clear()
        self.link.barrier = question
        identity = begin(self.target)
        await_state(self.source, "handoff" if question == SEAL else "send-stream")
        # The proxy may hold back the question, but nothing before it.
        eventually(self.has_copies)
        return identity

    def has_copies(self) -> bool:
        return stored(self.target) >= self.source.call("CLUSTER", "COUNTKEYSINSLOT", SLOT)

    def finish(self) -> None:
        self.link.lift_barrier()
        assert await_state(self.target, "completed")["last_error"] == ""
