//! Case and escapes. Bytes that are not UTF-8 stay as they are.

use std::borrow::Cow;

/// Lower-cases each character by itself, as terms and tags are.
pub fn fold(text: &[u8]) -> Cow<'_, [u8]> {
    map_characters(text, char::to_lowercase)
}

/// Folds the value of a SORTABLE field that is not UNF. This goes further than [`fold`]: `ß` is `ss`.
pub fn fold_sortable(text: &[u8]) -> Cow<'_, [u8]> {
    map_characters(text, |character| {
        // The dotless i would come back from its capital with a dot.
        let kept = (character == 'ı').then_some(character);
        let lower = character.to_lowercase().filter(move |_| kept.is_none());
        lower
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase)
            .chain(kept)
    })
}

fn map_characters<I: Iterator<Item = char>>(text: &[u8], map: impl Fn(char) -> I) -> Cow<'_, [u8]> {
    if text
        .iter()
        .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
    {
        return text.into();
    }
    let mut out = Vec::with_capacity(text.len());
    append_mapped(text, map, &mut out);
    out.into()
}

pub(super) fn append_folded(text: &[u8], out: &mut Vec<u8>) {
    append_mapped(text, char::to_lowercase, out);
}

fn append_mapped<I: Iterator<Item = char>>(
    text: &[u8],
    map: impl Fn(char) -> I,
    out: &mut Vec<u8>,
) {
    if text.is_ascii() {
        return out.extend(text.iter().map(u8::to_ascii_lowercase));
    }
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars().flat_map(&map) {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        out.extend_from_slice(chunk.invalid());
    }
}

/// Unlike Rust's, C's white space includes the vertical tab.
pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Drops each backslash of a query that protects punctuation or white space.
pub(crate) fn unescape(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let protected =
            |next: &u8| byte == b'\\' && (next.is_ascii_punctuation() || is_space(*next));
        out.push(bytes.next_if(protected).unwrap_or(byte));
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sortable_values_fold_further_than_terms() {
        assert_eq!(fold("ÉΣ Straße".as_bytes()), "éσ straße".as_bytes());
        assert_eq!(
            fold_sortable("Éς Straße ı".as_bytes()),
            "éσ strasse ı".as_bytes()
        );
        assert_eq!(fold(b"A\xffB"), &b"a\xffb"[..]);
        assert_eq!(unescape(br"a\-b\\\c\"), br"a-b\\c\");
    }
}
