//! Some shards to send commands to, and their data in a form that compares across servers.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tessera_protocol::{Frame, Protocol, Reply};
use tessera_shard::{
    Caller, Command, Context, Db, Expiring, Millis, Outcome, OwnedArgs, Settings, Shard, families,
};

pub type Request = Vec<Vec<u8>>;

pub const START: Millis = 1_700_000_000_000;

/// Fields of XINFO that tell of a server's own layout, clock or traffic.
const LOCAL_FIELDS: &[&str] = &["radix-tree-", "seen-time", "active-time", "pids-", "iids-"];

static COMMANDS: LazyLock<BTreeMap<&[u8], &Command>> = LazyLock::new(|| {
    let commands = families().flat_map(|(_, commands)| commands);
    commands
        .map(|command| (command.name.as_bytes(), command))
        .collect()
});

pub struct Node {
    pub shards: Vec<Box<Shard>>,
    pub context: Context,
    pub caller: Caller,
}

pub fn words(text: &str) -> Request {
    text.split(' ').map(Vec::from).collect()
}

pub fn show(request: &[Vec<u8>]) -> String {
    request.join(&b' ').escape_ascii().to_string()
}

/// `None` if the request is not one for a shard, or has the wrong number of words.
pub fn command_for(request: &[Vec<u8>]) -> Option<&'static Command> {
    let named = |len| COMMANDS.get(&request.get(..len)?.join(&b'|').to_ascii_lowercase()[..]);
    let command = *named(1).or_else(|| named(2))?;
    command.accepts(request.len()).then_some(command)
}

fn items(frame: Frame) -> Vec<Frame> {
    match frame {
        Frame::Array(items) => items,
        other => panic!("{other:?} is not an array"),
    }
}

pub fn texts(frame: Frame) -> Request {
    let text = |item| match item {
        Frame::Bulk(text) => text,
        other => panic!("{other:?} is not a string"),
    };
    items(frame).into_iter().map(text).collect()
}

fn without_local_fields(frame: Frame) -> Frame {
    let Frame::Array(all) = frame else {
        return frame;
    };
    let (mut all, mut kept) = (all.into_iter(), Vec::new());
    while let Some(item) = all.next() {
        match &item {
            Frame::Bulk(name) if LOCAL_FIELDS.iter().any(|f| name.starts_with(f.as_bytes())) => {
                all.next();
            }
            _ => kept.push(without_local_fields(item)),
        }
    }
    Frame::Array(kept)
}

impl Node {
    pub fn new(total: usize, settings: &Settings, seed: u64, expiring: Expiring) -> Self {
        let shard = |number| Shard::new(number, total, settings.clone(), seed + number as u64);
        let mut context = Context::default();
        (context.now, context.expiring, context.effects.is_on) = (START, expiring, true);
        Self {
            shards: (0..total).map(shard).collect(),
            context,
            caller: Caller::default(),
        }
    }

    pub fn db(&mut self) -> Db<'_> {
        Db::new(&mut self.shards, &mut self.context)
    }

    pub fn changes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.changes).sum()
    }

    /// `None` if the request is not one for a shard.
    pub fn call(&mut self, request: &[Vec<u8>]) -> Option<(Outcome, Vec<u8>)> {
        let command = command_for(request)?;
        let args: OwnedArgs = request.get(command.words..)?.iter().collect();
        let (caller, mut reply) = (self.caller, Reply::new(Protocol::Resp2));
        let mut db = self.db();
        let outcome = db.call(command, command.handler, caller, args.args(), &mut reply);
        db.serve_waiters();
        Some((outcome, reply.bytes))
    }

    pub fn ask(&mut self, request: &[Vec<u8>]) -> Frame {
        let (_, reply) = self.call(request).expect("the command is known");
        Frame::parse(&reply).unwrap().0
    }

    /// Sends a command whose second word, or whose word `KEY`, is the key.
    pub fn ask_of(&mut self, text: &str, key: &[u8]) -> Frame {
        let mut request = words(text);
        match request.iter().position(|word| word == b"KEY") {
            Some(at) => request[at] = key.to_vec(),
            None => request.insert(1, key.to_vec()),
        }
        self.ask(&request)
    }

    /// Each with its database.
    pub fn take_effects(&mut self) -> Vec<(u16, Request)> {
        let (effects, mut start) = (&mut self.context.effects, 0);
        let bytes = std::mem::take(&mut effects.bytes);
        let parse = |record: tessera_shard::Effect| {
            let (frame, len) = Frame::parse(&bytes[start..]).unwrap();
            start += len;
            assert_eq!((record.end, record.unit), (start, effects.unit));
            (record.database, texts(frame))
        };
        let excluded: Vec<_> = effects
            .records
            .iter()
            .map(|record| record.excluded)
            .collect();
        // Messages are no part of the data.
        (effects.records.drain(..).map(parse).zip(excluded))
            .filter_map(|(effect, excluded)| excluded.is_empty().then_some(effect))
            .collect()
    }

    /// Every key's deadline and content, expired or not, by database and name.
    pub fn data(&mut self) -> BTreeMap<(u16, Vec<u8>), Vec<Frame>> {
        let expiring = std::mem::replace(&mut self.context.expiring, Expiring::Never);
        let (caller, mut data) = (self.caller, BTreeMap::new());
        for database in 0..16 {
            self.caller.database = database;
            for key in texts(self.ask(&words("KEYS *"))) {
                let mut content = self.content(&key);
                content.push(self.ask_of("PEXPIRETIME", &key));
                data.insert((database, key), content);
            }
        }
        (self.caller, self.context.expiring) = (caller, expiring);
        data
    }

    fn content(&mut self, key: &[u8]) -> Vec<Frame> {
        let Frame::Status(kind) = self.ask_of("TYPE", key) else {
            panic!("TYPE gives a status");
        };
        let mut content = match &kind[..] {
            b"list" => vec![self.ask_of("LRANGE 0 -1", key)],
            b"zset" => vec![self.ask_of("ZRANGE 0 -1 WITHSCORES", key)],
            b"set" => items(self.ask_of("SMEMBERS", key)),
            b"hash" => self.fields(key),
            b"stream" => vec![without_local_fields(
                self.ask_of("XINFO STREAM KEY FULL COUNT 0", key),
            )],
            // A filter that does not scale keeps an expansion which it never uses.
            b"MBbloom--" => ["BF.INFO", "BF.DEBUG", "BF.SCANDUMP 1"]
                .map(|text| self.ask_of(text, key))
                .into(),
            // DUMP leaves out its rules and their open buckets.
            b"TSDB-TYPE" => {
                let fields = items(self.ask_of("TS.INFO", key));
                let but_memory = [&fields[..2], &fields[4..]].concat();
                let others = ["DUMP", "TS.GET LATEST"].map(|text| self.ask_of(text, key));
                [&[Frame::Array(but_memory)][..], &others].concat()
            }
            _ => vec![self.ask_of("DUMP", key)],
        };
        content.sort();
        content.push(Frame::Status(kind));
        content
    }

    fn fields(&mut self, key: &[u8]) -> Vec<Frame> {
        let (names, values) = (self.ask_of("HKEYS", key), self.ask_of("HVALS", key));
        let names = texts(names);
        let mut request = words(&format!("HPEXPIRETIME FIELDS {}", names.len()));
        request.insert(1, key.to_vec());
        request.extend(names.clone());
        let rest = items(values).into_iter().zip(items(self.ask(&request)));
        let field = |(name, (value, due))| Frame::Array(vec![Frame::Bulk(name), value, due]);
        names.into_iter().zip(rest).map(field).collect()
    }
}
