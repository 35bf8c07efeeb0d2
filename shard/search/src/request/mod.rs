//! The arguments of queries.

mod options;
mod profile;

pub use options::{CursorOptions, Filter, Limit, Options, Params};
pub use profile::{Profile, Profiled};
