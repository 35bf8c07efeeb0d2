//! The frozen state of an ordered map, which is read in order.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};

use super::Freeze;
use crate::snapshot::Charge;

pub(crate) struct Originals<K, V> {
    /// The keys that are due are above the first and up to the second.
    after: Option<K>,
    last: Option<K>,
    /// What the keys that are due and have changed used to have, if they existed.
    changed: BTreeMap<K, Option<V>>,
    heap_bytes: fn(&V) -> usize,
    charge: Charge,
}

impl<K: Ord + Clone, V> Originals<K, V> {
    /// `last` is the map's highest key.
    pub(crate) fn new(last: Option<&K>, heap_bytes: fn(&V) -> usize, freeze: &Freeze) -> Self {
        Self {
            after: None,
            last: last.cloned(),
            changed: BTreeMap::new(),
            heap_bytes,
            charge: freeze.gauge.charge(0),
        }
    }

    /// The tree's nodes are about half full.
    fn memory_of(&self, value: &Option<V>) -> usize {
        2 * size_of::<(K, Option<V>)>() + value.as_ref().map_or(0, self.heap_bytes)
    }

    /// Call it when a key is added, changed or removed, with what it had until then.
    #[inline(never)]
    pub(crate) fn preserve(&mut self, key: &K, old: impl FnOnce() -> Option<V>) {
        if self.after.as_ref() < Some(key)
            && Some(key) <= self.last.as_ref()
            && !self.changed.contains_key(key)
        {
            let old = old();
            self.charge.add(self.memory_of(&old));
            self.changed.insert(key.clone(), old);
        }
    }

    /// The keys that have not been read.
    pub(crate) fn unread(&self) -> (Bound<K>, Bound<K>) {
        (self.after.clone().map_or(Unbounded, Excluded), Unbounded)
    }

    /// The value that `read` would visit first, which stays due. `live` is the map's first entry in
    /// `unread()`.
    pub(crate) fn peek<'a>(&'a self, live: Option<(&K, &'a V)>) -> Option<&'a V> {
        match self.changed.first_key_value() {
            Some((first, old)) if live.is_none_or(|(key, _)| first <= key) => old.as_ref(),
            _ => live.map(|(_, value)| value),
        }
    }

    /// Reads on while `visit` says so, and tells whether it came to the end. `live` is the map's
    /// entries in `unread()`. A key that is newer than the snapshot is visited without a value, so
    /// that the work can be bounded.
    pub(crate) fn read<'a>(
        &mut self,
        live: impl Iterator<Item = (&'a K, impl Borrow<V>)>,
        mut visit: impl FnMut(&K, Option<&V>) -> bool,
    ) -> bool
    where
        K: 'a,
    {
        let last = self.last.clone();
        let mut live = (live.take_while(|(key, _)| Some(*key) <= last.as_ref())).peekable();
        loop {
            let first_changed = self.changed.keys().next();
            let is_unchanged = |(key, _): &(&K, _)| first_changed.is_none_or(|first| *key < first);
            if let Some((key, value)) = live.next_if(is_unchanged) {
                if !visit(key, Some(value.borrow())) {
                    self.after = Some(key.clone());
                    return false;
                }
            } else if let Some((key, value)) = self.changed.pop_first() {
                live.next_if(|(other, _)| **other == key);
                self.charge.remove(self.memory_of(&value));
                if !visit(&key, value.as_ref()) {
                    self.after = Some(key);
                    return false;
                }
            } else {
                self.last = None;
                return true;
            }
        }
    }
}
