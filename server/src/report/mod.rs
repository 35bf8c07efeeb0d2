//! Readings of the whole server, for INFO, MEMORY and the metrics port. None waits for a shard.

pub(crate) mod cluster;
mod health;
pub(crate) mod info;
mod memory;
pub(crate) mod metrics;

pub(crate) use self::memory::Memory;
