"""Servers with a metrics port, Debian's Prometheus and Debian's redis_exporter."""

import json
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from clusters import Node, Process
from conftest import PATIENCE, comes_up

CONFIGS = Path(__file__).parents[3] / "configs/monitoring"


def installed(name):
    program = shutil.which(name)
    assert program, f"{name} is missing: install Debian's prometheus and prometheus-redis-exporter"
    return program


def fetch(port, path):
    """The status and the body."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def scrape(port, path="/metrics"):
    """The values by name and labels. An empty label is the same as none."""
    samples = {}
    for line in fetch(port, path)[1].splitlines():
        if not line.startswith("#"):
            series, value = line.rsplit(" ", 1)
            labels = re.findall(r'(\w+)="((?:[^"\\]|\\.)+)"', series)
            samples[series.split("{")[0], *sorted(labels)] = float(value)
    return samples


class Watched(Node):
    """A server whose second port is its metrics port. Its cgroup is that of its folder's files."""

    def command(self):
        ports = ["--port", self.port, "--metrics-port", self.second_port, "--bind", "127.0.0.1"]
        settings = ["--shards", 1, "--save", "", "--enable-debug-command", "yes", *self.flags]
        return [os.environ["TESSERA_SERVER"], *ports, *settings]

    def start(self):
        environment = {**os.environ, "TESSERA_PROC_SELF": str(self.folder)}
        self.process = subprocess.Popen(map(str, self.command()), cwd=self.folder, env=environment)
        return comes_up(self.process, self.port)

    def limit_memory(self, limit):
        (self.folder / "cgroup").write_text("0::/\n")
        (self.folder / "mountinfo").write_text(f"2 1 0:30 / {self.folder} rw - cgroup2 cgroup2 rw\n")
        (self.folder / "memory.max").write_text(f"{limit}\n")

    def readiness(self):
        return fetch(self.second_port, "/healthz")


class Exporter(Process):
    def command(self):
        return [installed("prometheus-redis-exporter"), "-web.listen-address", self.address]

    def read(self, server):
        return scrape(self.port, f"/scrape?target={server.address}")


class Prometheus(Process):
    """Scrapes the servers of a dictionary, each in a job of its own name. The rules are those that are
    shipped, but a minute of a range is a second, and a fault need last only a second."""

    def command(self):
        rules = (CONFIGS / "alerts.yml").read_text()
        rules = re.sub(r"\[(\d+)m\]", r"[\1s]", re.sub(r"for: \d+m", "for: 1s", rules))
        (self.folder / "alerts.yml").write_text(rules)
        jobs = [
            {"job_name": name, "static_configs": [{"targets": [f"127.0.0.1:{server.second_port}"]}]}
            for name, server in self.flags[0].items()
        ]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": jobs,
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(settings))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
        return [installed("prometheus"), f"--web.listen-address={self.address}", *flags]

    def is_ready(self):
        return fetch(self.port, "/-/ready")[0] == 200

    def ask(self, path, **parameters):
        status, body = fetch(self.port, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def query(self, expression):
        """The labels of each series that it gives."""
        return [series["metric"] for series in self.ask("query", query=expression)["result"]]

    def rules(self):
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]
