//! Reads small requests that have arrived whole, which most have.
//!
//! A pipeline mostly repeats one command, and so the bytes up to the end of its name. Those are read
//! once, as a [`Head`], and then only compared.

use crate::Span;

/// The longest argument of a small request, which has at most 99.
pub(crate) const SMALL_BULK: usize = 9999;

/// The count and the name with which a request begins.
#[derive(Clone, Copy)]
pub struct Head {
    /// Its bytes and their mask. A head that is too long for those matches nothing.
    bytes: u128,
    mask: u128,
    name: Span,
    arguments: u32,
}

impl Head {
    /// The head, if it is that of a small request.
    #[inline(always)]
    pub fn read(input: &[u8]) -> Option<Self> {
        let (words, at) = match *input.first_chunk::<5>()? {
            [b'*', a @ b'1'..=b'9', b'\r', ..] => (digit(a), 4),
            [b'*', a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', _] => (digit(a) * 10 + digit(b), 5),
            _ => return None,
        };
        let name = read_bulk(input, at).filter(|name| name.range().end <= input.len())?;
        let (bytes, mask) = match (first_bytes(input), name.range().end) {
            (Some(bytes), len @ ..=16) => (bytes, u128::MAX >> (128 - 8 * len)),
            _ => (0, 0),
        };
        Some(Self {
            bytes: if mask == 0 { 1 } else { bytes & mask },
            mask,
            name,
            arguments: words - 1,
        })
    }

    #[inline(always)]
    pub fn name(self) -> Span {
        self.name
    }

    /// How many follow the name.
    #[inline(always)]
    pub fn arguments(self) -> u32 {
        self.arguments
    }

    /// If so, the input has this head. If not, it may have it all the same.
    #[inline(always)]
    pub fn begins(self, input: &[u8]) -> bool {
        first_bytes(input).is_some_and(|bytes| bytes & self.mask == self.bytes)
    }

    /// Adds the spans of the arguments of a request with this head, and gives its length, if it is small
    /// and whole. If not, it may have added some.
    #[inline(always)]
    pub fn read_arguments(self, input: &[u8], spans: &mut Vec<Span>) -> Option<usize> {
        let mut at = self.name.range().end + 2;
        for _ in 0..self.arguments {
            let span = read_bulk(input, at)?;
            spans.push(span);
            at = span.range().end + 2;
        }
        (at <= input.len()).then_some(at)
    }
}

#[inline(always)]
fn first_bytes(input: &[u8]) -> Option<u128> {
    input.first_chunk().copied().map(u128::from_le_bytes)
}

#[inline(always)]
fn digit(byte: u8) -> u32 {
    u32::from(byte - b'0')
}

/// Where the bytes are of a small bulk string that starts at `at`. They need not have arrived.
#[inline(always)]
fn read_bulk(input: &[u8], at: usize) -> Option<Span> {
    let (line, len) = match *input.get(at..at + 6)? {
        [b'$', a @ b'0'..=b'9', b'\r', ..] => (4, digit(a)),
        [b'$', a @ b'1'..=b'9', b @ b'0'..=b'9', c, d, e] => {
            let tens = digit(a) * 10 + digit(b);
            match [c, d, e] {
                [b'\r', ..] => (5, tens),
                [b'0'..=b'9', b'\r', _] => (6, tens * 10 + digit(c)),
                [b'0'..=b'9', b'0'..=b'9', b'\r'] => (7, tens * 100 + digit(c) * 10 + digit(d)),
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(Span::new(at as u32 + line, len))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encode_request;

    fn encoded(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_request(&mut bytes, words);
        bytes
    }

    #[test]
    fn a_head_begins_only_requests_with_its_count_and_name() {
        let requests = [
            &["GET", "key"][..],
            &["GET", "key", "more"],
            &["GETX", "key"],
            &["SET", "key"],
            &["PEXPIRE", "key"],
            &["SISMEMBER", "key"],
            &["SISMEMBEX", "key"],
        ];
        for one in requests {
            let head = Head::read(&encoded(one)).unwrap();
            for other in requests {
                let is_expected = one == other && one[0].len() <= 8;
                assert_eq!(head.begins(&encoded(other)), is_expected);
            }
        }
    }

    #[test]
    fn only_whole_and_small_requests_are_read() {
        let read = |input: &[u8]| {
            let (head, mut spans) = (Head::read(input)?, Vec::new());
            let len = head.read_arguments(input, &mut spans)?;
            let words = [head.name()].into_iter().chain(spans);
            Some((len, Vec::from_iter(words.map(|it| it.of(input).to_vec()))))
        };
        for len in [0, 9, 10, 99, 100, 999, 1000, SMALL_BULK, SMALL_BULK + 1] {
            for count in [1, 2, 9, 10, 99, 100] {
                let words = vec![vec![b'1'; len]; count];
                let (input, is_small) = (encoded(&words), len <= SMALL_BULK && count < 100);
                assert_eq!(read(&input), is_small.then_some((input.len(), words)));
                for cut in (0..input.len())
                    .take(20)
                    .chain(input.len() - 9..input.len())
                {
                    assert_eq!(read(&input[..cut]), None);
                }
            }
        }
    }
}
