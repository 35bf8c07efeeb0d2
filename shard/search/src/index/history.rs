//! What a partition keeps so that a query can see it as it was at the query's place in the order.
//!
//! Each view has an **epoch**, and a change belongs to the epoch of the next view. A write makes a new
//! **version** of its document, with a number of its own. If an open view sees the old version, that
//! stays in the index as a **ghost**, with a copy of its content, until the view has closed.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{DocumentId, Epoch};
use crate::content::{Content, Image};

#[derive(Default)]
pub(super) struct History {
    /// That of changes now, and of the next view.
    pub(super) epoch: Epoch,
    /// The oldest and the newest view that may be open.
    pub(super) views: Option<(Epoch, Epoch)>,
    /// The versions that some open view does not see yet. Their numbers may have been used again.
    births: VecDeque<(Epoch, DocumentId)>,
    /// The ghosts, each with the first epoch that does not see it.
    deaths: VecDeque<(Epoch, DocumentId)>,
    images: HashMap<DocumentId, Image>,
}

impl History {
    pub(super) fn open_view(&mut self) -> Epoch {
        let epoch = self.epoch;
        self.views = Some((self.views.map_or(epoch, |(oldest, _)| oldest), epoch));
        self.epoch += 1;
        epoch
    }

    /// Whether an open view sees a current version.
    #[inline]
    pub(super) fn is_viewed(&self, born: Epoch) -> bool {
        self.views.is_some_and(|(_, newest)| born <= newest)
    }

    pub(super) fn oldest(&self) -> Epoch {
        self.views.map_or(self.epoch, |(oldest, _)| oldest)
    }

    pub(super) fn note_birth(&mut self, document: DocumentId, born: Epoch) {
        if born > self.oldest() && self.births.back() != Some(&(self.epoch, document)) {
            self.births.push_back((self.epoch, document));
        }
    }

    pub(super) fn add_ghost(&mut self, document: DocumentId, image: Image) {
        self.deaths.push_back((self.epoch, document));
        self.images.insert(document, image);
    }

    /// Takes a ghost that no open view sees.
    pub(super) fn pop_ghost(&mut self) -> Option<DocumentId> {
        let oldest = self.oldest();
        let Some(&(_, document)) = self.deaths.front().filter(|(died, _)| *died <= oldest) else {
            let seen = self.births.partition_point(|(born, _)| *born <= oldest);
            self.births.drain(..seen);
            if self.views.is_none() && self.births.capacity() + self.deaths.capacity() > 4096 {
                (self.births, self.deaths, self.images) = Default::default();
            }
            return None;
        };
        self.deaths.pop_front();
        self.images.remove(&document);
        Some(document)
    }

    pub(super) fn image(&self, document: DocumentId) -> Option<&dyn Content> {
        Some(&**self.images.get(&document)?)
    }

    pub(super) fn ghosts(&self) -> impl ExactSizeIterator<Item = DocumentId> {
        self.deaths.iter().map(|(_, document)| *document)
    }

    /// The versions in the index that a view does not see, in order. `born` tells the epoch of one that
    /// is there.
    pub(super) fn hidden(
        &self,
        view: Epoch,
        born: impl Fn(DocumentId) -> Option<Epoch>,
    ) -> Vec<DocumentId> {
        let dead = self.deaths.iter().take_while(|(died, _)| *died <= view);
        let unborn = (self.births.iter().rev())
            .take_while(|(epoch, _)| *epoch > view)
            .filter(|(_, document)| born(*document).is_some_and(|born| born > view));
        let mut hidden = Vec::from_iter(dead.chain(unborn).map(|(_, document)| *document));
        hidden.sort_unstable();
        hidden.dedup();
        hidden
    }
}
