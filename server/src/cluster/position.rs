//! How much of a shard's history some data holds.
//!
//! A primary begins a new lineage each time it starts to serve, and writes that into the first digits
//! of its replication id. So the id and offset that go with a snapshot, an append-only file or a
//! replica's memory can be compared with any other of the shard.

use std::fmt::{self, Display};

use super::Id;

/// Later ones compare as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lineage {
    /// The first digits of the shard's id.
    shard: u32,
    /// The primary's, which is higher than that of any before it.
    epoch: u64,
    /// Counts the times that this primary has begun to serve.
    pub(super) run: u32,
}

fn hex(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn tag(shard: Id) -> u32 {
    hex(&shard.as_ref()[..6]).expect("an id is hexadecimal") as u32
}

impl Lineage {
    pub(super) fn new(shard: Id, epoch: u64, run: u32) -> Self {
        let (shard, run) = (tag(shard), run.min(0xff_ffff));
        Self { shard, epoch, run }
    }

    pub(super) fn is_of(self, shard: Id) -> bool {
        self.shard == tag(shard)
    }
}

impl Display for Lineage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:06x}{:016x}{:06x}", self.shard, self.epoch, self.run)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DataPosition {
    pub(super) lineage: Lineage,
    pub(super) offset: u64,
}

impl DataPosition {
    /// An id that has no lineage gives that of no shard.
    pub(super) fn in_stream(id: &str, offset: u64) -> Option<Self> {
        let digits = |range| hex(id.as_bytes().get(range)?);
        let lineage = Lineage {
            shard: digits(0..6)? as u32,
            epoch: digits(6..22)?,
            run: digits(22..28)? as u32,
        };
        Some(Self { lineage, offset })
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (lineage, offset) = text.split_once('+')?;
        Self::in_stream(lineage, offset.parse().ok()?)
    }
}

impl Display for DataPosition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}+{}", self.lineage, self.offset)
    }
}
