//! What FT.CREATE, FT.ALTER, FT.SYNUPDATE and FT.ALIASADD say about an index.

mod create;
mod field;
mod info;
mod rdb;
mod requests;
mod synonyms;
#[cfg(test)]
pub(crate) mod tests;
mod vamana;
mod vector;

use std::collections::BTreeSet;

pub use field::{Field, FieldKind, FieldMask, TextField};
pub use info::{Failures, FieldStatistics, Statistics};
pub use rdb::{Loaded, RDB_VERSION, RdbField, load, save};
pub use synonyms::{MAX_GROUPS_PER_SYNONYM, MAX_SYNONYMS, Synonyms};
pub use vamana::Vamana;
pub use vector::{Element, Hnsw, MAX_DIMENSION, MAX_M, Metric, VectorField};

use crate::Result;
use crate::text::{Language, StopWords};

pub const MAX_FIELDS: usize = 1024;
/// The most TEXT fields that are indexed: one for each bit of a [`FieldMask`].
pub const MAX_TEXT_FIELDS: usize = FieldMask::BITS as usize;
pub const MAX_PREFIXES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyType {
    #[default]
    Hash,
    Json,
}

impl KeyType {
    const NAMES: [(&str, Self); 2] = [("HASH", Self::Hash), ("JSON", Self::Json)];

    pub fn name(self) -> &'static str {
        crate::words::name_in(&Self::NAMES, &self)
    }
}

/// What a JSON path can select.
#[derive(Clone, Copy, Debug)]
pub struct PathShape {
    /// At most one value.
    pub single: bool,
    /// Values whose order is defined, as it is not for `..`, a wildcard or a filter.
    pub ordered: bool,
}

/// Checks the parts of a definition that are in other languages.
pub trait Checks {
    /// `None` if the path is not valid.
    fn json_path(&self, path: &[u8]) -> Option<PathShape>;
    fn filter(&self, expression: &[u8]) -> Result;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: Vec<u8>,
    pub key_type: KeyType,
    /// One empty prefix if none was given.
    pub prefixes: Vec<Vec<u8>>,
    pub filter: Option<Vec<u8>>,
    pub language: Language,
    pub language_field: Option<Vec<u8>>,
    pub score: f64,
    pub score_field: Option<Vec<u8>>,
    pub payload_field: Option<Vec<u8>>,
    /// Not NOOFFSETS: the positions of terms are kept.
    pub offsets: bool,
    /// Neither NOHL nor NOOFFSETS.
    pub highlighting: bool,
    /// Not NOFIELDS: a term remembers which fields hold it.
    pub field_masks: bool,
    /// Not NOFREQS, with which every term counts as occurring once.
    pub frequencies: bool,
    /// MAXTEXTFIELDS, or more than 32 TEXT fields from the start.
    pub wide: bool,
    pub skip_initial_scan: bool,
    /// How long a TEMPORARY index may go unused.
    pub temporary_ms: Option<u64>,
    pub index_all: bool,
    pub stop_words: StopWords,
    pub synonyms: Synonyms,
    pub aliases: Vec<Vec<u8>>,
    /// A field's number is its place here, and never changes.
    pub fields: Vec<Field>,
}

impl Definition {
    fn new(name: &[u8]) -> Self {
        Self {
            name: name.to_vec(),
            key_type: KeyType::Hash,
            prefixes: Vec::new(),
            filter: None,
            language: Language::default(),
            language_field: None,
            score: 1.0,
            score_field: None,
            payload_field: None,
            offsets: true,
            highlighting: true,
            field_masks: true,
            frequencies: true,
            wide: false,
            skip_initial_scan: false,
            temporary_ms: None,
            index_all: false,
            stop_words: StopWords::default(),
            synonyms: Synonyms::default(),
            aliases: Vec::new(),
            fields: Vec::new(),
        }
    }

    /// The number of the field that queries know by this name, and the field.
    pub fn field(&self, name: &[u8]) -> Option<(usize, &Field)> {
        self.fields
            .iter()
            .enumerate()
            .find(|(_, field)| field.name == name)
    }

    /// The indexed TEXT fields that pass a test.
    pub fn text_fields(&self, test: impl Fn(&Field) -> bool) -> FieldMask {
        let passing = self.fields.iter().filter(|field| test(field));
        passing.fold(0, |mask, field| mask | field.mask())
    }

    /// The features in it that Tessera lacks, once for each use. A client may not ask for them. An index that
    /// comes from Redis keeps them, and only the queries that need them are refused.
    pub fn lacks(&self) -> impl Iterator<Item = &'static str> {
        (self.language.lack().into_iter()).chain(self.fields.iter().filter_map(Field::lack))
    }

    /// What the log says of an index that [`Self::lacks`] something.
    pub fn warning(&self) -> Option<String> {
        let features = Vec::from_iter(BTreeSet::from_iter(self.lacks())).join(" and ");
        (!features.is_empty()).then(|| {
            format!(
                "The search index \"{}\" uses {features}, which Tessera lacks. It is kept, and the queries that need that are refused",
                self.name.escape_ascii()
            )
        })
    }

    /// Whether some TEXT or TAG field lacks INDEXEMPTY.
    pub(crate) fn skips_empty_values(&self) -> bool {
        let has_words =
            |field: &&Field| matches!(field.kind, FieldKind::Text(_) | FieldKind::Tag(_));
        self.fields
            .iter()
            .filter(has_words)
            .any(|field| !field.index_empty)
    }

    /// The options of FT.CREATE that FT.INFO lists.
    fn options(&self) -> impl Iterator<Item = &'static str> {
        those_set([
            (!self.frequencies, "NOFREQS"),
            (!self.field_masks, "NOFIELDS"),
            (!self.offsets, "NOOFFSETS"),
            (!self.highlighting, "NOHL"),
            (self.wide, "MAXTEXTFIELDS"),
        ])
    }
}

fn those_set<T>(flags: impl IntoIterator<Item = (bool, T)>) -> impl Iterator<Item = T> {
    flags
        .into_iter()
        .filter_map(|(set, flag)| set.then_some(flag))
}
