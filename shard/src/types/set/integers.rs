//! The packed form of a set of integers: ascending, in as many bytes each as the widest needs.

/// The integers of a packed set, without the byte that gives their width.
#[derive(Clone, Copy)]
pub(super) struct Integers<'a> {
    pub(super) width: usize,
    pub(super) bytes: &'a [u8],
}

/// How many bytes hold `value` in two's complement.
pub(super) fn width_of(value: i64) -> usize {
    (64 - (value ^ (value >> 63)).leading_zeros() as usize) / 8 + 1
}

/// The packed set of some ascending integers.
pub(super) fn encode(ascending: &[i64]) -> Vec<u8> {
    let width = (ascending.iter().copied().map(width_of).max()).unwrap_or(1);
    let mut bytes = Vec::with_capacity(1 + ascending.len() * width);
    bytes.push(width as u8);
    for value in ascending {
        bytes.extend_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

impl Integers<'_> {
    pub(super) fn len(self) -> usize {
        self.bytes.len() / self.width
    }

    #[inline]
    pub(super) fn get(self, position: usize) -> i64 {
        let bytes = &self.bytes[position * self.width..][..self.width];
        let (top, rest) = bytes.split_last().expect("the width is at least 1");
        (rest.iter().rev()).fold((*top as i8).into(), |value, byte| {
            value << 8 | i64::from(*byte)
        })
    }

    pub(super) fn iter(self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(move |position| self.get(position))
    }

    /// The value's position, or else the one that it would have.
    pub(super) fn search(self, value: i64) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.get(middle) {
                found if found == value => return Ok(middle),
                found if found < value => low = middle + 1,
                _ => high = middle,
            }
        }
        Err(low)
    }
}
