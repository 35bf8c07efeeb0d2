//! Gives batches their one order, by giving each its places in all its inboxes under one lock.

use std::sync::Arc;

use parking_lot::Mutex;
use tessera_shard::{MAX_SHARDS, Readers, ShardSet};

use super::batch::{Batch, RENDEZVOUS};
use super::budget::{Demand, Room};
use super::journal::{Note, Submission};
use super::links::{LeaseCounts, Links};
use super::mailbox::{Job, ShardMessage};
use super::part::BatchContext;
use super::places::Places;
use super::record::Journaling;
use super::rendezvous::Rendezvous;
use super::{Order, probe};
use crate::client::Conditions;
use crate::script::Announcement;

/// If the clock goes back by less than this many microseconds, time stands still until it catches up.
const CLOCK_STEP: i64 = 1_000_000;

struct State {
    /// How many batches there have been.
    batches: u64,
    /// The notifier's next ticket.
    ticket: u64,
    /// The latest time that any batch has had, in microseconds. Only `follow_clock` lowers it.
    micros: i64,
    lease_counts: LeaseCounts,
    mode: JournalMode,
    journal_ticket: u64,
    places: Places,
}

/// Where batches' effects go, and where the replication stream comes from.
#[derive(Default)]
pub(crate) struct JournalMode {
    is_appending: bool,
    pub(crate) is_streaming: bool,
    /// On a replica, the number of the link whose batches make the stream.
    pub(crate) link: Option<u64>,
    /// How many are open. They get what replicas would.
    pub(super) taps: usize,
}

impl JournalMode {
    #[inline]
    fn readers(&self) -> Readers {
        let mut readers = Readers::empty();
        readers.set(Readers::FILE, self.is_appending);
        let is_read = self.is_streaming || self.taps > 0;
        readers.set(Readers::REPLICAS, is_read && self.link.is_none());
        readers
    }
}

type Change<'a> = &'a dyn Fn(&mut JournalMode);

/// Something that has a place between two batches.
#[derive(Default)]
pub(crate) struct Mark<'a> {
    /// For every shard.
    pub(crate) job: Option<&'a dyn Fn() -> Job>,
    /// Cuts the journal for the append-only file, and tells whether that is on afterwards.
    pub(crate) cut: Option<bool>,
    pub(crate) change: Option<Change<'a>>,
    pub(super) note: Option<Note>,
    /// It may have pushes, and so needs a ticket while there are listeners.
    pub(super) has_pushes: bool,
}

impl State {
    fn take_ticket(&mut self) -> u64 {
        self.ticket += 1;
        self.ticket - 1
    }

    fn take_journal_ticket(&mut self) -> u64 {
        self.journal_ticket += 1;
        self.journal_ticket - 1
    }
}

pub(crate) struct Sequencer {
    state: Mutex<State>,
    links: Links,
    shards: usize,
}

impl Sequencer {
    pub(crate) fn new(shards: usize) -> Self {
        let lease_counts = LeaseCounts([0; MAX_SHARDS]);
        let state = Mutex::new(State {
            batches: 0,
            ticket: 0,
            micros: 0,
            lease_counts,
            mode: JournalMode::default(),
            journal_ticket: 0,
            places: Places([0; MAX_SHARDS]),
        });
        Self {
            state,
            links: Links::new(),
            shards,
        }
    }

    pub(super) fn change_links(&self, change: fn(&Links, &mut LeaseCounts, u16, usize), slot: u16) {
        change(
            &self.links,
            &mut self.state.lock().lease_counts,
            slot,
            self.shards,
        );
    }

    /// A core has seen the clock go back to `micros`. Waiting out a large step would keep new keys
    /// from expiring, and new waits from timing out, for as long.
    #[cold]
    pub(crate) fn follow_clock(&self, micros: i64) {
        let mut state = self.state.lock();
        if state.micros - micros >= CLOCK_STEP {
            state.micros = micros;
        }
    }

    /// Returns the mark's ticket with the notifier, if it has taken one.
    pub(super) fn mark(&self, order: &Order, mark: Mark) -> Option<u64> {
        let Mark {
            job,
            cut,
            change,
            note,
            has_pushes,
        } = mark;
        let mut state = self.state.lock();
        let placed = job.map(|job| (job, state.places.take(ShardSet::first_n(self.shards))));
        state.mode.is_appending = cut.unwrap_or(state.mode.is_appending);
        change.inspect(|change| change(&mut state.mode));
        let is_cut = cut.is_some();
        let ticket = (is_cut || note.is_some()).then(|| state.take_journal_ticket());
        let notifier_ticket =
            (has_pushes && order.notifier.has_listeners()).then(|| state.take_ticket());
        drop(state);
        if let Some((job, places)) = placed {
            places.send_to_all(order.mailboxes, job);
        }
        if let Some(ticket) = ticket {
            (order.journal).submit(ticket, Submission::Mark { is_cut, note }, order);
            order.journal.wake_writer();
        }
        notifier_ticket
    }

    /// Precedes the place of whatever may change the libraries of functions.
    pub(super) fn announce_libraries(&self, order: &Order) -> Announcement {
        let announcement = order.below.scripts.changes.announce();
        self.links.outdate_routes();
        announcement
    }

    pub(super) fn route(&self, batch: &mut Batch, origin: usize) {
        batch.routed_at = self.links.version();
        batch.route(&self.links, origin, self.shards);
    }

    /// Sends a routed batch's parts on their way, and returns the shards that now have work. The
    /// caller sees to it that they run.
    pub(crate) fn publish(
        &self,
        batch: &mut Batch,
        mut context: BatchContext,
        order: &Order,
    ) -> ShardSet {
        batch.awaits_notifier = batch.slices.iter().any(|slice| slice.listens);
        if !(context.is_replicated
            || batch.awaits_notifier
            || batch.parts.at_home().any(|part| part.is_needed()))
        {
            probe::published(batch, context.origin, context.micros);
            return ShardSet::EMPTY;
        }
        if batch.changes_libraries() {
            batch.announcement = Some(self.announce_libraries(order));
        }
        let (budget, limit) = (&order.budget, context.memory_limit);
        let estimate = |batch: &mut Batch| match limit {
            0 => Demand::default(),
            _ => budget.estimate(batch),
        };
        let (mut busy, mut demand) = (self.destinations(batch), estimate(batch));
        probe::meanwhile();
        let mut state = self.state.lock();
        #[cfg(feature = "scaling")]
        let hold = probe::stopwatch::Hold::begin();
        match &batch.replicated {
            Some(replicated) if state.mode.link != Some(replicated.link) => return ShardSet::EMPTY,
            Some(_) => {}
            // A change of role sets these before its mark, so no write can follow that.
            None => context.conditions = order.below.gate.conditions(),
        }
        let is_changed =
            context.conditions.contains(Conditions::READ_ONLY) && batch.refuse_writes();
        let routed_at = batch.routed_at;
        let mut reroute = |batch: &mut Batch| {
            self.route(batch, context.origin);
            busy = self.destinations(batch);
            estimate(batch)
        };
        if is_changed || self.links.version() != routed_at {
            demand = reroute(batch);
        }
        let micros = state.micros.max(context.micros);
        if batch.has_partner_uses && order.partners.review(batch, micros, order) {
            demand = reroute(batch);
        }
        if limit > 0 {
            context.room = budget.room_for(demand, limit);
            batch.is_contested =
                context.room == Room::Contested && demand.may_grow && self.shards > 1;
            batch.must_be_late |= context.room != Room::Reserved;
            if batch.is_contested || batch.is_in_order && batch.must_be_late {
                demand = reroute(batch);
            }
            budget.reserve(demand);
        }
        context.is_in_order = batch.is_in_order;
        context.has_listeners = batch.awaits_notifier || order.notifier.has_listeners();
        batch.ticket = context.has_listeners.then(|| state.take_ticket());
        context.readers = state.mode.readers();
        if !context.readers.is_empty() || context.is_replicated {
            context.ticket = state.take_journal_ticket();
            batch.journaling = Journaling::Ticket(context.ticket, context.readers);
        }
        (state.micros, context.micros) = (micros, micros);
        state.batches += 1;
        context.number = state.batches;
        probe::published(batch, context.origin, context.micros);
        let places = state.places.take(busy);
        #[cfg(feature = "scaling")]
        drop(hold);
        drop(state);
        let meeting = batch.meeting;
        let mut send_off = |number| {
            let mut part = batch.parts.take_needed(number)?;
            (part.context, part.input) = (context, Some(batch.shared.clone()));
            batch.sent.insert(number);
            Some(part)
        };
        let rendezvous = send_off(RENDEZVOUS).map(|part| {
            let has_sessions = !part.sessions.is_empty();
            let rendezvous = Arc::new(Rendezvous::new(meeting, part));
            batch.carrier = has_sessions.then(|| rendezvous.clone());
            rendezvous
        });
        for shard in busy.iter() {
            if shard < 2 {
                probe::meanwhile();
            }
            let rendezvous = rendezvous
                .as_ref()
                .filter(|_| meeting.contains(ShardSet::only(shard)));
            let (part, rendezvous) = (send_off(shard), rendezvous.cloned());
            let job = Job::Visit { part, rendezvous };
            order.mailboxes[shard].assign(ShardMessage::Placed(places.0[shard], job));
        }
        busy
    }

    /// The shards that a routed batch has work for.
    #[inline]
    fn destinations(&self, batch: &Batch) -> ShardSet {
        let mut shards = ShardSet::EMPTY;
        if batch.parts.is_needed(RENDEZVOUS) {
            shards = batch.meeting;
        }
        for shard in (0..self.shards).filter(|shard| batch.parts.is_needed(*shard)) {
            shards |= ShardSet::only(shard);
        }
        shards
    }
}
