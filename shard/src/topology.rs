//! Which shard owns which key.

use tessera_protocol::slot;

/// The most shards that a server can have.
pub const MAX_SHARDS: usize = 64;

/// The owner of a hash slot. Neighbouring slots go to different shards, so any range spreads evenly.
#[inline]
pub fn shard_of_slot(slot: u16, shards: usize) -> usize {
    (u32::from(slot) % shards as u32) as usize
}

#[inline]
pub(crate) fn shard_of(key: &[u8], shards: usize) -> usize {
    shard_of_slot(slot(key), shards)
}

/// A set of shard numbers. It iterates in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(pub u64);

impl ShardSet {
    pub const EMPTY: Self = Self(0);

    #[inline]
    pub fn only(shard: usize) -> Self {
        Self(1 << shard)
    }

    pub fn first_n(shards: usize) -> Self {
        Self(u64::MAX >> (MAX_SHARDS - shards))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    #[inline]
    pub fn has_several(self) -> bool {
        self.0 & self.0.wrapping_sub(1) != 0
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    /// The lowest member of a set that is not empty.
    #[inline]
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    /// Removes and returns the first member at or after `shard`, going round.
    #[inline]
    pub fn pop_from(&mut self, shard: usize) -> Option<usize> {
        let offset = Self(self.0.rotate_right(shard as u32)).iter().next()?;
        let member = (shard + offset) % MAX_SHARDS;
        self.0 &= !(1 << member);
        Some(member)
    }

    /// How many members are below `shard`.
    #[inline]
    pub(crate) fn rank(self, shard: usize) -> usize {
        Self(self.0 & ((1 << shard) - 1)).len()
    }

    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let shard = (!self.is_empty()).then_some(self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(shard)
        })
    }
}

impl std::ops::BitOrAssign for ShardSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
