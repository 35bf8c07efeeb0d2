"""What nodes do when they or etcd stop, and what the design assumes of etcd."""

import json
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

from certificates import FOR_LOOPBACK, make_certificate
from clusters import (  # noqa: F401
    Etcd,
    Node,
    attach,
    await_agreement,
    await_replicas,
    join,
    lab_fixture,
)
from conftest import eventually, free_port
from faults import History

SHORT = ("--cluster-node-timeout", "1000")
# Otherwise etcd refuses a new member for some seconds after the last.
LENIENT = "--strict-reconfig-check=false"


def test_a_node_keeps_its_identity_and_its_file(lab):
    first, second = nodes = join(lab.nodes(2, *SHORT))
    identity, slots = first.id, first.call("CLUSTER", "SLOTS")
    rival = [*map(str, first.command()), "--port", str(free_port())]
    refusal = subprocess.run(
        rival, cwd=first.folder, capture_output=True, text=True, timeout=30, check=False
    )
    assert refusal.returncode == 1 and "another server is using it" in refusal.stderr

    first.kill()
    eventually(lambda: "master,fail" in second.call("CLUSTER", "NODES"))
    assert second.call("GET", "a") == "-CLUSTERDOWN The cluster is down"
    assert first.start()
    await_agreement(nodes)
    assert (first.id, first.call("CLUSTER", "SLOTS")) == (identity, slots)

    assert first.call("CLUSTER", "RESET", "HARD") == "OK"
    assert (
        first.id != identity and first.id in (first.folder / "nodes.conf").read_text()
    )
    eventually(lambda: second.info("known_nodes") == "1")


def test_without_etcd_only_changes_wait(lab):
    first, second = nodes = join(lab.nodes(2, *SHORT))
    assert [node.call("CLUSTER", "SAVECONFIG") for node in nodes] == ["OK", "OK"]
    slots = first.call("CLUSTER", "SLOTS")
    lab.etcd.kill()
    eventually(lambda: first.info("etcd_link_status") == "down")
    assert "the change was not made" in first.call("CLUSTER", "DELSLOTS", 1)
    assert first.call("SET", "b", 1) == "OK"
    # A node that starts cannot know whether its slots have moved.
    second.kill()
    assert second.start()
    assert second.call("CLUSTER", "SLOTS") == slots
    assert "has not reached etcd" in second.call("GET", "a")

    # The nodes put their records back into an etcd that has lost them.
    shutil.rmtree(lab.etcd.folder / "default.etcd")
    assert lab.etcd.start()
    eventually(lambda: first.info("etcd_link_status") == "up")
    await_agreement(nodes)
    assert (first.call("CLUSTER", "SLOTS"), first.call("GET", "b")) == (slots, "1")


def test_a_node_catches_up_after_a_pause_and_a_compaction(lab):
    first, second = nodes = join(lab.nodes(2, *SHORT))
    identity = first.id
    second.process.send_signal(signal.SIGSTOP)
    eventually(lambda: first.info("state") == "fail")
    # The restart cuts the paused node's watch off from the changes that are then compacted.
    lab.etcd.kill()
    assert lab.etcd.start()
    eventually(
        lambda: first.call("CLUSTER", "SETSLOT", 15495, "NODE", identity) == "OK"
    )
    revision = json.loads(lab.etcd.control("put", "other", "key", "-w", "json"))[
        "header"
    ]["revision"]
    lab.etcd.control("compact", revision)
    second.process.send_signal(signal.SIGCONT)
    await_agreement(nodes)
    assert second.call("GET", "a") == f"-MOVED 15495 {first.address}"


def test_of_nodes_that_race_for_a_slot_one_wins(lab):
    nodes = join(lab.nodes(3))
    nodes[0].call("CLUSTER", "DELSLOTSRANGE", 0, 19)
    with ThreadPoolExecutor() as pool:
        for slot in range(20):
            replies = pool.map(
                lambda node, slot=slot: node.call("CLUSTER", "ADDSLOTS", slot), nodes
            )
            assert sorted(replies) == [f"-ERR Slot {slot} is already busy"] * 2 + ["OK"]
    await_agreement(nodes)


def test_clusters_with_other_names_stay_apart(lab):
    [ours], [theirs] = lab.nodes(1), lab.nodes(1, "--cluster-name", "other")
    assert "No running node announces" in ours.call(
        "CLUSTER", "MEET", "127.0.0.1", theirs.port
    )


class Member(Etcd):
    """Joins the etcd of the member that it is given."""

    def __init__(self, folder, founder):
        self.founder = founder
        super().__init__(folder)

    def start(self):
        peer = f"--peer-urls=http://127.0.0.1:{self.second_port}"
        added = self.founder.control("member", "add", self.folder.name, peer)
        members = re.search(r'ETCD_INITIAL_CLUSTER="(.*)"', added)[1]
        self.flags = [f"--name={self.folder.name}", f"--initial-cluster={members}"]
        self.flags += ["--initial-cluster-state=existing", LENIENT]
        return super().start()


def test_nodes_go_on_when_etcds_leader_dies(lab):
    founder = lab.start(Etcd, LENIENT)
    members = [founder]
    for _ in range(2):
        members.append(lab.start(Member, founder))
        members[-1].control("put", "joined", "yes")

    def leads(member):
        status = json.loads(member.control("endpoint", "status", "-w", "json"))[0][
            "Status"
        ]
        return status.get("leader") == status["header"]["member_id"]

    leader = eventually(lambda: next(filter(leads, members), None))
    urls = [member.url for member in sorted(members, key=lambda one: one is not leader)]
    flags = ("--cluster-etcd", ",".join(urls), "--cluster-node-timeout", 60_000)
    primary, replica = nodes = lab.nodes(2, *flags)
    join([primary])
    attach(replica, primary)
    await_replicas(primary, [replica])
    with History(nodes) as history:
        history.await_write(primary)
        leader.kill()
        history.await_write(primary, is_confirmed=True)
        eventually(lambda: replica.call("CLUSTER", "FAILOVER") == "OK")
        history.await_write(replica)
    history.check(primary, replica, loses_nothing=True)


class SecureEtcd(Etcd):
    scheme = "https"


def test_etcd_with_tls_and_users_and_a_dead_member(lab, tmp_path):
    authority, authority_key = make_certificate(tmp_path, "authority")
    signed = ("-CA", authority, "-CAkey", authority_key)
    cert, key = make_certificate(tmp_path, "member", *signed, *FOR_LOOPBACK)
    etcd = lab.start(
        SecureEtcd,
        f"--cert-file={cert}",
        f"--key-file={key}",
        f"--trusted-ca-file={authority}",
        "--bcrypt-cost=4",
    )
    for command in [
        "user add root:root",
        "user grant-role root root",
        "role add nodes",
        "role grant-permission nodes --prefix readwrite /tessera/",
        "user add node:secret",
        "user grant-role node nodes",
        "auth enable",
    ]:
        etcd.control(
            f"--cacert={authority}", f"--cert={cert}", f"--key={key}", *command.split()
        )
    lab.etcd.kill()
    flags = [
        "--cluster-etcd",
        f"https://{lab.etcd.address},{etcd.url}",
        "--cluster-etcd-user",
        "node",
        *SHORT,
    ]
    flags += [
        "--cluster-etcd-ca-cert-file",
        authority,
        "--cluster-etcd-cert-file",
        cert,
        "--cluster-etcd-key-file",
        key,
    ]
    good, bad = (
        lab.start(Node, *flags, "--cluster-etcd-password", word)
        for word in ("secret", "wrong")
    )
    eventually(lambda: good.call("CLUSTER", "BUMPEPOCH") == "BUMPED 1")
    assert "the change was not made" in bad.call("CLUSTER", "BUMPEPOCH")
