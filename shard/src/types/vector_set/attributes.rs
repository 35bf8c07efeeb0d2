//! Reads one top-level field of an element's attributes.
//!
//! Attributes are any bytes. As in Redis, they need be JSON only as far as the field, and the values
//! before it are passed without much checking.

use std::borrow::Cow;

use super::filter::{Scalar, Value, is_space};

pub(super) fn field<'a>(attributes: &'a [u8], name: &[u8]) -> Option<Value<'a>> {
    let mut json = Json(attributes);
    json.expect(b'{')?;
    loop {
        let is_wanted = json.raw_string()? == name;
        json.expect(b':')?;
        if is_wanted {
            return match json.peek()? {
                b'[' => Some(Value::Array(json.0)).filter(|_| visit_items(json.0, drop).is_some()),
                _ => json.scalar().map(Value::Scalar),
            };
        }
        json.pass_value()?;
        json.expect(b',')?;
    }
}

/// Gives nothing unless the text starts with a whole array that has no objects. An array in the array
/// is visited as 0, which is all that a comparison sees of it.
pub(super) fn visit_items<'a>(text: &'a [u8], mut visit: impl FnMut(Scalar<'a>)) -> Option<()> {
    let (mut json, mut depth) = (Json(text), 0usize);
    loop {
        let opens = json.expect(b'[').is_some();
        let item = if opens {
            Scalar::Number(0.0)
        } else {
            json.scalar()?
        };
        if depth == 1 {
            visit(item);
        }
        depth += usize::from(opens);
        if opens && json.peek()? != b']' {
            continue;
        }
        while json.expect(b']').is_some() {
            depth = depth.checked_sub(1)?;
            if depth == 0 {
                return Some(());
            }
        }
        json.expect(b',')?;
    }
}

/// The text that has yet to be read.
struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let len = self.0.iter().take_while(|byte| test(**byte)).count();
        self.0.split_off(..len).unwrap_or_default()
    }

    /// The next byte that is no space.
    fn peek(&mut self) -> Option<u8> {
        self.take_while(is_space);
        self.0.first().copied()
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.0 = &self.0[1..])
    }

    /// What is between the quotes.
    fn raw_string(&mut self) -> Option<&'a [u8]> {
        self.expect(b'"')?;
        let (raw, rest) = split_at_quote(self.0, b'"')?;
        self.0 = rest;
        Some(raw)
    }

    fn number_text(&mut self) -> Option<&'a [u8]> {
        Some(self.take_while(|byte| b"0123456789+-.eE".contains(&byte)))
            .filter(|text| !text.is_empty())
    }

    fn literal(&mut self) -> Option<Scalar<'a>> {
        let (word, value) = match self.peek()? {
            b't' => ("true", Scalar::Number(1.0)),
            b'f' => ("false", Scalar::Number(0.0)),
            _ => ("null", Scalar::Null),
        };
        self.0 = self.0.strip_prefix(word.as_bytes())?;
        Some(value)
    }

    fn scalar(&mut self) -> Option<Scalar<'a>> {
        match self.peek()? {
            b'"' => Some(Scalar::Text(unescaped(self.raw_string()?))),
            b'0'..=b'9' | b'-' | b'+' => {
                let text = str::from_utf8(self.number_text()?).ok()?;
                text.parse().ok().map(Scalar::Number)
            }
            _ => self.literal().filter(|_| {
                (self.0.first()).is_none_or(|next| is_space(*next) || b",]}".contains(next))
            }),
        }
    }

    fn pass_value(&mut self) -> Option<()> {
        let (opener, closer) = match self.peek()? {
            b'"' => return self.raw_string().map(drop),
            b't' | b'f' | b'n' => return self.literal().map(drop),
            b'[' => (b'[', b']'),
            b'{' => (b'{', b'}'),
            _ => return self.number_text().map(drop),
        };
        let mut depth = 0usize;
        loop {
            self.0 = &self.0[memchr::memchr3(opener, closer, b'"', self.0)?..];
            if self.expect(opener).is_some() {
                depth += 1;
            } else if self.expect(closer).is_some() {
                depth -= 1;
            } else {
                self.raw_string()?;
            }
            if depth == 0 {
                return Some(());
            }
        }
    }
}

/// What comes before and after the first such quote that no backslash escapes.
pub(super) fn split_at_quote(text: &[u8], quote: u8) -> Option<(&[u8], &[u8])> {
    let mut at = 0;
    while *text.get(at)? != quote {
        at += 1 + usize::from(text[at] == b'\\');
    }
    Some((&text[..at], &text[at + 1..]))
}

/// An escape that JSON lacks stands for the byte after its backslash.
fn unescaped(mut raw: &[u8]) -> Cow<'_, [u8]> {
    if !raw.contains(&b'\\') {
        return raw.into();
    }
    let mut text = Vec::with_capacity(raw.len());
    while let Some((byte, rest)) = raw.split_first() {
        if let Some((character, rest)) = unicode_escape(raw) {
            text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            raw = rest;
        } else if let [b'\\', letter, rest @ ..] = raw {
            text.push(
                memchr::memchr(*letter, b"bfnrt").map_or(*letter, |at| b"\x08\x0c\n\r\t"[at]),
            );
            raw = rest;
        } else {
            text.push(*byte);
            raw = rest;
        }
    }
    text.into()
}

fn unicode_escape(raw: &[u8]) -> Option<(char, &[u8])> {
    let units = raw.as_chunks::<6>().0.iter().map_while(|escape| {
        let mut digits = escape.strip_prefix(b"\\u")?.iter();
        digits.try_fold(0, |unit, digit| {
            Some(unit << 4 | char::from(*digit).to_digit(16)? as u16)
        })
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, &raw[6 * character.len_utf16()..]))
}
