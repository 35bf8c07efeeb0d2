//! Gives every connection its replies and its pushes in the one serial order.
//!
//! A **listener** is a connection that may get pushes: a subscriber, a monitor, a tracking client or
//! the target of its invalidations. While there is one, each batch takes a ticket as it is published.
//! When its parts are back, its pushes are packed into a parcel for each core, and the parcels are sent
//! in the order of the tickets. A listener's replies are delivered with its batch's parcel, each in its
//! place among the pushes. Other connections do not wait.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tessera_shard::{Pushes, ShardSet};

use super::batch::Batch;
use super::parcel::{Packer, Parcel, Shipment};
use super::pushback::Pushback;
use super::reorder::ReorderBuffer;
use super::{CoreMessage, Order};
use crate::client::Conditions;

/// Writers wait from this many bytes of pushes that have yet to reach their connections.
const MAX_QUEUED: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Queue {
    shipments: ReorderBuffer<Shipment>,
    /// That of the clients' locations, which change only under this lock.
    pub(super) locations_version: u64,
}

pub(crate) struct Notifier {
    pub(super) queue: Mutex<Queue>,
    queued: Pushback,
    listeners: CachePadded<AtomicUsize>,
    /// The batches under way that call scripts. Each could hold up all later parcels for long.
    pub(super) scripted_batches: CachePadded<AtomicUsize>,
}

impl Default for Notifier {
    fn default() -> Self {
        Self {
            queue: Mutex::default(),
            queued: Pushback::new(MAX_QUEUED, Conditions::EVENTS_BEHIND),
            listeners: CachePadded::default(),
            scripted_batches: CachePadded::default(),
        }
    }
}

impl Notifier {
    /// The bytes of the pushes that are on their way to their connections.
    pub(crate) fn memory(&self) -> usize {
        self.queued.bytes()
    }

    /// A connection counts from before it publishes the command that makes it a listener, until the
    /// delivery of the one that ends that.
    pub(crate) fn count_listener(&self, is_one: bool) {
        match is_one {
            true => self.listeners.fetch_add(1, SeqCst),
            false => self.listeners.fetch_sub(1, SeqCst),
        };
    }

    #[inline]
    pub(super) fn has_listeners(&self) -> bool {
        self.listeners.load(SeqCst) > 0
    }

    /// A core is done with a parcel that took so much memory.
    pub(crate) fn delivered(&self, memory: usize, order: &Order) {
        self.queued.remove(memory, order);
    }

    /// Takes over the pushes of a batch whose parts are all back. Wakeups stay if it is not stored.
    #[inline(never)]
    pub(super) fn submit_batch(
        &self,
        ticket: u64,
        batch: &mut Batch,
        (origin, key): (usize, usize),
        order: &Order,
    ) {
        let (mut shipment, takes_wakeups) = (Shipment::default(), !batch.is_unstored);
        #[cfg(test)]
        super::probe::packing(ticket);
        if batch.has_pushes() {
            let (clients, locations) = (order.below.clients, order.below.clients.directory.read());
            let mut packer = Packer::new(&locations);
            let (late, parts) = (batch.late_part(), batch.parts.numbered());
            packer.add_all(
                parts.map(|(number, part)| (Some(number) == late, &mut part.pushes)),
                takes_wakeups,
                clients,
            );
            let lines = batch.take_lines();
            if !lines.is_empty() {
                (order.below.diagnosis.monitors)
                    .for_each(|monitor| packer.add_lines(monitor, &lines));
            }
            shipment = packer.shipment;
        }
        if batch.awaits_notifier {
            shipment.parcel_of(origin, 0).batch = Some(key);
        }
        self.submit(ticket, shipment, order);
    }

    /// The same for pushes that have arisen between two batches.
    pub(super) fn submit_pushes(&self, ticket: u64, pushes: &mut Pushes, order: &Order) {
        let (clients, locations) = (order.below.clients, order.below.clients.directory.read());
        let mut packer = Packer::new(&locations);
        packer.add_all([(false, pushes)].into_iter(), true, clients);
        let shipment = packer.shipment;
        drop(locations);
        self.submit(ticket, shipment, order);
    }

    /// Parcels are sent under the lock, so that every core gets them in the order of their tickets.
    fn submit(&self, ticket: u64, mut shipment: Shipment, order: &Order) {
        let memory: usize = (shipment.parcels.iter_mut())
            .map(|(_, parcel)| parcel.count_memory())
            .sum();
        self.queued.add(memory + shipment.relayed_memory(), order);
        let (mut queue, mut relayed_memory) = (self.queue.lock(), 0);
        let mut destinations = ShardSet::EMPTY;
        let mut send = |(core, parcel): (usize, Parcel)| {
            destinations |= ShardSet::only(core);
            order.mailboxes[core].post(CoreMessage::Parcel(parcel));
        };
        let mut due = (queue.shipments).push_merging(ticket, shipment, Shipment::append);
        while let Some(shipment) = due {
            relayed_memory += shipment.relayed_memory();
            for (core, parcel) in shipment.parcels {
                if parcel.items.is_empty() || parcel.locations_version == queue.locations_version {
                    send((core, parcel));
                } else {
                    let parcels = parcel.readdress(core, &order.below.clients.directory.read());
                    parcels.into_iter().for_each(&mut send);
                }
            }
            if !shipment.relayed.is_empty() {
                order.relay.get().relay(shipment.relayed);
            }
            due = queue.shipments.pop();
        }
        drop(queue);
        (destinations.iter()).for_each(|core| order.mailboxes[core].wake());
        if relayed_memory > 0 {
            self.queued.remove(relayed_memory, order);
        }
    }
}

impl Batch {
    /// Whether its parts, which are all back, have anything for connections besides replies.
    #[inline]
    pub(super) fn has_pushes(&mut self) -> bool {
        (self.parts.at_home()).any(|part| !part.pushes.list.is_empty() || !part.lines.is_empty())
    }

    fn take_lines(&mut self) -> Vec<u8> {
        let (mut lines, late) = (Vec::new(), self.late_part());
        for (number, part) in self.parts.numbered() {
            let is_late = Some(number) == late;
            lines.extend((part.lines.drain(..)).map(|(place, text)| ((is_late, place), text)));
        }
        lines.sort_by_key(|(place, _)| *place);
        lines.into_iter().flat_map(|(_, text)| text).collect()
    }
}
