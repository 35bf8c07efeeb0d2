//! The forms in which a vector set keeps its normalised vectors. The bytes are those of Redis, which
//! clients and files see, so the arithmetic is rounded as it is there.

use crate::Vector;

/// Numbered as Redis saves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantisation {
    /// An `f32` for each element.
    None,
    /// A signed byte for each, where 127 stands for the largest magnitude.
    Q8,
    /// A bit for each, set if it is positive, in whole words of 64.
    Binary,
}

impl Quantisation {
    /// Gives the vector, and the norm that it was divided by.
    pub fn encode(self, mut numbers: Vec<f32>) -> (Vector<'static>, f32) {
        let square = |sum: f32, x: &f32| sum + x * x;
        let (fours, rest) = numbers.as_chunks::<4>();
        let most = (fours.iter()).fold(0.0, |sum, four| sum + four.iter().fold(0.0, square));
        let squares = rest.iter().fold(most, square);
        let norm = if squares == 0.0 { 1.0 } else { squares.sqrt() };
        numbers.iter_mut().for_each(|x| *x /= norm);

        let (bytes, scale) = match self {
            Self::None => {
                let elements = Vec::from_iter(numbers.into_iter().map(f32::to_le_bytes));
                (elements.into_flattened(), 0.0)
            }
            Self::Q8 => {
                let largest = numbers.iter().fold(0.0, |most, x| x.abs().max(most));
                let steps = 127.0 / largest;
                // Adding just under a half and truncating rounds as `round` does, without a call.
                let round = |x: f32| (x + 0.5f32.next_down().copysign(x)) as i8 as u8;
                (numbers.iter().map(|x| round(x * steps)).collect(), largest)
            }
            Self::Binary => {
                let word = |numbers: &[f32]| {
                    let signs = numbers.iter().rev().map(|x| u64::from(*x > 0.0));
                    signs.fold(0, |word, sign| word << 1 | sign).to_le_bytes()
                };
                (numbers.chunks(64).flat_map(word).collect(), 0.0)
            }
        };
        let bytes = bytes.into();
        (Vector { bytes, scale }, norm)
    }

    /// As near to what was encoded as the form allows. Binary gives 1 and -1.
    pub fn decode(self, vector: &Vector, norm: f32, dimension: usize) -> Vec<f32> {
        let Vector { bytes, scale } = vector;
        match self {
            Self::None => (bytes.as_chunks().0.iter())
                .map(|bytes| f32::from_le_bytes(*bytes) * norm)
                .collect(),
            Self::Q8 => (bytes.iter())
                .map(|byte| f32::from(*byte as i8) * scale / 127.0 * norm)
                .collect(),
            Self::Binary => (0..dimension)
                .map(|at| f32::from(bytes[at / 8] >> (at % 8) & 1) * 2.0 - 1.0)
                .collect(),
        }
    }
}
