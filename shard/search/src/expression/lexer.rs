//! Splits an expression into tokens. Punctuation that means nothing is skipped.

const SIGNS: [&str; 18] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "^", "(", ")", ",",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Number(f64),
    /// What lies between the quotes, still escaped.
    String(&'a [u8]),
    Property(&'a [u8]),
    Symbol(&'a [u8]),
    Sign(&'static str),
    /// A byte outside ASCII, where no name or string holds it.
    Stray,
    End,
}

pub(super) struct Lexer<'a> {
    text: &'a [u8],
    next: usize,
    /// Where the latest token starts.
    pub(super) offset: usize,
    /// The latest token that is not a sign, which syntax errors quote.
    pub(super) near: &'a [u8],
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            next: 0,
            offset: 0,
            near: b"",
        }
    }

    /// A sign is part of a number only where an operand is due, so that `@a+1` is a sum.
    pub(super) fn token(&mut self, operand_is_due: bool) -> Token<'a> {
        while self.next < self.text.len() {
            let rest = &self.text[self.next..];
            let Some((token, len)) = token_at(rest, operand_is_due) else {
                self.next += 1;
                continue;
            };
            self.offset = self.next;
            self.next += len;
            match token {
                Token::Sign(_) | Token::Stray => {}
                Token::Property(name) => self.near = name,
                _ => self.near = &rest[..len],
            }
            return token;
        }
        Token::End
    }
}

fn token_at(text: &[u8], operand_is_due: bool) -> Option<(Token<'_>, usize)> {
    let is_signed = operand_is_due && matches!(text[0], b'+' | b'-');
    if let Some(len) = number_len(text, usize::from(is_signed)) {
        let number = str::from_utf8(&text[..len]).ok()?.parse().ok()?;
        return Some((Token::Number(number), len));
    }
    match text[0] {
        b'"' | b'\'' => string_len(text).map(|len| (Token::String(&text[1..len - 1]), len)),
        b'@' => {
            let len = property_len(text);
            (len > 1).then(|| (Token::Property(&text[1..len]), len))
        }
        byte if byte.is_ascii_alphabetic() => {
            let len = symbol_len(text);
            Some((Token::Symbol(&text[..len]), len))
        }
        0x80.. => Some((Token::Stray, 1)),
        _ => (SIGNS.iter().find(|sign| text.starts_with(sign.as_bytes())))
            .map(|sign| (Token::Sign(sign), sign.len())),
    }
}

fn symbol_len(text: &[u8]) -> usize {
    let belongs = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    text.iter().take_while(belongs).count()
}

fn number_len(text: &[u8], start: usize) -> Option<usize> {
    if text[start..].starts_with(b"inf") && symbol_len(&text[start..]) == 3 {
        return Some(start + 3);
    }
    let digits_from = |at: usize| {
        let count = (text[at..].iter().take_while(|byte| byte.is_ascii_digit())).count();
        (count > 0).then_some(at + count)
    };
    let mut end = digits_from(start)?;
    if text.get(end) == Some(&b'.') {
        end = digits_from(end + 1).unwrap_or(end);
    }
    if matches!(text.get(end), Some(b'e' | b'E')) {
        let sign = usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
        end = digits_from(end + 1 + sign).unwrap_or(end);
    }
    Some(end)
}

pub(super) fn starts_with_escape(text: &[u8]) -> bool {
    matches!(text, [b'\\', next, ..] if next.is_ascii_punctuation() || next.is_ascii_whitespace())
}

fn property_len(text: &[u8]) -> usize {
    let mut len = 1;
    loop {
        len += match text.get(len) {
            Some(byte) if byte.is_ascii_alphanumeric() || *byte == b'_' || *byte >= 0x80 => 1,
            _ if starts_with_escape(&text[len..]) => 2,
            _ => return len,
        };
    }
}

/// A string with no other end closes at its last escaped quote.
fn string_len(text: &[u8]) -> Option<usize> {
    let (mut at, mut end) = (1, None);
    while text.get(at).is_some_and(|byte| *byte != b'\n') {
        let is_escaped = starts_with_escape(&text[at..]);
        at += 1 + usize::from(is_escaped);
        if text[at - 1] == text[0] {
            end = Some(at);
            if !is_escaped {
                break;
            }
        }
    }
    end
}
