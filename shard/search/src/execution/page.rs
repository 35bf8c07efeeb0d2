//! The reply of FT.SEARCH. Each document's shard encodes it, and the client's core puts those together.

use tessera_protocol::{Aggregate, Protocol, Reply};

use super::Asking;
use super::budget::{MAX_REPLY_BYTES, too_large};
use super::explanation::Explanation;
use super::matching::Matcher;
use super::reading::{Reading, WHOLE, each_shown_field, json_form};
use super::retrieval::Retrieval;
use super::search::{Ranking, Sort};
use super::trace::Trace;
use crate::Result;
use crate::content::JsonForm;
use crate::definition::{FieldKind, KeyType};
use crate::index::DocumentId;
use crate::index::terms::Vocabulary;
use crate::request::SearchRequest;
use crate::text::Hit;
use crate::value::{Format, Value};

/// A document's key, explanation, payload and fields, encoded one after the other.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Row {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    ends: [usize; 3],
    /// Under a KNN clause. A cluster's coordinator chooses by it.
    pub(super) distance: f64,
}

impl Row {
    pub(super) fn is_sound(&self) -> bool {
        self.ends.is_sorted() && self.ends[2] <= self.bytes.len()
    }
}

pub(super) struct Layout {
    pub(super) request: SearchRequest,
    pub(super) sort: Sort,
    /// The fields that come first, or that are all.
    columns: Vec<(Vec<u8>, Reading)>,
    /// A hash's other fields follow.
    has_rest: bool,
    protocol: Protocol,
    format: Format,
    min_stem_len: usize,
}

impl Layout {
    pub(super) fn new(
        asking: &Asking,
        retrieval: &Retrieval,
        request: SearchRequest,
        distances: &[Vec<u8>],
    ) -> Self {
        let (schema, form) = (&*asking.schema, json_form(&request.options));
        let (definition, is_hash) = (
            &schema.definition,
            schema.definition.key_type == KeyType::Hash,
        );
        let reading =
            |path: &[u8]| match (Reading::distance(retrieval, path), definition.field(path)) {
                (Some(distance), _) => distance,
                (_, Some((number, _))) => Reading::field(schema, number, form),
                _ => Reading::path(schema, path, form),
            };
        let sort = request
            .sort
            .as_ref()
            .map(|sort| match definition.field(&sort.name) {
                Some((number, field)) if field.sortable || field.kind == FieldKind::Numeric => {
                    (Reading::Stored(number, form), sort.descending)
                }
                _ => (reading(&sort.name), sort.descending),
            });
        let first = Vec::from_iter(
            distances
                .iter()
                .chain(request.sort.as_ref().map(|it| &it.name)),
        );
        let mut columns = Vec::new();
        if let Some(returned) = &request.returned {
            columns.extend(
                returned
                    .iter()
                    .map(|it| (it.name.clone(), reading(&it.path))),
            );
            columns.sort_by_cached_key(|(name, _)| {
                first
                    .iter()
                    .position(|it| *it == name)
                    .unwrap_or(usize::MAX)
            });
        } else {
            for name in first
                .into_iter()
                .map(Vec::as_slice)
                .chain((!is_hash).then_some(WHOLE))
            {
                let is_own_path =
                    is_hash && definition.field(name).is_some_and(|it| it.1.path == name);
                let reading = if is_own_path {
                    Reading::path(schema, name, form)
                } else {
                    reading(name)
                };
                if columns.iter().all(|(other, _)| other != name) {
                    columns.push((name.to_vec(), reading));
                }
            }
        }
        Self {
            sort,
            columns,
            has_rest: is_hash && request.returned.is_none(),
            protocol: if asking.is_resp3 {
                Protocol::Resp3
            } else {
                Protocol::Resp2
            },
            format: if form == JsonForm::Expanded {
                Format::Expand
            } else {
                Format::String
            },
            min_stem_len: asking.settings.min_stem_len,
            request,
        }
    }

    pub(super) fn row(&self, matcher: &Matcher, id: DocumentId) -> Result<Row> {
        let (view, options) = (matcher.view, &self.request.options);
        let (mut reply, mut trace, mut ends) =
            (Reply::new(self.protocol), Trace::default(), [0; 3]);
        reply
            .bytes
            .reserve(if options.no_content { 32 } else { 256 });
        reply.bulk(view.documents.key(id));
        ends[0] = reply.bytes.len();
        if options.explain_score {
            let mut explanation = Explanation::default();
            matcher.traced_score(&mut trace, id, Some(&mut explanation))?;
            explanation.write(&mut reply);
        }
        ends[1] = reply.bytes.len();
        if options.with_payloads {
            let payload =
                view.with_content(id, |it| view.schema.payload.value(it, JsonForm::First));
            reply.bulk_or_null(payload.as_ref().and_then(Value::as_text));
        }
        ends[2] = reply.bytes.len();
        matcher.watch.add_to_reply(ends[2])?;
        if !options.no_content {
            if self.request.has_markup() {
                trace.follow(matcher, &matcher.retrieval.tree.root, id)?;
            }
            let mut outcome = Ok(0);
            reply.counted(Aggregate::Map, |reply| {
                outcome = self.write_fields(matcher, (id, &trace), reply);
                outcome.clone().unwrap_or(0)
            });
            outcome?;
        }
        let distance = |(clause, _)| matcher.distance(clause, id);
        Ok(Row {
            bytes: reply.bytes,
            ends,
            distance: (matcher.retrieval.knn().and_then(distance)).unwrap_or(0.0),
        })
    }

    /// Tells how many they are.
    fn write_fields(
        &self,
        matcher: &Matcher,
        (id, trace): (DocumentId, &Trace),
        reply: &mut Reply,
    ) -> Result<usize> {
        let (view, mut count) = (matcher.view, 0);
        let mut write = |name: &[u8], text: Option<&[u8]>, value: &Value| {
            let start = reply.bytes.len();
            reply.bulk(name);
            match text {
                Some(text) if self.request.has_markup() => {
                    reply.bulk(self.marked_up(matcher, trace, name, text)?)
                }
                Some(text) => reply.bulk(text),
                None => value.write(self.format, reply),
            }
            count += 1;
            matcher.watch.add_to_reply(reply.bytes.len() - start)
        };
        for (name, reading) in &self.columns {
            match matcher.read(reading, id) {
                Some(Value::Text(text)) => write(name, Some(&text), &Value::Null)?,
                Some(value) => write(name, None, &value)?,
                None => matcher.watch.spend(32)?,
            }
        }
        let mut outcome = Ok(());
        if self.has_rest {
            view.with_content(id, |content| {
                each_shown_field(&view.schema.definition, content, |name, text| {
                    if outcome.is_ok() && self.columns.iter().all(|(other, _)| other != name) {
                        outcome = write(name, Some(text), &Value::Null);
                    }
                });
                Some(())
            });
        }
        outcome.map(|()| count)
    }

    fn marked_up(
        &self,
        matcher: &Matcher,
        trace: &Trace,
        name: &[u8],
        text: &[u8],
    ) -> Result<Vec<u8>> {
        let Some(markup) = self.request.markup(name) else {
            return Ok(text.to_vec());
        };
        let (definition, retrieval) = (&matcher.view.schema.definition, matcher.retrieval);
        let is_text = definition
            .field(name)
            .is_some_and(|(_, field)| field.mask() != 0);
        let terms =
            foldhash::HashMap::from_iter(trace.terms().map(|it| (&retrieval.tree.terms[it].0, it)));
        let language = self.request.options.language.unwrap_or(definition.language);
        let hit = |word: &[u8]| {
            let find =
                |vocabulary: Vocabulary, text: &[u8]| terms.get(&vocabulary.term(text)).copied();
            let term = (find(Vocabulary::Words, word))
                .or_else(|| {
                    find(
                        Vocabulary::Stems,
                        &language.indexed_stem(word, self.min_stem_len)?,
                    )
                })
                .or_else(|| {
                    (definition.synonyms.groups_of(word).iter())
                        .find_map(|it| find(Vocabulary::SynonymGroups, it))
                })
                .filter(|_| is_text)?;
            let idf = retrieval.scoring.idfs[term].1;
            Some(Hit { term, idf })
        };
        matcher.watch.spend(text.len() * 8)?;
        (markup.render(text, &definition.stop_words, MAX_REPLY_BYTES, hit)).ok_or_else(too_large)
    }

    pub(super) fn write(&self, ranking: &Ranking, retrieval: &Retrieval, reply: &mut Reply) {
        let (options, is_resp3) = (&self.request.options, self.protocol == Protocol::Resp3);
        let parts = [
            true,
            options.with_scores,
            options.with_payloads,
            options.with_sort_keys,
            !options.no_content,
        ];
        let width = parts.iter().filter(|is_shown| **is_shown).count();
        let label = |name: &str, reply: &mut Reply| is_resp3.then(|| reply.status(name));
        if is_resp3 {
            reply.map(5);
            reply.status("attributes");
            reply.array(0);
            reply.status("format");
            reply.status(if self.format == Format::Expand {
                "EXPAND"
            } else {
                "STRING"
            });
            reply.status("results");
            reply.array(ranking.best.len());
        } else {
            reply.array(1 + ranking.best.len() * width);
            reply.count(ranking.count);
        }
        for found in &ranking.best {
            let Row { bytes, ends, .. } = found
                .row
                .as_ref()
                .expect("the page's documents have been read");
            is_resp3.then(|| reply.map(width + 1));
            label("id", reply);
            reply.bytes.extend(&bytes[..ends[0]]);
            if options.with_scores {
                label("score", reply);
                options.explain_score.then(|| reply.array(2));
                reply.double(
                    retrieval
                        .scoring
                        .normalised(found.score, ranking.highest_score),
                );
                reply.bytes.extend(&bytes[ends[0]..ends[1]]);
            }
            if options.with_payloads {
                label("payload", reply);
                reply.bytes.extend(&bytes[ends[1]..ends[2]]);
            }
            if options.with_sort_keys {
                label("sortkey", reply);
                found
                    .sort_key
                    .as_ref()
                    .unwrap_or(&Value::Null)
                    .write_sort_key(reply);
            }
            if !options.no_content {
                label("extra_attributes", reply);
                reply.bytes.extend(&bytes[ends[2]..]);
            }
            label("values", reply).inspect(|()| reply.array(0));
        }
        if is_resp3 {
            reply.status("total_results");
            reply.count(ranking.count);
            reply.status("warning");
            let warnings = retrieval.warnings();
            reply.array(warnings.len());
            warnings.iter().for_each(|warning| reply.status(warning));
        }
    }
}
