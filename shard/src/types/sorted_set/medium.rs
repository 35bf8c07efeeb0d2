//! A medium sorted set: a [`Compact`] table whose positions are ranks, and whose values are scores.

use std::ops::Range;

use super::small::{PackedScore, read_score};
use super::{Direction, Scored};
use crate::PackLimits;
use crate::types::compact::Compact;
use crate::types::dict::Element;

#[derive(Clone)]
pub(crate) struct Medium(pub(super) Compact);

#[inline]
fn scored(element: Element) -> Scored {
    Scored::new(element.key, read_score(element.value))
}

impl Medium {
    /// The entries are in order, and their members distinct. `None` means that they are too much.
    pub(super) fn new<'a>(
        entries: impl Iterator<Item = Scored<'a>>,
        limits: PackLimits,
        seed: u64,
    ) -> Option<Self> {
        let mut table = Compact::new(limits, seed);
        for Scored { member, score } in entries {
            let score = PackedScore::new(score);
            let element = Element::new(member, score.bytes());
            (table.has_room(element, None))
                .then(|| table.insert(table.len(), table.tag(member), element))?;
        }
        Some(Self(table))
    }

    /// A member's rank, and its score.
    #[inline]
    pub(super) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let rank = self.0.find(member).ok()?;
        Some((rank, scored(self.0.nth(rank)).score))
    }

    /// How many entries have a lower score, or tie and pass the test.
    pub(super) fn count_before(&self, score: Option<f64>, test: impl Fn(&[u8]) -> bool) -> usize {
        self.0
            .partition_point(|element| match (score, scored(element)) {
                (Some(score), other) if other.score != score => other.score < score,
                (_, other) => test(other.member),
            })
    }

    /// As `Write::update`. It gives back the score if there is no room for the entry.
    pub(super) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<f64> {
        let found = self.0.find(member);
        let old = found.ok().map(|rank| self.0.nth(rank).value);
        let score = decide(old.map(read_score))?;
        let packed = PackedScore::new(score);
        let element = Element::new(member, packed.replacing(old.unwrap_or_default()));
        if !self.0.has_room(element, found.ok()) {
            return Some(score);
        }
        let rank = self.count_before(Some(score), |other| other < member);
        match found {
            Ok(old) => {
                self.0.replace(old, element);
                self.0.reorder(old, rank - usize::from(old < rank));
            }
            Err(tag) => self.0.insert(rank, tag, element),
        }
        None
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        self.0.find(member).map(|rank| self.0.remove(rank)).is_ok()
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>) {
        ranks.rev().for_each(|rank| self.0.remove(rank));
    }

    pub(super) fn walk(&self, ranks: Range<usize>, direction: Direction) -> Walk<'_> {
        Walk {
            table: &self.0,
            ranks,
            direction,
        }
    }

    /// A page of ZSCAN, and the next cursor.
    pub(super) fn scan(&self, cursor: u64, count: usize) -> (Vec<Scored<'_>>, u64) {
        let (found, next) = self.0.scan(cursor, count);
        (found.into_iter().map(scored).collect(), next)
    }
}

/// The entries of a range of ranks.
pub(crate) struct Walk<'a> {
    table: &'a Compact,
    ranks: Range<usize>,
    direction: Direction,
}

impl<'a> Iterator for Walk<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        let rank = self.direction.take(&mut self.ranks)?;
        Some(scored(self.table.nth(rank)))
    }
}
