//! Turns a document's texts and tags into its postings and its record.

use super::DocumentId;
use super::extract::{Extract, Values};
use super::record::{Record, RecordWriter};
use super::terms::{Posting, TermId, Terms, Vocabulary};
use crate::definition::{Definition, FieldKind};
use crate::settings::SearchSettings;
use crate::text::tokenize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Occurrence {
    term: TermId,
    position: u32,
    frequency: u32,
    /// That of its text field. A tag has none.
    bit: Option<u8>,
}

pub(super) struct Analysis {
    pub(super) record: Record,
    /// The sum of its tokens' weights.
    pub(super) length: u32,
    /// That of its most frequent term.
    pub(super) max_frequency: u32,
    pub(super) occurrences: usize,
}

/// Adds a document's postings to the dictionary.
pub(super) fn post(
    terms: &mut Terms,
    (id, key): (DocumentId, &[u8]),
    extract: &Extract,
    definition: &Definition,
    settings: &SearchSettings,
) -> Analysis {
    let (mut occurrences, length) = gather(terms, extract, definition, settings);
    occurrences.sort_unstable();
    let (mut writer, mut max_frequency) = (RecordWriter::default(), 0);
    for same in occurrences.chunk_by(|one, next| one.term == next.term) {
        let (mut frequency, mut fields) = (0u32, 0);
        for (occurrence, bit) in same.iter().filter_map(|it| Some((it, it.bit?))) {
            frequency = frequency.saturating_add(occurrence.frequency);
            fields |= 1 << bit;
        }
        max_frequency = max_frequency.max(frequency);
        let frequency = if definition.frequencies {
            frequency.max(1)
        } else {
            1
        };
        let positions = same.iter().filter(|_| definition.offsets);
        writer.add(
            same[0].term,
            (frequency, fields),
            positions.map(|it| it.position),
        );
        terms.add_posting(same[0].term, Posting::new(id, frequency, fields));
    }
    Analysis {
        record: writer.finish(key),
        length,
        max_frequency,
        occurrences: occurrences.len(),
    }
}

/// Also gives the document's length.
fn gather(
    terms: &mut Terms,
    extract: &Extract,
    definition: &Definition,
    settings: &SearchSettings,
) -> (Vec<Occurrence>, u32) {
    let (mut occurrences, mut length, mut position) = (Vec::new(), 0u32, 0u32);
    let mut add = |term: &[u8], position, frequency, bit| {
        occurrences.push(Occurrence {
            term: terms.find_or_add(term),
            position,
            frequency,
            bit,
        })
    };
    for (number, (field, values)) in definition.fields.iter().zip(&extract.fields).enumerate() {
        match (&field.kind, values) {
            _ if !field.indexed => {}
            (_, Values::Missing) if field.index_missing => {
                add(&Vocabulary::missing(number), 0, 1, None)
            }
            (FieldKind::Tag(rules), Values::Texts(texts)) => {
                for text in texts {
                    rules.split(text, field.index_empty, |tag| {
                        add(&Vocabulary::Tags(number).term(tag), 0, 1, None)
                    });
                }
            }
            (FieldKind::Text(rules), Values::Texts(texts)) => {
                let (frequency, bit) = (rules.frequency(), rules.bit);
                let mut add_token = |word: &[u8], position| {
                    length = length.saturating_add(frequency);
                    add(&Vocabulary::Words.term(word), position, frequency, bit);
                    if rules.stemmed
                        && let Some(stem) =
                            (extract.language).indexed_stem(word, settings.min_stem_len)
                    {
                        add(
                            &Vocabulary::Stems.term(&stem),
                            position,
                            rules.stem_frequency(),
                            bit,
                        );
                    }
                    for group in definition.synonyms.groups_of(word) {
                        add(
                            &Vocabulary::SynonymGroups.term(group),
                            position,
                            frequency,
                            bit,
                        );
                    }
                };
                for (at, text) in texts.iter().enumerate() {
                    if at > 0 {
                        position =
                            position.saturating_add(settings.multi_text_slop.saturating_sub(1));
                    }
                    if text.is_empty() && field.index_empty {
                        position = position.saturating_add(1);
                        add_token(b"", position);
                    }
                    tokenize(text, &definition.stop_words, |token| {
                        position = position.saturating_add(1);
                        add_token(token.term, position);
                    });
                }
            }
            _ => {}
        }
    }
    (occurrences, length)
}
