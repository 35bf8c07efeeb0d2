"""The metrics against redis_exporter, the shipped alerts and dashboard against Prometheus, and a cluster's
readiness and hot keys."""

import json
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

from clusters import Etcd, RedisNode, attach, await_replicas, call, join, lab_fixture  # noqa: F401
from conftest import PATIENCE, eventually
from prometheus import CONFIGS, Exporter, Prometheus, Watched, fetch, installed, scrape

MANUAL = (CONFIGS / "../../docs/monitoring.md").read_text()
# The manual gives the reasons. The exporter makes nonsense of INFO keysizes and of the link to etcd.
LEFT_OUT = re.compile(r"redis_(exporter_|target_scrape|cluster_etcd|last_key_groups|db_keys_cached|db\d+_distrib)")
# These change with time, or with the exporter's own connection and commands.
UNSTEADY = re.compile(
    "cpu|time|seconds_ago|lag|ttl|offset|history|allocator|mem|buffer|connect(ed_clients|ions)"
    "|defrag|net_|processed|slow|cmd=(info|config|client|latency|cluster|replconf|ping)"
)


def member(lab, *flags, etcd=None):
    node = lab.start(Watched, "--cluster-enabled", "yes", "--cluster-etcd", (etcd or lab.etcd).url, *flags)
    eventually(lambda: node.info("etcd_link_status") == "up")
    return node


def replica_of(lab, primary, *flags):
    replica = lab.start(Watched, "--replicaof", "127.0.0.1", primary.port, *flags)
    eventually(lambda: replica.readiness()[0] == 200)
    return replica


def replicated_cluster(lab, *flags):
    [primary], replica = join([member(lab, *flags)]), member(lab, *flags)
    attach(replica, primary)
    await_replicas(primary, [replica])
    return primary, replica


def eventually_empty(find):
    """Waits until the function finds nothing wrong."""
    deadline = time.monotonic() + 2 * PATIENCE
    while wrong := find():
        assert time.monotonic() < deadline, str(wrong)
        time.sleep(0.2)


def test_the_page_has_what_the_exporter_reads(lab):
    flags = ["--shards", 3, "--appendonly", "yes", "--maxmemory", "50mb", "--latency-monitor-threshold", 100]
    primary, replica = replicated_cluster(lab, *flags)
    subscriber = primary.connect()
    call(subscriber, "SUBSCRIBE", "news")
    for command in ["SET a 1 EX 1000", "SET b x", "GET a", "GET c", "INCR b", "DEBUG SLEEP 0.1", "SAVE"]:
        primary.call(*command.split())
    exporter = lab.start(Exporter)

    def differences(server):
        theirs, ours = exporter.read(server), scrape(server.second_port)
        assert len({name for name, *_ in theirs}) > 120
        wrong = []
        for series, value in theirs.items():
            text = " ".join([series[0], *map("=".join, series[1:])])
            is_steady = not UNSTEADY.search(text) or text == "redis_memory_max_bytes"
            if LEFT_OUT.match(text):
                continue
            # The exporter rounds times to microseconds.
            if series not in ours or is_steady and abs(ours[series] - value) > 2e-6:
                wrong.append((text, value, ours.get(series)))
        return wrong

    eventually_empty(lambda: differences(primary) + differences(replica))
    assert scrape(primary.second_port)["redis_pubsub_channels",] == 1
    subscriber.disconnect()


def test_the_page_has_what_the_manual_names(lab):
    primary, replica = replicated_cluster(lab, "--appendonly", "yes", "--latency-monitor-threshold", 1)
    primary.call("DEBUG", "SLEEP", 0.002)
    primary.call("NOSUCH")
    documented = set(re.findall(r"`((?:redis|tessera)_[a-z_]+)[`{]", re.sub(r"\| `tessera_\w+` \|\n", "", MANUAL)))
    for ending, fields in re.findall(r"`redis_FIELD(\w*)` \|(.*)", MANUAL):
        documented |= {f"redis_{field}{ending}" for field in re.findall(r"\w+", fields)}
    assert len(documented) > 200
    # A label, and one that is left out.
    documented -= {"redis_version", "redis_mode", "redis_db_keys_cached"}

    def missing(server):
        return documented - {name.removesuffix("_bucket") for name, *_ in scrape(server.second_port)}

    eventually_empty(lambda: (missing(primary) & missing(replica)) ^ {"tessera_master_link_down_seconds"})
    primary.kill()
    eventually(lambda: "tessera_master_link_down_seconds" not in missing(replica))


def test_a_node_is_ready_while_its_cluster_serves(lab):
    first, second, spare = (member(lab) for _ in range(3))
    alone = "cluster: this node has no slots, and has yet to join a cluster\n"
    eventually(lambda: first.readiness() == (503, alone))
    assert fetch(first.second_port, "/livez") == (200, "live\n")
    join([first, second])
    assert spare.call("CLUSTER", "MEET", "127.0.0.1", first.port) == "OK"
    eventually(lambda: all(node.readiness() == (200, "ready\n") for node in (first, second, spare)))

    assert second.call("CLUSTER", "DELSLOTS", 16383) == "OK"
    eventually(lambda: first.readiness() == (503, "cluster: some slots are not served\n"))
    assert first.call("GET", "b").startswith("-CLUSTERDOWN")
    assert second.call("CLUSTER", "ADDSLOTS", 16383) == "OK"
    eventually(lambda: first.readiness()[0] == 200)

    lab.etcd.kill()
    eventually(lambda: first.info("etcd_link_status") == "down")
    assert first.readiness()[0] == 200
    first.kill()
    assert first.start()
    unconfirmed = "cluster: this node has not reached etcd since it started\n"
    eventually(lambda: first.readiness() == (503, unconfirmed))
    assert fetch(first.second_port, "/livez")[0] == 200


def test_hot_keys_of_chosen_slots_are_those_that_redis_finds(lab):
    def replies(node):
        assert node.call("CLUSTER", "ADDSLOTSRANGE", 0, 12000) == "OK"
        eventually(lambda: node.info("state") == "ok")
        lines = [f"HOTKEYS START METRICS 1 NET SLOTS {slots}" for slots in bad_slots]
        for options in ["", "SLOTS 4 3300 5 7 6", "SLOTS 1 5 SAMPLE 2"]:
            lines += [f"HOTKEYS START METRICS 1 NET {options}", "SET b 1", "GET b", "GET c", "GET a"]
            lines += ["HOTKEYS STOP", "HOTKEYS GET"]
        texts = (str(node.call(*line.split())) for line in lines)
        return [re.sub(r"(-us|-ms)', \d+", r"\1", text) for text in texts]

    bad_slots = ["1", "0 1", "2 1", "16385 1", "1 16384", "1 x", "1 13000", "2 1 1", "1 1 SLOTS 1 2"]
    flags = ["--cluster-require-full-coverage", "no"]
    assert replies(*lab.nodes(1, *flags)) == replies(lab.start(RedisNode, *flags))


class Faults:
    """A server for each alert, which is healthy until `begin`, and a few that stay healthy."""

    def __init__(self, lab, stack):
        def plain(*flags):
            return lab.start(Watched, *flags)

        self.stack, self.etcd, self.restarted_at = stack, lab.start(Etcd), time.monotonic()
        # Its data is all of its maxmemory, which is no fault for a cache.
        self.primary = plain("--appendonly", "yes", "--maxmemory", "300kb", "--maxmemory-policy", "allkeys-lru")
        self.healthy = [self.primary, replica_of(lab, self.primary), *replicated_cluster(lab)]
        stuck, full, crowded, slow, disk = (plain() for _ in range(5))
        self.source, lost, self.lagged = plain(), plain(), plain()
        self.follower = replica_of(lab, self.lagged)
        stranded = replica_of(lab, lost, "--replica-serve-stale-data", "no")
        survivor, self.victim = join([member(lab, "--cluster-node-timeout", 2000) for _ in range(2)])
        self.servers = {
            "TesseraDown": lost,
            "TesseraRestarting": plain(),
            "TesseraNotReady": stranded,
            "TesseraRefusingWrites": disk,
            "TesseraStuck": stuck,
            "TesseraSaveFailing": disk,
            "TesseraMemoryNearlyFull": full,
            "TesseraOutOfMemory": full,
            "TesseraNearMemoryLimit": full,
            "TesseraTooManyClients": crowded,
            "TesseraRejectingConnections": crowded,
            "TesseraShardSaturated": slow,
            "TesseraSlowCommands": slow,
            "TesseraReplicationStopped": replica_of(lab, self.source, "--replica-read-only", "no"),
            "TesseraReplicaLinkDown": stranded,
            "TesseraReplicaLagging": self.lagged,
            "TesseraRepeatedFullSyncs": self.source,
            "TesseraClusterDown": survivor,
            "TesseraClusterNodeFailed": survivor,
            "TesseraEtcdUnavailable": join([member(lab, etcd=self.etcd)])[0],
            "TesseraSlotsLeftOpen": survivor,
        }

    def __getitem__(self, alert):
        return self.servers[f"Tessera{alert}"]

    def send(self, server, requests):
        """On a connection that stays open, and is never read."""
        connection = self.stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        connection.sendall(requests)

    def begin(self):
        self["Down"].kill()
        self.etcd.kill()
        self.follower.process.send_signal(signal.SIGSTOP)
        self.send(self["Stuck"], b"DEBUG SLEEP 600\r\n")
        self.send(self["SlowCommands"], b"DEBUG SLEEP 0.2\r\n" * 1000)
        self["SaveFailing"].call("CONFIG", "SET", "save", "3600 1")
        (self["SaveFailing"].folder / "dump.rdb").mkdir()
        self["SaveFailing"].call("BGSAVE")
        self["OutOfMemory"].call("CONFIG", "SET", "maxmemory", 1)
        self["NearMemoryLimit"].limit_memory(4 << 20)
        self["TooManyClients"].call("CONFIG", "SET", "maxclients", 2)
        self["ReplicationStopped"].call("SET", "key", "text")
        self.source.call("LPUSH", "key", "item")
        assert self["SlotsLeftOpen"].call("CLUSTER", "SETSLOT", 0, "MIGRATING", self.victim.id) == "OK"
        self.victim.kill()

    def keep_on(self, alerts):
        """Repeats the faults that are rates, for the alerts that have yet to fire."""
        self["OutOfMemory"].call("SET", "key", "value")
        with suppress(ConnectionError):
            self.send(self["TooManyClients"], b"PING\r\n")
        if "TesseraRepeatedFullSyncs" in alerts:
            with socket.create_connection(("127.0.0.1", self.source.port), PATIENCE) as replica:
                replica.sendall(b"PSYNC ? -1\r\n")
                replica.recv(1)
        if "TesseraRestarting" in alerts and time.monotonic() > self.restarted_at + 2:
            self["Restarting"].kill()
            self["Restarting"].start()
            self.restarted_at = time.monotonic()

    def work(self):
        for server in self.healthy:
            for command in ["GET missing", f"SETRANGE {time.monotonic()} 20000 x", "INCR", "PING"]:
                server.call(*command.split())


def dashboard_queries():
    dashboard = json.loads((CONFIGS / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    variables = {variable["name"]: variable for variable in dashboard["templating"]["list"]}
    for name in ("job", "instance"):
        selector = re.fullmatch(rf"label_values\((.*), {name}\)", variables[name]["query"])[1]
        queries.append(f'count by ({name}) ({selector})')
    for name, value in {"$job": ".+", "$instance": ".+", "$__rate_interval": "1m"}.items():
        queries = [query.replace(name, value) for query in queries]
    objectives = variables["objective"]["query"].split(",")
    return {query.replace("${objective}", objective) for query in queries for objective in objectives}


def test_each_alert_fires_on_its_fault_and_each_panel_has_data(lab):
    subprocess.run([installed("promtool"), "check", "rules", CONFIGS / "alerts.yml"], check=True)
    with ExitStack() as stack:
        faults = Faults(lab, stack)
        healthy = {f"port-{server.port}" for server in faults.healthy}
        jobs = {f"port-{server.port}": server for server in [*faults.healthy, *faults.servers.values()]}
        stillborn = lab.start(Watched)
        stillborn.kill()
        prometheus = lab.start(Prometheus, {**jobs, "tessera": stillborn})
        eventually(prometheus.is_ready)
        assert {rule["name"] for rule in prometheus.rules()} == faults.servers.keys()
        assert re.findall(r"^\| `(Tessera\w+)`", MANUAL, re.MULTILINE) == list(faults.servers)

        def alerts():
            return {(it["labels"]["alertname"], it["labels"]["job"]) for it in firing()}

        def firing():
            return [it for it in prometheus.ask("alerts")["alerts"] if it["state"] == "firing"]

        eventually(lambda: len(prometheus.query("tessera_ready == 1")) == len(jobs))
        # A loaded machine can make any server slow for a while.
        eventually_empty(lambda: alerts() ^ {("TesseraDown", "tessera")})
        odd_code = 'a"\\é\0}{#'
        faults.primary.call("DEBUG", "ERROR", f"{odd_code} text")
        faults.begin()
        silent = {(alert, f"port-{server.port}") for alert, server in faults.servers.items()}

        def step():
            faults.work()
            faults.keep_on({alert for alert, _ in silent})
            silent.difference_update(alerts())
            return silent

        eventually_empty(step)
        eventually_empty(lambda: step() or [alert for alert in alerts() if alert[1] in healthy])
        assert [rule for rule in prometheus.rules() if rule["health"] != "ok"] == []
        texts = [text for alert in firing() for text in alert["annotations"].values()]
        assert [text for text in texts if "error expanding" in text or "  " in text] == []
        assert odd_code in [series["err"] for series in prometheus.query("redis_errors_total")]
        queries = dashboard_queries()
        assert len(queries) > 50
        eventually_empty(lambda: [query for query in queries if not prometheus.query(query)])
