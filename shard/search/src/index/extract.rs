//! Takes from a document the values that its index's schema names, and checks them.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;
use half::{bf16, f16};
use smallvec::{SmallVec, smallvec};

use super::schema::{Schema, Source};
use crate::content::{Content, Json, JsonForm};
use crate::definition::{Definition, Element, Field, FieldKind, VectorField};
use crate::text::{Language, Place, parse_number, tokenize};
use crate::words::Code;
use crate::{Error, Result};

/// A word is indexed again for each of its synonym groups, but so many times at most in a document.
const MAX_SYNONYM_OCCURRENCES: usize = 1 << 22;

pub(super) type Texts<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

/// What a document has for one field.
pub(super) enum Values<'a> {
    Missing,
    /// Of a TEXT or a TAG field, or the raw elements of vectors.
    Texts(Texts<'a>),
    /// Places are numbers too, of 52 bits.
    Numbers(SmallVec<[f64; 1]>),
}

pub(super) struct Extract<'a> {
    /// By field number.
    pub(super) fields: SmallVec<[Values<'a>; 8]>,
    /// The numbers of the SORTABLE fields whose values are in a JSON array, or are several matches.
    pub(super) lists: SmallVec<[usize; 2]>,
    pub(super) language: Language,
    pub(super) score: f32,
}

impl Hash for Values<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Missing => hasher.write_usize(usize::MAX),
            Self::Texts(texts) => texts.hash(hasher),
            Self::Numbers(numbers) => {
                hasher.write_usize(numbers.len());
                numbers.iter().for_each(|it| hasher.write_u64(it.to_bits()));
            }
        }
    }
}

impl<'a> Extract<'a> {
    /// An error comes with the number of its field.
    pub(super) fn of(
        schema: &Schema,
        content: &'a dyn Content,
    ) -> std::result::Result<Self, (usize, Error)> {
        let definition = &schema.definition;
        let (mut fields, mut lists) = (SmallVec::new(), SmallVec::new());
        for (field, source) in definition.fields.iter().zip(&schema.sources) {
            let (number, mut is_list) = (fields.len(), false);
            fields.push(
                values(field, source, content, &mut is_list).map_err(|error| (number, error))?,
            );
            lists.extend((is_list && field.sortable).then_some(number));
        }
        check_synonyms(definition, &fields)?;
        let special = |source: &Source| source.value(content, JsonForm::First);
        let language = special(&schema.language)
            .and_then(|name| Language::named(name.as_text()?).ok().flatten());
        let score = special(&schema.score).and_then(|score| score.to_number());
        Ok(Self {
            fields,
            lists,
            language: language.unwrap_or(definition.language),
            score: score.unwrap_or(definition.score) as f32,
        })
    }

    /// Two that are the same are indexed alike.
    pub(super) fn fingerprint(&self, schema: &Schema, hasher: &RandomState) -> u64 {
        let rest = (schema.revision, self.language.name(), self.score.to_bits());
        hasher.hash_one((&self.fields, &self.lists, rest))
    }
}

fn check_synonyms(
    definition: &Definition,
    fields: &[Values],
) -> std::result::Result<(), (usize, Error)> {
    let synonyms = &definition.synonyms;
    let texts = || {
        let fields = definition.fields.iter().zip(fields).enumerate();
        fields.flat_map(|(number, (field, values))| {
            let texts = match values {
                Values::Texts(texts) if field.mask() != 0 => &texts[..],
                _ => &[],
            };
            texts.iter().map(move |text| (number, text))
        })
    };
    let most_words = || {
        texts()
            .map(|(_, text)| text.len().div_ceil(2))
            .sum::<usize>()
    };
    if synonyms.is_empty() || most_words() * synonyms.most_groups() <= MAX_SYNONYM_OCCURRENCES {
        return Ok(());
    }
    let mut count = 0;
    for (number, text) in texts() {
        tokenize(text, &definition.stop_words, |token| {
            count += synonyms.groups_of(token.term).len()
        });
        if count > MAX_SYNONYM_OCCURRENCES {
            let text = format!(
                "The words of a document are limited to {MAX_SYNONYM_OCCURRENCES} synonym groups in all"
            );
            return Err((number, Code::LimitOver.error(text)));
        }
    }
    Ok(())
}

fn values<'a>(
    field: &Field,
    source: &Source,
    content: &'a dyn Content,
    is_list: &mut bool,
) -> Result<Values<'a>> {
    let text = match source {
        _ if matches!(field.kind, FieldKind::GeoShape { .. }) => None,
        Source::Field(name) | Source::Number(name) => content.field(name),
        Source::Path(path) => {
            let too_slow = || Code::Generic.error("The path of a field takes too much work");
            let selected = content.select(path).ok_or_else(too_slow)?;
            *is_list = matches!(selected[..], [Json::Array(_)] | [_, _, ..]);
            return json_values(field, selected);
        }
        Source::Nowhere => None,
    };
    Ok(match (text, &field.kind) {
        (None, _) => Values::Missing,
        (Some(text), FieldKind::Numeric) => Values::Numbers(smallvec![parse_number(&text)?]),
        (Some(text), FieldKind::Geo) => Values::Numbers(smallvec![Place::parse(&text)?.0 as f64]),
        (Some(text), FieldKind::Vector(vector)) if text.len() != vector.bytes() => {
            return Err(Code::VectorBlobSizeMismatch.error(format!(
                "Could not add vector with blob size {} (expected size {})",
                text.len(),
                vector.bytes()
            )));
        }
        (Some(text), _) => Values::Texts(smallvec![text]),
    })
}

fn json_values<'a>(field: &Field, mut selected: Vec<Json<'a>>) -> Result<Values<'a>> {
    let is_multi = matches!(&field.kind, FieldKind::Vector(vector) if vector.multi);
    let wrong_type =
        |why: &str| Err(Code::JsonTypeInvalid.error(format!("Invalid JSON type: {why}")));
    match (&mut selected[..], &field.kind) {
        ([], _) => return Ok(Values::Missing),
        ([Json::Bool(is_so)], FieldKind::Tag(_)) => {
            let tag: &[u8] = if *is_so { b"true" } else { b"false" };
            return Ok(Values::Texts(smallvec![tag.into()]));
        }
        ([Json::Bool(_)], _) => return wrong_type("Boolean type can be represent only TAG field"),
        ([Json::String(_)], FieldKind::Numeric | FieldKind::Vector(_)) => {
            return wrong_type("String type can represent only TEXT, TAG, GEO or GEOMETRY field");
        }
        ([Json::Number(_)], kind) if *kind != FieldKind::Numeric => {
            return wrong_type("Numeric type can represent only NUMERIC field");
        }
        ([Json::Other], _) => return wrong_type("Object type can represent only GEOMETRY fields"),
        ([_, _, ..], FieldKind::Vector(_)) if !is_multi => {
            return Err(Code::ValueBad.error("The path of a single vector selects several values"));
        }
        (_, FieldKind::Vector(_)) => {}
        ([Json::Array(elements)], _) => selected = std::mem::take(elements),
        _ => {}
    }
    let (mut texts, mut numbers) = (Texts::new(), SmallVec::new());
    for value in selected {
        match (value, &field.kind) {
            (Json::Null, _) => {}
            (Json::String(text), FieldKind::Text(_) | FieldKind::Tag(_)) => texts.push(text),
            (Json::Number(number), FieldKind::Numeric) => numbers.push(number),
            (Json::String(text), FieldKind::Geo) => numbers.push(Place::parse(&text)?.0 as f64),
            (Json::Array(elements), FieldKind::Vector(vector)) => {
                texts.push(raw_vector(vector, &elements)?.into())
            }
            (_, kind) => {
                return Err(Code::ValueBad.error(match kind {
                    FieldKind::Numeric => "NUMERIC fields can only contain numeric or nulls",
                    FieldKind::Vector(_) => "VECTOR fields can only contain arrays or nulls",
                    _ => "TEXT/TAG fields can only contain strings or nulls",
                }));
            }
        }
    }
    Ok(match field.kind {
        FieldKind::Numeric | FieldKind::Geo => Values::Numbers(numbers),
        _ => Values::Texts(texts),
    })
}

fn raw_vector(field: &VectorField, elements: &[Json]) -> Result<Vec<u8>> {
    if elements.len() != field.dimension {
        return Err(Code::VectorLenBad.error(format!(
            "Invalid vector length. Expected {}, got {}",
            field.dimension,
            elements.len()
        )));
    }
    let mut raw = Vec::with_capacity(field.bytes());
    for (at, element) in elements.iter().enumerate() {
        let is_whole = |number: f64| number.fract() == 0.0;
        match (element, field.element) {
            (&Json::Number(it), Element::Float32) => raw.extend((it as f32).to_le_bytes()),
            (&Json::Number(it), Element::Float64) => raw.extend(it.to_le_bytes()),
            (&Json::Number(it), Element::BFloat16) => raw.extend(bf16::from_f64(it).to_le_bytes()),
            (&Json::Number(it), Element::Float16) => raw.extend(f16::from_f64(it).to_le_bytes()),
            (&Json::Number(it), Element::Int8) if is_whole(it) => raw.push(it as i8 as u8),
            (&Json::Number(it), Element::Uint8) if is_whole(it) => raw.push(it as u8),
            _ => return Err(Code::Generic.error(format!("Invalid vector element at index {at}"))),
        }
    }
    Ok(raw)
}
