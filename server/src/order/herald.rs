//! Publishes keyspace notifications, and MONITOR's lines, in the order in which things happened.
//!
//! Events arise on all shards at once and come back to their batch's core with the parts. While
//! notifications are on, each batch takes a ticket as it is published, and its events wait here
//! until those of all earlier tickets have gone out.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tessera_shard::{Notification, allocated_size};

use super::batch::{Batch, RENDEZVOUS};
use super::pushback::Pushback;
use super::station::Job;
use crate::gate::Conditions;
use crate::server::Server;

/// Writers wait from this many bytes of events that some shard has yet to publish.
const MAX_QUEUED: usize = 8 << 20;

/// What one or more batches have to tell.
#[derive(Default)]
pub(super) struct Bulletin {
    pub(super) events: Vec<Notification>,
    lines: Vec<u8>,
    /// The memory of the events.
    bytes: usize,
}

impl Bulletin {
    fn append(&mut self, mut later: Self) {
        match self.events.is_empty() {
            true => self.events = later.events,
            false => self.events.append(&mut later.events),
        }
        self.lines.append(&mut later.lines);
        self.bytes += later.bytes;
    }
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// Runs of tickets: by the first, the one after the last, and their bulletin.
    waiting: BTreeMap<u64, (u64, Bulletin)>,
}

impl Queue {
    /// Gives what is due now.
    fn add(&mut self, ticket: u64, bulletin: Bulletin) -> Bulletin {
        if ticket != self.next_ticket {
            match self.waiting.range_mut(..ticket).next_back() {
                Some((_, (end, run))) if *end == ticket => {
                    run.append(bulletin);
                    *end += 1;
                }
                _ => _ = self.waiting.insert(ticket, (ticket + 1, bulletin)),
            }
            return Bulletin::default();
        }
        let mut due = bulletin;
        self.next_ticket += 1;
        while let Some((end, run)) = self.waiting.remove(&self.next_ticket) {
            due.append(run);
            self.next_ticket = end;
        }
        due
    }
}

pub(crate) struct Herald {
    queue: Mutex<Queue>,
    queued: Pushback,
}

impl Default for Herald {
    fn default() -> Self {
        Self {
            queue: Mutex::default(),
            queued: Pushback::new(MAX_QUEUED, Conditions::EVENTS_BEHIND),
        }
    }
}

impl Herald {
    /// The bytes of the events that are on their way to the subscribers' shards.
    pub(crate) fn memory(&self) -> usize {
        self.queued.bytes()
    }

    /// One holder of a bulletin is done with it.
    pub(super) fn put_down(&self, bulletin: Arc<Bulletin>, server: &Server) {
        if let Some(bulletin) = Arc::into_inner(bulletin) {
            self.queued.remove(bulletin.bytes, server);
        }
    }

    /// Takes over the notifications and lines of a batch whose parts are all back.
    #[inline]
    pub(super) fn collect(&self, batch: &mut Batch, server: &Server) {
        let (mut events, mut lines) = (Vec::new(), Vec::new());
        for part in (batch.parts.at_home())
            .filter(|part| !part.notifications.is_empty() || !part.lines.is_empty())
        {
            let is_late = part.number == RENDEZVOUS;
            // The room for a burst of events is not kept.
            let own = std::mem::take(&mut part.notifications).into_iter();
            events.extend(own.map(|(place, event)| ((is_late, place), event)));
            lines.extend((part.lines.drain(..)).map(|(place, text)| ((is_late, place), text)));
        }
        if batch.ticket.is_some() || !events.is_empty() {
            events.sort_by_key(|(place, _)| *place);
            lines.sort_by_key(|(place, _)| *place);
            let size = |(_, event): &(_, Notification)| {
                size_of::<Notification>()
                    + allocated_size(event.channel.len())
                    + allocated_size(event.payload.len())
            };
            let bulletin = Bulletin {
                bytes: events.iter().map(size).sum(),
                events: events.into_iter().map(|(_, event)| event).collect(),
                lines: lines.into_iter().flat_map(|(_, text)| text).collect(),
            };
            self.queued.add(bulletin.bytes, server);
            self.submit(batch.ticket.take(), bulletin, server);
        }
    }

    /// A batch that raced with the setting's change has no ticket, and its events do not wait.
    fn submit(&self, ticket: Option<u64>, mut due: Bulletin, server: &Server) {
        let mut queue = self.queue.lock();
        if let Some(ticket) = ticket {
            due = queue.add(ticket, due);
        }
        if !due.lines.is_empty() {
            server
                .diagnosis
                .monitors
                .feed(server, std::mem::take(&mut due.lines));
        }
        if due.events.is_empty() {
            return;
        }
        // With places, every shard has the events at the same point among the batches' messages.
        let places = server.sequencer.take_places();
        drop(queue);
        let due = Arc::new(due);
        places.send_to_all(&server.stations, || Job::Announce(due.clone()));
        self.put_down(due, server);
    }
}
