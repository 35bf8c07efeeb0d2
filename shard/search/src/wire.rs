//! The encoding of what the nodes of a cluster send each other about a search.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// No count of documents or rows from a peer is above this, so that sums of them cannot overflow.
pub const MAX_COUNT: usize = 1 << 40;

/// The error for bytes that no node of this release sends.
pub fn malformed() -> Error {
    "ERR A node has sent a message about a search that this one cannot read. Do all run the same release?"
        .into()
}

pub fn check(is_sound: bool) -> Result {
    is_sound.then_some(()).ok_or_else(malformed)
}

pub fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("every sequence has a length")
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    append(Vec::new(), value)
}

/// Reads one value from the front.
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| malformed())?;
    *bytes = rest;
    Ok(value)
}

pub fn decode<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> Result<T> {
    let value = take(&mut bytes)?;
    check(bytes.is_empty()).map(|()| value)
}
