//! Redis's listpack: strings and integers in one block.
//!
//! ```text
//! | bytes: 4 | elements: 2, or 0xffff for "many" | element ... | 0xff |
//! element: | head, with an integer or a length | a string's bytes | the size so far, backwards |
//! ```

use tessera_protocol::parse_integer;

use super::wire::{Strings, take, take_array, take_integer};
use super::{Error, Result, ensure};

const HEADER: usize = 6;
const END: u8 = 0xff;
const LONG_STRING: u8 = 0xf0;
/// The widths of the integers whose heads are 0xf1 to 0xf4.
const WIDTHS: [usize; 4] = [2, 3, 4, 8];

/// An element's size in `len` groups of seven bits.
fn trailer(size: usize, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |at| (size >> (7 * (len - 1 - at))) as u8 & 0x7f | u8::from(at > 0) << 7)
}

fn shortest_trailer(size: usize) -> usize {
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

/// A listpack in the making. It stays under 4 GiB.
pub(super) struct Builder {
    bytes: Vec<u8>,
    count: usize,
}

impl Builder {
    pub(super) fn new() -> Self {
        let bytes = vec![0; HEADER];
        Self { bytes, count: 0 }
    }

    fn element(&mut self, head: &[u8], body: &[u8]) {
        let size = head.len() + body.len();
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        self.bytes.extend(trailer(size, shortest_trailer(size)));
        self.count += 1;
    }

    pub(super) fn integer(&mut self, value: i64) {
        match value {
            0..0x80 => self.element(&[value as u8], &[]),
            -0x1000..0x1000 => self.element(&(value as u16 & 0x1fff | 0xc000).to_be_bytes(), &[]),
            _ => {
                let form =
                    WIDTHS.partition_point(|width| !matches!(value >> (8 * width - 1), -1 | 0));
                self.element(&[0xf1 + form as u8], &value.to_le_bytes()[..WIDTHS[form]]);
            }
        }
    }

    pub(super) fn string(&mut self, bytes: &[u8]) {
        match (parse_integer(bytes), bytes.len()) {
            (Some(value), _) => self.integer(value),
            (_, len @ ..0x40) => self.element(&[0x80 | len as u8], bytes),
            (_, len @ 0x40..0x1000) => self.element(&(0xe000 | len as u16).to_be_bytes(), bytes),
            (_, len) => {
                let [a, b, c, d] = (len as u32).to_le_bytes();
                self.element(&[LONG_STRING, a, b, c, d], bytes);
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let (len, count) = (
            self.bytes.len() as u32,
            self.count.try_into().unwrap_or(u16::MAX),
        );
        self.bytes[..4].copy_from_slice(&len.to_le_bytes());
        self.bytes[4..HEADER].copy_from_slice(&count.to_le_bytes());
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_boundary_size_are_read_and_the_short_one_is_written() {
        let (text, mut builder) = ([b'x'; 16_378], Builder::new());
        builder.string(&text);
        let short = builder.finish();
        let mut long = [
            short.strip_suffix(&[0x7f, 0xff, END]).unwrap(),
            &[0, 0xff, 0xff, END],
        ]
        .concat();
        long[0] += 1;
        for block in [short, long] {
            let mut strings = Strings::default();
            assert_eq!(read(&block, &mut strings), Ok(()));
            assert!(strings.iter().eq([&text]));
        }
    }
}
