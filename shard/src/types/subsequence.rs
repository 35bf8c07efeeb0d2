//! The longest common subsequence of two strings.
//!
//! The classic table holds the answer's length for each pair of prefixes. Along a row that length
//! rises by 0 or 1, so a row here is one bit a cell, clear where it rises, and one addition makes 64
//! cells of the next row. The whole table stays, for the walk back that finds the subsequence.

/// Bytes of the subsequence that are adjacent in both strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) starts: [usize; 2],
    pub(crate) len: usize,
}

/// The runs, last first, with ties broken as Redis breaks them. `None` if the table cannot be
/// allocated.
pub(crate) fn common_runs(first: &[u8], second: &[u8]) -> Option<Vec<Run>> {
    let width = second.len().div_ceil(64);
    let table = fill_table(first, second, width)?;
    let mut runs: Vec<Run> = Vec::new();
    let (mut row, mut column) = (first.len(), second.len());
    while row > 0 && column > 0 {
        let at = column - 1;
        if first[row - 1] == second[at] {
            let starts = [row - 1, at];
            match runs.last_mut() {
                Some(run) if run.starts == [row, column] => {
                    (run.starts, run.len) = (starts, run.len + 1)
                }
                _ => runs.push(Run { starts, len: 1 }),
            }
            [row, column] = starts;
        } else if table[row * width + at / 64] & (1 << (at % 64)) == 0 {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    Some(runs)
}

/// A row of `width` words for each prefix of `first`.
fn fill_table(first: &[u8], second: &[u8], width: usize) -> Option<Vec<u64>> {
    let mut table = Vec::new();
    (table.try_reserve_exact((first.len() + 1).checked_mul(width)?)).ok()?;
    table.resize(width, u64::MAX);
    // Made on demand, so that they never take more room than the table.
    let mut positions: [Option<Vec<u64>>; 256] = [const { None }; 256];
    for &byte in first {
        let matches =
            positions[usize::from(byte)].get_or_insert_with(|| positions_of(byte, second));
        let mut carry = false;
        for &matching in &*matches {
            let above = table[table.len() - width];
            let sum;
            (sum, carry) = above.carrying_add(above & matching, carry);
            table.push(sum | (above & !matching));
        }
    }
    Some(table)
}

fn positions_of(byte: u8, string: &[u8]) -> Vec<u64> {
    let mut words = vec![0; string.len().div_ceil(64)];
    memchr::memchr_iter(byte, string).for_each(|at| words[at / 64] |= 1 << (at % 64));
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The matched positions, last first, from the classic table.
    fn model(first: &[u8], second: &[u8]) -> Vec<[usize; 2]> {
        let mut lens = vec![vec![0; second.len() + 1]; first.len() + 1];
        for (i, left) in first.iter().enumerate() {
            for (j, right) in second.iter().enumerate() {
                let diagonal = lens[i][j] + usize::from(left == right);
                lens[i + 1][j + 1] = diagonal.max(lens[i][j + 1]).max(lens[i + 1][j]);
            }
        }
        let (mut i, mut j, mut matched) = (first.len(), second.len(), Vec::new());
        while i > 0 && j > 0 {
            if first[i - 1] == second[j - 1] {
                (i, j) = (i - 1, j - 1);
                matched.push([i, j]);
            } else if lens[i - 1][j] > lens[i][j - 1] {
                i -= 1;
            } else {
                j -= 1;
            }
        }
        matched
    }

    #[test]
    fn agrees_with_the_classic_table() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let letters = rng.u8(1..40);
            let [first, second]: [Vec<u8>; 2] =
                [(); 2].map(|()| (0..rng.usize(..200)).map(|_| rng.u8(..letters)).collect());
            let matched: Vec<_> = (common_runs(&first, &second).unwrap().into_iter())
                .flat_map(|run| {
                    (0..run.len)
                        .rev()
                        .map(move |n| run.starts.map(|start| start + n))
                })
                .collect();
            assert_eq!(matched, model(&first, &second));
        }
    }
}
