//! POSIX extended regular expressions over bytes, with the additions and the errors that Redis has.

use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Dot, Hir, Look, Repetition};

use super::TOO_COMPLEX;
use crate::{CommandError, CommandResult};

/// Redis's limit on a number in braces.
const MAX_REPEATS: u32 = 255;
/// How deeply groups and repetitions may nest. The compiler recurses as deeply.
const MAX_DEPTH: usize = 64;

const BAD_BRACES: &str = "Invalid contents of {}";
const BAD_CLASS: &str = "Unknown character class name";
const BAD_GROUP: &str = "Invalid regexp";
const BAD_RANGE: &str = "Invalid character range";
const OPEN_BRACE: &str = "Missing '}'";

/// Each has the two ends of each of its ranges.
const NAMED_CLASSES: &[(&[u8], &[u8])] = &[
    (b"alnum", b"09AZaz"),
    (b"alpha", b"AZaz"),
    (b"blank", b"\t\t  "),
    (b"cntrl", b"\0\x1f\x7f\x7f"),
    (b"digit", b"09"),
    (b"graph", b"!~"),
    (b"lower", b"az"),
    (b"print", b" ~"),
    (b"punct", b"!/:@[`{~"),
    (b"space", b"\t\r  "),
    (b"upper", b"AZ"),
    (b"xdigit", b"09AFaf"),
];

fn invalid(reason: &str) -> CommandError {
    format!("ERR invalid regular expression: {reason}").into()
}

#[derive(Clone, Copy)]
struct Modes {
    ignores_case: bool,
    dot_skips_newline: bool,
}

impl Modes {
    /// Matches a byte in the ranges with these ends, or one in none of them.
    fn class(self, ends: &[u8], is_negated: bool) -> Hir {
        let ranges = ends.as_chunks().0.iter();
        let mut class =
            ClassBytes::new(ranges.map(|[low, high]| ClassBytesRange::new(*low, *high)));
        if self.ignores_case {
            class.case_fold_simple();
        }
        if is_negated {
            class.negate();
        }
        Hir::class(Class::Bytes(class))
    }

    fn literal(self, byte: u8) -> Hir {
        match self.ignores_case {
            true => self.class(&[byte, byte], false),
            false => Hir::literal([byte]),
        }
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    /// How many groups are open, and how many of those have a parenthesis to come.
    depth: usize,
    parentheses: usize,
    /// The deepest nesting in the piece that is being read.
    deepest: usize,
    captures: u8,
    highest_reference: Option<u8>,
}

pub(super) fn parse(pattern: &[u8], ignores_case: bool) -> CommandResult<Hir> {
    if pattern.is_empty() {
        return Err(CommandError::Message("ERR regular expression is empty"));
    }
    let mut parser = Parser {
        rest: pattern,
        depth: 0,
        parentheses: 0,
        deepest: 0,
        captures: 0,
        highest_reference: None,
    };
    let tree = parser.alternatives(Modes {
        ignores_case,
        dot_skips_newline: false,
    })?;
    match parser.highest_reference {
        None => Ok(tree),
        Some(number) if number > parser.captures => Err(invalid("Invalid back reference")),
        Some(_) => Err(CommandError::Message(
            "ERR regular expression backreferences are not supported",
        )),
    }
}

impl<'a> Parser<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn skips(&mut self, start: &[u8]) -> bool {
        let rest = self.rest.strip_prefix(start);
        rest.map(|rest| self.rest = rest).is_some()
    }

    /// Takes the bytes before `end` and that too, if it comes.
    fn until(&mut self, end: &[u8]) -> Option<&'a [u8]> {
        let (before, rest) = self.rest.split_at(memchr::memmem::find(self.rest, end)?);
        self.rest = &rest[end.len()..];
        Some(before)
    }

    /// Takes up to so many digits, if there is one.
    fn number(&mut self, radix: u32, most: usize) -> Option<u32> {
        let digits = self.rest.iter().take(most);
        let digits = digits.map_while(|byte| char::from(*byte).to_digit(radix));
        self.rest = &self.rest[digits.clone().count()..];
        digits.reduce(|number, digit| number.saturating_mul(radix).saturating_add(digit))
    }

    fn reach(&mut self, depth: usize) -> CommandResult {
        self.deepest = self.deepest.max(depth);
        (depth <= MAX_DEPTH).then_some(()).ok_or(TOO_COMPLEX)
    }

    /// Reads to the end of the group or of the pattern.
    fn alternatives(&mut self, modes: Modes) -> CommandResult<Hir> {
        let (mut branches, mut pieces) = (Vec::new(), Vec::new());
        // A parenthesis that closes nothing stands for itself.
        while !(self.rest.is_empty() || self.rest[0] == b')' && self.parentheses > 0) {
            if self.skips(b"|") {
                branches.push(Hir::concat(std::mem::take(&mut pieces)));
            } else if self.skips(b"\\Q") {
                let quoted = (self.until(b"\\E")).unwrap_or_else(|| std::mem::take(&mut self.rest));
                pieces.extend(quoted.iter().map(|byte| modes.literal(*byte)));
            } else {
                let outside = std::mem::replace(&mut self.deepest, self.depth);
                let atom = self.atom(modes)?;
                pieces.push(self.repeated(atom)?);
                self.reach(outside)?;
            }
        }
        branches.push(Hir::concat(pieces));
        Ok(Hir::alternation(branches))
    }

    fn atom(&mut self, modes: Modes) -> CommandResult<Hir> {
        // A repetition of nothing is allowed.
        let Some(byte) = self.rest.first().filter(|byte| !b"*+?{".contains(byte)) else {
            return Ok(Hir::empty());
        };
        self.byte();
        Ok(match byte {
            b'(' => self.group(modes)?,
            b'[' => self.bracket(modes)?,
            b'\\' => self.escape(modes)?,
            b'.' if modes.dot_skips_newline => Hir::dot(Dot::AnyByteExceptLF),
            b'.' => Hir::dot(Dot::AnyByte),
            b'^' => Hir::look(Look::Start),
            b'$' => Hir::look(Look::End),
            _ => modes.literal(*byte),
        })
    }

    fn repeated(&mut self, mut piece: Hir) -> CommandResult<Hir> {
        while let Some(byte) = self.rest.first().filter(|byte| b"*+?{".contains(byte)) {
            self.byte();
            let (min, max) = match byte {
                b'*' => (0, None),
                b'+' => (1, None),
                b'?' => (0, Some(1)),
                _ => self.bounds()?,
            };
            // Laziness makes no difference to whether there is a match.
            if !self.skips(b"?") && matches!(self.rest, [b'*' | b'+', ..]) {
                return Err(invalid("Invalid use of repetition operators"));
            }
            self.reach(self.deepest + 1)?;
            let (greedy, sub) = (true, Box::new(piece));
            piece = Hir::repetition(Repetition {
                min,
                max,
                greedy,
                sub,
            });
        }
        Ok(piece)
    }

    /// Reads what follows `{`.
    fn bounds(&mut self) -> CommandResult<(u32, Option<u32>)> {
        let min = self.number(10, usize::MAX);
        let has_comma = self.skips(b",");
        let max = if has_comma {
            self.number(10, usize::MAX)
        } else {
            min
        };
        if max.is_some() && min > max {
            return Err(invalid(BAD_BRACES));
        }
        if min.max(max) > Some(MAX_REPEATS) {
            return Err(invalid("Maximum repetition in {} larger than 255"));
        }
        match self.byte() {
            None => Err(invalid(OPEN_BRACE)),
            Some(b'}') if has_comma || min.is_some() => Ok((min.unwrap_or(0), max)),
            Some(_) => Err(invalid(BAD_BRACES)),
        }
    }

    /// Reads what follows `(`.
    fn group(&mut self, mut modes: Modes) -> CommandResult<Hir> {
        if !self.skips(b"?") {
            self.captures = self.captures.saturating_add(1);
            return self.nested(modes, true);
        }
        let mut is_on = true;
        loop {
            match self.byte() {
                Some(b'i') => modes.ignores_case = is_on,
                Some(b'n') => modes.dot_skips_newline = is_on,
                // These choose among matches.
                Some(b'r' | b'U') => {}
                Some(b'-') => is_on = false,
                Some(b':') => return self.nested(modes, true),
                Some(b'#') if self.until(b")").is_some() => return self.nested(modes, false),
                Some(b')') => return self.nested(modes, false),
                _ => return Err(invalid(BAD_GROUP)),
            }
        }
    }

    /// Reads a group, or without parentheses of its own, the rest of the one around it.
    fn nested(&mut self, modes: Modes, has_parentheses: bool) -> CommandResult<Hir> {
        self.depth += 1;
        self.reach(self.depth)?;
        self.parentheses += usize::from(has_parentheses);
        let tree = self.alternatives(modes)?;
        if has_parentheses && !self.skips(b")") {
            return Err(invalid("Missing ')'"));
        }
        self.parentheses -= usize::from(has_parentheses);
        self.depth -= 1;
        Ok(tree)
    }

    /// Reads what follows `[`.
    fn bracket(&mut self, modes: Modes) -> CommandResult<Hir> {
        let (is_negated, mut ends) = (self.skips(b"^"), Vec::new());
        loop {
            self.rest = match *self.rest {
                [] => return Err(invalid("Missing ']'")),
                [b']', ref rest @ ..] if !ends.is_empty() => {
                    self.rest = rest;
                    return Ok(modes.class(&ends, is_negated));
                }
                [low, b'-', high, ref rest @ ..] if high != b']' => {
                    if low > high {
                        return Err(invalid(BAD_RANGE));
                    }
                    ends.extend([low, high]);
                    rest
                }
                [b'[', b'.' | b'=', ..] => return Err(invalid("Unknown collating element")),
                [b'[', b':', ref rest @ ..] => {
                    self.rest = rest;
                    let name = self.until(b":]");
                    let class = NAMED_CLASSES.iter().find(|class| Some(class.0) == name);
                    ends.extend(class.ok_or_else(|| invalid(BAD_CLASS))?.1);
                    self.rest
                }
                [b'-', next, ..] if next != b']' && !ends.is_empty() => {
                    return Err(invalid(BAD_RANGE));
                }
                [byte, ref rest @ ..] => {
                    ends.extend([byte, byte]);
                    rest
                }
            };
        }
    }

    /// Reads what follows `\`.
    fn escape(&mut self, modes: Modes) -> CommandResult<Hir> {
        let byte = self.byte().ok_or_else(|| invalid("Trailing backslash"))?;
        let class = |ends| modes.class(ends, byte.is_ascii_uppercase());
        Ok(match byte {
            b'd' | b'D' => class(b"09"),
            b's' | b'S' => class(b"\t\r  "),
            b'w' | b'W' => class(b"09AZ__az"),
            b'b' => Hir::alternation(
                [Look::WordAscii, Look::Start, Look::End]
                    .map(Hir::look)
                    .into(),
            ),
            b'B' => Hir::look(Look::WordAsciiNegate),
            b'<' => Hir::look(Look::WordStartAscii),
            b'>' => Hir::look(Look::WordEndAscii),
            b'a' => Hir::literal([0x07]),
            b'e' => Hir::literal([0x1b]),
            b'f' => Hir::literal([0x0c]),
            b'n' => Hir::literal(*b"\n"),
            b'r' => Hir::literal(*b"\r"),
            b't' => Hir::literal(*b"\t"),
            b'x' => {
                let has_braces = self.skips(b"{");
                let code = self.number(16, if has_braces { usize::MAX } else { 2 });
                if has_braces && !self.skips(b"}") {
                    return Err(invalid(OPEN_BRACE));
                }
                u8::try_from(code.unwrap_or(0)).map_or(Hir::fail(), |byte| modes.literal(byte))
            }
            b'0'..=b'9' => {
                self.highest_reference = self.highest_reference.max(Some(byte - b'0'));
                Hir::empty()
            }
            _ => modes.literal(byte),
        })
    }
}
