//! Saves one of the three etcd transactions for each slot of a tool that moves many in a row.
//!
//! Such a tool has the target import the next slot as soon as it has assigned the last, and then has
//! the same source migrate it. So the target does both at once, and the source finds nothing to write.

use std::time::{Duration, Instant};

use tessera_shard::{ClientId, Db};

use crate::cluster::{Change, Cluster, Id};

/// A person is slower than this.
const PROMPT: Duration = Duration::from_secs(1);

/// The last step that a client has asked of this target.
pub(super) enum Series {
    Assigned {
        client: ClientId,
        source: Id,
        at: Instant,
    },
    Opened(u16),
}

/// Gives the change that stands for a client's. `db` holds every shard.
pub(crate) fn hasten(
    cluster: &'static Cluster,
    db: &mut Db,
    client: ClientId,
    change: Change,
) -> Change {
    let Ok(view) = cluster.view() else {
        return change;
    };
    let series = &mut cluster.moves.ledger.lock().series;
    match (change, series.take()) {
        (
            Change::Import(slot, name),
            Some(Series::Assigned {
                client: last,
                source,
                at,
            }),
        ) if (last, source.as_ref()) == (client, &*name)
            && at.elapsed() < PROMPT
            && db.count_in_slot(slot) == 0 =>
        {
            *series = Some(Series::Opened(slot));
            Change::Open(slot, name)
        }
        // The tool may give up before it has told the source anything.
        (Change::Stabilize(slot), Some(Series::Opened(opened))) if slot == opened => {
            Change::Close(slot)
        }
        (change, _) => {
            if let Change::Assign { slot, owner, .. } = &change
                && **owner == *view.myself.id.as_ref()
                && let Some(&source) = view.myself.importing.get(slot)
            {
                let at = Instant::now();
                *series = Some(Series::Assigned { client, source, at });
            }
            change
        }
    }
}
