//! What has been saved and when, and what that calls for next.

use std::io;
use std::time::{Duration, Instant};

use tessera_shard::Millis;

use crate::config::persistence::Settings;

/// How soon a failed task is tried again while writes are refused or unprotected.
const URGENT_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(3600);

/// The record of saves, or of rewrites.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub(crate) count: u64,
    /// In a row, up to the last.
    pub(crate) failures: u32,
    pub(crate) running_since: Option<Instant>,
    pub(crate) last_duration: Option<Duration>,
    ended_at: Option<Instant>,
}

impl History {
    pub(super) fn begin(&mut self) {
        self.running_since = Some(Instant::now());
    }

    pub(super) fn end<T>(&mut self, outcome: &io::Result<T>) {
        let duration = self.running_since.take().map(|since| since.elapsed());
        self.failures = match outcome {
            Ok(_) => 0,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            Err(_) => self.failures.saturating_add(1),
        };
        self.count += u64::from(outcome.is_ok());
        (self.last_duration, self.ended_at) = (duration, Some(Instant::now()));
    }

    /// Failed attempts take at most a fifth of the time.
    fn may_retry(&self, pause: Duration) -> bool {
        let pause = pause.max(self.last_duration.unwrap_or_default() * 4);
        self.failures == 0 || self.ended_at.is_none_or(|end| end.elapsed() >= pause)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Status {
    pub(crate) saves: History,
    pub(crate) rewrites: History,
    pub(crate) saved_at: Millis,
    /// The shards' count of changes at the last saved snapshot's instant.
    pub(crate) changes_saved: u64,
    /// Of the snapshot under way.
    pub(crate) keys_total: usize,
    pub(crate) keys_done: usize,
    pub(crate) loading_since: Millis,
    pub(crate) keys_loaded: u64,
    pub(crate) keys_expired: u64,
    /// The files that the manifest lists hold every acknowledged write.
    pub(crate) is_aof_whole: bool,
    pub(crate) aof_size: u64,
    /// Its size after the last rewrite, or at the start.
    pub(crate) aof_base_size: u64,
    pub(crate) aof_unwritten: usize,
    /// A sync in the background is under way.
    pub(crate) is_syncing: bool,
    /// Why the server could not start.
    pub(crate) fatal: Option<String>,
}

impl Status {
    pub(super) fn wants_save(&self, settings: &Settings, changes: u64, now: Millis) -> bool {
        let changes = changes.saturating_sub(self.changes_saved);
        let seconds = now.abs_diff(self.saved_at) / 1000;
        let is_reached = |point: &(u64, u64)| seconds >= point.0 && changes >= point.1;
        (settings.save.points.iter()).any(|point| self.saves.failures > 0 || is_reached(point))
            && self.saves.may_retry(URGENT_RETRY)
    }

    pub(super) fn wants_rewrite(&self, settings: &Settings) -> bool {
        if !settings.appendonly || !self.is_aof_whole {
            return settings.appendonly && self.rewrites.may_retry(URGENT_RETRY);
        }
        let growth =
            self.aof_size.saturating_sub(self.aof_base_size) * 100 / self.aof_base_size.max(1);
        // Each attempt adds a file to the manifest.
        let pause = SLOWEST_RETRY.min(URGENT_RETRY * (1 << self.rewrites.failures.min(16)));
        self.aof_size > settings.auto_aof_rewrite_min_size
            && (1..=growth).contains(&settings.auto_aof_rewrite_percentage)
            && self.aof_unwritten == 0
            && self.rewrites.may_retry(pause)
    }
}
