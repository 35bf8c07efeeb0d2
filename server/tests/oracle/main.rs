//! Tests that need real Redis. scripts/interop installs it and runs them.

#[path = "../support/mod.rs"]
mod support;

mod differential;
mod keyspace;
mod transcripts;
