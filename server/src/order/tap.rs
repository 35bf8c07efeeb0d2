//! A copy of the journal from some place on, for the source of an atomic migration.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Order;

struct Tapped {
    /// Absent once there have been more than `limit`.
    bytes: Option<Vec<u8>>,
    limit: usize,
}

/// The journal's end. It feeds the last tap that was opened.
#[derive(Default)]
pub(super) struct TapFeed(Mutex<Weak<Mutex<Tapped>>>);

impl TapFeed {
    #[inline]
    pub(super) fn extend(&self, effects: &[u8]) {
        if let Some(tapped) = self.0.lock().upgrade() {
            let Tapped { bytes, limit } = &mut *tapped.lock();
            bytes.take_if(|bytes| bytes.len() + effects.len() > *limit);
            (bytes.iter_mut()).for_each(|bytes| bytes.extend_from_slice(effects));
        }
    }
}

/// The effects that a replica would get, while this server is a primary.
pub(crate) struct Tap {
    order: &'static Order,
    tapped: Arc<Mutex<Tapped>>,
}

impl Tap {
    /// Gives it with the note that opens it. That note's mark must count it in `JournalMode::taps`.
    pub(super) fn new(order: &'static Order, limit: usize) -> (Self, impl FnOnce() + Send) {
        let bytes = Some(Vec::new());
        let tapped = Arc::new(Mutex::new(Tapped { bytes, limit }));
        let weak = Arc::downgrade(&tapped);
        let open = move || *order.journal.tap.0.lock() = weak;
        (Self { order, tapped }, open)
    }

    /// The whole commands since the last call, unless they have passed the limit.
    pub(crate) fn take(&self) -> Option<Vec<u8>> {
        self.tapped.lock().bytes.as_mut().map(std::mem::take)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.order.shift(|mode| mode.taps -= 1, || {});
    }
}
