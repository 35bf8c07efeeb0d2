//! The commands that make, change and drop indexes.
//!
//! Each is recorded in a form that does nothing if its work is done, as Redis's are.

use tessera_protocol::Reply;
use tessera_search::definition::Definition;
use tessera_search::words::{Code, unsupported};

use crate::search::{DATABASE, HOST, IndexId};
use crate::{Args, CommandError, CommandResult, Db};

/// Whether a command that finds its work done fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfDone {
    Fail,
    Pass,
}

impl IfDone {
    fn answer(self, error: impl Into<CommandError>, reply: &mut Reply) -> CommandResult {
        (self == Self::Pass)
            .then(|| reply.ok())
            .ok_or_else(|| error.into())
    }
}

fn definition(db: &Db, id: IndexId) -> Definition {
    db.index(id).schema().definition.clone()
}

/// What Redis has recorded is kept, whatever it asks for.
fn refuse_lacking(db: &Db, feature: Option<&str>) -> CommandResult {
    (feature.filter(|_| !db.is_replaying())).map_or(Ok(()), |it| Err(unsupported(it).into()))
}

/// FT.CREATE index [option ...] SCHEMA field [field ...]
pub(super) fn create(db: &mut Db, args: Args, reply: &mut Reply, if_done: IfDone) -> CommandResult {
    db.begin_definition()?;
    let words = Vec::from_iter(args);
    if db.selected() != DATABASE {
        return Err(CommandError::Message("Cannot create index on db != 0"));
    }
    if db.index_named(words[0]).is_some() {
        return if_done.answer(Code::IndexExists.error("Index already exists"), reply);
    }
    let definition = Definition::create(words[0], &words[1..], &HOST)?;
    refuse_lacking(db, definition.lacks().next())?;
    // Each node sees only some of an index's uses, and would delete its documents by itself.
    if definition.temporary_ms.is_some() && db.settings().cluster_enabled && !db.is_replaying() {
        return Err(unsupported("TEMPORARY in cluster mode").into());
    }
    let scans = !definition.skip_initial_scan;
    db.create_index(definition, scans)?;
    db.record(&[&"FT._CREATEIFNX", &args]);
    reply.ok();
    Ok(())
}

/// FT.ALTER index [SKIPINITIALSCAN] SCHEMA ADD field [field ...]
pub(super) fn alter(db: &mut Db, args: Args, reply: &mut Reply, if_done: IfDone) -> CommandResult {
    db.begin_definition()?;
    let words = Vec::from_iter(args);
    let id = db.find_index(words[0])?;
    let mut definition = definition(db, id);
    let lacked = definition.lacks().count();
    let scans = definition.alter(&words[1..], if_done == IfDone::Pass, &HOST)?;
    refuse_lacking(db, definition.lacks().nth(lacked))?;
    db.redefine_index(id, definition, scans)?;
    db.record(&[&"FT._ALTERIFNX", &args]);
    reply.ok();
    Ok(())
}

/// FT.SYNUPDATE index group [SKIPINITIALSCAN] term [term ...]
pub(super) fn synupdate(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    db.begin_definition()?;
    let words = Vec::from_iter(args);
    let id = db.find_index(words[0])?;
    let mut definition = definition(db, id);
    let scans = definition.synonyms.update(words[1], &words[2..])?;
    db.redefine_index(id, definition, scans)?;
    db.record(&[&"FT.SYNUPDATE", &args]);
    reply.ok();
    Ok(())
}

/// What FT.DROPINDEX or FT.DROP does to the keys, unless its option says otherwise.
#[derive(Clone, Copy)]
pub(super) enum Documents {
    Stay,
    Go,
}

/// Reads what follows the index's name, and tells whether its keys go.
pub(super) fn deletes(mut args: Args, index: &Definition, usual: Documents) -> CommandResult<bool> {
    let (is_usual, option) = match usual {
        Documents::Stay => (false, ("DD", true)),
        Documents::Go => (true, ("KEEPDOCS", false)),
    };
    // A temporary index takes its keys along, but the primary has recorded their deletion.
    if args.keyword("_FORCEKEEPDOCS") {
        return Ok(false);
    }
    let deletes = args.choice(&[option]).unwrap_or(is_usual);
    match args.is_empty() {
        true => Ok(deletes || index.temporary_ms.is_some()),
        false => Err(Code::ArgUnrecognized.error("Unknown argument").into()),
    }
}

/// FT.DROPINDEX index [DD], and FT.DROP index [KEEPDOCS]
pub(super) fn drop(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    (usual, if_done): (Documents, IfDone),
) -> CommandResult {
    db.begin_definition()?;
    if args.len() > 2 {
        return Err(CommandError::WrongArity);
    }
    let id = match db.find_index(args.next().ok_or(CommandError::WrongArity)?) {
        Ok(id) => id,
        Err(error) => return if_done.answer(error, reply),
    };
    let deletes = deletes(args, &db.index(id).schema().definition, usual)?;
    db.delete_index(id, deletes);
    reply.ok();
    Ok(())
}

/// FT.DEL index key [DD]
pub(super) fn del(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 3 {
        return Err(CommandError::WrongArity);
    }
    db.find_index(args.arg()?)?;
    let key = args.key()?;
    reply.count(db.remove(key).into());
    db.rewrite_if_changed(&[&"DEL", &key]);
    Ok(())
}

/// The index that an alias is to name.
fn target<'a>(db: &Db, mut args: Args<'a>) -> CommandResult<(&'a [u8], IndexId)> {
    let (alias, name) = (args.arg()?, args.arg()?);
    args.finish().or(Err(CommandError::WrongArity))?;
    db.find_index(name)?;
    let id = (db.index_named(name)).ok_or_else(|| {
        Code::IndexNotFound.error("Unknown index name (or name is an alias itself)")
    })?;
    match db.index_named(alias) {
        Some(_) => {
            Err((Code::AliasConflict.error("Alias conflicts with an existing index name")).into())
        }
        None => Ok((alias, id)),
    }
}

fn add_alias(db: &mut Db, alias: &[u8], id: IndexId) -> CommandResult {
    let mut definition = definition(db, id);
    definition.aliases.push(alias.into());
    db.redefine_index(id, definition, false)
}

fn remove_alias(db: &mut Db, alias: &[u8], id: IndexId) -> CommandResult {
    let mut definition = definition(db, id);
    definition.aliases.retain(|other| other != alias);
    db.redefine_index(id, definition, false)
}

/// FT.ALIASADD alias index
pub(super) fn aliasadd(
    db: &mut Db,
    args: Args,
    reply: &mut Reply,
    if_done: IfDone,
) -> CommandResult {
    db.begin_definition()?;
    let (alias, id) = target(db, args)?;
    if let Some(holder) = db.index_aliased(alias) {
        let if_done = if holder == id { if_done } else { IfDone::Fail };
        return if_done.answer(Code::IndexExists.error("Alias already exists"), reply);
    }
    add_alias(db, alias, id)?;
    db.record(&[&"FT._ALIASADDIFNX", &args]);
    reply.ok();
    Ok(())
}

/// FT.ALIASUPDATE alias index
pub(super) fn aliasupdate(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    db.begin_definition()?;
    let (alias, id) = target(db, args)?;
    if let Some(holder) = db.index_aliased(alias) {
        remove_alias(db, alias, holder)?;
    }
    add_alias(db, alias, id)?;
    db.record(&[&"FT.ALIASUPDATE", &args]);
    reply.ok();
    Ok(())
}

/// FT.ALIASDEL alias
pub(super) fn aliasdel(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    if_done: IfDone,
) -> CommandResult {
    db.begin_definition()?;
    let alias = args.arg()?;
    args.finish().or(Err(CommandError::WrongArity))?;
    let Some(id) = db.index_aliased(alias) else {
        return if_done.answer(CommandError::Message("Alias does not exist"), reply);
    };
    remove_alias(db, alias, id)?;
    db.record(&[&"FT._ALIASDELIFX", &alias]);
    reply.ok();
    Ok(())
}
