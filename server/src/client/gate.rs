//! States of the whole server under which commands are refused, or wait before they are dispatched.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tessera_shard::{CommandError, CommandResult};

use super::pause::Pauses;
use crate::command::internal::READ_ONLY;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Conditions: u32 {
        const LOADING = 1 << 0;
        /// The last snapshot failed, and `stop-writes-on-bgsave-error` applies.
        const SAVE_FAILED = 1 << 1;
        const AOF_FAILED = 1 << 2;
        /// The disk is behind a snapshot, so writers wait.
        const SNAPSHOT_BEHIND = 1 << 3;
        const REPLICA = 1 << 4;
        const READ_ONLY = 1 << 5;
        /// The link to the primary is down, and `replica-serve-stale-data` is off.
        const STALE = 1 << 6;
        /// A command of the primary's has failed here, so the data is none that the primary had.
        const DIVERGED = 1 << 7;
        /// There are fewer than `min-replicas-to-write`.
        const LACKS_REPLICAS = 1 << 8;
        /// DEBUG SLEEP, for which every command waits.
        const ASLEEP = 1 << 9;
        /// MIGRATE has keys on their way, so the commands that could touch them wait.
        const MIGRATING = 1 << 10;
        /// There is a pause of any extent.
        const WRITES_PAUSED = 1 << 11;
        const ALL_PAUSED = 1 << 12;
        /// So much waits in the journal, or with the notifier, that writers wait.
        const JOURNAL_BEHIND = 1 << 13;
        const EVENTS_BEHIND = 1 << 14;
        /// A primary's snapshot is being loaded beside the data, which is still served.
        const ASYNC_LOADING = 1 << 15;
        /// Slots are changing hands, so the commands on them wait.
        const HANDING_OFF = 1 << 16;
    }
}

impl Conditions {
    /// Some queue that changes feed is at its bound.
    pub(crate) const BEHIND: Self = (Self::SNAPSHOT_BEHIND)
        .union(Self::JOURNAL_BEHIND)
        .union(Self::EVENTS_BEHIND);

    /// Those under which some commands wait.
    const HOLDING: Self = (Self::BEHIND)
        .union(Self::ASLEEP)
        .union(Self::MIGRATING)
        .union(Self::HANDING_OFF)
        .union(Self::WRITES_PAUSED)
        .union(Self::ALL_PAUSED);

    #[inline]
    pub(crate) fn is_replica(self) -> bool {
        self.contains(Self::REPLICA)
    }

    /// Whether the server's role lets clients write.
    #[inline]
    pub(crate) fn check_role(self) -> CommandResult {
        if self.contains(Self::READ_ONLY) {
            Err(CommandError::Message(READ_ONLY))
        } else if self.contains(Self::LACKS_REPLICAS) {
            Err(CommandError::Message(
                "NOREPLICAS Not enough good replicas to write.",
            ))
        } else {
            Ok(())
        }
    }

    /// Whether the data may be served.
    #[inline]
    pub(crate) fn check_freshness(self) -> CommandResult {
        if self.contains(Self::STALE) {
            Err(CommandError::Message(
                "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
            ))
        } else if self.contains(Self::DIVERGED | Self::REPLICA) {
            Err(CommandError::Message(
                "MASTERDOWN A command from the MASTER has failed here, so the data differs. See INFO replication.",
            ))
        } else {
            Ok(())
        }
    }

    /// Whether a command must wait. `may_write` is as `Entry::may_write` tells it.
    #[inline]
    pub(crate) fn holds(self, may_write: bool) -> bool {
        self.intersects(Self::ALL_PAUSED | Self::ASLEEP)
            || (may_write && self.intersects(Self::BEHIND | Self::WRITES_PAUSED))
    }
}

pub(crate) struct Gate {
    conditions: AtomicU32,
    /// Why the append-only file cannot be written.
    pub(crate) aof_error: Mutex<String>,
    pub(super) pauses: Pauses,
    /// Has the cores look again at the commands that wait.
    on_opening: Box<dyn Fn() + Send + Sync>,
}

impl Gate {
    pub(crate) fn new(on_opening: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            conditions: AtomicU32::new(0),
            aof_error: Mutex::default(),
            pauses: Pauses::default(),
            on_opening: Box::new(on_opening),
        }
    }

    #[inline]
    pub(crate) fn conditions(&self) -> Conditions {
        Conditions::from_bits_retain(self.conditions.load(SeqCst))
    }

    pub(crate) fn set(&self, conditions: Conditions, is_on: bool) {
        if is_on {
            self.conditions.fetch_or(conditions.bits(), SeqCst);
        } else if self.conditions.fetch_and(!conditions.bits(), SeqCst)
            & (conditions & Conditions::HOLDING).bits()
            != 0
        {
            (self.on_opening)();
        }
    }

    pub(crate) fn check_disk(&self) -> CommandResult {
        let conditions = self.conditions();
        if conditions.contains(Conditions::SAVE_FAILED) {
            Err(CommandError::Message(
                "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to \
                 persist to disk. Commands that may modify the data set are disabled, because this \
                 instance is configured to report errors during writes if RDB snapshotting fails \
                 (stop-writes-on-bgsave-error option). Please check the Redis logs for details about \
                 the RDB error.",
            ))
        } else if conditions.contains(Conditions::AOF_FAILED) {
            let cause = self.aof_error.lock();
            Err(format!("MISCONF Errors writing to the AOF file: {cause}").into())
        } else {
            Ok(())
        }
    }
}
