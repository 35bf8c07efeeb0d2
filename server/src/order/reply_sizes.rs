//! Sizes batches by their replies, taking those of the latest part as a guide.
//!
//! A batch of the usual number of long replies would outgrow the cache, and be copied each time that its
//! buffer grows.

use super::batch::Batch;
use super::part::Part;
use super::replies::MAX_COPIED_REPLIES;

/// Shorter replies never fill a batch before its steps do.
const LONG_REPLY: usize = 512;
/// With several shards, each part is worth its messages at this size.
const FULL_PART: usize = 64 * 1024;
const MAX_ROOM: usize = 512 * 1024;

#[derive(Default)]
pub(super) struct ReplySizes {
    /// The mean length of a reply, or 0 if that is not long.
    mean: usize,
}

impl ReplySizes {
    #[inline]
    pub(super) fn note(&mut self, part: &Part) {
        let (bytes, replies) = (part.reply.bytes.len(), part.ends.len());
        if replies > 0 {
            self.mean = if bytes < LONG_REPLY * replies {
                0
            } else {
                bytes / replies
            };
        }
    }

    /// Whether the replies that a batch is likely to get are enough. On one shard, that is as soon as they
    /// can be handed over, which they are if they are all one slice's.
    #[inline]
    pub(super) fn fill(&self, batch: &Batch, shards: usize) -> bool {
        let enough = if shards == 1 {
            MAX_COPIED_REPLIES
        } else {
            shards * FULL_PART
        };
        batch.steps.len() * self.mean > enough
    }

    #[inline]
    pub(super) fn make_room(&self, batch: &mut Batch) {
        if self.mean > 0 {
            for part in batch.parts.at_home() {
                let likely = part.planned as usize * self.mean;
                part.reply
                    .bytes
                    .reserve((likely + likely / 16).min(MAX_ROOM));
            }
        }
    }
}
