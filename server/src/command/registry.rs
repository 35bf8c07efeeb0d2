//! Finds a request's entry in the command table.

use std::sync::OnceLock;

use foldhash::HashMap;
use tessera_shard::{Args, Command, CommandError, CommandResult, Flags, Rules};

use super::{Action, Entry};

/// No command's name is longer.
const MAX_NAME: usize = 32;
/// How much of a client's text an error repeats.
const MAX_ECHO: usize = 128;

pub(crate) struct Registry {
    /// The commands and containers, family by family.
    entries: Vec<Entry>,
    by_name: HashMap<&'static [u8], usize>,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

#[inline]
pub(crate) fn registry() -> &'static Registry {
    REGISTRY
        .get()
        .expect("the commands are registered at start-up")
}

impl Registry {
    /// Makes these the process's commands. `container` answers a container's name alone, and `help` is
    /// the HELP of every container that has none of its own.
    pub(crate) fn install(entries: Vec<Entry>, container: Action, help: Action) {
        REGISTRY.get_or_init(|| Self::new(entries, container, help));
    }

    fn new(entries: Vec<Entry>, container: Action, help: Action) -> Self {
        let mut registry = Self {
            entries: Vec::new(),
            by_name: HashMap::default(),
        };
        for entry in entries {
            registry.add(entry, container);
        }
        for entry in &mut registry.entries {
            if !entry.subcommands.is_empty() && entry.subcommand(b"help").is_none() {
                entry.subcommands.push(help_for(entry, help));
            }
        }
        let mut number = 1;
        for entry in &mut registry.entries {
            (entry.number, number) = (number, number + 1);
            for entry in &mut entry.subcommands {
                (entry.number, number) = (number, number + 1);
            }
        }
        registry
    }

    /// A container that has no entry of its own gets one with its first subcommand.
    fn add(&mut self, entry: Entry, alone: Action) {
        let Some((container, _)) = entry.command.name.split_once('|') else {
            assert!(entry.command.name.len() <= MAX_NAME);
            let known = self
                .by_name
                .insert(entry.command.name.as_bytes(), self.entries.len());
            assert!(known.is_none(), "{} is declared twice", entry.command.name);
            return self.entries.push(entry);
        };
        if !self.by_name.contains_key(container.as_bytes()) {
            let command = Command::new(container, -2, alone);
            self.add(
                Entry::new(command.doc("", "Holds subcommands."), entry.group),
                alone,
            );
        }
        let container = &mut self.entries[self.by_name[container.as_bytes()]];
        container.is_ordinary = false;
        container.subcommands.push(entry);
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Every command and subcommand, in the order of their numbers.
    pub(crate) fn numbered(&self) -> impl Iterator<Item = &Entry> {
        (self.entries.iter()).flat_map(|entry| std::iter::once(entry).chain(&entry.subcommands))
    }

    /// A command or container, in any letter case.
    #[inline]
    pub(crate) fn get(&self, name: &[u8]) -> Option<&Entry> {
        let mut buffer = [0; MAX_NAME];
        let lower = buffer.get_mut(..name.len())?;
        for (lower, byte) in lower.iter_mut().zip(name) {
            *lower = byte.to_ascii_lowercase();
        }
        Some(&self.entries[*self.by_name.get(&*lower)?])
    }

    /// The command or subcommand that a request's words name. The arity is not checked.
    #[inline]
    pub(crate) fn resolve(&self, words: Args) -> CommandResult<&Entry> {
        resolve_in(|name| self.get(name), words)
    }
}

#[inline]
pub(super) fn resolve_in<'a>(
    get: impl FnOnce(&[u8]) -> Option<&'a Entry>,
    mut words: Args,
) -> CommandResult<&'a Entry> {
    let name = words.next().unwrap_or_default();
    let entry = get(name).ok_or_else(|| unknown_command(name, words))?;
    match words.get(0).filter(|_| !entry.subcommands.is_empty()) {
        None => Ok(entry),
        Some(word) => entry
            .subcommand(word)
            .ok_or_else(|| unknown_subcommand(name, word)),
    }
}

/// The table is built once, so the name that this makes is kept for good.
fn help_for(container: &Entry, help: Action) -> Entry {
    let name = format!("{}|help", container.command.name).leak();
    let rules = container
        .subcommands
        .iter()
        .map(|entry| entry.command.rules);
    let command = Command::new(name, 2, help)
        .flags(&[
            Flags::LOADING,
            Flags::STALE,
            container.command.flags & Flags::MODULE,
        ])
        .rule(rules.fold(Rules::all(), Rules::intersection))
        .categories(container.command.categories)
        .doc("", "Lists the subcommands.");
    Entry::new(command, container.group)
}

/// The start of a client's text, as an error repeats it.
fn excerpt(text: &[u8], limit: usize) -> &[u8] {
    &text[..text
        .iter()
        .take(limit)
        .take_while(|byte| **byte != 0)
        .count()]
}

#[cold]
fn unknown_command(name: &[u8], args: Args) -> CommandError {
    let mut listed = Vec::new();
    for arg in args {
        let Some(room @ 1..) = MAX_ECHO.checked_sub(listed.len()) else {
            break;
        };
        listed.extend([b"'", excerpt(arg, room), b"' "].concat());
    }
    let link: &[u8] = if args.is_empty() {
        b"'"
    } else {
        b"', with args beginning with: "
    };
    let text = [
        b"ERR unknown command '",
        excerpt(name, MAX_ECHO),
        link,
        &listed,
    ];
    CommandError::Composed(text.concat().into())
}

#[cold]
fn unknown_subcommand(container: &[u8], name: &[u8]) -> CommandError {
    let advice = format!(
        "'. Try {} HELP.",
        String::from_utf8_lossy(container).to_ascii_uppercase()
    );
    CommandError::echoing("ERR unknown subcommand '", excerpt(name, MAX_ECHO), &advice)
}
