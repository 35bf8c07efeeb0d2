//! Tests of a running server that need nothing but Rust.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod admin;
mod bad_clients;
mod budget;
mod cache;
mod consumer_groups;
mod containers;
mod diagnosis;
mod first_contact;
mod functions;
mod harness;
mod hot_keys;
mod info;
mod large_values;
mod listening;
mod loading;
mod memory_limits;
mod messaging;
mod metrics_port;
mod migration;
mod moves;
mod ordering;
mod own_memory;
mod persistence;
mod process;
mod protocol;
mod replication;
mod resident_memory;
mod scripts;
mod search;
mod service;
mod transcripts;
