//! Search indexes, and the queries that run on them. There is no keyspace, I/O, thread or clock here.

pub mod definition;
mod error;
pub mod expression;
pub mod pipeline;
pub mod query;
pub mod request;
pub mod settings;
pub mod text;
pub mod value;
pub mod words;

pub use error::{Error, Result};
