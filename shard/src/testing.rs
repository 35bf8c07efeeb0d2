//! Some shards to send commands to, to save, and to compare.

use std::collections::BTreeMap;

use fastrand::Rng;
use tessera_protocol::{Frame, Reply};

use crate::rdb::codec::write_body;
use crate::rdb::payload::dump_value;
use crate::rdb::write::Writer;
use crate::snapshot::{Collator, MemoryGauge};
use crate::table::Entry;
use crate::tables::Tables;
use crate::types::frozen::Freeze;
use crate::types::hash::{FieldText, Hash};
use crate::types::set::Set;
use crate::types::time_series::Series;
use crate::{
    Caller, Context, Cursor, Db, EncodedKeys, Format, KeyLoader, Millis, Outline, OwnedArgs,
    RdbError, Record, Settings, Shard, Source, families,
};

const START: Millis = 1000;
/// No value is divided into steps of this size.
const WHOLE: usize = 1 << 26;

/// Each key's deadline and value, by database and name.
pub(crate) type Data = BTreeMap<(u16, Vec<u8>), (Option<Millis>, Vec<Vec<u8>>)>;

pub(crate) struct Keyspace {
    #[expect(clippy::vec_box, reason = "a view of the keyspace takes boxed shards")]
    pub(crate) shards: Vec<Box<Shard>>,
    pub(crate) context: Context,
    pub(crate) gauge: MemoryGauge,
    pub(crate) database: u16,
    /// The snapshot under way: its file so far, and which shards are not done.
    file: Vec<u8>,
    collator: Collator,
    unfinished: Vec<bool>,
    pub(crate) pieces: usize,
    pub(crate) largest_chunk: usize,
}

/// `$` stands for a random text, `&` for a long one, `#` for a digit and `@` for a stream id.
fn fill(word: &str, rng: &mut Rng) -> Vec<u8> {
    match (word, rng.u8(..60)) {
        ("@", _) => format!("{}-{}", START + rng.i64(0..3), rng.u8(..30)).into(),
        ("$", 0) | ("&", _) => {
            let highest = rng.choice([1, 255]).unwrap();
            (0..rng.usize(..3000)).map(|_| rng.u8(..=highest)).collect()
        }
        ("$", ..16) => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        ("$", _) => (0..rng.usize(..20)).map(|_| rng.u8(..)).collect(),
        _ => (word.bytes())
            .map(|byte| {
                if byte == b'#' {
                    rng.u8(b'1'..=b'9')
                } else {
                    byte
                }
            })
            .collect(),
    }
}

impl Keyspace {
    pub(crate) fn new(shards: usize, settings: &Settings) -> Self {
        let shard = |number| Shard::new(number, shards, settings.clone(), number as u64);
        Self {
            shards: (0..shards).map(shard).collect(),
            context: Context {
                now: START,
                ..Context::default()
            },
            gauge: MemoryGauge::default(),
            database: 0,
            file: Vec::new(),
            collator: Collator::default(),
            unfinished: vec![false; shards],
            pieces: 0,
            largest_chunk: 0,
        }
    }

    pub(crate) fn call(&mut self, name: &[u8], args: OwnedArgs) -> Frame {
        let mut commands = families().flat_map(|(_, commands)| commands);
        let command = commands.find(|command| command.name.as_bytes() == name);
        let (command, mut reply) = (command.expect("it is a command"), Reply::default());
        let caller = Caller {
            database: self.database,
            ..Caller::default()
        };
        let mut db = Db::new(&mut self.shards, &mut self.context);
        db.call(command, command.handler, caller, args.args(), &mut reply);
        for (shard, is_unfinished) in self.shards.iter_mut().zip(&mut self.unfinished) {
            let (chunk, arrivals) = shard.take_captured();
            chunk
                .into_iter()
                .for_each(|chunk| self.collator.push(chunk));
            *is_unfinished |= !arrivals.is_empty();
        }
        Frame::parse(&reply.bytes).unwrap().0
    }

    pub(crate) fn run(&mut self, line: &str, rng: &mut Rng) -> Frame {
        let mut words = line.split(' ').map(|word| fill(word, rng));
        self.call(&words.next().unwrap(), words.collect())
    }

    pub(crate) fn begin(&mut self, step: usize) {
        let (mut outline, gauge) = (Outline::default(), self.gauge.clone());
        let freeze = Freeze { gauge, step };
        for shard in &mut self.shards {
            outline.merge(&shard.begin_snapshot_with(
                self.context.now,
                shard.settings.rdb_dialect,
                freeze.clone(),
            ));
        }
        self.file = outline.header(&[], &[]);
        self.unfinished.fill(true);
    }

    /// Has one shard take a step, and tells whether the snapshot goes on.
    pub(crate) fn step(&mut self, rng: &mut Rng) -> bool {
        let number = rng.usize(..self.shards.len());
        if self.unfinished[number] {
            let (shard, wanted) = (&mut self.shards[number], self.collator.open_key());
            let emit = |chunk| self.collator.push(chunk);
            self.unfinished[number] = !shard.continue_snapshot(&mut self.context, wanted, emit);
        }
        while let Some(chunk) = self.collator.pop() {
            self.pieces += usize::from(chunk.leaves_open().is_some());
            self.largest_chunk = self.largest_chunk.max(chunk.bytes.len());
            self.file.extend(chunk.bytes);
        }
        self.unfinished.contains(&true)
    }

    /// Takes the remaining steps. Nothing of the snapshot may be left in memory.
    pub(crate) fn finish(&mut self) -> Vec<u8> {
        let mut rng = Rng::with_seed(0);
        while self.step(&mut rng) {}
        self.collator = Collator::default();
        self.context.garbage.clear();
        assert_eq!(self.gauge.bytes(), 0);
        for shard in &self.shards {
            assert!(shard.snapshot.is_none());
            assert!((shard.tables.iter()).all(|(_, table)| table.capture_id().is_none()));
        }
        [&self.file[..], &Outline::END].concat()
    }

    /// What loading gives for a snapshot that nothing disturbs and that divides no value.
    pub(crate) fn saved_whole(&mut self) -> Data {
        self.begin(WHOLE);
        load(&self.finish())
    }

    pub(crate) fn data(&self) -> Data {
        (self.shards.iter().flat_map(|shard| data_of(&shard.tables))).collect()
    }
}

pub(crate) fn data_of(tables: &Tables) -> Data {
    let keys = tables.iter().flat_map(|(database, table)| {
        table.entries().map(move |entry| {
            let name = (database, entry.key().to_vec());
            (name, (entry.deadline(), contents(entry)))
        })
    });
    keys.collect()
}

/// A value in a form that does not depend on its layout.
pub(crate) fn contents(entry: Entry) -> Vec<Vec<u8>> {
    let mut parts: Vec<_> = if let Ok(set) = entry.typed::<Set>() {
        set.iter().map(|member| member.to_vec()).collect()
    } else if let Ok(hash) = entry.typed::<Hash>() {
        let describe =
            |field: FieldText| format!("{:?}", (&*field.key, &*field.value, field.deadline));
        hash.iter().map(|field| describe(field).into()).collect()
    } else if Series::of(entry).is_some() {
        // DUMP would leave out its rules.
        let mut out = Writer(Vec::new(), true);
        write_body(entry, &Settings::default(), &mut out);
        vec![out.0]
    } else {
        let settings = Settings {
            rdbcompression: false,
            ..Settings::default()
        };
        vec![dump_value(entry, &settings)]
    };
    parts.sort();
    parts
}

struct Counting<'a>(&'a [u8], usize);

impl Source for Counting<'_> {
    fn take(&mut self, len: usize) -> Result<&[u8], RdbError> {
        self.1 += len;
        self.0.take(len)
    }
}

impl Cursor for Counting<'_> {
    fn position(&self) -> usize {
        self.1
    }
}

pub(crate) fn load(file: &[u8]) -> Data {
    load_keyspace(file, 1).data()
}

pub(crate) fn load_keyspace(file: &[u8], shards: usize) -> Keyspace {
    let (header, mut rest) = file.split_at(Format::HEADER_LEN);
    let format = Format::of_header(header).unwrap();
    let mut by_shard: Vec<_> = (0..shards).map(|_| EncodedKeys::default()).collect();
    let mut database = 0;
    while !rest.is_empty() {
        let mut source = Counting(rest, 0);
        match format.record(&mut source).unwrap() {
            Record::Key(key) => {
                let (bytes, mut scratch) = (&rest[..source.1], Vec::new());
                let key = key.open(bytes, &mut scratch).unwrap();
                by_shard[key.shard(shards)].push(&key, database, 0);
            }
            Record::Select(number) => database = number as u16,
            Record::End => assert!(source.0.is_empty()),
            _ => {}
        }
        rest = source.0;
    }
    let mut keyspace = Keyspace::new(shards, &Settings::default());
    for (shard, keys) in keyspace.shards.iter_mut().zip(by_shard) {
        let mut loader = KeyLoader::new(shard, format, START, false);
        loader.insert_all(&keys, &mut |_| false).unwrap();
    }
    keyspace
}
