"""A real Kubernetes control plane on loopback, with Helm and kubectl pointed at it."""

import json
import os
import secrets
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeVar, cast
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

Json = dict[str, Any]
T = TypeVar("T")

CHART = Path(__file__).parents[1] / "tessera"
TOOLS = Path(os.environ["TESSERA_TOOLS"])
SERVER = Path(os.environ["TESSERA_SERVER"])
ETCD = TOOLS / "etcd/bin/etcd"
KUBERNETES = TOOLS / "kubernetes/bin"
PATIENCE = 300


class Refused(Exception):
    """A program has failed. The text is what it printed."""


def eventually(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return result


def run(*command: object, text: str = "", env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=text, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def make_certificate(folder: Path, *names: str) -> dict[str, str]:
    """Gives the contents of a TLS Secret. Its authority is made once for each folder."""
    request = ("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
    if not (folder / "ca.crt").exists():
        run(*request, "-subj", "/CN=authority", "-out", folder / "ca.crt", "-keyout", folder / "ca.key")
    run(
        *(*request, "-subj", "/CN=tessera", "-out", folder / "tls.crt", "-keyout", folder / "tls.key"),
        *("-CA", folder / "ca.crt", "-CAkey", folder / "ca.key"),
        *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={','.join(names)}"),
    )
    return {name: (folder / name).read_text() for name in ("ca.crt", "tls.crt", "tls.key")}


class ControlPlane(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.token = secrets.token_hex()
        self.ports = free_ports(3)
        self.url = f"https://127.0.0.1:{self.ports[0]}"
        self.kubeconfig = folder / "kubeconfig"
        self.env = {"HOME": str(folder), "KUBECONFIG": str(self.kubeconfig)}
        make_certificate(folder, "IP:127.0.0.1")
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
        cluster = {"server": self.url, "certificate-authority": str(folder / "ca.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.kubeconfig.chmod(0o600)

    def launch(self, program: Path, *flags: str) -> "subprocess.Popen[bytes]":
        with (self.folder / f"{program.name}.log").open("w") as log:
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log, env=self.env)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_api_server(self) -> None:
        folder = self.folder
        store, peer = (f"http://127.0.0.1:{port}" for port in self.ports[1:])
        etcd = self.launch(
            *(ETCD, f"--data-dir={folder}/etcd", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        )
        (folder / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        server = self.launch(
            KUBERNETES / "kube-apiserver",
            *(f"--etcd-servers={store}", f"--secure-port={self.ports[0]}", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={folder}/tls.crt", f"--tls-private-key-file={folder}/tls.key"),
            *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
            f"--service-account-key-file={folder}/tls.crt",
            f"--service-account-signing-key-file={folder}/tls.key",
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.96.0.0/16"),
            "--disable-admission-plugins=TaintNodesByCondition",
        )

        def is_ready() -> bool:
            assert etcd.poll() is None and server.poll() is None, f"see the logs in {folder}"
            try:
                return self.open("GET", "/readyz").read() == b"ok"
            except OSError:
                return False

        eventually(is_ready)

    def start_controllers(self) -> None:
        flags = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        controllers = (
            "statefulset,deployment,replicaset,job,disruption,endpointslice,garbagecollector,namespace,"
            "serviceaccount,persistentvolume-binder,pvc-protection"
        )
        self.launch(KUBERNETES / "kube-controller-manager", *flags, f"--controllers={controllers}")
        self.launch(KUBERNETES / "kube-scheduler", *flags)

    def open(self, method: str, path: str, body: Json | None = None) -> IO[bytes]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        return cast(IO[bytes], self.opener.open(Request(self.url + path, data, headers, method=method)))

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Gives nothing for an object that is not there."""
        try:
            with self.open(method, path, body) as response:
                return cast(Json, json.load(response))
        except HTTPError as error:
            if error.code == 404:
                return {}
            raise Refused(error.read().decode()) from None

    def watch(self, path: str) -> Iterator[tuple[str, Json]]:
        with self.open("GET", f"{path}?watch=true&resourceVersion=0&timeoutSeconds=86400") as events:
            for event in map(json.loads, events):
                yield event["type"], event["object"]


class Release:
    """The release `tessera` in a new namespace, which admits only pods of the restricted security standard."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.namespace = f"test-{secrets.token_hex(3)}"
        self.path = f"/api/v1/namespaces/{self.namespace}"
        self.values: Json = {}
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}})

    def kubectl(self, *arguments: str, text: str = "") -> str:
        return run(KUBERNETES / "kubectl", "-n", self.namespace, *arguments, text=text, env=self.plane.env)

    def helm(self, *arguments: object, values: Json | None = None) -> str:
        """Values are added to those of the last command that succeeded, one level deep."""
        merged = dict(self.values)
        for name, value in (values or {}).items():
            merged[name] = {**merged.get(name, {}), **value} if isinstance(value, dict) else value
        flags = () if values is None else (CHART, "--values", "-")
        command = (KUBERNETES / "helm", "-n", self.namespace, *arguments, *flags)
        output = run(*command, text=json.dumps(merged), env=self.plane.env)
        self.values = merged
        return output

    def add_secret(self, name: str, contents: dict[str, str]) -> None:
        self.plane.call("POST", f"{self.path}/secrets", {"metadata": {"name": name}, "stringData": contents})
