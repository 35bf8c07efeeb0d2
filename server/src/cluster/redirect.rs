//! Which commands run on this node.
//!
//! Dispatch finds a command's slot, and refuses at once what is plainly another node's. The slot's
//! shard checks again just before the command runs, since only it knows which keys are there, and
//! the routes may have changed in between.

use tessera_protocol::slot;
use tessera_shard::{Args, Db, Flags, Presence, Purpose, Redirect, SlotAccess};

use crate::commands::{Action, Entry};
use crate::server::Server;
use crate::session::Session;

/// A `SlotAccess` in two bytes, or the lack of one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Claim(u16);

impl Claim {
    const PLAIN: u16 = 1 << 14;
    const READONLY: u16 = 2 << 14;
    const ASKING: u16 = 3 << 14;

    #[inline]
    pub(crate) fn new(slot: Option<u16>, session: &Session) -> Self {
        Self(match slot {
            None => 0,
            Some(slot) if session.is_asking => slot | Self::ASKING,
            Some(slot) if session.accepts_replica => slot | Self::READONLY,
            Some(slot) => slot | Self::PLAIN,
        })
    }

    #[inline]
    pub(crate) fn slot(self) -> Option<u16> {
        (self.0 != 0).then_some(self.0 % Self::PLAIN)
    }

    /// The same connection's claim on a slot, for a command.
    pub(crate) fn on(self, slot: u16, entry: &Entry) -> SlotAccess {
        let mode = self.0 & Self::ASKING;
        SlotAccess {
            slot,
            is_asking: mode == Self::ASKING || entry.command.flags.contains(Flags::ASKING),
            accepts_replica: mode == Self::READONLY,
        }
    }
}

/// A command's keys or shard channels. A malformed command has none, and its handler refuses it.
pub(crate) fn keys<'a>(entry: &Entry, args: Args<'a>) -> Vec<&'a [u8]> {
    let mut keys = Vec::new();
    let found = (entry.command).find_keys(args, |index, _| keys.extend(args.get(index)));
    found.map_or(Vec::new(), |()| keys)
}

/// The one slot of a command's keys, if it has any.
#[inline]
pub(crate) fn slot_of(entry: &Entry, args: Args) -> Result<Option<u16>, Redirect> {
    match entry.key_run {
        Some(run) if run.is_single => Ok(args.get(run.first).map(slot)),
        _ => slot_of_several(entry, args),
    }
}

fn slot_of_several(entry: &Entry, args: Args) -> Result<Option<u16>, Redirect> {
    let (mut first, mut is_crossing) = (None, false);
    let found = entry.command.find_keys(args, |index, _| {
        let slot = slot(args.get(index).unwrap_or_default());
        is_crossing |= *first.get_or_insert(slot) != slot;
    });
    match found {
        // A subscription can be ended wherever its slot has gone.
        _ if entry.unsubscribes() => Ok(None),
        Some(()) if is_crossing => Err(Redirect::CrossSlot),
        found => Ok(found.and(first)),
    }
}

/// Whether an error is one that a check here gives, which EXEC passes on as it is.
pub(crate) fn is_redirect(error: &[u8]) -> bool {
    ["MOVED ", "CROSSSLOT ", "CLUSTERDOWN ", "TRYAGAIN "]
        .iter()
        .any(|code| error.starts_with(code.as_bytes()))
}

pub(crate) fn purpose(entry: &Entry) -> Purpose {
    match entry.command.flags {
        _ if entry.command.name == "migrate" => Purpose::Migrate,
        flags if flags.contains(Flags::PUBSUB) => Purpose::Channel,
        flags if flags.contains(Flags::WRITE) => Purpose::Write,
        _ if matches!(entry.command.handler, Action::Script(form) if !form.is_read_only) => {
            Purpose::Write
        }
        _ => Purpose::Read,
    }
}

/// At dispatch, a script counts as a read if it has the flag `no-writes`.
fn declared_purpose(server: &Server, entry: &Entry, args: Args) -> Purpose {
    match (entry.command.handler, args.get(0)) {
        (Action::Script(form), Some(name))
            if server.scripts.declares_no_writes(form.naming, name) =>
        {
            Purpose::Read
        }
        _ => purpose(entry),
    }
}

/// On the shard any script does, since each command that it calls is checked.
fn least_purpose(entry: &Entry, _: Args) -> Purpose {
    match entry.command.handler {
        Action::Script(_) => Purpose::Read,
        _ => purpose(entry),
    }
}

/// The purpose of a transaction's commands that have keys.
fn joint_purpose<'e, 'a>(
    commands: impl Iterator<Item = (&'e Entry, Args<'a>)>,
    purpose: impl Fn(&Entry, Args) -> Purpose,
) -> Purpose {
    let purposes = commands
        .filter(|(entry, _)| !entry.command.keys.is_empty())
        .map(|(entry, args)| purpose(entry, args));
    purposes.max().unwrap_or(Purpose::Read).min(Purpose::Write)
}

/// The check at dispatch. For EXEC it covers the transaction.
#[inline]
pub(crate) fn admit(
    server: &Server,
    session: &Session,
    entry: &Entry,
    args: Args,
) -> Result<Claim, Redirect> {
    let slot = match entry.command.handler {
        Action::Exec => transaction_slot(session)?,
        _ => slot_of(entry, args)?,
    };
    let claim = Claim::new(slot, session);
    match slot {
        Some(slot) if server.cluster.is_open(slot) => {}
        Some(slot) => check_route(server, session, (entry, args), claim.on(slot, entry))?,
        None => {
            let is_guarded = match (entry.command.handler, &session.transaction) {
                (Action::Exec, Some(queue)) => {
                    !queue.is_doomed && queue.requests().any(|(entry, _)| needs_tenure(entry))
                }
                _ => needs_tenure(entry),
            };
            if is_guarded && server.cluster.tenure.current().is_none() {
                return Err(Redirect::Down(Some(server.cluster.tenure.halt().reason())));
            }
        }
    }
    Ok(claim)
}

/// Whether a command that names no key is for a primary in its tenure only. A script may use keys
/// that it does not name.
pub(crate) fn needs_tenure(entry: &Entry) -> bool {
    purpose(entry) >= Purpose::Write || matches!(entry.command.handler, Action::Script(_))
}

#[cold]
fn check_route(
    server: &Server,
    session: &Session,
    (entry, args): (&Entry, Args),
    claim: SlotAccess,
) -> Result<(), Redirect> {
    let purpose = |entry: &Entry, args: Args| declared_purpose(server, entry, args);
    let purpose = match (entry.command.handler, &session.transaction) {
        (Action::Exec, Some(transaction)) => joint_purpose(transaction.requests(), purpose),
        _ => purpose(entry, args),
    };
    (server.cluster.routes.read()).check(claim, purpose, Presence::default)
}

fn transaction_slot(session: &Session) -> Result<Option<u16>, Redirect> {
    let Some(transaction) = session
        .transaction
        .as_ref()
        .filter(|queue| !queue.is_doomed)
    else {
        return Ok(None);
    };
    let mut first = None;
    for (entry, args) in transaction.requests() {
        if let Some(slot) = slot_of(entry, args)?
            && *first.get_or_insert(slot) != slot
        {
            return Err(Redirect::CrossSlot);
        }
    }
    Ok(first)
}

/// The shard's check of one command.
pub(crate) fn check(db: &Db, claim: SlotAccess, entry: &Entry, args: Args) -> Result<(), Redirect> {
    (db.routes()).check(claim, least_purpose(entry, args), || {
        db.presence(keys(entry, args))
    })
}

/// The shard's check of a transaction's commands, which run all or not at all.
pub(crate) fn check_together<'a>(
    db: &Db,
    claim: SlotAccess,
    commands: impl Iterator<Item = (&'a Entry, Args<'a>)> + Clone,
) -> Result<(), Redirect> {
    let on_keys = commands
        .clone()
        .filter(|(entry, _)| purpose(entry) != Purpose::Channel);
    let presence = || db.presence(on_keys.flat_map(|(entry, args)| keys(entry, args)));
    (db.routes()).check(claim, joint_purpose(commands, least_purpose), presence)
}
