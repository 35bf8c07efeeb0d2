//! One command or subcommand of the table.

use tessera_shard::{Begin, Command, Find, Flags, Group, KeyFlags, Rules};

use super::Action;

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
    /// A request of so many words is brief. It is 0 if none is.
    pub(crate) brief_words: usize,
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
                && !command.flags.intersects(special)
                && !(command.rules).intersects(Rules::INQUIRES | Rules::SPANS_CLUSTER),
            brief_words: match command.rules.contains(Rules::BRIEF) {
                true => command.arity.unsigned_abs() as usize,
                false => 0,
            },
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
            _ => self.command.flags.contains(Flags::WRITE) || self.has(Rules::HAS_EFFECTS),
        }
    }

    #[inline]
    pub(crate) fn has(&self, rule: Rules) -> bool {
        self.command.rules.contains(rule)
    }

    /// Whether it reaches keys that its arguments do not name, by their labels or through an index.
    #[inline]
    pub(crate) fn finds_keys_by_data(&self) -> bool {
        (self.command.rules).intersects(Rules::READS_BY_LABEL | Rules::NAMES_INDEX)
    }

    pub(crate) fn changes_libraries(&self) -> bool {
        self.group == Group::Scripting && self.command.flags.contains(Flags::WRITE)
    }

    /// Whether a monitor is refused it.
    pub(crate) fn uses_keyspace(&self) -> bool {
        self.may_write() || self.command.flags.contains(Flags::READONLY)
    }

    /// Whether monitors see it. A script's flag says only that it is shown before its calls.
    pub(crate) fn is_monitored(&self) -> bool {
        matches!(self.command.handler, Action::Script(_))
            || !(self.command.flags).intersects(Flags::ADMIN | Flags::SKIP_MONITOR)
    }

    /// Whether this word alone is its original name. For a word this short, a plain loop beats the
    /// library's call.
    #[inline(always)]
    pub(crate) fn is_named(&self, word: &[u8]) -> bool {
        let name = self.command.name;
        word.len() == name.len()
            && (word.iter().zip(name.bytes())).all(|(byte, it)| byte.to_ascii_lowercase() == it)
            && self.command.words == 1
            && self.subcommands.is_empty()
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
