//! Pauses of all commands, or of writes. While there is one, nothing expires or is evicted.

use parking_lot::Mutex;
use tessera_shard::Millis;

use crate::gate::Conditions;
use crate::server::Server;

/// Who asked for a pause. Each ends only its own.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Client,
    Failover,
    Shutdown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    Writes,
    All,
}

/// By `Purpose`, each with the time of its end.
#[derive(Default)]
pub(crate) struct Pauses(Mutex<[Option<(Extent, Millis)>; 3]>);

impl Server {
    /// A pause that is already there for the purpose becomes neither shorter nor narrower. Commands
    /// that were dispatched before may still run until the next `fence` is passed.
    pub(crate) fn pause(&self, purpose: Purpose, extent: Extent, until: Millis) {
        self.change_pauses(|pauses| {
            let pause = &mut pauses[purpose as usize];
            let (old_extent, old_end) = pause.unwrap_or((extent, until));
            *pause = Some((extent.max(old_extent), until.max(old_end)));
        });
    }

    pub(crate) fn unpause(&self, purpose: Purpose) {
        self.change_pauses(|pauses| pauses[purpose as usize] = None);
    }

    /// Ends a pause, or lets reads go on.
    pub(crate) fn narrow_pause(&self, purpose: Purpose, extent: Option<Extent>) {
        self.change_pauses(|pauses| {
            let pause = &mut pauses[purpose as usize];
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
        self.gate.conditions().contains(Conditions::WRITES_PAUSED)
    }

    pub(crate) fn is_paused_for(&self, purpose: Purpose) -> bool {
        self.is_paused() && self.pauses.0.lock()[purpose as usize].is_some()
    }

    fn change_pauses(&self, change: impl FnOnce(&mut [Option<(Extent, Millis)>; 3])) {
        let mut pauses = self.pauses.0.lock();
        change(&mut pauses);
        let widest = pauses.iter().flatten().map(|(extent, _)| *extent).max();
        self.set_conditions(Conditions::WRITES_PAUSED, widest.is_some());
        self.set_conditions(Conditions::ALL_PAUSED, widest == Some(Extent::All));
    }
}
