//! Puts messages, invalidations and notices into connections' output.
//!
//! Parcels come in the serial order, so a push is written as it comes. If the parcel is that of a
//! listener's own batch, the replies that precede the push are written first.

use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Aggregate, Protocol, Reply};
use tessera_shard::{ClientId, Topic};

use super::Core;
use super::connection::{Flight, Held, Life, Stall};
use super::turn::MAX_SPARE_BUFFER_BYTES;
use crate::order::{ConnectionId, Item, Notice, Parcel, Rank};

/// What precedes the keys of an invalidation, in RESP3 and on the channel that RESP2 has for them.
const INVALIDATE: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";
const INVALIDATION_MESSAGE: &[u8] = b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n";

impl Core {
    pub(super) fn open_parcel(&mut self, parcel: Parcel) {
        let (order, memory) = (self.cores.order, parcel.memory);
        if let Some(key) = parcel.batch {
            self.begin_delivery(key);
        }
        for (rank, item) in parcel.items {
            self.deliver_item(rank, item, &parcel.bytes);
        }
        if let Some(key) = parcel.batch {
            self.deliver_finished(key);
        }
        order.notifier.delivered(memory, order);
    }

    fn begin_delivery(&mut self, key: usize) {
        let is_held = self.origin.notified(key);
        for (at, slice) in self.origin.in_flight[key].slices.iter().enumerate() {
            if let Some(id) = slice.connection.filter(|_| slice.listens) {
                self.connections[id].drops_messages = false;
                self.connections[id].flight = match is_held && slice.awaits_file {
                    true => Flight::Overdue,
                    false => Flight::Landing {
                        batch: key,
                        slice: at,
                    },
                };
            }
        }
    }

    /// Finds a client's connection, and writes the replies that precede a push of this rank.
    #[inline]
    fn reach(&mut self, client: ClientId, rank: Rank) -> Option<ConnectionId> {
        let id = *self.by_client.get(&client)?;
        if let Flight::Landing { batch: key, slice } = self.connections[id].flight {
            let batch = &mut self.origin.in_flight[key];
            match batch.take_pieces_to(slice, rank) {
                Some(pieces) => self.write_replies(key, pieces, id),
                None => {
                    batch.slices[slice].connection = None;
                    self.deliver(key, slice, id);
                }
            }
        }
        Some(id)
    }

    #[inline]
    fn deliver_item(&mut self, rank: Rank, item: Item, bytes: &[u8]) -> Option<()> {
        match item {
            Item::Message(clients, message) => {
                for client in clients.as_slice() {
                    if let Some(id) = self.reach(*client, rank)
                        && !self.connections[id].drops_messages
                    {
                        self.write_message(id, &bytes[message.clone()]);
                    }
                }
            }
            Item::Invalidation {
                tracker,
                redirect,
                keys,
            } => {
                let target = redirect.unwrap_or(tracker);
                match self.reach(target, rank) {
                    Some(id) if self.connections[id].takes_pushes() => self.write_invalidation(
                        id,
                        keys.map(|keys| &bytes[keys]),
                        redirect.is_some(),
                    ),
                    // The target has only just gone.
                    _ => (self.cores.order).notify(tracker, Notice::RedirectBroken(redirect?)),
                }
            }
            Item::RedirectBroken { tracker, target } => {
                let id = self.reach(tracker, rank)?;
                self.break_redirect(id, target);
            }
            Item::Wakeup(client, wakeup) => {
                self.reach(client, rank)?;
                self.wake_up(client, wakeup);
            }
            Item::ChannelMoved(client, channel) => {
                let id = self.reach(client, rank)?;
                self.hold_or_apply(id, Held::ChannelMoved(bytes[channel].into()));
            }
            Item::Overflow(client) => {
                let id = self.reach(client, rank)?;
                self.drop_for_output(id);
            }
            Item::Lines(client, lines) => {
                let id = self.reach(client, rank)?;
                if self.connections[id].reception.is_monitor {
                    self.write_push(id, [&bytes[lines], b""]);
                }
            }
        }
        Some(())
    }

    pub(super) fn notify(&mut self, client: ClientId, notice: Notice) {
        if let Some(&id) = self.by_client.get(&client) {
            self.hold_or_apply(id, Held::Notice(notice));
        }
    }

    fn hold_or_apply(&mut self, id: ConnectionId, held: Held) {
        match self.connections[id].is_in_flight() {
            true => self.connections[id].held.push(held),
            false => self.apply(id, held),
        }
    }

    /// Acts on what was held for a connection whose slice has been delivered.
    pub(super) fn release_held(&mut self, id: ConnectionId) {
        for held in std::mem::take(&mut self.connections[id].held) {
            self.apply(id, held);
        }
    }

    fn apply(&mut self, id: ConnectionId, held: Held) {
        match held {
            _ if self.connections[id].life >= Life::Closing => {}
            Held::Push(bytes) => self.write_push(id, [&bytes, b""]),
            Held::ChannelMoved(channel) => self.end_subscription(id, &channel),
            Held::Notice(Notice::Answer(bytes)) => {
                self.connections[id].stall = Stall::None;
                self.output(id).extend_from_slice(&bytes);
                self.review_login(id, Life::Closing);
                self.resume(id);
            }
            Held::Notice(Notice::RedirectBroken(target)) => self.break_redirect(id, target),
            Held::Notice(Notice::Close) => self.end(id, Life::Closing),
        }
    }

    fn break_redirect(&mut self, id: ConnectionId, target: ClientId) {
        let connection = &self.connections[id];
        connection.client.broken_redirect.store(target, Relaxed);
        let mut push = Reply::new(connection.reception.protocol);
        push.aggregate(Aggregate::Push, 2);
        push.bulk("tracking-redir-broken");
        push.integer(target as i64);
        if push.is_resp3() {
            self.write_push(id, [&push.bytes, b""]);
        }
        self.touch(id);
    }

    #[inline]
    fn write_invalidation(&mut self, id: ConnectionId, keys: Option<&[u8]>, is_redirected: bool) {
        let reception = self.connections[id].reception;
        if reception.protocol == Protocol::Resp3 {
            self.write_push(id, [INVALIDATE, keys.unwrap_or(b"_\r\n")]);
        } else if is_redirected && reception.is_subscribed {
            self.write_push(id, [INVALIDATION_MESSAGE, keys.unwrap_or(b"$-1\r\n")]);
        }
    }

    /// The message is an aggregate in either protocol.
    #[inline]
    fn write_message(&mut self, id: ConnectionId, message: &[u8]) {
        let marker = match self.connections[id].reception.protocol {
            Protocol::Resp3 => b">",
            Protocol::Resp2 => b"*",
        };
        self.write_push(id, [marker, &message[1..]]);
    }

    #[inline]
    fn write_push(&mut self, id: ConnectionId, pieces: [&[u8]; 2]) {
        let connection = &mut self.connections[id];
        if !connection.takes_pushes() {
            return;
        } else if connection.flight == Flight::Overdue {
            return connection.held.push(Held::Push(pieces.concat()));
        }
        let output = self.output(id);
        pieces
            .iter()
            .for_each(|piece| output.extend_from_slice(piece));
        let is_long = output.len() > MAX_SPARE_BUFFER_BYTES;
        self.touch(id);
        if is_long {
            self.enforce_output_limit(id);
        }
    }

    /// Ends a subscription whose shard channel has left this node, and tells the client.
    fn end_subscription(&mut self, id: ConnectionId, channel: &[u8]) {
        let session = (self.connections[id].session.as_mut()).expect("nothing is in flight");
        let channels = &mut session.subscriptions[Topic::ShardChannel as usize];
        if channels.remove(channel) {
            let mut push = Reply::new(session.protocol);
            push.aggregate(Aggregate::Push, 3);
            push.bulk("sunsubscribe");
            push.bulk(channel);
            push.count(channels.len());
            self.write_message(id, &push.bytes);
            self.review_reception(id);
        }
    }

    /// Brings the way in which a connection gets pushes up to its session, which is at home.
    #[inline]
    pub(super) fn review_reception(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        connection.reception = connection.session.as_ref().expect("it is back").reception();
        connection.count_as_listener(connection.reception.listens(), self.cores.order);
    }
}
