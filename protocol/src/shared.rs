//! Large strings that travel between requests, keys and replies without being copied.

use std::ops::Deref;
use std::sync::Arc;

/// A stretch of a buffer that nobody changes any more. A clone refers to the same bytes.
#[derive(Clone, Default)]
pub struct Shared {
    buffer: Arc<Vec<u8>>,
    start: u32,
    len: u32,
}

impl Shared {
    /// From this length, a reply that shares a string costs less than one that copies it.
    pub const LEAST: usize = 16 * 1024;

    /// Whether a string is that long, and can be shared.
    #[inline]
    pub fn suits(len: usize) -> bool {
        (Self::LEAST..=u32::MAX as usize).contains(&len)
    }

    /// The same for a request, which needs a buffer and a read of its own to be shared.
    #[inline]
    pub fn suits_request(len: usize) -> bool {
        len >= 2 * Self::LEAST && Self::suits(len)
    }

    /// The buffer's length must suit.
    pub fn new(buffer: Vec<u8>) -> Self {
        Self {
            start: 0,
            len: u32::try_from(buffer.len()).expect("the length suits"),
            buffer: Arc::new(buffer),
        }
    }

    /// Refers to `part`, if that lies in these very bytes.
    pub fn narrow(&self, part: &[u8]) -> Option<Self> {
        let offset = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        (offset + part.len() <= self.len()).then(|| Self {
            buffer: self.buffer.clone(),
            start: self.start + offset as u32,
            len: part.len() as u32,
        })
    }

    /// The size of the allocation that it keeps alive.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// The buffer itself, unless something else refers to it.
    pub fn try_into_vec(self) -> Result<Vec<u8>, Self> {
        let Self { buffer, start, len } = self;
        let mut bytes = Arc::try_unwrap(buffer).map_err(|buffer| Self { buffer, start, len })?;
        bytes.truncate((start + len) as usize);
        bytes.drain(..start as usize);
        Ok(bytes)
    }

    pub fn into_vec(self) -> Vec<u8> {
        self.try_into_vec().unwrap_or_else(|shared| shared.to_vec())
    }
}

impl Deref for Shared {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.start as usize..][..self.len as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_outlives_the_whole_and_is_copied_only_while_shared() {
        let whole = Shared::new(b"request".to_vec());
        let (part, address) = (whole.narrow(&whole[2..6]).unwrap(), whole.as_ptr());
        assert!(whole.narrow(b"ques").is_none() && part.narrow(&whole).is_none());
        assert_eq!(part.clone().into_vec(), b"ques");
        drop(whole);
        let owned = part.into_vec();
        assert_eq!((&owned[..], owned.as_ptr()), (&b"ques"[..], address));
    }
}
