//! Client-side caching: who must be told when a key changes.
//!
//! As in Redis, a key's name is tracked whatever its database, and a client that stops tracking
//! stays in the table until its keys change; its core then drops the invalidation.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::{ClientId, Context, Db, Push, Shard, core_of};

/// A key that this many connections have read is invalidated, so that those long gone are forgotten.
const MAX_READERS: usize = 1 << 16;

/// Tells a client that its copy of a key is stale.
pub struct Invalidation {
    pub client: ClientId,
    pub key: Box<[u8]>,
    /// The length of the prefix that it asked for, in broadcast mode.
    pub prefix: Option<usize>,
    /// It changed the key itself.
    pub is_own_write: bool,
}

/// The size of a shard's tracking table, for INFO.
#[derive(Clone, Copy)]
pub struct TrackingCensus {
    pub keys: usize,
    pub items: usize,
    /// All shards have the same prefixes.
    pub prefixes: usize,
}

#[derive(Default)]
pub(crate) struct Tracking {
    readers: IndexMap<Box<[u8]>, BTreeSet<ClientId>, RandomState>,
    items: usize,
    listeners: BTreeMap<Box<[u8]>, BTreeSet<ClientId>>,
}

impl Tracking {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.readers.is_empty() && self.listeners.is_empty()
    }
}

impl Shard {
    pub fn tracking_census(&self) -> TrackingCensus {
        let Tracking {
            readers,
            items,
            listeners,
        } = &self.tracking;
        TrackingCensus {
            keys: readers.len(),
            items: *items,
            prefixes: listeners.len(),
        }
    }

    /// Tells those who cache a key that it has changed.
    pub(crate) fn invalidate(&mut self, context: &mut Context, key: &[u8]) {
        self.forget_readers(context, key, context.writer);
        for (prefix, clients) in self
            .tracking
            .listeners
            .iter()
            .filter(|(prefix, _)| key.starts_with(prefix))
        {
            self.tell(context, clients, key, Some(prefix.len()), context.writer);
        }
    }

    fn forget_readers(&mut self, context: &mut Context, key: &[u8], writer: Option<ClientId>) {
        let readers = &mut self.tracking.readers;
        let Some(clients) = readers.swap_remove(key) else {
            return;
        };
        if readers.capacity() > 64 + readers.len() * 8 {
            readers.shrink_to(readers.len() * 2);
        }
        self.tracking.items -= clients.len();
        self.tell(context, &clients, key, None, writer);
    }

    fn tell(
        &self,
        context: &mut Context,
        clients: &BTreeSet<ClientId>,
        key: &[u8],
        prefix: Option<usize>,
        writer: Option<ClientId>,
    ) {
        for &client in clients {
            let invalidation = Invalidation {
                client,
                key: key.into(),
                prefix,
                is_own_write: writer == Some(client),
            };
            context.pushes.push((
                core_of(client, self.total),
                Push::Invalidation(invalidation),
            ));
        }
    }

    /// Invalidates up to `limit` random keys beyond this shard's share of `tracking-table-max-keys`.
    /// Tells whether that was not enough.
    pub(crate) fn trim_tracking(&mut self, context: &mut Context, limit: usize) -> bool {
        let share = match self.settings.tracking_table_max_keys {
            0 => usize::MAX,
            most => most / self.total + usize::from(self.number < most % self.total),
        };
        let excess = self.tracking.readers.len().saturating_sub(share);
        for _ in 0..excess.min(limit) {
            let at = self.rng.usize(..self.tracking.readers.len());
            let key = self.tracking.readers.keys()[at].clone();
            self.forget_readers(context, &key, None);
        }
        excess > limit
    }

    /// Makes all tracking clients of this core drop everything. Every shard does this together.
    pub(crate) fn invalidate_all(&mut self, context: &mut Context) {
        (self.tracking.readers, self.tracking.items) = Default::default();
        context.pushes.push((self.number, Push::Flush));
    }
}

impl Db<'_> {
    /// Notes that the caller has read a key.
    pub(crate) fn track(&mut self, key: &[u8]) {
        let client = self.caller.client;
        let (shard, context) = self.home(key);
        let readers = shard.tracking.readers.entry(key.into()).or_default();
        shard.tracking.items += usize::from(readers.insert(client));
        if readers.len() >= MAX_READERS {
            shard.forget_readers(context, key, None);
        }
        shard.trim_tracking(context, 2);
    }

    /// Starts or stops telling the caller of all keys with this prefix, on the held shards.
    pub fn listen_to_prefix(&mut self, prefix: &[u8], listens: bool) {
        for shard in self.shards.iter_mut() {
            let clients = shard.tracking.listeners.entry(prefix.into()).or_default();
            if listens {
                clients.insert(self.caller.client);
            } else {
                clients.remove(&self.caller.client);
            }
            if clients.is_empty() {
                shard.tracking.listeners.remove(prefix);
            }
        }
    }
}
