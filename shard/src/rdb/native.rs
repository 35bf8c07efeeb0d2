//! The codecs of the types that Redis has without any module, with every encoding of each.

use std::any::Any;

use super::codec::Token::{Bytes, Counted, Numbers, Other, String};
use super::codec::{Codec, Encoding, NativeCodec, Token};
use super::wire::{self, Source};
use super::write::steps::object;
use super::write::{self, stored};
use super::{Result, collections, stream, tag};
use crate::table::Entry;
use crate::types::hash::Hash;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::value::{Stored, Str, Value};

/// One string, which may hold a whole packed collection.
const PACKED: &[Token] = &[String];
const ITEMS: &[Token] = &[Counted(&[String])];
const TIME: Token = Bytes(8);

fn is_object(entry: Entry) -> bool {
    entry.object().is_some()
}

pub(crate) static STRING: Codec = Codec::Native(NativeCodec {
    encodings: &[Encoding::new(tag::STRING, &[String])],
    read: |_, reader, _| reader.string().map(Value::string),
    write: |entry, _, out| {
        out.string(stored::<Str>(entry).bytes());
        tag::STRING
    },
    is_divisible: |_| true,
    begin: |value, _, step| write::strings::begin(value.bytes().expect("it is a string"), step),
    tag_of: None,
});

pub(crate) static LIST: Codec = Codec::Native(NativeCodec {
    encodings: &[
        Encoding::new(tag::LIST, ITEMS),
        Encoding::new(tag::LIST_ZIPLIST, PACKED),
        Encoding::new(tag::LIST_ZIPLISTS, ITEMS).since(7),
        Encoding::new(tag::LIST_LISTPACKS, &[Counted(&[Numbers(1), String])]).since(10),
    ],
    read: |tag, reader, loading| collections::read_list(tag, reader, loading),
    write: |entry, _, out| write::collections::write_list(stored(entry), out),
    is_divisible: is_object,
    begin: |value, _, step| write::collections::begin_list(object(value), step),
    tag_of: None,
});

pub(crate) static SET: Codec = Codec::Native(NativeCodec {
    encodings: &[
        Encoding::new(tag::SET, ITEMS),
        Encoding::new(tag::SET_INTSET, PACKED),
        Encoding::new(tag::SET_LISTPACK, PACKED).since(11),
    ],
    read: collections::read_set,
    write: |entry, _, out| write::collections::write_set(stored(entry), out),
    is_divisible: |entry| matches!(stored(entry), Stored::Object(Set(table)) if table.is_full()),
    begin: |value, _, step| write::collections::begin_set(value, step),
    tag_of: None,
});

/// The three highest lengths stand for NaN and the infinities, and have no text.
fn pass_text_score(mut source: &mut dyn Source) -> Result {
    let len = wire::byte(&mut source)?;
    source.skip(if len < 253 { len.into() } else { 0 })
}

pub(crate) static SORTED_SET: Codec = Codec::Native(NativeCodec {
    encodings: &[
        Encoding::new(
            tag::ZSET_TEXT,
            &[Counted(&[String, Other(pass_text_score)])],
        ),
        Encoding::new(tag::ZSET_ZIPLIST, PACKED),
        Encoding::new(tag::ZSET, &[Counted(&[String, Bytes(8)])]).since(8),
        Encoding::new(tag::ZSET_LISTPACK, PACKED).since(10),
    ],
    read: collections::read_sorted_set,
    write: |entry, _, out| write::collections::write_sorted_set(stored(entry), out),
    is_divisible: |entry| matches!(stored(entry), Stored::Object(SortedSet::Large(_))),
    begin: |value, _, step| write::collections::begin_sorted_set(value, step),
    tag_of: None,
});

const TIMED_FIELDS: Token = Counted(&[Numbers(1), String, String]);

pub(crate) static HASH: Codec = Codec::Native(NativeCodec {
    encodings: &[
        Encoding::new(tag::HASH, &[Counted(&[String, String])]),
        Encoding::new(tag::HASH_ZIPMAP, PACKED),
        Encoding::new(tag::HASH_ZIPLIST, PACKED),
        Encoding::new(tag::HASH_LISTPACK, PACKED).since(10),
        Encoding::new(tag::HASH_TIMED_EARLY, &[Counted(&[String, String, TIME])]).of_valkey(),
        Encoding::new(tag::HASH_TIMED_EARLY, &[TIMED_FIELDS]).since(12),
        Encoding::new(tag::HASH_TIMED_LISTPACK_EARLY, PACKED).since(12),
        Encoding::new(tag::HASH_TIMED, &[TIME, TIMED_FIELDS]).since(12),
        Encoding::new(tag::HASH_TIMED_LISTPACK, &[TIME, String]).since(12),
    ],
    read: collections::read_hash,
    write: |entry, settings, out| write::collections::write_hash(stored(entry), settings, out),
    is_divisible: |entry| matches!(stored(entry), Stored::Object(Hash(table)) if table.is_full()),
    begin: write::collections::begin_hash,
    // There may be too many to ask. A table counts those with deadlines: see `Outline::include`.
    tag_of: None,
});

const NODES: Token = Counted(&[String, String]);
const IDS: Token = Counted(&[Bytes(16)]);
const PENDING: Token = Counted(&[Bytes(16), TIME, Numbers(1)]);
const CONSUMERS: Token = Counted(&[String, TIME, IDS]);
const ACTIVE_CONSUMERS: Token = Counted(&[String, TIME, TIME, IDS]);
const ACTIVE_GROUPS: Token = Counted(&[String, Numbers(3), PENDING, ACTIVE_CONSUMERS]);
const RELEASING_GROUPS: Token = Counted(&[String, Numbers(3), PENDING, ACTIVE_CONSUMERS, IDS]);
const PRODUCERS: Token = Counted(&[String, Counted(&[String, Numbers(2)])]);

#[rustfmt::skip]
const STREAM_ENCODINGS: &[Encoding] = &[
    Encoding::new(tag::STREAM, &[NODES, Numbers(3), Counted(&[String, Numbers(2), PENDING, CONSUMERS])]).since(9),
    Encoding::new(tag::STREAM_COUNTERS, &[NODES, Numbers(8), Counted(&[String, Numbers(3), PENDING, CONSUMERS])]).since(10),
    Encoding::new(tag::STREAM_ACTIVITY, &[NODES, Numbers(8), ACTIVE_GROUPS]).since(11),
    Encoding::new(tag::STREAM_PRODUCERS, &[NODES, Numbers(8), ACTIVE_GROUPS, Numbers(2), PRODUCERS, Numbers(2)]).since(13),
    Encoding::new(tag::STREAM_RELEASED, &[NODES, Numbers(8), RELEASING_GROUPS, Numbers(2), PRODUCERS, Numbers(2)]).since(14),
];

pub(crate) static STREAM: Codec = Codec::Native(NativeCodec {
    encodings: STREAM_ENCODINGS,
    read: |tag, reader, loading| stream::read(tag, reader, loading).map(Value::object),
    write: |entry, settings, out| write::stream::write(stored(entry).stream(), settings, out),
    is_divisible: is_object,
    begin: |value, settings, step| write::large_stream::begin(object(value), settings, step),
    tag_of: Some(|object, settings| {
        let stream = (object as &dyn Any).downcast_ref().expect("it is a stream");
        write::stream::oldest_tag(stream, settings)
    }),
});
