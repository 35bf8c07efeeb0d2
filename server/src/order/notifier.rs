//! Publishes keyspace notifications, and MONITOR's lines, in the order in which things happened.
//!
//! Events arise on all shards at once and come back to their batch's core with the parts. While
//! notifications are on, each batch takes a ticket as it is published, and its events wait here
//! until those of all earlier tickets have gone out.

use std::sync::Arc;

use parking_lot::Mutex;
use tessera_shard::{Notification, allocated_size};

use super::batch::{Batch, RENDEZVOUS};
use super::mailbox::Job;
use super::pushback::Pushback;
use super::reorder::ReorderBuffer;
use super::{Notice, Order};
use crate::client::Conditions;

/// Writers wait from this many bytes of events that some shard has yet to publish.
const MAX_QUEUED: usize = 8 << 20;

/// What one or more batches have to tell.
#[derive(Default)]
pub(super) struct Announcement {
    pub(crate) events: Vec<Notification>,
    lines: Vec<u8>,
    /// The memory of the events.
    bytes: usize,
}

impl Announcement {
    fn append(&mut self, mut later: Self) {
        match self.events.is_empty() {
            true => self.events = later.events,
            false => self.events.append(&mut later.events),
        }
        self.lines.append(&mut later.lines);
        self.bytes += later.bytes;
    }
}

pub(crate) struct Notifier {
    queue: Mutex<ReorderBuffer<Announcement>>,
    queued: Pushback,
}

impl Default for Notifier {
    fn default() -> Self {
        Self {
            queue: Mutex::default(),
            queued: Pushback::new(MAX_QUEUED, Conditions::EVENTS_BEHIND),
        }
    }
}

impl Notifier {
    /// The bytes of the events that are on their way to the subscribers' shards.
    pub(crate) fn memory(&self) -> usize {
        self.queued.bytes()
    }

    /// One holder of an announcement is done with it.
    pub(super) fn put_down(&self, announcement: Arc<Announcement>, order: &Order) {
        if let Some(announcement) = Arc::into_inner(announcement) {
            self.queued.remove(announcement.bytes, order);
        }
    }

    /// Takes over the notifications and lines of a batch whose parts are all back.
    #[inline]
    pub(crate) fn collect(&self, batch: &mut Batch, order: &Order) {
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
            let announcement = Announcement {
                bytes: events.iter().map(size).sum(),
                events: events.into_iter().map(|(_, event)| event).collect(),
                lines: lines.into_iter().flat_map(|(_, text)| text).collect(),
            };
            self.queued.add(announcement.bytes, order);
            self.submit(batch.ticket.take(), announcement, order);
        }
    }

    /// A batch that raced with the setting's change has no ticket, and its events do not wait.
    fn submit(&self, ticket: Option<u64>, mut due: Announcement, order: &Order) {
        let mut queue = self.queue.lock();
        if let Some(ticket) = ticket {
            due = (queue.push_merging(ticket, due, Announcement::append)).unwrap_or_default();
            while let Some(later) = queue.pop() {
                due.append(later);
            }
        }
        if !due.lines.is_empty() {
            let lines = Arc::new(std::mem::take(&mut due.lines));
            (order.below.diagnosis.monitors)
                .for_each(|client| order.notify(client, Notice::MonitorLines(lines.clone())));
        }
        if due.events.is_empty() {
            return;
        }
        // With places, every shard has the events at the same point among the batches' messages.
        let places = order.sequencer.take_places();
        drop(queue);
        let due = Arc::new(due);
        places.send_to_all(order.mailboxes, || Job::Announce(due.clone()));
        self.put_down(due, order);
    }
}
