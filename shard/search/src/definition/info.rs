//! The reply to FT.INFO.

use tessera_protocol::Reply;

use super::{Definition, Field, FieldKind, those_set};
use crate::Error;
use crate::text::Language;

/// Documents that could not be indexed.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Failures {
    pub count: u64,
    /// The latest error, and its key.
    pub last: Option<(Error, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct FieldStatistics {
    pub failures: Failures,
    /// Of a VECTOR field.
    pub vector_bytes: u64,
    /// Vectors that are deleted, but still in the graph.
    pub marked_deleted: u64,
}

/// The figures of FT.INFO, for a whole index.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Statistics {
    pub documents: u64,
    /// How many times a document has been indexed.
    pub max_document_id: u64,
    pub terms: u64,
    /// Entries in the lists of all terms, tags and numbers.
    pub records: u64,
    pub positions: u64,
    pub record_bytes: u64,
    pub position_bytes: u64,
    pub document_table_bytes: u64,
    pub sortable_bytes: u64,
    pub key_table_bytes: u64,
    pub tag_dictionary_bytes: u64,
    pub term_dictionary_bytes: u64,
    pub total_bytes: u64,
    pub indexing_ms: f64,
    /// While existing keys are being indexed, the share of them that is done.
    pub progress: Option<f64>,
    /// Indexing existing keys stopped for lack of memory.
    pub out_of_memory: bool,
    pub uses: u64,
    pub cursors: u64,
    pub cursor_limit: u64,
    /// On all indexes.
    pub all_cursors: u64,
    pub all_idle_cursors: u64,
    /// Whether a query has used each of the dialects 1 to 4.
    pub dialects: [bool; 4],
    pub failures: Failures,
    /// By field number. Those that are left out are zeros.
    pub fields: Vec<FieldStatistics>,
}

enum Item<'a> {
    Word(&'a [u8]),
    Bulk(&'a [u8]),
    Count(u64),
    Number(f64),
    List(Vec<Item<'a>>),
    Map(Pairs<'a>),
    /// A field's pairs and flags. In RESP2 the flags follow the pairs, with no name.
    Flagged(Pairs<'a>, Vec<Item<'a>>),
}

use Item::{Bulk, Count, Flagged, List, Map, Number, Word};

type Pairs<'a> = Vec<(&'static str, Item<'a>)>;

fn word(text: &str) -> Item<'_> {
    Word(text.as_bytes())
}

impl Item<'_> {
    fn write(self, reply: &mut Reply) {
        match self {
            Word(text) => write_line(text, reply),
            Bulk(bytes) => reply.bulk(bytes),
            Count(count) => reply.integer(count as i64),
            Number(number) => reply.double(number),
            List(items) => {
                reply.array(items.len());
                items.into_iter().for_each(|item| item.write(reply));
            }
            Map(pairs) => {
                reply.map(pairs.len());
                for (name, item) in pairs {
                    reply.status(name);
                    item.write(reply);
                }
            }
            Flagged(mut pairs, flags) if reply.is_resp3() => {
                pairs.push(("flags", List(flags)));
                Map(pairs).write(reply);
            }
            Flagged(pairs, flags) => {
                let flat = pairs
                    .into_iter()
                    .flat_map(|(name, item)| [word(name), item]);
                List(flat.chain(flags).collect()).write(reply);
            }
        }
    }
}

/// A status, with its line breaks spelled out.
fn write_line(text: &[u8], reply: &mut Reply) {
    let spelled = text.iter().flat_map(|byte| match byte {
        b'\n' => b"\\n",
        b'\r' => b"\\r",
        _ => std::slice::from_ref(byte),
    });
    reply.status(spelled.copied().collect::<Vec<u8>>());
}

impl Definition {
    /// Replies to FT.INFO.
    pub fn info(&self, statistics: &Statistics, reply: &mut Reply) {
        let mut pairs = vec![
            ("index_name", Word(&self.name)),
            ("index_options", List(self.options().map(word).collect())),
            ("index_definition", self.rules()),
            (
                "attributes",
                List(self.fields.iter().map(attribute).collect()),
            ),
        ];
        pairs.extend(statistics.figures());
        if let Some(words) = self.stop_words.custom() {
            pairs.push((
                "stopwords_list",
                List(words.iter().map(|word| Bulk(word)).collect()),
            ));
        }
        let dialects = ["dialect_1", "dialect_2", "dialect_3", "dialect_4"].into_iter();
        let used = statistics.dialects.map(|used| Count(used.into()));
        let mut errors = statistics.failures.pairs();
        let status = if statistics.out_of_memory {
            "OOM failure"
        } else {
            "OK"
        };
        errors.push(("background indexing status", word(status)));
        let zeros = FieldStatistics::default();
        let fields = self
            .fields
            .iter()
            .zip(statistics.fields.iter().chain(std::iter::repeat(&zeros)));
        pairs.extend([
            ("dialect_stats", Map(dialects.zip(used).collect())),
            ("Index Errors", Map(errors)),
            (
                "field statistics",
                List(fields.map(|(field, figures)| figures.item(field)).collect()),
            ),
        ]);
        Map(pairs).write(reply);
    }

    fn rules(&self) -> Item<'_> {
        let rules = [
            ("key_type", Some(word(self.key_type.name()))),
            (
                "prefixes",
                Some(List(
                    self.prefixes.iter().map(|prefix| Word(prefix)).collect(),
                )),
            ),
            ("filter", self.filter.as_deref().map(Word)),
            (
                "default_language",
                (self.language != Language::default()).then(|| word(self.language.name())),
            ),
            ("language_field", self.language_field.as_deref().map(Word)),
            (
                "default_score",
                (self.score != 0.0).then_some(Number(self.score)),
            ),
            ("score_field", self.score_field.as_deref().map(Word)),
            ("payload_field", self.payload_field.as_deref().map(Word)),
            (
                "indexes_all",
                Some(word(if self.index_all { "true" } else { "false" })),
            ),
        ];
        Map(rules
            .into_iter()
            .filter_map(|(name, item)| Some((name, item?)))
            .collect())
    }
}

fn names(field: &Field) -> Pairs<'_> {
    vec![
        ("identifier", Word(&field.path)),
        ("attribute", Word(&field.name)),
    ]
}

fn attribute(field: &Field) -> Item<'_> {
    let mut pairs = names(field);
    pairs.push(("type", word(field.kind.name())));
    match &field.kind {
        FieldKind::Text(text) => pairs.push(("WEIGHT", Number(text.weight))),
        FieldKind::Tag(rules) => pairs.push(("SEPARATOR", Word(rules.separator.as_slice()))),
        FieldKind::Vector(vector) => {
            pairs.extend([
                ("algorithm", word(vector.algorithm())),
                ("data_type", word(vector.element.name())),
                ("dim", Count(vector.dimension as u64)),
                ("distance_metric", word(vector.metric.name())),
            ]);
            if let Some((vamana, hnsw)) = vector.vamana.zip(vector.hnsw) {
                pairs.extend([
                    ("graph_max_degree", Count(vamana.degree as u64)),
                    (
                        "construction_window_size",
                        Count(hnsw.ef_construction as u64),
                    ),
                    ("compression", word(vamana.compression())),
                ]);
                let sizes = [
                    ("training_threshold", vamana.training_threshold),
                    ("reduced_dim", vamana.reduced_dimension),
                ];
                pairs.extend(those_set(
                    sizes.map(|(name, size)| (size > 0, (name, Count(size as u64)))),
                ));
            } else if let Some(hnsw) = vector.hnsw {
                pairs.push(("M", Count(hnsw.m as u64)));
                pairs.push(("ef_construction", Count(hnsw.ef_construction as u64)));
            }
        }
        FieldKind::GeoShape { spherical } => pairs.push((
            "coord_system",
            word(if *spherical { "SPHERICAL" } else { "FLAT" }),
        )),
        FieldKind::Numeric | FieldKind::Geo => {}
    }
    let flags = those_set([
        (field.is_case_sensitive(), "CASESENSITIVE"),
        (field.sortable, "SORTABLE"),
        (field.unnormalized, "UNF"),
        (field.is_nostem(), "NOSTEM"),
        (!field.indexed, "NOINDEX"),
        (field.suffix_trie, "WITHSUFFIXTRIE"),
        (field.index_empty, "INDEXEMPTY"),
        (field.index_missing, "INDEXMISSING"),
    ]);
    Flagged(pairs, flags.map(word).collect())
}

impl Statistics {
    fn figures(&self) -> Pairs<'_> {
        let megabytes = |bytes: u64| Number(bytes as f64 / f64::from(1 << 20));
        let mean = |sum: u64, count: u64| match count {
            0 => Number(f64::NAN),
            _ => Number((sum as f32 / count as f32).into()),
        };
        let collector = vec![
            ("bytes_collected", Number(0.0)),
            ("total_ms_run", Number(0.0)),
            ("total_cycles", Number(0.0)),
            ("average_cycle_time_ms", mean(0, 0)),
            ("last_run_time_ms", Number(0.0)),
            ("gc_numeric_trees_missed", Number(0.0)),
            ("gc_blocks_denied", Number(0.0)),
        ];
        let cursors = vec![
            ("global_idle", Count(self.all_idle_cursors)),
            ("global_total", Count(self.all_cursors)),
            ("index_capacity", Count(self.cursor_limit)),
            ("index_total", Count(self.cursors)),
        ];
        vec![
            ("num_docs", Count(self.documents)),
            ("max_doc_id", Count(self.max_document_id)),
            ("num_terms", Count(self.terms)),
            ("num_records", Count(self.records)),
            ("inverted_sz_mb", megabytes(self.record_bytes)),
            (
                "vector_index_sz_mb",
                megabytes(self.fields.iter().map(|field| field.vector_bytes).sum()),
            ),
            ("total_inverted_index_blocks", Count(0)),
            ("offset_vectors_sz_mb", megabytes(self.position_bytes)),
            ("doc_table_size_mb", megabytes(self.document_table_bytes)),
            ("sortable_values_size_mb", megabytes(self.sortable_bytes)),
            ("key_table_size_mb", megabytes(self.key_table_bytes)),
            ("tag_overhead_sz_mb", megabytes(self.tag_dictionary_bytes)),
            ("text_overhead_sz_mb", megabytes(self.term_dictionary_bytes)),
            ("total_index_memory_sz_mb", megabytes(self.total_bytes)),
            ("geoshapes_sz_mb", megabytes(0)),
            ("records_per_doc_avg", mean(self.records, self.documents)),
            (
                "bytes_per_record_avg",
                mean(self.record_bytes, self.records),
            ),
            ("offsets_per_term_avg", mean(self.positions, self.records)),
            (
                "offset_bits_per_record_avg",
                mean(8 * self.position_bytes, self.positions),
            ),
            ("hash_indexing_failures", Count(self.failures.count)),
            ("total_indexing_time", Number(self.indexing_ms)),
            ("indexing", Count(self.progress.is_some().into())),
            ("percent_indexed", Number(self.progress.unwrap_or(1.0))),
            ("number_of_uses", Count(self.uses)),
            ("cleaning", Count(0)),
            ("gc_stats", Map(collector)),
            ("cursor_stats", Map(cursors)),
        ]
    }
}

impl FieldStatistics {
    fn item<'a>(&'a self, field: &'a Field) -> Item<'a> {
        let mut pairs = names(field);
        pairs.push(("Index Errors", Map(self.failures.pairs())));
        if let FieldKind::Vector(_) = field.kind {
            pairs.extend([
                ("memory", Count(self.vector_bytes)),
                ("marked_deleted", Count(self.marked_deleted)),
                ("direct_hnsw_insertions", Count(0)),
                ("flat_buffer_size", Count(0)),
            ]);
        }
        Map(pairs)
    }
}

impl Failures {
    fn pairs(&self) -> Pairs<'_> {
        let (error, key): (&[u8], &[u8]) = match &self.last {
            Some((error, key)) => (&error.0, key),
            None => (b"N/A", b"N/A"),
        };
        vec![
            ("indexing failures", Count(self.count)),
            ("last indexing error", Word(error)),
            ("last indexing error key", Bulk(key)),
        ]
    }
}
