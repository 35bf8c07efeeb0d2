//! The data structures, one to a module. None of them knows RESP.

pub(crate) mod packed;
pub(crate) mod subsequence;
