//! Writes values and snapshot files.

mod collections;
pub(crate) mod file;
mod listpack;
mod sketches;
mod stream;
mod wire;

pub(super) use wire::Writer;

use super::tag;
use crate::Settings;
use crate::table::Entry;
use crate::value::{Kind, Stored, Str, ValueType};

/// Appends a value in the oldest encoding that holds it, and tells that encoding's type byte.
pub(super) fn write_body(entry: Entry, settings: &Settings, out: &mut Writer) -> u8 {
    match entry.kind() {
        Kind::String => {
            out.string(stored::<Str>(entry).bytes());
            tag::STRING
        }
        Kind::List => collections::write_list(stored(entry), out),
        Kind::Set => collections::write_set(stored(entry), out),
        Kind::SortedSet => collections::write_sorted_set(stored(entry), out),
        Kind::Hash => collections::write_hash(stored(entry), out),
        Kind::Stream => stream::write(stored(entry).stream(), settings, out),
        Kind::Bloom => sketches::write(entry, sketches::write_bloom, out),
        Kind::Cuckoo => sketches::write(entry, sketches::write_cuckoo, out),
        Kind::CountMin => sketches::write(entry, sketches::write_count_min, out),
        Kind::TopK => sketches::write(entry, sketches::write_top_k, out),
        Kind::TDigest => sketches::write(entry, sketches::write_t_digest, out),
    }
}

fn stored<T: ValueType>(entry: Entry<'_>) -> Stored<'_, T> {
    entry.typed().expect("the kind was checked")
}
