//! What dispatch asks of a whole transaction, and which commands wait at the gate.

use tessera_shard::Args;

use super::dispatch::Dispatcher;
use crate::client::{Conditions, Session, Transaction};
use crate::command::{Action, Entry};

/// Whether a test holds for a command, or for EXEC for any of the transaction's.
pub(super) fn any_command(
    session: &Session,
    entry: &Entry,
    args: Args,
    test: impl Fn(&Entry, Args) -> bool,
) -> bool {
    match (entry.command.handler, &session.transaction) {
        (Action::Exec, Some(transaction)) => {
            (transaction.requests()).any(|(entry, args)| test(entry, args))
        }
        _ => test(entry, args),
    }
}

impl Dispatcher<'_> {
    /// Whether some queued command may fail for lack of rights, which needs the session at hand.
    #[inline]
    pub(super) fn denies_any(&self, transaction: &Transaction) -> bool {
        self.session.login.restricted_user().is_some_and(|user| {
            (transaction.requests()).any(|(entry, args)| {
                user.check(entry, args).is_err()
                    || user.check_patterns(entry, args).is_err()
                    || user.limits_matches(entry, args)
            })
        })
    }

    #[cold]
    pub(super) fn is_held(&self, entry: &Entry, args: Args) -> bool {
        // A pause may be waiting for its acknowledgement.
        if self.session.is_replica {
            return false;
        }
        if self.conditions.contains(Conditions::MIGRATING)
            && self.cores.cluster.is_migrating(entry, args)
        {
            return true;
        }
        let is_handing_off =
            |entry: &Entry, args: Args| self.cores.cluster.is_handing_off(entry, args);
        if self.conditions.contains(Conditions::HANDING_OFF)
            && any_command(self.session, entry, args, is_handing_off)
        {
            return true;
        }
        let may_write = |entry: &Entry, args: Args| {
            entry.may_write() && !self.cores.scripts.declares_no_writes(entry, args)
        };
        // Most conditions hold nothing, and need no look at scripts.
        self.conditions.holds(true)
            && (self.conditions).holds(any_command(self.session, entry, args, may_write))
    }
}
