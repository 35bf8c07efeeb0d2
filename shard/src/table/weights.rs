//! The memory of each hash slot's keys, which is kept only if CLUSTER SLOT-STATS is to show it.
//!
//! A table tells of a change only before it happens. So a key leaves its slot's sum then, and returns
//! when another key is about to change or the sums are read.

use tessera_protocol::{SLOTS, slot};

use super::{Handle, Table};

pub(super) struct Weights {
    /// By slot, divided by the number of shards.
    sums: Vec<usize>,
    shards: u16,
    /// The key that is in no sum, if `is_open`.
    key: Vec<u8>,
    is_open: bool,
}

impl Weights {
    fn sum(&mut self, slot: u16) -> &mut usize {
        &mut self.sums[usize::from(slot / self.shards)]
    }

    fn open(&mut self, key: &[u8]) {
        key.clone_into(&mut self.key);
        self.is_open = true;
    }
}

impl Table {
    /// Has an empty table weigh its slots. It belongs to one of this many shards.
    pub(crate) fn weigh_slots(&mut self, shards: usize) {
        self.weights = Some(Box::new(Weights {
            sums: vec![0; SLOTS.div_ceil(shards)],
            shards: shards as u16,
            key: Vec::new(),
            is_open: false,
        }));
        self.review_watching();
    }

    pub(crate) fn stop_weighing(&mut self) {
        self.weights = None;
        self.review_watching();
    }

    /// The sum of what MEMORY USAGE gives for a slot's keys, or 0 if they are not weighed.
    pub(crate) fn weight_of_slot(&mut self, slot: u16) -> usize {
        self.with_weights(|table, weights| {
            table.close(weights);
            *weights.sum(slot)
        })
    }

    #[inline(never)]
    pub(super) fn weigh_before_insertion(&mut self, key: &[u8]) {
        self.with_weights(|table, weights| {
            table.close(weights);
            weights.open(key);
        });
    }

    pub(super) fn weigh_before_change(&mut self, handle: Handle) {
        self.with_weights(|table, weights| {
            let entry = table.store.entry(handle);
            if !(weights.is_open && weights.key == entry.key()) {
                table.close(weights);
                let sum = weights.sum(slot(entry.key()));
                *sum = sum.saturating_sub(entry.memory());
                weights.open(entry.key());
            }
        });
    }

    fn with_weights<T: Default>(&mut self, action: impl FnOnce(&Self, &mut Weights) -> T) -> T {
        let mut weights = self.weights.take();
        let outcome = weights.as_mut().map(|weights| action(self, weights));
        self.weights = weights;
        outcome.unwrap_or_default()
    }

    fn close(&self, weights: &mut Weights) {
        if std::mem::take(&mut weights.is_open)
            && let Some(location) = self.find(self.hash(&weights.key), &weights.key)
        {
            *weights.sum(slot(&weights.key)) += self.entry(location).memory();
        }
    }
}
