"""Runs the Node.js clients' programs, which assert for themselves."""

import json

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
def test_cache(client, options, port, run_node):
    run_node(f"{client}_cache.cjs", port, json.dumps(options))
