//! A large sorted set: its members, an index from name to member, and a tree that orders them.
//!
//! A 16-byte member costs 24 bytes in [`Members`], about 10 in the [`Index`] and about 17 in the
//! [`Tree`]. The score is kept twice so that neither a look-up nor a descent needs the other structure.

use std::ops::Range;

use super::members::Members;
use super::node::{Key, Target};
use super::tree::{Run, Tree};
use super::{Direction, Scored};
use crate::table::{Handle, Index, KeyedHash, scan_step};
use crate::value::{Kind, Object, ValueType};

#[derive(Clone)]
pub(crate) struct SortedSet {
    members: Members,
    index: Index,
    tree: Tree,
    hasher: KeyedHash,
}

/// The place just after an entry. Its own `handle` is never read, so it may be stale.
fn after(members: &Members, entry: Scored, handle: Handle) -> Target<impl Fn(Handle) -> bool> {
    Target {
        score: Some(entry.score),
        follows: move |other| other == handle || members.get(other).member < entry.member,
    }
}

impl SortedSet {
    /// The entries' members must be distinct.
    pub(super) fn new<'a>(entries: impl Iterator<Item = Scored<'a>>, seed: u64) -> Self {
        let mut set = Self {
            members: Members::default(),
            index: Index::default(),
            tree: Tree::default(),
            hasher: KeyedHash::new(seed),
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

    pub(super) fn len(&self) -> usize {
        self.tree.len()
    }

    #[inline]
    fn find(&self, member: &[u8]) -> (u64, Option<Key>) {
        let hash = self.hasher.of(member);
        let is_match = |handle| self.members.get(handle).member == member;
        let key = self.index.find(hash, is_match).map(|member| {
            let score = self.members.get(member).score;
            Key { score, member }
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
        (self.tree).insert(Key { score, member }, &after(&self.members, entry, member));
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
        (self.tree).remove(&after(&self.members, self.members.get(member), member));
        self.index.remove(hash, member);
        if let Some(old) = self.members.remove(member) {
            let moved = self.members.get(member);
            let (hash, score) = (self.hasher.of(moved.member), moved.score);
            self.index.prefetch(hash);
            (self.tree).rename(
                &after(&self.members, moved, old),
                old,
                Key { score, member },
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

    /// Visits about `count` entries from a ZSCAN cursor on, and returns the next cursor.
    pub(super) fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Scored<'a>),
    ) -> u64 {
        let (hashes, next) = scan_step(cursor, count, self.len());
        let hash_of = |handle| self.hasher.of(self.members.get(handle).member);
        (self.index).scan(hashes, hash_of, |handle| visit(self.members.get(handle)));
        next
    }

    #[cfg(test)]
    pub(super) fn check(&self) {
        self.tree.check();
        assert_eq!(self.index.len(), self.len());
    }
}

impl ValueType for SortedSet {
    const KIND: Kind = Kind::SortedSet;
}

impl Object for SortedSet {
    fn memory(&self) -> usize {
        self.members.memory() + self.index.memory() + self.tree.memory()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn encoding(&self) -> &'static str {
        "skiplist"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}

/// The entries of a range of ranks. It loads a leaf's members together, so that the misses overlap.
pub(crate) struct Walk<'a> {
    set: &'a SortedSet,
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
