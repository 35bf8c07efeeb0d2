//! WATCH: which clients want to know whether a key changes.

use foldhash::HashMap;

use super::{Change, ChangeContext, DatabaseChange, Observer};
use crate::key_map::KeyMap;
use crate::{Caller, ClientId, Db, Settings};

#[derive(Default)]
struct Watched {
    version: u64,
    /// The version that each watcher saw, so a change costs the same for any number of them.
    watchers: HashMap<ClientId, u64>,
}

#[derive(Default)]
pub(crate) struct Watches(KeyMap<Watched>);

impl Watches {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn touch(&mut self, database: u16, key: &[u8]) {
        if let Some(watched) = self.0.get_mut(database, key) {
            watched.version += 1;
        }
    }
}

impl Observer for Watches {
    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    fn key_changed(&mut self, _: &mut ChangeContext, database: u16, key: &[u8], change: Change) {
        if self.len() > 0 && change.is_seen_by_clients() {
            self.touch(database, key);
        }
    }

    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
        for (database, key) in scope.concerned(change, |database| self.0.keys(database)) {
            self.touch(database, &key);
        }
    }
}

impl Db<'_> {
    /// Starts to watch a key. A key that has already expired goes first, so that its removal does
    /// not count as a change.
    pub fn watch(&mut self, key: &[u8]) {
        let Caller {
            client, database, ..
        } = self.caller;
        let (shard, context) = self.home(key);
        let _ = shard.find(context, database, key);
        let watched = shard.observers.watches.0.get_or_default(database, key);
        watched.watchers.entry(client).or_insert(watched.version);
    }

    /// Stops watching a key, and tells whether it has changed or expired in the meantime.
    pub fn unwatch(&mut self, caller: Caller, key: &[u8]) -> bool {
        let Caller {
            client, database, ..
        } = caller;
        let (shard, context) = self.home(key);
        let _ = shard.find(context, database, key);
        let Some(watched) = shard.observers.watches.0.get_mut(database, key) else {
            return false;
        };
        let changed =
            (watched.watchers.remove(&client)).is_some_and(|seen| seen != watched.version);
        if watched.watchers.is_empty() {
            shard.observers.watches.0.remove(database, key);
        }
        changed
    }
}
