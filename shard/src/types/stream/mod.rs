//! A stream: a log of entries, the groups that read it, and its idempotent producers.
//!
//! ```text
//! Stream ─ Log ─ Block ...           entries, packed; see log.rs and block.rs
//!        ├ Group ... ─ Pending       a position, consumers and unacknowledged entries
//!        └ Producers                 recent message names, if any producer has given one
//! ```
//!
//! A stream is always an object, and may be empty. Its deadline in the keyspace stands for two
//! things that need no command to happen: producers' records expire, and pending entries become idle
//! enough for a blocked reader to claim.

mod allocations;
mod block;
mod frozen;
mod group;
mod id;
mod log;
mod pending;
mod producers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use block::{BlockLimits, Verdict};
pub(crate) use block::{MAX_ENTRY_BYTES, Pairs, StreamEntry, Text};
use frozen::Destroyed;
use group::Alarm;
pub(crate) use group::{ClaimOptions, Claimant, Claimed, ConsumerGroup, GroupMut, Recount};
pub(crate) use id::Id;
pub(crate) use log::{Log, Threshold, Trim};
pub(crate) use pending::{Consumer, ConsumerId, Delivery, Pending};
pub(crate) use producers::{Producer, Producers, Window, content_name};

use crate::db::Write;
use crate::memory::allocated_size;
use crate::types::frozen::Frozen;
use crate::value::{Object, Stored};
use crate::{Millis, Settings};

/// What deleting an entry does about the groups that refer to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum References {
    /// It stays pending wherever it is.
    #[default]
    Keep,
    /// It stops being pending.
    Delete,
    /// It is deleted only if every group has read and acknowledged it.
    Respect,
}

/// How the deletion of one entry ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deletion {
    Deleted,
    Missing,
    StillReferenced,
}

/// What a trim removed.
pub(crate) struct Trimmed {
    pub(crate) count: usize,
    /// The entries that followed one which stays. All others were the oldest.
    pub(crate) gaps: Vec<Id>,
    pub(crate) acknowledged: Acknowledged,
}

/// The entries that have stopped being pending, by group.
#[derive(Default)]
pub(crate) struct Acknowledged(pub(crate) BTreeMap<Box<[u8]>, Vec<Id>>);

impl Acknowledged {
    pub(crate) fn add(&mut self, group: &[u8], id: Id) {
        match self.0.get_mut(group) {
            Some(ids) => ids.push(id),
            None => _ = self.0.insert(group.into(), vec![id]),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Stream {
    log: Log,
    groups: BTreeMap<Box<[u8]>, Box<ConsumerGroup>>,
    groups_memory: usize,
    alarm: Alarm,
    window: Window,
    producers: Option<Box<Producers>>,
    frozen: Frozen<Destroyed>,
}

/// An estimate of what a `BTreeMap` of `len` items takes. Its nodes have room for eleven, and keys
/// that arrive in order leave six in each.
#[inline]
fn tree_memory<Item>(len: usize) -> usize {
    let nodes = if len <= 11 { len.min(1) } else { len / 6 + 1 };
    nodes * allocated_size(16 + 11 * size_of::<Item>())
}

fn group_memory(name: &[u8], group: &ConsumerGroup) -> usize {
    allocated_size(name.len()) + allocated_size(size_of::<ConsumerGroup>()) + group.pending.memory()
}

impl Stream {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            log: Log::default(),
            groups: BTreeMap::new(),
            groups_memory: 0,
            alarm: Alarm::default(),
            window: settings.into(),
            producers: None,
            frozen: Frozen::default(),
        }
    }

    #[inline]
    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    /// In order of their names.
    pub(crate) fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &ConsumerGroup)> {
        self.groups.iter().map(|(name, group)| (&**name, &**group))
    }

    #[inline]
    pub(crate) fn group(&self, name: &[u8]) -> Option<&ConsumerGroup> {
        self.groups.get(name).map(|group| &**group)
    }

    #[inline]
    pub(crate) fn group_mut(&mut self, name: &[u8]) -> Option<GroupMut<'_>> {
        let (group, memory) = (self.groups.get_mut(name)?, &mut self.groups_memory);
        Some(GroupMut::new(&self.log, group, &mut self.alarm, memory))
    }

    /// Adds a group at the start of the stream, unless the name is taken.
    pub(crate) fn add_group(&mut self, name: &[u8]) -> Option<GroupMut<'_>> {
        if self.groups.contains_key(name) {
            return None;
        }
        let group = ConsumerGroup {
            last_delivered: Id::ZERO,
            entries_read: None,
            pending: Pending::default(),
        };
        self.groups_memory += group_memory(name, &group);
        self.groups.insert(name.into(), Box::new(group));
        self.group_mut(name)
    }

    /// Adds a whole group, and tells whether the name was free.
    pub(crate) fn insert_group(&mut self, name: &[u8], group: ConsumerGroup) -> bool {
        let is_free = !self.groups.contains_key(name);
        if is_free {
            self.groups_memory += group_memory(name, &group);
            self.groups.insert(name.into(), Box::new(group));
        }
        is_free
    }

    /// As `Write::append`, for a stream outside the keyspace.
    pub(crate) fn push<'a>(&mut self, id: Id, pairs: impl Pairs<'a>, settings: &Settings) {
        self.log.push(id, pairs, settings.into());
    }

    /// Tells whether the group existed.
    pub(crate) fn remove_group(&mut self, name: &[u8]) -> bool {
        let Some(group) = self.groups.remove(name) else {
            return false;
        };
        self.groups_memory -= group_memory(name, &group);
        if let Some(destroyed) = self.frozen.if_frozen() {
            destroyed.keep(name, group);
        }
        true
    }

    /// Deletes one entry. Its references are dealt with even if it is already gone.
    pub(crate) fn delete(
        &mut self,
        id: Id,
        references: References,
        acknowledged: &mut Acknowledged,
    ) -> Deletion {
        match references {
            References::Keep => {}
            References::Delete => {
                forget(&mut self.groups, &mut self.groups_memory, id, acknowledged)
            }
            References::Respect if id > self.read_by_all() || is_pending(&self.groups, id) => {
                return Deletion::StillReferenced;
            }
            References::Respect => {}
        }
        match self.log.remove(id) {
            true => Deletion::Deleted,
            false => Deletion::Missing,
        }
    }

    /// Removes old entries, if there are any.
    pub(crate) fn trim(&mut self, trim: Trim, references: References) -> Option<Trimmed> {
        let (mut gaps, mut acknowledged) = (Vec::new(), Acknowledged::default());
        let count = match references {
            References::Keep => self.log.trim(trim, None),
            References::Delete => {
                let mut judge = |id| {
                    forget(
                        &mut self.groups,
                        &mut self.groups_memory,
                        id,
                        &mut acknowledged,
                    );
                    Verdict::Remove
                };
                self.log.trim(trim, Some(&mut judge))
            }
            References::Respect => {
                let (read_by_all, mut has_kept) = (self.read_by_all(), false);
                let mut judge = |id| match id {
                    id if id > read_by_all => Verdict::Stop,
                    id if is_pending(&self.groups, id) => {
                        has_kept = true;
                        Verdict::Keep
                    }
                    id => {
                        gaps.extend(has_kept.then_some(id));
                        Verdict::Remove
                    }
                };
                self.log.trim(trim, Some(&mut judge))
            }
        };
        (count > 0).then_some(Trimmed {
            count,
            gaps,
            acknowledged,
        })
    }

    /// The highest id that every group has reached.
    fn read_by_all(&self) -> Id {
        let positions = self.groups.values().map(|group| group.last_delivered);
        positions.min().unwrap_or(Id::MAX)
    }

    /// Sets the log's counters. `last_id` is not below any entry's id.
    pub(crate) fn set_counters(&mut self, last_id: Id, entries_added: u64, max_deleted_id: Id) {
        if last_id < self.log.last_id() {
            for group in self.groups.values_mut() {
                self.groups_memory -= group.pending.memory();
                group.pending.reset_age_index();
                self.groups_memory += group.pending.memory();
            }
        }
        self.log
            .set_counters(last_id, entries_added, max_deleted_id);
    }

    pub(crate) fn window(&self) -> Window {
        self.window
    }

    /// A different window forgets all messages. Tells whether it is different.
    pub(crate) fn set_window(&mut self, window: Window) -> bool {
        let is_different = std::mem::replace(&mut self.window, window) != window;
        if is_different && let Some(producers) = &mut self.producers {
            producers.clear();
        }
        is_different
    }

    pub(crate) fn producers(&self) -> Option<&Producers> {
        self.producers.as_deref()
    }

    /// The entry that a producer's message became, if that is still remembered.
    pub(crate) fn recall(&self, producer: &[u8], message: &[u8]) -> Option<Id> {
        self.producers()?.find(producer, message)
    }

    /// Sets the lifetime counts of producers' messages.
    pub(crate) fn set_message_counts(&mut self, added: u64, duplicates: u64) {
        if self.producers.is_some() || (added, duplicates) != (0, 0) {
            self.producers
                .get_or_insert_default()
                .set_counts(added, duplicates);
        }
    }

    pub(crate) fn count_duplicate(&mut self) {
        self.producers.get_or_insert_default().count_duplicate();
    }

    /// Records which entry a message became, in place of any that it became before.
    pub(crate) fn remember(&mut self, producer: &[u8], message: &[u8], id: Id, now: Millis) {
        let producers = self.producers.get_or_insert_default();
        // On a replica the keyspace expires nothing, and no effect tells what to forget.
        producers.expire(now, usize::MAX);
        producers.insert(producer, message, id, self.window, now);
    }
}

fn is_pending(groups: &BTreeMap<Box<[u8]>, Box<ConsumerGroup>>, id: Id) -> bool {
    groups.values().any(|group| group.pending.get(id).is_some())
}

/// Makes an entry pending in no group.
fn forget(
    groups: &mut BTreeMap<Box<[u8]>, Box<ConsumerGroup>>,
    memory: &mut usize,
    id: Id,
    acknowledged: &mut Acknowledged,
) {
    for (name, group) in groups
        .iter_mut()
        .filter(|(_, group)| group.pending.get(id).is_some())
    {
        acknowledged.add(name, id);
        *memory -= group.pending.memory();
        group.pending.remove(id);
        *memory += group.pending.memory();
    }
}

impl Object for Stream {
    #[inline]
    fn memory(&self) -> usize {
        self.log.memory()
            + tree_memory::<(Box<[u8]>, Box<ConsumerGroup>)>(self.groups.len())
            + self.groups_memory
            + self.producers().map_or(0, Producers::memory)
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        let mut copy = self.clone();
        // A clone drops spare capacity, so the running totals do not carry over.
        copy.log.recount();
        copy.groups_memory = (copy.groups().map(|(name, group)| group_memory(name, group))).sum();
        copy.alarm = Alarm::default();
        Box::new(copy)
    }

    #[inline]
    fn next_deadline(&self) -> Option<Millis> {
        let expiry = self.producers().and_then(Producers::next_deadline);
        expiry.into_iter().chain(self.alarm.due).min()
    }

    /// Nothing that goes here is announced, so the count is always zero.
    fn expire_parts(&mut self, now: Millis, limit: usize) -> usize {
        if self.alarm.due.is_some_and(|due| due < now) {
            self.alarm = Alarm::default();
        }
        if let Some(producers) = &mut self.producers {
            producers.expire(now, limit);
        }
        0
    }
}

impl<'a> Stored<'a, Stream> {
    #[inline]
    pub(crate) fn stream(self) -> &'a Stream {
        match self {
            Self::Object(stream) => stream,
            Self::Packed(_) => unreachable!("a stream becomes an object before it is committed"),
        }
    }
}

impl Write<'_, Stream> {
    /// The stream, which is an empty one if the key is new.
    #[inline]
    pub(crate) fn stream(&mut self) -> &mut Stream {
        if self.is_new() && self.object().is_none() {
            self.set_object(Stream::new(self.settings()));
        }
        self.object().expect("a stream is an object")
    }

    /// Adds an entry whose id is above the last one, and whose size is within [`MAX_ENTRY_BYTES`].
    #[inline]
    pub(crate) fn append<'a>(&mut self, id: Id, pairs: impl Pairs<'a>) {
        let limits = BlockLimits::from(self.settings());
        self.stream().log.push(id, pairs, limits);
    }
}
