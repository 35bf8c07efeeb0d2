//! A hash as a reading command sees it.

use super::{Field, Hash};
use crate::Millis;
use crate::value::{Object, Stored};

/// A hash without the expired fields that a replica keeps until its primary deletes them.
#[derive(Clone, Copy)]
pub(crate) struct Visible<'a> {
    hash: Stored<'a, Hash>,
    horizon: Millis,
}

impl<'a> Stored<'a, Hash> {
    /// Hides the fields whose deadlines are before `horizon`.
    #[inline]
    pub(crate) fn visible(self, horizon: Millis) -> Visible<'a> {
        Visible {
            hash: self,
            horizon,
        }
    }
}

impl<'a> Visible<'a> {
    #[inline]
    pub(crate) fn shows(self, field: &Field) -> bool {
        field.deadline.is_none_or(|due| due >= self.horizon)
    }

    #[inline]
    pub(crate) fn field(self, name: &[u8]) -> Option<Field<'a>> {
        self.hash.field(name).filter(|field| self.shows(field))
    }

    /// A field's value.
    #[inline]
    pub(crate) fn get(self, name: &[u8]) -> Option<&'a [u8]> {
        self.field(name).map(|field| field.value)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Field<'a>> {
        self.hash.iter().filter(move |field| self.shows(field))
    }

    pub(crate) fn len(self) -> usize {
        match self.hash {
            Stored::Object(hash) if hash.next_deadline().is_some_and(|due| due < self.horizon) => {
                self.iter().count()
            }
            hash => hash.len(),
        }
    }
}
