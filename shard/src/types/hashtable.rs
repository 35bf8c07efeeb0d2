//! A set or hash that is too large to be packed: a [`Compact`] table, and a [`Dict`] once that is full.

use super::compact::{self, Compact};
use super::dict::{Dict, Element};
use crate::defragmentation::{Defragment, Mover};
use crate::{Millis, PackLimits, allocated_size};

#[derive(Clone)]
pub(crate) enum Hashtable {
    Compact(Compact),
    Full(Box<Dict>),
}

impl Hashtable {
    /// An empty table that is about to get at least `expected` elements.
    pub(crate) fn new(expected: usize, limits: PackLimits, seed: u64) -> Self {
        if expected <= compact::max_len(limits) {
            Self::Compact(Compact::new(limits, seed))
        } else {
            Self::Full(Box::new(Dict::new(seed)))
        }
    }

    /// What a snapshot can read in steps.
    pub(crate) fn full(&mut self) -> Option<&mut Dict> {
        match self {
            Self::Compact(_) => None,
            Self::Full(dict) => Some(dict),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        matches!(self, Self::Full(_))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Compact(compact) => compact.len(),
            Self::Full(dict) => dict.len(),
        }
    }

    /// Heap bytes, in constant time.
    pub(crate) fn memory(&self) -> usize {
        match self {
            Self::Compact(compact) => compact.memory(),
            Self::Full(dict) => allocated_size(size_of::<Dict>()) + dict.memory(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Element<'_>> {
        match self {
            Self::Compact(compact) => Some(compact.nth(compact.find(key).ok()?)),
            Self::Full(dict) => dict.get(key),
        }
    }

    /// The element at `position < len()`, in an order that any change may alter.
    pub(crate) fn nth(&self, position: usize) -> Element<'_> {
        match self {
            Self::Compact(compact) => compact.nth(position),
            Self::Full(dict) => dict.nth(position),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Element<'_>> {
        let (compact, dict) = match self {
            Self::Compact(compact) => (Some(compact), None),
            Self::Full(dict) => (None, Some(&**dict)),
        };
        (compact.into_iter().flat_map(Compact::iter)).chain(dict.into_iter().flat_map(Dict::iter))
    }

    /// A page of a scan, and the next cursor.
    pub(crate) fn scan(&self, cursor: u64, count: usize) -> (Vec<Element<'_>>, u64) {
        match self {
            Self::Compact(compact) => compact.scan(cursor, count),
            Self::Full(dict) => dict.scan(cursor, count),
        }
    }

    /// Adds an element or replaces the one with its key. Tells whether the key is new.
    pub(crate) fn insert(&mut self, element: Element) -> bool {
        let compact = match self {
            Self::Compact(compact) => compact,
            Self::Full(dict) => return dict.insert(element),
        };
        let found = compact.find(element.key);
        if !compact.has_room(element, found.ok()) {
            let mut dict = Box::new(Dict::new(compact.seed()));
            compact.iter().for_each(|old| _ = dict.insert(old));
            dict.insert(element);
            *self = Self::Full(dict);
            return found.is_err();
        }
        match found {
            Ok(position) => compact.replace(position, element),
            Err(tag) => compact.insert(compact.len(), tag, element),
        }
        found.is_err()
    }

    /// Sets or clears the deadline of a key, if it exists.
    pub(crate) fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) {
        match self {
            Self::Compact(compact) => {
                if let Ok(position) = compact.find(key) {
                    compact.set_deadline(position, deadline);
                }
            }
            Self::Full(dict) => dict.set_deadline(key, deadline),
        }
    }

    /// Tells whether the key was there.
    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        match self {
            Self::Compact(compact) => compact.find(key).map(|at| compact.remove(at)).is_ok(),
            Self::Full(dict) => dict.remove(key),
        }
    }

    /// Removes the element that `nth` gives.
    pub(crate) fn remove_nth(&mut self, position: usize) {
        match self {
            Self::Compact(compact) => compact.remove(position),
            Self::Full(dict) => dict.remove_nth(position),
        }
    }

    /// A time before which no element expires, if any has a deadline. A full table's is exact.
    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        match self {
            Self::Compact(compact) => compact.next_deadline(),
            Self::Full(dict) => dict.next_deadline(),
        }
    }

    /// The elements that `expire` would remove.
    pub(crate) fn expired(&self, now: Millis, limit: usize) -> Vec<Element<'_>> {
        let is_due = |element: &Element| element.is_expired(now);
        match self {
            Self::Compact(compact) => compact.iter().filter(is_due).take(limit).collect(),
            Self::Full(dict) => dict.expired(now).take(limit).collect(),
        }
    }

    /// Removes up to `limit` elements whose deadlines are before `now`, and tells how many.
    pub(crate) fn expire(&mut self, now: Millis, limit: usize) -> usize {
        match self {
            Self::Compact(compact) => compact.expire(now, limit),
            Self::Full(dict) => dict.expire(now, limit),
        }
    }
}

impl Defragment for Hashtable {
    fn defragment(&mut self, mover: &mut Mover) {
        match self {
            Self::Compact(compact) => compact.defragment(mover),
            Self::Full(dict) => {
                mover.boxed(dict, || Box::new(Dict::new(0)));
                dict.defragment(mover);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const LIMITS: PackLimits = PackLimits {
        entries: 128,
        value: 64,
    };

    /// Tells whether the table ends up full.
    fn check_against_a_map(keys: u32, value_lens: &[usize]) -> bool {
        let mut rng = fastrand::Rng::with_seed(keys.into());
        let (mut table, mut model) = (Hashtable::new(0, LIMITS, 1), BTreeMap::new());
        for now in 1..4000 {
            let key = rng.u32(..keys).to_string().into_bytes();
            let deadline = (rng.u8(..4) == 0).then(|| now + rng.i64(0..2000));
            match rng.u8(..20) {
                0 => assert_eq!(table.remove(&key), model.remove(&key).is_some()),
                1 if table.len() > 0 => {
                    let position = rng.usize(..table.len());
                    model.remove(table.nth(position).key).unwrap();
                    table.remove_nth(position);
                }
                2 => {
                    let due = table.expired(now, 2);
                    (due.iter()).for_each(|element| _ = model.remove(element.key).unwrap());
                    let (count, is_all) = (due.len(), due.len() < 2);
                    assert_eq!(table.expire(now, 2), count);
                    assert!(!is_all || table.next_deadline().is_none_or(|next| next >= now));
                }
                3..6 => {
                    table.set_deadline(&key, deadline);
                    model
                        .entry(key.clone())
                        .and_modify(|old: &mut (_, _)| old.1 = deadline);
                }
                _ => {
                    let value = vec![rng.u8(..); *rng.choice(value_lens).unwrap()];
                    let is_new = table.insert(Element {
                        deadline,
                        ..Element::new(&key, &value)
                    });
                    let old = model.insert(key.clone(), (value, deadline));
                    assert_eq!(is_new, old.is_none());
                }
            }
            let owned = |found: Element| (found.value.to_vec(), found.deadline);
            assert_eq!(table.get(&key).map(owned).as_ref(), model.get(&key));
            if now % 50 == 0 {
                let all = table.iter().map(|found| (found.key.to_vec(), owned(found)));
                assert!(table.len() == model.len() && BTreeMap::from_iter(all) == model);
                if let Hashtable::Compact(compact) = &table {
                    compact.check();
                }
            }
        }
        table.is_full()
    }

    #[test]
    fn agrees_with_a_map_on_both_sides_of_each_limit() {
        assert!(!check_against_a_map(4, &[0, 1, 100, 9000]));
        assert!(!check_against_a_map(100, &[0, 3, 4, 200, 1015, 1030, 2500]));
        assert!(!check_against_a_map(512, &[0, 5, 70]));
        assert!(check_against_a_map(1000, &[0, 5, 70]));
        assert!(check_against_a_map(60, &[10, 8000]));
    }

    #[test]
    fn a_scan_sees_each_lasting_key_once_while_the_table_becomes_full() {
        let (mut table, mut added) = (Hashtable::new(0, LIMITS, 2), 0u32..);
        let mut grow = |table: &mut Hashtable, count| {
            for key in added.by_ref().take(count) {
                table.insert(Element::new(&key.to_be_bytes(), b""));
            }
        };
        grow(&mut table, 300);
        let (mut seen, mut cursor) = (Vec::new(), 0);
        while seen.is_empty() || cursor != 0 {
            let (found, next) = table.scan(cursor, 10);
            assert!(found.len() <= 52);
            seen.extend(found.iter().map(|found| found.key.to_vec()));
            cursor = next;
            grow(&mut table, 15);
        }
        seen.sort();
        assert!(table.is_full());
        assert!((seen.into_iter().take(300)).eq((0..300u32).map(u32::to_be_bytes)));
    }
}
