//! The ACL categories of commands, which follow from their flags and groups.

use tessera_shard::{Flags, Group, acl_categories};

use super::Entry;

pub(crate) fn categories(entry: &Entry) -> impl Iterator<Item = &'static str> {
    let (flags, declared) = (entry.command.flags, entry.command.categories);
    // A container belongs to no family, and nor does SORT, which names the types that it reads.
    let has_family = entry.subcommands.is_empty()
        && !(entry.group == Group::Generic && declared.contains(&"list"));
    let family = entry.group.category().filter(|_| has_family);
    acl_categories().iter().copied().filter(move |category| {
        let is_implied = match *category {
            // RediSearch does not derive these from its flags.
            "read" | "write" if entry.group == Group::Search => false,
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
