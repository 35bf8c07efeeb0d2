//! The dispatcher's checks of who may run a command, and of what must wait. The usual command, of a
//! user who may do everything and on a server that holds nothing up, comes to none of them.

use tessera_shard::{Args, CommandError, CommandResult, Flags, Millis};

use super::dispatch::Dispatcher;
use crate::acl::{Place, User};
use crate::commands::{Action, Entry};
use crate::gate::Conditions;
use crate::server::Server;
use crate::session::{Session, Transaction};

impl Dispatcher<'_> {
    /// `args` follow the command's name.
    #[inline(never)]
    pub(super) fn authorize(&self, entry: &Entry, args: Args) -> CommandResult {
        let (session, flags) = (&*self.session, entry.command.flags);
        if entry.command.name == "debug"
            && !session.login.is_exempt()
            && !(self.config.access.enable_debug_command).includes(&session.client)
        {
            return Err(CommandError::Message(
                "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", \
                 you can run it from a local connection, otherwise you need to set this option in the \
                 configuration file, and then restart the server.",
            ));
        }
        if session.login.needs_auth() && !flags.contains(Flags::NO_AUTH) {
            return Err(CommandError::Message("NOAUTH Authentication required."));
        }
        let Some(user) = session.login.restricted_user() else {
            return Ok(());
        };
        let place = match session.transaction {
            // That is refused whoever sends it.
            Some(_) if flags.contains(Flags::NO_MULTI) => return Ok(()),
            Some(_) => Place::Transaction,
            None => Place::TopLevel,
        };
        user.check(entry, args).map_err(|denial| {
            denial.report(self.server, session, place, self.micros / 1000);
            denial.error("NOPERM")
        })?;
        match place {
            Place::TopLevel => user.check_patterns(entry, args),
            _ => Ok(()),
        }
    }

    /// Whether some queued command is to fail for lack of rights, which needs the session at hand.
    #[inline]
    pub(super) fn denies_any(&self, transaction: &Transaction) -> bool {
        self.session.login.restricted_user().is_some_and(|user| {
            (transaction.requests()).any(|(entry, args)| {
                user.check(entry, args).is_err() || user.check_patterns(entry, args).is_err()
            })
        })
    }

    /// Whether a full server refuses a command, or for EXEC any of the transaction's.
    #[cold]
    pub(super) fn needs_memory(&self, entry: &Entry, args: Args) -> bool {
        match (entry.command.handler, &self.session.transaction) {
            (Action::Exec, Some(transaction)) => {
                (transaction.requests()).any(|(entry, args)| entry.needs_memory(self.server, args))
            }
            _ => entry.needs_memory(self.server, args),
        }
    }

    #[cold]
    pub(super) fn is_held(&self, entry: &Entry, args: Args) -> bool {
        // A pause may be waiting for its acknowledgement.
        if self.session.is_replica {
            return false;
        }
        let may_write = |(entry, args): (&Entry, Args)| match entry.command.handler {
            Action::Script(form) if entry.may_write() => !(self.server.scripts)
                .declares_no_writes(form.naming, args.get(0).unwrap_or_default()),
            _ => entry.may_write(),
        };
        if self.conditions.contains(Conditions::MIGRATING)
            && (self.server.migrations).holds(entry, args, self.config.keyspace.cluster_enabled)
        {
            return true;
        }
        // Most conditions hold nothing, and need no look at scripts.
        self.conditions.holds(true)
            && self
                .conditions
                .holds(match (entry.command.handler, &self.session.transaction) {
                    (Action::Exec, Some(transaction)) => transaction.requests().any(may_write),
                    _ => may_write((entry, args)),
                })
    }
}

/// Checks a queued command as it runs, since even its own transaction may have changed the rules.
#[cold]
pub(super) fn check_again(
    server: &Server,
    session: &Session,
    user: &User,
    (entry, args): (&Entry, Args),
    now: Millis,
) -> CommandResult {
    user.check(entry, args).map_err(|denial| {
        denial.report(server, session, Place::Transaction, now);
        denial.error_in_exec()
    })?;
    user.check_patterns(entry, args)
}
