//! Handing pending entries to another consumer.

use tessera_protocol::Reply;

use super::effects::Visit;
use super::syntax::{self, integer_or, option};
use super::{CONSUMER_CREATED, count_lookup, no_key_or_group, write_all, write_entry};
use crate::types::stream::{ClaimOptions, Claimed, Id, Log, Recount, Stream};
use crate::{Args, CommandError, CommandResult, Db, Millis};

/// XAUTOCLAIM looks at no more than this many pending entries for each that it may return.
const ATTEMPTS_PER_ENTRY: usize = 10;

/// Redis's limit on XAUTOCLAIM's COUNT.
const MAX_COUNT: usize = i64::MAX as usize / 16;

/// The terms of a claim that has no options.
fn plain_claim(min_idle: Millis, just_id: bool, now: Millis) -> ClaimOptions {
    ClaimOptions {
        min_idle,
        time: now,
        count: Recount::Add((!just_id).into()),
        force: false,
    }
}

/// What follows XCLAIM's consumer.
struct ClaimArgs {
    ids: Vec<Id>,
    claim: ClaimOptions,
    just_id: bool,
    last_id: Id,
}

impl ClaimArgs {
    fn parse(mut args: Args, now: Millis, is_replaying: bool) -> CommandResult<Self> {
        let min_idle = integer_or(&mut args, "ERR Invalid min-idle-time argument for XCLAIM")?;
        let ids: Vec<_> = args.map_while(|text| Id::parse(text, 0)).collect();
        args.split_off(ids.len());
        let (mut time, mut count, mut last_id) = (now, -1, Id::ZERO);
        let (mut force, mut just_id) = (false, false);
        while !args.is_empty() {
            if args.keyword("FORCE") {
                force = true;
            } else if args.keyword("JUSTID") {
                just_id = true;
            } else if option(&mut args, "IDLE", 1) {
                let idle = integer_or(&mut args, "ERR Invalid IDLE option argument for XCLAIM")?;
                time = now.saturating_sub(idle);
            } else if option(&mut args, "TIME", 1) {
                time = integer_or(&mut args, "ERR Invalid TIME option argument for XCLAIM")?;
            } else if option(&mut args, "RETRYCOUNT", 1) {
                count = integer_or(
                    &mut args,
                    "ERR Invalid RETRYCOUNT option argument for XCLAIM",
                )?;
            } else if option(&mut args, "LASTID", 1) {
                last_id = syntax::id(args.arg()?)?;
            } else {
                let before = "ERR Unrecognized XCLAIM option '";
                return Err(CommandError::echoing(before, args.arg()?, "'"));
            }
        }
        let mut claim = plain_claim(min_idle, just_id, now);
        claim.force = force;
        // A client's clock may be off, so an impossible time is no error.
        if time >= 0 && (time < now || is_replaying) {
            claim.time = time;
        }
        if count >= 0 {
            claim.count = Recount::Set(count);
        }
        Ok(Self {
            ids,
            claim,
            just_id,
            last_id,
        })
    }
}

/// XCLAIM key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds]
/// [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]
pub(super) fn xclaim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, consumer, now) = (args.key()?, args.arg()?, args.arg()?, db.now());
    let (is_recording, is_replaying) = (db.is_recording(), db.is_replaying());
    let missing = || no_key_or_group(key, name, "");
    count_lookup(db, key);
    let mut value = db.write::<Stream>(key)?.ok_or_else(missing)?;
    let mut group = value.stream().group_mut(name).ok_or_else(missing)?;
    let mut args = ClaimArgs::parse(args, now, is_replaying)?;

    let (claimant, is_new) = group.visit(consumer, now);
    let mut visit = Visit::begin(&group, is_new, is_recording);
    group.skip_to(args.last_id);
    args.ids.retain(|id| {
        let outcome = group.claim(*id, claimant, args.claim);
        if outcome != Claimed::Untouched {
            visit.touch(*id);
        }
        outcome == Claimed::Taken
    });
    write_claimed(reply, group.log, &args.ids, args.just_id);
    let has_changed = visit.end(group);
    value.count_changes(args.ids.len() + usize::from(is_new));
    value.commit_visit(has_changed);
    visit.record(db, key, name, consumer);
    if is_new {
        db.announce(key, CONSUMER_CREATED);
    }
    Ok(())
}

/// XAUTOCLAIM key group consumer min-idle-time start [COUNT count] [JUSTID]
pub(super) fn xautoclaim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, name, consumer, now) = (args.key()?, args.arg()?, args.arg()?, db.now());
    count_lookup(db, key);
    let min_idle = integer_or(
        &mut args,
        "ERR Invalid min-idle-time argument for XAUTOCLAIM",
    )?;
    let start = syntax::start(args.arg()?)?;
    let ((count, just_id), is_recording) = (scan_options(args)?, db.is_recording());
    let missing = || no_key_or_group(key, name, "");
    let mut value = db.write::<Stream>(key)?.ok_or_else(missing)?;
    let mut group = value.stream().group_mut(name).ok_or_else(missing)?;

    let (claimant, is_new) = group.visit(consumer, now);
    let (claim, mut taken, mut dropped) = (plain_claim(min_idle, just_id, now), vec![], vec![]);
    let mut next = group.pending().range(start..=Id::MAX).next();
    for _ in 0..count * ATTEMPTS_PER_ENTRY {
        let Some((id, _)) = next.filter(|_| taken.len() + dropped.len() < count) else {
            break;
        };
        match group.claim(id, claimant, claim) {
            Claimed::Taken => taken.push(id),
            Claimed::Dropped => dropped.push(id),
            Claimed::Untouched => {}
        }
        next = group.pending().range(id.onward()).next();
    }
    reply.array(3);
    reply.bulk(next.map_or(Id::ZERO, |(id, _)| id).text());
    write_claimed(reply, group.log, &taken, just_id);
    write_claimed(reply, group.log, &dropped, true);
    let mut visit = Visit::begin(&group, is_new, is_recording);
    taken.iter().chain(&dropped).for_each(|id| visit.touch(*id));
    let has_changed = visit.end(group);
    value.count_changes(taken.len() + dropped.len() + usize::from(is_new));
    value.commit_visit(has_changed);
    visit.record(db, key, name, consumer);
    if is_new {
        db.announce(key, CONSUMER_CREATED);
    }
    Ok(())
}

/// Reads XAUTOCLAIM's COUNT, and whether there is JUSTID.
fn scan_options(mut args: Args) -> CommandResult<(usize, bool)> {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    let (mut count, mut just_id) = (100, false);
    while !args.is_empty() {
        if option(&mut args, "COUNT", 1) {
            count = args.at_least(1, BAD_COUNT)?;
            if count > MAX_COUNT {
                return Err(CommandError::Message(BAD_COUNT));
            }
        } else if args.keyword("JUSTID") {
            just_id = true;
        } else {
            return Err(CommandError::Syntax);
        }
    }
    Ok((count, just_id))
}

fn write_claimed(reply: &mut Reply, log: &Log, ids: &[Id], just_id: bool) {
    if just_id {
        write_all(reply, ids.iter(), |reply, id| reply.bulk(id.text()));
    } else {
        write_all(reply, ids.iter().filter_map(|id| log.get(*id)), write_entry);
    }
}
