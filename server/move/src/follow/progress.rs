//! How far the whole move has come.

use std::collections::BTreeSet;
use std::fmt;

use super::applier::Status;
use crate::client::Node;

/// With no more than this left, the source need be closed only for a moment.
const NEAR_BYTES: u64 = 16 << 20;
const NEAR_KEYS: usize = 10_000;

#[derive(Default)]
pub(super) struct Progress {
    primaries: usize,
    /// Of the primaries, those whose snapshots are not all on the target.
    pub(super) copying: usize,
    /// Those whose appliers have yet to take up the plan or the primary's history.
    turning: usize,
    keys: u64,
    keys_loaded: u64,
    keys_copied_again: u64,
    pub(super) bytes_behind: u64,
    doubted: usize,
    stale_slots: usize,
    pub(super) is_exact: bool,
    pub(super) troubles: BTreeSet<String>,
}

impl Progress {
    pub(super) fn add(&mut self, primary: &Node, status: &Status, edition: u64) {
        let keys = primary.info.keys();
        self.is_exact = status.is_exact && (self.is_exact || self.primaries == 0);
        self.primaries += 1;
        self.keys += keys;
        self.keys_copied_again += status.keys_copied_again;
        self.troubles.extend(status.trouble.clone());
        let Some((history, offset)) = &status.position else {
            self.copying += 1;
            self.keys_loaded += status.keys_loaded.min(keys);
            return;
        };
        self.keys_loaded += keys;
        self.doubted += status.doubted;
        self.stale_slots += status.stale_slots;
        match status.edition == edition && history == primary.info.history() {
            true => self.bytes_behind += primary.info.offset().saturating_sub(*offset),
            false => self.turning += 1,
        }
    }

    pub(super) fn is_near(&self) -> bool {
        self.copying + self.turning + self.stale_slots == 0
            && self.bytes_behind <= NEAR_BYTES
            && self.doubted <= NEAR_KEYS
    }

    pub(super) fn phase(&self) -> &'static str {
        match self.copying {
            1.. => "Copying",
            _ if self.is_near() && self.troubles.is_empty() => "Ready",
            _ => "Catching up",
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (keys, loaded, primaries) = (self.keys, self.keys_loaded, self.primaries);
        if self.copying > 0 {
            let (percent, done) = (100 * loaded / keys.max(1), primaries - self.copying);
            write!(
                out,
                "{loaded} of {keys} keys ({percent}%), {done} of {primaries} primaries"
            )?;
        } else {
            write!(out, "{keys} keys, {} bytes behind", self.bytes_behind)?;
        }
        for (count, what) in [
            (self.turning as u64, "primaries changing"),
            (self.stale_slots as u64, "slots to copy again"),
            (self.doubted as u64, "keys to copy again"),
            (self.keys_copied_again, "keys copied again so far"),
        ] {
            if count > 0 {
                write!(out, ", {count} {what}")?;
            }
        }
        (self.troubles.iter()).try_for_each(|trouble| write!(out, "; {trouble}"))
    }
}
