//! A shard's check of an op's slot, in cluster mode.

use tessera_shard::{Db, Outage, Purpose, Redirect, Route};

use super::part::{Input, Op, Scope};
use crate::command::{Action, Entry, slots};

/// What becomes of an op whose slot is not simply this node's.
pub(crate) enum Verdict {
    Runs,
    Redirected(Redirect),
    /// It checks a watched key that may have been changed on another node.
    AbortsTransaction,
}

/// `lapse` is present if the node's tenure had run out when the op was published.
#[cold]
pub(super) fn judge(
    db: &Db,
    input: &Input,
    op: &Op,
    following: &[Op],
    slot: u16,
    lapse: Option<Outage>,
) -> Verdict {
    let (claim, args) = (op.claim.on(slot, op.entry), input.args(op));
    let outcome = match (op.entry.command.handler, op.scope) {
        (Action::CheckWatch, _) => {
            return match db.routes().of(slot) {
                Route::Migrating { .. } if db.has_key(args.get(0).unwrap_or_default()) => {
                    Verdict::Runs
                }
                Route::Here | Route::Importing { .. } | Route::Replicated { .. } => Verdict::Runs,
                _ => Verdict::AbortsTransaction,
            };
        }
        (Action::Exec, _) => {
            let queued = following.iter().take_while(|next| next.unit == op.unit);
            let commands = queued.map(|op| (op.entry, input.args(op)));
            slots::check_together(db, claim, commands.clone()).and_then(|()| {
                commands
                    .map(|(entry, _)| entry)
                    .try_for_each(|entry| check_lapse(lapse, entry))
            })
        }
        (_, Scope::Alone | Scope::Session) if !op.is_internal() => {
            slots::check(db, claim, op.entry, args).and_then(|()| check_lapse(lapse, op.entry))
        }
        _ => Ok(()),
    };
    outcome.map_or_else(Verdict::Redirected, |()| Verdict::Runs)
}

fn check_lapse(lapse: Option<Outage>, entry: &Entry) -> Result<(), Redirect> {
    match (lapse, slots::purpose(entry)) {
        (None, _) => Ok(()),
        (Some(outage), Purpose::Channel) if outage.allows_channels => Ok(()),
        (Some(outage), Purpose::Read) if outage.allows_reads => Ok(()),
        (Some(outage), _) if outage.allows_reads => Err(Redirect::DownForWrites(outage.reason)),
        (Some(outage), _) => Err(Redirect::Down(outage.reason)),
    }
}
