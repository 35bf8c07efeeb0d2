//! The result of a pipeline, and its replies.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use tessera_protocol::{Aggregate, Reply};

use super::Row;
use crate::Result;
use crate::expression::Work;
use crate::request::Options;
use crate::value::{Format, Value};
use crate::words::Code;

/// The most that a query reads from documents for its reply, or that a pipeline gives at once.
pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;

pub(crate) fn too_large() -> crate::Error {
    Code::LimitOver.error("The results take more than 1 GiB; ask for fewer")
}

/// How rows are shown.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub(super) columns: IndexMap<Box<[u8]>, Column>,
    /// The slot of the map that `LOAD *` gives.
    pub(super) everything: Option<usize>,
    /// The fields that hold a document's score, language and payload, which are never shown.
    pub(super) hidden: Vec<Vec<u8>>,
    /// What comes before a row's properties, with its slot unless a GROUPBY dropped it.
    pub(super) extras: Vec<(Extra, Option<usize>)>,
    pub(super) no_content: bool,
    pub(super) format: Format,
    /// With no sort or grouping, each page of a cursor counts its own rows.
    pub(super) counts_pages: bool,
    /// Nothing needs all rows before the first is sent. RESP2's count, which comes first, then stops at that row.
    pub(super) streams: bool,
    /// The most rows in a reply without a cursor.
    pub(super) max_rows: usize,
    pub(super) has_cursor: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    pub(super) slot: usize,
    /// The reply shows the text that `LOAD *` found under this name, if any.
    pub(super) is_verbatim: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Extra {
    Score,
    Payload,
    SortKey,
}

/// The rows that are still to be sent.
pub struct Rows {
    rows: VecDeque<Row>,
    /// The count that leads the next reply.
    total: usize,
    layout: Arc<Layout>,
    /// Each is a warning of the next reply. FT.AGGREGATE shows them in RESP3 only.
    pub warnings: Vec<String>,
}

impl Rows {
    pub(super) fn new(rows: Vec<Row>, total: usize, layout: Arc<Layout>) -> Result<Self> {
        let rows = Self {
            rows: rows.into(),
            total,
            layout,
            warnings: Vec::new(),
        };
        let needed = if rows.layout.has_cursor {
            0
        } else {
            rows.len()
        };
        (rows.fitting(needed) == needed)
            .then_some(rows)
            .ok_or_else(too_large)
    }

    /// How many of the next `most` rows fit in one reply. Rows share values, which a reply spells out.
    fn fitting(&self, most: usize) -> usize {
        let (layout, mut bytes) = (&*self.layout, 0);
        let fits = |row: &&Row| {
            let named = layout
                .columns
                .iter()
                .map(|(name, it)| (name.len(), it.slot));
            for (name_len, slot) in named.chain(layout.everything.map(|slot| (0, slot))) {
                bytes += row.slots[slot]
                    .as_ref()
                    .map_or(0, |it| name_len + Work::of(it));
                if bytes > MAX_REPLY_BYTES {
                    return false;
                }
            }
            true
        };
        self.rows.iter().take(most).take_while(fits).count()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The bytes held. It visits every value.
    pub fn memory(&self) -> usize {
        let held = |row: &Row| {
            let values = row.slots.iter().flatten();
            size_of_val(&*row.slots) + values.map(Value::memory).sum::<usize>()
        };
        self.rows.capacity() * size_of::<Row>() + self.rows.iter().map(held).sum::<usize>()
    }

    /// The reply of FT.AGGREGATE without a cursor.
    pub fn write(mut self, reply: &mut Reply) {
        let total = self.leading_count(self.total, self.len(), reply);
        self.write_rows(self.len().min(self.layout.max_rows), total, reply);
    }

    /// `len` is how many of the `total` rows are left to send.
    fn leading_count(&self, total: usize, len: usize, reply: &Reply) -> usize {
        match self.layout.streams && !reply.is_resp3() {
            true => total - len.saturating_sub(1),
            false => total,
        }
    }

    /// The reply of a cursor: up to `count` rows, then its id. Returns whether the cursor stays
    /// open, which it does after every full page, even if no row is left. A page is also full at
    /// the most bytes of a reply.
    pub fn write_page(&mut self, count: usize, cursor: u64, reply: &mut Reply) -> bool {
        let len = self.fitting(count).max(1).min(count).min(self.len());
        let total = std::mem::take(&mut self.total);
        let total = if self.layout.counts_pages { len } else { total };
        reply.array(2);
        self.write_rows(len, self.leading_count(total, len, reply), reply);
        let stays_open = (len == count || !self.is_empty()) && count > 0;
        reply.integer(if stays_open { cursor as i64 } else { 0 });
        stays_open
    }

    /// The reply of FT.HYBRID.
    pub fn write_hybrid(mut self, milliseconds: f64, reply: &mut Reply) {
        reply.map(4);
        reply.status("total_results");
        reply.count(self.total);
        reply.status("results");
        reply.array(self.len());
        for row in &self.rows {
            self.layout.write_properties(row, reply);
        }
        reply.status("warnings");
        self.write_warnings(reply);
        reply.status("execution_time");
        reply.double(milliseconds);
    }

    fn write_rows(&mut self, len: usize, total: usize, reply: &mut Reply) {
        let layout = &*self.layout;
        let parts = layout.extras.len() + usize::from(!layout.no_content);
        if !reply.is_resp3() {
            reply.array(1 + len * parts);
            reply.count(total);
            (self.rows.drain(..len)).for_each(|row| layout.write_row(&row, reply));
            return;
        }
        reply.map(5);
        reply.status("attributes");
        reply.array(0);
        reply.status("format");
        reply.status(match layout.format {
            Format::String => "STRING",
            Format::Expand => "EXPAND",
        });
        reply.status("results");
        reply.array(len);
        for row in self.rows.drain(..len) {
            reply.map(parts + 1);
            layout.write_row(&row, reply);
            reply.status("values");
            reply.array(0);
        }
        reply.status("total_results");
        reply.count(total);
        reply.status("warning");
        self.write_warnings(reply);
    }

    fn write_warnings(&mut self, reply: &mut Reply) {
        reply.array(self.warnings.len());
        (self.warnings.drain(..)).for_each(|warning| reply.status(warning));
    }
}

impl Layout {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            no_content: options.no_content,
            has_cursor: options.cursor.is_some(),
            format: if options.expand {
                Format::Expand
            } else {
                Format::String
            },
            ..Self::default()
        }
    }

    fn write_row(&self, row: &Row, reply: &mut Reply) {
        let label = |reply: &mut Reply, name| {
            if reply.is_resp3() {
                reply.status(name);
            }
        };
        for (extra, slot) in &self.extras {
            let value = slot.and_then(|slot| row.slots[slot].as_ref());
            match extra {
                Extra::Score => {
                    label(reply, "score");
                    reply.double(value.and_then(Value::to_number).unwrap_or(0.0));
                }
                Extra::Payload => {
                    label(reply, "payload");
                    reply.bulk_or_null(value.and_then(Value::as_text));
                }
                Extra::SortKey => {
                    label(reply, "sortkey");
                    value.unwrap_or(&Value::Null).write_sort_key(reply);
                }
            }
        }
        if !self.no_content {
            label(reply, "extra_attributes");
            self.write_properties(row, reply);
        }
    }

    /// The named properties in the order in which the request names them, then those of `LOAD *`.
    fn write_properties(&self, row: &Row, reply: &mut Reply) {
        let fields = match self.everything.and_then(|slot| row.slots[slot].as_ref()) {
            Some(Value::Map(fields)) => &**fields,
            _ => &[],
        };
        let fields = || (fields.iter()).filter_map(|(name, value)| Some((name.as_text()?, value)));
        let named = self.columns.iter().filter_map(|(name, column)| {
            let found = || fields().find(|field| field.0 == &**name);
            let own = || Some((&**name, row.slots[column.slot].as_ref()?));
            column.is_verbatim.then(found).flatten().or_else(own)
        });
        let others = fields().filter(|(name, _)| !self.columns.contains_key(*name));
        let shown =
            (named.chain(others)).filter(|it| self.hidden.iter().all(|name| **name != *it.0));
        reply.counted(Aggregate::Map, |reply| {
            let mut count = 0;
            for (name, value) in shown {
                reply.bulk(name);
                value.write(self.format, reply);
                count += 1;
            }
            count
        });
    }
}
