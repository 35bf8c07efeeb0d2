use std::collections::BTreeMap;

use fastrand::Rng;

use super::chunk::Chunk;
use super::samples::Samples;
use super::settings::CompactionPolicy;
use super::{Encoding, MAX_TIME, Sample};

fn value(rng: &mut Rng) -> f64 {
    match rng.u8(..5) {
        0 => f64::from_bits(rng.u64(..)),
        1 => f64::from_bits(1 << rng.u8(..64)),
        2 => f64::from(rng.i16(..)) / 10.0,
        _ => f64::from(rng.u8(..3)),
    }
}

fn scanned(samples: &Samples, (from, to): (u64, u64), is_reverse: bool) -> Vec<(u64, u64)> {
    let mut all = Vec::new();
    samples.scan(from..=to, is_reverse, &mut |run| {
        all.extend(run.iter().map(|it| (it.time, it.value.to_bits())));
        true
    });
    all
}

#[test]
fn samples_are_those_of_a_map_through_any_changes() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let encoding = rng.choice(Encoding::ALL).unwrap().1;
        let mut samples = Samples::new(rng.choice([48, 200, 4096]).unwrap(), encoding);
        let (mut model, widest) = (
            BTreeMap::<u64, u64>::new(),
            rng.choice([3, 18, 56]).unwrap(),
        );
        for _ in 0..700 {
            let last = model.keys().next_back().copied().unwrap_or(0);
            let known = |rng: &mut Rng| rng.choice(model.keys()).copied().unwrap_or(0);
            let (one, other) = (known(rng) + rng.u64(..2), known(rng));
            let time = match rng.u8(..60) {
                0 => {
                    let times = one..=other.min(one.saturating_add(last / 8));
                    let gone = model.extract_if(.., |time, _| times.contains(time)).count();
                    assert_eq!(samples.remove(times), gone, "seed {seed}");
                    continue;
                }
                1..4 => {
                    let within = model
                        .iter()
                        .filter(|(time, _)| (one..=other).contains(time));
                    let mut expected = Vec::from_iter(within.map(|(time, bits)| (*time, *bits)));
                    assert_eq!(scanned(&samples, (one, other), false), expected);
                    expected.reverse();
                    assert_eq!(scanned(&samples, (one, other), true), expected);
                    assert_eq!(samples.count_before(one), model.range(..one).count());
                    continue;
                }
                4..8 => one,
                8..14 => last,
                _ => last + (rng.u64(..1 << widest) >> rng.u8(..widest)),
            };
            let (time, value) = (time.min(MAX_TIME), value(rng));
            let old = model.insert(time, value.to_bits());
            assert_eq!(samples.get(time).map(f64::to_bits), old, "seed {seed}");
            samples.set(Sample { time, value });
        }
        assert_eq!(samples.len(), model.len());
        assert_eq!(
            scanned(&samples, (0, MAX_TIME), false),
            Vec::from_iter(model)
        );
        // Bits that were copied are those that coding anew gives.
        for chunk in samples.chunks() {
            let mut anew = Chunk::new(chunk.first, encoding);
            assert!(chunk.iter().skip(1).all(|it| anew.push(it, usize::MAX)));
            assert_eq!(anew.words(), chunk.words(), "seed {seed}");
        }
        let size = |chunk: &Chunk| chunk.saved_size(false, 0);
        assert!(
            samples
                .chunks()
                .iter()
                .all(|it| size(it) <= samples.chunk_size)
        );
        samples.remove(0..=MAX_TIME);
        assert!(samples.memory() <= 2 * size_of::<Chunk>());
    }
}

#[test]
fn a_chunk_has_the_bits_of_its_layout() {
    let mut chunk = Chunk::new(Sample::new(100, 2.0), Encoding::Compressed);
    for (time, value) in [(110, 2.0), (120, 3.0), (129, 2.0)] {
        assert!(chunk.push(Sample::new(time, value), 48));
    }
    // The fields, from the last to the first.
    #[expect(clippy::unusual_byte_groupings, reason = "a group is a field")]
    let bits = 0b1_01_11111_01_1_000000_01100_11_0_0_01010_01;
    assert_eq!((chunk.words(), chunk.tail.bits), (&[bits][..], 33));
}

#[test]
fn a_policy_is_spelt_in_its_largest_units() {
    let spelt = |text: &str| CompactionPolicy::parse(text.as_bytes()).map(|it| it.to_string());
    assert_eq!(
        spelt("MAX:60000m:24H;std.p:90s:0m:500m;").unwrap(),
        "max:1M:1d;std.p:90s:0d:500m"
    );
    for bad in [
        "max",
        "max:1m",
        "max:0m:1m",
        "no:1m:1m",
        "max:1:1",
        "max:1m:999999999999d",
        "max:1é:1m",
    ] {
        assert_eq!(spelt(bad), None, "{bad}");
    }
}
