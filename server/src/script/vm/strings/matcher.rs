//! Lua 5.1's patterns, matched by backtracking.
//!
//! That can take exponential time, and Lua's own matcher cannot be interrupted. This one reports
//! its work as it goes. It owns nothing with a destructor, so the report may raise a Lua error.

const MAX_CAPTURES: usize = 32;
/// Each capture's ends, and each repetition that has matched something, nest one level.
const MAX_DEPTH: usize = 5000;
/// The steps between two reports.
pub(super) const STRIDE: usize = 1 << 16;

pub(super) const BAD_INDEX: &str = "invalid capture index";

/// Where the match ends, if there is one, or else what is wrong with the pattern.
type Attempt = Result<Option<usize>, &'static str>;

#[derive(Clone, Copy)]
pub(super) enum Capture {
    Open(usize),
    Closed(usize, usize),
    /// `()`.
    Position(usize),
}

pub(super) struct Matcher<'a, F> {
    pub(super) text: &'a [u8],
    captures: [Capture; MAX_CAPTURES],
    count: usize,
    depth: usize,
    steps: usize,
    report: F,
}

impl<'a, F: Fn()> Matcher<'a, F> {
    pub(super) fn new(text: &'a [u8], report: F) -> Self {
        Self {
            text,
            captures: [Capture::Open(0); MAX_CAPTURES],
            count: 0,
            depth: 0,
            steps: 0,
            report,
        }
    }

    /// Those of the last match.
    pub(super) fn captures(&self) -> &[Capture] {
        &self.captures[..self.count]
    }

    /// Tries the pattern at exactly one place.
    #[inline]
    pub(super) fn attempt(&mut self, at: usize, pattern: &[u8]) -> Attempt {
        self.count = 0;
        self.sequence(at, pattern)
    }

    #[inline]
    pub(super) fn spend(&mut self, steps: usize) {
        self.steps += steps;
        if self.steps >= STRIDE {
            self.steps = 0;
            (self.report)();
        }
    }

    fn nested(&mut self, at: usize, pattern: &[u8]) -> Attempt {
        if self.depth == MAX_DEPTH {
            return Err("pattern too complex");
        }
        self.depth += 1;
        let end = self.sequence(at, pattern);
        self.depth -= 1;
        end
    }

    fn sequence(&mut self, mut at: usize, mut pattern: &[u8]) -> Attempt {
        loop {
            self.spend(1);
            let (next, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok(Some(at).filter(|at| *at == self.text.len())),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest),
                [b')', rest @ ..] => return self.close(at, rest),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close), rest),
                [b'%', b'b', ..] => return Err("unbalanced pattern"),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.copy(at, *digit)?, rest),
                _ => {
                    let (class, rest) = split_class(pattern)?;
                    let has_one = self.accepts(class, at);
                    match rest {
                        [b'?' | b'*' | b'-', rest @ ..] if !has_one => (Some(at), rest),
                        _ if !has_one => return Ok(None),
                        [b'?', rest @ ..] => match self.nested(at + 1, rest)? {
                            None => (Some(at), rest),
                            end => return Ok(end),
                        },
                        [b'*', rest @ ..] => return self.longest(class, at, rest),
                        [b'+', rest @ ..] => return self.longest(class, at + 1, rest),
                        [b'-', rest @ ..] => return self.shortest(class, at, rest),
                        _ => (Some(at + 1), rest),
                    }
                }
            };
            let Some(next) = next else { return Ok(None) };
            (at, pattern) = (next, rest);
        }
    }

    #[inline]
    fn accepts(&mut self, class: &[u8], at: usize) -> bool {
        self.spend(class.len());
        self.text.get(at).is_some_and(|byte| has(class, *byte))
    }

    fn longest(&mut self, class: &[u8], least: usize, rest: &[u8]) -> Attempt {
        let mut most = least;
        while self.accepts(class, most) {
            most += 1;
        }
        for at in (least..=most).rev() {
            if let end @ Some(_) = self.nested(at, rest)? {
                return Ok(end);
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, class: &[u8], mut at: usize, rest: &[u8]) -> Attempt {
        loop {
            let end = self.nested(at, rest)?;
            if end.is_some() || !self.accepts(class, at) {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8]) -> Attempt {
        *(self.captures.get_mut(self.count)).ok_or("too many captures")? = capture;
        self.count += 1;
        let end = self.nested(at, rest)?;
        self.count -= usize::from(end.is_none());
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8]) -> Attempt {
        let innermost = (0..self.count)
            .rev()
            .find_map(|index| match self.captures[index] {
                Capture::Open(start) => Some((index, start)),
                _ => None,
            });
        let (index, start) = innermost.ok_or("invalid pattern capture")?;
        self.captures[index] = Capture::Closed(start, at);
        let end = self.nested(at, rest)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// `%bxy`
    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Option<usize> {
        let (inside, mut unclosed) = (self.text[at..].strip_prefix(&[open])?, 1);
        let len = inside.iter().position(|byte| {
            unclosed += if *byte == close {
                -1
            } else {
                i64::from(*byte == open)
            };
            unclosed == 0
        });
        self.spend(len.unwrap_or(inside.len()));
        Some(at + len? + 2)
    }

    /// `%f[set]`. Zero bytes count as standing around the text.
    fn frontier<'p>(
        &mut self,
        at: usize,
        pattern: &'p [u8],
    ) -> Result<(Option<usize>, &'p [u8]), &'static str> {
        if !pattern.starts_with(b"[") {
            return Err("missing '[' after '%f' in pattern");
        }
        let (set, rest) = split_class(pattern)?;
        self.spend(set.len());
        let is_in = |byte: Option<&u8>| has(set, byte.copied().unwrap_or(0));
        let is_edge = !is_in(self.text[..at].last()) && is_in(self.text.get(at));
        Ok((is_edge.then_some(at), rest))
    }

    /// `%1` to `%9`
    fn copy(&mut self, at: usize, digit: u8) -> Attempt {
        match self.captures().get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => {
                self.spend(end - start);
                let is_same = self.text[at..].starts_with(&self.text[start..end]);
                Ok(is_same.then_some(at + end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => Err(BAD_INDEX),
        }
    }
}

/// Splits off what stands for one byte: a literal, `.`, `%a` or `[set]`.
#[inline]
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8]), &'static str> {
    let len = match pattern {
        [b'%'] => return Err("malformed pattern (ends with '%')"),
        [b'%', ..] => 2,
        [b'[', rest @ ..] => {
            // A set's first member may be `]`.
            let mut len = 1 + usize::from(rest.starts_with(b"^"));
            loop {
                let member = pattern.get(len).ok_or("malformed pattern (missing ']')")?;
                len += 1 + usize::from(*member == b'%');
                if pattern.get(len) == Some(&b']') {
                    break len + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(len))
}

#[inline]
fn has(class: &[u8], byte: u8) -> bool {
    match class {
        [only] => *only == byte || *only == b'.',
        [b'%', name] => named_has(*name, byte),
        [b'[', b'^', members @ ..] => !set_has(members, byte),
        _ => set_has(&class[1..], byte),
    }
}

/// `members` ends with the set's bracket.
fn set_has(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (is_found, len) = match *members {
            [] | [_] => return false,
            [b'%', name, ..] => (named_has(name, byte), 2),
            [low, b'-', high, _, ..] => ((low..=high).contains(&byte), 3),
            [member, ..] => (member == byte, 1),
        };
        if is_found {
            return true;
        }
        members = &members[len..];
    }
}

#[inline]
fn named_has(name: u8, byte: u8) -> bool {
    let is_member = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    is_member != name.is_ascii_uppercase()
}
