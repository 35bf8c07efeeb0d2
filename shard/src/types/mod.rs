//! The data structures, one to a module. None of them knows RESP.

pub(crate) mod bitmap;
mod dict;
pub(crate) mod geohash;
pub(crate) mod hash;
pub(crate) mod list;
pub(crate) mod packed;
pub(crate) mod set;
pub(crate) mod sorted_set;
pub(crate) mod subsequence;
#[cfg(test)]
mod testing;
