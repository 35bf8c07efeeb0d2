//! The regular expressions of `=~`. A search never backtracks, so its worst case is known beforehand.

use regex_automata::meta::{Config, Regex};
use regex_syntax::hir::{Hir, HirKind};

use crate::types::json::{TooMuchWork, Work};

const MAX_SOURCE: usize = 4096;
const MAX_COMPILED: usize = 10 << 20;
/// How many compiled ones a command keeps.
const KEPT: usize = 16;
/// What compiling costs: always, for each byte of the source, and for each class whose case may be folded.
const STEPS_TO_COMPILE: usize = 1024;
const STEPS_PER_SOURCE_BYTE: usize = 256;
const STEPS_TO_FOLD: usize = 1 << 17;

struct Pattern {
    regex: Regex,
    /// How many states a search may be in at once.
    width: usize,
}

/// Each source, with what it compiles to unless it is malformed.
#[derive(Default)]
pub(crate) struct Patterns(Vec<(Box<[u8]>, Option<Pattern>)>);

/// Whether the expression matches anywhere in the text. A malformed one matches nothing.
pub(super) fn is_match(source: &[u8], text: &[u8], work: &mut Work) -> Result<bool, TooMuchWork> {
    work.spend(source.len() / 16)?;
    let known = (work.patterns.0.iter()).position(|(own, _)| **own == *source);
    if known.is_none() {
        let pattern = compile(source, work)?;
        work.patterns.0.truncate(KEPT - 1);
        work.patterns.0.insert(0, (source.into(), pattern));
    }
    let number = known.unwrap_or(0);
    let width = (work.patterns.0[number].1.as_ref()).map_or(0, |pattern| pattern.width);
    work.spend_on_bytes(width.saturating_mul(text.len() + 1))?;
    Ok((work.patterns.0[number].1.as_ref()).is_some_and(|pattern| pattern.regex.is_match(text)))
}

fn compile(source: &[u8], work: &mut Work) -> Result<Option<Pattern>, TooMuchWork> {
    let source = (str::from_utf8(source).ok())
        .filter(|source| source.len() <= MAX_SOURCE || work.is_replay())
        .ok_or(TooMuchWork)?;
    let count = |start| source.matches(start).count();
    let folded = usize::from(source.contains("(?") && source.contains('i'))
        * (count("[") + count("\\p") + count("\\P"));
    work.spend(STEPS_TO_COMPILE + STEPS_PER_SOURCE_BYTE * source.len() + STEPS_TO_FOLD * folded)?;
    let Ok(tree) = regex_syntax::parse(source) else {
        return Ok(None);
    };
    let config = Config::new().nfa_size_limit(Some(MAX_COMPILED));
    let Ok(regex) = Regex::builder().configure(config).build_from_hir(&tree) else {
        work.spend_on_bytes(MAX_COMPILED)?;
        // Redis takes one that is too large for a malformed one.
        return work.is_replay().then_some(None).ok_or(TooMuchWork);
    };
    work.spend_on_bytes(regex.memory_usage())?;
    let width = width(&tree);
    Ok(Some(Pattern { regex, width }))
}

/// The parser's own limit on nesting bounds this recursion.
fn width(tree: &Hir) -> usize {
    let inside = (tree.kind().subs().iter().map(width)).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repetition) => {
            inside.saturating_mul(repetition.max.unwrap_or(repetition.min).max(1) as usize)
        }
        _ => inside.saturating_add(1),
    }
}
