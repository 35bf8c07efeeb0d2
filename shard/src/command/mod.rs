//! What a command declares about itself. Routing, COMMAND and the docs all derive from this.

mod args;
mod error;
mod gather;
mod group;
pub(crate) mod growth;
mod keys;
mod partners;
mod rules;

pub use args::{Args, OwnedArgs};
pub use error::CommandError;
pub use gather::{Gather, Merger, Partial, gather};
pub(crate) use group::{Family, type_groups};
pub use group::{FamilyId, Group, acl_categories};
pub use keys::{Begin, Find, KeyFlags, KeySpec};
pub use partners::{PartnerFinder, PartnerNote, PartnerUse};
pub use rules::Rules;
use tessera_protocol::Reply;

use crate::{Db, Detail, ShardSet};

pub type CommandResult<T = ()> = Result<T, CommandError>;

/// Runs a command against the keyspace. The arity has been checked.
pub type Handler = fn(&mut Db, Args, &mut Reply) -> CommandResult;

/// Finds keys where specifications cannot, or refines their flags. It reports each key's index in
/// the arguments, and returns `None` if they are malformed.
pub type KeyFinder = fn(Args, &mut dyn FnMut(usize, KeyFlags)) -> Option<()>;

bitflags::bitflags! {
    /// Redis's command flags. COMMAND INFO lists them in this order.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        const WRITE = 1 << 0;
        const READONLY = 1 << 1;
        const DENYOOM = 1 << 2;
        const MODULE = 1 << 3;
        const ADMIN = 1 << 4;
        const PUBSUB = 1 << 5;
        const NOSCRIPT = 1 << 6;
        const BLOCKING = 1 << 7;
        const LOADING = 1 << 8;
        const STALE = 1 << 9;
        const SKIP_MONITOR = 1 << 10;
        const SKIP_SLOWLOG = 1 << 11;
        const ASKING = 1 << 18;
        const FAST = 1 << 12;
        const NO_AUTH = 1 << 13;
        const NO_MANDATORY_KEYS = 1 << 14;
        const NO_ASYNC_LOADING = 1 << 15;
        const NO_MULTI = 1 << 16;
        const ALLOW_BUSY = 1 << 17;
    }
}

/// Which shards a command needs.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Those of its keys, together.
    Keys,
    /// Those of its keys, or all if it may need their partners. `Command::partners` makes it.
    Partners,
    /// Those of its keys, but it may run once for each key (with that key's arguments) on the key's
    /// own shard, because no such piece can fail or depends on another key.
    EachKey(Merge),
    /// Those that the function names, of so many, together.
    Named(fn(Args, usize) -> ShardSet),
    /// All, together.
    All,
    /// All if the test holds, and otherwise those of its keys.
    AllIf(fn(Args) -> bool),
    /// All, each by itself. `Reach::gather` makes it.
    Gather(Merger),
}

/// How the replies to a command's pieces become its reply.
#[derive(Clone, Copy)]
pub enum Merge {
    /// Each is an element, which this function reads in place of the handler. All arguments are keys.
    Array(fn(&mut Db, &[u8], &mut Reply)),
    /// Each is an integer.
    Sum,
    /// Each is OK.
    Ok,
}

/// A command's entry in the command table.
#[derive(Clone, Copy)]
pub struct Command<H = Handler> {
    /// In lower case. A subcommand's is `container|subcommand`.
    pub name: &'static str,
    /// The number of words in a request, with the name; a negative number is a minimum.
    pub arity: i32,
    pub handler: H,
    pub flags: Flags,
    pub rules: Rules,
    pub keys: &'static [KeySpec],
    pub key_finder: Option<KeyFinder>,
    pub reach: Reach,
    /// For a command that may use, or make, the other ends of compaction rules.
    pub partners: Option<PartnerFinder>,
    /// For a command that blocks only with some arguments.
    pub blocks_if: Option<fn(Args) -> bool>,
    /// For a write that can store far more than its request holds: about how much more.
    pub grows_by: Option<fn(Args) -> usize>,
    /// For a report on all shards: what it needs of their readings. Outside a transaction or a script,
    /// those are taken first, and it then holds no shard but its connection's.
    pub survey: Option<fn(Args) -> Detail>,
    /// ACL categories beyond those that its flags and group imply, without the `@`.
    pub categories: &'static [&'static str],
    pub tips: &'static [&'static str],
    /// The arguments, in the notation of Redis's manual.
    pub syntax: &'static str,
    pub summary: &'static str,
    /// How many words its name is: 1, or 2 for a subcommand.
    pub words: usize,
}

impl Command {
    /// A command that works on the keyspace alone.
    pub(crate) const fn data(name: &'static str, arity: i32, handler: Handler) -> Self {
        Self::new(name, arity, handler)
    }
}

impl<H: Copy> Command<H> {
    pub const fn new(name: &'static str, arity: i32, handler: H) -> Self {
        let (mut words, mut at) = (1, 0);
        while at < name.len() {
            words += (name.as_bytes()[at] == b'|') as usize;
            at += 1;
        }
        Self {
            name,
            arity,
            handler,
            flags: Flags::empty(),
            rules: Rules::empty(),
            keys: &[],
            key_finder: None,
            reach: Reach::Keys,
            partners: None,
            blocks_if: None,
            grows_by: None,
            survey: None,
            categories: &[],
            tips: &[],
            syntax: "",
            summary: "",
            words,
        }
    }

    pub const fn flags(mut self, flags: &[Flags]) -> Self {
        let mut at = 0;
        while at < flags.len() {
            self.flags = self.flags.union(flags[at]);
            at += 1;
        }
        self
    }

    pub const fn rule(mut self, rule: Rules) -> Self {
        self.rules = self.rules.union(rule);
        self
    }

    pub const fn keys(self, keys: &'static [KeySpec]) -> Self {
        Self { keys, ..self }
    }

    pub const fn key_finder(self, finder: KeyFinder) -> Self {
        let key_finder = Some(finder);
        Self { key_finder, ..self }
    }

    pub const fn reach(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }

    pub const fn partners(mut self, finder: PartnerFinder) -> Self {
        self.partners = Some(finder);
        if let Reach::Keys = self.reach {
            self.reach = Reach::Partners;
        }
        self
    }

    pub const fn blocks_if(self, test: fn(Args) -> bool) -> Self {
        let blocks_if = Some(test);
        Self { blocks_if, ..self }
    }

    pub const fn grows_by(self, bytes: fn(Args) -> usize) -> Self {
        let grows_by = Some(bytes);
        Self { grows_by, ..self }
    }

    pub const fn surveys(mut self, detail: fn(Args) -> Detail) -> Self {
        (self.survey, self.reach) = (Some(detail), Reach::All);
        self
    }

    /// For a report that needs only that every earlier command has been counted and logged.
    pub const fn follows_all(self) -> Self {
        self.surveys(|_| Detail::empty())
    }

    pub const fn categories(self, categories: &'static [&'static str]) -> Self {
        Self { categories, ..self }
    }

    pub const fn tips(self, tips: &'static [&'static str]) -> Self {
        Self { tips, ..self }
    }

    pub const fn doc(mut self, syntax: &'static str, summary: &'static str) -> Self {
        (self.syntax, self.summary) = (syntax, summary);
        self
    }

    /// The same entry with another kind of handler.
    pub fn with_handler<G>(&self, handler: G) -> Command<G> {
        Command {
            name: self.name,
            arity: self.arity,
            handler,
            flags: self.flags,
            rules: self.rules,
            keys: self.keys,
            key_finder: self.key_finder,
            reach: self.reach,
            partners: self.partners,
            blocks_if: self.blocks_if,
            grows_by: self.grows_by,
            survey: self.survey,
            categories: self.categories,
            tips: self.tips,
            syntax: self.syntax,
            summary: self.summary,
            words: self.words,
        }
    }

    /// Whether a request of this many words, with the name, fits the arity.
    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        match usize::try_from(self.arity) {
            Ok(exact) => words == exact,
            Err(_) => words >= self.arity.unsigned_abs() as usize,
        }
    }

    #[inline]
    pub fn may_block(&self, args: Args) -> bool {
        self.flags.contains(Flags::BLOCKING) && self.blocks_if.is_none_or(|test| test(args))
    }

    /// Reports the index in `args` of each key. `None` means that the arguments are malformed.
    #[inline]
    pub fn find_keys(&self, args: Args, mut found: impl FnMut(usize, KeyFlags)) -> Option<()> {
        if let Some(finder) = self.key_finder {
            return finder(args, &mut found);
        }
        for spec in self.keys {
            match (spec.begin, spec.find) {
                // The usual kind takes few instructions this way.
                (Begin::Index(position), Find::Range { last: 0, .. }) => {
                    let index = Some(position - self.words).filter(|index| *index < args.len());
                    found(index?, spec.flags);
                }
                _ => (spec.indices(args, self.words)?).for_each(|index| found(index, spec.flags)),
            }
        }
        Some(())
    }
}
