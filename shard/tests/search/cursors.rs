//! The memory that cursors hold.

use super::*;

#[test]
fn the_cursors_of_all_indexes_share_one_bound() {
    let settings = Settings {
        maxmemory: 8 << 20,
        ..Settings::default()
    };
    let node = &mut Node::new(1, &settings, 0, Expiring::Delete);
    let text = "x".repeat(100_000);
    (0..20).for_each(|key| run(node, &words(&format!("HSET {key} u {text}"))));
    run(node, &words("FT.CREATE i SCHEMA t TAG"));
    run(node, &words("FT.CREATE j SCHEMA t TAG"));
    let open = |node: &mut Node, index: &str, count: usize| {
        let line = format!("FT.AGGREGATE {index} * LOAD 1 u WITHCURSOR COUNT {count}");
        match node.ask(&words(&line)) {
            Frame::Array(reply) => Some(reply[1].clone()),
            Frame::Error(error) if error.starts_with(b"SEARCH_LIMIT_OVER") => None,
            other => panic!("{other:?}"),
        }
    };
    assert!(open(node, "i", 1).is_some());
    assert_eq!(open(node, "j", 1), None);
    assert_eq!(open(node, "j", 21), Some(Frame::Integer(0)));
    run(node, &words("FT.DROPINDEX i"));
    node.context.garbage.clear();
    assert!(open(node, "j", 1).is_some());
}
