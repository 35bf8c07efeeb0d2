"""Stands in for the machines of a Kubernetes cluster: their kubelets, their network, DNS and volumes."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException
from threading import Event, Thread

from container import BRIDGE, Container, Missing
from control_plane import ControlPlane, Json, Refused, run

MACHINES = 3
VOLUMES = 100
HOSTS_BYTES = 16384


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Probe:
    def __init__(self, container: Container, kind: str, is_passing: bool) -> None:
        self.container, self.spec, self.is_passing = container, container.spec.get(kind), is_passing
        self.failures, self.due = 0, time.monotonic() + 1

    def check(self) -> bool:
        if not self.spec:
            return True
        if time.monotonic() >= self.due:
            self.failures = 0 if self.container.passes(self.spec) else self.failures + 1
            self.is_passing = not self.failures or self.is_passing and self.failures < self.spec["failureThreshold"]
            self.due = time.monotonic() + self.spec["periodSeconds"]
        return self.is_passing


class Pod(Container):
    def __init__(self, plane: ControlPlane, pod: Json) -> None:
        super().__init__(plane, pod)
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.uid = pod["metadata"]["uid"]
        self.is_deleted, self.is_gone = Event(), Event()
        self.is_ready = False
        self.restarts = 0

    def report(self, phase: str, is_ready: bool = False) -> None:
        self.is_ready = is_ready
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now()}
        status = {"phase": phase, "podIP": self.ip, "podIPs": [{"ip": self.ip}], "conditions": [ready]}
        # Another pod may have the name by now.
        with suppress(Refused):
            self.plane.call("PATCH", f"{self.path}/status", {"metadata": {"uid": self.uid}, "status": status})

    def supervise(self) -> None:
        """Returns when the process has ended, or the pod is deleted."""
        self.report("Running")
        readiness, liveness = Probe(self, "readinessProbe", False), Probe(self, "livenessProbe", True)
        while self.is_running() and not self.is_deleted.wait(0.25):
            if readiness.check() != self.is_ready:
                self.report("Running", not self.is_ready)
            if not liveness.check():
                self.signal(signal.SIGKILL)

    def live(self) -> None:
        self.connect()
        phase = "Failed"
        while not self.is_deleted.is_set():
            with suppress(Missing):
                self.start()
                self.supervise()
            if self.process and not self.is_running():
                if self.pod["spec"]["restartPolicy"] == "Never":
                    phase = "Failed" if self.process.returncode else "Succeeded"
                    self.report(phase)
                    self.is_deleted.wait()
                else:
                    self.restarts += 1
                    self.report("Running")
            self.is_deleted.wait(2)
        self.signal(signal.SIGTERM)
        deadline = time.monotonic() + self.pod["spec"]["terminationGracePeriodSeconds"]
        while self.is_running():
            time.sleep(0.05)
            if time.monotonic() > deadline:
                self.signal(signal.SIGKILL)
        self.disconnect()
        self.report(phase)
        with suppress(Refused):
            self.plane.call("DELETE", self.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}})
        self.is_gone.set()


class Machines:
    def __init__(self, plane: ControlPlane) -> None:
        is_isolated = os.getpid() == 1 and not any(name.startswith("e") for _, name in socket.if_nameindex())
        assert is_isolated, "this changes mounts and the network, so run it with scripts/test-chart"
        self.plane = plane
        self.pods: dict[str, Pod] = {}
        self.endpoints: dict[str, list[str]] = {}
        self.hosts = plane.folder / "hosts"
        self.hosts.touch()
        self.write_hosts()
        (plane.folder / "nsswitch.conf").write_text("hosts: files\n")
        for name in ("hosts", "nsswitch.conf"):
            run("mount", "--bind", plane.folder / name, f"/etc/{name}")
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        network = [f"link add {BRIDGE} address 02:00:00:00:00:01 type bridge", f"link set {BRIDGE} up"]
        network += [f"address add 10.244.0.1/16 dev {BRIDGE}", "link set lo up"]
        run("ip", "-batch", "-", text="\n".join(network))

    def start(self) -> None:
        room = {"cpu": "64", "memory": "64Gi", "pods": "110"}
        for name in (f"machine-{number}" for number in range(MACHINES)):
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            status = {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
            self.plane.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        for name in (f"volume-{number}" for number in range(VOLUMES)):
            spec = {"capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": f"/{name}"}}
            self.plane.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})
        self.follow("/api/v1/pods", self.see_pod)
        self.follow("/apis/discovery.k8s.io/v1/endpointslices", self.see_endpoints)

    def follow(self, path: str, see: Callable[[str, Json], None]) -> None:
        def watch() -> None:
            # It ends with the API server.
            with suppress(OSError, HTTPException):
                for event, item in self.plane.watch(path):
                    see(event, item)

        Thread(target=watch, daemon=True).start()

    def see_pod(self, event: str, item: Json) -> None:
        uid = item["metadata"]["uid"]
        if uid not in self.pods and item["spec"].get("nodeName"):
            self.pods[uid] = Pod(self.plane, item)
            Thread(target=self.pods[uid].live, daemon=True).start()
        if uid in self.pods and (event == "DELETED" or "deletionTimestamp" in item["metadata"]):
            self.pods[uid].is_deleted.set()

    def see_endpoints(self, event: str, item: Json) -> None:
        """A Service's name leads straight to its ready pods, since there is no kube-proxy."""
        metadata = item["metadata"]
        service = f"{metadata['labels']['kubernetes.io/service-name']}.{metadata['namespace']}.svc.cluster.local"
        self.endpoints[metadata["uid"]] = [
            f"{endpoint['addresses'][0]} {endpoint['hostname'] + '.' if 'hostname' in endpoint else ''}{service}"
            for endpoint in item["endpoints"] or []
            if event != "DELETED" and endpoint["conditions"]["ready"]
        ]
        self.write_hosts()

    def write_hosts(self) -> None:
        """The pods have this very file mounted, so it is overwritten in place, and keeps its length."""
        lines = ["127.0.0.1 localhost", *(line for lines in self.endpoints.values() for line in lines), "#"]
        with self.hosts.open("r+b", buffering=0) as file:
            file.write("\n".join(lines).ljust(HOSTS_BYTES).encode())
