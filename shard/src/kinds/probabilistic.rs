//! The types that Redis has in its RedisBloom module.

use super::Descriptor;
use crate::EventClass;
use crate::command::Family;
use crate::commands::probabilistic::{bloom, count_min, cuckoo, t_digest, top_k};
use crate::rdb::sketches;

pub(super) static BLOOM: Descriptor = Descriptor {
    name: "MBbloom--",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &sketches::BLOOM,
    families: &[Family {
        name: "bf",
        category: "bloom",
        title: "Bloom filters",
        commands: bloom::COMMANDS,
    }],
};

pub(super) static CUCKOO: Descriptor = Descriptor {
    name: "MBbloomCF",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &sketches::CUCKOO,
    families: &[Family {
        name: "cf",
        category: "cuckoo",
        title: "Cuckoo filters",
        commands: cuckoo::COMMANDS,
    }],
};

pub(super) static COUNT_MIN: Descriptor = Descriptor {
    name: "CMSk-TYPE",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &sketches::COUNT_MIN,
    families: &[Family {
        name: "cms",
        category: "cms",
        title: "Count-min sketches",
        commands: count_min::COMMANDS,
    }],
};

pub(super) static TOP_K: Descriptor = Descriptor {
    name: "TopK-TYPE",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &sketches::TOP_K,
    families: &[Family {
        name: "topk",
        category: "topk",
        title: "Top-K",
        commands: top_k::COMMANDS,
    }],
};

pub(super) static T_DIGEST: Descriptor = Descriptor {
    name: "TDIS-TYPE",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &sketches::T_DIGEST,
    families: &[Family {
        name: "tdigest",
        category: "tdigest",
        title: "t-digests",
        commands: t_digest::COMMANDS,
    }],
};
