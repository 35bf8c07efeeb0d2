//! How the values of fields become terms, tags, numbers and places, and how matches are shown.

mod fold;
mod geo;
mod language;
mod markup;
mod pattern;
mod tokens;

pub use fold::{fold, fold_sortable};
pub(crate) use fold::{is_space, unescape};
pub use geo::{Circle, Place, Unit};
pub use language::{Language, MAX_STEMMED_LEN};
pub use markup::{Hit, Markup, Summary, Tags};
pub use pattern::{MAX_PATTERN_LEN, Matcher, Pattern, Verdict};
pub(crate) use tokens::is_separator;
pub use tokens::{MAX_STOP_WORDS, MAX_TAG_LEN, StopWords, TagRules, Token, tokenize};

use crate::Result;
use crate::words::Code;

/// The value of a NUMERIC field of a hash. It may be infinite, but is never NaN.
pub fn parse_number(value: &[u8]) -> Result<f64> {
    tessera_protocol::parse_double(value)
        .ok_or_else(|| Code::NumericValueInvalid.around("Invalid numeric value: '", value, "'"))
}
