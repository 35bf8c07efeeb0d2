//! Tests of the test tools: a comparison that accepts anything would hide every other fault.

use tessera_protocol::Frame;

use crate::support::grammar::compare::Compare;
use crate::support::grammar::{Audience, Grammars};
use crate::support::notation::{Pattern, show};

/// Reads a reply whose lines are separated by spaces.
fn frame(wire: &str) -> Frame {
    let wire = wire.replace(' ', "\r\n") + "\r\n";
    Frame::parse(wire.as_bytes()).unwrap().0
}

#[test]
fn a_shown_reply_matches_only_itself() {
    let frames = [
        "+OK",
        "+1",
        "+a,b",
        "-ERR\"],",
        ":1",
        ",1",
        "(1",
        "#t",
        "$1 1",
        "$3 \"\\]",
        "$-1",
        "*-1",
        "=5 txt:1",
        "*0",
        "~0",
        "%0",
        "*1 :1",
        "*1 +1",
        ">1 :1",
        "*2 -a,b *0",
        "%1 $2 => ~1 _",
    ]
    .map(frame);
    for shown in &frames {
        let pattern = Pattern::parse(&show(Some(shown))).unwrap();
        assert!(!pattern.matches(None));
        for other in &frames {
            assert_eq!(
                pattern.matches(Some(other)),
                shown == other,
                "{pattern:?} {other:?}"
            );
        }
    }
}

#[test]
fn patterns_allow_only_what_they_say() {
    for (pattern, good, bad) in [
        ("(integer) 5..9", ":9", ":10"),
        (r#""a...c...c""#, "$4 abcc", "$3 abc"),
        ("(error) ERR...", "-ERRx", "-OOM"),
        ("[*, 2]", "*2 *0 :2", "*1 :2"),
        ("[..., 2, ...]", "*3 :1 :1 :2", "*1 :1"),
        ("(unordered) [1, 2, 2]", "*3 :2 :1 :2", "*3 :1 :1 :2"),
        (
            "(unordered pairs) [1, 2, 3, 4]",
            "*4 :3 :4 :1 :2",
            "*4 :1 :4 :3 :2",
        ),
        ("{1 => 2, ...}", "%2 :3 :4 :1 :2", "%1 :2 :1"),
    ] {
        let pattern = Pattern::parse(pattern).unwrap();
        assert!(pattern.matches(Some(&frame(good))), "{pattern:?}");
        assert!(!pattern.matches(Some(&frame(bad))), "{pattern:?}");
    }
}

#[test]
fn comparisons_allow_only_what_they_say() {
    for (compare, reply, same, different) in [
        (Compare::Exact, "*2 :1 :2", "*2 :1 :2", "*2 :2 :1"),
        (Compare::Unordered, "*2 :1 :2", "*2 :2 :1", "~2 :1 :2"),
        (
            Compare::Pairs,
            "*4 :1 :2 :3 :4",
            "*4 :3 :4 :1 :2",
            "*4 :1 :4 :3 :2",
        ),
        (Compare::Within(2.0), "*2 :9 :-1", "*2 :7 :-1", "*2 :9 :-2"),
        (Compare::Within(2.0), ":9", ":11", ":12"),
        (Compare::Shape, "*1 $1 a", "*1 $2 bc", "*1 $-1"),
        (Compare::Shape, "-a", "-a", "-b"),
    ] {
        assert!(compare.agree(&frame(reply), &frame(same)), "{compare:?}");
        assert!(
            !compare.agree(&frame(reply), &frame(different)),
            "{compare:?}"
        );
    }
}

#[test]
fn every_grammar_gives_commands_that_depend_only_on_the_seed() {
    for audience in [Audience::Oracle, Audience::Simulator] {
        let grammars = Grammars::load(audience);
        for family in grammars.families() {
            let sample = |seed| -> Vec<_> {
                let commands = grammars.generator(Some(family), seed).take(300).flatten();
                commands.map(|command| command.arguments).collect()
            };
            assert_eq!(sample(1), sample(1));
            assert_ne!(sample(1), sample(2));
        }
    }
}
