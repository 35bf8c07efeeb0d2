//! The data structures, one to a module. None of them knows RESP.

pub(crate) mod array;
pub(crate) mod bitmap;
pub(crate) mod bloom;
pub(crate) mod compact;
pub(crate) mod count_min;
pub(crate) mod cuckoo;
pub(crate) mod dict;
#[cfg(test)]
mod footprints;
pub(crate) mod frozen;
pub(crate) mod geohash;
pub(crate) mod hash;
pub(crate) mod hashtable;
pub(crate) mod hyperloglog;
pub(crate) mod json;
pub(crate) mod list;
mod outgrown;
pub(crate) mod packed;
mod records;
pub(crate) mod set;
pub(crate) mod sketch;
pub(crate) mod sorted_set;
pub(crate) mod stream;
pub(crate) mod subsequence;
pub(crate) mod suggestions;
pub(crate) mod t_digest;
#[cfg(test)]
mod testing;
pub(crate) mod text;
pub(crate) mod time_series;
pub(crate) mod top_k;
pub(crate) mod vector_set;
