//! The functions on texts. They work on bytes, and change the case of ASCII letters only.

use smallvec::SmallVec;

use super::MAX_FORMATTED;
use super::functions::Arguments;
use crate::value::{NumberText, Value};
use crate::{Error, Result};

/// `split` drops the pieces after these.
const MAX_PIECES: usize = 1024;

type Buffer = SmallVec<[u8; 128]>;

fn recase(value: &Value, change: fn(&u8) -> u8) -> Value {
    let changed = |text: &[u8]| Value::text(text.iter().map(change).collect::<Buffer>());
    value.as_text().map_or(Value::Null, changed)
}

pub(super) fn lower(arguments: &Arguments) -> Result<Value> {
    Ok(recase(&arguments.values[0], u8::to_ascii_lowercase))
}

pub(super) fn upper(arguments: &Arguments) -> Result<Value> {
    Ok(recase(&arguments.values[0], u8::to_ascii_uppercase))
}

pub(super) fn strlen(arguments: &Arguments) -> Result<Value> {
    Ok((arguments.text(0)?.len() as f64).into())
}

pub(super) fn startswith(arguments: &Arguments) -> Result<Value> {
    Ok(arguments.text(0)?.starts_with(arguments.text(1)?).into())
}

/// Counts occurrences, those that overlap too.
pub(super) fn contains(arguments: &Arguments) -> Result<Value> {
    let (text, part) = (arguments.text(0)?, arguments.text(1)?);
    let finder = memchr::memmem::Finder::new(part);
    let (mut count, mut from) = (0usize, 0);
    let (mut previous, mut period) = (None, 0);
    while let Some(found) = text.get(from..).and_then(|rest| finder.find(rest)) {
        let mut at = from + found;
        count += 1;
        if let Some(previous) = previous {
            period = at - previous;
        }
        // Overlapping matches show a period of `part`. While the text keeps to it, each further
        // match costs one period to check, so that the whole count takes linear time.
        while (1..=part.len() / 2).contains(&period)
            && text[at + part.len()..].starts_with(&part[part.len() - period..])
        {
            at += period;
            count += 1;
        }
        (previous, from) = (Some(at), at + 1);
    }
    Ok((count as f64).into())
}

/// A negative offset counts from the end, and a negative length stops short of it.
pub(super) fn substr(arguments: &Arguments) -> Result<Value> {
    let (offset, len) = (arguments.number(1)? as isize, arguments.number(2)? as isize);
    let text = (arguments.values[0].as_text())
        .ok_or("SEARCH_PARSE_ARGS Invalid type for substr. Expected string")?;
    let position = |at: isize, len: usize| match usize::try_from(at) {
        Ok(at) => at.min(len),
        Err(_) => len.saturating_sub(at.unsigned_abs()),
    };
    let rest = &text[position(offset, text.len())..];
    Ok(Value::text(&rest[..position(len, rest.len())]))
}

pub(super) fn split(arguments: &Arguments) -> Result<Value> {
    let set = |bytes: &[u8]| {
        let mut set = [false; 256];
        bytes.iter().for_each(|byte| set[usize::from(*byte)] = true);
        set
    };
    let text = arguments.text(0)?;
    let separators = set(arguments.text_or(1, b",")?);
    let padding = set(arguments.text_or(2, b" ")?);
    let is_kept = |byte: &u8| !padding[usize::from(*byte)];
    let pieces = (text.split(|byte| separators[usize::from(*byte)])).filter_map(|piece| {
        let kept = piece.iter().position(is_kept)?..=piece.iter().rposition(is_kept)?;
        Some(Value::text(&piece[kept]))
    });
    Ok(Value::Array(pieces.take(MAX_PIECES).collect()))
}

pub(super) fn to_number(arguments: &Arguments) -> Result<Value> {
    let value = &arguments.values[0];
    value.to_number().map(Value::from).ok_or_else(|| {
        let text = value.as_text().unwrap_or(b"(null)");
        Error::of(&[
            b"SEARCH_PARSE_ARGS to_number: cannot convert string '",
            text,
            b"'",
        ])
    })
}

pub(super) fn to_str(arguments: &Arguments) -> Result<Value> {
    Ok(match arguments.values[0].plain() {
        text @ Value::Text(_) => text.clone(),
        Value::Number(number) => Value::text(NumberText::new(*number)),
        _ => Value::text(""),
    })
}

pub(super) fn format(arguments: &Arguments) -> Result<Value> {
    let mut out = Buffer::new();
    let mut push = |bytes: &[u8]| -> Result {
        if out.len() + bytes.len() > MAX_FORMATTED {
            let text = format!("SEARCH_LIMIT_OVER format builds more than {MAX_FORMATTED} bytes");
            return Err(text.into());
        }
        out.extend_from_slice(bytes);
        Ok(())
    };
    let mut pattern = arguments.text(0)?;
    let mut values = arguments.values[1..].iter();
    while let Some(at) = memchr::memchr(b'%', pattern) {
        push(&pattern[..at])?;
        let kind = *(pattern.get(at + 1)).ok_or("SEARCH_PARSE_ARGS Bad format string!")?;
        pattern = &pattern[at + 2..];
        if kind == b'%' {
            push(b"%")?;
            continue;
        }
        let value = (values.next()).ok_or("SEARCH_PARSE_ARGS Not enough arguments for format")?;
        match value.plain() {
            _ if kind != b's' => Err("SEARCH_PARSE_ARGS Unknown format specifier passed")?,
            Value::Null => push(b"(null)")?,
            Value::Number(number) => push(NumberText::new(*number).as_ref())?,
            other => push(other.as_text().unwrap_or_default())?,
        }
    }
    push(pattern)?;
    Ok(Value::text(out))
}
