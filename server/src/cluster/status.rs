//! What a node says of itself in etcd: a status in its `alive` key, and a note beside that.

use std::fmt::{self, Display};

use super::node::Id;
use super::position::DataPosition;

/// How current a node's data is, from the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SyncState {
    #[default]
    Empty,
    /// It has keys of unknown age, such as those from its disk.
    Unsynced,
    /// It followed the primary, but longer ago than `cluster-replica-validity-factor` allows.
    Stale,
    Synced,
}

impl SyncState {
    pub(super) fn name(self) -> &'static str {
        SYNC_STATES[self as usize].0
    }

    pub(super) fn parse(word: &str) -> Option<Self> {
        Some(SYNC_STATES.iter().find(|(name, _)| *name == word)?.1)
    }

    /// Of a replica, for the log.
    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Empty | Self::Unsynced => "has not synced since it started",
            Self::Stale => "has been cut off for too long",
            Self::Synced => "has followed it",
        }
    }
}

/// Whether a replica wants to take over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BidKind {
    Declines,
    Stands,
    /// CLUSTER FAILOVER
    Asks,
    /// CLUSTER FAILOVER FORCE
    Insists,
}

const SYNC_STATES: [(&str, SyncState); 4] = [
    ("empty", SyncState::Empty),
    ("unsynced", SyncState::Unsynced),
    ("stale", SyncState::Stale),
    ("synced", SyncState::Synced),
];

const BID_KINDS: [(&str, BidKind); 4] = [
    ("declines", BidKind::Declines),
    ("stands", BidKind::Stands),
    ("asks", BidKind::Asks),
    ("insists", BidKind::Insists),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bid {
    pub(super) primary: Id,
    /// That of the primary's `alive` key which it answers, or 0 if the key is absent.
    pub(super) revision: i64,
    pub(super) kind: BidKind,
    pub(super) sync_state: SyncState,
    pub(super) offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeStatus {
    Present,
    /// A replica that has yet to get its primary's data.
    Syncing,
    /// A primary that has started again, and serves nothing until its replicas have spoken.
    Restarted(SyncState),
    Bid(Bid),
}

impl NodeStatus {
    pub(super) fn parse(text: &str) -> Option<Self> {
        fn find<T: Copy>(table: &[(&str, T)], word: &str) -> Option<T> {
            Some(table.iter().find(|(name, _)| *name == word)?.1)
        }
        Some(
            match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                [] => Self::Present,
                ["syncing"] => Self::Syncing,
                ["restarted", sync_state] => Self::Restarted(SyncState::parse(sync_state)?),
                ["bid", primary, revision, kind, sync_state, offset] => Self::Bid(Bid {
                    primary: Id::parse(primary.as_bytes())?,
                    revision: revision.parse().ok()?,
                    kind: find(&BID_KINDS, kind)?,
                    sync_state: SyncState::parse(sync_state)?,
                    offset: offset.parse().ok()?,
                }),
                _ => return None,
            },
        )
    }

    /// A bid from before the primary's last restart says nothing of the data that came since.
    pub(super) fn bid_for(self, primary: Id, revision: i64) -> Option<Bid> {
        match self {
            Self::Bid(bid) if (bid.primary, bid.revision) == (primary, revision) => Some(bid),
            _ => None,
        }
    }

    pub(super) fn is_syncing(self) -> bool {
        match self {
            Self::Bid(bid) => bid.sync_state < SyncState::Stale,
            _ => self == Self::Syncing,
        }
    }
}

impl Display for NodeStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Present => Ok(()),
            Self::Syncing => out.write_str("syncing"),
            Self::Restarted(sync_state) => {
                write!(out, "restarted {}", sync_state.name())
            }
            Self::Bid(bid) => {
                let (kind, sync_state) = (
                    BID_KINDS[bid.kind as usize],
                    SYNC_STATES[bid.sync_state as usize],
                );
                write!(
                    out,
                    "bid {} {} {} {} {}",
                    bid.primary, bid.revision, kind.0, sync_state.0, bid.offset
                )
            }
        }
    }
}

/// It is written together with the status. Release 0.1 writes none, and reads no other statuses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct NodeNote {
    /// Absent for a primary.
    pub(super) follows: Option<Id>,
    /// With a bid, or after a restart.
    pub(super) position: Option<DataPosition>,
    /// A replica heeds `restarted` only in a key that was written after this revision.
    pub(super) heeds_after: i64,
    pub(super) is_loading: bool,
    /// `cluster-replica-no-failover`
    pub(super) declines: bool,
    /// It is about to give no more pledges, and has thereby found that etcd takes writes.
    pub(super) will_stand: bool,
    /// It was the primary, in a tenure that rested on its lease, until it handed over.
    pub(super) has_handed_over: bool,
}

impl NodeNote {
    /// A later release may add fields.
    pub(super) fn parse(text: &str) -> Self {
        let mut note = Self::default();
        for word in text.split_ascii_whitespace() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("follows", id) => note.follows = Id::parse(id.as_bytes()),
                ("position", text) => note.position = DataPosition::parse(text),
                ("heeds-after", number) => note.heeds_after = number.parse().unwrap_or(0),
                ("loading", _) => note.is_loading = true,
                ("declines", _) => note.declines = true,
                ("wary", _) => note.will_stand = true,
                ("ceded", _) => note.has_handed_over = true,
                _ => {}
            }
        }
        note
    }
}

impl Display for NodeNote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.follows {
            Some(primary) => write!(out, "follows={primary}")?,
            None => out.write_str("leads")?,
        }
        if let Some(position) = self.position {
            write!(out, " position={position}")?;
        }
        if self.heeds_after > 0 {
            write!(out, " heeds-after={}", self.heeds_after)?;
        }
        let flags = [
            (self.is_loading, " loading"),
            (self.declines, " declines"),
            (self.will_stand, " wary"),
            (self.has_handed_over, " ceded"),
        ];
        let mut set = flags.iter().filter(|(is_set, _)| *is_set);
        set.try_for_each(|(_, word)| out.write_str(word))
    }
}
