//! Publishes keyspace notifications, and MONITOR's lines, in the order in which things happened.
//!
//! Events arise on all shards at once and come back to their batch's core with the parts. While
//! notifications are on, each batch takes a ticket as it is published, and its events wait here
//! until those of all earlier tickets have gone out.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tessera_shard::Notification;

use super::batch::{Batch, RENDEZVOUS};
use super::station::Job;
use crate::server::Server;

/// What one or more batches have to tell.
#[derive(Default)]
struct Bulletin {
    events: Vec<Notification>,
    lines: Vec<u8>,
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    waiting: BTreeMap<u64, Bulletin>,
}

#[derive(Default)]
pub(crate) struct Herald(Mutex<Queue>);

impl Herald {
    /// Takes over the notifications and lines of a batch whose parts are all back.
    #[inline]
    pub(super) fn collect(&self, batch: &mut Batch, server: &Server) {
        let (mut events, mut lines) = (Vec::new(), Vec::new());
        for part in (batch.parts.at_home())
            .filter(|part| !part.notifications.is_empty() || !part.lines.is_empty())
        {
            let is_late = part.number == RENDEZVOUS;
            // The room for a burst of events is not kept, since it counts against `maxmemory`.
            let own = std::mem::take(&mut part.notifications).into_iter();
            events.extend(own.map(|(place, event)| ((is_late, place), event)));
            lines.extend((part.lines.drain(..)).map(|(place, text)| ((is_late, place), text)));
        }
        if batch.ticket.is_some() || !events.is_empty() {
            events.sort_by_key(|(place, _)| *place);
            lines.sort_by_key(|(place, _)| *place);
            let bulletin = Bulletin {
                events: events.into_iter().map(|(_, event)| event).collect(),
                lines: lines.into_iter().flat_map(|(_, text)| text).collect(),
            };
            self.submit(batch.ticket.take(), bulletin, server);
        }
    }

    /// A batch that raced with the setting's change has no ticket, and its events do not wait.
    fn submit(&self, ticket: Option<u64>, mut due: Bulletin, server: &Server) {
        let mut guard = self.0.lock();
        let Queue {
            next_ticket,
            waiting,
        } = &mut *guard;
        if let Some(ticket) = ticket {
            waiting.insert(ticket, std::mem::take(&mut due));
        }
        while let Some(bulletin) = waiting.remove(next_ticket) {
            due.events.extend(bulletin.events);
            due.lines.extend(bulletin.lines);
            *next_ticket += 1;
        }
        if !due.lines.is_empty() {
            server.diagnosis.monitors.feed(server, due.lines);
        }
        if due.events.is_empty() {
            return;
        }
        // With places, every shard has the events at the same point among the batches' messages.
        let places = server.sequencer.take_places();
        drop(guard);
        let events: Arc<[Notification]> = due.events.into();
        places.send_to_all(&server.stations, || Job::Announce(events.clone()));
    }
}
