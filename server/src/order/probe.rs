//! The points at which the simulator and the scaling benchmark look into the order. In the server's
//! own build they are empty.

#[cfg(test)]
use std::cell::RefCell;

use super::Batch;

#[cfg(test)]
thread_local! {
    pub(crate) static MEANWHILE: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
    pub(crate) static ON_PUBLISH: std::cell::Cell<Option<fn(&mut Batch, i64)>> = const { std::cell::Cell::new(None) };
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

/// A batch takes its place in the order, with this time.
#[inline(always)]
pub(super) fn published(_batch: &mut Batch, _micros: i64) {
    #[cfg(test)]
    if let Some(trace) = ON_PUBLISH.get() {
        trace(_batch, _micros);
    }
}

#[cfg(feature = "scaling")]
pub(crate) mod stopwatch;
