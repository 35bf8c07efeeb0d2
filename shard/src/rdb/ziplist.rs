//! The ziplist, which Redis wrote before version 7. It is only read.
//!
//! ```text
//! | bytes: 4 | the last element's offset: 4 | elements: 2, or 0xffff for "many" | element ... | 0xff |
//! element: | the previous one's size: 1, or 0xfe and 4 | head | an integer's or a string's bytes |
//! ```

use super::wire::{Strings, take, take_array, take_integer};
use super::{Error, Result, ensure};

const END: u8 = 0xff;

/// Appends a ziplist's elements.
pub(super) fn read(block: &[u8], strings: &mut Strings) -> Result {
    let (mut rest, before, mut size) = (block, strings.len(), 0);
    ensure(u32::from_le_bytes(take_array(&mut rest)?) as usize == block.len())?;
    let last = u32::from_le_bytes(take_array(&mut rest)?) as usize;
    let count = u16::from_le_bytes(take_array(&mut rest)?);
    while rest != [END] {
        let start = rest.len();
        let previous = match take_array(&mut rest)? {
            [END] => return Err(Error::Damaged),
            [0xfe] => u32::from_le_bytes(take_array(&mut rest)?),
            [short] => short.into(),
        };
        ensure(previous as usize == size)?;
        read_element(&mut rest, strings)?;
        size = start - rest.len();
    }
    ensure(last + size + 1 == block.len())?;
    ensure(count == u16::MAX || usize::from(count) == strings.len() - before)
}

fn read_element(rest: &mut &[u8], strings: &mut Strings) -> Result {
    let [head] = take_array(rest)?;
    match head {
        ..0x40 => strings.push(take(rest, head.into())?),
        0x40..0x80 => {
            let [low] = take_array(rest)?;
            strings.push(take(rest, u16::from_be_bytes([head & 0x3f, low]).into())?);
        }
        0x80 => {
            let len = u32::from_be_bytes(take_array(rest)?);
            strings.push(take(rest, len as usize)?);
        }
        0xfe => strings.push_integer(take_integer(rest, 1)?),
        0xc0 => strings.push_integer(take_integer(rest, 2)?),
        0xf0 => strings.push_integer(take_integer(rest, 3)?),
        0xd0 => strings.push_integer(take_integer(rest, 4)?),
        0xe0 => strings.push_integer(take_integer(rest, 8)?),
        0xf1..=0xfd => strings.push_integer((head - 0xf1).into()),
        _ => return Err(Error::Damaged),
    }
    Ok(())
}
