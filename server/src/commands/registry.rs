//! Finds a request's entry in the command table.

use std::sync::LazyLock;

use foldhash::HashMap;
use tessera_shard::{
    Args, Begin, Command, CommandError, CommandResult, Find, Flags, Group, KeyFlags,
};

use super::{Action, Call};

/// No command's name is longer.
const MAX_NAME: usize = 32;
/// How much of a client's text an error repeats.
const MAX_ECHO: usize = 128;

pub(crate) struct Entry {
    pub(crate) command: Command<Action>,
    pub(crate) group: Group,
    /// Its place among all commands and subcommands, counting from 1. Internal commands have 0.
    pub(crate) number: usize,
    pub(crate) subcommands: Vec<Entry>,
    /// Where its keys are if they form one plain run.
    pub(crate) key_run: Option<KeyRun>,
    /// It is a data command of one word that neither blocks nor has a rule of its own at dispatch.
    pub(crate) is_ordinary: bool,
}

/// Every `step`-th argument from `first`: one, or all to the end.
#[derive(Clone, Copy)]
pub(crate) struct KeyRun {
    pub(crate) first: usize,
    pub(crate) step: usize,
    pub(crate) is_single: bool,
}

impl Entry {
    pub(crate) fn new(command: Command<Action>, group: Group) -> Self {
        let key_run = match command.keys {
            // A key finder that is not there to refine flags finds further keys.
            [spec]
                if command.key_finder.is_some()
                    && !spec.flags.contains(KeyFlags::VARIABLE_FLAGS) =>
            {
                None
            }
            [spec] => match (spec.begin, spec.find) {
                (
                    Begin::Index(position),
                    Find::Range {
                        last: last @ (0 | -1),
                        step,
                        limit: 0,
                    },
                ) => {
                    let (first, is_single) = (position - command.words, last == 0);
                    Some(KeyRun {
                        first,
                        step,
                        is_single,
                    })
                }
                _ => None,
            },
            _ => None,
        };
        let subcommands = Vec::new();
        let special = Flags::BLOCKING | Flags::ADMIN;
        Self {
            is_ordinary: matches!(command.handler, Action::Data(_))
                && command.words == 1
                && !command.flags.intersects(special),
            command,
            group,
            number: 0,
            subcommands,
            key_run,
        }
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.command.name.is_empty()
    }

    /// Whether it can add to the journal.
    #[inline]
    pub(crate) fn may_write(&self) -> bool {
        match self.command.handler {
            Action::Script(form) => !form.is_read_only,
            _ => self.command.flags.contains(Flags::WRITE) || self.has_effects(),
        }
    }

    /// It is no write, but a read-only script must not call it.
    pub(crate) fn has_effects(&self) -> bool {
        ["publish", "spublish", "pfcount", "cf.compact"].contains(&self.command.name)
    }

    /// The last word of its name.
    pub(crate) fn short_name(&self) -> &'static str {
        self.command.name.rsplit('|').next().unwrap_or_default()
    }

    pub(crate) fn subcommand(&self, name: &[u8]) -> Option<&Entry> {
        (self.subcommands.iter())
            .find(|entry| name.eq_ignore_ascii_case(entry.short_name().as_bytes()))
    }
}

pub(crate) struct Registry {
    /// The commands and containers, family by family.
    entries: Vec<Entry>,
    by_name: HashMap<&'static [u8], usize>,
}

pub(crate) fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::build);
    &REGISTRY
}

impl Registry {
    fn build() -> Self {
        let mut registry = Self {
            entries: Vec::new(),
            by_name: HashMap::default(),
        };
        for (group, commands) in tessera_shard::FAMILIES {
            for command in *commands {
                registry.add(Entry::new(
                    command.with_handler(Action::Data(command.handler)),
                    *group,
                ));
            }
        }
        for (group, commands) in super::FAMILIES {
            for command in *commands {
                registry.add(Entry::new(*command, *group));
            }
        }
        for entry in &mut registry.entries {
            if !entry.subcommands.is_empty() {
                entry.subcommands.push(super::help::entry_for(entry));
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
    fn add(&mut self, entry: Entry) {
        let Some((container, _)) = entry.command.name.split_once('|') else {
            assert!(entry.command.name.len() <= MAX_NAME);
            let known = self
                .by_name
                .insert(entry.command.name.as_bytes(), self.entries.len());
            assert!(known.is_none(), "{} is declared twice", entry.command.name);
            return self.entries.push(entry);
        };
        if !self.by_name.contains_key(container.as_bytes()) {
            let command = Command::new(container, -2, Action::Local(container_alone));
            self.add(Entry::new(
                command.doc("", "Holds subcommands."),
                entry.group,
            ));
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

fn container_alone(_: &mut Call, _: Args, _: &mut tessera_protocol::Reply) -> CommandResult {
    Err(CommandError::WrongArity)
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
