//! Deleting entries, by id or by age.

use std::collections::BTreeSet;

use tessera_protocol::Reply;

use super::count_lookup;
use super::effects::record_deletion;
use super::syntax::{self, REFERENCES, TrimOptions, option};
use crate::types::stream::{Acknowledged, Deletion, References, Stream, Trim, Trimmed};
use crate::{Args, CommandError, CommandResult, Db};

/// XDEL key id [id ...]
pub(super) fn xdel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut deleted = 0;
    if let Some(mut value) = db.write::<Stream>(args.key()?)? {
        let stream = value.stream();
        deleted = syntax::ids(args)?
            .filter(|id| {
                stream.delete(*id, References::Keep, &mut Acknowledged::default())
                    == Deletion::Deleted
            })
            .count();
        if deleted > 0 {
            value.count_changes(deleted);
            value.commit("xdel");
        }
    }
    reply.count(deleted);
    Ok(())
}

/// XDELEX key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]
pub(super) fn xdelex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    delete_each(db, key, None, args, reply)
}

/// XACKDEL key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]
pub(super) fn xackdel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, group) = (args.key()?, args.arg()?);
    count_lookup(db, key);
    delete_each(db, key, Some(group), args, reply)
}

/// Deletes entries and replies with each one's fate. With a group, they must be pending in it, and
/// are acknowledged first.
fn delete_each(
    db: &mut Db,
    key: &[u8],
    group: Option<&[u8]>,
    args: Args,
    reply: &mut Reply,
) -> CommandResult {
    const MISSING: i64 = -1;
    const DELETED: i64 = 1;
    const STILL_REFERENCED: i64 = 2;

    let value = db.write::<Stream>(key)?;
    let (references, ids) = references_and_ids(args)?;
    reply.array(ids.len());
    let has_group = |stream: &Stream| group.is_none_or(|name| stream.group(name).is_some());
    let Some(mut value) = value.filter(|value| has_group(value.get().stream())) else {
        ids.for_each(|_| reply.integer(MISSING));
        return Ok(());
    };
    let stream = value.stream();
    let (mut deleted, mut acknowledged) = (Vec::new(), Acknowledged::default());
    for id in syntax::ids(ids)? {
        if let Some(name) = group
            && let Some(mut group) = stream.group_mut(name)
        {
            if !group.acknowledge(id) {
                reply.integer(MISSING);
                continue;
            }
            acknowledged.add(name, id);
        }
        let outcome = stream.delete(id, references, &mut acknowledged);
        deleted.extend((outcome == Deletion::Deleted).then_some(id));
        reply.integer(match outcome {
            Deletion::Missing if group.is_none() => MISSING,
            Deletion::Missing | Deletion::Deleted => DELETED,
            Deletion::StillReferenced => STILL_REFERENCED,
        });
    }
    let settled: BTreeSet<_> = acknowledged.0.values().flatten().collect();
    value.count_changes(deleted.len().max(settled.len()));
    if !deleted.is_empty() {
        value.commit("xdel");
    } else if !settled.is_empty() {
        value.commit_unseen();
    } else {
        return Ok(());
    }
    acknowledged.record(db, key);
    record_deletion(db, key, &deleted);
    Ok(())
}

fn references_and_ids(mut args: Args) -> CommandResult<(References, Args)> {
    let (mut references, mut ids) = (None, None);
    while !args.is_empty() {
        if option(&mut args, "IDS", 1) {
            let count = args.at_least(1, "ERR Number of IDs must be a positive integer")?;
            ids = Some(args.split_off(count).ok_or(CommandError::Message(
                "ERR The `numids` parameter must match the number of arguments",
            ))?);
        } else {
            let choice = args.choice(REFERENCES).filter(|_| references.is_none());
            references = Some(choice.ok_or(CommandError::Syntax)?);
        }
    }
    let ids = ids.ok_or(CommandError::Message("ERR IDS option is required"))?;
    Ok((references.unwrap_or_default(), ids))
}

/// XTRIM key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]
pub(super) fn xtrim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut options) = (args.key()?, TrimOptions::default());
    while options.read(&mut args)? {}
    args.finish()?;
    let mut removed = 0;
    if let Some((trim, references)) = options.finish(true, db)?
        && let Some(trimmed) = trim_key(db, key, trim, references)?
    {
        removed = trimmed.count;
        if db.is_recording() {
            trimmed.record(db, key);
        }
    }
    reply.count(removed);
    Ok(())
}

fn trim_key(
    db: &mut Db,
    key: &[u8],
    trim: Trim,
    references: References,
) -> CommandResult<Option<Trimmed>> {
    Ok(db.write::<Stream>(key)?.and_then(|mut value| {
        let trimmed = value.stream().trim(trim, references)?;
        value.count_changes(trimmed.count);
        value.commit("xtrim");
        Some(trimmed)
    }))
}
