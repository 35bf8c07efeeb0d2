//! Numbers as search reads and prints them.

use std::io::Write;

use smallvec::SmallVec;
use tessera_protocol::IntegerText;

pub(super) fn parse(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub(super) fn whole(number: f64) -> Option<i64> {
    let integer = number as i64;
    (integer as f64 == number && integer != i64::MAX).then_some(integer)
}

/// A number in print.
pub struct NumberText(SmallVec<[u8; 32]>);

impl NumberText {
    /// An integer if the number is whole, or else 12 significant digits.
    pub fn new(number: f64) -> Self {
        match whole(number) {
            Some(integer) => Self(IntegerText::new().format(integer).as_bytes().into()),
            None => Self::with_digits(number, 12),
        }
    }

    /// What C's `%.{digits}g` prints, for 1 to 17 digits. NaN has no sign.
    pub fn with_digits(number: f64, digits: usize) -> Self {
        if number.is_nan() {
            return Self(b"nan"[..].into());
        }
        let mut text = Self(SmallVec::new());
        text.push(format_args!("{number:.*e}", digits - 1));
        let Some(mark) = memchr::memchr(b'e', &text.0) else {
            return text;
        };
        let exponent = parse(&text.0[mark + 1..]).unwrap_or(0.0) as i32;
        if (-4..digits as i32).contains(&exponent) {
            text.0.clear();
            let decimals = (digits as i32 - 1 - exponent) as usize;
            text.push(format_args!("{number:.decimals$}"));
            text.trim_fraction();
        } else {
            text.0.truncate(mark);
            text.trim_fraction();
            text.push(format_args!("e{exponent:+03}"));
        }
        text
    }

    fn push(&mut self, piece: std::fmt::Arguments) {
        self.0.write_fmt(piece).expect("a vector takes any text");
    }

    fn trim_fraction(&mut self) {
        if self.0.contains(&b'.') {
            let last = self.0.iter().rposition(|byte| *byte != b'0').unwrap_or(0);
            self.0.truncate(last + usize::from(self.0[last] != b'.'));
        }
    }
}

impl AsRef<[u8]> for NumberText {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_whole_or_with_twelve_digits() {
        for (number, text) in [
            (-0.0, "0"),
            (1e18, "1000000000000000000"),
            (1e19, "1e+19"),
            (9_223_372_036_854_775_808.0, "9.22337203685e+18"),
            (2.0 / 3.0, "0.666666666667"),
            (-2.5, "-2.5"),
            (0.0001, "0.0001"),
            (0.000012, "1.2e-05"),
            (99.9999999999999, "100"),
            (999_999_999_999.5, "1e+12"),
            (5e-324, "4.94065645841e-324"),
            (f64::NEG_INFINITY, "-inf"),
            (-f64::NAN, "nan"),
        ] {
            assert_eq!(NumberText::new(number).as_ref(), text.as_bytes(), "{text}");
        }
        assert_eq!(
            NumberText::with_digits(0.1, 17).as_ref(),
            b"0.10000000000000001"
        );
        assert_eq!(NumberText::with_digits(0.0, 17).as_ref(), b"0");
    }
}
