"""redis-cli's diagnostic modes, and Debian's prometheus-redis-exporter."""

import shutil
import subprocess
import urllib.request

import pytest
import redis
from conftest import comes_up, eventually, free_port


@pytest.fixture
def metrics_port():
    return free_port()


@pytest.fixture
def port(start_server, metrics_port):
    """A server with one large key, one hot key and many others."""
    flags = ["--maxmemory-policy", "allkeys-lfu", "--slowlog-log-slower-than", "0"]
    port = start_server(
        *flags, "--latency-monitor-threshold", "1", "--metrics-port", str(metrics_port)
    )
    with redis.Redis("127.0.0.1", port) as client:
        client.mset({f"key:{index}": index for index in range(200)})
        client.rpush("large", *range(5000))
        client.eval("for i = 1, 3000 do redis.call('get', KEYS[1]) end", 1, "key:7")
        with pytest.raises(redis.ResponseError):
            client.incr("large")
    return port


@pytest.fixture
def cli(tools, port):
    return [tools / "redis/bin/redis-cli", "-h", "127.0.0.1", "-p", str(port)]


@pytest.mark.parametrize(
    ("mode", "finding"),
    [
        ("--bigkeys", 'list found "large" has 5000 items'),
        ("--memkeys", 'list found "large" has'),
        ("--hotkeys", 'keyname: "key:7"'),
    ],
)
def test_cli_surveys_keys(cli, mode, finding):
    report = subprocess.check_output([*cli, mode], text=True, timeout=60)
    summary = report.split("summary")[1]
    assert "Sampled 201 keys" in summary
    assert finding in summary


def test_cli_latency(cli):
    report = subprocess.check_output(
        [*cli, "--latency", "-i", "0.2"], text=True, timeout=60
    )
    least, most, mean, samples = map(float, report.split())
    assert 0 <= least <= mean <= most
    assert samples > 0


def test_cli_stat(cli):
    command = ["stdbuf", "-oL", *cli, "--stat", "-i", "0.05"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(3)]
        process.kill()
    keys, _memory, _clients, blocked, requests, *_ = lines[2].split()
    assert (keys, blocked) == ("201", "0")
    assert int(requests) > 3000


def scrape(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
        lines = response.read().decode().splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def test_exporter_agrees_with_the_metrics_port(port, metrics_port):
    program, exporter_port = shutil.which("prometheus-redis-exporter"), free_port()
    assert program, "install Debian's prometheus-redis-exporter"
    command = [program, "-redis.addr", f"127.0.0.1:{port}"]
    with subprocess.Popen(
        [*command, "-web.listen-address", f"127.0.0.1:{exporter_port}"]
    ) as exporter:
        try:
            assert comes_up(exporter, exporter_port)
            exported = scrape(exporter_port)
        finally:
            exporter.kill()
    assert exported['redis_exporter_last_scrape_error{err=""}'] == 0
    assert exported["redis_last_slow_execution_duration_seconds"] >= 0
    expected = {
        "redis_up": 1,
        'redis_db_keys{db="db0"}': 201,
        'redis_commands_total{cmd="get"}': 3000,
        'redis_commands_failed_calls_total{cmd="incrby"}': 1,
        'redis_errors_total{err="WRONGTYPE"}': 1,
        "redis_keyspace_hits_total": 3000,
        "redis_slowlog_length": 128,
    }
    assert expected.items() <= exported.items()
    eventually(lambda: expected.items() <= scrape(metrics_port).items())
    own = {
        name.split("{")[0] for name in scrape(metrics_port) if name.startswith("redis_")
    }
    assert own <= {name.split("{")[0] for name in exported}
