"""The same requests go to a cluster of Tessera and one of Redis, and the replies must agree."""

import re
import shlex
from pathlib import Path

from clusters import RedisNode, await_agreement, call, join, lab_fixture, read  # noqa: F401
from conftest import eventually


def converse(nodes, script, protocol=2):
    """Runs lines such as `A GET key` on the node with that letter, and hides ids and ports."""
    names = {node.id: f"${letter}" for letter, node in zip("ABC", nodes)}
    names |= {str(node.port): f"@{letter}" for letter, node in zip("ABC", nodes)}
    values = {name: value for value, name in names.items()}
    connections = dict(zip("ABC", (node.connect(protocol) for node in nodes)))
    for line in script.splitlines():
        if line and not line.startswith("#"):
            letter, *words = shlex.split(line.replace("\\n", "\n"))
            reply = repr(
                call(connections[letter], *(values.get(word, word) for word in words))
            )
            reply = reply.replace("\\n", " \\n ")
            yield (
                line,
                re.sub(
                    r"[0-9a-f]{40}|\w+", lambda word: names.get(word[0], word[0]), reply
                ),
            )


def test_replies_match_redis(lab):
    alone, joined = (
        Path(__file__).with_name("cluster_requests.txt").read_text().split("# Joined")
    )
    heard = []
    for nodes in [lab.start(RedisNode) for _ in range(3)], lab.nodes(3):
        replies = list(converse(nodes, alone))
        join(nodes)
        replies += converse(
            nodes, "A CLUSTER SLOTS\nA GET a\nA SPUBLISH b x", protocol=3
        )
        heard.append(replies + list(converse(nodes, "#" + joined)))
    differences = [
        f"{ours}, not {theirs[1]}" for theirs, ours in zip(*heard) if ours != theirs
    ]
    assert not differences, "\n".join(differences)


def test_descriptions_match_redis(lab):
    def describe(nodes):
        first, second = join(nodes)
        first.call("CLUSTER", "SETSLOT", 5, "MIGRATING", second.id)
        first.call("CLUSTER", "SETSLOT", 9000, "IMPORTING", second.id)
        (_, lines), (_, shards) = converse(nodes, "A CLUSTER NODES\nA CLUSTER SHARDS")
        # The bus port and the times of pings are left out.
        lines = re.sub(r"@\d+| \d+ \d+(?= \d+ connected)", "", lines.strip("'"))
        names = "state slots_assigned slots_ok slots_fail known_nodes size current_epoch my_epoch"
        members = re.findall(r"\['id'.*?\]|\[\d+, \d+\]", shards)
        return (
            sorted(lines.split(" \\n ")),
            sorted(members),
            [first.info(name) for name in names.split()],
        )

    flags = ("--cluster-announce-hostname", "node.example")
    assert describe(lab.nodes(2, *flags)) == describe(
        [lab.start(RedisNode, *flags) for _ in range(2)]
    )


def test_waiters_and_subscribers_follow_their_slot(lab):
    source, target = join(lab.nodes(2))
    popper, reader, listener = (source.connect() for _ in range(3))
    source.call("XGROUP", "CREATE", "{b}stream", "group", "$", "MKSTREAM")
    popper.send_command("BLPOP", "{b}1", "{b}2", 0)
    reader.send_command(
        "XREADGROUP", "GROUP", "group", "me", "BLOCK", 0, "STREAMS", "{b}stream", ">"
    )
    assert call(listener, "SSUBSCRIBE", "b") == ["ssubscribe", "b", 1]
    eventually(lambda: "blocked_clients:2" in source.call("INFO", "clients"))

    target.call("CLUSTER", "SETSLOT", 3300, "IMPORTING", source.id)
    source.call("CLUSTER", "SETSLOT", 3300, "MIGRATING", target.id)
    assert (
        source.call("MIGRATE", "127.0.0.1", target.port, "{b}stream", 0, 30000) == "OK"
    )
    assert read(reader) == f"-ASK 3300 {target.address}"
    assert source.call("SPUBLISH", "b", "last") == 1
    target.call("CLUSTER", "SETSLOT", 3300, "NODE", target.id)
    assert read(popper) == f"-MOVED 3300 {target.address}"
    assert [read(listener), read(listener)] == [
        ["smessage", "b", "last"],
        ["sunsubscribe", "b", 0],
    ]
    assert call(listener, "GET", "b") == f"-MOVED 3300 {target.address}"


def test_a_watched_key_that_has_left_aborts_the_transaction(lab):
    source, target = join(lab.nodes(2))
    client = source.connect()
    call(client, "WATCH", "b")
    source.call("CLUSTER", "SETSLOT", 3300, "NODE", target.id)
    assert [
        call(client, *words) for words in (["MULTI"], ["SET", "f", 1], ["EXEC"])
    ] == ["OK", "QUEUED", None]


def test_messages_reach_every_node_once_and_in_order(lab):
    nodes = join(lab.nodes(3))
    listeners = [node.connect() for node in nodes]
    publisher = nodes[0].connect()
    for node, listener in zip(nodes, listeners):
        call(listener, "SUBSCRIBE", "news")
        node.call("CONFIG", "SET", "requirepass", "secret")
    for number in range(300):
        assert call(publisher, "PUBLISH", "news", number) == 1
    assert (
        call(publisher, "EVAL", "return redis.call('publish', 'news', 300)", 1, "b")
        == 1
    )
    for listener in listeners:
        assert [read(listener)[2] for _ in range(301)] == [
            str(number) for number in range(301)
        ]


def test_a_pipeline_s_messages_keep_their_order_across_channels(lab):
    near, far = join(lab.nodes(2))
    listener, publisher = far.connect(), near.connect()
    call(listener, "PSUBSCRIBE", "*")
    channels = [f"channel-{number}" for number in range(40)]
    publisher.send_packed_command(
        publisher.pack_commands(("PUBLISH", channel, 1) for channel in channels)
    )
    assert [read(listener)[2] for _ in channels] == channels


def test_a_script_with_a_shebang_keeps_to_its_slot_and_shard(lab):
    node, _ = join(lab.nodes(2))
    setter = "#!lua\nreturn redis.call('set', KEYS[1] .. ARGV[1], 1)"
    getter = "#!lua\nreturn redis.call('get', ARGV[1])"
    for _ in range(3):
        assert node.call("EVAL", setter, 1, "{b}", "x") == "OK"
        assert "do not hash to the same slot" in node.call("EVAL", getter, 1, "b", "f")
    # Only each script's first call holds every shard.
    assert "tessera_scripts_on_all_shards:2\r" in node.call("INFO", "stats")


def test_a_script_without_keys_keeps_to_the_slot_of_its_transaction(lab):
    node, _ = join(lab.nodes(2))
    getter = "#!lua\nreturn redis.call('get', ARGV[1])"
    client = node.connect()
    call(client, "MULTI")
    call(client, "EVAL", getter, 0, "f")
    call(client, "SET", "b", 1)
    call(client, "EVAL", getter, 0, "b")
    refused, _, found = call(client, "EXEC")
    assert "do not hash to the same slot" in str(refused)
    assert found == "1"


def test_a_function_keeps_to_its_slot_and_shard(lab):
    node, _ = join(lab.nodes(2))
    library = """#!lua name=l
    local function set(keys, args) return redis.call('set', keys[1] .. args[1], 1) end
    redis.register_function('near', set)
    redis.register_function{function_name='far', callback=set, flags={'allow-cross-slot-keys'}}"""
    assert node.call("FUNCTION", "LOAD", library) == "l"
    assert node.call("FCALL", "near", 1, "{b}", "x") == "OK"
    assert "do not hash to the same slot" in node.call("FCALL", "near", 1, "b", "{f}")
    assert node.call("FCALL", "far", 1, "b", "{f}") == "OK"
    listed = node.call("INFO", "scripts")
    assert "unproven_scripts:1\r\nfunction_far:calls=1,reason=undeclared-key" in listed


def test_a_migration_outlasts_a_restart(lab):
    flags = ("--appendonly", "yes", "--appendfsync", "always")
    source, target = nodes = join(lab.nodes(2, *flags))
    source.call("MSET", "b", 1, "{b}x", 2)
    target.call("CLUSTER", "SETSLOT", 3300, "IMPORTING", source.id)
    source.call("CLUSTER", "SETSLOT", 3300, "MIGRATING", target.id)
    assert source.call("MIGRATE", "127.0.0.1", target.port, "b", 0, 30000) == "OK"
    # Its reply follows the journal's record of the removal.
    assert source.call("INCR", "{b}x") == 3
    for node in nodes:
        node.kill()
        assert node.start()
    await_agreement(nodes)
    listing = ("CLUSTER", "GETKEYSINSLOT", 3300, 9)
    eventually(lambda: [node.call(*listing) for node in nodes] == [["{b}x"], ["b"]])
    assert source.call("GET", "b") == f"-ASK 3300 {target.address}"
