//! LZF. A library compresses, but it cannot decompress in steps.
//!
//! ```text
//! bytes to copy:   | 000, 5 bits: count - 1 | bytes |
//! bytes to repeat: | 3 bits: count - 2, 5 bits | more count, if 7 | 8 bits |
//! ```
//!
//! The 13 bits tell how far back the bytes to repeat start.

use super::wire::{take, take_array};
use super::{Error, Result, ensure};

/// Three bytes stand for at most 264.
pub(super) const MAX_EXPANSION: usize = 88;
pub(super) const MAX_INSTRUCTION: usize = 33;
/// How much of its output the decoder may need again.
pub(super) const REACH: usize = 1 << 13;

/// The bytes in compressed form, if that takes at most `most`.
pub(super) fn compress(bytes: &[u8], most: usize) -> Option<Vec<u8>> {
    let mut out = vec![0; most];
    let len = lzf_rust::compress(bytes, &mut out).ok()?;
    out.truncate(len);
    Some(out)
}

/// An announced length, if so many stored bytes can stand for it.
pub(super) fn checked_len(stored: usize, len: u64) -> Result<usize> {
    let most = stored
        .saturating_mul(MAX_EXPANSION)
        .min(isize::MAX as usize);
    ensure(stored > 0 && len <= most as u64).map(|()| len as usize)
}

/// Appends to `out` until that has at least `until` bytes, and tells how much of `data` that took.
/// Unless `data` is the last, an instruction that may be cut off is left.
pub(super) fn decompress(
    data: &[u8],
    is_last: bool,
    out: &mut Vec<u8>,
    until: usize,
) -> Result<usize> {
    let (mut rest, least) = (data, if is_last { 1 } else { MAX_INSTRUCTION });
    while rest.len() >= least && out.len() < until {
        let [head] = take_array(&mut rest)?;
        let (mut count, low) = (usize::from(head >> 5), usize::from(head & 31));
        if count == 0 {
            out.extend_from_slice(take(&mut rest, low + 1)?);
            continue;
        }
        let mut next = || take_array(&mut rest).map(|[byte]| usize::from(byte));
        count += 2 + if count == 7 { next()? } else { 0 };
        let start = out.len().checked_sub((low << 8 | next()?) + 1);
        let start = start.ok_or(Error::Damaged)?;
        while count > 0 {
            let piece = count.min(out.len() - start);
            out.extend_from_within(start..start + piece);
            count -= piece;
        }
    }
    Ok(data.len() - rest.len())
}
