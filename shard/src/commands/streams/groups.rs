//! XGROUP: making and deleting groups and consumers.

use tessera_protocol::Reply;

use super::effects::record_window;
use super::syntax::{self, option};
use super::{CONSUMER_CREATED, bad_subcommand_syntax, event, no_group};
use crate::db::Write;
use crate::types::stream::Stream;
use crate::{Args, CommandError, CommandResult, Db};

const NO_STREAM: CommandError = CommandError::Message(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
     the MKSTREAM option to create an empty stream automatically.",
);

fn open<'w>(db: &'w mut Db, key: &'w [u8]) -> CommandResult<Write<'w, Stream>> {
    db.write(key)?.ok_or(NO_STREAM)
}

/// Reads ENTRIESREAD, and for CREATE, whether there is MKSTREAM.
fn options(mut args: Args, subcommand: &str) -> CommandResult<(Option<u64>, bool)> {
    let (mut entries_read, mut may_create) = (None, false);
    while !args.is_empty() {
        if subcommand == "CREATE" && args.keyword("MKSTREAM") {
            may_create = true;
        } else if option(&mut args, "ENTRIESREAD", 1) {
            let count = args.integer()?;
            if count < -1 {
                return Err(CommandError::Message(
                    "ERR value for ENTRIESREAD must be positive or -1",
                ));
            }
            entries_read = count.try_into().ok();
        } else {
            return Err(bad_subcommand_syntax("XGROUP", subcommand));
        }
    }
    Ok((entries_read, may_create))
}

/// XGROUP CREATE key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]
pub(super) fn create(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    const EVENT: &str = "xgroup-create";
    let (key, name, id) = (args.key()?, args.arg()?, args.arg()?);
    let (entries_read, may_create) = options(args, "CREATE")?;
    let mut value = db.write_or_create::<Stream>(key)?;
    if value.is_new() && !may_create {
        return Err(NO_STREAM);
    }
    if args.len() > 3 {
        return Err(bad_subcommand_syntax("XGROUP", "CREATE"));
    }
    let id = match id {
        b"$" => value.stream().log().last_id(),
        _ => syntax::id(id)?,
    };
    (value.stream().add_group(name))
        .ok_or(CommandError::Message(
            "BUSYGROUP Consumer Group name already exists",
        ))?
        .set_position(id, entries_read);
    if value.is_new() {
        value.commit(EVENT);
        db.rewrite_if_changed(&[&"XGROUP", &"CREATE", &key, &name, &id, &args]);
        record_window(db, key);
    } else {
        value.commit_unseen();
        db.announce(key, event(EVENT));
    }
    reply.ok();
    Ok(())
}

/// XGROUP SETID key group <id | $> [ENTRIESREAD entries-read]
pub(super) fn setid(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, id) = (args.key()?, args.arg()?, args.arg()?);
    let (entries_read, _) = options(args, "SETID")?;
    let mut value = open(db, key)?;
    let mut group = (value.stream().group_mut(name)).ok_or_else(|| no_group(key, name))?;
    if args.len() > 2 {
        return Err(bad_subcommand_syntax("XGROUP", "SETID"));
    }
    let id = match id {
        b"$" => group.log.last_id(),
        _ => syntax::bound(id, 0)?,
    };
    group.set_position(id, entries_read);
    drop(group);
    value.commit_unseen();
    db.announce(key, event("xgroup-setid"));
    reply.ok();
    Ok(())
}

/// XGROUP DESTROY key group
pub(super) fn destroy(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name) = (args.key()?, args.arg()?);
    let mut value = open(db, key)?;
    let existed = value.stream().remove_group(name);
    if existed {
        value.commit_unseen();
        db.announce(key, event("xgroup-destroy"));
        db.wake_waiters(key);
    }
    reply.integer(existed.into());
    Ok(())
}

/// XGROUP CREATECONSUMER key group consumer
pub(super) fn createconsumer(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, consumer, now) = (args.key()?, args.arg()?, args.arg()?, db.now());
    let mut value = open(db, key)?;
    let mut group = (value.stream().group_mut(name)).ok_or_else(|| no_group(key, name))?;
    let is_new = group.pending().find_consumer(consumer).is_none();
    if is_new {
        group.visit(consumer, now);
        drop(group);
        value.commit_unseen();
        db.announce(key, CONSUMER_CREATED);
    }
    reply.integer(is_new.into());
    Ok(())
}

/// XGROUP DELCONSUMER key group consumer
pub(super) fn delconsumer(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, consumer) = (args.key()?, args.arg()?, args.arg()?);
    let mut value = open(db, key)?;
    let forgotten = (value.stream().group_mut(name))
        .ok_or_else(|| no_group(key, name))?
        .remove_consumer(consumer);
    if forgotten.is_some() {
        value.commit_unseen();
        db.announce(key, event("xgroup-delconsumer"));
    }
    reply.count(forgotten.unwrap_or(0));
    Ok(())
}
