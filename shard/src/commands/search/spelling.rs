//! FT.SPELLCHECK and its dictionaries.

use tessera_protocol::Reply;
use tessera_search::execution;

use super::refuse_in_cluster;
use crate::search::inquire;
use crate::{Args, CommandError, CommandResult, Db};

const FEATURE: &str = "Spell checking";

/// FT.SPELLCHECK index query [DISTANCE distance] [TERMS INCLUDE|EXCLUDE dictionary ...]
pub(super) fn spellcheck(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    match db.settings().cluster_enabled {
        true => inquire(db, args, reply, |_, _| Err(refuse_in_cluster(FEATURE))),
        false => inquire(db, args, reply, execution::spellcheck),
    }
}

/// FT.DICTADD dictionary word [word ...]
pub(super) fn dictadd(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let words = Vec::from_iter(args);
    if !db.is_replaying() {
        if db.settings().cluster_enabled {
            return Err(refuse_in_cluster(FEATURE).into());
        }
        db.indexes()
            .dictionaries
            .check_room(words[0], &words[1..])?;
    }
    reply.count(db.edit_dictionaries(|all| all.add(words[0], &words[1..])));
    db.record(&[&"FT.DICTADD", &args]);
    Ok(())
}

/// FT.DICTDEL dictionary word [word ...]
pub(super) fn dictdel(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let words = Vec::from_iter(args);
    reply.count(db.edit_dictionaries(|all| all.remove(words[0], &words[1..])));
    db.record(&[&"FT.DICTDEL", &args]);
    Ok(())
}

/// FT.DICTDUMP dictionary
pub(super) fn dictdump(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let words = db.indexes().dictionaries.get(args.arg()?);
    args.finish().or(Err(CommandError::WrongArity))?;
    reply.set(words.map_or(0, |words| words.len()));
    (words.into_iter().flat_map(|words| words.iter())).for_each(|word| reply.bulk(word));
    Ok(())
}
