//! Which commands need the partners of their keys: the other ends of compaction rules.
//!
//! The shards note each key that has partners, with the times of the samples that close no bucket. Under
//! the publish lock, a batch's commands are compared with those notes. One that may need a key of another
//! slot is **widened**: it goes to a late rendezvous of all shards. The others keep their usual route.
//!
//! The notes lag behind what has been published. But only a widened command, or one that holds all shards
//! anyway, can make a later command need more. So each leaves a **warning** until its batch is retired, by
//! when its notes have come:
//!
//! | Under way | Widened meanwhile |
//! |---|---|
//! | A sample | Those of its slot, if it may close one of their buckets |
//! | RENAME, TS.DEL, or a script that calls such commands | All uses of its keys' slots |
//! | TS.CREATERULE, any other script that may write, a load, or a series that the policy may give rules | All uses |
//!
//! Deleting, expiring or overwriting a key needs none of this. It only leaves a stale name in the partner.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tessera_protocol::{hash_tag, slot};
use tessera_shard::{PartnerNote, PartnerUse};

use super::Order;
use super::batch::Batch;
use super::part::{Input, Op};
use crate::command::Action;

/// The time of a warning after which nothing about a slot is known.
const ANY_TIME: u64 = u64::MAX;

/// Those of one name, in each database that has it. No route depends on the database.
type ConfinedTimes = Vec<(u16, Range<u64>)>;

/// The warnings of one batch or load, which end when this is dropped.
pub(super) struct Warnings {
    partners: Arc<Mutex<State>>,
    own: Issued,
}

#[derive(Default)]
struct Issued {
    slots: Vec<u16>,
    pairings: usize,
    policy_changes: usize,
}

#[derive(Default)]
struct State {
    noted: HashMap<Arc<[u8]>, ConfinedTimes>,
    /// How many warnings each slot has, and the latest time among them.
    slots: HashMap<u16, (usize, u64)>,
    pairings: usize,
    policy_changes: usize,
}

#[derive(Default)]
pub(super) struct Partners(Arc<Mutex<State>>);

impl Drop for Warnings {
    fn drop(&mut self) {
        let mut state = self.partners.lock();
        state.pairings -= self.own.pairings;
        state.policy_changes -= self.own.policy_changes;
        for slot in &self.own.slots {
            let (count, _) = state.slots.get_mut(slot).expect("it was warned of");
            *count -= 1;
            if *count == 0 {
                state.slots.remove(slot);
            }
        }
    }
}

impl Input {
    /// Whether an op has any `PartnerUse`. In a cluster, no rule leaves its slot.
    #[inline]
    pub(super) fn may_use_partners(&self, op: &Op) -> bool {
        op.claim.slot().is_none()
            && match op.entry.command.handler {
                Action::Script(_) => self.script(op).is_none_or(|it| !it.is_self_contained()),
                _ => op.entry.command.partners.is_some(),
            }
    }

    fn partner_uses<'a>(&'a self, op: &Op, found: &mut dyn FnMut(PartnerUse<'a>)) {
        let (command, args) = (&op.entry.command, self.args(op));
        if let Some(finder) = command.partners {
            return finder(args, found);
        }
        let script = self.script(op);
        if script.is_some_and(|it| !it.is_outdated() && it.is_confined(op.claim)) {
            command.find_keys(args, |index, _| {
                let (key, time) = (args.get(index).unwrap_or_default(), Some(ANY_TIME));
                found(PartnerUse::Rename(key));
                let may_create = op.entry.may_write();
                found(PartnerUse::Sample {
                    key,
                    time,
                    may_create,
                });
            });
        } else if op.entry.may_write() {
            found(PartnerUse::Pair);
        }
    }
}

/// The review of one batch.
struct Review<'a> {
    state: &'a mut State,
    has_policy: bool,
    /// The batch's time.
    now: u64,
    own: Issued,
    /// The warnings of the current op, if it is widened.
    slots: Vec<(u16, u64)>,
}

impl Review<'_> {
    fn may_have_policy(&self) -> bool {
        self.has_policy || self.state.policy_changes > 0
    }

    /// Whether any key may have partners by the current op's turn.
    fn may_have_rules(&self) -> bool {
        !self.state.noted.is_empty() || self.state.pairings > 0 || self.may_have_policy()
    }

    /// Whether a key is surely without partners, or all its confined times pass the test. That is also
    /// given the latest time that its slot is warned of.
    fn is_settled(&self, key: &[u8], test: impl Fn(&Range<u64>, u64) -> bool) -> bool {
        let latest = self
            .state
            .slots
            .get(&slot(key))
            .map_or(0, |(_, time)| *time);
        let mut noted = self.state.noted.get(key).into_iter().flatten();
        self.state.pairings == 0
            && latest != ANY_TIME
            && noted.all(|(_, times)| test(times, latest))
    }

    /// Tells whether it needs all shards.
    fn judge(&mut self, usage: PartnerUse) -> bool {
        let stays_in_slot = |times: &Range<u64>, _| *times == PartnerNote::ALWAYS;
        let (key, time, is_settled) = match usage {
            PartnerUse::Pair => return self.pair(),
            PartnerUse::SetPolicy => {
                self.state.policy_changes += 1;
                self.own.policy_changes += 1;
                return false;
            }
            _ if !self.may_have_rules() => return false,
            PartnerUse::ReadAny => return true,
            PartnerUse::Read(key) => return !self.is_settled(key, stays_in_slot),
            PartnerUse::Rewind(key) => (key, ANY_TIME, self.is_settled(key, stays_in_slot)),
            // The policy gives a key with a hash tag partners in its own slot, without a warning.
            PartnerUse::Rename(key) => {
                let is_settled = !self.may_have_policy() && self.is_settled(key, |_, _| false);
                (key, ANY_TIME, is_settled)
            }
            PartnerUse::Sample {
                key,
                may_create: true,
                ..
            } if self.may_have_policy() && hash_tag(key).is_none() => return self.pair(),
            PartnerUse::Sample { key, time, .. } => {
                let time = time.unwrap_or(self.now);
                let is_confined =
                    |times: &Range<u64>, latest| times.contains(&time) && latest < times.end;
                (key, time, self.is_settled(key, is_confined))
            }
        };
        self.slots.push((slot(key), time));
        !is_settled
    }

    fn pair(&mut self) -> bool {
        self.state.pairings += 1;
        self.own.pairings += 1;
        true
    }

    fn widens(&mut self, input: &Input, op: &Op) -> bool {
        let mut is_widened = false;
        input.partner_uses(op, &mut |usage| is_widened |= self.judge(usage));
        for (slot, time) in self.slots.drain(..).filter(|_| is_widened) {
            let (count, latest) = self.state.slots.entry(slot).or_default();
            (*count, *latest) = (*count + 1, time.max(*latest));
            self.own.slots.push(slot);
        }
        is_widened
    }
}

impl Partners {
    /// Takes the notes of a shard that is still held, so each key's come in order.
    #[inline(never)]
    pub(super) fn take_notes(&self, notes: impl Iterator<Item = PartnerNote>) {
        let noted = &mut self.0.lock().noted;
        for note in notes {
            // Most tell of a bucket that has closed.
            if let Some(times) = &note.confined_times
                && let Some([(database, known)]) = noted.get_mut(&note.key).map(|it| &mut it[..])
                && *database == note.database
            {
                known.clone_from(times);
                continue;
            }
            let mut known = noted.remove(&note.key).unwrap_or_default();
            known.retain(|(database, _)| *database != note.database);
            known.reserve_exact(note.confined_times.iter().len());
            known.extend(note.confined_times.map(|times| (note.database, times)));
            if !known.is_empty() {
                noted.insert(note.key, known);
            }
        }
        if noted.len() < noted.capacity() / 8 {
            noted.shrink_to_fit();
        }
    }

    /// Precedes the place of something other than a command that may make partners of any keys.
    pub(super) fn warn(&self) -> Warnings {
        self.0.lock().pairings += 1;
        self.warnings(Issued {
            pairings: 1,
            ..Issued::default()
        })
    }

    fn warnings(&self, own: Issued) -> Warnings {
        let partners = self.0.clone();
        Warnings { partners, own }
    }

    /// Call it once for a routed batch, under the publish lock. Tells whether it must be routed again.
    #[inline(never)]
    pub(super) fn review(&self, batch: &mut Batch, micros: i64, order: &Order) -> bool {
        let state = &mut *self.0.lock();
        // A change of the policy is in force before its warning ends.
        let config = order.below.config.get();
        let mut review = Review {
            state,
            has_policy: !config.keyspace.time_series.compaction_policy.is_empty(),
            now: (micros / 1000).max(0) as u64,
            own: Issued::default(),
            slots: Vec::new(),
        };
        if !review.may_have_rules() && batch.meeting.len() < order.shards() {
            return false;
        }
        let (input, mut is_rerouted) = (&batch.shared, false);
        for op in batch.steps.iter().flat_map(|step| step.ops(&batch.queued)) {
            if input.may_use_partners(op) && review.widens(input, op) {
                batch.widened.push(op.unit);
                // What is a pairing by itself holds all shards already.
                is_rerouted |= match op.entry.command.handler {
                    Action::Script(_) => {
                        input.script(op).is_some_and(|it| it.is_confined(op.claim))
                    }
                    _ => !matches!(op.entry.command.reach, tessera_shard::Reach::All),
                };
            }
        }
        let own = review.own;
        if own.slots.len() + own.pairings + own.policy_changes > 0 {
            batch.warnings = Some(self.warnings(own));
        }
        batch.must_be_late |= is_rerouted;
        is_rerouted
    }
}
