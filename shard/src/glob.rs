//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

/// As in Redis, a pattern matches nothing if more runs of `*` than this come before its last token.
const MAX_STARS: usize = 1000;

/// Whether `text` matches `pattern`. The time is at worst the product of their lengths.
pub fn glob_matches(pattern: &[u8], text: &[u8]) -> bool {
    // Every token but `*` matches exactly one byte, so only the last `*` ever needs another try.
    let mut retry: Option<(&[u8], &[u8])> = None;
    let (mut pattern, mut text, mut stars) = (pattern, text, 0);
    // As in Redis, the empty text matches only the empty pattern; commands treat `*` themselves.
    if text.is_empty() {
        return pattern.is_empty();
    }
    while let Some((&byte, rest_of_text)) = text.split_first() {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            stars += usize::from(rest[0] != b'*');
            if stars > MAX_STARS {
                return false;
            }
            (pattern, retry) = (rest, Some((rest, text)));
        } else if let Some(rest) = match_token(pattern, byte) {
            (pattern, text) = (rest, rest_of_text);
        } else if let Some((after_star, tried)) = retry {
            (pattern, text) = (after_star, &tried[1..]);
            retry = Some((pattern, text));
        } else {
            return false;
        }
    }
    pattern.iter().all(|byte| *byte == b'*')
}

/// The rest of the pattern, if its first token matches `byte`.
fn match_token(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matches, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (matches, rest) = match_class(class, byte);
            (!matches, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matches.then_some(rest)
}

/// A class that is never closed ends with the pattern.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut matches = false;
    loop {
        let (low, high, rest) = match class {
            [] => return (matches, class),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] => return (matches, rest),
            [low, b'-', high, rest @ ..] => (low, high, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        // Redis compares the ends of a range as signed bytes.
        let (low, high) = (*low as i8, *high as i8);
        matches |= (low.min(high)..=low.max(high)).contains(&(byte as i8));
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_each_kind_of_token() {
        for (pattern, yes, no) in [
            ("h?llo", "hello", "hllo"),
            ("h*llo*", "hllo", "hell"),
            ("*a*b", "xaab", "xaba"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[z-a]", "m", "A"),
            (r"a\*", "a*", "ab"),
            (r"[\]]", "]", "\\"),
            ("a[bc", "ac", "a["),
            ("a\\", "a\\", "a"),
        ] {
            assert!(
                glob_matches(pattern.as_bytes(), yes.as_bytes()),
                "{pattern} {yes}"
            );
            assert!(
                !glob_matches(pattern.as_bytes(), no.as_bytes()),
                "{pattern} {no}"
            );
        }
    }

    #[test]
    fn the_number_of_stars_is_limited() {
        let matches = |stars| glob_matches("**?".repeat(stars).as_bytes(), &[b'a'; 2000]);
        assert!(matches(MAX_STARS) && !matches(MAX_STARS + 1));
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!glob_matches(
            format!("{}b", "a*".repeat(500)).as_bytes(),
            &[b'a'; 2000]
        ));
    }
}
