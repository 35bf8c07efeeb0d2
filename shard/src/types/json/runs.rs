//! The pieces that a branch holds its entries in, and how entries are cut into those.

use std::sync::Arc;

use super::branch::{Branch, hash_name};
use super::cbor::{self, Head};
use super::{MAX_PACKED, RUN_SIZE};
use crate::memory::allocated_size;

/// What a counted reference keeps in front of its contents.
const COUNTS: usize = 2 * size_of::<usize>();

/// Neighbouring entries. A run of more than `MAX_PACKED` bytes has only one.
#[derive(Clone)]
pub(super) struct Run {
    /// The entries; or, with a child, only the name of the one.
    pub(super) bytes: Arc<[u8]>,
    pub(super) child: Option<Arc<Branch>>,
    /// The place of its first entry.
    start: u32,
    count: u32,
    /// Of its first name. A long name is always the first, and moving it must not read it.
    first_hash: u32,
}

impl Run {
    fn new(is_object: bool, bytes: &[u8], child: Option<Branch>, count: usize) -> Self {
        Self {
            bytes: allocate(bytes),
            child: child.map(Arc::new),
            start: 0,
            count: count as u32,
            first_hash: match is_object {
                true => hash_name(cbor::split_string(bytes).0),
                false => 0,
            },
        }
    }

    /// The hash of the name of one of its members.
    pub(super) fn hash_at(&self, place: usize) -> u32 {
        match cbor::items(place - self.start(), true) {
            0 => self.first_hash,
            before => {
                hash_name(cbor::split_string(&self.bytes[cbor::skip(&self.bytes, 0, before)..]).0)
            }
        }
    }

    #[inline]
    pub(super) fn start(&self) -> usize {
        self.start as usize
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count as usize
    }

    #[inline]
    pub(super) fn end(&self) -> usize {
        self.start() + self.count()
    }

    pub(super) fn move_to(&mut self, start: usize) {
        self.start = start as u32;
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len() + self.child.as_ref().map_or(0, |child| child.size())
    }

    pub(super) fn memory(&self) -> usize {
        let own = usize::from(!self.bytes.is_empty()) * allocated_size(COUNTS + self.bytes.len());
        let branch = allocated_size(COUNTS + size_of::<Branch>());
        own + (self.child.as_ref()).map_or(0, |child| branch + child.memory())
    }

    /// The most that a snapshot keeps alive if the document lets go of the run.
    pub(super) fn retired(&self) -> usize {
        usize::from(self.child.is_some() || Arc::strong_count(&self.bytes) > 1) * self.memory()
    }

    pub(super) fn last_member(&self) -> Self {
        match cbor::items(self.count() - 1, true) {
            0 => self.clone(),
            before => Self::new(
                true,
                &self.bytes[cbor::skip(&self.bytes, 0, before)..],
                None,
                1,
            ),
        }
    }

    pub(super) fn duplicate(&self) -> Self {
        let child = self.child.as_deref().map(Branch::duplicate);
        Self {
            bytes: allocate(&self.bytes),
            child: child.map(Arc::new),
            ..*self
        }
    }
}

/// The default one takes no allocation.
fn allocate(bytes: &[u8]) -> Arc<[u8]> {
    match bytes {
        [] => Arc::default(),
        _ => bytes.into(),
    }
}

/// Makes runs of the entries that it is given, joining short pieces and cutting long ones.
pub(super) struct Cutter {
    is_object: bool,
    runs: Vec<Run>,
    /// The entries that are in no run yet, and their number.
    open: Vec<u8>,
    count: usize,
}

impl Cutter {
    pub(super) fn new(is_object: bool) -> Self {
        Self {
            is_object,
            runs: Vec::new(),
            open: Vec::new(),
            count: 0,
        }
    }

    pub(super) fn add(&mut self, entries: &[u8], count: usize) {
        if entries.len() > MAX_PACKED {
            return self.cut(entries, count);
        }
        self.open.extend_from_slice(entries);
        self.count += count;
    }

    pub(super) fn add_run(&mut self, run: &Run) {
        if run.child.is_none() && run.bytes.len() < RUN_SIZE {
            return self.add(&run.bytes, run.count());
        }
        self.close();
        self.runs.push(run.clone());
    }

    /// The runs are not numbered yet.
    pub(super) fn finish(mut self) -> Vec<Run> {
        self.close();
        self.runs
    }

    fn close(&mut self) {
        let (open, count) = (
            std::mem::take(&mut self.open),
            std::mem::take(&mut self.count),
        );
        match open.len() {
            ..=MAX_PACKED => self.push(&open, count),
            _ => self.cut(&open, count),
        }
    }

    fn push(&mut self, entries: &[u8], count: usize) {
        if count > 0 {
            self.runs
                .push(Run::new(self.is_object, entries, None, count));
        }
    }

    /// Adds the first so many entries of `bytes`. A large one is not passed before it is taken apart,
    /// so the cost does not grow with the depth.
    pub(super) fn cut(&mut self, bytes: &[u8], count: usize) {
        self.close();
        let (mut start, mut at, mut gathered) = (0, 0, 0);
        for _ in 0..count {
            let value = cbor::skip(bytes, at, self.is_object.into());
            let (head, limit) = (Head::of(&bytes[value..]), value + MAX_PACKED);
            let mut end = cbor::skip_until(bytes, value, 1, limit);
            if at - start >= RUN_SIZE || end - start > MAX_PACKED {
                self.push(&bytes[start..at], gathered);
                (start, gathered) = (at, 0);
            }
            // A long name must not be copied by each change inside its value.
            if (end > limit || value - at > MAX_PACKED)
                && matches!(head.major, cbor::ARRAY | cbor::MAP)
            {
                let entries = &bytes[value + head.len..];
                let child = Branch::of_entries(head.major == cbor::MAP, entries, head.count());
                end = value + child.size();
                self.runs
                    .push(Run::new(self.is_object, &bytes[at..value], Some(child), 1));
                start = end;
            } else {
                gathered += 1;
            }
            at = end;
        }
        self.push(&bytes[start..at], gathered);
    }
}

/// Goes through some runs, to keep some of their entries and drop the others.
pub(super) struct Sifter<'a> {
    runs: &'a [Run],
    /// The next entry's place, and its position in the first run.
    place: usize,
    at: usize,
    pub(super) kept: Cutter,
    /// As `Run::retired`, for those that are not kept as they are.
    pub(super) retired: usize,
}

impl<'a> Sifter<'a> {
    pub(super) fn new(runs: &'a [Run], is_object: bool) -> Self {
        Self {
            runs,
            place: runs.first().map_or(0, Run::start),
            at: 0,
            kept: Cutter::new(is_object),
            retired: 0,
        }
    }

    /// Goes on to a place, or to the end of the runs.
    pub(super) fn advance(&mut self, to: usize, is_kept: bool) {
        while let Some(run) = self.runs.first().filter(|_| self.place < to) {
            let (start, count) = (self.at, to.min(run.end()) - self.place);
            self.place += count;
            let end = if self.place == run.end() {
                (self.runs, self.at) = (&self.runs[1..], 0);
                run.bytes.len()
            } else {
                self.at = cbor::skip(&run.bytes, start, cbor::items(count, self.kept.is_object));
                self.at
            };
            if is_kept && count == run.count() {
                self.kept.add_run(run);
                continue;
            }
            self.retired += usize::from(start == 0) * run.retired();
            if is_kept {
                self.kept.add(&run.bytes[start..end], count);
            }
        }
    }
}
