//! Who becomes a shard's primary, by what its nodes say of their data.

use super::node::{Durability, Id};
use super::position::DataPosition;
use super::status::{Bid, BidKind, NodeNote, NodeStatus, SyncState};

/// Why a primary is to be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vacancy {
    Lapsed,
    Restarted(SyncState),
}

impl Vacancy {
    /// From the primary's status, which is absent with its lease.
    pub(super) fn of(status: Option<NodeStatus>) -> Option<Self> {
        match status {
            None => Some(Self::Lapsed),
            Some(NodeStatus::Restarted(sync_state)) => Some(Self::Restarted(sync_state)),
            Some(_) => None,
        }
    }
}

/// What is known of a node's data.
#[derive(Clone, Copy, Debug)]
pub(super) struct DataSummary {
    pub(super) sync_state: SyncState,
    /// Absent for release 0.1, which tells no positions.
    pub(super) position: Option<Option<DataPosition>>,
    pub(super) offset: u64,
    pub(super) is_loading: bool,
}

impl DataSummary {
    pub(super) fn new(sync_state: SyncState, offset: u64, note: Option<NodeNote>) -> Self {
        Self {
            sync_state,
            position: note.map(|note| note.position),
            offset,
            is_loading: note.is_some_and(|note| note.is_loading),
        }
    }

    /// Whether it has writes that the other lacks, or may have.
    fn exceeds(self, other: Self) -> bool {
        match self.position.zip(other.position) {
            Some((None, None)) | None => self.sync_state > other.sync_state,
            Some((own, others)) => own > others,
        }
    }

    /// The same, or else whether it can serve the same data sooner.
    fn beats(self, other: Self) -> bool {
        let is_equal = self.position.flatten().is_some() && self.position == other.position;
        self.exceeds(other)
            || (is_equal && other.is_loading && self.sync_state == SyncState::Synced)
    }
}

/// One of the primary's replicas.
#[derive(Debug)]
pub(super) struct Voter {
    pub(super) id: Id,
    pub(super) is_enlisted: bool,
    pub(super) is_behind: bool,
    pub(super) durability: Durability,
    /// It holds a lease.
    pub(super) is_alive: bool,
    /// Its port refuses connections, so what it had in memory is gone.
    pub(super) is_down: bool,
    pub(super) bid: Option<Bid>,
    /// From its bid, or else from its own word.
    pub(super) data: Option<DataSummary>,
}

impl Voter {
    /// Whether it may fill the vacancy, and wants to. `primary` is present for one that has restarted.
    pub(super) fn stands(&self, primary: Option<DataSummary>) -> bool {
        let Some((bid, data)) = self.bid.zip(self.data) else {
            return false;
        };
        let is_forced = bid.kind == BidKind::Insists;
        let is_current = bid.sync_state == SyncState::Synced && !self.is_behind;
        match primary {
            _ if bid.kind == BidKind::Declines => false,
            // The primary may be running, and then waits for no other replica's pledge.
            None => self.is_enlisted && (is_forced || is_current),
            Some(primary) => is_forced || data.beats(primary),
        }
    }

    fn is_forced(&self) -> bool {
        self.bid.is_some_and(|bid| bid.kind == BidKind::Insists)
    }

    /// Of two that stand.
    fn precedes(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (self.data, other.data) else {
            return false;
        };
        let rank = |voter: &Self, data: DataSummary, rival: DataSummary| {
            let has_more = data.exceeds(rival);
            (voter.is_forced(), has_more, data.offset, voter.id)
        };
        rank(self, own, others) > rank(other, others, own)
    }

    /// Whether it may have writes that a restarted node lacks.
    fn may_exceed(&self, data: DataSummary, durability: Durability) -> bool {
        match self.data {
            Some(own) => own.exceeds(data),
            // When all have restarted, each has lost what its persistence allows.
            None => !self.is_down || self.durability > durability,
        }
    }
}

/// Whether a replica takes over now. One that is out of patience waits for no other, if it has every
/// write that all replicas confirmed.
pub(super) fn wins(
    me: Id,
    primary: Option<DataSummary>,
    voters: &[Voter],
    is_impatient: bool,
) -> bool {
    let myself = (voters.iter()).find(|voter| voter.id == me && voter.stands(primary));
    let Some((myself, data)) = myself.and_then(|voter| Some((voter, voter.data?))) else {
        return false;
    };
    let may_lack_writes = data.sync_state < SyncState::Stale || myself.is_behind;
    if may_lack_writes
        && !myself.is_forced()
        && (voters.iter()).any(|voter| voter.may_exceed(data, myself.durability))
    {
        return false;
    }
    let yields = |voter: &Voter| match voter.bid {
        Some(_) => !(voter.stands(primary) && voter.precedes(myself)),
        None => !voter.is_alive || voter.is_down,
    };
    is_impatient || voters.iter().all(yields)
}

/// A primary that has started again.
#[derive(Clone, Copy)]
pub(super) struct RestartedPrimary {
    pub(super) data: DataSummary,
    pub(super) durability: Durability,
    /// Its disk had every write that it acknowledged.
    pub(super) is_whole: bool,
}

impl RestartedPrimary {
    /// Whether it must not go on as the primary, which would replace this replica's data.
    pub(super) fn awaits(self, voter: &Voter) -> bool {
        if voter.stands(Some(self.data)) {
            true
        } else if self.is_whole {
            voter.data.is_none() && voter.is_alive && !voter.is_down
        } else {
            voter.may_exceed(self.data, self.durability)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::position::Lineage;
    use super::SyncState::*;
    use super::*;

    fn data(sync_state: SyncState, place: Option<(u32, u64)>) -> DataSummary {
        let shard = Id::parse(&[b'a'; 40]).unwrap();
        let position = place.map(|(run, offset)| DataPosition {
            lineage: Lineage::new(shard, 3, run),
            offset,
        });
        let note = NodeNote {
            position,
            ..NodeNote::default()
        };
        assert_eq!(NodeNote::parse(&note.to_string()), note);
        DataSummary::new(sync_state, place.map_or(0, |place| place.1), Some(note))
    }

    fn voter(kind: BidKind, data: DataSummary) -> Voter {
        let bid = Bid {
            primary: Id::random(),
            revision: 7,
            kind,
            sync_state: data.sync_state,
            offset: data.offset,
        };
        let status = NodeStatus::Bid(bid);
        assert_eq!(NodeStatus::parse(&status.to_string()), Some(status));
        assert!(
            status.bid_for(bid.primary, 7).is_some() && status.bid_for(bid.primary, 8).is_none()
        );
        Voter {
            bid: Some(bid),
            data: Some(data),
            ..silent(true)
        }
    }

    fn silent(is_alive: bool) -> Voter {
        Voter {
            id: Id::random(),
            is_enlisted: true,
            is_behind: false,
            durability: Durability::Snapshots,
            is_alive,
            is_down: false,
            bid: None,
            data: None,
        }
    }

    fn winners(primary: Option<DataSummary>, voters: &[Voter]) -> Vec<usize> {
        (0..voters.len())
            .filter(|at| wins(voters[*at].id, primary, voters, false))
            .collect()
    }

    #[test]
    fn the_most_advanced_of_the_fit_replicas_wins() {
        let synced = |run, offset| data(Synced, Some((run, offset)));
        let mut voters = vec![
            voter(BidKind::Stands, synced(1, 8)),
            voter(BidKind::Stands, synced(2, 7)),
            voter(BidKind::Declines, synced(2, 9)),
            voter(BidKind::Stands, data(Stale, Some((2, 9)))),
            Voter {
                is_enlisted: false,
                ..voter(BidKind::Insists, synced(2, 9))
            },
            Voter {
                is_behind: true,
                ..voter(BidKind::Stands, synced(2, 9))
            },
            silent(false),
        ];
        assert_eq!(winners(None, &voters), [1]);
        assert!(!wins(voters[4].id, None, &voters, true));
        voters[3] = voter(BidKind::Insists, data(Empty, None));
        assert_eq!(winners(None, &voters), [3]);
        voters.push(silent(true));
        assert!(winners(None, &voters).is_empty());
        assert!(wins(voters[0].id, None, &voters, true));
    }

    #[test]
    fn a_restarted_replica_replaces_no_data_that_may_be_better() {
        let takes_over = |kind, other| {
            let voters = [voter(kind, data(Unsynced, Some((1, 5)))), other];
            wins(voters[0].id, Some(data(Empty, None)), &voters, true)
        };
        let declining = |offset| voter(BidKind::Declines, data(Synced, Some((1, offset))));
        assert!(!takes_over(BidKind::Stands, silent(false)));
        assert!(!takes_over(BidKind::Stands, declining(6)));
        assert!(takes_over(BidKind::Stands, declining(5)));
        assert!(takes_over(BidKind::Insists, silent(false)));
    }

    #[test]
    fn a_restarted_primary_yields_only_to_more_data() {
        let restarted_primary = |is_whole, durability| RestartedPrimary {
            data: data(Unsynced, Some((2, 5))),
            durability,
            is_whole,
        };
        let crashed = restarted_primary(false, Durability::Snapshots);
        for (place, has_more) in [((1, 9), false), ((2, 5), false), ((2, 6), true)] {
            let voters = [voter(BidKind::Stands, data(Synced, Some(place)))];
            assert_eq!(crashed.awaits(&voters[0]), has_more);
            assert_eq!(
                winners(Some(crashed.data), &voters).len(),
                usize::from(has_more)
            );
        }
        let down = Voter {
            is_down: true,
            ..silent(true)
        };
        assert!(crashed.awaits(&silent(false)) && !crashed.awaits(&down));
        assert!(restarted_primary(false, Durability::Nothing).awaits(&down));
        assert!(!restarted_primary(true, Durability::Journal).awaits(&silent(false)));
    }
}
