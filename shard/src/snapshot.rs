//! A shard's part in a snapshot. See `table/capture.rs` for how it needs no fork.

use crate::rdb::write::file::{Chunk, Encoder, Outline, version_for};
use crate::table::Table;
use crate::{Context, Garbage, Millis, Shard};

/// About how many bytes one step makes. Commands wait for it.
const STEP: usize = 64 * 1024;

impl Shard {
    /// Makes this the snapshot's instant. The last snapshot must have ended.
    pub fn begin_snapshot(&mut self, now: Millis) -> Outline {
        let mut outline = Outline {
            changes: self.changes,
            ..Outline::default()
        };
        for (database, table) in self.tables.iter_mut() {
            if table.len() > 0 {
                (outline.sizes).insert(database, [table.len(), table.volatile_len()]);
                outline.version = outline.version.max(version_for(table, &self.settings));
                table.begin_capture(Encoder::new(database, &self.settings, now));
            }
        }
        outline
    }

    fn captured_tables(&mut self) -> impl Iterator<Item = &mut Table> {
        let tables = self.tables.iter_mut().map(|(_, table)| table);
        (self.flushed.iter_mut().chain(tables)).filter(|table| table.is_being_captured())
    }

    /// Takes one step, and tells whether the snapshot has ended.
    pub fn continue_snapshot(
        &mut self,
        context: &mut Context,
        mut emit: impl FnMut(Chunk),
    ) -> bool {
        let Some(table) = self.captured_tables().next() else {
            return true;
        };
        if let Some(encoder) = table.encoder() {
            encoder.reserve(STEP + STEP / 16);
        }
        table.continue_capture(STEP);
        table.encoder().and_then(Encoder::take).map(&mut emit);
        if table.try_end_capture() {
            for table in std::mem::take(&mut self.flushed) {
                self.drop_table(context, table);
            }
        }
        false
    }

    /// Gives the keys that were captured ahead of changes, once they fill a chunk.
    pub fn take_captured(&mut self, mut emit: impl FnMut(Chunk)) {
        let encoders = self.captured_tables().filter_map(Table::encoder);
        for encoder in encoders.filter(|encoder| encoder.len() >= STEP) {
            encoder.take().map(&mut emit);
        }
    }

    /// No more chunks are made, but `continue_snapshot` must still be called until the end.
    pub fn abandon_snapshot(&mut self) {
        self.captured_tables().for_each(Table::abandon_capture);
    }

    /// Frees a table in the background, once no snapshot needs it.
    pub(crate) fn drop_table(&mut self, context: &mut Context, table: Table) {
        if table.is_being_captured() {
            return self.flushed.push(table);
        }
        let bytes = table.memory(false) + table.memory(true) + table.slack();
        context.garbage.push(Garbage::new(bytes, table));
    }
}
