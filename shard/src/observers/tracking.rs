//! Client-side caching: who must be told when a key changes.
//!
//! As in Redis, a key's name is tracked whatever its database, and a client that stops tracking
//! stays among a key's readers until the key changes. Every shard knows which clients are tracking.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Change, ChangeContext, DatabaseChange, Observer};
use crate::{ClientId, Context, Db, Invalidation, Push, Pushes, Settings, Shard};

/// A key that this many connections have read is invalidated, so that those long gone are forgotten.
const MAX_READERS: usize = 1 << 16;

/// The options of a client that is tracking.
#[derive(Clone, Copy)]
pub struct Tracker {
    pub redirect: Option<ClientId>,
    pub is_broadcast: bool,
    pub noloop: bool,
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
pub(crate) struct TrackingTable {
    readers: IndexMap<Box<[u8]>, BTreeSet<ClientId>, RandomState>,
    items: usize,
    prefixes: BTreeMap<Box<[u8]>, BTreeSet<ClientId>>,
    trackers: BTreeMap<ClientId, Tracker>,
}

impl TrackingTable {
    /// Tells those who cache a key that it has changed.
    #[inline(never)]
    fn invalidate(&mut self, pushes: &mut Pushes, key: &[u8], writer: Option<ClientId>) {
        self.forget_readers(pushes, key, writer);
        let listeners = (self.prefixes.iter())
            .filter(|(prefix, _)| key.starts_with(prefix))
            .flat_map(|(prefix, clients)| {
                clients
                    .iter()
                    .map(|client| (*client, Some(prefix.len() as u32)))
            });
        self.tell(pushes, listeners, key, writer);
    }

    fn forget_readers(&mut self, pushes: &mut Pushes, key: &[u8], writer: Option<ClientId>) {
        let readers = &mut self.readers;
        let Some(clients) = readers.swap_remove(key) else {
            return;
        };
        if readers.capacity() > 64 + readers.len() * 8 {
            readers.shrink_to(readers.len() * 2);
        }
        self.items -= clients.len();
        self.tell(
            pushes,
            clients.into_iter().map(|client| (client, None)),
            key,
            writer,
        );
    }

    /// Each client comes with the length of its prefix, if it has asked for one.
    fn tell(
        &self,
        pushes: &mut Pushes,
        clients: impl Iterator<Item = (ClientId, Option<u32>)>,
        key: &[u8],
        writer: Option<ClientId>,
    ) {
        let mut stored = None;
        for (client, prefix) in clients {
            let is_wanted = |tracker: &&Tracker| {
                tracker.is_broadcast == prefix.is_some()
                    && !(tracker.noloop && writer == Some(client))
            };
            if let Some(tracker) = self.trackers.get(&client).filter(is_wanted) {
                let key = stored.get_or_insert_with(|| pushes.store(key)).clone();
                pushes.add(Push::Invalidation(Invalidation {
                    tracker: client,
                    redirect: tracker.redirect,
                    key: Some(key),
                    prefix,
                }));
            }
        }
    }
}

impl Observer for TrackingTable {
    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        self.readers.is_empty() && self.prefixes.is_empty()
    }

    #[inline(always)]
    fn key_changed(&mut self, scope: &mut ChangeContext, _: u16, key: &[u8], change: Change) {
        if !(self.readers.is_empty() && self.prefixes.is_empty()) && change.is_seen_by_clients() {
            // Expiry and eviction are nobody's writes, even if a client's command brings them about.
            let is_commanded = !matches!(change, Change::Lost | Change::FieldsExpired);
            let writer = scope.context.writer.filter(|_| is_commanded);
            self.invalidate(&mut scope.context.pushes, key, writer);
        }
    }

    /// A flush makes all tracking clients drop everything. As in Redis, a swap does not.
    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
        if let DatabaseChange::Flushing(_) = change {
            (self.readers, self.items) = Default::default();
            for (client, tracker) in self.trackers.iter().filter(|_| scope.shard == 0) {
                scope.context.pushes.add(Push::Invalidation(Invalidation {
                    tracker: *client,
                    redirect: tracker.redirect,
                    key: None,
                    prefix: None,
                }));
            }
        }
    }
}

impl Shard {
    pub fn tracking_census(&self) -> TrackingCensus {
        let TrackingTable {
            readers,
            items,
            prefixes,
            ..
        } = &self.observers.tracking;
        TrackingCensus {
            keys: readers.len(),
            items: *items,
            prefixes: prefixes.len(),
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
                .forget_readers(&mut context.pushes, &key, None);
        }
        excess > limit
    }
}

impl Db<'_> {
    /// Notes that the caller has read a key.
    pub fn track(&mut self, key: &[u8]) {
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
                .forget_readers(&mut context.pushes, key, None);
        }
        shard.trim_tracking(context, 2);
    }

    /// Has the held shards tell the caller of changes, also to all keys with these further prefixes.
    pub fn start_tracking(&mut self, tracker: Tracker, prefixes: &BTreeSet<Box<[u8]>>) {
        for shard in self.shards.iter_mut() {
            let (tracking, client) = (&mut shard.observers.tracking, self.caller.client);
            tracking.trackers.insert(client, tracker);
            for prefix in prefixes {
                tracking
                    .prefixes
                    .entry(prefix.clone())
                    .or_default()
                    .insert(client);
            }
        }
    }

    /// `prefixes` are all that the caller has asked for.
    pub fn stop_tracking<'p>(&mut self, prefixes: impl Iterator<Item = &'p [u8]> + Clone) {
        for shard in self.shards.iter_mut() {
            let (tracking, client) = (&mut shard.observers.tracking, self.caller.client);
            tracking.trackers.remove(&client);
            for prefix in prefixes.clone() {
                let clients = tracking.prefixes.get_mut(prefix);
                if clients.is_some_and(|clients| clients.remove(&client) && clients.is_empty()) {
                    tracking.prefixes.remove(prefix);
                }
            }
        }
    }
}
