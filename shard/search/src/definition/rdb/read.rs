//! Reads definitions in any layout since RediSearch 2.0.

use super::{RDB_VERSION, RdbField, algorithm, field, index, since};
use crate::definition::{
    Definition, Element, Field, FieldKind, Hnsw, KeyType, Metric, TextField, Vamana, VectorField,
};
use crate::text::{Language, StopWords, TagRules};
use crate::words::choose;
use crate::{Error, Result};

/// What could be read of a record.
#[derive(Debug, Default, PartialEq)]
pub struct Loaded {
    pub definitions: Vec<Definition>,
    /// Which indexes are left out, and why.
    pub losses: Vec<(String, Error)>,
}

/// Reads what [`super::save`] or RediSearch 2.0 to 8.8 wrote. An index that passes a limit is left out. One that
/// cannot be read takes all later ones along, since nothing tells where they begin.
/// Paths and filters are not checked, nor whether names and aliases clash.
pub fn load(version: u32, fields: &[RdbField]) -> Loaded {
    let mut reader = Reader {
        version,
        fields: fields.iter(),
        name: None,
        excess: Ok(()),
    };
    let mut loaded = Loaded::default();
    if let Err(error) = reader.definitions(&mut loaded) {
        let which = match reader.name {
            Some(name) => format!(
                "the search index \"{}\" and any later ones",
                name.escape_ascii()
            ),
            None if loaded == Loaded::default() => "all search indexes".into(),
            None => "any further search indexes".into(),
        };
        loaded.losses.push((which, error));
    }
    loaded
}

fn damaged() -> Error {
    "the definition is damaged, or has something unknown".into()
}

struct Reader<'a> {
    version: u32,
    fields: std::slice::Iter<'a, RdbField>,
    /// Of the index that is being read: its name, and the first limit that it passes.
    name: Option<Vec<u8>>,
    excess: Result,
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

    fn note(&mut self, check: Result) {
        if self.excess.is_ok() {
            self.excess = check;
        }
    }

    fn definitions(&mut self, loaded: &mut Loaded) -> Result {
        if !(since::DEFINITIONS..=RDB_VERSION).contains(&self.version) {
            return Err(format!("version {} of their layout is unknown", self.version).into());
        }
        for _ in 0..self.number()? {
            let name = self.text()?;
            self.name = Some(name.clone());
            let definition = self.definition(&name)?;
            self.name = None;
            match std::mem::replace(&mut self.excess, Ok(())) {
                Ok(()) => loaded.definitions.push(definition),
                Err(error) => {
                    let which = format!("the search index \"{}\"", name.escape_ascii());
                    loaded.losses.push((which, error));
                }
            }
        }
        self.fields.next().map_or(Ok(()), |_| Err(damaged()))
    }

    fn definition(&mut self, name: &[u8]) -> Result<Definition> {
        let mut definition = Definition::new(name);
        let flags = self.number()?;
        let has = |flag| flags & flag != 0;
        definition.offsets = has(index::OFFSETS);
        definition.field_masks = has(index::FIELD_MASKS);
        definition.frequencies = has(index::FREQUENCIES);
        definition.highlighting = has(index::HIGHLIGHTING) && definition.offsets;
        definition.wide = has(index::WIDE) && definition.field_masks;
        definition.skip_initial_scan = has(index::SKIP_INITIAL_SCAN);
        for field in self.list(Self::field)? {
            let room = definition.check_room_for(&field.name);
            self.note(room.and_then(|()| definition.add_field(field)));
        }

        definition.key_type = choose(&KeyType::NAMES, &self.text()?).ok_or_else(damaged)?;
        definition.prefixes = self.list(Self::text)?;
        definition.filter = self.optional()?;
        definition.language_field = self.optional()?;
        definition.score_field = self.optional()?;
        definition.payload_field = self.optional()?;
        definition.score = self.double()?;
        definition.language = Language::numbered(self.number()?).ok_or_else(damaged)?;
        definition.index_all = self.number_if(self.version >= since::INDEX_ALL)? != 0;
        if has(index::STOP_WORDS) {
            definition.stop_words = StopWords::new(self.list(Self::bytes)?);
        }
        if has(index::SYNONYMS) {
            for (term, groups) in
                self.list(|reader| Ok((reader.text()?, reader.list(Self::text)?)))?
            {
                let mut groups = groups.iter();
                self.note(groups.try_for_each(|group| definition.synonyms.add(group, [&term[..]])));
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
            field::TEXT => {
                let (_bit, weight) = (self.number()?, self.double()?);
                FieldKind::Text(TextField {
                    bit: None,
                    weight,
                    stemmed: !has(field::NOSTEM),
                    phonetic: has(field::PHONETIC),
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
        let (kind, threshold) = match self.number()? {
            algorithm::FLAT => (algorithm::FLAT, 0),
            algorithm::HNSW if version < since::TIERED => (algorithm::HNSW, 0),
            algorithm::TIERED => (self.number()?, self.number()?),
            _ => return Err(damaged()),
        };
        let mut vector = VectorField {
            element: self.numbered(&Element::NAMES)?,
            dimension: self.positive()?,
            metric: self.numbered(&Metric::NAMES)?,
            multi: self.number_if(version >= since::MULTI_VECTORS)? != 0,
            hnsw: None,
            vamana: None,
        };
        let _capacity = self.number_if(version < since::EPSILON)?;
        let _block_size = self.number_if(version < since::EPSILON && kind == algorithm::FLAT)?;
        match kind {
            algorithm::FLAT => {}
            algorithm::HNSW => {
                vector.hnsw = Some(Hnsw {
                    m: self.positive()?,
                    ef_construction: self.positive()?,
                    ef_runtime: self.positive()?,
                    epsilon: self.epsilon()?,
                })
            }
            algorithm::SVS => self.vamana(&mut vector, threshold as usize)?,
            _ => return Err(damaged()),
        }
        self.note(vector.check_limits());
        Ok(vector)
    }

    fn epsilon(&mut self) -> Result<Option<f64>> {
        let epsilon = (self.version >= since::EPSILON).then(|| self.double());
        Ok(epsilon.transpose()?.filter(|epsilon| *epsilon > 0.0))
    }

    fn vamana(&mut self, vector: &mut VectorField, training_threshold: usize) -> Result {
        let (compression, degree, ef_construction) =
            (self.number()?, self.positive()?, self.positive()?);
        let vamana = Vamana {
            degree,
            compression,
            training_threshold,
            reduced_dimension: self.number()? as usize,
        };
        let hnsw = Hnsw {
            ef_construction,
            ef_runtime: match self.number()? {
                0 => Hnsw::DEFAULT.ef_runtime,
                window => window as usize,
            },
            epsilon: self.epsilon()?,
            ..Hnsw::DEFAULT
        };
        vamana.apply_to(vector, hnsw);
        vamana
            .has_known_compression()
            .then_some(())
            .ok_or_else(damaged)
    }
}
