//! A core's part in replication: it publishes the primary's batches, refuses writes that a change of
//! role has overtaken, and sends the stream to the replicas among its connections.

use tessera_shard::Flags;

use super::batch::{Batch, Step};
use super::connection::Life;
use super::part::{Op, Terms};
use super::{Core, News, Slot, Sockets};
use crate::allocator;
use crate::commands::{Action, internal};
use crate::replication::Progress;
use crate::server::Server;
use crate::stats::Counter;

impl Server {
    /// What one thread frees stays in the heap of the thread that allocated it. This has every core
    /// give that up, so that a load can use it, and waits for them.
    pub(crate) fn collect_heaps(&self) {
        let (done, all_done) = crossbeam_channel::bounded(0);
        for (station, done) in self
            .stations
            .iter()
            .zip(std::iter::repeat_n(done, self.shards()))
        {
            station.tell(News::Collect(done));
        }
        all_done.iter().for_each(drop);
        allocator::collect(true);
    }
}

impl Core<'_> {
    #[cold]
    pub(super) fn publish_stream(&mut self, sockets: &mut impl Sockets) {
        while let Some(mut batch) = self.stream.pop_front() {
            let stretch = batch.stretch.as_ref().expect("it is the stream's");
            let routed_at = stretch.routed_at;
            self.tally.add(Counter::Commands, stretch.commands);
            let terms = Terms {
                is_stream: true,
                output_limit: usize::MAX,
                ..self.terms()
            };
            self.send_off(&mut batch, routed_at, terms);
            self.unattended.push(self.in_flight.insert(batch));
        }
        self.run_due(sockets);
    }

    /// Gives a replica's connection its next bytes, once it has sent all others.
    #[cold]
    pub(super) fn feed_replica(&mut self, slot: Slot, sockets: &mut impl Sockets) {
        let (server, connection) = (self.server, &mut self.connections[slot]);
        let client = connection.client.id;
        if connection.is_fed && !connection.output.is_empty() && connection.life < Life::Dead {
            tracing::warn!("Closed replica {client}, since a reply would spoil its stream");
            return connection.advance_to(Life::Dead);
        }
        // The replies to what it sent before its request come first.
        let is_early = !connection.is_fed && connection.is_in_flight;
        if connection.unsent() > 0 || connection.life != Life::Open || is_early {
            return;
        }
        connection.is_fed = true;
        let output = self.output(slot);
        let (progress, len) = (server.replication.pull(client, output), output.len());
        self.tally.add(Counter::ReplicationOutputBytes, len);
        match progress {
            Progress::More => sockets.hurry(),
            Progress::Waiting => {}
            Progress::Finished => self.connections[slot].advance_to(Life::Closing),
        }
    }
}

impl Batch {
    /// Turns the writes into READONLY errors, and tells whether there were any. The batch must then
    /// be routed again. Scripts check for themselves.
    #[inline(never)]
    pub(super) fn refuse_writes(&mut self) -> bool {
        let writes = |op: &Op| op.entry.command.flags.contains(Flags::WRITE);
        let mut has_changed = false;
        for step in &mut self.steps {
            match step {
                Step::Command { op, .. } if writes(op) => op.entry = &internal::REFUSE_WRITE,
                Step::Transaction { ops, .. } if self.queued[ops.clone()].iter().any(writes) => {
                    // The checks of watched keys stay, since they end the watches. They come last,
                    // so that none can skip the error.
                    let queued = &mut self.queued[ops.clone()];
                    let is_exec = |op: &Op| matches!(op.entry.command.handler, Action::Exec);
                    let exec = queued.iter().position(is_exec).expect("it has its EXEC");
                    queued[exec].entry = &internal::REFUSE_TRANSACTION;
                    queued.swap(0, exec);
                    ops.end = ops.start + exec + 1;
                }
                _ => continue,
            }
            has_changed = true;
        }
        has_changed
    }
}
