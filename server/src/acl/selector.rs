//! One set of commands, keys and channels. A command is allowed if one selector allows all of it.

use indexmap::{IndexMap, IndexSet};
use tessera_shard::{Args, KeyFlags, Topic, glob_matches};

use super::catalog;
use super::user::Fault;
use crate::command::{Entry, is_foreign};

type Text = Box<[u8]>;

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Rights: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

#[derive(Clone)]
pub(crate) struct Selector {
    /// By `Entry::number`.
    commands: Box<[bool]>,
    /// Commands that are allowed only with one of these first arguments, in lower case.
    first_arguments: IndexMap<usize, IndexSet<Text>>,
    /// What gives `commands`: `+@all` or `-@all`, then whether each name was added or removed.
    starts_with_all: bool,
    command_rules: IndexMap<Text, bool>,
    /// `None` stands for all, here and in `channels`.
    keys: Option<IndexMap<Text, Rights>>,
    channels: Option<IndexSet<Text>>,
}

/// Rules are saved as words, so none may have a space.
pub(super) fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| b"\0\t\n\x0b\x0c\r ".contains(byte))
}

fn one_word(text: &[u8]) -> Result<Text, Fault> {
    (is_one_word(text).then(|| text.into())).ok_or(Fault::Syntax)
}

impl Selector {
    pub(super) fn new(all_channels: bool) -> Self {
        Self {
            commands: vec![false; catalog::len()].into(),
            first_arguments: IndexMap::new(),
            starts_with_all: false,
            command_rules: IndexMap::new(),
            keys: Some(IndexMap::new()),
            channels: (!all_channels).then(IndexSet::new),
        }
    }

    pub(super) fn apply(&mut self, rule: &[u8]) -> Result<(), Fault> {
        match (rule.to_ascii_lowercase().as_slice(), rule) {
            (b"allkeys" | b"~*", _) => self.keys = None,
            (b"resetkeys", _) => self.keys = Some(IndexMap::new()),
            (b"allchannels" | b"&*", _) => self.channels = None,
            (b"resetchannels", _) => self.channels = Some(IndexSet::new()),
            // Valkey writes this for every user. Any other rule about databases would restrict one.
            (b"alldbs", _) => {}
            (b"resetdbs" | [b'd', b'b', b'=', ..], _) => return Err(Fault::DatabaseRule),
            (b"allcommands" | b"+@all", _) => self.start_commands(true),
            (b"nocommands" | b"-@all", _) => self.start_commands(false),
            ([sign @ (b'+' | b'-'), name @ ..], _) => self.change_commands(name, *sign == b'+')?,
            (_, [b'~' | b'%', ..]) => self.add_keys(rule)?,
            (_, [b'&', pattern @ ..]) => {
                let channels = self.channels.as_mut().ok_or(Fault::AfterAllChannels)?;
                channels.insert(one_word(pattern)?);
            }
            _ => return Err(Fault::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), Fault> {
        let keys = self.keys.as_mut().ok_or(Fault::AfterAllKeys)?;
        let mut halves = rule.splitn(2, |byte| *byte == b'~');
        let letters = halves.next().unwrap_or_default().to_ascii_uppercase();
        let rights = match letters.as_slice() {
            b"" | b"%RW" | b"%WR" => Rights::all(),
            b"%R" => Rights::READ,
            b"%W" => Rights::WRITE,
            _ => return Err(Fault::Syntax),
        };
        let pattern = one_word(halves.next().unwrap_or_default())?;
        *keys.entry(pattern).or_insert(rights) |= rights;
        Ok(())
    }

    fn start_commands(&mut self, with_all: bool) {
        self.starts_with_all = with_all;
        self.commands.fill(with_all);
        self.first_arguments.clear();
        self.command_rules.clear();
    }

    /// `name` is in lower case.
    fn change_commands(&mut self, name: &[u8], is_allowed: bool) -> Result<(), Fault> {
        if let Some(category) = name.strip_prefix(b"@") {
            let members = catalog::members_of(category).ok_or(Fault::UnknownName)?;
            members.iter().for_each(|entry| self.set(entry, is_allowed));
        } else if let Some(entry) = catalog::find(name) {
            self.set(entry, is_allowed);
        } else if let Err(fault) = self.allow_first_argument(name, is_allowed)
            && !(fault == Fault::UnknownName && is_foreign(name))
        {
            return Err(fault);
        }
        // A rule overrides the earlier ones about the same command, its subcommands and its arguments.
        if !name.contains(&b'|') {
            (self.command_rules)
                .retain(|old, _| !matches!(old.strip_prefix(name), Some([b'|', ..])));
        }
        self.command_rules.shift_remove(name);
        self.command_rules.insert(one_word(name)?, is_allowed);
        Ok(())
    }

    fn set(&mut self, entry: &Entry, is_allowed: bool) {
        for Entry { number, .. } in std::iter::once(entry).chain(&entry.subcommands) {
            self.commands[*number] = is_allowed;
            self.first_arguments.swap_remove(number);
        }
    }

    /// `+select|0`. There is no such rule with a minus.
    fn allow_first_argument(&mut self, name: &[u8], is_allowed: bool) -> Result<(), Fault> {
        let bar = (memchr::memrchr(b'|', name).filter(|_| is_allowed)).ok_or(Fault::UnknownName)?;
        let entry = catalog::find(&name[..bar]).ok_or(Fault::UnknownName)?;
        match &name[bar + 1..] {
            _ if entry.command.words > 1 => Err(Fault::ArgumentOfSubcommand),
            [] => Err(Fault::Syntax),
            _ if !entry.subcommands.is_empty() => Err(Fault::UnknownName),
            argument => {
                let arguments = self.first_arguments.entry(entry.number);
                arguments.or_default().insert(argument.into());
                Ok(())
            }
        }
    }

    /// Number 0 is that of the internal commands, which no rule names.
    pub(super) fn allows_everything(&self) -> bool {
        self.keys.is_none() && self.channels.is_none() && !self.commands[1..].contains(&false)
    }

    #[inline]
    pub(super) fn allows_command(&self, entry: &Entry, args: Args) -> bool {
        self.commands[entry.number]
            || (self.first_arguments.get(&entry.number).zip(args.get(0))).is_some_and(
                |(allowed, first)| allowed.iter().any(|word| word.eq_ignore_ascii_case(first)),
            )
    }

    /// The index of the first key that the command may not use as it would.
    #[inline]
    pub(super) fn first_denied_key(&self, entry: &Entry, args: Args) -> Option<usize> {
        const WRITES: KeyFlags = KeyFlags::UPDATE
            .union(KeyFlags::INSERT)
            .union(KeyFlags::DELETE);
        let (patterns, mut denied) = (self.keys.as_ref()?, None);
        // A command whose keys cannot be found is refused by its handler.
        entry.command.find_keys(args, |index, flags| {
            let mut needed = Rights::empty();
            needed.set(Rights::READ, flags.contains(KeyFlags::ACCESS));
            needed.set(Rights::WRITE, flags.intersects(WRITES));
            let key = args.get(index).unwrap_or_default();
            let covers = |(pattern, rights): (&Text, &Rights)| {
                rights.contains(needed) && glob_matches(pattern, key)
            };
            if denied.is_none()
                && !flags.contains(KeyFlags::NOT_KEY)
                && !patterns.iter().any(covers)
            {
                denied = Some(index);
            }
        });
        denied
    }

    pub(super) fn reads_key(&self, key: &[u8]) -> bool {
        self.keys.as_ref().is_none_or(|patterns| {
            (patterns.iter())
                .any(|(it, rights)| rights.contains(Rights::READ) && glob_matches(it, key))
        })
    }

    /// Whether it may read every key that begins so, and if asked, write it too.
    pub(super) fn covers_prefix(&self, prefix: &[u8], writes: bool) -> bool {
        let is_open_ended = |pattern: &[u8]| {
            let escapes = pattern.iter().rev().skip(1).take_while(|it| **it == b'\\');
            let last = |byte| pattern.iter().rposition(|it| *it == byte);
            pattern.ends_with(b"*") && escapes.count() % 2 == 0 && last(b'[') <= last(b']')
        };
        let has = |right| {
            self.keys.as_ref().is_none_or(|patterns| {
                patterns.iter().any(|(pattern, rights)| {
                    rights.contains(right)
                        && is_open_ended(pattern)
                        && (**pattern == *b"*" || glob_matches(pattern, prefix))
                })
            })
        };
        has(Rights::READ) && (!writes || has(Rights::WRITE))
    }

    pub(super) fn reads_every_key(&self) -> bool {
        self.keys.as_ref().is_none_or(|patterns| {
            (patterns.get(&b"*"[..])).is_some_and(|rights| rights.contains(Rights::READ))
        })
    }

    /// A pattern that a client subscribes to must be one of the selector's, letter for letter.
    pub(super) fn allows_channel(&self, topic: Topic, name: &[u8]) -> bool {
        self.channels.as_ref().is_none_or(|patterns| match topic {
            Topic::Pattern => patterns.contains(name),
            _ => patterns.iter().any(|pattern| glob_matches(pattern, name)),
        })
    }

    pub(crate) fn command_rules(&self) -> Vec<Vec<u8>> {
        let rule = |name: &[u8], is_allowed| [if is_allowed { b"+" } else { b"-" }, name].concat();
        let changes = self.command_rules.iter();
        std::iter::once(rule(b"@all", self.starts_with_all))
            .chain(changes.map(|(name, is_allowed)| rule(name, *is_allowed)))
            .collect()
    }

    pub(crate) fn key_rules(&self) -> Vec<Vec<u8>> {
        let rule = |(pattern, rights): (&Text, &Rights)| {
            let prefix = match *rights {
                Rights::READ => "%R~",
                Rights::WRITE => "%W~",
                _ => "~",
            };
            [prefix.as_bytes(), pattern].concat()
        };
        (self.keys.as_ref()).map_or(vec![b"~*".into()], |keys| keys.iter().map(rule).collect())
    }

    pub(crate) fn channel_rules(&self) -> Vec<Vec<u8>> {
        let rule = |pattern: &Text| [b"&", &**pattern].concat();
        (self.channels.as_ref()).map_or(vec![b"&*".into()], |all| all.iter().map(rule).collect())
    }

    /// The rules that make a new selector into this one, whatever `acl-pubsub-default` is.
    pub(super) fn rules(&self) -> Vec<Vec<u8>> {
        let reset = Vec::from_iter(self.channels.is_some().then(|| b"resetchannels".into()));
        [
            self.key_rules(),
            reset,
            self.channel_rules(),
            self.command_rules(),
        ]
        .concat()
    }
}
