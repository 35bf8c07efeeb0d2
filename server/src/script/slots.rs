//! The slots that a script may use in cluster mode.

use tessera_shard::{Args, CommandError, CommandResult, Db, Redirect};

use super::shebang::ScriptFlags;
use crate::command::Entry;
use crate::command::slots::{self, PackedAccess};

pub(super) struct SlotGuard {
    /// The call's own, for its declared keys.
    claim: PackedAccess,
    /// The slot of those keys, or else of the first that it has used.
    slot: Option<u16>,
    may_cross: bool,
}

impl SlotGuard {
    /// `flags` are absent for a script without a shebang.
    pub(super) fn new(claim: PackedAccess, flags: Option<ScriptFlags>) -> CommandResult<Self> {
        if flags.is_some_and(|flags| flags.contains(ScriptFlags::NO_CLUSTER)) {
            return Err(CommandError::Message(
                "ERR Can not run script on cluster, 'no-cluster' flag is set.",
            ));
        }
        Ok(Self {
            claim,
            slot: claim.slot(),
            may_cross: flags.is_none_or(|flags| flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS)),
        })
    }

    #[inline]
    pub(super) fn admit(&mut self, db: &Db, entry: &Entry, args: Args) -> CommandResult {
        let refusal = |redirect| refusal(redirect, entry.command.name);
        let Some(slot) = slots::slot_of(entry, args).map_err(refusal)? else {
            return Ok(());
        };
        let is_allowed = self.may_cross || *self.slot.get_or_insert(slot) == slot;
        if !db.is_open(slot) {
            let (claim, purpose) = (self.claim.on(slot, entry), slots::purpose(entry));
            // The shard of any other slot may not be held.
            let keys = || slots::keys(entry, args).into_iter().filter(|_| is_allowed);
            (db.routes().check(claim, purpose, || db.presence(keys()))).map_err(refusal)?;
        }
        is_allowed.then_some(()).ok_or(CommandError::Message(
            "ERR Script attempted to access keys that do not hash to the same slot",
        ))
    }
}

#[cold]
fn refusal(redirect: Redirect, name: &str) -> CommandError {
    match redirect {
        Redirect::CrossSlot => format!(
            "ERR Command '{name}' in script attempted to access keys that don't hash to the same slot"
        ),
        Redirect::TryAgain => format!(
            "ERR Unable to execute command '{name}' in script because undeclared keys were accessed during rehashing of the slot"
        ),
        Redirect::Down(_) => "ERR Script attempted to execute a command while the cluster is down".into(),
        Redirect::DownForWrites(_) => {
            "ERR Script attempted to execute a write command while the cluster is down and readonly".into()
        }
        Redirect::Barred(_) => {
            "ERR Script attempted to access a slot whose keys are being settled after a move".into()
        }
        Redirect::Unserved => "ERR Script attempted to access a slot not served".into(),
        Redirect::Moved(..) | Redirect::Ask(..) => {
            "ERR Script attempted to access a non local key in a cluster node".into()
        }
    }
    .into()
}
