//! The ACL categories of commands, which follow from their flags and groups.

use tessera_shard::{Flags, Group};

use super::Entry;

/// The ACL categories, in the order that Redis lists them.
#[rustfmt::skip]
pub(crate) const CATEGORIES: [&str; 27] = [
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "array", "bitmap",
    "hyperloglog", "geo", "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous",
    "connection", "transaction", "scripting", "bloom", "cuckoo", "cms", "topk", "tdigest",
];

/// A group's name in COMMAND DOCS, and the ACL category that its members have.
pub(crate) fn group_names(group: Group) -> (&'static str, Option<&'static str>) {
    match group {
        Group::String => ("string", Some("string")),
        Group::Generic => ("generic", Some("keyspace")),
        Group::Acknowledgement => ("generic", Some("connection")),
        Group::Hash => ("hash", Some("hash")),
        Group::List => ("list", Some("list")),
        Group::Set => ("set", Some("set")),
        Group::SortedSet => ("sorted-set", Some("sortedset")),
        Group::Bitmap => ("bitmap", Some("bitmap")),
        Group::Geo => ("geo", Some("geo")),
        Group::Stream => ("stream", Some("stream")),
        Group::HyperLogLog => ("hyperloglog", Some("hyperloglog")),
        Group::Bloom => ("bf", Some("bloom")),
        Group::Cuckoo => ("cf", Some("cuckoo")),
        Group::CountMin => ("cms", Some("cms")),
        Group::TopK => ("topk", Some("topk")),
        Group::TDigest => ("tdigest", Some("tdigest")),
        Group::PubSub => ("pubsub", None),
        Group::Transactions => ("transactions", Some("transaction")),
        Group::Scripting => ("scripting", Some("scripting")),
        Group::Connection => ("connection", Some("connection")),
        Group::Server => ("server", None),
        Group::Cluster => ("cluster", None),
    }
}

pub(crate) fn categories(entry: &Entry) -> impl Iterator<Item = &'static str> {
    let (flags, declared) = (entry.command.flags, entry.command.categories);
    // A container belongs to no family, and nor does SORT, which names the types that it reads.
    let has_family = entry.subcommands.is_empty()
        && !(entry.group == Group::Generic && declared.contains(&"list"));
    let family = group_names(entry.group).1.filter(|_| has_family);
    CATEGORIES.into_iter().filter(move |category| {
        let is_implied = match *category {
            "read" => flags.contains(Flags::READONLY) && entry.group != Group::Scripting,
            "write" => flags.contains(Flags::WRITE),
            "admin" | "dangerous" => flags.contains(Flags::ADMIN),
            "pubsub" => flags.contains(Flags::PUBSUB),
            // A module's command has only the speed that it declares.
            "fast" | "slow" if flags.contains(Flags::MODULE) => false,
            "fast" => flags.contains(Flags::FAST),
            "slow" => !flags.contains(Flags::FAST),
            "blocking" => flags.contains(Flags::BLOCKING),
            other => family == Some(other),
        };
        is_implied || declared.contains(category)
    })
}
