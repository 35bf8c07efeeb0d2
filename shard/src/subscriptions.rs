//! Pub/sub.
//!
//! A shard keeps the subscriptions of the clients of its own core, and every shard runs every
//! PUBLISH. Shards run batches in one order, so all subscribers see messages in that order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tessera_protocol::{Aggregate, Protocol, Reply};

use crate::{ClientId, Context, Db, Invalidation, Shard, core_of, glob_matches};

/// What a client can subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

/// Something for clients that they did not just ask for.
pub enum Push {
    /// For clients of one core. It is encoded in RESP3, from which RESP2 differs in the first byte.
    Message {
        bytes: Arc<[u8]>,
        clients: Arc<[ClientId]>,
    },
    Invalidation(Invalidation),
    /// A database was flushed: all tracking clients of the core drop their caches.
    Flush,
}

#[derive(Default)]
struct Subscribers {
    members: BTreeSet<ClientId>,
    /// The members as messages carry them, until they change.
    list: Option<Arc<[ClientId]>>,
}

impl Subscribers {
    /// Sends them a message of these strings, and tells how many they are.
    fn send(&mut self, context: &mut Context, core: usize, strings: &[&[u8]]) -> usize {
        let mut message = Reply::new(Protocol::Resp3);
        message
            .bytes
            .reserve(strings.iter().map(|string| string.len() + 32).sum());
        message.aggregate(Aggregate::Push, strings.len());
        strings.iter().for_each(|string| message.bulk(string));
        let clients = (self
            .list
            .get_or_insert_with(|| self.members.iter().copied().collect()))
        .clone();
        context.pushes.push((
            core,
            Push::Message {
                bytes: message.bytes.into(),
                clients,
            },
        ));
        self.members.len()
    }
}

/// By topic, then by name.
#[derive(Default)]
pub(crate) struct Subscriptions([BTreeMap<Box<[u8]>, Subscribers>; 3]);

impl Subscriptions {
    /// Ends all subscriptions to the shard channels that are lost, and adds them to `ended`.
    pub(crate) fn end_shard_channels(
        &mut self,
        is_lost: impl Fn(&[u8]) -> bool,
        ended: &mut Vec<(ClientId, Box<[u8]>)>,
    ) {
        let by_name = &mut self.0[Topic::ShardChannel as usize];
        for (name, them) in by_name.extract_if(.., |name, _| is_lost(name)) {
            ended.extend(
                them.members
                    .into_iter()
                    .map(|client| (client, name.clone())),
            );
        }
    }
}

impl Shard {
    /// Sends a message to this core's subscribers, and tells how many get it.
    pub fn publish(
        &mut self,
        context: &mut Context,
        topic: Topic,
        channel: &[u8],
        payload: &[u8],
    ) -> usize {
        let (core, by_topic) = (self.number, &mut self.subscriptions.0);
        let label: &[u8] = if topic == Topic::Channel {
            b"message"
        } else {
            b"smessage"
        };
        let subscribers = by_topic[topic as usize].get_mut(channel);
        let mut count = subscribers.map_or(0, |them| {
            them.send(context, core, &[label, channel, payload])
        });
        for (pattern, them) in by_topic[Topic::Pattern as usize]
            .iter_mut()
            .filter(|_| topic == Topic::Channel)
        {
            if glob_matches(pattern, channel) {
                count += them.send(context, core, &[b"pmessage", pattern, channel, payload]);
            }
        }
        count
    }
}

impl Db<'_> {
    /// Sends a message to the held shards' subscribers, and tells how many get it.
    pub fn publish_here(&mut self, topic: Topic, channel: &[u8], payload: &[u8]) -> usize {
        let shards = self.shards.iter_mut();
        shards
            .map(|shard| shard.publish(self.context, topic, channel, payload))
            .sum()
    }

    fn own_subscriptions(&mut self, topic: Topic) -> &mut BTreeMap<Box<[u8]>, Subscribers> {
        let position = self.position_of(core_of(self.caller.client, self.total));
        &mut self.shards[position].subscriptions.0[topic as usize]
    }

    /// The shard of the caller's core must be held, as for `unsubscribe`.
    pub fn subscribe(&mut self, topic: Topic, name: &[u8]) {
        let client = self.caller.client;
        let subscribers = self
            .own_subscriptions(topic)
            .entry(name.into())
            .or_default();
        subscribers.members.insert(client);
        subscribers.list = None;
    }

    pub fn unsubscribe(&mut self, topic: Topic, name: &[u8]) {
        let client = self.caller.client;
        let by_name = self.own_subscriptions(topic);
        if let Some(subscribers) = by_name.get_mut(name) {
            subscribers.members.remove(&client);
            subscribers.list = None;
            if subscribers.members.is_empty() {
                by_name.remove(name);
            }
        }
    }

    pub(crate) fn subscriber_count(&self, topic: Topic, name: &[u8]) -> usize {
        let found = self
            .shards
            .iter()
            .filter_map(|shard| shard.subscriptions.0[topic as usize].get(name));
        found.map(|subscribers| subscribers.members.len()).sum()
    }
}

/// The names that have subscribers on any of the shards.
pub fn subscribed_names(shards: &[Box<Shard>], topic: Topic) -> BTreeSet<&[u8]> {
    let maps = shards
        .iter()
        .map(|shard| &shard.subscriptions.0[topic as usize]);
    maps.flat_map(|by_name| by_name.keys().map(|name| &**name))
        .collect()
}
