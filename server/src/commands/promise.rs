//! Replies that another thread gives later, so that no shard waits for a disk or a peer.

use tessera_protocol::{Protocol, Reply};
use tessera_shard::{ClientId, CommandResult, Db};

use super::Call;
use crate::order::{News, Notice};
use crate::server::Server;

/// The reply that a connection waits for. It dispatches nothing until then.
#[must_use]
pub(crate) struct Promise {
    client: ClientId,
    protocol: Protocol,
    is_muted: bool,
}

impl Call<'_> {
    /// For a `Sequenced` handler, which then writes no reply itself. A transaction or a script
    /// cannot wait, and gets `None`.
    pub(crate) fn promise(&mut self, db: &Db) -> Option<Promise> {
        self.session.is_awaiting = db.caller().can_block;
        self.session.is_awaiting.then(|| Promise {
            client: self.session.client.id,
            protocol: self.session.protocol,
            is_muted: self.session.was_muted,
        })
    }

    /// Has every core take notice of a change, and answers once they have. A transaction cannot wait.
    pub(crate) fn reply_after_fence(
        &mut self,
        db: &Db,
        reply: &mut Reply,
        write: impl FnOnce(&mut Reply) + Send + Sync + 'static,
    ) {
        let Some(promise) = self.promise(db) else {
            self.server.fence(|_| {});
            return write(reply);
        };
        self.server.fence(|server| {
            promise.keep(server, |reply| {
                write(reply);
                Ok(())
            })
        });
    }
}

impl Promise {
    pub(crate) fn keep(self, server: &Server, write: impl FnOnce(&mut Reply) -> CommandResult) {
        let mut reply = Reply::new(self.protocol);
        if let Err(error) = write(&mut reply) {
            error.write("", &mut reply, 0);
            server.diagnosis.count_error(&reply.bytes);
        }
        if self.is_muted {
            reply.bytes.clear();
        }
        server.tell(
            self.client,
            News::Notice(self.client, Notice::Answer(reply.bytes)),
        );
    }
}
