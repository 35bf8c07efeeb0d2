//! A queue of records in small buffers, so that it never moves what it holds and frees what is read.

use std::collections::VecDeque;

use crate::snapshot::{Charge, MemoryGauge};

const MIN_BUFFER: usize = 32;
const MAX_BUFFER: usize = 28 * 1024;

pub(crate) struct Queue {
    /// None is empty, and no record spans two.
    buffers: VecDeque<Vec<u8>>,
    /// Bytes of the first buffer that have been read.
    read: usize,
    charge: Charge,
}

impl Queue {
    pub(crate) fn new(gauge: &MemoryGauge) -> Self {
        Self {
            buffers: VecDeque::new(),
            read: 0,
            charge: gauge.charge(0),
        }
    }

    /// Makes room for a record after all others.
    pub(crate) fn push_back(&mut self, len: usize) -> &mut [u8] {
        let (used, capacity) =
            (self.buffers.back()).map_or((0, 0), |last| (last.len(), last.capacity()));
        if used + len > capacity {
            let capacity = (2 * capacity).clamp(MIN_BUFFER, MAX_BUFFER).max(len);
            self.charge.add(capacity);
            self.buffers.push_back(Vec::with_capacity(capacity));
        }
        let last = self.buffers.back_mut().expect("there is room");
        let start = last.len();
        last.resize(start + len, 0);
        &mut last[start..]
    }

    /// Adds a record with its own buffer after all others.
    pub(super) fn adopt_back(&mut self, record: Vec<u8>) {
        self.charge.add(record.capacity());
        self.buffers.push_back(record);
    }

    /// The same before all others, none of which may have been read since the queue was empty.
    pub(super) fn adopt_front(&mut self, record: Vec<u8>) {
        assert_eq!(self.read, 0);
        self.charge.add(record.capacity());
        self.buffers.push_front(record);
    }

    /// Bytes that begin with the first record.
    #[inline]
    pub(crate) fn front(&self) -> Option<&[u8]> {
        Some(&self.buffers.front()?[self.read..])
    }

    /// Drops the first record, which has this length.
    pub(crate) fn pop_front(&mut self, len: usize) {
        self.read += len;
        if self.read == self.buffers[0].len() {
            self.charge.remove(self.buffers[0].capacity());
            self.buffers.pop_front();
            self.read = 0;
        }
    }
}
