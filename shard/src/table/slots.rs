//! The keys of each hash slot, kept in cluster mode.
//!
//! A slot has logs of words, one for each key that came or went:
//!
//! ```text
//! | the top 31 bits of the key's hash | 1 if it went |
//! ```
//!
//! Those bits lead to the key through the table's index, which is in hash order. Appending a word
//! reads no cold memory, and a lookup does not touch the logs at all. Sorting a log cancels its
//! pairs; that is done before a listing, and when a quarter of it are removals.

use std::ops::RangeInclusive;

use tessera_protocol::{SLOTS, slot};

use super::Table;
use crate::SlotMask;

/// A log with more keys is split, which bounds the time to sort one.
const MAX_KEYS: u32 = 4096;
const GONE: u32 = 1;

/// A slot's keys whose words are at least `from`, and below the next log's.
#[derive(Clone, Default)]
struct SlotLog {
    from: u32,
    keys: u32,
    words: Vec<u32>,
}

impl SlotLog {
    /// Leaves one word for each key, in order.
    fn settle(&mut self) {
        self.words.sort();
        let mut kept = 0;
        for at in 0..self.words.len() {
            // A removal sorts right after the words that it can cancel.
            if self.words[at] & GONE == 0 {
                self.words[kept] = self.words[at];
                kept += 1;
            } else {
                kept -= 1;
            }
        }
        self.words.truncate(kept);
        self.words.shrink_to(kept * 2);
    }

    /// Gives up the upper half of its keys.
    fn split(&mut self) -> Self {
        self.settle();
        let from = self.words[self.words.len() / 2];
        let words = (self.words).split_off(self.words.partition_point(|word| *word < from));
        self.words.shrink_to_fit();
        let keys = words.len() as u32;
        self.keys -= keys;
        Self { from, keys, words }
    }
}

pub(super) struct SlotIndex {
    /// The logs of each of this shard's slots.
    slots: Vec<Vec<SlotLog>>,
    shards: u16,
    /// The slots that have keys.
    occupied: Box<SlotMask>,
}

impl SlotIndex {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            slots: vec![Vec::new(); SLOTS.div_ceil(shards)],
            shards: shards as u16,
            occupied: Box::default(),
        }
    }

    fn logs(&mut self, slot: u16) -> &mut Vec<SlotLog> {
        &mut self.slots[usize::from(slot / self.shards)]
    }

    fn count(&self, slot: u16) -> usize {
        let logs = &self.slots[usize::from(slot / self.shards)];
        logs.iter().map(|log| log.keys as usize).sum()
    }

    /// Notes that a key has come or gone.
    #[inline(never)]
    pub(super) fn note(&mut self, key: &[u8], hash: u64, has_come: bool) {
        let (slot, word) = (slot(key), (hash >> 32) as u32 & !GONE);
        let logs = &mut self.slots[usize::from(slot / self.shards)];
        if logs.is_empty() {
            self.occupied.set(slot, true);
            *logs = vec![SlotLog::default()];
        }
        let at = logs[1..].partition_point(|log| log.from <= word);
        let log = &mut logs[at];
        if log.words.len() == log.words.capacity() {
            log.words.reserve_exact(8 + log.words.len() / 4);
        }
        if has_come {
            log.words.push(word);
            log.keys += 1;
            if log.keys > MAX_KEYS {
                let upper = log.split();
                logs.insert(at + 1, upper);
            }
        } else {
            log.words.push(word | GONE);
            log.keys -= 1;
            if log.keys == 0 {
                logs.remove(at);
                self.occupied.set(slot, !logs.is_empty());
            } else if log.words.len() > 2 * log.keys as usize + 16 {
                log.settle();
            }
        }
    }
}

fn hashes_of(word: u32) -> RangeInclusive<u64> {
    u64::from(word) << 32..=u64::from(word | GONE) << 32 | u64::from(u32::MAX)
}

impl Table {
    /// Has an empty table keep its keys by slot. It belongs to one of this many shards.
    pub(crate) fn index_slots(&mut self, shards: usize) {
        self.by_slot = Some(SlotIndex::new(shards));
    }

    pub(crate) fn count_in_slot(&self, slot: u16) -> usize {
        self.by_slot.as_ref().map_or(0, |index| index.count(slot))
    }

    /// The slots that have keys and are in the mask, or else outside it, each with its count.
    pub(crate) fn occupied_slots(
        &self,
        mask: &SlotMask,
        are_inside: bool,
    ) -> impl Iterator<Item = (u16, usize)> {
        self.by_slot.iter().flat_map(move |index| {
            (index.occupied.select(mask, are_inside)).map(|slot| (slot, index.count(slot)))
        })
    }

    pub(crate) fn keys_in_slot(&mut self, wanted: u16, count: usize) -> Vec<&[u8]> {
        let mut words = Vec::new();
        for log in self.by_slot.iter_mut().flat_map(|index| index.logs(wanted)) {
            if words.len() == count {
                break;
            }
            log.settle();
            words.extend(log.words.iter().take(count - words.len()));
        }
        words.dedup();
        let mut keys = Vec::new();
        for word in words {
            let found = self.scan(hashes_of(word)).map(|entry| entry.key());
            keys.extend(found.filter(|key| slot(key) == wanted));
        }
        keys.truncate(count);
        keys
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::value::Value;

    #[test]
    fn lists_what_a_set_holds() {
        let (mut table, mut model) = (Table::new(1), BTreeSet::new());
        table.index_slots(1);
        let mut rng = fastrand::Rng::with_seed(1);
        for keep in [100, 50, 5, 80, 0] {
            for number in 0..12_000 {
                let tag = if number % 8 == 0 { "rare" } else { "common" };
                let key = format!("{{{tag}}}{number}").into_bytes();
                let hash = table.hash(&key);
                match (table.find(hash, &key), rng.u8(..100) < keep) {
                    (None, true) => {
                        table.insert(hash, &key, Value::string(b"v"), None);
                        model.insert(key);
                    }
                    (Some(location), false) => {
                        table.remove(location);
                        model.remove(&key);
                    }
                    _ => {}
                }
            }
            for wanted in [slot(b"rare"), slot(b"common"), 0] {
                let expected: Vec<_> = model.iter().filter(|key| slot(key) == wanted).collect();
                assert_eq!(table.count_in_slot(wanted), expected.len());
                assert_eq!(table.keys_in_slot(wanted, 7).len(), expected.len().min(7));
                let mut listed = table.keys_in_slot(wanted, usize::MAX);
                listed.sort();
                assert_eq!(listed, expected);
            }
        }
    }
}
