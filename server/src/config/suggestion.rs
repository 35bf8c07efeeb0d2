//! Finds the name that a misspelt one was meant to be.

use super::table::settings;

/// The words of a file that are no settings.
const DIRECTIVES: [&str; 4] = ["include", "loadmodule", "rename-command", "user"];
/// No name is nearly this long.
const MAX_NAME: usize = 100;

/// Every name that a line of a file may begin with.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    (settings().flat_map(|setting| setting.names())).chain(DIRECTIVES)
}

/// The nearest name within a slip or two, or else the shortest of those that begin with the word.
pub(super) fn nearest(
    word: &[u8],
    names: impl Iterator<Item = &'static str>,
) -> Option<&'static str> {
    let word = str::from_utf8(word)
        .ok()
        .filter(|it| it.len() <= MAX_NAME)?;
    let word = word.trim_matches('-').replace('_', "-").to_lowercase();
    let most = (word.len() / 4).clamp(1, 3);
    let ranked = names.filter_map(|name| match strsim::osa_distance(&word, name) {
        slips if slips <= most => Some((slips, name)),
        slips => (word.len() >= 4 && name.starts_with(&word)).then_some((slips, name)),
    });
    Some(ranked.min_by_key(|(slips, _)| *slips)?.1)
}
