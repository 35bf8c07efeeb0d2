//! Readings of the whole server, for INFO, MEMORY and the metrics port. None waits for a shard.

mod memory;
pub(crate) mod metrics;

pub(crate) use self::memory::Memory;
