//! Otmar Ertl's improved estimator, which needs no bias tables. Redis uses it too, and the order of
//! the floating-point operations is such that both round to the same count.

use super::{Histogram, Invalid, MAX_RANK, REGISTERS};

/// 1 / (2 ln 2).
const ALPHA: f64 = 0.721_347_520_444_481_7;

/// Registers that stand for 2^63 elements or more were not made by adding elements.
pub(super) fn cardinality(histogram: &Histogram) -> Result<i64, Invalid> {
    let m = REGISTERS as f64;
    let saturated = m * tau((m - f64::from(histogram[MAX_RANK])) / m);
    let ranked = (histogram[1..MAX_RANK].iter().rev())
        .fold(saturated, |sum, &count| (sum + f64::from(count)) * 0.5);
    let estimate = ALPHA * m * m / (ranked + m * sigma(f64::from(histogram[0]) / m));
    (estimate < i64::MAX as f64)
        .then(|| estimate.round() as i64)
        .ok_or(Invalid::Registers)
}

/// The correction for the share `x` of registers that are zero.
fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut weight) = (x, 1.0);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

/// The correction for the share `1 - x` of registers that hold the highest rank.
fn tau(mut x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let (mut sum, mut weight) = (1.0 - x, 0.5);
    loop {
        x = x.sqrt();
        let next = sum - (1.0 - x) * (1.0 - x) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, weight) = (next, weight * 0.5);
    }
}
