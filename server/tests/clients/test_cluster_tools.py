"""redis-cli --cluster, and stock cluster clients while slots move."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import redis
from clusters import TOOLS, await_agreement, join, lab_fixture, manage, reshard  # noqa: F401
from conftest import eventually, free_port

# Few slots move, so that the tests are quick. These tags are in the lowest.
LOW_SLOTS = 12
TAGS = [
    tag
    for tag in map(str, range(20_000))
    if redis.crc.key_slot(tag.encode()) < LOW_SLOTS
]


def client_of(node):
    return redis.RedisCluster(host="127.0.0.1", port=node.port, decode_responses=True)


def keys_held(nodes):
    return [node.call("DBSIZE") for node in nodes]


def test_a_cluster_grows_and_shrinks(lab):
    *nodes, extra = lab.nodes(4)
    entry = nodes[0].address
    manage("create", *(node.address for node in nodes))
    await_agreement(nodes)
    client = client_of(nodes[0])
    data = {f"{{{tag}}}{number}": str(number) for tag in TAGS for number in range(15)}
    client.mset_nonatomic(data)
    assert f"{len(data)} keys in 3 masters" in manage("info", entry)

    manage("add-node", extra.address, entry)
    await_agreement([*nodes, extra])
    reshard(nodes[0], extra, LOW_SLOTS)
    assert keys_held([*nodes, extra]) == [0, 0, 0, len(data)]
    manage("del-node", entry, extra.id, succeeds=False)
    manage(
        "rebalance",
        entry,
        "--cluster-weight",
        f"{extra.id}=0",
        "--cluster-threshold",
        "0.01",
    )
    manage("del-node", entry, extra.id)
    await_agreement(nodes)
    assert "All 16384 slots covered" in manage("check", entry)
    assert sum(keys_held(nodes)) == len(data)
    assert [node.info("known_nodes") for node in [*nodes, extra]] == [
        "3",
        "3",
        "3",
        "1",
    ]
    assert client_of(nodes[0]).mget_nonatomic(list(data)) == list(data.values())


def test_fix_closes_and_covers_slots(lab):
    first, second, third = nodes = join(lab.nodes(3))
    data = {"b": "1", "{b}x": "2", "{b}y": "3", "f": "4", "a": "5"}
    client_of(first).mset_nonatomic(data)
    # One move stopped halfway, one was only announced, and two slots have no owner.
    second.call("CLUSTER", "SETSLOT", 3300, "IMPORTING", first.id)
    first.call("CLUSTER", "SETSLOT", 3300, "MIGRATING", second.id)
    assert first.call("MIGRATE", "127.0.0.1", second.port, "b", 0, 30000) == "OK"
    first.call("CLUSTER", "SETSLOT", 3168, "MIGRATING", third.id)
    third.call("CLUSTER", "DELSLOTS", 15495, 16000)
    eventually(lambda: all(node.info("state") == "fail" for node in nodes))
    for node in nodes:
        node.call("CONFIG", "SET", "cluster-require-full-coverage", "no")
    await_agreement(nodes)
    manage("check", first.address, succeeds=False)
    manage("fix", first.address)
    await_agreement(nodes)
    manage("check", first.address)
    assert sum(keys_held(nodes)) == len(data)
    assert client_of(first).mget_nonatomic(list(data)) == list(data.values())


def shuttle(nodes):
    """Moves the lowest slots to the second node, and back."""
    for source, target in nodes[:2], nodes[1::-1]:
        await_agreement(nodes)
        reshard(source, target, LOW_SLOTS)


def test_redis_py_loses_and_repeats_nothing(lab):
    nodes = join(lab.nodes(3))
    is_over = threading.Event()

    def produce(name):
        client = client_of(nodes[0])
        for turn in count():
            for tag in TAGS:
                assert client.incr(f"{{{tag}}}{name}") == turn + 1
                client.rpush(f"{{{TAGS[0]}}}jobs", f"{name} {tag} {turn}")
            if is_over.is_set():
                return [
                    f"{name} {tag} {done}" for done in range(turn + 1) for tag in TAGS
                ]

    def consume():
        client, jobs = client_of(nodes[0]), []
        while (job := client.blpop(f"{{{TAGS[0]}}}jobs", 0)[1]) != "end":
            jobs.append(job)
        return jobs

    with ThreadPoolExecutor() as pool:
        producers = {name: pool.submit(produce, name) for name in "xy"}
        consumer = pool.submit(consume)
        try:
            shuttle(nodes)
        finally:
            is_over.set()
            errors = [producer.exception() for producer in producers.values()]
            client_of(nodes[0]).rpush(f"{{{TAGS[0]}}}jobs", "end")
    assert [str(error) for error in errors if error] == []
    for name, producer in producers.items():
        assert [job for job in consumer.result() if job[0] == name] == producer.result()
    assert keys_held(nodes) == [2 * len(TAGS), 0, 0]


def test_ioredis_loses_and_repeats_nothing(lab):
    nodes = join(lab.nodes(3))
    program = Path(__file__).with_name("ioredis_cluster.cjs")
    environment = {**os.environ, "NODE_PATH": str(TOOLS / "node/node_modules")}
    command = ["node", program, str(nodes[0].port), *TAGS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as load:
        assert load.stdout.readline() == "running\n"
        shuttle(nodes)
        assert load.communicate(timeout=60)[0] == "done\n"


def test_load_generators_run_through_resharding(lab):
    nodes = join(lab.nodes(3))
    is_over = threading.Event()

    def repeat(*words):
        reports = []
        while not (reports and is_over.is_set()):
            command = map(str, [*words, "--cluster", "-p", nodes[0].port, "-q"])
            reports.append(subprocess.check_output(command, text=True, timeout=60))
        return reports

    counters = [f"{{{tag}}}count" for tag in TAGS]
    benchmark = [TOOLS / "redis/bin/redis-benchmark", "-c", 3, "-n", 1000, "-t", "set"]
    loadgen = [Path(os.environ["TESSERA_SERVER"]).with_name("tessera-loadgen")]
    loadgen += ["-c", 2, "--requests", 50, "--rate", 50, "--json", "-"]
    loadgen += ["--allow-missed-rate"]
    loadgen += [word for key in counters for word in ("--command", f"INCR {key}")]
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(repeat, *words) for words in (benchmark, loadgen)]
        try:
            eventually(lambda: nodes[0].calls("set") and nodes[0].calls("incr"))
            shuttle(nodes)
        finally:
            is_over.set()
    assert all("requests per second" in report for report in runs[0].result())
    reports = [json.loads(report) for report in runs[1].result()]
    assert any(report["cluster"]["moved"] for report in reports)
    total = str(sum(report["operations"] for report in reports))
    assert client_of(nodes[0]).mget_nonatomic(counters) == [total] * len(counters)


def test_the_script_brings_a_cluster_up_and_down():
    script = Path(__file__).parents[3] / "scripts/cluster"
    # It needs a run of ports, which are looked for below those that the system hands out.
    port = 10_000 + free_port() % 1000 * 20
    environment = {
        **os.environ,
        "TESSERA_CLUSTER_PORT": os.environ.get("TESSERA_CLUSTER_PORT", str(port)),
    }
    port = int(environment["TESSERA_CLUSTER_PORT"])
    subprocess.run([script, "up"], env=environment, check=True, timeout=60)
    try:
        eventually(
            lambda: (
                manage("check", f"127.0.0.1:{port + 1}").count("1 additional replica")
                == 3
            )
        )
    finally:
        subprocess.run([script, "down"], env=environment, check=True, timeout=60)
    assert not (TOOLS / f"cluster-{port}").exists()
