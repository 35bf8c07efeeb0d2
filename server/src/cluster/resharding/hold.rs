//! Keeps the commands on some slots at the gate while those change hands.
//!
//! The source holds them so that nothing changes behind the target's copy. The target holds them so
//! that it sends no client back to a source that has heard of the change first.

use std::time::{Duration, Instant};

use tessera_protocol::slot;
use tessera_shard::{Args, Flags};

use super::Resharding;
use crate::client::{Conditions, Extent};
use crate::cluster::{Cluster, SlotSet};
use crate::command::{Action, Entry, slots};

pub(super) struct Held {
    slots: SlotSet,
    extent: Extent,
}

impl Resharding {
    #[cold]
    pub(in crate::cluster) fn holds_slot(&self, slot: u16) -> bool {
        (self.held.read().as_ref()).is_some_and(|held| held.slots.contains(&slot))
    }

    #[cold]
    pub(in crate::cluster) fn holds(&self, entry: &Entry, args: Args) -> bool {
        let Some(Held { slots, extent }) = &*self.held.read() else {
            return false;
        };
        let keys = slots::keys(entry, args);
        // A script may use keys that it does not name.
        let reaches_any = matches!(entry.command.handler, Action::Script(_))
            || keys.is_empty() && entry.command.flags.contains(Flags::WRITE);
        (*extent == Extent::All || entry.may_write())
            && (reaches_any || keys.into_iter().any(|key| slots.contains(&slot(key))))
    }
}

/// The commands go on when it is dropped.
pub(super) struct Hold {
    cluster: &'static Cluster,
    pub(super) since: Instant,
    /// `cluster-slot-migration-write-pause-timeout`
    pub(super) limit: Duration,
}

impl Hold {
    /// Commands that were dispatched before may still run until the next fence is passed.
    pub(super) fn begin(cluster: &'static Cluster, slots: &SlotSet, extent: Extent) -> Self {
        let (slots, since) = (slots.clone(), Instant::now());
        *cluster.resharding.held.write() = Some(Held { slots, extent });
        cluster.gate.set(Conditions::HANDING_OFF, true);
        let limit = cluster.config.get().cluster.migration.write_pause_timeout;
        let limit = Duration::from_millis(limit);
        Self {
            cluster,
            since,
            limit,
        }
    }

    pub(super) fn take_in_reads(&self) {
        let mut held = self.cluster.resharding.held.write();
        held.iter_mut().for_each(|held| held.extent = Extent::All);
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.since.elapsed() > self.limit
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        *self.cluster.resharding.held.write() = None;
        self.cluster.gate.set(Conditions::HANDING_OFF, false);
    }
}
