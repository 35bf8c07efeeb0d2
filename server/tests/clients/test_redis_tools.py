"""redis-cli and redis-benchmark."""

import csv
import subprocess

import pytest


@pytest.fixture(params=[[], ["-3"]], ids=["default", "resp3"])
def run(request, tools, port):
    """Gives a function that runs a tool, which must succeed without a warning."""

    def run(tool, *arguments, stdin=""):
        command = [tools / "redis/bin" / tool, "-h", "127.0.0.1", "-p", str(port), *request.param]
        result = subprocess.run(
            [*command, *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def test_cli_commands(run):
    assert run("redis-cli", "-n", "1", "-x", "SET", "page", stdin="two\nlines") == "OK\n"
    session = "GET page\nSELECT 1\nMGET page missing\nINCR page\n"
    assert run("redis-cli", "--no-raw", stdin=session).splitlines() == [
        "(nil)",
        "OK",
        '1) "two\\nlines"',
        "2) (nil)",
        "(error) ERR value is not an integer or out of range",
    ]


def test_cli_pipe_and_scan(run):
    keys = [f"key:{index}" for index in range(20_000)]
    commands = "".join(f"*3\r\n$3\r\nSET\r\n${len(key)}\r\n{key}\r\n$1\r\nv\r\n" for key in keys)
    assert "errors: 0, replies: 20000" in run("redis-cli", "--pipe", stdin=commands)
    assert set(run("redis-cli", "--scan").split()) == set(keys)
    matching = run("redis-cli", "--scan", "--pattern", "key:77?").split()
    assert set(matching) == set(keys[770:780])


@pytest.mark.parametrize("depth", ["1", "16"])
def test_benchmark_string_tests(run, depth):
    tests = ["-t", "ping,set,get,incr,mset"]
    report = run("redis-benchmark", *tests, "-n", "3200", "-c", "10", "-P", depth, "--csv")
    names = [row["test"] for row in csv.DictReader(report.splitlines())]
    assert names == ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "MSET (10 keys)"]
    assert int(run("redis-cli", "GET", "counter:__rand_int__")) >= 3200
