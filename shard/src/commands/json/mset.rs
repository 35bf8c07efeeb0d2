//! JSON.MSET, which finds the places of all its writes before it makes any.

use foldhash::HashMap;
use tessera_protocol::Reply;

use super::set::{Assignment, Condition, NOT_AT_ROOT, Places, replace};
use super::{TOO_DEEP, WRONG_TYPE, open, record_document};
use crate::types::json::{Address, Document, Editable, Json, Work};
use crate::{Args, CommandError, CommandResult, Db};

/// JSON.MSET key path value [key path value ...]
pub(super) fn mset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if !args.len().is_multiple_of(3) {
        return Err(CommandError::WrongArity);
    }
    let triples = Vec::from_iter(std::iter::from_fn(|| {
        Some([args.next()?, args.next()?, args.next()?])
    }));
    let work = &mut Work::new(db.is_replaying());
    let (writes, depends_on_itself) = plan(db, &triples, work)?;
    let mut changed_keys = Vec::new();
    for (words @ [key, ..], (assignment, places)) in triples.iter().zip(writes) {
        let is_stored = open(db, key)?.map(|mut document| {
            let is_stored = assignment.apply(&mut document, &places, replace);
            document.end(is_stored, "json.mset");
            is_stored
        });
        match is_stored {
            None => assignment.create(db, key, "json.mset"),
            Some(false) => continue,
            Some(true) => {}
        }
        if work.has_avoided_defect() {
            changed_keys.push(*key);
        } else if depends_on_itself {
            db.rewrite_if_changed(&[&"JSON.MSET", &&words[..]]);
        }
    }
    changed_keys.sort_unstable();
    changed_keys.dedup();
    (changed_keys.iter()).for_each(|key| record_document(db, key));
    reply.ok();
    Ok(())
}

/// Finds each write's places, changing nothing. A path into a document that an earlier triple
/// writes is followed in a draft; but in a replay, as in Redis, in the document as it is. Also tells
/// whether there is a draft.
fn plan(
    db: &mut Db,
    triples: &[[&[u8]; 3]],
    work: &mut Work,
) -> CommandResult<(Vec<(Assignment, Places)>, bool)> {
    let mut writes: Vec<(Assignment, Places)> = Vec::with_capacity(triples.len());
    let mut drafts = HashMap::<_, (Option<Document>, Vec<usize>)>::default();
    let (allowance, mut has_draft) = (&mut db.allowance(), false);
    for (number, &[key, path, value]) in triples.iter().enumerate() {
        let stored = db.probe(key).map(|entry| entry.typed::<Document>());
        let stored = stored.transpose().or(Err(WRONG_TYPE))?;
        let assignment = Assignment::parse(path, value, None, work)?;
        let (draft, pending) = drafts.entry(key).or_default();
        let places = if assignment.path.is_root() {
            Places::Root
        } else {
            let stored = stored.ok_or(NOT_AT_ROOT)?;
            if !work.is_replay() {
                for (earlier, places) in pending.drain(..).map(|number| &writes[number]) {
                    earlier.apply(draft.get_or_insert_with(|| stored.draft()), places, replace);
                    has_draft = true;
                }
            }
            let root = draft.as_ref().map_or(stored.root(), Document::root);
            work.extend(root.size());
            match assignment.places::<false>(root, Condition::Always, work, allowance)? {
                // Redis drops such a write, and records the command.
                Places::TooDeep if !work.is_replay() => return Err(TOO_DEEP),
                places if pending.is_empty() => places,
                places => by_address(places, root, work)?,
            }
        };
        pending.push(number);
        writes.push((assignment, places));
    }
    Ok((writes, has_draft))
}

/// For places that the earlier writes may move or remove.
fn by_address(places: Places, root: Json, work: &mut Work) -> CommandResult<Places> {
    Ok(match places {
        Places::Existing(targets) => Places::ExistingAt(targets.addresses(root, work)?),
        Places::NewMember(trail) => Places::NewMemberAt(Address::of(root, &trail, work)?),
        other => other,
    })
}
