//! The tokens of a query. The longest one wins, and punctuation that means nothing is skipped.

use super::MAX_TOKENS;
use crate::Result;
use crate::text::is_space;
use crate::words::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Word,
    Quoted,
    Number,
    /// `@name`
    Field,
    /// `$name`
    Param,
    Prefix,
    Suffix,
    Infix,
    Wildcard,
    Comparison,
    Arrow,
    Sign(u8),
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) class: Class,
    /// Without the quotes, stars and sigils that tell its class.
    pub(super) text: &'a [u8],
    /// The text names a parameter.
    pub(super) is_param: bool,
    pub(super) offset: usize,
    /// What an error shows. For a sign, that is the last text before it.
    pub(super) near: &'a [u8],
}

/// The last token is always `End`.
pub(super) fn tokens(query: &[u8], dialect: u8) -> Result<Vec<Token<'_>>> {
    let lexer = Lexer {
        query,
        modern: dialect > 1,
    };
    let mut tokens = Vec::new();
    let mut last = Token {
        class: Class::End,
        text: b"",
        is_param: false,
        offset: 0,
        near: b"",
    };
    let mut at = 0;
    while at < query.len() {
        let Some((end, mut token)) = lexer.longest(at) else {
            at += 1;
            continue;
        };
        at = end;
        if tokens.len() >= MAX_TOKENS {
            return Err(Code::LimitOver.error(format!("A query is limited to {MAX_TOKENS} tokens")));
        }
        if let Class::Sign(_) = token.class {
            token.near = last.near;
        }
        tokens.push(token);
        match lexer.comparison(token, end, &mut tokens) {
            Some(end) => at = end,
            None => last = token,
        }
    }
    tokens.push(Token {
        class: Class::End,
        ..last
    });
    Ok(tokens)
}

/// Each of its scanners gives the end of what begins at an offset.
struct Lexer<'a> {
    query: &'a [u8],
    /// Dialect 2 or later.
    modern: bool,
}

impl<'a> Lexer<'a> {
    fn longest(&self, at: usize) -> Option<(usize, Token<'a>)> {
        let mut best: Option<(usize, Token)> = None;
        let mut offer = |class, start: usize, end: usize, closing: usize, is_param: bool| {
            if best.is_none_or(|(best, _)| end + closing > best) {
                let text = &self.query[start + usize::from(is_param)..end];
                let offset = if class == Class::Wildcard { start } else { at };
                best = Some((
                    end + closing,
                    Token {
                        class,
                        text,
                        is_param,
                        offset,
                        near: text,
                    },
                ));
            }
        };
        let byte = self.query[at];
        let number = self.number(at).or_else(|| self.infinity(at));
        number.inspect(|&end| offer(Class::Number, at, end, 0, false));
        // An underscore alone is punctuation.
        (self.word(at).filter(|end| self.query[at..*end] != *b"_"))
            .inspect(|&end| offer(Class::Word, at, end, 0, false));
        match byte {
            b'@' => drop(
                self.word(at + 1)
                    .inspect(|&end| offer(Class::Field, at + 1, end, 0, false)),
            ),
            b'$' => drop(
                self.word(at + 1)
                    .inspect(|&end| offer(Class::Param, at, end, 0, true)),
            ),
            b'=' if self.is(at + 1, b">") => {
                offer(Class::Arrow, at + 1, self.query.len().min(at + 3), 0, false)
            }
            b'"' | b'\'' if self.modern && self.is(at + 1, &[byte]) => {
                offer(Class::Word, at + 1, at + 1, 1, false)
            }
            b'w' if self.modern => {
                let is_param = self.is(at + 2, b"$");
                self.pattern(at + 1)
                    .inspect(|&end| offer(Class::Wildcard, at + 2, end, 1, is_param));
            }
            _ => {}
        }
        if b"\"|(){}[]:;-~*%".contains(&byte) {
            offer(Class::Sign(byte), at, at + 1, 0, false);
        }
        let starred = byte == b'*';
        let start = at + usize::from(starred);
        let unquoted = [self.word(start), self.number(start), self.param(start)]
            .into_iter()
            .flatten();
        let bodies = unquoted
            .map(|end| (end, 0))
            .chain(self.closing_quotes(start).map(|end| (end, 1)));
        for (end, quotes) in bodies {
            let mut offer = |class, stars| {
                offer(
                    class,
                    start + quotes,
                    end,
                    quotes + stars,
                    self.is(start, b"$"),
                )
            };
            if starred {
                offer(Class::Suffix, 0);
            } else if quotes == 1 {
                offer(Class::Quoted, 0);
            }
            if self.is(end + quotes, b"*") {
                offer(if starred { Class::Infix } else { Class::Prefix }, 1);
            }
        }
        // The text that an error shows for an arrow runs one byte past it.
        best.map(|(end, token)| {
            (
                if token.class == Class::Arrow {
                    at + 2
                } else {
                    end
                },
                token,
            )
        })
    }

    /// Adds the operator and the operand of `@field >= 5`, if the token is the field of one.
    fn comparison(
        &self,
        field: Token<'a>,
        at: usize,
        tokens: &mut Vec<Token<'a>>,
    ) -> Option<usize> {
        if !self.modern || field.class != Class::Field {
            return None;
        }
        let at = self.skip(at, is_space);
        let operators: [&[u8]; 6] = [b"!=", b"==", b">=", b"<=", b">", b"<"];
        let operator = operators
            .into_iter()
            .find(|operator| self.query[at..].starts_with(operator))?;
        let start = self.skip(at + operator.len(), is_space);
        let unsigned = start + usize::from(self.is(start, b"+-"));
        let (class, text, end) = match self.number(start).or_else(|| self.infinity(start)) {
            Some(end) => (Class::Number, start, end),
            None => (Class::Param, unsigned + 1, self.param(unsigned)?),
        };
        let token = |class, text| Token {
            class,
            text,
            near: text,
            is_param: class == Class::Param,
            ..field
        };
        tokens.push(token(Class::Comparison, operator));
        if class == Class::Param && self.is(start, b"-") {
            tokens.push(token(Class::Sign(b'-'), operator));
        }
        tokens.push(token(class, &self.query[text..end]));
        Some(end)
    }

    fn is(&self, at: usize, any_of: &[u8]) -> bool {
        self.query.get(at).is_some_and(|byte| any_of.contains(byte))
    }

    fn skip(&self, at: usize, test: impl Fn(u8) -> bool) -> usize {
        at + self
            .query
            .iter()
            .skip(at)
            .take_while(|&&byte| test(byte))
            .count()
    }

    fn word(&self, start: usize) -> Option<usize> {
        let mut at = start;
        loop {
            match self.query.get(at..) {
                Some([b'\\', next, ..]) if next.is_ascii_punctuation() || is_space(*next) => {
                    at += 2
                }
                Some([byte, ..])
                    if byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii() =>
                {
                    at += 1
                }
                _ => return (at > start).then_some(at),
            }
        }
    }

    fn param(&self, at: usize) -> Option<usize> {
        (self.modern && self.is(at, b"$")).then(|| self.word(at + 1))?
    }

    fn number(&self, at: usize) -> Option<usize> {
        let signs: &[u8] = if self.modern { b"+-" } else { b"-" };
        let digits = |at| Some(self.skip(at, |byte| byte.is_ascii_digit())).filter(|&end| end > at);
        let start = at + usize::from(self.is(at, signs));
        let whole = digits(start);
        let point = whole.unwrap_or(start);
        let end = match (whole, self.is(point, b".").then(|| digits(point + 1))) {
            (Some(_), Some(Some(end))) => end,
            (None, Some(Some(end))) if self.modern => end,
            (Some(_), Some(None)) if self.modern => point + 1,
            _ => whole?,
        };
        let exponent = self
            .is(end, b"eE")
            .then(|| digits(end + 1 + usize::from(self.is(end + 1, signs))));
        Some(exponent.flatten().unwrap_or(end))
    }

    fn infinity(&self, at: usize) -> Option<usize> {
        let start = at + usize::from(self.is(at, b"+-"));
        let text = self.query.get(start..start + 3)?;
        (text == b"inf" || self.modern && text.eq_ignore_ascii_case(b"inf")).then_some(start + 3)
    }

    fn quote(&self, at: usize) -> Option<u8> {
        (self.modern && self.is(at, b"\"'")).then(|| self.query[at])
    }

    /// Where a quotation may close: at each quote that follows a backslash, and at the first that does not.
    fn closing_quotes(&self, at: usize) -> impl Iterator<Item = usize> {
        let next = move |quote, from: usize| {
            Some(from + 1 + memchr::memchr(quote, &self.query[from + 1..])?)
        };
        let first = self
            .quote(at)
            .and_then(|quote| next(quote, at))
            .filter(|&end| end > at + 1);
        std::iter::successors(first, move |&end| {
            self.is(end - 1, b"\\")
                .then(|| next(self.query[end], end))?
        })
    }

    /// The closing quote of a wildcard pattern, in which a backslash protects any byte.
    fn pattern(&self, start: usize) -> Option<usize> {
        let quote = self.quote(start)?;
        let mut at = start + 1;
        while *self.query.get(at)? != quote {
            at += 1 + usize::from(self.is(at, b"\\"));
        }
        (at > start + 1).then_some(at)
    }
}
