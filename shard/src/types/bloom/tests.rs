use super::*;
use crate::types::sketch::streams::item;

fn filled(capacity: usize, error_rate: f64, scales: bool, items: usize) -> Bloom {
    let first = Shape::first(capacity, error_rate, scales).unwrap();
    let mut filter = Bloom::new(first, 2, scales);
    for number in 0..items {
        while let Added::NeedsLayer(shape) = filter.add(filter.prepare(&item(number))) {
            filter.grow(shape);
        }
    }
    filter
}

fn found(filter: &Bloom, numbers: std::ops::Range<usize>) -> usize {
    (numbers.filter(|&number| filter.contains(Hashes::of(&item(number))))).count()
}

#[test]
fn the_error_rate_holds_at_capacity_and_after_scaling() {
    const TRIALS: usize = 40_000;
    for (capacity, rate, scales, items, layers) in [
        (10_000, 0.01, false, 10_000, 1),
        (10_000, 0.001, true, 10_000, 1),
        (500, 0.01, true, 15_000, 5),
    ] {
        let filter = filled(capacity, rate, scales, items);
        assert_eq!(filter.layers().len(), layers);
        assert_eq!(found(&filter, 0..items), items);
        let expected = rate * TRIALS as f64;
        let wrong = found(&filter, items..items + TRIALS) as f64;
        assert!(
            wrong < expected + 3.0 * expected.sqrt(),
            "{wrong} at {rate}"
        );
    }
}

#[test]
fn a_filter_costs_little_more_than_its_bits() {
    for capacity in (10_000..2_000_000).step_by(90_000) {
        let filter = filled(capacity, 0.01, true, 0);
        let bytes = filter.layers[0].shape.bytes;
        assert!((bytes..bytes + bytes / 16).contains(&filter.heap_bytes()));
    }
}

#[test]
fn a_dump_loads_in_pieces_of_any_size() {
    let filter = filled(1000, 0.01, true, 4000);
    let mut copy = Header::parse(&filter.header()).unwrap().into_filter();
    let mut offset = 0;
    while let Some(chunk) = filter.chunk(offset) {
        let piece = &chunk[..chunk.len().min(333)];
        copy.load_chunk(offset, piece).unwrap();
        offset += piece.len();
    }
    assert_eq!(copy.header(), filter.header());
    assert_eq!(copy.heap_bytes(), filter.heap_bytes());
    assert_eq!(found(&copy, 0..4000), 4000);
    assert_eq!(found(&copy, 4000..9000), found(&filter, 4000..9000));
}

#[test]
fn a_damaged_header_is_refused_or_gives_a_working_filter() {
    let header = filled(10, 0.01, true, 25).header();
    let mut rng = fastrand::Rng::with_seed(1);
    assert!((0..header.len()).all(|len| Header::parse(&header[..len]).is_none()));
    for _ in 0..5000 {
        let mut damaged = header.clone();
        damaged[rng.usize(..header.len())] = rng.u8(..);
        if let Some(parsed) = Header::parse(&damaged) {
            let mut filter = parsed.into_filter();
            assert_eq!(filter.header(), damaged);
            let added = filter.add(Hashes::of(b"a"));
            assert_eq!(
                matches!(added, Added::Yes),
                filter.contains(Hashes::of(b"a"))
            );
        }
    }
}
