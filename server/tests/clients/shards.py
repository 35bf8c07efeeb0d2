"""A primary and its replicas, with links that can be cut."""

from contextlib import suppress

import redis
from clusters import Node, attach, await_replicas
from conftest import eventually
from faults import Proxy

DOWN = "-CLUSTERDOWN The cluster is down"
LAPSED = (
    f"{DOWN}, since this primary has no lease from etcd and a replica gives no pledge"
)
RESTARTED = f"{DOWN}, since this primary has restarted and a replica may have more data"
# With this no lease lapses during a test.
PATIENT = ("--cluster-node-timeout", "60000")


def start(lab, *flags):
    """A node that reaches etcd through one proxy, and that other nodes reach through another."""
    to_etcd, from_nodes = Proxy(lab.etcd.port), Proxy()
    lab.processes += to_etcd, from_nodes
    node = lab.start(
        Node,
        *("--cluster-etcd", f"http://127.0.0.1:{to_etcd.port}"),
        *("--cluster-announce-port", from_nodes.port),
        *("--cluster-node-timeout", 2000, *flags),
    )
    node.to_etcd, node.from_nodes, from_nodes.target = to_etcd, from_nodes, node.port
    eventually(lambda: node.info("etcd_link_status") == "up")
    return node


def add_replica(lab, primary, *flags):
    replica = start(lab, *flags)
    attach(replica, primary, primary.from_nodes.port)
    return replica


def shard(lab, replicas, *flags):
    primary = start(lab, *flags)
    assert primary.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383) == "OK"
    others = [add_replica(lab, primary, *flags) for _ in range(replicas)]
    await_replicas(primary, others)
    return [primary, *others]


def answers(node, *words):
    """Like `call`, for a node that closes connections as its tenure ends."""
    with suppress(redis.ConnectionError):
        return node.call(*words)


def status(lab, node):
    return lab.etcd.control(
        "get", f"/tessera/1/default/alive/{node.id}", "--print-value-only"
    )


def await_return(history, nodes, heir):
    await_replicas(heir, [node for node in nodes if node is not heir])
    history.await_write(heir, is_confirmed=True)


def await_log(capfd, text):
    """Waits until some node has logged the text."""
    logged = []

    def has_logged():
        logged.extend(capfd.readouterr())
        return text in "".join(logged)

    eventually(has_logged)
