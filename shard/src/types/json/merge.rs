//! JSON Merge Patch (RFC 7396).

use std::borrow::Cow;

use super::{Edit, Editable, Json, Trail, View, cbor};

/// Merges a patch into the value at `trail`, touching only the members that it names.
pub(crate) fn merge(document: &mut impl Editable, trail: &mut Trail, patch: Json) {
    let Some((members, _)) = patch.object().zip(document.root().at(trail).object()) else {
        return document.edit(trail, Edit::Replace(&without_nulls(patch)));
    };
    for (name, value) in members.entries() {
        let target = document.root().at(trail).object();
        let found = target.and_then(|object| object.find(name));
        match (found.map(|(place, _)| place), value.view()) {
            (Some(place), View::Null) => document.edit(trail, Edit::RemoveMember(place)),
            (None, View::Null) => {}
            (None, _) => document.add_member(trail, name, &without_nulls(value)),
            (Some(place), _) => {
                trail.push(place as u32);
                merge(document, trail, value);
                trail.pop();
            }
        }
    }
}

/// What a patch makes of a value that is no object.
fn without_nulls(patch: Json<'_>) -> Cow<'_, [u8]> {
    let Some(object) = patch.object() else {
        return patch.encoded();
    };
    let is_kept = |(_, value): &(_, Json)| !matches!(value.view(), View::Null);
    let (members, mut out) = (Vec::from_iter(object.entries().filter(is_kept)), Vec::new());
    cbor::push_container_head(&mut out, true, members.len());
    for (name, value) in members {
        cbor::push_text(&mut out, name);
        out.extend_from_slice(&without_nulls(value));
    }
    out.into()
}
