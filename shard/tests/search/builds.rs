//! Indexing the keys that are there.

use super::*;

#[test]
fn many_indexes_share_one_walk_over_the_keys() {
    const INDEXES: usize = 300;
    const KEYS_OF_EACH: usize = 20;
    let node = &mut Node::new(1, &Settings::default(), 0, Expiring::Delete);
    let step = |node: &mut Node| node.shards[0].backfill(&node.context);
    let create = |node: &mut Node, index: usize| {
        let line = format!("FT.CREATE {index} PREFIX 1 {index}: SCHEMA t TAG");
        run(node, &words(&line));
    };
    let has_all = |node: &mut Node, index: usize, query: &str| {
        let reply = node.ask(&words(&format!("FT.SEARCH {index} {query} LIMIT 0 0")));
        reply == Frame::Array(vec![Frame::Integer(KEYS_OF_EACH as i64)])
    };
    for key in 0..INDEXES * KEYS_OF_EACH {
        run(
            node,
            &words(&format!("HSET {}:{key} t x u y", key % INDEXES)),
        );
    }
    (0..INDEXES).for_each(|index| create(node, index));
    assert!((0..25).all(|_| step(node)));
    // These have missed the start of the walk, or need not wait for its end.
    run(node, &words("FT.ALTER 100 SCHEMA ADD u TAG"));
    run(node, &words("FT.DROPINDEX 101"));
    create(node, 101);
    assert!(has_all(node, 102, "@t:{x}"));
    assert!((0..INDEXES / 2).any(|_| !step(node)));
    assert!((0..INDEXES).all(|index| has_all(node, index, "@t:{x}")));
    assert!(has_all(node, 100, "@u:{y}"));
}

#[test]
fn a_build_finds_the_keys_of_prefixes_that_overlap() {
    let node = &mut Node::new(1, &Settings::default(), 0, Expiring::Delete);
    for key in ["a", "ab", "abz", "ac", "b", "bb", "bbb", "bc", "c", "d"] {
        run(node, &words(&format!("HSET {key} t x")));
    }
    run(
        node,
        &words("FT.CREATE i PREFIX 5 d bb abc a ab SCHEMA t TAG"),
    );
    let reply = node.ask(&words("FT.SEARCH i * LIMIT 0 0"));
    assert_eq!(reply, Frame::Array(vec![Frame::Integer(7)]));
}
