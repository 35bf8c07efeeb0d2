//! Writes definitions in the newest layout.

use super::{RdbField, algorithm, field, index};
use crate::definition::{Definition, Field, FieldKind, VectorField, those_set};

/// The fields that lie between the record's "when" and its closing 0: the count, and each index.
pub fn save<'a>(definitions: impl ExactSizeIterator<Item = &'a Definition>) -> Vec<RdbField> {
    let mut writer = Writer(Vec::new());
    writer.list(definitions, Writer::definition);
    writer.0
}

struct Writer(Vec<RdbField>);

impl Writer {
    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        self.0.extend(numbers.map(RdbField::Unsigned));
    }

    fn text(&mut self, text: impl AsRef<[u8]>) {
        self.0
            .push(RdbField::String([text.as_ref(), b"\0"].concat()));
    }

    fn optional(&mut self, text: Option<&Vec<u8>>) {
        self.list(text.into_iter(), Self::text);
    }

    fn list<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.numbers([items.len() as u64]);
        items.for_each(|item| write(self, item));
    }

    fn definition(&mut self, definition: &Definition) {
        let any = |test: fn(&Field) -> bool| definition.fields.iter().any(test);
        let flags = those_set([
            (definition.offsets, index::OFFSETS),
            (definition.field_masks, index::FIELD_MASKS),
            (definition.stop_words.custom().is_some(), index::STOP_WORDS),
            (definition.frequencies, index::FREQUENCIES),
            (definition.highlighting, index::HIGHLIGHTING),
            (definition.wide, index::WIDE),
            (!definition.synonyms.is_empty(), index::SYNONYMS),
            (definition.temporary_ms.is_some(), index::TEMPORARY),
            (any(Field::is_phonetic), index::PHONETIC),
            (definition.skip_initial_scan, index::SKIP_INITIAL_SCAN),
            (any(|field| field.name != field.path), index::RENAMED_FIELD),
            (
                any(|field| matches!(field.kind, FieldKind::Vector(_))),
                index::VECTORS,
            ),
            (
                any(|field| field.suffix_trie && field.mask() != 0),
                index::SUFFIX_TRIE,
            ),
            (any(|field| field.undefined_order), index::UNDEFINED_ORDER),
            (any(Field::is_shape), index::SHAPES),
            (definition.skips_empty_values(), index::SKIPS_EMPTY),
        ]);
        self.text(&definition.name);
        self.numbers([flags.sum()]);
        let mut slots = 0..;
        self.list(definition.fields.iter(), |writer, field| {
            writer.field(field, if field.sortable { slots.next() } else { None });
        });

        self.text(definition.key_type.name());
        self.list(definition.prefixes.iter(), Self::text);
        self.optional(definition.filter.as_ref());
        self.optional(definition.language_field.as_ref());
        self.optional(definition.score_field.as_ref());
        self.optional(definition.payload_field.as_ref());
        self.0.push(RdbField::Double(definition.score));
        self.numbers([definition.language.number(), definition.index_all.into()]);
        if let Some(words) = definition.stop_words.custom() {
            self.list(words.iter(), |writer, word| {
                writer.0.push(RdbField::String(word.clone()))
            });
        }
        if !definition.synonyms.is_empty() {
            self.list(definition.synonyms.iter(), |writer, (term, groups)| {
                writer.text(term);
                writer.list(groups.iter(), Self::text);
            });
        }
        self.numbers([definition.temporary_ms.unwrap_or(-1000_i64 as u64)]);
        self.list(definition.aliases.iter(), Self::text);
    }

    fn field(&mut self, field: &Field, sortable_slot: Option<u64>) {
        self.text(&field.name);
        self.optional((field.path != field.name).then_some(&field.path));
        let kind = match field.kind {
            FieldKind::Text(_) => field::TEXT,
            FieldKind::Tag(_) => field::TAG,
            FieldKind::Numeric => field::NUMERIC,
            FieldKind::Geo => field::GEO,
            FieldKind::Vector(_) => field::VECTOR,
            FieldKind::GeoShape { .. } => field::GEOSHAPE,
        };
        let options = those_set([
            (field.sortable, field::SORTABLE),
            (field.is_nostem(), field::NOSTEM),
            (!field.indexed, field::NOINDEX),
            (field.is_phonetic(), field::PHONETIC),
            (field.unnormalized, field::UNF),
            (field.suffix_trie, field::SUFFIX_TRIE),
            (field.undefined_order, field::UNDEFINED_ORDER),
            (field.index_empty, field::INDEX_EMPTY),
            (field.index_missing, field::INDEX_MISSING),
        ]);
        self.numbers([kind, options.sum(), sortable_slot.unwrap_or(u64::MAX)]);
        match &field.kind {
            FieldKind::Text(text) => {
                self.numbers([text.bit.map_or(u16::MAX.into(), u64::from)]);
                self.0.push(RdbField::Double(text.weight));
            }
            FieldKind::Tag(rules) => {
                self.numbers([field::TAG_FLAGS | u64::from(rules.case_sensitive)]);
                self.0
                    .push(RdbField::String(vec![rules.separator.unwrap_or(0)]));
            }
            FieldKind::Vector(vector) => self.vector(vector),
            FieldKind::GeoShape { spherical } => self.numbers([(*spherical).into()]),
            FieldKind::Numeric | FieldKind::Geo => {}
        }
    }

    fn vector(&mut self, vector: &VectorField) {
        self.numbers([vector.bytes() as u64]);
        match (vector.vamana, vector.hnsw) {
            (Some(it), _) => self.numbers([
                algorithm::TIERED,
                algorithm::SVS,
                it.training_threshold as u64,
            ]),
            (None, Some(_)) => self.numbers([algorithm::TIERED, algorithm::HNSW, 0]),
            (None, None) => self.numbers([algorithm::FLAT]),
        }
        self.numbers([
            vector.element as u64,
            vector.dimension as u64,
            vector.metric as u64,
            vector.multi.into(),
        ]);
        if let Some(hnsw) = vector.hnsw {
            match vector.vamana {
                Some(it) => self.numbers([
                    it.compression,
                    it.degree as u64,
                    hnsw.ef_construction as u64,
                    it.reduced_dimension as u64,
                ]),
                None => self.numbers([hnsw.m as u64, hnsw.ef_construction as u64]),
            }
            self.numbers([hnsw.ef_runtime as u64]);
            self.0.push(RdbField::Double(hnsw.epsilon.unwrap_or(0.0)));
        }
    }
}
