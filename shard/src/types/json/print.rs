//! Writes values as JSON text, with Redis's escapes and digits.

use super::cbor::{self, Head};
use super::{Json, Number, Precision, TooMuchWork};

type Result = std::result::Result<(), TooMuchWork>;

/// What JSON.GET may put between the tokens.
#[derive(Clone, Copy, Default)]
pub(crate) struct Style<'a> {
    pub(crate) indent: &'a [u8],
    pub(crate) newline: &'a [u8],
    pub(crate) space: &'a [u8],
}

pub(crate) struct Printer<'a> {
    out: &'a mut Vec<u8>,
    style: &'a Style<'a>,
    is_compact: bool,
    depth: usize,
    /// It gives up once `out` is longer.
    limit: usize,
}

impl<'a> Printer<'a> {
    /// Appends to `out`, but not much more than `most` bytes.
    #[inline]
    pub(crate) fn new(out: &'a mut Vec<u8>, style: &'a Style, most: usize) -> Self {
        Self {
            is_compact: style.indent.len() + style.newline.len() + style.space.len() == 0,
            limit: out.len().saturating_add(most),
            out,
            style,
            depth: 0,
        }
    }

    #[inline]
    pub(crate) fn value(&mut self, value: Json) -> Result {
        match (value, value.container()) {
            (Json::Element(value, _), _) => self.number(Number::Float(value)),
            (Json::Packed(item), inside)
                if self.is_compact || inside.is_none() || item.len() == 1 =>
            {
                push_item(self.out, item);
            }
            (_, None) => unreachable!("a branch is a container"),
            (_, Some(object)) if object.is_object => self.object(object.entries(), Self::value)?,
            (_, Some(array)) => self.array(array.entries(), |printer, (_, element)| {
                match element {
                    Json::Element(value, precision) => push_element(printer.out, value, precision),
                    _ => printer.value(element)?,
                }
                Ok(())
            })?,
        }
        Ok(())
    }

    pub(crate) fn number(&mut self, number: Number) {
        push_number(self.out, number);
    }

    #[inline]
    pub(crate) fn array<T>(
        &mut self,
        elements: impl IntoIterator<Item = T>,
        print: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        self.container(*b"[]", elements, print)
    }

    pub(crate) fn object<'n, T>(
        &mut self,
        members: impl IntoIterator<Item = (&'n [u8], T)>,
        mut print: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        self.container(*b"{}", members, |printer, (name, value)| {
            push_string(printer.out, name);
            printer.out.push(b':');
            printer.pad(printer.style.space)?;
            print(printer, value)
        })
    }

    #[inline]
    fn container<T>(
        &mut self,
        [open, close]: [u8; 2],
        entries: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        self.out.push(open);
        self.depth += 1;
        let mut is_empty = true;
        for entry in entries {
            if !std::mem::take(&mut is_empty) {
                self.out.push(b',');
            }
            self.break_line()?;
            print(self, entry)?;
        }
        self.depth -= 1;
        if !is_empty {
            self.break_line()?;
        }
        self.out.push(close);
        Ok(())
    }

    #[inline]
    fn break_line(&mut self) -> Result {
        self.pad(self.style.newline)?;
        let levels = self.depth * usize::from(!self.style.indent.is_empty());
        (0..levels).try_for_each(|_| self.pad(self.style.indent))
    }

    #[inline]
    fn pad(&mut self, padding: &[u8]) -> Result {
        if self.out.len() + padding.len() > self.limit {
            return Err(TooMuchWork);
        }
        if !padding.is_empty() {
            self.out.extend_from_slice(padding);
        }
        Ok(())
    }
}

/// Appends the first item without white space, and gives what follows it.
#[inline(always)]
fn push_item<'b>(out: &mut Vec<u8>, bytes: &'b [u8]) -> &'b [u8] {
    let head = Head::of(bytes);
    let rest = &bytes[head.len..];
    match (head.major, bytes[0]) {
        (cbor::TEXT, _) => {
            let (text, rest) = rest.split_at(head.count());
            push_string(out, text);
            return rest;
        }
        (cbor::ARRAY | cbor::MAP, _) => return push_entries(out, head, rest),
        (cbor::TAG, _) => return push_typed_array(out, bytes),
        (_, cbor::NULL) => out.extend_from_slice(b"null"),
        (_, cbor::TRUE) => out.extend_from_slice(b"true"),
        (_, cbor::FALSE) => out.extend_from_slice(b"false"),
        _ => push_number(out, Number::of(head)),
    }
    rest
}

fn push_entries<'b>(out: &mut Vec<u8>, head: Head, mut rest: &'b [u8]) -> &'b [u8] {
    let is_object = head.major == cbor::MAP;
    out.push(if is_object { b'{' } else { b'[' });
    for place in 0..head.count() {
        if place > 0 {
            out.push(b',');
        }
        if is_object {
            let name;
            (name, rest) = cbor::split_string(rest);
            push_string(out, name);
            out.push(b':');
        }
        rest = push_item(out, rest);
    }
    out.push(if is_object { b'}' } else { b']' });
    rest
}

#[inline(never)]
fn push_typed_array<'b>(out: &mut Vec<u8>, bytes: &'b [u8]) -> &'b [u8] {
    let (precision, elements) = Precision::of_array(bytes);
    for (place, value) in precision.read_all(elements).enumerate() {
        out.push(if place == 0 { b'[' } else { b',' });
        push_element(out, value, precision);
    }
    out.push(b']');
    &bytes[cbor::skip(bytes, 0, 1)..]
}

/// With no more decimals than it takes to tell the value from the others of its precision.
fn push_element(out: &mut Vec<u8>, value: f64, precision: Precision) {
    let shortest = match precision {
        Precision::Single => return push_float(out, value as f32),
        Precision::Double => None,
        Precision::Half | Precision::Brain => {
            std::iter::successors(Some(1.0), |it| Some(it * 10.0))
                .take(23)
                .map(|scale| (value * scale).round() / scale)
                .find(|short| precision.round(*short) == Some(value))
        }
    };
    push_float(out, shortest.unwrap_or(value));
}

#[inline]
fn push_number(out: &mut Vec<u8>, number: Number) {
    let mut digits = itoa::Buffer::new();
    match number {
        Number::Integer(value @ 0..10) => out.push(b'0' + value as u8),
        Number::Integer(value @ 0..) => {
            out.extend_from_slice(digits.format(value as u64).as_bytes())
        }
        Number::Integer(value) => out.extend_from_slice(digits.format(value as i64).as_bytes()),
        Number::Float(value) => push_float(out, value),
    }
}

/// The shortest digits that read back the same. An exponent has no plus sign.
fn push_float(out: &mut Vec<u8>, value: impl zmij::Float) {
    let (mut digits, start) = (zmij::Buffer::new(), out.len());
    out.extend_from_slice(digits.format_finite(value).as_bytes());
    let tail = start.max(out.len().saturating_sub("+308".len()));
    if let Some(plus) = out[tail..].iter().position(|byte| *byte == b'+') {
        out.remove(tail + plus);
    }
}

#[inline(always)]
fn push_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    match plain_len(text) == text.len() {
        true => out.extend_from_slice(text),
        false => push_escaped(out, text),
    }
    out.push(b'"');
}

#[inline(never)]
fn push_escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    loop {
        let (plain, rest) = text.split_at(plain_len(text));
        out.extend_from_slice(plain);
        let Some((&byte, rest)) = rest.split_first() else {
            return;
        };
        let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
        match b"\"\\\x08\x0c\n\r\t"
            .iter()
            .position(|known| *known == byte)
        {
            Some(at) => out.extend_from_slice(&[b'\\', b"\"\\bfnrt"[at]]),
            None => out.extend(
                b"\\u00"
                    .iter()
                    .copied()
                    .chain([byte >> 4, byte & 15].map(digit)),
            ),
        }
        text = rest;
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub(super) fn plain_len(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = text.as_chunks::<8>();
    for (number, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // A byte that is below the bound borrows, which sets a top bit that it did not have.
        let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (below(word, b' ') | equal(b'"') | equal(b'\\')) & (ONES << 7);
        if found != 0 {
            return 8 * number + found.trailing_zeros() as usize / 8;
        }
    }
    let is_special = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\');
    8 * words.len() + tail.iter().position(is_special).unwrap_or(tail.len())
}
