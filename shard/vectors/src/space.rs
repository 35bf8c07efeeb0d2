//! What vectors are made of, and how far apart they are.

use std::borrow::Cow;

use crate::Quantisation;
use crate::kernels::{Kernel, Sum};

pub const MAX_DIMENSION: usize = 1 << 16;

/// The type of a vector's little-endian elements, numbered as RediSearch saves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float32,
    Float64,
    BFloat16,
    Float16,
    Int8,
    UInt8,
}

impl Element {
    pub const ALL: [Self; 6] = [
        Self::Float32,
        Self::Float64,
        Self::BFloat16,
        Self::Float16,
        Self::Int8,
        Self::UInt8,
    ];

    pub fn size(self) -> usize {
        match self {
            Self::Float64 => 8,
            Self::Float32 => 4,
            Self::BFloat16 | Self::Float16 => 2,
            Self::Int8 | Self::UInt8 => 1,
        }
    }
}

/// Numbered as RediSearch saves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// The square of the Euclidean distance.
    L2,
    /// One minus the dot product.
    InnerProduct,
    /// One minus the cosine. A vector of zeros is at 1 from all.
    Cosine,
}

/// A vector in the form in which its space measures it.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// For a cosine of elements too coarse to be normalised, their norm. For Q8, what 127 stands for.
    pub scale: f32,
}

impl Vector<'_> {
    pub fn into_owned(self) -> Vector<'static> {
        Vector {
            bytes: self.bytes.into_owned().into(),
            scale: self.scale,
        }
    }

    #[inline(always)]
    pub(crate) fn point(&self) -> Point<'_> {
        Point {
            bytes: &self.bytes,
            scale: self.scale,
        }
    }
}

/// A borrowed [`Vector`].
#[derive(Clone, Copy)]
pub(crate) struct Point<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) scale: f32,
}

/// How a kernel's sum becomes a distance.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Formula {
    Sum,
    OneMinusSum,
    /// `Space::vector` divides by the norm.
    OneMinusNormalised,
    OneMinusOverNorms,
    Q8,
    Bits,
}

/// Vectors of one type and dimension, with a metric.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    kernel: Kernel,
    formula: Formula,
    element: Element,
    dimension: u32,
    vector_len: u32,
}

impl Space {
    /// The space of a search index, if the dimension is from 1 to [`MAX_DIMENSION`].
    pub fn new(element: Element, metric: Metric, dimension: usize) -> Option<Self> {
        let products = Sum::Products(element);
        let (sum, formula) = match (metric, element.size()) {
            (Metric::L2, _) => (Sum::SquaredDifferences(element), Formula::Sum),
            (Metric::InnerProduct, _) => (products, Formula::OneMinusSum),
            (Metric::Cosine, 4..) => (products, Formula::OneMinusNormalised),
            (Metric::Cosine, _) => (products, Formula::OneMinusOverNorms),
        };
        (1..=MAX_DIMENSION).contains(&dimension).then(|| Self {
            kernel: Kernel::fastest(sum),
            formula,
            element,
            dimension: dimension as u32,
            vector_len: (dimension * element.size()) as u32,
        })
    }

    /// The space of a vector set, whose vectors come from [`Quantisation::encode`]. Distances are
    /// from 0 to 2.
    pub fn quantised(quantisation: Quantisation, dimension: usize) -> Option<Self> {
        let space = |element| Self::new(element, Metric::InnerProduct, dimension);
        Some(match quantisation {
            Quantisation::None => space(Element::Float32)?,
            Quantisation::Q8 => Self {
                formula: Formula::Q8,
                ..space(Element::Int8)?
            },
            Quantisation::Binary => {
                let bytes = space(Element::UInt8)?;
                Self {
                    kernel: Kernel::fastest(Sum::DifferingBits),
                    formula: Formula::Bits,
                    vector_len: bytes.dimension.div_ceil(64) * 8,
                    ..bytes
                }
            }
        })
    }

    pub fn dimension(&self) -> usize {
        self.dimension as usize
    }

    /// The bytes of a vector.
    pub fn vector_len(&self) -> usize {
        self.vector_len as usize
    }

    /// Prepares raw elements, if they are as many as the dimension. Only FLOAT32 and FLOAT64 under
    /// the cosine are copied: they are normalised.
    pub fn vector<'a>(&self, raw: &'a [u8]) -> Option<Vector<'a>> {
        if raw.len() != self.vector_len() {
            return None;
        }
        let norm = || self.kernel.sum(raw, raw).sqrt();
        let (bytes, scale) = match (self.formula, self.element) {
            (Formula::OneMinusNormalised, Element::Float64) => {
                let norm = norm();
                let divide = |bytes| (f64::from_le_bytes(bytes) / norm).to_le_bytes();
                (normalised(raw, norm, divide), 1.0)
            }
            (Formula::OneMinusNormalised, _) => {
                let numbers = raw.as_chunks().0.iter().copied().map(f32::from_le_bytes);
                let norm = numbers.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt() as f32;
                let divide = |bytes| (f32::from_le_bytes(bytes) / norm).to_le_bytes();
                (normalised(raw, norm.into(), divide), 1.0)
            }
            (Formula::OneMinusOverNorms, _) => (raw.into(), norm() as f32),
            _ => (raw.into(), 1.0),
        };
        Some(Vector { bytes, scale })
    }

    /// It has the precision of an `f32`, unless the elements are FLOAT64.
    pub fn distance(&self, a: &Vector, b: &Vector) -> f64 {
        self.between(a.point(), b.point())
    }

    /// The distance of two vectors that are not prepared, if both have the right length.
    pub fn raw_distance(&self, a: &[u8], b: &[u8]) -> Option<f64> {
        Some(self.distance(&self.vector(a)?, &self.vector(b)?))
    }

    pub(crate) fn is_double(&self) -> bool {
        self.element == Element::Float64
    }

    #[inline(always)]
    pub(crate) fn between(&self, a: Point, b: Point) -> f64 {
        let sum = self.kernel.sum(a.bytes, b.bytes);
        f64::from(match self.formula {
            Formula::Sum if self.is_double() => return sum,
            _ if self.is_double() => return 1.0 - sum,
            Formula::Sum => sum as f32,
            Formula::OneMinusSum | Formula::OneMinusNormalised => 1.0 - sum as f32,
            Formula::OneMinusOverNorms | Formula::Q8 if a.scale == 0.0 || b.scale == 0.0 => 1.0,
            Formula::OneMinusOverNorms => 1.0 - sum as f32 / (a.scale * b.scale),
            Formula::Q8 => {
                let unit = (a.scale / 127.0) * (b.scale / 127.0);
                (1.0 - sum as f32 * unit).clamp(0.0, 2.0)
            }
            Formula::Bits => sum as f32 * 2.0 / self.dimension as f32,
        })
    }
}

fn normalised<const SIZE: usize>(
    raw: &[u8],
    norm: f64,
    divide: impl Fn([u8; SIZE]) -> [u8; SIZE],
) -> Cow<'_, [u8]> {
    if norm == 0.0 || norm == 1.0 {
        return raw.into();
    }
    let elements = Vec::from_iter(raw.as_chunks().0.iter().copied().map(divide));
    elements.into_flattened().into()
}
