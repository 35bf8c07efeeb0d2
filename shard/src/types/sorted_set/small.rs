//! A small sorted set: a packed sequence of records, in order.
//!
//! ```text
//! | member, as an item | score, as an item |
//! ```
//!
//! A score is its big-endian bytes without trailing zeros, so whole numbers and simple fractions
//! take two to four bytes. Negative zero is kept as zero, as it is in Redis's small sorted sets.

use std::ops::Range;

use super::Scored;
use crate::types::packed::{self, Gap, Reader, item_len};

/// The entries of a packed set, or of a part of one.
#[derive(Clone)]
pub(crate) struct PackedMembers<'a>(Reader<'a>);

impl<'a> PackedMembers<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(Reader::new(bytes))
    }
}

impl<'a> Iterator for PackedMembers<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        let (member, score) = (self.0.next()?, self.0.item());
        let bits = (score.iter().rev()).fold(0, |bits, byte| bits >> 8 | u64::from(*byte) << 56);
        Some(Scored::new(member, f64::from_bits(bits)))
    }
}

/// An entry, ready to be written.
pub(super) struct PackedMember<'a> {
    member: &'a [u8],
    score: u64,
}

impl<'a> PackedMember<'a> {
    pub(super) fn new(Scored { member, score }: Scored<'a>) -> Self {
        let score = if score == 0.0 { 0 } else { score.to_bits() };
        Self { member, score }
    }

    fn score_len(&self) -> usize {
        8 - self.score.trailing_zeros() as usize / 8
    }

    pub(super) fn len(&self) -> usize {
        item_len(self.member) + 1 + self.score_len()
    }

    pub(super) fn write(&self, room: &mut [u8]) {
        (Gap(room).item(self.member)).item(&self.score.to_be_bytes()[..self.score_len()]);
    }
}

pub(super) fn len(bytes: &[u8]) -> usize {
    Reader::new(bytes).count() / 2
}

/// Where a member's record is, and its score. If there is none, the number of records.
pub(super) fn find(bytes: &[u8], member: &[u8]) -> Result<(Range<usize>, f64), usize> {
    let place = packed::find(bytes, 2, member)?;
    let entry = PackedMembers::new(&bytes[place.clone()]).next();
    Ok((place, entry.expect("a record was found").score))
}

/// The offset at which an entry belongs.
pub(super) fn offset_for(bytes: &[u8], entry: Scored) -> usize {
    let (mut records, mut offset) = (PackedMembers::new(bytes), 0);
    while records
        .next()
        .is_some_and(|next| next.order(&entry).is_lt())
    {
        offset = records.0.offset();
    }
    offset
}

/// Where the records of a range of ranks are.
pub(super) fn place_of(bytes: &[u8], ranks: Range<usize>) -> Range<usize> {
    let mut reader = Reader::new(bytes);
    let mut skip = |records: usize| {
        reader.by_ref().take(records * 2).for_each(drop);
        reader.offset()
    };
    skip(ranks.start)..skip(ranks.len())
}
