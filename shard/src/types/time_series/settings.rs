//! What can be chosen for a series, and the `ts-` settings, which choose for a new one.

use std::fmt;
use std::sync::Arc;

use super::MAX_TIME;
use super::aggregator::{Aggregator, Buckets};

pub const CHUNK_SIZE_RULE: &str =
    "TSDB: CHUNK_SIZE value must be a multiple of 8 in the range [48 .. 1048576]";
pub(crate) const MIN_CHUNK_SIZE: usize = 48;
pub(crate) const MAX_CHUNK_SIZE: usize = 1 << 20;

pub fn is_chunk_size(size: i64) -> bool {
    (MIN_CHUNK_SIZE as i64..=MAX_CHUNK_SIZE as i64).contains(&size) && size % 8 == 0
}

/// The meaning of a word in any letter case.
pub fn meaning<T: Copy>(words: &[(&str, T)], word: &[u8]) -> Option<T> {
    let is_meant = |(known, _): &&(&str, T)| known.as_bytes().eq_ignore_ascii_case(word);
    words.iter().find(is_meant).map(|(_, meaning)| *meaning)
}

/// Each has the number that it has in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Uncompressed = 1,
    Compressed,
}

impl Encoding {
    pub const ALL: [(&str, Self); 2] = [
        ("uncompressed", Self::Uncompressed),
        ("compressed", Self::Compressed),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize - 1].0
    }
}

/// What becomes of two samples of one time. Each has the number that it has in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DuplicatePolicy {
    Block = 1,
    Last,
    First,
    Min,
    Max,
    Sum,
}

impl DuplicatePolicy {
    pub const ALL: [(&str, Self); 6] = [
        ("block", Self::Block),
        ("last", Self::Last),
        ("first", Self::First),
        ("min", Self::Min),
        ("max", Self::Max),
        ("sum", Self::Sum),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize - 1].0
    }

    /// The value to keep, unless the new one is refused.
    pub(super) fn merge(self, old: f64, new: f64) -> Option<f64> {
        Some(match self {
            Self::Block => return None,
            Self::First if old.is_nan() => new,
            Self::Last if new.is_nan() => old,
            Self::First => old,
            Self::Last => new,
            _ if old.is_nan() != new.is_nan() => return None,
            Self::Min if new < old => new,
            Self::Max if new > old => new,
            Self::Min | Self::Max => old,
            Self::Sum => old + new,
        })
    }
}

/// A difference between values that is too small to record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance(pub f64);

/// Each field is the setting of about the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct SeriesSettings {
    pub retention_policy: u64,
    pub duplicate_policy: DuplicatePolicy,
    pub chunk_size_bytes: usize,
    pub encoding: Encoding,
    pub compaction_policy: CompactionPolicy,
    pub ignore_max_time_diff: u64,
    pub ignore_max_val_diff: Tolerance,
}

impl Default for SeriesSettings {
    fn default() -> Self {
        Self {
            retention_policy: 0,
            duplicate_policy: DuplicatePolicy::Block,
            chunk_size_bytes: 4096,
            encoding: Encoding::Compressed,
            compaction_policy: CompactionPolicy::default(),
            ignore_max_time_diff: 0,
            ignore_max_val_diff: Tolerance::default(),
        }
    }
}

/// A rule that a series gets if its first sample makes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Compaction {
    pub(crate) aggregator: Aggregator,
    pub(crate) buckets: Buckets,
    /// Of the destination.
    pub(crate) retention: u64,
}

/// `aggregator:bucket:retention[:alignment]`, any number of times with `;` between.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CompactionPolicy(pub(crate) Arc<[Compaction]>);

/// Only the two that are spelt with an `m` differ by case.
const UNITS: [(char, u64); 5] = [
    ('d', 86_400_000),
    ('h', 3_600_000),
    ('M', 60_000),
    ('s', 1000),
    ('m', 1),
];

fn parse_duration(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let is_meant = |(letter, _): &&(char, u64)| {
        unit.starts_with(*letter)
            || !"mM".contains(*letter) && unit.starts_with(letter.to_ascii_uppercase())
    };
    let (_, unit) = UNITS.iter().find(is_meant)?;
    (number.parse::<u64>().ok()?.checked_mul(*unit)).filter(|time| *time <= MAX_TIME)
}

impl CompactionPolicy {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let parse = |rule: &str| {
            let mut fields = rule.split(':');
            let aggregator = meaning(&Aggregator::ALL, fields.next()?.as_bytes())?;
            let times: Vec<_> = fields.map(parse_duration).collect::<Option<_>>()?;
            let (duration, retention, alignment) = match times[..] {
                [duration @ (1..), retention] => (duration, retention, 0),
                [duration @ (1..), retention, alignment] => (duration, retention, alignment),
                _ => return None,
            };
            let buckets = Buckets {
                duration,
                alignment,
            };
            Some(Compaction {
                aggregator,
                buckets,
                retention,
            })
        };
        let rules = str::from_utf8(text).ok()?.split_terminator(';');
        rules.map(parse).collect::<Option<_>>().map(Self)
    }
}

impl fmt::Display for CompactionPolicy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (at, rule) in self.0.iter().enumerate() {
            let separator = if at == 0 { "" } else { ";" };
            write!(out, "{separator}{}", rule.aggregator.name())?;
            let alignment = Some(rule.buckets.alignment).filter(|time| *time > 0);
            for time in [rule.buckets.duration, rule.retention]
                .into_iter()
                .chain(alignment)
            {
                let largest = UNITS.iter().find(|(_, unit)| time.is_multiple_of(*unit));
                let (letter, unit) = largest.expect("the last unit is 1");
                write!(out, ":{}{letter}", time / unit)?;
            }
        }
        Ok(())
    }
}
