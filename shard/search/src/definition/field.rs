//! One field of a schema.

use super::{KeyType, VectorField};
use crate::Result;
use crate::text::TagRules;
use crate::words::{Code, OfOption, Words};

/// A set of an index's TEXT fields.
pub type FieldMask = u128;

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// What queries call it.
    pub name: Vec<u8>,
    /// The field of a hash, or the JSON path, that it reads.
    pub path: Vec<u8>,
    pub kind: FieldKind,
    pub sortable: bool,
    /// UNF: it sorts by its value as written. Numbers, case-sensitive tags and JSON always do.
    pub unnormalized: bool,
    /// Not NOINDEX.
    pub indexed: bool,
    pub index_missing: bool,
    pub index_empty: bool,
    pub suffix_trie: bool,
    /// Its path gives values in no defined order, so queries may not ask for a slop or an order.
    pub undefined_order: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FieldKind {
    Text(TextField),
    Tag(TagRules),
    Numeric,
    Geo,
    Vector(VectorField),
    /// Only an index from Redis has one. It is shown and saved again, but not indexed, and a query on it is
    /// refused.
    GeoShape {
        spherical: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TextField {
    /// Its bit in a [`FieldMask`], unless it is NOINDEX.
    pub bit: Option<u8>,
    pub weight: f64,
    /// Not NOSTEM.
    pub stemmed: bool,
    /// Only in an index from Redis. A query that would match its words by their sound is refused.
    pub phonetic: bool,
}

impl TextField {
    /// What one occurrence adds to the frequency of a token and of its synonym groups, and to the length of
    /// the document.
    pub fn frequency(&self) -> u32 {
        (self.weight as f32 as u32).max(1)
    }

    /// What one occurrence adds to the frequency of a token's stem.
    pub fn stem_frequency(&self) -> u32 {
        ((f64::from(self.weight as f32) * 0.2) as f32 as u32).max(1)
    }
}

impl FieldKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Text(_) => "TEXT",
            Self::Tag(_) => "TAG",
            Self::Numeric => "NUMERIC",
            Self::Geo => "GEO",
            Self::Vector(_) => "VECTOR",
            Self::GeoShape { .. } => "GEOSHAPE",
        }
    }
}

impl Field {
    /// Empty unless it is an indexed TEXT field.
    pub fn mask(&self) -> FieldMask {
        match self.kind {
            FieldKind::Text(TextField { bit: Some(bit), .. }) => 1 << bit,
            _ => 0,
        }
    }

    pub(crate) fn is_shape(&self) -> bool {
        matches!(self.kind, FieldKind::GeoShape { .. })
    }

    pub(crate) fn is_phonetic(&self) -> bool {
        matches!(self.kind, FieldKind::Text(text) if text.phonetic)
    }

    pub(super) fn lack(&self) -> Option<&'static str> {
        (self.is_shape().then_some("GEOSHAPE")).or(self.is_phonetic().then_some("PHONETIC"))
    }

    pub(crate) fn is_nostem(&self) -> bool {
        matches!(self.kind, FieldKind::Text(text) if !text.stemmed)
    }

    pub(crate) fn is_case_sensitive(&self) -> bool {
        matches!(self.kind, FieldKind::Tag(rules) if rules.case_sensitive)
    }

    /// Reads a type and its options. What depends on the other fields or on the path is left unset.
    pub(super) fn read(
        name: &[u8],
        path: &[u8],
        key_type: KeyType,
        words: &mut Words,
    ) -> Result<Self> {
        let kind = match words.one_of(&["TEXT", "TAG", "NUMERIC", "GEO", "VECTOR", "GEOSHAPE"]) {
            Some("TEXT") => FieldKind::Text(TextField {
                bit: None,
                weight: 1.0,
                stemmed: true,
                phonetic: false,
            }),
            Some("TAG") => FieldKind::Tag(TagRules {
                separator: (key_type == KeyType::Hash).then_some(b','),
                case_sensitive: false,
            }),
            Some("NUMERIC") => FieldKind::Numeric,
            Some("GEO") => FieldKind::Geo,
            Some("VECTOR") => FieldKind::Vector(VectorField::read(words)?),
            Some(_) => FieldKind::GeoShape {
                spherical: words.one_of(&["FLAT", "SPHERICAL"]) != Some("FLAT"),
            },
            None if words.is_empty() => {
                return Err(Code::ParseArgs.around("Field `", name, "` does not have a type"));
            }
            None => {
                return Err(Code::ParseArgs.around("Invalid field type for field `", name, "`"));
            }
        };
        let mut field = Self {
            name: name.to_vec(),
            path: path.to_vec(),
            kind,
            sortable: false,
            unnormalized: false,
            indexed: true,
            index_missing: false,
            index_empty: false,
            suffix_trie: false,
            undefined_order: false,
        };
        match field.kind {
            FieldKind::Text(_) | FieldKind::Tag(_) => while field.read_word_option(words)? {},
            _ => field.index_missing = words.keyword("INDEXMISSING"),
        }
        while !matches!(field.kind, FieldKind::Vector(_)) {
            if words.keyword("SORTABLE") {
                field.sortable = true;
                field.unnormalized |= words.keyword("UNF")
                    || field.kind == FieldKind::Numeric
                    || field.is_case_sensitive()
                    || key_type == KeyType::Json;
            } else if words.keyword("NOINDEX") {
                field.indexed = false;
            } else {
                break;
            }
        }
        if field.index_missing && !field.indexed {
            let both = "'Field cannot be defined with both `NOINDEX` and `INDEXMISSING` `";
            return Err(Code::ParseArgs.around(both, name, "` '"));
        }
        Ok(field)
    }

    /// Reads one option of a TEXT or TAG field, if one is next.
    fn read_word_option(&mut self, words: &mut Words) -> Result<bool> {
        match &mut self.kind {
            FieldKind::Text(text) if words.keyword("NOSTEM") => text.stemmed = false,
            FieldKind::Text(text) if words.keyword("WEIGHT") => {
                text.weight = words.double().of("weight")?
            }
            // RediSearch's matchers differ only in name.
            FieldKind::Text(text) if words.keyword("PHONETIC") => {
                text.phonetic = words.word().map(|_| true).of("PHONETIC")?
            }
            FieldKind::Tag(rules) if words.keyword("CASESENSITIVE") => rules.case_sensitive = true,
            FieldKind::Tag(rules) if words.keyword("SEPARATOR") => match words.next() {
                Some(&[separator @ 1..=255]) => rules.separator = Some(separator),
                Some(other) => {
                    return Err(Code::ParseArgs.around(
                        "Tag separator must be a single character. Got `",
                        other,
                        "`",
                    ));
                }
                None => return Err(Code::ParseArgs.error("SEPARATOR requires an argument")),
            },
            _ if words.keyword("WITHSUFFIXTRIE") => self.suffix_trie = true,
            _ if words.keyword("INDEXEMPTY") => self.index_empty = true,
            _ if words.keyword("INDEXMISSING") => self.index_missing = true,
            _ => return Ok(false),
        }
        Ok(true)
    }
}
