//! Numbers each shard's jobs, so that they can be sent outside the publish lock and still run in order.

use tessera_shard::{MAX_SHARDS, ShardSet};

use super::mailbox::{Job, Mailbox, ShardMessage};
use super::probe;

/// A job's number among those of its shard.
pub(super) type Place = u64;

/// Each shard's next place.
#[derive(Clone, Copy)]
pub(crate) struct Places(pub(crate) [Place; MAX_SHARDS]);

impl Places {
    /// The caller must send each of the shards a job for its place, without waiting for anything.
    #[inline]
    pub(crate) fn take(&mut self, shards: ShardSet) -> Self {
        let taken = *self;
        for shard in shards.iter() {
            self.0[shard] += 1;
        }
        taken
    }

    /// Fills a place on every shard. Waking comes last, since a woken core may take this one's CPU.
    pub(super) fn send_to_all(self, mailboxes: &[Mailbox], job: impl Fn() -> Job) {
        for (shard, mailbox) in mailboxes.iter().enumerate() {
            if shard < 2 {
                probe::meanwhile();
            }
            mailbox.assign(ShardMessage::Placed(self.0[shard], job()));
        }
        mailboxes.iter().for_each(Mailbox::wake);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_shards_advance() {
        let mut places = Places([7; MAX_SHARDS]);
        let taken = [(); 2].map(|()| places.take(ShardSet::only(3)).0[3]);
        assert_eq!((taken, places.0[2]), ([7, 8], 7));
    }
}
