"""etcd and cluster nodes on loopback, for the cluster tests."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import redis
from conftest import START_ATTEMPTS, comes_up, eventually, free_port

TOOLS = Path(os.environ["TESSERA_TOOLS"])
SLOTS = 16384


class Process:
    """A program on a free port, which can be killed and started again with the same folder."""

    def __init__(self, folder, *flags):
        self.folder, self.flags = folder, flags
        folder.mkdir()
        for _ in range(START_ATTEMPTS):
            self.port, self.second_port = free_port(), free_port()
            if self.start():
                return
        pytest.fail(f"{self.command()} does not start")

    def start(self):
        self.process = subprocess.Popen(map(str, self.command()), cwd=self.folder)
        return comes_up(self.process, self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"


class Etcd(Process):
    scheme = "http"

    def command(self):
        peer = f"http://127.0.0.1:{self.second_port}"
        # Short elections make it start quickly, and allow leases of one second.
        return [
            *(TOOLS / "etcd/bin/etcd", "--logger=zap", "--log-level=fatal"),
            *("--heartbeat-interval=20", "--election-timeout=100"),
            *(
                f"--listen-client-urls={self.url}",
                f"--advertise-client-urls={self.url}",
            ),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            *(f"--initial-cluster=default={peer}", *self.flags),
        ]

    @property
    def url(self):
        return f"{self.scheme}://{self.address}"

    def control(self, *arguments):
        command = [
            TOOLS / "etcd/bin/etcdctl",
            f"--endpoints={self.url}",
            *map(str, arguments),
        ]
        return subprocess.check_output(command, text=True, timeout=30)


class Node(Process):
    program = (os.environ["TESSERA_SERVER"], "--shards", "3")

    def command(self):
        address = [
            "--port",
            self.port,
            "--bind",
            "127.0.0.1",
            "--cluster-port",
            self.second_port,
        ]
        return [
            *self.program,
            *address,
            "--save",
            "",
            "--repl-diskless-sync-delay",
            "0",
            "--cluster-enabled",
            "yes",
            *self.flags,
        ]

    def connect(self, protocol=2):
        connection = redis.Connection(
            port=self.port,
            host="127.0.0.1",
            protocol=protocol,
            decode_responses=True,
            socket_timeout=30,
        )
        connection.connect()
        return connection

    def call(self, *words):
        """One command on a new connection. An error is returned as its text."""
        connection = self.connect()
        try:
            return call(connection, *words)
        finally:
            connection.disconnect()

    @property
    def id(self):
        return self.call("CLUSTER", "MYID")

    def info(self, name):
        fields = dict(line.split(":") for line in self.call("CLUSTER", "INFO").split())
        return fields[f"cluster_{name}"]

    def replication(self, name):
        lines = self.call("INFO", "replication").split()
        return dict(line.split(":", 1) for line in lines if ":" in line).get(name)

    def calls(self, command):
        """How often the command has run here."""
        pattern = rf"cmdstat_{re.escape(command)}:calls=(\d+)"
        found = re.search(pattern, self.call("INFO", "commandstats"))
        return int(found[1]) if found else 0


class RedisNode(Node):
    program = (TOOLS / "redis/bin/redis-server",)


def read(connection):
    # Keeps the code at the start of an error, which redis-py would turn into a class.
    connection._parser.parse_error = redis.ResponseError
    try:
        return texts(connection.read_response(push_request=True))
    except redis.ResponseError as error:
        return texts(error)


def texts(reply):
    if isinstance(reply, list):
        return [texts(item) for item in reply]
    return f"-{reply}" if isinstance(reply, Exception) else reply


def call(connection, *words):
    connection.send_command(*words, check_health=False)
    return read(connection)


def manage(*arguments, succeeds=True):
    """Runs redis-cli --cluster."""
    command = [
        TOOLS / "redis/bin/redis-cli",
        "--cluster",
        *map(str, arguments),
        "--cluster-yes",
    ]
    done = subprocess.run(
        command,
        input="yes\n" * 3,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode == 0) == succeeds, done.stdout[-3000:] + done.stderr
    return done.stdout


def reshard(source, target, count):
    ends = ["--cluster-from", source.id, "--cluster-to", target.id]
    manage("reshard", source.address, *ends, "--cluster-slots", count)


def await_agreement(nodes):
    def agree():
        maps = [node.call("CLUSTER", "SLOTS") for node in nodes]
        return all(node.info("state") == "ok" for node in nodes) and maps == maps[
            :1
        ] * len(maps)

    eventually(agree)


def join(nodes):
    """Makes a cluster with even shares, without the waits of redis-cli."""
    for at, node in enumerate(nodes):
        first, end = (SLOTS * edge // len(nodes) for edge in (at, at + 1))
        assert node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1) == "OK"
        assert node.call("CLUSTER", "SET-CONFIG-EPOCH", at + 1) == "OK"
    for node in nodes[1:]:
        assert (
            node.call(
                "CLUSTER", "MEET", "127.0.0.1", nodes[0].port, nodes[0].second_port
            )
            == "OK"
        )
    await_agreement(nodes)
    return nodes


def await_replicas(primary, replicas):
    """Waits until they have the primary's data, and may take over."""
    identity = primary.id

    def follows(node):
        record = (node.folder / "nodes.conf").read_text().splitlines()[1]
        return f"primary={identity} enlisted=true" in record and (
            node.replication("master_link_status") == "up"
        )

    eventually(lambda: all(map(follows, replicas)))


def attach(replica, primary, port=None):
    """`port` is the one that the primary announces."""
    assert replica.call("CLUSTER", "MEET", "127.0.0.1", port or primary.port) == "OK"
    assert replica.call("CLUSTER", "REPLICATE", primary.id) == "OK"


class Lab:
    """Starts processes for one test."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.etcd = self.start(Etcd)

    def start(self, kind, *flags):
        self.processes.append(kind(self.folder / str(len(self.processes)), *flags))
        return self.processes[-1]

    def nodes(self, count, *flags):
        nodes = [
            self.start(Node, "--cluster-etcd", self.etcd.url, *flags)
            for _ in range(count)
        ]
        eventually(lambda: all(node.info("etcd_link_status") == "up" for node in nodes))
        return nodes


@pytest.fixture(name="lab")
def lab_fixture(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    for process in lab.processes:
        process.kill()
    # etcd reserves 128 MB for its log, and pytest keeps the folders of several runs.
    for data in tmp_path.glob("*/*.etcd"):
        shutil.rmtree(data)
