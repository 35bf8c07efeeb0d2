//! The commands that read or change the deadlines of a hash's fields.

use tessera_protocol::Reply;

use super::options::{self, HGETEX, HSETEX, Options};
use super::read;
use crate::commands::expire::TimeForm;
use crate::db::Write;
use crate::types::hash::{Field, FieldText, Hash, MAX_DEADLINE};
use crate::{Args, CommandError, CommandResult, Db, Millis};

const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;

/// What a command does to each field that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Expire(Millis),
    Persist,
    Delete,
}

impl Change {
    /// A deadline up to `come` deletes the field.
    fn to(deadline: Millis, come: Millis) -> Self {
        if deadline <= come {
            Self::Delete
        } else {
            Self::Expire(deadline)
        }
    }

    /// Records the change of these fields, in forms that Redis 7.4 knows.
    pub(super) fn record(self, db: &mut Db, key: &[u8], names: &[&[u8]]) {
        let fields = (("FIELDS", names.len()), names);
        match self {
            _ if names.is_empty() => {}
            Self::Expire(due) => db.rewrite_if_changed(&[&"HPEXPIREAT", &key, &due, &fields]),
            Self::Persist => {
                // Redis ignores HPERSIST once its own clock has passed the deadline, even as a
                // replica, and so would lose the field. It does move such a deadline.
                Self::Expire(MAX_DEADLINE).record(db, key, names);
                db.rewrite_if_changed(&[&"HPERSIST", &key, &fields]);
            }
            Self::Delete => db.rewrite_if_changed(&[&"HDEL", &key, &names]),
        }
    }

    /// Shows each field to `answer`, which writes its reply and tells whether to change it. Gives
    /// the changed ones if effects are recorded. With `is_timed`, the hash expects deadlines even if
    /// none changes.
    fn apply<'a>(
        self,
        hash: Option<Write<Hash>>,
        (names, is_timed): (Args<'a>, bool),
        reply: &mut Reply,
        answer: impl Fn(&mut Reply, Option<FieldText>) -> bool,
    ) -> Vec<&'a [u8]> {
        let mut changed = Vec::new();
        reply.array(names.len());
        let Some(mut hash) = hash else {
            names.for_each(|_| _ = answer(reply, None));
            return changed;
        };
        let mut changes = 0;
        for name in names {
            if answer(reply, hash.get().field(name)) {
                match self {
                    Self::Expire(deadline) => hash.set_deadline(name, Some(deadline)),
                    Self::Persist => hash.set_deadline(name, None),
                    Self::Delete => _ = hash.remove(name),
                }
                hash.mention([name]);
                changed.extend(hash.is_recording().then_some(name));
                changes += 1;
            }
        }
        if is_timed {
            hash.expect_deadlines();
        }
        if changes > 0 {
            hash.count_changes(changes);
            hash.commit(match self {
                Self::Expire(_) => "hexpire",
                Self::Persist => "hpersist",
                Self::Delete => "hdel",
            });
        }
        changed
    }
}

/// HEXPIRE key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...], and its forms in
/// other units
pub(super) fn hexpire(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    form: TimeForm,
) -> CommandResult {
    let come = db.latest_come();
    let key = args.key()?;
    let deadline = options::deadline(&mut args, form, db);
    let hash = db.write(key)?;
    let deadline = deadline?;
    let (condition, names) = options::conditional_fields(args)?;
    let change = Change::to(deadline, come);
    let changed = change.apply(hash, (names, true), reply, |reply, field| {
        let outcome = match (field, condition) {
            (None, _) => NO_FIELD,
            (Some(field), Some(condition)) if !condition.allows(field.deadline, deadline) => 0,
            _ if change == Change::Delete => 2,
            _ => 1,
        };
        reply.integer(outcome);
        outcome > 0
    });
    change.record(db, key, &changed);
    Ok(())
}

/// HPERSIST key FIELDS numfields field [field ...]
pub(super) fn hpersist(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let (hash, names) = (db.write(key)?, options::only_fields(args)?);
    let changed = Change::Persist.apply(hash, (names, false), reply, |reply, field| {
        let outcome = field.map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, |_| 1));
        reply.integer(outcome);
        outcome > 0
    });
    Change::Persist.record(db, key, &changed);
    Ok(())
}

/// HTTL key FIELDS numfields field [field ...], and its forms in other units
pub(super) fn httl(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    form: TimeForm,
) -> CommandResult {
    let (unit, origin) = form.unit_and_origin(db.now());
    let (hash, names) = (read(db, args.key()?)?, options::only_fields(args)?);
    reply.array(names.len());
    for name in names {
        reply.integer(match hash.field(name).map(|field| field.deadline) {
            None => NO_FIELD,
            Some(None) => NO_DEADLINE,
            Some(Some(deadline)) => (deadline - origin + unit - 1) / unit,
        });
    }
    Ok(())
}

/// Replies with a field's value, and tells whether there is one.
fn reply_value(reply: &mut Reply, field: Option<FieldText>) -> bool {
    reply.bulk_or_null(field.map(|field| field.value));
    field.is_some()
}

/// HGETDEL key FIELDS numfields field [field ...]
pub(super) fn hgetdel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let (hash, names) = (db.write(key)?, options::only_fields(args)?);
    let changed = Change::Delete.apply(hash, (names, false), reply, reply_value);
    Change::Delete.record(db, key, &changed);
    Ok(())
}

/// HGETEX key [EX seconds | PX milliseconds | EXAT time | PXAT time | PERSIST] FIELDS numfields
/// field [field ...]
pub(super) fn hgetex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let come = db.latest_come();
    let key = args.key()?;
    let options = HGETEX.parse(args, db);
    let (hash, options) = (db.write(key)?, options?);
    let change = (options.deadline).map_or(Change::Persist, |due| Change::to(due, come));
    let is_timed = options.alternative || options.deadline.is_some();
    let changed = change.apply(hash, (options.fields, is_timed), reply, |reply, field| {
        let persists = options.alternative && field.is_some_and(|field| field.deadline.is_some());
        reply_value(reply, field) && (options.deadline.is_some() || persists)
    });
    change.record(db, key, &changed);
    Ok(())
}

/// HSETEX key [FNX | FXX] [EX seconds | PX milliseconds | EXAT time | PXAT time | KEEPTTL] FIELDS
/// numfields field value [field value ...]
pub(super) fn hsetex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let come = db.latest_come();
    let options = HSETEX.parse(args, db)?;
    let pairs = options.fields.pairs().ok_or(CommandError::WrongArity)?;
    let mut hash = db.write_or_create::<Hash>(key)?;
    let is_allowed = options.must_exist.is_none_or(|must_exist| {
        (pairs.clone()).all(|(name, _)| hash.get().field(name).is_some() == must_exist)
    });
    reply.count(is_allowed.into());
    if !is_allowed {
        return Ok(());
    }
    let future = options.deadline.filter(|deadline| *deadline > come);
    for (name, value) in pairs.clone() {
        let kept = options
            .alternative
            .then(|| hash.get().field(name)?.deadline);
        let deadline = kept.unwrap_or(future);
        hash.insert(Field {
            deadline,
            ..Field::new(name, value)
        });
    }
    let names = pairs.map(|(name, _)| name);
    hash.mention(names.clone());
    hash.count_changes(names.len());
    hash.commit_all(if future.is_some() {
        &["hset", "hexpire"]
    } else {
        &["hset"]
    });
    if options.deadline != future {
        let mut hash = db.write_or_create::<Hash>(key)?;
        hash.mention(names.clone());
        names.for_each(|name| _ = hash.remove(name));
        hash.expect_deadlines();
        hash.commit("hdel");
        db.recount_change(key, 0);
    }
    if db.is_recording() {
        record_hsetex(db, key, &options);
    }
    Ok(())
}

fn record_hsetex(db: &mut Db, key: &[u8], options: &Options) {
    let names: Vec<_> = options.fields.step_by(2).collect();
    let change = (options.deadline).map(|due| Change::to(due, db.latest_come()));
    if change != Some(Change::Delete) {
        db.rewrite_if_changed(&[&"HSET", &key, &options.fields]);
    }
    if let Some(change) = change {
        change.record(db, key, &names);
    }
    for name in names.into_iter().filter(|_| options.alternative) {
        let hash = db.peek(key).and_then(|entry| entry.typed::<Hash>().ok());
        if let Some(kept) = hash.and_then(|hash| hash.field(name)?.deadline) {
            Change::Expire(kept).record(db, key, &[name]);
        }
    }
}
