//! Loads an RDB file. This thread finds its records, and a thread for each shard decodes and
//! inserts that shard's keys.

mod crew;
mod input;

use std::io::BufRead;
use std::ops::Range;

use crew::Crew;
use input::Input;
use tessera_shard::{Format, Intake, RdbError, Record, decode_string};

use super::error::quoted;
use super::{Dataset, LoadError, Options, Progress};

/// Reads exactly one snapshot from the source, and never waits for a byte beyond it.
pub(crate) fn rdb(
    source: &mut impl BufRead,
    options: Options,
    progress: &Progress,
) -> Result<Dataset, LoadError> {
    let mut input = Input::new(source, options, progress);
    let format = input.header()?;
    let mut dataset = Dataset::empty(options);
    let mut intakes: Vec<_> = (dataset.shards.iter_mut())
        .map(|shard| Intake::new(shard, format, options.now, options.drop_expired))
        .collect();
    let mut contents = Contents {
        options,
        database: 0,
        libraries: &mut dataset.libraries,
        aux: &mut dataset.aux,
        keys_with_metadata: 0,
        scratch: Vec::new(),
    };
    crew::with(&mut intakes, |crew| contents.read(&mut input, format, crew))?;
    if let count @ 1.. = contents.keys_with_metadata {
        tracing::warn!("Dropped the optional metadata that modules had attached to {count} keys");
    }
    if let count @ 1.. = intakes.iter().map(|intake| intake.empty).sum::<u64>() {
        tracing::warn!("Dropped {count} keys that hold collections without elements");
    }
    dataset.keys_loaded = intakes.iter().map(|intake| intake.loaded).sum();
    dataset.keys_expired = intakes.iter().map(|intake| intake.expired).sum();
    Ok(dataset)
}

/// What the records so far have said, apart from keys.
struct Contents<'a> {
    options: Options<'a>,
    database: u16,
    libraries: &'a mut Vec<Vec<u8>>,
    aux: &'a mut Vec<(Vec<u8>, Vec<u8>)>,
    keys_with_metadata: u64,
    scratch: Vec<u8>,
}

impl Contents<'_> {
    fn read(
        &mut self,
        input: &mut Input<impl BufRead>,
        format: Format,
        crew: &mut Crew,
    ) -> Result<(), LoadError> {
        input.records(format, |record, bytes, offset| {
            let Record::Key(record) = record else {
                return self.note(record, bytes, offset);
            };
            self.keys_with_metadata += u64::from(record.has_metadata);
            let key = (record.open(bytes, &mut self.scratch))
                .map_err(|_| LoadError::at(offset, "a key's name is damaged"))?;
            crew.add(&key, self.database, offset)
        })?;
        input.trailer(format)
    }

    #[cold]
    fn note(&mut self, record: Record, bytes: &[u8], offset: u64) -> Result<(), LoadError> {
        let mut text = |range: Range<usize>| {
            (decode_string(&bytes[range], &mut self.scratch).map(<[u8]>::to_vec))
                .map_err(|_| LoadError::at(offset, "a string is damaged"))
        };
        match record {
            Record::Select(number) => {
                self.database = super::database(number, self.options.settings)
                    .map_err(|cause| LoadError::at(offset, cause))?;
            }
            Record::Aux(name, value) => self.aux.push((text(name)?, text(value)?)),
            Record::Library(source) => self.libraries.push(text(source)?),
            Record::Unsupported { key, kind } => {
                return Err(refusal(offset, &text(key)?, RdbError::Unsupported(kind)));
            }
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
