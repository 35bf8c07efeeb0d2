//! The arguments of queries.

mod options;
mod profile;
mod search;

pub use options::{CursorOptions, Filter, Limit, Options, Params};
pub use profile::{Profile, Profiled};
pub use search::{Returned, SearchRequest, Sort};
