//! Writes down the serial order as the cores make it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};

use tessera_protocol::Frame;
use tessera_shard::ClientId;

use crate::command::{Entry, internal};
use crate::order::{Batch, ConnectionId, RENDEZVOUS, Rank, Step, probe};

#[derive(Clone, Copy)]
pub(super) enum Trigger {
    /// The client's next request.
    Request,
    /// A timeout or a disconnect ends its wait.
    Cancel,
    /// A disconnect ends its subscriptions and its tracking.
    Departure,
}

/// A batch's ticket with the notifier, and a rank in that batch.
pub(super) type Turn = (u64, Rank);

/// A step of the serial order.
#[derive(Clone, Copy)]
pub(super) struct Traced {
    pub(super) client: ClientId,
    pub(super) cause: Trigger,
    pub(super) micros: i64,
    pub(super) turn: Option<Turn>,
}

/// The keys that were evicted after each turn: a database's number and a key, in turns.
pub(super) type Evictions = BTreeMap<Turn, Vec<Vec<u8>>>;

thread_local! {
    pub(super) static TRACE: RefCell<Vec<Traced>> = const { RefCell::new(Vec::new()) };
    pub(super) static EVICTIONS: RefCell<Evictions> = RefCell::default();
    /// How many steps have stayed in the parts although an earlier one of their slice did not.
    pub(super) static OVERTAKERS: Cell<usize> = const { Cell::new(0) };
    /// The client of each connection of each core.
    pub(super) static CLIENTS: RefCell<HashMap<(usize, ConnectionId), ClientId>> = RefCell::default();
}

pub(super) fn start() {
    probe::ON_PUBLISH.set(Some(note_batch));
    probe::ON_MESSAGE.set(Some(note_eviction));
}

fn note_batch(batch: &mut Batch, core: usize, micros: i64) {
    let met = Vec::from_iter(batch.parts.get_mut(RENDEZVOUS).ops.iter().map(|op| op.unit));
    let mut steps = Vec::new();
    for slice in &batch.slices {
        let mut has_met = false;
        for unit in slice.steps.clone() {
            let meets = met.contains(&(unit as u32));
            if has_met && !meets && !matches!(batch.steps[unit], Step::Reply(_)) {
                OVERTAKERS.set(OVERTAKERS.get() + 1);
            }
            has_met |= meets;
            let is_late = has_met && !batch.is_in_order;
            let (client, cause) = match (slice.connection, &batch.steps[unit]) {
                // One shard needs no survey, and the request itself follows.
                (_, Step::Command { op, .. }) if std::ptr::eq(op.entry, &*internal::SURVEY) => {
                    continue;
                }
                (Some(id), _) => (
                    CLIENTS.with_borrow(|clients| clients[&(core, id)]),
                    Trigger::Request,
                ),
                (None, Step::Command { op, .. }) => {
                    let is = |entry: &Entry| std::ptr::eq(op.entry, entry);
                    if is(&internal::CANCEL_WAIT) {
                        (op.client, Trigger::Cancel)
                    } else if is(&internal::UNSUBSCRIBE) || is(&internal::STOP_TRACKING) {
                        (op.client, Trigger::Departure)
                    } else {
                        continue;
                    }
                }
                (None, _) => continue,
            };
            let step = unit as u32 + 1;
            let turn = batch.ticket.map(|ticket| (ticket, Rank { is_late, step }));
            steps.push((
                is_late,
                Traced {
                    client,
                    cause,
                    micros,
                    turn,
                },
            ));
        }
    }
    steps.sort_by_key(|(is_late, _)| *is_late);
    TRACE.with_borrow_mut(|trace| trace.extend(steps.into_iter().map(|(_, step)| step)));
}

/// Only the observer has the pattern `__key*`, so each eviction is seen once.
fn note_eviction(ticket: u64, rank: Rank, message: &[u8]) {
    if let Ok((Frame::Push(words), _)) = Frame::parse(message)
        && let [
            _,
            Frame::Bulk(pattern),
            Frame::Bulk(channel),
            Frame::Bulk(key),
        ] = &words[..]
        && pattern == b"__key*"
        && let Some(database) =
            (channel.strip_prefix(b"__keyevent@")).and_then(|rest| rest.strip_suffix(b"__:evicted"))
    {
        EVICTIONS.with_borrow_mut(|all| {
            (all.entry((ticket, rank)).or_default()).extend([database.to_vec(), key.clone()])
        });
    }
}
