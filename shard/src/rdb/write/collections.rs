//! Lists, sets, sorted sets and hashes. They are written as a count and then the elements, which
//! every Redis reads and packs as its own settings say.

use super::Writer;
use crate::rdb::tag;
use crate::types::hash::Hash;
use crate::types::list::List;
use crate::types::set::Set;
use crate::types::sorted_set::{Scored, SortedSet};
use crate::value::Stored;

pub(super) fn write_list(list: Stored<List>, out: &mut Writer) -> u8 {
    out.count(list.len());
    list.iter().for_each(|item| _ = out.string(item));
    tag::LIST
}

pub(super) fn write_set(set: Stored<Set>, out: &mut Writer) -> u8 {
    out.count(set.len());
    set.iter().for_each(|member| _ = out.string(&member));
    tag::SET
}

pub(super) fn write_sorted_set(set: Stored<SortedSet>, out: &mut Writer) -> u8 {
    out.count(set.len());
    for Scored { member, score } in set.entries() {
        out.string(member).raw(&score.to_le_bytes());
    }
    tag::ZSET
}

pub(super) fn write_hash(hash: Stored<Hash>, out: &mut Writer) -> u8 {
    let earliest = hash.iter().filter_map(|field| field.deadline).min();
    if let Some(earliest) = earliest {
        out.time(earliest);
    }
    out.count(hash.len());
    for field in hash.iter() {
        if let Some(earliest) = earliest {
            out.number(field.deadline.map_or(0, |time| time.abs_diff(earliest) + 1));
        }
        out.string(field.key).string(field.value);
    }
    earliest.map_or(tag::HASH, |_| tag::HASH_TIMED)
}
