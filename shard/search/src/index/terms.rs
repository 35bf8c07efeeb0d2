//! The dictionary of terms, each with the documents that have it.
//!
//! A term is its vocabulary's two bytes and then its text. Each field's tags have a vocabulary. So do
//! words, and among them are stems after a `+` and synonym groups after a `~`. As in RediSearch, replies
//! show those marks, and patterns match them.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::DocumentId;
use super::pages::{Lookup, Numbers, Pages};
use super::sorted::SortedList;
use crate::Result;
use crate::text::{Pattern, Verdict};

pub(crate) type TermId = u32;
pub(crate) type TermBytes = SmallVec<[u8; 16]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vocabulary {
    Words,
    Stems,
    SynonymGroups,
    /// Its terms are the numbers of fields that documents lack.
    Missing,
    /// Of the field with this number.
    Tags(usize),
}

impl Vocabulary {
    #[inline]
    fn prefix(self) -> [u8; 2] {
        u16::to_be_bytes(match self {
            Self::Words | Self::Stems | Self::SynonymGroups => 0,
            Self::Missing => 1,
            Self::Tags(field) => 2 + field as u16,
        })
    }

    #[inline]
    pub(crate) fn term(self, text: &[u8]) -> TermBytes {
        let mut term = TermBytes::from_slice(&self.prefix());
        match self {
            Self::Stems => term.push(b'+'),
            Self::SynonymGroups => term.push(b'~'),
            _ => {}
        }
        term.extend_from_slice(text);
        term
    }

    pub(crate) fn missing(field: usize) -> TermBytes {
        Self::Missing.term(&(field as u16).to_be_bytes())
    }
}

pub(crate) fn text_of(term: &[u8]) -> &[u8] {
    &term[2..]
}

/// Whether one of the words is a stem or a synonym group.
pub(crate) fn is_marked(term: &[u8]) -> bool {
    matches!(text_of(term), [b'+' | b'~', ..])
}

/// A document that has a term. What does not fit here is in the document's record.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub(crate) struct Posting {
    pub(crate) document: DocumentId,
    frequency: u8,
    /// The last bit stands for all further text fields.
    fields: u8,
}

/// As in a posting.
#[inline]
fn abridge(fields: u128) -> u8 {
    fields as u8 | u8::from(fields > 0xff) << 7
}

impl Posting {
    pub(crate) fn new(document: DocumentId, frequency: u32, fields: u128) -> Self {
        Self {
            document,
            frequency: frequency.min(u8::MAX.into()) as u8,
            fields: abridge(fields),
        }
    }

    /// `None` if only the record tells.
    #[inline]
    pub(crate) fn frequency(self) -> Option<u32> {
        (self.frequency != u8::MAX).then_some(self.frequency.into())
    }

    /// Whether the term is in one of some text fields. `None` if only the record tells.
    #[inline]
    pub(crate) fn is_in(self, fields: u128) -> Option<bool> {
        match self.fields & abridge(fields) {
            0x80 => None,
            shared => Some(shared != 0),
        }
    }
}

#[derive(Default)]
struct Term {
    bytes: TermBytes,
    postings: SortedList<Posting>,
}

impl Term {
    fn memory(&self) -> usize {
        self.postings.memory() + usize::from(self.bytes.spilled()) * self.bytes.capacity()
    }
}

/// A term in the sorted list. Most are whole in it, so a scan reads nothing else.
#[derive(Clone, Copy)]
struct Listed {
    id: TermId,
    /// Or anything more than `start` holds.
    len: u8,
    start: [u8; 15],
}

impl Listed {
    fn new(id: TermId, term: &[u8]) -> Self {
        let (mut start, len) = ([0; 15], term.len().min(u8::MAX.into()) as u8);
        start
            .iter_mut()
            .zip(term)
            .for_each(|(own, byte)| *own = *byte);
        Self { id, len, start }
    }

    #[inline]
    fn bytes<'a>(&'a self, terms: &'a Pages<Term>) -> &'a [u8] {
        (self.start.get(..self.len.into())).unwrap_or_else(|| &terms[self.id].bytes)
    }
}

#[derive(Default)]
pub(crate) struct Terms {
    terms: Pages<Term>,
    numbers: Numbers,
    lookup: Lookup,
    hasher: RandomState,
    /// Those that a pattern can select, in the order of their bytes.
    sorted: SortedList<Listed>,
    /// What the terms own.
    memory: usize,
    postings: usize,
    text_terms: usize,
}

fn is_sorted(term: &[u8]) -> bool {
    !term.starts_with(&Vocabulary::Missing.prefix())
}

fn is_text(term: &[u8]) -> bool {
    term.starts_with(&Vocabulary::Words.prefix())
}

impl Terms {
    #[inline]
    pub(crate) fn find(&self, term: &[u8]) -> Option<TermId> {
        let hash = self.hasher.hash_one(term) as u32;
        self.lookup.find(hash, |id| *self.terms[id].bytes == *term)
    }

    /// A new term must get a posting.
    pub(crate) fn find_or_add(&mut self, term: &[u8]) -> TermId {
        if let Some(id) = self.find(term) {
            return id;
        }
        let id = self.numbers.take();
        self.terms[id].bytes = TermBytes::from_slice(term);
        self.lookup.insert(self.hasher.hash_one(term) as u32, id);
        if is_sorted(term) {
            self.sorted
                .insert(Listed::new(id, term), |it| it.bytes(&self.terms) < term);
        }
        self.memory += self.terms[id].memory();
        self.text_terms += usize::from(is_text(term));
        id
    }

    pub(crate) fn add_posting(&mut self, id: TermId, posting: Posting) {
        let postings = &mut self.terms[id].postings;
        self.memory -= postings.memory();
        postings.insert(posting, |it| { it.document } < { posting.document });
        self.memory += postings.memory();
        self.postings += 1;
    }

    /// The term goes with its last posting.
    pub(crate) fn remove_posting(&mut self, id: TermId, document: DocumentId) {
        let term = &mut self.terms[id];
        self.memory -= term.memory();
        self.postings -= 1;
        term.postings.remove(|it| { it.document } < document);
        if term.postings.len() > 0 {
            self.memory += term.memory();
            return;
        }
        let bytes = &*self.terms[id].bytes;
        if is_sorted(bytes) {
            self.sorted.remove(|it| it.bytes(&self.terms) < bytes);
        }
        self.lookup.remove(self.hasher.hash_one(bytes) as u32, id);
        self.text_terms -= usize::from(is_text(bytes));
        self.terms.take(id);
        self.numbers.give_back(id);
    }

    #[inline]
    pub(crate) fn postings(&self, id: TermId) -> &SortedList<Posting> {
        &self.terms[id].postings
    }

    /// Gives the words or tags that match a pattern, in order, until `visit` says no more. `spend` is
    /// told of the work.
    pub(crate) fn scan(
        &self,
        (vocabulary, pattern): (Vocabulary, &Pattern),
        spend: impl Fn(usize) -> Result,
        mut visit: impl FnMut(TermId, &[u8]) -> bool,
    ) -> Result {
        let (start, mut matcher) = (vocabulary.term(pattern.start()), pattern.matcher());
        let mut cursor = self.sorted.cursor();
        let mut next = cursor.seek(|it| it.bytes(&self.terms) < &start[..]);
        while let Some(listed) = next
            && let term = listed.bytes(&self.terms)
            && term[..2] == start[..2]
            && (start.len() == 2 || term.starts_with(&start))
        {
            spend(2 + term.len() * pattern.text().len() / 16)?;
            let verdict = matcher.judge(text_of(term));
            if verdict == Verdict::Matches && !visit(listed.id, term) {
                break;
            }
            next = cursor.advance();
            if let Verdict::DeadEnd(len) = verdict {
                // A byte that continues the last character makes it another.
                let (dead, rest) = term.split_at(2 + len);
                let is_dead =
                    |byte: &u8| *byte < 0x80 || rest.first().is_some_and(|it| *it >= 0xc0);
                next = cursor.seek(|it| {
                    (it.bytes(&self.terms).strip_prefix(dead))
                        .is_some_and(|it| it.first().is_none_or(is_dead))
                });
            }
        }
        Ok(())
    }

    /// How many words, stems and synonym groups there are, and how many postings.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.text_terms, self.postings)
    }

    pub(crate) fn memory(&self) -> usize {
        self.memory
            + self.terms.memory()
            + self.numbers.memory()
            + self.lookup.memory()
            + self.sorted.memory()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_scan_skips_no_term_that_matches() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let letters: [&[u8]; 6] = [b"a", b"b", b"z", "é".as_bytes(), b"\xa9", b"\xc3"];
        let mut word =
            |most| Vec::from_iter((0..rng.usize(..most)).map(|_| letters[rng.usize(..6)])).concat();
        let (mut terms, mut all) = (Terms::default(), BTreeSet::new());
        for at in 0..3000 {
            let word = word(if at % 10 == 0 { 20 } else { 7 });
            terms.find_or_add(&Vocabulary::Tags(at % 2).term(&word));
            all.extend((at % 2 == 0).then_some(word));
        }
        for round in 0..60 {
            let pattern = match round % 4 {
                0 => Pattern::Prefix(word(4)),
                edits => Pattern::Fuzzy(word(7), edits),
            };
            let (mut found, mut matcher) = (Vec::new(), pattern.matcher());
            let add = |_, term: &[u8]| {
                found.push(text_of(term).to_vec());
                true
            };
            terms
                .scan((Vocabulary::Tags(0), &pattern), |_| Ok(()), add)
                .unwrap();
            let expected = all
                .iter()
                .filter(|it| matcher.judge(it) == Verdict::Matches);
            assert!(found.iter().eq(expected), "{pattern:?}");
        }
    }
}
