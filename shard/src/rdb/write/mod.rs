//! Writes values and snapshot files.

mod collections;
pub(crate) mod file;
mod large_sketches;
mod large_stream;
mod listpack;
mod long_string;
mod sketches;
mod steps;
mod stream;
mod strings;
mod wire;

pub(crate) use steps::LargeKey;
use steps::{Body, Step, object};
pub(super) use wire::Writer;

use super::tag;
use crate::Settings;
use crate::table::{Entry, Spill};
use crate::types::hash::Hash;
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

/// Whether `begin_body` takes the value. The packed forms of collections are kept small by settings,
/// since every change may have to move all of one.
fn is_divisible(entry: Entry) -> bool {
    match entry.typed() {
        Ok(Stored::Object(Hash::Timed(_))) => false,
        _ => entry.kind() == Kind::String || entry.object().is_some(),
    }
}

/// As `write_body`, in steps.
fn begin_body(
    kind: Kind,
    value: &mut Spill,
    settings: &Settings,
    step: &mut Step,
) -> (u8, Box<dyn Body>) {
    match kind {
        Kind::String => strings::begin(value.bytes().expect("it is a string"), step),
        Kind::List => collections::begin_list(object(value), step),
        Kind::Set => collections::begin_set(value, step),
        Kind::SortedSet => collections::begin_sorted_set(object(value), step),
        Kind::Hash => collections::begin_hash(value, step),
        Kind::Stream => large_stream::begin(object(value), settings, step),
        Kind::Bloom => large_sketches::begin_bloom(value, step),
        Kind::Cuckoo => large_sketches::begin_cuckoo(value, step),
        Kind::CountMin => large_sketches::begin_count_min(value, step),
        Kind::TopK => large_sketches::begin_top_k(value, step),
        Kind::TDigest => large_sketches::begin_t_digest(object(value), step),
    }
}

fn stored<T: ValueType>(entry: Entry<'_>) -> Stored<'_, T> {
    entry.typed().expect("the kind was checked")
}
