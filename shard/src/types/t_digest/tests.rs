use fastrand::Rng;

use super::*;

fn digest(compression: usize, values: &[f64]) -> TDigest {
    let mut digest = TDigest::new(compression);
    digest.add(values).unwrap();
    digest
}

#[test]
fn ranks_are_close_and_closest_at_the_ends() {
    let mut rng = Rng::with_seed(1);
    let skewed: Vec<f64> = (0..50_000).map(|_| -(1.0 - rng.f64()).ln()).collect();
    let mut sorted = skewed.clone();
    sorted.sort_by(f64::total_cmp);
    let mut merged = TDigest::new(100);
    for part in skewed.chunks(5000) {
        merged.merge(&digest(100, part)).unwrap();
    }
    for digest in [digest(100, &skewed), digest(100, &sorted), merged] {
        let curve = digest.curve().unwrap();
        for q in [0.001f64, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999] {
            let allowed = (0.15 * q * (1.0 - q)).min(0.015) + 0.0001;
            let estimate = curve.quantile(q);
            let rank = sorted.partition_point(|&value| value < estimate) as f64 / 50_000.0;
            assert!((rank - q).abs() < allowed, "{rank} for {q}");
            assert!((curve.cdf(sorted[(q * 50_000.0) as usize]) - q).abs() < allowed);
        }
        assert!((curve.trimmed_mean(0.0, 1.0) - 1.0).abs() < 0.02);
        assert!(digest.heap_bytes() < 14_000);
    }
}

#[test]
fn a_few_observations_are_exact() {
    for count in 1..=49 {
        let values: Vec<f64> = (0..count).map(f64::from).collect();
        let digest = digest(1000, &values);
        let curve = digest.curve().unwrap();
        for (rank, &value) in values.iter().enumerate() {
            assert_eq!(curve.by_rank(rank as u64, false), value);
            assert_eq!(curve.rank(value, false), rank as i64);
            assert_eq!(curve.by_rank(curve.rank(value, true) as u64, true), value);
        }
        assert_eq!(curve.trimmed_mean(0.0, 1.0), f64::from(count - 1) / 2.0);
    }
}

#[test]
fn reading_changes_no_later_answer() {
    let mut rng = Rng::with_seed(2);
    let values: Vec<f64> = (0..2000).map(|_| rng.f64()).collect();
    let mut read = TDigest::new(20);
    for part in values.chunks(7) {
        read.add(part).unwrap();
        assert!(read.curve().is_some());
    }
    let median = |digest: &TDigest| digest.curve().unwrap().quantile(0.5);
    assert_eq!(median(&read), median(&digest(20, &values)));
}

#[test]
fn extreme_values_and_weights_give_ordered_finite_answers() {
    let mut rng = Rng::with_seed(3);
    let pool = [
        f64::MIN,
        -1e308,
        -5e-324,
        -0.0,
        0.0,
        5e-324,
        1e308,
        f64::MAX,
    ];
    for compression in [1, 2, 10, 100] {
        let values: Vec<f64> = (0..300).map(|_| pool[rng.usize(..pool.len())]).collect();
        let mut digest = digest(compression, &values);
        while digest.merge(&digest.clone()).is_ok() {
            let curve = digest.curve().unwrap();
            assert!(curve.centroids().count() <= compression + EXTRA_CENTROIDS);
            let quantiles = (0..=20).map(|step| curve.quantile(f64::from(step) / 20.0));
            assert!(quantiles.clone().all(f64::is_finite) && quantiles.is_sorted());
            assert!(pool.map(|value| curve.cdf(value)).is_sorted());
            assert!(curve.trimmed_mean(0.1, 0.9).is_finite());
        }
        assert!(digest.tally().weight > 1 << 62);
    }
}
