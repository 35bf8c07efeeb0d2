"""Servers of each make that can be killed and started again, for the replication tests."""

import os
import socket
from contextlib import suppress

import pytest
import redis
from clusters import TOOLS, Process, call
from conftest import PATIENCE, eventually
from faults import Proxy


class Server(Process):
    """`make` is a folder of TOOLS, or a number of Tessera's shards."""

    def __init__(self, folder, make, *flags):
        self.make = make
        super().__init__(folder, *flags)

    def command(self):
        file = self.folder / "server.conf"
        if not file.exists():
            file.write_text('save ""\nrepl-diskless-sync-delay 0\nrepl-backlog-size 64mb\n')
        if isinstance(self.make, int):
            program = [os.environ["TESSERA_SERVER"], file, "--shards", self.make]
        else:
            program = [TOOLS / self.make / "bin/redis-server", file]
        return [*program, "--port", self.port, "--bind", "127.0.0.1", *self.flags]

    def start(self):
        return super().start() and eventually(lambda: self.fields().get("loading") != "1")

    def restart(self):
        self.kill()
        assert self.start()

    def connect(self):
        connection = redis.Connection(
            host="127.0.0.1", port=self.port, protocol=2, socket_timeout=PATIENCE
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

    def fields(self, *sections):
        def ask():
            # Sentinel disconnects the clients of a server whose role it changes.
            with suppress(redis.ConnectionError):
                return self.call("INFO", *sections)

        lines = eventually(ask).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def info(self, name):
        value = self.fields("replication", "stats").get(name)
        return int(value) if value and value.isdigit() else value

    def sizes(self):
        return {name: line.split(",")[:2] for name, line in self.fields("keyspace").items()}

    def syncs(self):
        return self.info("sync_full"), self.info("sync_partial_ok")

    def is_following(self):
        fields = self.fields("replication")
        assert "tessera_replication_stopped" not in fields, fields["tessera_replication_stopped"]
        return fields.get("master_link_status") == "up"

    def follow(self, primary):
        assert self.call("REPLICAOF", "127.0.0.1", primary.port) == b"OK"
        eventually(self.is_following)


class Sentinel(Server):
    """`flags` are the lines of its file."""

    def command(self):
        file = self.folder / "sentinel.conf"
        file.write_text("\n".join([f"port {self.port}", "bind 127.0.0.1", *self.flags, ""]))
        return [TOOLS / self.make / "bin/redis-sentinel", file]


class Link(Proxy):
    def sever(self):
        """Ends the connections, and loses what they have yet to deliver."""
        with self.lock:
            for each in self.sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
        self.heal()


class Site:
    """Starts servers and links for one test."""

    def __init__(self, folder):
        self.folder, self.parts = folder, []

    def start(self, make, *flags, kind=Server):
        self.parts.append(kind(self.folder / str(len(self.parts)), make, *flags))
        return self.parts[-1]

    def link_to(self, server):
        self.parts.append(Link(server.port))
        return self.parts[-1]


@pytest.fixture(name="site")
def site_fixture(tmp_path):
    site = Site(tmp_path)
    yield site
    for part in site.parts:
        part.kill()
