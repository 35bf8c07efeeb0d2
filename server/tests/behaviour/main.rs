//! Tests of a running server that need nothing but Rust.

#[path = "../support/mod.rs"]
mod support;

mod harness;
mod transcripts;
