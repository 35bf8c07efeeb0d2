//! The commands that tell of indexes, and those of cursors.

use tessera_protocol::Reply;
use tessera_search::execution;
use tessera_search::pipeline::CursorCommand;
use tessera_search::query;
use tessera_search::request::SearchRequest;

use super::refuse_in_cluster;
use crate::search::{Prepare, inquire};
use crate::{Args, CommandError, CommandResult, Db};

fn no_more(args: Args, count: usize) -> CommandResult {
    (args.len() <= count)
        .then_some(())
        .ok_or(CommandError::WrongArity)
}

/// FT._LIST
pub(super) fn list(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    no_more(args, 1)?;
    let definitions = db.indexes().definitions();
    reply.set(definitions.len());
    definitions.for_each(|definition| reply.status(&definition.name));
    Ok(())
}

/// FT.INFO index
pub(super) fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.require_all_slots()?;
    let id = db.find_index(args.arg()?)?;
    let (statistics, index) = (db.index_statistics(id), db.index(id));
    index
        .activity
        .note_use(&index.schema().definition, db.now());
    index.schema().definition.info(&statistics, reply);
    Ok(())
}

/// FT.SYNDUMP index
pub(super) fn syndump(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    no_more(args, 1)?;
    let index = db.index(db.find_index(args.arg()?)?);
    index.schema().definition.synonyms.dump(reply);
    Ok(())
}

/// FT.TAGVALS index field
pub(super) fn tagvals(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    inquire(db, args, reply, execution::tag_values)
}

/// FT.GET index key
pub(super) fn get(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    look_up(db, args, reply, |asking, words| match words {
        [_] => execution::documents(asking, words, false),
        _ => Err("ERR wrong number of arguments for 'FT.GET' command".into()),
    })
}

/// FT.MGET index key [key ...]
pub(super) fn mget(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    look_up(db, args, reply, |asking, keys| {
        execution::documents(asking, keys, true)
    })
}

fn look_up(db: &mut Db, args: Args, reply: &mut Reply, prepare: Prepare) -> CommandResult {
    match db.settings().cluster_enabled {
        true => inquire(db, args, reply, |_, _| {
            Err(refuse_in_cluster("Reading keys through an index"))
        }),
        false => inquire(db, args, reply, prepare),
    }
}

fn explanation(db: &Db, args: Args) -> CommandResult<Vec<u8>> {
    let (words, settings) = (Vec::from_iter(args), &db.settings().search);
    let definition = &db.index(db.find_index(words[0])?).schema().definition;
    let request = SearchRequest::parse(&words[1..], settings)?;
    Ok(query::explain(
        &request.query,
        definition,
        &request.options,
        settings,
    )?)
}

/// FT.EXPLAIN index query [option ...]
pub(super) fn explain(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    explanation(db, args).map(|text| reply.bulk(text))
}

/// FT.EXPLAINCLI index query [option ...]
pub(super) fn explaincli(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    explanation(db, args).map(|text| query::reply_lines(&text, reply))
}

fn use_cursor(
    db: &Db,
    args: Args,
    reply: &mut Reply,
    parse: fn(&[&[u8]]) -> tessera_search::Result<CursorCommand>,
) -> CommandResult {
    let words = Vec::from_iter(args);
    let [name, rest @ ..] = &words[..] else {
        return Err(CommandError::WrongArity);
    };
    let index = db.index(db.find_index(name)?);
    index
        .activity
        .note_use(&index.schema().definition, db.now());
    Ok(index.activity.use_cursor(parse(rest)?, db.now(), reply)?)
}

/// FT.CURSOR READ index cursor [COUNT count]
pub(super) fn read_cursor(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    use_cursor(db, args, reply, CursorCommand::read)
}

/// FT.CURSOR DEL index cursor
pub(super) fn delete_cursor(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    use_cursor(db, args, reply, CursorCommand::delete)
}

/// FT.CURSOR GC index cursor
pub(super) fn collect_cursors(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let activity = &db
        .index(db.find_index(args.next().ok_or(CommandError::WrongArity)?)?)
        .activity;
    let before = activity.cursor_count();
    activity.close_idle_cursors(db.now());
    reply.count(before.saturating_sub(activity.cursor_count()));
    Ok(())
}
