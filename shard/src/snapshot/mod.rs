//! A shard's part in a snapshot, which needs no fork.
//!
//! Its tables capture each key once (see `table/capture.rs`). A key that fits in a step is encoded
//! then and there. A larger one has its value frozen (see `types/frozen`), and is written in pieces
//! by later steps, on whichever shard has the value by then.
//!
//! Large keys that have changed go first, since they keep memory alive. The others go last, since
//! small keys that are captured meanwhile cannot enter the file between a key's pieces.

mod chunk;
mod gauge;
mod outbox;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use chunk::{Chunk, Collator, KeyId};
pub(crate) use gauge::Charge;
pub use gauge::MemoryGauge;
use outbox::Holder;
pub(crate) use outbox::{Outbox, SharedOutbox, TableId};

use crate::rdb::indexes;
use crate::rdb::write::LargeKey;
use crate::rdb::write::file::{Encoder, Outline};
use crate::table::{Location, Spill, Table};
use crate::tables::Tables;
use crate::types::frozen::Freeze;
use crate::{Context, Dialect, Garbage, Millis, Settings, Shard, SlotMask};

/// About how many bytes one step reads. Commands wait for it.
const STEP: usize = 64 * 1024;
/// What turning to another table costs, in bytes of a step.
const COST_OF_A_TABLE: usize = 128;
/// What a notice counts for on its way, so that there cannot be any number of them.
const COST_OF_AN_ARRIVAL: usize = 1024;

/// The unfinished saving of a value that is between two names.
pub(crate) struct Saving {
    id: KeyId,
    key: LargeKey,
    from: usize,
}

/// Says that the rest of a key will come from this shard, even if its part had ended.
pub struct Arrival {
    pub key: KeyId,
    _charge: Charge,
}

pub(crate) struct ShardSnapshot {
    outbox: SharedOutbox,
    /// The tables that have not been walked to their ends.
    unwalked: Vec<TableId>,
    directory: TableDirectory,
    arrivals: Vec<Arrival>,
}

#[derive(Default)]
struct TableDirectory {
    next_id: TableId,
    /// Where each table was last seen.
    databases: BTreeMap<TableId, u16>,
    flushed: BTreeMap<TableId, (Table, Charge)>,
}

impl TableDirectory {
    fn enlist(&mut self, database: u16) -> TableId {
        self.next_id += 1;
        self.databases.insert(self.next_id, database);
        self.next_id
    }

    /// A table whose capture has not ended.
    fn find<'a>(&'a mut self, tables: &'a mut Tables, id: TableId) -> &'a mut Table {
        if let Some((table, _)) = self.flushed.get_mut(&id) {
            return table;
        }
        if tables.get(self.databases[&id]).and_then(Table::capture_id) != Some(id) {
            for (database, table) in tables.iter() {
                (self.databases).extend(table.capture_id().map(|id| (id, database)));
            }
        }
        &mut tables[self.databases[&id]]
    }

    /// Ends a table's capture if nothing more is needed of it.
    fn settle(&mut self, tables: &mut Tables, id: TableId, context: &mut Context) {
        if self.find(tables, id).try_end_capture() {
            self.databases.remove(&id);
            if let Some((table, _)) = self.flushed.remove(&id) {
                free_later(context, table);
            }
        }
    }
}

fn free_later(context: &mut Context, table: Table) {
    let bytes = table.memory(false) + table.memory(true) + table.slack();
    context.garbage.push(Garbage::new(bytes, table));
}

impl ShardSnapshot {
    fn new(shard: usize, freeze: Freeze, encoder: Encoder) -> Box<Self> {
        Box::new(Self {
            outbox: SharedOutbox::new(shard, freeze, encoder),
            unwalked: Vec::new(),
            directory: TableDirectory::default(),
            arrivals: Vec::new(),
        })
    }

    /// Tells whether the part has ended.
    fn step(
        &mut self,
        tables: &mut Tables,
        context: &mut Context,
        wanted: Option<KeyId>,
        mut emit: impl FnMut(Chunk),
    ) -> bool {
        let shared = self.outbox.clone();
        let outbox = &mut *shared.lock();
        match outbox.next_large(wanted, self.unwalked.is_empty()) {
            Some(id) => _ = self.write_large(outbox, tables, context, id).map(&mut emit),
            None => self.walk(outbox, tables, context),
        }
        outbox.take_chunk().map(emit);
        self.unwalked.is_empty() && outbox.large.is_empty()
    }

    fn walk(&mut self, outbox: &mut Outbox, tables: &mut Tables, context: &mut Context) {
        let mut budget = outbox.freeze.step;
        if !self.unwalked.is_empty() && !outbox.is_abandoned {
            outbox.encoder.reserve(budget + budget / 16);
        }
        while budget > 0
            && let Some(&id) = self.unwalked.last()
        {
            let table = self.directory.find(tables, id);
            let spent = table.continue_capture(outbox, budget);
            budget = budget.saturating_sub(spent + COST_OF_A_TABLE);
            if table.is_walked() {
                self.unwalked.pop();
                self.directory.settle(tables, id, context);
            }
        }
    }

    fn write_large(
        &mut self,
        outbox: &mut Outbox,
        tables: &mut Tables,
        context: &mut Context,
        id: KeyId,
    ) -> Option<Chunk> {
        let (mut key, mut holder) = outbox.large.remove(&id).expect("it is here");
        let value = match &mut holder {
            Holder::Table(table, number) => {
                self.directory.find(tables, *table).frozen_value(*number)
            }
            Holder::Own { value, .. } => value,
        };
        let gauge = &outbox.freeze.gauge;
        let piece = if outbox.is_abandoned {
            context.garbage.push(key.abandon(value));
            None
        } else {
            let piece = (key.write(value, &mut context.garbage))
                .map(|(bytes, is_last)| Chunk::new(bytes, is_last.into(), Some(id), gauge));
            if piece.as_ref().is_none_or(|piece| piece.keys == 0) {
                outbox.large.insert(id, (key, holder));
                return piece;
            }
            piece
        };
        match holder {
            Holder::Table(table, number) => {
                self.directory.find(tables, table).forget_frozen(number);
                self.directory.settle(tables, table, context);
            }
            Holder::Own { value, .. } => context.dispose(Some(value)),
        }
        piece
    }
}

impl Shard {
    /// Makes this the snapshot's instant. The last snapshot must have ended on every shard. `gauge`
    /// counts the memory that only this one keeps alive, with the chunks that have not been dropped.
    pub fn begin_snapshot(
        &mut self,
        now: Millis,
        dialect: Dialect,
        gauge: &MemoryGauge,
    ) -> Outline {
        let gauge = gauge.clone();
        self.begin_snapshot_with(now, dialect, Freeze { gauge, step: STEP })
    }

    pub(crate) fn begin_snapshot_with(
        &mut self,
        now: Millis,
        dialect: Dialect,
        freeze: Freeze,
    ) -> Outline {
        assert!(self.snapshot.is_none(), "there is one snapshot at a time");
        let (mut outline, settings) = (
            Outline::new(self.changes, dialect),
            self.settings.in_dialect(dialect),
        );
        let mut part = ShardSnapshot::new(self.number, freeze, Encoder::new(&settings, now));
        for (database, table) in self.tables.iter_mut() {
            if table.len() > 0 {
                outline.include(database, table, &settings);
                let id = part.directory.enlist(database);
                table.begin_capture(id, database, part.outbox.clone());
                part.unwalked.push(id);
            }
        }
        if self.number == 0 {
            outline.include_indexes(indexes::records(&self.observers.indexes));
        }
        self.snapshot = Some(part);
        outline
    }

    /// Has the snapshot that has just begun take only the keys of these slots, for another node. They
    /// are not compressed, which would take longer than sending them.
    pub fn restrict_snapshot(&mut self, now: Millis, slots: Arc<SlotMask>) {
        let settings = Settings {
            rdbcompression: false,
            ..self.settings.in_dialect(Dialect::Redis)
        };
        let part = self.snapshot.as_ref().expect("it has begun");
        let outbox = &mut *part.outbox.lock();
        (outbox.encoder, outbox.slots) = (Encoder::new(&settings, now), Some(slots));
    }

    /// Takes one step, at `wanted` if that key is here. Tells whether the shard's part has ended,
    /// which only an [`Arrival`] can undo.
    pub fn continue_snapshot(
        &mut self,
        context: &mut Context,
        wanted: Option<KeyId>,
        emit: impl FnMut(Chunk),
    ) -> bool {
        let step =
            |part: &mut Box<ShardSnapshot>| part.step(&mut self.tables, context, wanted, emit);
        if let Some(mut part) = self.snapshot.take_if(step) {
            // Commands have removed the last frozen values from these tables.
            while let Some(&id) = part.directory.databases.keys().next() {
                part.directory.settle(&mut self.tables, id, context);
            }
        }
        self.snapshot.is_none()
    }

    /// Call it after commands have run, and before any shard that they used takes a step. It gives
    /// the keys that were captured ahead of changes, once they fill a chunk.
    pub fn take_captured(&mut self) -> (Option<Chunk>, Vec<Arrival>) {
        let Some(part) = &mut self.snapshot else {
            return (None, Vec::new());
        };
        let mut outbox = part.outbox.lock();
        let is_full = outbox.encoder.len() >= outbox.freeze.step;
        let chunk = is_full.then(|| outbox.take_chunk()).flatten();
        (chunk, std::mem::take(&mut part.arrivals))
    }

    /// No more keys are encoded, but `continue_snapshot` must still be called until the end.
    pub fn abandon_snapshot(&mut self) {
        if let Some(part) = &self.snapshot {
            part.outbox.lock().is_abandoned = true;
        }
    }

    /// Goes on with saving a value that has just been stored here.
    pub(crate) fn resume_saving(&mut self, database: u16, location: Location, saving: Saving) {
        let Saving { id, key, from } = saving;
        let freeze = key.freeze().clone();
        let part = self.snapshot.get_or_insert_with(|| {
            ShardSnapshot::new(self.number, freeze.clone(), Encoder::new(&self.settings, 0))
        });
        let table = &mut self.tables[database];
        if table.capture_id().is_none() {
            table.begin_hosting(part.directory.enlist(database), part.outbox.clone());
        }
        let holder = match table.host_frozen(location, id) {
            Some((table, number)) => Holder::Table(table, number),
            // A string that has shrunk may now lie in its key's cell.
            None => {
                let bytes = table.entry(location).bytes().unwrap_or_default().to_vec();
                let (value, _charge) = (Spill::Bytes(bytes), freeze.gauge.charge(0));
                Holder::Own { value, _charge }
            }
        };
        let mut outbox = part.outbox.lock();
        outbox.large.insert(id, (key, holder));
        outbox.note_change(id);
        if from != self.number {
            let _charge = freeze.gauge.charge(COST_OF_AN_ARRIVAL);
            part.arrivals.push(Arrival { key: id, _charge });
        }
    }

    /// Frees a table in the background, once no snapshot needs it.
    pub(crate) fn drop_table(&mut self, context: &mut Context, table: Table) {
        let (Some(id), Some(part)) = (table.capture_id(), &mut self.snapshot) else {
            return free_later(context, table);
        };
        let bytes = table.memory(false) + table.memory(true);
        let charge = part.outbox.lock().freeze.gauge.charge(bytes);
        part.directory.flushed.insert(id, (table, charge));
    }
}
