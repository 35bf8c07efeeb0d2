//! The packed hashes whose fields have deadlines, in the order in which they need attention.
//!
//! Objects with parts that expire are listed with the spills. A packed hash may lie in its key's cell,
//! which moves, so it is listed by its key's hash. A bound changes only with the whole value.

use std::collections::BTreeSet;

use super::Entry;
use crate::Millis;
use crate::kinds::Kind;
use crate::types::hash::{Hash, PackedHash};
use crate::value::ValueType;

/// What a word costs when the tree's nodes are a little over half full, as rising deadlines leave them.
pub(super) const BYTES_PER_PACKED_DEADLINE: usize = 32;
const SERIAL_BITS: u32 = 16;

/// ```text
/// word: | deadline: 48 bits | the key's hash | a serial number among equals: 16 bits |
/// ```
#[derive(Default)]
pub(super) struct PackedDeadlines {
    words: BTreeSet<u128>,
    /// How many of them are for keys with deadlines.
    volatile: usize,
}

/// The bound on the deadlines inside a plain value.
#[inline(always)]
pub(super) fn bound_of(kind: Kind, bytes: &[u8]) -> Option<Millis> {
    (kind == Hash::KIND).then(|| PackedHash::new(bytes).next_deadline())?
}

fn words_for(deadline: Millis, hash: u64) -> std::ops::Range<u128> {
    let first = ((deadline as u128) << u64::BITS | u128::from(hash)) << SERIAL_BITS;
    first..first + (1 << SERIAL_BITS)
}

impl PackedDeadlines {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.words.len()
    }

    #[inline(never)]
    pub(super) fn insert(&mut self, deadline: Millis, hash: u64, is_volatile: bool) {
        self.volatile += usize::from(is_volatile);
        words_for(deadline, hash).find(|word| self.words.insert(*word));
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, deadline: Millis, hash: u64, is_volatile: bool) {
        self.volatile -= usize::from(is_volatile);
        let listed = self.words.range(words_for(deadline, hash)).next().copied();
        self.words.remove(&listed.expect("the hash is listed"));
    }

    /// Call it when a listed key gains or loses its own deadline.
    pub(super) fn recount(&mut self, was_volatile: bool, is_volatile: bool) {
        self.volatile = self.volatile + usize::from(is_volatile) - usize::from(was_volatile);
    }

    /// Bytes held for keys with a deadline, or for those without.
    pub(super) fn memory(&self, volatile: bool) -> usize {
        BYTES_PER_PACKED_DEADLINE
            * if volatile {
                self.volatile
            } else {
                self.len() - self.volatile
            }
    }

    /// The earliest deadline, and the hash of its key.
    pub(super) fn first(&self) -> Option<(Millis, u64)> {
        let word = self.words.first()? >> SERIAL_BITS;
        Some(((word >> u64::BITS) as Millis, word as u64))
    }
}

impl Entry<'_> {
    #[inline(always)]
    pub(super) fn packed_deadline(self) -> Option<Millis> {
        (self.kind() == Hash::KIND).then(|| bound_of(Hash::KIND, self.bytes()?))?
    }

    /// A time before which no part of the value expires, if any has a deadline.
    #[inline]
    pub(crate) fn inner_deadline(self) -> Option<Millis> {
        match self.object() {
            Some(object) => object.next_deadline(),
            None => self.packed_deadline(),
        }
    }
}
