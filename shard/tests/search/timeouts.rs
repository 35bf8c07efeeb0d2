//! A query looks at the clock as often as its work calls for, however few its documents are.

use std::cell::Cell;

use super::*;

thread_local!(static READINGS: Cell<i64> = const { Cell::new(0) });

/// A millisecond passes at each reading.
fn clock() -> i64 {
    READINGS.replace(READINGS.get() + 1) * 1000
}

/// Of a query on 20 documents, whose first is long. The word `?` stands for `text`.
fn times_out(line: &str, text: &str) -> bool {
    let mut node = Node::new(1, &Settings::default(), 0, Expiring::Delete);
    let create = "FT.CREATE i SCHEMA t TEXT e VECTOR FLAT 6 TYPE INT8 DIM 2 DISTANCE_METRIC L2";
    run(&mut node, &words(create));
    let long = format!("{}{}y", "x,".repeat(200), "z,".repeat(400));
    let unindexed = "u".repeat(200_000);
    for key in 0..20 {
        let text = if key == 0 { &long[..] } else { "w" };
        let write = format!("HSET {key} t {text} e ab u {unindexed}");
        run(&mut node, &words(&write));
    }
    node.context.clock = Some(clock);
    let fill = |word: Vec<u8>| if word == b"?" { text.into() } else { word };
    let request = Vec::from_iter(words(line).into_iter().map(fill));
    match node.ask(&request) {
        Frame::Error(error) if error.starts_with(b"SEARCH_TIMEOUT") => true,
        Frame::Array(_) => false,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_pipeline_pays_for_what_it_loads_builds_and_groups() {
    let aggregate = |steps, text| times_out(&format!("FT.AGGREGATE i * TIMEOUT 15 {steps}"), text);
    let large = format!("upper('{}')", "x".repeat(200_000));
    let list = format!("split('{}')", ["x"; 100].join(","));
    assert!(!aggregate("LOAD 1 @t APPLY ? AS a", "upper(@t)"));
    assert!(aggregate("LOAD 1 @u", ""));
    assert!(aggregate("APPLY ? AS a", &large));
    assert!(aggregate(
        "APPLY ? AS a APPLY @a AS b GROUPBY 2 @a @b",
        &list
    ));
}

#[test]
fn a_search_pays_for_comparing_positions_and_for_many_short_rounds() {
    let near = "FT.SEARCH i ? SLOP 0 VERBATIM NOCONTENT TIMEOUT 30";
    assert!(!times_out(near, "x y"));
    assert!(times_out(near, &format!("{}y", "x ".repeat(100))));
    let ranges = "FT.SEARCH i ? PARAMS 2 q ab DIALECT 2 NOCONTENT TIMEOUT 30";
    let range = "@e:[VECTOR_RANGE 1 $q] ";
    assert!(!times_out(ranges, range));
    assert!(times_out(ranges, &range.repeat(40)));
}
