//! Integers as Redis reads and writes them.

/// Formats integers without allocating.
pub use itoa::Buffer as IntegerText;

/// Reads a canonical decimal integer: no plus sign, spaces, leading zeros or `-0`.
///
/// Only canonical text is accepted, so formatting the result gives the same bytes back.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits always fit in a u64.
    if !matches!(digits.first(), Some(b'1'..=b'9')) || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative {
        0i64.checked_sub_unsigned(magnitude)
    } else {
        i64::try_from(magnitude).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_canonical_integers() {
        for value in [0, 1, -1, 10, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(value.to_string().as_bytes()), Some(value));
        }
    }

    #[test]
    fn refuses_other_spellings() {
        let overflows = ["9223372036854775808", "-9223372036854775809"];
        let misspelt = ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "1e3"];
        for text in misspelt.into_iter().chain(overflows) {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }
}
