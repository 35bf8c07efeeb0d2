//! The parameters of a VECTOR field.

use super::Vamana;
use crate::Result;
use crate::words::{Code, Fault, OfOption, Words, name_in};

/// The most elements in a vector.
pub const MAX_DIMENSION: usize = tessera_vectors::MAX_DIMENSION;
/// The greatest `M` of an HNSW field.
pub const MAX_M: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float32,
    Float64,
    BFloat16,
    Float16,
    Int8,
    Uint8,
}

impl Element {
    /// In the order of their numbers in a snapshot.
    pub(super) const NAMES: [(&str, Self); 6] = [
        ("FLOAT32", Self::Float32),
        ("FLOAT64", Self::Float64),
        ("BFLOAT16", Self::BFloat16),
        ("FLOAT16", Self::Float16),
        ("INT8", Self::Int8),
        ("UINT8", Self::Uint8),
    ];

    pub fn name(self) -> &'static str {
        name_in(&Self::NAMES, &self)
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Float64 => 8,
            Self::Float32 => 4,
            Self::BFloat16 | Self::Float16 => 2,
            Self::Int8 | Self::Uint8 => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    L2,
    InnerProduct,
    Cosine,
}

impl Metric {
    /// In the order of their numbers in a snapshot.
    pub(super) const NAMES: [(&str, Self); 3] = [
        ("L2", Self::L2),
        ("IP", Self::InnerProduct),
        ("COSINE", Self::Cosine),
    ];

    pub fn name(self) -> &'static str {
        name_in(&Self::NAMES, &self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hnsw {
    /// From 1 to [`MAX_M`].
    pub m: usize,
    /// At least 1, and as great as a client likes: nothing may be sized by it.
    pub ef_construction: usize,
    /// As `ef_construction`.
    pub ef_runtime: usize,
    /// `None` stands for 0.01.
    pub epsilon: Option<f64>,
}

impl Hnsw {
    pub(super) const DEFAULT: Self = Self {
        m: 16,
        ef_construction: 200,
        ef_runtime: 10,
        epsilon: None,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VectorField {
    pub element: Element,
    pub dimension: usize,
    pub metric: Metric,
    /// Its JSON path may give a document several vectors.
    pub multi: bool,
    /// `None` is FLAT.
    pub hnsw: Option<Hnsw>,
    /// It was declared as SVS-VAMANA, and `hnsw` follows from that.
    pub vamana: Option<Vamana>,
}

impl VectorField {
    /// The size of one vector.
    pub fn bytes(&self) -> usize {
        self.dimension * self.element.bytes()
    }

    pub fn algorithm(&self) -> &'static str {
        match (self.vamana, self.hnsw) {
            (Some(_), _) => "SVS-VAMANA",
            (None, Some(_)) => "HNSW",
            (None, None) => "FLAT",
        }
    }

    pub(super) fn read(words: &mut Words) -> Result<Self> {
        let algorithm = words
            .choice(&["FLAT", "HNSW", "SVS-VAMANA"].map(|name| (name, name)))
            .of("vector similarity algorithm")?;
        let is_hnsw = algorithm == "HNSW";
        let count: usize = words
            .integer()
            .of("vector similarity number of parameters")?;
        if !is_hnsw && count % 2 == 1 {
            return Err(Code::ParseArgs.error(format!(
                "Bad number of arguments for vector similarity index: got {count} but expected even \
                 number as algorithm parameters (should be submitted as named arguments)"
            )));
        }
        let too_few =
            |_| Code::ParseArgs.error("Bad arguments for vector similarity: not enough arguments");
        let mut given = words
            .slice(if is_hnsw {
                count
            } else {
                count.min(words.len())
            })
            .map_err(too_few)?;

        let own: &[&str] = match algorithm {
            "FLAT" => &["INITIAL_CAP", "BLOCK_SIZE"],
            "HNSW" => &[
                "INITIAL_CAP",
                "M",
                "EF_CONSTRUCTION",
                "EF_RUNTIME",
                "EPSILON",
            ],
            _ => Vamana::PARAMETERS,
        };
        let mut vamana = Vamana::DEFAULT;
        let (mut element, mut dimension, mut metric) = (None, None, None);
        let mut hnsw = Hnsw::DEFAULT;
        while let Some(word) = given.peek() {
            let shared = given.one_of(&["TYPE", "DIM", "DISTANCE_METRIC"]);
            let Some(name) = shared.or_else(|| given.one_of(own)) else {
                return Err(Code::ParseArgs.around(
                    &format!("Bad arguments for algorithm {algorithm}: "),
                    word,
                    "",
                ));
            };
            let read = match name {
                "TYPE" => given
                    .choice(&Element::NAMES)
                    .map(|value| element = Some(value)),
                "DIM" => given.at_least(1).map(|value| dimension = Some(value)),
                "DISTANCE_METRIC" => given
                    .choice(&Metric::NAMES)
                    .map(|value| metric = Some(value)),
                "M" => given.at_least(1).map(|value| hnsw.m = value),
                "EF_CONSTRUCTION" | "CONSTRUCTION_WINDOW_SIZE" => {
                    given.at_least(1).map(|value| hnsw.ef_construction = value)
                }
                "EF_RUNTIME" | "SEARCH_WINDOW_SIZE" => {
                    given.at_least(1).map(|value| hnsw.ef_runtime = value)
                }
                "EPSILON" => given.double().and_then(|value| {
                    hnsw.epsilon = (value > 0.0).then_some(value);
                    if value < 0.0 {
                        Err(Fault::OutOfBounds)
                    } else {
                        Ok(())
                    }
                }),
                "INITIAL_CAP" | "BLOCK_SIZE" => given
                    .at_least::<usize>((name == "BLOCK_SIZE").into())
                    .map(drop),
                _ => vamana.read(name, &mut given),
            };
            read.of(&format!("vector similarity {algorithm} index `{name}`"))?;
        }
        if given.position() < count {
            return Err(Code::ParseArgs.error(format!(
                "Expected {count} parameters but got {}",
                given.position()
            )));
        }
        let missing = |name| {
            Code::ParseArgs.error(format!(
                "Missing mandatory parameter: cannot create {algorithm} index without specifying {name} argument"
            ))
        };
        let mut field = Self {
            element: element.ok_or_else(|| missing("TYPE"))?,
            dimension: dimension.ok_or_else(|| missing("DIM"))?,
            metric: metric.ok_or_else(|| missing("DISTANCE_METRIC"))?,
            multi: false,
            hnsw: is_hnsw.then_some(hnsw),
            vamana: None,
        };
        if algorithm == "SVS-VAMANA" {
            vamana.complete(field.element, field.dimension)?;
            vamana.apply_to(&mut field, hnsw);
        }
        field.check_limits().map(|()| field)
    }

    pub(super) fn check_limits(&self) -> Result {
        if self.dimension > MAX_DIMENSION {
            Err(Code::LimitOver.error(format!("Vector DIM is limited to {MAX_DIMENSION}")))
        } else if self.hnsw.is_some_and(|hnsw| hnsw.m > MAX_M) {
            Err(Code::LimitOver.error(format!("HNSW M is limited to {MAX_M}")))
        } else {
            Ok(())
        }
    }
}
