"""redis-cli's diagnostic modes."""

import subprocess

import pytest
import redis


@pytest.fixture
def port(start_server):
    """A server with one large key, one hot key and many others."""
    port = start_server("--maxmemory-policy", "allkeys-lfu")
    with redis.Redis("127.0.0.1", port) as client:
        client.mset({f"key:{index}": index for index in range(200)})
        client.rpush("large", *range(5000))
        client.eval("for i = 1, 3000 do redis.call('get', KEYS[1]) end", 1, "key:7")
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
