//! WAIT and WAITAOF.
//!
//! A wait takes a place in the journal after its own batch. What it waits for is all that precedes
//! that place, so it covers its client's writes on every shard at no cost to those writes.

use std::time::{Duration, Instant};

use tessera_protocol::Reply;
use tessera_shard::{ClientId, CommandError, Db};

use super::{Replication, State};
use crate::order::{Promise, Stored};

#[derive(Clone, Copy)]
pub(crate) enum Demand {
    Applied { replicas: usize },
    Synced { locally: bool, replicas: usize },
}

struct Wait {
    serial: u64,
    client: ClientId,
    demand: Demand,
    /// Absent until the journal has reached its place.
    target: Option<Stored>,
    deadline: Option<Instant>,
    promise: Promise,
}

#[derive(Default)]
pub(super) struct Waits {
    list: Vec<Wait>,
    last_serial: u64,
    /// How far the append-only file is synced. It counts only while that file is whole.
    synced: Stored,
    is_aof_whole: bool,
    /// Places with up to this many records have offsets of another history.
    outdated_records: u64,
    /// Where the last request for acknowledgements ends.
    asked: u64,
}

impl Waits {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.list.iter().filter_map(|wait| wait.deadline).min()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// The data has been replaced.
    pub(super) fn start_over(&mut self, replication: &'static Replication) {
        (self.outdated_records, self.asked) = (replication.order.journal.records(), 0);
        self.is_aof_whole = false;
    }
}

impl State {
    fn present(&self, replication: &'static Replication) -> Stored {
        Stored {
            records: replication.order.journal.records(),
            offset: self.history.written,
        }
    }

    /// Whether this server, and how many replicas, have what precedes the target.
    fn count(&self, demand: Demand, target: Option<Stored>) -> (bool, usize) {
        let Some(target) = target else {
            return (false, 0);
        };
        let replicas = self.replicas.iter().filter(|replica| {
            let reached = match demand {
                Demand::Applied { .. } => replica.acknowledged,
                Demand::Synced { .. } => replica.stored,
            };
            replica.is_online() && reached >= Some(target.offset)
        });
        let is_synced = self.waits.is_aof_whole && self.waits.synced.records >= target.records;
        (is_synced, replicas.count())
    }

    /// The journal has reached a wait's place.
    fn aim(&mut self, replication: &'static Replication, serial: u64) {
        let target = Some(self.present(replication));
        let Ok(at) = (self.waits.list).binary_search_by_key(&serial, |wait| wait.serial) else {
            return;
        };
        self.waits.list[at].target = target;
        let demand = self.waits.list[at].demand;
        if demand.is_met(self.count(demand, target)) {
            self.end_waits(|_| false);
        } else if self.handovers == 0 {
            self.ask_replicas(replication);
        }
    }

    /// Asks the replicas to acknowledge at once, unless that has been asked since the last write.
    pub(super) fn ask_replicas(&mut self, replication: &'static Replication) {
        if self.waits.asked <= self.history.written && !self.replicas.is_empty() {
            self.history.say(&["REPLCONF", "GETACK", "*"]);
            self.waits.asked = self.history.offset();
            self.spread(replication);
        }
    }

    /// Call it when replicas have come, gone or acknowledged.
    pub(super) fn review_acknowledgements(&mut self, replication: &'static Replication) {
        self.review_quorum(replication);
        self.end_waits(|_| false);
        replication.progress.notify_all();
    }

    /// Answers those that are met, and those that `is_over` picks.
    fn end_waits(&mut self, is_over: impl Fn(&Wait) -> bool) {
        let mut list = std::mem::take(&mut self.waits.list);
        let has_ended = |wait: &mut Wait| {
            let is_met = || wait.demand.is_met(self.count(wait.demand, wait.target));
            wait.target.is_some() && is_met() || is_over(wait)
        };
        for wait in list.extract_if(.., has_ended) {
            let counts = self.count(wait.demand, wait.target);
            wait.promise.keep(|reply| {
                wait.demand.answer(counts, reply);
                Ok(())
            });
        }
        self.waits.list = list;
    }

    pub(super) fn end_due_waits(&mut self, replication: &'static Replication, now: Instant) {
        self.end_waits(|wait| {
            wait.deadline.is_some_and(|deadline| deadline <= now)
                || replication.clients.get(wait.client).is_none()
        });
    }

    /// Ends the waits that `is_meant` picks with an error, and gives their clients.
    pub(super) fn refuse_waits(
        &mut self,
        error: &'static str,
        is_meant: impl Fn(ClientId) -> bool,
    ) -> Vec<ClientId> {
        let refused = self.waits.list.extract_if(.., |wait| is_meant(wait.client));
        let refuse = |wait: Wait| {
            (wait.promise).keep(|_| Err(CommandError::Message(error)));
            wait.client
        };
        refused.map(refuse).collect()
    }

    /// How much of the stream this server's append-only file has synced.
    pub(super) fn stored_offset(&self, replication: &'static Replication) -> Option<u64> {
        let synced = self.waits.synced;
        match self.waits.is_aof_whole {
            true if synced.records == replication.order.journal.records() => {
                Some(self.history.offset())
            }
            true if synced.records > self.waits.outdated_records => Some(synced.offset),
            _ => None,
        }
    }
}

impl Demand {
    fn is_met(self, (is_synced, count): (bool, usize)) -> bool {
        match self {
            Self::Applied { replicas } => count >= replicas,
            Self::Synced { locally, replicas } => count >= replicas && (is_synced || !locally),
        }
    }

    fn answer(self, (is_synced, count): (bool, usize), reply: &mut Reply) {
        if let Self::Synced { .. } = self {
            reply.array(2);
            reply.integer(is_synced.into());
        }
        reply.count(count);
    }
}

impl Replication {
    pub(crate) fn wait(
        &'static self,
        client: ClientId,
        demand: Demand,
        deadline: Option<Instant>,
        promise: Promise,
    ) {
        let mut state = self.state.lock();
        state.waits.last_serial += 1;
        let serial = state.waits.last_serial;
        state.waits.list.push(Wait {
            serial,
            client,
            demand,
            target: None,
            deadline,
            promise,
        });
        // The clock also clears away the waits of clients that have left.
        if (state.next_alarm).is_none_or(|alarm| deadline.is_some_and(|deadline| deadline < alarm))
        {
            self.alarm.notify_one();
        }
        drop(state);
        self.note(move |_| self.state.lock().aim(self, serial));
    }

    /// Has the replicas acknowledge all that has been published, and gives the offset after that.
    pub(crate) fn ask_for_acknowledgements(&'static self) -> u64 {
        let offset = self.note(move |_| {
            let state = &mut *self.state.lock();
            let offset = state.history.written;
            if state.handovers == 0 {
                state.ask_replicas(self);
            }
            offset
        });
        offset.recv().expect("every note runs")
    }

    /// Has the next request for acknowledgements go out, even if nothing was written since the last.
    pub(crate) fn forget_last_request(&self) {
        self.state.lock().waits.asked = 0;
    }

    /// Whether the append-only file is whole, and has synced so many of the journal's records.
    pub(crate) fn has_synced(&self, records: u64) -> bool {
        self.read(|state| state.waits.is_aof_whole && state.waits.synced.records >= records)
    }

    /// Tells whether `is_met` holds, at the latest after `timeout`.
    pub(crate) fn await_progress(
        &self,
        timeout: Duration,
        is_met: impl Fn(&State) -> bool,
    ) -> bool {
        let mut state = self.state.lock();
        (self.progress).wait_while_for(&mut state, |state| !is_met(state), timeout);
        is_met(&state)
    }

    /// Whether the stream has all that precedes a command, which holds or has surveyed every shard.
    fn is_current(&self, db: &mut Db) -> bool {
        self.order.journal.is_current() && db.context().effects.records.is_empty()
    }

    /// Whether the offset has yet to count some writes before a command.
    pub(crate) fn is_offset_behind(&self, db: &mut Db) -> bool {
        !self.is_current(db) && self.read(|state| state.history.is_active)
    }

    /// Gives the stream's offset, once it has all that precedes this place in the order.
    pub(crate) fn with_offset(&'static self, take: impl FnOnce(u64) + Send + 'static) {
        self.note(move |_| take(self.read(|state| state.history.offset())));
    }

    /// Answers a wait that may not block. `db` holds every shard.
    pub(crate) fn poll(&'static self, db: &mut Db, demand: Demand, reply: &mut Reply) {
        let is_current = self.is_current(db);
        let state = self.state.lock();
        let target = is_current.then(|| state.present(self));
        demand.answer(state.count(demand, target), reply);
    }

    /// Ends a client's wait with `error`, or else as its timeout does. Tells whether it was waiting.
    pub(crate) fn unblock(&'static self, client: ClientId, error: Option<&'static str>) -> bool {
        let state = &mut *self.state.lock();
        let was_waiting = state.waits.list.iter().any(|wait| wait.client == client);
        match error {
            Some(error) => drop(state.refuse_waits(error, |other| other == client)),
            None => state.end_waits(|wait| wait.client == client),
        }
        was_waiting
    }

    /// The writer of the append-only file reports its state.
    pub(super) fn note_stored(&'static self, synced: Stored, is_whole: bool) {
        let state = &mut *self.state.lock();
        (state.waits.synced, state.waits.is_aof_whole) = (synced, is_whole);
        state.end_waits(|_| false);
    }
}
