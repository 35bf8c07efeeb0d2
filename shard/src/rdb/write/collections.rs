//! Lists, sets, sorted sets and hashes. They are written as a count and then the elements, which
//! every Redis reads and packs as its own settings say.

use super::Writer;
use super::steps::{Body, OutputField, Step, object};
use crate::Millis;
use crate::rdb::codec::Begun;
use crate::rdb::tag;
use crate::table::Spill;
use crate::types::dict::Dict;
use crate::types::hash::Hash;
use crate::types::list::List;
use crate::types::set::Set;
use crate::types::sorted_set::{Scored, SortedSet};
use crate::value::{Object, Stored};

pub(crate) fn write_list(list: Stored<List>, out: &mut Writer) -> u8 {
    out.count(list.len());
    list.iter().for_each(|item| _ = out.string(item));
    tag::LIST
}

pub(crate) fn write_set(set: Stored<Set>, out: &mut Writer) -> u8 {
    out.count(set.len());
    set.iter().for_each(|member| _ = out.string(&member));
    tag::SET
}

pub(crate) fn write_sorted_set(set: Stored<SortedSet>, out: &mut Writer) -> u8 {
    out.count(set.len());
    for Scored { member, score } in set.entries() {
        out.string(member).raw(&score.to_le_bytes());
    }
    tag::ZSET
}

pub(crate) fn write_hash(hash: Stored<Hash>, out: &mut Writer) -> u8 {
    let earliest = hash.iter().filter_map(|field| field.deadline).min();
    if let Some(earliest) = earliest {
        out.time(earliest);
    }
    out.count(hash.len());
    for field in hash.iter() {
        if let Some(earliest) = earliest {
            out.number(delay(field.deadline, earliest));
        }
        out.string(field.key).string(field.value);
    }
    hash_tag(earliest)
}

fn hash_tag(earliest: Option<Millis>) -> u8 {
    earliest.map_or(tag::HASH, |_| tag::HASH_TIMED)
}

/// A field's deadline, as it is written.
fn delay(deadline: Option<Millis>, earliest: Millis) -> u64 {
    deadline.map_or(0, |time| time.abs_diff(earliest) + 1)
}

struct ListBody {
    remaining: usize,
    /// How many items of the next block have been written.
    written: usize,
}

pub(crate) fn begin_list(list: &mut List, step: &mut Step) -> Begun {
    let (remaining, written) = (Stored::Object(&*list).len(), 0);
    step.out.count(remaining);
    list.freeze(&step.freeze);
    (tag::LIST, Box::new(ListBody { remaining, written }))
}

impl Body for ListBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let list: &mut List = object(value);
        while self.remaining > 0 {
            for item in list.frozen_block().skip(self.written) {
                if !(step.has_room() && step.element(&[OutputField::String(item)])) {
                    return false;
                }
                self.written += 1;
            }
            self.remaining -= std::mem::take(&mut self.written);
            list.advance_frozen();
        }
        true
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<List>(value).thaw())
    }
}

struct DictBody {
    dict: fn(&mut Spill) -> &mut Dict,
    has_values: bool,
    earliest: Option<Millis>,
}

pub(crate) fn begin_set(value: &mut Spill, step: &mut Step) -> Begun {
    let body = DictBody {
        dict: |value| object::<Set>(value).dict(),
        has_values: false,
        earliest: None,
    };
    (tag::SET, body.begin(value, step))
}

/// The hash must be a table.
pub(crate) fn begin_hash(value: &mut Spill, step: &mut Step) -> Begun {
    let earliest = object::<Hash>(value).next_deadline();
    if let Some(earliest) = earliest {
        step.out.time(earliest);
    }
    let body = DictBody {
        dict: |value| match object(value) {
            Hash::Table(dict) => dict,
            Hash::Timed(_) => unreachable!("a table stays one"),
        },
        has_values: true,
        earliest,
    };
    (hash_tag(earliest), body.begin(value, step))
}

impl DictBody {
    fn begin(self, value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
        let dict = (self.dict)(value);
        step.out.count(dict.len());
        dict.freeze(&step.freeze);
        Box::new(self)
    }
}

impl Body for DictBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let dict = (self.dict)(value);
        let wanted = usize::from(self.earliest.is_none())..2 + usize::from(self.has_values);
        while let Some(element) = dict.frozen_element() {
            let fields = [
                OutputField::Number(delay(element.deadline, self.earliest.unwrap_or(0))),
                OutputField::String(element.key),
                OutputField::String(element.value),
            ];
            if !(step.has_room() && step.element(&fields[wanted.clone()])) {
                return false;
            }
            dict.advance_frozen();
        }
        true
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new((self.dict)(value).thaw())
    }
}

struct SortedSetBody {
    remaining: usize,
}

pub(crate) fn begin_sorted_set(set: &mut SortedSet, step: &mut Step) -> Begun {
    let remaining = Stored::Object(&*set).len();
    step.out.count(remaining);
    set.freeze(&step.freeze);
    (tag::ZSET, Box::new(SortedSetBody { remaining }))
}

impl Body for SortedSetBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let set: &mut SortedSet = object(value);
        while self.remaining > 0 && step.has_room() {
            let Some(Scored { member, score }) = set.frozen_entry() else {
                step.spent += step.freeze.step.div_ceil(64);
                continue;
            };
            if step.element(&[
                OutputField::String(member),
                OutputField::Raw(&score.to_le_bytes()),
            ]) {
                set.advance_frozen();
                self.remaining -= 1;
            }
        }
        self.remaining == 0
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<SortedSet>(value).thaw())
    }
}
