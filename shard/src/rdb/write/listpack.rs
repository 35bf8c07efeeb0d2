//! Makes the listpacks that [`crate::rdb::listpack`] shows.

use tessera_protocol::parse_integer;

use crate::rdb::listpack::{END, LONG_STRING, WIDTHS, shortest_trailer, trailer};

const HEADER: usize = 6;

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
    use crate::rdb::listpack::read;
    use crate::rdb::wire::Strings;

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
