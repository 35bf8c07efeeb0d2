//! The names by which clients and scripts know the commands, after `rename-command`. Whatever is
//! stored or replicated uses the original names, which `registry` keeps.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tessera_shard::{Args, CommandResult};

use super::{Entry, is_foreign, registry};
use crate::config::ConfigError;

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
    fn add(&mut self, [old, new]: &[Vec<u8>; 2]) -> Result<(), &'static str> {
        let entry = self.get(old);
        if entry.is_none() && !is_foreign(&old.to_ascii_lowercase()) {
            return Err("No such command in rename-command");
        }
        self.by_name.insert(old.to_ascii_lowercase(), None);
        self.longest = self.longest.max(old.len()).max(new.len());
        if self.get(new).is_some() {
            return Err("Target command name already exists");
        } else if !new.is_empty() {
            self.by_name.insert(new.to_ascii_lowercase(), entry);
        }
        Ok(())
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

/// Puts the `rename-command` lines into force for good.
pub(crate) fn change(renames: &[([Vec<u8>; 2], String)]) -> Result<(), ConfigError> {
    let mut changes = Changes::default();
    for (names, place) in renames {
        (changes.add(names)).map_err(|cause| ConfigError::new(place, cause))?;
    }
    if !renames.is_empty() {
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
