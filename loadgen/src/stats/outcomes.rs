//! What only some workloads have to report.

use serde::{Deserialize, Serialize};

/// A check names this many of the keys that were wrong.
pub(crate) const MAX_EXAMPLES: usize = 5;

/// What became of a workload's messages.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Deliveries {
    /// Messages that the server accepted.
    pub(crate) sent: u64,
    pub(crate) delivered: u64,
    pub(crate) lost: u64,
    pub(crate) repeated: u64,
}

impl Deliveries {
    pub(super) fn add(&mut self, other: Self) {
        self.sent += other.sent;
        self.delivered += other.delivered;
        self.lost += other.lost;
        self.repeated += other.repeated;
    }
}

/// What became of a check's writes.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Checked {
    pub(crate) acknowledged: u64,
    /// Writes that got an error, no reply or too few replicas. They may be kept or not.
    pub(crate) unconfirmed: u64,
    /// Acknowledged writes that a later read did not show.
    pub(crate) lost: u64,
    /// Reads that gave what was never written to their key.
    pub(crate) corrupt: u64,
    /// Keys that could not be read at the end.
    pub(crate) unverified: u64,
    pub(crate) examples: Vec<String>,
}

impl Checked {
    pub(super) fn add(&mut self, other: Self) {
        self.acknowledged += other.acknowledged;
        self.unconfirmed += other.unconfirmed;
        self.lost += other.lost;
        self.corrupt += other.corrupt;
        self.unverified += other.unverified;
        self.examples.extend(other.examples);
        self.examples.truncate(MAX_EXAMPLES);
    }
}

/// What a capture has, up to `--requests`.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Replayed {
    pub(crate) operations: u64,
    pub(crate) seconds: Option<f64>,
    pub(crate) skipped: Vec<Skipped>,
}

impl Replayed {
    pub(super) fn add(&mut self, other: Self) {
        self.operations += other.operations;
        self.seconds = self
            .seconds
            .into_iter()
            .chain(other.seconds)
            .reduce(f64::max);
        for skipped in other.skipped {
            let mut all = self.skipped.iter_mut();
            match all.find(|it| (it.reason, &it.command) == (skipped.reason, &skipped.command)) {
                Some(known) => known.count += skipped.count,
                None => self.skipped.push(skipped),
            }
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Skipped {
    pub(crate) reason: Reason,
    pub(crate) command: Option<String>,
    pub(crate) count: u64,
}

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    Dangerous,
    Connection,
    InScript,
    Expanded,
    OtherDatabase,
    Incomplete,
}

impl Reason {
    /// What follows the word "Skipped".
    pub(crate) fn phrase(self) -> &'static str {
        match self {
            Self::Dangerous => "as they destroy or reconfigure (see --allow-commands)",
            Self::Connection => "as they take over their connection",
            Self::InScript => "as their scripts run them (see --expand-scripts)",
            Self::Expanded => "as the scripts' own commands are sent",
            Self::OtherDatabase => "as a cluster has only database 0",
            Self::Incomplete => "as the capture has only a part of them or of their transaction",
        }
    }
}
