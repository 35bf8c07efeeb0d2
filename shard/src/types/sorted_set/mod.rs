//! Sorted sets: distinct members in the order of their scores, and of their bytes among equal scores.
//!
//! A set is packed in its key's cell ([`small`]) until it passes the `zset-max-listpack-*` limits,
//! and from then on is an object ([`large`]). Every kind of range is first turned into a range of
//! ranks, so counts and LIMIT offsets cost a descent rather than a walk. No score is NaN.

mod allocations;
mod large;
mod members;
mod node;
mod small;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Ordering;
use std::ops::Range;

pub(crate) use large::SortedSet;
use small::{PackedMember, PackedMembers};

use crate::PackLimits;
use crate::db::Write;
use crate::value::{Stored, Value};

/// A member and its score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scored<'a> {
    pub(crate) member: &'a [u8],
    pub(crate) score: f64,
}

impl<'a> Scored<'a> {
    #[inline]
    pub(crate) fn new(member: &'a [u8], score: f64) -> Self {
        Self { member, score }
    }

    /// The order of a sorted set.
    #[inline]
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        let by_score = self.score.partial_cmp(&other.score);
        (by_score.unwrap_or(Ordering::Equal)).then_with(|| self.member.cmp(other.member))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// From the lowest score.
    Up,
    Down,
}

impl Direction {
    #[inline]
    fn take(self, range: &mut Range<usize>) -> Option<usize> {
        match self {
            Self::Up => range.next(),
            Self::Down => range.next_back(),
        }
    }

    /// The part of `ranks` that a walk covers if it skips `offset` and then takes up to `count`.
    pub(crate) fn limit(self, ranks: Range<usize>, offset: usize, count: usize) -> Range<usize> {
        let offset = offset.min(ranks.len());
        let count = count.min(ranks.len() - offset);
        match self {
            Self::Up => ranks.start + offset..ranks.start + offset + count,
            Self::Down => ranks.end - offset - count..ranks.end - offset,
        }
    }
}

/// A place between entries, where a range begins or ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cut<'a> {
    Start,
    End,
    BeforeScore(f64),
    AfterScore(f64),
    /// Cuts by member are meaningful only if all scores are equal.
    BeforeMember(&'a [u8]),
    AfterMember(&'a [u8]),
}

/// The entries of a range, in the order asked for.
pub(crate) enum ScoredMembers<'a> {
    Small(PackedMembers<'a>),
    /// Packed records can only be read forwards.
    Stacked(Vec<Scored<'a>>),
    Large(large::Walk<'a>),
}

impl<'a> Iterator for ScoredMembers<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        match self {
            Self::Small(records) => records.next(),
            Self::Stacked(stack) => stack.pop(),
            Self::Large(walk) => walk.next(),
        }
    }
}

impl SortedSet {
    /// The value that holds these entries, whose members are distinct.
    pub(crate) fn value(mut entries: Vec<Scored>, limits: PackLimits, seed: u64) -> Value<'static> {
        entries.sort_by(Scored::order);
        let is_long = |entry: &Scored| entry.member.len() > limits.value;
        if entries.len() > limits.entries || entries.iter().any(is_long) {
            return Value::object(Self::new(entries.into_iter(), seed));
        }
        let mut bytes = Vec::new();
        for record in entries.into_iter().map(PackedMember::new) {
            let start = bytes.len();
            bytes.resize(start + record.len(), 0);
            record.write(&mut bytes[start..]);
        }
        Value::packed::<Self>(bytes)
    }
}

impl<'a> Stored<'a, SortedSet> {
    /// What a missing key reads as.
    pub(crate) const EMPTY: Self = Self::Packed(&[]);

    pub(crate) fn len(self) -> usize {
        match self {
            Self::Packed(bytes) => small::len(bytes),
            Self::Object(set) => set.len(),
        }
    }

    pub(crate) fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Packed(bytes) => small::find(bytes, member).ok().map(|(_, score)| score),
            Self::Object(set) => set.score(member),
        }
    }

    /// A member's rank from the lowest score, and its score.
    pub(crate) fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self {
            Self::Packed(bytes) => (PackedMembers::new(bytes).enumerate())
                .find_map(|(rank, entry)| (entry.member == member).then_some((rank, entry.score))),
            Self::Object(set) => set.rank(member),
        }
    }

    /// The ranks from one cut to another; none if they are the wrong way round.
    pub(crate) fn ranks_between(self, low: Cut, high: Cut) -> Range<usize> {
        let start = self.rank_at(low);
        start..self.rank_at(high).max(start)
    }

    fn rank_at(self, cut: Cut) -> usize {
        match cut {
            Cut::Start => 0,
            Cut::End => self.len(),
            Cut::BeforeScore(score) => self.count_before(Some(score), |_| false),
            Cut::AfterScore(score) => self.count_before(Some(score), |_| true),
            Cut::BeforeMember(name) => self.count_before(None, |member| member < name),
            Cut::AfterMember(name) => self.count_before(None, |member| member <= name),
        }
    }

    fn count_before(self, score: Option<f64>, test: impl Fn(&[u8]) -> bool) -> usize {
        let is_before = |entry: &Scored| match score {
            Some(score) if entry.score != score => entry.score < score,
            _ => test(entry.member),
        };
        match self {
            Self::Packed(bytes) => PackedMembers::new(bytes).take_while(is_before).count(),
            Self::Object(set) => set.count_before(score, test),
        }
    }

    /// The ranks must exist.
    pub(crate) fn range(self, ranks: Range<usize>, direction: Direction) -> ScoredMembers<'a> {
        match self {
            Self::Packed(bytes) => {
                let len = ranks.len();
                let records = PackedMembers::new(&bytes[small::place_of(bytes, ranks)]);
                if direction == Direction::Up || len <= 1 {
                    return ScoredMembers::Small(records);
                }
                let mut stack = Vec::with_capacity(len);
                stack.extend(records);
                ScoredMembers::Stacked(stack)
            }
            Self::Object(set) => ScoredMembers::Large(set.walk(ranks, direction)),
        }
    }

    pub(crate) fn entries(self) -> ScoredMembers<'a> {
        match self {
            Self::Packed(bytes) => ScoredMembers::Small(PackedMembers::new(bytes)),
            Self::Object(set) => self.range(0..set.len(), Direction::Up),
        }
    }

    pub(crate) fn is_packed(self) -> bool {
        matches!(self, Self::Packed(_))
    }

    /// A page of ZSCAN, and the next cursor. A packed set is one page.
    pub(crate) fn scan(self, cursor: u64, count: usize) -> (Vec<Scored<'a>>, u64) {
        match self {
            Self::Object(set) => set.scan(cursor, count),
            Self::Packed(_) => (self.entries().collect(), 0),
        }
    }
}

impl Write<'_, SortedSet> {
    /// Unpacks the set at once if a command brings more members than a packed one may have.
    #[inline]
    pub(crate) fn expect_members(&mut self, count: usize) {
        if count > self.settings().zset_max_listpack.entries && self.get().is_packed() {
            self.unpack();
        }
    }

    fn unpack(&mut self) -> &mut SortedSet {
        let seed = self.rng().u64(..);
        self.set_object(SortedSet::new(PackedMembers::new(self.bytes()), seed))
    }

    /// Shows `decide` the member's score, if it has one, and gives it the score that comes back, if any.
    #[inline]
    pub(crate) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        if let Some(set) = self.object() {
            return set.update(member, decide);
        }
        let found = small::find(self.bytes(), member);
        let Some(score) = decide(found.as_ref().ok().map(|(_, score)| *score)) else {
            return;
        };
        let (entry, limits) = (
            Scored::new(member, score),
            self.settings().zset_max_listpack,
        );
        let at = small::offset_for(self.bytes(), entry);
        let (old, others) = match found {
            Ok((place, _)) => (place, None),
            Err(len) if len < limits.entries && member.len() <= limits.value => (at..at, Some(len)),
            Err(_) => return self.unpack().update(member, |_| Some(score)),
        };
        // Rewriting the record where it is and then rotating it into place resizes the cell at most once.
        let record = PackedMember::new(entry);
        record.write(self.resize_record(old.clone(), record.len(), others));
        let (bytes, len) = (self.bytes_mut(), record.len());
        if at <= old.start {
            bytes[at..old.start + len].rotate_right(len);
        } else {
            bytes[old.start..at - old.len() + len].rotate_left(len);
        }
    }

    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        if let Some(set) = self.object() {
            return set.remove(member);
        }
        let found = small::find(self.bytes(), member);
        found.map(|(place, _)| self.splice(place, &[])).is_ok()
    }

    /// The ranks must exist.
    pub(crate) fn remove_ranks(&mut self, ranks: Range<usize>) {
        let seed = self.rng().u64(..);
        match self.object() {
            None => self.splice(small::place_of(self.bytes(), ranks), &[]),
            Some(set) if ranks.len() <= set.len() / 2 => set.remove_ranks(ranks),
            // Copying the few that stay is cheaper than unlinking the many that go.
            Some(set) => {
                let kept = [0..ranks.start, ranks.end..set.len()];
                let entries = (kept.into_iter()).flat_map(|ranks| set.walk(ranks, Direction::Up));
                let rest = SortedSet::new(entries, seed);
                self.set_object(rest);
            }
        }
    }
}
