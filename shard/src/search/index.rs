//! Keeps one shard's partition of an index in step with its keys, and with the views that are open on it.

use std::collections::VecDeque;
use std::sync::Arc;

use tessera_search::content::Image;
use tessera_search::execution::Activity;
use tessera_search::index::{Cause, Epoch, Partition, Schema, Version};
use tessera_search::settings::SearchSettings;

use super::backfill::{Backfill, STEP};
use super::content::{Live, image, key_type};
use super::{DATABASE, Inquiry};
use crate::Millis;
use crate::table::Entry;
use crate::tables::Tables;

/// What an index reads of its shard.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub(super) tables: &'a Tables,
    pub(super) settings: &'a SearchSettings,
    pub(super) now: Millis,
}

pub(crate) struct Index {
    pub(crate) partition: Partition,
    pub(crate) activity: Arc<Activity>,
    backfill: Option<Backfill>,
    /// The oldest first. Some may have ended.
    pub(super) views: VecDeque<(Epoch, Arc<Inquiry>)>,
    /// A key that may be about to change, and what the open views see of it.
    before: Option<(Box<[u8]>, Image)>,
    /// As last counted: all its bytes, and the share of the documents that have deadlines.
    pub(super) memory: [usize; 2],
}

impl Index {
    pub(super) fn new(partition: Partition, activity: Arc<Activity>) -> Self {
        Self {
            partition,
            activity,
            backfill: None,
            views: VecDeque::new(),
            before: None,
            memory: [0; 2],
        }
    }

    #[inline]
    pub(crate) fn schema(&self) -> &Arc<Schema> {
        self.partition.schema()
    }

    pub(super) fn takes(&self, entry: Entry) -> bool {
        key_type(entry) == Some(self.schema().definition.key_type)
    }

    pub(super) fn count_memory(&mut self, total: &mut [usize; 2]) {
        let (bytes, (documents, volatile)) = (self.partition.memory(), self.partition.counts());
        // What is left without documents cannot be evicted, and is a fixed cost like a table's.
        let new = [documents, volatile].map(|count| bytes / documents.max(1) * count);
        let old = std::mem::replace(&mut self.memory, new);
        *total = [0, 1].map(|side| total[side] - old[side] + new[side]);
    }

    /// `entry` is `None` for a key that is gone or about to go.
    fn update(&mut self, keys: Keys, (key, entry): (&[u8], Option<Entry>), cause: Cause) -> usize {
        let before = (self.before).take_if(|(own, _)| **own == *key && cause != Cause::Backfill);
        let live = (entry.filter(|it| self.takes(*it))).and_then(|it| Live::at(it, keys.now));
        let version = live.as_ref().map(|(content, deadline)| Version {
            content,
            deadline: *deadline,
        });
        let image = before.map(|(_, image)| image);
        (self.partition).update((key, version), cause, image, keys.settings)
    }

    /// Precedes a change to a key, while there are views.
    pub(super) fn before_change(&mut self, keys: Keys, entry: Entry) {
        self.close_views();
        let key = entry.key();
        if self.views.is_empty()
            || !self.takes(entry)
            || (self.before.as_ref()).is_some_and(|(own, _)| **own == *key)
        {
            return;
        }
        if self.is_building() {
            self.update(keys, (key, Some(entry)), Cause::Backfill);
        }
        self.keep_image(entry);
    }

    fn keep_image(&mut self, entry: Entry) {
        let image =
            (self.partition.viewed_at(entry.key())).and_then(|horizon| image(entry, horizon));
        self.before = image.map(|image| (entry.key().into(), image));
    }

    pub(super) fn changed(&mut self, keys: Keys, key: &[u8], entry: Option<Entry>, cause: Cause) {
        self.update(keys, (key, entry), cause);
        if entry.is_some_and(|it| self.takes(it)) && cause != Cause::Expiry {
            self.activity.note_use(&self.schema().definition, keys.now);
        }
    }

    /// Takes out what has expired unnoticed, or what a replica keeps until its primary deletes it.
    pub(super) fn catch_up(&mut self, keys: Keys) {
        self.close_views();
        while let Some(key) = self.partition.first_due(keys.now).map(Box::<[u8]>::from) {
            let entry = keys.tables.entry(DATABASE, &key);
            entry.inspect(|entry| self.keep_image(*entry));
            self.update(keys, (&key, entry), Cause::Expiry);
        }
    }

    pub(super) fn open_view(&mut self, keys: Keys, inquiry: Arc<Inquiry>) -> Epoch {
        self.catch_up(keys);
        let epoch = self.partition.open_view();
        self.views.push_back((epoch, inquiry));
        epoch
    }

    pub(super) fn close_views(&mut self) {
        let count = self.views.len();
        while self.views.front().is_some_and(|it| it.1.has_ended()) {
            self.views.pop_front();
        }
        while self.views.back().is_some_and(|it| it.1.has_ended()) {
            self.views.pop_back();
        }
        if self.views.len() < count {
            let open = self.views.front().zip(self.views.back());
            (self.partition).keep_views(open.map(|(oldest, newest)| (oldest.0, newest.0)));
            self.before.take_if(|_| open.is_none());
        }
    }

    #[inline]
    pub(super) fn is_building(&self) -> bool {
        self.backfill.is_some()
    }

    pub(super) fn begin_backfill(&mut self) {
        self.backfill = Some(Backfill::default());
    }

    pub(super) fn end_backfill(&mut self) {
        self.backfill = None;
    }

    pub(super) fn progress(&self) -> Option<f64> {
        self.backfill.as_ref().map(Backfill::progress)
    }

    /// Indexes a key that a backfill has found, and tells what that cost.
    pub(super) fn add_existing(&mut self, keys: Keys, key: &[u8]) -> usize {
        self.update(
            keys,
            (key, keys.tables.entry(DATABASE, key)),
            Cause::Backfill,
        )
    }

    /// Takes one step of its backfill.
    pub(super) fn build(&mut self, keys: Keys) {
        let Some(mut backfill) = self.backfill.take() else {
            return;
        };
        let mut spent = 0;
        while spent < STEP {
            let is_wanted = |it: Entry| self.takes(it) && self.schema().covers(it.key());
            if let Some(key) = backfill.keys.pop() {
                spent += self.add_existing(keys, &key);
            } else if let Some(cost) = backfill.scan(keys, is_wanted) {
                spent += cost;
            } else {
                return;
            }
        }
        self.backfill = Some(backfill);
    }

    /// The keys of its documents, and of those that a backfill has yet to add, each with its place in
    /// the order of indexing.
    pub(super) fn documents(&self, keys: Keys) -> Vec<(u128, Box<[u8]>)> {
        let mut all = Vec::from_iter(
            self.partition
                .keys()
                .map(|(order, key)| (order, key.into())),
        );
        let table = keys.tables.get(DATABASE).filter(|_| self.is_building());
        for entry in table.into_iter().flat_map(|table| table.entries()) {
            let (key, schema) = (entry.key(), self.schema());
            if self.takes(entry)
                && schema.covers(key)
                && Live::at(entry, keys.now).is_some_and(|(live, _)| schema.accepts(key, &live))
            {
                all.push((Partition::order_of_unwritten(key), key.into()));
            }
        }
        all
    }
}
