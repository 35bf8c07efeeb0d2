//! The 80-bit float itself: its bits, and the arithmetic on them.
//!
//! ```text
//! | sign: 1 | biased exponent: 15 | significand, with its leading one: 64 |
//! ```
//!
//! Numbers far from the ends of the range take a few integer operations. The others go to a general
//! library, which is also the model in the tests.

use std::cmp::Ordering;
use std::ops::Neg;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended as General;

const SIGN: u16 = 0x8000;
/// The biased exponents of 1, and of the infinities.
const BIAS: i32 = 0x3fff;
const INFINITE: u16 = 0x7fff;

/// An x87 80-bit float that is not NaN. `Display` writes it as Redis does, with no exponent.
#[derive(Clone, Copy, Debug)]
pub struct Extended {
    pub(super) significand: u64,
    sign_and_exponent: u16,
}

impl Extended {
    pub const ZERO: Self = Self::new(false, 0, 0);

    #[inline]
    const fn new(is_negative: bool, exponent: u16, significand: u64) -> Self {
        Self {
            significand,
            sign_and_exponent: exponent | if is_negative { SIGN } else { 0 },
        }
    }

    /// The largest finite value.
    pub fn largest() -> Self {
        Self::new(false, INFINITE - 1, u64::MAX)
    }

    pub(super) fn of_general(value: General) -> Self {
        let bits = value.to_bits();
        Self {
            significand: bits as u64,
            sign_and_exponent: (bits >> 64) as u16,
        }
    }

    pub(super) fn general(self) -> General {
        General::from_bits(u128::from(self.sign_and_exponent) << 64 | u128::from(self.significand))
    }

    #[inline]
    pub(super) fn is_negative(self) -> bool {
        self.sign_and_exponent & SIGN != 0
    }

    #[inline]
    fn exponent(self) -> u16 {
        self.sign_and_exponent & !SIGN
    }

    /// A normal number's magnitude is its significand divided by 2 to this power.
    #[inline]
    pub(super) fn shift(self) -> i32 {
        BIAS + 63 - i32::from(self.exponent())
    }

    /// It orders the magnitudes.
    #[inline]
    fn magnitude(self) -> i128 {
        i128::from(self.exponent()) << 64 | i128::from(self.significand)
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        self.exponent() != INFINITE
    }

    /// `magnitude / 2^shift`, which must be zero or a normal number.
    #[inline]
    fn exact(is_negative: bool, magnitude: u64, shift: i32) -> Self {
        if magnitude == 0 {
            return Self::new(is_negative, 0, 0);
        }
        let zeros = magnitude.leading_zeros();
        let exponent = BIAS + 63 - zeros as i32 - shift;
        Self::new(is_negative, exponent as u16, magnitude << zeros)
    }

    /// The nearest to `magnitude / 2^shift`, which must be a normal number. A tie goes to the even one.
    #[inline]
    fn nearest(is_negative: bool, magnitude: u128, shift: i32) -> Self {
        let zeros = magnitude.leading_zeros();
        let (kept, rest) = (
            (magnitude << zeros >> 64) as u64,
            (magnitude << zeros) as u64,
        );
        let (rounded, carries) = kept.overflowing_add(u64::from(rest | kept & 1 > 1 << 63));
        let exponent = BIAS + 127 - zeros as i32 - shift + i32::from(carries);
        Self::new(is_negative, exponent as u16, rounded | 1 << 63)
    }

    /// The nearest to `dividend / divisor`. The divisor is not zero.
    #[inline]
    pub(super) fn quotient(is_negative: bool, dividend: u64, divisor: u64) -> Self {
        if dividend == 0 {
            return Self::new(is_negative, 0, 0);
        }
        let (above, below) = (dividend.leading_zeros(), divisor.leading_zeros());
        let (dividend, divisor) = (dividend << above, divisor << below);
        // This gives the quotient exactly 64 bits.
        let scale = 63 + u32::from(dividend < divisor);
        let (dividend, divisor) = (u128::from(dividend) << scale, u128::from(divisor));
        let whole = dividend / divisor;
        let twice_left = 2 * (dividend - whole * divisor);
        // What is left counts as a quarter, a half or three quarters, which round as it does.
        let quarters = 2 * u128::from(twice_left >= divisor) + u128::from(twice_left != divisor);
        let shift = (2 + scale + above - below) as i32;
        Self::nearest(is_negative, whole << 2 | quarters, shift)
    }

    /// The same value, unless that is NaN.
    #[inline]
    pub fn of_double(value: f64) -> Option<Self> {
        let (is_negative, bits) = (value.is_sign_negative(), value.abs().to_bits());
        let (exponent, fraction) = ((bits >> 52) as i32, bits & ((1 << 52) - 1));
        match exponent {
            0 => Some(Self::exact(is_negative, fraction, 1074)),
            0x7ff => (fraction == 0).then_some(Self::new(is_negative, INFINITE, 1 << 63)),
            _ => Some(Self::exact(
                is_negative,
                1 << 52 | fraction,
                1075 - exponent,
            )),
        }
    }

    /// Its whole part, if it lies between the least `i64` and the greatest.
    #[inline]
    pub fn truncated(self) -> Option<i64> {
        if !(Self::from(i64::MIN)..=Self::from(i64::MAX)).contains(&self) {
            return None;
        }
        let whole = self.significand.unbounded_shr(self.shift() as u32) as i64;
        Some(if self.is_negative() {
            whole.wrapping_neg()
        } else {
            whole
        })
    }

    /// The sum, if it is finite.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.plus(other).filter(|sum| sum.is_finite())
    }

    /// The sum, unless that is NaN.
    #[inline]
    pub fn plus(self, other: Self) -> Option<Self> {
        let (large, small) = match self.magnitude() < other.magnitude() {
            true => (other, self),
            false => (self, other),
        };
        if !(128..INFINITE - 1).contains(&large.exponent()) {
            return self.plus_in_general(other);
        }
        // Below the 63 further bits, rounding needs to know only whether anything is lost.
        let widened = |number: Self| u128::from(number.significand) << 63;
        let distance = (large.exponent() - small.exponent()).min(127);
        let aligned = widened(small) >> distance;
        let aligned = aligned | u128::from(aligned << distance != widened(small));
        let sum = match large.is_negative() == small.is_negative() {
            true => widened(large) + aligned,
            false => widened(large) - aligned,
        };
        Some(match sum {
            0 => Self::ZERO,
            _ => Self::nearest(large.is_negative(), sum, large.shift() + 63),
        })
    }

    #[cold]
    fn plus_in_general(self, other: Self) -> Option<Self> {
        let sum = (self.general() + other.general()).value;
        (!sum.is_nan()).then(|| Self::of_general(sum))
    }
}

impl PartialEq for Extended {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Extended {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let signed = |it: &Self| {
            if it.is_negative() {
                -it.magnitude()
            } else {
                it.magnitude()
            }
        };
        signed(self).partial_cmp(&signed(other))
    }
}

impl From<i64> for Extended {
    #[inline]
    fn from(value: i64) -> Self {
        Self::exact(value < 0, value.unsigned_abs(), 0)
    }
}

impl Neg for Extended {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(!self.is_negative(), self.exponent(), self.significand)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use rustc_apfloat::FloatConvert;
    use rustc_apfloat::ieee::Double;

    use super::*;

    /// Long runs of equal bits make ties, carries and cancellations.
    fn random_bits(rng: &mut Rng) -> u64 {
        let few = 1 << rng.u8(..64) | 1 << rng.u8(..64);
        let choices = [rng.u64(..), rng.u64(..) << rng.u8(..64), few, !few, 0, !0];
        rng.choice(choices).unwrap()
    }

    fn random_near(exponent: i32, rng: &mut Rng) -> Extended {
        let spread = rng.choice([1, 70, 140]).unwrap();
        let exponent = (exponent + rng.i32(-spread..=spread)).clamp(0, INFINITE.into()) as u16;
        match exponent {
            _ if rng.u8(..30) == 0 => Extended::new(rng.bool(), 0, 0),
            0 => Extended::new(rng.bool(), 0, random_bits(rng) >> 1),
            INFINITE => Extended::new(rng.bool(), INFINITE, 1 << 63),
            _ => Extended::new(rng.bool(), exponent, random_bits(rng) | 1 << 63),
        }
    }

    fn bits(number: Extended) -> (u16, u64) {
        (number.sign_and_exponent, number.significand)
    }

    fn expected(model: General) -> Option<(u16, u64)> {
        (!model.is_nan()).then(|| bits(Extended::of_general(model)))
    }

    #[test]
    fn sums_order_and_whole_parts_are_those_of_the_library() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..200_000 {
            let near = rng.choice([0, 128, BIAS, BIAS + 62, 0x7ffe]).unwrap();
            let pair = [(); 2].map(|()| random_near(near, &mut rng));
            let ([one, other], [left, right]) = (pair, pair.map(Extended::general));
            let sum = (left + right).value;
            assert_eq!(one.plus(other).map(bits), expected(sum), "{pair:?}");
            assert_eq!(one.partial_cmp(&other), left.partial_cmp(&right));
            let [least, most] = [i64::MIN, i64::MAX].map(|it| General::from_i128(it.into()).value);
            let whole = ((least..=most).contains(&left)).then(|| left.to_i128(64).value as i64);
            assert_eq!(one.truncated(), whole, "{one:?}");
        }
    }

    #[test]
    fn conversions_and_quotients_are_those_of_the_library() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..50_000 {
            let [one, other] = [(); 2].map(|()| random_bits(&mut rng) >> (rng.u8(..3) * 22));
            let double = Double::from_bits(one.into()).convert(&mut false).value;
            let converted = Extended::of_double(f64::from_bits(one));
            assert_eq!(converted.map(bits), expected(double));
            let integer = General::from_i128((one as i64).into()).value;
            assert_eq!(Some(bits((one as i64).into())), expected(integer));
            let [left, right] = [one, other.max(1)].map(|it| General::from_u128(it.into()).value);
            let quotient = Extended::quotient(false, one, other.max(1));
            assert_eq!(Some(bits(quotient)), expected((left / right).value));
        }
    }
}
