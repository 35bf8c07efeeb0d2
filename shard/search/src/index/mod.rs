//! A **partition**: one shard's share of an index.
//!
//! Documents have dense numbers, which are used again. A change is applied at once and in full, so
//! nothing is left for a collector, and the counts that scores use are exact.

mod analysis;
pub(crate) mod bitmap;
mod documents;
mod extract;
mod history;
mod numbers;
mod pages;
pub(crate) mod record;
pub(crate) mod schema;
pub(crate) mod sorted;
mod statistics;
pub(crate) mod terms;
pub(crate) mod vectors;
mod view;

use std::hash::BuildHasher;
use std::sync::Arc;

use fastrand::Rng;
use foldhash::quality::{FixedState, RandomState};
use smallvec::SmallVec;

use self::bitmap::Bitmap;
pub use self::documents::NEVER;
use self::documents::{Document, Documents};
use self::extract::{Extract, Values};
use self::history::History;
pub(crate) use self::numbers::NumberColumn;
use self::pages::Pages;
pub use self::schema::Schema;
use self::statistics::Tally;
pub use self::statistics::statistics;
use self::terms::Terms;
use self::vectors::{Held, Owner, VectorColumn};
pub(crate) use self::view::View;
use crate::content::{Content, Image, Millis};
use crate::definition::FieldKind;
use crate::pipeline::Order;
use crate::settings::SearchSettings;
use crate::text::fold_sortable;
use crate::value::Text;

pub(crate) type DocumentId = u32;
/// The number of a view among those of its partition.
pub type Epoch = u64;

/// What a step of indexing pays for a document, apart from its values. A unit is about 0.2 µs.
const COST_OF_A_DOCUMENT: usize = 8;

/// Why a key is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// It has this place in the order of indexing, which must be 2⁶⁴ or more.
    Write(Order),
    /// Some of it has expired. It keeps its place.
    Expiry,
    /// It was there before the index or its latest field, so all open views see it.
    Backfill,
}

/// What a key holds now.
pub struct Version<'a> {
    pub content: &'a dyn Content,
    /// No part of it expires before this time. It is `NEVER` only if none has a deadline.
    pub deadline: Millis,
}

enum Column {
    None,
    /// The first value of a SORTABLE text or tag, and the bytes that those own.
    Texts(Pages<Option<Text>>, usize),
    Numbers(NumberColumn),
    Vectors(VectorColumn),
}

pub struct Partition {
    schema: Arc<Schema>,
    shard: usize,
    documents: Documents,
    terms: Terms,
    /// By field number.
    columns: Vec<Column>,
    /// By field number, the documents that have it among their `Extract::lists`.
    lists: Vec<Bitmap>,
    history: History,
    tally: Tally,
    hasher: RandomState,
    rng: Rng,
}

impl Partition {
    pub fn new(schema: Arc<Schema>, shard: usize, seed: u64) -> Self {
        let mut partition = Self {
            schema: schema.clone(),
            shard,
            documents: Documents::default(),
            terms: Terms::default(),
            columns: Vec::new(),
            lists: Vec::new(),
            history: History::default(),
            tally: Tally::default(),
            hasher: RandomState::default(),
            rng: Rng::with_seed(seed),
        };
        partition.revise(schema);
        partition
    }

    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Takes a schema that comes from `Schema::revise`.
    pub fn revise(&mut self, schema: Arc<Schema>) {
        let fields = schema.definition.fields.iter().zip(&schema.graphs);
        for (field, graph) in fields.skip(self.columns.len()) {
            self.columns.push(match &field.kind {
                FieldKind::Numeric | FieldKind::Geo => Column::Numbers(NumberColumn::default()),
                FieldKind::Vector(field) => {
                    let ef = field.hnsw.as_ref().map(|hnsw| hnsw.ef_construction);
                    Column::Vectors(VectorColumn::new(
                        schema::space_of(field),
                        graph.clone().zip(ef),
                    ))
                }
                _ if field.sortable => Column::Texts(Pages::default(), 0),
                _ => Column::None,
            });
        }
        self.lists.resize_with(self.columns.len(), Bitmap::default);
        self.schema = schema;
    }

    pub fn open_view(&mut self) -> Epoch {
        self.history.open_view()
    }

    /// All views but those from the first of these to the second have closed.
    pub fn keep_views(&mut self, open: Option<(Epoch, Epoch)>) {
        self.history.views = open;
        while let Some(ghost) = self.history.pop_ghost() {
            self.remove(ghost);
        }
        self.purge_vectors();
    }

    /// If an open view sees the key's document, the horizon with which to make its image.
    pub fn viewed_at(&self, key: &[u8]) -> Option<Millis> {
        let document = &self.documents.all[self.documents.find(key)?];
        (self.history.is_viewed(document.born)).then_some(document.deadline)
    }

    /// A key of which something has expired since it was indexed.
    pub fn first_due(&self, now: Millis) -> Option<&[u8]> {
        self.documents
            .first_due(now)
            .map(|id| self.documents.key(id))
    }

    /// The current documents' keys, each with its place in the order of indexing.
    pub fn keys(&self) -> impl Iterator<Item = (Order, &[u8])> {
        let present = self.documents.present.to_vec().into_iter();
        (present.filter(|id| self.history.image(*id).is_none()))
            .map(|id| (self.documents.orders[id], self.documents.key(id)))
    }

    /// The place of a key that was there before its index. It is the same on any shard.
    pub fn order_of_unwritten(key: &[u8]) -> Order {
        FixedState::with_seed(0).hash_one(key).into()
    }

    /// Brings a key's document up to date, and tells what that cost. `image` is what it was before, which
    /// must be given if `viewed_at` says so, except in a backfill.
    pub fn update(
        &mut self,
        (key, version): (&[u8], Option<Version>),
        cause: Cause,
        image: Option<Image>,
        settings: &SearchSettings,
    ) -> usize {
        let (schema, old) = (self.schema.clone(), self.documents.find(key));
        let version = version.filter(|version| schema.admits(key, version.content));
        let new = version.as_ref().and_then(|version| {
            let extract = Extract::of(&schema, version.content);
            let extract = extract
                .map_err(|failure| self.tally.fail(key, failure, cause))
                .ok()?;
            Some((
                extract.fingerprint(&schema, &self.hasher),
                version.deadline,
                extract,
            ))
        });
        let (order, born) = match (cause, old) {
            (Cause::Write(order), _) => (order, self.history.epoch),
            (Cause::Expiry, Some(id)) => (self.documents.orders[id], self.history.epoch),
            (Cause::Backfill, Some(id)) => (self.documents.orders[id], self.documents.all[id].born),
            (Cause::Backfill, None) => (Self::order_of_unwritten(key), 0),
            (Cause::Expiry, None) => (Self::order_of_unwritten(key), self.history.epoch),
        };
        let image = image
            .filter(|_| old.is_some_and(|id| self.history.is_viewed(self.documents.all[id].born)));
        self.tally.versions +=
            u64::from(new.is_some() && (old.is_none() || cause != Cause::Backfill));
        if let (Some(id), Some((fingerprint, deadline, _)), None) = (old, &new, &image)
            && self.documents.all[id].fingerprint == *fingerprint
        {
            self.documents.orders[id] = order;
            self.documents.set_deadline(id, *deadline);
            return COST_OF_A_DOCUMENT;
        }
        let mut held = old.map_or_else(SmallVec::new, |id| self.supersede(id, image));
        let mut cost = COST_OF_A_DOCUMENT;
        if let Some((fingerprint, deadline, extract)) = new {
            let id = self.documents.numbers.take();
            let analysis = analysis::post(
                &mut self.terms,
                (id, key),
                &extract,
                &schema.definition,
                settings,
            );
            let document = Document {
                record: analysis.record,
                fingerprint,
                born,
                deadline,
                max_frequency: analysis.max_frequency,
                score: extract.score,
            };
            self.documents.insert(id, document, analysis.length, order);
            self.history.note_birth(id, born);
            cost += analysis.occurrences * 2 + self.fill_columns(id, &extract, &mut held);
        }
        for (number, held) in held {
            if let Column::Vectors(column) = &mut self.columns[number] {
                column.retire(held, self.history.epoch);
            }
        }
        self.purge_vectors();
        if self.documents.numbers.in_use() == 0 && self.documents.numbers.end() > 1024 {
            self.start_afresh();
        }
        cost
    }

    /// Removes a version, or makes it a ghost, and gives its vectors by field.
    fn supersede(&mut self, id: DocumentId, image: Option<Image>) -> SmallVec<[(usize, Held); 2]> {
        let release = |(number, column): (usize, &mut Column)| match column {
            Column::Vectors(column) => Some((number, column.release(id, image.is_some()))),
            _ => None,
        };
        let held = self
            .columns
            .iter_mut()
            .enumerate()
            .filter_map(release)
            .collect();
        self.documents.supersede(id);
        match image {
            Some(image) => self.history.add_ghost(id, image),
            None => self.remove(id),
        }
        held
    }

    fn fill_columns(
        &mut self,
        id: DocumentId,
        extract: &Extract,
        old: &mut [(usize, Held)],
    ) -> usize {
        let mut cost = 0;
        (extract.lists.iter()).for_each(|number| self.lists[*number].insert(id));
        for (number, (column, values)) in self.columns.iter_mut().zip(&extract.fields).enumerate() {
            match (column, values) {
                (Column::Numbers(column), Values::Numbers(numbers)) => {
                    column.insert(id, numbers);
                    cost += numbers.len();
                }
                (Column::Texts(column, bytes), Values::Texts(texts)) if !texts.is_empty() => {
                    let is_unnormalized = self.schema.definition.fields[number].unnormalized;
                    let text = match is_unnormalized || extract.lists.contains(&number) {
                        true => Text::from(&*texts[0]),
                        false => Text::from(&*fold_sortable(&texts[0])),
                    };
                    *bytes += text.memory();
                    column[id] = Some(text);
                }
                (Column::Vectors(column), Values::Texts(raw)) => {
                    let fingerprint = self.hasher.hash_one(values);
                    let old = old.iter_mut().find(|(field, _)| *field == number);
                    if !old.is_some_and(|(_, old)| column.inherit(id, old, fingerprint)) {
                        let owner = Owner {
                            shard: self.shard,
                            document: id,
                            born: self.documents.all[id].born,
                            rng: &mut self.rng,
                        };
                        cost += column.insert(raw, fingerprint, owner);
                    }
                }
                _ => {}
            }
        }
        cost
    }

    fn remove(&mut self, id: DocumentId) {
        for term in self.documents.remove(id).terms() {
            self.terms.remove_posting(term, id);
        }
        for (column, lists) in self.columns.iter_mut().zip(&mut self.lists) {
            if lists.contains(id) {
                lists.remove(id);
            }
            match column {
                Column::None => {}
                Column::Texts(column, bytes) => {
                    *bytes -= column.take(id).map_or(0, |it| it.memory())
                }
                Column::Numbers(column) => column.remove(id),
                Column::Vectors(column) => _ = column.release(id, false),
            }
        }
    }

    fn purge_vectors(&mut self) {
        for column in &mut self.columns {
            if let Column::Vectors(column) = column {
                column.purge(self.history.oldest());
            }
        }
    }

    /// Gives back the room that documents which are gone have left.
    fn start_afresh(&mut self) {
        if self.history.views.is_none() {
            (self.documents, self.terms, self.columns, self.lists) = Default::default();
            self.revise(self.schema.clone());
        }
    }
}
