//! A set of hash slots, kept as ranges. Most are a few long ranges, so reading, comparing and copying
//! a record take no time in proportion to its slots.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use rangemap::RangeInclusiveSet;
use tessera_protocol::SLOTS;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SlotSet(RangeInclusiveSet<u16>);

impl SlotSet {
    /// Reads `5,7-9`. No slot may come twice.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let slot = |text: &str| text.parse().ok().filter(|slot| usize::from(*slot) < SLOTS);
        let mut slots = Self::default();
        for range in text.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = Some(slot(first)?..=slot(last)?).filter(|it| !it.is_empty())?;
            slots.add_range(range).ok()?;
        }
        Some(slots)
    }

    pub(crate) fn contains(&self, slot: &u16) -> bool {
        self.0.contains(slot)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    /// In ascending order. No two touch.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u16>> {
        self.0.iter().cloned()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u16> {
        self.ranges().flatten()
    }

    /// Adds a range, which must not be empty, unless the set has a slot of it. The error is the first such.
    pub(crate) fn add_range(&mut self, range: RangeInclusive<u16>) -> Result<(), u16> {
        if let Some(known) = self.0.overlapping(&range).next() {
            return Err(*known.start().max(range.start()));
        }
        self.0.insert(range);
        Ok(())
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.0.extend(other.ranges());
    }

    pub(crate) fn remove_all(&mut self, other: &Self) {
        other.ranges().for_each(|range| self.0.remove(range));
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0).collect())
    }

    /// As CLUSTER MIGRATION shows it: `5-5 7-9`.
    pub(crate) fn spans(&self) -> String {
        let spans = self
            .ranges()
            .map(|it| format!("{}-{}", it.start(), it.end()));
        spans.collect::<Vec<_>>().join(" ")
    }

    /// Its ranges as `5` and `7-9`.
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.ranges().map(|range| match range.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        })
    }
}

impl From<u16> for SlotSet {
    fn from(slot: u16) -> Self {
        Self::from_iter([slot])
    }
}

impl FromIterator<u16> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        Self(slots.into_iter().map(|slot| slot..=slot).collect())
    }
}

/// As a record has it: `5,7-9`.
impl Display for SlotSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.texts().collect::<Vec<_>>().join(","))
    }
}
