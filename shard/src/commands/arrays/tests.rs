//! The limits on the work of ARGREP, which Redis does not have.

use fastrand::Rng;
use tessera_protocol::Frame;

use crate::Settings;
use crate::testing::Keyspace;

fn grep(text: &[u8], predicates: &[&str]) -> Frame {
    let mut keyspace = Keyspace::new(1, &Settings::default());
    keyspace.call(b"arset", [b"k", b"0", text].into_iter().collect());
    let args = ["k", "-", "+"].iter().chain(predicates);
    keyspace.call(b"argrep", args.collect())
}

fn is_refused(reply: Frame) -> bool {
    matches!(reply, Frame::Error(text) if text.starts_with(b"ERR the pattern is too complex"))
}

#[test]
fn an_expression_that_is_too_deep_or_too_large_is_refused() {
    let nested = |depth| format!("{}a{}", "(b".repeat(depth), ")?".repeat(depth));
    let found = Frame::Array(vec![Frame::Integer(0)]);
    assert_eq!(grep(b"a", &["RE", &nested(32)]), found);
    for pattern in [
        nested(33),
        "(".repeat(2048),
        "(?i)".repeat(500),
        "{2}".repeat(600),
    ] {
        assert!(is_refused(grep(b"a", &["RE", &pattern])), "{pattern}");
    }
    assert!(is_refused(grep(b"a", &["RE", "((a{255}){255}){255}"])));
}

/// The expressions of one command share their memory, so many of them reach the limit sooner.
#[test]
fn a_search_that_keeps_building_states_is_refused() {
    let mut rng = Rng::with_seed(1);
    let text = Vec::from_iter((0..50_000).map(|_| rng.u8(b'a'..=b'b')));
    let among_others = |pattern| [&["RE", pattern][..], &["RE", "^c"].repeat(200)].concat();
    assert_eq!(
        grep(&text, &among_others("(a|ab)*(b*)*c")),
        Frame::Array(vec![])
    );
    assert!(is_refused(grep(&text, &among_others("a.{30}c"))));
}

#[test]
fn an_expression_that_is_kept_serves_only_the_same_search() {
    for number in (0..30).chain([3, 3, 4, 3]) {
        let (text, pattern) = (format!("A{number}"), format!("^a{number}$"));
        for (options, count) in [(&[][..], 0), (&["NOCASE"], 1), (&[], 0), (&["NOCASE"], 1)] {
            let reply = grep(text.as_bytes(), &[&["RE", &pattern], options].concat());
            assert_eq!(reply, Frame::Array(vec![Frame::Integer(0); count]));
        }
    }
}

#[test]
fn a_long_glob_is_refused_for_a_long_text() {
    let pattern = format!("*{}b", "a".repeat(20_000));
    assert_eq!(
        grep(&[b'a'; 100], &["GLOB", &pattern]),
        Frame::Array(vec![])
    );
    assert!(is_refused(grep(&[b'a'; 100_000], &["GLOB", &pattern])));
}

#[test]
fn any_expression_gives_an_answer() {
    let pieces =
        "a b . ^ $ | ( ) (?i) (?: (?# [ ] [^ - [:alpha:] [: * + ? { } {2} , 9 \\ \\Q \\E \\x \\b";
    let (pieces, mut rng) = (Vec::from_iter(pieces.split(' ')), Rng::with_seed(1));
    let mut outcomes = [0; 2];
    for _ in 0..4000 {
        let pattern = String::from_iter((0..rng.u8(1..10)).map(|_| *rng.choice(&pieces).unwrap()));
        let reply = grep(b"ab a\xff", &["RE", &pattern]);
        outcomes[usize::from(matches!(reply, Frame::Array(_)))] += 1;
        assert!(!is_refused(reply), "{pattern}");
    }
    assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
}
