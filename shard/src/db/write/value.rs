//! What a guard can do with its value.

use std::any::Any;
use std::ops::Range;

use super::Write;
use crate::value::{Object, Stored, Value, ValueType};

/// What a guard knows of its value's size, as INFO keysizes counts it.
#[derive(Clone, Copy)]
pub(super) enum Size {
    /// The table has it right.
    Counted,
    Known(usize),
    Unknown,
}

impl<T: ValueType> Write<'_, T> {
    #[inline]
    pub(crate) fn get(&self) -> Stored<'_, T> {
        self.entry().typed().expect("the type was checked")
    }

    /// The value, if it is an object.
    #[inline]
    pub(crate) fn object(&mut self) -> Option<&mut T> {
        let object = self.shard.tables[self.database].object_mut(self.location)?;
        self.size = Size::Unknown;
        (object as &mut dyn Any).downcast_mut()
    }

    /// The bytes of a value that is not an object.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.entry().bytes().expect("the value is packed")
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let location = self.location;
        (self.table().bytes_mut(location, 0..usize::MAX)).expect("the value is packed")
    }

    /// Some of the bytes. With a string that may be large, this spares a snapshot a copy of the rest.
    #[inline]
    pub(crate) fn range_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let location = self.location;
        &mut (self.table().bytes_mut(location, range.clone())).expect("the value is packed")[range]
    }

    /// Replaces a range of the bytes with `len` others, for the caller to fill.
    #[inline]
    pub(crate) fn resize_range(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        self.size = Size::Unknown;
        self.resize_record(range, len, None)
    }

    /// As `resize_range`, for the record of one element, which spares a walk to count them all. The
    /// element is new if `others` tells how many there are besides it.
    #[inline]
    pub(crate) fn resize_record(
        &mut self,
        range: Range<usize>,
        len: usize,
        others: Option<usize>,
    ) -> &mut [u8] {
        let start = range.start;
        if range.len() != len {
            self.shard.tables[self.database].resize_range(&mut self.location, range, len);
        }
        if let Some(others) = others {
            self.size = Size::Known(others + 1);
        }
        self.range_mut(start..start + len)
    }

    #[inline]
    pub(crate) fn splice(&mut self, range: Range<usize>, bytes: &[u8]) {
        self.resize_range(range, bytes.len()).copy_from_slice(bytes);
    }

    /// Pads the bytes with zeros to at least `len`.
    pub(crate) fn grow_to(&mut self, len: usize) {
        let old = self.bytes().len();
        if len > old {
            self.resize_range(old..old, len - old).fill(0);
        }
    }

    /// Replaces the value with plain bytes. The deadline stays.
    #[inline]
    pub(crate) fn set_bytes(&mut self, bytes: &[u8]) {
        self.set(Value::packed::<T>(bytes));
    }

    /// Replaces the value with an object. The deadline stays.
    pub(crate) fn set_object(&mut self, object: T) -> &mut T
    where
        T: Object,
    {
        self.set(Value::object(object));
        self.object().expect("it was just stored")
    }

    #[inline]
    fn set(&mut self, value: Value) {
        let deadline = self.entry().deadline();
        self.size = Size::Counted;
        let table = &mut self.shard.tables[self.database];
        self.context
            .dispose(table.overwrite(&mut self.location, value, deadline));
    }
}
