//! Client-side caching: who must be told when a key changes.
//!
//! As in Redis, a key's name is tracked whatever its database, and a client that stops tracking
//! stays in the table until its keys change; its core then drops the invalidation.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Change, DatabaseChange, Observer, Scope};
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
    /// Tells those who cache a key that it has changed.
    #[inline(never)]
    fn invalidate(
        &mut self,
        context: &mut Context,
        shards: usize,
        key: &[u8],
        writer: Option<ClientId>,
    ) {
        self.forget_readers(context, shards, key, writer);
        for (prefix, clients) in self
            .listeners
            .iter()
            .filter(|(prefix, _)| key.starts_with(prefix))
        {
            tell(context, shards, clients, key, Some(prefix.len()), writer);
        }
    }

    fn forget_readers(
        &mut self,
        context: &mut Context,
        shards: usize,
        key: &[u8],
        writer: Option<ClientId>,
    ) {
        let readers = &mut self.readers;
        let Some(clients) = readers.swap_remove(key) else {
            return;
        };
        if readers.capacity() > 64 + readers.len() * 8 {
            readers.shrink_to(readers.len() * 2);
        }
        self.items -= clients.len();
        tell(context, shards, &clients, key, None, writer);
    }
}

fn tell(
    context: &mut Context,
    shards: usize,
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
        context
            .pushes
            .push((core_of(client, shards), Push::Invalidation(invalidation)));
    }
}

impl Observer for Tracking {
    #[inline(always)]
    fn key_changed(&mut self, scope: &mut Scope, _: u16, key: &[u8], change: Change) {
        if !(self.readers.is_empty() && self.listeners.is_empty()) && change.is_seen_by_clients() {
            // Expiry and eviction are nobody's writes, even if a client's command brings them about.
            let is_commanded = !matches!(change, Change::Lost | Change::FieldsExpired);
            let writer = scope.context.writer.filter(|_| is_commanded);
            self.invalidate(scope.context, scope.shards, key, writer);
        }
    }

    /// A flush makes all tracking clients of this core drop everything. As in Redis, a swap does not.
    fn databases_changed(&mut self, scope: &mut Scope, change: DatabaseChange) {
        if let DatabaseChange::Flushing(_) = change {
            (self.readers, self.items) = Default::default();
            scope.context.pushes.push((scope.shard, Push::Flush));
        }
    }
}

impl Shard {
    pub fn tracking_census(&self) -> TrackingCensus {
        let Tracking {
            readers,
            items,
            listeners,
        } = &self.observers.tracking;
        TrackingCensus {
            keys: readers.len(),
            items: *items,
            prefixes: listeners.len(),
        }
    }

    /// Invalidates up to `limit` random keys beyond this shard's share of `tracking-table-max-keys`.
    /// Tells whether that was not enough.
    pub(crate) fn trim_tracking(&mut self, context: &mut Context, limit: usize) -> bool {
        let share = match self.settings.tracking_table_max_keys {
            0 => usize::MAX,
            most => most / self.total + usize::from(self.number < most % self.total),
        };
        let excess = self.observers.tracking.readers.len().saturating_sub(share);
        for _ in 0..excess.min(limit) {
            let at = self.rng.usize(..self.observers.tracking.readers.len());
            let key = self.observers.tracking.readers.keys()[at].clone();
            self.observers
                .tracking
                .forget_readers(context, self.total, &key, None);
        }
        excess > limit
    }
}

impl Db<'_> {
    /// Notes that the caller has read a key.
    pub(crate) fn track(&mut self, key: &[u8]) {
        let client = self.caller.client;
        let (shard, context) = self.home(key);
        let readers = shard
            .observers
            .tracking
            .readers
            .entry(key.into())
            .or_default();
        shard.observers.tracking.items += usize::from(readers.insert(client));
        if readers.len() >= MAX_READERS {
            shard
                .observers
                .tracking
                .forget_readers(context, shard.total, key, None);
        }
        shard.trim_tracking(context, 2);
    }

    /// Starts or stops telling the caller of all keys with this prefix, on the held shards.
    pub fn listen_to_prefix(&mut self, prefix: &[u8], listens: bool) {
        for shard in self.shards.iter_mut() {
            let clients = shard
                .observers
                .tracking
                .listeners
                .entry(prefix.into())
                .or_default();
            if listens {
                clients.insert(self.caller.client);
            } else {
                clients.remove(&self.caller.client);
            }
            if clients.is_empty() {
                shard.observers.tracking.listeners.remove(prefix);
            }
        }
    }
}
