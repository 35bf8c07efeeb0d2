//! JSON.SET, JSON.MSET and JSON.MERGE, which store a value or make the place for it.

use foldhash::HashMap;
use tessera_protocol::Reply;

use super::targets::{Targets, check_size};
use super::{TOO_DEEP, WRONG_TYPE, open, path, text};
use crate::db::{Allowance, Expiry};
use crate::types::json::{
    self, Document, Edit, Editable, Json, Last, MAX_DEPTH, Packed, Path, Precision, Trail, Work,
};
use crate::{Args, CommandError, CommandResult, Db, Event, EventClass};

const NOT_AT_ROOT: CommandError =
    CommandError::Message("ERR new objects must be created at the root");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Always,
    IfAbsent,
    IfPresent,
}

/// A value, and the path to put it at.
struct Assignment {
    path: Path,
    value: Packed,
}

/// Where a value goes.
enum Places {
    Nowhere,
    /// Nowhere, since it would lie too deep.
    TooDeep,
    Root,
    Existing(Targets<()>),
    /// Under the path's last name, in this object.
    NewMember(Trail),
}

impl Assignment {
    #[inline]
    fn parse(path_text: &[u8], value: &[u8], precision: Option<Precision>) -> CommandResult<Self> {
        let value = json::parse(text(value)?, precision)?;
        check_size(value.bytes.len())?;
        let path = path(path_text)?;
        Ok(Self { path, value })
    }

    /// Checks all that could fail.
    #[inline]
    fn places(
        &self,
        root: Json,
        condition: Condition,
        work: &mut Work,
        allowance: &mut Allowance,
    ) -> CommandResult<Places> {
        if self.path.is_root() {
            return Ok(match condition {
                Condition::IfAbsent => Places::Nowhere,
                _ => Places::Root,
            });
        }
        let size = self.value.bytes.len();
        let found = Targets::find(root, &self.path, work, |_| Some(()))?;
        if condition != Condition::IfAbsent && !found.is_empty() {
            found.check_growth(root, size, work, allowance)?;
            return Ok(match found.depth() + self.value.depth {
                ..=MAX_DEPTH => Places::Existing(found),
                _ => Places::TooDeep,
            });
        }
        match self.path.last() {
            _ if condition == Condition::IfPresent => Ok(Places::Nowhere),
            None => Err(CommandError::Message("Err wrong static path")),
            _ if !found.is_empty() => Ok(Places::Nowhere),
            Some(Last::Index) => Err(CommandError::Message("ERR array index out of range")),
            Some(Last::Name(name)) => {
                check_size(root.size() + name.len() + size)?;
                Ok(match self.path.parent(root, work)? {
                    None => Places::Nowhere,
                    Some(trail) if trail.len() + self.value.depth >= MAX_DEPTH => Places::TooDeep,
                    Some(trail) => Places::NewMember(trail),
                })
            }
        }
    }

    /// Tells whether there was a place. `store` puts the value where there is one already.
    #[inline]
    fn apply<D: Editable>(
        &self,
        document: &mut D,
        places: &Places,
        store: impl Fn(&mut D, &[u32], &Packed),
    ) -> bool {
        match (places, self.path.last()) {
            (Places::Root, _) => store(document, &[], &self.value),
            (Places::Existing(targets), _) => {
                (targets.list.iter()).for_each(|it| store(document, &it.trail, &self.value));
            }
            (Places::NewMember(trail), Some(Last::Name(name))) => {
                document.add_member(trail, name, &self.value.bytes);
            }
            _ => return false,
        }
        true
    }

    #[inline]
    fn create(self, db: &mut Db, key: &[u8], event: &'static str) {
        let event = Event::new(EventClass::MODULE, event);
        db.store(key, Document::value(self.value), Expiry::Never, event);
    }
}

#[inline]
fn replace(document: &mut impl Editable, trail: &[u32], value: &Packed) {
    document.edit(trail, Edit::Replace(&value.bytes));
}

fn merge_into(document: &mut impl Editable, trail: &[u32], patch: &Packed) {
    json::merge(document, &mut trail.into(), patch.root());
}

/// Reads `FORMAT name` if that is next. Both names mean JSON text.
fn has_format(args: &mut Args) -> CommandResult<bool> {
    if !args.keyword("FORMAT") {
        return Ok(false);
    }
    match args.next().ok_or(CommandError::WrongArity)? {
        b"JSON" | b"STRING" => Ok(true),
        _ => Err(CommandError::Message("ERR wrong format")),
    }
}

/// JSON.SET key path value [NX | XX] [FORMAT format] [FPHA type]
pub(super) fn set(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    const CONDITIONS: [(&str, Condition); 2] =
        [("NX", Condition::IfAbsent), ("XX", Condition::IfPresent)];
    const PRECISIONS: [(&str, Precision); 4] = [
        ("FP16", Precision::Half),
        ("BF16", Precision::Brain),
        ("FP32", Precision::Single),
        ("FP64", Precision::Double),
    ];
    let words = [args.key()?, args.arg()?, args.arg()?];
    let (mut condition, mut precision) = (Condition::Always, None);
    while !args.is_empty() {
        if args.keyword("FPHA") {
            args.get(0).ok_or(CommandError::WrongArity)?;
            let unknown = CommandError::Message("ERR invalid FPHA type");
            precision = Some(args.choice(&PRECISIONS).ok_or(unknown)?);
        } else if !has_format(&mut args)? {
            let chosen = (args.choice(&CONDITIONS)).filter(|_| condition == Condition::Always);
            condition = chosen.ok_or(CommandError::Syntax)?;
        }
    }
    assign::<false>(db, words, condition, precision, reply)
}

/// JSON.MERGE key path value [FORMAT format]
pub(super) fn merge(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let words = [args.key()?, args.arg()?, args.arg()?];
    while has_format(&mut args)? {}
    args.finish()?;
    assign::<true>(db, words, Condition::Always, None, reply)
}

#[inline]
fn assign<const MERGES: bool>(
    db: &mut Db,
    [key, path, value]: [&[u8]; 3],
    condition: Condition,
    precision: Option<Precision>,
    reply: &mut Reply,
) -> CommandResult {
    let (event, allowance) = (
        if MERGES { "json.merge" } else { "json.set" },
        &mut db.allowance(),
    );
    let assignment = Assignment::parse(path, value, precision);
    if let Some(mut document) = open(db, key)? {
        let (assignment, root) = (assignment?, document.root());
        let work = &mut Work::on(root.size());
        let places = assignment.places(root, condition, work, allowance)?;
        let is_stored = if MERGES {
            let size = assignment.value.bytes.len();
            check_size(root.size() + size)?;
            // Every few bytes of a patch may be a change of their own.
            if let Places::Existing(targets) = &places {
                work.spend(4 * (targets.list.len() - 1) * size)?;
            }
            assignment.apply(&mut document, &places, merge_into)
        } else {
            assignment.apply(&mut document, &places, replace)
        };
        document.end(is_stored, event);
        if is_stored {
            reply.ok()
        } else {
            reply.null()
        }
        return Ok(());
    }
    match assignment? {
        _ if condition == Condition::IfPresent => reply.null(),
        assignment if assignment.path.is_root() => {
            assignment.create(db, key, event);
            reply.ok();
        }
        _ => return Err(NOT_AT_ROOT),
    }
    Ok(())
}

/// JSON.MSET key path value [key path value ...]
pub(super) fn mset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if !args.len().is_multiple_of(3) {
        return Err(CommandError::WrongArity);
    }
    let triples = Vec::from_iter(std::iter::from_fn(|| {
        Some([args.next()?, args.next()?, args.next()?])
    }));
    let (writes, depends_on_itself) = plan(db, &triples)?;
    for (words @ [key, ..], (assignment, places)) in triples.iter().zip(writes) {
        let is_stored = open(db, key)?.map(|mut document| {
            let is_stored = assignment.apply(&mut document, &places, replace);
            document.end(is_stored, "json.mset");
            is_stored
        });
        if is_stored.is_none() {
            assignment.create(db, key, "json.mset");
        }
        // Redis would follow all paths before its first write.
        if depends_on_itself && is_stored != Some(false) {
            db.rewrite_if_changed(&[&"JSON.MSET", &&words[..]]);
        }
    }
    reply.ok();
    Ok(())
}

/// Finds each write's places, changing nothing. A path into a document that an earlier triple
/// writes is followed in a draft. Also tells whether there is such a path.
fn plan(db: &mut Db, triples: &[[&[u8]; 3]]) -> CommandResult<(Vec<(Assignment, Places)>, bool)> {
    let mut writes: Vec<(Assignment, Places)> = Vec::with_capacity(triples.len());
    let mut drafts = HashMap::<_, (Option<Document>, Vec<usize>)>::default();
    let (work, allowance, mut has_draft) = (&mut Work::on(0), &mut db.allowance(), false);
    let is_replaying = db.is_replaying();
    for (number, &[key, path, value]) in triples.iter().enumerate() {
        let stored = db.probe(key).map(|entry| entry.typed::<Document>());
        let stored = stored.transpose().or(Err(WRONG_TYPE))?;
        let assignment = Assignment::parse(path, value, None)?;
        let (draft, pending) = drafts.entry(key).or_default();
        let places = if assignment.path.is_root() {
            Places::Root
        } else {
            let stored = stored.ok_or(NOT_AT_ROOT)?;
            for (earlier, places) in pending.drain(..).map(|number| &writes[number]) {
                earlier.apply(draft.get_or_insert_with(|| stored.draft()), places, replace);
                has_draft = true;
            }
            let root = draft.as_ref().map_or(stored.root(), Document::root);
            work.extend(root.size());
            match assignment.places(root, Condition::Always, work, allowance)? {
                // Redis drops such a write, and records the command.
                Places::TooDeep if !is_replaying => return Err(TOO_DEEP),
                places => places,
            }
        };
        pending.push(number);
        writes.push((assignment, places));
    }
    Ok((writes, has_draft))
}
