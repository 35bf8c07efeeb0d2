//! Search indexes, and the queries that run on them. There is no keyspace, I/O, thread or clock here.

mod error;

pub use error::{Error, Result};
