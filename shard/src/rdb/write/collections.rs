//! Lists, sets, sorted sets and hashes. They are written as a count and then the elements, which
//! every Redis reads and packs as its own settings say.

use super::Writer;
use super::steps::{Body, OutputField, Step, object};
use crate::rdb::codec::Begun;
use crate::rdb::tag;
use crate::table::Spill;
use crate::types::dict::Dict;
use crate::types::hash::Hash;
use crate::types::list::List;
use crate::types::set::Set;
use crate::types::sorted_set::{Large, Scored, ScoredText, SortedSet};
use crate::value::{Object, Stored};
use crate::{Dialect, Millis, Settings};

pub(crate) fn write_list(list: Stored<List>, out: &mut Writer) -> u8 {
    out.count(list.len());
    list.iter().for_each(|item| _ = out.string(&item.text()));
    tag::LIST
}

pub(crate) fn write_set(set: Stored<Set>, out: &mut Writer) -> u8 {
    out.count(set.len());
    set.iter().for_each(|member| _ = out.string(&member));
    tag::SET
}

pub(crate) fn write_sorted_set(set: Stored<SortedSet>, out: &mut Writer) -> u8 {
    out.count(set.len());
    for ScoredText { member, score } in set.entries() {
        out.string(&member).raw(&score.to_le_bytes());
    }
    tag::ZSET
}

/// How a hash's fields are written.
#[derive(Clone, Copy)]
pub(crate) enum HashLayout {
    Plain,
    /// Redis's: the earliest deadline, and before each field its delay after that.
    Delays(Millis),
    /// Valkey's: after each field its deadline, or -1.
    Deadlines,
}

impl HashLayout {
    fn new(earliest: Option<Millis>, settings: &Settings) -> Self {
        match (earliest, settings.rdb_dialect) {
            (None, _) => Self::Plain,
            (Some(earliest), Dialect::Redis) => Self::Delays(earliest),
            (Some(_), Dialect::Valkey) => Self::Deadlines,
        }
    }

    /// Writes what precedes the count, and tells the type byte.
    fn begin(self, out: &mut Writer) -> u8 {
        match self {
            Self::Plain => tag::HASH,
            Self::Delays(earliest) => {
                out.time(earliest);
                tag::HASH_TIMED
            }
            Self::Deadlines => tag::HASH_TIMED_EARLY,
        }
    }
}

pub(crate) fn write_hash(hash: Stored<Hash>, settings: &Settings, out: &mut Writer) -> u8 {
    let earliest = hash.iter().filter_map(|field| field.deadline).min();
    write_fields(hash, HashLayout::new(earliest, settings), out)
}

pub(crate) fn write_fields(hash: Stored<Hash>, layout: HashLayout, out: &mut Writer) -> u8 {
    let tag = layout.begin(out);
    out.count(hash.len());
    for field in hash.iter() {
        if let HashLayout::Delays(earliest) = layout {
            out.number(delay(field.deadline, earliest));
        }
        out.string(&field.key).string(&field.value);
        if let HashLayout::Deadlines = layout {
            out.time(field.deadline.unwrap_or(-1));
        }
    }
    tag
}

/// A field's deadline, as Redis writes it.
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
                if !(step.has_room() && step.element(&[OutputField::String(&item.text())])) {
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
    /// A set has none.
    layout: Option<HashLayout>,
}

pub(crate) fn begin_set(value: &mut Spill, step: &mut Step) -> Begun {
    let body = DictBody {
        dict: |value| object::<Set>(value).0.full().expect("it stays full"),
        layout: None,
    };
    (tag::SET, body.begin(value, step))
}

/// The hash must be a full table.
pub(crate) fn begin_hash(value: &mut Spill, settings: &Settings, step: &mut Step) -> Begun {
    let layout = HashLayout::new(object::<Hash>(value).next_deadline(), settings);
    let tag = layout.begin(&mut step.out);
    let body = DictBody {
        dict: |value| object::<Hash>(value).0.full().expect("it stays full"),
        layout: Some(layout),
    };
    (tag, body.begin(value, step))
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
        let (wanted, earliest) = match self.layout {
            None => (1..2, 0),
            Some(HashLayout::Plain) => (1..3, 0),
            Some(HashLayout::Delays(earliest)) => (0..3, earliest),
            Some(HashLayout::Deadlines) => (1..4, 0),
        };
        while let Some(element) = dict.frozen_element() {
            let deadline = element.deadline.unwrap_or(-1).to_le_bytes();
            let fields = [
                OutputField::Number(delay(element.deadline, earliest)),
                OutputField::String(element.key),
                OutputField::String(element.value),
                OutputField::Raw(&deadline),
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

fn large(value: &mut Spill) -> &mut Large {
    object::<SortedSet>(value).large().expect("it stays large")
}

pub(crate) fn begin_sorted_set(value: &mut Spill, step: &mut Step) -> Begun {
    let set = large(value);
    let remaining = set.len();
    step.out.count(remaining);
    set.freeze(&step.freeze);
    (tag::ZSET, Box::new(SortedSetBody { remaining }))
}

impl Body for SortedSetBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let set = large(value);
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
        Box::new(large(value).thaw())
    }
}
