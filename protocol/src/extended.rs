//! The numbers of INCRBYFLOAT, HINCRBYFLOAT and AROP.
//!
//! Redis computes these in C's `long double`, which on x86-64 has a 64-bit significand, and prints
//! 17 decimal places. That is why 0.1 + 0.2 gives 0.3. The arithmetic here is in software, so every
//! machine gives the same answer.

use std::fmt;
use std::ops::Neg;

use rustc_apfloat::ieee::{Double, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert, Round, Status};

use crate::Reply;

/// Longer text is not a number to Redis. The longest that is ever printed has 4,934 bytes.
const MAX_TEXT: usize = 5 * 1024 - 1;
const PLACES: u32 = 17;
/// Rounding to so many digits first does not change how a value rounds to `PLACES` of them.
const AMPLE_DIGITS: usize = 60;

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
        if let Some(short) = Self::parse_short(text) {
            return Some(short);
        }
        // Most text that is no number ends here, without an allocation.
        if !matches!(
            text.first()?,
            b'0'..=b'9' | b'+' | b'-' | b'.' | b'i' | b'I'
        ) {
            return None;
        }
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

    /// Reads up to 19 digits with a point among them. Both they and the power of ten are exact, so one
    /// division rounds correctly.
    fn parse_short(text: &[u8]) -> Option<Self> {
        let magnitude = text.strip_prefix(b"-").unwrap_or(text);
        if !(2..=20).contains(&magnitude.len()) {
            return None;
        }
        let (whole, fraction) = magnitude.split_at(magnitude.iter().position(|it| *it == b'.')?);
        let mut digits = whole.iter().chain(&fraction[1..]);
        let number = digits.try_fold(0u64, |number, digit| {
            (digit.is_ascii_digit()).then(|| number * 10 + u64::from(digit - b'0'))
        })?;
        let [number, unit] = [number, 10u64.pow(fraction.len() as u32 - 1)]
            .map(|it| X87DoubleExtended::from_u128(it.into()).value);
        let value = Self((number / unit).value);
        Some(if text[0] == b'-' { -value } else { value })
    }

    /// The same value, unless that is NaN.
    pub fn of_double(value: f64) -> Option<Self> {
        let converted = Double::from_bits(value.to_bits().into()).convert(&mut false);
        (!value.is_nan()).then_some(Self(converted.value))
    }

    /// Its whole part, if it lies between the least `i64` and the greatest.
    pub fn truncated(self) -> Option<i64> {
        let whole = || self.0.to_i128(i64::BITS as usize).value as i64;
        (Self::from(i64::MIN)..=Self::from(i64::MAX))
            .contains(&self)
            .then(whole)
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, if it is finite.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.plus(other).filter(|sum| sum.is_finite())
    }

    /// The sum, unless that is NaN.
    pub fn plus(self, other: Self) -> Option<Self> {
        Some(Self((self.0 + other.0).value)).filter(|sum| !sum.0.is_nan())
    }

    /// Its text with 17 significant digits, as C's `%.17Lg` has it.
    pub fn rounded_text(self) -> String {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if !self.0.is_finite_non_zero() {
            return format!("{sign}{}", if self.is_finite() { "0" } else { "inf" });
        }
        let (digits, exponent) = self.leading_digits();
        let digits = digits.to_string();
        // Rounding up may have added a digit.
        let exponent = exponent + digits.len() as i32 - PLACES as i32;
        let (digits, point, suffix) = match exponent {
            -4..0 => ("0".repeat(-exponent as usize) + &digits, 1, String::new()),
            0..17 => (digits, exponent as usize + 1, String::new()),
            _ => (digits, 1, format!("e{exponent:+03}")),
        };
        let (whole, fraction) = (&digits[..point], digits[point..].trim_end_matches('0'));
        let point = if fraction.is_empty() { "" } else { "." };
        [sign, whole, point, fraction, &suffix].concat()
    }

    /// Its first 17 digits, rounded, and the power of ten of the first. It must be finite and not zero.
    fn leading_digits(self) -> (u128, i32) {
        let bits = self.0.to_bits();
        // From 1 to 2^56, the magnitude is `significand / 2^shift` and has at most 17 whole digits.
        if let shift @ 8..=63 = 16383 + 63 - ((bits >> 64) as i32 & 0x7fff) {
            let exponent = (bits as u64 >> shift).ilog10();
            let scaled = u128::from(bits as u64) * 10u128.pow(PLACES - 1 - exponent);
            return (shift_to_even(scaled, shift as u32), exponent as i32);
        }
        let text = format!("{:1$.2$}", self.0.abs(), 0, AMPLE_DIGITS);
        let (mantissa, exponent) = text.split_once('E').expect("a width of 0 asks for one");
        let digits = format!("{:0<AMPLE_DIGITS$}", mantissa.replace('.', ""));
        let (kept, rest) = digits.split_at(PLACES as usize);
        let kept: u128 = kept.parse().expect("they are digits");
        let is_up = match rest.trim_end_matches('0') {
            "5" => kept % 2 == 1,
            rest => rest > "5",
        };
        (
            kept + u128::from(is_up),
            exponent.parse().expect("it is a number"),
        )
    }
}

impl From<i64> for Extended {
    fn from(value: i64) -> Self {
        Self(X87DoubleExtended::from_i128(value.into()).value)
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
    fn short_text_reads_as_it_does_with_an_exponent() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut text = (rng.i64(..) >> rng.u8(..64)).to_string();
            text.insert(rng.usize(1..=text.len()), '.');
            let [short, long] = [number(&text), number(&format!("{text}e0"))];
            assert_eq!(short.0.to_bits(), long.0.to_bits(), "{text}");
        }
    }

    #[test]
    fn seventeen_digits_are_those_of_the_same_double() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value = (rng.i64(..) >> rng.u8(..64)) as f64 * 2f64.powi(rng.i32(-90..30));
            let text = Extended::of_double(value).unwrap().rounded_text();
            assert_eq!(number(&text), number(&format!("{value:.16e}")), "{text}");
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
