//! Replies as one line of text, and the patterns that transcripts match them with.

use std::ops::RangeInclusive;

use tessera_protocol::Frame;

const CLOSED: &str = "(closed)";
const WILDCARD: &str = "...";
pub(crate) const UNORDERED: &str = "(unordered)";
pub(crate) const UNORDERED_PAIRS: &str = "(unordered pairs)";

/// A reply as redis-cli prints it, but on one line. `None` is the end of the connection.
pub(crate) fn show(reply: Option<&Frame>) -> String {
    match reply {
        None => CLOSED.into(),
        Some(Frame::Integer(value)) => format!("(integer) {value}"),
        Some(Frame::Error(text)) => {
            let text = escape(text.trim_ascii_end()).replace("\\\"", "\"");
            format!("(error) {text}")
        }
        Some(Frame::Array(items)) if items.is_empty() => "(empty array)".into(),
        Some(frame) => show_item(frame),
    }
}

/// Inside an aggregate, integers are bare and free text is quoted.
fn show_item(frame: &Frame) -> String {
    let list = |items: &[Frame]| items.iter().map(show_item).collect::<Vec<_>>().join(", ");
    match frame {
        Frame::Status(text) if is_word(text) => escape(text),
        Frame::Status(text) => format!("(status) \"{}\"", escape(text)),
        Frame::Error(text) => format!("(error) \"{}\"", escape(text)),
        Frame::Integer(value) => value.to_string(),
        Frame::Bulk(text) => format!("\"{}\"", escape(text)),
        Frame::NullBulk | Frame::Null => "(nil)".into(),
        Frame::NullArray => "(nil array)".into(),
        Frame::Boolean(value) => format!("({value})"),
        Frame::Double(text) => format!("(double) {}", escape(text)),
        Frame::BigNumber(text) => format!("(big number) {}", escape(text)),
        Frame::Verbatim(text) => format!("(verbatim) \"{}\"", escape(text)),
        Frame::Array(items) => format!("[{}]", list(items)),
        Frame::Set(items) => format!("(set) [{}]", list(items)),
        Frame::Push(items) => format!("(push) [{}]", list(items)),
        Frame::Map(items) => {
            let entry =
                |pair: &[Frame]| format!("{} => {}", show_item(&pair[0]), show_item(&pair[1]));
            format!(
                "{{{}}}",
                items.chunks(2).map(entry).collect::<Vec<_>>().join(", ")
            )
        }
    }
}

fn is_word(text: &[u8]) -> bool {
    text.first().is_some_and(u8::is_ascii_alphabetic)
        && (text.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
}

fn escape(text: &[u8]) -> String {
    text.escape_ascii().to_string().replace("\\'", "'")
}

/// An expected reply.
#[derive(Debug)]
pub(crate) enum Pattern {
    /// `*`: any one reply.
    Any,
    /// `...` among an aggregate's items: any number of them.
    Gap,
    Range(RangeInclusive<i64>),
    /// A reply's text, in which `...` stands for anything.
    Text(String),
    Aggregate(Kind, Order, Vec<Pattern>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Array,
    Set,
    Push,
    Map,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    Fixed,
    /// Groups of this many items come in any order.
    Free(usize),
}

const OPENINGS: [(&str, Kind, Order); 6] = [
    ("", Kind::Array, Order::Fixed),
    (UNORDERED, Kind::Array, Order::Free(1)),
    (UNORDERED_PAIRS, Kind::Array, Order::Free(2)),
    ("(set)", Kind::Set, Order::Free(1)),
    ("(push)", Kind::Push, Order::Fixed),
    ("", Kind::Map, Order::Free(2)),
];

impl Pattern {
    pub(crate) fn parse(line: &str) -> Result<Self, String> {
        let mut rest = line.trim();
        if rest.starts_with("(error)") {
            return Ok(Self::Text(rest.into()));
        }
        let pattern = Self::read(&mut rest)?;
        match rest.trim() {
            "" => Ok(pattern),
            rest => Err(format!("unexpected text in a reply: {rest}")),
        }
    }

    fn read(input: &mut &str) -> Result<Self, String> {
        *input = input.trim_start();
        for (label, kind, order) in OPENINGS {
            let (open, close) = if kind == Kind::Map {
                ('{', '}')
            } else {
                ('[', ']')
            };
            let inside =
                (input.strip_prefix(label)).and_then(|rest| rest.trim_start().strip_prefix(open));
            if let Some(inside) = inside {
                *input = inside;
                return Ok(Self::Aggregate(
                    kind,
                    order,
                    Self::read_items(input, close)?,
                ));
            }
        }
        let (text, rest) = input.split_at(scalar_length(input));
        *input = rest;
        Ok(match text.trim() {
            "" => return Err(format!("a reply is missing before: {rest}")),
            "*" => Self::Any,
            WILDCARD => Self::Gap,
            text => integer_range(text).map_or_else(|| Self::Text(text.into()), Self::Range),
        })
    }

    fn read_items(input: &mut &str, close: char) -> Result<Vec<Self>, String> {
        let mut items = Vec::new();
        loop {
            if let Some(rest) = input.trim_start().strip_prefix(close) {
                *input = rest;
                return Ok(items);
            }
            if !items.is_empty() {
                *input = (input
                    .strip_prefix(',')
                    .or(input.trim_start().strip_prefix("=>")))
                .ok_or_else(|| format!("expected a comma or {close} before: {input}"))?;
            }
            items.push(Self::read(input)?);
        }
    }

    /// `None` is the end of the connection.
    pub(crate) fn matches(&self, reply: Option<&Frame>) -> bool {
        let Some(frame) = reply else {
            return matches!(self, Self::Text(text) if text == CLOSED);
        };
        match self {
            Self::Any | Self::Gap => true,
            Self::Range(range) => matches!(frame, Frame::Integer(value) if range.contains(value)),
            Self::Text(text) => {
                text_matches(text, &show(reply)) || text_matches(text, &show_item(frame))
            }
            Self::Aggregate(kind, order, patterns) => match (kind, frame) {
                (Kind::Array, Frame::Array(items))
                | (Kind::Set, Frame::Set(items))
                | (Kind::Push, Frame::Push(items))
                | (Kind::Map, Frame::Map(items)) => match order {
                    Order::Fixed => match_in_order(patterns, items),
                    Order::Free(width) => match_in_any_order(patterns, items, *width),
                },
                _ => false,
            },
        }
    }
}

/// How far it is to the first separator outside quotes.
fn scalar_length(text: &str) -> usize {
    let (mut quoted, mut escaped) = (false, false);
    for (at, letter) in text.char_indices() {
        match letter {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            ',' | ']' | '}' | '=' if !quoted => return at,
            _ => {}
        }
    }
    text.len()
}

fn integer_range(text: &str) -> Option<RangeInclusive<i64>> {
    let (low, high) = text.trim_start_matches("(integer) ").split_once("..")?;
    Some(low.parse().ok()?..=high.parse().ok()?)
}

fn text_matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once(WILDCARD) else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once(WILDCARD).unwrap_or(("", rest));
    let inner = text
        .strip_prefix(head)
        .and_then(|text| text.strip_suffix(tail));
    (inner.and_then(|inner| {
        (middle.split(WILDCARD)).try_fold(inner, |text, piece| Some(text.split_once(piece)?.1))
    }))
    .is_some()
}

fn match_in_order(patterns: &[Pattern], items: &[Frame]) -> bool {
    match patterns {
        [] => items.is_empty(),
        [Pattern::Gap, rest @ ..] => {
            (0..=items.len()).any(|skip| match_in_order(rest, &items[skip..]))
        }
        [first, rest @ ..] => {
            !items.is_empty() && first.matches(items.first()) && match_in_order(rest, &items[1..])
        }
    }
}

/// Each group of patterns takes the first free group of items that it matches.
fn match_in_any_order(patterns: &[Pattern], items: &[Frame], width: usize) -> bool {
    let (gaps, wanted): (Vec<_>, Vec<_>) = patterns
        .iter()
        .partition(|item| matches!(item, Pattern::Gap));
    let mut free: Vec<_> = items.chunks(width).collect();
    for group in wanted.chunks(width) {
        let fits = |items: &&[Frame]| {
            group.len() == items.len()
                && (group.iter().zip(*items)).all(|(pattern, item)| pattern.matches(Some(item)))
        };
        let Some(found) = free.iter().position(fits) else {
            return false;
        };
        free.remove(found);
    }
    free.is_empty() || !gaps.is_empty()
}
