//! Where shards meet for the commands that need them together.
//!
//! Each shard lends itself when it reaches the rendezvous in its inbox. All inboxes have the same
//! order and a shard waits for nothing else, so the earliest rendezvous can always finish.

use parking_lot::Mutex;
use tessera_shard::{Shard, ShardSet};

use super::part::Part;

pub(super) struct Gathering {
    #[expect(clippy::vec_box, reason = "a shard is lent by its box")]
    pub(crate) shards: Vec<Box<Shard>>,
    pub(crate) part: Box<Part>,
}

pub(crate) struct Rendezvous {
    expected: usize,
    gathering: Mutex<Option<Gathering>>,
}

impl Rendezvous {
    pub(crate) fn new(shards: ShardSet, part: Box<Part>) -> Self {
        let (expected, shards) = (shards.len(), Vec::with_capacity(shards.len()));
        let gathering = Mutex::new(Some(Gathering { shards, part }));
        Self {
            expected,
            gathering,
        }
    }

    /// Gives access to the work, unless all the shards have arrived.
    pub(super) fn with_part<T>(&self, action: impl FnOnce(&mut Part) -> T) -> Option<T> {
        Some(action(&mut self.gathering.lock().as_mut()?.part))
    }

    /// Lends a shard. The last to arrive gets them all, in ascending order, with the work.
    pub(super) fn arrive(&self, shard: Box<Shard>) -> Option<Gathering> {
        let mut gathering = self.gathering.lock();
        gathering
            .as_mut()
            .expect("each shard arrives once")
            .shards
            .push(shard);
        let mut gathering =
            gathering.take_if(|gathering| gathering.shards.len() == self.expected)?;
        gathering
            .shards
            .sort_unstable_by_key(|shard| shard.number());
        Some(gathering)
    }
}
