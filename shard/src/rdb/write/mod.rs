//! Writes values and snapshot files.

pub(super) mod collections;
pub(crate) mod file;
pub(super) mod large_sketches;
pub(super) mod large_stream;
mod listpack;
mod long_string;
pub(super) mod sketches;
pub(crate) mod steps;
pub(super) mod stream;
pub(super) mod strings;
mod wire;

pub(crate) use steps::LargeKey;
pub(crate) use wire::Writer;

use crate::table::Entry;
use crate::value::{Stored, ValueType};

/// The value that a codec is given to write.
pub(crate) fn stored<T: ValueType>(entry: Entry<'_>) -> Stored<'_, T> {
    entry.typed().expect("a codec gets its own kind")
}

/// As `stored`, for a type that is never packed.
pub(crate) fn stored_object<T: ValueType>(entry: Entry<'_>) -> &T {
    match stored(entry) {
        Stored::Object(object) => object,
        Stored::Packed(_) => unreachable!("the type is always an object"),
    }
}
