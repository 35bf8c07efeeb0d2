//! What a key can hold.
//!
//! A value is either plain bytes (a string, or a small collection in its type's packed form), which
//! lie in the key's own cell when they fit, or an [`Object`].

use std::any::Any;
use std::borrow::Cow;

use tessera_protocol::Shared;

use crate::Millis;
use crate::defragmentation::{Defragment, Rebox};
use crate::kinds::Kind;
use crate::memory::allocated_size;

/// A Rust type that stands for a [`Kind`]. Unless it is [`Str`], it is also that kind's [`Object`].
/// The list in `kinds` implements this.
pub(crate) trait ValueType: Any {
    const KIND: Kind;
}

/// Stands for strings, which are always plain bytes.
pub(crate) enum Str {}

/// A data structure that is a key's value.
pub(crate) trait Object: Any + Send + Defragment + Rebox {
    /// The heap bytes that it owns, in constant time: it is asked after every change.
    fn memory(&self) -> usize;

    /// Whether its key should go. A type that may exist without elements says no.
    fn is_empty(&self) -> bool;

    /// Its name for OBJECT ENCODING.
    fn encoding(&self) -> &'static str;

    fn duplicate(&self) -> Box<dyn Object>;

    /// The earliest deadline of any of its parts, such as a hash's fields, in constant time. Until
    /// `expire_parts` has been called for it, it may be a deadline that has since been put off.
    fn next_deadline(&self) -> Option<Millis> {
        None
    }

    /// The names of the parts that `expire_parts` would drop, if they have names.
    fn expired_parts(&self, _now: Millis, _limit: usize) -> Vec<Box<[u8]>> {
        Vec::new()
    }

    /// Drops up to `limit` parts whose deadlines are before `now`, and tells how many. The keyspace
    /// calls this before any command sees the object, and in the background.
    fn expire_parts(&mut self, _now: Millis, _limit: usize) -> usize {
        0
    }
}

/// A value of a known type, borrowed from the keyspace. Each type adds its own methods.
pub(crate) enum Stored<'a, T> {
    Packed(&'a [u8]),
    Object(&'a T),
}

impl<T> Clone for Stored<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Stored<'_, T> {}

impl<'a> Stored<'a, Str> {
    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        match self {
            Self::Packed(bytes) => bytes,
            Self::Object(never) => match *never {},
        }
    }
}

/// A value outside the keyspace.
pub(crate) struct Value<'a> {
    pub(crate) kind: Kind,
    pub(crate) payload: Payload<'a>,
}

pub(crate) enum Payload<'a> {
    Bytes(Cow<'a, [u8]>),
    /// Bytes that stay in the buffer in which they arrived.
    Shared(Shared),
    Object(Box<dyn Object>),
}

impl<'a> Value<'a> {
    /// Refers to the request in place of borrowing from it, if that wastes little of its buffer.
    #[inline(never)]
    pub(crate) fn keep_in(&mut self, request: &Shared) {
        if let Payload::Bytes(Cow::Borrowed(bytes)) = self.payload
            && allocated_size(request.capacity()) <= allocated_size(bytes.len()) + bytes.len() / 8
            && let Some(shared) = request.narrow(bytes)
        {
            self.payload = Payload::Shared(shared);
        }
    }

    #[inline]
    pub(crate) fn string(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::packed::<Str>(bytes)
    }

    #[inline]
    pub(crate) fn packed<T: ValueType>(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        let (kind, payload) = (T::KIND, Payload::Bytes(bytes.into()));
        Self { kind, payload }
    }

    pub(crate) fn object<T: ValueType + Object>(object: T) -> Self {
        let (kind, payload) = (T::KIND, Payload::Object(Box::new(object)));
        Self { kind, payload }
    }
}
