//! The figures of FT.INFO for a whole cluster.

use crate::definition::{Failures, Statistics};

/// A peer's number is cut off here, so that no sum of figures overflows.
const MAX_FIGURE: u64 = 1 << 56;

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more).min(MAX_FIGURE);
}

impl Failures {
    fn add(&mut self, other: Self) {
        add(&mut self.count, other.count);
        self.last = other.last.or(self.last.take());
    }
}

impl Statistics {
    /// Adds what the partitions of some nodes hold. Uses and cursors stay as they are.
    pub fn add_nodes(&mut self, nodes: Vec<Self>) {
        if nodes.iter().any(|it| it.progress.is_some()) {
            let done: f64 = nodes.iter().map(|it| it.progress.unwrap_or(1.0)).sum();
            self.progress = Some(done / nodes.len() as f64);
        }
        for node in nodes {
            add(&mut self.documents, node.documents);
            add(&mut self.max_document_id, node.max_document_id);
            add(&mut self.terms, node.terms);
            add(&mut self.records, node.records);
            add(&mut self.positions, node.positions);
            add(&mut self.record_bytes, node.record_bytes);
            add(&mut self.position_bytes, node.position_bytes);
            add(&mut self.document_table_bytes, node.document_table_bytes);
            add(&mut self.sortable_bytes, node.sortable_bytes);
            add(&mut self.key_table_bytes, node.key_table_bytes);
            add(&mut self.tag_dictionary_bytes, node.tag_dictionary_bytes);
            add(&mut self.term_dictionary_bytes, node.term_dictionary_bytes);
            add(&mut self.total_bytes, node.total_bytes);
            self.indexing_ms += node.indexing_ms;
            self.out_of_memory |= node.out_of_memory;
            self.failures.add(node.failures);
            let count = self.fields.len().max(node.fields.len());
            self.fields.resize_with(count, Default::default);
            for (sum, field) in self.fields.iter_mut().zip(node.fields) {
                sum.failures.add(field.failures);
                add(&mut sum.vector_bytes, field.vector_bytes);
                add(&mut sum.marked_deleted, field.marked_deleted);
            }
        }
    }
}
