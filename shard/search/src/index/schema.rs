//! An index's definition, made ready for use, and what its partitions share.

use std::sync::Arc;

use tessera_vectors::{Element, Graph, Metric, Space};

use super::extract::Extract;
use crate::Result;
use crate::content::{Content, Host, JsonForm, JsonPath};
use crate::definition::{self, Checks, Definition, Field, FieldKind, KeyType, PathShape};
use crate::expression::Expression;
use crate::text::parse_number;
use crate::value::Value;

/// Where a document has a value.
#[derive(Clone)]
pub(crate) enum Source {
    Field(Box<[u8]>),
    /// A field of a hash that the schema calls a number.
    Number(Box<[u8]>),
    Path(JsonPath),
    /// A malformed path.
    Nowhere,
}

impl Source {
    pub(crate) fn value(&self, content: &dyn Content, form: JsonForm) -> Option<Value> {
        match self {
            Self::Field(name) => content.field(name).map(Value::text),
            Self::Number(name) => (content.field(name))
                .map(|text| parse_number(&text).map_or_else(|_| Value::text(&text), Value::Number)),
            Self::Path(path) => content.value(path, form),
            Self::Nowhere => None,
        }
    }
}

impl Checks for Host {
    fn json_path(&self, path: &[u8]) -> Option<PathShape> {
        (self.parse_path)(path).map(|(_, shape)| shape)
    }

    fn filter(&self, expression: &[u8]) -> Result {
        Expression::parse(expression).map(drop)
    }
}

/// It is replaced whenever the definition changes.
pub struct Schema {
    pub definition: Definition,
    host: Host,
    /// The places of the definition's prefixes, in their order, without those that begin with another.
    prefixes: Vec<usize>,
    /// It changes when documents may have to be indexed again.
    pub(super) revision: u64,
    /// These two are by field number. All shards share one graph.
    pub(crate) sources: Vec<Source>,
    pub(crate) graphs: Vec<Option<Arc<Graph>>>,
    /// With the source of each property, which the key has none of.
    filter: Option<(Expression, Vec<Option<Source>>)>,
    pub(super) language: Source,
    pub(super) score: Source,
    pub(crate) payload: Source,
}

pub(crate) fn space_of(field: &definition::VectorField) -> Space {
    let element = match field.element {
        definition::Element::Float32 => Element::Float32,
        definition::Element::Float64 => Element::Float64,
        definition::Element::BFloat16 => Element::BFloat16,
        definition::Element::Float16 => Element::Float16,
        definition::Element::Int8 => Element::Int8,
        definition::Element::Uint8 => Element::UInt8,
    };
    let metric = match field.metric {
        definition::Metric::L2 => Metric::L2,
        definition::Metric::InnerProduct => Metric::InnerProduct,
        definition::Metric::Cosine => Metric::Cosine,
    };
    Space::new(element, metric, field.dimension).expect("the definition has checked the dimension")
}

impl Schema {
    pub fn new(definition: Definition, host: Host) -> Result<Self> {
        Self::build(definition, host, 0, &[])
    }

    /// For a definition that has the same fields, and perhaps more.
    pub fn revise(&self, definition: Definition) -> Result<Self> {
        let is_same = definition.fields.len() == self.definition.fields.len()
            && definition.synonyms == self.definition.synonyms;
        let revision = self.revision + u64::from(!is_same);
        Self::build(definition, self.host, revision, &self.graphs)
    }

    fn build(
        definition: Definition,
        host: Host,
        revision: u64,
        graphs: &[Option<Arc<Graph>>],
    ) -> Result<Self> {
        let source = |path: &[u8]| source(definition.key_type, host, path);
        let optional = |path: &Option<Vec<u8>>| path.as_deref().map_or(Source::Nowhere, source);
        let sources = Vec::from_iter(definition.fields.iter().map(|field| {
            match (source(&field.path), &field.kind) {
                (Source::Field(name), FieldKind::Numeric) => Source::Number(name),
                (source, _) => source,
            }
        }));
        let new_graph = |field: &Field| {
            let FieldKind::Vector(field) = &field.kind else {
                return None;
            };
            let m = field.hnsw.as_ref()?.m;
            Some(Arc::new(Graph::new(
                space_of(field),
                m,
                host.allocated_size,
            )))
        };
        let new_graphs = definition.fields[graphs.len()..].iter().map(new_graph);
        let filter = definition.filter.as_deref().map(Expression::parse);
        let filter = filter.transpose()?.map(|filter| {
            let property = |name: &[u8]| match definition.field(name) {
                Some((number, _)) => Some(sources[number].clone()),
                None => (name != b"__key").then(|| source(name)),
            };
            let properties = filter.properties().iter().map(|it| property(it)).collect();
            (filter, properties)
        });
        let (all, mut prefixes) = (
            &definition.prefixes,
            Vec::from_iter(0..definition.prefixes.len()),
        );
        prefixes.sort_unstable_by_key(|at| &all[*at]);
        prefixes.dedup_by(|next, first| all[*next].starts_with(&all[*first]));
        Ok(Self {
            prefixes,
            graphs: graphs.iter().cloned().chain(new_graphs).collect(),
            language: optional(&definition.language_field),
            score: optional(&definition.score_field),
            payload: optional(&definition.payload_field),
            sources,
            filter,
            revision,
            host,
            definition,
        })
    }

    /// Of a hash's field or a JSON path that a query names.
    pub(crate) fn source(&self, path: &[u8]) -> Source {
        source(self.definition.key_type, self.host, path)
    }

    /// Whether a key begins with one of the prefixes.
    pub fn covers(&self, key: &[u8]) -> bool {
        let all = &self.definition.prefixes;
        let earlier = &self.prefixes[..self.prefixes.partition_point(|at| *all[*at] <= *key)];
        earlier.last().is_some_and(|at| key.starts_with(&all[*at]))
    }

    /// Whether a key of its type and prefixes would be indexed.
    pub fn accepts(&self, key: &[u8], content: &dyn Content) -> bool {
        self.admits(key, content) && Extract::of(self, content).is_ok()
    }

    /// Whether the index's FILTER takes a document.
    pub(super) fn admits(&self, key: &[u8], content: &dyn Content) -> bool {
        self.filter.as_ref().is_none_or(|(filter, properties)| {
            filter.admits(&Vec::from_iter(properties.iter().map(|it| match it {
                Some(source) => source.value(content, JsonForm::First),
                None => Some(Value::text(key)),
            })))
        })
    }
}

fn source(key_type: KeyType, host: Host, path: &[u8]) -> Source {
    match key_type {
        KeyType::Hash => Source::Field(path.into()),
        KeyType::Json => (host.parse_path)(path).map_or(Source::Nowhere, |it| Source::Path(it.0)),
    }
}
