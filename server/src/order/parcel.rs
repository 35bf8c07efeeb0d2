//! Sorts a batch's pushes into the serial order, and packs them for the cores of their clients.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use indexmap::IndexMap;
use tessera_protocol::Reply;
use tessera_shard::{Cause, ClientId, Invalidation, Push, Pushes, Recipients, Stage, Wakeup};

use crate::client::{Clients, Locations};

/// A step's place in its batch's serial order. Its pushes follow its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// It is at a late rendezvous.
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
    /// What the notifier counts for it until it is delivered.
    pub(crate) memory: usize,
    /// That of the locations by which its items were addressed.
    pub(super) locations_version: u64,
}

impl Parcel {
    pub(super) fn count_memory(&mut self) -> usize {
        self.memory = self.items.len() * size_of::<(Rank, Item)>() + self.bytes.len();
        self.memory
    }

    /// Packs a parcel for `core` anew, since some of its clients may have moved.
    #[cold]
    pub(super) fn readdress(self, core: usize, locations: &Locations) -> Vec<(usize, Parcel)> {
        let mut packer = Packer::new(locations);
        let own = packer.shipment.parcel_of(core, locations.version());
        (own.batch, own.memory) = (self.batch, self.memory);
        for (rank, item) in self.items {
            packer.add_item(rank, item, &self.bytes);
        }
        packer.shipment.parcels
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

/// A push, with whether it is a late rendezvous's, and the bytes of its part.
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
    #[inline]
    pub(super) fn parcel_of(&mut self, core: usize, locations_version: u64) -> &mut Parcel {
        let found = self.parcels.binary_search_by_key(&core, |(core, _)| *core);
        let at = found.unwrap_or_else(|at| {
            let parcel = Parcel {
                locations_version,
                ..Parcel::default()
            };
            self.parcels.insert(at, (core, parcel));
            at
        });
        &mut self.parcels[at].1
    }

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
    locations: &'a Locations,
    /// Lists of subscribers by their addresses, each divided among the cores.
    divided: HashMap<*const ClientId, Vec<(usize, Recipients)>>,
    pub(super) shipment: Shipment,
}

impl<'a> Packer<'a> {
    pub(super) fn new(locations: &'a Locations) -> Self {
        Self {
            locations,
            divided: HashMap::default(),
            shipment: Shipment::default(),
        }
    }

    #[inline]
    fn add(&mut self, client: ClientId, rank: Rank, item: impl FnOnce(&mut Parcel) -> Item) {
        let core = self.locations.core_of(client);
        let parcel = self.shipment.parcel_of(core, self.locations.version());
        let item = item(parcel);
        parcel.items.push((rank, item));
    }

    /// All the lists that a packer gets exist when it begins, so no two have one address.
    #[inline]
    fn add_message(&mut self, rank: Rank, recipients: Recipients, message: &[u8]) {
        let locations = self.locations;
        let clients = match recipients {
            Recipients::Many(clients) => clients,
            Recipients::One(client) => {
                return self.add(client, rank, |parcel| {
                    Item::Message(recipients, parcel.store(message))
                });
            }
        };
        let groups = self.divided.entry(clients.as_ptr()).or_insert_with(|| {
            let located = clients.iter().map(|it| (locations.core_of(*it), *it));
            let mut located = Vec::from_iter(located);
            located.sort_unstable();
            let groups = located.chunk_by(|one, next| one.0 == next.0);
            Vec::from_iter(groups.map(|group| (group[0].0, group.iter().map(|it| it.1).collect())))
        });
        for (core, group) in groups {
            let parcel = self.shipment.parcel_of(*core, locations.version());
            let item = Item::Message(group.clone(), parcel.store(message));
            parcel.items.push((rank, item));
        }
    }

    /// Adds an item of another parcel, which has these bytes.
    fn add_item(&mut self, rank: Rank, mut item: Item, bytes: &[u8]) {
        let (client, range) = match &mut item {
            Item::Message(clients, message) => {
                return self.add_message(rank, clients.clone(), &bytes[message.clone()]);
            }
            Item::Invalidation {
                tracker,
                redirect,
                keys,
            } => (redirect.unwrap_or(*tracker), keys.as_mut()),
            Item::ChannelMoved(client, range) | Item::Lines(client, range) => {
                (*client, Some(range))
            }
            Item::RedirectBroken {
                tracker: client, ..
            }
            | Item::Wakeup(client, _)
            | Item::Overflow(client) => (*client, None),
        };
        let core = self.locations.core_of(client);
        let parcel = self.shipment.parcel_of(core, self.locations.version());
        if let Some(range) = range {
            *range = parcel.store(&bytes[range.clone()]);
        }
        parcel.items.push((rank, item));
    }

    /// Lines for a monitor follow all else.
    pub(super) fn add_lines(&mut self, monitor: ClientId, lines: &[u8]) {
        let (is_late, step) = (true, u32::MAX);
        self.add(monitor, Rank { is_late, step }, |parcel| {
            Item::Lines(monitor, parcel.store(lines))
        });
    }

    /// Takes the pushes of some parts, each with whether it is a late rendezvous.
    pub(super) fn add_all<'p>(
        &mut self,
        parts: impl Iterator<Item = (bool, &'p mut Pushes)>,
        takes_wakeups: bool,
        clients: &Clients,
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
                self.add_push(rank, push, bytes, &mut shared, clients);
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
        clients: &Clients,
    ) {
        match push {
            Push::Message(to, message) => self.add_message(rank, to, &bytes[message]),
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
                    self.add_invalidation(rank, stale, bytes, keys, clients);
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
        clients: &Clients,
    ) {
        let Invalidation {
            tracker,
            redirect,
            key,
            ..
        } = stale;
        if let Some(target) = redirect.filter(|target| !clients.contains(*target)) {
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
