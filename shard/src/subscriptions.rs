//! Pub/sub.
//!
//! A subscription is kept wherever a message for it can arise, so one shard finds all who get a
//! message. For most channels that is the shard of the channel's name, where PUBLISH runs. The channel
//! of one key's events is with that key. Patterns and the other channels of events are on every shard.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tessera_protocol::{Aggregate, Protocol, Reply};

use crate::topology::shard_of;
use crate::{Args, ClientId, Db, Push, Pushes, Recipients, Shard, ShardSet, glob_matches};

/// What a client can subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];

    /// Of `total` shards, those that keep the subscriptions to a name. The first counts them, and
    /// runs its PUBLISH.
    pub fn shards(self, name: &[u8], total: usize) -> ShardSet {
        let key = (name.strip_prefix(b"__keyspace@"))
            .and_then(|rest| Some(&rest[memchr::memmem::find(rest, b"__:")? + 3..]));
        match (self, key) {
            (Self::Channel, Some(key)) => ShardSet::only(shard_of(key, total)),
            _ if self.may_hear_events(name) => ShardSet::first_n(total),
            _ => ShardSet::only(shard_of(name, total)),
        }
    }

    /// The same for several names. No names stand for all.
    pub fn shards_of_all(self, names: Args, total: usize) -> ShardSet {
        let mut shards = ShardSet::EMPTY;
        names.for_each(|name| shards |= self.shards(name, total));
        if names.is_empty() {
            ShardSet::first_n(total)
        } else {
            shards
        }
    }

    /// The shard of a command whose first argument is a channel that it publishes to.
    pub fn publisher(self, args: Args, total: usize) -> ShardSet {
        ShardSet::only(self.shards(args.get(0).unwrap_or_default(), total).first())
    }

    fn may_hear_events(self, name: &[u8]) -> bool {
        self == Self::Pattern
            || self == Self::Channel
                && (name.starts_with(b"__key") || name.starts_with(b"__subkey"))
    }
}

#[derive(Default)]
struct Subscribers {
    members: BTreeSet<ClientId>,
    /// The members as messages carry them. It is absent after a change.
    list: Option<Recipients>,
}

impl Subscribers {
    /// Sends them a message of these strings, and tells how many they are.
    fn send(&mut self, pushes: &mut Pushes, strings: &[&[u8]]) -> usize {
        if !pushes.admits(&self.members, strings.iter().map(|it| it.len()).sum()) {
            return self.members.len();
        }
        let recipients = (self.list).get_or_insert_with(|| self.members.iter().copied().collect());
        let message = encode(pushes, strings);
        pushes.add(Push::Message(recipients.clone(), message));
        self.members.len()
    }
}

#[inline]
fn encode(pushes: &mut Pushes, strings: &[&[u8]]) -> Range<usize> {
    let (start, mut message) = (pushes.bytes.len(), Reply::new(Protocol::Resp3));
    message.bytes = std::mem::take(&mut pushes.bytes);
    message.aggregate(Aggregate::Push, strings.len());
    strings.iter().for_each(|string| message.bulk(string));
    pushes.bytes = message.bytes;
    start..pushes.bytes.len()
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// By topic, then by name.
    names: [BTreeMap<Box<[u8]>, Subscribers>; 3],
    /// How many of the names a keyspace event could match.
    for_events: usize,
}

impl Subscriptions {
    #[inline(always)]
    pub(crate) fn may_hear_events(&self) -> bool {
        self.for_events > 0
    }

    /// Sends a message to its subscribers, and tells how many get it.
    pub(crate) fn publish(
        &mut self,
        pushes: &mut Pushes,
        topic: Topic,
        [channel, payload]: [&[u8]; 2],
    ) -> usize {
        let is_sharded = topic == Topic::ShardChannel;
        let label: &[u8] = if is_sharded { b"smessage" } else { b"message" };
        let subscribers = self.names[topic as usize].get_mut(channel);
        let mut count = subscribers.map_or(0, |them| them.send(pushes, &[label, channel, payload]));
        for (pattern, them) in &mut self.names[Topic::Pattern as usize] {
            if !is_sharded && glob_matches(pattern, channel) {
                count += them.send(pushes, &[b"pmessage", pattern, channel, payload]);
            }
        }
        count
    }

    /// Ends all subscriptions to the shard channels that are lost, and tells their clients.
    pub(crate) fn end_shard_channels(
        &mut self,
        is_lost: impl Fn(&[u8]) -> bool,
        pushes: &mut Pushes,
    ) {
        let by_name = &mut self.names[Topic::ShardChannel as usize];
        for (name, them) in by_name.extract_if(.., |name, _| is_lost(name)) {
            let name = pushes.store(&name);
            (them.members.iter())
                .for_each(|client| pushes.add(Push::ChannelMoved(*client, name.clone())));
        }
    }
}

impl Shard {
    fn subscriptions(&self, topic: Topic) -> &BTreeMap<Box<[u8]>, Subscribers> {
        &self.observers.notifications.subscriptions.names[topic as usize]
    }

    /// Whether it is the one that counts the subscriptions to a name.
    fn counts(&self, topic: Topic, name: &[u8]) -> bool {
        topic.shards(name, self.total).first() == self.number
    }
}

impl Db<'_> {
    /// Sends a message to this server's subscribers, and tells how many get it. The channel's
    /// `Topic::publisher` must be held.
    pub fn publish_here(&mut self, topic: Topic, channel: &[u8], payload: &[u8]) -> usize {
        let shard = self.position_of(topic.shards(channel, self.total).first());
        let subscriptions = &mut self.shards[shard].observers.notifications.subscriptions;
        subscriptions.publish(&mut self.context.pushes, topic, [channel, payload])
    }

    /// The name's `Topic::shards` must be held, as for `unsubscribe`.
    pub fn subscribe(&mut self, topic: Topic, name: &[u8]) {
        self.change_subscribers(topic, name, BTreeSet::insert);
    }

    pub fn unsubscribe(&mut self, topic: Topic, name: &[u8]) {
        self.change_subscribers(topic, name, |members, client| members.remove(&client));
    }

    fn change_subscribers(
        &mut self,
        topic: Topic,
        name: &[u8],
        change: fn(&mut BTreeSet<ClientId>, ClientId) -> bool,
    ) {
        for shard in topic.shards(name, self.total).iter() {
            let shard = self.position_of(shard);
            let Subscriptions { names, for_events } =
                &mut self.shards[shard].observers.notifications.subscriptions;
            let (by_name, weight) = (
                &mut names[topic as usize],
                usize::from(topic.may_hear_events(name)),
            );
            let subscribers = by_name.entry(name.into()).or_insert_with(|| {
                *for_events += weight;
                Subscribers::default()
            });
            change(&mut subscribers.members, self.caller.client);
            subscribers.list = None;
            if subscribers.members.is_empty() {
                by_name.remove(name);
                *for_events -= weight;
            }
        }
    }

    /// Zero unless the shard that counts them is held.
    pub(crate) fn subscriber_count(&self, topic: Topic, name: &[u8]) -> usize {
        let counter = self.shards.iter().find(|shard| shard.counts(topic, name));
        (counter.and_then(|shard| shard.subscriptions(topic).get(name)))
            .map_or(0, |them| them.members.len())
    }
}

/// The names that have subscribers, and that these shards count.
pub fn subscribed_names(shards: &[Box<Shard>], topic: Topic) -> impl Iterator<Item = &[u8]> {
    shards.iter().flat_map(move |shard| {
        let names = shard.subscriptions(topic).keys().map(|name| &**name);
        names.filter(move |name| shard.counts(topic, name))
    })
}
