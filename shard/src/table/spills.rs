//! The keys and values that do not fit in cells, with their memory and their inner deadlines.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroI64;

use slab::Slab;
use tessera_protocol::Shared;

use super::paged::PagedValues;
use super::sizes::SizeClass;
use crate::Millis;
use crate::defragmentation::{Defragment, Mover};
use crate::kinds::Kind;
use crate::memory::allocated_size;
use crate::value::Object;

/// What an entry of `Spills::due` costs when the tree's nodes are two-thirds full.
const BYTES_PER_DUE: usize = 48;
const PLACE_BITS: u32 = u32::BITS - 1;

pub(crate) enum Spill {
    Bytes(Vec<u8>),
    /// A large string that a request or replies may refer to as well.
    Shared(Shared),
    Object(Box<dyn Object>),
}

impl Spill {
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Shared(bytes) => Some(bytes),
            Self::Object(_) => None,
        }
    }

    /// Copies the bytes first if they are still being sent.
    #[inline]
    pub(super) fn bytes_mut(&mut self) -> Option<&mut Vec<u8>> {
        if let Self::Shared(shared) = self {
            *self = Self::Bytes(std::mem::take(shared).into_vec());
        }
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The length of the bytes must suit `Shared`.
    pub(super) fn share(&mut self) -> Option<Shared> {
        if let Self::Bytes(bytes) = self {
            *self = Self::Shared(Shared::new(std::mem::take(bytes)));
        }
        match self {
            Self::Shared(shared) => Some(shared.clone()),
            _ => None,
        }
    }

    pub(crate) fn memory(&self) -> usize {
        size_of::<Counted>()
            + match self {
                Self::Bytes(bytes) => allocated_size(bytes.capacity()),
                Self::Shared(bytes) => allocated_size(bytes.capacity()),
                Self::Object(object) => {
                    let due = object.next_deadline().map_or(0, |_| BYTES_PER_DUE);
                    allocated_size(size_of_val(&**object)) + object.memory() + due
                }
            }
    }
}

impl Defragment for Spill {
    fn defragment(&mut self, mover: &mut Mover) {
        match self {
            Self::Bytes(bytes) => mover.vec(bytes),
            Self::Shared(bytes) => mover.shared(bytes),
            Self::Object(object) => {
                object.defragment(mover);
                if mover.should_move(&**object, size_of_val(&**object))
                    && let Self::Object(object) = std::mem::replace(self, Self::Bytes(Vec::new()))
                {
                    *self = Self::Object(object.rebox());
                }
            }
        }
    }
}

/// A spill, with what the totals last recorded for it.
struct Counted {
    spill: Spill,
    /// The first deadline inside it, which is positive.
    due: Option<NonZeroI64>,
    /// Its bytes, as a number of 48 bits.
    memory: [u8; 6],
    volatile: bool,
    size_class: SizeClass,
}

impl Counted {
    #[inline]
    fn memory(&self) -> usize {
        let [a, b, c, d, e, f] = self.memory;
        u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) as usize
    }
}

#[derive(Default)]
pub(super) struct Spills {
    /// A number's top bit tells its list. The second is for `renumbering`.
    lists: [Slab<Counted>; 2],
    /// The list that takes new spills.
    current: usize,
    pub(super) paged: PagedValues,
    /// Bytes held for keys without and with a deadline.
    memory: [usize; 2],
    /// No spill takes more.
    largest: usize,
    /// For each object with parts that expire: their first deadline, its number and its key's hash.
    due: BTreeSet<(Millis, u32, u64)>,
    /// The objects whose contents decide a snapshot's version, which must be known at its start.
    versioned: BTreeMap<u32, Kind>,
}

/// A number's list, and its place there.
#[inline]
fn split(number: u32) -> (usize, usize) {
    (
        (number >> PLACE_BITS) as usize,
        (number % (1 << PLACE_BITS)) as usize,
    )
}

fn vacant_bytes(list: &Slab<Counted>) -> usize {
    (list.capacity() - list.len()) * size_of::<Counted>()
}

impl Spills {
    #[inline]
    fn counted(&self, number: u32) -> &Counted {
        let (list, place) = split(number);
        &self.lists[list][place]
    }

    #[inline]
    fn counted_mut(&mut self, number: u32) -> &mut Counted {
        let (list, place) = split(number);
        &mut self.lists[list][place]
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> &Spill {
        &self.counted(number).spill
    }

    /// Call `recount` after a change.
    #[inline]
    pub(super) fn get_mut(&mut self, number: u32) -> &mut Spill {
        &mut self.counted_mut(number).spill
    }

    #[inline]
    pub(super) fn size_class(&self, number: u32) -> SizeClass {
        self.counted(number).size_class
    }

    pub(super) fn set_size_class(&mut self, number: u32, class: SizeClass) {
        self.counted_mut(number).size_class = class;
    }

    /// Every place in the current list is below this.
    pub(super) fn bound(&self) -> usize {
        self.lists[self.current].capacity()
    }

    /// Tells whether there is a spill at this place.
    pub(super) fn defragment(&mut self, place: usize, mover: &mut Mover) -> bool {
        let counted = self.lists[self.current].get_mut(place);
        (counted.map(|counted| counted.spill.defragment(mover))).is_some()
    }

    pub(super) fn memory(&self, volatile: bool) -> usize {
        self.memory[usize::from(volatile)] + self.paged.memory(volatile)
    }

    /// The bytes of vacant places, which the next spills and paged values take.
    pub(super) fn slack(&self) -> usize {
        self.lists.iter().map(vacant_bytes).sum::<usize>() + self.paged.slack()
    }

    /// The bytes of the current list's vacant places, if it has far more than growth leaves.
    pub(super) fn excess(&self) -> usize {
        let list = &self.lists[self.current];
        usize::from(list.len() < list.capacity() / 4) * vacant_bytes(list)
    }

    pub(super) fn is_renumbering(&self) -> bool {
        !self.lists[1 - self.current].is_empty()
    }

    pub(super) fn begin_renumbering(&mut self) {
        if !self.is_renumbering() {
            self.current = 1 - self.current;
        }
    }

    /// Moves a spill to the current list, and gives its number there.
    pub(super) fn renumber(&mut self, number: u32, hash: u64) -> u32 {
        if split(number).0 == self.current {
            return number;
        }
        let Counted {
            volatile,
            size_class,
            ..
        } = *self.counted(number);
        let kind = self.versioned.get(&number).copied();
        let spill = self.remove(number, hash);
        let number = self.insert(spill, hash, volatile);
        self.set_size_class(number, size_class);
        self.versioned.extend(kind.map(|kind| (number, kind)));
        number
    }

    pub(super) fn largest(&self) -> usize {
        self.largest.max(self.paged.largest())
    }

    /// The earliest deadline inside any object, the object's number, and its key's hash.
    #[inline]
    pub(super) fn first_due(&self) -> Option<(Millis, u32, u64)> {
        self.due.first().copied()
    }

    /// How many objects have parts that expire.
    #[inline]
    pub(super) fn due_count(&self) -> usize {
        self.due.len()
    }

    /// The objects whose contents may decide a snapshot's version.
    pub(super) fn versioned(&self) -> impl Iterator<Item = (Kind, &dyn Object)> {
        (self.versioned.iter()).filter_map(|(number, kind)| match self.get(*number) {
            Spill::Object(object) => Some((*kind, &**object)),
            _ => None,
        })
    }

    /// As `insert`, for a key's value.
    pub(super) fn insert_value(
        &mut self,
        kind: Kind,
        value: Spill,
        hash: u64,
        volatile: bool,
    ) -> u32 {
        let is_object = matches!(value, Spill::Object(_));
        let number = self.insert(value, hash, volatile);
        if is_object && kind.descriptor().codec.tag_of().is_some() {
            self.versioned.insert(number, kind);
        }
        number
    }

    pub(super) fn insert(&mut self, spill: Spill, hash: u64, volatile: bool) -> u32 {
        let counted = Counted {
            spill,
            memory: [0; 6],
            volatile,
            size_class: 0,
            due: None,
        };
        let place = self.lists[self.current].insert(counted);
        assert!(place >> PLACE_BITS == 0, "memory runs out first");
        let number = (self.current << PLACE_BITS | place) as u32;
        self.recount(number, hash, volatile);
        number
    }

    pub(super) fn recount(&mut self, number: u32, hash: u64, volatile: bool) {
        let (list, place) = split(number);
        let counted = &mut self.lists[list][place];
        self.memory[usize::from(counted.volatile)] -= counted.memory();
        let memory = counted.spill.memory();
        let [bytes @ .., _, _] = (memory as u64).to_le_bytes();
        (counted.memory, counted.volatile) = (bytes, volatile);
        self.memory[usize::from(volatile)] += memory;
        self.largest = self.largest.max(memory);
        let due = match &counted.spill {
            Spill::Object(object) => object.next_deadline(),
            _ => None,
        }
        .and_then(|due| NonZeroI64::new(due.max(1)));
        if due != counted.due {
            if let Some(old) = std::mem::replace(&mut counted.due, due) {
                self.due.remove(&(old.get(), number, hash));
            }
            self.due.extend(due.map(|due| (due.get(), number, hash)));
        }
    }

    pub(super) fn remove(&mut self, number: u32, hash: u64) -> Spill {
        let (list, place) = split(number);
        let list = &mut self.lists[list];
        let counted = list.remove(place);
        self.memory[usize::from(counted.volatile)] -= counted.memory();
        self.largest = self.largest.min(self.memory[0] + self.memory[1]);
        if let Some(due) = counted.due {
            self.due.remove(&(due.get(), number, hash));
        }
        self.versioned.remove(&number);
        if list.is_empty() && list.capacity() > 64 {
            *list = Slab::new();
        }
        counted.spill
    }
}
