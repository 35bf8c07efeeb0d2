//! What a node says of itself in etcd: a sign in its `alive` key, and a note beside that.

use std::fmt::{self, Display};

use super::node::Id;
use super::position::Position;

/// How good a node's data is, from the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    #[default]
    Empty,
    /// It has keys of unknown age, such as those from its disk.
    Unsynced,
    /// It followed the primary, but longer ago than `cluster-replica-validity-factor` allows.
    Stale,
    Synced,
}

impl Standing {
    pub(super) fn name(self) -> &'static str {
        STANDINGS[self as usize].0
    }

    pub(super) fn parse(word: &str) -> Option<Self> {
        Some(STANDINGS.iter().find(|(name, _)| *name == word)?.1)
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
pub(super) enum Wish {
    Declines,
    Stands,
    /// CLUSTER FAILOVER
    Asks,
    /// CLUSTER FAILOVER FORCE
    Insists,
}

const STANDINGS: [(&str, Standing); 4] = [
    ("empty", Standing::Empty),
    ("unsynced", Standing::Unsynced),
    ("stale", Standing::Stale),
    ("synced", Standing::Synced),
];

const WISHES: [(&str, Wish); 4] = [
    ("declines", Wish::Declines),
    ("stands", Wish::Stands),
    ("asks", Wish::Asks),
    ("insists", Wish::Insists),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bid {
    pub(super) primary: Id,
    /// That of the primary's `alive` key which it answers, or 0 if the key is absent.
    pub(super) revision: i64,
    pub(super) wish: Wish,
    pub(super) standing: Standing,
    pub(super) offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Present,
    /// A replica that has yet to get its primary's data.
    Syncing,
    /// A primary that has started again, and serves nothing until its replicas have spoken.
    Restarted(Standing),
    Bid(Bid),
}

impl Sign {
    pub(super) fn parse(text: &str) -> Option<Self> {
        fn find<T: Copy>(table: &[(&str, T)], word: &str) -> Option<T> {
            Some(table.iter().find(|(name, _)| *name == word)?.1)
        }
        Some(
            match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                [] => Self::Present,
                ["syncing"] => Self::Syncing,
                ["restarted", standing] => Self::Restarted(Standing::parse(standing)?),
                ["bid", primary, revision, wish, standing, offset] => Self::Bid(Bid {
                    primary: Id::parse(primary.as_bytes())?,
                    revision: revision.parse().ok()?,
                    wish: find(&WISHES, wish)?,
                    standing: Standing::parse(standing)?,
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
            Self::Bid(bid) => bid.standing < Standing::Stale,
            _ => self == Self::Syncing,
        }
    }
}

impl Display for Sign {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Present => Ok(()),
            Self::Syncing => out.write_str("syncing"),
            Self::Restarted(standing) => {
                write!(out, "restarted {}", standing.name())
            }
            Self::Bid(bid) => {
                let (wish, standing) =
                    (WISHES[bid.wish as usize], STANDINGS[bid.standing as usize]);
                write!(
                    out,
                    "bid {} {} {} {} {}",
                    bid.primary, bid.revision, wish.0, standing.0, bid.offset
                )
            }
        }
    }
}

/// It is written together with the sign. Release 0.1 writes none, and reads no other signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Note {
    /// Absent for a primary.
    pub(super) follows: Option<Id>,
    /// With a bid, or after a restart.
    pub(super) position: Option<Position>,
    /// A replica heeds `restarted` only in a key that was written after this revision.
    pub(super) heeds_after: i64,
    pub(super) is_loading: bool,
    /// `cluster-replica-no-failover`
    pub(super) declines: bool,
    /// It is about to give no more pledges, and has thereby found that etcd takes writes.
    pub(super) is_wary: bool,
    /// It was the primary, in a tenure that rested on its lease, until it handed over.
    pub(super) has_ceded: bool,
}

impl Note {
    /// A later release may add fields.
    pub(super) fn parse(text: &str) -> Self {
        let mut note = Self::default();
        for word in text.split_ascii_whitespace() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("follows", id) => note.follows = Id::parse(id.as_bytes()),
                ("position", text) => note.position = Position::parse(text),
                ("heeds-after", number) => note.heeds_after = number.parse().unwrap_or(0),
                ("loading", _) => note.is_loading = true,
                ("declines", _) => note.declines = true,
                ("wary", _) => note.is_wary = true,
                ("ceded", _) => note.has_ceded = true,
                _ => {}
            }
        }
        note
    }
}

impl Display for Note {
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
            (self.is_wary, " wary"),
            (self.has_ceded, " ceded"),
        ];
        let mut set = flags.iter().filter(|(is_set, _)| *is_set);
        set.try_for_each(|(_, word)| out.write_str(word))
    }
}
