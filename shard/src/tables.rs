//! A shard's key tables, one for each database that has been used, with their totals.
//!
//! ```text
//! positions: database -> position        list: | table, database, counted | ... |
//! ```
//!
//! Only the current table can change. Its counts join the totals when another becomes current, so
//! neither a change nor a question about the totals costs more with more databases.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use crate::table::{Entry, Table};

/// About what a table with a few keys takes beside them.
const BYTES_PER_TABLE: usize = 1750;
const FIXED_TABLES: usize = 16;

/// Of one table or of several. Each pair is for all keys, and for those with a deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) keys: [usize; 2],
    pub(crate) memory: [usize; 2],
    pub(crate) slack: usize,
    /// The tables that have keys.
    occupied: usize,
}

impl Counts {
    #[inline]
    fn of(table: &Table) -> Self {
        let volatile = table.memory(true);
        Self {
            keys: [table.len(), table.volatile_len()],
            memory: [table.memory(false) + volatile, volatile],
            slack: table.slack(),
            occupied: usize::from(table.len() > 0),
        }
    }

    #[inline]
    fn replacing(self, old: Self, new: Self) -> Self {
        Self {
            keys: replacing(self.keys, old.keys, new.keys),
            memory: replacing(self.memory, old.memory, new.memory),
            slack: self.slack - old.slack + new.slack,
            occupied: self.occupied - old.occupied + new.occupied,
        }
    }

    /// What the tables themselves take, beyond those that are a fixed cost of the shard.
    #[inline]
    pub(crate) fn overhead(self) -> usize {
        self.occupied.saturating_sub(FIXED_TABLES) * BYTES_PER_TABLE
    }
}

#[inline]
fn replacing(sum: [usize; 2], old: [usize; 2], new: [usize; 2]) -> [usize; 2] {
    [0, 1].map(|side| sum[side] - old[side] + new[side])
}

struct Listed {
    table: Table,
    database: u16,
    /// What the totals hold for it.
    counted: Counts,
    /// A node of a Fenwick tree over the tables' `counted.keys`.
    keys_below: [usize; 2],
}

#[derive(Default)]
pub(crate) struct Tables {
    list: Vec<Listed>,
    positions: BTreeMap<u16, usize>,
    current: usize,
    totals: Counts,
    /// No value that the totals hold takes more.
    largest_value: usize,
    /// The positions of the tables in which something has a deadline.
    expiring: BTreeSet<usize>,
}

impl Tables {
    #[inline(always)]
    fn is_current(&self, database: u16) -> bool {
        (self.list.get(self.current)).is_some_and(|listed| listed.database == database)
    }

    #[inline(always)]
    pub(crate) fn get(&self, database: u16) -> Option<&Table> {
        match self.is_current(database) {
            true => Some(&self.list[self.current].table),
            false => self.get_other(database),
        }
    }

    /// A key, even if it has expired. The lookup leaves no trace.
    pub(crate) fn entry(&self, database: u16, key: &[u8]) -> Option<Entry<'_>> {
        let table = self.get(database)?;
        Some(table.entry(table.find(table.hash(key), key)?))
    }

    #[inline(never)]
    fn get_other(&self, database: u16) -> Option<&Table> {
        Some(&self.list[*self.positions.get(&database)?].table)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, database: u16) -> Option<&mut Table> {
        (self.select(database)).then(|| &mut self.list[self.current].table)
    }

    /// Makes a database's table the current one, and tells whether it has any.
    #[inline(always)]
    pub(crate) fn select(&mut self, database: u16) -> bool {
        self.is_current(database) || self.switch_to(database)
    }

    #[inline(never)]
    fn switch_to(&mut self, database: u16) -> bool {
        let Some(&position) = self.positions.get(&database) else {
            return false;
        };
        self.count_current();
        self.current = position;
        true
    }

    fn count_current(&mut self) {
        let Some(listed) = self.list.get_mut(self.current) else {
            return;
        };
        let new = Counts::of(&listed.table);
        let old = std::mem::replace(&mut listed.counted, new);
        if new.keys[1] + listed.table.partly_volatile_len() > 0 {
            self.expiring.insert(self.current);
        }
        self.totals = self.totals.replacing(old, new);
        self.largest_value =
            (self.largest_value.min(self.totals.memory[0])).max(listed.table.largest_value());
        let mut node = self.current;
        while let Some(listed) = self.list.get_mut(node).filter(|_| old.keys != new.keys) {
            listed.keys_below = replacing(listed.keys_below, old.keys, new.keys);
            node |= node + 1;
        }
    }

    /// Gives a table to a database that has none.
    pub(crate) fn add(&mut self, database: u16, table: Table) {
        self.count_current();
        self.current = self.list.len();
        let known = self.positions.insert(database, self.current);
        assert!(known.is_none(), "a database has one table");
        let children = (0..self.current.trailing_ones()).map(|level| self.current - (1 << level));
        let keys_below = children.fold([0; 2], |sum, child| {
            replacing(sum, [0; 2], self.list[child].keys_below)
        });
        self.list.push(Listed {
            table,
            database,
            counted: Counts::default(),
            keys_below,
        });
    }

    /// Both databases must have tables.
    pub(crate) fn swap(&mut self, first: u16, second: u16) {
        let moves = [
            (first, self.positions[&second]),
            (second, self.positions[&first]),
        ];
        for (database, position) in moves {
            self.positions.insert(database, position);
            self.list[position].database = database;
        }
    }

    #[inline]
    pub(crate) fn totals(&self) -> Counts {
        (self.list.get(self.current)).map_or(self.totals, |listed| {
            (self.totals).replacing(listed.counted, Counts::of(&listed.table))
        })
    }

    /// No key's value takes more.
    #[inline]
    pub(crate) fn largest_value(&self) -> usize {
        let current = self.list.get(self.current);
        current.map_or(0, |listed| {
            listed.table.largest_value().max(self.largest_value)
        })
    }

    /// Numbers all keys, or all with a deadline, through the tables. Gives the database of the key
    /// at `position`, and its position there.
    #[inline]
    pub(crate) fn locate(&mut self, mut position: usize, is_volatile: bool) -> (u16, usize) {
        let mut at = 0;
        if self.list.len() > 1 {
            self.count_current();
            for level in (0..=self.list.len().ilog2()).rev() {
                if let Some(node) = self.list.get(at + (1 << level) - 1)
                    && let Some(rest) =
                        position.checked_sub(node.keys_below[usize::from(is_volatile)])
                {
                    (at, position) = (at + (1 << level), rest);
                }
            }
        }
        (self.list[at].database, position)
    }

    /// The databases in which something has a deadline.
    pub(crate) fn expiring(&mut self) -> Vec<u16> {
        self.count_current();
        self.expiring.retain(|position| {
            let table = &self.list[*position].table;
            table.volatile_len() + table.partly_volatile_len() > 0
        });
        let listed = self.expiring.iter().map(|position| &self.list[*position]);
        listed.map(|listed| listed.database).collect()
    }

    /// The first database from this one on that has a table.
    pub(crate) fn first_from(&self, database: usize) -> Option<u16> {
        let mut later = self.positions.range(u16::try_from(database).ok()?..);
        later.next().map(|(database, _)| *database)
    }

    /// In ascending order.
    pub(crate) fn databases(&self) -> Vec<u16> {
        self.positions.keys().copied().collect()
    }

    /// In ascending order of database.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u16, &Table)> {
        (self.positions.iter()).map(|(database, position)| (*database, &self.list[*position].table))
    }

    /// In no order, and only for changes that leave every table's counts as they are.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u16, &mut Table)> {
        (self.list.iter_mut()).map(|listed| (listed.database, &mut listed.table))
    }

    pub(crate) fn into_tables(self) -> impl Iterator<Item = Table> {
        self.list.into_iter().map(|listed| listed.table)
    }
}

impl Index<u16> for Tables {
    type Output = Table;

    #[inline(always)]
    fn index(&self, database: u16) -> &Table {
        self.get(database).expect("the database has been used")
    }
}

impl IndexMut<u16> for Tables {
    #[inline(always)]
    fn index_mut(&mut self, database: u16) -> &mut Table {
        self.get_mut(database).expect("the database has been used")
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::value::Value;

    fn change(tables: &mut Tables, rng: &mut Rng) {
        let [database, other] = [(); 2].map(|()| rng.u16(..37) * 401);
        for database in [database, other] {
            if !tables.select(database) {
                tables.add(database, Table::new(rng.u64(..)));
            }
        }
        let (table, key) = (&mut tables[database], [rng.u8(..6)]);
        let hash = table.hash(&key);
        match table.find(hash, &key) {
            _ if rng.u8(..20) == 0 => tables.swap(database, other),
            Some(location) => _ = table.remove(location),
            None => {
                let value = Value::string(vec![0; rng.usize(..3000)]);
                table.insert(hash, &key, value, rng.bool().then_some(9));
            }
        }
    }

    #[test]
    fn the_totals_and_the_numbering_follow_every_change() {
        let (mut tables, mut rng) = (Tables::default(), Rng::with_seed(1));
        for _ in 0..1500 {
            change(&mut tables, &mut rng);
            let all = tables.iter().map(|(_, table)| Counts::of(table));
            let none = Counts::default();
            let totals = all.fold(none, |sum, counts| sum.replacing(none, counts));
            assert_eq!(tables.totals(), totals);

            let side = rng.usize(..2);
            let keys = (tables.iter()).flat_map(|(database, table)| {
                (0..Counts::of(table).keys[side]).map(move |position| (database, position))
            });
            let keys: BTreeSet<_> = keys.collect();
            let located = (0..totals.keys[side]).map(|key| tables.locate(key, side == 1));
            assert_eq!(located.collect::<BTreeSet<_>>(), keys);
            if side == 1 {
                let databases: BTreeSet<_> = keys.iter().map(|(database, _)| *database).collect();
                assert_eq!(BTreeSet::from_iter(tables.expiring()), databases);
            }
        }
    }
}
