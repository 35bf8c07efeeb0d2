//! Pauses of all commands, or of writes. While there is one, nothing expires or is evicted.

use parking_lot::Mutex;
use tessera_shard::Millis;

use super::{Conditions, Gate};

/// Who asked for a pause. Each ends only its own.
#[derive(Clone, Copy)]
pub(crate) enum PauseReason {
    Client,
    Failover,
    Shutdown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    Writes,
    All,
}

/// By `PauseReason`, each with the time of its end.
#[derive(Default)]
pub(super) struct Pauses(Mutex<[Option<(Extent, Millis)>; 3]>);

impl Gate {
    /// A pause that is already there for the reason becomes neither shorter nor narrower. Commands
    /// that were dispatched before may still run until the next `fence` is passed.
    pub(crate) fn pause(&self, reason: PauseReason, extent: Extent, until: Millis) {
        self.change_pauses(|pauses| {
            let pause = &mut pauses[reason as usize];
            let (old_extent, old_end) = pause.unwrap_or((extent, until));
            *pause = Some((extent.max(old_extent), until.max(old_end)));
        });
    }

    pub(crate) fn unpause(&self, reason: PauseReason) {
        self.change_pauses(|pauses| pauses[reason as usize] = None);
    }

    /// Ends a pause, or lets reads go on.
    pub(crate) fn narrow_pause(&self, reason: PauseReason, extent: Option<Extent>) {
        self.change_pauses(|pauses| {
            let pause = &mut pauses[reason as usize];
            *pause = extent.zip(pause.map(|(_, until)| until));
        });
    }

    pub(crate) fn end_due_pauses(&self, now: Millis) {
        if self.is_paused() {
            self.change_pauses(|pauses| {
                (pauses.iter_mut()).for_each(|pause| _ = pause.take_if(|(_, until)| *until <= now));
            });
        }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.conditions().contains(Conditions::WRITES_PAUSED)
    }

    pub(crate) fn is_paused_for(&self, reason: PauseReason) -> bool {
        self.is_paused() && self.pauses.0.lock()[reason as usize].is_some()
    }

    fn change_pauses(&self, change: impl FnOnce(&mut [Option<(Extent, Millis)>; 3])) {
        let mut pauses = self.pauses.0.lock();
        change(&mut pauses);
        let widest = pauses.iter().flatten().map(|(extent, _)| *extent).max();
        self.set(Conditions::WRITES_PAUSED, widest.is_some());
        self.set(Conditions::ALL_PAUSED, widest == Some(Extent::All));
    }
}
