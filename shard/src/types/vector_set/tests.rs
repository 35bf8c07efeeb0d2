use std::collections::BTreeMap;

use fastrand::Rng;
use tessera_protocol::Frame;

use super::filter::Filter;
use crate::Settings;
use crate::rdb::payload::seal;
use crate::testing::Keyspace;

struct Client(Keyspace);

impl Client {
    fn new() -> Self {
        Self(Keyspace::new(1, &Settings::default()))
    }

    fn run(&mut self, line: &str) -> Frame {
        let (name, args) = line.split_once(' ').unwrap();
        self.0.call(name.as_bytes(), args.split(' ').collect())
    }

    fn texts(&mut self, line: &str) -> Vec<String> {
        let text = |item| match item {
            Frame::Bulk(text) => String::from_utf8(text).unwrap(),
            other => panic!("{line}: {other:?}"),
        };
        match self.run(line) {
            Frame::Array(items) => items.into_iter().map(text).collect(),
            other => vec![text(other)],
        }
    }

    fn dump(&mut self, key: &str) -> Vec<u8> {
        let Frame::Bulk(payload) = self.run(&format!("dump {key}")) else {
            panic!("the key exists");
        };
        payload
    }

    fn restore(&mut self, payload: &[u8]) -> bool {
        let args = [b"k", b"0", payload, b"replace"].into_iter().collect();
        !matches!(self.0.call(b"restore", args), Frame::Error(_))
    }
}

fn draw(rng: &mut Rng) -> Vec<f64> {
    (0..12).map(|_| rng.i16(..).into()).collect()
}

fn values(vector: &[f64]) -> String {
    let numbers = Vec::from_iter(vector.iter().map(f64::to_string));
    format!("values {} {}", vector.len(), numbers.join(" "))
}

fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

#[test]
fn agrees_with_a_map() {
    for seed in 0..3 {
        let (mut client, mut rng) = (Client::new(), Rng::with_seed(seed));
        let mut model = BTreeMap::<String, (Vec<f64>, Option<u8>)>::new();
        for step in 0..3000 {
            let (name, vector, mark) = (format!("e{}", rng.u8(..80)), draw(&mut rng), rng.u8(..9));
            let is_there = Frame::Integer(model.contains_key(&name).into());
            let is_shrinking = step % 1000 > 600;
            match rng.u8(..10) {
                draw @ 0..4 if !is_shrinking => {
                    let option = [String::new(), format!(r#" setattr {{"n":{mark}}}"#)];
                    let option = &option[usize::from(draw < 2)];
                    let added = client.run(&format!(
                        "vadd k {} {name} noquant m 4{option}",
                        values(&vector)
                    ));
                    assert_ne!(added, is_there);
                    let old = model.remove(&name).and_then(|(_, mark)| mark);
                    model.insert(name, (vector, (draw < 2).then_some(mark).or(old)));
                }
                0..5 => {
                    assert_eq!(client.run(&format!("vrem k {name}")), is_there);
                    model.remove(&name);
                }
                5 => {
                    assert_eq!(client.run(&format!("vsetattr k {name} ")), is_there);
                    model.entry(name).and_modify(|(_, mark)| *mark = None);
                }
                6 => {
                    let expected =
                        Vec::from_iter(model.range(name.clone()..).map(|it| it.0.clone()));
                    assert_eq!(client.texts(&format!("vrange k [{name} +")), expected);
                }
                7 if !model.is_empty() => {
                    let payload = client.dump("k");
                    client.run("copy k copy replace");
                    assert!(client.restore(&payload));
                    assert!(client.dump("k") == payload && client.dump("copy") == payload);
                }
                draw => {
                    let filter = [String::new(), format!(" filter .n>={mark}")];
                    let mut expected = Vec::from_iter(model.iter());
                    expected.retain(|(_, (_, other))| draw == 8 || *other >= Some(mark));
                    expected.sort_by(|a, b| {
                        cosine(&vector, &b.1.0).total_cmp(&cosine(&vector, &a.1.0))
                    });
                    let line = format!(
                        "vsim k {} count 5{}",
                        values(&vector),
                        filter[usize::from(draw != 8)]
                    );
                    let expected =
                        Vec::from_iter(expected.into_iter().take(5).map(|it| it.0.clone()));
                    assert_eq!(client.texts(&line), expected, "seed {seed}");
                }
            }
            assert_eq!(client.run("vcard k"), Frame::Integer(model.len() as i64));
            assert_eq!(
                client.run("exists k"),
                Frame::Integer(model.len().min(1) as i64)
            );
        }
    }
}

#[test]
fn recall_is_high_with_a_rare_filter_and_after_half_is_replaced() {
    let (mut client, mut rng) = (Client::new(), Rng::with_seed(1));
    for number in 0..9000 {
        let (vector, group) = (values(&draw(&mut rng)), rng.u8(..100));
        client.run(&format!(
            r#"vadd k {vector} {number} ef 50 setattr {{"group":{group}}}"#
        ));
        if number >= 6000 {
            assert_eq!(
                client.run(&format!("vrem k {}", 2 * (number - 6000))),
                Frame::Integer(1)
            );
        }
    }
    for options in ["ef 30", "filter .group==7"] {
        let mut hits = 0;
        for _ in 0..30 {
            let line = format!("vsim k {} {options}", values(&draw(&mut rng)));
            let (found, best) = (client.texts(&line), client.texts(&(line + " truth")));
            hits += best.iter().filter(|name| found.contains(name)).count();
        }
        assert!(hits >= 285, "{options}: {hits} of 300");
    }
    let hasty = client.texts("vsim k ele 1 ef 1 filter .group==7 filter-ef 1");
    assert!(hasty.len() < 10);
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_sound_set() {
    let (mut client, mut rng) = (Client::new(), Rng::with_seed(1));
    let add = |name, rng: &mut Rng| {
        format!(
            "vadd k reduce 2 values 3 1 {} 3 {name} m 4 setattr x",
            rng.i8(..)
        )
    };
    (0..12).for_each(|name| _ = client.run(&add(name, &mut rng)));
    let (payload, mut accepted) = (client.dump("k"), 0);
    for _ in 0..3000 {
        let mut body = payload[..payload.len() - 10].to_vec();
        for _ in 0..rng.u8(1..3) {
            let at = rng.usize(10..body.len());
            body[at] = rng.u8(..) >> rng.u8(..8);
        }
        if client.restore(&seal(body, 8)) {
            accepted += 1;
            client.run(&add(99, &mut rng));
            let saved = client.dump("k");
            assert!(client.restore(&saved));
            client.run("vsim k ele 3 withscores");
            (0..12).for_each(|name| _ = client.run(&format!("vrem k {name}")));
        }
    }
    assert!((100..2000).contains(&accepted), "{accepted}");
}

fn passes(expression: &str, attributes: &str) -> Result<bool, String> {
    let filter = Filter::parse(expression.as_bytes());
    let outcome = filter.and_then(|filter| filter.tester().passes(attributes.as_bytes()));
    outcome.map_err(|error| String::from_utf8(error.text("vsim")).unwrap())
}

#[test]
fn all_escapes_in_attributes_are_read() {
    for (text, json) in [
        ("café", r"caf\u00e9"),
        ("😀!", r"\ud83d\uDE00!"),
        ("ud83d u12", r"\ud83d \u12"),
        ("\x08\x0c\n\r\t/", r"\b\f\n\r\t\/"),
    ] {
        let attributes = format!(r#"{{"a":"{json}"}}"#);
        assert_eq!(
            passes(&format!(".a == '{text}'"), &attributes),
            Ok(true),
            "{json}"
        );
    }
}

#[test]
fn an_array_has_its_own_items_and_must_be_whole() {
    for (expression, array, expected) in [
        ("'b' in .a", r#"[ 1, "b" ]"#, true),
        ("2 in .a", r#"[[2], "2"]"#, true),
        ("2 in .a", "[[2], 3]", false),
        ("0 in .a", "[[], 3]", true),
        ("0 in .a", "[]", false),
        (".a", "[]", true),
        ("1 in .a", "[1, {}]", false),
        ("1 in .a", "[1,]", false),
        ("1 in .a", "[1 2]", false),
        ("2 in [1, 2, 3] and not (4 in [1])", "[]", true),
    ] {
        let attributes = format!(r#"{{"a":{array}}}"#);
        assert_eq!(passes(expression, &attributes), Ok(expected), "{array}");
    }
}

#[test]
fn filters_have_limits_and_do_not_recurse() {
    let nested = |depth| "(".repeat(depth) + "1" + &")".repeat(depth);
    assert_eq!(passes(&nested(4999), "{}"), Ok(true));
    assert_eq!(
        passes(&nested(5000), "{}"),
        Err("ERR the FILTER expression is too long".into())
    );
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(passes(".a", &deep), Ok(true));
    let long = format!(r#"{{"a":1{}}}"#, " ".repeat(100_000));
    assert_eq!(passes(&[".a"; 30].join("+"), &long), Ok(true));
    let refused = Err("ERR the FILTER expression takes too much work".into());
    assert_eq!(passes(&[".a"; 4000].join("+"), &long), refused);
}

#[test]
fn random_filters_and_attributes_give_an_answer_or_a_syntax_error() {
    let words = Vec::from_iter(
        r#".a .a .b 1 -2 e . ( ) [ ] , ' " \ ! not in null ** - < == && é"#.split(' '),
    );
    let json = Vec::from_iter(r#"{ } [ [ ] ] , , : " "b" \ \u d83d 1 - true nul"#.split(' '));
    let (mut rng, mut outcomes) = (Rng::with_seed(1), [0; 3]);
    for _ in 0..50_000 {
        let mut text = |pieces: &[&str]| {
            String::from_iter((0..rng.u8(..6)).map(|_| pieces[rng.usize(..pieces.len())]))
        };
        let attributes = format!(r#"{{"a":{},"b":{}}}"#, text(&json), text(&json));
        match passes(&text(&words), &attributes) {
            Ok(passes) => outcomes[usize::from(passes)] += 1,
            Err(error) => {
                assert!(error.starts_with("ERR syntax error in FILTER"));
                outcomes[2] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
}
