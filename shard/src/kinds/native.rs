//! The types that Redis has without any module.

use tessera_protocol::parse_integer;

use super::{Descriptor, Sizes};
use crate::EventClass;
use crate::command::Family;
use crate::commands::{
    arrays, bitmaps, geo, hashes, hyperloglog, lists, sets, sorted_sets, streams, strings,
};
use crate::rdb::{self, native};
use crate::types::{array, hash, list, set, sorted_set};

/// Redis calls a string "embstr" if it and its key have at most this many bytes together.
const MAX_EMBEDDED: usize = 41;

fn string_encoding(key: &[u8], bytes: &[u8]) -> &'static str {
    match parse_integer(bytes) {
        Some(_) => "int",
        None if key.len() + bytes.len() <= MAX_EMBEDDED => "embstr",
        None => "raw",
    }
}

pub(super) static STRING: Descriptor = Descriptor {
    name: "string",
    events: EventClass::STRING,
    packed_encoding: string_encoding,
    sizes: Some(Sizes {
        name: "strings_sizes",
        of: |entry| entry.bytes().map_or(0, <[u8]>::len),
    }),
    codec: &native::STRING,
    families: &[
        Family {
            name: "string",
            category: "string",
            title: "Strings",
            commands: strings::COMMANDS,
        },
        Family {
            name: "bitmap",
            category: "bitmap",
            title: "Bitmaps",
            commands: bitmaps::COMMANDS,
        },
        Family {
            name: "hyperloglog",
            category: "hyperloglog",
            title: "HyperLogLogs",
            commands: hyperloglog::COMMANDS,
        },
    ],
};

pub(super) static HASH: Descriptor = Descriptor {
    name: "hash",
    events: EventClass::HASH,
    packed_encoding: |_, bytes| hash::PackedHash::new(bytes).encoding(),
    sizes: Some(Sizes {
        name: "hashes_items",
        of: |entry| entry.typed::<hash::Hash>().map_or(0, |value| value.len()),
    }),
    codec: &native::HASH,
    families: &[Family {
        name: "hash",
        category: "hash",
        title: "Hashes",
        commands: hashes::COMMANDS,
    }],
};

pub(super) static LIST: Descriptor = Descriptor {
    name: "list",
    events: EventClass::LIST,
    packed_encoding: |_, _| "listpack",
    sizes: Some(Sizes {
        name: "lists_items",
        of: |entry| entry.typed::<list::List>().map_or(0, |value| value.len()),
    }),
    codec: &native::LIST,
    families: &[Family {
        name: "list",
        category: "list",
        title: "Lists",
        commands: lists::COMMANDS,
    }],
};

pub(super) static SET: Descriptor = Descriptor {
    name: "set",
    events: EventClass::SET,
    packed_encoding: |_, bytes| set::packed_encoding(bytes),
    sizes: Some(Sizes {
        name: "sets_items",
        of: |entry| entry.typed::<set::Set>().map_or(0, |value| value.len()),
    }),
    codec: &native::SET,
    families: &[Family {
        name: "set",
        category: "set",
        title: "Sets",
        commands: sets::COMMANDS,
    }],
};

pub(super) static SORTED_SET: Descriptor = Descriptor {
    name: "zset",
    events: EventClass::SORTED_SET,
    packed_encoding: |_, bytes| sorted_set::packed_encoding(bytes),
    sizes: Some(Sizes {
        name: "zsets_items",
        of: |entry| {
            entry
                .typed::<sorted_set::SortedSet>()
                .map_or(0, |value| value.len())
        },
    }),
    codec: &native::SORTED_SET,
    families: &[
        Family {
            name: "sorted-set",
            category: "sortedset",
            title: "Sorted sets",
            commands: sorted_sets::COMMANDS,
        },
        Family {
            name: "geo",
            category: "geo",
            title: "Geospatial indexes",
            commands: geo::COMMANDS,
        },
    ],
};

pub(super) static STREAM: Descriptor = Descriptor {
    name: "stream",
    events: EventClass::STREAM,
    packed_encoding: |_, _| "stream",
    sizes: None,
    codec: &native::STREAM,
    families: &[Family {
        name: "stream",
        category: "stream",
        title: "Streams",
        commands: streams::COMMANDS,
    }],
};

pub(super) static ARRAY: Descriptor = Descriptor {
    name: "array",
    events: EventClass::ARRAY,
    packed_encoding: |_, _| array::ENCODING,
    sizes: None,
    codec: &rdb::array::CODEC,
    families: &[Family {
        name: "array",
        category: "array",
        title: "Arrays",
        commands: arrays::COMMANDS,
    }],
};
