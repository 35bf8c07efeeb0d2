"""What the chart renders, as a real API server takes it. No controller runs, so no pod does."""

import base64
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import redis
from control_plane import (
    CHART,
    SERVER,
    ControlPlane,
    Json,
    Refused,
    Release,
    eventually,
    run,
)

AWKWARD = "a \"b\" 'c' \\n \\x41 $(POD_IP) $HOME `id` {{ . }} é\u2028\t\f\r\nport 1\n#: - \\"
CLUSTER: Json = {"cluster": {"enabled": True}}
EVERYTHING: Json = {
    "image": {"repository": "registry.example/tessera", "tag": "1.0", "pullSecrets": ["123"]},
    "cluster": {"enabled": True, "primaries": 2, "replicas": 2, "retiring": 1},
    "auth": {"existingSecret": "true", "existingSecretKey": "no"},
    "tls": {"secret": "tls", "authClients": True},
    "configSecret": "users",
    "persistence": {"size": "1.5Ti", "storageClass": "fast"},
    "service": {"annotations": {"note": AWKWARD}},
    "antiAffinity": "preferred",
    "podAnnotations": {"note": AWKWARD},
    "podLabels": {"team": "1"},
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}
    ],
    "nodeSelector": {"disk": "ssd"},
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]
        }
    },
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "priorityClassName": "high",
    "etcd": {"members": 5, "tlsSecret": "etcd", "storageClass": "fast"},
}
USERS_ETCD: Json = {"endpoints": ["https://etcd:2379"], "user": "u", "passwordSecret": "p", "tlsSecret": "t"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.start_api_server()
        yield plane


@pytest.fixture
def release(plane: ControlPlane) -> Release:
    return Release(plane)


def admit(release: Release, values: Json) -> dict[str, Json]:
    """An unknown field is an error, and so is a pod that the restricted security standard would refuse."""
    flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=json")
    text = release.kubectl("create", *flags, "-f", "-", text=release.helm("template", "tessera", values=values))
    items = json.loads("[" + text.replace("\n}\n{", "\n},{") + "]")
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in items}


def upgrade(release: Release, **values: object) -> None:
    release.helm("upgrade", "--install", "tessera", "--no-hooks", values=values)


def pod_template(release: Release, name: str) -> str:
    return release.kubectl("get", "statefulset", name, "--output=jsonpath={.spec.template}")


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        ({}, {"tessera": 1}),
        ({"auth": {"enabled": False}, "persistence": {"enabled": False}}, {"tessera": 1}),
        (CLUSTER, {"tessera-0": 2, "tessera-1": 2, "tessera-2": 2, "tessera-etcd": 3}),
        ({"cluster": {"enabled": True, "primaries": 1, "replicas": 0}, "etcd": USERS_ETCD}, {"tessera-0": 1}),
        (EVERYTHING, {"tessera-0": 3, "tessera-1": 3, "tessera-2": 3, "tessera-etcd": 5}),
    ],
)
def test_the_api_server_takes_the_manifests(release: Release, values: Json, sizes: dict[str, int]) -> None:
    release.helm("lint", "--strict", values=values)
    objects = admit(release, values).values()
    sets = {it["metadata"]["name"]: it["spec"] for it in objects if it["kind"] == "StatefulSet"}
    assert {name: spec["replicas"] for name, spec in sets.items()} == sizes
    budgets = {it["metadata"]["name"]: it["spec"]["selector"] for it in objects if it["kind"] == "PodDisruptionBudget"}
    assert budgets == {name: spec["selector"] for name, spec in sets.items() if "cluster" in values}


def test_the_pod_monitor_finds_the_metrics_port(release: Release) -> None:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "PodMonitor", "plural": "podmonitors"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": "podmonitors.monitoring.coreos.com"}, "spec": spec}
    release.plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    eventually(lambda: "podmonitors" in release.kubectl("api-resources"))
    objects = admit(release, {"podMonitor": {"enabled": True, "labels": {"release": "prometheus"}}})
    monitor, pod = objects["PodMonitor/tessera"], objects["StatefulSet/tessera"]["spec"]["template"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert f"metrics-port {ports[monitor['spec']['podMetricsEndpoints'][0]['port']]}\n" in (
        objects["ConfigMap/tessera"]["data"]["tessera.conf"]
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"cluster": {"primarys": 3}}, "primarys"),
        ({"cluster": {"primaries": 0}}, "primaries"),
        ({"auth": {"password": 123}}, "password"),
        ({"resources": {"limits": {"memory": "512m"}}}, "memory"),
        ({"etcd": {"members": 2}}, "members"),
        ({"config": {"hz 1\nport": 1}}, "propertyName"),
        ({"config": {"save": {"60": 1}}}, "save"),
        ({"config": {"requirepass": "x"}}, "config.requirepass is the chart's"),
        ({"fullnameOverride": "a" * 41}, "set fullnameOverride"),
        ({"podLabels": {"tessera/shard": "1"}}, "selects pods by tessera/shard"),
        ({"auth": {"enabled": False, "password": "x"}}, "need auth.enabled"),
        ({"tls": {"authClients": True}}, "needs tls.secret"),
        ({**CLUSTER, "service": {"type": "LoadBalancer"}}, "must be ClusterIP"),
        ({"etcd": {**USERS_ETCD, "tlsSecret": ""}}, "must be https with"),
        ({"etcd": {**USERS_ETCD, "passwordSecret": ""}}, "go together"),
        ({"etcd": {**USERS_ETCD, "endpoints": []}}, "set etcd.endpoints"),
    ],
)
def test_a_wrong_value_is_named(release: Release, values: Json, cause: str) -> None:
    with pytest.raises(Refused, match=cause):
        release.helm("template", "tessera", values=values)


def test_passwords_and_settings_reach_the_server_as_they_are(release: Release, tmp_path: Path) -> None:
    config = {
        "proc-title-template": AWKWARD,
        "maxmemory": 10_000_000_000,
        "rdbcompression": False,
        "save": [60, 1],
        "rename-command": [["KEYS", ""], ["TIME", "a b"]],
        "user": [],
        "hz": None,
    }
    objects = admit(release, {"auth": {"password": AWKWARD, "secondPassword": f"!{AWKWARD}\n"}, "config": config})
    for name, text in objects["ConfigMap/tessera"]["data"].items():
        (tmp_path / name).write_text(text)
    first, second = (base64.b64decode(text).decode() for _, text in sorted(objects["Secret/tessera"]["data"].items()))
    (tmp_path / "tessera-server").symlink_to(SERVER)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "REDISCLI_AUTH": first, "SECOND_PASSWORD": second}
    command = ["bash", f"{tmp_path}/start.sh", f"{tmp_path}/tessera.conf", "--dir", str(tmp_path), "--shards", "1"]
    command += ["--port", "0", "--metrics-port", "0", "--unixsocket", "socket"]
    with pytest.raises(Refused, match="password in the Secret is empty"):
        run(*command, env={**env, "REDISCLI_AUTH": ""})

    def ask(password: str | None, *words: str) -> object:
        with redis.Redis(unix_socket_path=str(tmp_path / "socket"), password=password, decode_responses=True) as client:
            return client.execute_command(*words)

    def is_up() -> bool:
        assert server.poll() is None
        with suppress(redis.ConnectionError):
            return bool(ask(AWKWARD, "PING"))
        return False

    with subprocess.Popen(command, env=env) as server:
        try:
            eventually(is_up)
            expected = {
                "requirepass": AWKWARD,
                "proc-title-template": AWKWARD,
                "maxmemory": "10000000000",
                "rdbcompression": "no",
                "save": "60 1",
            }
            assert ask(f"!{AWKWARD}\n", "CONFIG GET", *expected) == expected
            assert ask(AWKWARD, "EVAL", "return #redis.call('a b')", "0") == 2
            with pytest.raises(redis.AuthenticationError):
                ask(None, "PING")
            assert b"$HOME" not in Path(f"/proc/{server.pid}/cmdline").read_bytes()
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (["0-0 myself,master - 0-16383", "0-1 slave 0-0", "0-2 slave 0-0"], None),
        (["0-0 myself,master - 0-9", "1-0 master - 10-16383"], "cluster.primaries=1 and cluster.retiring=1"),
        (["0-0 myself,master - 0-16383", "1-0 master -"], "slots may still move"),
        (["0-0 myself,master - 0-16383", "1-0 master,fail -"], None),
        (["0-0 myself,slave 0-2", "0-2 master,fail - 0-16383"], "no pod that stays can take over"),
        (["0-0 myself,slave 0-1", "0-1 master,fail - 0-16383", "0-2 slave 0-1"], "may have the only data"),
    ],
)
def test_the_check_keeps_pods_that_are_needed(tmp_path: Path, nodes: list[str], cause: str | None) -> None:
    """The values ask for one primary with one replica. Each node tells this topology, and refuses all else."""
    lines = ["cluster_slots_assigned:16384", "cluster_known_nodes:2"]
    for pod, flags, primary, *slots in map(str.split, nodes):
        node, leader = (name.replace("-", "").zfill(40) if name != "-" else name for name in (pod, primary))
        lines.append(f"{node} 127.0.0.1:6379@0,t-{pod}.d {flags} {leader} 0 0 1 connected {' '.join(slots)}")
    (tmp_path / "topology").write_text("\n".join(lines))
    (tmp_path / "redis-cli").write_text(f'#!/bin/sh\n[ $# = 4 ] && exec cat "{tmp_path}/topology"\necho ERR\nexit 1\n')
    (tmp_path / "redis-cli").chmod(0o755)
    (tmp_path / "tessera-server").symlink_to(SERVER)
    shape = {"NAME": "t", "DOMAIN": "d", "PRIMARIES": "1", "RETIRING": "0", "REPLICAS": "1"}
    with pytest.raises(Refused, match=cause) if cause else nullcontext():
        run(CHART / "files/check.sh", "/dev/null", env={"PATH": f"{tmp_path}:{os.defpath}", **shape})


def test_servers_restart_only_for_what_concerns_them(release: Release) -> None:
    upgrade(release, **CLUSTER)
    templates = [pod_template(release, "tessera-0")]
    password = release.plane.call("GET", f"{release.path}/secrets/tessera")["data"]["password"]
    upgrade(release, cluster={"primaries": 4, "replicas": 2})
    assert pod_template(release, "tessera-0") == templates[0]

    for values in [{"auth": {"password": "new"}}, {"auth": {"password": "new", "secondPassword": "old"}}]:
        with pytest.raises(Refused, match="by way of auth.secondPassword"):
            upgrade(release, **values)
    rotation = {"password": "new", "secondPassword": base64.b64decode(password).decode()}
    changes: list[Json] = [{"config": {"hz": 20}}, {"auth": {"secondPassword": "new"}}, {"auth": rotation}]
    for change in changes:
        upgrade(release, **change)
        templates.append(pod_template(release, "tessera-0"))
    assert len(set(templates)) == len(templates)


def test_an_upgrade_that_would_split_a_cluster_is_refused(release: Release) -> None:
    upgrade(release, **CLUSTER)
    changes: dict[str, object] = {
        "cluster": {"enabled": False},
        "auth": {"enabled": False},
        "tls": {"secret": "tls"},
        "etcd": {"members": 5},
        "fullnameOverride": "other",
    }
    for name, value in changes.items():
        with pytest.raises(Refused, match=f"cannot make this change to {name}"):
            upgrade(release, **{name: value})
