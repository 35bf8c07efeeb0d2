//! A consumer group: how far it has read, and how entries pass between its consumers.

use super::{ConsumerId, Delivery, Id, Log, Pending, StreamEntry};
use crate::Millis;

#[derive(Clone)]
pub(crate) struct ConsumerGroup {
    pub(crate) last_delivered: Id,
    /// How many entries had been added up to `last_delivered`, if that is known.
    pub(crate) entries_read: Option<u64>,
    pub(crate) pending: Pending,
}

impl ConsumerGroup {
    /// How many entries it has yet to read, unless deletions have made that unknown.
    pub(crate) fn lag(&self, log: &Log) -> Option<u64> {
        if log.entries_added() == 0 || log.len() == 0 {
            return Some(0);
        }
        if self.last_delivered.max(log.max_deleted_id()) < log.first_id() {
            return Some(log.len() as u64);
        }
        let read = (self.entries_read)
            .filter(|_| !log.has_gaps_from(self.last_delivered))
            .or_else(|| log.added_up_to(self.last_delivered))?;
        Some(log.entries_added().wrapping_sub(read))
    }

    #[inline]
    fn advance(&mut self, id: Id, log: &Log) {
        let from = std::mem::replace(&mut self.last_delivered, id);
        self.entries_read = match self.entries_read {
            Some(read) if from >= log.first_id() && !log.has_gaps_from(from) => {
                Some(read.wrapping_add(1))
            }
            _ => log.added_up_to(id),
        };
    }
}

/// When the readers that wait for entries to become idle should look again.
///
/// It serves a whole stream, so it may ring early for some of them. Ringing clears it, and each
/// reader that goes on waiting sets it anew.
#[derive(Clone, Copy, Default)]
pub(super) struct Alarm {
    /// The shortest idle time that a reader waits for.
    min_idle: Option<Millis>,
    pub(super) due: Option<Millis>,
}

impl Alarm {
    #[inline]
    fn cover(&mut self, delivery: Delivery, now: Millis) {
        if let Some(min_idle) = self.min_idle {
            let due = delivery.time.saturating_add(min_idle).max(now);
            self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        }
    }
}

/// Who takes an entry, and when.
#[derive(Clone, Copy)]
pub(crate) struct Claimant {
    pub(crate) consumer: ConsumerId,
    pub(crate) now: Millis,
}

/// How a claim treats the entries that it takes.
#[derive(Clone, Copy)]
pub(crate) struct ClaimOptions {
    pub(crate) min_idle: Millis,
    /// The delivery time to record.
    pub(crate) time: Millis,
    pub(crate) count: Recount,
    /// It also takes entries that are not pending.
    pub(crate) force: bool,
}

/// What becomes of a delivery count.
#[derive(Clone, Copy)]
pub(crate) enum Recount {
    Add(i64),
    Set(i64),
}

impl Recount {
    fn apply(self, count: i64) -> i64 {
        match self {
            Self::Add(step) => count.saturating_add(step).max(0),
            Self::Set(count) => count,
        }
    }
}

/// How a claim of one entry ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claimed {
    Taken,
    /// The stream no longer has it, so it is no longer pending either.
    Dropped,
    Untouched,
}

/// A group that is open for a change. Dropping it settles the stream's memory figure.
pub(crate) struct GroupMut<'a> {
    pub(crate) log: &'a Log,
    group: &'a mut ConsumerGroup,
    alarm: &'a mut Alarm,
    total_memory: &'a mut usize,
}

impl<'a> GroupMut<'a> {
    #[inline]
    pub(super) fn new(
        log: &'a Log,
        group: &'a mut ConsumerGroup,
        alarm: &'a mut Alarm,
        total_memory: &'a mut usize,
    ) -> Self {
        *total_memory -= group.pending.memory();
        Self {
            log,
            group,
            alarm,
            total_memory,
        }
    }

    pub(crate) fn pending(&self) -> &Pending {
        &self.group.pending
    }

    /// The last id delivered, and the count of entries read.
    #[inline]
    pub(crate) fn position(&self) -> (Id, Option<u64>) {
        (self.group.last_delivered, self.group.entries_read)
    }

    /// Moves the group to an id. A count of entries read stops at the number added.
    pub(crate) fn set_position(&mut self, id: Id, entries_read: Option<u64>) {
        self.group.last_delivered = id;
        self.group.entries_read = entries_read.map(|read| read.min(self.log.entries_added()));
    }

    /// Moves the group forward to an id.
    pub(crate) fn skip_to(&mut self, id: Id) {
        self.group.last_delivered = id.max(self.group.last_delivered);
    }

    /// Finds or creates a consumer, marks it as seen, and tells whether it is new.
    #[inline]
    pub(crate) fn visit(&mut self, name: &[u8], now: Millis) -> (Claimant, bool) {
        let pending = &mut self.group.pending;
        let found = pending.find_consumer(name);
        let consumer = found.unwrap_or_else(|| pending.add_consumer(name, now));
        pending.consumer_mut(consumer).seen_at = now;
        (Claimant { consumer, now }, found.is_none())
    }

    /// Deletes a consumer with its pending entries, and tells how many those were.
    pub(crate) fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        self.group.pending.remove_consumer(name)
    }

    /// Tells whether the entry was pending.
    #[inline]
    pub(crate) fn acknowledge(&mut self, id: Id) -> bool {
        self.group.pending.remove(id)
    }

    #[inline]
    fn record(&mut self, id: Id, delivery: Delivery, now: Millis) {
        self.group.pending.set(id, delivery);
        self.alarm.cover(delivery, now);
    }

    #[inline]
    fn assign(&mut self, id: Id, claimant: Claimant, time: Millis, count: i64) {
        let owner = Some(claimant.consumer);
        self.record(id, Delivery { owner, time, count }, claimant.now);
        self.group.pending.consumer_mut(claimant.consumer).active_at = Some(claimant.now);
    }

    /// Delivers up to `limit` entries that the group has not read, and tells how many. Without a
    /// `taker` they do not become pending.
    #[inline]
    pub(crate) fn read_new(
        &mut self,
        claimant: Option<Claimant>,
        limit: usize,
        mut deliver: impl FnMut(StreamEntry),
    ) -> usize {
        let (log, mut count) = (self.log, 0);
        for entry in log.range(self.group.last_delivered.onward()).take(limit) {
            self.group.advance(entry.id, log);
            if let Some(claimant) = claimant {
                self.assign(entry.id, claimant, claimant.now, 1);
            }
            deliver(entry);
            count += 1;
        }
        count
    }

    /// Delivers again up to `limit` of a consumer's own entries above `after`, and tells how many.
    /// An entry that has been deleted comes as its id alone.
    pub(crate) fn read_history(
        &mut self,
        Claimant { consumer, now }: Claimant,
        after: Id,
        limit: usize,
        mut deliver: impl FnMut(Id, Option<StreamEntry>),
    ) -> usize {
        let pending = self.pending();
        let owned = pending.owned_range(pending.consumer(consumer), after.onward());
        let owned: Vec<_> = owned.take(limit).collect();
        for &(id, mut delivery) in &owned {
            let entry = self.log.get(id);
            if entry.is_some() {
                (delivery.time, delivery.count) = (now, delivery.count.saturating_add(1));
                self.record(id, delivery, now);
            }
            deliver(id, entry);
        }
        owned.len()
    }

    /// Takes and delivers up to `limit` entries that have been idle for `min_idle`, the longest idle
    /// first and each with its previous state, and tells how many. It passes over deleted entries.
    pub(crate) fn read_idle(
        &mut self,
        claimant: Claimant,
        min_idle: Millis,
        limit: usize,
        mut deliver: impl FnMut(StreamEntry, Delivery),
    ) -> usize {
        let now = claimant.now;
        let is_due = |delivery: Delivery| (now - delivery.time).max(0) >= min_idle;
        let idle = self.group.pending.oldest(self.log, limit, is_due);
        for &(entry, delivery) in &idle {
            self.assign(entry.id, claimant, now, delivery.count.saturating_add(1));
            deliver(entry, delivery);
        }
        idle.len()
    }

    /// Has the stream's waiters woken when `read_idle` would find something.
    pub(crate) fn wake_when_idle(&mut self, min_idle: Millis, now: Millis) {
        let least = (self.alarm.min_idle).map_or(min_idle, |other| other.min(min_idle));
        // Another reader's shorter time must not apply here: it may have passed for this entry, and
        // the alarm would then ring without end.
        self.alarm.min_idle = Some(min_idle);
        if let Some((_, oldest)) = self.group.pending.oldest(self.log, 1, |_| true).pop() {
            self.alarm.cover(oldest, now);
        }
        self.alarm.min_idle = Some(least);
    }

    pub(crate) fn claim(&mut self, id: Id, claimant: Claimant, claim: ClaimOptions) -> Claimed {
        let delivery = self.pending().get(id);
        let is_live = (delivery.is_some() || claim.force) && self.log.get(id).is_some();
        let count = match delivery {
            Some(_) if !is_live => {
                self.acknowledge(id);
                return Claimed::Dropped;
            }
            Some(delivery) if delivery.is_idle_for(claim.min_idle, claimant.now) => delivery.count,
            None if is_live => 1,
            _ => return Claimed::Untouched,
        };
        self.assign(id, claimant, claim.time, claim.count.apply(count));
        Claimed::Taken
    }

    /// Takes an entry from its owner for anyone to claim at once, and tells whether it could. With
    /// `force`, an entry of the stream need not be pending.
    pub(crate) fn release(&mut self, id: Id, recount: Recount, force: bool, now: Millis) -> bool {
        let count = match self.pending().get(id) {
            Some(delivery) => delivery.count,
            None if force && self.log.get(id).is_some() => 0,
            None => return false,
        };
        let (owner, time, count) = (None, 0, recount.apply(count));
        self.record(id, Delivery { owner, time, count }, now);
        true
    }
}

impl Drop for GroupMut<'_> {
    #[inline]
    fn drop(&mut self) {
        *self.total_memory += self.group.pending.memory();
    }
}
