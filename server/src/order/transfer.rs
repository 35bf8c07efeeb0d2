//! Fetches a part's buffers as it changes cores.

use tessera_shard::prefetch;

use super::part::{Input, Op, Part};
use crate::host::cache;

/// How many ops ahead of the one that runs a request is fetched: before `Lookahead` hashes its keys.
const REQUESTS_AHEAD: usize = 40;
/// The length of a request is guessed from this, since its spans have yet to come.
const USUAL_ARGUMENT_BYTES: usize = 21;

impl Part {
    /// It is about to run on another core than its batch's.
    #[inline(never)]
    pub(super) fn begin_away(&mut self, input: &Input) {
        self.has_travelled = true;
        cache::begin_reading(&self.ops);
        cache::begin_writing(self.ends.spare_capacity_mut());
        cache::begin_writing(self.reply.bytes.spare_capacity_mut());
        (self.ops.iter().take(REQUESTS_AHEAD)).for_each(|op| input.fetch(op));
    }

    /// Then call this before each of its ops.
    #[inline(always)]
    pub(super) fn continue_away(&mut self, input: &Input, ops: &[Op], at: usize) {
        cache::read_on(ops, at + REQUESTS_AHEAD);
        if let Some(op) = ops.get(at + REQUESTS_AHEAD) {
            input.fetch(op);
        }
        cache::write_on(&mut self.ends);
        cache::write_on(&mut self.reply.bytes);
    }

    /// It has come back from there.
    #[inline(never)]
    pub(super) fn fetch_results(&self) {
        cache::begin_reading(&self.ends);
        cache::begin_reading(&self.reply.bytes);
        cache::begin_reading(&self.effects.records);
        cache::begin_reading(&self.effects.bytes);
        cache::begin_reading(&self.pushes.list);
        cache::begin_reading(&self.pushes.bytes);
    }
}

impl Input {
    #[inline(always)]
    fn fetch(&self, op: &Op) {
        prefetch(self.spans.as_ptr().wrapping_add(op.first_span as usize));
        let request = &self.bytes[op.start..];
        let len = (op.span_count as usize + 2) * USUAL_ARGUMENT_BYTES;
        cache::begin_reading(&request[..len.min(request.len())]);
    }
}
