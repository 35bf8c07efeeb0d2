//! Puts a batch's effects in order, and hands them to the journal.

use std::sync::Arc;

use tessera_protocol::{IntegerText, encode_request};
use tessera_shard::Readers;

use super::batch::Batch;
use super::journal::{Release, StreamShare, Submission};
use super::part::{Op, Part};
use super::{Addition, Order};

/// The unit of the effects of expiry and eviction before a part's commands.
pub(super) const UPKEEP: u32 = 0;

/// A larger buffer is freed as its batch goes to the journal, and a smaller one is kept for reuse.
const MAX_HELD_COPY: usize = 64 * 1024;

impl Op {
    /// The unit of its effects. The next, an even one, is that of the evictions that it causes.
    #[inline]
    pub(super) fn effects_unit(&self) -> u32 {
        2 * self.unit + 1
    }
}

/// How far a batch is with the journal.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Journaling {
    #[default]
    Done,
    Ticket(u64, Readers),
    /// It waits for the append-only file.
    Submitted,
}

/// A batch's effects, as commands to be run one by one.
#[derive(Default)]
pub(super) struct JournalRecord {
    pub(crate) bytes: Vec<u8>,
    /// The database that they need at their start, and the one that they leave selected.
    pub(crate) databases: Option<[u16; 2]>,
}

pub(crate) fn select(out: &mut Vec<u8>, database: u16) {
    let mut number = IntegerText::new();
    encode_request(out, &["SELECT", number.format(database)]);
}

/// One effect, with its place in the batch's serial order.
struct Placed<'a> {
    is_late: bool,
    unit: u32,
    argument: u32,
    database: u16,
    command: &'a [u8],
}

impl JournalRecord {
    pub(super) fn addition(&self) -> Option<Addition<'_>> {
        Some(Addition::Own(&self.bytes, self.databases?))
    }

    /// What one reader gets.
    fn of(batch: &mut Batch, reader: Readers) -> Self {
        let late = batch.late_part();
        let count = batch.parts.at_home().map(|part| part.effects.records.len());
        let (mut placed, mut len, mut parts) = (Vec::with_capacity(count.sum()), 0, 0);
        for part in batch
            .parts
            .at_home()
            .filter(|part| !part.effects.records.is_empty())
        {
            let (effects, is_late, mut start) = (&part.effects, Some(part.number) == late, 0);
            for effect in &effects.records {
                let command = &effects.bytes[std::mem::replace(&mut start, effect.end)..effect.end];
                if !effect.excluded.contains(reader) {
                    placed.push(Placed {
                        is_late,
                        unit: effect.unit,
                        argument: effect.argument,
                        database: effect.database,
                        command,
                    });
                }
            }
            (len, parts) = (len + effects.bytes.len(), parts + 1);
        }
        let place = |effect: &Placed| (effect.is_late, effect.unit);
        if parts > 1 {
            placed.sort_by_key(|effect| (place(effect), effect.argument));
        }
        let Some(first) = placed.first().map(|effect| effect.database) else {
            return Self::default();
        };
        let (mut bytes, mut database) = (Vec::with_capacity(len), first);
        for unit in placed.chunk_by(|one, next| place(one) == place(next)) {
            let is_transaction = unit.len() > 1 && unit[0].unit % 2 == 1;
            if is_transaction {
                bytes.extend_from_slice(b"*1\r\n$5\r\nMULTI\r\n");
            }
            for effect in unit {
                if std::mem::replace(&mut database, effect.database) != effect.database {
                    select(&mut bytes, database);
                }
                bytes.extend_from_slice(effect.command);
            }
            if is_transaction {
                bytes.extend_from_slice(b"*1\r\n$4\r\nEXEC\r\n");
            }
        }
        Self {
            bytes,
            databases: Some([first, database]),
        }
    }
}

impl Batch {
    /// Hands in a batch whose parts are all back.
    pub(super) fn submit_to_journal(
        &mut self,
        order: &Order,
        (origin, key): (usize, usize),
        ticket: u64,
        readers: Readers,
    ) {
        self.journaling = Journaling::Done;
        let file = readers.contains(Readers::FILE).then(|| {
            let (record, has_waiting_slices) = (
                JournalRecord::of(self, Readers::FILE),
                self.mark_waiting_slices(),
            );
            let release = Release {
                origin,
                batch: key,
                ticket,
                has_effects: record.databases.is_some(),
                has_writes: self.parts.at_home().any(|part| part.has_written()),
            };
            (has_waiting_slices || release.has_effects || self.has_pushes())
                .then_some((record, release))
        });
        let file = file.flatten();
        if file.is_some() {
            self.journaling = Journaling::Submitted;
        }
        let parts = self.parts.at_home();
        let submission = Submission::Batch {
            file,
            parts: parts
                .filter(|part| !part.effects.records.is_empty())
                .count(),
            stream: self.share(readers),
        };
        self.drop_copies();
        order.journal.submit(ticket, submission, order);
    }

    fn share(&mut self, readers: Readers) -> StreamShare {
        if let Some(replicated) = &self.replicated {
            let input = Arc::get_mut(&mut self.shared).expect("no part is away");
            return match &input.guard {
                Some(guard) if guard.has_failed(self.steps.len()) => StreamShare::Divergence,
                _ => StreamShare::Applied(std::mem::take(&mut input.bytes), replicated.database),
            };
        }
        let is_for_all = |part: &mut Part| {
            (part.effects.records.iter()).all(|effect| effect.excluded.is_empty())
        };
        if !readers.contains(Readers::REPLICAS) {
            StreamShare::Nothing
        } else if readers.is_all() && self.parts.at_home().all(is_for_all) {
            StreamShare::Same
        } else {
            StreamShare::Own(JournalRecord::of(self, Readers::REPLICAS))
        }
    }

    /// The journal has its own copy, and the batch may wait for long.
    fn drop_copies(&mut self) {
        let input = Arc::get_mut(&mut self.shared).expect("no part is away");
        let effects = self.parts.at_home().map(|part| &mut part.effects.bytes);
        let requests = (self.replicated.is_none()).then_some(&mut input.bytes);
        for bytes in effects
            .chain(requests)
            .filter(|it| it.capacity() > MAX_HELD_COPY)
        {
            *bytes = Vec::new();
        }
    }

    /// Tells whether there are any.
    fn mark_waiting_slices(&mut self) -> bool {
        let mut any = false;
        for unit in (self.parts.at_home()).flat_map(|part| part.awaiting_file.drain(..)) {
            let at = (self.slices).partition_point(|slice| slice.steps.end <= unit as usize);
            (self.slices[at].awaits_file, any) = (true, true);
        }
        any
    }
}

impl Part {
    /// Whether it has effects that a client has asked for.
    fn has_written(&self) -> bool {
        !self.effects.records.is_empty() && self.ops.iter().any(|op| op.entry.may_write())
    }
}
