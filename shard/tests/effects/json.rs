//! JSON writes that RedisJSON gets wrong, or that a client would be refused.

use tessera_protocol::{Frame, Protocol, Reply};
use tessera_shard::{Expiring, Outcome, OwnedArgs, Settings};
use tessera_testkit::node::{Node, Request, command_for, show};

/// A document, a write with its words apart by two spaces, the document that a client then has, and
/// the one that Redis 8.8 with RedisJSON has.
const DEFECTS: &[[&str; 4]] = &[
    [
        "[[1],[2,3]]",
        "SET  $[*][-2]  0",
        "[[1],[0,3]]",
        "[[0],[0,3]]",
    ],
    ["[1,2,3]", "DEL  $[0,-3]", "[2,3]", "[3]"],
    ["[1,2]", "DEL  $[0,0]", "[2]", ""],
    ["[1,2]", "SET  $[?(false||@==1)]  0", "[0,2]", "[0,0]"],
    [
        r#"["1",2,3]"#,
        r#"DEL  $[?(@=~"\\d"||@==2)]"#,
        "[3]",
        r#"["1",3]"#,
    ],
    [
        r#"{"a":1," a":2}"#,
        "SET  $[' a']  0",
        r#"{"a":1," a":0}"#,
        r#"{"a":0," a":2}"#,
    ],
    [
        r#"{"n":1,"a":{"n":2,"b":[1]},"c":{"n":2,"b":[2]}}"#,
        "SET  $[?(@.b[?(@==$.n)])]  0",
        r#"{"n":1,"a":0,"c":{"n":2,"b":[2]}}"#,
        r#"{"n":1,"a":{"n":2,"b":[1]},"c":0}"#,
    ],
    [
        "[4.5,0.5]",
        "NUMINCRBY  $[0]  0.1",
        "[4.6,0.5]",
        "[4.6015625,0.5]",
    ],
    [
        "[9223372036854775808]",
        "NUMINCRBY  $[0]  1",
        "[9.223372036854776e18]",
        "[9223372036854775809]",
    ],
    [
        r#"{"a":1}"#,
        "MSET  $.o  {}  k  $.o.p  1",
        r#"{"a":1,"o":{"p":1}}"#,
        r#"{"a":1,"o":{}}"#,
    ],
    [
        r#"{"a":1,"b":2}"#,
        r#"MSET  $  {"b":3,"c":4}  k  $.b  5  k  $.c  6"#,
        r#"{"b":5,"c":6}"#,
        r#"{"b":5,"c":4}"#,
    ],
];

fn node(expiring: Expiring, document: &str) -> Node {
    let mut node = Node::new(1, &Settings::default(), 0, expiring);
    node.ask(&request(&format!("SET  $  {document}")));
    node.ask_of("PEXPIREAT 1800000000000", b"k");
    node.take_effects();
    node
}

fn request(line: &str) -> Request {
    let line = format!("JSON.{line}").replacen("  ", "  k  ", 1);
    line.split("  ").map(Vec::from).collect()
}

fn text(node: &mut Node) -> String {
    match node.ask_of("JSON.GET", b"k") {
        Frame::Bulk(text) => text.try_into().unwrap(),
        _ => String::new(),
    }
}

fn replayed(document: &str, effects: impl IntoIterator<Item = Request>) -> Node {
    let mut replica = node(Expiring::Never, document);
    for effect in effects {
        let outcome = replica.call(&effect).unwrap().0;
        assert!(outcome == Outcome::Replied, "{:.80}", show(&effect));
    }
    replica
}

#[test]
fn a_replica_follows_redis_and_tessera_alike() {
    for [document, line, own, redis] in DEFECTS {
        assert_eq!(
            text(&mut replayed(document, [request(line)])),
            *redis,
            "{line}"
        );
        let mut primary = node(Expiring::Delete, document);
        primary.ask(&request(line));
        assert_eq!(text(&mut primary), *own, "{line}");
        let effects = primary.take_effects().into_iter().map(|(_, effect)| effect);
        assert_eq!(replayed(document, effects).data(), primary.data(), "{line}");
    }
}

#[test]
fn a_replica_takes_what_a_client_is_refused() {
    let (long, deep) = ("x".repeat(70_000), "[".repeat(126) + &"]".repeat(126));
    for (document, line, expected) in [
        (
            "{}",
            format!("SET  $.{long}  1"),
            format!(r#"{{"{long}":1}}"#),
        ),
        ("[1,2]", "SET  $[-3]  0".into(), "[0,2]".into()),
        ("[1,2]", "ARRPOP  FORMAT  EXPAND  $".into(), "[1]".into()),
        (
            "[9223372036854775807]",
            "NUMINCRBY  $[0]  1".into(),
            "[9223372036854775808]".into(),
        ),
        (
            r#"["a","b"]"#,
            format!("DEL  $[?(@=~'a|{}')]", &long[..5000]),
            r#"["b"]"#.into(),
        ),
        (
            &format!(r#"["y","{long}"]"#),
            "SET  $[?(@=~'^x{1,2000}')]  0".into(),
            r#"["y",0]"#.into(),
        ),
        (
            r#"{"a":0,"b":{"a":0}}"#,
            format!("MSET  $..a  {deep}"),
            format!(r#"{{"a":{deep},"b":{{"a":0}}}}"#),
        ),
    ] {
        let reply = node(Expiring::Delete, document).ask(&request(&line));
        assert!(matches!(reply, Frame::Error(_)), "{line:.80}");
        assert!(
            text(&mut replayed(document, [request(&line)])) == expected,
            "{line:.80}"
        );
    }
}

#[test]
fn redis_is_sent_no_write_that_fails_there() {
    for (document, line, start) in [
        ("[1,2]", "ARRPOP  FORMAT  EXPAND  $", "JSON.ARRPOP k $ -1"),
        ("[1,2]", "MERGE  $[0]  3", "RESTORE k 1800000000000"),
        ("[1,2]", "CLEAR  $[0]", "RESTORE"),
        (r#"{"a":{"b":1}}"#, "CLEAR  $..*", "RESTORE"),
        ("[1]", "SET  $[0]  null", "RESTORE"),
        ("[1,2]", "SET  $[0]  null", "json.set"),
        ("[0.5,1.5]", "NUMINCRBY  $[0]  1", "json.numincrby"),
        ("[0.5,0.1]", "NUMINCRBY  $[0]  0.1", "json.numincrby"),
    ] {
        let (mut primary, request) = (node(Expiring::Delete, document), request(line));
        let (command, caller) = (command_for(&request).unwrap(), primary.caller);
        let (args, reply) = (
            OwnedArgs::from_iter(&request[1..]),
            &mut Reply::new(Protocol::Resp3),
        );
        (primary.db()).call(command, command.handler, caller, args.args(), reply);
        let effects = primary.take_effects();
        assert!(
            effects.len() == 1 && show(&effects[0].1).starts_with(start),
            "{line}"
        );
    }
}
