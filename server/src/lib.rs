//! The server, in layers. Each module imports only those that are declared before it, which
//! `tests/layers.rs` checks. A lower layer reaches a higher one through a trait of its own.

#[cfg(test)]
mod generated_docs;

mod host;

mod config;

mod service;

mod command;

mod acl;

mod client;

mod diagnosis;

mod admission;

mod script;

mod order;

mod core;

mod net;

mod persistence;

mod replication;

mod cluster;

mod server;

mod report;

mod shutdown;

mod commands;

mod check;

mod startup;

#[cfg(feature = "scaling")]
pub mod scaling;

#[cfg(test)]
mod simulator;

pub use host::files::nameless;
pub use net::tls::client_tls;
pub use startup::main;
