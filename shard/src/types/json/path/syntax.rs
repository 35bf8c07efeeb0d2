//! Reads a path.
//!
//! ```text
//! path     = "$" segment*
//! segment  = ("." | "..") (name | "*" | brackets) | brackets
//! brackets = "[" ("*" | string ("," string)* | index ("," index)* | slice | "?" any) "]"
//! slice    = [index] ":" [index] [":" [step]]
//! any      = all ("||" all)*
//! all      = test ("&&" test)*
//! test     = "(" any ")" | operand [("==" | "!=" | "<" | "<=" | ">" | ">=" | "=~") operand]
//! operand  = ("@" | "$") [name | "*"] segment* | number | string | "true" | "false" | "null"
//! ```
//!
//! Spaces may lie between the tokens. A legacy path is read as if `$` or `$.` came first, and the
//! position in an error counts those. What an error says was expected is in Redis's words.

use std::cmp::Ordering;
use std::fmt;

use super::filter::{Comparison, Filter, Operand};
use super::{Name, Segment, Segments};
use crate::types::json::{Json, Work, cbor, parse as parse_value};

const MAX_LEN: usize = 64 << 10;
/// Of filters and parentheses.
const MAX_NESTING: usize = 128;

const SELECTOR: &str = "'<string>[,<string>,...]', '<number>', ['start:end:steps'], '*'";
const SLICE: &str = "['start:end:steps']";
const OPERAND: &str = "decimal, from_current, from_root, boolean_true, boolean_false, null";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PathError {
    Expected(&'static str, usize),
    TooLong,
    TooDeep,
}

impl fmt::Display for PathError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Expected(what, at) => write!(
                out,
                "Error occurred at position {at}, Error at position {at}: \
                 expected one of the following: {what}"
            ),
            Self::TooLong => write!(out, "ERR the path is longer than {MAX_LEN} bytes"),
            Self::TooDeep => write!(
                out,
                "ERR the path nests more than {MAX_NESTING} filters or parentheses"
            ),
        }
    }
}

type Result<T = ()> = std::result::Result<T, PathError>;

#[inline]
pub(super) fn parse(
    text: &str,
    is_legacy: bool,
    segments: &mut Segments,
    work: &mut Work,
) -> Result {
    if text.len() > MAX_LEN && !work.is_replay() {
        return Err(PathError::TooLong);
    }
    let lacks_dot = is_legacy && !text.starts_with('.');
    let mut parser = Parser {
        rest: &text[usize::from(!is_legacy)..],
        end: text.len() + usize::from(is_legacy) + usize::from(lacks_dot),
        nesting: 0,
        could_follow: "",
        is_below_current: false,
        work,
    };
    if lacks_dot {
        segments.push(parser.after_dot()?);
    }
    parser.segments(segments)?;
    match parser.rest {
        "" => Ok(()),
        _ => Err(parser.expected("EOI, '..'")),
    }
}

#[inline]
fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-+/#%$^:`~".contains(&byte)
}

struct Parser<'a> {
    rest: &'a str,
    /// The position of the text's end.
    end: usize,
    nesting: usize,
    /// What could go on with the test that has just been read.
    could_follow: &'static str,
    /// It is inside a path that starts with `@`.
    is_below_current: bool,
    work: &'a mut Work,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &'static str) -> PathError {
        PathError::Expected(what, self.end - self.rest.len())
    }

    #[inline]
    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let len = self.rest.bytes().take_while(|byte| test(*byte)).count();
        let taken;
        (taken, self.rest) = self.rest.split_at(len);
        taken
    }

    /// Passes spaces, and gives the next byte.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| byte == b' ');
        self.rest.bytes().next()
    }

    #[inline(always)]
    fn eat(&mut self, token: &str) -> bool {
        self.peek();
        let rest = self.rest.strip_prefix(token);
        rest.map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    fn segments(&mut self, segments: &mut Segments) -> Result {
        loop {
            if self.eat("..") {
                segments.push(Segment::Descend);
            } else if !self.eat(".") && self.peek() != Some(b'[') {
                return Ok(());
            }
            segments.push(self.after_dot()?);
        }
    }

    #[inline]
    fn after_dot(&mut self) -> Result<Segment> {
        if self.eat("[") {
            return self.brackets();
        }
        if self.eat("*") {
            return Ok(Segment::All);
        }
        match self.take_while(is_in_name) {
            "" => Err(self.expected("<string>, '*'")),
            name => Ok(Segment::Name(Name::from_slice(name.as_bytes()))),
        }
    }

    /// What follows the opening bracket.
    fn brackets(&mut self) -> Result<Segment> {
        if self.eat("?") {
            return Ok(Segment::Filter(Box::new(self.filter("]")?)));
        }
        let (unknown, not_a_slice) = (self.expected(SELECTOR), self.expected(SLICE));
        let (segment, fault) = match self.peek() {
            Some(b'"' | b'\'') => (
                self.union(Self::string, Segment::Name, Segment::Names),
                unknown,
            ),
            Some(b'-' | b':' | b'0'..=b'9') => (self.indexes()?, not_a_slice),
            _ => (self.eat("*").then_some(Segment::All), unknown),
        };
        segment.filter(|_| self.eat("]")).ok_or(fault)
    }

    fn union<T>(
        &mut self,
        item: fn(&mut Self) -> Option<T>,
        one: fn(T) -> Segment,
        several: fn(Vec<T>) -> Segment,
    ) -> Option<Segment> {
        let first = item(self)?;
        if self.peek() != Some(b',') {
            return Some(one(first));
        }
        let mut items = vec![first];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Some(several(items))
    }

    /// A union of indexes, or a slice.
    fn indexes(&mut self) -> Result<Option<Segment>> {
        let before = self.rest;
        let start = self.index().unwrap_or(0);
        if !self.eat(":") {
            self.rest = before;
            return Ok(self.union(Self::index, Segment::Index, Segment::Indexes));
        }
        let (end, mut step) = (self.index().unwrap_or(i64::MAX), 1);
        if self.eat(":") && self.peek() != Some(b']') {
            let fault = self.expected("pos_number");
            step = self.index().filter(|step| *step > 0).ok_or(fault)? as usize;
        }
        Ok(Some(Segment::Slice { start, end, step }))
    }

    /// An integer without leading zeros. Nothing is read if there is none.
    fn integer(&mut self) -> Option<&'a str> {
        self.peek();
        let digits = self.rest.strip_prefix('-').unwrap_or(self.rest);
        let count = match digits.bytes().next()? {
            b'0' => 1,
            _ => digits.bytes().take_while(u8::is_ascii_digit).count(),
        };
        let (integer, rest) = self.rest.split_at(self.rest.len() - digits.len() + count);
        (count > 0).then(|| self.rest = rest).map(|()| integer)
    }

    /// One that is too large for 64 bits is beyond any array.
    fn index(&mut self) -> Option<i64> {
        let text = self.integer()?;
        let beyond = if text.starts_with('-') {
            i64::MIN
        } else {
            i64::MAX
        };
        Some(text.parse().unwrap_or(beyond))
    }

    /// Only its own quote or a backslash can be escaped.
    fn string(&mut self) -> Option<Name> {
        let quote = self.peek().filter(|quote| b"\"'".contains(quote))?;
        let (mut bytes, mut text) = (self.rest[1..].bytes(), Name::new());
        // Redis drops the spaces that a string starts with.
        if self.rest[1..].starts_with(' ') && self.work.meets_defect() {
            bytes = self.rest[1..].trim_start_matches(' ').bytes();
        }
        loop {
            text.push(match bytes.next()? {
                b'\\' => bytes.next().filter(|byte| [quote, b'\\'].contains(byte))?,
                byte if byte == quote => break,
                byte => byte,
            });
        }
        self.rest = &self.rest[self.rest.len() - bytes.len()..];
        Some(text)
    }

    /// A condition, and the token that closes it.
    fn filter(&mut self, close: &str) -> Result<Filter> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(PathError::TooDeep);
        }
        let all = |parser: &mut Self| parser.joined("&&", Self::test, Filter::All);
        let filter = self.joined("||", all, Filter::Any)?;
        if !self.eat(close) {
            return Err(self.expected(self.could_follow));
        }
        (self.nesting, self.could_follow) = (self.nesting - 1, "and, or");
        Ok(filter)
    }

    fn joined(
        &mut self,
        operator: &str,
        part: fn(&mut Self) -> Result<Filter>,
        join: fn(Vec<Filter>) -> Filter,
    ) -> Result<Filter> {
        let mut parts = vec![part(self)?];
        while self.eat(operator) {
            parts.push(part(self)?);
        }
        Ok(match parts.len() {
            1 => parts.remove(0),
            _ => join(parts),
        })
    }

    fn test(&mut self) -> Result<Filter> {
        const OPERATORS: [(&str, Comparison); 7] = [
            ("==", Comparison::Equal),
            ("!=", Comparison::Equal),
            ("=~", Comparison::Matches),
            ("<=", Comparison::Order(Ordering::is_le)),
            (">=", Comparison::Order(Ordering::is_ge)),
            ("<", Comparison::Order(Ordering::is_lt)),
            (">", Comparison::Order(Ordering::is_gt)),
        ];
        if self.eat("(") {
            return self.filter(")");
        }
        let left = self.operand("single_filter")?;
        let Some((operator, comparison)) = OPERATORS.into_iter().find(|(it, _)| self.eat(it))
        else {
            self.could_follow = match &left {
                Operand::Literal(_) => "ge, gt, le, lt, eq, ne, re, and, or",
                Operand::FromCurrent(path) | Operand::FromRoot(path) | Operand::FromOuter(path) => {
                    match path.is_empty() {
                        true => "ge, gt, le, lt, eq, ne, re, and, or, root",
                        false => "ge, gt, le, lt, eq, ne, re, and, or, '..'",
                    }
                }
            };
            return Ok(match left {
                Operand::Literal(item) => {
                    Filter::constant(item != [cbor::FALSE] || self.work.meets_defect())
                }
                path => Filter::Exists(path),
            });
        };
        let sides = [left, self.operand(OPERAND)?];
        self.could_follow = "and, or";
        if operator == "=~" && redis_never_matches(&sides) && self.work.meets_defect() {
            return Ok(Filter::constant(false));
        }
        let test = Filter::Compare(Box::new(sides), comparison);
        Ok(match operator {
            "!=" => Filter::Not(Box::new(test)),
            _ => test,
        })
    }

    fn operand(&mut self, expected: &'static str) -> Result<Operand> {
        let was_below_current = self.is_below_current;
        let operand = match self.peek() {
            Some(b'@') => {
                self.is_below_current = true;
                Operand::FromCurrent
            }
            Some(b'$') if was_below_current && self.work.meets_defect() => Operand::FromOuter,
            Some(b'$') => Operand::FromRoot,
            _ => {
                let fault = self.expected(expected);
                return self.literal().map(Operand::Literal).ok_or(fault);
            }
        };
        self.rest = &self.rest[1..];
        let mut segments = Segments::new();
        if self.peek().is_some_and(|it| it == b'*' || is_in_name(it)) {
            segments.push(self.after_dot()?);
        }
        self.segments(&mut segments)?;
        self.is_below_current = was_below_current;
        Ok(operand(segments))
    }

    fn literal(&mut self) -> Option<Vec<u8>> {
        if let Some(text) = self.string() {
            let mut packed = Vec::new();
            cbor::push_text(&mut packed, &text);
            return Some(packed);
        }
        let before = self.rest;
        if !["true", "false", "null"].iter().any(|word| self.eat(word)) {
            self.integer()?;
            if let Some(fraction) = self.rest.strip_prefix('.') {
                self.rest = fraction;
                self.take_while(|byte| byte.is_ascii_digit());
            }
        }
        let text = &before[..before.len() - self.rest.len()];
        parse_value(text, None).ok().map(|packed| packed.bytes)
    }
}

/// Redis searches no literal, and uses no expression that is written with a quote or a backslash.
fn redis_never_matches(sides: &[Operand; 2]) -> bool {
    match sides {
        [Operand::Literal(_), _] => true,
        [_, Operand::Literal(item)] => (Json::Packed(item).string())
            .is_some_and(|source| source.iter().any(|byte| b"\"'\\".contains(byte))),
        _ => false,
    }
}
