//! Logs a connection in by its certificate, and reviews it when its user has changed.

use super::Core;
use super::connection::{Life, Stall};
use crate::acl::{Denial, Reason};
use crate::diagnosis::DenialContext;
use crate::order::ConnectionId;

impl Core {
    /// Logs a new connection in as the first of the users that its certificate names that is on.
    pub(crate) fn certify(&mut self, id: ConnectionId, names: &[String]) {
        let (cores, now) = (self.cores, self.now());
        let Some(session) = self.connections[id].session.as_mut() else {
            return;
        };
        let mut users = names.iter().map(String::as_bytes);
        if let Some(user) = users.find(|user| session.login.certify(cores.access, user)) {
            session.client.labels.lock().user = Some(user.into());
        } else if let Some(user) = names.first().map(String::as_bytes) {
            let denial = Denial {
                reason: Reason::Certificate,
                user,
                object: b"",
            };
            cores
                .diagnosis
                .report_denial(&denial, session, DenialContext::TopLevel, now);
        }
    }

    /// Applies any change of users to a connection. One whose session is away, or that waits for a
    /// promised reply, is reviewed when that comes. One that may not stay gets to `fate`.
    #[inline]
    pub(crate) fn review_login(&mut self, id: ConnectionId, fate: Life) {
        let connection = &self.connections[id];
        if (connection.session.as_ref())
            .is_some_and(|session| session.login.is_stale(self.cores.access))
            && !matches!(connection.stall, Stall::Promise { .. })
        {
            self.review_stale_login(id, fate);
        }
    }

    #[cold]
    fn review_stale_login(&mut self, id: ConnectionId, fate: Life) {
        let (cores, now, connection) = (self.cores, self.now(), &mut self.connections[id]);
        let session = connection.session.as_mut().expect("it is at home");
        if !session.review_login(cores.access) {
            if fate == Life::Dead {
                cores.clients.remove(session.client.id);
            }
            if connection.wait().is_some() {
                self.cancel_wait(id);
            }
            return self.end(id, fate);
        }
        if let (Some(user), Stall::Wait(wait)) =
            (session.login.restricted_user(), &connection.stall)
            && let Some((entry, args)) = wait.pending_command()
            && let Err(denial) = user.check(entry, args)
        {
            cores
                .diagnosis
                .report_denial(&denial, session, DenialContext::TopLevel, now);
            let error = denial.error("NOPERM").text("");
            self.refuse_wait(id, &error);
        }
    }
}
