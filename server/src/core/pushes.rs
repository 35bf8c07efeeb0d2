//! Puts messages and invalidations into a connection's output, in their place among its replies.
//!
//! While a connection has a slice in flight its pushes are held, and they follow the slice's
//! replies. So no message precedes the reply to its SUBSCRIBE, and no invalidation precedes the
//! value that it invalidates. Only a slice that unsubscribes lets messages pass, so that none
//! follows its reply.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use tessera_protocol::{Aggregate, Protocol, Reply};
use tessera_shard::{ClientId, Invalidation, Push, Topic};

use super::Core;
use super::connection::{Flight, Life, Stall};
use crate::client::TrackingMode;
use crate::order::{ConnectionId, Notice, StaleKeys};

/// The channel on which a RESP2 connection gets redirected invalidations.
const INVALIDATION_CHANNEL: &str = "__redis__:invalidate";

impl Core {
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
        let Some(&id) = self.by_client.get(&client) else {
            return;
        };
        let connection = &mut self.connections[id];
        if connection.flight == Flight::Away {
            connection.held.push(Notice::Message(bytes.clone()));
        } else {
            self.write_push(id, bytes);
        }
    }

    pub(crate) fn notify(&mut self, client: ClientId, notice: Notice) {
        match self.by_client.get(&client) {
            Some(&id) if self.connections[id].is_in_flight() => {
                self.connections[id].held.push(notice)
            }
            Some(&id) => self.write_notice(id, notice),
            None => self.bounce(client, &notice),
        }
    }

    /// Tells a client if the target of its redirected invalidation is gone or going.
    fn bounce(&self, target: ClientId, notice: &Notice) {
        if let Notice::Redirected(source, _) = *notice {
            self.cores
                .order
                .notify(source, Notice::RedirectBroken(target));
        }
    }

    /// Writes what was held for a connection whose slice has been delivered.
    pub(super) fn release_held(&mut self, id: ConnectionId) {
        for notice in std::mem::take(&mut self.connections[id].held) {
            self.write_notice(id, notice);
        }
    }

    fn write_notice(&mut self, id: ConnectionId, notice: Notice) {
        let connection = &mut self.connections[id];
        let client = connection.client.id;
        if connection.life >= Life::Closing {
            return self.bounce(client, &notice);
        }
        let session = connection.session.as_mut().expect("nothing is in flight");
        let keys = match (notice, &session.tracking) {
            (Notice::Message(bytes), _) => return self.write_push(id, &bytes),
            (Notice::MonitorLines(_), _) if session.monitoring.is_none() => return,
            (Notice::MonitorLines(lines), _) => {
                self.output(id).extend_from_slice(&lines);
                self.touch(id);
                return self.enforce_output_limit(id);
            }
            (Notice::Answer(bytes), _) => {
                connection.stall = Stall::None;
                self.output(id).extend_from_slice(&bytes);
                self.review_login(id, Life::Closing);
                return self.resume(id);
            }
            (Notice::Close, _) => return self.end(id, Life::Closing),
            (Notice::ChannelMoved(channel), _) => return self.end_subscription(id, &channel),
            (Notice::Redirected(_, keys), _) => return self.write_invalidation(id, keys, true),
            (_, None) => return,
            (Notice::RedirectBroken(target), _) => return self.break_redirect(id, target),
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
            None => self.write_invalidation(id, keys, false),
            Some(target) if self.cores.clients.get(target).is_some() => {
                self.cores
                    .order
                    .notify(target, Notice::Redirected(client, keys));
            }
            Some(target) => self.break_redirect(id, target),
        }
    }

    fn break_redirect(&mut self, id: ConnectionId, target: ClientId) {
        let session = (self.connections[id].session.as_mut()).expect("nothing is in flight");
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
            self.write_push(id, &push.bytes);
        }
    }

    fn write_invalidation(&mut self, id: ConnectionId, keys: StaleKeys, is_redirected: bool) {
        let session = self.connections[id]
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
        self.write_push(id, &push.bytes);
    }

    #[inline]
    pub(super) fn write_push(&mut self, id: ConnectionId, bytes: &[u8]) {
        let connection = &self.connections[id];
        if connection.life >= Life::Closing {
            return;
        }
        let marker = if connection.protocol == Protocol::Resp3 {
            b'>'
        } else {
            b'*'
        };
        let output = self.output(id);
        output.push(marker);
        output.extend_from_slice(&bytes[1..]);
        self.touch(id);
        if self.output(id).len() > super::turn::MAX_SPARE_BUFFER_BYTES {
            self.enforce_output_limit(id);
        }
    }

    /// Ends a subscription whose shard channel has left this node, and tells the client.
    pub(super) fn end_subscription(&mut self, id: ConnectionId, channel: &[u8]) {
        let session = (self.connections[id].session.as_mut()).expect("nothing is in flight");
        let channels = &mut session.subscriptions[Topic::ShardChannel as usize];
        if channels.remove(channel) {
            let mut push = Reply::new(session.protocol);
            push.aggregate(Aggregate::Push, 3);
            push.bulk("sunsubscribe");
            push.bulk(channel);
            push.count(channels.len());
            self.write_push(id, &push.bytes);
        }
    }
}
