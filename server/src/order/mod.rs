//! Ordered batches: how many cores give the answers that one would.
//!
//! A [`Core`] parses what its connections sent into a batch (`dispatch`), splits it into one part
//! for each shard and at most one rendezvous (`router`), and publishes it (`sequencer`). Every shard
//! runs its inbox in order (`executor`), and the parts come back with their replies (`delivery`).
//! Nothing here touches a socket, and no reply to a data command depends on a clock that is read
//! here, so the simulator drives exactly this code.

mod accounts;
mod admission;
mod applier;
mod backlog;
mod batch;
mod budget;
mod client_memory;
mod connection;
mod core;
mod delivery;
mod dispatch;
mod executor;
mod fence;
mod herald;
mod journal;
mod links;
mod loan;
mod part;
mod places;
mod prefetch;
mod publication;
mod pushback;
mod pushes;
mod quotas;
mod record;
mod rendezvous;
mod replication;
mod router;
mod run;
#[cfg(feature = "scaling")]
pub(crate) mod scaling;
mod sequencer;
mod settlement;
#[cfg(test)]
mod simulator;
mod slots;
mod snapshot;
mod spares;
mod spending;
mod station;
mod upkeep;
mod waits;
mod withdrawal;

pub(crate) use applier::Applier;
pub(crate) use budget::Budget;
pub(crate) use client_memory::ClientMemory;
pub(crate) use herald::Herald;
pub(crate) use journal::{Journal, Outcome, Passage};
pub(crate) use pushes::Notice;
pub(crate) use sequencer::Sequencer;
pub(crate) use snapshot::{Feed, Snapshot};
pub(crate) use station::{Bell, News, Station};

pub(crate) use self::core::{Core, Slot, Sockets};
