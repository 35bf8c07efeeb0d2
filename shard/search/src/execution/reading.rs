//! The values of a match that a reply or a pipeline asks for.

use super::matching::Matcher;
use super::retrieval::Retrieval;
use super::trace::Trace;
use crate::content::{Content, JsonForm};
use crate::definition::{Definition, FieldKind, KeyType};
use crate::expression::Work;
use crate::index::schema::Source;
use crate::index::terms::text_of;
use crate::index::{DocumentId, Schema};
use crate::pipeline::Input;
use crate::request::Options;
use crate::value::Value;

/// What a reply calls a whole JSON document, and its path.
pub(super) const WHOLE: &[u8] = b"$";

#[derive(Clone)]
pub(super) enum Reading {
    Key,
    Score,
    /// Of this one of the tree's vector clauses.
    Distance(usize),
    /// What the index has for this field. It has only the first of a list, so other forms read the document.
    Stored(usize, JsonForm),
    Content(Source, JsonForm),
    /// A map of all fields, or of `$` and the document.
    Everything(Source, JsonForm),
    MatchedTerms,
}

pub(super) fn json_form(options: &Options) -> JsonForm {
    match (options.expand, options.returns_all_values()) {
        (true, _) => JsonForm::Expanded,
        (false, true) => JsonForm::All,
        (false, false) => JsonForm::First,
    }
}

/// A document's language, score and payload are not among its fields.
pub(super) fn each_shown_field(
    definition: &Definition,
    content: &dyn Content,
    mut visit: impl FnMut(&[u8], &[u8]),
) {
    let special = [
        &definition.language_field,
        &definition.score_field,
        &definition.payload_field,
    ];
    content.each_field(&mut |name, value| {
        if !special.iter().any(|it| it.as_deref() == Some(name)) {
            visit(name, value)
        }
    });
}

impl Reading {
    pub(super) fn distance(retrieval: &Retrieval, name: &[u8]) -> Option<Self> {
        let mut names = retrieval
            .tree
            .vectors
            .iter()
            .map(|it| it.query.distance.as_deref());
        names.position(|it| it == Some(name)).map(Self::Distance)
    }

    /// A field's value as the document has it.
    pub(super) fn field(schema: &Schema, number: usize, form: JsonForm) -> Self {
        let (definition, field) = (&schema.definition, &schema.definition.fields[number]);
        let is_plain = form == JsonForm::First || definition.key_type == KeyType::Hash;
        match field.kind {
            FieldKind::Numeric if field.sortable || definition.key_type == KeyType::Hash => {
                Self::Stored(number, form)
            }
            FieldKind::Text(_) | FieldKind::Tag(_)
                if field.sortable && field.unnormalized && !is_plain =>
            {
                Self::Stored(number, form)
            }
            _ => Self::Content(schema.sources[number].clone(), form),
        }
    }

    /// What is not a field of the schema.
    pub(super) fn path(schema: &Schema, path: &[u8], form: JsonForm) -> Self {
        match schema.definition.key_type {
            _ if path == b"__key" => Self::Key,
            KeyType::Json if !path.starts_with(WHOLE) => Self::Content(Source::Nowhere, form),
            _ => Self::Content(schema.source(path), form),
        }
    }

    /// `distance` finds what the query yields under a number.
    pub(super) fn input(
        schema: &Schema,
        input: &Input,
        form: JsonForm,
        distance: impl Fn(usize) -> Option<Self>,
    ) -> Self {
        match input {
            Input::Key => Self::Key,
            Input::Score => Self::Score,
            Input::Payload => Self::Content(schema.payload.clone(), JsonForm::First),
            Input::Yield(number) => {
                distance(*number).unwrap_or(Self::Content(Source::Nowhere, form))
            }
            Input::Sortable(field) => Self::Stored(*field, form),
            Input::Field(field) => Self::field(schema, *field, form),
            Input::Path(path) => Self::path(schema, path, form),
            Input::Everything => Self::Everything(schema.source(WHOLE), form),
            Input::MatchedTerms => Self::MatchedTerms,
        }
    }
}

impl Matcher<'_> {
    /// As `read`, for a pipeline. It gives nothing once the time is up, which `Watch::check` tells.
    #[inline]
    pub(super) fn load(&self, reading: &Reading, id: DocumentId) -> Option<Value> {
        self.watch.spend(1).ok()?;
        let value = self.read(reading, id)?;
        self.watch
            .spend_bytes(Work::of(&value))
            .ok()
            .map(|()| value)
    }

    /// The score is the caller's to give.
    #[inline]
    pub(super) fn read(&self, reading: &Reading, id: DocumentId) -> Option<Value> {
        let view = self.view;
        match reading {
            Reading::Key => Some(Value::text(view.documents.key(id))),
            Reading::Score => None,
            Reading::Distance(vectors) => self.distance(*vectors, id).map(Value::Number),
            &Reading::Stored(field, form) if form != JsonForm::First && view.is_list(field, id) => {
                view.with_content(id, |it| view.schema.sources[field].value(it, form))
            }
            Reading::Stored(field, _) => view.sortable(*field, id),
            Reading::Content(source, form) => view.with_content(id, |it| source.value(it, *form)),
            Reading::Everything(whole, form) => view.with_content(id, |content| {
                let mut members = Vec::new();
                match whole {
                    Source::Path(_) => {
                        members.push((Value::text(WHOLE), whole.value(content, *form)?))
                    }
                    _ => each_shown_field(&view.schema.definition, content, |name, value| {
                        members.push((Value::text(name), Value::text(value)))
                    }),
                }
                Some(Value::Map(members.into()))
            }),
            Reading::MatchedTerms => {
                let (mut trace, tree) = (Trace::default(), &self.retrieval.tree);
                trace.follow(self, &tree.root, id).ok()?;
                let terms = Vec::from_iter(
                    trace
                        .terms()
                        .map(|it| Value::text(text_of(&tree.terms[it].0))),
                );
                (!terms.is_empty()).then(|| Value::Array(terms.into()))
            }
        }
    }
}
