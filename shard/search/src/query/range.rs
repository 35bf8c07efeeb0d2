//! Ranges of numbers.

use std::ops::{Bound, RangeBounds};

use crate::Result;
use crate::words::{Code, parse_decimal};

/// Neither end is NaN. The least may be above the greatest, and then the range is empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NumericRange {
    pub min: End,
    pub max: End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End {
    pub value: f64,
    pub inclusive: bool,
}

impl End {
    /// Reads `5` or `(5`. Only the infinity on its own side is allowed.
    pub(super) fn parse(text: &[u8], is_min: bool, sign: f64) -> Result<Self> {
        let digits = text.strip_prefix(b"(").unwrap_or(text);
        let allowed = |value: &f64| value.is_finite() || (*value < 0.0) == is_min;
        match parse_decimal(digits)
            .map(|value| value * sign)
            .filter(allowed)
        {
            Some(value) => Ok(Self {
                value,
                inclusive: digits.len() == text.len(),
            }),
            None if is_min => Err(Code::ParseArgs.around("Bad lower range: ", digits, "")),
            None => Err(Code::ParseArgs.around("Bad upper range: ", digits, "")),
        }
    }

    fn bound(&self) -> Bound<&f64> {
        if self.inclusive {
            Bound::Included(&self.value)
        } else {
            Bound::Excluded(&self.value)
        }
    }
}

impl NumericRange {
    pub(crate) fn parse(min: &[u8], max: &[u8]) -> Result<Self> {
        Ok(Self {
            min: End::parse(min, true, 1.0)?,
            max: End::parse(max, false, 1.0)?,
        })
    }
}

impl RangeBounds<f64> for NumericRange {
    fn start_bound(&self) -> Bound<&f64> {
        self.min.bound()
    }

    fn end_bound(&self) -> Bound<&f64> {
        self.max.bound()
    }
}
