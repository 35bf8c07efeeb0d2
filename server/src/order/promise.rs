//! Replies that another thread gives later, so that no shard waits for a disk or a peer.

use tessera_protocol::{Protocol, Reply};
use tessera_shard::{ClientId, CommandResult, Db};

use super::{Notice, Order};
use crate::client::Session;

/// The reply that a connection waits for. It dispatches nothing until then.
#[must_use]
pub(crate) struct Promise {
    order: &'static Order,
    client: ClientId,
    protocol: Protocol,
    is_muted: bool,
}

impl Order {
    /// For a `Sequenced` handler, which then writes no reply itself. A transaction or a script
    /// cannot wait, and gets `None`.
    pub(crate) fn promise(&'static self, session: &mut Session, db: &Db) -> Option<Promise> {
        session.has_promised = db.caller().can_block;
        session.has_promised.then(|| Promise {
            order: self,
            client: session.client.id,
            protocol: session.protocol,
            is_muted: session.was_muted,
        })
    }
}

impl Promise {
    pub(crate) fn keep(self, write: impl FnOnce(&mut Reply) -> CommandResult) {
        let mut reply = Reply::new(self.protocol);
        if let Err(error) = write(&mut reply) {
            error.write("", &mut reply, 0);
            self.order.below.diagnosis.count_error(&reply.bytes);
        }
        if self.is_muted {
            reply.bytes.clear();
        }
        self.order.notify(self.client, Notice::Answer(reply.bytes));
    }
}
