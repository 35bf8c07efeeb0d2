"""A server for each test. scripts/interop sets the environment variables."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

# Another process can take a port between its choice and the server's bind.
START_ATTEMPTS = 5
PATIENCE = 30


def eventually(condition):
    """Waits until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(process, port):
    """Asks the kernel, since a trial connection could reach whoever won a race for the port."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
    try:
        return any(os.readlink(fd) in sockets for fd in Path(f"/proc/{process.pid}/fd").iterdir())
    except OSError:
        return False


def comes_up(process, port):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        if listens(process, port):
            return True
        time.sleep(0.01)
    return False


@pytest.fixture
def tools():
    return Path(os.environ["TESSERA_TOOLS"])


@pytest.fixture
def run_node(tools):
    """Gives a function that runs a program of this folder, which asserts for itself."""

    def run(program, *arguments):
        environment = {**os.environ, "NODE_PATH": str(tools / "node/node_modules")}
        command = ["node", Path(__file__).with_name(program), *map(str, arguments)]
        output = subprocess.check_output(command, env=environment, text=True, timeout=60)
        assert output == "done\n"

    return run


@pytest.fixture
def start_server(tmp_path):
    """Gives a function that starts a server with extra flags, and returns its port."""
    processes = []

    def start(*flags):
        for _ in range(START_ATTEMPTS):
            port = free_port()
            command = [os.environ["TESSERA_SERVER"], "--port", str(port), "--bind", "127.0.0.1"]
            # So light a load would leave all connections on one core.
            command += ["--shards", "4", "--active-cores", "3"]
            # A debug build on a busy machine can overrun a query's usual limit.
            command += ["--search-timeout", str(PATIENCE * 1000)]
            command += ["--save", "", "--dir", tmp_path, *flags]
            processes.append(subprocess.Popen(command))
            if comes_up(processes[-1], port):
                return port
        pytest.fail("the server does not start")

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def port(start_server):
    return start_server()


@pytest.fixture
def url(port):
    return f"redis://127.0.0.1:{port}/0"
