//! A stream: a log of entries, the groups that read it, and its idempotent producers.
//!
//! ```text
//! Stream ─ Log ─ Block ...                entries, packed; see log.rs and block.rs
//!        └ Users ─ Group ... ─ Pending    a position, consumers and unacknowledged entries
//!                └ Producers              recent message names, if any producer has given one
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
mod sealed;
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
    window: Window,
    users: Option<Box<Users>>,
}

type Groups = BTreeMap<Box<[u8]>, Box<ConsumerGroup>>;

/// What a stream has only once it has had a group or an idempotent producer.
#[derive(Clone, Default)]
struct Users {
    groups: Groups,
    groups_memory: usize,
    alarm: Alarm,
    producers: Option<Box<Producers>>,
    frozen: Frozen<Destroyed>,
}

impl Users {
    fn memory(&self) -> usize {
        allocated_size(size_of::<Self>())
            + tree_memory::<(Box<[u8]>, Box<ConsumerGroup>)>(self.groups.len())
            + self.groups_memory
            + self.producers.as_deref().map_or(0, Producers::memory)
    }

    fn is_pending(&self, id: Id) -> bool {
        (self.groups.values()).any(|group| group.pending.get(id).is_some())
    }

    /// The highest id that every group has reached.
    fn read_by_all(&self) -> Id {
        let positions = self.groups.values().map(|group| group.last_delivered);
        positions.min().unwrap_or(Id::MAX)
    }

    /// Makes an entry pending in no group.
    fn forget(&mut self, id: Id, acknowledged: &mut Acknowledged) {
        for (name, group) in &mut self.groups {
            if group.pending.get(id).is_some() {
                acknowledged.add(name, id);
                self.groups_memory -= group.pending.memory();
                group.pending.remove(id);
                self.groups_memory += group.pending.memory();
            }
        }
    }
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
            window: settings.into(),
            users: None,
        }
    }

    #[inline]
    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    /// In order of their names.
    pub(crate) fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &ConsumerGroup)> {
        let groups = self.users.as_ref().map(|users| users.groups.iter());
        (groups.unwrap_or_default()).map(|(name, group)| (&**name, &**group))
    }

    #[inline]
    pub(crate) fn group(&self, name: &[u8]) -> Option<&ConsumerGroup> {
        Some(self.users.as_ref()?.groups.get(name)?)
    }

    #[inline]
    pub(crate) fn group_mut(&mut self, name: &[u8]) -> Option<GroupMut<'_>> {
        let users = self.users.as_deref_mut()?;
        let (group, memory) = (users.groups.get_mut(name)?, &mut users.groups_memory);
        Some(GroupMut::new(&self.log, group, &mut users.alarm, memory))
    }

    /// Adds a group at the start of the stream, unless the name is taken.
    pub(crate) fn add_group(&mut self, name: &[u8]) -> Option<GroupMut<'_>> {
        let group = ConsumerGroup {
            last_delivered: Id::ZERO,
            entries_read: None,
            pending: Pending::default(),
        };
        self.insert_group(name, group)
            .then(|| self.group_mut(name))?
    }

    /// Adds a whole group, and tells whether the name was free.
    pub(crate) fn insert_group(&mut self, name: &[u8], group: ConsumerGroup) -> bool {
        let users = self.users.get_or_insert_default();
        let is_free = !users.groups.contains_key(name);
        if is_free {
            users.groups_memory += group_memory(name, &group);
            users.groups.insert(name.into(), Box::new(group));
        }
        is_free
    }

    /// As `Write::append`, for a stream outside the keyspace.
    pub(crate) fn push<'a>(&mut self, id: Id, pairs: impl Pairs<'a>, settings: &Settings) {
        self.log.push(id, pairs, settings.into());
    }

    /// Tells whether the group existed.
    pub(crate) fn remove_group(&mut self, name: &[u8]) -> bool {
        let Some(users) = &mut self.users else {
            return false;
        };
        let Some(group) = users.groups.remove(name) else {
            return false;
        };
        users.groups_memory -= group_memory(name, &group);
        if let Some(destroyed) = users.frozen.if_frozen() {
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
        match (references, &mut self.users) {
            (References::Delete, Some(users)) => users.forget(id, acknowledged),
            (References::Respect, Some(users))
                if id > users.read_by_all() || users.is_pending(id) =>
            {
                return Deletion::StillReferenced;
            }
            _ => {}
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
                    if let Some(users) = &mut self.users {
                        users.forget(id, &mut acknowledged);
                    }
                    Verdict::Remove
                };
                self.log.trim(trim, Some(&mut judge))
            }
            References::Respect => {
                let (users, mut has_kept) = (self.users.as_deref(), false);
                let read_by_all = users.map_or(Id::MAX, Users::read_by_all);
                let mut judge = |id| match id {
                    id if id > read_by_all => Verdict::Stop,
                    id if users.is_some_and(|users| users.is_pending(id)) => {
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

    /// Sets the log's counters. `last_id` is not below any entry's id.
    pub(crate) fn set_counters(&mut self, last_id: Id, entries_added: u64, max_deleted_id: Id) {
        if last_id < self.log.last_id()
            && let Some(users) = self.users.as_deref_mut()
        {
            for group in users.groups.values_mut() {
                users.groups_memory -= group.pending.memory();
                group.pending.reset_age_index();
                users.groups_memory += group.pending.memory();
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
        if is_different && let Some(producers) = self.producers_mut() {
            producers.clear();
        }
        is_different
    }

    pub(crate) fn producers(&self) -> Option<&Producers> {
        self.users.as_ref()?.producers.as_deref()
    }

    fn producers_mut(&mut self) -> Option<&mut Producers> {
        self.users.as_mut()?.producers.as_deref_mut()
    }

    fn producers_or_new(&mut self) -> &mut Producers {
        (self.users.get_or_insert_default().producers).get_or_insert_default()
    }

    /// The entry that a producer's message became, if that is still remembered.
    pub(crate) fn recall(&self, producer: &[u8], message: &[u8]) -> Option<Id> {
        self.producers()?.find(producer, message)
    }

    /// Sets the lifetime counts of producers' messages.
    pub(crate) fn set_message_counts(&mut self, added: u64, duplicates: u64) {
        if self.producers().is_some() || (added, duplicates) != (0, 0) {
            self.producers_or_new().set_counts(added, duplicates);
        }
    }

    pub(crate) fn count_duplicate(&mut self) {
        self.producers_or_new().count_duplicate();
    }

    /// Records which entry a message became, in place of any that it became before.
    pub(crate) fn remember(&mut self, producer: &[u8], message: &[u8], id: Id, now: Millis) {
        let (window, producers) = (self.window, self.producers_or_new());
        // On a replica the keyspace expires nothing, and no effect tells what to forget.
        producers.expire(now, usize::MAX);
        producers.insert(producer, message, id, window, now);
    }
}

impl Object for Stream {
    #[inline]
    fn memory(&self) -> usize {
        self.log.memory() + self.users.as_deref().map_or(0, Users::memory)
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
        if let Some(users) = &mut copy.users {
            let groups = users.groups.iter();
            users.groups_memory = groups.map(|(name, group)| group_memory(name, group)).sum();
            users.alarm = Alarm::default();
        }
        Box::new(copy)
    }

    #[inline]
    fn next_deadline(&self) -> Option<Millis> {
        let expiry = self.producers().and_then(Producers::next_deadline);
        expiry
            .into_iter()
            .chain(self.users.as_ref()?.alarm.due)
            .min()
    }

    /// Nothing that goes here is announced, so the count is always zero.
    fn expire_parts(&mut self, now: Millis, limit: usize) -> usize {
        if let Some(users) = &mut self.users
            && users.alarm.due.is_some_and(|due| due < now)
        {
            users.alarm = Alarm::default();
        }
        if let Some(producers) = self.producers_mut() {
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
