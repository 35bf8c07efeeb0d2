//! A stream as a snapshot reads it: its log, then each group, then its producers.

use super::{ConsumerGroup, Groups, Pending, Producer, Stream, StreamEntry, group_memory};
use crate::Garbage;
use crate::snapshot::Charge;
use crate::types::frozen::{Freeze, Frozen};

/// The groups that are gone from the stream and still due.
pub(super) struct Destroyed {
    groups: Groups,
    charge: Charge,
}

impl Destroyed {
    pub(super) fn keep(&mut self, name: &[u8], mut group: Box<ConsumerGroup>) {
        if group.pending.is_frozen() {
            self.charge.add(group_memory(name, &group));
            self.groups.insert(name.into(), group);
        }
    }
}

impl Stream {
    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        self.log.freeze(freeze);
        let Some(users) = &mut self.users else {
            return;
        };
        (users.groups.values_mut()).for_each(|group| group.pending.freeze(freeze));
        (users.producers.iter_mut()).for_each(|producers| producers.freeze(freeze));
        users.frozen = Frozen::new(Destroyed {
            groups: Groups::new(),
            charge: freeze.gauge.charge(0),
        });
    }

    /// See [`super::Log::read_frozen`].
    pub(crate) fn read_frozen_node(&mut self, visit: impl FnMut(&[StreamEntry])) -> bool {
        self.log.read_frozen(visit)
    }

    /// Of a group that the stream had when it was frozen, until `release_group`.
    pub(crate) fn frozen_pending(&mut self, name: &[u8]) -> &mut Pending {
        let users = self.users.as_deref_mut().expect("it has had a group");
        let destroyed = users.frozen.get_mut().groups.get_mut(name);
        let group = destroyed.or_else(|| users.groups.get_mut(name));
        &mut group.expect("a group that is due is kept").pending
    }

    /// Returns the group if only the snapshot had it.
    pub(crate) fn release_group(&mut self, name: &[u8]) -> Option<Garbage> {
        self.frozen_pending(name).thaw();
        let destroyed = self.users.as_mut()?.frozen.get_mut();
        let group = destroyed.groups.remove(name)?;
        let bytes = group_memory(name, &group);
        destroyed.charge.remove(bytes);
        Some(Garbage::new(bytes, group))
    }

    /// See [`super::Producers::read_frozen`].
    pub(crate) fn read_frozen_producers(
        &mut self,
        visit: impl FnMut(&[u8], Option<&Producer>) -> bool,
    ) -> bool {
        (self.producers_mut()).is_none_or(|producers| producers.read_frozen(visit))
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        let users = self.users.as_deref_mut().map(|users| {
            let groups = users.groups.values_mut().map(|group| group.pending.thaw());
            let groups: Vec<_> = groups.collect();
            let producers = users.producers.as_mut().map(|producers| producers.thaw());
            (groups, producers, users.frozen.thaw())
        });
        (self.log.thaw(), users)
    }
}
