//! Splitting the values of TEXT and TAG fields.

use std::ops::Range;

use super::fold::{append_folded, fold, is_space};

/// How many words of a STOPWORDS list count. Redis ignores the rest, and loads no longer list.
pub const MAX_STOP_WORDS: usize = 1024;
/// How many bytes of a tag are indexed, in a field that has a separator.
pub const MAX_TAG_LEN: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StopWords(Option<Vec<Vec<u8>>>);

impl StopWords {
    pub fn new<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let words = words.into_iter().take(MAX_STOP_WORDS);
        let mut words: Vec<_> = words.map(|word| fold(word).into_owned()).collect();
        words.sort_unstable();
        words.dedup();
        Self(Some(words))
    }

    /// The words in order, unless they are the default ones.
    pub fn custom(&self) -> Option<&[Vec<u8>]> {
        self.0.as_deref()
    }

    #[rustfmt::skip]
    pub fn contains(&self, folded: &[u8]) -> bool {
        match &self.0 {
            Some(words) => words.binary_search_by(|word| word[..].cmp(folded)).is_ok(),
            None => matches!(
                folded,
                b"a" | b"an" | b"and" | b"are" | b"as" | b"at" | b"be" | b"but" | b"by" | b"for" | b"if"
                | b"in" | b"into" | b"is" | b"it" | b"no" | b"not" | b"of" | b"on" | b"or" | b"such"
                | b"that" | b"the" | b"their" | b"then" | b"there" | b"these" | b"they" | b"this" | b"to"
                | b"was" | b"will" | b"with"
            ),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Plain,
    Separator,
    Escape,
    Control,
    Foldable,
}

const CLASSES: [Class; 256] = {
    let mut classes = [Class::Plain; 256];
    let mut at = 0;
    while at < 256 {
        classes[at] = match at as u8 {
            b'_' => Class::Plain,
            b'\\' => Class::Escape,
            b' ' | b'\t' => Class::Separator,
            b'A'..=b'Z' | 0x80.. => Class::Foldable,
            byte if byte.is_ascii_punctuation() => Class::Separator,
            byte if byte.is_ascii_control() => Class::Control,
            _ => Class::Plain,
        };
        at += 1;
    }
    classes
};

pub(crate) fn is_separator(byte: u8) -> bool {
    CLASSES[usize::from(byte)] == Class::Separator
}

pub struct Token<'a> {
    /// Folded, without escapes and control characters, and never empty.
    pub term: &'a [u8],
    /// Where it is in the text.
    pub range: Range<usize>,
}

/// Gives each token that is not a stop word, in order. Each takes one position.
pub fn tokenize(text: &[u8], stop_words: &StopWords, mut each: impl FnMut(Token)) {
    let mut buffer = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let start = at;
        // Where the bytes that are not yet in the buffer begin.
        let mut pending = at;
        let mut changed = false;
        buffer.clear();
        while let Some(&byte) = text.get(at) {
            match CLASSES[usize::from(byte)] {
                Class::Plain => {}
                Class::Separator => break,
                Class::Foldable => changed = true,
                class @ (Class::Escape | Class::Control) => {
                    changed = true;
                    append_folded(&text[pending..at], &mut buffer);
                    pending = at + 1;
                    if let (Class::Escape, Some(protected)) = (class, text.get(at + 1)) {
                        at += 1;
                        pending += usize::from(protected.is_ascii_control());
                    }
                }
            }
            at += 1;
        }
        let term = if changed {
            append_folded(&text[pending..at], &mut buffer);
            &buffer
        } else {
            &text[start..at]
        };
        if !term.is_empty() && !stop_words.contains(term) {
            each(Token {
                term,
                range: start..at,
            });
        }
        at += 1;
    }
}

/// How a TAG field reads its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TagRules {
    pub separator: Option<u8>,
    pub case_sensitive: bool,
}

impl TagRules {
    /// Gives each tag of a value as it is indexed, repeats included. Empty tags need `index_empty`.
    pub fn split(self, value: &[u8], index_empty: bool, mut each: impl FnMut(&[u8])) {
        let mut give = |tag: &[u8], max_len: usize| {
            let tag = if self.case_sensitive {
                tag.into()
            } else {
                fold(tag)
            };
            if index_empty || !tag.is_empty() {
                each(&tag[..tag.len().min(max_len)]);
            }
        };
        let Some(separator) = self.separator else {
            return give(value, usize::MAX);
        };
        for tag in value.split(|&byte| byte == separator) {
            let end = tag
                .iter()
                .rposition(|&byte| !is_space(byte))
                .map_or(0, |last| last + 1);
            let start = tag[..end]
                .iter()
                .take_while(|&&byte| is_space(byte))
                .count();
            give(&tag[start..end], MAX_TAG_LEN);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_splits_at_punctuation_that_is_not_escaped() {
        let mut found = Vec::new();
        let text = "The Café, e\\-mail a_b\nc\\\\ \\";
        tokenize(text.as_bytes(), &StopWords::default(), |token| {
            found.push(format!(
                "{} {:?}",
                str::from_utf8(token.term).unwrap(),
                token.range
            ));
        });
        assert_eq!(found, ["café 4..9", "e-mail 11..18", "a_bc\\ 19..26"]);
    }

    #[test]
    fn tags_are_trimmed_only_where_they_are_split() {
        let split = |separator, index_empty| {
            let mut tags = Vec::new();
            let rules = TagRules {
                separator,
                case_sensitive: false,
            };
            rules.split(b" New York ,,x", index_empty, |tag| {
                tags.push(tag.escape_ascii().to_string())
            });
            tags
        };
        assert_eq!(split(Some(b','), false), ["new york", "x"]);
        assert_eq!(split(Some(b','), true), ["new york", "", "x"]);
        assert_eq!(split(None, false), [" new york ,,x"]);
    }
}
