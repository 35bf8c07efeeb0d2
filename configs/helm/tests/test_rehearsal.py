"""The jobs of docs/kubernetes.md, done with Helm and kubectl while a client writes."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path
from threading import Event, Thread
from typing import Any

import pytest
import redis
from control_plane import (
    ETCD,
    PATIENCE,
    ControlPlane,
    Json,
    Refused,
    Release,
    eventually,
    make_certificate,
    run,
)
from kubelet import Machines, Pod
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError
from redis.retry import Retry

PASSWORD = "a \"b\" 'c' \\n $(POD_IP) $HOME {{ . }} é\n#d"
WAIT = ("--wait", f"--timeout={PATIENCE}s")
INSTANCE = "app.kubernetes.io/instance=tessera"
PIPELINE = 12
MAX_PIPELINES = 50_000
FAULTS = (RedisError, RedisClusterException, OSError)


class Installation(Release):
    def __init__(self, machines: Machines) -> None:
        super().__init__(machines.plane)
        self.machines = machines
        # Kubernetes's default seccomp profile leaves the server this driver.
        self.values = {"config": {"io-driver": "mio"}}
        self.options: Json = {"password": PASSWORD}
        self.numbers = count()
        self.written: list[str] = []

    def upgrade(self, **values: object) -> None:
        self.helm("upgrade", "--install", "tessera", *WAIT, values=values)

    def pods(self, component: str = "server") -> dict[str, Pod]:
        return {
            pod.name: pod
            for pod in list(self.machines.pods.values())
            if pod.namespace == self.namespace
            and pod.pod["metadata"]["labels"]["app.kubernetes.io/component"] == component
            and not pod.is_gone.is_set()
        }

    def cli(self, pod: str, *words: str) -> str:
        return self.pods()[pod].execute("/etc/tessera/cli.sh", "-e", *words).strip()

    def primary(self, shard: int) -> str:
        pods = (name for name in self.pods() if name.startswith(f"tessera-{shard}-"))
        (name,) = (name for name in pods if self.cli(name, "ROLE").startswith("master"))
        return name

    def log(self, component: str) -> str:
        return list(self.pods(component).values())[-1].log.read_text()

    def connect(self) -> Any:
        kind = redis.RedisCluster if self.values.get("cluster") else redis.Redis
        host = f"tessera.{self.namespace}.svc.cluster.local"
        return kind(host, 6379, socket_timeout=5, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0), **self.options)

    @contextmanager
    def under_load(self, job: str) -> Iterator[None]:
        """Each write makes a new key, and all that were ever acknowledged are read back afterwards."""
        is_over, times = Event(), [time.monotonic()]

        def write() -> None:
            while not is_over.wait(0.1) and len(times) < MAX_PIPELINES:
                with suppress(*FAULTS), self.connect() as client:
                    while not is_over.wait(0.01) and len(times) < MAX_PIPELINES:
                        keys = [f"key:{next(self.numbers)}" for _ in range(PIPELINE)]
                        pipeline = client.pipeline(transaction=False)
                        for key in keys:
                            pipeline.set(key, key)
                        assert all(pipeline.execute())
                        self.written += keys
                        times.append(time.monotonic())

        writer = Thread(target=write)
        writer.start()
        try:
            eventually(lambda: len(times) > 50)
            yield
            so_far = len(times)
            eventually(lambda: len(times) > so_far + 50)
        finally:
            is_over.set()
            writer.join()
        self.check_data()
        pause = max(later - earlier for earlier, later in pairwise(times))
        print(f"{job}: {(len(times) - 1) * PIPELINE} writes in {times[-1] - times[0]:.0f} s, longest pause {pause:.1f} s")

    def lost_keys(self) -> list[str]:
        with self.connect() as client:
            pipeline = client.pipeline(transaction=False)
            for key in self.written:
                pipeline.get(key)
            return [key for key, value in zip(self.written, pipeline.execute(), strict=True) if value != key.encode()]

    def check_data(self) -> None:
        assert self.written and self.lost_keys() == []

    @contextmanager
    def replacing(self, *names: str) -> Iterator[None]:
        """Waits afterwards until those pods, or all servers, are ready at new addresses."""

        def everything() -> dict[str, Pod]:
            return self.pods() | self.pods("etcd")

        old = {name: everything()[name].ip for name in names or self.pods()}
        yield
        eventually(lambda: all((pod := everything().get(name)) and pod.ip != old[name] and pod.is_ready for name in old))

    def check_shape(self, primaries: int, replicas: int) -> None:
        def is_reached() -> bool:
            lines = [line.split() for line in self.cli("tessera-0-0", "CLUSTER", "NODES").splitlines()]
            roles = sorted(line[2].removeprefix("myself,") for line in lines)
            pods = [*self.pods().values(), *self.pods("controller").values()]
            is_ready = len(pods) == len(lines) + 1 and all(pod.is_ready for pod in pods)
            return is_ready and roles == ["master"] * primaries + ["slave"] * primaries * replicas

        eventually(is_reached)
        shares = []
        for shard in range(primaries):
            primary = self.primary(shard)
            (line,) = (line for line in self.cli(primary, "CLUSTER", "NODES").splitlines() if "myself" in line)
            ranges = [text.split("-") for text in line.split()[8:]]
            shares.append(sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges))
            pods = [pod for name, pod in self.pods().items() if name.startswith(f"tessera-{shard}-")]
            assert len({pod.pod["spec"]["nodeName"] for pod in pods}) == replicas + 1
            assert len({self.cli(pod.name, "CLUSTER", "MYSHARDID") for pod in pods}) == 1
        assert sum(shares) == 16384 and max(shares) - min(shares) <= 1

    def evict(self, pod: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.plane.call("POST", f"{self.path}/pods/{pod}/eviction", eviction)

    def uninstall(self) -> None:
        self.helm("uninstall", "tessera", "--cascade=foreground", *WAIT)
        eventually(lambda: not self.pods() and not self.pods("etcd") and not self.pods("controller"))


@pytest.fixture(scope="module")
def machines(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Machines]:
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        machines = Machines(plane)
        plane.start_api_server()
        plane.start_controllers()
        machines.start()
        print(f"The pods' logs are in {plane.folder}/pods")
        yield machines


@pytest.fixture
def site(machines: Machines) -> Iterator[Installation]:
    site = Installation(machines)
    yield site
    site.kubectl("delete", "statefulset,deployment", "--all", "--cascade=foreground")


def test_one_server(site: Installation) -> None:
    site.add_secret("users", {"tessera.conf": "user reader on >secret ~* +@read\n"})
    site.upgrade(configSecret="users")
    site.options["password"] = site.pods()["tessera-0"].secret("tessera")["password"]
    assert 600 << 20 < int(site.cli("tessera-0", "CONFIG", "GET", "maxmemory").split()[1]) < 700 << 20
    assert "reader" in site.cli("tessera-0", "ACL", "USERS")
    with site.under_load("one server, a new setting"), site.replacing():
        site.upgrade(config={"maxmemory-policy": "allkeys-lru"})
    assert site.cli("tessera-0", "CONFIG", "GET", "maxmemory-policy").endswith("allkeys-lru")

    before = site.pods()
    with pytest.raises(Refused, match="pre-upgrade hooks failed"):
        site.upgrade(config={"maxmemory-polcy": "noeviction"})
    assert "maxmemory-polcy" in site.log("check") and site.pods() == before


def test_a_cluster_restarts_and_changes_its_size(site: Installation) -> None:
    site.upgrade(cluster={"enabled": True}, auth={"password": PASSWORD})
    site.check_shape(3, 1)
    with site.under_load("a rolling restart of the servers and etcd"), site.replacing(*site.pods(), *site.pods("etcd")):
        site.kubectl("rollout", "restart", "statefulset,deployment", "-l", INSTANCE)
    site.check_shape(3, 1)

    before = site.pods()
    with site.under_load("growing"):
        site.upgrade(cluster={"primaries": 4, "replicas": 2})
        site.check_shape(4, 2)
    with pytest.raises(Refused, match="Job Failed"):
        site.helm("rollback", "tessera")
    assert "cluster.primaries=3 and cluster.retiring=1" in site.log("check")
    site.helm("rollback", "tessera", 2, *WAIT)
    with pytest.raises(Refused, match="pre-upgrade hooks failed"):
        site.upgrade(cluster={"primaries": 2})
    assert "cluster.primaries=2 and cluster.retiring=2" in site.log("check")

    with site.under_load("shrinking"):
        site.upgrade(cluster={"primaries": 2, "retiring": 2})
        site.cli("tessera-0-2", "CLUSTER", "FAILOVER")
        eventually(lambda: site.cli("tessera-0-2", "ROLE").startswith("master"))
        site.upgrade(cluster={"retiring": 0, "replicas": 0})
        site.check_shape(2, 0)
    with site.under_load("growing on to old volumes"):
        site.upgrade(cluster={"primaries": 3, "replicas": 1})
        site.check_shape(3, 1)
    assert all(site.pods()[name] is before[name] for name in ("tessera-0-0", "tessera-1-0"))


def test_a_cluster_mends_itself(site: Installation) -> None:
    site.upgrade(cluster={"enabled": True, "primaries": 2}, auth={"password": PASSWORD})
    with site.under_load("evicting a primary"), site.replacing("tessera-0-0"):
        site.evict("tessera-0-0")
        with pytest.raises(Refused, match="disruption budget"):
            site.evict("tessera-0-1")
    with site.under_load("replacing a primary's volume"):
        with site.replacing(primary := site.primary(1)):
            site.kubectl("delete", f"pvc/data-{primary}", f"pod/{primary}")
        site.check_shape(2, 1)
    with site.under_load("emptying etcd"):
        with site.replacing(*site.pods("etcd")):
            site.kubectl("delete", "pvc,pod", "-l", f"{INSTANCE},app.kubernetes.io/component=etcd")
        site.check_shape(2, 1)

    # Both pods of a shard die, and only the replica keeps its volume.
    primary = site.primary(0)
    (replica,) = {"tessera-0-0", "tessera-0-1"} - {primary}
    site.kubectl("delete", "pvc", "--wait=false", f"data-{primary}")
    with site.replacing(primary, replica):
        for name in (replica, primary):
            site.pods()[name].signal(signal.SIGKILL)
            site.pods()[name].is_deleted.set()
    site.check_shape(2, 1)
    assert "take over from" in site.log("controller")
    site.check_data()

    site.uninstall()
    site.upgrade(etcd={"members": 1})
    site.check_shape(2, 1)
    site.check_data()


def test_a_cluster_without_volumes_on_the_users_etcd(site: Installation, tmp_path: Path) -> None:
    url, peer = "https://10.244.0.1:2379", "http://127.0.0.1:2380"
    site.add_secret("etcd-ca", {"ca.crt": make_certificate(tmp_path, "IP:10.244.0.1")["ca.crt"]})
    site.add_secret("etcd-user", {"password": PASSWORD})
    site.add_secret("mine", {"key": PASSWORD})
    site.plane.launch(
        *(ETCD, f"--data-dir={tmp_path}/etcd", f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
        *(f"--listen-peer-urls={peer}", f"--cert-file={tmp_path}/tls.crt", f"--key-file={tmp_path}/tls.key"),
    )
    etcdctl = (ETCD.with_name("etcdctl"), f"--endpoints={url}", f"--cacert={tmp_path}/ca.crt", "--dial-timeout=30s")
    run(*etcdctl, "--command-timeout=30s", "user", "add", "root", "--new-user-password", PASSWORD)
    run(*etcdctl, "auth", "enable")
    etcd = {"endpoints": [url], "user": "root", "passwordSecret": "etcd-user", "tlsSecret": "etcd-ca"}
    site.upgrade(
        cluster={"enabled": True, "primaries": 2},
        auth={"existingSecret": "mine", "existingSecretKey": "key"},
        persistence={"enabled": False},
        etcd={**etcd, "clientCertificate": False},
    )
    with site.under_load("a rolling restart without volumes"), site.replacing():
        site.upgrade(config={"hz": 20})
    site.check_shape(2, 1)

    with site.replacing("tessera-1-0", "tessera-1-1"):
        site.kubectl("delete", "pod", "tessera-1-0", "tessera-1-1")
    site.check_shape(2, 1)
    assert "NO POD HAS THE DATA" in site.log("controller")
    assert site.lost_keys() == [key for key in site.written if redis.crc.key_slot(key.encode()) >= 8192]


def test_a_cluster_with_tls_changes_its_password(site: Installation, tmp_path: Path) -> None:
    domain = f"{site.namespace}.svc.cluster.local"
    site.add_secret("etcd-tls", make_certificate(tmp_path, f"DNS:*.tessera-etcd.{domain}"))
    site.add_secret("tls", make_certificate(tmp_path, f"DNS:tessera.{domain}", f"DNS:*.tessera-pods.{domain}"))
    files = {"ca_certs": "ca.crt", "certfile": "tls.crt", "keyfile": "tls.key"}
    site.options |= {"ssl": True, **{f"ssl_{option}": str(tmp_path / name) for option, name in files.items()}}
    site.upgrade(
        cluster={"enabled": True, "primaries": 1},
        auth={"password": PASSWORD},
        tls={"secret": "tls", "authClients": True},
        etcd={"tlsSecret": "etcd-tls"},
    )
    with site.under_load("changing the password, and growing, with TLS"):
        with site.replacing():
            site.upgrade(auth={"secondPassword": "new"})
        site.options["password"] = "new"
        with site.replacing():
            site.upgrade(auth={"password": "new", "secondPassword": PASSWORD})
        with site.replacing():
            site.upgrade(auth={"secondPassword": ""}, cluster={"primaries": 2})
        site.check_shape(2, 1)
    with pytest.raises(Refused, match="WRONGPASS"):
        site.cli("tessera-0-0", "AUTH", PASSWORD)
