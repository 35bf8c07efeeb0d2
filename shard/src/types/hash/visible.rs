//! A hash as a reading command sees it.

use super::{FieldText, Hash};
use crate::Millis;
use crate::types::text::Text;
use crate::value::Stored;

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
    pub(crate) fn shows(self, field: &FieldText) -> bool {
        field.deadline.is_none_or(|due| due >= self.horizon)
    }

    #[inline]
    pub(crate) fn field(self, name: &[u8]) -> Option<FieldText<'a>> {
        self.hash.field(name).filter(|field| self.shows(field))
    }

    /// A field's value.
    #[inline]
    pub(crate) fn get(self, name: &[u8]) -> Option<Text<'a>> {
        self.field(name).map(|field| field.value)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = FieldText<'a>> {
        self.hash.iter().filter(move |field| self.shows(field))
    }

    pub(crate) fn len(self) -> usize {
        match self.hash.next_deadline() {
            Some(due) if due < self.horizon => self.iter().count(),
            _ => self.hash.len(),
        }
    }
}
