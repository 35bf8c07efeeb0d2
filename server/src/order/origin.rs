//! A core's end of the order: the batch that it is building, and those that are under way.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;
use tessera_shard::{Asker, Millis, Outage, Readers, ShardSet};

use super::Order;
use super::background::Schedule;
use super::batch::{Batch, ConnectionId, PartSet, RENDEZVOUS};
use super::links::Leases;
use super::part::{BatchContext, MAX_LAG_MICROS, Part};
use super::record::Journaling;
use super::reply_sizes::ReplySizes;
use crate::config::Config;
use crate::diagnosis::Meter;
use crate::diagnosis::clock::{self, Ticks};

/// As in Redis, no output limit applies below this much, so a tiny limit cannot shut out its own remedy.
pub(crate) const ALWAYS_ALLOWED_OUTPUT: usize = 16 * 1024;
/// Without a hard output limit, the bytes that a shard builds for one client's slice. A short request
/// can name a large value any number of times, and most commands copy it each time.
const MAX_REPLIES_AT_ONCE: usize = 4 << 30;
/// Up to this many ops are run for a sleeping core, since that is quicker than waking it.
const MAX_OPS_FOR_SLEEPER: usize = 256;
const MAX_SPARE_BATCHES: usize = 8;
/// The most that a busy core's spare batches keep from one trim to the next.
const MAX_SPARE_BATCH_BYTES: usize = 2 << 20;

pub(crate) struct Origin {
    order: &'static Order,
    number: usize,
    pub(crate) batch: Box<Batch>,
    /// The primary's batches that have yet to be published.
    pub(crate) replicated: VecDeque<Box<Batch>>,
    pub(crate) in_flight: Slab<Box<Batch>>,
    /// Batches in flight that may have slices to deliver.
    unattended: VecDeque<usize>,
    parts_away: usize,
    /// Of those, the ones at a rendezvous.
    rendezvous_away: usize,
    /// In this turn it has published a batch, or a part has returned.
    pub(crate) has_progressed: bool,
    #[expect(clippy::vec_box, reason = "a batch moves by its box")]
    spare: Vec<Box<Batch>>,
    /// Shards that it has given work and has yet to run or wake.
    pub(crate) due: ShardSet,
    /// It has given the notifier something that may have come back to its own mailbox.
    has_notified: bool,
    /// It has given the append-only file something since it last woke the writer.
    has_journaled: bool,
    /// When the time of the core's turn may be too far behind, by the cycle counter.
    stale_at: Ticks,
    leases: Leases,
    schedule: Schedule,
    reply_sizes: ReplySizes,
}

/// How far a batch in flight has come.
#[derive(Clone, Copy)]
pub(crate) struct BatchProgress {
    returned: PartSet,
    /// It waits for the append-only file.
    is_held: bool,
    awaits_notifier: bool,
    /// The caller retires it after delivering its slices.
    pub(crate) is_complete: bool,
}

impl Origin {
    pub(crate) fn new(order: &'static Order, number: usize) -> Self {
        Self {
            order,
            number,
            batch: Batch::new(order.shards()),
            reply_sizes: ReplySizes::default(),
            replicated: VecDeque::new(),
            in_flight: Slab::new(),
            unattended: VecDeque::new(),
            parts_away: 0,
            rendezvous_away: 0,
            has_progressed: false,
            spare: Vec::new(),
            due: ShardSet::EMPTY,
            has_notified: false,
            has_journaled: false,
            stale_at: 0,
            leases: Leases::default(),
            schedule: Schedule::default(),
        }
    }

    /// The core has just read the clock.
    #[inline]
    pub(crate) fn begin_turn(&mut self) {
        self.has_progressed = false;
        self.stale_at = clock::now().saturating_add(clock::fewest_ticks_in(MAX_LAG_MICROS));
    }

    /// Whether `publish` has anything to do.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.batch.slices.is_empty() || self.schedule.is_due()
    }

    /// `lapse` is present if the node's tenure in a cluster has run out.
    #[inline]
    pub(crate) fn publish(&mut self, config: &Config, micros: i64, lapse: Option<Outage>) {
        let (order, is_empty) = (self.order, self.batch.slices.is_empty());
        let next = (self.spare.pop()).unwrap_or_else(|| Batch::new(order.shards()));
        let mut batch = std::mem::replace(&mut self.batch, next);
        let conditions = order.below.gate.conditions();
        self.schedule.join(&mut batch, self.number, conditions);
        batch.swap_input();
        batch.key = self.in_flight.vacant_key();
        let scripted = &order.notifier.scripted_batches;
        if batch.calls_scripts() {
            scripted.fetch_add(1, Relaxed);
        }
        batch.follows_script = order.shards() > 1 && scripted.load(Relaxed) > 0;
        let memory_limit = config.memory_limit(conditions.is_replica());
        // A slice that waits for a script can get BUSY only if none of it has run ahead.
        batch.must_be_late |= batch.follows_script || order.budget.is_tight(memory_limit);
        order.sequencer.route(&mut batch, self.number);
        self.reply_sizes.make_room(&mut batch);
        let context = BatchContext {
            is_paused: order.below.gate.is_paused(),
            lapse,
            memory_limit,
            ..self.context(config, micros)
        };
        self.send_off(&mut batch, context);
        if is_empty || batch.slices.iter().any(|slice| !slice.needs_shards()) {
            self.unattended.push_back(context.key);
        }
        self.in_flight.insert(batch);
    }

    /// Publishes the primary's batches, and tells how many commands they have.
    #[cold]
    pub(crate) fn publish_replicated(&mut self, config: &Config, micros: i64) -> usize {
        let mut commands = 0;
        while let Some(mut batch) = self.replicated.pop_front() {
            commands += batch.replicated.as_ref().map_or(0, |it| it.commands);
            let context = BatchContext {
                is_replicated: true,
                stale_at: Ticks::MAX,
                output_limit: usize::MAX,
                ..self.context(config, micros)
            };
            self.send_off(&mut batch, context);
            self.unattended.push_back(self.in_flight.insert(batch));
        }
        commands
    }

    /// For the next batch to go into `in_flight`.
    #[inline]
    fn context(&self, config: &Config, micros: i64) -> BatchContext {
        let is_monitored = self.order.below.diagnosis.monitors.exist();
        BatchContext {
            origin: self.number,
            key: self.in_flight.vacant_key(),
            is_monitored,
            stale_at: self.stale_at,
            micros,
            evicts_on_replica: !config.replication.ignore_maxmemory,
            output_limit: match config.client_output_buffer_limit.normal.hard {
                0 => MAX_REPLIES_AT_ONCE,
                hard => hard.max(ALWAYS_ALLOWED_OUTPUT),
            },
            message_limit: match config.client_output_buffer_limit.pubsub.hard {
                0 => 0,
                hard => hard.max(ALWAYS_ALLOWED_OUTPUT),
            },
            ..BatchContext::default()
        }
    }

    #[inline]
    fn send_off(&mut self, batch: &mut Batch, context: BatchContext) {
        let (order, mut heavy) = (self.order, ShardSet::EMPTY);
        let active = 0..order.below.clients.active.count();
        for shard in active.filter(|shard| batch.parts.load(*shard) > MAX_OPS_FOR_SLEEPER) {
            heavy |= ShardSet::only(shard);
        }
        self.due |= order.sequencer.publish(batch, context, order);
        self.parts_away += batch.sent.shards.len() + usize::from(batch.sent.rendezvous);
        self.rendezvous_away += usize::from(batch.sent.rendezvous);
        self.has_progressed = true;
        heavy.iter().for_each(|shard| order.mailboxes[shard].wake());
    }

    /// Whether its batch should be published before it takes more.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.batch.is_full() || self.reply_sizes.fill(&self.batch, self.order.shards())
    }

    #[inline]
    pub(crate) fn has_parts_away(&self) -> bool {
        self.parts_away > 0
    }

    #[inline]
    pub(crate) fn awaits_rendezvous(&self) -> bool {
        self.rendezvous_away > 0
    }

    /// The shards that have yet to run a part of its batches, or to come to a rendezvous.
    pub(crate) fn awaited_shards(&self) -> ShardSet {
        let mut shards = ShardSet::EMPTY;
        for (_, batch) in &self.in_flight {
            shards |= ShardSet(batch.sent.shards.0 & !batch.returned.shards.0);
            if batch.sent.rendezvous && !batch.returned.rendezvous {
                shards |= batch.meeting;
            }
        }
        shards
    }

    #[inline]
    pub(crate) fn part_returned(&mut self, part: Box<Part>) {
        self.schedule.part_returned(&part);
        self.reply_sizes.note(&part);
        if part.has_travelled {
            part.fetch_results();
        }
        let key = part.context.key;
        let batch = &mut self.in_flight[key];
        batch.returned.insert(part.number);
        self.rendezvous_away -= usize::from(part.number == RENDEZVOUS);
        batch.parts.put_back(part);
        (self.parts_away, self.has_progressed) = (self.parts_away - 1, true);
        if !std::mem::replace(&mut batch.is_unattended, true) {
            self.unattended.push_back(key);
        }
    }

    pub(crate) fn answered(&mut self, asker: Asker, meter: Meter) {
        let batch = &mut self.in_flight[asker.batch];
        batch.answer(asker.number, meter);
        self.has_progressed = true;
        if !std::mem::replace(&mut batch.is_unattended, true) {
            self.unattended.push_back(asker.batch);
        }
    }

    pub(crate) fn journaled(&mut self, key: usize) {
        self.in_flight[key].journaling = Journaling::Done;
    }

    pub(crate) fn unstored(&mut self, key: usize) {
        self.in_flight[key].is_unstored = true;
    }

    /// The parcel of a batch with listeners has come. Tells whether the batch waits for the
    /// append-only file.
    pub(crate) fn notified(&mut self, key: usize) -> bool {
        let batch = &mut self.in_flight[key];
        batch.awaits_notifier = false;
        batch.journaling == Journaling::Submitted
    }

    #[inline]
    pub(crate) fn take_has_notified(&mut self) -> bool {
        std::mem::take(&mut self.has_notified)
    }

    /// A batch that has got parts back, or has slices that need none.
    #[inline]
    pub(crate) fn next_unattended(&mut self) -> Option<usize> {
        let mut keys = std::iter::from_fn(|| self.unattended.pop_front());
        let key = keys.find(|key| self.in_flight.contains(*key))?;
        self.in_flight[key].is_unattended = false;
        Some(key)
    }

    /// Hands a batch whose parts are all back to the journal and the notifier. Gives `None` if no slice
    /// may be delivered yet.
    #[inline]
    pub(crate) fn advance(&mut self, key: usize) -> Option<BatchProgress> {
        let batch = &mut self.in_flight[key];
        let are_all_back = batch.returned == batch.sent;
        if are_all_back && batch.unanswered > 0 && batch.shared.latch.is_withdrawing() {
            batch.abandon_skipped_inquiries();
        }
        match batch.journaling {
            Journaling::Ticket(ticket, readers) if are_all_back => {
                batch.submit_to_journal(self.order, (self.number, key), ticket, readers);
                self.has_journaled |= batch.journaling == Journaling::Submitted;
            }
            Journaling::Ticket(_, readers) if readers.contains(Readers::FILE) => return None,
            _ => {}
        }
        let is_held = batch.journaling == Journaling::Submitted;
        // Nobody learns of a write before it is stored, unless it cannot be.
        if are_all_back
            && let Some(ticket) = batch.ticket
            && (!is_held || batch.is_unstored || !batch.has_pushes())
        {
            (batch.ticket, batch.is_unstored) = (None, batch.is_unstored && is_held);
            self.has_notified = true;
            (self.order.notifier).submit_batch(ticket, batch, (self.number, key), self.order);
        }
        let has_landed = are_all_back && !is_held && !batch.awaits_notifier;
        if has_landed {
            (batch
                .parts
                .at_home()
                .filter(|part| !part.pushes.list.is_empty()))
            .for_each(|part| self.order.wake_waiters(&mut part.pushes));
        }
        Some(BatchProgress {
            returned: batch.returned,
            is_held,
            awaits_notifier: batch.awaits_notifier,
            is_complete: has_landed && batch.unanswered == 0,
        })
    }

    /// The connection of a slice whose replies may now be delivered, once.
    #[inline]
    pub(crate) fn take_finished(
        &mut self,
        key: usize,
        slice: usize,
        progress: BatchProgress,
    ) -> Option<ConnectionId> {
        let slice = &mut self.in_flight[key].slices[slice];
        let is_ready = progress.returned.contains(slice.needs)
            && slice.unanswered == 0
            && !(progress.is_held && slice.awaits_file)
            && !(progress.awaits_notifier && slice.listens);
        slice.connection.take_if(|_| is_ready)
    }

    #[inline]
    pub(crate) fn retire(&mut self, key: usize) {
        let mut batch = self.in_flight.remove(key);
        (batch.announcement, batch.warnings) = (None, None);
        if batch.calls_scripts() {
            self.order.notifier.scripted_batches.fetch_sub(1, Relaxed);
        }
        if let Some(replicated) = batch.replicated.take() {
            (replicated.home.send(batch)).expect("the link waits for its batches");
        } else if self.spare.len() < MAX_SPARE_BATCHES {
            batch.clear();
            self.spare.push(batch);
        }
    }

    /// Tells whether the append-only file's writer has to be woken, once.
    #[inline]
    pub(crate) fn take_has_journaled(&mut self) -> bool {
        std::mem::take(&mut self.has_journaled)
    }

    /// Links a slot for a waiter, until `unlink`.
    pub(crate) fn link(&mut self, slot: u16) {
        self.leases.acquire(&self.order.sequencer, slot);
    }

    pub(crate) fn unlink(&mut self, slot: u16, now: Millis) {
        self.leases.release(slot, now);
    }

    /// The core's clock has gone back to `micros`.
    pub(crate) fn follow_clock(&self, micros: i64) {
        self.order.sequencer.follow_clock(micros);
    }

    pub(crate) fn gate_opened(&mut self) {
        self.schedule.is_held = false;
    }

    /// For each tick of `hz`.
    pub(crate) fn tick(&mut self, config: &Config, now: Millis) {
        let order = self.order;
        self.leases.end_unused(&order.sequencer, now);
        let limit = config.memory_limit(order.below.gate.conditions().is_replica());
        self.schedule
            .tick(self.number == 0 && order.budget.review(limit));
        // A shard that gets no periodic step is not therefore stuck.
        if self.schedule.is_held && !order.mailboxes[self.number].is_running() {
            order.below.diagnosis.shards[self.number].beat(clock::now());
        }
        if self.number == 0 {
            order.budget.peak();
        }
    }

    /// Frees the batches that it need not keep, and returns the bytes that it keeps.
    pub(crate) fn trim_spares(&mut self, is_quiet: bool) -> usize {
        if is_quiet {
            self.spare = Vec::new();
            if self.batch.steps.is_empty() {
                self.batch = Batch::new(self.order.shards());
            }
        }
        let mut kept = 0;
        self.spare.retain_mut(|batch| {
            let total = kept + batch.memory();
            let fits = total <= MAX_SPARE_BATCH_BYTES;
            if fits {
                kept = total;
            }
            fits
        });
        kept
    }
}
