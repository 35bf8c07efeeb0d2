//! The source's side of MIGRATE: its keys as requests for the target, and their removal.

use std::collections::BTreeSet;

use tessera_protocol::{IntegerText, encode_request, slot};

use crate::effects::BATCH;
use crate::rdb::payload;
use crate::{Bar, Db, Event, Route, Words};

impl Db<'_> {
    /// Looks a key up as a reading command does.
    pub fn is_live(&mut self, key: &[u8]) -> bool {
        self.entry(key).is_some()
    }

    /// Whether a key's slot is on its way to another node.
    pub(crate) fn is_migrating(&self, key: &[u8]) -> bool {
        self.settings().cluster_enabled
            && matches!(self.routes().of(slot(key)), Route::Migrating { .. })
    }

    /// Appends the request that makes the key on another server. Tells whether there is such a key.
    pub fn export(&self, key: &[u8], replace: bool, out: &mut Vec<u8>) -> bool {
        let Some(entry) = self.peek(key) else {
            return false;
        };
        let name = match self.settings().cluster_enabled {
            true => "RESTORE-ASKING",
            false => "RESTORE",
        };
        let left = (entry.deadline()).map_or(0, |deadline| (deadline - self.now()).max(1));
        let (mut text, payload) = (
            IntegerText::new(),
            payload::dump(entry, self.settings(), self.is_migrating(key)),
        );
        let words = [
            name.as_bytes(),
            key,
            text.format(left).as_ref(),
            &payload,
            b"REPLACE",
        ];
        encode_request(out, &words[..4 + usize::from(replace)]);
        true
    }

    /// Removes the keys of some slots from every database. It needs no index of slots.
    pub fn remove_slots(&mut self, is_meant: impl Fn(u16) -> bool) {
        let databases = self
            .shards
            .iter()
            .flat_map(|shard| shard.tables.databases());
        for database in databases.collect::<BTreeSet<_>>() {
            self.select(database);
            let keys = self.entries().map(|entry| entry.key());
            let keys: Vec<Box<[u8]>> = keys
                .filter(|key| is_meant(slot(key)))
                .map(Box::from)
                .collect();
            for batch in keys.chunks(BATCH) {
                self.remove_exported(batch.iter().map(AsRef::as_ref).collect());
            }
        }
    }

    /// Removes keys of one slot, unless its bar has been lifted and clients may have written them since.
    /// Strays have no events, since the keys of their names live on at another node.
    pub fn remove_barred(&mut self, keys: Vec<&[u8]>) {
        match keys.first().and_then(|key| self.routes().bar(slot(key))) {
            Some(Bar::Doubt) => self.remove_exported(keys),
            Some(Bar::Strays) => {
                (keys.iter()).for_each(|key| self.remove_as(key, Event::UNANNOUNCED));
                self.rewrite_if_changed(&[&"DEL", &keys as &dyn Words]);
            }
            Some(Bar::Import | Bar::Handoff) | None => {}
        }
    }

    /// Removes keys that the target has taken.
    pub fn remove_exported(&mut self, mut keys: Vec<&[u8]>) {
        self.redirect_waiters_of(&keys);
        keys.retain(|key| self.remove(key));
        if !keys.is_empty() {
            self.record(&[&"DEL", &keys as &dyn Words]);
        }
    }
}
