//! Fences.
//!
//! Users and pauses are checked at dispatch, so a core may hold commands that passed just before a
//! change. Each core that comes to a fence publishes those. Whatever is sent after all cores have
//! passed therefore runs after every command that the old state let in.

use std::sync::Arc;

use super::{CoreMessage, Mailbox, Order};

type Sequel = Box<dyn FnOnce() + Send + Sync>;

/// Each core has a share of it until it has passed.
#[derive(Clone)]
pub(crate) struct Fence(Arc<Sequel>);

impl Fence {
    pub(super) fn shares(
        cores: usize,
        sequel: impl FnOnce() + Send + Sync + 'static,
    ) -> impl Iterator<Item = Self> {
        std::iter::repeat_n(Self(Arc::new(Box::new(sequel))), cores)
    }

    pub(crate) fn pass(self) {
        if let Some(sequel) = Arc::into_inner(self.0) {
            sequel();
        }
    }
}

impl Order {
    /// Runs `sequel` on the last core to pass.
    pub(crate) fn fence(&self, sequel: impl FnOnce() + Send + Sync + 'static) {
        let shares = Fence::shares(self.shards(), sequel);
        // No connection may move from a core that has yet to get it to one that has passed it.
        let locations = self.below.clients.directory.read();
        for (mailbox, share) in self.mailboxes.iter().zip(shares) {
            mailbox.post(CoreMessage::Fence(share));
        }
        drop(locations);
        self.mailboxes.iter().for_each(Mailbox::wake);
    }

    /// Returns when all that the cores have dispatched has its place in the order.
    pub(crate) fn await_publication(&self) {
        let (done, is_done) = crossbeam_channel::bounded(1);
        self.fence(move || _ = done.send(()));
        is_done.recv().expect("every core passes a fence");
    }

    /// The same for this thread's calls of `run_internal`, which wakes no other core than theirs.
    pub(crate) fn await_internal(&self) {
        let (done, is_done) = crossbeam_channel::bounded(1);
        for share in Fence::shares(1, move || _ = done.send(())) {
            self.mailboxes[0].tell(CoreMessage::Fence(share));
        }
        is_done.recv().expect("every core passes a fence");
    }
}
