"""How long a slot takes no writes after its primary is killed, beside Redis Cluster."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from .cluster import etcd
from .measures import REDIS, TESSERA, Figures, Rig
from .servers import HOST, BenchError, Server, free_port, running, wait_until

# Its slot is the first node's.
WRITE = "SET b 1"


def takes(server: Server, command: str, expected: str) -> bool:
    try:
        return expected in server.send([command])
    except (BenchError, ConnectionError):
        return False


@dataclass(frozen=True)
class Failover:
    """From kill -9 to the replica's first write, in a fresh cluster of three primaries."""

    node_timeout: int
    unit = "ms"

    def take(self, rig: Rig) -> Figures:
        names = [TESSERA, REDIS]
        return rig.medians({name: partial(self.trial, name, rig) for name in names})

    def trial(self, name: str, rig: Rig) -> float:
        with ExitStack() as stack:
            command = [*rig.command(name, None), "--cluster-enabled", "yes"]
            command += ["--cluster-node-timeout", str(self.node_timeout)]
            command += ["--repl-diskless-sync-delay", "0"]
            if name == TESSERA:
                command += ["--cluster-etcd", stack.enter_context(etcd(rig.servers))]
            *primaries, replica = (
                stack.enter_context(
                    running([*command, "--cluster-port", str(free_port())])
                )
                for _ in range(4)
            )
            form(primaries, replica, rig)
            killed = time.monotonic()
            os.kill(primaries[0].pid, signal.SIGKILL)
            wait_until(partial(takes, replica, WRITE, "OK"), "a failover")
            return (time.monotonic() - killed) * 1000


def form(primaries: list[Server], replica: Server, rig: Rig) -> None:
    nodes, first = [*primaries, replica], primaries[0]
    wait_until(
        lambda: (
            not any(takes(node, "CLUSTER INFO", "link_status:down") for node in nodes)
        ),
        "etcd",
    )
    cli = [str(rig.servers[REDIS].with_name("redis-cli")), "--cluster"]
    create = ["create", *(f"{HOST}:{node.port}" for node in primaries), "--cluster-yes"]
    subprocess.run([*cli, *create], stdout=subprocess.DEVNULL, check=True)
    identity = first.send(["CLUSTER MYID"])
    bus_port = first.send(["CONFIG GET cluster-port"]).split()[1]
    replica.send([f"CLUSTER MEET {HOST} {first.port} {bus_port}"])
    wait_until(partial(takes, replica, f"CLUSTER REPLICATE {identity}", "OK"), "MEET")
    for node in nodes:
        wait_until(
            partial(takes, node, "CLUSTER NODES", f"slave {identity}"), "agreement"
        )
        wait_until(partial(takes, node, "CLUSTER INFO", "state:ok"), "agreement")
    wait_until(partial(takes, replica, "INFO replication", "link_status:up"), "a sync")
    if first.send([WRITE, "WAIT 1 10000"]) != "1":
        raise BenchError("the replica does not follow")
