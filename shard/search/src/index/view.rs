//! A partition as it was at a query's place in the order.

use super::documents::Documents;
use super::terms::{TermId, Terms};
use super::vectors::{Labels, VectorColumn};
use super::{Column, DocumentId, Epoch, NumberColumn, Partition, Schema};
use crate::content::{Content, Keyspace};
use crate::definition::FieldKind;
use crate::value::Value;

/// Its terms and columns also have the `hidden` documents, which a query must leave out.
pub(crate) struct View<'a> {
    partition: &'a Partition,
    keyspace: &'a dyn Keyspace,
    pub(crate) epoch: Epoch,
    pub(crate) shard: usize,
    pub(crate) schema: &'a Schema,
    pub(crate) documents: &'a Documents,
    pub(crate) terms: &'a Terms,
    /// In order.
    pub(crate) hidden: Vec<DocumentId>,
}

impl<'a> View<'a> {
    pub(crate) fn new(partition: &'a Partition, epoch: Epoch, keyspace: &'a dyn Keyspace) -> Self {
        let documents = &partition.documents;
        let born = |id| (documents.present.contains(id)).then(|| documents.all[id].born);
        Self {
            partition,
            keyspace,
            epoch,
            shard: partition.shard,
            schema: &partition.schema,
            documents,
            terms: &partition.terms,
            hidden: partition.history.hidden(epoch, born),
        }
    }

    pub(crate) fn sees(&self, id: DocumentId) -> bool {
        self.hidden.binary_search(&id).is_err()
    }

    pub(crate) fn len(&self) -> usize {
        self.documents.numbers.in_use() - self.hidden.len()
    }

    pub(crate) fn total_length(&self) -> u64 {
        let hidden = (self.hidden.iter()).map(|id| u64::from(self.documents.lengths[*id]));
        self.documents.total_length - hidden.sum::<u64>()
    }

    /// How many documents have a term.
    pub(crate) fn count(&self, term: TermId) -> usize {
        let postings = self.terms.postings(term);
        if postings.len() < self.hidden.len() {
            return postings
                .chunks()
                .flatten()
                .filter(|it| self.sees(it.document))
                .count();
        }
        let mut cursor = postings.cursor();
        let has_it = |id: &&DocumentId| {
            (cursor.seek(|it| { it.document } < **id)).is_some_and(|it| { it.document } == **id)
        };
        postings.len() - self.hidden.iter().filter(has_it).count()
    }

    fn ghosts(&self) -> impl Iterator<Item = DocumentId> {
        self.partition.history.ghosts().filter(|id| self.sees(*id))
    }

    /// The versions that some keys had, in order, among others that are hidden.
    pub(crate) fn find_all(&self, sorted_keys: &[Vec<u8>]) -> Vec<DocumentId> {
        let is_named = |id: &DocumentId| {
            (sorted_keys.binary_search_by(|key| (**key).cmp(self.documents.key(*id)))).is_ok()
        };
        let current = sorted_keys
            .iter()
            .filter_map(|key| self.documents.find(key));
        let mut found = Vec::from_iter(current.chain(self.ghosts().filter(is_named)));
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The version that had a node which this view sees.
    pub(crate) fn holder(&self, field: usize, node: u32) -> Option<DocumentId> {
        let reader = self.schema.graphs[field].as_ref()?.read();
        let holds = |id: &DocumentId| self.vectors(field).nodes(*id).contains(&node);
        Some(Labels::read(reader.labels(node)?).document())
            .filter(|id| holds(id) && self.sees(*id))
            .or_else(|| self.ghosts().find(holds))
    }

    pub(crate) fn with_content<T>(
        &self,
        id: DocumentId,
        read: impl FnOnce(&dyn Content) -> Option<T>,
    ) -> Option<T> {
        let document = &self.documents.all[id];
        match self.partition.history.image(id) {
            Some(image) => read(image),
            None => read(
                &*self
                    .keyspace
                    .content(document.record.key(), document.deadline)?,
            ),
        }
    }

    pub(crate) fn numbers(&self, field: usize) -> &'a NumberColumn {
        match &self.partition.columns[field] {
            Column::Numbers(column) => column,
            _ => unreachable!("the query has checked the field's type"),
        }
    }

    pub(crate) fn vectors(&self, field: usize) -> &'a VectorColumn {
        match &self.partition.columns[field] {
            Column::Vectors(column) => column,
            _ => unreachable!("the query has checked the field's type"),
        }
    }

    /// By field number, about how many vectors it has.
    pub(crate) fn vector_counts(&self) -> impl Iterator<Item = usize> {
        self.partition.columns.iter().map(|column| match column {
            Column::Vectors(column) => column.len(),
            _ => 0,
        })
    }

    /// Whether a SORTABLE field has its values from a JSON array, or from several matches.
    #[inline]
    pub(crate) fn is_list(&self, field: usize, id: DocumentId) -> bool {
        self.partition.lists[field].contains(id)
    }

    /// The value of a NUMERIC field, or of a SORTABLE one.
    #[inline]
    pub(crate) fn sortable(&self, field: usize, id: DocumentId) -> Option<Value> {
        match (
            &self.partition.columns[field],
            &self.schema.definition.fields[field].kind,
        ) {
            (Column::Numbers(column), FieldKind::Numeric) => column.first(id).map(Value::Number),
            (Column::Texts(column, _), _) => column.get(id)?.clone().map(Value::Text),
            _ => self.with_content(id, |content| {
                self.schema.sources[field].value(content, crate::content::JsonForm::First)
            }),
        }
    }
}
