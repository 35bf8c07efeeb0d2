//! The quoting rules that inline commands and redis.conf lines share.

/// A quote is not closed, or its closing mark is followed by more of the word.
#[derive(Debug, PartialEq, Eq)]
pub struct UnbalancedQuotes;

/// Splits a line at white space. `"…"` takes C-style escapes; `'…'` takes only `\'`.
pub fn split_words(mut line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut words = Vec::new();
    loop {
        while line.first().is_some_and(is_space) {
            line = &line[1..];
        }
        if line.is_empty() {
            return Ok(words);
        }
        let bare = (line.iter())
            .position(|byte| b" \t\r\n\"'".contains(byte))
            .unwrap_or(line.len());
        let mut word = line[..bare].to_vec();
        line = &line[bare..];
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            line = read_quoted(*quote, rest, &mut word)?;
            if !line.first().is_none_or(is_space) {
                return Err(UnbalancedQuotes);
            }
        }
        words.push(word);
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Appends the quoted text to `word`, and returns what follows the closing quote.
fn read_quoted<'a>(
    quote: u8,
    mut text: &'a [u8],
    word: &mut Vec<u8>,
) -> Result<&'a [u8], UnbalancedQuotes> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, width) = match (quote, text) {
            (_, []) => return Err(UnbalancedQuotes),
            (b'"', [b'\\', b'x', high, low, ..]) => match hex(high).zip(hex(low)) {
                Some((high, low)) => (high << 4 | low, 4),
                None => (b'x', 2),
            },
            (b'"', [b'\\', escaped, ..]) => (unescape(*escaped), 2),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, rest @ ..]) if *byte == quote => return Ok(rest),
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        text = &text[width..];
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 8,
        b'a' => 7,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_and_unquotes() {
        let words = split_words(br#" set  "a b\x41\n\"" 'it\'s\n' k"v w" "" "#).unwrap();
        let expected: [&[u8]; 5] = [b"set", b"a bA\n\"", br"it's\n", b"kv w", b""];
        assert_eq!(words, expected);
    }

    #[test]
    fn refuses_unbalanced_quotes() {
        for line in [r#"get "a"#, "get 'a", r#"get "a"b"#, r#"get "a\"#] {
            assert_eq!(split_words(line.as_bytes()), Err(UnbalancedQuotes));
        }
    }
}
