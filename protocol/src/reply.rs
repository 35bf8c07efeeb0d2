//! Writes replies in the protocol that the connection speaks.

use std::borrow::Cow;
use std::ops::Range;

use crate::{DoubleText, Inserts, Shared};

const SHORT_REPLY: usize = 96;

/// The line that begins a short bulk string, by its length. The last byte tells how long the line is.
static SHORT_HEADERS: [[u8; 8]; 256] = {
    let (mut headers, mut len) = ([[0; 8]; 256], 0);
    while len < headers.len() {
        let [a, b, c] = [len / 100, len / 10 % 10, len % 10];
        let [a, b, c] = [b'0' + a as u8, b'0' + b as u8, b'0' + c as u8];
        headers[len] = match len {
            ..10 => [b'$', c, b'\r', b'\n', 0, 0, 0, 4],
            10..100 => [b'$', b, c, b'\r', b'\n', 0, 0, 5],
            _ => [b'$', a, b, c, b'\r', b'\n', 0, 6],
        };
        len += 1;
    }
    headers
};

/// The protocol version that a connection chose with HELLO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// A reply that holds other replies. RESP2 writes each of them as a flat array.
#[derive(Clone, Copy)]
pub enum Aggregate {
    Array,
    /// Its length counts pairs.
    Map,
    Set,
    Push,
}

/// A buffer of encoded replies.
#[derive(Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub protocol: Protocol,
    /// Once the buffer is longer than this its reader will be dropped, so strings are left out.
    pub limit: Option<usize>,
    /// Its reader takes `inserts` along, and neither parses nor cuts the bytes.
    pub may_share: bool,
    pub inserts: Inserts,
}

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.bytes.len() > limit)
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn ok(&mut self) {
        self.bytes.extend_from_slice(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` begins with the error's code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.header(b':', value);
    }

    /// A length or a count, as an integer.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.integer(value as i64);
    }

    /// A RESP3 boolean, or 1 or 0 in RESP2.
    pub fn boolean(&mut self, value: bool) {
        match (self.protocol, value) {
            (Protocol::Resp2, _) => self.integer(value.into()),
            (Protocol::Resp3, true) => self.bytes.extend_from_slice(b"#t\r\n"),
            (Protocol::Resp3, false) => self.bytes.extend_from_slice(b"#f\r\n"),
        }
    }

    #[inline]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        if self.is_over_limit() {
            return;
        }
        let value = value.as_ref();
        self.bytes.reserve(value.len() + 32);
        let Some(header) = SHORT_HEADERS.get(value.len()) else {
            self.header(b'$', value.len() as i64);
            self.bytes.extend_from_slice(value);
            return self.bytes.extend_from_slice(b"\r\n");
        };
        let (len, header_len) = (self.bytes.len(), usize::from(header[7]));
        // SAFETY: the reserved bytes hold all three writes, which leave no gap up to the new length.
        unsafe {
            let start = self.bytes.as_mut_ptr().add(len);
            start.cast::<[u8; 8]>().write(*header);
            let text = start.add(header_len);
            text.add(value.len()).cast::<[u8; 2]>().write(*b"\r\n");
            self.bytes.set_len(len + header_len + value.len() + 2);
            text.copy_from_nonoverlapping(value.as_ptr(), value.len());
        }
    }

    /// Writes a bulk string, and gives a copy of it that is whole even if the reply is over its limit.
    #[inline]
    pub fn bulk_to_reuse(&mut self, value: &[u8]) -> Cow<'_, [u8]> {
        if self.is_over_limit() {
            return Cow::Owned(value.to_vec());
        }
        self.bulk(value);
        let end = self.bytes.len() - b"\r\n".len();
        Cow::Borrowed(&self.bytes[end - value.len()..end])
    }

    /// Whether a string of this length should be given to `shared_bulk`.
    #[inline]
    pub fn would_share(&self, len: usize) -> bool {
        Shared::suits(len) && self.may_share
    }

    /// No error may take the place of a reply that has one of these.
    pub fn shared_bulk(&mut self, value: Shared) {
        if self.is_over_limit() {
            return;
        }
        self.limit = self.limit.map(|limit| limit.saturating_sub(value.len()));
        self.header(b'$', value.len() as i64);
        self.inserts.push(self.bytes.len(), value);
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Adds whole replies from another buffer.
    #[inline]
    pub fn append(&mut self, from: &Self, range: Range<usize>) {
        if !from.inserts.is_empty() {
            (self.inserts).copy(&from.inserts, range.clone(), self.bytes.len());
        }
        // A copy of a fixed length takes no call, and most replies are short.
        match from.bytes[range.start..].first_chunk::<SHORT_REPLY>() {
            Some(chunk) if range.len() <= SHORT_REPLY => {
                let end = self.bytes.len() + range.len();
                self.bytes.extend_from_slice(chunk);
                self.bytes.truncate(end);
            }
            _ => self.bytes.extend_from_slice(&from.bytes[range]),
        }
    }

    #[inline]
    pub fn bulk_or_null(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }

    /// A RESP3 double, or a bulk string in RESP2.
    pub fn double(&mut self, value: f64) {
        let text = DoubleText::new(value);
        match self.protocol {
            Protocol::Resp2 => self.bulk(text.as_bytes()),
            Protocol::Resp3 => self.line(b',', text.as_bytes()),
        }
    }

    /// A RESP3 big number, or a bulk string in RESP2. Either way line breaks become spaces.
    pub fn big_number(&mut self, digits: &[u8]) {
        if !self.is_resp3() {
            self.header(b'$', digits.len() as i64);
            return self.rest_of_line(digits);
        }
        self.line(b'(', digits);
    }

    /// Text for people to read: a RESP3 verbatim string, or a bulk string in RESP2.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        self.verbatim_as(b"txt", text.as_ref());
    }

    /// As `verbatim`, with a format that is cut or padded to three bytes.
    pub fn verbatim_as(&mut self, format: &[u8], text: &[u8]) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.len() as i64 + 4);
        self.bytes.extend(format.iter().chain(b"   ").take(3));
        for piece in [b":", text, b"\r\n"] {
            self.bytes.extend_from_slice(piece);
        }
    }

    #[inline]
    pub fn null(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.bytes.extend_from_slice(b"$-1\r\n"),
            Protocol::Resp3 => self.bytes.extend_from_slice(b"_\r\n"),
        }
    }

    pub fn null_array(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.bytes.extend_from_slice(b"*-1\r\n"),
            Protocol::Resp3 => self.null(),
        }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.aggregate(Aggregate::Array, len);
    }

    pub fn map(&mut self, pairs: usize) {
        self.aggregate(Aggregate::Map, pairs);
    }

    pub fn set(&mut self, len: usize) {
        self.aggregate(Aggregate::Set, len);
    }

    #[inline]
    pub fn aggregate(&mut self, kind: Aggregate, len: usize) {
        let (marker, len) = match (self.protocol, kind) {
            (Protocol::Resp2, Aggregate::Map) => (b'*', len * 2),
            (Protocol::Resp2, _) | (_, Aggregate::Array) => (b'*', len),
            (Protocol::Resp3, Aggregate::Map) => (b'%', len),
            (Protocol::Resp3, Aggregate::Set) => (b'~', len),
            (Protocol::Resp3, Aggregate::Push) => (b'>', len),
        };
        self.header(marker, len as i64);
    }

    /// An aggregate whose length is known only after `items` has written them; it returns the length.
    pub fn counted(&mut self, kind: Aggregate, items: impl FnOnce(&mut Self) -> usize) -> usize {
        let start = self.bytes.len();
        let len = items(self);
        let end = self.bytes.len();
        self.aggregate(kind, len);
        let header = self.bytes.len() - end;
        self.bytes[start..].rotate_right(header);
        len
    }

    /// Line breaks become spaces, so that echoed input cannot forge a reply.
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.bytes.push(marker);
        self.rest_of_line(text);
    }

    fn rest_of_line(&mut self, text: &[u8]) {
        self.bytes.extend(text.iter().map(|&byte| match byte {
            b'\r' | b'\n' => b' ',
            other => other,
        }));
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn header(&mut self, marker: u8, number: i64) {
        write_header(&mut self.bytes, marker, number);
    }
}

/// Appends a line that holds a marker and a number.
#[inline(always)]
pub fn write_header(out: &mut Vec<u8>, marker: u8, number: i64) {
    let digit = |value: i64| b'0' + value as u8;
    match number {
        0..10 => out.extend_from_slice(&[marker, digit(number), b'\r', b'\n']),
        10..100 => {
            out.extend_from_slice(&[marker, digit(number / 10), digit(number % 10), b'\r', b'\n']);
        }
        _ => {
            out.push(marker);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both(write: impl Fn(&mut Reply)) -> [String; 2] {
        [Protocol::Resp2, Protocol::Resp3].map(|protocol| {
            let mut reply = Reply::new(protocol);
            write(&mut reply);
            String::from_utf8(reply.bytes).unwrap().replace("\r\n", "|")
        })
    }

    #[test]
    fn each_protocol_gets_its_own_form() {
        assert_eq!(both(Reply::null), ["$-1|", "_|"]);
        assert_eq!(both(|reply| reply.double(1.5)), ["$3|1.5|", ",1.5|"]);
        assert_eq!(both(|reply| reply.verbatim("a")), ["$1|a|", "=5|txt:a|"]);
        assert_eq!(both(|reply| reply.map(60)), ["*120|", "%60|"]);
    }

    #[test]
    fn a_bulk_string_of_any_length_follows_what_was_there() {
        let (mut reply, mut expected) = (Reply::default(), String::new());
        for len in 0..1100 {
            reply.bulk("x".repeat(len));
            expected += &format!("${len}\r\n{}\r\n", "x".repeat(len));
        }
        assert_eq!(reply.bytes, expected.as_bytes());
    }

    #[test]
    fn a_counted_aggregate_puts_its_header_first() {
        let written = both(|reply| {
            reply.ok();
            reply.counted(Aggregate::Set, |reply| {
                reply.integer(-7);
                1
            });
        });
        assert_eq!(written, ["+OK|*1|:-7|", "+OK|~1|:-7|"]);
    }

    #[test]
    fn line_breaks_cannot_end_an_error() {
        assert_eq!(both(|reply| reply.error("ERR a\r\n+OK"))[0], "-ERR a  +OK|");
    }
}
