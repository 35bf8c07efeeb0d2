//! The dictionary of terms, each with the documents that have it.
//!
//! A term is its vocabulary's two bytes and then its text. Words, stems, synonym groups and each
//! field's tags have vocabularies of their own.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::DocumentId;
use super::pages::{Lookup, Numbers, Pages};
use super::sorted::SortedList;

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
    pub(crate) fn prefix(self) -> [u8; 2] {
        u16::to_be_bytes(match self {
            Self::Words => 0,
            Self::Stems => 1,
            Self::SynonymGroups => 2,
            Self::Missing => 3,
            Self::Tags(field) => 4 + field as u16,
        })
    }

    #[inline]
    pub(crate) fn term(self, text: &[u8]) -> TermBytes {
        let mut term = TermBytes::from_slice(&self.prefix());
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

/// As replies show a term: a stem after `+`, and a synonym group after `~`.
pub(crate) fn shown(term: &[u8]) -> Vec<u8> {
    let marks = [(Vocabulary::Stems, b'+'), (Vocabulary::SynonymGroups, b'~')];
    let mark = marks.iter().find(|(it, _)| term.starts_with(&it.prefix()));
    mark.map(|it| &it.1)
        .into_iter()
        .chain(text_of(term))
        .copied()
        .collect()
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

#[derive(Default)]
pub(crate) struct Terms {
    terms: Pages<Term>,
    numbers: Numbers,
    lookup: Lookup,
    hasher: RandomState,
    /// Those that a pattern can select, in the order of their bytes.
    sorted: SortedList<TermId>,
    /// What the terms own.
    memory: usize,
    postings: usize,
    text_terms: usize,
}

fn is_sorted(term: &[u8]) -> bool {
    !(Vocabulary::Stems.prefix()..=Vocabulary::Missing.prefix()).contains(&[term[0], term[1]])
}

fn is_text(term: &[u8]) -> bool {
    [term[0], term[1]] < Vocabulary::Missing.prefix()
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
            self.sorted.insert(id, |it| *self.terms[*it].bytes < *term);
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
            self.sorted.remove(|it| *self.terms[*it].bytes < *bytes);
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

    /// The words or tags that begin so, in order.
    pub(crate) fn starting_with<'a>(
        &'a self,
        start: &'a [u8],
    ) -> impl Iterator<Item = (TermId, &'a [u8])> {
        let first = self.sorted.place(|it| *self.terms[*it].bytes < *start);
        (self.sorted.from(first))
            .map(|id| (*id, &*self.terms[*id].bytes))
            .take_while(move |(_, term)| term.starts_with(start))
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
