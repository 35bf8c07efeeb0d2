//! Tells a misspelt placeholder from a hash tag, since either is a word in braces.

use anyhow::{Result, bail};
use tessera_protocol::split_words;

use crate::engine::template::placeholder_names;

/// Refuses a word that is one slip away from a placeholder, and gives a warning for any other that
/// leaves its argument the same in every operation. `hash_tags` are taken as meant.
pub(super) fn review(command: &str, hash_tags: &[String]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for argument in split_words(command.as_bytes()).unwrap_or_default() {
        let argument = String::from_utf8_lossy(&argument);
        // Scripts, documents and queries have braces of their own.
        if argument.contains([' ', '"', '@']) {
            continue;
        }
        let varies = placeholder_names().any(|name| argument.contains(name));
        for after_brace in argument.split('{').skip(1) {
            let is_letter = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
            let end = after_brace.find(|letter| !is_letter(letter));
            let (word, rest) = after_brace.split_at(end.unwrap_or(after_brace.len()));
            let braced = format!("{{{word}}}");
            let is_known = placeholder_names().any(|name| name == braced);
            if hash_tags.iter().any(|tag| *tag == word || *tag == braced) {
                continue;
            }
            if is_known && (rest.is_empty() || rest.starts_with(':')) {
                bail!("{{{word} in {command:?} lacks its closing brace");
            }
            if is_known || !rest.starts_with('}') || !word.starts_with(char::is_alphabetic) {
                continue;
            }
            let advice = format!("if it is a hash tag, say so with --hash-tag {word}");
            if let Some(meant) = placeholder_names().find(|name| is_slip(&braced, name)) {
                bail!("{braced} is no placeholder. Write {meant}, or {advice}");
            }
            if !varies {
                warnings.push(format!(
                    "{braced} is no placeholder, so every operation sends {argument:?}; {advice}"
                ));
            }
        }
    }
    Ok(warnings)
}

/// One other letter makes another word of a short one, as in `{new}` and `{now}`.
fn is_slip(typed: &str, name: &str) -> bool {
    let typed = typed.to_ascii_lowercase();
    let is_other_word = name.len() <= "{key}".len() && strsim::hamming(&typed, name) == Ok(1);
    strsim::osa_distance(&typed, name) <= 1 && !is_other_word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_refused_and_hash_tags_are_not() {
        for slip in [
            "{keys}",
            "{KEY}",
            "{kye}",
            "{ke}",
            "{vaule}",
            "{second_ago}",
            "{key",
        ] {
            assert!(review(&format!("SET u:{slip} 1"), &[]).is_err(), "{slip}");
        }
        let warnings = |key: &str| {
            review(&format!("GET {key}"), &["keys".into()])
                .unwrap()
                .len()
        };
        for meant in [
            "{user}:{key}",
            "{{key}}:a",
            "{keys}",
            "{7}a",
            "'return {kes}'",
            "{}",
        ] {
            assert_eq!(warnings(meant), 0, "{meant}");
        }
        for constant in ["u:{id}", "{new}:jobs", "u:{kay}"] {
            assert_eq!(warnings(constant), 1, "{constant}");
        }
    }
}
