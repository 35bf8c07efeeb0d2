//! Whether a command may run: its arity, its user's rights, and the conditions of the gate.
//!
//! A command is admitted as a client sends it, again as EXEC runs it, or as a script calls it. The
//! checks are the same, but Redis gives each of the three its own order and wording. The usual
//! command, of a user who may do everything and on a server that holds nothing up, comes to none.

use tessera_shard::{Args, ClientId, CommandError, CommandResult, Flags, Millis, Rules};

use crate::acl::User;
use crate::client::{Conditions, Gate, Session};
use crate::command::{Action, Entry};
use crate::config::Config;
use crate::diagnosis::{DenialContext, Diagnosis};

/// The state of the server that a command is held to.
#[derive(Clone, Copy)]
pub(crate) struct Admission<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) diagnosis: &'a Diagnosis,
    pub(crate) conditions: Conditions,
    pub(crate) micros: i64,
}

/// Who asks for a command.
#[derive(Clone, Copy)]
enum Requester<'a> {
    Client(&'a Session),
    Exec(&'a Session),
    Script(&'a ScriptCaller<'a>),
}

/// A running script.
pub(crate) struct ScriptCaller<'a> {
    pub(crate) client: ClientId,
    /// The command that runs it.
    pub(crate) entry: &'static Entry,
    /// Its client's user, if there is anything that it may not do.
    pub(crate) user: Option<&'a User>,
    /// A script that has written goes on, since stopping it would leave its work half done.
    pub(crate) has_written: bool,
}

impl Admission<'_> {
    /// For a client's request. `words` begin with the name. `own_checks` follow those of rights.
    #[inline]
    pub(crate) fn admit_request(
        self,
        (config, session): (&Config, &Session),
        (entry, words): (&Entry, Args),
        own_checks: impl FnOnce(Args) -> CommandResult,
    ) -> CommandResult {
        let (flags, args) = (entry.command.flags, arguments(entry, words)?);
        if !session.login.is_free() | flags.contains(Flags::ADMIN) {
            self.check_login(config, session, entry, args)?;
        }
        if session.transaction.is_some() && flags.contains(Flags::NO_MULTI) {
            return Err(CommandError::Message(
                "ERR Command not allowed inside a transaction",
            ));
        }
        own_checks(args)?;
        match self.conditions.is_empty() {
            true => Ok(()),
            false => self.check_conditions(session, entry),
        }
    }

    /// For a queued command as it runs, since even its own transaction may have changed the rules.
    #[cold]
    pub(crate) fn admit_queued(
        self,
        (session, user): (&Session, &User),
        entry: &Entry,
        args: Args,
    ) -> CommandResult {
        self.check_rights(Requester::Exec(session), user, entry, args)
    }

    /// For a script's call. `words` begin with the name. `own_checks` follow those of rights.
    #[inline]
    pub(crate) fn admit_call(
        self,
        script: &ScriptCaller,
        (entry, words): (&Entry, Args),
        own_checks: impl FnOnce() -> CommandResult,
    ) -> CommandResult {
        let (flags, refuse) = (entry.command.flags, |text| Err(CommandError::Message(text)));
        let Ok(args) = arguments(entry, words) else {
            return refuse("ERR Wrong number of args calling Redis command from script");
        };
        if flags.contains(Flags::NOSCRIPT) {
            return refuse("ERR This Redis command is not allowed from script");
        } else if self.check_freshness(flags).is_err() {
            return refuse("ERR Can not execute the command on a stale replica");
        } else if let Some(user) = script.user {
            self.check_rights(Requester::Script(script), user, entry, args)?;
        }
        own_checks()?;
        match flags.contains(Flags::WRITE) && !script.has_written {
            true => self.check_write(),
            false => Ok(()),
        }
    }

    /// Whether the disk, as it is now, and the server's role let anyone write.
    #[inline]
    pub(crate) fn check_write(self) -> CommandResult {
        self.gate.check_disk()?;
        self.conditions.check_role()
    }

    #[inline]
    fn check_freshness(self, flags: Flags) -> CommandResult {
        match flags.contains(Flags::STALE) {
            true => Ok(()),
            false => self.conditions.check_freshness(),
        }
    }

    #[inline(never)]
    fn check_login(
        self,
        config: &Config,
        session: &Session,
        entry: &Entry,
        args: Args,
    ) -> CommandResult {
        let (login, flags) = (&session.login, entry.command.flags);
        if entry.has(Rules::PROTECTED)
            && !login.is_exempt()
            && !(config.access.enable_debug_command).includes(session.client.is_local())
        {
            return Err(CommandError::Message(
                "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", \
                 you can run it from a local connection, otherwise you need to set this option in the \
                 configuration file, and then restart the server.",
            ));
        }
        if login.needs_auth() && !flags.contains(Flags::NO_AUTH) {
            return Err(CommandError::Message("NOAUTH Authentication required."));
        }
        match login.restricted_user() {
            // That is refused whoever sends it.
            Some(_) if session.transaction.is_some() && flags.contains(Flags::NO_MULTI) => Ok(()),
            Some(user) => self.check_rights(Requester::Client(session), user, entry, args),
            None => Ok(()),
        }
    }

    #[inline]
    fn check_rights(
        self,
        requester: Requester,
        user: &User,
        entry: &Entry,
        args: Args,
    ) -> CommandResult {
        let is_queued = matches!(requester, Requester::Client(it) if it.transaction.is_some());
        let Err(denial) = user.check(entry, args) else {
            return match is_queued {
                true => Ok(()),
                false => user.check_patterns(entry, args),
            };
        };
        let (diagnosis, now): (_, Millis) = (self.diagnosis, self.micros / 1000);
        Err(match requester {
            Requester::Client(session) => {
                let context = match is_queued {
                    true => DenialContext::Transaction,
                    false => DenialContext::TopLevel,
                };
                diagnosis.report_denial(&denial, session, context, now);
                denial.error("NOPERM")
            }
            Requester::Exec(session) => {
                diagnosis.report_denial(&denial, session, DenialContext::Transaction, now);
                denial.error_in_exec()
            }
            Requester::Script(script) => {
                diagnosis.report_denial_in_script(&denial, script.client, script.entry, now);
                denial.error("ERR ACL failure in script:")
            }
        })
    }

    #[cold]
    fn check_conditions(self, session: &Session, entry: &Entry) -> CommandResult {
        let (conditions, flags) = (self.conditions, joint_flags(session, entry));
        if entry.has(Rules::CHECKS_DISK) {
            self.gate.check_disk()?;
        }
        if flags.contains(Flags::WRITE) {
            self.check_write()?;
        }
        self.check_freshness(flags)?;
        if conditions.contains(Conditions::LOADING) && !flags.contains(Flags::LOADING)
            || conditions.contains(Conditions::ASYNC_LOADING)
                && flags.contains(Flags::NO_ASYNC_LOADING)
        {
            return Err(CommandError::Message(
                "LOADING Redis is loading the dataset in memory",
            ));
        }
        Ok(())
    }
}

/// What follows a command's name, if the words fit its arity.
#[inline]
fn arguments<'a>(entry: &Entry, mut words: Args<'a>) -> CommandResult<Args<'a>> {
    if !entry.command.accepts(words.len()) {
        return Err(CommandError::WrongArity);
    }
    words.split_off(entry.command.words);
    Ok(words)
}

/// A command's flags, and for EXEC also those of the transaction's commands. It may run on stale
/// data only if they all may.
fn joint_flags(session: &Session, entry: &Entry) -> Flags {
    match (entry.command.handler, &session.transaction) {
        (Action::Exec, Some(transaction)) => {
            let mut flags = entry.command.flags | transaction.flags;
            for leave in [Flags::STALE, Flags::LOADING] {
                let has_it = |(entry, _): (&Entry, _)| entry.command.flags.contains(leave);
                flags.set(leave, transaction.requests().all(has_it));
            }
            flags
        }
        _ => entry.command.flags,
    }
}
