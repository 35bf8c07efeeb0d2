//! Whether a user may run a command.

use tessera_protocol::parse_integer;
use tessera_shard::{Args, CommandError, CommandResult, Db, Flags, IndexAccess, Rules, Topic};

use super::{Selector, User};
use crate::command::Entry;

/// Of several selectors' reasons, the last in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    Command,
    Key,
    Channel,
    Auth,
    /// A client certificate names no user that is on.
    Certificate,
}

/// What a user was refused.
pub(crate) struct Denial<'a> {
    pub(crate) reason: Reason,
    pub(crate) user: &'a [u8],
    /// The command's name, the key or the channel.
    pub(crate) object: &'a [u8],
}

impl Denial<'_> {
    /// The sentence that names the object, as ACL DRYRUN gives it.
    pub(crate) fn explanation(&self) -> Vec<u8> {
        let (verb, noun) = match self.reason {
            Reason::Key => ("access", "key"),
            Reason::Channel => ("access", "channel"),
            Reason::Command | Reason::Auth | Reason::Certificate => ("run", "command"),
        };
        let link = format!(" has no permissions to {verb} the '");
        [
            b"User ",
            self.user,
            link.as_bytes(),
            self.object,
            b"' ",
            noun.as_bytes(),
        ]
        .concat()
    }

    /// `prefix` begins with the error's code.
    pub(crate) fn error(&self, prefix: &str) -> CommandError {
        match self.reason {
            Reason::Key => format!("{prefix} No permissions to access a key").into(),
            Reason::Channel => format!("{prefix} No permissions to access a channel").into(),
            _ => CommandError::echoing(&format!("{prefix} "), &self.explanation(), ""),
        }
    }

    /// For a command that was allowed when it was queued.
    pub(crate) fn error_in_exec(&self) -> CommandError {
        let deed = match self.reason {
            Reason::Key => "touch the specified keys",
            Reason::Channel => "access one of the channels used as arguments",
            Reason::Command | Reason::Auth | Reason::Certificate => {
                "execute the command or subcommand"
            }
        };
        format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC \
             call. This command is no longer allowed for the following reason: no permission to {deed}"
        )
        .into()
    }
}

/// The channels that a command publishes or subscribes to.
fn channels<'a>(entry: &Entry, mut args: Args<'a>) -> Option<(Topic, Args<'a>)> {
    if entry.has(Rules::PUBLISHES) {
        Some((Topic::Channel, args.split_off(1)?))
    } else if entry.has(Rules::SUBSCRIBES) {
        Some((Topic::Channel, args))
    } else {
        (entry.has(Rules::SUBSCRIBES_TO_PATTERNS)).then_some((Topic::Pattern, args))
    }
}

impl Selector {
    /// Why it does not allow a command, with the index of the argument.
    #[inline]
    fn objection(&self, entry: &Entry, args: Args) -> Option<(Reason, usize)> {
        if !entry.command.flags.contains(Flags::NO_AUTH) && !self.allows_command(entry, args) {
            return Some((Reason::Command, 0));
        }
        if let Some(index) = self.first_denied_key(entry, args) {
            return Some((Reason::Key, index));
        }
        let (topic, mut names) = channels(entry, args)?;
        Some((
            Reason::Channel,
            names.position(|name| !self.allows_channel(topic, name))?,
        ))
    }
}

impl User {
    /// `args` follow the command's name, and fit its arity.
    pub(crate) fn check<'a>(&'a self, entry: &Entry, args: Args<'a>) -> Result<(), Denial<'a>> {
        let mut worst = (Reason::Command, 0);
        for selector in &self.selectors {
            match selector.objection(entry, args) {
                Some(objection) => worst = worst.max(objection),
                None => return Ok(()),
            }
        }
        let object = match worst {
            (Reason::Command, _) => entry.command.name.as_bytes(),
            (_, index) => args.get(index).unwrap_or_default(),
        };
        Err(Denial {
            reason: worst.0,
            user: &self.name,
            object,
        })
    }

    /// SORT's BY and GET name keys by the data, so they need the right to read every key. Redis
    /// checks this when the command runs, not when it is queued.
    #[inline]
    pub(crate) fn check_patterns(&self, entry: &Entry, args: Args) -> CommandResult {
        if !entry.has(Rules::READS_BY_PATTERN) {
            return Ok(());
        }
        let is_enough = |selector: &Selector| {
            selector.reads_every_key() && selector.objection(entry, args).is_none()
        };
        match first_pattern(args, entry.may_write()) {
            Some(option) if !self.selectors.iter().any(is_enough) => Err(format!(
                "ERR {option} option of SORT denied due to insufficient ACL permissions."
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// Whether it finds keys by label or by an index, and may find one that is not the user's. Such a
    /// command needs `check_matches`.
    #[inline]
    pub(crate) fn limits_matches(&self, entry: &Entry, args: Args) -> bool {
        let writes = entry.command.flags.contains(Flags::WRITE);
        let is_enough =
            |it: &Selector| it.covers_prefix(b"", writes) && it.allows_command(entry, args);
        entry.finds_keys_by_data() && !self.selectors.iter().any(is_enough)
    }

    /// One selector must allow a query by label, and all the keys that it finds in this database; or
    /// a search command, and all the keys that its index could have.
    #[inline]
    pub(crate) fn check_matches(
        &self,
        (db, database): (&Db, u16),
        entry: &Entry,
        args: Args,
    ) -> CommandResult {
        if !self.limits_matches(entry, args) {
            return Ok(());
        } else if entry.has(Rules::NAMES_INDEX) {
            let IndexAccess { prefixes, writes } = db.index_access(entry.command.name, args);
            let is_enough = |selector: &Selector| {
                selector.allows_command(entry, args)
                    && (prefixes.iter()).all(|prefix| selector.covers_prefix(prefix, writes))
            };
            return (self.selectors.iter().any(is_enough).then_some(())).ok_or(
                CommandError::Message(
                    "NOPERM User does not have the required permissions to query the index",
                ),
            );
        }
        let keys = db.keys_by_label(database, args);
        self.check_found(entry, args, &keys)
    }

    /// Checks the keys that a query by label has found.
    pub(crate) fn check_found(
        &self,
        entry: &Entry,
        args: Args,
        keys: &[impl AsRef<[u8]>],
    ) -> CommandResult {
        let is_enough = |selector: &Selector| {
            selector.allows_command(entry, args)
                && keys.iter().all(|key| selector.reads_key(key.as_ref()))
        };
        (self.selectors.iter().any(is_enough).then_some(())).ok_or(CommandError::Message(
            "NOPERM No permissions to access a key that matches the filter",
        ))
    }

    pub(crate) fn may_listen(&self, topic: Topic, name: &[u8]) -> bool {
        (self.selectors.iter()).any(|selector| selector.allows_channel(topic, name))
    }
}

/// SORT's first GET, or BY with a wildcard, unless the handler refuses an option before it.
fn first_pattern(mut args: Args, may_store: bool) -> Option<&'static str> {
    args.next();
    loop {
        if args.keyword("GET") {
            return args.next().map(|_| "GET");
        } else if args.keyword("BY") {
            if args.next()?.contains(&b'*') {
                return Some("BY");
            }
        } else if args.keyword("LIMIT") {
            parse_integer(args.next()?).and(parse_integer(args.next()?))?;
        } else if may_store && args.keyword("STORE") {
            args.next();
        } else {
            args.choice(&[("ASC", ()), ("DESC", ()), ("ALPHA", ())])?;
        }
    }
}
