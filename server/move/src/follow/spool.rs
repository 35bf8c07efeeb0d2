//! Holds what a source primary has sent until the target can take it. The primary would drop a replica
//! that reads too slowly, so what does not fit in memory waits in files that have no names.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MEMORY: usize = 32 << 20;
/// A file is freed only when all of it has been read.
const FILE_BYTES: u64 = 256 << 20;
/// Small pieces are joined up to this size.
const PIECE: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub(super) enum Item {
    /// The bytes that follow are a snapshot, of this place in the stream.
    Snapshot {
        history: String,
        offset: u64,
    },
    /// The bytes that follow are the stream.
    SnapshotEnd,
    SnapshotCut,
    /// The stream goes on, under this replication id.
    Resumed(String),
    Bytes(Vec<u8>),
}

enum Entry {
    Held(Item),
    Stored {
        file: Arc<File>,
        at: u64,
        len: usize,
    },
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    held: usize,
}

#[derive(Default)]
pub(super) struct Spool {
    queue: Mutex<Queue>,
    filled: Condvar,
    /// The file that is being written, and its size.
    tail: Mutex<Option<(Arc<File>, u64)>>,
}

impl Spool {
    pub(super) fn push(&self, item: Item) {
        let queue = &mut *self.queue.lock();
        if let Item::Snapshot { .. } = item {
            *queue = Queue::default();
        }
        queue.entries.push_back(Entry::Held(item));
        self.filled.notify_one();
    }

    /// It fails if memory is full and no file can be written. The caller may then try again.
    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let (mut tail, mut queue) = (self.tail.lock(), self.queue.lock());
        if queue.held < MEMORY {
            if queue.entries.is_empty() {
                *tail = None;
            }
            queue.held += bytes.len();
            match queue.entries.back_mut() {
                Some(Entry::Held(Item::Bytes(last))) if last.len() < PIECE => last.extend(bytes),
                _ => (queue.entries).push_back(Entry::Held(Item::Bytes(bytes.into()))),
            }
        } else {
            drop(queue);
            let (file, at) = match tail.take() {
                Some((file, size)) if size < FILE_BYTES => (file, size),
                _ => (Arc::new(tessera_server::nameless()?), 0),
            };
            *tail = Some((file.clone(), at));
            file.write_all_at(bytes, at)?;
            *tail = Some((file.clone(), at + bytes.len() as u64));
            queue = self.queue.lock();
            match queue.entries.back_mut() {
                Some(Entry::Stored { len, .. }) if *len < PIECE && at > 0 => *len += bytes.len(),
                _ => {
                    let len = bytes.len();
                    queue.entries.push_back(Entry::Stored { file, at, len });
                }
            }
        }
        self.filled.notify_one();
        Ok(())
    }

    pub(super) fn take(&self, patience: Duration) -> io::Result<Option<Item>> {
        let mut queue = self.queue.lock();
        if queue.entries.is_empty() {
            self.filled.wait_for(&mut queue, patience);
        }
        match queue.entries.pop_front() {
            None => Ok(None),
            Some(Entry::Held(item)) => {
                if let Item::Bytes(bytes) = &item {
                    queue.held -= bytes.len();
                }
                Ok(Some(item))
            }
            Some(Entry::Stored { file, at, len }) => {
                drop(queue);
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, at)?;
                Ok(Some(Item::Bytes(bytes)))
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.lock().entries.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_keep_their_order_through_memory_and_files() {
        let (spool, mut written, mut read) = (Spool::default(), Vec::new(), Vec::new());
        let mut take = || match spool.take(Duration::ZERO).unwrap() {
            Some(Item::Bytes(bytes)) => read.extend(bytes),
            other => assert_eq!(other, Some(Item::SnapshotEnd)),
        };
        for turn in 0..1000 {
            let bytes = vec![turn as u8; 1 + turn * 7919 % 150_000];
            spool.write(&bytes).unwrap();
            written.extend(bytes);
            assert!(spool.queue.lock().held < MEMORY + PIECE);
            if turn % 11 == 0 {
                take();
            }
        }
        assert!(spool.tail.lock().is_some());
        spool.push(Item::SnapshotEnd);
        while !spool.is_empty() {
            take();
        }
        assert!(read == written);
    }
}
