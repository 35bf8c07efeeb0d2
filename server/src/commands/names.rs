//! The names by which clients and scripts know the commands, after `rename-command`. Whatever is
//! stored or replicated uses the original names, which `registry` keeps.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tessera_shard::{Args, CommandResult};

use super::{Entry, registry};

/// The names that differ from the registry's, in lower case. `None` is a name that is gone.
#[derive(Default)]
struct Changes {
    by_name: BTreeMap<Vec<u8>, Option<&'static Entry>>,
    longest: usize,
}

/// Set at most once, before the first client comes.
static CHANGES: OnceLock<Changes> = OnceLock::new();

impl Changes {
    /// The errors repeat no new name, which is as secret as a password.
    fn new(renames: &[[Vec<u8>; 2]]) -> Result<Self, String> {
        let mut changes = Self::default();
        for [old, new] in renames {
            let entry = changes.get(old);
            if entry.is_none() && !crate::acl::is_foreign(&old.to_ascii_lowercase()) {
                return Err("No such command in rename-command".into());
            }
            changes.by_name.insert(old.to_ascii_lowercase(), None);
            changes.longest = changes.longest.max(old.len()).max(new.len());
            if changes.get(new).is_some() {
                return Err("Target command name already exists".into());
            } else if !new.is_empty() {
                changes.by_name.insert(new.to_ascii_lowercase(), entry);
            }
        }
        Ok(changes)
    }

    fn get(&self, name: &[u8]) -> Option<&'static Entry> {
        let mut buffer = [0; 64];
        let changed = match buffer.get_mut(..name.len()) {
            _ if name.len() > self.longest => None,
            Some(lower) => {
                lower.copy_from_slice(name);
                lower.make_ascii_lowercase();
                self.by_name.get(&*lower)
            }
            None => self.by_name.get(&name.to_ascii_lowercase()),
        };
        changed.copied().unwrap_or_else(|| registry().get(name))
    }
}

/// Checks pairs of an old and a new name, in order.
pub(crate) fn check(renames: &[[Vec<u8>; 2]]) -> Result<(), String> {
    Changes::new(renames).map(drop)
}

/// Puts them into force for good.
pub(crate) fn change(renames: &[[Vec<u8>; 2]]) -> Result<(), String> {
    if !renames.is_empty() {
        let changes = Changes::new(renames)?;
        CHANGES.get_or_init(|| changes);
    }
    Ok(())
}

#[inline]
pub(crate) fn are_changed() -> bool {
    CHANGES.get().is_some()
}

/// As `Registry::get`.
#[inline]
pub(crate) fn get(name: &[u8]) -> Option<&'static Entry> {
    match CHANGES.get() {
        None => registry().get(name),
        Some(changes) => changes.get(name),
    }
}

/// As `Registry::resolve`.
#[inline]
pub(crate) fn resolve(words: Args) -> CommandResult<&'static Entry> {
    super::registry::resolve_in(get, words)
}

/// The commands and containers that still have a name.
pub(crate) fn entries() -> impl Iterator<Item = &'static Entry> {
    registry().entries().iter().filter(|entry| {
        let is_it = |other: Option<&Entry>| other.is_some_and(|other| std::ptr::eq(other, *entry));
        is_it(get(entry.command.name.as_bytes()))
            || (CHANGES.get()).is_some_and(|changes| changes.by_name.values().copied().any(is_it))
    })
}
