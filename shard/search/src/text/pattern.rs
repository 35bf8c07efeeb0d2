//! Parts of a query that stand for many terms or tags.

use memchr::memmem::Finder;

/// The most characters in a pattern.
pub const MAX_PATTERN_LEN: usize = 1024;

/// Its text is folded as the terms are that it is compared with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    Prefix(Vec<u8>),
    Suffix(Vec<u8>),
    Infix(Vec<u8>),
    /// `*` stands for any characters, and `?` for one.
    Wildcard(Vec<u8>),
    /// A term, and how many characters may be inserted, deleted or replaced.
    Fuzzy(Vec<u8>, u8),
}

impl Pattern {
    pub fn text(&self) -> &[u8] {
        let (Self::Prefix(text)
        | Self::Suffix(text)
        | Self::Infix(text)
        | Self::Wildcard(text)
        | Self::Fuzzy(text, _)) = self;
        text
    }

    /// What every match begins with, so that only a range of an ordered dictionary need be read.
    pub fn start(&self) -> &[u8] {
        match self {
            Self::Prefix(text) => text,
            Self::Wildcard(text) => text
                .split(|byte| b"*?".contains(byte))
                .next()
                .unwrap_or(text),
            _ => b"",
        }
    }

    pub fn matcher(&self) -> Matcher<'_> {
        Matcher(match self {
            Self::Prefix(text) => Method::Prefix(text),
            Self::Suffix(text) => Method::Suffix(text),
            Self::Infix(text) => Method::Infix(Box::new(Finder::new(text))),
            Self::Wildcard(text) => Method::Wildcard(text),
            Self::Fuzzy(text, edits) => Method::Fuzzy(Fuzzy {
                wanted: characters(text).collect(),
                edits: usize::from(*edits),
                row: Vec::new(),
            }),
        })
    }
}

/// Tests many terms against one pattern, without allocating for each.
pub struct Matcher<'a>(Method<'a>);

enum Method<'a> {
    Prefix(&'a [u8]),
    Suffix(&'a [u8]),
    Infix(Box<Finder<'a>>),
    Wildcard(&'a [u8]),
    Fuzzy(Fuzzy<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Matches,
    Differs,
    /// Nor does any term match that begins with the characters in its first so many bytes.
    DeadEnd(usize),
}

impl Matcher<'_> {
    #[inline]
    pub fn judge(&mut self, term: &[u8]) -> Verdict {
        let is_match = match &mut self.0 {
            Method::Prefix(text) => term.starts_with(text),
            Method::Suffix(text) => term.ends_with(text),
            // Most terms are too short for a finder to pay.
            Method::Infix(finder) if term.len() < 32 => match finder.needle() {
                [] => true,
                text => term
                    .windows(text.len())
                    .any(|it| it[0] == text[0] && it == text),
            },
            Method::Infix(finder) => finder.find(term).is_some(),
            Method::Wildcard(text) => matches_wildcard(text, term),
            Method::Fuzzy(fuzzy) => return fuzzy.judge(term),
        };
        if is_match {
            Verdict::Matches
        } else {
            Verdict::Differs
        }
    }
}

/// Each character is a byte and the continuation bytes that follow it.
fn characters(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|_, next| next & 0xc0 == 0x80)
}

fn after_character(text: &[u8]) -> &[u8] {
    &text[characters(text).next().map_or(0, <[u8]>::len)..]
}

fn matches_wildcard(mut pattern: &[u8], mut term: &[u8]) -> bool {
    // Only the latest star ever needs to take more.
    let mut retry = None;
    while let Some((byte, rest)) = term.split_first() {
        (pattern, term) = match pattern.split_first() {
            Some((b'*', [])) => return true,
            Some((b'*', after)) => *retry.insert((after, term)),
            Some((b'?', after)) => (after, after_character(term)),
            Some((wanted, after)) if wanted == byte => (after, rest),
            _ => match retry {
                Some((after, from)) => *retry.insert((after, after_character(from))),
                None => return false,
            },
        };
    }
    pattern.iter().all(|&byte| byte == b'*')
}

struct Fuzzy<'a> {
    wanted: Vec<&'a [u8]>,
    edits: usize,
    row: Vec<usize>,
}

impl Fuzzy<'_> {
    /// Levenshtein's table, in the band around its diagonal. Cells outside the band count as too far.
    fn judge(&mut self, term: &[u8]) -> Verdict {
        let (len, edits, mut bytes) = (self.wanted.len(), self.edits, 0);
        self.row.clear();
        self.row.extend(0..=len);
        for (done, character) in characters(term).enumerate() {
            let first = done.saturating_sub(edits);
            let mut diagonal = std::mem::replace(&mut self.row[first], done + 1);
            let mut least = done + 1;
            for at in first..len.min(done + edits + 1) {
                let replaced = diagonal + usize::from(!self.wanted[at].iter().eq(character));
                diagonal = self.row[at + 1];
                self.row[at + 1] = replaced.min(diagonal + 1).min(self.row[at] + 1);
                least = least.min(self.row[at + 1]);
            }
            bytes += character.len();
            if least > edits {
                return Verdict::DeadEnd(bytes);
            }
        }
        match characters(term).count() + edits >= len && self.row[len] <= edits {
            true => Verdict::Matches,
            false => Verdict::Differs,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distance(from: &[char], to: &[char]) -> usize {
        match (from, to) {
            ([a, from_rest @ ..], [b, to_rest @ ..]) if a == b => distance(from_rest, to_rest),
            ([_, from_rest @ ..], [_, to_rest @ ..]) => {
                1 + distance(from_rest, to_rest)
                    .min(distance(from, to_rest))
                    .min(distance(from_rest, to))
            }
            _ => from.len() + to.len(),
        }
    }

    fn fits(pattern: &[char], term: &[char]) -> bool {
        match (pattern, term) {
            (['*', rest @ ..], _) => (0..=term.len()).any(|taken| fits(rest, &term[taken..])),
            ([a, rest @ ..], [b, term @ ..]) => (a == b || *a == '?') && fits(rest, term),
            _ => pattern.is_empty() && term.is_empty(),
        }
    }

    #[test]
    fn matchers_agree_with_their_definitions() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[char]| -> Vec<char> {
            (0..random.usize(..7))
                .map(|_| letters[random.usize(..letters.len())])
                .collect()
        };
        let bytes = |word: &[char]| String::from_iter(word).into_bytes();
        for round in 0..4000 {
            let (term, other) = (word(&['a', 'é', 'è']), word(&['a', 'é', 'è']));
            let edits = 1 + round % 3;
            let fuzzy = Pattern::Fuzzy(bytes(&other), edits as u8);
            assert_eq!(
                fuzzy.matcher().judge(&bytes(&term)) == Verdict::Matches,
                distance(&term, &other) <= edits,
                "{term:?} {fuzzy:?}"
            );
            let glob = word(&['a', 'é', '*', '?']);
            let wildcard = Pattern::Wildcard(bytes(&glob));
            assert_eq!(
                wildcard.matcher().judge(&bytes(&term)) == Verdict::Matches,
                fits(&glob, &term),
                "{term:?} {glob:?}"
            );
        }
    }
}
