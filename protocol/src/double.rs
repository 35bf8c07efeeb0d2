//! Doubles as Redis reads and writes them.

mod grisu;

use std::ffi::CString;
use std::io::{Cursor, Write};

use crate::parse_integer;

/// Reads a double, in decimal or hexadecimal. NaN, surrounding spaces, and finite text that
/// overflows or underflows are refused.
#[inline]
pub fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(integer) = parse_integer(text) {
        return Some(integer as f64);
    }
    let decimal = str::from_utf8(text).ok()?.parse::<f64>().ok();
    (decimal.filter(|value| value.is_normal())).or_else(|| parse_unusual(text))
}

/// Reads zeros, infinities, subnormal numbers and hexadecimal.
fn parse_unusual(text: &[u8]) -> Option<f64> {
    if !text.first()?.is_ascii_graphic() || text.contains(&0) {
        return None;
    }
    let value = parse_double_leniently(text)?;
    let is_hex = text.iter().any(|byte| matches!(byte, b'x' | b'X'));
    let exponent_mark = if is_hex { b'p' } else { b'e' };
    let has_magnitude = (text.iter().map(u8::to_ascii_lowercase))
        .take_while(|byte| *byte != exponent_mark)
        .any(|byte| matches!(byte, b'1'..=b'9') || is_hex && matches!(byte, b'a'..=b'f'));
    let is_saturated = has_magnitude && (value == 0.0 || value.is_infinite());
    (!is_saturated || is_just_out_of_range(text)).then_some(value)
}

/// Whether the text is at most 19 digits times a power of ten that Redis has in its table. Redis
/// rounds such a number to zero or infinity without complaint.
fn is_just_out_of_range(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else {
        return false;
    };
    let decimals = mantissa.split_once('.').map_or(0, |(_, rest)| rest.len());
    let power = (exponent.parse::<i32>()).map(|power| i64::from(power) - decimals as i64);
    mantissa.bytes().filter(u8::is_ascii_digit).count() <= 19 && matches!(power, Ok(-342..=308))
}

/// Reads a double as C's `strtod` does, which is how Redis reads the ends of a range of scores:
/// spaces may lead, a zero byte ends the text, no text is 0, and extremes saturate. NaN is refused.
pub fn parse_double_leniently(text: &[u8]) -> Option<f64> {
    let decimal = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    (decimal.or_else(|| strtod(text))).filter(|value| !value.is_nan())
}

#[cold]
fn strtod(text: &[u8]) -> Option<f64> {
    let text = CString::new(text.split(|byte| *byte == 0).next()?).ok()?;
    let mut end = std::ptr::null_mut();
    // SAFETY: the text ends with a zero byte, and `end` is a place for one pointer.
    let value = unsafe { libc::strtod(text.as_ptr(), &mut end) };
    (end.addr() - text.as_ptr().addr() == text.count_bytes()).then_some(value)
}

/// A double in a short form that reads back exactly, with the digits and layout that Redis gives it.
pub struct DoubleText(Cursor<[u8; 32]>);

impl DoubleText {
    pub fn new(value: f64) -> Self {
        let mut text = Self(Cursor::new([0; 32]));
        if value.is_nan() {
            text.push(b"nan");
            return text;
        }
        if value.is_sign_negative() {
            text.push(b"-");
        }
        let value = value.abs();
        if value.is_infinite() {
            text.push(b"inf");
        } else if value <= (1u64 << 62) as f64 && value == (value as u64) as f64 {
            text.push(itoa::Buffer::new().format(value as u64).as_bytes());
        } else {
            let (digits, power) = grisu::decimal(value);
            text.lay_out(itoa::Buffer::new().format(digits).as_bytes(), power);
        }
        text
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0.get_ref()[..self.0.position() as usize]
    }

    fn push(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).expect("a double fits in 32 bytes");
    }

    /// Writes `digits × 10^power`.
    fn lay_out(&mut self, digits: &[u8], power: i32) {
        const ZEROS: &[u8] = b"00000000";
        let count = digits.len() as i32;
        let whole = count + power;
        let exponent = whole - 1;
        if power >= 0 && exponent < count + 7 {
            self.push(digits);
            self.push(&ZEROS[..power as usize]);
        } else if power < 0 && (power > -7 || exponent.abs() < 4) {
            let (integer, fraction) = digits.split_at(whole.max(0) as usize);
            self.push(if integer.is_empty() { b"0" } else { integer });
            self.push(b".");
            self.push(&ZEROS[..(-whole).max(0) as usize]);
            self.push(fraction);
        } else {
            self.push(&digits[..1]);
            if count > 1 {
                self.push(b".");
                self.push(&digits[1..]);
            }
            self.push(if exponent < 0 { b"e-" } else { b"e+" });
            self.push(itoa::Buffer::new().format(exponent.abs()).as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_double_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = f64::from_bits(rng.u64(..) >> rng.choice([0, 0, 0, 12, 50]).unwrap());
            if !value.is_nan() {
                assert_eq!(parse_double(DoubleText::new(value).as_bytes()), Some(value));
            }
        }
    }

    #[test]
    fn spellings_come_back_as_from_redis() {
        for (text, expected) in [
            ("+.5", "0.5"),
            ("-0", "-0"),
            ("0e999999999999", "0"),
            ("-0x1.8p1", "-3"),
            ("0x1p-1074", "5e-324"),
            ("2e-324", "0"),
            ("1.8e308", "inf"),
            ("+Infinity", "inf"),
            ("1e18", "1000000000000000000"),
            ("1e19", "1e+19"),
            ("1e23", "99999999999999990000000"),
            ("4611686018427388928", "4611686018427389000"),
            ("1e-6", "0.000001"),
            ("0.00012345678", "1.2345678e-4"),
            ("1234.12345678", "1234.12345678"),
            ("12345.12345678", "1.234512345678e+4"),
        ] {
            let written = DoubleText::new(parse_double(text.as_bytes()).unwrap());
            assert_eq!(str::from_utf8(written.as_bytes()), Ok(expected));
        }
    }

    #[test]
    fn only_the_lenient_reader_takes_loose_text() {
        for (text, lenient) in [
            ("", Some(0.0)),
            (" 1", Some(1.0)),
            ("1\0x", Some(1.0)),
            ("1e400", Some(f64::INFINITY)),
            ("0xep1024", Some(f64::INFINITY)),
            ("1e-400", Some(0.0)),
            ("1 ", None),
            ("nan", None),
            ("nan(1)", None),
            ("0x", None),
            ("1e", None),
        ] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
            assert_eq!(parse_double_leniently(text.as_bytes()), lenient, "{text:?}");
        }
    }
}
