//! The proof that a script or a function needs only the shards of its declared keys.
//!
//! It parses the source and follows a few values through all code that a call can reach. It holds if
//!
//! - every call of `redis.call` and `redis.pcall` is seen, and has a literal command name;
//! - each argument that the command takes as a key is an element of the table of keys;
//! - nothing can change that table;
//! - the code uses nothing that lasts from one call to the next.
//!
//! In a cluster, the keys may be checked against one slot as they are used. Then the second and third
//! conditions are not needed. Whatever is not recognised fails the proof, which costs only speed.

mod flow;
mod lexer;
mod library;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use self::flow::Flow;
use self::syntax::Chunk;

/// The tree takes many times the memory of its source.
const MAX_SOURCE: usize = 512 * 1024;

/// Why the proof fails. docs/scripting.md explains each to operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    UndeclaredKey,
    ChangeableKeys,
    ComputedCommand,
    WideCommand,
    HiddenCall,
    State,
    Registration,
    CostlyLoad,
    TooComplex,
}

impl Reason {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::UndeclaredKey => "undeclared-key",
            Self::ChangeableKeys => "changeable-keys",
            Self::ComputedCommand => "computed-command",
            Self::WideCommand => "wide-command",
            Self::HiddenCall => "hidden-call",
            Self::State => "state",
            Self::Registration => "registration",
            Self::CostlyLoad => "costly-load",
            Self::TooComplex => "too-complex",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Flaw {
    pub(crate) reason: Reason,
    /// Zero if it has no place.
    pub(crate) line: u32,
    /// The name of a variable or a command, if one is to blame. It is never a string of the source's.
    pub(crate) subject: Box<str>,
}

impl Flaw {
    const MAX_SUBJECT: usize = 64;

    fn new(reason: Reason, line: u32, subject: &[u8]) -> Self {
        let subject = &subject[..subject.len().min(Self::MAX_SUBJECT)];
        Self {
            reason,
            line,
            subject: String::from_utf8_lossy(subject).into(),
        }
    }
}

/// Which shards a call needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Keys,
    /// Those of its keys, and perhaps of their partners.
    Partners,
    /// That of its slot, if it is held to one. Otherwise all.
    Slot(Flaw),
    All(Flaw),
}

impl Verdict {
    pub(super) fn all(reason: Reason) -> Self {
        Self::All(Flaw::new(reason, 0, b""))
    }

    pub(super) fn flaw(&self) -> Option<&Flaw> {
        match self {
            Self::Keys | Self::Partners => None,
            Self::Slot(flaw) | Self::All(flaw) => Some(flaw),
        }
    }
}

/// The tree of code that has compiled, and how many steps all proofs about it may take together.
fn read(code: &[u8]) -> Option<(Chunk<'_>, usize)> {
    let chunk = (code.len() <= MAX_SOURCE).then(|| parser::parse(code))??;
    Some((chunk, 4 * code.len() + 50_000))
}

pub(super) fn judge_script(code: &[u8]) -> Verdict {
    match read(code) {
        Some((chunk, mut steps)) => Flow::new(&chunk, None, &mut steps).judge_script(),
        None => Verdict::all(Reason::TooComplex),
    }
}

/// Judges the named functions of a library, whose code has run without an error.
pub(super) fn judge_library(code: &[u8], names: &[Box<[u8]>]) -> Vec<Verdict> {
    let Some((chunk, mut steps)) = read(code) else {
        return vec![Verdict::all(Reason::TooComplex); names.len()];
    };
    let library = library::Library::new(&chunk);
    let judge = |name: &[u8]| match library.callbacks.get(name) {
        Some(callback) => {
            Flow::new(&chunk, Some(&library.constants), &mut steps).judge_function(*callback)
        }
        None => Verdict::all(Reason::Registration),
    };
    names.iter().map(AsRef::as_ref).map(judge).collect()
}
