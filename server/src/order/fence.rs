//! Fences, and the review of connections whose user has changed.
//!
//! Users and pauses are checked at dispatch, so a core may hold commands that passed just before a
//! change. Each core that comes to a fence publishes those. Whatever is sent after all cores have
//! passed therefore runs after every command that the old state let in.

use std::sync::Arc;

use super::connection::Life;
use super::{Core, News, Slot};
use crate::acl::{Denial, Place, Reason};
use crate::config::transport::CertificateUser;
use crate::server::Server;

type Sequel = Box<dyn FnOnce(&Server) + Send + Sync>;

/// Each core has a share of it until it has passed.
pub(crate) struct Fence(Arc<Sequel>);

impl Server {
    /// Runs `sequel` on the last core to pass.
    pub(crate) fn fence(&self, sequel: impl FnOnce(&Server) + Send + Sync + 'static) {
        let shares = std::iter::repeat_n(Arc::new(Box::new(sequel) as Sequel), self.shards());
        for (station, share) in self.stations.iter().zip(shares) {
            station.tell(News::Fence(Fence(share)));
        }
    }
}

impl Core<'_> {
    #[cold]
    pub(super) fn pass(&mut self, fence: Fence) {
        // The errand that ends a wait must not share a batch with the command that begins it.
        self.publish();
        for slot in Vec::from_iter(self.connections.iter().map(|(slot, _)| slot)) {
            self.review_login(slot, Life::Dead);
        }
        self.publish();
        // The turn may be past the point at which it runs the shards.
        (self.due.iter()).for_each(|shard| self.server.stations[shard].wake());
        if let Some(sequel) = Arc::into_inner(fence.0) {
            sequel(self.server);
        }
    }

    /// Logs a new connection in as the user that its certificate names, if the settings say so.
    pub(crate) fn certify(&mut self, slot: Slot, user: &[u8]) {
        let (server, now) = (self.server, self.now());
        let session = self.connections[slot].session.as_mut();
        let Some(session) = session
            .filter(|_| self.config.transport.tls_auth_clients_user == CertificateUser::CommonName)
        else {
            return;
        };
        if session.login.certify(&server.access, user) {
            session.client.labels.lock().user = Some(user.into());
        } else {
            let denial = Denial {
                reason: Reason::Certificate,
                user,
                object: b"",
            };
            denial.report(server, session, Place::TopLevel, now);
        }
    }

    /// Applies any change of users to a connection. One whose session is away, or that waits for a
    /// promised reply, is reviewed when that comes. One that may not stay gets to `fate`.
    #[inline]
    pub(super) fn review_login(&mut self, slot: Slot, fate: Life) {
        let connection = &self.connections[slot];
        if (connection.session.as_ref())
            .is_some_and(|session| session.login.is_stale(&self.server.access))
            && !connection.is_awaiting
        {
            self.review_stale_login(slot, fate);
        }
    }

    #[cold]
    fn review_stale_login(&mut self, slot: Slot, fate: Life) {
        let (server, now, connection) = (self.server, self.now(), &mut self.connections[slot]);
        let session = connection.session.as_mut().expect("it is at home");
        if !session.review_login(&server.access) {
            if fate == Life::Dead {
                server.clients.remove(session.client.id);
            }
            if connection.wait.is_some() {
                self.cancel_wait(slot);
            }
            return self.end(slot, fate);
        }
        if let (Some(user), Some(wait)) = (session.login.restricted_user(), &connection.wait)
            && let Some((entry, args)) = wait.pending_command()
            && let Err(denial) = user.check(entry, args)
        {
            denial.report(server, session, Place::TopLevel, now);
            let error = denial.error("NOPERM").text("");
            self.refuse_wait(slot, &error);
        }
    }
}
