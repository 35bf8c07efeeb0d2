"""What cluster mode costs a node: the same load on it and on a standalone Tessera."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .measures import REDIS, TESSERA, Figures, Rig, Speed
from .servers import HOST, TIMEOUT, BenchError, free_port


@contextmanager
def etcd(servers: Mapping[str, Path]) -> Iterator[str]:
    """Gives the URL of a fresh etcd, which may not answer yet."""
    program = servers[REDIS].parents[2] / "etcd/bin/etcd"
    url, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
    flags = [
        *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        f"--initial-cluster=default={peer}",
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [program, *flags], cwd=folder, stderr=subprocess.DEVNULL
        ) as process,
    ):
        try:
            yield url
        finally:
            process.kill()


@dataclass(frozen=True)
class InCluster(Speed):
    """One node that has every slot."""

    def take(self, rig: Rig) -> Figures:
        with (
            etcd(rig.servers) as url,
            rig.start([TESSERA], True) as alone,
            rig.start(
                [TESSERA], True, ["--cluster-enabled", "yes", "--cluster-etcd", url]
            ) as node,
        ):
            deadline = time.monotonic() + TIMEOUT
            while "link_status:up" not in node[TESSERA].send(["CLUSTER INFO"]):
                if time.monotonic() > deadline:
                    raise BenchError("etcd did not start")
                time.sleep(0.05)
            node[TESSERA].send(["CLUSTER ADDSLOTSRANGE 0 16383"])
            return self.compare(node | {"standalone": alone[TESSERA]}, rig)
