//! Lua 5.1's tokens. The source has compiled, so nothing here reports errors.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a [u8]),
    /// A keyword or a symbol.
    Mark(&'a [u8]),
    /// A string's source, between its quotes or brackets.
    Text(&'a [u8]),
    Number,
    End,
}

const KEYWORDS: [&str; 21] = [
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local",
    "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
];
const LONG_SYMBOLS: [&str; 6] = ["...", "..", "==", "~=", "<=", ">="];

#[derive(Clone, Copy)]
pub(super) struct Lexer<'a>(pub(super) &'a [u8]);

impl<'a> Lexer<'a> {
    pub(super) fn next(&mut self) -> Token<'a> {
        self.skip_blanks();
        if let Some(text) = self.long_text() {
            return Token::Text(text);
        }
        match *self.0 {
            [] => Token::End,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number(),
            [quote @ (b'"' | b'\''), ..] => Token::Text(self.quoted(quote)),
            [first, ..] if is_in_name(first) => match self.take_while(is_in_name) {
                word if KEYWORDS.iter().any(|keyword| keyword.as_bytes() == word) => {
                    Token::Mark(word)
                }
                word => Token::Name(word),
            },
            _ => {
                let long = LONG_SYMBOLS
                    .iter()
                    .find(|symbol| self.0.starts_with(symbol.as_bytes()));
                Token::Mark(self.take(long.map_or(1, |symbol| symbol.len())))
            }
        }
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        taken
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.0.iter().take_while(|byte| test(**byte)).count())
    }

    pub(super) fn skip_blanks(&mut self) {
        loop {
            self.take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r'));
            if !self.0.starts_with(b"--") {
                return;
            }
            self.take(2);
            if self.long_text().is_none() {
                self.take_while(|byte| !matches!(byte, b'\n' | b'\r'));
            }
        }
    }

    /// Reads `[==[text]==]`, with any number of equals signs.
    fn long_text(&mut self) -> Option<&'a [u8]> {
        let mut inner = Self(self.0.strip_prefix(b"[")?);
        let closing = [b"]", inner.take_while(|byte| byte == b'='), b"]"].concat();
        let rest = inner.0.strip_prefix(b"[")?;
        let len = memchr::memmem::find(rest, &closing)?;
        self.0 = &rest[len + closing.len()..];
        Some(&rest[..len])
    }

    fn quoted(&mut self, quote: u8) -> &'a [u8] {
        self.take(1);
        let mut len = 0;
        while let Some(byte) = self.0.get(len).filter(|byte| **byte != quote) {
            len += 1 + usize::from(*byte == b'\\');
        }
        let text = self.take(len);
        self.take(1);
        text
    }

    fn number(&mut self) -> Token<'a> {
        self.take_while(|byte| byte.is_ascii_digit() || byte == b'.');
        if let [b'e' | b'E', b'+' | b'-', ..] = self.0 {
            self.take(2);
        }
        self.take_while(is_in_name);
        Token::Number
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
