//! Hands connections to other cores, together with whatever is on its way to them.
//!
//! Nothing can be addressed to a client while it moves. The old core first sends the connection, and
//! then all that its own mailbox has for it, so the new core gets everything in the order sent.

use std::any::Any;

use tessera_shard::{ClientId, ShardSet};

use super::{CoreMessage, Order};

/// A connection that leaves its core. It has no slice in flight, and does not wait.
pub(crate) struct Departure {
    pub(crate) client: ClientId,
    pub(crate) to: usize,
    /// Only cores know what this is.
    pub(crate) connection: Box<dyn Any + Send>,
}

impl CoreMessage {
    fn addressee(&self) -> Option<ClientId> {
        match self {
            Self::Wakeup(client, _)
            | Self::Notice(client, _)
            | Self::Kill(client)
            | Self::Replicate(client) => Some(*client),
            _ => None,
        }
    }
}

impl Order {
    /// Core `from` has published all that it has dispatched. It gets the messages that were in its
    /// mailbox and are still its own, and must act on them before it reads more.
    pub(crate) fn relocate(&self, from: usize, departures: Vec<Departure>) -> Vec<CoreMessage> {
        let mut queue = self.notifier.queue.lock();
        let mut locations = self.below.clients.directory.write();
        let (mut destinations, mut kept) = (ShardSet::EMPTY, Vec::new());
        for departure in departures {
            locations.move_to(departure.client, departure.to);
            destinations |= ShardSet::only(departure.to);
            self.mailboxes[departure.to].post(CoreMessage::Arrival(departure.connection));
        }
        queue.locations_version = locations.version();
        let mut send = |core: usize, message| match core == from {
            true => kept.push(message),
            false => self.mailboxes[core].post(message),
        };
        for message in self.mailboxes[from].messages() {
            match message {
                CoreMessage::Parcel(parcel) => (parcel.readdress(from, &locations).into_iter())
                    .for_each(|(core, parcel)| send(core, CoreMessage::Parcel(parcel))),
                // The new cores may have passed it before they had these connections.
                CoreMessage::Fence(fence) => (destinations.iter().chain([from]))
                    .zip(std::iter::repeat_n(fence, destinations.len() + 1))
                    .for_each(|(core, share)| send(core, CoreMessage::Fence(share))),
                message => {
                    let core = message.addressee().map(|client| locations.core_of(client));
                    let has_left = |core: &usize| destinations.contains(ShardSet::only(*core));
                    send(core.filter(has_left).unwrap_or(from), message);
                }
            }
        }
        drop((locations, queue));
        (destinations.iter()).for_each(|core| self.mailboxes[core].wake());
        kept
    }
}
