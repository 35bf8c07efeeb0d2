"""Clusters of each make, clients that write to them, and tessera-move."""

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
from clusters import SLOTS, TOOLS, Node, attach, await_replicas, call
from conftest import PATIENCE, eventually
from redis.crc import key_slot
from workload import BRIEF, Load, dataset, is_swept, pipeline

PROGRAM = Path(os.environ["TESSERA_SERVER"]).with_name("tessera-move")
# No node fails by itself, however busy the machine is.
CALM = ("--cluster-node-timeout", "120000")


def run(*arguments, status=0, **options):
    command = [PROGRAM, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=4 * PATIENCE, check=False, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def ends(source, target):
    return "--from", source.address, "--to", target.address


def binary(node):
    """The node as `workload` takes it, with replies as bytes."""
    options = {"host": "127.0.0.1", "protocol": 2, "socket_timeout": PATIENCE}
    return SimpleNamespace(connect=lambda: redis.Connection(port=node.port, **options))


class Cluster:
    """`shares` has each primary's ranges of slots, as ADDSLOTSRANGE takes them."""

    def __init__(self, lab, make, shares=((0, SLOTS - 1),), *flags):
        self.lab, self.make, self.flags = lab, make, (*CALM, *flags)
        self.nodes = [self.start() for _ in shares]
        for epoch, (node, share) in enumerate(zip(self.nodes, shares, strict=True), 1):
            assert node.call("CLUSTER", "ADDSLOTSRANGE", *share) == "OK"
            assert node.call("CLUSTER", "SET-CONFIG-EPOCH", epoch) == "OK"
        for node in self.nodes[1:]:
            self.meet(node)

    def start(self):
        if self.make == "tessera":
            return self.lab.nodes(1, *self.flags)[0]
        kind = type("Peer", (Node,), {"program": (TOOLS / self.make / "bin/redis-server",)})
        return self.lab.start(kind, "--loglevel", "warning", *self.flags)

    def meet(self, node):
        for other in self.nodes[: 1 if self.make == "tessera" else self.nodes.index(node)]:
            assert node.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.second_port) == "OK"

    def add_replica(self, primary):
        self.nodes.append(replica := self.start())
        if self.make == "tessera":
            attach(replica, primary)
            await_replicas(primary, [replica])
        else:
            self.meet(replica)
            eventually(lambda: replica.call("CLUSTER", "REPLICATE", primary.id) == "OK")
            eventually(lambda: replica.replication("master_link_status") == "up")
        return replica

    def ready(self):
        def knows_all(node):
            lines = node.call("CLUSTER", "NODES")
            return node.info("state") == "ok" and all(it.id in lines for it in self.nodes)

        eventually(lambda: all(map(knows_all, self.nodes)))
        return self

    @property
    def address(self):
        return self.nodes[0].address

    def primaries(self):
        return [node for node in self.nodes if node.replication("role") == "master"]

    def owner(self, key):
        return next(it for it in self.primaries() if isinstance(it.call("EXISTS", key), int))

    def call(self, *words):
        """Its second word is a key."""
        return self.owner(words[1]).call(*words)

    def fail_over(self, replica):
        def has_taken_over():
            replica.call("CLUSTER", "FAILOVER")
            time.sleep(0.2)
            return replica.replication("role") == "master"

        eventually(has_taken_over)

    def replace(self, primary, replica):
        """Kills a primary, and has its replica take over."""
        identity = primary.id
        self.nodes.remove(primary)
        primary.kill()
        assert replica.call("CLUSTER", "FAILOVER", "TAKEOVER") == "OK"
        for node in self.nodes:
            eventually(
                lambda node=node: (
                    replica.address in str(node.call("CLUSTER", "SLOTS")).replace("', ", ":")
                )
            )
        for node in self.nodes[: 1 if self.make == "tessera" else None]:
            assert node.call("CLUSTER", "FORGET", identity) == "OK"

    def data(self):
        time.sleep((BRIEF + 2) / 1000)
        found = {}
        for node in map(binary, self.primaries()):
            eventually(lambda node=node: is_swept(node))
            found |= dataset(node, [0])
        return found


def assert_same(source, target):
    expected, actual = source.data(), target.data()
    for key in expected.keys() | actual.keys():
        assert expected.get(key) == actual.get(key), key
    assert "0 differ, and 0 changed" in run("compare", *ends(source, target))


class Client:
    """Writes to a cluster on a thread, wherever its slots are."""

    def __init__(self, cluster):
        self.cluster, self.nodes, self.connections = cluster, {}, {}
        self.is_over, self.rounds, self.refusals = False, 0, 0

    def __enter__(self):
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()
        self.advance()
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.thread.join()

    def advance(self, rounds=3):
        goal = self.rounds + rounds
        eventually(lambda: self.rounds >= goal)

    def send(self, tag, commands):
        """Gives no replies if it is not known what has become of the commands."""
        nodes = list(self.cluster.nodes)
        node = nodes[self.nodes.setdefault(tag, 0) % len(nodes)]
        try:
            if node not in self.connections:
                self.connections[node] = binary(node).connect()
            replies = pipeline(self.connections[node], commands)
        except redis.ConnectionError:
            replies = []
        errors = " ".join(reply for reply in replies if isinstance(reply, str))
        self.nodes[tag] += not replies or "-MOVED" in errors
        self.refusals += "NOREPLICAS" in errors
        return replies

    def run(self):
        while not self.is_over:
            start = time.monotonic()
            self.write()
            self.rounds += 1
            # It leaves the machine to the others for half of the time.
            time.sleep(time.monotonic() - start)


class Writer(Client):
    """Appends tokens to lists in many slots, which shows a write that is lost or repeated."""

    def __init__(self, cluster, name="log"):
        super().__init__(cluster)
        self.keys, self.tokens, self.acknowledged = [f"{name}:{n}" for n in range(16)], count(), []

    def write(self):
        for key in self.keys:
            token = str(next(self.tokens))
            if [*map(type, self.send(key, [("RPUSH", key, token)]))] == [int]:
                self.acknowledged.append(token)

    def lost(self, cluster):
        found = [token for key in self.keys for token in cluster.call("LRANGE", key, 0, -1)]
        assert len(found) == len(set(found))
        return set(self.acknowledged) - set(found)


class Mixer(Client):
    """The writes of `workload` that a cluster takes, with all keys of a round in one slot."""

    def __init__(self, cluster, dialect):
        super().__init__(cluster)
        self.load = load = Load(None, dialect)
        others = re.compile(r"SELECT|SWAPDB|FUNCTION|FCALL|^ *MOVE |^ *TS\.INCRBY")
        lines = (line.replace(" DB 9", "").split(";") for line in load.lines)
        load.lines = [";".join(it for it in line if not others.search(it)) for line in lines]
        load.lines = [*filter(None, load.lines)]

    def write(self):
        load, tag = self.load, ("{a}", "{b}", "{c}", "{d}")[self.rounds % 4]
        load.rounds = self.rounds // 4

        def place(word):
            return (
                word + tag if isinstance(word, str) and re.fullmatch(r"[a-z]+:\d+", word) else word
            )

        lines = load.random.sample(load.lines, len(load.lines))
        # Valkey 9.1 takes some writes to another node's slot, so the owner is found first.
        if self.send(tag, [("EXISTS", tag)]) == [0]:
            self.send(tag, [[*map(place, it)] for line in lines for it in load.commands(line)])


def fill(cluster, keys):
    commands = [("SET", f"key:{number}", number) for number in range(keys)]
    for node in cluster.primaries():
        pipeline(node.connect(), commands)


def transact(cluster, tag, lines):
    connection = cluster.owner(tag).connect()
    pipeline(connection, [["MULTI"], *(line.split() for line in lines.split(";"))])
    replies = call(connection, "EXEC")
    assert isinstance(replies, list) and not any(str(it).startswith("-") for it in replies), replies


def slot_of(key):
    return key_slot(key.encode())


class Follower:
    def __init__(self, folder, *arguments, **options):
        self.folder, self.log = folder, folder / "follow.log"
        command = [PROGRAM, "follow", "--dir", folder, "--interval", "100ms", *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

    def output(self):
        return self.log.read_text()

    def await_line(self, text="Ready: ", start=0):
        eventually(lambda: self.process.poll() is not None or text in self.output()[start:])
        assert text in self.output()[start:], self.output()
        return self

    def await_next(self, text="Ready: "):
        return self.await_line(text, len(self.output()))

    def snapshots(self):
        return self.output().count("from a snapshot")

    @contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def cut_over(self):
        assert "Cut over in" in run("cutover", "--dir", self.folder, "--timeout", "90s")
        assert self.process.wait(PATIENCE) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(name="follow")
def follow_fixture(tmp_path):
    """Gives a function that starts `tessera-move follow`."""
    followers = []

    def start(*arguments, **options):
        with suppress(IndexError):
            print(followers[-1].output())
        followers.append(Follower(tmp_path, *arguments, **options))
        return followers[-1]

    yield start
    for follower in followers:
        follower.kill()
        print(follower.output()[-5000:])
