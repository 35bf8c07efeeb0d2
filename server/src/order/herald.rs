//! Publishes keyspace notifications in the order in which their events happened.
//!
//! Events arise on all shards at once and come back to their batch's core with the parts. While
//! notifications are on, each batch takes a ticket as it is published, and its events wait here
//! until those of all earlier tickets have gone out.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tessera_shard::Notification;

use super::Station;
use super::batch::{Batch, RENDEZVOUS};
use super::station::{Job, Work};

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    waiting: BTreeMap<u64, Vec<Notification>>,
}

#[derive(Default)]
pub(crate) struct Herald(Mutex<Queue>);

impl Herald {
    /// Takes over the notifications of a batch whose parts are all back.
    #[inline]
    pub(super) fn collect(&self, batch: &mut Batch, stations: &[Station]) {
        let mut placed = Vec::new();
        for part in batch
            .parts
            .at_home()
            .filter(|part| !part.notifications.is_empty())
        {
            let is_late = part.number == RENDEZVOUS;
            placed.extend(
                part.notifications
                    .drain(..)
                    .map(|(place, event)| ((is_late, place), event)),
            );
        }
        if batch.ticket.is_some() || !placed.is_empty() {
            placed.sort_by_key(|(place, _)| *place);
            self.submit(
                batch.ticket.take(),
                placed.into_iter().map(|(_, event)| event).collect(),
                stations,
            );
        }
    }

    /// A batch that raced with the setting's change has no ticket, and its events do not wait.
    fn submit(&self, ticket: Option<u64>, mut due: Vec<Notification>, stations: &[Station]) {
        let mut guard = self.0.lock();
        let Queue {
            next_ticket,
            waiting,
        } = &mut *guard;
        if let Some(ticket) = ticket {
            waiting.insert(ticket, std::mem::take(&mut due));
        }
        while let Some(events) = waiting.remove(next_ticket) {
            due.extend(events);
            *next_ticket += 1;
        }
        if due.is_empty() {
            return;
        }
        let due: Arc<[Notification]> = due.into();
        stations
            .iter()
            .for_each(|station| station.assign(Work::Job(Job::Announce(due.clone()))));
        drop(guard);
        stations.iter().for_each(Station::wake);
    }
}
