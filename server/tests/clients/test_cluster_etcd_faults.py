"""No fault of etcd stops a healthy node, or takes the cluster back in time."""

import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from certificates import FOR_LOOPBACK, make_certificate, openssl
from clusters import (  # noqa: F401
    SLOTS,
    Etcd,
    Lab,
    Node,
    await_agreement,
    await_replicas,
    call,
    join,
    lab_fixture,
    read,
)
from conftest import PATIENCE, eventually
from faults import Proxy
from shards import PATIENT, answers, await_log, shard
from test_cluster_etcd import SecureEtcd
from test_cluster_moves import KEYS, QUICK, SLOT, ask, fill, move, replica_of

USER = ("--cluster-etcd-user", "root", "--cluster-etcd-password")


def write_confirmed(primary: Node, key: str, value: object) -> None:
    client = primary.connect()
    assert [call(client, "SET", key, value), call(client, "WAIT", 1, 0)] == ["OK", 1]


def empty(etcd: Etcd) -> None:
    """Leaves it stopped."""
    etcd.kill()
    shutil.rmtree(etcd.folder / "default.etcd")


def await_link(nodes: list[Node], status: str) -> None:
    eventually(lambda: all(node.info("etcd_link_status") == status for node in nodes))


def await_pledges(replica: Node, number: int) -> None:
    """A primary asks at most ten times a second, and only once its lease is half over."""
    enough = replica.calls("cluster|pledge") + number
    eventually(lambda: replica.calls("cluster|pledge") >= enough)


def sever(proxy: Proxy) -> None:
    with proxy.lock:
        ends, proxy.sockets = proxy.sockets, []
    for end in ends:
        try:
            end.shutdown(socket.SHUT_RDWR)
        except OSError:
            continue


def logins(etcd: Etcd) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{etcd.url}/metrics", timeout=PATIENCE) as page:
        pattern = r'grpc_server_started_total\{grpc_method="Authenticate".*\} (\d+)'
        return sum(map(int, re.findall(pattern, page.read().decode())))


def etcd_with_users(lab: Lab, *flags: str) -> Etcd:
    lab.etcd.kill()
    etcd: Etcd = lab.start(Etcd, "--bcrypt-cost=4", *flags)
    lab.etcd = etcd
    for command in ["user add root:secret", "user grant-role root root", "auth enable"]:
        etcd.control(*command.split())
    return etcd


def test_a_restored_backup_undoes_nothing(lab: Lab, tmp_path: Path) -> None:
    first, second = join(lab.nodes(2, *QUICK))
    heir = replica_of(lab, second, *QUICK)
    nodes, backup = [first, second, heir], tmp_path / "backup.db"
    lab.etcd.control("snapshot", "save", backup)
    move(first, second)
    assert heir.call("CLUSTER", "FAILOVER") == "OK"
    await_replicas(heir, [second])
    await_agreement(nodes)
    slots, epoch = first.call("CLUSTER", "SLOTS"), first.info("current_epoch")
    fill(heir, KEYS)

    empty(lab.etcd)
    await_link(nodes, "down")
    peer = f"http://127.0.0.1:{lab.etcd.second_port}"
    lab.etcd.control(
        *("snapshot", "restore", backup, f"--data-dir={lab.etcd.folder}/default.etcd"),
        *(f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"),
    )
    assert lab.etcd.start()
    await_link(nodes, "up")
    await_agreement(nodes)
    assert [first.call("CLUSTER", "SLOTS"), first.info("current_epoch")] == [
        slots,
        epoch,
    ]
    assert heir.call("EXISTS", *KEYS) == len(KEYS)

    # A new node has only etcd's word.
    [newcomer] = lab.nodes(1, *QUICK)
    assert newcomer.call("CLUSTER", "MEET", "127.0.0.1", first.port) == "OK"
    assert newcomer.call("GET", KEYS[0]) == f"-MOVED {SLOT} {heir.address}"


def test_a_primary_that_restarts_empty_with_etcd_does_not_wipe_its_replica(
    lab: Lab,
) -> None:
    primary, replica = shard(lab, 1)
    write_confirmed(primary, "k", 1)
    empty(lab.etcd)
    primary.kill()
    replica.to_etcd.cut()
    assert lab.etcd.start() and primary.start()
    await_link([primary], "up")
    eventually(lambda: "a replica may have more data" in primary.call("GET", "k"))
    assert primary.info("awaited_replicas") == replica.id
    assert "a-replica-may-have-more-data" in primary.info("fail_reason")
    replica.to_etcd.heal()
    await_replicas(replica, [primary])
    assert [ask(replica, "GET", "k"), primary.call("DBSIZE")] == ["1", 1]


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_replica_takes_over_with_an_emptied_etcd(lab: Lab, is_ordered: bool) -> None:
    primary, replica = shard(
        lab, 1, "--cluster-replica-no-failover", ["no", "yes"][is_ordered]
    )
    write_confirmed(primary, "k", 1)
    empty(lab.etcd)
    primary.kill()
    await_link([replica], "down")
    assert lab.etcd.start()
    if is_ordered:
        await_link([replica], "up")
        assert replica.call("CLUSTER", "FAILOVER", "TAKEOVER") == "OK"
    eventually(lambda: answers(replica, "GET", "k") == "1")


def test_a_full_etcd_refuses_changes_and_stops_nothing(lab: Lab) -> None:
    lab.etcd.kill()
    lab.etcd = lab.start(Etcd, "--quota-backend-bytes=500000")
    first, second = join(lab.nodes(2, *QUICK))
    replica = replica_of(lab, first, *QUICK)
    waiter = first.connect()
    waiter.send_command("BLPOP", "{b}jobs", 0)
    with pytest.raises(subprocess.CalledProcessError):
        for _ in range(100):
            lab.etcd.control("put", "ballast", "x" * 100_000)
    change = ("CLUSTER", "SETSLOT", SLOT + 1, "MIGRATING", second.id)
    assert "etcd's quota of space is full" in first.call(*change)
    assert first.info("etcd_error") == "etcd's-quota-of-space-is-full"
    # A lease that had been given up would end within this time.
    assert second.call("BLPOP", "a", 3) is None
    assert [node.info("state") for node in (first, second, replica)] == ["ok"] * 3
    assert [first.call("RPUSH", "{b}jobs", 1), read(waiter)] == [1, ["{b}jobs", "1"]]

    lab.etcd.kill()
    lab.etcd.flags = ()
    assert lab.etcd.start()
    lab.etcd.control("alarm", "disarm")
    eventually(lambda: first.call(*change) == "OK")
    assert first.replication("role") == "master"


def test_a_replica_that_restarts_without_etcd_stands_behind_its_primary(
    lab: Lab, capfd: pytest.CaptureFixture[str]
) -> None:
    primary, replica = shard(lab, 1)
    lab.etcd.kill()
    replica.kill()
    eventually(lambda: "a replica gives no pledge" in str(answers(primary, "GET", "k")))
    await_log(capfd, "Bring back etcd or that replica")
    assert replica.start()
    eventually(lambda: answers(primary, "SET", "k", 1) == "OK")
    write_confirmed(primary, "k", 2)


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_no_client_notices_that_etcd_goes_and_returns(lab: Lab, fault: str) -> None:
    first, second = join(lab.nodes(2, *QUICK))
    replica = replica_of(lab, first, *QUICK)
    nodes, waiters = [first, second, replica], [first.connect(), second.connect()]
    for waiter, key in zip(waiters, "ba"):
        waiter.send_command("BLPOP", key, 0)
    if fault == "kill":
        lab.etcd.kill()
    else:
        lab.etcd.process.send_signal(signal.SIGSTOP)
    await_pledges(replica, 25)
    if fault == "kill":
        assert lab.etcd.start()
    else:
        lab.etcd.process.send_signal(signal.SIGCONT)
    await_link(nodes, "up")
    # Leases from before end within this time.
    assert second.call("BLPOP", "{a}other", 3) is None
    for node, waiter, key in zip(nodes, waiters, "ba"):
        assert [node.call("RPUSH", key, 1), read(waiter)] == [1, [key, "1"]]


def test_a_long_script_a_change_and_a_reconnection_replace_no_primary(lab: Lab) -> None:
    primary, replica = shard(lab, 1, "--busy-reply-threshold", 100)
    [other] = lab.nodes(1, *QUICK)
    assert other.call("CLUSTER", "MEET", "127.0.0.1", primary.from_nodes.port) == "OK"
    identity, runner = other.id, primary.connect()
    runner.send_command("EVAL", "while true do end", 1, "k")
    eventually(lambda: str(primary.call("GET", "k")).startswith("-BUSY"))
    assert other.call("CLUSTER", "SETSLOT", SLOT, "NODE", identity) == "OK"
    sever(primary.to_etcd)
    # That is two terms of the primary's lease.
    assert other.call("BLPOP", "b", 4) is None
    assert primary.call("SCRIPT", "KILL") == "OK"
    await_agreement([primary, replica, other])
    assert [primary.call("SET", "k", 1), replica.replication("role")] == ["OK", "slave"]


def test_a_member_whose_name_does_not_resolve_is_passed_over(lab: Lab) -> None:
    # The resolver rejects a label of this length without asking any server.
    urls = f"http://{'x' * 64}.invalid:2379,{lab.etcd.url}"
    # With a wildcard, a node's address is the one that leads to etcd.
    flags = ("--cluster-etcd", urls, "--bind", "0.0.0.0", *QUICK)
    [primary] = join(lab.nodes(1, *flags))
    eventually(lambda: primary.address in primary.call("CLUSTER", "NODES"))
    replica = replica_of(lab, primary, *flags)
    write_confirmed(primary, "k", 1)
    primary.kill()
    eventually(lambda: answers(replica, "GET", "k") == "1")


def test_a_member_that_is_silent_in_the_handshake_is_passed_over(
    lab: Lab, tmp_path: Path
) -> None:
    cert, key = make_certificate(tmp_path, "member", *FOR_LOOPBACK)
    etcd = lab.start(SecureEtcd, f"--cert-file={cert}", f"--key-file={key}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        flags = ("--cluster-etcd-ca-cert-file", cert, "--cluster-etcd")
        lucky = lab.start(Node, *flags, f"{url},{etcd.url}")
        stopped, stuck = (lab.start(Node, *flags, url) for _ in range(2))
        eventually(lambda: stopped.call("PING") == "PONG")
        stopped.process.terminate()
        assert stopped.process.wait(PATIENCE) == 0
        eventually(lambda: lucky.call("CLUSTER", "BUMPEPOCH") == "BUMPED 1")
        eventually(
            lambda: "etcd_error:no-answer-within" in stuck.call("CLUSTER", "INFO")
        )


def test_nodes_that_reconnect_do_not_log_in_again(lab: Lab) -> None:
    etcd = etcd_with_users(lab)
    lab.processes.append(proxy := Proxy(etcd.port))
    url = f"http://127.0.0.1:{proxy.port}"
    nodes = join(lab.nodes(3, "--cluster-etcd", url, *USER, "secret"))
    assert logins(etcd) == len(nodes)
    for _ in range(3):
        sever(proxy)
        for node in nodes:
            eventually(lambda node=node: node.call("CLUSTER", "SAVECONFIG") == "OK")
    assert logins(etcd) == len(nodes)


def test_a_node_that_cannot_log_in_tries_ever_more_rarely(lab: Lab) -> None:
    etcd = etcd_with_users(lab)
    [clock] = join(lab.nodes(1, *USER, "secret"))
    node = lab.start(Node, "--cluster-etcd", etcd.url, *USER, "wrong")
    eventually(lambda: "cannot-log-in" in node.call("CLUSTER", "INFO"))
    before = logins(etcd)
    assert clock.call("BLPOP", "k", 3) is None
    # The least waits are 0.25, 0.5, 1, 2 and 4 seconds, so a slow machine changes little.
    assert logins(etcd) - before <= 5


def test_a_token_is_replaced_when_etcds_users_change(lab: Lab, tmp_path: Path) -> None:
    private, public = tmp_path / "jwt.key", tmp_path / "jwt.pub"
    openssl("genrsa", "-traditional", "-out", private, 2048)
    openssl("rsa", "-in", private, "-pubout", "-out", public)
    tokens = f"--auth-token=jwt,pub-key={public},priv-key={private},sign-method=RS256"
    etcd = etcd_with_users(lab, tokens)
    [node] = lab.nodes(1, *USER, "secret")
    for slot in range(3):
        etcd.control("--user=root:secret", "user", "add", f"user{slot}:word")
        assert node.call("CLUSTER", "ADDSLOTS", slot) == "OK"


def test_a_takeover_with_every_slot_on_the_move(lab: Lab) -> None:
    [source], [target] = join(lab.nodes(1, *PATIENT)), lab.nodes(1, *PATIENT)
    assert target.call("CLUSTER", "MEET", "127.0.0.1", source.port) == "OK"
    heir = replica_of(lab, source, *PATIENT)
    for node, action, peer in (
        (target, "IMPORTING", source.id),
        (source, "MIGRATING", target.id),
    ):
        client = node.connect()
        changes = [("CLUSTER", "SETSLOT", slot, action, peer) for slot in range(SLOTS)]
        client.send_packed_command(
            client.pack_commands([("MULTI",), *changes, ("EXEC",)])
        )
        assert [read(client) for _ in range(SLOTS + 2)][-1] == ["OK"] * SLOTS
    source.kill()
    assert heir.call("CLUSTER", "FAILOVER", "TAKEOVER") == "OK"
    assert heir.call("CLUSTER", "NODES").count("->-") == SLOTS
    identity = heir.id
    eventually(lambda: target.call("CLUSTER", "NODES").count(f"-<-{identity}") == SLOTS)
