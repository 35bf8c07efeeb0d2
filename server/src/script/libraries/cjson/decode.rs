//! `cjson.decode`.
//!
//! Each open table has two slots on Lua's stack: the table, and the key of the value that is being
//! read. That key is a number in an array, and a string in an object.

use std::ffi::CStr;

use super::{ARRAY_MARK, Settings, expect_one_argument, number};
use crate::script::stack::{Buffer, Stack, Value};

/// The slot, after the argument and the buffer, of the metatable of arrays' marks.
const GUARD: i32 = 3;

/// Reading a string, a number, a boolean or null also pushes it.
#[derive(Clone, Copy)]
enum Token {
    ObjectBegin,
    ObjectEnd,
    ArrayBegin,
    ArrayEnd,
    Colon,
    Comma,
    String,
    Number,
    Boolean,
    Null,
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Self::ObjectBegin => "T_OBJ_BEGIN",
            Self::ObjectEnd => "T_OBJ_END",
            Self::ArrayBegin => "T_ARR_BEGIN",
            Self::ArrayEnd => "T_ARR_END",
            Self::Colon => "T_COLON",
            Self::Comma => "T_COMMA",
            Self::String => "T_STRING",
            Self::Number => "T_NUMBER",
            Self::Boolean => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::End => "T_END",
            Self::Invalid(reason) => reason,
        }
    }
}

pub(super) fn decode(stack: &Stack, settings: Settings) -> i32 {
    expect_one_argument(stack);
    if let [0, _, ..] | [_, 0, ..] = stack.string_argument(1) {
        stack.fail_here(format_args!(
            "JSON parser does not support UTF-16 or UTF-32"
        ));
    }
    let mut decoder = Decoder {
        stack,
        settings,
        text: stack.c_string_argument(1),
        unescaped: Buffer::new(stack),
        offset: 0,
        blamed: 0,
        depth: 0,
    };
    if settings.mark_arrays {
        push_guard(stack);
    }
    let mut next = Some(decoder.token());
    while let Some(token) = next {
        next = decoder.begin_value(token).or_else(|| decoder.end_value());
    }
    match decoder.token() {
        Token::End => 1,
        other => decoder.expected("the end", other),
    }
}

/// Pushes a metatable that makes an empty table read as a mark, and refuse writes.
fn push_guard(stack: &Stack) {
    stack.push_library(&[("__newindex", |stack| {
        stack.fail_here(format_args!("Attempt to modify a readonly table"))
    })]);
    stack.push_table(0, 0);
    stack.push_boolean(true);
    stack.set_field(ARRAY_MARK);
    stack.set_field("__index");
}

struct Decoder<'a> {
    stack: &'a Stack,
    settings: Settings,
    text: &'a CStr,
    unescaped: Buffer<'a>,
    offset: usize,
    /// Where the last token starts, or where it goes wrong.
    blamed: usize,
    depth: i32,
}

/// The grammar.
impl Decoder<'_> {
    /// Either a whole value is then on top, or this returns the start of a new table's first value.
    fn begin_value(&mut self, token: Token) -> Option<Token> {
        match token {
            Token::String | Token::Number | Token::Boolean | Token::Null => return None,
            Token::ObjectBegin => {
                self.open();
                match self.token() {
                    Token::ObjectEnd => {}
                    key => return Some(self.member(key)),
                }
            }
            Token::ArrayBegin => {
                self.open();
                if self.settings.mark_arrays {
                    self.stack.push_table(0, 0);
                    self.stack.push_copy(GUARD);
                    self.stack.set_metatable();
                    self.stack.set_metatable();
                }
                self.stack.push_number(1);
                match self.token() {
                    Token::ArrayEnd => self.stack.pop(1),
                    first => return Some(first),
                }
            }
            other => self.expected("value", other),
        }
        self.depth -= 1;
        None
    }

    /// Stores the value on top, and each table that ends with it. Returns the next value's start.
    fn end_value(&mut self) -> Option<Token> {
        let stack = self.stack;
        while self.depth > 0 {
            if let Value::Number(position) = stack.value(-2) {
                stack.set_item(-3, position as i32);
                stack.pop(1);
                match self.token() {
                    Token::ArrayEnd => {}
                    Token::Comma => {
                        stack.push_number(position + 1.0);
                        return Some(self.token());
                    }
                    other => self.expected("comma or array end", other),
                }
            } else {
                stack.set(-3);
                match self.token() {
                    Token::ObjectEnd => {}
                    Token::Comma => {
                        let key = self.token();
                        return Some(self.member(key));
                    }
                    other => self.expected("comma or object end", other),
                }
            }
            self.depth -= 1;
        }
        None
    }

    fn open(&mut self) {
        self.depth += 1;
        if self.depth > self.settings.decode_max_depth || !self.stack.has_room(8) {
            self.stack.fail_here(format_args!(
                "Found too many nested data structures ({}) at character {}",
                self.depth, self.offset
            ));
        }
        self.stack.push_table(0, 0);
    }

    /// Checks a key and its colon, and returns the start of the value.
    fn member(&mut self, key: Token) -> Token {
        if !matches!(key, Token::String) {
            self.expected("object key string", key);
        }
        match self.token() {
            Token::Colon => self.token(),
            other => self.expected("colon", other),
        }
    }

    fn expected(&self, wanted: &str, found: Token) -> ! {
        let (found, at) = (found.name(), self.blamed + 1);
        (self.stack).fail_here(format_args!(
            "Expected {wanted} but found {found} at character {at}"
        ))
    }
}

/// Tokens.
impl<'a> Decoder<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text.to_bytes()[self.offset..]
    }

    fn token(&mut self) -> Token {
        while let [b' ' | b'\t' | b'\n' | b'\r', ..] = self.rest() {
            self.offset += 1;
        }
        self.blamed = self.offset;
        let (token, length) = match self.rest() {
            [] => (Token::End, 0),
            [b'{', ..] => (Token::ObjectBegin, 1),
            [b'}', ..] => (Token::ObjectEnd, 1),
            [b'[', ..] => (Token::ArrayBegin, 1),
            [b']', ..] => (Token::ArrayEnd, 1),
            [b':', ..] => (Token::Colon, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] => {
                self.stack.push_boolean(true);
                (Token::Boolean, 4)
            }
            [b'f', b'a', b'l', b's', b'e', ..] => {
                self.stack.push_boolean(false);
                (Token::Boolean, 5)
            }
            [b'n', b'u', b'l', b'l', ..] => {
                self.stack.push_null();
                (Token::Null, 4)
            }
            _ => return self.number(),
        };
        self.offset += length;
        token
    }

    fn number(&mut self) -> Token {
        let is_lenient = self.settings.decode_invalid_numbers;
        let is_unusual = is_unusual_number(self.rest());
        match self.rest() {
            [b'-' | b'0'..=b'9', ..] if is_unusual && !is_lenient => {
                return Token::Invalid("invalid number");
            }
            [b'-' | b'0'..=b'9', ..] => {}
            _ if is_unusual && is_lenient => {}
            _ => return Token::Invalid("invalid token"),
        }
        let (number, length) = number::read(&self.text[self.offset..]);
        if length == 0 {
            return Token::Invalid("invalid number");
        }
        self.offset += length;
        self.stack.push_number(number);
        Token::Number
    }

    fn string(&mut self) -> Token {
        self.offset += 1;
        loop {
            let rest = self.rest();
            let (plain, rest) =
                rest.split_at(memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()));
            self.offset += plain.len();
            let reason = match rest {
                [] => "unexpected end of string",
                [b'"', ..] => {
                    if self.unescaped.len() == 0 {
                        self.stack.push_text(plain);
                    } else {
                        self.unescaped.add(plain);
                        self.unescaped.finish();
                    }
                    self.offset += 1;
                    return Token::String;
                }
                _ => match unescape(rest) {
                    Ok((character, length)) => {
                        self.unescaped.add(plain);
                        (self.unescaped).add(character.encode_utf8(&mut [0; 4]).as_bytes());
                        self.offset += length;
                        continue;
                    }
                    Err(reason) => reason,
                },
            };
            self.blamed = self.offset;
            return Token::Invalid(reason);
        }
    }
}

/// Whether this starts a number that C reads and JSON forbids.
fn is_unusual_number(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'x' | b'X' | b'0'..=b'9', ..] => true,
        [b'i' | b'I', b'n' | b'N', b'f' | b'F', ..] => true,
        [b'n' | b'N', b'a' | b'A', b'n' | b'N', ..] => true,
        _ => text.starts_with(b"+"),
    }
}

/// The character that an escape stands for, and the escape's length.
fn unescape(text: &[u8]) -> Result<(char, usize), &'static str> {
    let character = match text.get(1) {
        Some(&byte @ (b'"' | b'\\' | b'/')) => byte.into(),
        Some(b'b') => '\x08',
        Some(b'f') => '\x0c',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'u') => {
            let units = text.chunks_exact(6).map_while(utf16_unit);
            return match char::decode_utf16(units).next() {
                Some(Ok(character)) => Ok((character, 6 * character.len_utf16())),
                _ => Err("invalid unicode escape code"),
            };
        }
        _ => return Err("invalid escape code"),
    };
    Ok((character, 2))
}

fn utf16_unit(escape: &[u8]) -> Option<u16> {
    (escape.strip_prefix(b"\\u")?.iter()).try_fold(0, |unit, digit| {
        Some(unit << 4 | char::from(*digit).to_digit(16)? as u16)
    })
}
