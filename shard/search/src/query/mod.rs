//! The query language.

mod range;

pub use range::{End, NumericRange};
