//! JSON.DEL and JSON.CLEAR.

use std::cmp::Reverse;

use tessera_protocol::Reply;

use super::targets::{Target, Targets};
use super::{NO_KEY, array_around, open, path, path_or_root};
use crate::types::json::{Edit, Editable, Json, Number, Step, View, Work};
use crate::{Args, CommandError, CommandResult, Db, Event, EventClass};

/// JSON.DEL key [path]
pub(super) fn del(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let key = args.key()?;
    let Some(mut document) = open(db, key)? else {
        reply.count(0);
        return Ok(());
    };
    let (path, root) = (
        path(path_or_root(&mut args), work)?,
        document.root_for(work),
    );
    let mut targets = Targets::find(root, &path, work, |_| Some(()))?;
    targets.drop_nested();
    // Redis removes whichever element is at an index, as often as the path has selected it.
    let keeps_repeats = targets.has_repeats() && work.meets_defect();
    if !keeps_repeats {
        targets.drop_repeats();
    }
    let count = targets.list.len();
    reply.count(count);
    let len = |root: Json| root.container().map(|root| root.len);
    let takes_all = targets.depth() == 1 && len(root) == Some(count) && !keeps_repeats;
    if !path.is_root() && !takes_all {
        // This brings each container's entries together, and keeps the order of the shallower ones valid.
        (targets.list).sort_by_key(|target| Reverse(target.trail.len()));
        for siblings in (targets.list).chunk_by(|one, next| split(one).0 == split(next).0) {
            remove_siblings(&mut document, siblings, keeps_repeats);
        }
        if !keeps_repeats || len(document.root()) != Some(0) {
            document.end(count > 0, "json.del");
            return Ok(());
        }
    }
    drop(document);
    db.remove_as(key, Event::new(EventClass::MODULE, "json.del"));
    Ok(())
}

/// They come from the last to the first.
fn remove_siblings(document: &mut impl Editable, siblings: &[Target<()>], may_repeat: bool) {
    let (parent, places) = (split(&siblings[0]).0, siblings.iter().map(|it| split(it).1));
    match (document.root().at(parent).object(), siblings) {
        (Some(_), [member]) => document.edit(parent, Edit::RemoveMember(split(member).1)),
        // The order of the removals decides that of the members that stay.
        (Some(object), _) => {
            let mut names = Vec::from_iter(places.map(|place| Step::new(object.entry(place).0)));
            names.sort_unstable();
            for name in names {
                if let Some((place, _)) = name.find(document.root().at(parent)) {
                    document.edit(parent, Edit::RemoveMember(place));
                }
            }
        }
        (None, _) if may_repeat => {
            for place in places {
                if (document.root().at(parent).array()).is_some_and(|array| place < array.len) {
                    let element = place..place + 1;
                    document.edit(parent, Edit::RemoveElements(&[element]));
                }
            }
        }
        (None, _) => {
            let ranges = Vec::from_iter(places.rev().map(|place| place..place + 1));
            document.edit(parent, Edit::RemoveElements(&ranges));
        }
    }
}

/// The trail of its container, and its place there.
fn split(target: &Target<()>) -> (&[u32], usize) {
    let (place, parent) = target.trail.split_last().expect("it is not the root");
    (parent, *place as usize)
}

/// JSON.CLEAR key [path]
pub(super) fn clear(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    if args.len() > 2 {
        return Err(CommandError::WrongArity);
    }
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let (path, root) = (
        path(path_or_root(&mut args), work)?,
        document.root_for(work),
    );
    // For a container, whether it is an object.
    let clearable = |value: Json| match value.view() {
        View::Array(it) | View::Object(it) if it.len > 0 => Some(Some(it.is_object)),
        View::Number(number) if number.to_f64() != 0.0 => Some(None),
        _ => None,
    };
    let mut targets = Targets::find(root, &path, work, clearable)?;
    // Redis fails at a value inside one that it has cleared, and at an element of an array of numbers.
    let is_element =
        |it: &Target<Option<bool>>| it.data.is_none() && array_around(root, &it.trail).is_some();
    if targets.has_nested() || targets.list.iter().any(is_element) {
        work.meets_defect();
    }
    targets.drop_nested();
    targets.drop_repeats();
    for Target { trail, data, .. } in &targets.list {
        match data {
            Some(is_object) => document.set_empty(trail, *is_object),
            None => document.set_number(trail, Number::Integer(0)),
        }
    }
    reply.count(targets.list.len());
    document.end(!targets.is_empty(), "json.clear");
    Ok(())
}
