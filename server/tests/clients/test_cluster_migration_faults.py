"""A crash at either end of an atomic migration leaves one owner, which has every key."""

import pytest
from clusters import Lab, Node, await_agreement, lab_fixture  # noqa: F401
from conftest import eventually
from migrations import (
    KEYS,
    SEAL,
    STORE,
    Pair,
    await_state,
    fill,
    migrate,
    stored,
    task,
)

QUICK = ("--cluster-node-timeout", "2000")
FILES = {
    "rdb": ("--save", "3600 1"),
    "aof": ("--appendonly", "yes", "--appendfsync", "always"),
}


def stop_at(pair: Pair, step: str) -> None:
    pair.run_until(STORE if step == "copy" else SEAL)
    if step == "commit":
        # The source's transaction is on its way, and may yet arrive.
        pair.to_etcd.cut()
        pair.link.lift_barrier()
        await_state(pair.source, "stream-eof")


def sole_owner(primaries: list[Node]) -> Node:
    """Waits until one has all the keys, and the other none."""

    def settled() -> list[Node] | None:
        if any(node.info("slot_migration_active_tasks") != "0" for node in primaries):
            return None
        owners = [node for node in primaries if node.call("EXISTS", *KEYS) == len(KEYS)]
        return owners if sum(map(stored, primaries)) == len(KEYS) else None

    [owner] = eventually(settled)
    return owner


@pytest.mark.parametrize("step", ["copy", "commit"])
@pytest.mark.parametrize("end", ["source", "target"])
def test_a_replica_takes_over(lab: Lab, end: str, step: str) -> None:
    pair = Pair(lab, *QUICK)
    victim = getattr(pair, end)
    other = pair.target if end == "source" else pair.source
    heir = pair.replica_of(victim)
    fill(pair.source)
    assert end == "target" or victim.call("WAIT", 1, 0) == 1
    stop_at(pair, step)
    victim.kill()
    pair.to_etcd.heal()
    pair.link.lift_barrier()
    eventually(lambda: heir.replication("role") == "master")
    owner = sole_owner([heir, other])
    if end == "source":
        assert owner is pair.target
    elif step == "copy":
        assert owner is pair.source
    migrate(other if owner is heir else heir)
    assert sole_owner([heir, other]) is not owner


@pytest.mark.parametrize(
    ("files", "step"), [("rdb", "commit"), ("rdb", "end"), ("aof", "copy"), ("aof", "end")]
)
def test_both_ends_restart(lab: Lab, files: str, step: str) -> None:
    pair = Pair(lab, *FILES[files])
    nodes = [pair.source, pair.target]
    fill(pair.source)
    assert pair.source.call("SAVE") == "OK"
    if step == "end":
        migrate(pair.target)
    else:
        stop_at(pair, step)
    for node in nodes:
        node.kill()
    pair.to_etcd.heal()
    pair.link.lift_barrier()
    assert all(node.start() for node in nodes)
    eventually(lambda: all(node.call("PING") == "PONG" for node in nodes))
    await_agreement(nodes)
    owner = sole_owner(nodes)
    assert step == "commit" or owner is nodes[step == "end"]


def test_a_source_that_does_not_know_the_outcome_takes_no_write(lab: Lab) -> None:
    pair = Pair(lab, *QUICK)
    fill(pair.source)
    stop_at(pair, "commit")
    eventually(lambda: task(pair.source)["state"] == "failed")
    assert pair.source.call("SET", KEYS[0], "new").startswith(("-TRYAGAIN", "-CLUSTERDOWN"))
    pair.to_etcd.heal()
    assert sole_owner([pair.source, pair.target]) is pair.target
    assert pair.target.call("GET", KEYS[0]) == "old"
