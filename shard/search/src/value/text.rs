//! Immutable bytes that are cheap to make and to clone.

use std::sync::Arc;

const INLINE: usize = 22;

/// Short texts, as most tags and keys are, lie inline. Longer ones are shared.
#[derive(Clone)]
pub struct Text(Layout);

#[derive(Clone)]
enum Layout {
    Inline(u8, [u8; INLINE]),
    Shared(Arc<[u8]>),
}

impl Text {
    /// The bytes held on the heap.
    pub fn memory(&self) -> usize {
        match &self.0 {
            Layout::Inline(..) => 0,
            Layout::Shared(bytes) => 2 * size_of::<usize>() + bytes.len(),
        }
    }
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        let mut inline = [0; INLINE];
        let Some(start) = inline.get_mut(..bytes.len()) else {
            return Self(Layout::Shared(bytes.into()));
        };
        start.copy_from_slice(bytes);
        Self(Layout::Inline(bytes.len() as u8, inline))
    }
}

impl std::ops::Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Layout::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Layout::Shared(bytes) => bytes,
        }
    }
}

impl std::fmt::Debug for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}
