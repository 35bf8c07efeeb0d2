//! The numbers of INCRBYFLOAT, HINCRBYFLOAT and AROP.
//!
//! Redis computes these in C's `long double`, which on x86-64 has a 64-bit significand, and prints
//! 17 decimal places. That is why 0.1 + 0.2 gives 0.3. The arithmetic here is in software, so every
//! machine gives the same answer.

mod arithmetic;

use std::fmt;

pub use arithmetic::Extended;
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use crate::Reply;

/// Longer text is not a number to Redis. The longest that is ever printed has 4,934 bytes.
const MAX_TEXT: usize = 5 * 1024 - 1;
const PLACES: u32 = 17;
/// Rounding to so many digits first does not change how a value rounds to `PLACES` of them.
const AMPLE_DIGITS: usize = 60;

impl Extended {
    /// Reads decimal or hexadecimal text, or an infinity. NaN, surrounding spaces, and finite text
    /// that overflows or underflows to zero are refused.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        match text.first()? {
            b'0'..=b'9' | b'+' | b'-' | b'.' | b'i' | b'I' => {
                (Decimal::parse(text).map(Self::from)).or_else(|| Self::parse_in_general(text))
            }
            _ => None,
        }
    }

    fn parse_in_general(text: &[u8]) -> Option<Self> {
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
        (!saturated).then(|| Self::of_general(if negative { -read.value } else { read.value }))
    }

    /// Its text with 17 significant digits, as C's `%.17Lg` has it.
    pub fn rounded_text(self) -> String {
        let sign = if self.is_negative() { "-" } else { "" };
        if !self.is_finite() || self == Self::ZERO {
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
        // From 2^-9 to 2^56, the magnitude has at most 17 whole digits, and its first digit is in
        // the thousandths or above.
        if let shift @ 8..=72 = self.shift() {
            let significand = u128::from(self.significand);
            let above_thousandths = ((significand * 1000) >> shift).ilog10();
            let scaled = significand * 10u128.pow(PLACES + 2 - above_thousandths);
            return (
                shift_to_even(scaled, shift as u32),
                above_thousandths as i32 - 3,
            );
        }
        let text = format!("{:1$.2$}", self.general().abs(), 0, AMPLE_DIGITS);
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

/// Up to 19 digits with a point among them, and perhaps a minus sign.
#[derive(Clone, Copy)]
pub struct Decimal {
    pub is_negative: bool,
    pub digits: u64,
    /// The power of ten that they are divided by.
    pub divisor: u64,
}

impl Decimal {
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let magnitude = text.strip_prefix(b"-").unwrap_or(text);
        if !(2..=20).contains(&magnitude.len()) {
            return None;
        }
        let (mut digits, mut divisor) = (0u64, 0u64);
        for byte in magnitude {
            match byte.wrapping_sub(b'0') {
                // Only 20 digits wrap, and those have no point.
                digit @ ..10 => {
                    digits = digits.wrapping_mul(10).wrapping_add(digit.into());
                    divisor *= 10;
                }
                _ if *byte == b'.' && divisor == 0 => divisor = 1,
                _ => return None,
            }
        }
        (divisor > 0).then_some(Self {
            is_negative: magnitude.len() < text.len(),
            digits,
            divisor,
        })
    }
}

/// Both the digits and the divisor are exact, so one division rounds correctly.
impl From<Decimal> for Extended {
    #[inline]
    fn from(decimal: Decimal) -> Self {
        Self::quotient(decimal.is_negative, decimal.digits, decimal.divisor)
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
        let (significand, Ok(shift @ 1..)) = (self.significand, u32::try_from(self.shift())) else {
            // A whole number: allow enough digits and padding that no exponent is used.
            return write!(out, "{:1$.1$}", self.general(), MAX_TEXT);
        };
        let unit = 10u128.pow(PLACES);
        let scaled = shift_to_even(u128::from(significand) * unit, shift.min(127));
        if scaled != 0 && self.is_negative() {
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
            assert_eq!(
                short.general().to_bits(),
                long.general().to_bits(),
                "{text}"
            );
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
