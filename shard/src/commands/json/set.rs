//! JSON.SET and JSON.MERGE, which store a value or make the place for it.

use tessera_protocol::Reply;

use super::targets::{Targets, check_size};
use super::{array_around, open, path, text};
use crate::db::{Allowance, Expiry};
use crate::types::json::{
    self, Address, Document, Edit, Editable, Json, Last, MAX_DEPTH, Packed, Path, Precision, Trail,
    Work,
};
use crate::{Args, CommandError, CommandResult, Db, Event, EventClass};

pub(super) const NOT_AT_ROOT: CommandError =
    CommandError::Message("ERR new objects must be created at the root");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Always,
    IfAbsent,
    IfPresent,
}

/// A value, and the path to put it at.
pub(super) struct Assignment {
    pub(super) path: Path,
    value: Packed,
}

/// Where a value goes.
pub(super) enum Places {
    Nowhere,
    /// Nowhere, since it would lie too deep.
    TooDeep,
    Root,
    Existing(Targets<()>),
    /// Under the path's last name, in this value if it is an object.
    NewMember(Trail),
    /// As `Existing`, where a change may move or remove the later ones.
    ExistingAt(Vec<Address>),
    /// As `NewMember`, if there is an object without that name by then.
    NewMemberAt(Address),
}

impl Assignment {
    #[inline]
    pub(super) fn parse(
        path_text: &[u8],
        value: &[u8],
        precision: Option<Precision>,
        work: &mut Work,
    ) -> CommandResult<Self> {
        let value = json::parse(text(value)?, precision)?;
        check_size(value.bytes.len())?;
        let path = path(path_text, work)?;
        Ok(Self { path, value })
    }

    /// Checks all that could fail.
    #[inline]
    pub(super) fn places<const MERGES: bool>(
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
        let mut found = Targets::find(root, &self.path, work, |_| Some(()))?;
        if condition != Condition::IfAbsent && !found.is_empty() {
            if !MERGES {
                found.drop_nested();
            }
            let room = MAX_DEPTH - self.value.depth;
            // Redis drops only the writes that would lie too deep.
            if found.depth() > room && work.meets_defect() {
                found.list.retain(|target| target.trail.len() <= room);
            }
            found.check_growth(root, size, work, allowance)?;
            if found.is_empty() || found.depth() > room {
                return Ok(Places::TooDeep);
            }
            if (found.list.iter()).any(|target| self.stops_redis(root, &target.trail)) {
                work.meets_defect();
            }
            if MERGES {
                // Every few bytes of a patch may be a change of their own.
                work.spend(4 * (found.list.len() - 1) * size)?;
                if found.has_nested() {
                    return Ok(Places::ExistingAt(found.addresses(root, work)?));
                }
            }
            return Ok(Places::Existing(found));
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

    /// Redis crashes when an array's only element is a number, and is replaced by something else.
    #[inline]
    fn stops_redis(&self, root: Json, trail: &[u32]) -> bool {
        trail.last() == Some(&0)
            && !self.value.root().is_number()
            && array_around(root, trail).is_some_and(|it| it.len == 1 && it.value(0).is_number())
    }

    /// Tells whether there was a place. `store` puts the value where there is one already.
    #[inline]
    pub(super) fn apply<D: Editable>(
        &self,
        document: &mut D,
        places: &Places,
        mut store: impl FnMut(&mut D, &[u32], &Packed),
    ) -> bool {
        match (places, self.path.last()) {
            (Places::Root, _) => store(document, &[], &self.value),
            (Places::Existing(targets), _) => {
                (targets.list.iter()).for_each(|it| store(document, &it.trail, &self.value));
            }
            (Places::NewMember(trail), Some(Last::Name(name))) => {
                return self.add(document, trail, name);
            }
            (Places::ExistingAt(addresses), _) => {
                let mut is_stored = false;
                for address in addresses {
                    if let Some(trail) = address.find(document.root()) {
                        store(document, &trail, &self.value);
                        is_stored = true;
                    }
                }
                return is_stored;
            }
            (Places::NewMemberAt(address), Some(Last::Name(name))) => {
                let root = document.root();
                let lacks_name = |trail: &Trail| {
                    (root.at(trail).object()).is_some_and(|object| object.find(name).is_none())
                };
                let trail = address.find(root).filter(lacks_name);
                return trail.is_some_and(|trail| self.add(document, &trail, name));
            }
            _ => return false,
        }
        true
    }

    /// Tells whether the value at the trail is an object, which alone takes a member.
    fn add(&self, document: &mut impl Editable, trail: &[u32], name: &[u8]) -> bool {
        let is_object = document.root().at(trail).object().is_some();
        if is_object {
            document.add_member(trail, name, &self.value.bytes);
        }
        is_object
    }

    #[inline]
    pub(super) fn create(self, db: &mut Db, key: &[u8], event: &'static str) {
        let event = Event::new(EventClass::MODULE, event);
        db.store(key, Document::value(self.value), Expiry::Never, event);
    }
}

#[inline]
pub(super) fn replace(document: &mut impl Editable, trail: &[u32], value: &Packed) {
    document.edit(trail, Edit::Replace(&value.bytes));
}

fn merge_into(document: &mut impl Editable, trail: &[u32], patch: &Packed, work: &mut Work) {
    // Redis fails at an element of an array of numbers.
    let root = document.root();
    if root.at(trail).is_number() && array_around(root, trail).is_some() {
        work.meets_defect();
    }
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
pub(super) fn set(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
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
    assign::<false>(db, words, condition, precision, reply, work)
}

/// JSON.MERGE key path value [FORMAT format]
pub(super) fn merge(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let words = [args.key()?, args.arg()?, args.arg()?];
    while has_format(&mut args)? {}
    args.finish()?;
    assign::<true>(db, words, Condition::Always, None, reply, work)
}

#[inline]
fn assign<const MERGES: bool>(
    db: &mut Db,
    [key, path, value]: [&[u8]; 3],
    condition: Condition,
    precision: Option<Precision>,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let (event, allowance) = (
        if MERGES { "json.merge" } else { "json.set" },
        &mut db.allowance(),
    );
    let assignment = Assignment::parse(path, value, precision, work);
    if let Some(mut document) = open(db, key)? {
        let (assignment, root) = (assignment?, document.root_for(work));
        let places = assignment.places::<MERGES>(root, condition, work, allowance)?;
        let is_stored = if MERGES {
            check_size(root.size() + assignment.value.bytes.len())?;
            assignment.apply(&mut document, &places, |document, trail, patch| {
                merge_into(document, trail, patch, work);
            })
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
