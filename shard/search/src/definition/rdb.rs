//! Definitions as the fields of RediSearch's auxiliary record in a snapshot.

use super::{
    Definition, Element, Field, FieldKind, Hnsw, KeyType, Metric, TextField, VectorField, those_set,
};
use crate::text::{Language, StopWords, TagRules};
use crate::words::{choose, unsupported};
use crate::{Error, Result};

/// The version of the module type `ft_index0` that is written.
pub const RDB_VERSION: u32 = 26;

/// The versions in which parts of the layout first appear.
mod since {
    pub(super) const DEFINITIONS: u32 = 17;
    pub(super) const PATHS: u32 = 18;
    pub(super) const VECTOR_SIZE: u32 = 20;
    pub(super) const MULTI_VECTORS: u32 = 21;
    pub(super) const TIERED: u32 = 22;
    pub(super) const SPHERES: u32 = 23;
    pub(super) const INDEX_ALL: u32 = 24;
    pub(super) const EPSILON: u32 = 25;
}

mod index {
    pub(super) const OFFSETS: u64 = 0x1;
    pub(super) const FIELD_MASKS: u64 = 0x2;
    pub(super) const STOP_WORDS: u64 = 0x8;
    pub(super) const FREQUENCIES: u64 = 0x10;
    pub(super) const HIGHLIGHTING: u64 = 0x40;
    pub(super) const WIDE: u64 = 0x80;
    pub(super) const SYNONYMS: u64 = 0x100;
    pub(super) const TEMPORARY: u64 = 0x200;
    pub(super) const SKIP_INITIAL_SCAN: u64 = 0x1000;
    pub(super) const RENAMED_FIELD: u64 = 0x4000;
    pub(super) const VECTORS: u64 = 0x8000;
    pub(super) const SUFFIX_TRIE: u64 = 0x1_0000;
    pub(super) const UNDEFINED_ORDER: u64 = 0x2_0000;
    pub(super) const SHAPES: u64 = 0x4_0000;
    pub(super) const SKIPS_EMPTY: u64 = 0x8_0000;
}

mod field {
    pub(super) const TEXT: u64 = 1;
    pub(super) const NUMERIC: u64 = 2;
    pub(super) const GEO: u64 = 4;
    pub(super) const TAG: u64 = 8;
    pub(super) const VECTOR: u64 = 16;
    pub(super) const GEOSHAPE: u64 = 32;

    pub(super) const SORTABLE: u64 = 0x1;
    pub(super) const NOSTEM: u64 = 0x2;
    pub(super) const NOINDEX: u64 = 0x4;
    pub(super) const PHONETIC: u64 = 0x8;
    pub(super) const UNF: u64 = 0x20;
    pub(super) const SUFFIX_TRIE: u64 = 0x40;
    pub(super) const UNDEFINED_ORDER: u64 = 0x80;
    pub(super) const INDEX_EMPTY: u64 = 0x100;
    pub(super) const INDEX_MISSING: u64 = 0x200;

    /// Every TAG field has these flags. The lowest bit is CASESENSITIVE.
    pub(super) const TAG_FLAGS: u64 = 0x6;
}

mod algorithm {
    pub(super) const FLAT: u64 = 0;
    pub(super) const HNSW: u64 = 1;
    pub(super) const TIERED: u64 = 2;
    pub(super) const SVS: u64 = 3;
}

/// One value that a module saves.
#[derive(Clone, Debug, PartialEq)]
pub enum RdbField {
    Unsigned(u64),
    Signed(i64),
    Double(f64),
    Float(f32),
    String(Vec<u8>),
}

/// The fields that lie between the record's "when" and its closing 0: the count, and each index.
pub fn save<'a>(definitions: impl ExactSizeIterator<Item = &'a Definition>) -> Vec<RdbField> {
    let mut writer = Writer(Vec::new());
    writer.list(definitions, Writer::definition);
    writer.0
}

/// Reads what [`save`] or RediSearch 2.0 to 8.8 wrote. PHONETIC, SVS-VAMANA and a language that Tessera
/// lacks are errors that name them.
/// Paths and filters are not checked, nor whether names and aliases clash.
pub fn load(version: u32, fields: &[RdbField]) -> Result<Vec<Definition>> {
    if !(since::DEFINITIONS..=RDB_VERSION).contains(&version) {
        return Err(unsupported(&format!(
            "Version {version} of search index definitions"
        )));
    }
    let mut reader = Reader {
        version,
        fields: fields.iter(),
    };
    let definitions = reader.list(Reader::definition)?;
    if reader.fields.next().is_some() {
        Err(damaged())
    } else {
        Ok(definitions)
    }
}

fn damaged() -> Error {
    "The definition of a search index is damaged".into()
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
        match vector.hnsw {
            Some(_) => self.numbers([algorithm::TIERED, algorithm::HNSW, 0]),
            None => self.numbers([algorithm::FLAT]),
        }
        self.numbers([
            vector.element as u64,
            vector.dimension as u64,
            vector.metric as u64,
            vector.multi.into(),
        ]);
        if let Some(hnsw) = vector.hnsw {
            self.numbers(
                [hnsw.m, hnsw.ef_construction, hnsw.ef_runtime].map(|number| number as u64),
            );
            self.0.push(RdbField::Double(hnsw.epsilon.unwrap_or(0.0)));
        }
    }
}

struct Reader<'a> {
    version: u32,
    fields: std::slice::Iter<'a, RdbField>,
}

impl<'a> Reader<'a> {
    fn number(&mut self) -> Result<u64> {
        match self.fields.next() {
            Some(RdbField::Unsigned(number)) => Ok(*number),
            Some(RdbField::Signed(number)) => Ok(*number as u64),
            _ => Err(damaged()),
        }
    }

    /// A number that only some layouts have, or else 0.
    fn number_if(&mut self, present: bool) -> Result<u64> {
        if present { self.number() } else { Ok(0) }
    }

    fn positive(&mut self) -> Result<usize> {
        match self.number()? as i64 {
            number @ 1.. => Ok(number as usize),
            _ => Err(damaged()),
        }
    }

    fn numbered<T: Copy>(&mut self, table: &[(&str, T)]) -> Result<T> {
        Ok(table.get(self.number()? as usize).ok_or_else(damaged)?.1)
    }

    fn double(&mut self) -> Result<f64> {
        match self.fields.next() {
            Some(RdbField::Double(value)) if !value.is_nan() => Ok(*value),
            _ => Err(damaged()),
        }
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        match self.fields.next() {
            Some(RdbField::String(bytes)) => Ok(bytes),
            _ => Err(damaged()),
        }
    }

    fn text(&mut self) -> Result<Vec<u8>> {
        Ok(self
            .bytes()?
            .strip_suffix(b"\0")
            .ok_or_else(damaged)?
            .to_vec())
    }

    fn optional(&mut self) -> Result<Option<Vec<u8>>> {
        (self.number()? != 0).then(|| self.text()).transpose()
    }

    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.number()? {
            items.push(read(self)?);
        }
        Ok(items)
    }

    fn definition(&mut self) -> Result<Definition> {
        let mut definition = Definition::new(&self.text()?);
        let flags = self.number()?;
        let has = |flag| flags & flag != 0;
        definition.offsets = has(index::OFFSETS);
        definition.field_masks = has(index::FIELD_MASKS);
        definition.frequencies = has(index::FREQUENCIES);
        definition.highlighting = has(index::HIGHLIGHTING) && definition.offsets;
        definition.wide = has(index::WIDE) && definition.field_masks;
        definition.skip_initial_scan = has(index::SKIP_INITIAL_SCAN);
        for field in self.list(Self::field)? {
            definition.check_room_for(&field.name)?;
            definition.add_field(field)?;
        }

        definition.key_type = choose(&KeyType::NAMES, &self.text()?).ok_or_else(damaged)?;
        definition.prefixes = self.list(Self::text)?;
        definition.filter = self.optional()?;
        definition.language_field = self.optional()?;
        definition.score_field = self.optional()?;
        definition.payload_field = self.optional()?;
        definition.score = self.double()?;
        definition.language = Language::numbered(self.number()?)?.ok_or_else(damaged)?;
        definition.index_all = self.number_if(self.version >= since::INDEX_ALL)? != 0;
        if has(index::STOP_WORDS) {
            definition.stop_words = StopWords::new(self.list(Self::bytes)?);
        }
        if has(index::SYNONYMS) {
            for (term, groups) in
                self.list(|reader| Ok((reader.text()?, reader.list(Self::text)?)))?
            {
                groups
                    .iter()
                    .try_for_each(|group| definition.synonyms.add(group, [&term[..]]))?;
            }
        }
        let timeout = self.number()? as i64;
        definition.temporary_ms = has(index::TEMPORARY).then_some(timeout.max(0) as u64);
        definition.aliases = self.list(Self::text)?;
        if definition.fields.is_empty()
            || definition.prefixes.is_empty()
            || !(0.0..=1.0).contains(&definition.score)
        {
            return Err(damaged());
        }
        if definition.fields.iter().all(Field::is_shape) {
            return Err(unsupported("An index of GEOSHAPE fields alone"));
        }
        Ok(definition)
    }

    fn field(&mut self) -> Result<Field> {
        let name = self.text()?;
        let path = if self.version >= since::PATHS {
            self.optional()?
        } else {
            None
        };
        let (kind, options, _sortable_slot) = (self.number()?, self.number()?, self.number()?);
        let has = |option| options & option != 0;
        let kind = match kind {
            field::TEXT if has(field::PHONETIC) => return Err(unsupported("PHONETIC")),
            field::TEXT => {
                let (_bit, weight) = (self.number()?, self.double()?);
                FieldKind::Text(TextField {
                    bit: None,
                    weight,
                    stemmed: !has(field::NOSTEM),
                })
            }
            field::TAG => match (self.number()?, self.bytes()?) {
                (flags, &[separator]) => FieldKind::Tag(TagRules {
                    separator: (separator != 0).then_some(separator),
                    case_sensitive: flags & 1 != 0,
                }),
                _ => return Err(damaged()),
            },
            field::NUMERIC => FieldKind::Numeric,
            field::GEO => FieldKind::Geo,
            field::VECTOR => FieldKind::Vector(self.vector()?),
            field::GEOSHAPE => FieldKind::GeoShape {
                spherical: self.number_if(self.version >= since::SPHERES)? != 0,
            },
            _ => return Err(damaged()),
        };
        let has_words = matches!(kind, FieldKind::Text(_) | FieldKind::Tag(_));
        let is_vector = matches!(kind, FieldKind::Vector(_));
        let sortable = has(field::SORTABLE) && !is_vector;
        let indexed = !has(field::NOINDEX) || is_vector;
        Ok(Field {
            path: path.unwrap_or_else(|| name.clone()),
            name,
            kind,
            sortable,
            unnormalized: has(field::UNF) && sortable,
            indexed,
            index_missing: has(field::INDEX_MISSING) && indexed,
            index_empty: has(field::INDEX_EMPTY) && has_words,
            suffix_trie: has(field::SUFFIX_TRIE) && has_words,
            undefined_order: has(field::UNDEFINED_ORDER),
        })
    }

    fn vector(&mut self) -> Result<VectorField> {
        let version = self.version;
        let _size = self.number_if(version >= since::VECTOR_SIZE)?;
        let is_hnsw = match self.number()? {
            algorithm::FLAT => false,
            algorithm::HNSW if version < since::TIERED => true,
            algorithm::TIERED => match (self.number()?, self.number()?) {
                (algorithm::HNSW, _threshold) => true,
                (algorithm::SVS, _) => return Err(unsupported("SVS-VAMANA")),
                _ => return Err(damaged()),
            },
            _ => return Err(damaged()),
        };
        let mut vector = VectorField {
            element: self.numbered(&Element::NAMES)?,
            dimension: self.positive()?,
            metric: self.numbered(&Metric::NAMES)?,
            multi: self.number_if(version >= since::MULTI_VECTORS)? != 0,
            hnsw: None,
        };
        let _capacity = self.number_if(version < since::EPSILON)?;
        let _block_size = self.number_if(version < since::EPSILON && !is_hnsw)?;
        if is_hnsw {
            vector.hnsw = Some(Hnsw {
                m: self.positive()?,
                ef_construction: self.positive()?,
                ef_runtime: self.positive()?,
                epsilon: (version >= since::EPSILON)
                    .then(|| self.double())
                    .transpose()?
                    .filter(|epsilon| *epsilon > 0.0),
            });
        }
        vector.within_limits()
    }
}
