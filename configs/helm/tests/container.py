"""A pod's one container, as a process with its own network, mounts, process ids and user."""

import base64
import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from control_plane import ETCD, SERVER, ControlPlane, Json, Refused, run

BRIDGE = "pods"
UNITS = {"Mi": 1 << 20, "Gi": 1 << 30}
http = build_opener(ProxyHandler({}))
# No address is used twice.
numbers = itertools.count(2)


class Missing(Exception):
    """A Secret or ConfigMap that the pod needs."""


class Container:
    def __init__(self, plane: ControlPlane, pod: Json) -> None:
        self.plane, self.pod = plane, pod
        (self.spec,) = pod["spec"]["containers"]
        self.name, self.namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.security = pod["spec"]["securityContext"]
        number = next(numbers)
        self.ip, self.network = f"10.244.{number // 256}.{number % 256}", f"pod{number}"
        self.folder = plane.folder / "pods" / f"{self.namespace}.{self.name}.{number}"
        self.folder.mkdir(parents=True)
        self.log = self.folder / "log"
        self.env: dict[str, str] = {}
        self.process: subprocess.Popen[bytes] | None = None
        self.pid = 0

    def connect(self) -> None:
        name = self.network
        outside = [f"netns add {name}", f"link add {name} type veth peer eth0 netns {name}"]
        run("ip", "-batch", "-", text="\n".join([*outside, f"link set {name} master {BRIDGE} up"]))
        inside = f"address add {self.ip}/16 dev eth0\nlink set eth0 up\nlink set lo up"
        run("ip", "-n", name, "-batch", "-", text=inside)

    def disconnect(self) -> None:
        run("ip", "-batch", "-", text=f"link delete {self.network}\nnetns delete {self.network}")

    def read(self, kind: str, name: str) -> Json:
        return self.plane.call("GET", f"/api/v1/namespaces/{self.namespace}/{kind}/{name}")

    def secret(self, name: str) -> dict[str, str]:
        data = self.read("secrets", name).get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def environment(self) -> dict[str, str]:
        fields = {"metadata.name": self.name, "status.podIP": self.ip}
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "TESSERA_PROC_SELF": "/limits"}
        for variable in self.spec.get("env", []):
            source = variable.get("valueFrom", {})
            if "fieldRef" in source:
                env[variable["name"]] = fields[source["fieldRef"]["fieldPath"]]
            elif not (wanted := source.get("secretKeyRef")):
                env[variable["name"]] = variable["value"]
            elif (value := self.secret(wanted["name"]).get(wanted["key"])) is not None:
                env[variable["name"]] = value
            elif not wanted.get("optional"):
                raise Missing(wanted["name"])
        return env

    def prepare(self, volume: Json) -> Path:
        folder: Path = self.folder / volume["name"]
        files, mode, is_needed = {}, 0, False
        if claim := volume.get("persistentVolumeClaim"):
            name = self.read("persistentvolumeclaims", claim["claimName"])["spec"]["volumeName"]
            folder = self.plane.folder / "volumes" / name
        elif source := volume.get("configMap"):
            files, mode = self.read("configmaps", source["name"]).get("data", {}), source["defaultMode"]
            is_needed = not source.get("optional")
        elif source := volume.get("secret"):
            files, mode = self.secret(source["secretName"]), source["defaultMode"]
            is_needed = True
        if is_needed and not files:
            raise Missing(volume["name"])
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
            (folder / name).chmod(mode)
        for path in [folder, *(folder / name for name in files)]:
            os.chown(path, 0, self.security["fsGroup"])
        folder.chmod(0o2755 if mode else 0o2775)
        return folder

    def mounts(self) -> list[object]:
        """The image is this machine's /usr, with the programs under test."""
        flags: list[object] = ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
        flags += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        flags += ["--tmpfs", "/usr/local", "--dir", "/usr/local/bin", "--dir", "/etc", "--dir", "/secrets"]
        flags += ["--ro-bind", ETCD, "/usr/local/bin/etcd", "--ro-bind", SERVER, "/usr/local/bin/tessera-server"]
        for name in ("bin", "lib", "lib64"):
            flags += ["--symlink", f"usr/{name}", f"/{name}"]
        for name in ("hosts", "nsswitch.conf", "alternatives"):
            flags += ["--ro-bind", f"/etc/{name}", f"/etc/{name}"]
        volumes = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}
        for mount in self.spec["volumeMounts"]:
            volume = volumes[mount["name"]]
            kind = "--ro-bind" if volume.keys() & {"secret", "configMap"} else "--bind"
            flags += [kind, self.prepare(volume), mount["mountPath"]]
        # The server is shown its memory limit, but nothing enforces it.
        limits, amount = self.folder / "limits", self.spec["resources"]["limits"]["memory"]
        limits.mkdir(exist_ok=True)
        (limits / "cgroup").write_text("0::/\n")
        (limits / "mountinfo").write_text("2 1 0:30 / /limits rw - cgroup2 cgroup2 rw\n")
        (limits / "memory.max").write_text(f"{int(amount[:-2]) * UNITS[amount[-2:]]}\n")
        return [*flags, "--ro-bind", limits, "/limits", "--remount-ro", "/"]

    def as_user(self) -> list[str]:
        user, group = self.security["runAsUser"], self.security["runAsGroup"]
        ids = [f"--reuid={user}", f"--regid={group}", f"--groups={self.security['fsGroup']}"]
        return ["setpriv", *ids, "--no-new-privs", "--bounding-set=-all"]

    def start(self) -> None:
        self.env = self.environment()
        words = self.spec["command"] + self.spec.get("args", [])
        command = [re.sub(r"\$\((\w+)\)", lambda name: self.env.get(name[1], name[0]), word) for word in words]
        mounts = self.mounts()
        reader, writer = os.pipe()
        sandbox = [shutil.which("nsenter"), f"--net=/run/netns/{self.network}", "bwrap", "--info-fd", writer]
        sandbox += ["--unshare-pid", "--as-pid-1", *map(str, mounts)]
        sandbox += ["--chdir", self.spec.get("workingDir", "/"), *self.as_user()]
        with self.log.open("a") as log, open(reader) as info:
            self.process = subprocess.Popen(
                [*map(str, sandbox), *command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
            )
            os.close(writer)
            self.pid = json.load(info)["child-pid"]

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def signal(self, number: int) -> None:
        if self.is_running():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def execute(self, *command: str) -> str:
        """As `kubectl exec` does."""
        enter = ("nsenter", "--target", self.pid, "--mount", "--net", "--pid", "--root", "--wd")
        return run(*enter, *self.as_user(), *command, env=self.env)

    def passes(self, probe: Json) -> bool:
        try:
            if "exec" in probe:
                self.execute(*probe["exec"]["command"])
            else:
                ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
                url = f"http://{self.ip}:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
                http.open(url, timeout=probe["timeoutSeconds"]).close()
        except (OSError, Refused):
            return False
        return True
