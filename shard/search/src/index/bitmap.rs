//! A set of small numbers.

/// The places of a word's set bits, from the lowest.
#[inline]
pub(crate) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    (0..word.count_ones()).map(move |_| {
        let bit = word.trailing_zeros();
        word &= word - 1;
        bit as usize
    })
}

#[derive(Clone, Default)]
pub(crate) struct Bitmap(Vec<u64>);

impl Bitmap {
    /// With room for the numbers below `end`.
    pub(crate) fn below(end: u32) -> Self {
        Self(vec![0; (end as usize).div_ceil(64)])
    }

    #[inline]
    pub(crate) fn insert(&mut self, number: u32) {
        let word = number as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (number % 64);
    }

    pub(crate) fn remove(&mut self, number: u32) {
        self.0[number as usize / 64] &= !(1 << (number % 64));
    }

    #[inline]
    pub(crate) fn contains(&self, number: u32) -> bool {
        (self.0.get(number as usize / 64)).is_some_and(|word| word >> (number % 64) & 1 != 0)
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        (self.0.iter_mut().zip(&other.0)).for_each(|(word, other)| *word |= other);
    }

    /// In order.
    pub(crate) fn to_vec(&self) -> Vec<u32> {
        let len = self.0.iter().map(|word| word.count_ones() as usize).sum();
        let mut numbers = Vec::with_capacity(len);
        for (first, word) in (0..).step_by(64).zip(&self.0) {
            numbers.extend(ones(*word).map(|bit| first + bit as u32));
        }
        numbers
    }

    pub(crate) fn memory(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}
