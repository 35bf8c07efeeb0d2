//! Sorts a batch's pushes into the serial order, and packs them for the cores of their clients.

use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexMap;
use tessera_protocol::Reply;
use tessera_shard::{Cause, ClientId, Invalidation, Push, Pushes, Recipients, Stage, Wakeup};

use crate::client::Clients;

/// A step's place in its batch's serial order. Its pushes follow its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// It is at the rendezvous.
    pub(crate) is_late: bool,
    /// As in `Cause`.
    pub(crate) step: u32,
}

/// Its ranges are of `Parcel::bytes`.
pub(crate) enum Item {
    Message(Recipients, Range<usize>),
    /// The keys are encoded as an array. `None` stands for all.
    Invalidation {
        tracker: ClientId,
        redirect: Option<ClientId>,
        keys: Option<Range<usize>>,
    },
    /// The target of this tracker's invalidations is gone.
    RedirectBroken {
        tracker: ClientId,
        target: ClientId,
    },
    Wakeup(ClientId, Wakeup),
    ChannelMoved(ClientId, Range<usize>),
    Overflow(ClientId),
    /// For a monitor.
    Lines(ClientId, Range<usize>),
}

/// What one batch has for one core's connections.
#[derive(Default)]
pub(crate) struct Parcel {
    /// On the batch's own core, its key there, if it has slices of listeners. They are delivered now.
    pub(crate) batch: Option<usize>,
    pub(crate) items: Vec<(Rank, Item)>,
    pub(crate) bytes: Vec<u8>,
}

impl Parcel {
    pub(crate) fn memory(&self) -> usize {
        self.items.len() * size_of::<(Rank, Item)>() + self.bytes.len()
    }

    fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    fn store_keys<'k>(&mut self, keys: impl ExactSizeIterator<Item = &'k [u8]>) -> Range<usize> {
        let (start, mut array) = (self.bytes.len(), Reply::default());
        array.bytes = std::mem::take(&mut self.bytes);
        array.array(keys.len());
        keys.for_each(|key| array.bulk(key));
        self.bytes = array.bytes;
        start..self.bytes.len()
    }
}

/// A push, with whether it is the rendezvous's, and the bytes of its part.
type Sorted<'a> = ((bool, Cause), Push, &'a [u8]);

/// All that leaves the notifier with one ticket, or with several in a row.
#[derive(Default)]
pub(super) struct Shipment {
    /// One for each core that gets anything.
    pub(super) parcels: Vec<(usize, Parcel)>,
    /// Channels and payloads, for the other nodes of a cluster.
    pub(super) relayed: Vec<[Box<[u8]>; 2]>,
}

impl Shipment {
    pub(super) fn append(&mut self, later: Self) {
        self.parcels.extend(later.parcels);
        self.relayed.extend(later.relayed);
    }

    pub(super) fn relayed_memory(&self) -> usize {
        let strings = self.relayed.as_flattened().iter();
        strings.map(|it| size_of_val(it) + it.len()).sum()
    }
}

pub(super) struct Packer<'a> {
    clients: &'a Clients,
    pub(super) shipment: Shipment,
}

impl<'a> Packer<'a> {
    pub(super) fn new(clients: &'a Clients) -> Self {
        let shipment = Shipment::default();
        Self { clients, shipment }
    }

    pub(super) fn parcel_of(&mut self, core: usize) -> &mut Parcel {
        let parcels = &mut self.shipment.parcels;
        let found = parcels.binary_search_by_key(&core, |(core, _)| *core);
        let at = found.unwrap_or_else(|at| {
            parcels.insert(at, (core, Parcel::default()));
            at
        });
        &mut parcels[at].1
    }

    #[inline]
    fn add(&mut self, client: ClientId, rank: Rank, item: impl FnOnce(&mut Parcel) -> Item) {
        let parcel = self.parcel_of(self.clients.core_of(client));
        let item = item(parcel);
        parcel.items.push((rank, item));
    }

    /// Lines for a monitor follow all else.
    pub(super) fn add_lines(&mut self, monitor: ClientId, lines: &[u8]) {
        let (is_late, step) = (true, u32::MAX);
        self.add(monitor, Rank { is_late, step }, |parcel| {
            Item::Lines(monitor, parcel.store(lines))
        });
    }

    /// Takes the pushes of some parts, each with whether it is the rendezvous.
    pub(super) fn add_all<'p>(
        &mut self,
        parts: impl Iterator<Item = (bool, &'p mut Pushes)>,
        takes_wakeups: bool,
    ) {
        let mut sorted: Vec<Sorted> = Vec::new();
        for (is_late, Pushes { list, bytes, .. }) in parts {
            let is_taken =
                |(_, push): &mut (_, Push)| takes_wakeups || !matches!(push, Push::Wakeup(..));
            sorted.reserve(list.len());
            let taken = list.extract_if(.., is_taken);
            sorted.extend(taken.map(|(cause, push)| ((is_late, cause), push, &bytes[..])));
        }
        sorted.sort_by_key(|(order, ..)| *order);
        #[cfg(test)]
        super::probe::pushed(
            sorted
                .iter()
                .map(|((is_late, cause), push, bytes)| (*is_late, *cause, push, *bytes)),
        );
        let (mut sorted, mut shared) = (sorted.into_iter(), SharedKeys::default());
        while let Some(&((is_late, cause), ..)) = sorted.as_slice().first() {
            let rank = Rank {
                is_late,
                step: cause.step,
            };
            let is_alike = |((late, other), ..): &&Sorted| {
                (*late, other.step, other.stage) == (is_late, cause.step, cause.stage)
            };
            let len = sorted.as_slice().iter().take_while(is_alike).count();
            shared.gather(&sorted.as_slice()[..len], cause.stage);
            for (_, push, bytes) in sorted.by_ref().take(len) {
                self.add_push(rank, push, bytes, &mut shared);
            }
        }
    }

    #[inline]
    fn add_push<'p>(
        &mut self,
        rank: Rank,
        push: Push,
        bytes: &'p [u8],
        shared: &mut SharedKeys<'p>,
    ) {
        match push {
            Push::Message(clients, message) => self.add(clients.as_slice()[0], rank, |parcel| {
                Item::Message(clients, parcel.store(&bytes[message]))
            }),
            Push::Wakeup(client, wakeup) => {
                self.add(client, rank, |_| Item::Wakeup(client, wakeup))
            }
            Push::ChannelMoved(client, channel) => self.add(client, rank, |parcel| {
                Item::ChannelMoved(client, parcel.store(&bytes[channel]))
            }),
            Push::Overflow(client) => self.add(client, rank, |_| Item::Overflow(client)),
            Push::Relay(message) => self.shipment.relayed.push(message),
            Push::Invalidation(stale) => {
                let keys = shared.take(&stale, bytes);
                if keys.as_ref().is_none_or(|keys| !keys.is_empty()) {
                    self.add_invalidation(rank, stale, bytes, keys);
                }
            }
        }
    }

    fn add_invalidation(
        &mut self,
        rank: Rank,
        stale: Invalidation,
        bytes: &[u8],
        shared: Option<BTreeSet<&[u8]>>,
    ) {
        let Invalidation {
            tracker,
            redirect,
            key,
            ..
        } = stale;
        if let Some(target) = redirect.filter(|target| !self.clients.contains(*target)) {
            return self.add(tracker, rank, |_| Item::RedirectBroken { tracker, target });
        }
        self.add(redirect.unwrap_or(tracker), rank, |parcel| {
            Item::Invalidation {
                tracker,
                redirect,
                keys: match shared {
                    Some(keys) => Some(parcel.store_keys(keys.into_iter())),
                    None => key.map(|key| parcel.store_keys([&bytes[key]].into_iter())),
                },
            }
        });
    }
}

/// A tracker, and one of its broadcast prefixes.
type Listening<'a> = (ClientId, &'a [u8]);

/// The keys that one command changes under one broadcast prefix share an invalidation, in the place
/// of the first. It is empty while a command has changed only one key.
#[derive(Default)]
struct SharedKeys<'a>(IndexMap<Listening<'a>, BTreeSet<&'a [u8]>, foldhash::fast::RandomState>);

impl<'a> SharedKeys<'a> {
    /// A broadcast invalidation's tracker and prefix, and its key.
    #[inline]
    fn broadcast(stale: &Invalidation, bytes: &'a [u8]) -> Option<(Listening<'a>, &'a [u8])> {
        let (len, key) = (stale.prefix? as usize, &bytes[stale.key.clone()?]);
        Some(((stale.tracker, &key[..len]), key))
    }

    #[inline]
    fn gather(&mut self, pushes: &[Sorted<'a>], stage: Stage) {
        self.0.clear();
        let broadcasts = pushes.iter().filter_map(|(_, push, bytes)| match push {
            Push::Invalidation(stale) => Self::broadcast(stale, bytes),
            _ => None,
        });
        let mut keys = broadcasts.clone().map(|(_, key)| key);
        // Each waiter's reply may lie between two changes, so theirs are told one by one.
        if stage == Stage::Command
            && keys
                .next()
                .is_some_and(|first| keys.any(|key| !std::ptr::eq(key, first)))
        {
            broadcasts.for_each(|(group, key)| _ = self.0.entry(group).or_default().insert(key));
        }
    }

    /// All the keys of an invalidation's group the first time, and none later.
    #[inline]
    fn take(&mut self, stale: &Invalidation, bytes: &'a [u8]) -> Option<BTreeSet<&'a [u8]>> {
        let (group, _) = Self::broadcast(stale, bytes).filter(|_| !self.0.is_empty())?;
        self.0.get_mut(&group).map(std::mem::take)
    }
}
