//! Reads JSON text (RFC 8259) straight into a packed value. Errors have Redis's texts and positions.

use std::fmt;

use super::packer::{Open, Packer};
use super::print::plain_len;
use super::{Number, Packed, Precision, cbor};

/// The powers of ten that a double holds exactly.
const POWERS_OF_TEN: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
];
/// So many digits always fit in 64 bits.
const SAFE_DIGITS: usize = 19;

const UNENDED_VALUE: &str = "EOF while parsing a value";
const UNENDED_STRING: &str = "EOF while parsing a string";
const UNENDED_LIST: &str = "EOF while parsing a list";
const UNENDED_OBJECT: &str = "EOF while parsing an object";
const INVALID_NUMBER: &str = "invalid number";
const INVALID_ESCAPE: &str = "invalid escape";
const LONE_SURROGATE: &str = "lone leading surrogate in hex escape";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SyntaxError(Box<str>);

impl fmt::Display for SyntaxError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

type Result<T = ()> = std::result::Result<T, SyntaxError>;

/// With a precision, the numbers that an array starts with are rounded to it, and an array of
/// nothing else is typed.
#[inline]
pub(crate) fn parse(text: &str, precision: Option<Precision>) -> Result<Packed> {
    let mut parser = Parser {
        text,
        at: 0,
        packer: Packer::with_capacity(text.len() + 16),
        precision,
    };
    parser.value()?;
    match parser.token() {
        None => Ok(parser.packer.finish()),
        Some(_) => Err(parser.unexpected("trailing characters", "")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    packer: Packer,
    precision: Option<Precision>,
}

impl<'a> Parser<'a> {
    /// A fault in what has just been read.
    #[cold]
    fn error(&self, cause: &str) -> SyntaxError {
        let read = &self.text.as_bytes()[..self.at];
        let line = 1 + memchr::memchr_iter(b'\n', read).count();
        let column = read.len() - memchr::memrchr(b'\n', read).map_or(0, |at| at + 1);
        SyntaxError(format!("{cause} at line {line} column {column}").into())
    }

    /// A fault in the next byte, or in there being none.
    #[cold]
    fn unexpected(&mut self, cause: &str, if_ended: &str) -> SyntaxError {
        if self.peek().is_none() {
            return self.error(if_ended);
        }
        self.at += 1;
        self.error(cause)
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Passes white space, and gives the next byte.
    #[inline(always)]
    fn token(&mut self) -> Option<u8> {
        loop {
            match self.peek() {
                Some(b' ' | b'\n' | b'\t' | b'\r') => self.at += 1,
                other => return other,
            }
        }
    }

    #[inline(always)]
    fn eat_token(&mut self, byte: u8) -> bool {
        self.token();
        self.eat(byte)
    }

    #[inline(always)]
    fn value(&mut self) -> Result {
        match self.token() {
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => (self.number()).map(|it| it.push(&mut self.packer.out)),
            Some(b'{') => self.object(),
            Some(b'[') => self.array(),
            Some(b't') => self.word(b"true", cbor::TRUE),
            Some(b'f') => self.word(b"false", cbor::FALSE),
            Some(b'n') => self.word(b"null", cbor::NULL),
            _ => Err(self.unexpected("expected value", UNENDED_VALUE)),
        }
    }

    #[inline]
    fn word(&mut self, word: &[u8], item: u8) -> Result {
        if !word.iter().all(|letter| self.eat(*letter)) {
            return Err(self.unexpected("expected ident", UNENDED_VALUE));
        }
        self.packer.out.push(item);
        Ok(())
    }

    /// Reads what precedes a container's entry, or its end. Tells whether an entry follows.
    #[inline(always)]
    fn has_entry(&mut self, is_first: bool, end: u8) -> Result<bool> {
        if self.eat_token(end) {
            return Ok(false);
        }
        if self.peek().is_none() || !(is_first || self.eat(b',')) {
            return Err(match end {
                b']' => self.unexpected("expected `,` or `]`", UNENDED_LIST),
                _ => self.unexpected("expected `,` or `}`", UNENDED_OBJECT),
            });
        }
        match self.eat_token(end) {
            true => Err(self.error("trailing comma")),
            false => Ok(true),
        }
    }

    fn object(&mut self) -> Result {
        self.at += 1;
        let open = (self.packer.open()).ok_or_else(|| self.error("recursion limit exceeded"))?;
        while self.has_entry(self.packer.out.len() == open.start, b'}')? {
            if self.peek() != Some(b'"') {
                return Err(self.unexpected("key must be a string", UNENDED_VALUE));
            }
            self.packer.begin_member();
            self.string()?;
            if !self.eat_token(b':') {
                return Err(self.unexpected("expected `:`", UNENDED_OBJECT));
            }
            self.value()?;
        }
        self.packer.close_object(open);
        Ok(())
    }

    fn array(&mut self) -> Result {
        self.at += 1;
        let open = (self.packer.open()).ok_or_else(|| self.error("recursion limit exceeded"))?;
        if let Some(precision) = self.precision {
            return self.typed_elements(open, precision);
        }
        let mut len = 0;
        while self.has_entry(len == 0, b']')? {
            self.value()?;
            len += 1;
        }
        self.packer.close_array(open, len);
        Ok(())
    }

    #[inline(never)]
    fn typed_elements(&mut self, open: Open, precision: Precision) -> Result {
        let mut elements = Vec::new();
        while self.has_entry(elements.is_empty(), b']')? {
            if !matches!(self.peek(), Some(b'-' | b'0'..=b'9')) {
                return self.plain_after_all(open, precision.read_all(&elements));
            }
            let Some(value) = precision.round(self.number()?.to_f64()) else {
                _ = self.eat_token(b']') || self.eat(b',');
                return Err(self.error(&format!("value out of range for {}", precision.name())));
            };
            precision.push(&mut elements, value);
        }
        self.packer.retract(open);
        precision.push_array_head(&mut self.packer.out, elements.len() / precision.width());
        self.packer.out.extend_from_slice(&elements);
        Ok(())
    }

    /// Goes on from the first element that is no number.
    fn plain_after_all(
        &mut self,
        open: Open,
        numbers: impl ExactSizeIterator<Item = f64>,
    ) -> Result {
        let mut len = numbers.len();
        numbers.for_each(|value| Number::Float(value).push(&mut self.packer.out));
        loop {
            self.value()?;
            len += 1;
            if !self.has_entry(false, b']')? {
                self.packer.close_array(open, len);
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Result {
        self.at += 1;
        let (plain, rest) = self.rest().split_at(plain_len(self.rest()));
        if rest.first() != Some(&b'"') {
            return self.escaped_string();
        }
        self.at += plain.len() + 1;
        cbor::push_text(&mut self.packer.out, plain);
        Ok(())
    }

    #[inline(never)]
    fn escaped_string(&mut self) -> Result {
        let start = self.packer.begin_text();
        loop {
            let plain = &self.rest()[..plain_len(self.rest())];
            self.packer.out.extend_from_slice(plain);
            self.at += plain.len();
            if self.eat(b'"') {
                self.packer.end_text(start);
                return Ok(());
            }
            if !self.eat(b'\\') {
                let cause = "control character (\\u0000-\\u001F) found while parsing a string";
                return Err(self.unexpected(cause, UNENDED_STRING));
            }
            let byte = match self.peek() {
                Some(byte @ (b'"' | b'\\' | b'/')) => byte,
                Some(b'b') => 8,
                Some(b'f') => 12,
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b't') => b'\t',
                _ => {
                    let letter = self.code_point()?;
                    (self.packer.out).extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                    continue;
                }
            };
            self.at += 1;
            self.packer.out.push(byte);
        }
    }

    /// What follows a backslash, if that is no escape of one letter.
    fn code_point(&mut self) -> Result<char> {
        if !self.eat(b'u') {
            return Err(self.unexpected(INVALID_ESCAPE, UNENDED_STRING));
        }
        let mut units = [self.code_unit()?, 0];
        if (0xd800..0xdc00).contains(&units[0]) {
            if !(self.eat(b'\\') && self.eat(b'u')) {
                return Err(self.unexpected("unexpected end of hex escape", UNENDED_STRING));
            }
            units[1] = self.code_unit()?;
        }
        let decoded = char::decode_utf16(units).next().and_then(|it| it.ok());
        decoded.ok_or_else(|| self.error(LONE_SURROGATE))
    }

    fn code_unit(&mut self) -> Result<u16> {
        let Some(digits) = self.rest().first_chunk::<4>() else {
            self.at = self.text.len();
            return Err(self.error(UNENDED_STRING));
        };
        self.at += 4;
        let add = |unit: u16, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16);
        (digits.iter().try_fold(0, add)).ok_or_else(|| self.error(INVALID_ESCAPE))
    }

    /// Reads one digit or more onto the end of `value`, which wraps. Tells how many.
    #[inline(always)]
    fn digits(&mut self, value: &mut u64) -> Result<usize> {
        let (rest, mut count) = (self.rest(), 0);
        while let Some(eight) = rest[count..].first_chunk().and_then(eight_digits) {
            *value = value.wrapping_mul(100_000_000).wrapping_add(eight);
            count += 8;
        }
        while let Some(digit @ b'0'..=b'9') = rest.get(count) {
            *value = value.wrapping_mul(10).wrapping_add((digit - b'0').into());
            count += 1;
        }
        self.at += count;
        match count {
            0 => Err(self.unexpected(INVALID_NUMBER, UNENDED_VALUE)),
            count => Ok(count),
        }
    }

    #[inline]
    fn number(&mut self) -> Result<Number> {
        let is_negative = self.eat(b'-');
        let (start, mut significand) = (self.at, 0);
        let whole = self.digits(&mut significand)?;
        if whole > 1 && self.text.as_bytes()[start] == b'0' {
            self.at = start + 2;
            return Err(self.error(INVALID_NUMBER));
        }
        if !matches!(self.peek(), Some(b'.' | b'e' | b'E')) {
            let magnitude = match whole {
                ..=SAFE_DIGITS => Some(significand),
                _ => self.text[start..self.at].parse().ok(),
            };
            match magnitude.map(i128::from) {
                Some(value) if !is_negative => return Ok(Number::Integer(value)),
                Some(value @ 1..=0x8000_0000_0000_0000) => return Ok(Number::Integer(-value)),
                _ => {}
            }
        }
        let fraction = match self.eat(b'.') {
            true => self.digits(&mut significand)?,
            false => 0,
        };
        let (mut exponent, mut is_exact) = (-(fraction as i64), whole + fraction <= SAFE_DIGITS);
        if self.eat(b'e') || self.eat(b'E') {
            let (is_down, mut power) = (!self.eat(b'+') && self.eat(b'-'), 0);
            is_exact &= self.digits(&mut power)? <= 4;
            exponent += i64::from(power as u16) * if is_down { -1 } else { 1 };
        }
        let decimal = is_exact.then_some((significand, exponent));
        let magnitude = float(&self.text[start..self.at], decimal);
        let magnitude = magnitude.ok_or_else(|| self.error("number out of range"))?;
        Ok(Number::Float(if is_negative {
            -magnitude
        } else {
            magnitude
        }))
    }
}

/// Their value, if all are digits. Each step joins neighbours: into pairs, fours, and the whole.
#[inline(always)]
fn eight_digits(text: &[u8; 8]) -> Option<u64> {
    const ONES: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(*text) ^ (ONES * u64::from(b'0'));
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

/// The double that is nearest to a number. `decimal` is its digits and its power of ten, if those fit.
#[inline]
fn float(text: &str, decimal: Option<(u64, i64)>) -> Option<f64> {
    let power = |exponent: i64| POWERS_OF_TEN[exponent.unsigned_abs() as usize];
    match decimal {
        Some((digits @ ..0x20_0000_0000_0000, up @ 0..=22)) => Some(digits as f64 * power(up)),
        Some((digits @ ..0x20_0000_0000_0000, down @ -22..0)) => Some(digits as f64 / power(down)),
        _ => match (text.parse::<f64>().ok()?, decimal) {
            // Redis scales these in two steps, which decides their last bit.
            (nearest, Some((digits, down @ -330..=-308))) if nearest.is_subnormal() => {
                Some(digits as f64 / 1e308 / power(down + 308))
            }
            (nearest, _) => nearest.is_finite().then_some(nearest),
        },
    }
}
