//! Operations on whole databases. Their commands reach all shards.

use crate::observers::DatabaseChange;
use crate::table::{Entry, Table, scan_page};
use crate::{CommandError, CommandResult, Db, Expiring, Settings, Shard, Spoilage, search};

/// As in Redis, RANDOMKEY on a replica settles for a hidden key after this many draws.
const HIDDEN_DRAWS: usize = 100;

/// Of things that each have a number of keys, the one with the key at a position, and the position there.
fn locate<T>(mut counted: impl Iterator<Item = (T, usize)>, mut position: usize) -> (T, usize) {
    let found = counted.find(|(_, count)| {
        let rest = position.checked_sub(*count);
        rest.map(|rest| position = rest).is_none()
    });
    (found.expect("they have that many keys").0, position)
}

impl Settings {
    /// Checks a database's number.
    pub fn database(&self, number: i64) -> CommandResult<u16> {
        let number = u16::try_from(number)
            .ok()
            .filter(|number| usize::from(*number) < self.databases);
        number.ok_or(CommandError::Message("ERR DB index is out of range"))
    }
}

impl Db<'_> {
    /// The database that key lookups use.
    pub(crate) fn selected(&self) -> u16 {
        self.caller.database
    }

    /// Uses another database for the rest of this command.
    pub(crate) fn select(&mut self, database: u16) {
        self.caller.database = database;
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        let database = self.caller.database;
        self.shards
            .iter()
            .filter_map(move |shard| shard.tables.get(database))
    }

    /// The number of keys, with those that have expired unnoticed.
    pub fn key_count(&self) -> usize {
        self.tables().map(Table::len).sum()
    }

    /// Every live key.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        (self.tables().flat_map(Table::entries)).filter(|entry| !entry.is_expired(self.horizon()))
    }

    /// A page of SCAN, some of whose keys may have expired, and the next cursor.
    pub(crate) fn scan(&self, cursor: u64, count: usize) -> (Vec<Entry<'_>>, u64) {
        scan_page(cursor, count, self.key_count(), |hashes| {
            (self.tables()).flat_map(move |table| table.scan(hashes.clone()))
        })
    }

    /// A live key, each with the same chance, and when it came up if every key comes up at random
    /// times at one rate. So the earliest of several shards' keys is as fair a choice.
    pub(crate) fn random_key(&mut self) -> Option<(f64, Vec<u8>)> {
        let (mut rng, mut time) = (self.rng(), 0.0);
        // A draw that fails removes an expired key or is one of a few, so the loop ends.
        let (mut draws, veil) = (0, self.veil());
        let veiled = self.key_count() - self.shown_key_count();
        loop {
            draws += 1;
            let gives_up = self.context.expiring == Expiring::Hide && draws == HIDDEN_DRAWS;
            let count = Some(self.key_count() - veiled).filter(|count| *count > 0)?;
            time -= libm::log1p(-rng.f64()) / count as f64;
            let mut drawn = (0..HIDDEN_DRAWS).map(|_| self.nth_key(rng.usize(..count + veiled)));
            let key = match drawn.find(|key| !veil.hides(key)) {
                Some(key) => key.to_vec(),
                None => self.nearly_nth_shown_key(rng.usize(..count))?,
            };
            if self.probe(&key).is_some() {
                return Some((time, key));
            } else if gives_up {
                return Some((f64::INFINITY, key));
            }
        }
    }

    fn nth_key(&self, position: usize) -> &[u8] {
        let (table, position) = locate(self.tables().map(|it| (it, it.len())), position);
        table.nth(position).key()
    }

    /// One of the first keys of the slot that has this position, since listing a large slot takes long.
    fn nearly_nth_shown_key(&mut self, position: usize) -> Option<Vec<u8>> {
        let (slot, position) = locate(self.occupied_slots(false), position);
        (self.keys_in_slot(slot, position % 1024 + 1).pop()).map(Vec::from)
    }

    /// Empties one database, or all, and drops its indexes. The memory is freed in the background.
    pub(crate) fn flush(&mut self, only: Option<u16>) {
        self.spoil_import(Spoilage::Flushed);
        if only.is_none_or(|only| only == search::DATABASE) {
            if !self.take_indexes().is_empty() {
                self.stamp_definitions();
            }
            self.edit_dictionaries(std::mem::take);
        }
        for shard in self.shards.iter_mut() {
            shard.report_databases(self.context, DatabaseChange::Flushing(only));
            for database in only.map_or_else(|| shard.tables.databases(), |only| vec![only]) {
                if (shard.tables.get(database)).is_none_or(|table| table.len() == 0) {
                    continue;
                }
                let empty = shard.new_table();
                let old = std::mem::replace(shard.table(database), empty);
                shard.changes += old.len() as u64;
                self.context.is_changed = true;
                shard.drop_table(self.context, old);
            }
        }
    }

    /// Puts the keys of other shards, one for each of the server's, and their indexes, in the place of all.
    pub fn replace_keys(&mut self, loaded: impl IntoIterator<Item = Box<Shard>>) {
        // A load is no change that the other nodes of a cluster should follow.
        self.take_indexes();
        self.flush(None);
        let mut definitions = Vec::new();
        for (shard, loaded) in self.shards.iter_mut().zip(loaded) {
            if shard.number == 0 {
                definitions.extend(loaded.observers.indexes.definitions().cloned());
            }
            shard.observers.indexes.dictionaries = loaded.observers.indexes.dictionaries.clone();
            for empty in std::mem::replace(&mut shard.tables, loaded.tables).into_tables() {
                shard.drop_table(self.context, empty);
            }
            (shard.pool, shard.next_sweep) = Default::default();
            shard.report_databases(self.context, DatabaseChange::Loaded);
        }
        (self.restore_indexes(definitions)).expect("they were indexes before");
    }

    pub(crate) fn swap_databases(&mut self, first: u16, second: u16) {
        let ready = self.context.ready.len();
        // Indexes stay with their database, and are built anew.
        let definitions = match first != second && [first, second].contains(&search::DATABASE) {
            true => self.take_indexes(),
            false => Vec::new(),
        };
        for shard in self.shards.iter_mut().filter(|_| first != second) {
            shard.table(first);
            shard.table(second);
            shard.report_databases(self.context, DatabaseChange::Swapping(first, second));
            shard.tables.swap(first, second);
            shard.local_deadlines.swap(first, second);
            shard.changes += u64::from(shard.number == 0);
            self.context.is_changed = true;
        }
        (self.restore_indexes(definitions)).expect("they were indexes before");
        // The order in which keys serve their waiters must not depend on their shards.
        self.context.ready.make_contiguous()[ready..].sort();
    }
}
