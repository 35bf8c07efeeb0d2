//! SORTBY and LIMIT, which are one step.

use std::cmp::Ordering;

use super::Row;
use crate::value::sort_order;

#[derive(Clone, Debug)]
pub(super) struct Arrangement {
    /// Each slot to sort by, and whether it descends.
    pub(super) keys: Vec<(usize, bool)>,
    pub(super) later_wins_ties: bool,
    pub(super) offset: usize,
    /// The offset and the count together.
    pub(super) end: usize,
}

impl Arrangement {
    /// No LIMIT or SORTBY at all.
    pub(super) const ALL: Self = Self {
        keys: Vec::new(),
        later_wins_ties: false,
        offset: 0,
        end: usize::MAX,
    };

    pub(super) fn order(&self, a: &Row, b: &Row) -> Ordering {
        let mut orders = self.keys.iter().map(|&(slot, descending)| {
            sort_order(a.slots[slot].as_ref(), b.slots[slot].as_ref(), descending)
        });
        (orders.find(|order| order.is_ne())).unwrap_or_else(|| match self.later_wins_ties {
            true => b.order.cmp(&a.order),
            false => a.order.cmp(&b.order),
        })
    }

    /// Keeps the best `end` rows. If that drops any, the worst that is kept comes last.
    pub(super) fn prune(&self, rows: &mut Vec<Row>) {
        if (1..rows.len()).contains(&self.end) {
            rows.select_nth_unstable_by(self.end - 1, |a, b| self.order(a, b));
        }
        rows.truncate(self.end);
    }

    /// Sorts and cuts the rows. Later steps see them in this order.
    pub(super) fn apply(&self, rows: &mut Vec<Row>) {
        self.prune(rows);
        rows.sort_unstable_by(|a, b| self.order(a, b));
        rows.drain(..self.offset.min(rows.len()));
        (0..).zip(rows).for_each(|(order, row)| row.order = order);
    }
}

/// The best rows so far, in at most twice as many as are wanted.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Leaders {
    pub(super) rows: Vec<Row>,
    #[serde(skip)]
    is_pruned: bool,
}

impl Leaders {
    /// A row that a newcomer must beat.
    pub(super) fn bar(&self, by: &Arrangement) -> Option<&Row> {
        self.is_pruned.then(|| &self.rows[by.end - 1])
    }

    /// Takes the row's slots if it may be among the best.
    pub(super) fn offer(&mut self, by: &Arrangement, row: &mut Row) {
        if by.end == 0 || self.bar(by).is_some_and(|bar| by.order(row, bar).is_gt()) {
            return;
        }
        self.rows.push(std::mem::take(row));
        if self.rows.len() / 2 >= by.end {
            by.prune(&mut self.rows);
            self.is_pruned = true;
        }
    }
}
