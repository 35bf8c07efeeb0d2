//! FT.HYBRID: a text query and a vector query, whose fused matches go through a pipeline.

mod sides;
mod tail;

use super::clauses::{Clause, Clauses};
use super::fusion::{Fused, Fusion, Hit, best};
use super::planner::Planner;
use super::rows::Layout;
use super::{Input, Plan};
use crate::Result;
use crate::definition::{Definition, FieldKind, Metric, VectorField};
use crate::request::Options;
use crate::settings::SearchSettings;
use crate::words::{Code, Words};

pub use sides::{Nearness, VectorSide};

const NO_DIALECT: &str = "DIALECT is not supported in FT.HYBRID or any of its subqueries. \
    Please check the documentation on search-default-dialect configuration.";

#[derive(Clone, Debug)]
pub struct Hybrid<'a> {
    /// The query after SEARCH.
    pub text: &'a [u8],
    pub vector: VectorSide<'a>,
    /// For both queries. The dialect is at least 2.
    pub options: Options,
    /// How many matches of each query are fused.
    pub window: usize,
    fusion: Fusion,
    /// What YIELD_SCORE_AS calls the text score, the vector similarity and the fused score.
    text_name: Option<&'a [u8]>,
    vector_name: Option<&'a [u8]>,
    fused_name: Option<&'a [u8]>,
    clauses: Clauses<'a>,
    max_rows: usize,
}

impl<'a> Hybrid<'a> {
    /// Reads the arguments that follow the index's name.
    pub fn parse(arguments: &'a [&'a [u8]], settings: &SearchSettings) -> Result<Self> {
        let words = &mut Words::new(arguments);
        let mut options = Options::new(settings);
        options.dialect = options.dialect.max(2);
        let (text, text_name) = sides::read_text(words, &mut options)?;
        let (vector, vector_name) = sides::read_vector(words)?;
        let mut request = Self {
            text,
            vector,
            options,
            window: 20,
            fusion: Fusion::Ranks(60.0),
            text_name,
            vector_name,
            fused_name: None,
            clauses: Clauses::default(),
            max_rows: settings.max_search_results,
        };
        request.read_tail(words)?;
        if let Nearness::Nearest(count) = &mut request.vector.nearness {
            *count = request.window.min(*count);
        }
        Ok(request)
    }

    /// The position and the parameters of the field that VSIM names.
    pub fn vector_field(&self, definition: &Definition) -> Result<(usize, VectorField)> {
        let name = self.vector.field;
        match definition.field(name).map(|(at, field)| (at, &field.kind)) {
            Some((position, FieldKind::Vector(field))) => Ok((position, *field)),
            Some(_) => Err(Code::Syntax.around("Expected a VECTOR field `", name, "`")),
            None => Err(Code::Syntax.around("Unknown field `", name, "`")),
        }
    }

    /// The bytes of the vector to search for. Their length is not checked.
    pub fn vector_bytes(&self) -> Result<&[u8]> {
        self.options.params.get(self.vector.parameter)
    }

    pub fn fuser(&self) -> Fuser {
        Fuser {
            window: self.window,
            nearness: self.vector.nearness,
            fusion: self.fusion,
        }
    }

    /// The plan for the fused matches.
    pub fn plan(&self, definition: &Definition, seed: u64) -> Result<Plan> {
        let mut planner = Planner::new(definition, self.max_rows);
        planner.is_hybrid = true;
        planner.loads_score = self.fused_name.is_none();
        if let Some(name) = self.text_name {
            planner.provide(name, Input::Yield(0))?;
        }
        // Loads come first, wherever they stand.
        let is_load = |clause: &&Clause| matches!(clause, Clause::Load(_) | Clause::LoadAll);
        let (mut loads, steps): (Vec<_>, Vec<_>) = self.clauses.0.iter().partition(is_load);
        if loads.is_empty() {
            loads.push(&Clause::Load(&[b"@__key", b"@__score"]));
        }
        (loads.iter()).try_for_each(|clause| planner.clause(clause, seed))?;
        if let Some(name) = self.vector_name {
            planner.provide_distance(name, Input::Yield(1))?;
        }
        if let Some(name) = self.fused_name {
            if planner.knows(name) {
                let start =
                    "Could not create score alias, name already exists in query, score alias: ";
                return Err(Code::FieldDup.around(start, name, ""));
            }
            planner.provide(name, Input::Score)?;
        }
        (steps.iter()).try_for_each(|clause| planner.clause(clause, seed))?;
        Ok(planner.finish(Layout::new(&self.options), true))
    }
}

/// How the matches of the two queries become one list.
pub struct Fuser {
    /// How many matches of each query count.
    pub window: usize,
    nearness: Nearness,
    fusion: Fusion,
}

impl Fuser {
    /// Each list may be in any order, and longer than is needed.
    pub fn fuse<K>(
        &self,
        metric: Metric,
        texts: Vec<Hit<K>>,
        vectors: Vec<Hit<K>>,
    ) -> Vec<Fused<K>> {
        let count = match self.nearness {
            Nearness::Nearest(count) => count,
            Nearness::Within(_) => self.window,
        };
        let mut vectors = best(vectors, count, false);
        for Hit { value, .. } in &mut vectors {
            *value = match metric {
                Metric::L2 => 1.0 / (1.0 + *value),
                Metric::InnerProduct | Metric::Cosine => (1.0 + (1.0 - *value)) / 2.0,
            };
        }
        self.fusion.fuse([best(texts, self.window, true), vectors])
    }
}
