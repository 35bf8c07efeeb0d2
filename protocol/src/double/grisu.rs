//! Loitsch's Grisu2, which chooses the digits that Redis prints for a double.
//!
//! They always read back exactly, but are not always the fewest or the nearest, so the algorithms
//! of the standard library and of `ryu` would now and then give a client other text than Redis does.

/// `mantissa × 2^exponent`.
#[derive(Clone, Copy)]
struct Binary {
    mantissa: u64,
    exponent: i32,
}

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Every eighth power of ten, rounded to 64 bits.
static POWERS: [Binary; 87] = {
    let mut powers = [power_of_ten(0); 87];
    let mut at = 0;
    while at < powers.len() {
        powers[at] = power_of_ten(FIRST_POWER + POWER_STEP * at as i32);
        at += 1;
    }
    powers
};

/// Works with 124 bits, so that the errors of all steps stay far below the 64 that are kept.
const fn power_of_ten(mut power: i32) -> Binary {
    let (mut wide, mut exponent) = (1u128 << 123, -123);
    while power != 0 {
        wide = if power > 0 { wide * 10 } else { wide / 10 };
        power -= power.signum();
        let zeros = wide.leading_zeros();
        wide = (wide << zeros) >> 4;
        exponent += 4 - zeros as i32;
    }
    Binary {
        mantissa: ((wide + (1 << 59)) >> 60) as u64,
        exponent: exponent + 60,
    }
}

/// The `(digits, power)` for which `digits × 10^power` reads as `value`, which is positive and finite.
pub(super) fn decimal(value: f64) -> (u64, i32) {
    const HIDDEN_BIT: u64 = 1 << 52;
    let (biased, fraction) = (value.to_bits() >> 52, value.to_bits() % HIDDEN_BIT);
    let mantissa = fraction + if biased == 0 { 0 } else { HIDDEN_BIT };

    // The value and the midpoints to its neighbours, in quarters of its last place.
    let middle = mantissa * 4;
    let (low, high) = (middle - if fraction == 0 { 1 } else { 2 }, middle + 2);
    let shift = high.leading_zeros();
    let exponent = biased.max(1) as i32 - 1077 - shift as i32;

    // Scaling leaves between 32 and 60 bits after the binary point.
    let index = POWERS.partition_point(|power| exponent + power.exponent + 64 < -60);
    let scale = POWERS[index];
    let [low, middle, high] = [low, middle, high].map(|number| {
        ((u128::from(number << shift) * u128::from(scale.mantissa) + (1 << 63)) >> 64) as u64
    });
    let point = -(exponent + scale.exponent + 64) as u32;
    let (digits, power) = shortest_between(low + 1, middle, high - 1, point);
    (digits, power - FIRST_POWER - POWER_STEP * index as i32)
}

/// Cuts `high` to the fewest decimal digits that stay above `low`, then steps the last one towards
/// `middle`. All three have `point` bits after the binary point.
fn shortest_between(low: u64, middle: u64, high: u64, point: u32) -> (u64, i32) {
    let (mut width, mut excess) = (high - low, high - middle);
    let one = 1u64 << point;
    let (mut digits, mut rest, mut unit, mut power) = (high >> point, high % one, one, 0);
    if rest <= width {
        while digits >= 10 && rest + digits % 10 * unit <= width {
            rest += digits % 10 * unit;
            (digits, unit, power) = (digits / 10, unit * 10, power + 1);
        }
    } else {
        while rest >= width {
            digits = digits * 10 + ((rest * 10) >> point);
            (rest, width, excess, power) = (rest * 10 % one, width * 10, excess * 10, power - 1);
        }
    }
    while rest < excess && width - rest >= unit && (rest + unit).abs_diff(excess) < excess - rest {
        (digits, rest) = (digits - 1, rest + unit);
    }
    (digits, power)
}
