//! A JSON document.
//!
//! ```text
//! packed: | one item of CBOR, of up to 1 KiB |
//!
//! large:  branch: | run | run | run | ...        and, for an object, an index of its names
//!                    |     |
//!                    |     | name | -> branch    one entry that is a large array or object
//!                    | entry | entry | ...       up to 1 KiB of CBOR, or one long value
//! ```
//!
//! An entry is an array's element, or an object's name and value. A small document is the very
//! bytes that a snapshot holds. A large one is those bytes cut into runs, so a change rewrites one
//! run, and no other place records a length in bytes that would have to follow.
//!
//! Runs and branches are counted references. A snapshot shares them with the document, and a change
//! copies those that it touches.
//!
//! To read values, take the [`Json`] that `root` gives, and select from it with a [`Path`].

mod address;
mod branch;
mod cbor;
mod decode;
mod edit;
mod encoding;
mod merge;
mod number;
mod packer;
mod parse;
mod path;
mod print;
mod runs;
#[cfg(test)]
mod tests;
mod value;
mod work;

use std::sync::Arc;

pub(crate) use self::address::{Address, Step};
use self::branch::Branch;
pub(crate) use self::decode::decode;
pub(crate) use self::edit::{Edit, Editable};
pub(crate) use self::encoding::Encoding;
pub(crate) use self::merge::merge;
pub(crate) use self::number::{Number, Precision};
pub(crate) use self::packer::Packed;
pub(crate) use self::parse::{SyntaxError, parse};
pub(crate) use self::path::{Last, Path, PathError, Values};
pub(crate) use self::print::{Printer, Style};
pub(crate) use self::value::{Container, Json, Trail, View};
pub(crate) use self::work::{TooMuchWork, Work};
use super::frozen::{Freeze, Frozen};
use crate::db::Write;
use crate::defragmentation::{Defragment, Mover};
use crate::snapshot::Charge;
use crate::value::{Object, Stored, Value};

/// How many arrays and objects may lie inside one another. It bounds every recursion over a value.
pub(crate) const MAX_DEPTH: usize = 127;
/// Of a document's encoding, so that the place of any entry has 32 bits.
pub(crate) const MAX_SIZE: usize = u32::MAX as usize;
/// A larger array or object is a branch.
const MAX_PACKED: usize = 1024;
/// The size at which a run is full enough, and at which a branch that shrinks is packed again.
const RUN_SIZE: usize = MAX_PACKED / 2;

/// A document that is too large to be packed.
pub(crate) struct Document {
    /// An array whose one element is the document.
    top: Branch,
    frozen: Frozen<Retained>,
}

/// What only a snapshot keeps alive.
struct Retained {
    charge: Charge,
    /// It cannot come to keep more than the document had.
    room: usize,
}

impl Document {
    pub(crate) fn new(packed: &[u8]) -> Self {
        Self::with_top(Branch::of_entries(false, packed, 1))
    }

    fn with_top(top: Branch) -> Self {
        let frozen = Frozen::default();
        Self { top, frozen }
    }

    /// A value for a key, in the form that suits its size.
    pub(crate) fn value(packed: Packed) -> Value<'static> {
        match packed.bytes.len() {
            ..=MAX_PACKED => Value::packed::<Self>(packed.bytes),
            _ => Value::object(Self::new(&packed.bytes)),
        }
    }

    /// Gives the document's encoding as it is now, whatever changes follow.
    pub(crate) fn freeze(&mut self, freeze: &Freeze) -> Encoding {
        let (charge, room) = (freeze.gauge.charge(0), self.memory());
        self.frozen = Frozen::new(Retained { charge, room });
        Encoding::new(Arc::new(self.top.clone()))
    }

    pub(crate) fn thaw(&mut self) {
        self.frozen.thaw();
    }
}

impl Editable for Document {
    fn root(&self) -> Json<'_> {
        Container::of_branch(&self.top).value(0)
    }

    fn edit(&mut self, trail: &[u32], edit: Edit) {
        let retired = self.top.edit_entry(0, trail, edit);
        if let Some(Retained { charge, room }) = self.frozen.if_frozen() {
            charge.add(retired.min(*room));
            *room = room.saturating_sub(retired);
        }
    }
}

impl Defragment for Document {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.repeat(|mover, position| self.top.defragment_at(position, mover));
    }
}

impl Object for Document {
    fn memory(&self) -> usize {
        self.top.memory()
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(Self::with_top(self.top.duplicate()))
    }
}

impl<'a> Stored<'a, Document> {
    #[inline]
    pub(crate) fn root(self) -> Json<'a> {
        match self {
            Self::Packed(bytes) => Json::Packed(bytes),
            Self::Object(document) => document.root(),
        }
    }

    /// A copy to try changes on, which shares all that they leave.
    pub(crate) fn draft(self) -> Document {
        match self {
            Self::Packed(bytes) => Document::new(bytes),
            Self::Object(document) => Document::with_top(document.top.clone()),
        }
    }
}

impl Write<'_, Document> {
    #[inline]
    fn set_root(&mut self, packed: &[u8]) {
        match packed.len() {
            ..=MAX_PACKED => self.set_bytes(packed),
            _ => _ = self.set_object(Document::new(packed)),
        }
    }
}

impl Editable for Write<'_, Document> {
    #[inline]
    fn root(&self) -> Json<'_> {
        self.get().root()
    }

    fn edit(&mut self, trail: &[u32], edit: Edit) {
        if let ([], Edit::Replace(packed)) = (trail, edit) {
            return self.set_root(packed);
        }
        if let Stored::Packed(bytes) = self.get() {
            let patch = edit::patch(bytes, 0, trail, edit);
            return match bytes.len() - patch.range.len() + patch.bytes.len() {
                ..=MAX_PACKED => self.splice(patch.range, &patch.bytes),
                _ => self.set_root(&patch.applied_to(bytes)),
            };
        }
        let document = self.object().expect("it is not packed");
        document.edit(trail, edit);
        if document.root().size() <= RUN_SIZE {
            let packed = document.root().encoded().into_owned();
            self.set_bytes(&packed);
        }
    }
}
