//! KNN and VECTOR_RANGE.

use super::Node;
use super::explain::general;
use crate::Result;
use crate::definition::{Definition, FieldKind, VectorField};
use crate::words::{Code, choose, parse_decimal};

const MAX_K: usize = 1 << 58;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// K, which may be 0 or far more than there are documents: nothing may be sized by it.
    Nearest(usize),
    /// A radius, which is included.
    Within(f64),
}

/// HYBRID_POLICY
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Batches,
    /// ADHOC_BF: every document that passes the filter is measured.
    BruteForce,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VectorQuery {
    pub field: usize,
    /// It has the size of the field's vectors.
    pub vector: Vec<u8>,
    pub reach: Reach,
    pub filter: Option<Node>,
    /// The name that the distance is yielded under.
    pub distance: Option<Vec<u8>>,
    /// At least 1, and unbounded, as is `batch_size`.
    pub ef_runtime: Option<usize>,
    pub epsilon: Option<f64>,
    pub policy: Option<Policy>,
    pub batch_size: Option<usize>,
}

impl VectorQuery {
    /// Checks a clause on the field of this name. `arguments` are names and values, such as EF_RUNTIME's.
    pub fn new(
        definition: &Definition,
        name: &[u8],
        vector: &[u8],
        reach: Reach,
        filter: Option<Node>,
        arguments: &[(Vec<u8>, Vec<u8>)],
    ) -> Result<Self> {
        let (field, found) = definition
            .field(name)
            .ok_or_else(|| Code::Syntax.around("Unknown field `", name, "`"))?;
        let FieldKind::Vector(schema) = &found.kind else {
            return Err(Code::Syntax.around("Expected a VECTOR field `", name, "`"));
        };
        let bad = |what| {
            Err(Code::QueryBad.error(format!("Error parsing vector similarity query: {what}")))
        };
        let (size, expected) = (vector.len(), schema.bytes());
        match reach {
            _ if size != expected => {
                return bad(format!(
                    "query vector blob size ({size}) does not match index's expected size ({expected})."
                ));
            }
            Reach::Within(radius) if radius < 0.0 => {
                return bad(format!(
                    "negative radius ({}) given in a range query",
                    general(radius)
                ));
            }
            Reach::Nearest(k) if k > MAX_K => {
                return bad(format!(
                    "query KNN K parameter is too large, must not exceed {MAX_K}"
                ));
            }
            _ => {}
        }
        let mut query = Self {
            field,
            vector: vector.to_vec(),
            reach,
            filter,
            distance: None,
            ef_runtime: None,
            epsilon: None,
            policy: None,
            batch_size: None,
        };
        let tuned = query.tune(arguments, schema);
        tuned.map_err(|(code, message)| {
            code.error(format!(
                "{message} (Error parsing vector similarity parameters)"
            ))
        })?;
        Ok(query)
    }

    fn tune(
        &mut self,
        arguments: &[(Vec<u8>, Vec<u8>)],
        schema: &VectorField,
    ) -> std::result::Result<(), Refusal> {
        let (has_graph, is_vamana) = (schema.hnsw.is_some(), schema.vamana.is_some());
        let is_range = matches!(self.reach, Reach::Within(_));
        let bad_value = (Code::ValueBad, "Invalid value was given");
        for (name, value) in arguments {
            let count = str::from_utf8(value)
                .ok()
                .and_then(|value| value.parse().ok())
                .filter(|count| *count > 0);
            match &name.to_ascii_uppercase()[..] {
                b"EF_RUNTIME" if has_graph && !is_vamana && !is_range => {
                    set(&mut self.ef_runtime, count, bad_value)?
                }
                b"SEARCH_WINDOW_SIZE" if is_vamana => set(&mut self.ef_runtime, count, bad_value)?,
                // These two tune structures that the graph does not have.
                b"SEARCH_BUFFER_CAPACITY" if is_vamana => _ = count.ok_or(bad_value)?,
                b"USE_SEARCH_HISTORY" if is_vamana => choose(
                    &[("ON", ()), ("OFF", ()), ("AUTO", ()), ("DEFAULT", ())],
                    value,
                )
                .ok_or(bad_value)?,
                b"EPSILON" if has_graph && is_range => {
                    set(
                        &mut self.epsilon,
                        parse_decimal(value).filter(|epsilon| *epsilon > 0.0),
                        bad_value,
                    )?;
                }
                b"EPSILON" if has_graph => {
                    return Err((
                        Code::RangeAttrNonRange,
                        "range query attributes were sent for a non-range query",
                    ));
                }
                b"BATCH_SIZE" | b"HYBRID_POLICY" if is_range || self.filter.is_none() => {
                    return Err((
                        Code::HybridAttrNonHybrid,
                        "hybrid query attributes were sent for a non-hybrid query",
                    ));
                }
                b"BATCH_SIZE" => set(&mut self.batch_size, count, bad_value)?,
                b"HYBRID_POLICY" => {
                    let policy = choose(
                        &[
                            ("BATCHES", Policy::Batches),
                            ("ADHOC_BF", Policy::BruteForce),
                        ],
                        value,
                    );
                    set(
                        &mut self.policy,
                        policy,
                        (Code::HybridPolicyBad, "invalid hybrid policy was given"),
                    )?;
                }
                _ => return Err((Code::OptionInvalid, "Invalid option")),
            }
        }
        match (self.policy, self.batch_size, self.ef_runtime) {
            (Some(Policy::BruteForce), Some(_), _) => Err((
                Code::AdhocBatchSize,
                "'batch size' is irrelevant for the selected policy",
            )),
            (Some(Policy::BruteForce), _, Some(_)) => Err((
                Code::AdhocEfRuntime,
                "'EF_RUNTIME' is irrelevant for the selected policy",
            )),
            _ => Ok(()),
        }
    }
}

type Refusal = (Code, &'static str);

fn set<T>(
    argument: &mut Option<T>,
    value: Option<T>,
    if_bad: Refusal,
) -> std::result::Result<(), Refusal> {
    if argument.is_some() {
        return Err((Code::ParamDup, "Parameter was specified twice"));
    }
    *argument = Some(value.ok_or(if_bad)?);
    Ok(())
}
