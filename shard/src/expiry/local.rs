//! The deadlines that a replica's own clients have set. Its primary knows nothing of those, so the
//! replica has to act on them itself.
//!
//! Nothing reports that such a deadline is gone. It counts only while the key or field still has
//! that very deadline, and a walk over all of them drops those that do not.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use crate::table::{Location, Table};
use crate::types::hash::Hash;
use crate::types::text::Item;
use crate::{Context, Millis, Shard};

/// The walk takes this many steps for each new deadline, so at most half are stale for long.
const STEPS_PER_DEADLINE: usize = 2;
/// And this many in each sweep.
const STEPS_PER_SWEEP: usize = 16;

/// A key, or a field of its hash.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    key: Box<[u8]>,
    field: Option<Box<[u8]>>,
}

impl Name {
    /// The key's location, if what is named has this deadline.
    fn find(&self, table: &Table, deadline: Millis) -> Option<Location> {
        let location = table.find(table.hash(&self.key), &self.key)?;
        let present = match &self.field {
            None => table.entry(location).deadline(),
            Some(field) => (table.entry(location).typed::<Hash>().ok()?.field(field))?.deadline,
        };
        (present == Some(deadline)).then_some(location)
    }
}

/// Of one database.
#[derive(Default)]
struct DatabaseDeadlines {
    by_name: BTreeMap<Arc<Name>, Millis>,
    by_time: BTreeSet<(Millis, Arc<Name>)>,
    /// The last that the walk has looked at, and how many steps it is behind.
    walked: Option<Arc<Name>>,
    steps_due: usize,
}

impl DatabaseDeadlines {
    fn remove(&mut self, name: &Name) {
        if let Some((name, deadline)) = self.by_name.remove_entry(name) {
            self.by_time.remove(&(deadline, name));
        }
    }

    fn take_due(&mut self, now: Millis) -> Option<(Millis, Arc<Name>)> {
        let first = (self.by_time.first()).filter(|(deadline, _)| *deadline < now);
        first.cloned().inspect(|(_, name)| self.remove(name))
    }

    /// Takes at most `limit` steps, and tells how many.
    fn walk(&mut self, table: &Table, limit: usize) -> usize {
        self.steps_due = (self.steps_due + STEPS_PER_SWEEP).min(self.by_name.len());
        let steps = self.steps_due.min(limit);
        for _ in 0..steps {
            let after = self.walked.take().map_or(Unbounded, Excluded);
            let next = self.by_name.range((after, Unbounded)).next();
            if let Some((name, &deadline)) = next.or(self.by_name.first_key_value()) {
                let name = name.clone();
                if name.find(table, deadline).is_none() {
                    self.remove(&name);
                }
                self.walked = Some(name);
            }
        }
        self.steps_due -= steps;
        steps
    }
}

/// By database.
#[derive(Default)]
pub(crate) struct LocalDeadlines(BTreeMap<u16, DatabaseDeadlines>);

impl LocalDeadlines {
    pub(crate) fn len(&self) -> usize {
        self.0.values().map(|database| database.by_name.len()).sum()
    }

    #[cold]
    pub(crate) fn note(&mut self, database: u16, key: &[u8], field: Option<&[u8]>, at: Millis) {
        let (key, field) = (key.into(), field.map(Box::from));
        let (deadlines, name) = (
            self.0.entry(database).or_default(),
            Arc::new(Name { key, field }),
        );
        deadlines.remove(&name);
        deadlines.by_name.insert(name.clone(), at);
        deadlines.by_time.insert((at, name));
        deadlines.steps_due += STEPS_PER_DEADLINE;
    }

    pub(crate) fn swap(&mut self, first: u16, second: u16) {
        let moves = [
            (first, self.0.remove(&second)),
            (second, self.0.remove(&first)),
        ];
        for (database, deadlines) in moves {
            self.0
                .extend(deadlines.map(|deadlines| (database, deadlines)));
        }
    }
}

impl Shard {
    /// Notes the deadlines of the fields of a value that a client has stored whole, and `deadline`.
    #[cold]
    pub(crate) fn note_stored(
        &mut self,
        database: u16,
        location: Location,
        deadline: Option<Millis>,
    ) {
        let entry = self.tables[database].entry(location);
        if let Some(deadline) = deadline {
            (self.local_deadlines).note(database, entry.key(), None, deadline);
        }
        if entry.inner_deadline().is_some()
            && let Ok(hash) = entry.typed::<Hash>()
        {
            for (field, deadline) in hash.iter().filter_map(|it| Some((it.key, it.deadline?))) {
                (self.local_deadlines).note(database, entry.key(), Some(&field), deadline);
            }
        }
    }

    /// Does about `budget` steps, and tells how many. What is due comes before the walk.
    pub(super) fn sweep_local(&mut self, context: &mut Context, budget: usize) -> usize {
        let (mut local, mut spent) = (std::mem::take(&mut self.local_deadlines), 0);
        for (&database, deadlines) in &mut local.0 {
            while spent < budget
                && let Some((deadline, name)) = deadlines.take_due(context.now)
            {
                spent += 1;
                match (name.find(self.table(database), deadline), &name.field) {
                    (None, _) => {}
                    (Some(location), None) => self.expire(context, database, location),
                    (Some(location), Some(field)) => {
                        self.expire_field(context, database, location, field)
                    }
                }
            }
        }
        // Only a walk that is behind asks for another sweep at once.
        let (mut left, mut is_behind) = (budget - spent, false);
        local.0.retain(|&database, deadlines| {
            if left > 0 {
                left -= deadlines.walk(self.table(database), left);
            }
            is_behind |= deadlines.steps_due > STEPS_PER_SWEEP;
            !deadlines.by_name.is_empty()
        });
        self.local_deadlines = local;
        if is_behind { budget } else { spent }
    }

    fn expire_field(
        &mut self,
        context: &mut Context,
        database: u16,
        location: Location,
        field: &[u8],
    ) {
        self.drop_parts(
            context,
            database,
            location,
            |_| vec![field.into()],
            |object| {
                let hash = (object as &mut dyn Any).downcast_mut::<Hash>();
                usize::from(hash.is_some_and(|hash| hash.0.remove(field)))
            },
            |name, _| name == Item::new(field),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::Expiry;
    use crate::value::Value;
    use crate::{Db, Event, Expiring, Settings};

    #[test]
    fn deadlines_that_are_gone_are_forgotten_before_their_time() {
        let mut shards = [Shard::new(0, 1, Settings::default(), 1)];
        let mut context = Context {
            expiring: Expiring::Hide,
            ..Context::default()
        };
        for round in 0..20 {
            let mut db = Db::new(&mut shards, &mut context);
            for number in 0..1000 {
                let (key, expiry) = (format!("{round}:{number}"), Expiry::At(9000 + round));
                for key in [key.as_bytes(), b"lasting"] {
                    db.store(key, Value::string(&b"1"[..]), expiry, Event::NEW);
                }
                db.remove(key.as_bytes());
            }
            while shards[0].sweep(&mut context, 256) {}
            let deadlines = &shards[0].local_deadlines.0[&0];
            assert!(deadlines.by_time.len() <= 1 + STEPS_PER_SWEEP);
            assert_eq!(deadlines.by_time.len(), deadlines.by_name.len());
        }
        context.now = 10_000;
        shards[0].sweep(&mut context, 256);
        assert!(shards[0].local_deadlines.0.is_empty());
        assert_eq!(shards[0].stats.expired_keys, 1);
    }
}
