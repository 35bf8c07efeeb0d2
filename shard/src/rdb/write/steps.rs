//! Writes one large value in bounded steps, as it was when it was frozen.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;

use super::Writer;
use super::long_string::LongString;
use crate::Garbage;
use crate::table::Spill;
use crate::types::frozen::Freeze;

/// What handling an element costs besides its bytes, in bytes of a step.
pub(crate) const COST_OF_AN_ELEMENT: usize = 8;

/// How far the writing of a value's body is. Making one freezes the value.
pub(crate) trait Body: Send {
    /// Writes on while the step has room, and tells whether the body is complete.
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool;

    /// Returns what was set aside, which may take long to free.
    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send>;

    /// Call it before a range of a string changes. Other values look after themselves.
    fn preserve(&mut self, _string: &[u8], _range: Range<usize>) {}
}

pub(crate) fn object<T: Any>(value: &mut Spill) -> &mut T {
    let Spill::Object(object) = value else {
        unreachable!("the value is an object");
    };
    ((&mut **object) as &mut dyn Any)
        .downcast_mut()
        .expect("a kind has one object type")
}

#[derive(Clone, Copy)]
pub(crate) enum OutputField<'a> {
    Number(u64),
    String(&'a [u8]),
    Raw(&'a [u8]),
}

/// The output of a value's steps, and what the step under way has cost.
pub(crate) struct Step {
    pub(crate) out: Writer,
    /// The value's key at the snapshot's instant, which some layouts repeat.
    pub(crate) key: Box<[u8]>,
    pub(crate) freeze: Freeze,
    pub(crate) garbage: Vec<Garbage>,
    pub(crate) spent: usize,
    /// Of an element that takes several steps, the field that is being written.
    field: usize,
    long_string: Option<LongString>,
}

impl Step {
    pub(crate) fn new(out: Writer, key: Box<[u8]>, freeze: Freeze) -> Self {
        Self {
            out,
            key,
            freeze,
            garbage: Vec::new(),
            spent: 0,
            field: 0,
            long_string: None,
        }
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.spent < self.freeze.step
    }

    /// Writes what cannot be long, and tells whether the step has room for more.
    #[inline]
    pub(crate) fn put(&mut self, write: impl FnOnce(&mut Writer)) -> bool {
        let before = self.out.0.len();
        write(&mut self.out);
        self.spent += COST_OF_AN_ELEMENT + self.out.0.len() - before;
        self.has_room()
    }

    /// Tells whether the element is complete. If not, the next step must give the same one.
    #[inline]
    pub(crate) fn element(&mut self, fields: &[OutputField]) -> bool {
        while let Some(&field) = fields.get(self.field) {
            match field {
                OutputField::Number(number) => _ = self.out.number(number),
                OutputField::Raw(bytes) => self.spent += self.out.raw(bytes).cost(bytes.len()),
                OutputField::String(bytes) if bytes.len() <= self.freeze.step => {
                    self.spent += self.out.string(bytes).cost(bytes.len());
                }
                OutputField::String(bytes) if self.long_field(bytes) => {}
                OutputField::String(_) => return false,
            }
            self.field += 1;
        }
        (self.field, self.spent) = (0, self.spent + COST_OF_AN_ELEMENT);
        true
    }

    #[cold]
    fn long_field(&mut self, bytes: &[u8]) -> bool {
        let size = self.freeze.step.div_ceil(2);
        let block =
            |number: usize| bytes[number * size..bytes.len().min((number + 1) * size)].into();
        self.long_string((0..bytes.len().div_ceil(size), bytes.len()), block)
    }

    /// Writes on at a string, given the numbers of its blocks and its length. Tells whether it is
    /// complete. If not, the next step must give the same one.
    pub(crate) fn long_string<'a>(
        &mut self,
        (blocks, len): (Range<usize>, usize),
        block: impl Fn(usize) -> Cow<'a, [u8]>,
    ) -> bool {
        let string = (self.long_string)
            .get_or_insert_with(|| LongString::begin(blocks, len, &self.freeze, &mut self.out));
        while !string.is_complete() {
            if self.spent >= self.freeze.step {
                return false;
            }
            self.spent += string.advance(&block, &mut self.out);
        }
        self.long_string = None;
        true
    }

    /// The first block that the long string under way will read, if there is one under way.
    pub(crate) fn first_block_needed(&self) -> Option<usize> {
        self.long_string.as_ref().map(LongString::first_needed)
    }
}

/// A key whose value is frozen until the last of its pieces is written.
pub(crate) struct LargeKey {
    pub(crate) body: Box<dyn Body>,
    pub(crate) step: Step,
}

impl LargeKey {
    pub(crate) fn freeze(&self) -> &Freeze {
        &self.step.freeze
    }

    /// Takes a step. Returns a piece if there is enough for one, and whether it is the last.
    pub(crate) fn write(
        &mut self,
        value: &mut Spill,
        garbage: &mut Vec<Garbage>,
    ) -> Option<(Vec<u8>, bool)> {
        let (size, step) = (self.step.freeze.step, &mut self.step);
        step.spent = 0;
        (step.out.0).reserve_exact((size + size / 16).saturating_sub(step.out.0.len()));
        let is_last = self.body.write(value, step);
        garbage.append(&mut step.garbage);
        if is_last {
            self.body.thaw(value);
        }
        (is_last || step.out.0.len() >= size / 2)
            .then(|| (std::mem::take(&mut step.out.0), is_last))
    }

    pub(crate) fn abandon(mut self, value: &mut Spill) -> Garbage {
        Garbage::new(0, (self.body.thaw(value), self))
    }

    /// Call it before a range of the value changes, if that is a string.
    pub(crate) fn preserve(&mut self, string: &[u8], range: Range<usize>) {
        self.body.preserve(string, range);
    }
}
