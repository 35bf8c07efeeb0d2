//! The list of value types, and what each one tells the rest of the server about itself.
//!
//! A type is a data structure that is an [`Object`](crate::value::Object), its commands, its codec
//! for RDB, and a [`Descriptor`] that names them. One line in the list below makes it known.
//! `example.rs` is a whole type in one file.

#[cfg(test)]
mod example;
mod json;
mod native;
mod probabilistic;
mod suggestions;
#[cfg(test)]
mod tests;
mod time_series;
mod vector_set;

use std::fmt;

use crate::command::Family;
use crate::rdb::codec::Codec;
use crate::table::Entry;
use crate::value::{Str, ValueType};
use crate::{EventClass, types};

/// Gives each Rust type the [`Kind`] that is its position in the list.
macro_rules! value_types {
    ($($(#[$only:meta])? $name:ident: $type:ty = $descriptor:path,)*) => {
        enum Position {
            $($(#[$only])? $name,)*
        }

        $($(#[$only])? impl ValueType for $type {
            const KIND: Kind = Kind::numbered(Position::$name as u8);
        })*

        static DESCRIPTORS: &[&Descriptor] = &[$($(#[$only])? &$descriptor,)*];
    };
}

// No file holds these positions, so the order is free.
value_types! {
    String: Str = native::STRING,
    Hash: types::hash::Hash = native::HASH,
    List: types::list::List = native::LIST,
    Set: types::set::Set = native::SET,
    SortedSet: types::sorted_set::SortedSet = native::SORTED_SET,
    Stream: types::stream::Stream = native::STREAM,
    Array: types::array::Array = native::ARRAY,
    Bloom: types::bloom::Bloom = probabilistic::BLOOM,
    Cuckoo: types::cuckoo::Cuckoo = probabilistic::CUCKOO,
    CountMin: types::count_min::CountMin = probabilistic::COUNT_MIN,
    TopK: types::top_k::TopK = probabilistic::TOP_K,
    TDigest: types::t_digest::TDigest = probabilistic::T_DIGEST,
    TimeSeries: types::time_series::Series = time_series::TIME_SERIES,
    Json: types::json::Document = json::JSON,
    VectorSet: types::vector_set::VectorSet = vector_set::VECTOR_SET,
    Suggestions: types::suggestions::Suggestions = suggestions::SUGGESTIONS,
    #[cfg(test)]
    Readings: example::Readings = example::READINGS,
}

/// What is true of all values of a type.
///
/// What differs between values is asked of their `Object`: OBJECT ENCODING, a copy, inner deadlines,
/// and the memory that it takes, which also decides whether it is freed in the background.
pub(crate) struct Descriptor {
    /// For TYPE. A module's type has nine letters, which also name it in RDB.
    pub(crate) name: &'static str,
    /// The class in which its commands' changes are announced.
    pub(crate) events: EventClass,
    /// OBJECT ENCODING of a value that is plain bytes, given its key and those bytes.
    pub(crate) packed_encoding: fn(&[u8], &[u8]) -> &'static str,
    /// Absent for a type that INFO keysizes leaves out.
    pub(crate) sizes: Option<Sizes>,
    pub(crate) codec: &'static Codec,
    pub(crate) families: &'static [Family],
}

/// How INFO keysizes shows a type.
pub(crate) struct Sizes {
    /// The end of its field's name.
    pub(crate) name: &'static str,
    pub(crate) of: fn(Entry) -> usize,
}

/// A value's type, as a key's cell records it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind(u8);

impl Kind {
    /// How many bits a cell has for it.
    pub(crate) const BITS: u32 = 6;

    #[inline(always)]
    pub(crate) const fn numbered(number: u8) -> Self {
        assert!(number >> Self::BITS == 0, "a cell has room for the kind");
        Self(number)
    }

    #[inline(always)]
    pub(crate) const fn number(self) -> u8 {
        self.0
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..DESCRIPTORS.len() as u8).map(Self::numbered)
    }

    #[inline]
    pub(crate) fn descriptor(self) -> &'static Descriptor {
        DESCRIPTORS[usize::from(self.0)]
    }

    pub(crate) fn name(self) -> &'static str {
        self.descriptor().name
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}
