//! A core sends off its batch, and sees to it that the shards run.

use tessera_shard::ShardSet;

use super::batch::Batch;
use super::connection::ALWAYS_ALLOWED_OUTPUT;
use super::part::{Terms, recycle};
use super::{Core, Sockets};

/// Without a hard output limit, the bytes that a shard builds for one client's slice. A short request
/// can name a large value any number of times, and most commands copy it each time.
const MAX_REPLIES_AT_ONCE: usize = 4 << 30;
/// Up to this many ops are run for a sleeping core, since that is quicker than waking it.
const MAX_OPS_FOR_SLEEPER: usize = 256;
const MAX_SPARE_BATCHES: usize = 8;

impl Core<'_> {
    #[inline]
    pub(super) fn publish_if_full(&mut self) {
        if self.batch.is_full() {
            self.publish();
        }
    }

    pub(super) fn publish(&mut self) {
        let Self { server, number, .. } = *self;
        let is_empty = self.batch.slices.is_empty();
        if is_empty && !self.upkeep.is_due() {
            return;
        }
        let lapse = self.review_tenure();
        let next = self
            .spare_batches
            .pop()
            .unwrap_or_else(|| Batch::new(server.shards()));
        let mut batch = std::mem::replace(&mut self.batch, next);
        let conditions = server.gate.conditions();
        self.upkeep.join(&mut batch, number, conditions);
        batch.swap_input();
        let routed_at = server.sequencer.route(&mut batch, number);
        let terms = Terms {
            is_paused: server.is_paused(),
            lapse,
            memory_limit: self.config.memory_limit(conditions),
            ..self.terms()
        };
        self.send_off(&mut batch, routed_at, terms);
        if is_empty
            || batch
                .slices
                .iter()
                .any(|slice| slice.needs == Default::default())
        {
            self.unattended.push(terms.batch);
        }
        self.in_flight.insert(batch);
        recycle(&mut self.spans);
    }

    /// For the next batch to go into `in_flight`.
    #[inline]
    pub(super) fn terms(&self) -> Terms {
        let is_monitored = self.server.diagnosis.monitors.exist();
        Terms {
            origin: self.number,
            batch: self.in_flight.vacant_key(),
            is_monitored,
            announces: is_monitored || !self.config.keyspace.notify_keyspace_events.is_empty(),
            micros: self.micros,
            evicts_on_replica: !self.config.replication.ignore_maxmemory,
            output_limit: match self.config.client_output_buffer_limit.normal.hard {
                0 => MAX_REPLIES_AT_ONCE,
                hard => hard.max(ALWAYS_ALLOWED_OUTPUT),
            },
            ..Terms::default()
        }
    }

    #[inline]
    pub(super) fn send_off(&mut self, batch: &mut Batch, routed_at: u64, terms: Terms) {
        let (server, mut heavy) = (self.server, ShardSet::EMPTY);
        for shard in
            (0..server.shards()).filter(|shard| batch.parts.load(*shard) > MAX_OPS_FOR_SLEEPER)
        {
            heavy |= ShardSet::only(shard);
        }
        self.due |= server.sequencer.publish(batch, routed_at, terms, server);
        heavy.iter().for_each(|shard| server.stations[shard].wake());
    }

    /// Runs a batch that has become full, while it is still in the cache. The driver calls this
    /// after `received`.
    #[inline]
    pub(crate) fn run_due(&mut self, sockets: &mut impl Sockets) {
        if !self.due.is_empty() {
            self.run_shards(sockets);
        }
    }

    /// Runs those of the due shards that no other core will notice.
    pub(super) fn run_shards(&mut self, sockets: &mut impl Sockets) {
        let server = self.server;
        // A few runs for each shard finish this core's own batch; the bound keeps the turn short.
        let mut runs = if self.is_in_script {
            0
        } else {
            server.shards() * 3
        };
        while let Some(shard) = self.due.pop_from(self.number) {
            let station = &server.stations[shard];
            if runs > 0 && (shard == self.number || station.is_asleep()) {
                let returned = station.run(server, &mut || self.take_turn_in_script(sockets));
                self.due |= returned;
                runs -= 1;
            } else {
                station.wake();
            }
        }
    }

    #[cold]
    fn take_turn_in_script(&mut self, sockets: &mut impl Sockets) {
        self.is_in_script = true;
        sockets.poll(self);
        self.end_turn(sockets);
        self.is_in_script = false;
    }

    pub(super) fn retire(&mut self, mut batch: Box<Batch>) {
        if let Some(stretch) = batch.stretch.take() {
            stretch
                .home
                .send(batch)
                .expect("the link waits for its batches");
        } else if self.spare_batches.len() < MAX_SPARE_BATCHES {
            batch.clear();
            self.spare_batches.push(batch);
        }
    }
}
