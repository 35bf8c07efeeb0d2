//! The threads that fill the shards, and the blocks of keys that go to them and come back for reuse.

use std::thread;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tessera_shard::{EncodedKey, EncodedKeys, KeyLoader};

use super::{Aim, refusal};
use crate::host::allocator;
use crate::persistence::load::LoadError;

const BLOCK_BYTES: usize = 128 << 10;
/// How far the reader may be ahead for each shard, and for all.
const BYTES_UNDER_WAY: [usize; 2] = [8 * BLOCK_BYTES, 64 * BLOCK_BYTES];

/// What a block counts for on its way. The one with the start of a long value stays until that is
/// read, so it must leave room for the others however long its key is.
fn weight(block: &EncodedKeys) -> usize {
    block.size().min(BYTES_UNDER_WAY[0] / 2)
}

pub(super) struct Crew {
    /// For each shard, the block that is being filled and the way to its thread.
    lanes: Vec<(EncodedKeys, Sender<EncodedKeys>)>,
    finished: Receiver<Result<EncodedKeys, LoadError>>,
    spare: Vec<EncodedKeys>,
    bytes_under_way: usize,
    /// The shard of the last long value.
    continued: usize,
}

/// Has `read` give keys to the crew, and waits until all are inserted.
pub(super) fn with(
    loaders: &mut [KeyLoader],
    aim: Aim,
    read: impl FnOnce(&mut Crew) -> Result<(), LoadError>,
) -> Result<(), LoadError> {
    thread::scope(|scope| {
        let (done, finished) = unbounded();
        let mut lanes = Vec::new();
        for (shard, loader) in loaders.iter_mut().enumerate() {
            let ((sender, blocks), done) = (unbounded(), done.clone());
            let builder = thread::Builder::new().name("loader".into());
            builder.spawn_scoped(scope, move || {
                allocator::count_as_loader(shard, || work(loader, aim, &blocks, &done))
            })?;
            lanes.push((EncodedKeys::default(), sender));
        }
        drop(done);
        let mut crew = Crew {
            lanes,
            finished,
            spare: Vec::new(),
            bytes_under_way: 0,
            continued: 0,
        };
        let outcome = read(&mut crew);
        for (block, sender) in crew.lanes {
            _ = sender.send(block);
        }
        // Damage can derail all that follows it, so the first fault in the file says most. Within
        // one value it is the reader's, since a shard takes a value that is cut off for a damaged one.
        let faults =
            (outcome.err().into_iter()).chain(crew.finished.iter().filter_map(Result::err));
        faults.min_by_key(LoadError::offset).map_or(Ok(()), Err)
    })
}

fn work(
    loader: &mut KeyLoader,
    aim: Aim,
    blocks: &Receiver<EncodedKeys>,
    done: &Sender<Result<EncodedKeys, LoadError>>,
) {
    for block in blocks {
        let mut is_continued = block.is_continued;
        let mut supply = |bytes: &mut Vec<u8>| {
            let Some(block) = is_continued.then(|| blocks.recv().ok()).flatten() else {
                return false;
            };
            bytes.extend_from_slice(block.piece());
            is_continued = block.is_continued;
            _ = done.send(Ok(block));
            true
        };
        let outcome = match aim {
            Aim::Load => loader.insert_all(&block, &mut supply),
            Aim::Check => loader.check_all(&block),
        };
        if let Err(key) = outcome {
            _ = done.send(Err(refusal(key.offset, &key.key, key.error)));
            return;
        }
        _ = done.send(Ok(block));
    }
}

impl Crew {
    #[inline]
    pub(super) fn add(
        &mut self,
        key: &EncodedKey,
        database: u16,
        offset: u64,
    ) -> Result<(), LoadError> {
        let shard = key.shard(self.lanes.len());
        let (block, _) = &mut self.lanes[shard];
        block.push(key, database, offset);
        if block.size() < BLOCK_BYTES {
            return Ok(());
        }
        self.send(shard)
    }

    /// As `add`, for a key with only the start of its value. `add_piece` takes the rest.
    pub(super) fn add_long(
        &mut self,
        key: &EncodedKey,
        database: u16,
        offset: u64,
    ) -> Result<(), LoadError> {
        self.continued = key.shard(self.lanes.len());
        let (block, _) = &mut self.lanes[self.continued];
        block.push(key, database, offset);
        block.is_continued = true;
        self.send(self.continued)
    }

    pub(super) fn add_piece(&mut self, bytes: &[u8], is_last: bool) -> Result<(), LoadError> {
        let (block, _) = &mut self.lanes[self.continued];
        block.set_piece(bytes);
        block.is_continued = !is_last;
        self.send(self.continued)
    }

    #[cold]
    fn send(&mut self, shard: usize) -> Result<(), LoadError> {
        let most = (BYTES_UNDER_WAY[0] * self.lanes.len()).min(BYTES_UNDER_WAY[1]);
        while self.bytes_under_way > most || !self.finished.is_empty() {
            let mut block = (self.finished.recv()).expect("a thread reports before it ends")?;
            self.bytes_under_way -= weight(&block);
            if block.size() <= 2 * BLOCK_BYTES {
                block.clear();
                self.spare.push(block);
            }
        }
        let (block, sender) = &mut self.lanes[shard];
        self.bytes_under_way += weight(block);
        // A thread that has ended has reported why.
        _ = sender.send(std::mem::replace(
            block,
            self.spare.pop().unwrap_or_default(),
        ));
        Ok(())
    }
}
