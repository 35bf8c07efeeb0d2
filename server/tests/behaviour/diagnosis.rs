//! Counts and times across shards, MONITOR's order, and DEBUG.

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::server::Server;

const DEBUG: [&str; 2] = ["--enable-debug-command", "yes"];

fn text(frame: Frame) -> String {
    match frame {
        Frame::Bulk(bytes) | Frame::Status(bytes) => String::from_utf8(bytes).unwrap(),
        other => panic!("{other:?} is not text"),
    }
}

/// The figure `name` in each line of INFO that begins with `prefix`.
fn figures(client: &mut Client, prefix: &str, name: &str) -> Vec<u64> {
    let info = text(client.run("INFO all"));
    let lines = info.lines().filter(|line| line.starts_with(prefix));
    (lines.flat_map(|line| line.split([':', ','])))
        .filter_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
        .collect()
}

fn counts(client: &mut Client, command: &str) -> [u64; 3] {
    let prefix = format!("cmdstat_{command}:");
    ["calls", "rejected_calls", "failed_calls"]
        .map(|name| figures(client, &prefix, name).iter().sum())
}

#[test]
fn commands_count_once_however_they_are_split_or_timed() {
    let untimed = [
        "--latency-tracking",
        "no",
        "--slowlog-log-slower-than",
        "-1",
    ];
    for flags in [&[][..], &untimed] {
        let server = Server::tessera(4, flags);
        let mut client = server.connect();
        #[rustfmt::skip]
        let round = [
            "MSET a 1 b 2 c 3 d 4", "GET a", "GET a", "GET", "DBSIZE", "LPOP a",
            "MULTI", "GET b", "MGET a b c d", "GET c", "EXEC",
            "WATCH a b", "SET a 2", "MULTI", "GET d", "EXEC", "EXEC",
            "RENAME c d", "EVAL \"redis.call('get', 'a') redis.pcall('get')\" 0", "PING",
        ];
        client.pipeline(round.repeat(10));
        for (command, expected) in [
            ("mset", [10, 0, 0]),
            ("mget", [10, 0, 0]),
            ("dbsize", [10, 0, 0]),
            ("get", [50, 20, 0]),
            ("lpop", [10, 0, 10]),
            ("exec", [30, 0, 10]),
            ("watch", [10, 0, 0]),
            ("eval", [10, 0, 0]),
            ("ping", [10, 0, 0]),
        ] {
            assert_eq!(counts(&mut client, command), expected, "{command}");
        }
        assert_eq!(client.info("total_error_replies"), 40);
        let histogram = if flags.is_empty() {
            "[*, [\"calls\", 50, ...]]"
        } else {
            "(empty array)"
        };
        client.check("LATENCY HISTOGRAM get", histogram);
        client.check("CONFIG RESETSTAT", "OK");
        assert_eq!(counts(&mut client, "get"), [0; 3]);
    }
}

#[test]
fn brief_commands_that_are_timed_together_each_count_and_get_their_own_replies() {
    for shards in [1, 4] {
        let server = Server::tessera(shards, &[]);
        let (mut client, long) = (server.connect(), "x".repeat(7000));
        client.pipeline([format!("SET k0 {long}"), "LPUSH k1 item".into()]);
        let each = |command| (0..100).map(move |number| format!("{command} k{}", number % 10));
        let counted = client.pipeline(each("INCR").chain(each("GET")).chain(each("SET")));
        for (number, reply) in counted.iter().enumerate() {
            match (number / 100, number % 10) {
                (0, 2..) => assert_eq!(*reply, Frame::Integer(number as i64 / 10 + 1)),
                (1, 0) => assert_eq!(text(reply.clone()), long),
                (1, 2..) => assert_eq!(text(reply.clone()), "10"),
                _ => assert!(matches!(reply, Frame::Error(_))),
            }
        }
        assert_eq!(counts(&mut client, "incr"), [100, 0, 20]);
        assert_eq!(counts(&mut client, "get"), [100, 0, 10]);
        assert_eq!(counts(&mut client, "set"), [1, 100, 0]);
        client.check("LATENCY HISTOGRAM get", "[*, [\"calls\", 100, ...]]");

        client.check("CONFIG SET slowlog-log-slower-than 0", "OK");
        client.check("SLOWLOG RESET", "OK");
        client.pipeline(each("GET"));
        client.check("SLOWLOG LEN", "(integer) 101");
    }
}

#[test]
fn a_blocked_command_counts_when_its_wait_ends() {
    let server = Server::tessera(4, &["--slowlog-log-slower-than", "0"]);
    let (mut client, mut worker) = (server.connect(), server.connect());
    let id = worker.integer("CLIENT ID");
    worker.send(&["BLPOP", "a", "b", "0"]);
    client.wait_for("INFO clients", "\"...blocked_clients:1...\"");
    assert_eq!(counts(&mut client, "blpop"), [0; 3]);
    client.check(&format!("CLIENT UNBLOCK {id} ERROR"), "(integer) 1");
    client.check(
        "SLOWLOG GET 1",
        r#"[[*, *, *, ["BLPOP", "a", "b", "0"], *, *]]"#,
    );
    worker.expect("(error) UNBLOCKED ...");
    worker.check("BLPOP a 0.01", "(nil array)");
    assert_eq!(counts(&mut client, "blpop"), [2, 0, 1]);
    worker.send(&["BLPOP", "a", "0"]);
    client.wait_for("INFO clients", "\"...blocked_clients:1...\"");
    client.check("ACL SETUSER default -blpop", "OK");
    worker.expect("(error) NOPERM ...");
    assert_eq!(counts(&mut client, "blpop"), [2, 1, 1]);
}

#[test]
fn a_slow_command_on_many_shards_is_logged_whole() {
    let flags = [
        "--slowlog-log-slower-than",
        "1000",
        "--latency-monitor-threshold",
        "1",
    ];
    let server = Server::tessera(4, &flags);
    let mut client = server.connect();
    let words = ["MSET".to_string()].into_iter();
    let words: Vec<_> = words.chain((0..100_000).map(|at| at.to_string())).collect();
    client.call(&words);
    let entry =
        r#"[[*, *, 1000..100000000, ["MSET", "0", ..., "... (99970 more arguments)"], *, *]]"#;
    client.check("SLOWLOG GET", entry);
    client.check("LATENCY HISTORY command", "[[*, 1..100000], ...]");
    client.check("LATENCY GRAPH command", r#""command - high ... ms #...""#);
    client.check("LATENCY DOCTOR", r#""...command: ...SLOWLOG GET...""#);
    client.check("LATENCY RESET command", "(integer) 1");
}

#[test]
fn a_hot_shard_stands_out() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.pipeline((0..500).map(|at| format!("SET {{hot}}{at} 1")));
    let keys = figures(&mut client, "shard", "keys");
    let hot = keys.iter().position(|keys| *keys == 500).unwrap();
    for name in ["commands", "memory"] {
        let mut figures = figures(&mut client, "shard", name);
        assert!(
            figures.remove(hot) > 10 * figures.iter().sum::<u64>(),
            "{name}"
        );
    }
    client.check("FLUSHALL", "OK");
    assert_eq!(figures(&mut client, "shard", "rendezvous"), [1; 4]);
}

#[test]
fn routine_questions_hold_no_shards_together() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.check("MSET a 1 b 2 c 3 d 4", "OK");
    let lines = "SCAN 0, SCAN 3 COUNT 1, RANDOMKEY, INFO, INFO everything, MEMORY STATS, MEMORY DOCTOR, \
        SLOWLOG GET, SLOWLOG LEN, SLOWLOG RESET, LATENCY LATEST, LATENCY HISTOGRAM, LATENCY RESET, ACL LOG, \
        SCRIPT EXISTS 0, FUNCTION LIST, CLIENT SETNAME n, CLIENT SETINFO LIB-NAME l, CLIENT INFO, CLIENT LIST, HELLO, \
        CONFIG GET *, COMMAND COUNT, ROLE, LASTSAVE, MULTI, SET e 5, SCAN 0, RANDOMKEY, EXEC";
    for (line, reply) in lines.split(", ").zip(client.pipeline(lines.split(", "))) {
        assert!(!matches!(reply, Frame::Error(_)), "{line}: {reply:?}");
    }
    client.check("CLUSTER COUNTKEYSINSLOT 5", "(error) ERR This instance...");
    assert_eq!(figures(&mut client, "shard", "rendezvous"), [0; 4]);
}

/// The order in which a list got its elements is the order of execution.
#[test]
fn monitor_shows_the_order_of_execution() {
    const ROUNDS: usize = 100;
    let server = Server::tessera(4, &[]);
    let mut monitor = server.connect();
    monitor.check("MONITOR", "OK");
    let script = |writer: usize| -> Vec<String> {
        let round = |at| {
            let tag = format!("{writer}-{at}");
            [
                "RPUSH log",
                "ECHO",
                "MSET a 1 b 2 c",
                "MSETNX a 1 b 2 c",
                "ECHO",
                "SET d",
            ]
            .map(|start| format!("{start} {tag}"))
        };
        (0..ROUNDS).flat_map(round).collect()
    };
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let mut client = server.connect();
            scope.spawn(move || {
                script(writer)
                    .chunks(9)
                    .for_each(|some| _ = client.pipeline(some))
            });
        }
    });
    let shown: Vec<_> = (0..3 * 6 * ROUNDS)
        .map(|_| {
            text(monitor.read())
                .split_once("] ")
                .unwrap()
                .1
                .replace('"', "")
        })
        .collect();
    for writer in 0..3 {
        let own = shown
            .iter()
            .filter(|line| line.contains(&format!(" {writer}-")));
        assert!(own.eq(&script(writer)));
    }
    let pushed = shown
        .iter()
        .filter_map(|line| line.strip_prefix("RPUSH log "));
    let pushed = Frame::Array(pushed.map(|tag| Frame::Bulk(tag.into())).collect());
    assert_eq!(server.connect().run("LRANGE log 0 -1"), pushed);
}

#[test]
fn active_expiry_can_be_turned_off() {
    let server = Server::tessera(1, &[&DEBUG[..], &["--hz", "500"]].concat());
    let mut client = server.connect();
    client.check("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    client.check("SET a 1 PX 1", "OK");
    client.check("BLPOP nothing 0.05", "(nil array)");
    client.check("DBSIZE", "(integer) 1");
    client.check("DEBUG SET-ACTIVE-EXPIRE 1", "OK");
    client.wait_for("DBSIZE", "(integer) 0");
    client.check("DEBUG SLEEP 0.01", "OK");
    client.check("PING", "PONG");
    client.check("DEBUG ERROR \"MINE a\\r\\nb\"", "(error) MINE a  b");
    client.check(
        "DEBUG SLEEP",
        "(error) ERR unknown subcommand or wrong number of arguments for 'SLEEP'. Try DEBUG HELP.",
    );
}
