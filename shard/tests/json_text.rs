//! Compares the reading and printing of JSON text with serde_json's, whose errors Redis gives.

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_shard::{Expiring, Settings};
use tessera_testkit::damage::mutate_text;
use tessera_testkit::node::{Node, words};

const SAMPLES: [&str; 4] = [
    r#"{"a":[1,-20,0.5,1e3,-1.25E-2,true,false,null],"b":{"a":{},"c":[[]]},"":"text"}"#,
    "[ \"\\\"\\\\\\/\\b\\f\\n\\r\\t\" ,\n\t\"\\u00e9\\ud83d\\udea2 é🚢 and more than a word\" ]",
    "[18446744073709551615,-9223372036854775808,123456789012345678901234.5,1.7e308,0.00001234]",
    r#"{"a":1,"b":2,"a":{"x":1,"x":[2]},"c":-0}"#,
];
const TOKENS: &str = "{ } [ ] , : \" \\ \\u \\ud83d \\ude00 - 0 . e E+ \n \t \u{1} nul \"a\":1,";

fn node() -> Node {
    let mut node = Node::new(1, &Settings::default(), 1, Expiring::Delete);
    node.context.effects.is_on = false;
    node
}

fn set(node: &mut Node, text: &[u8]) -> Frame {
    node.ask(&[words("JSON.SET k $"), vec![text.into()]].concat())
}

fn get(node: &mut Node, style: &[&str]) -> String {
    let style = style.iter().map(|word| Vec::from(*word)).collect();
    match node.ask(&[words("JSON.GET k"), style].concat()) {
        Frame::Bulk(text) => text.try_into().unwrap(),
        other => panic!("{other:?}"),
    }
}

/// Equal, but for the last digits of floats, which the other parser does not round exactly.
fn is_alike(one: &serde_json::Value, other: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Number, Object};
    match (one, other) {
        (Number(one), Number(other)) if one.is_f64() && other.is_f64() => {
            let [one, other] = [one, other].map(|number| number.as_f64().unwrap());
            (one - other).abs() <= (one.abs() * 1e-15).max(1e-322)
        }
        (Array(one), Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_alike(a, b))
        }
        (Object(one), Object(other)) => {
            one.keys().eq(other.keys())
                && one
                    .values()
                    .zip(other.values())
                    .all(|(a, b)| is_alike(a, b))
        }
        _ => one == other,
    }
}

#[test]
fn damaged_text_gets_the_same_verdict_and_the_same_error() {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let mut rng = Rng::with_seed(number("TESSERA_SEED").unwrap_or(0));
    let (node, tokens, mut verdicts) = (&mut node(), Vec::from_iter(TOKENS.split(' ')), [0; 2]);
    for _ in 0..number("TESSERA_ROUNDS").unwrap_or(20_000) {
        let mut text = Vec::from(rng.choice(SAMPLES).unwrap());
        for _ in 0..rng.usize(1..3) {
            if !text.is_empty() {
                text = mutate_text(&text, &tokens, &mut rng);
            }
        }
        let (ours, shown) = (set(node, &text), text.escape_ascii());
        let theirs = str::from_utf8(&text).map(serde_json::from_str);
        verdicts[usize::from(matches!(theirs, Ok(Ok(_))))] += 1;
        match (ours, theirs) {
            (Frame::Status(_), Ok(Ok(theirs))) => {
                let ours = serde_json::from_str(&get(node, &[])).unwrap();
                assert!(is_alike(&ours, &theirs), "{shown}");
            }
            (Frame::Error(ours), Err(_)) => assert!(ours.ends_with(b"UTF-8 string"), "{shown}"),
            (Frame::Error(ours), Ok(Err(theirs))) => {
                let (ours, theirs) = (String::from_utf8(ours).unwrap(), theirs.to_string());
                // The other parser stops inside an exponent that overflows.
                let is_range = |error: &str| error.starts_with("number out of range");
                assert!(
                    ours == theirs || is_range(&ours) && is_range(&theirs),
                    "{shown}: {ours}, not {theirs}"
                );
            }
            (ours, theirs) => panic!("{shown}: {ours:?}, not {theirs:?}"),
        }
    }
    assert!(verdicts.iter().all(|count| *count > 0), "{verdicts:?}");
}

#[test]
fn small_and_large_documents_are_laid_out_the_same_way() {
    for copies in [1, 100] {
        let text = format!("[{}]", [SAMPLES[0], SAMPLES[1]].repeat(copies).join(","));
        let (node, value) = (&mut node(), text.parse::<serde_json::Value>().unwrap());
        set(node, value.to_string().as_bytes());
        assert_eq!(get(node, &[]), value.to_string());
        let style = ["INDENT", "  ", "NEWLINE", "\n", "SPACE", " "];
        assert_eq!(get(node, &style), format!("{value:#}"));
    }
}
