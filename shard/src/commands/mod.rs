//! The commands that work on keys, one family to a module.

mod bitmaps;
mod dump;
mod expire;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lists;
mod pop;
mod probabilistic;
mod pubsub;
mod random;
mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;

use crate::{Command, Group};

/// Every command that a shard can run.
pub static FAMILIES: &[(Group, &[Command])] = &[
    (Group::String, strings::COMMANDS),
    (Group::Bitmap, bitmaps::COMMANDS),
    (Group::Generic, keys::COMMANDS),
    (Group::Server, keys::SERVER_COMMANDS),
    (Group::Generic, expire::COMMANDS),
    (Group::Generic, dump::COMMANDS),
    (Group::Server, dump::SERVER_COMMANDS),
    (Group::Hash, hashes::COMMANDS),
    (Group::List, lists::COMMANDS),
    (Group::Set, sets::COMMANDS),
    (Group::SortedSet, sorted_sets::COMMANDS),
    (Group::Geo, geo::COMMANDS),
    (Group::Generic, sort::COMMANDS),
    (Group::HyperLogLog, hyperloglog::COMMANDS),
    (Group::Bloom, probabilistic::bloom::COMMANDS),
    (Group::Cuckoo, probabilistic::cuckoo::COMMANDS),
    (Group::CountMin, probabilistic::count_min::COMMANDS),
    (Group::TopK, probabilistic::top_k::COMMANDS),
    (Group::TDigest, probabilistic::t_digest::COMMANDS),
    (Group::Stream, streams::COMMANDS),
    (Group::PubSub, pubsub::COMMANDS),
];
