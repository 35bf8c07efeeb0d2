//! Reads requests: arrays of bulk strings, and inline commands.

use std::ops::Range;

use crate::head::SMALL_BULK;
use crate::{Head, parse_integer, split_words};

/// The longest inline command, and the longest `*` or `$` line.
const MAX_LINE: usize = 64 * 1024;
const MAX_ARGUMENTS_BEFORE_AUTH: i64 = 10;
const MAX_BULK_BEFORE_AUTH: i64 = 16 * 1024;

/// Where an argument lies in a buffer. It is one word, since a copy of what has just been written in
/// two halves must wait until every earlier write has reached the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(u64);

impl Span {
    #[inline(always)]
    pub fn new(start: u32, len: u32) -> Self {
        Self(u64::from(len) << 32 | u64::from(start))
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        let start = self.0 as u32 as usize;
        start..start + self.size()
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline]
    pub fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.range()]
    }

    /// Appends `bytes` to `buffer`, which stays under 4 GiB, and tells where they are.
    pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = buffer.len() as u32;
        buffer.extend_from_slice(bytes);
        Self::new(start, bytes.len() as u32)
    }
}

/// What a connection may send.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bulk_len: usize,
    /// Until a client has authenticated, only tiny requests are read.
    pub authenticated: bool,
}

/// The outcome of reading one request. A complete request may have no arguments.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    Incomplete,
    /// The request is the input's first `len` bytes, and the spans point into the input.
    Array {
        len: usize,
    },
    /// The request is the input's first `len` bytes, and the spans point into `unquoted`.
    Inline {
        len: usize,
        unquoted: Vec<u8>,
    },
}

/// Input after which the connection cannot go on.
#[derive(Debug, PartialEq, Eq)]
pub enum ProtocolError {
    InlineTooLong,
    UnbalancedQuotes,
    CountLineTooLong,
    LengthLineTooLong,
    InvalidCount,
    InvalidLength,
    CountBeforeAuth,
    LengthBeforeAuth,
    ExpectedBulk(u8),
}

impl ProtocolError {
    /// The error reply's text.
    pub fn message(&self) -> Vec<u8> {
        let cause: &[u8] = match self {
            Self::InlineTooLong => b"too big inline request",
            Self::UnbalancedQuotes => b"unbalanced quotes in request",
            Self::CountLineTooLong => b"too big mbulk count string",
            Self::LengthLineTooLong => b"too big bulk count string",
            Self::InvalidCount => b"invalid multibulk length",
            Self::InvalidLength => b"invalid bulk length",
            Self::CountBeforeAuth => b"unauthenticated multibulk length",
            Self::LengthBeforeAuth => b"unauthenticated bulk length",
            Self::ExpectedBulk(found) => &[b"expected '$', got '", &[*found][..], b"'"].concat(),
        };
        [b"ERR Protocol error: ", cause].concat()
    }
}

/// Reads one request at a time from the front of a connection's input.
///
/// Of an incomplete request it remembers only how far it has checked, so announced sizes reserve
/// nothing, and a request that arrives in many pieces is still read in linear time.
#[derive(Default)]
pub struct RequestParser {
    checked: usize,
    missing: u32,
    announced: u32,
}

impl RequestParser {
    /// Where the argument ends that an incomplete request was last seen to wait for, or 0.
    #[inline]
    pub fn announced(&self) -> usize {
        self.announced as usize
    }

    /// Whether it has read nothing of an array that is still incomplete.
    #[inline]
    pub fn is_between_arrays(&self) -> bool {
        self.missing == 0
    }

    /// Replaces `spans` with the request's arguments. After `Incomplete`, call again with the same
    /// input, extended.
    #[inline(always)]
    pub fn parse(
        &mut self,
        input: &[u8],
        limits: Limits,
        spans: &mut Vec<Span>,
    ) -> Result<Parsed, ProtocolError> {
        if self.is_between_arrays()
            && limits.authenticated
            && limits.max_bulk_len >= SMALL_BULK
            && let Some(head) = Head::read(input)
        {
            spans.clear();
            spans.push(head.name());
            if let Some(len) = head.read_arguments(input, spans) {
                return Ok(Parsed::Array { len });
            }
        }
        self.parse_any(input, limits, spans)
    }

    #[inline(never)]
    fn parse_any(
        &mut self,
        input: &[u8],
        limits: Limits,
        spans: &mut Vec<Span>,
    ) -> Result<Parsed, ProtocolError> {
        spans.clear();
        match input.first() {
            None => return Ok(Parsed::Incomplete),
            Some(b'*') => {}
            Some(_) => return self.parse_inline(input, spans),
        }
        if self.missing > 0 {
            self.announced = 0;
            if !self.read_bulks(input, limits, |_| {})? {
                return Ok(Parsed::Incomplete);
            }
        }
        let Some((count, next)) = read_number(input, 1, ProtocolError::CountLineTooLong)? else {
            return Ok(Parsed::Incomplete);
        };
        let count = (count.filter(|count| *count <= i64::from(i32::MAX)))
            .ok_or(ProtocolError::InvalidCount)?;
        if count > MAX_ARGUMENTS_BEFORE_AUTH && !limits.authenticated {
            return Err(ProtocolError::CountBeforeAuth);
        }
        (self.checked, self.missing) = (next, count.max(0) as u32);
        if !self.read_bulks(input, limits, |span| spans.push(span))? {
            return Ok(Parsed::Incomplete);
        }
        let len = std::mem::take(&mut self.checked);
        Ok(Parsed::Array { len })
    }

    /// Reads on through the missing arguments, and tells whether all have arrived.
    #[inline]
    fn read_bulks(
        &mut self,
        input: &[u8],
        limits: Limits,
        mut found: impl FnMut(Span),
    ) -> Result<bool, ProtocolError> {
        while self.missing > 0 {
            let at = self.checked;
            let Some((len, start)) = read_number(input, at + 1, ProtocolError::LengthLineTooLong)?
            else {
                return Ok(false);
            };
            if input[at] != b'$' {
                return Err(ProtocolError::ExpectedBulk(input[at]));
            }
            let len = (len.filter(|len| *len >= 0 && *len as usize <= limits.max_bulk_len))
                .ok_or(ProtocolError::InvalidLength)?;
            if len > MAX_BULK_BEFORE_AUTH && !limits.authenticated {
                return Err(ProtocolError::LengthBeforeAuth);
            }
            let end = start + len as usize + 2;
            if end > u32::MAX as usize {
                return Err(ProtocolError::InvalidLength);
            }
            if end > input.len() {
                self.announced = end as u32;
                return Ok(false);
            }
            let (start, len) = (start as u32, len as u32);
            found(Span::new(start, len));
            self.checked = end;
            self.missing -= 1;
        }
        Ok(true)
    }

    #[cold]
    fn parse_inline(
        &mut self,
        input: &[u8],
        spans: &mut Vec<Span>,
    ) -> Result<Parsed, ProtocolError> {
        let window = &input[..input.len().min(MAX_LINE + 1)];
        let Some(offset) = memchr::memchr(b'\n', &window[self.checked..]) else {
            if window.len() > MAX_LINE {
                return Err(ProtocolError::InlineTooLong);
            }
            self.checked = window.len();
            return Ok(Parsed::Incomplete);
        };
        let len = std::mem::take(&mut self.checked) + offset + 1;
        let words = split_words(&input[..len]).map_err(|_| ProtocolError::UnbalancedQuotes)?;
        let mut unquoted = Vec::new();
        spans.extend(words.iter().map(|word| Span::append(&mut unquoted, word)));
        Ok(Parsed::Inline { len, unquoted })
    }
}

/// A header line's number, if it is one, and the offset after the line.
type NumberLine = (Option<i64>, usize);

#[inline(always)]
fn read_number(
    input: &[u8],
    at: usize,
    too_long: ProtocolError,
) -> Result<Option<NumberLine>, ProtocolError> {
    let digit = |byte: &u8| i64::from(byte - b'0');
    match input.get(at..).unwrap_or_default() {
        [ones @ b'0'..=b'9', b'\r', _, ..] => Ok(Some((Some(digit(ones)), at + 3))),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] => {
            Ok(Some((Some(digit(tens) * 10 + digit(ones)), at + 4)))
        }
        _ => read_long_number(input, at, too_long),
    }
}

fn read_long_number(
    input: &[u8],
    at: usize,
    too_long: ProtocolError,
) -> Result<Option<NumberLine>, ProtocolError> {
    // The search includes the type byte, which a malformed request may lack.
    let line = &input[at - 1..];
    match memchr::memchr(b'\r', &line[..line.len().min(MAX_LINE)]) {
        Some(end) if end + 1 < line.len() => Ok(Some((
            line.get(1..end).and_then(parse_integer),
            at + end + 1,
        ))),
        None if line.len() > MAX_LINE => Err(too_long),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encode_request;

    const LIMITS: Limits = Limits {
        max_bulk_len: 10_000,
        authenticated: true,
    };

    /// Feeds `stream` in pieces of the given sizes, and returns the requests found.
    fn read(
        stream: &[u8],
        mut piece: impl FnMut() -> usize,
    ) -> Result<Vec<Vec<Vec<u8>>>, ProtocolError> {
        let (mut parser, mut spans, mut requests) = (RequestParser::default(), vec![], vec![]);
        let (mut start, mut end) = (0, 0);
        loop {
            let input = &stream[start..end];
            let (len, bytes) = match parser.parse(input, LIMITS, &mut spans)? {
                Parsed::Incomplete if end == stream.len() => return Ok(requests),
                Parsed::Incomplete => {
                    end = stream.len().min(end + piece());
                    continue;
                }
                Parsed::Array { len } => (len, input.to_vec()),
                Parsed::Inline { len, unquoted } => (len, unquoted),
            };
            requests.push(spans.iter().map(|span| span.of(&bytes).to_vec()).collect());
            start += len;
        }
    }

    #[test]
    fn any_split_gives_the_same_requests() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let (mut stream, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..5 {
                let request: Vec<Vec<u8>> = (0..rng.usize(0..13))
                    .map(|_| (0..rng.usize(0..150)).map(|_| rng.u8(..)).collect())
                    .collect();
                encode_request(&mut stream, &request);
                expected.push(request);
                stream.extend_from_slice(b"get \"a b\"\r\n");
                expected.push(vec![b"get".to_vec(), b"a b".to_vec()]);
            }
            assert_eq!(read(&stream, || rng.usize(1..40)), Ok(expected));
        }
    }

    #[test]
    fn damaged_input_gives_the_same_outcome_however_it_is_split() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let mut stream = b"*2\r\n$3\r\nget\r\n$11\r\nhello world\r\nping\r\n*0\r\n".to_vec();
            for _ in 0..2 {
                let at = rng.usize(..stream.len());
                stream[at] = *rng.choice(b"*$\r\n-019\"x").unwrap();
            }
            assert_eq!(read(&stream, || 1), read(&stream, || 1000));
        }
    }

    #[test]
    fn names_each_fault() {
        let long = |prefix: &str| format!("{prefix}{}", "1".repeat(MAX_LINE + 1));
        for (input, error) in [
            ("*x\r\n".into(), ProtocolError::InvalidCount),
            ("*3000000000\r\n".into(), ProtocolError::InvalidCount),
            ("*1\r\n$-1\r\n".into(), ProtocolError::InvalidLength),
            ("*1\r\n$10001\r\n".into(), ProtocolError::InvalidLength),
            ("*1\r\nfoo\r\n".into(), ProtocolError::ExpectedBulk(b'f')),
            ("get \"a\r\n".into(), ProtocolError::UnbalancedQuotes),
            (long(""), ProtocolError::InlineTooLong),
            (long("*"), ProtocolError::CountLineTooLong),
            (long("*1\r\n$"), ProtocolError::LengthLineTooLong),
        ] {
            assert_eq!(read(input.as_bytes(), || 4096), Err(error));
        }
    }
}
