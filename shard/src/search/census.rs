//! What a shard tells INFO of its indexes.

use super::Indexes;

pub struct IndexCensus {
    /// These two are the same on every shard.
    pub indexes: usize,
    pub cursors: usize,
    /// The numbers of the indexes that have yet to take in some of its keys.
    pub building: Vec<usize>,
    pub documents: usize,
    /// The bytes that count towards `maxmemory`.
    pub memory: usize,
}

impl Indexes {
    pub(crate) fn census(&self) -> IndexCensus {
        IndexCensus {
            indexes: self.all.len(),
            cursors: self.iter().map(|it| it.activity.cursor_count()).sum(),
            building: self.building.iter().copied().collect(),
            documents: self.iter().map(|it| it.partition.counts().0).sum(),
            memory: self.memory()[0],
        }
    }
}
