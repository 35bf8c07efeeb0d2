//! The completions of FT.SUGADD: texts with scores, in an ordered map by their lower-case form.
//!
//! The completions of a prefix are one range of the map. Those within one edit are the ranges of the prefix's
//! variants, and only the characters that the map has at each place are tried.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::frozen::{Freeze, Frozen, Originals};
use crate::defragmentation::{Defragment, Mover};
use crate::memory::allocated_size;
use crate::value::Object;

/// A node of the tree has room for so many entries, and those of a larger tree have about [`USUAL`].
const NODE: usize = 11;
const USUAL: usize = 6;
/// The score of the text that is the prefix itself.
const EXACT: f32 = i32::MAX as f32;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Text {
    folded: Box<str>,
    /// As it was given, if that differs.
    spelling: Option<Box<[u8]>>,
}

#[derive(Clone, Default)]
pub(crate) struct Suggestion {
    pub(crate) score: f32,
    /// Empty for none.
    pub(crate) payload: Box<[u8]>,
}

#[derive(Clone, Default)]
pub(crate) struct Suggestions {
    all: BTreeMap<Text, Suggestion>,
    /// Of the texts and payloads.
    bytes: usize,
    frozen: Frozen<Originals<Text, Suggestion>>,
}

/// The best is the least.
pub(crate) struct Completion<'a> {
    pub(crate) score: f32,
    pub(crate) text: &'a Text,
    pub(crate) payload: &'a [u8],
}

fn heap_bytes(bytes: &[u8]) -> usize {
    if bytes.is_empty() {
        0
    } else {
        allocated_size(bytes.len())
    }
}

impl Text {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let folded = String::from_iter(
            String::from_utf8_lossy(bytes)
                .chars()
                .flat_map(char::to_lowercase),
        );
        Self {
            spelling: (folded.as_bytes() != bytes).then(|| bytes.into()),
            folded: folded.into(),
        }
    }

    /// What precedes all texts that begin so.
    fn first(prefix: &str) -> Self {
        Self {
            folded: prefix.into(),
            spelling: None,
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.spelling.as_deref().unwrap_or(self.folded.as_bytes())
    }

    pub(crate) fn characters(&self) -> usize {
        self.folded.chars().count()
    }

    fn memory(&self) -> usize {
        heap_bytes(self.folded.as_bytes()) + self.spelling.as_deref().map_or(0, heap_bytes)
    }
}

impl Suggestions {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn get(&self, text: &Text) -> Option<&Suggestion> {
        self.all.get(text)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Text, &Suggestion)> {
        self.all.iter()
    }

    pub(crate) fn insert(&mut self, text: Text, suggestion: Suggestion) {
        self.remove(&text);
        self.bytes += text.memory() + heap_bytes(&suggestion.payload);
        self.all.insert(text, suggestion);
    }

    pub(crate) fn remove(&mut self, text: &Text) {
        let old = self.all.remove(text);
        self.bytes -= old
            .as_ref()
            .map_or(0, |old| text.memory() + heap_bytes(&old.payload));
        if let Some(originals) = self.frozen.if_frozen() {
            originals.preserve(text, || old);
        }
    }

    fn starting_with<'a>(
        &'a self,
        prefix: &str,
    ) -> impl Iterator<Item = (&'a Text, &'a Suggestion)> {
        (self.all.range(Text::first(prefix)..))
            .take_while(move |(text, _)| text.folded.starts_with(prefix))
    }

    /// The characters that follow a prefix in some text.
    fn characters_after(&self, prefix: &str) -> impl Iterator<Item = char> {
        let first_from = move |least: char| {
            let (text, _) = self
                .all
                .range(Text::first(&format!("{prefix}{least}"))..)
                .next()?;
            text.folded.strip_prefix(prefix)?.chars().next()
        };
        std::iter::successors(first_from('\0'), move |last| {
            first_from((*last..=char::MAX).nth(1)?)
        })
    }

    /// The prefixes within one edit, of which none begins another.
    fn variants(&self, prefix: &str) -> Vec<String> {
        let mut variants = BTreeSet::from([prefix.to_owned()]);
        for (at, character) in prefix.char_indices() {
            let (before, from, after) = (
                &prefix[..at],
                &prefix[at..],
                &prefix[at + character.len_utf8()..],
            );
            variants.insert(format!("{before}{after}"));
            for other in self.characters_after(before) {
                variants.extend([from, after].map(|rest| format!("{before}{other}{rest}")));
            }
        }
        let mut variants = Vec::from_iter(variants);
        variants.dedup_by(|next, kept| next.starts_with(&**kept));
        variants
    }

    /// The best so many. A score falls with the length that is left to type, and by e² for an edit.
    pub(crate) fn complete(
        &self,
        prefix: &Text,
        is_fuzzy: bool,
        count: usize,
    ) -> Vec<Completion<'_>> {
        let typed = &*prefix.folded;
        let starts = if is_fuzzy {
            self.variants(typed)
        } else {
            vec![typed.into()]
        };
        let (mut best, length) = (BinaryHeap::new(), prefix.characters());
        for (text, suggestion) in starts.iter().flat_map(|start| self.starting_with(start)) {
            let mut score = if *text.folded == *typed {
                EXACT
            } else {
                suggestion.score
            };
            if !text.folded.starts_with(typed) {
                score = (f64::from(score) * (-2f64).exp()) as f32;
            }
            let left = text.characters().abs_diff(length) as f64;
            best.push(Completion {
                score: (f64::from(score) / (1.0 + left).sqrt()) as f32,
                text,
                payload: &suggestion.payload,
            });
            if best.len() > count {
                best.pop();
            }
        }
        best.into_sorted_vec()
    }

    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        let heap_bytes = |old: &Suggestion| heap_bytes(&old.payload);
        self.frozen = Frozen::new(Originals::new(
            self.all.keys().next_back(),
            heap_bytes,
            freeze,
        ));
    }

    /// As `Originals::read`.
    pub(crate) fn read_frozen(
        &mut self,
        visit: impl FnMut(&Text, Option<&Suggestion>) -> bool,
    ) -> bool {
        let originals = self.frozen.get_mut();
        let live = self.all.range(originals.unread());
        originals.read(live, visit)
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}

impl Ord for Completion<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.score.total_cmp(&self.score)).then_with(|| self.text.cmp(other.text))
    }
}

impl PartialOrd for Completion<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Completion<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Completion<'_> {}

impl Defragment for Suggestions {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.small_map(&mut self.all);
    }
}

impl Object for Suggestions {
    fn memory(&self) -> usize {
        let nodes = if self.len() <= NODE {
            1
        } else {
            self.len().div_ceil(USUAL)
        };
        nodes * allocated_size(16 + NODE * size_of::<(Text, Suggestion)>()) + self.bytes
    }

    fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn is_within_an_edit(one: &[char], other: &[char]) -> bool {
        let same = one.iter().zip(other).take_while(|(a, b)| a == b).count();
        let rest = |text: &[char], skipped: usize| {
            Vec::from_iter(text.iter().skip(same + skipped).copied())
        };
        [(1, 1), (0, 1), (1, 0)]
            .iter()
            .any(|(a, b)| rest(one, *a) == rest(other, *b))
    }

    #[test]
    fn completions_are_those_that_a_scan_finds() {
        let rng = &mut Rng::with_seed(1);
        let mut word = || {
            let letters = (0..rng.usize(1..6)).map(|_| ['a', 'b', 'B', 'é'][rng.usize(..4)]);
            Text::new(String::from_iter(letters).as_bytes())
        };
        let mut all = Suggestions::default();
        for _ in 0..150 {
            all.insert(
                word(),
                Suggestion {
                    score: 1.0,
                    payload: Box::new(*b"x"),
                },
            );
        }
        for (prefix, is_fuzzy) in (0..60).map(|number| (word(), number % 2 == 0)) {
            let typed = Vec::from_iter(prefix.folded.chars());
            let matches = |text: &&Text| {
                let text = Vec::from_iter(text.folded.chars());
                text.starts_with(&typed)
                    || is_fuzzy
                        && (0..=text.len()).any(|len| is_within_an_edit(&text[..len], &typed))
            };
            let mut found = Vec::from_iter(
                all.complete(&prefix, is_fuzzy, 999)
                    .iter()
                    .map(|it| it.text),
            );
            found.sort();
            assert!(
                found.into_iter().eq(all.all.keys().filter(matches)),
                "{typed:?}"
            );
        }
        all.clone().all.keys().for_each(|text| all.remove(text));
        assert_eq!(all.bytes, 0);
    }
}
