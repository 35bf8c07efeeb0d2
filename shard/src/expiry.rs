//! Removes keys, and parts of values, whose time has passed.

mod local;

pub(crate) use local::LocalDeadlines;

use crate::effects::BATCH;
use crate::observers::Change;
use crate::table::Location;
use crate::types::hash::{Hash, PackedHash};
use crate::types::text::Item;
use crate::value::{Object, Value};
use crate::{Context, Db, Event, Millis, Shard};

/// Reading this many deadlines costs about as much as removing one key.
const READS_PER_REMOVAL: usize = 64;

/// What becomes of keys and fields whose time has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiring {
    #[default]
    Delete,
    /// For a replica's own clients: they are invisible, and stay until the primary deletes them or
    /// a client writes over them. Only deadlines that those clients have set are acted on.
    Hide,
    /// For replaying effects: they are like any others.
    Never,
}

impl Context {
    /// What has a deadline before this time is invisible.
    #[inline]
    pub(crate) fn horizon(&self) -> Millis {
        match self.expiring {
            Expiring::Delete | Expiring::Hide => self.now,
            Expiring::Never => Millis::MIN,
        }
    }

    /// Whether setting this deadline deletes instead.
    #[inline]
    pub(crate) fn has_come(&self, deadline: Millis) -> bool {
        deadline <= self.now && self.expiring == Expiring::Delete
    }
}

impl Db<'_> {
    /// Whether the command is an effect, which the limits that come from settings must not refuse.
    #[inline]
    pub(crate) fn is_replaying(&self) -> bool {
        self.context.expiring == Expiring::Never
    }

    /// Setting a deadline up to this time deletes instead.
    #[inline]
    pub(crate) fn latest_come(&self) -> Millis {
        match self.context.expiring {
            Expiring::Delete => self.now(),
            Expiring::Hide | Expiring::Never => Millis::MIN,
        }
    }

    #[inline]
    pub(crate) fn horizon(&self) -> Millis {
        self.context.horizon()
    }

    #[inline]
    pub(crate) fn has_come(&self, deadline: Millis) -> bool {
        self.context.has_come(deadline)
    }
}

impl Shard {
    /// As `find`, for a command that may change the key: it is a use, and what is hidden makes way.
    #[inline(always)]
    pub(crate) fn find_to_write(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
    ) -> Result<Location, u64> {
        if context.expiring == Expiring::Hide {
            self.drop_hidden(context, database, key);
        }
        let location = self.find_to_use(context, database, key, context.time_of_use())?;
        self.before_change(context.now, database, location);
        Ok(location)
    }

    /// As `find`, for a command that deletes the key. As in Redis, a hidden one counts.
    pub(crate) fn find_to_delete(
        &mut self,
        context: &mut Context,
        database: u16,
        key: &[u8],
    ) -> Result<Location, u64> {
        if context.expiring == Expiring::Delete {
            return self.find(context, database, key);
        }
        let table = self.table(database);
        let hash = table.hash(key);
        table.find(hash, key).ok_or(hash)
    }

    #[cold]
    fn drop_hidden(&mut self, context: &mut Context, database: u16, key: &[u8]) {
        context.expiring = Expiring::Delete;
        _ = self.find(context, database, key);
        context.expiring = Expiring::Hide;
    }

    /// Removes a key that no command asked to remove.
    pub(crate) fn lose(
        &mut self,
        context: &mut Context,
        database: u16,
        location: Location,
        event: Event,
    ) {
        let key = self.table(database).entry(location).key();
        context.effects.push(database, &[&"DEL", &key]);
        let is_changed = context.is_changed;
        self.discard(context, database, location, event);
        context.is_changed = is_changed;
    }

    /// One step of active expiry, of about `budget` removals. Tells whether there may be more.
    pub fn sweep(&mut self, context: &mut Context, budget: usize) -> bool {
        let before = self.stats;
        context.writer = None;
        let spent = match context.expiring {
            Expiring::Delete => self.sweep_all(context, budget),
            Expiring::Hide => self.sweep_local(context, budget),
            Expiring::Never => 0,
        };
        let keys = self.stats.expired_keys - before.expired_keys;
        let parts = self.stats.expired_subkeys - before.expired_subkeys;
        self.stats.expired_keys_active += keys;
        self.stats.expired_subkeys_active += parts;
        self.stats.unfinished_sweeps += u64::from(spent >= budget);
        self.trim_tracking(context, budget) || spent >= budget
    }

    /// Tells how much of the budget it has spent.
    fn sweep_all(&mut self, context: &mut Context, budget: usize) -> usize {
        let now = context.now;
        self.local_deadlines = LocalDeadlines::default();
        let (mut spent, mut expired) = (0, Vec::new());
        let (databases, routes) = (self.tables.expiring(), self.routes.clone());
        let is_imported = |key: &[u8]| routes.imports(key);
        for _ in 0..databases.len() {
            let at = self.next_sweep % databases.len();
            let database = databases[at];
            self.next_sweep = at + 1;
            while spent < budget
                && let Some(location) = self.table(database).partly_expired(now)
                && !is_imported(self.tables[database].entry(location).key())
            {
                spent += 1 + self.expire_parts(context, database, location, budget);
            }
            while spent < budget
                && let Some(read) = self
                    .table(database)
                    .sweep_page(now, &mut expired, is_imported)
            {
                spent += 1 + read / READS_PER_REMOVAL + expired.len();
                for hash in expired.drain(..) {
                    if let Some(location) = self
                        .table(database)
                        .find_by(hash, |entry| entry.is_expired(now))
                    {
                        self.expire(context, database, location);
                    }
                }
            }
            if spent >= budget {
                break;
            }
        }
        spent
    }

    #[cold]
    pub(crate) fn expire(&mut self, context: &mut Context, database: u16, location: Location) {
        self.stats.expired_keys += 1;
        self.lose(context, database, location, Event::EXPIRED);
    }

    /// Drops up to `limit` expired parts of a value, and the key with the last of them.
    #[cold]
    pub(crate) fn expire_parts(
        &mut self,
        context: &mut Context,
        database: u16,
        location: Location,
        limit: usize,
    ) -> usize {
        let now = context.now;
        self.drop_parts(
            context,
            database,
            location,
            |object| object.expired_parts(now, limit),
            |object| object.expire_parts(now, limit),
            |_, deadline| deadline < now,
        )
    }

    /// `names` tells which parts `expire` drops, and that tells how many. A packed hash is short, and
    /// loses at once the fields whose names and deadlines `goes` picks.
    fn drop_parts(
        &mut self,
        context: &mut Context,
        database: u16,
        mut location: Location,
        names: impl FnOnce(&dyn Object) -> Vec<Box<[u8]>>,
        expire: impl FnOnce(&mut dyn Object) -> usize,
        goes: impl FnMut(Item, Millis) -> bool,
    ) -> usize {
        self.before_change(context.now, database, location);
        let announces_subkeys = self.settings.announces_subkeys();
        let table = self.table(database);
        let key = table.entry(location).key().to_vec();
        let (is_changed, needs_names) = (
            context.is_changed,
            announces_subkeys || context.effects.is_on,
        );
        let (fields, dropped, is_empty) = if let Some(object) = table.object_mut(location) {
            let fields = if needs_names {
                names(object)
            } else {
                Vec::new()
            };
            (fields, expire(object), object.is_empty())
        } else {
            let entry = table.entry(location);
            let (rest, fields) = PackedHash::new(entry.bytes().unwrap_or_default()).without(goes);
            let (dropped, is_empty, deadline) = (fields.len(), rest.is_empty(), entry.deadline());
            table.overwrite(&mut location, Value::packed::<Hash>(rest), deadline);
            (fields, dropped, is_empty)
        };
        for batch in fields.chunks(BATCH) {
            (context.effects).push(database, &[&"HDEL", &&key[..], &batch]);
        }
        if announces_subkeys {
            context.subkeys = fields;
        }
        table.recount(location);
        table.note_size(location, table.entry(location).size());
        if dropped > 0 {
            self.stats.expired_subkeys += dropped as u64;
            self.report(context, database, &key, Change::FieldsExpired);
            self.announce(context, database, &key, Event::FIELDS_EXPIRED);
            context.end_subkeys();
        } else {
            self.report(context, database, &key, Change::Aged);
        }
        if is_empty {
            self.discard(context, database, location, Event::DEL);
        }
        context.is_changed = is_changed;
        dropped
    }
}
