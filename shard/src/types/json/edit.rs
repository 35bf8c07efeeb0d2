//! The changes to a document, and what each does to packed bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::cbor::{self, Head};
use super::{Json, Number, Precision};

/// A change of a typed array's length copies it, so a larger one becomes a plain array instead.
const MAX_RESIZED_TYPED: usize = 64 << 10;

/// A change to one value. It cannot fail: the caller has checked its type, its length and the limits.
#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    Replace(&'a [u8]),
    /// Into an array; or one new member, at the end of an object.
    Insert {
        at: usize,
        count: usize,
        entries: &'a [u8],
    },
    /// The ranges ascend, and there is at least one.
    RemoveElements(&'a [Range<usize>]),
    /// The last member takes its place.
    RemoveMember(usize),
}

/// A document that is open for changes.
pub(crate) trait Editable {
    fn root(&self) -> Json<'_>;

    fn edit(&mut self, trail: &[u32], edit: Edit);

    /// The object must lack the name.
    fn add_member(&mut self, trail: &[u32], name: &[u8], value: &[u8]) {
        let object = self.root().at(trail).object().expect("it is an object");
        let mut member = Vec::with_capacity(name.len() + value.len() + 5);
        cbor::push_text(&mut member, name);
        member.extend_from_slice(value);
        let (at, count, entries) = (object.len, 1, &member[..]);
        self.edit(trail, Edit::Insert { at, count, entries });
    }

    fn set_number(&mut self, trail: &[u32], number: Number) {
        let mut packed = Vec::with_capacity(9);
        number.push(&mut packed);
        self.edit(trail, Edit::Replace(&packed));
    }

    fn set_bool(&mut self, trail: &[u32], value: bool) {
        let item = if value { cbor::TRUE } else { cbor::FALSE };
        self.edit(trail, Edit::Replace(&[item]));
    }

    fn set_empty(&mut self, trail: &[u32], is_object: bool) {
        let major = if is_object { cbor::MAP } else { cbor::ARRAY };
        self.edit(trail, Edit::Replace(&[major << 5]));
    }

    /// Tells the string's new length.
    fn append_text(&mut self, trail: &[u32], suffix: &[u8]) -> usize {
        let text = self.root().at(trail).string().expect("it is a string");
        let len = text.len() + suffix.len();
        let mut packed = Vec::with_capacity(cbor::head_len(len) + len);
        cbor::push_head(&mut packed, cbor::TEXT, len as u64);
        packed.extend_from_slice(text);
        packed.extend_from_slice(suffix);
        self.edit(trail, Edit::Replace(&packed));
        len
    }
}

/// Bytes to put in the place of others.
pub(super) struct Patch<'a> {
    pub(super) range: Range<usize>,
    pub(super) bytes: Cow<'a, [u8]>,
}

impl Patch<'_> {
    pub(super) fn applied_to(&self, old: &[u8]) -> Vec<u8> {
        let Range { start, end } = self.range;
        [&old[..start], &self.bytes, &old[end..]].concat()
    }
}

/// What a change does to the item that starts at `at`.
pub(super) fn patch<'a>(
    bytes: &[u8],
    mut at: usize,
    mut trail: &[u32],
    edit: Edit<'a>,
) -> Patch<'a> {
    let mut head = Head::of(&bytes[at..]);
    while let Some((place, rest)) = trail.split_first().filter(|_| head.major != cbor::TAG) {
        let is_object = head.major == cbor::MAP;
        let before = cbor::items(*place as usize, is_object) + usize::from(is_object);
        at = cbor::skip(bytes, at + head.len, before);
        (head, trail) = (Head::of(&bytes[at..]), rest);
    }
    let range = at..cbor::skip(bytes, at, 1);
    let item = &bytes[range.clone()];
    let bytes = match (trail, edit) {
        ([], Edit::Replace(value)) => value.into(),
        _ if head.major == cbor::TAG => return patch_typed(item, range, trail, edit),
        _ => resized(head, &item[head.len..], edit).into(),
    };
    Patch { range, bytes }
}

/// A typed array stays one while it is given only floats that its precision holds.
fn patch_typed(item: &[u8], range: Range<usize>, trail: &[u32], edit: Edit) -> Patch<'static> {
    let (precision, old) = Precision::of_array(item);
    let width = precision.width();
    let elements = match (trail, edit) {
        ([place], Edit::Replace(value)) => {
            if let Some(element) = precision.elements_of(value) {
                let start = range.end - old.len() + *place as usize * width;
                let (range, bytes) = (start..start + width, element.into());
                return Patch { range, bytes };
            }
            None
        }
        _ if old.len() > MAX_RESIZED_TYPED => None,
        (_, Edit::Insert { at, entries, .. }) => (precision.elements_of(entries))
            .map(|added| [&old[..at * width], &added, &old[at * width..]].concat()),
        (_, Edit::RemoveElements(ranges)) => {
            let mut kept = Vec::new();
            push_others(&mut kept, old, ranges, |at, count| at + count * width);
            Some(kept)
        }
        _ => unreachable!("it is an array of numbers"),
    };
    let mut out = Vec::new();
    if let Some(elements) = elements {
        precision.push_array_head(&mut out, elements.len() / width);
        out.extend_from_slice(&elements);
    } else {
        cbor::push_container_head(&mut out, false, old.len() / width);
        (precision.read_all(old)).for_each(|value| Number::Float(value).push(&mut out));
        out = patch(&out, 0, trail, edit).applied_to(&out);
    }
    let bytes = out.into();
    Patch { range, bytes }
}

/// An array or object with entries added or removed.
fn resized(head: Head, old: &[u8], edit: Edit) -> Vec<u8> {
    let (len, is_object) = (head.count(), head.major == cbor::MAP);
    let skip = |at, count| cbor::skip(old, at, cbor::items(count, is_object));
    let mut out = Vec::with_capacity(old.len() + 32);
    let (len, pieces) = match edit {
        Edit::Insert { at, count, entries } => {
            let (before, after) = old.split_at(if at == len { old.len() } else { skip(0, at) });
            (len + count, [before, entries, after])
        }
        Edit::RemoveMember(place) => {
            let start = skip(0, place);
            let end = skip(start, 1);
            let last = skip(end, len.saturating_sub(place + 2));
            (len - 1, [&old[..start], &old[last..], &old[end..last]])
        }
        Edit::RemoveElements(ranges) => {
            let removed: usize = ranges.iter().map(Range::len).sum();
            cbor::push_container_head(&mut out, false, len - removed);
            push_others(&mut out, old, ranges, skip);
            return out;
        }
        Edit::Replace(_) => unreachable!("that needs nothing of the old value"),
    };
    cbor::push_container_head(&mut out, is_object, len);
    pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    out
}

/// Appends the elements that are in none of the ranges. `skip` passes so many from a position.
fn push_others(
    out: &mut Vec<u8>,
    elements: &[u8],
    ranges: &[Range<usize>],
    skip: impl Fn(usize, usize) -> usize,
) {
    let (mut place, mut at) = (0, 0);
    for range in ranges {
        let end = skip(at, range.start - place);
        out.extend_from_slice(&elements[at..end]);
        (place, at) = (range.end, skip(end, range.len()));
    }
    out.extend_from_slice(&elements[at..]);
}
