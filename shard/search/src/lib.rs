//! Search indexes, and the queries that run on them. There is no keyspace, I/O, thread or clock here.

pub mod content;
pub mod definition;
pub mod dictionaries;
mod error;
pub mod execution;
pub mod expression;
pub mod index;
pub mod pipeline;
pub mod query;
pub mod request;
pub mod settings;
pub mod text;
pub mod value;
pub mod wire;
pub mod words;

pub use error::{Error, Result};
