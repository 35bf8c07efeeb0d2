//! Sends a stream's writes to the target, each at most once, and doubts the keys of those that may not have
//! done there what they did on the source.
//!
//! A transaction's commands are sent one by one, since its keys may be on several of the target's nodes.
//! A cutover ends at an offset that the source has told, which is never inside a transaction.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use tessera_protocol::{Frame, Limits, Parsed, RequestParser, parse_integer, slot};
use tessera_shard::{Args, Command, Group, Millis};

use super::applier::Applier;
use super::ledger::Standing;
use super::write::{StreamWrite, Write, is};
use crate::client::{Batch, Reply};
use crate::{quoted, scratch};

const LIMITS: Limits = Limits {
    max_bulk_len: u32::MAX as usize,
    authenticated: true,
};
/// For the clocks to drift between two readings.
const CLOCK_MARGIN: Millis = 10;

pub(super) struct Stream {
    /// The replication id.
    pub(super) history: String,
    /// The offset at which the last whole command ends.
    pub(super) position: u64,
    database: i64,
    parser: RequestParser,
    /// The start of the next command.
    input: Vec<u8>,
}

impl Stream {
    pub(super) fn new(history: String, position: u64) -> Self {
        Self {
            history,
            position,
            database: 0,
            parser: RequestParser::default(),
            input: Vec::new(),
        }
    }
}

/// A command of the stream.
struct Recorded<'a, 's> {
    bytes: &'a [u8],
    words: Vec<&'a [u8]>,
    /// The same words.
    args: Args<'s>,
    end: u64,
}

/// Writes on their way: each with its end in the stream, and the places of its requests in the batch.
#[derive(Default)]
struct Sending<'a> {
    batch: Batch,
    writes: Vec<(Write<'a>, u64, Range<usize>)>,
}

impl Applier<'_> {
    pub(super) fn apply(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(mut stream) = self.stream.take() else {
            return Ok(());
        };
        stream.input.extend_from_slice(bytes);
        let (mut rest, mut spans, mut sending) =
            (&stream.input[..], Vec::new(), Sending::default());
        loop {
            let len = match stream.parser.parse(rest, LIMITS, &mut spans) {
                Ok(Parsed::Incomplete) => break,
                Ok(Parsed::Array { len }) => len,
                Ok(Parsed::Inline { len, .. }) if spans.is_empty() => len,
                _ => bail!(
                    "the source's stream is malformed at offset {}",
                    stream.position
                ),
            };
            stream.position += len as u64;
            let recorded = Recorded {
                bytes: &rest[..len],
                words: spans.iter().map(|span| span.of(rest)).collect(),
                args: Args::new(rest, &spans),
                end: stream.position,
            };
            self.interpret(&recorded, &mut stream.database, &mut sending)?;
            rest = &rest[len..];
        }
        let replies = self.target.exchange(&sending.batch);
        let now = crate::now() + self.shared.clock_lead.load(Relaxed) + CLOCK_MARGIN;
        for (write, end, places) in sending.writes {
            self.conclude(&write, end, &replies[places], now);
        }
        stream.input.drain(..stream.input.len() - rest.len());
        stream.input.shrink_to(4 * stream.input.len().max(1 << 18));
        self.ledger.pass(stream.position);
        self.stream = Some(stream);
        Ok(())
    }

    fn interpret<'a>(
        &mut self,
        recorded: &Recorded<'a, '_>,
        database: &mut i64,
        sending: &mut Sending<'a>,
    ) -> Result<()> {
        let [name, args @ ..] = &recorded.words[..] else {
            return Ok(());
        };
        let cannot_move = || format!("the source has run {}, which cannot be moved", quoted(name));
        let number = |at: usize| parse_integer(args.get(at)?);
        let first_is = |word| args.first().is_some_and(|first| is(first, word));
        match &*name.to_ascii_lowercase() {
            b"select" => *database = number(0).with_context(cannot_move)?,
            // Libraries are read from the source as a whole.
            b"multi" | b"exec" | b"ping" | b"replconf" | b"publish" | b"spublish" | b"script"
            | b"function" => {}
            b"flushdb" if *database != 0 => {}
            b"flushall" | b"flushdb" => {
                self.define(&[b"FLUSHALL"])?;
                self.mark_all_stale();
            }
            b"swapdb" | b"sflush" => self.mark_all_stale(),
            b"cluster" if first_is("FLUSHSLOT") => self.lose_slots(number(1), number(1)),
            // It tells replicas how slots stand. Their keys have commands of their own.
            b"cluster" => {}
            b"trimslots" => {
                for at in (2..args.len()).step_by(2) {
                    self.lose_slots(number(at), number(at + 1));
                }
            }
            _ => match scratch::command(&recorded.words).with_context(cannot_move)? {
                // The move ends when a key is seen there. But one may come from there before that.
                (_, command) if *database != 0 => {
                    if matches!(command.name, "move" | "copy") {
                        self.mark_all_stale();
                    }
                }
                (Group::Search, command) if command.keys.is_empty() => {
                    self.define(&recorded.words).with_context(cannot_move)?;
                    // Its keys go with an index, unless their removal has been recorded.
                    let keeps = args.last().is_some_and(|last| is(last, "_FORCEKEEPDOCS"));
                    if command.name.contains("drop") && !keeps {
                        self.mark_all_stale();
                    }
                }
                (_, command) => self
                    .send(command, recorded, sending)
                    .with_context(cannot_move)?,
            },
        }
        Ok(())
    }

    fn define(&mut self, words: &[&[u8]]) -> Result<()> {
        self.scratch.run(words).map(|_| self.note_definitions())
    }

    pub(super) fn note_definitions(&mut self) {
        self.status.definitions = Arc::new(self.scratch.definitions());
        if self.scratch.has_dictionaries() {
            let line = "Not moved: spelling dictionaries, which a cluster of Tessera lacks";
            self.shared.tell_once("dictionaries", line);
        }
    }

    fn lose_slots(&mut self, first: Option<i64>, last: Option<i64>) {
        let lost = first.unwrap_or(0)..=last.unwrap_or(i64::MAX);
        for slot in self
            .held
            .iter()
            .filter(|it| lost.contains(&i64::from(**it)))
        {
            self.ledger.mark_stale(*slot);
        }
    }

    fn send<'a>(
        &mut self,
        command: &Command,
        recorded: &Recorded<'a, '_>,
        Sending { batch, writes }: &mut Sending<'a>,
    ) -> Result<()> {
        let (mut args, words) = (recorded.args, &recorded.words);
        args.split_off(command.words);
        let write =
            Write::new(command, args, &words[command.words..]).context("it names no key")?;
        let fits = recorded.bytes.len() <= self.shared.restorer.max_request;
        if !fits || !write.is_repeatable() || !self.is_ready(&write, recorded.end) {
            self.skip(&write, recorded.end);
            return Ok(());
        }
        let (slot, start) = (slot(write.keys[0].0), batch.len());
        let is_stream_write = matches!(command.name, "xadd" | "xtrim");
        match is_stream_write.then(|| StreamWrite::split(words)).flatten() {
            None => batch.push_encoded(slot, recorded.bytes),
            Some(StreamWrite { plain, .. }) if plain.is_empty() => return Ok(()),
            Some(StreamWrite { plain, named }) => {
                batch.push(slot, &[&plain]);
                if let Some(named) = named {
                    let record = self.scratch.effects(&named)?.pop();
                    batch.push_encoded(slot, &record.context("its message has no name")?);
                }
            }
        }
        if matches!(command.name, "ts.incrby" | "ts.decrby") && !has_time(words) {
            let line = "TS.INCRBY and TS.DECRBY without a TIMESTAMP get the target's time, as on a replica";
            self.shared.tell_once("times", line);
        }
        if command.name == "ts.createrule" && !self.plan.target.owner(slot).info.is_tessera() {
            let line =
                "The source has a compaction rule now, which the target loses at any new snapshot";
            self.shared.tell_once("rules", line);
        }
        writes.push((write, recorded.end, start..batch.len()));
        Ok(())
    }

    fn is_ready(&self, write: &Write, end: u64) -> bool {
        (write.keys.iter()).all(|(key, _)| self.ledger.standing(key, end) == Standing::Ready)
    }

    fn skip(&mut self, write: &Write, end: u64) {
        for (key, _) in write.keys.iter().filter(|(_, changes)| *changes) {
            if self.ledger.is_live(slot(key)) && self.ledger.standing(key, end) != Standing::Ahead {
                self.ledger.doubt(key, write.name.starts_with("ts."));
            }
        }
    }

    /// An earlier write of the batch may have failed, and this one then spreads the doubt.
    fn conclude(&mut self, write: &Write, end: u64, replies: &[Frame], now: Millis) {
        let has_found =
            |(key, _): &(&[u8], _)| write.has_found(self.ledger.expiry(key), &replies[0], now);
        if !self.is_ready(write, end) || !write.keys.iter().all(has_found) {
            return self.skip(write, end);
        } else if let Some(refusal) = replies.iter().find(|reply| reply.code().is_some()) {
            if let Some(error) = refusal.error().filter(|_| !refusal.is_passing()) {
                // The rest would be the user's data.
                let (name, error) = (
                    write.name,
                    error.split(", with args").next().unwrap_or_default(),
                );
                let line = format_args!(
                    "Where the target refuses {name}, its keys are copied again: {error}"
                );
                self.shared.tell_once(name, line);
            }
            return self.skip(write, end);
        }
        let first = self.ledger.expiry(write.keys[0].0);
        for (at, (key, _)) in write.keys.iter().enumerate() {
            if let Some(expiry) = write.leaves(at, self.ledger.expiry(key), first) {
                self.ledger.set_expiry(key, expiry);
            }
        }
    }
}

fn has_time(words: &[&[u8]]) -> bool {
    (words.windows(2)).any(|pair| is(pair[0], "TIMESTAMP") && pair[1] != b"*")
}
