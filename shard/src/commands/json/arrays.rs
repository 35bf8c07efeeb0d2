//! The commands for the arrays in a document.

use std::ops::Range;

use tessera_protocol::{Reply, parse_integer};

use super::inspect::{Absent, answer};
use super::replies::{Format, WRONG_FORMAT};
use super::targets::{Target, Targets};
use super::{
    NO_ARRAY, NO_KEY, NO_PATH, TOO_DEEP, integer, open, operand, path, path_or_root, read, text,
};
use crate::types::json::{
    self, Container, Document, Edit, Editable, Json, MAX_DEPTH, Path, Style, Work,
};
use crate::{Args, CommandError, CommandResult, Db};

/// The selected arrays, each with what `data` makes of its length.
fn find_arrays<T>(
    root: Json,
    path: &Path,
    work: &mut Work,
    data: fn(usize) -> T,
) -> CommandResult<Targets<T>> {
    Targets::find(root, path, work, |value| Some(data(value.array()?.len)))?.or_if_legacy(NO_ARRAY)
}

fn array_at<'a>(document: &'a impl Editable, trail: &[u32]) -> Container<'a> {
    document.root().at(trail).array().expect("it is an array")
}

/// An index that counts from the end if it is negative.
fn from_start(index: i64, len: usize) -> i64 {
    index + if index < 0 { len as i64 } else { 0 }
}

/// As `from_start`, moved to the nearest element of an array that has some.
fn nearest(index: i64, len: usize) -> usize {
    from_start(index, len).clamp(0, len as i64 - 1) as usize
}

/// JSON.ARRAPPEND key path value [value ...]
pub(super) fn arrappend(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let (key, path) = (args.key()?, args.arg()?);
    args.get(0).ok_or(CommandError::WrongArity)?;
    insert(db, (key, path, None), args, reply, work, "json.arrappend")
}

/// JSON.ARRINSERT key path index value [value ...]
pub(super) fn arrinsert(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let place = (args.key()?, args.arg()?, Some(integer(args.arg()?)?));
    insert(db, place, args, reply, work, "json.arrinsert")
}

/// Without an index, at the end.
fn insert(
    db: &mut Db,
    (key, path_text, index): (&[u8], &[u8], Option<i64>),
    mut values: Args,
    reply: &mut Reply,
    work: &mut Work,
    event: &'static str,
) -> CommandResult {
    let (count, mut added) = (values.len(), json::parse(text(values.arg()?)?, None)?);
    for value in values {
        let value = json::parse(text(value)?, None)?;
        added.bytes.extend(value.bytes);
        added.depth = added.depth.max(value.depth);
    }
    let (entries, allowance) = (&added.bytes[..], &mut db.allowance());
    let mut document = open(db, key)?.ok_or(NO_KEY)?;
    let (path, root) = (path(path_text, work)?, document.root_for(work));
    let mut targets = find_arrays(root, &path, work, |len| len)?;
    if index.is_some() {
        targets.answer_by_address(root, work)?;
    }
    let place = |len| index.map_or(len as i64, |index| from_start(index, len));
    if (targets.list.iter()).any(|it| !(0..=it.data as i64).contains(&place(it.data))) {
        return Err(CommandError::Message("ERR index out of bounds"));
    }
    if !targets.is_empty() && targets.depth() + 1 + added.depth > MAX_DEPTH {
        return Err(TOO_DEEP);
    }
    targets.check_growth(root, entries.len(), work, allowance)?;
    for Target { trail, data, .. } in &mut targets.list {
        let len = array_at(&document, trail).len;
        let at = place(len) as usize;
        document.edit(trail, Edit::Insert { at, count, entries });
        *data = len + count;
    }
    targets.reply(reply, |reply, len| reply.count(*len));
    document.end(!targets.is_empty(), event);
    Ok(())
}

/// JSON.ARRPOP key [FORMAT format] [path [index]]
pub(super) fn arrpop(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let (key, mut format) = (args.key()?, Format::Text);
    let has_format = args.len() > 1 && args.keyword("FORMAT");
    if has_format {
        format = match args.arg()? {
            b"STRING" => return Err(WRONG_FORMAT),
            // A replay has no protocol, and nobody reads its reply.
            _ if work.is_replay() => Format::Text,
            name => Format::named(name, "STRINGS", reply)?,
        };
    }
    let path_text = path_or_root(&mut args);
    let index = args.next().and_then(parse_integer).unwrap_or(-1);
    if format != Format::Text && Path::is_legacy_text(path_text) {
        return Err(CommandError::Message(
            "Legacy paths are supported only with FORMAT STRINGS",
        ));
    }
    let mut document = open(db, key)?.ok_or(NO_KEY)?;
    let (path, root) = (path(path_text, work)?, document.root_for(work));
    let mut targets = find_arrays(root, &path, work, |_| None)?;
    targets.answer_by_address(root, work)?;
    for Target { trail, data, .. } in &mut targets.list {
        let array = array_at(&document, trail);
        if array.len > 0 {
            let place = nearest(index, array.len);
            *data = Some(array.value(place).encoded().into_owned());
            let element = place..place + 1;
            document.edit(trail, Edit::RemoveElements(&[element]));
        }
    }
    targets.reply(reply, |reply, popped| match popped {
        Some(value) => (format.write(reply, Json::Packed(value), &Style::default(), usize::MAX))
            .expect("there is no limit"),
        None => reply.null(),
    });
    document.end(
        targets.list.iter().any(|it| it.data.is_some()),
        "json.arrpop",
    );
    // Redis would refuse the option from its primary.
    if has_format && !work.has_avoided_defect() {
        db.rewrite_if_changed(&[&"JSON.ARRPOP", &key, &path_text, &index]);
    }
    Ok(())
}

/// JSON.ARRTRIM key path start stop
pub(super) fn arrtrim(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let (key, path_text) = (args.key()?, args.arg()?);
    let (start, stop) = (integer(args.arg()?)?, integer(args.arg()?)?);
    let mut document = open(db, key)?.ok_or(NO_KEY)?;
    let (path, root) = (path(path_text, work)?, document.root_for(work));
    let mut targets = find_arrays(root, &path, work, |_| 0)?;
    targets.answer_by_address(root, work)?;
    for Target { trail, data, .. } in &mut targets.list {
        let len = array_at(&document, trail).len;
        let kept = match len {
            0 => continue,
            _ => from_start(start, len).max(0) as usize..nearest(stop, len) + 1,
        };
        *data = kept.len();
        if kept.is_empty() {
            document.set_empty(trail, false);
        }
        // One end at a time, so that the middle is not visited.
        let ends = [kept.end..len, 0..kept.start];
        for end in ends
            .into_iter()
            .filter(|end| !kept.is_empty() && !end.is_empty())
        {
            document.edit(trail, Edit::RemoveElements(&[end]));
        }
    }
    targets.reply(reply, |reply, len| reply.count(*len));
    document.end(!targets.is_empty(), "json.arrtrim");
    Ok(())
}

/// JSON.ARRINDEX key path value [start [stop]]
pub(super) fn arrindex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, path, wanted) = (args.key()?, args.arg()?, operand(args.arg()?)?);
    let mut bound = || args.next().map_or(Ok(0), integer);
    let (start, stop) = (bound()?, bound()?);
    args.finish().or(Err(CommandError::WrongArity))?;
    // A container is laid out as a document, so that a comparison finds its entries quickly.
    let laid_out = (wanted.depth > 0).then(|| Document::new(&wanted.bytes));
    let wanted = laid_out.as_ref().map_or(wanted.root(), Document::root);
    let absent = Absent {
        key: [Some(NO_PATH), Some(NO_PATH)],
        path: Some(NO_PATH),
        kind: Some(CommandError::Message(
            "WRONGTYPE wrong type of path value - expected array",
        )),
    };
    answer(
        reply,
        (read(db, key)?, path),
        absent,
        Json::array,
        |reply, array, work| {
            let places = searched(start, stop, array.len);
            for (place, (_, element)) in places.clone().zip(array.entries_from(places.start)) {
                work.spend(element.steps())?;
                if element.equals(wanted, work)? {
                    reply.count(place);
                    return Ok(());
                }
            }
            reply.integer(-1);
            Ok(())
        },
    )
}

/// The stop is left out, and 0 stands for the end.
fn searched(start: i64, stop: i64, len: usize) -> Range<usize> {
    match (len, stop) {
        (0, _) => 0..0,
        (_, 0) => nearest(start, len)..len,
        _ => nearest(start, len)..from_start(stop, len).clamp(0, len as i64) as usize,
    }
}
