//! A command's hash slot, and whether it runs on this node of a cluster.
//!
//! Dispatch finds a command's slot, and refuses at once what is plainly another node's. The slot's
//! shard checks again just before the command runs, since only it knows which keys are there, and
//! the routes may have changed in between.

use tessera_protocol::slot;
use tessera_shard::{Args, Db, Flags, Purpose, Redirect, Rules, SlotAccess};

use super::{Action, Entry};

/// A `SlotAccess` in two bytes, or the lack of one.
#[derive(Clone, Copy, Default)]
pub(crate) struct PackedAccess(u16);

impl PackedAccess {
    const PLAIN: u16 = 1 << 14;
    const READONLY: u16 = 2 << 14;
    const ASKING: u16 = 3 << 14;

    #[inline]
    pub(crate) fn new(slot: Option<u16>, is_asking: bool, accepts_replica: bool) -> Self {
        Self(match slot {
            None => 0,
            Some(slot) if is_asking => slot | Self::ASKING,
            Some(slot) if accepts_replica => slot | Self::READONLY,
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
        _ if entry.has(Rules::UNSUBSCRIBES) => Ok(None),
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
        _ if entry.has(Rules::MOVES_KEYS) => Purpose::Migrate,
        flags if flags.contains(Flags::PUBSUB) => Purpose::Channel,
        flags if flags.contains(Flags::WRITE) => Purpose::Write,
        _ if matches!(entry.command.handler, Action::Script(form) if !form.is_read_only) => {
            Purpose::Write
        }
        _ => Purpose::Read,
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
pub(crate) fn joint_purpose<'e, 'a>(
    commands: impl Iterator<Item = (&'e Entry, Args<'a>)>,
    purpose: impl Fn(&Entry, Args) -> Purpose,
) -> Purpose {
    let purposes = commands
        .filter(|(entry, _)| !entry.command.keys.is_empty())
        .map(|(entry, args)| purpose(entry, args));
    purposes.max().unwrap_or(Purpose::Read).min(Purpose::Write)
}

/// Whether a command that names no key is for a primary in its tenure only. A script may use keys
/// that it does not name.
pub(crate) fn needs_tenure(entry: &Entry) -> bool {
    purpose(entry) >= Purpose::Write
        || matches!(entry.command.handler, Action::Script(_))
        || entry.has(Rules::NEEDS_TENURE)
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
