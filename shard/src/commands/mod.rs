//! The commands that work on keys, one family to a module.

pub(crate) mod arrays;
pub(crate) mod bitmaps;
mod dump;
mod expire;
pub(crate) mod geo;
pub(crate) mod hashes;
pub(crate) mod hyperloglog;
pub(crate) mod json;
mod keys;
pub(crate) mod lists;
mod pop;
pub(crate) mod probabilistic;
mod pubsub;
mod random;
mod scan;
pub(crate) mod search;
pub(crate) mod sets;
mod sort;
pub(crate) mod sorted_sets;
pub(crate) mod streams;
pub(crate) mod strings;
pub(crate) mod time_series;
pub(crate) mod vector_sets;

use crate::command::type_groups;
use crate::{Command, Group};

/// The commands that belong to no one value type.
static UNTYPED: &[(Group, &[Command])] = &[
    (Group::Generic, keys::COMMANDS),
    (Group::Server, keys::SERVER_COMMANDS),
    (Group::Generic, expire::COMMANDS),
    (Group::Generic, dump::COMMANDS),
    (Group::Server, dump::SERVER_COMMANDS),
    (Group::Generic, sort::COMMANDS),
    (Group::Search, search::COMMANDS),
    (Group::PubSub, pubsub::COMMANDS),
];

/// Every command that a shard can run.
pub fn families() -> impl Iterator<Item = (Group, &'static [Command])> {
    type_groups().chain(UNTYPED.iter().copied())
}
