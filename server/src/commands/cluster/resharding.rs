//! CLUSTER MIGRATION and REBALANCE, and what nodes send each other for them.

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::{Args, CommandError, CommandResult, Db, MAX_SHARDS, ShardSet};

use super::changes::slots;
use crate::cluster::resharding::{self, Export, Question, Rebalance, Task, ingest};
use crate::cluster::{Id, SlotSet};
use crate::commands::Call;
use crate::order::Promise;

const UNKNOWN: CommandError = CommandError::Message("ERR unknown argument");

/// CLUSTER MIGRATION <IMPORT first last [first last ...] | CANCEL <ID task-id | ALL> | STATUS <ID task-id | ALL>>
pub(super) fn migration(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.config.keyspace.require_cluster()?;
    let cluster = call.server.cluster;
    if args.keyword("IMPORT") {
        let slots = slots(args, 2)?;
        reply.bulk(resharding::import(cluster, slots)?);
    } else if args.keyword("CANCEL") {
        let is_meant = selection(args)?;
        reply.count(resharding::cancel(cluster, is_meant).into());
    } else if args.keyword("STATUS") {
        let (is_meant, is_one) = (selection(args)?, args.len() > 1);
        let mut tasks = cluster.resharding.tasks(is_meant);
        tasks.truncate(if is_one { 1 } else { usize::MAX });
        reply.array(tasks.len());
        tasks.iter().for_each(|task| write_task(task, reply));
    } else {
        return Err(UNKNOWN);
    }
    Ok(())
}

/// Reads `ID task-id` or `ALL`.
fn selection<'a>(mut args: Args<'a>) -> CommandResult<impl Fn(&Task) -> bool + 'a> {
    let count = args.choice(&[("ID", 1), ("ALL", 0)]).ok_or(UNKNOWN)?;
    if args.len() != count {
        return Err(CommandError::WrongArity);
    }
    let id = args.next();
    Ok(move |task: &Task| id.is_none_or(|id| id == task.id.as_ref()))
}

fn write_task(task: &Task, reply: &mut Reply) {
    let texts = [
        ("id", task.id.to_string()),
        ("slots", task.slots.spans()),
        ("source", task.source.to_string()),
        ("dest", task.target.to_string()),
        ("operation", task.operation.name().into()),
        ("state", task.stage.name().into()),
        ("last_error", task.last_error.clone()),
    ];
    let numbers = [
        ("retries", task.retries),
        ("create_time", task.created_at),
        ("start_time", task.started_at.unwrap_or(-1)),
        ("end_time", task.ended_at.unwrap_or(-1)),
        ("write_pause_ms", task.held_for),
    ];
    reply.map(texts.len() + numbers.len());
    for (name, text) in texts {
        reply.bulk(name);
        reply.bulk(text);
    }
    for (name, number) in numbers {
        reply.bulk(name);
        reply.integer(number);
    }
}

fn promise(call: &mut Call, db: &Db) -> CommandResult<Promise> {
    call.promise(db).ok_or(CommandError::Message(
        "ERR This command waits for other nodes, so it cannot run in a transaction",
    ))
}

/// CLUSTER REBALANCE [DRAIN node-id [DRAIN node-id ...]] [PLAN]
pub(super) fn rebalance(
    call: &mut Call,
    db: &mut Db,
    mut args: Args,
    _: &mut Reply,
) -> CommandResult {
    call.config.keyspace.require_cluster()?;
    let mut request = Rebalance::default();
    while !args.is_empty() {
        if args.keyword("DRAIN") {
            request.drained.push(args.arg()?.into());
        } else if args.keyword("PLAN") {
            request.only_plans = true;
        } else {
            return Err(CommandError::Syntax);
        }
    }
    request.submit(call.server.cluster, promise(call, db)?);
    Ok(())
}

fn id(args: &mut Args) -> CommandResult<Id> {
    Id::parse(args.arg()?).ok_or(CommandError::Syntax)
}

fn slot_set(args: &mut Args) -> CommandResult<SlotSet> {
    let slots = str::from_utf8(args.arg()?).ok().and_then(SlotSet::parse);
    (slots.filter(|slots| !slots.is_empty())).ok_or(CommandError::Syntax)
}

fn token(args: &mut Args) -> CommandResult<u64> {
    Ok(args.integer()? as u64)
}

/// CLUSTER HANDOFF <TAKE node-id slots | EXPORT node-id slots task-id target-id token shards |
/// PIECE token bytes [LAST] | CONFIRM token | STORE token | SEAL token>
pub(super) fn handoff(
    call: &mut Call,
    db: &mut Db,
    mut args: Args,
    _: &mut Reply,
) -> CommandResult {
    let cluster = call.server.cluster;
    let me = cluster.view()?.myself.id;
    if let Some(is_export) = args.choice(&[("TAKE", false), ("EXPORT", true)]) {
        if id(&mut args)? != me {
            return Err(CommandError::Message("ERR This node has another id"));
        }
        let slots = slot_set(&mut args)?;
        if !is_export {
            args.finish()?;
            resharding::take(cluster, slots, promise(call, db)?);
            return Ok(());
        }
        let (task, target, token) = (id(&mut args)?, id(&mut args)?, token(&mut args)?);
        let shards = usize::try_from(args.integer()?).ok();
        let export = Export {
            slots,
            target,
            token,
            shards: (shards.filter(|it| (1..=MAX_SHARDS).contains(it)))
                .ok_or(CommandError::Syntax)?,
        };
        args.finish()?;
        resharding::export(cluster, task, export, promise(call, db)?);
        return Ok(());
    }
    let (verb, token) = (args.arg()?.to_ascii_uppercase(), token(&mut args)?);
    let question = match &verb[..] {
        b"PIECE" => Question::Piece {
            bytes: args.arg()?.into(),
            is_last: args.keyword("LAST"),
        },
        b"CONFIRM" => Question::Confirm,
        b"STORE" => Question::Store,
        b"SEAL" => Question::Seal,
        _ => return Err(CommandError::Syntax),
    };
    args.finish()?;
    (cluster.resharding).ask(token, question, promise(call, db)?);
    Ok(())
}

/// The shard that CLUSTER INGEST names, or else all.
pub(super) fn ingesting_shards(args: Args, total: usize) -> ShardSet {
    let shard = (args.get(1).and_then(parse_integer)).and_then(|it| usize::try_from(it).ok());
    (shard.filter(|shard| *shard < total)).map_or(ShardSet::first_n(total), ShardSet::only)
}

/// CLUSTER INGEST token <shard | ALL> <KEYS records | COMMANDS requests | STAGED>
pub(super) fn ingest(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.settings().require_cluster()?;
    let (token, _, verb) = (token(&mut args)?, args.arg()?, args.arg()?);
    let (bytes, ()) = (args.next(), args.finish()?);
    db.ingest(token, |db| match (&verb.to_ascii_uppercase()[..], bytes) {
        (b"KEYS", Some(records)) => db.import_keys(records),
        (b"COMMANDS", Some(requests)) => ingest::commands(db, requests),
        (b"STAGED", None) => db.import_staged(),
        _ => Err(CommandError::Syntax),
    })?;
    reply.ok();
    Ok(())
}
