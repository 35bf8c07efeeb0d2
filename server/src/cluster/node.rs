//! A node's record, and the line of text that stands for it in etcd and in `cluster-config-file`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use fastrand::Rng;

use super::position::DataPosition;
use super::slot_set::SlotSet;
use crate::host::process::fill_with_random_hex;

/// Forty hexadecimal digits, which name a node, a shard or a group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id([u8; 40]);

impl Id {
    pub(super) fn random() -> Self {
        let mut digits = [0; 40];
        fill_with_random_hex(&mut digits).expect("the system gave random bytes at start-up");
        Self(digits)
    }

    pub(super) fn drawn(rng: &mut Rng) -> Self {
        Self(std::array::from_fn(|_| rng.digit(16) as u8))
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let id = Self(text.try_into().ok()?);
        text.iter().all(u8::is_ascii_hexdigit).then_some(id)
    }
}

impl AsRef<[u8]> for Id {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(str::from_utf8(&self.0).expect("it is hexadecimal"))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, out)
    }
}

/// What a node has on its disk after a crash, from the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    Nothing,
    #[default]
    Snapshots,
    Journal,
}

const DURABILITIES: [(&str, Durability); 3] = [
    ("nothing", Durability::Nothing),
    ("rdb", Durability::Snapshots),
    ("aof", Durability::Journal),
];

/// Up to this many slots on the move are listed one by one, which release 0.1 reads too.
const MAX_LISTED_MOVES: usize = 16;

/// Where clients and other nodes reach a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) ip: String,
    pub(crate) port: u16,
    /// Empty for none.
    pub(crate) hostname: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub(crate) id: Id,
    /// The nodes that have met share it, and form one cluster.
    pub(super) group: Id,
    /// A primary and its replicas share it.
    pub(crate) shard: Id,
    /// Present for a replica.
    pub(crate) primary: Option<Id>,
    /// Its primary knows of this replica, which may therefore take over.
    pub(super) is_enlisted: bool,
    /// Its primary has moved keys without waiting for this replica, which therefore does not stand.
    pub(super) is_behind: bool,
    /// It never goes back.
    pub(crate) epoch: u64,
    /// Each change gives the records that it writes a higher one than any before. Release 0.1 writes
    /// none, which is zero.
    pub(super) stamp: u64,
    /// The seconds of its lease.
    pub(super) term: u64,
    pub(super) durability: Durability,
    pub(crate) address: Address,
    pub(crate) slots: SlotSet,
    /// Each slot with its target.
    pub(crate) migrating: BTreeMap<u16, Id>,
    /// Each slot with its source.
    pub(crate) importing: BTreeMap<u16, Id>,
    /// Its position when the first of those imports began. Earlier data has only strays in them.
    pub(super) imports_since: Option<DataPosition>,
}

impl Node {
    /// A primary without slots that has met no other.
    pub(super) fn alone(id: Id, [group, shard]: [Id; 2]) -> Self {
        Self {
            id,
            group,
            shard,
            primary: None,
            is_enlisted: false,
            is_behind: false,
            epoch: 0,
            stamp: 0,
            term: 0,
            durability: Durability::default(),
            address: Address::default(),
            slots: SlotSet::default(),
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
            imports_since: None,
        }
    }

    /// Whether a slot is on its way to or from the peer.
    pub(super) fn moves_with(&self, peer: Id) -> bool {
        (self.migrating.values().chain(self.importing.values())).any(|id| *id == peer)
    }

    pub(super) fn has_moves(&self) -> bool {
        !self.migrating.is_empty() || !self.importing.is_empty()
    }

    /// Whether the later record differs from this one only by steps of key-by-key moves.
    pub(super) fn only_moves_to(&self, later: &Self) -> bool {
        let settled = |node: &Self, other: &Self| {
            let moving = [node, other].map(|it| it.migrating.keys().chain(it.importing.keys()));
            let mut node = Self {
                stamp: 0,
                migrating: BTreeMap::new(),
                importing: BTreeMap::new(),
                imports_since: None,
                ..node.clone()
            };
            (node.slots).remove_all(&moving.into_iter().flatten().copied().collect());
            node
        };
        settled(self, later) == settled(later, self)
    }

    /// Of two records of one node, the later has the higher rank.
    pub(super) fn rank(&self) -> (u64, u64) {
        (self.epoch, self.stamp)
    }

    pub(crate) fn ranges(&self) -> Vec<RangeInclusive<u16>> {
        self.slots.ranges().collect()
    }

    /// Its slots as `5` and `7-9`.
    pub(crate) fn range_texts(&self) -> impl Iterator<Item = String> {
        self.slots.texts()
    }

    fn assign(&mut self, name: &str, value: &str) -> Option<()> {
        let id = |text: &str| Id::parse(text.as_bytes());
        let read_moves = |moves: &mut BTreeMap<u16, Id>| {
            let (slots, peer) = value.split_once(':')?;
            let peer = id(peer)?;
            let is_new = |slot| moves.insert(slot, peer).is_none();
            SlotSet::parse(slots)?.iter().all(is_new).then_some(())
        };
        match name {
            "group" => self.group = id(value)?,
            "shard" => self.shard = id(value)?,
            "primary" => self.primary = Some(id(value)?),
            "enlisted" => self.is_enlisted = value.parse().ok()?,
            "imports-since" => self.imports_since = Some(DataPosition::parse(value)?),
            "behind" => self.is_behind = value.parse().ok()?,
            "stamp" => self.stamp = value.parse().ok()?,
            "term" => self.term = value.parse().ok()?,
            "keeps" => self.durability = DURABILITIES.iter().find(|(name, _)| *name == value)?.1,
            "epoch" => self.epoch = value.parse().ok()?,
            "ip" => self.address.ip = value.into(),
            "port" => self.address.port = value.parse().ok()?,
            "hostname" => self.address.hostname = value.into(),
            "slots" => self.slots = SlotSet::parse(value)?,
            "migrating" | "migrating-slots" => read_moves(&mut self.migrating)?,
            "importing" | "importing-slots" => read_moves(&mut self.importing)?,
            // A later release may add fields.
            _ => {}
        }
        Some(())
    }
}

impl Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Address { ip, port, hostname } = &self.address;
        write!(out, "{} group={} shard={}", self.id, self.group, self.shard)?;
        if let Some(primary) = self.primary {
            write!(out, " primary={primary} enlisted={}", self.is_enlisted)?;
        }
        if self.is_behind {
            out.write_str(" behind=true")?;
        }
        let (epoch, slots) = (self.epoch, &self.slots);
        write!(
            out,
            " epoch={epoch} ip={ip} port={port} hostname={hostname} slots={slots}"
        )?;
        for (name, moves) in [
            ("migrating", &self.migrating),
            ("importing", &self.importing),
        ] {
            if moves.len() <= MAX_LISTED_MOVES {
                (moves.iter()).try_for_each(|(slot, peer)| write!(out, " {name}={slot}:{peer}"))?;
                continue;
            }
            let mut by_peer = BTreeMap::<Id, Vec<u16>>::new();
            for (slot, peer) in moves {
                by_peer.entry(*peer).or_default().push(*slot);
            }
            for (peer, slots) in by_peer {
                write!(out, " {name}-slots={}:{peer}", SlotSet::from_iter(slots))?;
            }
        }
        if let Some(position) = self.imports_since {
            write!(out, " imports-since={position}")?;
        }
        if self.stamp > 0 {
            let (stamp, term, durability) = (
                self.stamp,
                self.term,
                DURABILITIES[self.durability as usize].0,
            );
            write!(out, " stamp={stamp} term={term} keeps={durability}")?;
        }
        Ok(())
    }
}

impl FromStr for Node {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let mut words = line.split_ascii_whitespace();
        let id = (words.next().and_then(|word| Id::parse(word.as_bytes())))
            .ok_or("a record does not begin with a node's id")?;
        let mut node = Self::alone(id, [id; 2]);
        for word in words {
            (word
                .split_once('=')
                .and_then(|(name, value)| node.assign(name, value)))
            .ok_or_else(|| format!("the record of node {id} has a bad field: {word:.60?}"))?;
        }
        Ok(node)
    }
}
