//! Every change to a key.
//!
//! Whole values are stored and removed through `Db`; a value is changed in place through a [`Write`]
//! guard. Both tell the observers, account for memory and remove emptied collections, so that no
//! handler can forget to.

mod value;

use std::marker::PhantomData;

use fastrand::Rng;

use self::value::Size;
use crate::observers::{Before, Change};
use crate::snapshot::Saving;
use crate::table::{Entry, Location, Table};
use crate::value::{Stored, Str, Value, ValueType};
use crate::{
    CommandError, CommandResult, Context, Db, Event, Expiring, Millis, Settings, Shard, access,
};

/// What storing a value does to the key's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    Never,
    Keep,
    At(Millis),
}

impl From<Option<Millis>> for Expiry {
    fn from(deadline: Option<Millis>) -> Self {
        deadline.map_or(Self::Never, Self::At)
    }
}

/// A value between two names.
#[must_use = "a snapshot may be waiting for the rest of the value"]
pub(crate) struct Taken {
    value: Value<'static>,
    deadline: Option<Millis>,
    saving: Option<Saving>,
}

impl Taken {
    pub(crate) fn is<T: ValueType>(&self) -> bool {
        self.value.kind == T::KIND
    }
}

impl Shard {
    #[inline]
    fn put(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
        value: Value,
        expiry: Expiry,
    ) -> (Location, Before) {
        let found = self.find_to_write(context, database, key);
        self.put_found(context, database, (key, found), value, expiry)
    }

    #[inline(never)]
    fn put_found(
        &mut self,
        context: &mut Context,
        database: u16,
        (key, found): (&[u8], Result<Location, u64>),
        mut value: Value,
        expiry: Expiry,
    ) -> (Location, Before) {
        if let Some(request) = &context.large_request {
            value.keep_in(request);
        }
        let deadline = |kept| match expiry {
            Expiry::Never => None,
            Expiry::Keep => kept,
            Expiry::At(deadline) => Some(deadline),
        };
        let (location, before) = match found {
            Ok(mut location) => {
                let table = self.table(database);
                let old = table.entry(location);
                let (kind, deadline) = (old.kind(), deadline(old.deadline()));
                context.dispose(table.overwrite(&mut location, value, deadline));
                (location, Before::OtherValue(kind))
            }
            Err(hash) => (
                self.add(database, hash, key, value, deadline(None), context.now),
                Before::Nothing,
            ),
        };
        if context.expiring == Expiring::Hide {
            self.note_stored(database, location, deadline(None));
        }
        (location, before)
    }

    fn add(
        &mut self,
        database: u16,
        hash: u64,
        key: &[u8],
        value: Value,
        deadline: Option<Millis>,
        now: Millis,
    ) -> Location {
        let stamp = access::initial(&self.settings, now);
        let table = self.table(database);
        let location = table.insert(hash, key, value, deadline);
        table.set_access(location, stamp);
        location
    }

    /// Stamps a key that has been written, and tells the observers.
    #[inline(always)]
    fn written(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
        location: Location,
        change: Change,
    ) {
        if let Some(stamp) = access::modified(&self.settings, context.now) {
            self.table(database).set_access(location, stamp);
        }
        self.report(context, database, key, change);
    }
}

impl Db<'_> {
    /// Sets a key to a value, whatever it held.
    #[inline]
    pub(crate) fn store(&mut self, key: &[u8], value: Value, expiry: Expiry, event: Event) {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let (location, before) = shard.put(context, database, key, value, expiry);
        shard.written(context, database, key, location, Change::Written(before));
        shard.announce(context, database, key, event);
    }

    /// As `store`, for SET and its kin.
    #[inline(never)]
    pub(crate) fn set_string(&mut self, key: &[u8], string: &[u8], expiry: Expiry) {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let deadline = match expiry {
            Expiry::At(deadline) => Some(deadline),
            _ => None,
        };
        let (location, before) = match shard.find_to_write(context, database, key) {
            Ok(location)
                if expiry != Expiry::Keep
                    && context.expiring != Expiring::Hide
                    && shard.tables[database].overwrite_in_cell(location, string, deadline) =>
            {
                (location, Before::OtherValue(Str::KIND))
            }
            found => shard.put_found(
                context,
                database,
                (key, found),
                Value::string(string),
                expiry,
            ),
        };
        shard.written(context, database, key, location, Change::Written(before));
        shard.announce(context, database, key, Event::SET);
    }

    /// Stores a value that has been taken from another key, with its deadline, as `adopt` does.
    pub(crate) fn put_back(&mut self, key: &[u8], taken: Taken, announce: impl FnOnce(&mut Self)) {
        let database = self.caller.database;
        self.adopt(key, (taken.value, taken.deadline), announce);
        if let Some(saving) = taken.saving {
            let shard = self.home(key).0;
            let table = shard.table(database);
            let location = table
                .find(table.hash(key), key)
                .expect("it was just stored");
            shard.resume_saving(database, location, saving);
        }
    }

    /// Stores a value that comes from another key. As in Redis, the events are "new", those of
    /// `announce`, and then what was overwritten.
    pub(crate) fn adopt(
        &mut self,
        key: &[u8],
        contents: (Value, Option<Millis>),
        announce: impl FnOnce(&mut Self),
    ) {
        let stamp = access::initial(self.settings(), self.now());
        self.adopt_stamped(key, contents, stamp, announce);
    }

    /// As `adopt`, with a given stamp for eviction.
    pub(crate) fn adopt_stamped(
        &mut self,
        key: &[u8],
        (value, deadline): (Value, Option<Millis>),
        stamp: u32,
        announce: impl FnOnce(&mut Self),
    ) {
        let (database, kind) = (self.caller.database, value.kind);
        let (shard, context) = self.home(key);
        let (location, before) = shard.put(context, database, key, value, deadline.into());
        shard.written(context, database, key, location, Change::Adopted);
        shard.table(database).set_access(location, stamp);
        announce(self);
        if let Before::OtherValue(old_kind) = before {
            self.announce(key, Event::OVERWRITTEN);
            if old_kind != kind {
                self.announce(key, Event::TYPE_CHANGED);
            }
        }
    }

    /// Announces a further event of a change that has been made.
    #[inline]
    pub(crate) fn announce(&mut self, key: &[u8], event: Event) {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        shard.announce(context, database, key, event);
    }

    /// As `Write::count_changes`, for a key that this command has just changed. With no elements,
    /// that change is part of another.
    pub(crate) fn recount_change(&mut self, key: &[u8], elements: usize) {
        let shard = self.home(key).0;
        shard.changes = shard.changes - 1 + elements as u64;
    }

    /// Deletes a key, and tells whether it existed.
    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let location = shard.find_to_delete(context, database, key);
        location
            .map(|location| shard.discard(context, database, location, Event::DEL))
            .is_ok()
    }

    /// Deletes a key, if it exists, under another event than `del`.
    pub(crate) fn remove_as(&mut self, key: &[u8], event: Event) {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        if let Ok(location) = shard.find(context, database, key) {
            shard.report(context, database, key, Change::Deleted);
            shard.announce(context, database, key, event);
            context.dispose(shard.table(database).remove(location));
        }
    }

    /// Takes a key's value and deadline out of the keyspace, for `put_back`. The caller announces
    /// the event.
    pub(crate) fn take(&mut self, key: &[u8]) -> Option<Taken> {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let location = shard.find(context, database, key).ok()?;
        shard.report(context, database, key, Change::Deleted);
        let table = shard.table(database);
        Some(Taken {
            deadline: table.entry(location).deadline(),
            saving: table.hand_over_saving(location),
            value: table.take(location),
        })
    }

    /// Sets or clears a key's deadline, and tells whether that changed anything. A deadline that has
    /// come deletes the key.
    pub(crate) fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) -> bool {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let Ok(mut location) = shard.find_to_write(context, database, key) else {
            return false;
        };
        let event = match deadline {
            Some(deadline) if context.has_come(deadline) => {
                shard.discard(context, database, location, Event::DEL);
                return true;
            }
            Some(_) => Event::EXPIRE,
            None if shard.table(database).entry(location).deadline().is_some() => Event::PERSIST,
            None => return false,
        };
        let deadline = deadline.map(|deadline| deadline.max(0));
        shard.table(database).set_deadline(&mut location, deadline);
        if let Some(deadline) = deadline.filter(|_| context.expiring == Expiring::Hide) {
            shard.local_deadlines.note(database, key, None, deadline);
        }
        shard.written(
            context,
            database,
            key,
            location,
            Change::Written(Before::SameValue),
        );
        shard.announce(context, database, key, event);
        true
    }

    /// Opens a key of the given type for a change, if it exists.
    #[inline]
    pub(crate) fn write<'w, T: ValueType>(
        &'w mut self,
        key: &'w [u8],
    ) -> CommandResult<Option<Write<'w, T>>> {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let location = shard.find_to_write(context, database, key).ok();
        location
            .map(|location| Write::existing(shard, context, database, key, location))
            .transpose()
    }

    /// Opens a key of the given type for a change. A missing key starts as no bytes, in packed form,
    /// and vanishes again without a trace unless the guard is committed.
    #[inline]
    pub(crate) fn write_or_create<'w, T: ValueType>(
        &'w mut self,
        key: &'w [u8],
    ) -> CommandResult<Write<'w, T>> {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        match shard.find_to_write(context, database, key) {
            Ok(location) => Write::existing(shard, context, database, key, location),
            Err(hash) => {
                let location = shard.add(
                    database,
                    hash,
                    key,
                    Value::packed::<T>(&[][..]),
                    None,
                    context.now,
                );
                Ok(Write::new(
                    shard,
                    context,
                    database,
                    key,
                    location,
                    Before::Nothing,
                ))
            }
        }
    }

    /// Drops a key's value and deadline, and opens it as `write_or_create` does: for the STORE forms.
    /// If the new collection stays empty, the only event is the old value's deletion.
    pub(crate) fn replace<'w, T: ValueType>(&'w mut self, key: &'w [u8]) -> Write<'w, T> {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let (location, before) = shard.put(
            context,
            database,
            key,
            Value::packed::<T>(&[][..]),
            Expiry::Never,
        );
        let mut guard = Write::new(shard, context, database, key, location, before);
        guard.is_changed = true;
        guard
    }
}

/// A key that is open for a change. Each type adds its own methods.
///
/// End with `commit` if anything changed. Dropping the guard means that nothing did.
pub(crate) struct Write<'w, T> {
    shard: &'w mut Shard,
    context: &'w mut Context,
    database: u16,
    key: &'w [u8],
    location: Location,
    before: Before,
    is_changed: bool,
    size: Size,
    events: &'w [&'static str],
    event: Option<&'static str>,
    _type: PhantomData<T>,
}

impl<'w, T: ValueType> Write<'w, T> {
    #[inline]
    fn new(
        shard: &'w mut Shard,
        context: &'w mut Context,
        database: u16,
        key: &'w [u8],
        location: Location,
        before: Before,
    ) -> Self {
        let (is_changed, events, event, _type) = (false, &[][..], None, PhantomData);
        Self {
            shard,
            context,
            database,
            key,
            location,
            before,
            is_changed,
            size: Size::Counted,
            events,
            event,
            _type,
        }
    }

    #[inline]
    fn existing(
        shard: &'w mut Shard,
        context: &'w mut Context,
        database: u16,
        key: &'w [u8],
        location: Location,
    ) -> CommandResult<Self> {
        if shard.table(database).entry(location).kind() != T::KIND {
            return Err(CommandError::WrongType);
        }
        Ok(Self::new(
            shard,
            context,
            database,
            key,
            location,
            Before::SameValue,
        ))
    }

    /// Ends a change, which is announced under this name in the type's event class.
    #[inline]
    pub(crate) fn commit(mut self, event: &'static str) {
        (self.is_changed, self.event) = (true, Some(event));
    }

    /// Has the `commit` that follows count towards the save points as a change to so many elements,
    /// and not to one.
    #[inline]
    pub(crate) fn count_changes(&mut self, elements: usize) {
        self.shard.changes += elements.saturating_sub(1) as u64;
    }

    /// Names fields for the events of the `commit` that follows.
    #[inline]
    pub(crate) fn mention<'f>(&mut self, fields: impl IntoIterator<Item = &'f [u8]>) {
        if self.shard.settings.announces_subkeys() {
            (self.context.subkeys).extend(fields.into_iter().map(Box::from));
        }
    }

    /// Ends a change that has several events, or none.
    pub(crate) fn commit_all(mut self, events: &'w [&'static str]) {
        (self.is_changed, self.events) = (true, events);
    }

    /// Ends a change that neither WATCH, waiters nor notifications see, such as an acknowledgement.
    pub(crate) fn commit_unseen(self) {
        self.commit_as(Change::Unseen);
    }

    /// Ends the noting of a time or a statistic that replicas need not share. That is not enough to
    /// keep a key that the guard has made.
    pub(crate) fn commit_note(self) {
        if !self.is_new() {
            self.commit_as(Change::Noted);
        }
    }

    /// Ends the guard with no change, but so that a WATCH of the key fails.
    pub(crate) fn fail_watches(self) {
        self.shard.observers.watches.touch(self.database, self.key);
    }

    #[inline]
    fn commit_as(self, change: Change) {
        debug_assert!(self.before == Before::SameValue, "clients see a new value");
        (self.shard).report(self.context, self.database, self.key, change);
    }

    /// Call it before a field gets a deadline. `old` finds the one that it has.
    #[inline]
    pub(crate) fn note_deadline(
        &mut self,
        field: &[u8],
        deadline: Millis,
        old: impl FnOnce(Stored<T>) -> Option<Millis>,
    ) {
        if self.context.expiring == Expiring::Hide && old(self.get()) != Some(deadline) {
            (self.shard.local_deadlines).note(self.database, self.key, Some(field), deadline);
        }
    }

    /// Whether the key did not exist before.
    pub(crate) fn is_new(&self) -> bool {
        self.before == Before::Nothing
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.shard.settings
    }

    /// As `Db::is_recording`.
    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.context.effects.is_on
    }

    pub(crate) fn rng(&mut self) -> Rng {
        self.shard.rng.fork()
    }
}

impl<T> Write<'_, T> {
    #[inline]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.shard.tables[self.database].entry(self.location)
    }

    #[inline]
    fn table(&mut self) -> &mut Table {
        &mut self.shard.tables[self.database]
    }
}

impl<T> Drop for Write<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let Self {
            database,
            key,
            location,
            before,
            ..
        } = *self;
        let size = match self.size {
            Size::Counted => None,
            Size::Known(size) => Some(size),
            Size::Unknown => Some(self.entry().size()),
        };
        if let Some(size) = size {
            self.table().note_size(location, size);
        }
        let events = self
            .event
            .as_ref()
            .map_or(self.events, std::slice::from_ref);
        let events = self.is_changed.then_some(events);
        self.shard
            .close(self.context, database, key, location, before, events);
        self.context.end_subkeys();
    }
}

impl Shard {
    /// Ends a guard. `events` is `None` if nothing changed.
    fn close(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
        location: Location,
        before: Before,
        events: Option<&[&'static str]>,
    ) {
        let table = self.table(database);
        let entry = table.entry(location);
        let kind = entry.kind();
        let is_empty = match entry.object() {
            Some(object) => object.is_empty(),
            None => kind != Str::KIND && entry.bytes().is_some_and(<[u8]>::is_empty),
        };
        if before == Before::Nothing && (is_empty || events.is_none()) {
            return context.dispose(table.remove(location));
        }
        table.recount(location);
        if let Some(events) = events.filter(|_| before == Before::SameValue || !is_empty) {
            self.written(context, database, key, location, Change::Written(before));
            // Emptying a key is one change, which its removal counts.
            self.changes -= u64::from(is_empty);
            for name in events {
                self.announce(
                    context,
                    database,
                    key,
                    Event::new(kind.descriptor().events, name),
                );
            }
        }
        if is_empty {
            self.discard(context, database, location, Event::DEL);
        }
    }
}
