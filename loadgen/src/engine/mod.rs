//! Sends load and times it.
//!
//! A workload gives each connection a `job`, which decides what to send, and a `schedule` decides
//! when. A `phase` spreads the connections over `worker` threads. Times are nanoseconds from the
//! start of the phase.

pub(crate) mod clock;
pub(crate) mod cluster;
pub(crate) mod connection;
pub(crate) mod extent;
pub(crate) mod job;
pub(crate) mod keys;
pub(crate) mod phase;
pub(crate) mod schedule;
pub(crate) mod template;
mod worker;
