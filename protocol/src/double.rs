//! Doubles as Redis reads and writes them.

use std::io::{Cursor, Write};

/// Reads a double. NaN, surrounding spaces, and finite text that overflows or underflows are refused.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let mantissa = || text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let saturated =
        (value == 0.0 || value.is_infinite()) && mantissa().any(|byte| matches!(byte, b'1'..=b'9'));
    (!value.is_nan() && !saturated).then_some(value)
}

/// A double in the shortest form that reads back exactly, laid out as Redis does.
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
            let (digits, power) = shortest_decimal(value);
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

/// The `(digits, power)` with `value = digits × 10^power` and no trailing zero, for a positive value.
fn shortest_decimal(value: f64) -> (u64, i32) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(value);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = (integer.bytes().chain(fraction.bytes()))
        .fold(0u64, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    let mut power =
        exponent.parse::<i32>().expect("ryu writes an exponent") - fraction.len() as i32;
    while digits % 10 == 0 {
        digits /= 10;
        power += 1;
    }
    (digits, power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_double_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = f64::from_bits(rng.u64(..));
            if !value.is_nan() {
                assert_eq!(parse_double(DoubleText::new(value).as_bytes()), Some(value));
            }
        }
    }
}
