"""One large key of each type: what saving, loading and resyncing it cost."""

import time
from contextlib import ExitStack
from dataclasses import dataclass

from .measures import SETTLE_SECONDS, Figures, Fill, Loadgen, Rig, blaming
from .replication import attach
from .servers import BenchError, running
from .snapshots import Dataset, SnapshotLatency, SnapshotMemory

BATCH = 1000
# In a script: 100 bytes that differ for each `i`.
TEXT = "string.rep(redis.sha1hex(i), 3):sub(1, 100)"


@dataclass(frozen=True)
class LargeKey:
    name: str
    title: str
    elements: int
    # Lua that adds element `i`, from 1 on, to KEYS[1].
    add: str
    # The load generator's options for writes that keep the size. LENGTH is that of the key.
    writes: str

    def data(self) -> Dataset:
        loop = (
            f"for i = ARGV[1] * {BATCH} + 1, (ARGV[1] + 1) * {BATCH} do {self.add} end"
        )
        fill = Fill([f'EVAL "{loop}" 1 large {{n}}'], self.elements // BATCH)
        return Dataset(f"large {self.name}", fill)

    def load(self, rig: Rig, pace: str, requests: int) -> Loadgen:
        writes = self.writes.replace("LENGTH", str(rig.scaled(self.elements)))
        return Loadgen(f"{writes} {pace}", requests, self.elements)


LARGE_KEYS = [
    LargeKey(
        "set",
        "a set of 10M members",
        10_000_000,
        "redis.call('sadd', KEYS[1], string.format('item:%012d', i - 1))",
        "--command 'SREM large item:{key}' --command 'SADD large item:{key}'",
    ),
    LargeKey(
        "zset",
        "a sorted set of 10M members",
        10_000_000,
        "redis.call('zadd', KEYS[1], i * 7919 % 1000003, string.format('item:%012d', i - 1))",
        "--command 'ZINCRBY large 1000 item:{key}'",
    ),
    LargeKey(
        "hash",
        "a hash of 10M fields",
        10_000_000,
        "redis.call('hset', KEYS[1], string.format('item:%012d', i - 1), string.rep('x', 32))",
        "--command 'HSET large item:{key} {value}'",
    ),
    LargeKey(
        "list",
        "a list of 500 MB",
        5_000_000,
        f"redis.call('rpush', KEYS[1], {TEXT})",
        "--command 'RPUSH large {value}' --command 'LPOP large' --value-size 100",
    ),
    LargeKey(
        "stream",
        "a stream of 500 MB with a tenth pending",
        5_000_000,
        f"redis.call('xadd', KEYS[1], i, 'f', {TEXT}) "
        "if i == 1 then redis.call('xgroup', 'create', KEYS[1], 'g', 0) end "
        "if i % 10 == 0 then redis.call('xclaim', KEYS[1], 'g', 'a', 0, i, 'force') end",
        "--command 'XADD large MAXLEN ~ LENGTH * f {value}' --value-size 100 "
        "--command 'XCLAIM large g b 0 {index} JUSTID'",
    ),
]


def settle(rig: Rig) -> None:
    time.sleep(SETTLE_SECONDS * min(rig.scale, 1))


def percent_over(peak: int, at_rest: int) -> float:
    return (peak - at_rest) / at_rest * 100


@dataclass(frozen=True)
class Pause:
    """The longest of 10,000 writes a second to the key, while one BGSAVE follows another."""

    key: LargeKey
    unit = "ms"

    def take(self, rig: Rig) -> Figures:
        load = self.key.load(rig, "--rate 10000", 80_000)
        longest = SnapshotLatency(self.key.data(), load, "max").take(rig)
        return {name: micros / 1000 for name, micros in longest.items()}


@dataclass(frozen=True)
class SavingMemory:
    """The peak during BGSAVE under full write load on the key, over the memory at rest."""

    key: LargeKey
    unit = "%"

    def take(self, rig: Rig) -> Figures:
        load = self.key.load(rig, "--pipeline 16", 10**9)
        return SnapshotMemory(self.key.data(), load).take(rig)


@dataclass(frozen=True)
class LoadingMemory:
    """The peak of a start from the dump, over the memory at rest afterwards."""

    key: LargeKey
    unit = "%"

    def take(self, rig: Rig) -> Figures:
        with self.key.data().loaded(rig) as servers:
            settle(rig)
            for server in servers.values():
                server.check_keys(1)
            return {
                name: percent_over(server.peak_bytes(), server.present_bytes())
                for name, server in servers.items()
            }


@dataclass(frozen=True)
class ResyncMemory:
    """The peak of a full sync in a replica that holds the same key, over its memory at rest."""

    key: LargeKey
    unit = "%"

    def take(self, rig: Rig) -> Figures:
        return {name: self.trial(name, rig) for name in rig.servers}

    def trial(self, name: str, rig: Rig) -> float:
        dump = self.key.data().dump(name, rig)
        with blaming(name), ExitStack() as stack:
            primary, replica = (
                stack.enter_context(running(rig.command(name, None), dump))
                for _ in range(2)
            )
            settle(rig)
            at_rest = replica.present_bytes()
            replica.reset_peak()
            attach(replica, primary)
            replica.check_keys(1)
            if primary.info("stats", "sync_full") != "1":
                raise BenchError("there was not exactly one full sync")
            return percent_over(replica.peak_bytes(), at_rest)
