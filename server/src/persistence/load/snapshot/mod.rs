//! Loads an RDB file. This thread finds its records, and a thread for each shard decodes and
//! inserts that shard's keys.

mod crew;
mod input;

use std::io::BufRead;
use std::ops::Range;

use crew::Crew;
pub(super) use input::leading_fields;
use input::{Input, Visitor};
use tessera_shard::{
    Context, Db, EncodedKey, KeyLoader, KeyRecord, RdbError, Record, decode_string,
};

use super::error::quoted;
use super::{Dataset, LoadError, Options, Progress};
use crate::command::replay;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Load,
    Check,
}

/// Reads exactly one snapshot from the source, and never waits for a byte beyond it.
pub(crate) fn rdb(
    source: &mut impl BufRead,
    options: Options,
    progress: &Progress,
) -> Result<Dataset, LoadError> {
    read(source, options, progress, Aim::Load)
}

/// Reads as `rdb` does, but keeps no key. It refuses the same snapshots, except that a key that comes
/// twice passes, and that of a long value only the outline and the checksum are checked.
pub(crate) fn check(
    source: &mut impl BufRead,
    options: Options,
    progress: &Progress,
) -> Result<Dataset, LoadError> {
    read(source, options, progress, Aim::Check)
}

fn read(
    source: &mut impl BufRead,
    options: Options,
    progress: &Progress,
    aim: Aim,
) -> Result<Dataset, LoadError> {
    let mut input = Input::new(source, options, progress);
    let format = input.header()?;
    let mut dataset = Dataset::empty(options.settings, options.shards);
    let mut loaders: Vec<_> = (dataset.shards.iter_mut())
        .map(|shard| KeyLoader::new(shard, format, options.now, options.drop_expired))
        .collect();
    let mut indexes = Vec::new();
    crew::with(&mut loaders, aim, |crew| {
        let mut contents = Contents {
            options,
            aim,
            crew,
            database: 0,
            libraries: &mut dataset.libraries,
            indexes: &mut indexes,
            aux: &mut dataset.aux,
            keys_with_metadata: 0,
            scratch: Vec::new(),
        };
        input.records(format, &mut contents)?;
        input.trailer(format)?;
        if let (count @ 1.., Aim::Load) = (contents.keys_with_metadata, aim) {
            tracing::warn!(
                "Dropped the optional metadata that modules had attached to {count} keys"
            );
        }
        Ok(())
    })?;
    if let count @ 1.. = loaders.iter().map(|loader| loader.empty).sum::<u64>() {
        tracing::warn!("Dropped {count} keys that hold collections without elements");
    }
    dataset.keys_loaded = loaders.iter().map(|loader| loader.loaded).sum();
    dataset.keys_expired = loaders.iter().map(|loader| loader.expired).sum();
    drop(loaders);
    for (offset, record) in indexes {
        let warnings = (Db::new(&mut dataset.shards, &mut Context::default())
            .load_indexes(&record))
        .map_err(|_| LoadError::at(offset, "the search indexes are damaged"))?;
        for warning in warnings.iter().filter(|_| aim == Aim::Load) {
            tracing::warn!("{warning}");
        }
    }
    Ok(dataset)
}

/// What the records so far have said, apart from keys.
struct Contents<'a> {
    options: Options<'a>,
    aim: Aim,
    crew: &'a mut Crew,
    database: u16,
    libraries: &'a mut Vec<Vec<u8>>,
    /// Their records, with their offsets.
    indexes: &'a mut Vec<(u64, Vec<u8>)>,
    aux: &'a mut Vec<(Vec<u8>, Vec<u8>)>,
    keys_with_metadata: u64,
    scratch: Vec<u8>,
}

#[inline(always)]
fn open<'a>(
    key: &'a KeyRecord,
    bytes: &'a [u8],
    offset: u64,
    scratch: &'a mut Vec<u8>,
) -> Result<EncodedKey<'a>, LoadError> {
    (key.open(bytes, scratch)).map_err(|_| LoadError::at(offset, "a key's name is damaged"))
}

impl Visitor for Contents<'_> {
    #[inline(always)]
    fn record(&mut self, record: Record, bytes: &[u8], offset: u64) -> Result<(), LoadError> {
        let Record::Key(key) = record else {
            return self.note(record, bytes, offset);
        };
        self.keys_with_metadata += u64::from(key.has_metadata);
        let key = open(&key, bytes, offset, &mut self.scratch)?;
        if self.aim == Aim::Check && key.is_plain_string() {
            return Ok(());
        }
        self.crew.add(&key, self.database, offset)
    }

    fn long_key(&mut self, key: &KeyRecord, bytes: &[u8], offset: u64) -> Result<(), LoadError> {
        self.keys_with_metadata += u64::from(key.has_metadata);
        let key = open(key, bytes, offset, &mut self.scratch)?;
        match self.aim {
            Aim::Load => self.crew.add_long(&key, self.database, offset),
            // Decoding it would take its memory.
            Aim::Check => Ok(()),
        }
    }

    fn piece(&mut self, bytes: &[u8], is_last: bool) -> Result<(), LoadError> {
        match self.aim {
            Aim::Load => self.crew.add_piece(bytes, is_last),
            Aim::Check => Ok(()),
        }
    }
}

impl Contents<'_> {
    #[cold]
    fn note(&mut self, record: Record, bytes: &[u8], offset: u64) -> Result<(), LoadError> {
        let mut text = |range: Range<usize>| {
            (decode_string(&bytes[range], &mut self.scratch).map(<[u8]>::to_vec))
                .map_err(|_| LoadError::at(offset, "a string is damaged"))
        };
        match record {
            Record::Select(number) => {
                self.database = replay::database(number, self.options.settings)
                    .map_err(|cause| LoadError::at(offset, cause))?;
            }
            Record::Aux(name, value) => self.aux.push((text(name)?, text(value)?)),
            Record::Library(source) => self.libraries.push(text(source)?),
            Record::Indexes => self.indexes.push((offset, bytes.to_vec())),
            Record::Unsupported { key, kind } => {
                return Err(refusal(offset, &text(key)?, RdbError::Unsupported(kind)));
            }
            _ if self.aim == Aim::Check => {}
            Record::ModuleData(name) => tracing::warn!(
                "Dropped what the module {name} keeps apart from keys, at offset {offset}"
            ),
            Record::SlotImport => tracing::warn!(
                "The snapshot was taken while slots were imported, so it may hold only some of their keys"
            ),
            Record::Key(_) | Record::Hint | Record::End => {}
        }
        Ok(())
    }
}

fn refusal(offset: u64, key: &[u8], error: RdbError) -> LoadError {
    let fault = match error {
        RdbError::Unsupported(kind) => format!("has the type '{kind}', which is not supported"),
        RdbError::Duplicate => "comes twice".into(),
        RdbError::TooLarge(_) => "has a value that expands beyond all proportion".into(),
        RdbError::Damaged | RdbError::Empty => "has a damaged value".into(),
    };
    LoadError::at(offset, format!("the key {} {fault}", quoted(key)))
}
