//! A large sorted set: its members, an index from name to member, and a tree that orders them.
//!
//! A 16-byte member costs 24 bytes in [`Members`], about 7 in the [`Index`] and about 17 in the
//! [`Tree`]. The score is kept twice so that neither a look-up nor a descent needs the other structure.

use std::ops::Range;

use super::members::Members;
use super::node::{SortKey, Target};
use super::tree::{Run, Tree};
use super::{Direction, Scored};
use crate::table::{Handle, Index, KeyedHash, scan_page};
use crate::types::dict::Element;
use crate::types::frozen::{Elements, Found, Freeze, Frozen};

#[derive(Clone)]
pub(crate) struct Large {
    pub(super) members: Members,
    pub(super) index: Index,
    pub(super) tree: Tree,
    hasher: KeyedHash,
    frozen: Frozen<Reading>,
}

/// How far a snapshot is. It reads the entries that have not changed in ascending order, which is the
/// quickest to load.
struct Reading {
    elements: Elements,
    /// The last entry that has been looked at.
    after: Option<(Vec<u8>, f64)>,
    /// The entries up to that one that may still be due, last first.
    ahead: Vec<Handle>,
    look_ahead: usize,
}

impl Reading {
    fn preserve(&mut self, members: &Members, handle: Handle) {
        let Scored { member, score } = members.get(handle);
        (self.elements).preserve(handle, Element::new(member, &score.to_ne_bytes()));
    }
}

/// The place just after an entry. Its own `handle` is never read, so it may be stale.
fn after(members: &Members, entry: Scored, handle: Handle) -> Target<impl Fn(Handle) -> bool> {
    Target {
        score: Some(entry.score),
        follows: move |other| other == handle || members.get(other).member < entry.member,
    }
}

impl Large {
    /// The entries' members must be distinct.
    pub(super) fn new<'a>(entries: impl Iterator<Item = Scored<'a>>, seed: u64) -> Self {
        Self::hashed_by(KeyedHash::new(seed), entries)
    }

    /// A set of some of its entries. The order of hashes stays, so that a scan goes on in it.
    pub(super) fn with_only<'a>(&self, entries: impl Iterator<Item = Scored<'a>>) -> Self {
        Self::hashed_by(self.hasher.clone(), entries)
    }

    fn hashed_by<'a>(hasher: KeyedHash, entries: impl Iterator<Item = Scored<'a>>) -> Self {
        let mut set = Self {
            members: Members::new(),
            index: Index::snug(),
            tree: Tree::default(),
            hasher,
            frozen: Frozen::default(),
        };
        entries.for_each(|entry| set.add(set.hasher.of(entry.member), entry));
        set
    }

    pub(crate) fn empty(seed: u64) -> Self {
        Self::new(std::iter::empty(), seed)
    }

    /// Adds an entry unless its member is there, and tells whether it did.
    pub(crate) fn insert_new(&mut self, entry: Scored) -> bool {
        let (hash, old) = self.find(entry.member);
        old.is_none().then(|| self.add(hash, entry)).is_some()
    }

    pub(crate) fn len(&self) -> usize {
        self.tree.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.members.memory() + self.index.memory() + self.tree.memory()
    }

    #[inline]
    fn find(&self, member: &[u8]) -> (u64, Option<SortKey>) {
        let hash = self.hasher.of(member);
        let is_match = |handle| self.members.get(handle).member == member;
        let key = self.index.find(hash, is_match).map(|member| {
            let score = self.members.get(member).score;
            SortKey { score, member }
        });
        (hash, key)
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.find(member).1.map(|key| key.score)
    }

    pub(super) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let key = self.find(member).1?;
        let target = after(&self.members, Scored::new(member, key.score), key.member);
        Some((self.tree.count_before(&target) - 1, key.score))
    }

    /// How many entries have a lower score, or tie and pass the test.
    pub(super) fn count_before(&self, score: Option<f64>, test: impl Fn(&[u8]) -> bool) -> usize {
        let follows = |handle| test(self.members.get(handle).member);
        self.tree.count_before(&Target { score, follows })
    }

    pub(super) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        let (hash, old) = self.find(member);
        let Some(score) = decide(old.map(|key| key.score)) else {
            return;
        };
        let Some(old) = old else {
            return self.add(hash, Scored::new(member, score));
        };
        let handle = old.member;
        if let Some(frozen) = self.frozen.if_frozen() {
            frozen.preserve(&self.members, handle);
        }
        (self.tree).remove(&after(
            &self.members,
            Scored::new(member, old.score),
            handle,
        ));
        self.members.set_score(handle, score);
        self.order(Scored::new(member, score), handle);
    }

    fn add(&mut self, hash: u64, entry: Scored) {
        let handle = self.members.add(entry);
        let hash_of = |handle| self.hasher.of(self.members.get(handle).member);
        self.index.insert(hash, handle, hash_of);
        self.order(entry, handle);
    }

    fn order(&mut self, entry: Scored, member: Handle) {
        let score = entry.score;
        (self.tree).insert(
            SortKey { score, member },
            &after(&self.members, entry, member),
        );
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let (hash, key) = self.find(member);
        key.map(|key| self.discard(hash, key.member)).is_some()
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>) {
        let first = ranks.start..ranks.start + 1;
        for _ in ranks {
            let key = self.tree.run(&first, Direction::Up).take(Direction::Up);
            let handle = key.expect("a run has a key").member;
            self.discard(self.hasher.of(self.members.get(handle).member), handle);
        }
    }

    fn discard(&mut self, hash: u64, member: Handle) {
        self.index.prefetch(hash);
        if let Some(frozen) = self.frozen.if_frozen() {
            frozen.preserve(&self.members, member);
            let last = self.members.last_of_class(member);
            let moved = self.members.get(last);
            let score = moved.score.to_ne_bytes();
            (frozen.elements).preserve_moved(last, member, Element::new(moved.member, &score));
        }
        (self.tree).remove(&after(&self.members, self.members.get(member), member));
        self.index.remove(hash, member);
        if let Some(old) = self.members.remove(member) {
            let moved = self.members.get(member);
            let (hash, score) = (self.hasher.of(moved.member), moved.score);
            self.index.prefetch(hash);
            (self.tree).rename(
                &after(&self.members, moved, old),
                old,
                SortKey { score, member },
            );
            self.index.rename(hash, old, member);
        }
    }

    pub(super) fn walk(&self, ranks: Range<usize>, direction: Direction) -> Walk<'_> {
        let (set, run) = (self, None);
        Walk {
            set,
            ranks,
            direction,
            run,
        }
    }

    /// A page of ZSCAN, and the next cursor.
    pub(super) fn scan(&self, cursor: u64, count: usize) -> (Vec<Scored<'_>>, u64) {
        let hash_of = |handle| self.hasher.of(self.members.get(handle).member);
        scan_page(cursor, count, self.len(), |hashes| {
            (self.index.scan(hashes, hash_of)).map(|handle| self.members.get(handle))
        })
    }

    #[cfg(test)]
    pub(super) fn check(&self) {
        self.tree.check();
        assert_eq!(self.index.len(), self.len());
    }
}

impl Large {
    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        self.frozen = Frozen::new(Reading {
            elements: Elements::new(self.members.stores(), freeze),
            after: None,
            ahead: Vec::new(),
            look_ahead: freeze.step.div_ceil(512),
        });
    }

    /// An entry that it had when it was frozen: the same one until `advance_frozen`. `None` means
    /// that some entries have been looked at in search of one.
    #[inline]
    pub(crate) fn frozen_entry(&mut self) -> Option<Scored<'_>> {
        if self.frozen.get().ahead.is_empty() && self.look_ahead() {
            return None;
        }
        let Reading {
            elements, ahead, ..
        } = self.frozen.get_mut();
        let choose = |elements: &mut Elements| {
            std::iter::from_fn(|| ahead.pop()).find(|handle| elements.is_due(*handle))
        };
        Some(match elements.current(choose)? {
            Found::InPlace(handle) => self.members.get(handle),
            Found::SetAside(Element { key, value, .. }) => {
                let score = value.try_into().expect("it is a score");
                Scored::new(key, f64::from_ne_bytes(score))
            }
        })
    }

    /// Tells whether there were any more entries.
    fn look_ahead(&mut self) -> bool {
        let start = (self.frozen.get().after.as_ref()).map_or(0, |(last, score)| {
            self.count_before(Some(*score), |member| member <= &last[..])
        });
        let reading = self.frozen.get_mut();
        let end = self.tree.len().min(start + reading.look_ahead);
        while start + reading.ahead.len() < end {
            let run = (self.tree).run(&(start + reading.ahead.len()..end), Direction::Up);
            reading.ahead.extend(run.keys().map(|key| key.member));
        }
        reading.ahead.reverse();
        (reading.ahead.iter().rev()).for_each(|handle| self.members.prefetch(*handle));
        if let Some(last) = reading.ahead.first() {
            let Scored { member, score } = self.members.get(*last);
            reading.after = Some((member.to_vec(), score));
        }
        start < end
    }

    #[inline]
    pub(crate) fn advance_frozen(&mut self) {
        self.frozen.get_mut().elements.advance();
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}

/// The entries of a range of ranks. It loads a leaf's members together, so that the misses overlap.
pub(crate) struct Walk<'a> {
    set: &'a Large,
    ranks: Range<usize>,
    direction: Direction,
    run: Option<Run<'a>>,
}

impl<'a> Iterator for Walk<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        let Self { set, direction, .. } = *self;
        let ranks = self.ranks.clone();
        direction.take(&mut self.ranks)?;
        let key = (self.run.as_mut().and_then(|run| run.take(direction))).or_else(|| {
            let run = self.run.insert(set.tree.run(&ranks, direction));
            run.keys().for_each(|key| set.members.prefetch(key.member));
            run.take(direction)
        })?;
        Some(set.members.get(key.member))
    }
}
