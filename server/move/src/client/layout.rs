//! Which nodes a cluster has, and which owns each slot. A standalone server owns them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use tessera_protocol::SLOTS;
use tessera_shard::Millis;

use super::{Address, Info};

/// A line of CLUSTER NODES.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) address: Address,
    pub(super) is_myself: bool,
    pub(crate) has_failed: bool,
    pub(super) slots: Vec<RangeInclusive<u16>>,
    /// Only a node's own line has the slots that it is migrating or importing.
    pub(super) moving: Vec<u16>,
}

impl Member {
    /// A node that has met no other does not know its own host, which is then the one that was `asked`.
    pub(super) fn parse(line: &str, asked: &Address) -> Option<Self> {
        let words = Vec::from_iter(line.split(' '));
        let ([id, address, flags, ..], ranges) = words.split_first_chunk::<8>()?;
        let has = |flag| flags.split(',').any(|it| it == flag);
        let mut address = Address::parse(address.split(['@', ',']).next()?)?;
        if address.host.is_empty() && has("myself") {
            address.host.clone_from(&asked.host);
        }
        let slot = |text: &str| text.parse().ok().filter(|it| usize::from(*it) < SLOTS);
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(slot(first)?..=slot(last)?)
        };
        let moving = |text: &&str| slot(text.strip_prefix('[')?.split('-').next()?);
        (!has("handshake") && !has("noaddr")).then(|| Self {
            id: (*id).into(),
            address,
            is_myself: has("myself"),
            has_failed: has("fail"),
            slots: (ranges.iter().filter(|_| has("master")).filter_map(range)).collect(),
            moving: ranges.iter().filter_map(moving).collect(),
        })
    }

    pub(super) fn standalone(address: &Address) -> Self {
        Self {
            id: String::new(),
            address: address.clone(),
            is_myself: true,
            has_failed: false,
            slots: vec![0..=SLOTS as u16 - 1],
            moving: Vec::new(),
        }
    }
}

/// A node as it describes itself.
pub(crate) struct Node {
    pub(super) member: Member,
    pub(crate) info: Info,
    /// The most by which its clock can be ahead of this machine's.
    pub(crate) clock_lead: Millis,
}

impl Node {
    pub(crate) fn id(&self) -> &str {
        &self.member.id
    }

    pub(crate) fn address(&self) -> &Address {
        &self.member.address
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = u16> {
        self.member.slots.iter().cloned().flatten()
    }

    /// Whether the other has every write that this one has acknowledged.
    pub(crate) fn goes_on_as(&self, other: &Self) -> bool {
        self.id() == other.id() && self.info.history() == other.info.history()
    }
}

pub(crate) struct Layout {
    /// Those that answer, by id.
    pub(crate) nodes: Vec<Node>,
    pub(crate) silent: Vec<Member>,
    /// Slots whose keys are being moved one by one.
    pub(crate) moving: BTreeSet<u16>,
    /// Each slot's place in `nodes`.
    owners: Vec<usize>,
}

impl Layout {
    /// Believes each node only about itself, since what it has heard of others may be old.
    pub(super) fn new(mut nodes: Vec<Node>, silent: Vec<Member>) -> Result<Self> {
        nodes.sort_by(|one, other| one.id().cmp(other.id()));
        let mut owners = vec![None; SLOTS];
        for (at, node) in nodes.iter().enumerate() {
            for slot in node.slots() {
                if let Some(other) = owners[usize::from(slot)].replace(at) {
                    let (one, other) = (node.address(), nodes[other].address());
                    bail!("both {one} and {other} claim slot {slot}");
                }
            }
        }
        if let Some(slot) = owners.iter().position(Option::is_none) {
            bail!("no node that answers has slot {slot}");
        }
        Ok(Self {
            moving: (nodes.iter().flat_map(|node| node.member.moving.clone())).collect(),
            owners: owners.into_iter().flatten().collect(),
            nodes,
            silent,
        })
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !self.owner(0).id().is_empty()
    }

    /// Those that have slots.
    pub(crate) fn primaries(&self) -> impl Iterator<Item = &Node> {
        (self.nodes.iter()).filter(|node| !node.member.slots.is_empty())
    }

    pub(crate) fn owner(&self, slot: u16) -> &Node {
        &self.nodes[self.place(slot)]
    }

    pub(super) fn place(&self, slot: u16) -> usize {
        self.owners[usize::from(slot)]
    }

    /// Whether the primaries have the same addresses, slots and histories.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        fn outline(node: &Node) -> (&Member, &str) {
            (&node.member, node.info.history())
        }
        self.moving == other.moving
            && (self.primaries().map(outline)).eq(other.primaries().map(outline))
    }

    /// How many keys each database has, unless it has none.
    pub(crate) fn databases(&self) -> BTreeMap<u64, u64> {
        let mut all = BTreeMap::new();
        for (database, keys) in self.primaries().flat_map(|node| node.info.databases()) {
            *all.entry(database).or_default() += keys;
        }
        all
    }

    /// The sum of a field of INFO over the primaries.
    pub(crate) fn total(&self, name: &str) -> u64 {
        self.primaries().map(|node| node.info.number(name)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(line: &str) -> Node {
        Node {
            member: Member::parse(line, &Address::parse("asked").unwrap()).unwrap(),
            info: Info::default(),
            clock_lead: 0,
        }
    }

    #[test]
    fn a_layout_needs_one_owner_for_each_slot() {
        let one = || node("a :7000@17000 myself,master - 0 0 1 connected 0-99 101 [7->-b]");
        let other = |slots| {
            node(&format!(
                "b ::1:7001@0,db myself,master - 0 0 2 connected {slots}"
            ))
        };
        let layout = Layout::new(vec![one(), other("100 102-16383")], vec![]).unwrap();
        let owners = [99, 100].map(|slot| layout.owner(slot).address().to_string());
        assert_eq!(owners, ["asked:7000", "[::1]:7001"]);
        assert_eq!(layout.moving, BTreeSet::from([7]));
        for (slots, error) in [
            ("100-16383", "claim slot 101"),
            ("100 102-16384", "has slot 102"),
        ] {
            let refused = Layout::new(vec![one(), other(slots)], vec![])
                .err()
                .unwrap();
            assert!(refused.to_string().ends_with(error), "{refused}");
        }
    }
}
