//! Sums of doubles with no rounding until the end, so that the order of the terms cannot matter.
//!
//! Every finite double is a whole number of units of 2^-1074. A sum is that number in base 2^32,
//! with only the digits in use stored, and carries put off until it is read.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

const DIGIT: u32 = 32;
/// Those of the largest double, and of the carries of 2^42 of them.
const MAX_PLACES: usize = 68;

#[derive(Clone, Default)]
pub(super) struct ExactSum {
    /// Each place and its digit. A term adds under 2^85, so 2^42 terms fit.
    digits: SmallVec<[(u8, i128); 2]>,
    /// The sum of the infinities and NaNs.
    unbounded: f64,
}

/// It is sent with its carries done, as its sign and digits from a place on, so that any that is
/// received has room for further terms.
impl Serialize for ExactSum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (sign, digits) = self.signed_digits();
        let len = digits
            .iter()
            .rposition(|it| *it != 0)
            .map_or(0, |at| at + 1);
        (self.unbounded, sign < 0.0, self.lowest(), &digits[..len]).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ExactSum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (unbounded, is_negative, lowest, digits): (f64, bool, u8, Vec<u32>) =
            Deserialize::deserialize(deserializer)?;
        if usize::from(lowest) + digits.len() > MAX_PLACES {
            return Err(D::Error::custom("a sum is too large"));
        }
        let sign = if is_negative { -1 } else { 1 };
        let digits = digits.into_iter().map(|digit| sign * i128::from(digit));
        Ok(Self {
            digits: (lowest..).zip(digits).collect(),
            unbounded,
        })
    }
}

impl ExactSum {
    pub(super) fn add(&mut self, term: f64) {
        if !term.is_finite() {
            self.unbounded += term;
        } else if term != 0.0 {
            let exponent = (term.abs().to_bits() >> 52) as u32;
            let mantissa = term.to_bits() & ((1 << 52) - 1) | u64::from(exponent > 0) << 52;
            let shift = exponent.saturating_sub(1);
            let digit = i128::from(mantissa) << (shift % DIGIT);
            self.add_digit(
                (shift / DIGIT) as u8,
                if term < 0.0 { -digit } else { digit },
            );
        }
    }

    pub(super) fn add_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        self.add(product);
        self.add(a.mul_add(b, -product));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.unbounded += other.unbounded;
        for (place, digit) in &other.digits {
            self.add_digit(*place, *digit);
        }
    }

    fn add_digit(&mut self, place: u8, digit: i128) {
        match self.digits.iter_mut().find(|(at, _)| *at == place) {
            Some((_, sum)) => *sum += digit,
            None => self.digits.push((place, digit)),
        }
    }

    /// The nearest double.
    pub(super) fn value(&self) -> f64 {
        if self.unbounded != 0.0 {
            return self.unbounded;
        }
        let (sign, digits) = self.signed_digits();
        let top = digits.iter().rposition(|digit| *digit != 0).unwrap_or(0);
        let low = top.saturating_sub(3);
        let leading = digits.iter().take(top + 1).skip(low).rev();
        let leading = leading.fold(0, |sum, digit| sum << DIGIT | u128::from(*digit));
        let is_inexact = digits[..low].iter().any(|digit| *digit != 0);
        // Two factors, since one power of two may be out of a double's range.
        let power = (low as i32 + i32::from(self.lowest())) * DIGIT as i32 - 1074;
        let scale = |power: i32| f64::from_bits(((power + 1023) as u64) << 52);
        let rounded = (leading | u128::from(is_inexact)) as f64;
        sign * rounded * scale(power / 2) * scale(power - power / 2)
    }

    fn signed_digits(&self) -> (f64, SmallVec<[u32; 8]>) {
        match self.carried(1) {
            Some(digits) => (1.0, digits),
            None => (-1.0, self.carried(-1).unwrap_or_default()),
        }
    }

    fn lowest(&self) -> u8 {
        self.digits.iter().map(|it| it.0).min().unwrap_or(0)
    }

    /// The digits of `sign` times the sum, from the lowest place. `None` if that is negative.
    fn carried(&self, sign: i128) -> Option<SmallVec<[u32; 8]>> {
        let highest = self.digits.iter().map(|it| it.0).max().unwrap_or(0);
        let mut carry = 0;
        let digits = (self.lowest()..highest + 5).map(|place| {
            let stored = self.digits.iter().find(|it| it.0 == place);
            carry += sign * stored.map_or(0, |it| it.1);
            let digit = carry as u32;
            carry >>= DIGIT;
            digit
        });
        let digits = digits.collect();
        (carry == 0).then_some(digits)
    }

    /// Doubles that add up to the sum's leading 159 bits.
    fn parts(mut self) -> [f64; 3] {
        std::array::from_fn(|_| {
            let part = self.value();
            self.add(-part);
            part
        })
    }
}

/// The standard deviation of a sample, from the sum of its values and of their squares.
pub(super) fn deviation(count: u64, sum: ExactSum, squares: ExactSum) -> f64 {
    if count < 2 {
        return 0.0;
    }
    let (count, sum) = (count as f64, sum.parts());
    let mut spread = ExactSum::default();
    for part in squares.parts() {
        spread.add_product(count, part);
    }
    for a in sum {
        sum.iter().for_each(|b| spread.add_product(-a, *b));
    }
    (spread.value().abs() / (count * (count - 1.0))).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[f64]) -> f64 {
        let mut sum = ExactSum::default();
        terms.iter().for_each(|term| sum.add(*term));
        sum.value()
    }

    #[test]
    fn nothing_is_lost_on_the_way() {
        assert_eq!(sum(&[]), 0.0);
        assert_eq!(sum(&[1e300, -1.5, -1e300]), -1.5);
        assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]), f64::MAX);
        assert_eq!(sum(&[f64::MAX, f64::MAX]), f64::INFINITY);
        assert_eq!(sum(&[5e-324, 5e-324]), 1e-323);
        assert!(sum(&[f64::INFINITY, 1.0, f64::NEG_INFINITY]).is_nan());
    }

    #[test]
    fn two_terms_round_as_the_processor_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bits = random.u64(..);
            let a = f64::from_bits(bits);
            let b =
                f64::from_bits(bits ^ random.u64(..) >> random.u32(..12) ^ random.u64(..) << 63);
            assert!(sum(&[a, b]) == a + b || (a + b).is_nan(), "{a:e} {b:e}");
        }
    }

    #[test]
    fn a_small_deviation_shows_beside_a_large_mean() {
        let (mut sum, mut squares) = (ExactSum::default(), ExactSum::default());
        for value in [1e15 + 0.25, 1e15 + 0.5, 1e15 + 0.75] {
            sum.add(value);
            squares.add_product(value, value);
        }
        assert_eq!(deviation(3, sum, squares), 0.25);
    }
}
