//! Values as replies: as JSON text, or in RESP's own types.

use tessera_protocol::Reply;

use crate::types::json::{Json, Number, Printer, Style, TooMuchWork, View, Work};
use crate::{CommandError, CommandResult};

type Printed = Result<(), TooMuchWork>;

/// What the option FORMAT asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    /// RESP3's types, but text for a string, an array or an object.
    Scalars,
    /// RESP3's types throughout.
    Expanded,
}

pub(super) const WRONG_FORMAT: CommandError = CommandError::Message("ERR wrong reply format");

impl Format {
    /// `text` is the command's own word for text.
    pub(super) fn named(name: &[u8], text: &str, reply: &Reply) -> CommandResult<Self> {
        match name {
            _ if !reply.is_resp3() => Err(CommandError::Message(
                "ERR FORMAT argument is not supported on RESP2",
            )),
            b"EXPAND" => Ok(Self::Expanded),
            b"EXPAND1" => Ok(Self::Scalars),
            _ if name == text.as_bytes() => Ok(Self::Text),
            _ => Err(WRONG_FORMAT),
        }
    }

    /// Writes a value, in not much more than `most` bytes.
    pub(super) fn write(
        self,
        reply: &mut Reply,
        value: Json,
        style: &Style,
        most: usize,
    ) -> Printed {
        match (self, value.view()) {
            (Self::Text, _)
            | (Self::Scalars, View::String(_) | View::Array(_) | View::Object(_)) => {
                write_text(reply, style, (value.size(), most), |it| it.value(value))?;
            }
            (_, View::Null) => reply.null(),
            (_, View::Bool(value)) => reply.boolean(value),
            (_, View::Number(number)) => write_number(reply, number),
            (_, View::String(text)) => reply.bulk(text),
            (_, View::Array(container) | View::Object(container)) => {
                match container.is_object {
                    true => reply.map(container.len),
                    false => reply.array(container.len),
                }
                for (name, value) in container.entries() {
                    if container.is_object {
                        reply.bulk(name);
                    }
                    self.write(reply, value, style, most)?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn write_number(reply: &mut Reply, number: Number) {
    match number.to_i64() {
        Some(value) => reply.integer(value),
        None => reply.double(number.to_f64()),
    }
}

/// Counts what `write` adds to the reply as work. It is told how many bytes it may add.
#[inline]
pub(super) fn metered(
    reply: &mut Reply,
    work: &mut Work,
    write: impl FnOnce(&mut Reply, usize) -> Printed,
) -> Printed {
    let start = reply.bytes.len();
    write(reply, work.bytes_left())?;
    work.spend_on_bytes(reply.bytes.len() - start)
}

/// Prints a bulk string straight into the reply, given the size of its values and its limit. The room
/// for its length is a guess, and the text moves if that was wrong.
#[inline]
pub(super) fn write_text(
    reply: &mut Reply,
    style: &Style,
    (size, most): (usize, usize),
    print: impl FnOnce(&mut Printer) -> Printed,
) -> Printed {
    if reply.is_over_limit() {
        return Ok(());
    }
    let (out, likely) = (&mut reply.bytes, (size + size / 4 + 3).min(most).max(1));
    out.reserve(likely + 32);
    out.push(b'$');
    let digits = out.len()..out.len() + likely.ilog10() as usize + 1;
    out.resize(digits.end, 0);
    out.extend_from_slice(b"\r\n");
    let start = out.len();
    print(&mut Printer::new(out, style, most))?;
    let mut digits_text = itoa::Buffer::new();
    let len = digits_text.format(out.len() - start).as_bytes();
    if len.len() == digits.len() {
        out[digits].copy_from_slice(len);
    } else {
        out.splice(digits, len.iter().copied());
    }
    out.extend_from_slice(b"\r\n");
    Ok(())
}
