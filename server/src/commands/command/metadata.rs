//! A command's element in the reply to COMMAND INFO.

use tessera_protocol::Reply;
use tessera_shard::{Begin, Find, KeyFlags, KeySpec};

use super::categories;
use crate::command::Entry;

/// The key positions that clients from before key specifications read.
#[derive(Default)]
struct KeyRange {
    first: isize,
    last: isize,
    step: usize,
    /// The range does not cover every key.
    is_movable: bool,
}

impl KeyRange {
    /// Joins the specifications that are fixed ranges and follow one another.
    fn of(specs: &[KeySpec]) -> Self {
        let mut range = Self::default();
        for spec in specs {
            range.is_movable |= spec.flags.contains(KeyFlags::INCOMPLETE);
            match (spec.begin, spec.find) {
                (Begin::Index(first), Find::Range { last, step, .. })
                    if (step == 1 || specs.len() == 1)
                        && (range.first == 0 || range.last + 1 == first as isize) =>
                {
                    if range.first == 0 {
                        range.first = first as isize;
                    }
                    range.last = if last < 0 {
                        last
                    } else {
                        first as isize + last
                    };
                    range.step = step;
                }
                _ => range.is_movable = true,
            }
        }
        range
    }
}

pub(super) fn write(entry: &Entry, reply: &mut Reply) {
    let (command, range) = (&entry.command, KeyRange::of(entry.command.keys));
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity.into());
    let flags = (command.flags.iter_names()).map(|(name, _)| name.to_ascii_lowercase());
    write_statuses(
        flags.chain(range.is_movable.then(|| "movablekeys".into())),
        reply,
    );
    reply.integer(range.first as i64);
    reply.integer(range.last as i64);
    reply.count(range.step);
    write_statuses(categories(entry).map(|name| format!("@{name}")), reply);
    reply.set(command.tips.len());
    command.tips.iter().for_each(|tip| reply.bulk(tip));
    reply.set(command.keys.len());
    command.keys.iter().for_each(|spec| write_spec(spec, reply));
    match entry.subcommands.len() {
        0 => reply.set(0),
        len => reply.array(len),
    }
    (entry.subcommands.iter()).for_each(|subcommand| write(subcommand, reply));
}

pub(super) fn write_statuses(words: impl Iterator<Item = impl AsRef<[u8]>>, reply: &mut Reply) {
    let words: Vec<_> = words.collect();
    reply.set(words.len());
    words.iter().for_each(|word| reply.status(word));
}

pub(super) fn write_key_flags(flags: KeyFlags, reply: &mut Reply) {
    // Only RO, RW, OW and RM are in capitals.
    let spell = |(name, _): (&str, _)| match name.len() {
        2 => name.to_owned(),
        _ => name.to_ascii_lowercase(),
    };
    write_statuses(flags.iter_names().map(spell), reply);
}

fn write_spec(spec: &KeySpec, reply: &mut Reply) {
    reply.map(3);
    reply.bulk("flags");
    write_key_flags(spec.flags, reply);
    reply.bulk("begin_search");
    match spec.begin {
        Begin::Index(position) => write_step("index", None, &[("index", position as i64)], reply),
        Begin::Keyword { word, from } => {
            write_step("keyword", Some(word), &[("startfrom", from as i64)], reply);
        }
        Begin::Unknown => write_step("unknown", None, &[], reply),
    }
    reply.bulk("find_keys");
    match spec.find {
        _ if spec.begin == Begin::Unknown => write_step("unknown", None, &[], reply),
        Find::Range { last, step, limit } => {
            let (last, step, limit) = (last as i64, step as i64, limit as i64);
            let numbers = [("lastkey", last), ("keystep", step), ("limit", limit)];
            write_step("range", None, &numbers, reply);
        }
        Find::Counted { step } => {
            let numbers = [("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)];
            write_step("keynum", None, &numbers, reply);
        }
    }
}

/// One of the two steps of a key specification.
fn write_step(kind: &str, keyword: Option<&str>, numbers: &[(&str, i64)], reply: &mut Reply) {
    reply.map(2);
    ["type", kind, "spec"]
        .iter()
        .for_each(|text| reply.bulk(text));
    reply.map(numbers.len() + usize::from(keyword.is_some()));
    if let Some(keyword) = keyword {
        reply.bulk("keyword");
        reply.bulk(keyword);
    }
    for (name, number) in numbers {
        reply.bulk(name);
        reply.integer(*number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_declare_only_known_categories() {
        for Entry { command, .. } in crate::commands::entries() {
            let is_known = |category| tessera_shard::acl_categories().contains(category);
            assert!(command.categories.iter().all(is_known), "{}", command.name);
        }
    }
}
