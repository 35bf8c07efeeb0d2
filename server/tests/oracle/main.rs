//! Tests that need real Redis. scripts/interop installs it and runs them.

#[path = "../../src/generated_docs.rs"]
mod generated_docs;
#[path = "../support/mod.rs"]
mod support;

mod bookkeeping;
mod differential;
mod effects;
mod loading;
mod metadata;
mod payloads;
mod replicating;
mod saving;
mod settings;
mod transcripts;
mod valkey;
