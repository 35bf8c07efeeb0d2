//! A shard in this process. It is what knows the commands' keys, the encodings of values, and search.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use foldhash::HashMap;
use tessera_protocol::{Frame, Reply};
use tessera_shard::{
    Caller, Command, Context, Db, Definitions, Expiring, Group, OwnedArgs, Settings, Shard,
    families,
};

use crate::quoted;

/// The command that a request begins with. Redis records search commands with an underscore before them.
pub(crate) fn command(words: &[&[u8]]) -> Option<(Group, &'static Command)> {
    type Table = HashMap<&'static [u8], (Group, &'static Command)>;
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let all = families().flat_map(|(group, all)| all.iter().map(move |it| (group, it)));
        all.map(|entry| (entry.1.name.as_bytes(), entry)).collect()
    });
    let name = words.first()?;
    let name = name.strip_prefix(b"_").unwrap_or(name).to_ascii_lowercase();
    let subcommand =
        || TABLE.get(&[&name[..], b"|", &words.get(1)?.to_ascii_lowercase()].concat()[..]);
    let found = (TABLE.get(&name[..]).filter(|(_, it)| it.words == 1)).or_else(subcommand);
    found.copied().filter(|(_, it)| it.accepts(words.len()))
}

pub(crate) struct Scratch {
    shards: [Box<Shard>; 1],
    context: Context,
}

impl Default for Scratch {
    fn default() -> Self {
        let mut context = Context::default();
        (context.expiring, context.effects.is_on) = (Expiring::Never, true);
        Self {
            shards: [Shard::new(0, 1, Settings::default(), 0)],
            context,
        }
    }
}

impl Scratch {
    fn db(&mut self) -> Db<'_> {
        let context = &mut self.context;
        context.now = crate::now();
        context.garbage.clear();
        context.partner_notes.clear();
        context.effects.bytes = Vec::new();
        context.effects.records.clear();
        Db::new(&mut self.shards, context)
    }

    pub(crate) fn run(&mut self, words: &[&[u8]]) -> Result<Frame> {
        let (_, command) =
            command(words).ok_or_else(|| anyhow!("{} is unknown", quoted(words[0])))?;
        let (args, mut reply) = (
            OwnedArgs::from_iter(&words[command.words..]),
            Reply::default(),
        );
        (self.db()).call(
            command,
            command.handler,
            Caller::default(),
            args.args(),
            &mut reply,
        );
        match Frame::parse(&reply.bytes) {
            Ok((Frame::Error(text), _)) => bail!("{}", text.escape_ascii()),
            Ok((frame, _)) => Ok(frame),
            Err(_) => bail!("{} gives no reply", command.name),
        }
    }

    /// Runs a write whose first argument is a new key, and gives the requests that Tessera sends its
    /// replicas for it. As far as can be, those are requests that every server takes from any client.
    pub(crate) fn effects(&mut self, words: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        self.run(words)?;
        let (effects, mut start) = (&self.context.effects, 0);
        let requests = Vec::from_iter(effects.records.iter().map(|record| {
            effects.bytes[std::mem::replace(&mut start, record.end)..record.end].to_vec()
        }));
        self.run(&[b"DEL", words[1]]).map(|_| requests)
    }

    /// The one payload that Tessera gives for a value, whoever has dumped it.
    pub(crate) fn canonical(&mut self, payload: &[u8]) -> Result<Frame> {
        self.run(&[b"RESTORE", b"key", b"0", payload])?;
        let dumped = self.run(&[b"DUMP", b"key"]);
        self.run(&[b"DEL", b"key"]).and(dumped)
    }

    /// Takes a snapshot's record of indexes or dictionaries, and gives the warnings about it.
    pub(crate) fn load_definitions(&mut self, record: &[u8]) -> Result<Vec<String>> {
        (self.db().load_indexes(record)).map_err(|_| anyhow!("the search indexes are damaged"))
    }

    pub(crate) fn definitions(&mut self) -> Definitions {
        self.db().definitions()
    }

    pub(crate) fn has_dictionaries(&mut self) -> bool {
        self.db().has_dictionaries()
    }
}
