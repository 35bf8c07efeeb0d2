//! JSON.DEL and JSON.CLEAR.

use std::cmp::Reverse;

use tessera_protocol::Reply;

use super::targets::{Target, Targets};
use super::{NO_KEY, open, path, path_or_root};
use crate::types::json::{Edit, Editable, Json, Number, View, Work};
use crate::{Args, CommandResult, Db, Event, EventClass};

/// JSON.DEL key [path]
pub(super) fn del(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let Some(mut document) = open(db, key)? else {
        reply.count(0);
        return Ok(());
    };
    let (path, root) = (path(path_or_root(&mut args))?, document.root());
    let targets = Targets::find(root, &path, &mut Work::on(root.size()), |_| Some(()))?;
    let mut targets = targets.outermost();
    let count = targets.list.len();
    reply.count(count);
    let takes_all = targets.depth() == 1 && root.container().is_some_and(|root| root.len == count);
    if path.is_root() || takes_all {
        drop(document);
        db.remove_as(key, Event::new(EventClass::MODULE, "json.del"));
        return Ok(());
    }
    // This brings each container's entries together, and keeps the order of the shallower ones valid.
    (targets.list).sort_by_key(|target| Reverse(target.trail.len()));
    for siblings in (targets.list).chunk_by(|one, next| split(one).0 == split(next).0) {
        let (parent, places) = (split(&siblings[0]).0, siblings.iter().map(|it| split(it).1));
        if document.root().at(parent).object().is_some() {
            places.for_each(|place| document.edit(parent, Edit::RemoveMember(place)));
        } else {
            let ranges = Vec::from_iter(places.rev().map(|place| place..place + 1));
            document.edit(parent, Edit::RemoveElements(&ranges));
        }
    }
    document.end(count > 0, "json.del");
    Ok(())
}

/// The trail of its container, and its place there.
fn split(target: &Target<()>) -> (&[u32], usize) {
    let (place, parent) = target.trail.split_last().expect("it is not the root");
    (parent, *place as usize)
}

/// JSON.CLEAR key [path]
pub(super) fn clear(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let (path, root) = (path(path_or_root(&mut args))?, document.root());
    // For a container, whether it is an object.
    let clearable = |value: Json| match value.view() {
        View::Array(it) | View::Object(it) if it.len > 0 => Some(Some(it.is_object)),
        View::Number(number) if number.to_f64() != 0.0 => Some(None),
        _ => None,
    };
    let targets = Targets::find(root, &path, &mut Work::on(root.size()), clearable)?.outermost();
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
