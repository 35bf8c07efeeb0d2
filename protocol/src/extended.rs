//! The numbers of INCRBYFLOAT and HINCRBYFLOAT.
//!
//! Redis computes these in C's `long double`, which on x86-64 has a 64-bit significand, and prints
//! 17 decimal places. That is why 0.1 + 0.2 gives 0.3. The arithmetic here is in software, so every
//! machine gives the same answer.

use std::fmt;
use std::ops::Neg;

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use crate::Reply;

/// Longer text is not a number to Redis. The longest that is ever printed has 4,934 bytes.
const MAX_TEXT: usize = 5 * 1024 - 1;
const PLACES: u32 = 17;

/// An x87 80-bit float that is not NaN. `Display` writes it as Redis does, with no exponent.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Extended(X87DoubleExtended);

impl Extended {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// The largest finite value.
    pub fn largest() -> Self {
        Self(X87DoubleExtended::largest())
    }

    /// Reads decimal or hexadecimal text, or an infinity. NaN, surrounding spaces, and finite text
    /// that overflows or underflows to zero are refused.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text)
            .ok()
            .filter(|text| text.len() <= MAX_TEXT)?;
        let mut magnitude = (text.strip_prefix(['+', '-']).unwrap_or(text)).to_ascii_lowercase();
        let (digits, radix, marker) = match magnitude.strip_prefix("0x") {
            Some(digits) => (digits, 16, 'p'),
            None => (&*magnitude, 10, 'e'),
        };
        if magnitude == "inf" || magnitude == "infinity" {
            magnitude = "inf".into();
        } else if !is_numeral(digits, radix, marker) {
            return None;
        } else if radix == 16 && !digits.contains(marker) {
            magnitude.push_str("p0");
        }
        let read = X87DoubleExtended::from_str_r(&magnitude, Round::NearestTiesToEven).ok()?;
        let saturated = read.status.contains(Status::OVERFLOW)
            || (read.status.contains(Status::UNDERFLOW) && read.value.is_zero());
        let negative = text.starts_with('-');
        (!saturated).then(|| Self(if negative { -read.value } else { read.value }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, if it is finite.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self((self.0 + other.0).value)).filter(|sum| sum.is_finite())
    }
}

impl Neg for Extended {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Reply {
    /// A RESP3 double with all of its digits, or a bulk string in RESP2.
    pub fn extended(&mut self, value: Extended) {
        if self.is_resp3() {
            self.bytes.extend(format!(",{value}\r\n").bytes());
        } else {
            self.bulk(value.to_string());
        }
    }
}

/// Digits with at most one point, and then perhaps an exponent.
fn is_numeral(text: &str, radix: u32, marker: char) -> bool {
    let (mantissa, exponent) = text.split_once(marker).unwrap_or((text, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    let are_digits =
        |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    are_digits(&mantissa.replacen('.', "", 1), radix) && are_digits(exponent, 10)
}

impl fmt::Display for Extended {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // The magnitude is `significand / 2^shift`.
        let bits = self.0.to_bits();
        let (significand, biased) = (bits as u64, (bits >> 64) as u32 & 0x7fff);
        let Some(shift) = (16383 + 63u32).checked_sub(biased).filter(|s| *s > 0) else {
            // A whole number: allow enough digits and padding that no exponent is used.
            return write!(out, "{:1$.1$}", self.0, MAX_TEXT);
        };
        let unit = 10u128.pow(PLACES);
        let scaled = shift_to_even(u128::from(significand) * unit, shift.min(127));
        if scaled != 0 && self.0.is_negative() {
            out.write_str("-")?;
        }
        write!(out, "{}", scaled / unit)?;
        let (mut fraction, mut places) = ((scaled % unit) as u64, PLACES as usize);
        if fraction == 0 {
            return Ok(());
        }
        while fraction % 10 == 0 {
            (fraction, places) = (fraction / 10, places - 1);
        }
        write!(out, ".{fraction:0places$}")
    }
}

/// Divides by `2^shift`, rounding to the nearest, and a tie to even.
fn shift_to_even(value: u128, shift: u32) -> u128 {
    let odd = (value >> shift) & 1;
    (value + (1 << (shift - 1)) - 1 + odd) >> shift
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Extended {
        Extended::parse(text.as_bytes()).expect(text)
    }

    #[test]
    fn sums_are_printed_as_redis_prints_them() {
        for (left, right, sum) in [
            ("0.1", "0.2", "0.3"),
            ("10.5", "-.5", "10"),
            ("5.", "+2E2", "205"),
            ("0x1.8", "0X1p-2", "1.75"),
            ("-1e-20", "-0", "0"),
            ("1e-4940", "0e99999999999999", "0"),
            ("1.5e-17", "0", "0.00000000000000002"),
            ("-1e30", "0", "-1000000000000000000024696061952"),
            ("1e19", "0", "10000000000000000000"),
            ("1000", "0.1", "1000.09999999999999998"),
        ] {
            let found = number(left).checked_add(number(right)).unwrap();
            assert_eq!(found.to_string(), sum);
        }
    }

    #[test]
    fn a_sum_must_be_finite() {
        for (left, right) in [("1e4932", "1e4932"), ("inf", "1"), ("INF", "-Infinity")] {
            assert_eq!(number(left).checked_add(number(right)), None);
        }
        assert_eq!(number("1e4932").to_string().len(), 4933);
    }

    #[test]
    fn refuses_other_text() {
        let out_of_range = ["1e-5000", "1e4933", "1e99999999999999", "0x1p99999999999"];
        let misspelt = [
            "", ".", "nan", " 1", "1 ", "1e", "1e+", "--1", "0x", "1.2.3",
        ];
        for text in misspelt.into_iter().chain(out_of_range) {
            assert_eq!(Extended::parse(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn agrees_with_doubles_on_random_text() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let pieces = [
                "0",
                "0x",
                "1",
                "9",
                "99999",
                ".",
                "e",
                "p",
                "-",
                "2147483647",
            ];
            let text: String = (0..rng.u8(1..7))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            let found = Extended::parse(text.as_bytes());
            if let Some(double) = crate::parse_double(text.as_bytes()) {
                let printed: f64 = found.expect(&text).to_string().parse().unwrap();
                assert!((printed - double).abs() <= 1e-15 * double.abs().max(1.0));
            }
        }
    }
}
