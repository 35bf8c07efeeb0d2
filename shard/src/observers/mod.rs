//! Everything that has to know when a key changes.
//!
//! An [`Observer`] hears of every change to a shard's keys, whatever causes it, and of none in any
//! other way. Keys that are loaded into a shard which no client sees yet are no change; that shard's
//! tables replacing another's is one.
//!
//! To add an observer, give it a field in [`Observers`]. Calls are static and inlined, so one that
//! starts by checking whether it has anything to do costs a write only that check.

#[cfg(test)]
mod mirror;
mod notifications;
mod series;
mod tracking;
mod unstored;
mod watches;

use notifications::Notifications;
use series::SeriesIndex;
use tracking::TrackingTable;
pub use tracking::{Tracker, TrackingCensus};
use unstored::Unstored;
use watches::Watches;

use crate::kinds::Kind;
use crate::search::Indexes;
use crate::table::Location;
use crate::tables::Tables;
use crate::waiters::Waiters;
use crate::{Context, Db, Event, Settings, Shard};

pub(crate) trait Observer {
    fn key_changed(&mut self, scope: &mut ChangeContext, database: u16, key: &[u8], change: Change);

    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange);

    /// Whether it would take no time over what happens to a key, and have nothing for any client.
    fn is_idle(&self, settings: &Settings) -> bool;

    /// A name that Redis gives to what has happened to a key. A change has any number of these, and
    /// a miss has one too.
    #[inline(always)]
    fn announced(
        &mut self,
        _scope: &mut ChangeContext,
        _database: u16,
        _key: &[u8],
        _event: Event,
    ) {
    }
}

/// What was under a key before a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Before {
    SameValue,
    Nothing,
    OtherValue(Kind),
}

/// What happens to one key.
///
/// A removal is told just before the key goes, and all else just after it is done. A collection
/// that loses its last element is changed, and then deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// A command has set its value or its deadline.
    Written(Before),
    /// RENAME, MOVE, COPY or RESTORE has brought it a value, perhaps in the place of another.
    Adopted,
    /// A command removes it, or takes its value to another key.
    Deleted,
    /// It expires or is evicted.
    Lost,
    FieldsExpired,
    /// A command has changed it in a way that Redis tells no client of, such as an acknowledgement.
    Unseen,
    /// Another deadline inside its value has passed, such as that of a stream's idempotent message.
    Aged,
    /// A command has only noted something in it, such as when a stream's consumer was last seen.
    Noted,
}

impl Change {
    /// Whether it fails a WATCH and invalidates cached copies.
    #[inline(always)]
    pub(crate) fn is_seen_by_clients(self) -> bool {
        self.is_recorded() && self != Self::Unseen
    }

    /// Whether it is counted, and has an effect. The others are each server's own affair.
    #[inline(always)]
    pub(crate) fn is_recorded(self) -> bool {
        !matches!(self, Self::Aged | Self::Noted)
    }
}

/// What happens to whole databases. Every shard hears of it, even one that has none of their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DatabaseChange {
    /// One database, or all, is about to be emptied.
    Flushing(Option<u16>),
    /// Two are about to exchange their keys.
    Swapping(u16, u16),
    /// All were empty, and have just been given the keys of a file or a primary.
    Loaded,
}

/// What an observer can look at, and where it puts what it has to send.
pub(crate) struct ChangeContext<'a> {
    pub(crate) tables: &'a Tables,
    pub(crate) settings: &'a Settings,
    pub(crate) context: &'a mut Context,
    /// The shard's number.
    pub(crate) shard: usize,
}

impl ChangeContext<'_> {
    /// The databases that lose or gain keys on this shard. Both of a swap count.
    pub(crate) fn databases(&self, change: DatabaseChange) -> Vec<u16> {
        let mut databases = match change {
            DatabaseChange::Swapping(first, second) => return vec![first, second],
            DatabaseChange::Flushing(Some(only)) => vec![only],
            DatabaseChange::Flushing(None) | DatabaseChange::Loaded => self.tables.databases(),
        };
        databases.retain(|number| (self.tables.get(*number)).is_some_and(|table| table.len() > 0));
        databases
    }

    /// Of the keys that `keys_of` gives for each database, those that the change concerns.
    pub(crate) fn concerned<'k, I: Iterator<Item = &'k [u8]>>(
        &self,
        change: DatabaseChange,
        keys_of: impl Fn(u16) -> I,
    ) -> Vec<(u16, Box<[u8]>)> {
        let (mut concerned, horizon) = (Vec::new(), self.context.horizon());
        for database in self.databases(change) {
            let other = match change {
                DatabaseChange::Swapping(first, other) if first == database => Some(other),
                DatabaseChange::Swapping(other, _) => Some(other),
                _ => None,
            };
            let keys = keys_of(database).filter(|key| {
                let coming = other.and_then(|other| self.tables.entry(other, key));
                self.tables.entry(database, key).is_some()
                    || coming.is_some_and(|entry| !entry.is_expired(horizon))
            });
            concerned.extend(keys.map(|key| (database, key.into())));
        }
        concerned
    }
}

/// Makes a struct of observers that is itself one, and tells each in turn.
macro_rules! observers {
    ($($(#[$only:meta])? $name:ident: $type:ty,)*) => {
        #[derive(Default)]
        pub(crate) struct Observers {
            $($(#[$only])? pub(crate) $name: $type,)*
        }

        impl Observer for Observers {
            #[inline(always)]
            fn key_changed(&mut self, scope: &mut ChangeContext, database: u16, key: &[u8], change: Change) {
                $($(#[$only])? self.$name.key_changed(scope, database, key, change);)*
            }

            fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
                $($(#[$only])? self.$name.databases_changed(scope, change);)*
            }

            #[inline(always)]
            fn is_idle(&self, settings: &Settings) -> bool {
                let mut is_idle = true;
                $($(#[$only])? { is_idle &= self.$name.is_idle(settings); })*
                is_idle
            }

            #[inline(always)]
            fn announced(&mut self, scope: &mut ChangeContext, database: u16, key: &[u8], event: Event) {
                $($(#[$only])? self.$name.announced(scope, database, key, event);)*
            }
        }
    };
}

observers! {
    unstored: Unstored,
    watches: Watches,
    waiters: Waiters,
    tracking: TrackingTable,
    notifications: Notifications,
    series: SeriesIndex,
    indexes: Indexes,
    #[cfg(test)]
    mirror: mirror::Mirror,
}

impl Observers {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            unstored: Unstored::new(seed),
            ..Self::default()
        }
    }
}

impl Db<'_> {
    /// Fails the watches of a key that has not changed, and invalidates cached copies of it.
    pub(crate) fn touch(&mut self, key: &[u8]) {
        let (database, change) = (self.selected(), Change::Written(Before::SameValue));
        let (shard, context) = self.home(key);
        let (observers, mut scope) = shard.observed(context);
        (observers.watches).key_changed(&mut scope, database, key, change);
        (observers.tracking).key_changed(&mut scope, database, key, change);
    }

    /// Whether a command on a key of this database costs only its own work: nothing listens, no
    /// snapshot is under way, and no field can have expired.
    #[inline]
    pub fn is_quiet(&self, database: u16) -> bool {
        self.shards.iter().all(|shard| {
            shard.observers.is_idle(&shard.settings)
                && shard.snapshot.is_none()
                && (shard.tables.get(database)).is_none_or(|it| it.partly_volatile_len() == 0)
        })
    }
}

impl Shard {
    #[inline(always)]
    fn observed<'a>(
        &'a mut self,
        context: &'a mut Context,
    ) -> (&'a mut Observers, ChangeContext<'a>) {
        let scope = ChangeContext {
            tables: &self.tables,
            settings: &self.settings,
            context,
            shard: self.number,
        };
        (&mut self.observers, scope)
    }

    #[inline(always)]
    fn count(&mut self, context: &mut Context, change: Change) {
        if change.is_recorded() {
            self.changes += 1;
            context.is_changed = true;
        }
    }

    /// Every change to a key comes through here, or through `report_removal`.
    #[inline(always)]
    pub(crate) fn report(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
        change: Change,
    ) {
        self.count(context, change);
        let (observers, mut scope) = self.observed(context);
        observers.key_changed(&mut scope, database, key, change);
    }

    /// As `report` and `announce`, for a key that is about to go and is known by its location alone.
    #[inline]
    pub(crate) fn report_removal(
        &mut self,
        context: &mut Context,
        database: u16,
        location: Location,
        event: Event,
    ) {
        let change = if event == Event::DEL {
            Change::Deleted
        } else {
            Change::Lost
        };
        self.count(context, change);
        let (observers, mut scope) = self.observed(context);
        let key = scope.tables[database].entry(location).key();
        observers.key_changed(&mut scope, database, key, change);
        observers.announced(&mut scope, database, key, event);
    }

    pub(crate) fn report_databases(&mut self, context: &mut Context, change: DatabaseChange) {
        let (observers, mut scope) = self.observed(context);
        observers.databases_changed(&mut scope, change);
    }

    #[inline(always)]
    pub(crate) fn announce(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
        event: Event,
    ) {
        let (observers, mut scope) = self.observed(context);
        observers.announced(&mut scope, database, key, event);
    }
}
