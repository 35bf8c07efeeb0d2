//! Who becomes a shard's primary, by what its nodes say of their data.

use super::node::{Id, Keeps};
use super::position::Position;
use super::sign::{Bid, Note, Sign, Standing, Wish};

/// Why a primary is to be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vacancy {
    Lapsed,
    Restarted(Standing),
}

impl Vacancy {
    /// From the primary's sign, which is absent with its lease.
    pub(super) fn of(sign: Option<Sign>) -> Option<Self> {
        match sign {
            None => Some(Self::Lapsed),
            Some(Sign::Restarted(standing)) => Some(Self::Restarted(standing)),
            Some(_) => None,
        }
    }
}

/// What is known of a node's data.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    pub(super) standing: Standing,
    /// Absent for release 0.1, which tells no positions.
    pub(super) position: Option<Option<Position>>,
    pub(super) offset: u64,
    pub(super) is_loading: bool,
}

impl Holding {
    pub(super) fn new(standing: Standing, offset: u64, note: Option<Note>) -> Self {
        Self {
            standing,
            position: note.map(|note| note.position),
            offset,
            is_loading: note.is_some_and(|note| note.is_loading),
        }
    }

    /// Whether it has writes that the other lacks, or may have.
    fn exceeds(self, other: Self) -> bool {
        match self.position.zip(other.position) {
            Some((None, None)) | None => self.standing > other.standing,
            Some((own, others)) => own > others,
        }
    }

    /// The same, or else whether it can serve the same data sooner.
    fn beats(self, other: Self) -> bool {
        let is_equal = self.position.flatten().is_some() && self.position == other.position;
        self.exceeds(other) || (is_equal && other.is_loading && self.standing == Standing::Synced)
    }
}

/// One of the primary's replicas.
#[derive(Debug)]
pub(super) struct Voter {
    pub(super) id: Id,
    pub(super) is_enlisted: bool,
    pub(super) is_behind: bool,
    pub(super) keeps: Keeps,
    /// It holds a lease.
    pub(super) is_alive: bool,
    /// Its port refuses connections, so what it had in memory is gone.
    pub(super) is_down: bool,
    pub(super) bid: Option<Bid>,
    /// From its bid, or else from its own word.
    pub(super) holding: Option<Holding>,
}

impl Voter {
    /// Whether it may fill the vacancy, and wants to. `primary` is present for one that has restarted.
    pub(super) fn stands(&self, primary: Option<Holding>) -> bool {
        let Some((bid, holding)) = self.bid.zip(self.holding) else {
            return false;
        };
        let is_forced = bid.wish == Wish::Insists;
        let is_current = bid.standing == Standing::Synced && !self.is_behind;
        match primary {
            _ if bid.wish == Wish::Declines => false,
            // The primary may be running, and then waits for no other replica's pledge.
            None => self.is_enlisted && (is_forced || is_current),
            Some(primary) => is_forced || holding.beats(primary),
        }
    }

    fn is_forced(&self) -> bool {
        self.bid.is_some_and(|bid| bid.wish == Wish::Insists)
    }

    /// Of two that stand.
    fn precedes(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (self.holding, other.holding) else {
            return false;
        };
        let rank = |voter: &Self, holding: Holding, rival: Holding| {
            let has_more = holding.exceeds(rival);
            (voter.is_forced(), has_more, holding.offset, voter.id)
        };
        rank(self, own, others) > rank(other, others, own)
    }

    /// Whether it may have writes that a restarted node lacks.
    fn may_exceed(&self, holding: Holding, keeps: Keeps) -> bool {
        match self.holding {
            Some(own) => own.exceeds(holding),
            // When all have restarted, each has lost what its persistence allows.
            None => !self.is_down || self.keeps > keeps,
        }
    }
}

/// Whether a replica takes over now. One that is out of patience waits for no other, if it has every
/// write that all replicas confirmed.
pub(super) fn wins(me: Id, primary: Option<Holding>, voters: &[Voter], is_impatient: bool) -> bool {
    let myself = (voters.iter()).find(|voter| voter.id == me && voter.stands(primary));
    let Some((myself, holding)) = myself.and_then(|voter| Some((voter, voter.holding?))) else {
        return false;
    };
    let may_lack_writes = holding.standing < Standing::Stale || myself.is_behind;
    if may_lack_writes
        && !myself.is_forced()
        && (voters.iter()).any(|voter| voter.may_exceed(holding, myself.keeps))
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
pub(super) struct Returner {
    pub(super) holding: Holding,
    pub(super) keeps: Keeps,
    /// Its disk had every write that it acknowledged.
    pub(super) is_whole: bool,
}

impl Returner {
    /// Whether it must not go on as the primary, which would replace this replica's data.
    pub(super) fn awaits(self, voter: &Voter) -> bool {
        if voter.stands(Some(self.holding)) {
            true
        } else if self.is_whole {
            voter.holding.is_none() && voter.is_alive && !voter.is_down
        } else {
            voter.may_exceed(self.holding, self.keeps)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::position::Lineage;
    use super::Standing::*;
    use super::*;

    fn holding(standing: Standing, place: Option<(u32, u64)>) -> Holding {
        let shard = Id::parse(&[b'a'; 40]).unwrap();
        let position = place.map(|(run, offset)| Position {
            lineage: Lineage::new(shard, 3, run),
            offset,
        });
        let note = Note {
            position,
            ..Note::default()
        };
        assert_eq!(Note::parse(&note.to_string()), note);
        Holding::new(standing, place.map_or(0, |place| place.1), Some(note))
    }

    fn voter(wish: Wish, holding: Holding) -> Voter {
        let bid = Bid {
            primary: Id::random(),
            revision: 7,
            wish,
            standing: holding.standing,
            offset: holding.offset,
        };
        let sign = Sign::Bid(bid);
        assert_eq!(Sign::parse(&sign.to_string()), Some(sign));
        assert!(sign.bid_for(bid.primary, 7).is_some() && sign.bid_for(bid.primary, 8).is_none());
        Voter {
            bid: Some(bid),
            holding: Some(holding),
            ..silent(true)
        }
    }

    fn silent(is_alive: bool) -> Voter {
        Voter {
            id: Id::random(),
            is_enlisted: true,
            is_behind: false,
            keeps: Keeps::Snapshots,
            is_alive,
            is_down: false,
            bid: None,
            holding: None,
        }
    }

    fn winners(primary: Option<Holding>, voters: &[Voter]) -> Vec<usize> {
        (0..voters.len())
            .filter(|at| wins(voters[*at].id, primary, voters, false))
            .collect()
    }

    #[test]
    fn the_most_advanced_of_the_fit_replicas_wins() {
        let synced = |run, offset| holding(Synced, Some((run, offset)));
        let mut voters = vec![
            voter(Wish::Stands, synced(1, 8)),
            voter(Wish::Stands, synced(2, 7)),
            voter(Wish::Declines, synced(2, 9)),
            voter(Wish::Stands, holding(Stale, Some((2, 9)))),
            Voter {
                is_enlisted: false,
                ..voter(Wish::Insists, synced(2, 9))
            },
            Voter {
                is_behind: true,
                ..voter(Wish::Stands, synced(2, 9))
            },
            silent(false),
        ];
        assert_eq!(winners(None, &voters), [1]);
        assert!(!wins(voters[4].id, None, &voters, true));
        voters[3] = voter(Wish::Insists, holding(Empty, None));
        assert_eq!(winners(None, &voters), [3]);
        voters.push(silent(true));
        assert!(winners(None, &voters).is_empty());
        assert!(wins(voters[0].id, None, &voters, true));
    }

    #[test]
    fn a_restarted_replica_replaces_no_data_that_may_be_better() {
        let takes_over = |wish, other| {
            let voters = [voter(wish, holding(Unsynced, Some((1, 5)))), other];
            wins(voters[0].id, Some(holding(Empty, None)), &voters, true)
        };
        let declining = |offset| voter(Wish::Declines, holding(Synced, Some((1, offset))));
        assert!(!takes_over(Wish::Stands, silent(false)));
        assert!(!takes_over(Wish::Stands, declining(6)));
        assert!(takes_over(Wish::Stands, declining(5)));
        assert!(takes_over(Wish::Insists, silent(false)));
    }

    #[test]
    fn a_restarted_primary_yields_only_to_more_data() {
        let returner = |is_whole, keeps| Returner {
            holding: holding(Unsynced, Some((2, 5))),
            keeps,
            is_whole,
        };
        let crashed = returner(false, Keeps::Snapshots);
        for (place, has_more) in [((1, 9), false), ((2, 5), false), ((2, 6), true)] {
            let voters = [voter(Wish::Stands, holding(Synced, Some(place)))];
            assert_eq!(crashed.awaits(&voters[0]), has_more);
            assert_eq!(
                winners(Some(crashed.holding), &voters).len(),
                has_more.into()
            );
        }
        let down = Voter {
            is_down: true,
            ..silent(true)
        };
        assert!(crashed.awaits(&silent(false)) && !crashed.awaits(&down));
        assert!(returner(false, Keeps::Nothing).awaits(&down));
        assert!(!returner(true, Keeps::Journal).awaits(&silent(false)));
    }
}
