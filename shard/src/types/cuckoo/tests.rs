use fastrand::Rng;

use super::*;
use crate::types::sketch::streams::item;

fn mark(number: usize) -> ItemHash {
    ItemHash::of(&item(number))
}

#[test]
fn nothing_is_lost_through_growth_deletion_and_compaction() {
    let mut rng = Rng::with_seed(1);
    for (bucket_size, expansion) in [(1, 1), (2, 2), (3, 4), (4, 1)] {
        let mut filter = Cuckoo::new(Shape::new(128, bucket_size, 20, expansion));
        let mut model = Vec::new();
        let mut most_tables = 0;
        for step in 0..4000 {
            let adds = if step < 1500 { 80 } else { 25 };
            if model.is_empty() || rng.u32(..100) < adds {
                model.push(rng.usize(..2000));
                while !filter.add(mark(model[model.len() - 1])) {
                    filter.grow();
                }
            } else {
                assert!(filter.remove(mark(model.swap_remove(rng.usize(..model.len())))));
            }
            most_tables = most_tables.max(filter.tables());
            if step % 500 == 0 {
                filter.compact(true);
                for &number in &model {
                    let copies = model.iter().filter(|&&other| other == number).count();
                    assert!(filter.count(mark(number)) >= copies);
                }
            }
            assert_eq!(filter.items(), model.len());
        }
        assert!(filter.tables() < most_tables);
        let memory: usize = filter.array_lens().map(allocated_size).sum();
        assert_eq!(filter.slot_memory, memory);
    }
}

#[test]
fn a_refused_item_leaves_every_slot_as_it_was() {
    let mut filter = Cuckoo::new(Shape::new(256, 2, 50, 0));
    for number in 0..1000 {
        let before = filter.tables[0].slots.clone();
        assert_eq!(filter.add(mark(number)), filter.tables[0].slots != before);
    }
    assert!((240..=256).contains(&filter.items()));
}

#[test]
fn false_positives_stay_under_two_buckets_of_fingerprints() {
    let mut filter = Cuckoo::new(Shape::new(16_384, 2, 20, 0));
    let added = (0..12_000).filter(|&n| filter.add(mark(n))).count();
    assert!(added > 11_900);
    let wrong = (12_000..52_000).filter(|&n| filter.contains(mark(n)));
    assert!(wrong.count() < 40_000 * 4 / 255);
}

#[test]
fn a_damaged_header_is_refused_or_gives_a_working_filter() {
    let header = Cuckoo::new(Shape::new(16, 2, 20, 2)).header();
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let mut damaged: [u8; HEADER_LEN] = header[..].try_into().unwrap();
        damaged[rng.usize(..HEADER_LEN)] = rng.u8(..) >> rng.u32(..8);
        if let Some(parsed) = Header::parse(&damaged).filter(|parsed| parsed.bytes() < 1 << 16) {
            let mut filter = parsed.into_filter();
            assert_eq!(filter.header(), damaged);
            assert!(filter.add(mark(1)) && filter.remove(mark(1)));
        }
    }
}
