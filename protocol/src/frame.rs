//! The client's side of the protocol: writes requests and reads replies.

use crate::parse_integer;
use crate::reply::write_header;

/// Replies nested deeper than this are refused, which bounds the reader's stack.
const MAX_DEPTH: usize = 128;

/// Appends a request.
pub fn encode_request(out: &mut Vec<u8>, arguments: &[impl AsRef<[u8]>]) {
    write_header(out, b'*', arguments.len() as i64);
    for argument in arguments {
        write_header(out, b'$', argument.as_ref().len() as i64);
        out.extend_from_slice(argument.as_ref());
        out.extend_from_slice(b"\r\n");
    }
}

/// A decoded reply. Each variant is one wire form, so equal frames had equal bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frame {
    Status(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    NullBulk,
    NullArray,
    Null,
    Boolean(bool),
    Double(Vec<u8>),
    BigNumber(Vec<u8>),
    /// With its format prefix, such as `txt:`.
    Verbatim(Vec<u8>),
    Array(Vec<Frame>),
    Set(Vec<Frame>),
    Push(Vec<Frame>),
    /// Keys and values in turn.
    Map(Vec<Frame>),
}

/// Why no frame was read.
#[derive(Debug, PartialEq, Eq)]
pub enum FrameError {
    Incomplete,
    Malformed,
}

impl Frame {
    /// Reads the reply at the front of `input`, and tells how many bytes it took.
    pub fn parse(input: &[u8]) -> Result<(Self, usize), FrameError> {
        let mut rest = input;
        let frame = Self::read(&mut rest, 0)?;
        Ok((frame, input.len() - rest.len()))
    }

    fn read(input: &mut &[u8], depth: usize) -> Result<Self, FrameError> {
        let end = memchr::memmem::find(input, b"\r\n").ok_or(FrameError::Incomplete)?;
        let (marker, text) = input[..end].split_first().ok_or(FrameError::Malformed)?;
        *input = &input[end + 2..];
        let number = || parse_integer(text).ok_or(FrameError::Malformed);
        let len = || usize::try_from(number()?).map_err(|_| FrameError::Malformed);
        Ok(match (marker, text) {
            (b'+', _) => Self::Status(text.to_vec()),
            (b'-', _) => Self::Error(text.to_vec()),
            (b':', _) => Self::Integer(number()?),
            (b'$', b"-1") => Self::NullBulk,
            (b'*', b"-1") => Self::NullArray,
            (b'_', b"") => Self::Null,
            (b'#', b"t" | b"f") => Self::Boolean(text == b"t"),
            (b',', _) => Self::Double(text.to_vec()),
            (b'(', _) => Self::BigNumber(text.to_vec()),
            (b'$', _) => Self::Bulk(read_payload(input, len()?)?),
            (b'=', _) => Self::Verbatim(read_payload(input, len()?)?),
            (b'*', _) => Self::Array(Self::read_items(input, len()?, depth)?),
            (b'~', _) => Self::Set(Self::read_items(input, len()?, depth)?),
            (b'>', _) => Self::Push(Self::read_items(input, len()?, depth)?),
            (b'%', _) => Self::Map(Self::read_items(input, len()? * 2, depth)?),
            _ => return Err(FrameError::Malformed),
        })
    }

    fn read_items(input: &mut &[u8], len: usize, depth: usize) -> Result<Vec<Self>, FrameError> {
        if depth == MAX_DEPTH {
            return Err(FrameError::Malformed);
        }
        (0..len).map(|_| Self::read(input, depth + 1)).collect()
    }
}

fn read_payload(input: &mut &[u8], len: usize) -> Result<Vec<u8>, FrameError> {
    let (payload, rest) = (input.split_at_checked(len + 2)).ok_or(FrameError::Incomplete)?;
    *input = rest;
    let payload = payload.strip_suffix(b"\r\n").ok_or(FrameError::Malformed)?;
    Ok(payload.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_nested_replies_only_when_whole() {
        let wire = b"%1\r\n$2\r\n\r\n\r\n*2\r\n:-3\r\n_\r\n";
        let value = Frame::Array(vec![Frame::Integer(-3), Frame::Null]);
        let map = Frame::Map(vec![Frame::Bulk(b"\r\n".to_vec()), value]);
        assert_eq!(Frame::parse(wire), Ok((map, wire.len())));
        for end in 0..wire.len() {
            assert_eq!(Frame::parse(&wire[..end]), Err(FrameError::Incomplete));
        }
    }

    #[test]
    fn refuses_endless_nesting() {
        assert_eq!(
            Frame::parse(&b"*1\r\n".repeat(1000)),
            Err(FrameError::Malformed)
        );
    }
}
