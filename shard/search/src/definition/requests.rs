//! The requests that recreate a definition.

use super::{Definition, Field, FieldKind, VectorField, those_set};
use crate::words::Words;

/// After a field, these words are its options. A field that has one as its path begins a request of its own.
const FIELD_OPTIONS: [&str; 13] = [
    "FLAT",
    "SPHERICAL",
    "NOSTEM",
    "WEIGHT",
    "PHONETIC",
    "SEPARATOR",
    "CASESENSITIVE",
    "WITHSUFFIXTRIE",
    "INDEXEMPTY",
    "INDEXMISSING",
    "SORTABLE",
    "UNF",
    "NOINDEX",
];

struct Request(Vec<Vec<u8>>);

impl Request {
    fn new(command: &str, first: &[u8]) -> Self {
        Self(vec![command.into(), first.into()])
    }

    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.0
            .extend(words.into_iter().map(|word| word.as_ref().to_vec()));
    }

    fn option(&mut self, name: &str, value: Option<impl AsRef<[u8]>>) {
        if let Some(value) = value {
            self.add([name.as_bytes(), value.as_ref()]);
        }
    }

    fn list(&mut self, name: &str, items: &[impl AsRef<[u8]>]) {
        self.add([name, &items.len().to_string()]);
        self.add(items);
    }

    fn field(&mut self, field: &Field) {
        self.add([&field.path]);
        self.option("AS", (field.name != field.path).then_some(&field.name));
        self.add([field.kind.name()]);
        match &field.kind {
            FieldKind::Text(text) => self.add(["WEIGHT", &format!("{:?}", text.weight)]),
            FieldKind::Tag(rules) => self.option("SEPARATOR", rules.separator.map(|byte| [byte])),
            FieldKind::Vector(vector) => self.vector(vector),
            FieldKind::GeoShape { spherical } => self.add((!spherical).then_some("FLAT")),
            FieldKind::Numeric | FieldKind::Geo => {}
        }
        self.option("PHONETIC", field.is_phonetic().then_some("dm:en"));
        self.add(those_set([
            (field.is_nostem(), "NOSTEM"),
            (field.is_case_sensitive(), "CASESENSITIVE"),
            (field.suffix_trie, "WITHSUFFIXTRIE"),
            (field.index_empty, "INDEXEMPTY"),
            (field.index_missing, "INDEXMISSING"),
            (field.sortable, "SORTABLE"),
            (field.unnormalized, "UNF"),
            (!field.indexed, "NOINDEX"),
        ]));
    }

    fn vector(&mut self, vector: &VectorField) {
        let mut parameters = Self(Vec::new());
        parameters.add([
            "TYPE",
            vector.element.name(),
            "DIM",
            &vector.dimension.to_string(),
        ]);
        parameters.add(["DISTANCE_METRIC", vector.metric.name()]);
        if let Some(hnsw) = vector.hnsw {
            let sizes = match vector.vamana {
                Some(vamana) => {
                    let compression = (vamana.compression != 0).then(|| vamana.compression());
                    parameters.option("COMPRESSION", compression);
                    vec![
                        ("GRAPH_MAX_DEGREE", vamana.degree),
                        ("CONSTRUCTION_WINDOW_SIZE", hnsw.ef_construction),
                        ("SEARCH_WINDOW_SIZE", hnsw.ef_runtime),
                        ("TRAINING_THRESHOLD", vamana.training_threshold),
                        ("REDUCE", vamana.reduced_dimension),
                    ]
                }
                None => vec![
                    ("M", hnsw.m),
                    ("EF_CONSTRUCTION", hnsw.ef_construction),
                    ("EF_RUNTIME", hnsw.ef_runtime),
                ],
            };
            for (name, size) in sizes {
                parameters.option(name, (size > 0).then(|| size.to_string()));
            }
            parameters.option(
                "EPSILON",
                hnsw.epsilon.map(|epsilon| format!("{epsilon:?}")),
            );
        }
        self.list(vector.algorithm(), &parameters.0);
    }
}

impl Definition {
    /// FT.CREATE, and any FT.ALTER, FT.SYNUPDATE and FT.ALIASADD that must follow it, to be run before the keys
    /// are written.
    pub fn requests(&self) -> Vec<Vec<Vec<u8>>> {
        let mut requests = Vec::new();
        let mut request = self.create_request();
        for (number, field) in self.fields.iter().enumerate() {
            if number > 0 && Words::new(&[&field.path]).one_of(&FIELD_OPTIONS).is_some() {
                requests
                    .push(std::mem::replace(&mut request, Request::new("FT.ALTER", &self.name)).0);
                request.add(["SCHEMA", "ADD"]);
            }
            request.field(field);
        }
        requests.push(request.0);
        for (term, groups) in self.synonyms.iter() {
            for group in groups {
                let mut request = Request::new("FT.SYNUPDATE", &self.name);
                request.add([group, &b"SKIPINITIALSCAN"[..], term]);
                requests.push(request.0);
            }
        }
        let alias = |alias: &Vec<u8>| vec!["FT.ALIASADD".into(), alias.clone(), self.name.clone()];
        requests.extend(self.aliases.iter().map(alias));
        requests
    }

    fn create_request(&self) -> Request {
        let mut request = Request::new("FT.CREATE", &self.name);
        request.add(["ON", self.key_type.name(), "LANGUAGE", self.language.name()]);
        request.add(["SCORE", &format!("{:?}", self.score)]);
        request.list("PREFIX", &self.prefixes);
        request.option("FILTER", self.filter.as_ref());
        request.option("LANGUAGE_FIELD", self.language_field.as_ref());
        request.option("SCORE_FIELD", self.score_field.as_ref());
        request.option("PAYLOAD_FIELD", self.payload_field.as_ref());
        request.option(
            "TEMPORARY",
            self.temporary_ms.map(|ms| (ms / 1000).to_string()),
        );
        request.option("INDEXALL", self.index_all.then_some("ENABLE"));
        request.add(
            self.options()
                .chain(self.skip_initial_scan.then_some("SKIPINITIALSCAN")),
        );
        if let Some(words) = self.stop_words.custom() {
            request.list("STOPWORDS", words);
        }
        request.add(["SCHEMA"]);
        request
    }
}
