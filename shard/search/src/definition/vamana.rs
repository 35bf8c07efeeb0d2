//! The parameters of an SVS-VAMANA field.
//!
//! Its vectors go into the same graph as an HNSW field's, with as many links and the same beams. They are never
//! compressed, so the parameters of compression are only shown and saved.

use super::{Element, Hnsw, MAX_M, VectorField};
use crate::Result;
use crate::words::{Code, Read, Words, name_in};

const MIN_TRAINING_THRESHOLD: usize = 1024;
const LEAN: u64 = 1 << 16;

/// With their numbers in a snapshot.
const COMPRESSIONS: [(&str, u64); 8] = [
    ("NO_COMPRESSION", 0),
    ("GlobalSQ8", 1),
    ("LVQ4", 4),
    ("LVQ8", 8),
    ("LVQ4x4", 0x404),
    ("LVQ4x8", 0x804),
    ("LeanVec4x8", LEAN | 0x804),
    ("LeanVec8x8", LEAN | 0x808),
];

/// What it has besides the parameters that HNSW has too. A 0 is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vamana {
    pub(super) degree: usize,
    pub(super) compression: u64,
    pub(super) training_threshold: usize,
    pub(super) reduced_dimension: usize,
}

impl Vamana {
    pub(super) const DEFAULT: Self = Self {
        degree: 32,
        compression: 0,
        training_threshold: 0,
        reduced_dimension: 0,
    };

    pub(super) const PARAMETERS: &[&str] = &[
        "GRAPH_MAX_DEGREE",
        "CONSTRUCTION_WINDOW_SIZE",
        "SEARCH_WINDOW_SIZE",
        "EPSILON",
        "COMPRESSION",
        "TRAINING_THRESHOLD",
        "REDUCE",
    ];

    pub(super) fn read(&mut self, name: &str, words: &mut Words) -> Read<()> {
        match name {
            "GRAPH_MAX_DEGREE" => self.degree = words.at_least(1)?,
            "COMPRESSION" => self.compression = words.choice(&COMPRESSIONS[2..])?,
            "TRAINING_THRESHOLD" => self.training_threshold = words.at_least(1)?,
            _ => self.reduced_dimension = words.at_least(1)?,
        }
        Ok(())
    }

    /// Checks the parameters against each other, and fills in those that follow from others.
    pub(super) fn complete(&mut self, element: Element, dimension: usize) -> Result {
        let fault = match self.training_threshold {
            _ if ![Element::Float16, Element::Float32].contains(&element) => {
                "Not supported data type is given. Expected: FLOAT16, FLOAT32"
            }
            1..MIN_TRAINING_THRESHOLD => {
                "Invalid TRAINING_THRESHOLD: cannot be lower than DEFAULT_BLOCK_SIZE (1024)"
            }
            1.. if self.compression == 0 => {
                "TRAINING_THRESHOLD is irrelevant when compression was not requested"
            }
            _ if self.reduced_dimension > 0 && !self.is_lean() => {
                "REDUCE is irrelevant when compression is not of type LeanVec"
            }
            _ => {
                if self.compression != 0 && self.training_threshold == 0 {
                    self.training_threshold = 10 * MIN_TRAINING_THRESHOLD;
                }
                if self.is_lean() && self.reduced_dimension == 0 {
                    self.reduced_dimension = dimension / 2;
                }
                return Ok(());
            }
        };
        Err(Code::ParseArgs.error(fault))
    }

    fn is_lean(&self) -> bool {
        self.compression & LEAN != 0
    }

    pub(super) fn has_known_compression(&self) -> bool {
        COMPRESSIONS.iter().any(|it| it.1 == self.compression)
    }

    pub(super) fn compression(&self) -> &'static str {
        name_in(&COMPRESSIONS, &self.compression)
    }

    /// A node of the graph's lowest layer has 2M links.
    pub(super) fn apply_to(self, field: &mut VectorField, hnsw: Hnsw) {
        let m = self.degree.div_ceil(2).min(MAX_M);
        (field.hnsw, field.vamana) = (Some(Hnsw { m, ..hnsw }), Some(self));
    }
}
