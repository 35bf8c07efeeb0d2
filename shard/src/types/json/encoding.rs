//! The encoding of a large document at one instant, read a range at a time.

use std::ops::Range;
use std::sync::Arc;

use super::branch::Branch;
use super::cbor;

/// Reading is quick while each range starts where the last one ended.
pub(crate) struct Encoding {
    top: Arc<Branch>,
    /// The branches that are being read, each with its next run.
    open: Vec<(Arc<Branch>, usize)>,
    /// A run's bytes or a branch's head, and where that starts.
    piece: Arc<[u8]>,
    start: usize,
    /// The branch whose head is the next piece.
    entering: Option<Arc<Branch>>,
}

impl Encoding {
    pub(super) fn new(top: Arc<Branch>) -> Self {
        Self {
            open: vec![(top.clone(), 0)],
            top,
            piece: Arc::default(),
            start: 0,
            entering: None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.top.runs()[0].size()
    }

    pub(crate) fn read(&mut self, range: Range<usize>) -> Vec<u8> {
        if range.start < self.start {
            *self = Self::new(self.top.clone());
        }
        let mut out = Vec::with_capacity(range.len());
        loop {
            let within = |at: usize| at.saturating_sub(self.start).min(self.piece.len());
            out.extend_from_slice(&self.piece[within(range.start)..within(range.end)]);
            if out.len() == range.len() {
                return out;
            }
            self.start += self.piece.len();
            self.piece = self.next_piece();
        }
    }

    fn next_piece(&mut self) -> Arc<[u8]> {
        if let Some(branch) = self.entering.take() {
            let mut head = Vec::new();
            cbor::push_container_head(&mut head, branch.is_object(), branch.len());
            self.open.push((branch, 0));
            return head.into();
        }
        loop {
            let (branch, next) = self.open.last_mut().expect("the range is in the document");
            if let Some(run) = branch.runs().get(*next) {
                (self.entering, *next) = (run.child.clone(), *next + 1);
                return run.bytes.clone();
            }
            self.open.pop();
        }
    }
}
