//! Sorted sets: distinct members in the order of their scores, and of their bytes among equal scores.
//!
//! A set is packed ([`small`]) until it passes the `zset-max-listpack-*` limits, and with few members
//! also after it has [`outgrown`] those. From then on it is an object: [`medium`], and at last
//! [`large`]. Every kind of range is first turned into a range of ranks, so counts and LIMIT offsets
//! cost a descent rather than a walk. No score is NaN.

mod allocations;
mod large;
mod medium;
mod members;
mod node;
mod small;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Ordering;
use std::ops::Range;

pub(crate) use large::Large;
use medium::Medium;
use small::{PackedMember, PackedMembers};

use super::compact;
use super::outgrown::{self, Arrival, MARK, Need};
use super::text::Text;
use crate::db::Write;
use crate::value::{Object, Stored, Value};
use crate::{PackLimits, allocated_size};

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

/// An entry as it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScoredText<'a> {
    pub(crate) member: Text<'a>,
    pub(crate) score: f64,
}

impl ScoredText<'_> {
    #[inline]
    pub(crate) fn scored(&self) -> Scored<'_> {
        Scored::new(&self.member, self.score)
    }
}

impl<'a> From<Scored<'a>> for ScoredText<'a> {
    #[inline]
    fn from(Scored { member, score }: Scored<'a>) -> Self {
        let member = Text::Borrowed(member);
        Self { member, score }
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
    Stacked(Vec<ScoredText<'a>>),
    Medium(medium::Walk<'a>),
    Large(large::Walk<'a>),
}

impl<'a> Iterator for ScoredMembers<'a> {
    type Item = ScoredText<'a>;

    #[inline]
    fn next(&mut self) -> Option<ScoredText<'a>> {
        match self {
            Self::Small(records) => records.next(),
            Self::Stacked(stack) => stack.pop(),
            Self::Medium(walk) => walk.next().map(ScoredText::from),
            Self::Large(walk) => walk.next().map(ScoredText::from),
        }
    }
}

/// A sorted set that is not packed.
#[derive(Clone)]
pub(crate) enum SortedSet {
    Medium(Medium),
    Large(Box<Large>),
}

impl Object for SortedSet {
    fn memory(&self) -> usize {
        match self {
            Self::Medium(set) => set.0.memory(),
            Self::Large(set) => allocated_size(size_of::<Large>()) + set.memory(),
        }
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

/// The name of a packed set's form, for OBJECT ENCODING.
pub(crate) fn packed_encoding(bytes: &[u8]) -> &'static str {
    match outgrown::is_marked(bytes) {
        true => "skiplist",
        false => "listpack",
    }
}

impl SortedSet {
    /// The set of some entries in order, which is about to have `expected` members.
    fn of<'a, I: Iterator<Item = Scored<'a>>>(
        entries: impl Fn() -> I,
        expected: usize,
        limits: PackLimits,
        seed: u64,
    ) -> Self {
        let medium =
            (expected <= compact::max_len(limits)).then(|| Medium::new(entries(), limits, seed));
        match medium.flatten() {
            Some(set) => Self::Medium(set),
            None => Self::Large(Box::new(Large::new(entries(), seed))),
        }
    }

    /// The value that holds these entries, whose members are distinct.
    pub(crate) fn value(mut entries: Vec<Scored>, limits: PackLimits, seed: u64) -> Value<'static> {
        entries.sort_by(Scored::order);
        let is_long = |entry: &Scored| entry.member.len() > limits.value;
        let is_outgrown = entries.len() > limits.entries || entries.iter().any(is_long);
        let records = || (entries.iter()).map(|entry| PackedMember::new(*entry, is_outgrown));
        if is_outgrown && !outgrown::suits(records().map(|record| record.len()), limits) {
            let set = Self::of(|| entries.iter().copied(), entries.len(), limits, seed);
            return Value::object(set);
        }
        let mark = if is_outgrown { MARK } else { &[] };
        let mut bytes =
            Vec::with_capacity(mark.len() + records().map(|record| record.len()).sum::<usize>());
        bytes.extend_from_slice(mark);
        for record in records() {
            let start = bytes.len();
            bytes.resize(start + record.len(), 0);
            record.write(&mut bytes[start..]);
        }
        Value::packed::<Self>(bytes)
    }

    fn len(&self) -> usize {
        match self {
            Self::Medium(set) => set.0.len(),
            Self::Large(set) => set.len(),
        }
    }

    /// What a snapshot can read in steps.
    pub(crate) fn large(&mut self) -> Option<&mut Large> {
        match self {
            Self::Medium(_) => None,
            Self::Large(set) => Some(set),
        }
    }

    #[inline]
    fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) {
        match self {
            Self::Large(set) => set.update(member, decide),
            Self::Medium(set) => {
                if let Some(score) = set.update(member, decide) {
                    let mut large =
                        Large::new(set.walk(0..set.0.len(), Direction::Up), set.0.seed());
                    large.update(member, |_| Some(score));
                    *self = Self::Large(Box::new(large));
                }
            }
        }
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
            Self::Object(SortedSet::Medium(set)) => Some(set.rank(member)?.1),
            Self::Object(SortedSet::Large(set)) => set.score(member),
        }
    }

    /// A member's rank from the lowest score, and its score.
    pub(crate) fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self {
            Self::Packed(bytes) => small::rank(bytes, member),
            Self::Object(SortedSet::Medium(set)) => set.rank(member),
            Self::Object(SortedSet::Large(set)) => set.rank(member),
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
        match self {
            Self::Packed(bytes) => small::seek(bytes, score, test).0,
            Self::Object(SortedSet::Medium(set)) => set.count_before(score, test),
            Self::Object(SortedSet::Large(set)) => set.count_before(score, test),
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
            Self::Object(SortedSet::Medium(set)) => {
                ScoredMembers::Medium(set.walk(ranks, direction))
            }
            Self::Object(SortedSet::Large(set)) => ScoredMembers::Large(set.walk(ranks, direction)),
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

    /// Whether Redis would have it in a listpack.
    pub(crate) fn is_listpack(self) -> bool {
        matches!(self, Self::Packed(bytes) if !outgrown::is_marked(bytes))
    }

    /// A page of ZSCAN, and the next cursor. A packed set is one page.
    pub(crate) fn scan(self, cursor: u64, count: usize) -> (Vec<ScoredText<'a>>, u64) {
        let (found, next) = match self {
            Self::Object(SortedSet::Medium(set)) => set.scan(cursor, count),
            Self::Object(SortedSet::Large(set)) => set.scan(cursor, count),
            Self::Packed(_) => return (self.entries().collect(), 0),
        };
        (found.into_iter().map(ScoredText::from).collect(), next)
    }
}

impl Write<'_, SortedSet> {
    /// Unpacks the set at once if a command brings more members than a packed one may have.
    #[inline]
    pub(crate) fn expect_members(&mut self, count: usize) {
        if count > self.settings().zset_max_listpack.entries && self.get().is_packed() {
            self.unpack(count);
        }
    }

    fn unpack(&mut self, expected: usize) -> &mut SortedSet {
        let (seed, limits) = (self.rng().u64(..), self.settings().zset_max_listpack);
        let entries: Vec<_> = PackedMembers::new(self.bytes()).collect();
        let set = SortedSet::of(
            || entries.iter().map(ScoredText::scored),
            expected,
            limits,
            seed,
        );
        self.set_object(set)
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
        self.put_packed(Scored::new(member, score), found.map(|(place, _)| place));
    }

    /// `found` is what `records::find` says of the member.
    fn put_packed(&mut self, entry: Scored, found: Result<Range<usize>, usize>) {
        let limits = self.settings().zset_max_listpack;
        let record = PackedMember::new(entry, outgrown::is_marked(self.bytes()))
            .replacing(found.as_ref().map_or(0, Range::len));
        let arrival = Arrival {
            found: &found,
            width: 2,
            len: record.len(),
            is_short: found.is_ok() || entry.member.len() <= limits.value,
        };
        match arrival.need(self.bytes(), limits) {
            Need::Nothing => {}
            // Only a new member calls for the mark, so `found` has no place that this would move.
            Need::Mark => {
                self.splice(0..0, MARK);
                return self.put_packed(entry, found);
            }
            Need::Table => return self.unpack(0).update(entry.member, |_| Some(entry.score)),
        }
        let (_, at) = small::seek(self.bytes(), Some(entry.score), |other| {
            other < entry.member
        });
        let (old, others) = match found {
            Ok(place) => (place, None),
            Err(others) => (at..at, Some(others)),
        };
        // Making the room where the record is and then moving that resizes the cell at most once.
        let len = record.len();
        self.resize_record(old.clone(), len, others);
        let bytes = self.bytes_mut();
        let start = if at <= old.start {
            bytes.copy_within(at..old.start, at + len);
            at
        } else {
            bytes.copy_within(old.start + len..at - old.len() + len, old.start);
            at - old.len()
        };
        record.write(&mut bytes[start..start + len]);
    }

    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match self.object() {
            Some(SortedSet::Medium(set)) => set.remove(member),
            Some(SortedSet::Large(set)) => set.remove(member),
            None => (small::find(self.bytes(), member).map(|(place, _)| self.cut(place))).is_ok(),
        }
    }

    fn cut(&mut self, place: Range<usize>) {
        self.splice(outgrown::extent_of_removal(self.bytes(), place), &[]);
    }

    /// The ranks must exist.
    pub(crate) fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self.object() {
            None => self.cut(small::place_of(self.bytes(), ranks)),
            Some(SortedSet::Medium(set)) => set.remove_ranks(ranks),
            Some(SortedSet::Large(set)) if ranks.len() <= set.len() / 2 => set.remove_ranks(ranks),
            // Copying the few that stay is cheaper than unlinking the many that go.
            Some(SortedSet::Large(set)) => {
                let kept = [0..ranks.start, ranks.end..set.len()];
                let entries = (kept.into_iter()).flat_map(|ranks| set.walk(ranks, Direction::Up));
                let rest = Box::new(set.with_only(entries));
                self.set_object(SortedSet::Large(rest));
            }
        }
    }
}
