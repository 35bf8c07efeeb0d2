//! The snapshot of a full sync, as a task of the persistence thread.

use std::io::{self, Write};

use super::save::Contents;
use crate::order::Snapshot;
use crate::process::clock_millis;
use crate::replication::{Filter, Position};
use crate::server::Server;

/// Writes a snapshot, from whose instant on the journal feeds the stream. `cut` runs when the
/// journal gets there.
pub(crate) fn write_for_replicas(
    server: &Server,
    cut: impl FnOnce(&Server) -> Option<Position> + Send + 'static,
    filter: Filter,
    out: &mut impl Write,
) -> io::Result<()> {
    let (mut snapshot, position) = Snapshot::begin_noted(server, clock_millis(), true, cut);
    let mut contents = Contents::of(&mut snapshot);
    let position = (position.recv().ok().flatten())
        .ok_or_else(|| io::Error::other("this replica has no history to pass on"))?;
    let mut no_chunks = std::iter::empty();
    if filter != Filter::Everything {
        (contents.outline, contents.chunks) = (Default::default(), &mut no_chunks);
    }
    if filter == Filter::Nothing {
        contents.libraries.clear();
    }
    let outcome = contents.write(server, &position.fields(), out);
    let mut status = server.persistence.status.lock();
    (status.keys_done, status.keys_total) = (0, 0);
    outcome
}
