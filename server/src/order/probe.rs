//! The points at which the simulator and the scaling benchmark look into the order. In the server's
//! own build they are empty.

#[cfg(test)]
use std::cell::{Cell, RefCell};

#[cfg(test)]
use tessera_shard::{Cause, Push};

use super::Batch;
#[cfg(test)]
use super::Rank;

#[cfg(test)]
type OnPublish = fn(&mut Batch, usize, i64);
#[cfg(test)]
type OnMessage = fn(u64, Rank, &[u8]);

#[cfg(test)]
thread_local! {
    static PACKING: Cell<u64> = const { Cell::new(0) };
    pub(crate) static ON_MESSAGE: Cell<Option<OnMessage>> = const { Cell::new(None) };
    pub(crate) static MEANWHILE: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
    pub(crate) static ON_PUBLISH: Cell<Option<OnPublish>> = const { Cell::new(None) };
}

/// Another core could act here, between two steps of a turn.
#[inline(always)]
pub(super) fn meanwhile() {
    #[cfg(test)]
    if let Some(mut others_act) = MEANWHILE.take() {
        others_act();
        MEANWHILE.set(Some(others_act));
    }
}

/// A batch takes its place in the order, from this core and with this time.
#[inline(always)]
pub(super) fn published(_batch: &mut Batch, _core: usize, _micros: i64) {
    #[cfg(test)]
    if let Some(trace) = ON_PUBLISH.get() {
        trace(_batch, _core, _micros);
    }
}

/// The pushes of the batch with this ticket are about to be packed.
#[cfg(test)]
pub(super) fn packing(ticket: u64) {
    PACKING.set(ticket);
}

/// Each has whether it is the rendezvous's, its cause, and the bytes of its part.
#[cfg(test)]
pub(super) fn pushed<'a>(pushes: impl Iterator<Item = (bool, Cause, &'a Push, &'a [u8])>) {
    for (is_late, cause, push, bytes) in pushes {
        if let (Push::Message(_, message), Some(on_message)) = (push, ON_MESSAGE.get()) {
            let step = cause.step;
            on_message(
                PACKING.get(),
                Rank { is_late, step },
                &bytes[message.clone()],
            );
        }
    }
}

#[cfg(feature = "scaling")]
pub(crate) mod stopwatch;
