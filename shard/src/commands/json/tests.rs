//! What a transcript cannot show well: long arguments, memory, events and effects.

use tessera_protocol::Frame;

use crate::testing::Keyspace;
use crate::{Db, Dialect, EventClass, MemoryGauge, Settings, Topic};

fn keyspace() -> Keyspace {
    Keyspace::new(2, &Settings::default())
}

/// Gives a reply's text, or its integer.
fn run(keyspace: &mut Keyspace, line: &str) -> String {
    let (name, args) = line.split_once(' ').unwrap();
    match keyspace.call(name.as_bytes(), args.split(' ').collect()) {
        Frame::Bulk(text) | Frame::Status(text) | Frame::Error(text) => text.try_into().unwrap(),
        Frame::Integer(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn repeated(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

#[test]
fn a_small_document_takes_less_than_its_text_with_its_key() {
    let text = r#"{"id":54321,"name":"user-054321","email":"user054321@example.com","active":false,"score":32.1,"tags":["tag21","tag1"],"address":{"street":"54321_Harbour_Road","city":"city21","zip":"54321"},"orders":[{"sku":"sku-4321","qty":1,"price":321.99},{"sku":"sku-4322","qty":2,"price":322.99}]}"#;
    let keyspace = &mut keyspace();
    run(keyspace, &format!("json.set doc:54321 $ {text}"));
    assert_eq!(run(keyspace, "json.get doc:54321"), text);
    let memory: usize = run(keyspace, "memory|usage doc:54321").parse().unwrap();
    assert!(memory < text.len(), "{memory} for {}", text.len());
}

#[test]
fn what_passes_a_limit_is_refused_and_changes_nothing() {
    let (keyspace, work) = (&mut keyspace(), "ERR too much work");
    let (long, wide) = ("x".repeat(20_000), repeated("0", 10_000));
    run(keyspace, &format!("json.set deep $ {}", nested(127)));
    run(keyspace, &format!(r#"json.set text $ ["{long}"]"#));
    run(keyspace, &format!("json.set wide $ [{wide}]"));
    let before = keyspace.data();
    let restarts = "$..[?(".repeat(8) + "@.a" + &")]".repeat(8);
    for (line, refusal) in [
        (
            format!("json.set a $ {}", nested(100_000)),
            "recursion limit exceeded",
        ),
        (
            format!("json.mset a $ 1 deep $[0] {}", nested(127)),
            "ERR recursion limit",
        ),
        (
            format!("json.get deep {}", "a".repeat(65_537)),
            "ERR the path is longer",
        ),
        (
            format!("json.get deep $[?{}]", "(".repeat(129)),
            "ERR the path nests",
        ),
        (
            format!("json.get deep $[?{}]", "@[?".repeat(9999)),
            "ERR the path nests",
        ),
        (format!("json.del deep ${}", "[0,0]".repeat(99)), work),
        (format!("json.get deep {restarts}"), work),
        (format!("json.get deep INDENT {long}"), work),
        (format!("json.get text $[{wide}]"), work),
        (format!("json.resp text $[{wide}]"), work),
        (format!(r#"json.set wide $[*] "{long}""#), work),
        (format!(r#"json.strappend text $[{wide}] "{long}""#), work),
        (r#"json.del text $[?(@=~"(x?){9000}y")]"#.into(), work),
        (format!(r#"json.del text $[?(@=~"{long}")]"#), work),
    ] {
        let reply = run(keyspace, &line);
        assert!(reply.starts_with(refusal), "{line:.60}: {reply:.60}");
    }
    keyspace.context.headroom = Some(50_000);
    assert!(run(keyspace, r#"json.set wide $[*] "123456789""#).starts_with("OOM"));
    assert!(keyspace.data() == before);
}

#[test]
fn filters_can_nest_up_to_their_limit() {
    let keyspace = &mut keyspace();
    run(keyspace, &format!("json.set k $ {}", nested(127)));
    let filters = "$[0][0][?".repeat(128) + "@" + &"]".repeat(128);
    let expected = format!("[{}]", nested(124));
    assert_eq!(run(keyspace, &format!("json.get k {filters}")), expected);
}

#[test]
fn a_large_typed_array_changes_in_place_until_it_must_be_plain() {
    let keyspace = &mut keyspace();
    run(
        keyspace,
        &format!("json.set k $ [{}] FPHA FP16", repeated("0.1", 3000)),
    );
    for (line, start, size) in [
        ("json.numincrby k [1] 0.2", "[0.1,0.3,0.1,", 6005),
        ("json.arrinsert k . 0 0.5", "[0.5,0.1,0.3,", 6007),
        ("json.del k $[0,2]", "[0.1,0.1,", 6003),
    ] {
        run(keyspace, line);
        assert!(run(keyspace, "json.get k").starts_with(start), "{line}");
        assert_eq!(run(keyspace, "json.debug memory k"), size.to_string());
    }
    run(keyspace, "json.set k $[1] null");
    assert!(run(keyspace, "json.get k").starts_with("[0.0999755859375,null,"));
    assert_eq!(run(keyspace, "json.arrlen k"), "2999");
}

#[test]
fn only_a_change_is_announced_and_recorded() {
    let settings = Settings {
        notify_keyspace_events: EventClass::KEYSPACE | EventClass::MODULE | EventClass::GENERIC,
        ..Settings::default()
    };
    let keyspace = &mut Keyspace::new(2, &settings);
    Db::new(&mut keyspace.shards, &mut keyspace.context)
        .subscribe(Topic::Channel, b"__keyspace@0__:k");
    keyspace.context.effects.is_on = true;
    for (line, events, effects) in [
        (r#"json.set k $ {"a":[],"n":0}"#, 1, 1),
        ("json.set k $.a 1 NX", 0, 0),
        ("json.set k $.x.y 1", 0, 0),
        ("json.arrpop k $.a", 0, 0),
        ("json.clear k $.*", 0, 0),
        ("json.del k $.x", 0, 0),
        ("json.toggle k $.n", 0, 0),
        ("json.numpowby k $.n -1", 0, 0),
        ("json.arrtrim k $.a 0 0", 1, 1),
        ("json.mset k $.n 1 other $ 1", 1, 1),
        ("json.mset k $.o {} k $.o.p 1 k $.x.y 1", 2, 2),
        ("json.del k $.*", 1, 1),
    ] {
        run(keyspace, line);
        let context = &mut keyspace.context;
        let found = (
            context.pushes.list.drain(..).count(),
            context.effects.records.drain(..).count(),
        );
        assert_eq!(found, (events, effects), "{line}");
    }
}

#[test]
fn a_packed_document_is_no_data_for_valkey() {
    let mut keyspace = Keyspace::new(1, &Settings::default());
    run(&mut keyspace, "json.set k $ 1");
    let outline = keyspace.shards[0].begin_snapshot(0, Dialect::Valkey, &MemoryGauge::default());
    assert!(outline.check().unwrap_err().contains("modules"));
}

#[test]
fn a_snapshot_keeps_only_what_changes_in_a_large_document() {
    let (keyspace, rng) = (&mut keyspace(), &mut fastrand::Rng::with_seed(1));
    let user = r#"{"visits":1,"name":"a_name_of_some_length"}"#;
    run(
        keyspace,
        &format!("json.set k $ [{}]", repeated(user, 10_000)),
    );
    let expected = keyspace.saved_whole();
    keyspace.largest_chunk = 0;
    keyspace.begin(8192);
    let mut most_kept = 0;
    while keyspace.step(rng) {
        run(
            keyspace,
            &format!("json.numincrby k [{}].visits 1", rng.u8(..100)),
        );
        most_kept = most_kept.max(keyspace.gauge.bytes());
    }
    assert!((10_000..100_000).contains(&most_kept), "{most_kept}");
    assert!(keyspace.largest_chunk < 16_384);
    assert!(crate::testing::load(&keyspace.finish()) == expected);
}
