//! The buffers that a core keeps for reuse: bounded while it is busy, and given back when it is quiet.

use super::Core;
use super::batch::Batch;
use super::part::Part;

/// The most that a busy core's spare batches keep from one trim to the next.
const MAX_SPARE_BATCH_BYTES: usize = 2 << 20;

fn bytes<T>(buffer: &Vec<T>) -> usize {
    buffer.capacity() * size_of::<T>()
}

impl Part {
    fn memory(&self) -> usize {
        size_of::<Self>()
            + bytes(&self.ops)
            + bytes(&self.ends)
            + bytes(&self.reply.bytes)
            + bytes(&self.effects.bytes)
            + bytes(&self.effects.records)
            + bytes(&self.notifications)
            + bytes(&self.held_news)
            + bytes(&self.lines)
    }
}

impl Batch {
    /// Of one that is at home.
    fn memory(&mut self) -> usize {
        let parts: usize = self.parts.at_home().map(|part| part.memory()).sum();
        parts
            + bytes(&self.input.bytes)
            + bytes(&self.input.spans)
            + bytes(&self.local.bytes)
            + bytes(&self.steps)
            + bytes(&self.queued)
            + bytes(&self.pieces)
    }
}

impl Core<'_> {
    /// Frees what it need not keep, and returns the bytes that it keeps.
    pub(crate) fn trim_spares(&mut self, is_quiet: bool) -> usize {
        if is_quiet {
            (self.spare_batches, self.spare_buffers, self.spans) = Default::default();
            if self.batch.steps.is_empty() {
                self.batch = Batch::new(self.server.shards());
            }
            if self.connections.len() < self.connections.capacity() / 4 {
                self.connections.shrink_to_fit();
                self.slots.shrink_to_fit();
            }
        }
        let mut kept = 0;
        self.spare_batches.retain_mut(|batch| {
            let total = kept + batch.memory();
            let fits = total <= MAX_SPARE_BATCH_BYTES;
            if fits {
                kept = total;
            }
            fits
        });
        kept + self.spare_buffers.iter().map(bytes).sum::<usize>()
    }
}
