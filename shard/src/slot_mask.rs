//! A set of hash slots as a bit for each.

use tessera_protocol::SLOTS;

#[derive(Clone, PartialEq, Eq)]
pub struct SlotMask([u64; SLOTS / 64]);

impl Default for SlotMask {
    fn default() -> Self {
        Self([0; _])
    }
}

impl SlotMask {
    #[inline]
    pub fn contains(&self, slot: u16) -> bool {
        self.0[usize::from(slot) % SLOTS / 64] >> (slot % 64) & 1 != 0
    }

    #[inline]
    pub(crate) fn set(&mut self, slot: u16, is_in: bool) {
        let word = &mut self.0[usize::from(slot) % SLOTS / 64];
        *word = *word & !(1 << (slot % 64)) | u64::from(is_in) << (slot % 64);
    }

    /// Its slots that the other has too, or else those that the other lacks.
    pub(crate) fn select(&self, other: &Self, are_shared: bool) -> impl Iterator<Item = u16> {
        let words = (self.0.iter().zip(&other.0))
            .map(move |(own, other)| own & if are_shared { *other } else { !other });
        (words.zip((0..).step_by(64))).flat_map(|(mut word, first): (u64, u16)| {
            std::iter::from_fn(move || {
                let slot = (word != 0).then(|| first + word.trailing_zeros() as u16)?;
                word &= word - 1;
                Some(slot)
            })
        })
    }
}

impl FromIterator<u16> for SlotMask {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut mask = Self::default();
        slots.into_iter().for_each(|slot| mask.set(slot, true));
        mask
    }
}
