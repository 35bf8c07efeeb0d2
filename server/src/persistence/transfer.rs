//! The snapshot of a full sync, as a task of the persistence thread.

use std::io::{self, Write};

use tessera_shard::Dialect;

use super::Persistence;
use super::position::Position;
use super::save::Contents;
use crate::client::SnapshotFilter;
use crate::host::process::clock_millis;
use crate::order::Snapshot;

/// Writes a snapshot, from whose instant on the journal feeds the stream. `cut` runs when the
/// journal gets there.
pub(crate) fn write_for_replicas(
    persistence: &'static Persistence,
    cut: impl FnOnce() -> Option<Position> + Send + 'static,
    (filter, dialect): (SnapshotFilter, Dialect),
    out: &mut impl Write,
) -> io::Result<()> {
    let (mut snapshot, position) =
        Snapshot::begin_noted(persistence.order, clock_millis(), dialect, true, cut);
    let mut contents = Contents::of(&mut snapshot);
    let position = (position.recv().ok().flatten())
        .ok_or_else(|| io::Error::other("this replica has no history to pass on"))?;
    let mut no_chunks = std::iter::empty();
    if filter != SnapshotFilter::Everything {
        (contents.outline, contents.chunks) = (Default::default(), &mut no_chunks);
    }
    if filter == SnapshotFilter::Nothing {
        contents.libraries.clear();
    }
    let outcome = contents.write(persistence, &position.fields(), out);
    let mut status = persistence.status.lock();
    (status.keys_done, status.keys_total) = (0, 0);
    outcome
}
