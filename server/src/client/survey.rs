//! How a command such as INFO learns of every shard without holding them together.
//!
//! Dispatch first sends an internal command, at which each shard gives a reading, and dispatches the
//! command itself when those are back. So the readings are of one place in the order, and all that
//! precedes that place has been counted and logged.

use tessera_shard::{Db, Detail, Findings, Reading};

/// A client's latest survey.
#[derive(Default)]
pub(crate) struct Survey {
    /// The readings of one that was withdrawn can come during the next.
    number: u64,
    /// It is for the next request.
    is_awaited: bool,
    readings: Vec<Reading>,
}

impl Survey {
    /// Returns the number that its findings must have.
    pub(crate) fn begin(&mut self) -> u64 {
        (self.number, self.is_awaited) = (self.number + 1, true);
        self.readings.clear();
        self.number
    }

    pub(crate) fn add(&mut self, findings: Findings) {
        if findings.survey == self.number {
            self.readings.extend(findings.readings);
        }
    }

    /// Tells whether the request at hand has all its readings. No later one may use them.
    #[inline]
    pub(crate) fn end(&mut self, shards: usize) -> bool {
        std::mem::take(&mut self.is_awaited) && self.readings.len() == shards
    }

    /// Of every shard, in order. A transaction or a script has no survey, and holds them all instead.
    pub(crate) fn readings(&mut self, db: &Db, detail: Detail) -> Vec<Reading> {
        let mut readings = std::mem::take(&mut self.readings);
        readings.sort_unstable_by_key(|reading| reading.shard);
        match db.holds_all() {
            true => db.readings(detail),
            false => readings,
        }
    }
}
