//! Puts messages and invalidations into a connection's output, in their place among its replies.
//!
//! While a connection has a slice in flight its pushes are held, and they follow the slice's
//! replies. So no message precedes the reply to its SUBSCRIBE, and no invalidation precedes the
//! value that it invalidates. Only a slice that unsubscribes lets messages pass, so that none
//! follows its reply.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use tessera_protocol::{Aggregate, Protocol, Reply};
use tessera_shard::{ClientId, Invalidation, Push};

use super::connection::Life;
use super::{Core, News, Slot};
use crate::session::TrackingMode;

/// The channel on which a RESP2 connection gets redirected invalidations.
const INVALIDATION_CHANNEL: &str = "__redis__:invalidate";

/// The keys that one invalidation names; `None` stands for all.
type StaleKeys = Option<Vec<Box<[u8]>>>;

/// A push for one connection.
pub(crate) enum Notice {
    Message(Arc<[u8]>),
    /// Of keys that this connection tracks.
    Invalidations(Vec<Invalidation>),
    Flush,
    /// Of keys that this other client tracks.
    Redirected(ClientId, StaleKeys),
    /// A redirected invalidation has found this client gone.
    RedirectBroken(ClientId),
    /// Lines for a monitor.
    Feed(Arc<Vec<u8>>),
    /// The slot of this shard channel has left the node.
    ChannelMoved(Box<[u8]>),
    /// The reply that a `Promise` stood for.
    Answer(Vec<u8>),
    /// The connection closes after the replies so far.
    Close,
}

impl Core<'_> {
    pub(super) fn receive_pushes(&mut self, pushes: Vec<Push>) {
        // Keys with one broadcast prefix share an invalidation.
        let mut broadcasts: IndexMap<(ClientId, Box<[u8]>), Vec<Invalidation>> = IndexMap::new();
        for push in pushes {
            match push {
                Push::Message { bytes, clients } => clients
                    .iter()
                    .for_each(|client| self.message(*client, &bytes)),
                Push::Invalidation(stale) => match stale.prefix {
                    Some(len) => broadcasts
                        .entry((stale.client, stale.key[..len].into()))
                        .or_default()
                        .push(stale),
                    None => self.notify(stale.client, Notice::Invalidations(vec![stale])),
                },
                Push::Flush => {
                    let tracking = self
                        .connections
                        .iter()
                        .filter(|(_, connection)| connection.may_be_tracking());
                    let clients: Vec<_> = tracking
                        .map(|(_, connection)| connection.client.id)
                        .collect();
                    clients
                        .into_iter()
                        .for_each(|client| self.notify(client, Notice::Flush));
                }
            }
        }
        for ((client, _), stale) in broadcasts {
            self.notify(client, Notice::Invalidations(stale));
        }
    }

    #[inline]
    fn message(&mut self, client: ClientId, bytes: &Arc<[u8]>) {
        let Some(&slot) = self.slots.get(&client) else {
            return;
        };
        let connection = &mut self.connections[slot];
        if connection.is_in_flight && !connection.is_unsubscribing {
            connection.held.push(Notice::Message(bytes.clone()));
        } else {
            self.write_push(slot, bytes);
        }
    }

    pub(super) fn notify(&mut self, client: ClientId, notice: Notice) {
        match self.slots.get(&client) {
            Some(&slot) if self.connections[slot].is_in_flight => {
                self.connections[slot].held.push(notice)
            }
            Some(&slot) => self.write_notice(slot, notice),
            None => self.bounce(client, &notice),
        }
    }

    /// Tells a client if the target of its redirected invalidation is gone or going.
    fn bounce(&self, target: ClientId, notice: &Notice) {
        if let Notice::Redirected(source, _) = *notice {
            (self.server).tell(source, News::Notice(source, Notice::RedirectBroken(target)));
        }
    }

    /// Writes what was held for a connection whose slice has been delivered.
    pub(super) fn release_held(&mut self, slot: Slot) {
        for notice in std::mem::take(&mut self.connections[slot].held) {
            self.write_notice(slot, notice);
        }
    }

    fn write_notice(&mut self, slot: Slot, notice: Notice) {
        let connection = &mut self.connections[slot];
        let client = connection.client.id;
        if connection.life >= Life::Closing {
            return self.bounce(client, &notice);
        }
        let session = connection.session.as_mut().expect("nothing is in flight");
        let keys = match (notice, &session.tracking) {
            (Notice::Message(bytes), _) => return self.write_push(slot, &bytes),
            (Notice::Feed(_), _) if session.monitoring.is_none() => return,
            (Notice::Feed(lines), _) => {
                self.output(slot).extend_from_slice(&lines);
                self.touch(slot);
                return self.enforce_output_limit(slot);
            }
            (Notice::Answer(bytes), _) => {
                (connection.is_awaiting, connection.activity.is_paused) = (false, false);
                self.output(slot).extend_from_slice(&bytes);
                self.review_login(slot, Life::Closing);
                return self.resume(slot);
            }
            (Notice::Close, _) => return self.end(slot, Life::Closing),
            (Notice::ChannelMoved(channel), _) => return self.end_subscription(slot, &channel),
            (Notice::Redirected(_, keys), _) => return self.write_invalidation(slot, keys, true),
            (_, None) => return,
            (Notice::RedirectBroken(target), _) => return self.break_redirect(slot, target),
            (Notice::Flush, _) => None,
            (Notice::Invalidations(stale), Some(tracking)) => {
                let is_wanted = |stale: &Invalidation| {
                    stale.prefix.is_some() == (tracking.mode == TrackingMode::Broadcast)
                        && !(stale.is_own_write && tracking.noloop)
                };
                let keys: IndexSet<_> = stale
                    .into_iter()
                    .filter(is_wanted)
                    .map(|stale| stale.key)
                    .collect();
                if keys.is_empty() {
                    return;
                }
                Some(keys.into_iter().collect())
            }
        };
        match session
            .tracking
            .as_ref()
            .and_then(|tracking| tracking.redirect)
        {
            None => self.write_invalidation(slot, keys, false),
            Some(target) if self.server.clients.get(target).is_some() => {
                (self.server).tell(
                    target,
                    News::Notice(target, Notice::Redirected(client, keys)),
                );
            }
            Some(target) => self.break_redirect(slot, target),
        }
    }

    fn break_redirect(&mut self, slot: Slot, target: ClientId) {
        let session = (self.connections[slot].session.as_mut()).expect("nothing is in flight");
        let Some(tracking) =
            (session.tracking.as_mut()).filter(|tracking| tracking.redirect == Some(target))
        else {
            return;
        };
        tracking.is_redirect_broken = true;
        let mut push = Reply::new(session.protocol);
        push.aggregate(Aggregate::Push, 2);
        push.bulk("tracking-redir-broken");
        push.integer(target as i64);
        if push.is_resp3() {
            self.write_push(slot, &push.bytes);
        }
    }

    fn write_invalidation(&mut self, slot: Slot, keys: StaleKeys, is_redirected: bool) {
        let session = self.connections[slot]
            .session
            .as_ref()
            .expect("nothing is in flight");
        let mut push = Reply::new(session.protocol);
        if push.is_resp3() {
            push.aggregate(Aggregate::Push, 2);
            push.bulk("invalidate");
        } else if is_redirected && session.is_subscribed() {
            push.array(3);
            push.bulk("message");
            push.bulk(INVALIDATION_CHANNEL);
        } else {
            return;
        }
        match keys {
            None => push.null(),
            Some(keys) => {
                push.array(keys.len());
                keys.iter().for_each(|key| push.bulk(key));
            }
        }
        self.write_push(slot, &push.bytes);
    }

    #[inline]
    pub(super) fn write_push(&mut self, slot: Slot, bytes: &[u8]) {
        let connection = &self.connections[slot];
        if connection.life >= Life::Closing {
            return;
        }
        let marker = if connection.protocol == Protocol::Resp3 {
            b'>'
        } else {
            b'*'
        };
        let output = self.output(slot);
        output.push(marker);
        output.extend_from_slice(&bytes[1..]);
        self.touch(slot);
        if self.output(slot).len() > super::core::MAX_SPARE_BUFFER_BYTES {
            self.enforce_output_limit(slot);
        }
    }
}
