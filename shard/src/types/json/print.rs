//! Writes values as JSON text, with Redis's escapes and digits.

use super::branch::Branch;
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
            (Json::Branch(branch), _) if self.is_compact => self.compact_branch(branch)?,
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

    /// A run at a time, which passes no value twice.
    fn compact_branch(&mut self, branch: &Branch) -> Result {
        let is_object = branch.is_object();
        self.out.push(if is_object { b'{' } else { b'[' });
        for run in branch.runs() {
            self.pad(if run.start() > 0 { b"," } else { b"" })?;
            match &run.child {
                None => _ = push_entries(self.out, is_object, run.count(), &run.bytes),
                Some(child) => {
                    if is_object {
                        push_name(self.out, &run.bytes);
                    }
                    self.compact_branch(child)?;
                }
            }
        }
        self.out.push(if is_object { b'}' } else { b']' });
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
        (cbor::UNSIGNED, _) => push_unsigned(out, head.argument),
        (cbor::ARRAY | cbor::MAP, _) => {
            let is_object = head.major == cbor::MAP;
            out.push(if is_object { b'{' } else { b'[' });
            let rest = push_entries(out, is_object, head.count(), rest);
            out.push(if is_object { b'}' } else { b']' });
            return rest;
        }
        (cbor::TAG, _) => return push_typed_array(out, bytes),
        (_, cbor::NULL) => out.extend_from_slice(b"null"),
        (_, cbor::TRUE) => out.extend_from_slice(b"true"),
        (_, cbor::FALSE) => out.extend_from_slice(b"false"),
        _ => push_number(out, Number::of(head)),
    }
    rest
}

/// Appends so many entries with commas between them, and gives what follows them.
fn push_entries<'b>(
    out: &mut Vec<u8>,
    is_object: bool,
    count: usize,
    mut rest: &'b [u8],
) -> &'b [u8] {
    for place in 0..count {
        if place > 0 {
            out.push(b',');
        }
        if is_object {
            rest = push_name(out, rest);
        }
        rest = push_item(out, rest);
    }
    rest
}

#[inline(always)]
fn push_name<'b>(out: &mut Vec<u8>, member: &'b [u8]) -> &'b [u8] {
    let (name, value) = cbor::split_string(member);
    push_string(out, name);
    out.push(b':');
    value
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
#[inline]
fn push_element(out: &mut Vec<u8>, value: f64, precision: Precision) {
    let shortest = match precision {
        Precision::Single => return push_float(out, value as f32),
        Precision::Double => None,
        Precision::Half | Precision::Brain => {
            std::iter::successors(Some(1.0), |it| Some(it * 10.0))
                .take(23)
                // Fewer decimals than these would leave no digit.
                .skip_while(|scale| value != 0.0 && (value * scale).abs() < 0.5)
                .map(|scale| (value * scale).round() / scale)
                .find(|short| precision.round(*short) == Some(value))
        }
    };
    push_float(out, shortest.unwrap_or(value));
}

#[inline]
fn push_number(out: &mut Vec<u8>, number: Number) {
    match number {
        Number::Integer(value @ 0..) => push_unsigned(out, value as u64),
        Number::Integer(value) => {
            out.push(b'-');
            push_unsigned(out, -value as u64);
        }
        Number::Float(value) => push_float(out, value),
    }
}

#[inline(always)]
fn push_unsigned(out: &mut Vec<u8>, value: u64) {
    match value {
        ..10 => out.push(b'0' + value as u8),
        _ => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

/// The shortest digits that read back the same. An exponent has no plus sign.
#[inline]
fn push_float(out: &mut Vec<u8>, value: impl zmij::Float + Into<f64> + Copy) {
    let mut digits = zmij::Buffer::new();
    let text = digits.format_finite(value).as_bytes();
    match value.into().abs() < 1e9 {
        true => out.extend_from_slice(text),
        false => out.extend(text.iter().filter(|byte| **byte != b'+')),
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
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            8..=10 | 12 | 13 => out.extend_from_slice(&[b'\\', b"btn fr"[usize::from(byte - 8)]]),
            _ => out.extend_from_slice(&[
                b'\\',
                b'u',
                b'0',
                b'0',
                digit(byte >> 4),
                digit(byte & 15),
            ]),
        }
        text = rest;
    }
}

/// How many bytes of a long string are tested at once.
const BLOCK: usize = 64;

#[inline(always)]
fn is_special(byte: &u8) -> bool {
    (*byte < b' ') | (*byte == b'"') | (*byte == b'\\')
}

/// A block's test has no branch, so it compiles to vector instructions.
#[inline(never)]
fn long_plain_len(text: &[u8]) -> usize {
    let is_plain = |block: &&[u8; BLOCK]| !block.iter().fold(false, |any, it| any | is_special(it));
    let passed = BLOCK * text.as_chunks().0.iter().take_while(is_plain).count();
    passed + plain_len(&text[passed..text.len().min(passed + BLOCK)])
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub(super) fn plain_len(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = text.as_chunks::<8>();
    for (number, word) in words.iter().enumerate() {
        if 8 * number == BLOCK {
            return BLOCK + long_plain_len(&text[BLOCK..]);
        }
        let word = u64::from_le_bytes(*word);
        // A byte that is below the bound borrows, which sets a top bit that it did not have.
        let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (below(word, b' ') | equal(b'"') | equal(b'\\')) & (ONES << 7);
        if found != 0 {
            return 8 * number + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().position(is_special).unwrap_or(tail.len())
}
