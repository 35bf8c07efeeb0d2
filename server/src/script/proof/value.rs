//! What the proof knows of a value, and what that tells about a command's keys.

use tessera_shard::{Begin, Find, Flags};

use super::syntax::FunctionId;
use crate::command::Entry;

/// The number of one way in which a function is called. The main chunk's is zero.
pub(super) type Frame = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Closure {
    pub(super) function: FunctionId,
    /// The one that made it.
    pub(super) frame: Frame,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Value<'a> {
    Unknown,
    /// Any number of unknown values.
    Several,
    /// A declared key, or nil.
    Key,
    /// Any number of those.
    UnpackedKeys,
    Text(&'a [u8]),
    Unpack,
    /// `ipairs` or `pairs`.
    Iterate,
    /// Lua's `pcall`.
    Protect,
    /// A function that neither changes its first argument nor hands it on.
    Reader,
    TableLibrary,
    // It matters if code that the proof does not follow gets hold of one of the rest.
    Keys,
    /// What `Iterate` gives for `Keys`.
    KeysIterator,
    Api,
    /// `redis.call` or `redis.pcall`.
    Call,
    JsonLibrary,
    MathLibrary,
    Closure(Closure),
}

impl Value<'_> {
    /// The first of its values.
    pub(super) fn single(self) -> Self {
        match self {
            Self::UnpackedKeys => Self::Key,
            Self::Several => Self::Unknown,
            other => other,
        }
    }
}

/// What a list of expressions yields at an index.
pub(super) fn value_at<'a>(values: &[Value<'a>], index: usize) -> Value<'a> {
    match values.get(index) {
        Some(value) => value.single(),
        None if values.last() == Some(&Value::UnpackedKeys) => Value::Key,
        None => Value::Unknown,
    }
}

/// Whether each argument that a command takes as a key is a declared key, or is absent. Gives `None`
/// if its keys have no fixed places. `words` begin with its name.
pub(super) fn has_declared_keys(entry: &Entry, words: &[Value]) -> Option<bool> {
    let command = &entry.command;
    if command.flags.contains(Flags::NOSCRIPT)
        || (command.key_finder.is_some() && entry.key_run.is_none())
    {
        return None;
    }
    let is_key_at = |index: usize| match words.get(index) {
        Some(word) => word.single() == Value::Key,
        None => words.last() != Some(&Value::Several),
    };
    let mut specs = command.keys.iter();
    specs.try_fold(true, |so_far, spec| match (spec.begin, spec.find) {
        (
            Begin::Index(first),
            Find::Range {
                last,
                step,
                limit: 0,
            },
        ) => {
            // A run to the end covers one place more, which stands for any further values.
            let last =
                usize::try_from(last).map_or(first + words.len() + step, |last| first + last);
            Some(so_far && (first..=last).step_by(step).all(is_key_at))
        }
        _ => None,
    })
}
