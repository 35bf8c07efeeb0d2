//! Finds where replies end and looks inside them, without allocating for any.
//!
//! Nesting needs no stack: a reply ends when no announced element is outstanding. The scan resumes
//! where it stopped, so a reply that arrives in many reads is still scanned once.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};
use tessera_protocol::{Frame, parse_integer};

const MAX_LINE: usize = 64 << 10;
const MAX_REPLY: usize = 1 << 30;
const FIRST_CAPACITY: usize = 16 << 10;

enum Token {
    Text(Range<usize>),
    Error(Range<usize>),
    Null,
    /// An aggregate of this many elements.
    Open(usize),
    /// This many elements that annotate the element after them.
    Attribute(usize),
}

struct Malformed;

/// The token at `at` and the offset after it, or `None` if more bytes are needed.
#[inline(always)]
fn token(bytes: &[u8], at: usize) -> Result<Option<(Token, usize)>, Malformed> {
    let Some(&marker) = bytes.get(at) else {
        return Ok(None);
    };
    if !matches!(
        marker,
        b'+' | b'-'
            | b':'
            | b','
            | b'('
            | b'#'
            | b'_'
            | b'$'
            | b'='
            | b'!'
            | b'*'
            | b'~'
            | b'>'
            | b'%'
            | b'|'
    ) {
        return Err(Malformed);
    }
    let rest = &bytes[at + 1..];
    // Nearly every line is a few bytes, too short to repay a vector search.
    let Some(len) = rest.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
        return if rest.len() < MAX_LINE {
            Ok(None)
        } else {
            Err(Malformed)
        };
    };
    let line = rest[..len].strip_suffix(b"\r").ok_or(Malformed)?;
    let (text, next) = (at + 1..at + len, at + len + 2);
    let size = || match parse_integer(line).map(usize::try_from) {
        Some(Ok(size)) if size <= MAX_REPLY => Ok(size),
        _ => Err(Malformed),
    };
    let token = match (marker, line) {
        (b'$' | b'*', b"-1") | (b'_', b"") => Token::Null,
        (b'$' | b'=' | b'!', _) => {
            let end = next + size()?;
            return match bytes.get(end..end + 2) {
                None => Ok(None),
                Some(b"\r\n") if marker == b'!' => Ok(Some((Token::Error(next..end), end + 2))),
                Some(b"\r\n") => Ok(Some((Token::Text(next..end), end + 2))),
                Some(_) => Err(Malformed),
            };
        }
        (b'+' | b',' | b'(', _) | (b'#', b"t" | b"f") => Token::Text(text),
        (b':', _) if parse_integer(line).is_some() => Token::Text(text),
        (b'-', _) => Token::Error(text),
        (b'*' | b'~' | b'>', _) => Token::Open(size()?),
        (b'%', _) => Token::Open(size()? * 2),
        (b'|', _) => Token::Attribute(size()? * 2),
        _ => return Err(Malformed),
    };
    Ok(Some((token, next)))
}

/// One whole, well-formed reply.
pub(crate) struct Reply<'a> {
    bytes: &'a [u8],
    /// The first error in it, at any depth, since EXEC nests them.
    pub(crate) error: Option<&'a [u8]>,
    /// Nulls and empty aggregates in it, at any depth.
    pub(crate) misses: u64,
    /// Strings and numbers in it, at any depth.
    pub(crate) texts: u64,
}

impl<'a> Reply<'a> {
    pub(crate) fn is_push(&self) -> bool {
        self.bytes[0] == b'>'
    }

    pub(crate) fn is_status(&self) -> bool {
        self.bytes[0] == b'+'
    }

    /// Whether it is an error itself, rather than one that holds an error.
    pub(crate) fn is_error(&self) -> bool {
        matches!(self.bytes[0], b'-' | b'!')
    }

    pub(crate) fn frame(&self) -> Result<Frame> {
        let parsed = Frame::parse(self.bytes).map(|(frame, _)| frame);
        parsed.map_err(|_| anyhow!("unexpected reply: \"{}\"", self.excerpt()))
    }

    /// The text of each string and number, depth first. RESP2 and RESP3 mostly agree on it.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (bytes, mut at) = (self.bytes, 0);
        std::iter::from_fn(move || {
            loop {
                let (found, next) = token(bytes, at).ok()??;
                at = next;
                if let Token::Text(text) = found {
                    return Some(&bytes[text]);
                }
            }
        })
    }

    pub(crate) fn excerpt(&self) -> String {
        excerpt(self.bytes)
    }
}

/// The first of the commands that a job has encoded, and the rest.
pub(crate) fn split_request(bytes: &[u8]) -> (Reply<'_>, &[u8]) {
    let (mut at, mut outstanding) = (0, 1);
    while outstanding > 0
        && let Ok(Some((found, next))) = token(bytes, at)
    {
        if let Token::Open(len) = found {
            outstanding += len;
        }
        (at, outstanding) = (next, outstanding - 1);
    }
    let (bytes, rest) = bytes.split_at(at);
    let command = Reply {
        bytes,
        error: None,
        misses: 0,
        texts: 0,
    };
    (command, rest)
}

/// The start of a server's bytes, safe to print.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(200)].escape_ascii().to_string()
}

/// Progress through the first unread reply. Offsets count from its start.
#[derive(Default)]
struct Scan {
    at: usize,
    /// Elements outstanding after the next one.
    more: usize,
    error: Option<Range<usize>>,
    misses: u64,
    texts: u64,
}

/// Received bytes, of which `start..end` are unread.
#[derive(Default)]
pub(crate) struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    scan: Scan,
}

impl Inbox {
    /// Reads once, and tells whether that filled the buffer, so that more may be waiting.
    pub(crate) fn fill(&mut self, source: &mut impl Read) -> io::Result<bool> {
        let was_full = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if was_full && (self.end == self.buffer.len() || self.buffer.len() < 16 * FIRST_CAPACITY) {
            self.buffer
                .resize((2 * self.buffer.len()).max(FIRST_CAPACITY), 0);
        }
        match source.read(&mut self.buffer[self.end..])? {
            0 => return Err(io::Error::other("the server closed the connection")),
            len => self.end += len,
        }
        Ok(self.end == self.buffer.len())
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<Reply<'_>>> {
        let (bytes, scan) = (&self.buffer[self.start..self.end], &mut self.scan);
        loop {
            let Ok(found) = token(bytes, scan.at) else {
                bail!(
                    "the reply is not valid RESP: \"{}\"",
                    excerpt(&bytes[scan.at..])
                );
            };
            let Some((found, next)) = found else {
                ensure!(bytes.len() < MAX_REPLY, "a reply is larger than 1 GiB");
                return Ok(None);
            };
            scan.at = next;
            match found {
                Token::Text(_) => scan.texts += 1,
                Token::Error(text) => _ = scan.error.get_or_insert(text),
                Token::Null | Token::Open(0) => scan.misses += 1,
                Token::Open(len) => scan.more += len,
                Token::Attribute(len) => scan.more += len + 1,
            }
            if scan.more == 0 {
                let Scan {
                    error,
                    misses,
                    texts,
                    ..
                } = std::mem::take(scan);
                self.start += next;
                let (bytes, error) = (&bytes[..next], error.map(|text| &bytes[text]));
                return Ok(Some(Reply {
                    bytes,
                    error,
                    misses,
                    texts,
                }));
            }
            scan.more -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reply's leaves, error and misses, when `wire` arrives `step` bytes at a time.
    fn read(wire: &[u8], step: usize) -> Result<Vec<String>> {
        let (mut inbox, mut seen) = (Inbox::default(), Vec::new());
        for mut chunk in wire.chunks(step) {
            while !chunk.is_empty() {
                inbox.fill(&mut chunk)?;
                while let Some(reply) = inbox.next()? {
                    let leaves: Vec<_> = reply.leaves().map(excerpt).collect();
                    let error = reply.error.map(excerpt).unwrap_or_default();
                    seen.push(format!("{}|{error}|{}", leaves.join(","), reply.misses));
                }
            }
        }
        Ok(seen)
    }

    #[test]
    fn reads_every_type_however_it_is_split() {
        let cases = [
            ("+OK\r\n", "OK||0"),
            ("$2\r\n\r\n\r\n", "\\r\\n||0"),
            ("$-1\r\n", "||1"),
            ("%0\r\n", "||1"),
            ("*3\r\n:-7\r\n*-1\r\n-ERR a\r\n", "-7|ERR a|1"),
            ("%1\r\n+k\r\n~3\r\n,1.5\r\n#t\r\n_\r\n", "k,1.5,t||1"),
            (">2\r\n(12\r\n=5\r\ntxt:a\r\n", "12,txt:a||0"),
            ("|1\r\n+a\r\n+b\r\n!3\r\nBAD\r\n", "a,b|BAD|0"),
        ];
        let wire = cases.map(|case| case.0).concat();
        for step in 1..=wire.len() {
            assert_eq!(
                read(wire.as_bytes(), step).unwrap(),
                cases.map(|case| case.1)
            );
        }
    }

    #[test]
    fn reads_replies_larger_than_the_buffer() {
        let wire = "*1\r\n".repeat(100_000) + ":1\r\n+OK\r\n";
        assert_eq!(read(wire.as_bytes(), 50_000).unwrap(), ["1||0", "OK||0"]);
    }

    #[test]
    fn refuses_garbage() {
        let endless = "+".repeat(2 * MAX_LINE);
        let huge = "$9223372036854775807\r\n";
        for wire in [
            "H",
            "+OK\n",
            ":x\r\n",
            "$1\r\nabc\r\n",
            "*-2\r\n",
            huge,
            &endless,
        ] {
            assert!(read(wire.as_bytes(), 4096).is_err(), "{wire:.20}");
        }
    }
}
