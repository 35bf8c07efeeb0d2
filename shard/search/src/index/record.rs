//! A document's key and terms, from which phrases are checked and the document is removed again.
//!
//! ```text
//! record: | key's length | key | skips | skip ... | entry ... |
//! skip:   | the term before an entry: 4 | the entry's offset: 4 |         for every 32nd entry
//! entry:  | term, less the one before | length | frequency | text fields | position, less the one before ... |
//! ```
//!
//! Entries are in the order of their terms. That of a tag ends after its length. All other numbers have
//! seven bits to a byte.

use super::terms::TermId;

const SKIP: usize = 32;

#[inline]
fn push(out: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn read(bytes: &mut &[u8]) -> u32 {
    let (mut number, mut shift) = (0, 0);
    while let Some(byte) = bytes.split_off_first() {
        number |= u32::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

/// How one term occurs in one document.
#[derive(Clone, Copy)]
pub(crate) struct Occurrences<'a> {
    /// The sum of their fields' weights.
    pub(crate) frequency: u32,
    /// A bit for each text field.
    pub(crate) fields: u128,
    positions: &'a [u8],
}

impl<'a> Occurrences<'a> {
    fn of(mut entry: &'a [u8]) -> Self {
        let frequency = read(&mut entry).max(1);
        let len = entry
            .iter()
            .position(|byte| *byte < 0x80)
            .map_or(0, |at| at + 1);
        let (fields, positions) = entry.split_at(len);
        Self {
            frequency,
            fields: (fields.iter().rev()).fold(0, |sum, byte| sum << 7 | u128::from(byte & 0x7f)),
            positions,
        }
    }

    /// In ascending order.
    pub(crate) fn positions(self) -> impl Iterator<Item = u32> + 'a {
        let (mut rest, mut position) = (self.positions, 0);
        std::iter::from_fn(move || {
            position += (!rest.is_empty()).then(|| read(&mut rest))?;
            Some(position)
        })
    }
}

#[derive(Default)]
pub(crate) struct Record(Box<[u8]>);

impl Record {
    pub(crate) fn memory(&self) -> usize {
        self.0.len().next_multiple_of(16)
    }

    /// Reads a byte of each of its first cache lines.
    #[inline]
    pub(super) fn touch(&self) -> u8 {
        let byte = |at: usize| self.0[at.min(self.0.len() - 1)];
        byte(0) ^ byte(64) ^ byte(128)
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        let mut rest = &*self.0;
        let len = read(&mut rest) as usize;
        &rest[..len]
    }

    fn skips_and_entries(&self) -> (&[[u8; 8]], &[u8]) {
        let mut rest = &*self.0;
        let len = read(&mut rest) as usize;
        rest = &rest[len..];
        let len = read(&mut rest) as usize * 8;
        (rest[..len].as_chunks().0, &rest[len..])
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = TermId> {
        entries(0, self.skips_and_entries().1).map(|(term, _)| term)
    }

    pub(crate) fn find(&self, term: TermId) -> Option<Occurrences<'_>> {
        let (skips, bytes) = self.skips_and_entries();
        let passed = skips.partition_point(|skip| (u64::from_le_bytes(*skip) as u32) < term);
        let skip = skips[..passed]
            .last()
            .map_or(0, |it| u64::from_le_bytes(*it));
        let (found, entry) =
            entries(skip as u32, &bytes[(skip >> 32) as usize..]).find(|(it, _)| *it >= term)?;
        (found == term).then(|| Occurrences::of(entry))
    }
}

#[inline]
fn entries(mut term: TermId, mut rest: &[u8]) -> impl Iterator<Item = (TermId, &[u8])> {
    std::iter::from_fn(move || {
        term += (!rest.is_empty()).then(|| read(&mut rest))?;
        let len = read(&mut rest) as usize;
        Some((term, rest.split_off(..len)?))
    })
}

/// Takes terms in ascending order.
#[derive(Default)]
pub(crate) struct RecordWriter {
    skips: Vec<u8>,
    entries: Vec<u8>,
    entry: Vec<u8>,
    count: usize,
    last: TermId,
}

impl RecordWriter {
    /// `fields` is 0 for a tag.
    pub(crate) fn add(
        &mut self,
        term: TermId,
        (frequency, fields): (u32, u128),
        positions: impl Iterator<Item = u32>,
    ) {
        if self.count > 0 && self.count.is_multiple_of(SKIP) {
            self.skips.extend(self.last.to_le_bytes());
            self.skips.extend((self.entries.len() as u32).to_le_bytes());
        }
        self.entry.clear();
        if fields != 0 {
            push(&mut self.entry, frequency.into());
            push(&mut self.entry, fields);
            positions.fold(0, |before, position| {
                push(&mut self.entry, (position - before).into());
                position
            });
        }
        push(&mut self.entries, (term - self.last).into());
        push(&mut self.entries, self.entry.len() as u128);
        self.entries.extend(&self.entry);
        (self.count, self.last) = (self.count + 1, term);
    }

    pub(crate) fn finish(mut self, key: &[u8]) -> Record {
        self.entry.clear();
        push(&mut self.entry, key.len() as u128);
        let middle = self.entry.len();
        push(&mut self.entry, self.skips.len() as u128 / 8);
        let (key_len, skips_len) = self.entry.split_at(middle);
        Record(
            [key_len, key, skips_len, &self.skips, &self.entries]
                .concat()
                .into(),
        )
    }
}
