//! Seeded random commands from the files in `grammars/`. docs/testing.md has the format.

pub mod compare;
mod damage;
mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{fmt, fs, mem};

use compare::Compare;
use fastrand::Rng;
use syntax::{Node, Piece, Pools, Template, Times};

/// The file whose pools every family sees, and whose templates join every stream.
const SHARED: &str = "shared";
const SHARED_PERCENT: u32 = 3;
const DAMAGED_PERCENT: u32 = 8;

/// What the commands are for, which decides the templates that are left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// Comparison with a real server, on a real clock.
    Oracle,
    Simulator,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub arguments: Vec<Vec<u8>>,
    pub compare: Compare,
}

/// In a form that redis-cli and transcripts read.
impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, argument) in self.arguments.iter().enumerate() {
            let text = argument.escape_ascii().to_string();
            let bare = !text.is_empty() && !text.contains([' ', '\\']);
            let (space, quote) = (
                if index == 0 { "" } else { " " },
                if bare { "" } else { "\"" },
            );
            write!(out, "{space}{quote}{text}{quote}")?;
        }
        Ok(())
    }
}

/// Every family's templates for one audience.
pub struct Grammars {
    audience: Audience,
    shared: Vec<Template>,
    families: BTreeMap<String, Vec<Template>>,
}

impl Grammars {
    /// Reads `grammars/`. Panics with the file and line of a mistake.
    pub fn load(audience: Audience) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("grammars");
        let read = |name: &str, pools: &mut Pools| {
            let path = folder.join(format!("{name}.txt"));
            let mut templates = syntax::parse(&fs::read_to_string(&path).unwrap(), pools)
                .unwrap_or_else(|problem| panic!("{}:{problem}", path.display()));
            templates.retain(|template| template.only_for.is_none_or(|only| only == audience));
            templates
        };
        let mut pools = Pools::new();
        let shared = read(SHARED, &mut pools);
        let families = (fs::read_dir(&folder).unwrap())
            .filter_map(|entry| {
                Some(
                    entry
                        .unwrap()
                        .file_name()
                        .to_str()?
                        .strip_suffix(".txt")?
                        .to_owned(),
                )
            })
            .filter(|name| name != SHARED)
            .map(|name| (name.clone(), read(&name, &mut pools.clone())))
            .filter(|(_, templates)| !templates.is_empty())
            .collect();
        Self {
            audience,
            shared,
            families,
        }
    }

    pub fn without(mut self, family: &str) -> Self {
        self.families.remove(family).expect("the family exists");
        self
    }

    /// The families' names, in order.
    pub fn families(&self) -> impl Iterator<Item = &str> {
        self.families.keys().map(String::as_str)
    }

    /// A stream of one family's commands with a few of the others', or for `None` of all alike.
    pub fn generator(&self, family: Option<&str>, seed: u64) -> Generator<'_> {
        Generator {
            grammars: self,
            focus: family.map(|name| self.family(name)),
            mix_percent: 4,
            rng: Rng::with_seed(seed),
        }
    }

    fn family(&self, name: &str) -> &[Template] {
        (self.families.get(name)).unwrap_or_else(|| panic!("there is no grammar {name}"))
    }
}

/// An endless stream. Each item is one template's commands, to be sent in order on one connection.
pub struct Generator<'a> {
    grammars: &'a Grammars,
    focus: Option<&'a [Template]>,
    /// The share of templates that come from any family.
    pub mix_percent: u32,
    rng: Rng,
}

impl Iterator for Generator<'_> {
    type Item = Vec<Command>;

    fn next(&mut self) -> Option<Vec<Command>> {
        loop {
            let commands = self.generate();
            let racy =
                self.grammars.audience == Audience::Oracle && commands.iter().any(expires_soon);
            if !racy && !commands.is_empty() {
                return Some(commands);
            }
        }
    }
}

impl Generator<'_> {
    fn generate(&mut self) -> Vec<Command> {
        let (grammars, rng) = (self.grammars, &mut self.rng);
        let templates = match self.focus {
            _ if rng.u32(..100) < SHARED_PERCENT => &grammars.shared,
            Some(focus) if rng.u32(..100) >= self.mix_percent => focus,
            _ => rng.choice(grammars.families.values()).expect("a grammar"),
        };
        let mut expansion = Expansion {
            grammars,
            rng,
            commands: vec![Command::default()],
            bound: HashMap::new(),
            counted: 0,
            intact: false,
        };
        expansion.template(templates);
        let Expansion {
            mut commands,
            intact,
            ..
        } = expansion;
        commands.retain(|command| !command.arguments.is_empty());
        if !intact && !commands.is_empty() && rng.u32(..100) < DAMAGED_PERCENT {
            // A sequence's last command stays whole, as it ends what the first began.
            let victim = rng.usize(..(commands.len() - 1).max(1));
            damage::damage(&mut commands[victim].arguments, rng);
        }
        commands
    }
}

/// One template on its way to becoming commands.
struct Expansion<'a> {
    grammars: &'a Grammars,
    rng: &'a mut Rng,
    /// The last one is being written.
    commands: Vec<Command>,
    /// What each `<pool:label>` stands for.
    bound: HashMap<&'a str, Vec<u8>>,
    /// The count that the last `#` wrote.
    counted: usize,
    intact: bool,
}

impl<'a> Expansion<'a> {
    fn template(&mut self, templates: &'a [Template]) {
        let template = weighted(self.rng, templates, |template| template.weight);
        self.intact |= template.intact;
        self.node(&template.body);
    }

    fn current(&mut self) -> &mut Command {
        self.commands.last_mut().expect("a command in progress")
    }

    fn node(&mut self, node: &'a Node) {
        match node {
            Node::Word(pieces) => {
                let word = pieces.iter().flat_map(|piece| self.piece(piece)).collect();
                self.current().arguments.push(word);
            }
            Node::Pool(pool) => self.node(pool),
            Node::Family(name) => {
                let outer = mem::take(&mut self.bound);
                self.template(self.grammars.family(name));
                self.bound = outer;
            }
            Node::Choice(options) => {
                let (_, nodes) = weighted(self.rng, options, |option| option.0);
                nodes.iter().for_each(|node| self.node(node));
            }
            Node::Repeat {
                item,
                times,
                counted,
            } => {
                let count = match times {
                    Times::Between(range) => self.rng.usize(range.clone()),
                    Times::AsCounted => self.counted,
                };
                if *counted {
                    self.counted = count;
                    self.current()
                        .arguments
                        .push(count.to_string().into_bytes());
                }
                (0..count).for_each(|_| self.node(item));
            }
            Node::Compare(compare) => self.current().compare = *compare,
            Node::NextCommand => self.commands.push(Command::default()),
        }
    }

    fn piece(&mut self, piece: &'a Piece) -> Vec<u8> {
        match piece {
            Piece::Literal(bytes) => bytes.clone(),
            Piece::Integer(range) => self.rng.i64(range.clone()).to_string().into_bytes(),
            Piece::Random(alphabet, length) => (0..self.rng.usize(length.clone()))
                .map(|_| self.rng.u8(alphabet.clone()))
                .collect(),
            Piece::Pool(pool) => {
                let start = self.current().arguments.len();
                self.node(pool);
                self.current().arguments.split_off(start).concat()
            }
            Piece::Bound(name, piece) => {
                if !self.bound.contains_key(name.as_str()) {
                    let value = self.piece(piece);
                    self.bound.insert(name, value);
                }
                self.bound[name.as_str()].clone()
            }
        }
    }
}

fn weighted<'a, T>(rng: &mut Rng, items: &'a [T], weight: impl Fn(&T) -> u32) -> &'a T {
    let mut ticket = rng.u32(..items.iter().map(&weight).sum::<u32>());
    for item in items {
        match ticket.checked_sub(weight(item)) {
            Some(rest) => ticket = rest,
            None => return item,
        }
    }
    unreachable!("the ticket is below the sum of the weights")
}

/// Whether the command may set a TTL that ends during a test, when two real servers would disagree.
fn expires_soon(command: &Command) -> bool {
    const HOUR_MS: i64 = 3_600_000;
    let arguments = &command.arguments;
    arguments.iter().enumerate().any(|(index, word)| {
        let (distance, unit_ms) = match (index, word.to_ascii_uppercase().as_slice()) {
            (0, b"EXPIRE" | b"HEXPIRE" | b"SETEX") => (2, 1000),
            (0, b"PEXPIRE" | b"HPEXPIRE" | b"PSETEX" | b"RESTORE") => (2, 1),
            (_, b"EX") => (1, 1000),
            (_, b"PX") => (1, 1),
            _ => return false,
        };
        (arguments.get(index + distance))
            .and_then(|ttl| tessera_protocol::parse_integer(ttl))
            .is_some_and(|ttl| (1..HOUR_MS / unit_ms).contains(&ttl))
    })
}
