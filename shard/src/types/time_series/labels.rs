//! A series' labels, and the filters that select series by them.
//!
//! ```text
//! | length: 4 | name | length: 4 | value | ...
//! ```

use crate::defragmentation::Mover;
use crate::memory::allocated_size;

/// Names with their values, in the order given. A name may repeat.
#[derive(Clone, Default)]
pub(crate) struct Labels {
    bytes: Box<[u8]>,
    len: usize,
}

impl<'a> FromIterator<(&'a [u8], &'a [u8])> for Labels {
    /// No text has 4 GiB.
    fn from_iter<I: IntoIterator<Item = (&'a [u8], &'a [u8])>>(labels: I) -> Self {
        let (mut bytes, mut len) = (Vec::new(), 0);
        for (name, value) in labels {
            for text in [name, value] {
                bytes.extend((text.len() as u32).to_le_bytes());
                bytes.extend(text);
            }
            len += 1;
        }
        let bytes = bytes[..].into();
        Self { bytes, len }
    }
}

impl Labels {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let mut rest = &*self.bytes;
        let mut text = move || {
            let (len, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..u32::from_le_bytes(*len) as usize)
        };
        std::iter::from_fn(move || Some((text()?, text()?)))
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        (self.iter().find(|(own, _)| *own == name)).map(|(_, value)| value)
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        allocated_size(self.bytes.len())
    }

    pub(super) fn defragment(&mut self, mover: &mut Mover) {
        mover.bytes(&mut self.bytes);
    }
}

/// One condition on a series' labels.
pub(crate) struct Filter<'a> {
    pub(crate) name: &'a [u8],
    /// In order. Absent for any value.
    pub(crate) values: Option<Vec<&'a [u8]>>,
    /// The series must have such a label, or else must not.
    pub(crate) is_required: bool,
}

impl Filter<'_> {
    /// The values of which a series must have one, by which it can be found.
    pub(crate) fn required_values(&self) -> Option<&[&[u8]]> {
        self.values.as_deref().filter(|_| self.is_required)
    }

    pub(crate) fn admits(&self, labels: &Labels) -> bool {
        let is_meant = |(name, value): (&[u8], &[u8])| {
            name == self.name
                && (self.values.as_ref()).is_none_or(|values| values.binary_search(&value).is_ok())
        };
        labels.iter().any(is_meant) == self.is_required
    }
}
