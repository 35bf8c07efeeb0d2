//! Seeded input for the statistical tests.

/// `len` draws from `0..distinct`, where `n` has a probability proportional to `1 / (n + 1)`, and
/// how often each number was drawn.
pub(crate) fn zipf(seed: u64, distinct: usize, len: usize) -> (Vec<usize>, Vec<u32>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut total = 0.0;
    let bounds: Vec<f64> = (1..=distinct)
        .map(|rank| {
            total += 1.0 / rank as f64;
            total
        })
        .collect();
    let mut counts = vec![0; distinct];
    let stream = (0..len)
        .map(|_| {
            let draw = rng.f64() * total;
            let number = bounds.partition_point(|&bound| bound < draw);
            counts[number] += 1;
            number
        })
        .collect();
    (stream, counts)
}

pub(crate) fn item(number: usize) -> Vec<u8> {
    format!("item:{number}").into_bytes()
}
