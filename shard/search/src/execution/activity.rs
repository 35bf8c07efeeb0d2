//! What all shards share of an index's use: its cursors, and when and how it has been queried.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use tessera_protocol::Reply;

use super::{Asking, Party, lock};
use crate::Result;
use crate::content::Millis;
use crate::definition::{Definition, Statistics};
use crate::pipeline::{CursorCommand, Rows, too_many_cursors};
use crate::request::{CursorOptions, Options};
use crate::words::Code;

struct Cursor {
    rows: Rows,
    options: CursorOptions,
    last_read: Millis,
    /// What its rows took at first, which counts in `all_bytes` until it is closed.
    bytes: usize,
    all_bytes: Arc<AtomicUsize>,
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[derive(Default)]
pub struct Activity {
    /// Of a temporary index.
    last_use: AtomicI64,
    queries: AtomicU64,
    dialects: [AtomicBool; 4],
    cursors: Mutex<HashMap<u64, Cursor>>,
    /// What the cursors of all indexes take.
    cursor_bytes: Arc<AtomicUsize>,
}

impl Cursor {
    fn is_idle(&self, now: Millis) -> bool {
        now.saturating_sub(self.last_read)
            > self.options.max_idle_ms.try_into().unwrap_or(Millis::MAX)
    }
}

impl Activity {
    /// `other` is that of any other index, if there is one.
    pub fn new(now: Millis, other: Option<&Self>) -> Self {
        Self {
            last_use: now.into(),
            cursor_bytes: other.map_or_else(Arc::default, |it| it.cursor_bytes.clone()),
            ..Self::default()
        }
    }

    #[inline]
    pub fn note_use(&self, definition: &Definition, now: Millis) {
        if definition.temporary_ms.is_some() {
            self.last_use.fetch_max(now, Relaxed);
        }
    }

    /// Whether a temporary index has gone unused for its time.
    pub fn has_lapsed(&self, definition: &Definition, now: Millis) -> bool {
        let unused = (now - self.last_use.load(Relaxed)).max(0) as u64;
        definition.temporary_ms.is_some_and(|time| unused > time)
    }

    pub fn cursor_count(&self) -> usize {
        lock(&self.cursors).len()
    }

    pub fn close_idle_cursors(&self, now: Millis) {
        lock(&self.cursors).retain(|_, cursor| !cursor.is_idle(now));
    }

    pub fn report(&self, statistics: &mut Statistics) {
        statistics.uses = self.queries.load(Relaxed) + 1;
        statistics.dialects = self.dialects.each_ref().map(|it| it.load(Relaxed));
        statistics.cursors = self.cursor_count() as u64;
    }

    /// Answers FT.CURSOR READ or DEL.
    pub fn use_cursor(&self, command: CursorCommand, now: Millis, reply: &mut Reply) -> Result {
        let (CursorCommand::Read { id, .. } | CursorCommand::Delete { id }) = command;
        let cursor = lock(&self.cursors)
            .remove(&id)
            .filter(|it| !it.is_idle(now));
        let mut cursor = cursor.ok_or_else(|| command.not_found())?;
        match command {
            CursorCommand::Delete { .. } => reply.ok(),
            CursorCommand::Read { count, .. } => {
                cursor.options.count = count.unwrap_or(cursor.options.count);
                cursor.last_read = now;
                self.write_page(id, cursor, reply);
            }
        }
        Ok(())
    }

    fn write_page(&self, id: u64, mut cursor: Cursor, reply: &mut Reply) {
        if cursor.rows.write_page(cursor.options.count, id, reply) {
            lock(&self.cursors).insert(id, cursor);
        }
    }
}

impl Asking {
    pub(super) fn note_query(&self, options: &Options) {
        if matches!(self.party, Party::Member { .. }) {
            return;
        }
        self.activity.queries.fetch_add(1, Relaxed);
        self.activity.dialects[usize::from(options.dialect) - 1].store(true, Relaxed);
        self.activity.note_use(&self.schema.definition, self.now);
    }

    /// Replies with the first page of a new cursor.
    pub(super) fn open_cursor(
        &self,
        rows: Rows,
        options: CursorOptions,
        reply: &mut Reply,
    ) -> Result {
        let limit = self.settings.cursors_per_index;
        if self.activity.cursor_count() >= limit {
            return Err(too_many_cursors(limit));
        }
        // A cursor that ends with its first page keeps nothing.
        let (all_bytes, stays_open) = (
            self.activity.cursor_bytes.clone(),
            rows.len() >= options.count,
        );
        if stays_open && all_bytes.load(Relaxed) > self.cursor_room {
            let text = format!(
                "The open cursors hold more than {} bytes; read or delete some",
                self.cursor_room
            );
            return Err(Code::LimitOver.error(text));
        }
        let bytes = if stays_open { rows.memory() } else { 0 };
        all_bytes.fetch_add(bytes, Relaxed);
        let cursor = Cursor {
            bytes,
            all_bytes,
            rows,
            options,
            last_read: self.now,
        };
        // A client may read it as a double.
        self.activity
            .write_page((self.seed >> 18) + 1, cursor, reply);
        Ok(())
    }
}
