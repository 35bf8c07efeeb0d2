//! Redis's listpack: strings and integers in one block.
//!
//! ```text
//! | bytes: 4 | elements: 2, or 0xffff for "many" | element ... | 0xff |
//! element: | head, with an integer or a length | a string's bytes | the size so far, backwards |
//! ```

use super::wire::{Strings, take, take_array, take_integer};
use super::{Error, Result, ensure};

pub(super) const END: u8 = 0xff;
pub(super) const LONG_STRING: u8 = 0xf0;
/// The widths of the integers whose heads are 0xf1 to 0xf4.
pub(super) const WIDTHS: [usize; 4] = [2, 3, 4, 8];

/// An element's size in `len` groups of seven bits.
pub(super) fn trailer(size: usize, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |at| (size >> (7 * (len - 1 - at))) as u8 & 0x7f | u8::from(at > 0) << 7)
}

pub(super) fn shortest_trailer(size: usize) -> usize {
    size.ilog2() as usize / 7 + 1
}

/// Redis 6.2 and 7 spend a byte more on the largest size that fits two, three or four.
fn old_trailer(size: usize) -> usize {
    shortest_trailer(size + usize::from(size > 127))
}

/// Appends a listpack's elements.
pub(super) fn read(block: &[u8], strings: &mut Strings) -> Result {
    let (mut rest, before) = (block, strings.len());
    ensure(u32::from_le_bytes(take_array(&mut rest)?) as usize == block.len())?;
    let count = u16::from_le_bytes(take_array(&mut rest)?);
    while rest != [END] {
        let start = rest.len();
        read_element(&mut rest, strings)?;
        let size = start - rest.len();
        let len = [shortest_trailer(size), old_trailer(size)]
            .into_iter()
            .find(|&len| trailer(size, len).eq(rest.iter().copied().take(len)));
        take(&mut rest, len.ok_or(Error::Damaged)?)?;
    }
    ensure(count == u16::MAX || usize::from(count) == strings.len() - before)
}

fn read_element(rest: &mut &[u8], strings: &mut Strings) -> Result {
    let [head] = take_array(rest)?;
    match head {
        ..0x80 => strings.push_integer(head.into()),
        0x80..0xc0 => strings.push(take(rest, usize::from(head & 0x3f))?),
        0xc0..0xe0 => {
            let [low] = take_array(rest)?;
            strings.push_integer((i16::from_be_bytes([head, low]) << 3 >> 3).into());
        }
        0xe0..LONG_STRING => {
            let [low] = take_array(rest)?;
            strings.push(take(rest, u16::from_be_bytes([head & 0xf, low]).into())?);
        }
        LONG_STRING => {
            let len = u32::from_le_bytes(take_array(rest)?);
            strings.push(take(rest, len as usize)?);
        }
        0xf1..=0xf4 => strings.push_integer(take_integer(rest, WIDTHS[usize::from(head - 0xf1)])?),
        _ => return Err(Error::Damaged),
    }
    Ok(())
}
