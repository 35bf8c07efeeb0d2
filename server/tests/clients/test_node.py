"""Runs the Node.js clients' programs, which assert for themselves."""

import json
import os
import subprocess
from pathlib import Path

import pytest

HANDSHAKES = [
    ("ioredis", {}),
    ("ioredis", {"protocol": 2}),
    ("ioredis", {"protocol": 3}),
    ("node_redis", {}),
    ("node_redis", {"RESP": 2}),
    ("node_redis", {"RESP": 3}),
]


@pytest.mark.parametrize(("client", "options"), HANDSHAKES, ids=str)
def test_cache(client, options, port, tools):
    program = Path(__file__).with_name(f"{client}_cache.cjs")
    environment = {**os.environ, "NODE_PATH": str(tools / "node/node_modules")}
    command = ["node", program, str(port), json.dumps(options)]
    output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    assert output == "done\n"
