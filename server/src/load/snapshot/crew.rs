//! The threads that fill the shards, and the blocks of keys that go to them and come back for reuse.

use std::thread;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tessera_shard::{Block, EncodedKey, Intake};

use super::refusal;
use crate::allocator;
use crate::load::LoadError;

const BLOCK_BYTES: usize = 128 << 10;
/// How far the reader may be ahead, on average over the shards.
const BYTES_UNDER_WAY: usize = 8 * BLOCK_BYTES;

pub(super) struct Crew {
    /// For each shard, the block that is being filled and the way to its thread.
    lanes: Vec<(Block, Sender<Block>)>,
    finished: Receiver<Result<Block, LoadError>>,
    spare: Vec<Block>,
    bytes_under_way: usize,
}

/// Has `read` give keys to the crew, and waits until all are inserted.
pub(super) fn with(
    intakes: &mut [Intake],
    read: impl FnOnce(&mut Crew) -> Result<(), LoadError>,
) -> Result<(), LoadError> {
    thread::scope(|scope| {
        let (done, finished) = unbounded();
        let mut lanes = Vec::new();
        for (shard, intake) in intakes.iter_mut().enumerate() {
            let ((sender, blocks), done) = (unbounded(), done.clone());
            let builder = thread::Builder::new().name("loader".into());
            builder.spawn_scoped(scope, move || {
                allocator::count_as_loader(shard, || work(intake, &blocks, &done))
            })?;
            lanes.push((Block::default(), sender));
        }
        drop(done);
        let mut crew = Crew {
            lanes,
            finished,
            spare: Vec::new(),
            bytes_under_way: 0,
        };
        let outcome = read(&mut crew);
        for (block, sender) in crew.lanes {
            _ = sender.send(block);
        }
        // Damage can derail all that follows it, so the first fault in the file says most.
        let faults = (crew.finished.iter().filter_map(Result::err)).chain(outcome.err());
        faults.min_by_key(LoadError::offset).map_or(Ok(()), Err)
    })
}

fn work(intake: &mut Intake, blocks: &Receiver<Block>, done: &Sender<Result<Block, LoadError>>) {
    for block in blocks {
        if let Err(key) = intake.insert_all(&block) {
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

    #[cold]
    fn send(&mut self, shard: usize) -> Result<(), LoadError> {
        while self.bytes_under_way > BYTES_UNDER_WAY * self.lanes.len() || !self.finished.is_empty()
        {
            let mut block = (self.finished.recv()).expect("a thread reports before it ends")?;
            self.bytes_under_way -= block.size();
            if block.size() < 2 * BLOCK_BYTES {
                block.clear();
                self.spare.push(block);
            }
        }
        let (block, sender) = &mut self.lanes[shard];
        self.bytes_under_way += block.size();
        // A thread that has ended has reported why.
        _ = sender.send(std::mem::replace(
            block,
            self.spare.pop().unwrap_or_default(),
        ));
        Ok(())
    }
}
