//! The matrix by which a vector set reduces the dimension of its vectors.

/// So many rows are summed together, since each sum must wait for its own last addition.
const ROWS: usize = 8;

#[derive(Clone)]
pub struct Projection {
    input_dimension: usize,
    /// Rows of little-endian `f32`, one for each element of the output.
    matrix: Box<[u8]>,
}

impl Projection {
    /// The first rows of a Hadamard matrix, as in Redis.
    pub fn hadamard(input_dimension: usize, output_dimension: usize) -> Self {
        let weight = (1.0 / (input_dimension as f64).sqrt()) as f32;
        let weights = [weight, -weight].map(f32::to_le_bytes);
        let mut matrix = Vec::with_capacity(input_dimension * output_dimension);
        for row in 0..output_dimension {
            let entry = |column: usize| weights[(row & column).count_ones() as usize % 2];
            matrix.extend((0..input_dimension).map(entry));
        }
        let matrix = matrix.into_flattened().into();
        Self {
            input_dimension,
            matrix,
        }
    }

    /// A saved matrix, if it has the size that the dimensions call for.
    pub fn from_bytes(
        matrix: Vec<u8>,
        input_dimension: usize,
        output_dimension: usize,
    ) -> Option<Self> {
        let is_sound = (1..=input_dimension).contains(&output_dimension)
            && input_dimension <= crate::MAX_DIMENSION
            && matrix.len() == 4 * input_dimension * output_dimension;
        let matrix = matrix.into();
        is_sound.then_some(Self {
            input_dimension,
            matrix,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.matrix
    }

    pub fn input_dimension(&self) -> usize {
        self.input_dimension
    }

    /// `input` has the input's dimension.
    pub fn apply(&self, input: &[f32]) -> Vec<f32> {
        let rows = Vec::from_iter(self.matrix.as_chunks().0.chunks(self.input_dimension));
        let mut output = Vec::with_capacity(rows.len());
        for group in rows.chunks(ROWS) {
            let rows: [_; ROWS] = std::array::from_fn(|at| &group[at % group.len()][..input.len()]);
            let mut sums = [0.0; ROWS];
            for (column, number) in input.iter().enumerate() {
                for (sum, row) in sums.iter_mut().zip(rows) {
                    *sum += f32::from_le_bytes(row[column]) * number;
                }
            }
            output.extend(&sums[..group.len()]);
        }
        output
    }
}
