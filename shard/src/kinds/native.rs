//! The types that Redis has without any module.

use tessera_protocol::parse_integer;

use super::Descriptor;
use crate::EventClass;
use crate::command::Family;
use crate::commands::{
    bitmaps, geo, hashes, hyperloglog, lists, sets, sorted_sets, streams, strings,
};
use crate::rdb::native;
use crate::types::set;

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
    packed_encoding: |_, _| "listpack",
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
    packed_encoding: |_, _| "listpack",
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
    codec: &native::STREAM,
    families: &[Family {
        name: "stream",
        category: "stream",
        title: "Streams",
        commands: streams::COMMANDS,
    }],
};
