//! HIGHLIGHT and SUMMARIZE.
//!
//! Matches that lie close together form a fragment. A summary is the fragments whose different terms have
//! the greatest sum of weights, in the order of the text, each with some of the words around it.

use std::ops::Range;

use super::{StopWords, is_separator, is_space, tokenize};

/// The most positions between two neighbouring matches of one fragment.
const FRAGMENT_GAP: usize = 8;
/// Context is asked for in words, and measured in bytes.
const BYTES_PER_WORD: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tags {
    pub open: Vec<u8>,
    pub close: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub fragments: u32,
    /// The words of context in each fragment.
    pub words: u32,
    pub separator: Vec<u8>,
}

/// What to do to one field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Markup<'a> {
    pub tags: Option<&'a Tags>,
    pub summary: Option<&'a Summary>,
}

/// The term of the query that a token matches.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    /// Any number that tells it from the query's other terms.
    pub term: usize,
    /// Its inverse document frequency, as TFIDF reckons it.
    pub idf: f64,
}

#[derive(Default)]
struct Fragment {
    matches: Vec<Range<usize>>,
    span: Range<usize>,
    last_position: usize,
    /// How many tokens between its matches do not match.
    others: usize,
    score: f64,
}

impl Markup<'_> {
    /// Marks up the value of a field. `hit` is given each folded token; it should also try the token's stem and
    /// synonym groups. In a field that is not an indexed TEXT field, nothing is a hit.
    ///
    /// `None` if the result would be longer than `max_len`, as long tags on many matches can make it.
    pub fn render(
        self,
        text: &[u8],
        stop_words: &StopWords,
        max_len: usize,
        hit: impl FnMut(&[u8]) -> Option<Hit>,
    ) -> Option<Vec<u8>> {
        let mut fragments = fragments(text, stop_words, hit);
        let mut out = Vec::new();
        let summary = match self.summary {
            Some(summary) if !fragments.is_empty() => summary,
            Some(summary) if self.tags.is_none() => return Some(opening(text, summary)),
            _ => {
                let matches = fragments.iter().flat_map(|fragment| &fragment.matches);
                self.append(text, 0..text.len(), matches, max_len, &mut out)?;
                return Some(out);
            }
        };
        fragments.sort_by(|a, b| b.score.total_cmp(&a.score));
        fragments.truncate(summary.fragments as usize);
        fragments.sort_by_key(|fragment| fragment.span.start);
        let mut piece = Vec::new();
        let mut floor = 0;
        for (at, fragment) in fragments.iter().enumerate() {
            let ceiling = fragments
                .get(at + 1)
                .map_or(text.len(), |next| next.span.start + 1);
            let shown = fragment.with_context(text, floor..ceiling, summary.words as usize);
            floor = fragment.span.end;
            piece.clear();
            self.append(text, shown, fragment.matches.iter(), max_len, &mut piece)?;
            append_squeezed(&piece, &mut out);
            out.extend_from_slice(&summary.separator);
            if out.len() > max_len {
                return None;
            }
        }
        Some(out)
    }

    fn append<'m>(
        self,
        text: &[u8],
        mut shown: Range<usize>,
        matches: impl Iterator<Item = &'m Range<usize>>,
        max_len: usize,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        if let Some(tags) = self.tags {
            for found in matches {
                for part in [
                    &text[shown.start..found.start],
                    &tags.open,
                    &text[found.clone()],
                    &tags.close,
                ] {
                    out.extend_from_slice(part);
                }
                shown.start = found.end;
                if out.len() > max_len {
                    return None;
                }
            }
        }
        out.extend_from_slice(&text[shown]);
        Some(())
    }
}

fn fragments(
    text: &[u8],
    stop_words: &StopWords,
    mut hit: impl FnMut(&[u8]) -> Option<Hit>,
) -> Vec<Fragment> {
    let mut fragments: Vec<Fragment> = Vec::new();
    let mut counted = foldhash::HashSet::default();
    let mut position = 0;
    tokenize(text, stop_words, |token| {
        position += 1;
        let Some(hit) = hit(token.term) else { return };
        let mut fragment =
            match fragments.pop_if(|last| position - last.last_position <= FRAGMENT_GAP) {
                Some(last) => Fragment {
                    others: last.others + position - last.last_position - 1,
                    ..last
                },
                None => Fragment {
                    span: token.range.clone(),
                    ..Fragment::default()
                },
            };
        if counted.insert((fragments.len(), hit.term)) {
            fragment.score += hit.idf;
        }
        fragment.last_position = position;
        fragment.span.end = token.range.end;
        fragment.matches.push(token.range);
        fragments.push(fragment);
    });
    fragments
}

impl Fragment {
    /// Its span, widened within `room`. The outermost word on each side may be cut, so it is left out.
    fn with_context(&self, text: &[u8], room: Range<usize>, words: usize) -> Range<usize> {
        if words <= self.others {
            return self.span.clone();
        }
        let reach = (words - self.others) / 2 * BYTES_PER_WORD;
        let before = &text[self.span.start.saturating_sub(reach).max(room.start)..self.span.start];
        let after = &text[self.span.end..(self.span.end + reach + 1).min(room.end)];
        let kept_after = past_first_word(after.iter().rev()).max(after.len().min(1));
        self.span.start - past_first_word(before.iter())..self.span.end + kept_after
    }
}

/// How many bytes follow the first word and the separators after it.
fn past_first_word<'a>(bytes: impl Iterator<Item = &'a u8>) -> usize {
    bytes
        .skip_while(|&&byte| !is_separator(byte))
        .skip_while(|&&byte| is_separator(byte))
        .count()
}

/// The summary of a text that has no match: its beginning, up to the last separator there.
fn opening(text: &[u8], summary: &Summary) -> Vec<u8> {
    let words = summary.words as usize * summary.fragments as usize + 1;
    let mut out = Vec::new();
    append_squeezed(
        &text[..text.len().min(words.saturating_mul(BYTES_PER_WORD))],
        &mut out,
    );
    if let Some(last) = out.iter().rposition(|&byte| is_separator(byte)) {
        out.truncate(last + 1);
    }
    out.truncate(out.trim_ascii_end().len());
    out
}

/// Each run of white space becomes one space.
fn append_squeezed(text: &[u8], out: &mut Vec<u8>) {
    let runs = text.chunk_by(|&a, &b| is_space(a) && is_space(b));
    out.extend(runs.map(|run| if is_space(run[0]) { b' ' } else { run[0] }));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(text: &str, highlight: bool, summary: Option<(u32, u32)>) -> Option<String> {
        let tags = Tags {
            open: "[".into(),
            close: "]".into(),
        };
        let summary = summary.map(|(fragments, words)| Summary {
            fragments,
            words,
            separator: "|".into(),
        });
        let markup = Markup {
            tags: highlight.then_some(&tags),
            summary: summary.as_ref(),
        };
        let hit = |token: &[u8]| {
            let term = [&b"rain"[..], b"snow"]
                .iter()
                .position(|term| *term == token)?;
            Some(Hit { term, idf: 1.0 })
        };
        let out = markup.render(text.as_bytes(), &StopWords::default(), 100, hit)?;
        String::from_utf8(out).ok()
    }

    #[test]
    fn matches_are_tagged_and_the_best_fragments_kept() {
        assert_eq!(
            render("Rain, then snow", true, None).unwrap(),
            "[Rain], then [snow]"
        );
        let text = "rain 1 2 3 4 5 6 7 8 9 cold  snow and rain fell over every hill";
        assert_eq!(
            render(text, true, Some((1, 4))).unwrap(),
            "8 9 cold [snow] and [rain] fell over|"
        );
        assert_eq!(
            render(text, false, Some((3, 0))).unwrap(),
            "rain|snow and rain|"
        );
        assert_eq!(
            render("dry days come round again", false, Some((1, 1))).unwrap(),
            "dry days"
        );
        assert_eq!(render(&"rain ".repeat(19), true, None), None);
    }
}
