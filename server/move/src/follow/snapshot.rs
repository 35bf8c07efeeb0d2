//! Puts a snapshot's keys in the place of those that the target has in an applier's slots.

use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tessera_protocol::slot;
use tessera_shard::{Checksum, Cursor, Format, RdbError, Record, Source, decode_string};

use super::applier::{Applier, PAUSE};
use super::ledger::Ledger;
use super::log;
use super::spool::{Item, Spool};
use super::stream::Stream;
use crate::quoted;
use crate::restore::{MAX_VALUE, Value};
use crate::scratch::Scratch;

const BATCH_KEYS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;

/// A snapshot, record by record.
struct Input<'a> {
    spool: &'a Spool,
    piece: Vec<u8>,
    at: usize,
    record: Vec<u8>,
    checksum: Checksum,
    /// What came where more bytes were due.
    stop: Option<Result<Item>>,
}

impl Input<'_> {
    fn refill(&mut self) -> Result<(), RdbError> {
        while self.stop.is_none() {
            match self.spool.take(PAUSE).transpose() {
                None => {}
                Some(Ok(Item::Bytes(piece))) => {
                    (self.piece, self.at) = (piece, 0);
                    return Ok(());
                }
                Some(other) => self.stop = Some(other.context("a temporary file cannot be read")),
            }
        }
        Err(RdbError::Damaged)
    }

    fn next_record(&mut self) {
        self.checksum.update(&self.record);
        self.record.clear();
        self.record.shrink_to(BATCH_BYTES);
    }
}

impl Source for Input<'_> {
    fn take(&mut self, len: usize) -> Result<&[u8], RdbError> {
        let start = self.record.len();
        if len > MAX_VALUE - start {
            return Err(RdbError::Unsupported(format!(
                "of over {} MiB",
                MAX_VALUE >> 20
            )));
        }
        while self.record.len() < start + len {
            if self.at == self.piece.len() {
                self.refill()?;
            }
            let count = (self.piece.len() - self.at).min(start + len - self.record.len());
            self.record
                .extend_from_slice(&self.piece[self.at..][..count]);
            self.at += count;
        }
        Ok(&self.record[start..])
    }
}

impl Cursor for Input<'_> {
    fn position(&self) -> usize {
        self.record.len()
    }
}

fn unreadable(error: RdbError) -> anyhow::Error {
    match error {
        RdbError::Unsupported(what) => anyhow!("the source's snapshot cannot be read ({what})"),
        _ => anyhow!("the source's snapshot is damaged"),
    }
}

impl Applier<'_> {
    /// Gives any item that has cut it short.
    pub(super) fn load_snapshot(&mut self, history: String, offset: u64) -> Result<Option<Item>> {
        (self.ledger, self.scratch) = (Ledger::default(), Scratch::default());
        (self.stream, self.status.keys_loaded, self.landmark.1) = (None, 0, None);
        self.mark_all_stale();
        self.publish();
        self.empty_slots()?;
        let mut input = Input {
            spool: &self.link.spool,
            piece: Vec::new(),
            at: 0,
            record: Vec::new(),
            checksum: Checksum::default(),
            stop: None,
        };
        let outcome = self.read_records(&mut input);
        // The mark that ends a snapshot follows its checksum.
        while outcome.is_ok() && input.refill().is_ok() {}
        if let Some(item @ (Item::SnapshotCut | Item::Snapshot { .. })) = input.stop.transpose()? {
            return Ok(Some(item));
        }
        outcome?;
        self.note_definitions();
        self.stream = Some(Stream::new(history, offset));
        Ok(None)
    }

    /// A slot that is moving on the target stays stale.
    fn empty_slots(&mut self) -> Result<()> {
        loop {
            let is_still = |slot: &u16| !self.plan.target.moving.contains(slot);
            let slots = Vec::from_iter(
                self.ledger
                    .stale()
                    .iter()
                    .copied()
                    .filter(is_still)
                    .take(256),
            );
            if slots.is_empty() {
                return Ok(());
            } else if self.clear(&slots)? {
                slots
                    .into_iter()
                    .for_each(|slot| self.ledger.begin_slot(slot, 0));
            } else {
                self.wait();
            }
        }
    }

    fn wait(&mut self) {
        self.publish();
        thread::sleep(5 * PAUSE);
        self.status.trouble = None;
        self.prepare();
    }

    fn read_records(&mut self, input: &mut Input) -> Result<()> {
        let format =
            (input.take(Format::HEADER_LEN).and_then(Format::of_header)).map_err(unreadable)?;
        let (mut values, mut size, mut database, mut name) = (Vec::new(), 0, 0, Vec::new());
        loop {
            input.next_record();
            match format.record(input).map_err(unreadable)? {
                Record::End => break,
                Record::Select(number) => database = number,
                Record::Key(key) if database == 0 => {
                    let key = key.open(&input.record, &mut name).map_err(unreadable)?;
                    let value = Value {
                        key: key.name().into(),
                        payload: Some(key.payload(format)),
                        attributes: key.attributes(),
                    };
                    size += value.size();
                    values.push(value);
                }
                Record::Unsupported { key, kind } => {
                    let key = decode_string(&input.record[key], &mut name).map_err(unreadable)?;
                    bail!(
                        "the key {} has a value that cannot be moved ({kind})",
                        quoted(key)
                    );
                }
                Record::Indexes => {
                    // What is kept but not supported is told of when the target refuses it.
                    let warnings = self.scratch.load_definitions(&input.record)?;
                    warnings
                        .iter()
                        .filter(|it| it.starts_with("Dropped"))
                        .for_each(log);
                }
                Record::ModuleData(name) => {
                    log(format_args!(
                        "Not moved: what the module type {name} keeps apart from keys"
                    ));
                }
                _ => {}
            }
            if values.len() == BATCH_KEYS || size >= BATCH_BYTES {
                self.load_values(std::mem::take(&mut values))?;
                size = 0;
            }
        }
        input.next_record();
        let computed = input.checksum.value().to_le_bytes();
        let stored = input.take(8).map_err(unreadable)?;
        ensure!(
            stored == computed || stored == [0; 8],
            unreadable(RdbError::Damaged)
        );
        self.load_values(values)
    }

    /// Tries until each is there, or its slot is stale or another's.
    fn load_values(&mut self, mut values: Vec<Value>) -> Result<()> {
        self.status.keys_loaded += values.len() as u64;
        self.prepare();
        loop {
            values.retain(|value| self.ledger.is_live(slot(&value.key)));
            let mut are_there = self.restore(&values)?.into_iter();
            values.retain(|_| are_there.next() == Some(false));
            if values.is_empty() {
                self.publish();
                return Ok(());
            }
            self.wait();
        }
    }
}
