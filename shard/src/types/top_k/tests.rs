use super::*;
use crate::types::sketch::streams::{item, zipf};

fn feed(sketch: &mut TopK, stream: &[usize], increment: u32) -> Vec<Box<[u8]>> {
    (stream.iter())
        .filter_map(|&number| sketch.add(sketch.grid().locate(&item(number)), increment))
        .collect()
}

#[test]
fn finds_the_top_fifty_of_a_zipf_stream() {
    let (stream, counts) = zipf(1, 20_000, 100_000);
    let mut sketch = TopK::new(50, 400, 5, 0.9);
    feed(&mut sketch, &stream, 1);
    let mut ranked: Vec<usize> = (0..counts.len()).collect();
    ranked.sort_by_key(|&number| std::cmp::Reverse(counts[number]));
    let found = ranked[..50].iter().filter(|&&n| sketch.contains(&item(n)));
    assert!(found.count() >= 48);
    for &number in &ranked[..1000] {
        assert!(sketch.count(sketch.grid().locate(&item(number))) <= counts[number]);
    }
}

#[test]
fn a_copy_replays_to_the_same_state() {
    let (stream, _) = zipf(2, 500, 4000);
    let mut sketch = TopK::new(20, 8, 7, 0.9);
    feed(&mut sketch, &stream[..200], 1);
    let mut copy = sketch.clone();
    let expelled = feed(&mut sketch, &stream[200..], 30);
    assert!(!expelled.is_empty());
    assert_eq!(feed(&mut copy, &stream[200..], 30), expelled);
    assert_eq!(copy.cells.cells, sketch.cells.cells);
}

#[test]
fn many_trials_at_once_wear_a_count_down_as_single_ones_do() {
    let mut decay = Decay {
        base: 0.9,
        draws: 0,
    };
    let mut mean_left = |batches: u32, trials: u32| {
        let left = (0..2000).map(|_| {
            let mut count = 30;
            (0..batches).for_each(|_| assert_eq!(decay.wear_down(&mut count, trials), None));
            f64::from(count)
        });
        left.sum::<f64>() / 2000.0
    };
    let (single, batched) = (mean_left(60, 1), mean_left(1, 60));
    assert!((26.5..27.5).contains(&single), "{single}");
    assert!((single - batched).abs() < 0.2, "{single} and {batched}");
}
