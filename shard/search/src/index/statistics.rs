//! A partition's memory, and the figures of FT.INFO.

use super::{Cause, Column, Partition};
use crate::Error;
use crate::definition::{Failures, FieldStatistics, Statistics};
use crate::pipeline::Order;

/// What has happened to a partition.
#[derive(Default)]
pub(super) struct Tally {
    /// How many times a document has been indexed.
    pub(super) versions: u64,
    /// By field number, with the place of the latest.
    failures: Vec<(Order, Failures)>,
}

impl Tally {
    pub(super) fn fail(&mut self, key: &[u8], (field, error): (usize, Error), cause: Cause) {
        let order = match cause {
            Cause::Write(order) => order,
            _ => Partition::order_of_unwritten(key),
        };
        (self.failures).resize_with(self.failures.len().max(field + 1), Default::default);
        let last = Some((error, key.to_vec()));
        add(
            &mut self.failures[field],
            &(order, Failures { count: 1, last }),
        );
    }
}

fn add(sum: &mut (Order, Failures), (order, failures): &(Order, Failures)) {
    sum.1.count += failures.count;
    if failures.last.is_some() && *order >= sum.0 {
        (sum.0, sum.1.last) = (*order, failures.last.clone());
    }
}

impl Column {
    fn memory(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Texts(column, bytes) => column.memory() + bytes,
            Self::Numbers(column) => column.memory(),
            Self::Vectors(column) => column.memory(),
        }
    }
}

impl Partition {
    pub fn memory(&self) -> usize {
        let columns: usize = self.columns.iter().map(Column::memory).sum();
        let lists: usize = self.lists.iter().map(|it| it.memory()).sum();
        self.documents.memory().iter().sum::<usize>() + self.terms.memory() + columns + lists
    }

    /// How many documents it has, and how many of them have deadlines.
    pub fn counts(&self) -> (usize, usize) {
        self.documents.counts()
    }
}

/// The figures that an index's partitions have. A term counts once for each that has it.
pub fn statistics<'a>(partitions: impl Iterator<Item = &'a Partition>) -> Statistics {
    let (mut sum, mut failures, mut vector_bytes) = (Statistics::default(), Vec::new(), Vec::new());
    for partition in partitions {
        let [records, table, keys] = partition.documents.memory().map(|it| it as u64);
        let (terms, postings) = partition.terms.counts();
        sum.documents += partition.counts().0 as u64;
        sum.max_document_id += partition.tally.versions;
        sum.terms += terms as u64;
        sum.records += postings as u64;
        sum.record_bytes += partition.terms.memory() as u64;
        sum.position_bytes += records;
        sum.document_table_bytes += table;
        sum.key_table_bytes += keys;
        sum.total_bytes += partition.memory() as u64;
        failures.resize_with(partition.columns.len(), Default::default);
        vector_bytes.resize(partition.columns.len(), 0);
        (failures.iter_mut().zip(&partition.tally.failures)).for_each(|(sum, own)| add(sum, own));
        for (column, vector_bytes) in partition.columns.iter().zip(&mut vector_bytes) {
            let bytes = column.memory() as u64;
            match column {
                Column::None => {}
                Column::Texts(..) => sum.sortable_bytes += bytes,
                Column::Numbers(column) => {
                    sum.records += column.len() as u64;
                    sum.record_bytes += bytes;
                }
                Column::Vectors(_) => *vector_bytes += bytes,
            }
        }
    }
    let mut all = Default::default();
    failures.iter().for_each(|own| add(&mut all, own));
    sum.failures = all.1;
    for ((_, failures), vector_bytes) in failures.into_iter().zip(vector_bytes) {
        sum.fields.push(FieldStatistics {
            failures,
            vector_bytes,
            marked_deleted: 0,
        });
    }
    sum
}
