//! Commands that take a value to another key or database.

use tessera_protocol::Reply;

use crate::commands::time_series::rules::follow_move;
use crate::rdb::payload::dump_value;
use crate::types::time_series::Series;
use crate::types::vector_set::VectorSet;
use crate::value::ValueType;
use crate::{Args, CommandError, CommandResult, Db, Event, PartnerUse};

const SAME_KEY: CommandError =
    CommandError::Message("ERR source and destination objects are the same");

/// A key in a database.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Address<'a> {
    database: u16,
    key: &'a [u8],
}

impl<'a> Address<'a> {
    fn here(db: &Db, key: &'a [u8]) -> Self {
        let database = db.selected();
        Self { database, key }
    }

    /// Selects the database and gives the key.
    fn visit(self, db: &mut Db) -> &'a [u8] {
        db.select(self.database);
        self.key
    }

    fn exists(self, db: &mut Db) -> bool {
        let key = self.visit(db);
        db.probe(key).is_some()
    }

    fn note_use(self, db: &mut Db) {
        let key = self.visit(db);
        db.note_use(key);
    }
}

fn database(db: &Db, args: &mut Args) -> CommandResult<u16> {
    let number = i32::try_from(args.integer()?).map_err(|_| {
        CommandError::Message(
            "ERR value is out of range, value must between -2147483648 and 2147483647",
        )
    })?;
    db.settings().database(number.into())
}

/// Moves a value with its deadline, and announces that at both ends.
fn relocate(db: &mut Db, source: Address, target: Address, events: [&'static str; 2]) {
    let key = source.visit(db);
    let Some(taken) = db.take(key) else { return };
    let (key, is_series) = (target.visit(db), taken.is::<Series>());
    db.put_back(key, taken, |db| {
        for (address, name) in [source, target].into_iter().zip(events) {
            let key = address.visit(db);
            db.announce(key, Event::generic(name));
        }
    });
    db.recount_change(key, 0);
    if is_series {
        let is_renamed = source.database == target.database;
        follow_move(db, key, is_renamed.then_some(source.key));
    }
}

pub(super) fn partners_of_rename<'a>(args: Args<'a>, found: &mut dyn FnMut(PartnerUse<'a>)) {
    args.map(PartnerUse::Rename).for_each(found);
}

/// Tells whether the key was renamed.
fn rename_key(db: &mut Db, mut args: Args, replace: bool) -> CommandResult<bool> {
    let [source, target] = [args.key()?, args.key()?].map(|key| Address::here(db, key));
    if !source.exists(db) {
        return Err(CommandError::NoSuchKey);
    }
    let renames = source != target && (replace || !target.exists(db));
    if renames {
        relocate(db, source, target, ["rename_from", "rename_to"]);
    } else {
        source.note_use(db);
        target.note_use(db);
    }
    Ok(renames)
}

/// RENAME key newkey
pub(super) fn rename(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    rename_key(db, args, true)?;
    reply.ok();
    Ok(())
}

/// RENAMENX key newkey
pub(super) fn renamenx(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    reply.integer(rename_key(db, args, false)?.into());
    Ok(())
}

/// MOVE key db
pub(super) fn move_key(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.settings().refuse_in_cluster("MOVE")?;
    let source = Address::here(db, args.key()?);
    let database = database(db, &mut args)?;
    let target = Address { database, ..source };
    if source == target {
        return Err(SAME_KEY);
    }
    let moves = source.exists(db) && !target.exists(db);
    if moves {
        relocate(db, source, target, ["move_from", "move_to"]);
    } else if source.exists(db) {
        source.note_use(db);
        target.note_use(db);
    }
    reply.integer(moves.into());
    Ok(())
}

/// COPY source destination [DB destination-db] [REPLACE]
pub(super) fn copy(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let [source, mut target] = [args.key()?, args.key()?].map(|key| Address::here(db, key));
    let mut replace = false;
    while !args.is_empty() {
        if args.keyword("REPLACE") {
            replace = true;
        } else if args.keyword("DB") {
            target.database = database(db, &mut args)?;
        } else {
            return Err(CommandError::Syntax);
        }
    }
    if source == target {
        return Err(SAME_KEY);
    }
    let is_free = replace || !target.exists(db);
    let key = source.visit(db);
    let contents =
        (db.entry(key).filter(|_| is_free)).map(|entry| (entry.to_value(), entry.deadline()));
    reply.integer(contents.is_some().into());
    if let Some(contents) = contents {
        let key = target.visit(db);
        db.adopt(key, contents, |db| {
            db.announce(key, Event::generic("copy_to"))
        });
        record_copy_as_restore(db, key);
    } else if source.exists(db) {
        target.note_use(db);
    }
    Ok(())
}

/// Redis cannot copy a vector set.
fn record_copy_as_restore(db: &mut Db, key: &[u8]) {
    if db.is_recording()
        && let Some(entry) = db.peek(key).filter(|entry| entry.kind() == VectorSet::KIND)
    {
        let (payload, due) = (
            dump_value(entry, db.settings()),
            entry.deadline().unwrap_or(0),
        );
        db.rewrite_if_changed(&[&"RESTORE", &key, &due, &&payload[..], &"REPLACE", &"ABSTTL"]);
    }
}
