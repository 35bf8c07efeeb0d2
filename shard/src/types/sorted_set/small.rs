//! A small sorted set: packed [`records`] of a member and a score, in order.
//!
//! A score is the shorter of two items:
//!
//! - an integer: twice a whole score, or twice its thousandths plus one;
//! - its big-endian bytes without trailing zeros.
//!
//! A new score may be padded to the old one's length, so that nothing is resized.
//!
//! Negative zero is kept as zero wherever Redis would have a listpack.

use std::ops::Range;

use super::{Scored, ScoredText};
use crate::types::packed::Gap;
use crate::types::records::{self, Items};
use crate::types::text::Item;

/// The entries of a packed set, or of a part of one.
#[derive(Clone)]
pub(crate) struct PackedMembers<'a>(Items<'a>);

impl<'a> PackedMembers<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(Items::new(bytes))
    }

    #[inline]
    fn next_record(&mut self) -> Option<(Item<'a>, f64)> {
        Some((self.0.next()?, score_of(self.0.item())))
    }
}

impl<'a> Iterator for PackedMembers<'a> {
    type Item = ScoredText<'a>;

    #[inline]
    fn next(&mut self) -> Option<ScoredText<'a>> {
        let (member, score) = self.next_record()?;
        let member = member.text();
        Some(ScoredText { member, score })
    }
}

#[inline]
fn score_of(item: Item) -> f64 {
    match item {
        Item::Bytes(bytes) => read_score(bytes),
        Item::Integer(code) if code & 1 == 0 => (code >> 1) as f64,
        Item::Integer(code) => (code >> 1) as f64 / 1000.0,
    }
}

#[inline]
pub(super) fn read_score(bytes: &[u8]) -> f64 {
    f64::from_bits((bytes.iter().rev()).fold(0, |bits, byte| bits >> 8 | u64::from(*byte) << 56))
}

/// The zeros that give a new score the length of the old one, if that takes few.
#[inline]
fn padding(new: usize, old: usize) -> usize {
    const MAX_PADDING: usize = 2;
    (old.checked_sub(new).filter(|zeros| *zeros <= MAX_PADDING)).unwrap_or(0)
}

/// A score's bytes without trailing zeros.
pub(super) struct PackedScore {
    bytes: [u8; 8],
    len: usize,
}

impl PackedScore {
    #[inline]
    pub(super) fn new(score: f64) -> Self {
        let len = 8 - score.to_bits().trailing_zeros() as usize / 8;
        let bytes = score.to_be_bytes();
        Self { bytes, len }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Its bytes, to take the place of another score's.
    #[inline]
    pub(super) fn replacing(&self, old: &[u8]) -> &[u8] {
        &self.bytes[..self.len + padding(self.len, old.len())]
    }
}

/// An entry, ready to be written.
pub(super) struct PackedMember<'a> {
    member: Item<'a>,
    score: PackedScore,
    /// The score as an integer, if that is exact and no longer.
    code: Option<Item<'static>>,
    padding: usize,
}

impl<'a> PackedMember<'a> {
    #[inline]
    pub(super) fn new(Scored { member, score }: Scored<'a>, is_outgrown: bool) -> Self {
        let is_plain_zero = score == 0.0 && !is_outgrown;
        let score = if is_plain_zero { 0.0 } else { score };
        let thousandths = (score * 1000.0 + 0.5f64.copysign(score)) as i64;
        let codes = [(score as i64) << 1, thousandths << 1 | 1].map(Item::Integer);
        let code = (codes.into_iter()).find(|code| score_of(*code).to_bits() == score.to_bits());
        let score = PackedScore::new(score);
        Self {
            member: Item::new(member),
            code: code.filter(|code| records::len_of(&[*code]) <= 1 + score.len),
            score,
            padding: 0,
        }
    }

    /// To take the place of the member's record of so many bytes.
    #[inline]
    pub(super) fn replacing(self, old: usize) -> Self {
        let padding = padding(self.len(), old);
        Self { padding, ..self }
    }

    #[inline]
    fn items(&self) -> [Item<'_>; 2] {
        [
            self.member,
            self.code.unwrap_or(Item::Bytes(self.score.bytes())),
        ]
    }

    pub(super) fn len(&self) -> usize {
        records::len_of(&self.items()) + self.padding
    }

    pub(super) fn write(&self, room: &mut [u8]) {
        let ([member, score], mut gap) = (self.items(), Gap(room));
        records::write(&[member], &mut gap);
        records::write_padded(score, self.padding, &mut gap);
    }
}

pub(super) fn len(bytes: &[u8]) -> usize {
    Items::new(bytes).places(2).count()
}

/// Where a member's record is, and its score. If there is none, the number of records.
pub(super) fn find(bytes: &[u8], member: &[u8]) -> Result<(Range<usize>, f64), usize> {
    let place = records::find(bytes, 2, Item::new(member))?;
    let record = PackedMembers::new(&bytes[place.clone()]).next_record();
    Ok((place, record.expect("a record was found").1))
}

/// A member's rank, and its score.
pub(super) fn rank(bytes: &[u8], member: &[u8]) -> Option<(usize, f64)> {
    let (mut records, wanted) = (PackedMembers::new(bytes), Item::new(member));
    let ranked = std::iter::from_fn(|| records.next_record()).enumerate();
    { ranked }.find_map(|(rank, (member, score))| (member == wanted).then_some((rank, score)))
}

/// How many entries have a lower score, or tie and pass the test, and the offset after those. Without
/// a score, all tie.
#[inline]
pub(super) fn seek(
    bytes: &[u8],
    score: Option<f64>,
    test: impl Fn(&[u8]) -> bool,
) -> (usize, usize) {
    let is_before = |(member, other): (Item, f64)| match score {
        Some(score) if other != score => other < score,
        _ => test(&member.text()),
    };
    let mut records = PackedMembers::new(bytes);
    let (mut count, mut offset) = (0, records.0.offset());
    while records.next_record().is_some_and(is_before) {
        (count, offset) = (count + 1, records.0.offset());
    }
    (count, offset)
}

/// Where the records of a range of ranks are.
pub(super) fn place_of(bytes: &[u8], ranks: Range<usize>) -> Range<usize> {
    let items = Items::new(bytes);
    let (mut places, mut offset) = (items.places(2), items.offset());
    let mut skip = |records: usize| {
        (places.by_ref().take(records)).for_each(|place| offset = place.end);
        offset
    };
    skip(ranks.start)..skip(ranks.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored_len(score: f64) -> usize {
        let record = PackedMember::new(Scored::new(b"", score), true);
        let mut bytes = vec![0; record.len()];
        record.write(&mut bytes);
        assert_eq!(find(&bytes, b"").unwrap().1.to_bits(), score.to_bits());
        bytes.len() - 1
    }

    #[test]
    fn every_score_comes_back_and_usual_ones_are_short() {
        let scores = [
            0.0,
            -0.0,
            60.0,
            -12.34,
            0.1,
            1e6,
            1.7e9 + 1.0,
            f64::INFINITY,
        ];
        assert_eq!(scores.map(stored_len), [1, 2, 2, 3, 3, 4, 6, 3]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let whole = (rng.i64(..) >> rng.u8(..64)) as f64;
            let any = f64::from_bits(rng.u64(..));
            for score in [whole, whole / 1000.0, whole / 7.0, any] {
                assert!(score.is_nan() || stored_len(score) <= 9);
            }
        }
    }
}
