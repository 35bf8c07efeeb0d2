//! Dispatches a run of ordinary requests: small data commands that nothing about the server or the
//! session bears on. It does what `request` would for each, with all that they share done once.

use tessera_protocol::{Head, Shared};
use tessera_shard::Args;

use super::dispatch::{Dispatcher, MAX_SLICE_BYTES};
use crate::command::{Entry, names, registry};
use crate::host::cache;
use crate::order::{Op, Scope, Step};

impl Dispatcher<'_> {
    /// Whether nothing about the server or the session bears on an ordinary command.
    #[inline]
    pub(super) fn is_ordinary(&self) -> bool {
        let session = &*self.session;
        self.conditions.is_empty()
            && !(self.is_out_of_memory || self.is_monitored || self.busy.is_some())
            && !names::are_changed()
            && session.login.is_free()
            && session.transaction.is_none()
            && session.tracking.is_none()
            && !(session.is_muted() || session.is_asking || session.is_subscribed())
    }

    /// Takes up to `most` requests from the front of `input`, and tells their bytes and their number.
    #[inline(always)]
    pub(super) fn take_ordinary(&mut self, input: &[u8], most: usize) -> (usize, usize) {
        let (mut used, mut count, start) = (0, 0, self.batch.input.bytes.len());
        'heads: while let Some(head) = Head::read(&input[used..])
            && let Some(mut op) = self.ordinary_op(head, &input[used..])
        {
            loop {
                let (rest, spans) = (&input[used..], &mut self.batch.input.spans);
                let first_span = spans.len();
                let len =
                    (head.read_arguments(rest, spans)).filter(|len| !Shared::suits_request(*len));
                let Some(len) = len.filter(|_| self.claims(&mut op, rest, first_span)) else {
                    self.batch.input.spans.truncate(first_span);
                    break 'heads;
                };
                debug_assert!(self.is_admitted(&op, head, rest, first_span));
                cache::write_on(&mut self.batch.input.spans);
                let op = Op {
                    start: start + used,
                    first_span: first_span as u32,
                    unit: self.batch.steps.len() as u32,
                    ..op
                };
                let is_muted = false;
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.last_command = Some(op.entry);
                (used, count) = (used + len, count + 1);
                if count == most || used >= MAX_SLICE_BYTES {
                    break 'heads;
                } else if !head.begins(&input[used..]) {
                    break;
                }
            }
        }
        if count > 0 {
            self.batch.input.bytes.extend_from_slice(&input[..used]);
            self.count_commands(count);
        }
        (used, count)
    }

    #[inline(always)]
    fn ordinary_op(&self, head: Head, request: &[u8]) -> Option<Op> {
        let (name, words) = (head.name().of(request), head.arguments() as usize + 1);
        let repeats = |entry: &&Entry| entry.is_named(name);
        let entry = (self.session.last_command.filter(repeats)).or_else(|| registry().get(name))?;
        (entry.is_ordinary && entry.command.accepts(words)).then(|| Op {
            span_count: head.arguments(),
            is_brief: entry.brief_words == words,
            ..Op::new(entry, self.session, Scope::Alone)
        })
    }

    /// In a cluster, gives the op its slot. Tells whether it is this node's.
    #[inline(always)]
    fn claims(&mut self, op: &mut Op, request: &[u8], first_span: usize) -> bool {
        if !self.config.keyspace.cluster_enabled {
            return true;
        }
        let args = Args::new(request, &self.batch.input.spans[first_span..]);
        let located = self.cores.locate(self.session, op.entry, args);
        located
            .map(|claim| (self.claim, op.claim) = (claim, claim))
            .is_ok()
    }

    fn is_admitted(&mut self, op: &Op, head: Head, request: &[u8], first_span: usize) -> bool {
        let words = [&[head.name()], &self.batch.input.spans[first_span..]].concat();
        self.config.keyspace.cluster_enabled || self.admit(op.entry, request, &words).is_ok()
    }
}
