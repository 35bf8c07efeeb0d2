"""Speeds beside more than the usual servers, or from valkey-benchmark's own tests."""

import socket
from dataclasses import dataclass, replace
from functools import partial

from .measures import (
    TESSERA,
    VALKEY,
    Figures,
    Memory,
    Preload,
    Rig,
    Speed,
    ValkeyBenchmark,
    blaming,
)
from .servers import HOST, TIMEOUT, Server, running

# It is shown beside the peers, and is not one of them.
CEILING = "ceiling"
# Nor is this, the share of a CPU that the client has used against Tessera.
CLIENT = "client"


def accepts(server: Server) -> bool:
    try:
        with socket.create_connection((HOST, server.port), TIMEOUT):
            return True
    except ConnectionError:
        return False


@dataclass(frozen=True)
class UnderCeiling:
    """A speed for each CPU second, beside that of a server that only sends canned replies."""

    load: ValkeyBenchmark
    unit = "/CPU s"

    def take(self, rig: Rig) -> Figures:
        canned = replace(rig, servers={CEILING: rig.ceiling()})
        stored, bare = Speed(self.load, all_hits=True), Speed(self.load)
        with (
            rig.start(list(rig.servers), pinned=True) as servers,
            running(canned.command(CEILING, 0), is_ready=accepts) as ceiling,
        ):
            for name, server in servers.items():
                with blaming(name):
                    Preload(self.load.keys).into(server, rig)
            return rig.medians(
                {
                    name: partial(stored.trial, server, rig)
                    for name, server in servers.items()
                }
                | {CEILING: partial(bare.trial, ceiling, rig)}
            )


@dataclass(frozen=True)
class DefaultTest(ValkeyBenchmark):
    """One of valkey-benchmark's own tests, by its name, with its 3-byte values."""

    keys: int = 100_000
    value_size: int = 3

    def selection(self) -> str:
        return f"-t {self.command}"


@dataclass(frozen=True)
class AgainstValkey(Speed):
    """For a load that Redis cannot run."""

    def take(self, rig: Rig) -> Figures:
        with rig.start([TESSERA, VALKEY], pinned=True) as servers:
            return self.compare(servers, rig)


@dataclass(frozen=True)
class Popping:
    """Before each trial, and outside its time, another test adds what this one will take."""

    pop: DefaultTest
    push: str
    unit = "/CPU s"

    def take(self, rig: Rig) -> Figures:
        with rig.start(list(rig.servers), pinned=True) as servers:
            return rig.medians(
                {name: partial(self.trial, servers[name], rig) for name in servers}
            )

    def trial(self, server: Server, rig: Rig) -> float:
        # Among so many members, next to none is drawn twice.
        push = replace(self.pop, command=self.push, keys=round(10**9 / rig.scale))
        push.run(server, rig, pinned=True)
        return Speed(self.pop).trial(server, rig)


@dataclass(frozen=True)
class MemoryGrowth:
    """Tessera's bytes for each key among many, beside its own among few."""

    many: int
    few: int
    unit = "B"

    def take(self, rig: Rig) -> Figures:
        alone = replace(rig, servers={TESSERA: rig.servers[TESSERA]})
        many, few = (
            Memory(Preload(keys)).take(alone)[TESSERA] for keys in (self.many, self.few)
        )
        return {TESSERA: many, f"among {rig.scaled(self.few):,}": few}
