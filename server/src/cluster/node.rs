//! A node's record, and the line of text that stands for it in etcd and in `cluster-config-file`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};
use std::ops::RangeInclusive;
use std::str::FromStr;

use tessera_protocol::SLOTS;

use crate::process::fill_with_random_hex;

/// Forty hexadecimal digits, which name a node, a shard or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id([u8; 40]);

impl Id {
    pub(super) fn random() -> Self {
        let mut digits = [0; 40];
        fill_with_random_hex(&mut digits).expect("the system gave random bytes at start-up");
        Self(digits)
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
        self.0.escape_ascii().fmt(out)
    }
}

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
    pub(crate) epoch: u64,
    pub(crate) address: Address,
    pub(crate) slots: BTreeSet<u16>,
    /// Each slot with its target.
    pub(crate) migrating: BTreeMap<u16, Id>,
    /// Each slot with its source.
    pub(crate) importing: BTreeMap<u16, Id>,
}

impl Node {
    /// A primary without slots that has met no other.
    pub(super) fn alone(id: Id, address: Address) -> Self {
        Self {
            id,
            group: Id::random(),
            shard: Id::random(),
            primary: None,
            is_enlisted: false,
            epoch: 0,
            address,
            slots: BTreeSet::new(),
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
        }
    }

    /// Whether a slot is on its way to or from the peer.
    pub(super) fn moves_with(&self, peer: Id) -> bool {
        (self.migrating.values().chain(self.importing.values())).any(|id| *id == peer)
    }

    pub(crate) fn ranges(&self) -> Vec<RangeInclusive<u16>> {
        let mut ranges: Vec<RangeInclusive<u16>> = Vec::new();
        for &slot in &self.slots {
            match ranges.last_mut() {
                Some(last) if last.end() + 1 == slot => *last = *last.start()..=slot,
                _ => ranges.push(slot..=slot),
            }
        }
        ranges
    }

    /// Its slots as `5` and `7-9`.
    pub(crate) fn range_texts(&self) -> impl Iterator<Item = String> {
        (self.ranges().into_iter()).map(|range| match range.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        })
    }

    fn assign(&mut self, name: &str, value: &str) -> Option<()> {
        let id = |text: &str| Id::parse(text.as_bytes());
        let slot = |text: &str| text.parse().ok().filter(|slot| usize::from(*slot) < SLOTS);
        let movement = || {
            let (number, peer) = value.split_once(':')?;
            Some((slot(number)?, id(peer)?))
        };
        match name {
            "group" => self.group = id(value)?,
            "shard" => self.shard = id(value)?,
            "primary" => self.primary = Some(id(value)?),
            "enlisted" => self.is_enlisted = value.parse().ok()?,
            "epoch" => self.epoch = value.parse().ok()?,
            "ip" => self.address.ip = value.into(),
            "port" => self.address.port = value.parse().ok()?,
            "hostname" => self.address.hostname = value.into(),
            "slots" => {
                for range in value.split_terminator(',') {
                    let (first, last) = range.split_once('-').unwrap_or((range, range));
                    for slot in slot(first)?..=slot(last)? {
                        self.slots.insert(slot).then_some(())?;
                    }
                }
            }
            "migrating" => self.migrating.extend([movement()?]),
            "importing" => self.importing.extend([movement()?]),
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
        write!(
            out,
            " epoch={} ip={ip} port={port} hostname={hostname} slots=",
            self.epoch
        )?;
        for (at, range) in self.range_texts().enumerate() {
            if at > 0 {
                out.write_char(',')?;
            }
            out.write_str(&range)?;
        }
        for (name, slots) in [
            ("migrating", &self.migrating),
            ("importing", &self.importing),
        ] {
            for (slot, peer) in slots {
                write!(out, " {name}={slot}:{peer}")?;
            }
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
        let (group, shard) = (id, id);
        let mut node = Self {
            group,
            shard,
            ..Self::alone(id, Address::default())
        };
        for word in words {
            (word
                .split_once('=')
                .and_then(|(name, value)| node.assign(name, value)))
            .ok_or_else(|| format!("the record of node {id} has a bad field: {word:.60?}"))?;
        }
        Ok(node)
    }
}
