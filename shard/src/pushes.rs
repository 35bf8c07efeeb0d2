//! What commands have for clients other than their own replies: messages, invalidations, and the
//! ends of waits.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{ClientId, Wakeup};

/// What has caused a push. Causes sort as one shard would have met them, whichever shards did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    /// The command or transaction, counting from 1. What precedes all of a batch's commands has 0.
    pub step: u32,
    pub stage: Stage,
    /// Rises from one key or command of a step to the next.
    argument: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Command,
    /// The waiters that it has made ready are served.
    Waiters,
    /// Room is made for what it has stored.
    Eviction,
}

impl Cause {
    #[inline(always)]
    pub fn command(unit: u32, argument: u32) -> Self {
        Self {
            step: unit + 1,
            stage: Stage::Command,
            argument,
        }
    }

    #[inline]
    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }
}

/// Those who get a message.
#[derive(Clone)]
pub enum Recipients {
    One(ClientId),
    Many(Arc<[ClientId]>),
}

impl Recipients {
    #[inline]
    pub fn as_slice(&self) -> &[ClientId] {
        match self {
            Self::One(client) => std::slice::from_ref(client),
            Self::Many(clients) => clients,
        }
    }
}

impl FromIterator<ClientId> for Recipients {
    fn from_iter<I: IntoIterator<Item = ClientId>>(clients: I) -> Self {
        let clients = Arc::<[_]>::from_iter(clients);
        match *clients {
            [client] => Self::One(client),
            _ => Self::Many(clients),
        }
    }
}

/// Its ranges are of `Pushes::bytes`.
pub enum Push {
    /// It is encoded in RESP3, from which RESP2 differs in the first byte.
    Message(Recipients, Range<usize>),
    Invalidation(Invalidation),
    Wakeup(ClientId, Wakeup),
    /// The slot of this shard channel has left the node.
    ChannelMoved(ClientId, Range<usize>),
    /// Its messages have passed the output limit, and later ones are not built.
    Overflow(ClientId),
    /// A channel and a payload, for the other nodes of the cluster.
    Relay([Box<[u8]>; 2]),
}

/// Tells a client that its copy of a key is stale.
#[derive(Clone)]
pub struct Invalidation {
    pub tracker: ClientId,
    /// The client that is told in its place.
    pub redirect: Option<ClientId>,
    /// `None` stands for all keys.
    pub key: Option<Range<usize>>,
    /// The length of the prefix that it asked for, in broadcast mode.
    pub prefix: Option<u32>,
}

#[derive(Default)]
pub struct Pushes {
    /// That of whatever is added now.
    pub cause: Cause,
    /// In the order of their causes.
    pub list: Vec<(Cause, Push)>,
    pub bytes: Vec<u8>,
    /// A subscriber that gets more bytes than this at once will be closed. Zero is no limit.
    limit: usize,
    /// What each subscriber has got since all the bytes together came near the limit.
    received: HashMap<ClientId, usize>,
}

impl Pushes {
    /// Nothing that is added from now on can be read by its client before the rest is built.
    #[inline]
    pub fn begin(&mut self, limit: usize) {
        (self.cause, self.limit) = (Cause::default(), limit);
        if !self.received.is_empty() {
            self.received = HashMap::default();
        }
    }

    /// Counts a message for its subscribers, and tells whether any of them can take it.
    #[inline]
    pub(crate) fn admits(&mut self, subscribers: &BTreeSet<ClientId>, len: usize) -> bool {
        if self.limit == 0 || self.bytes.len() + len <= self.limit / 8 {
            return true;
        }
        let mut is_wanted = false;
        for client in subscribers {
            let received = self.received.entry(*client).or_default();
            let had_room = *received <= self.limit;
            *received += len;
            is_wanted |= *received <= self.limit;
            if had_room && *received > self.limit {
                self.add(Push::Overflow(*client));
            }
        }
        is_wanted
    }

    #[inline]
    pub(crate) fn add(&mut self, push: Push) {
        self.list.push((self.cause, push));
    }

    pub(crate) fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    /// Takes out the wakeups, and leaves the rest.
    pub fn take_wakeups(&mut self) -> impl Iterator<Item = (ClientId, Wakeup)> {
        let wakeups = (self.list).extract_if(.., |(_, push)| matches!(push, Push::Wakeup(..)));
        wakeups.filter_map(|(_, push)| match push {
            Push::Wakeup(client, wakeup) => Some((client, wakeup)),
            _ => None,
        })
    }
}
