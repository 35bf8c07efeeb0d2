//! What nodes say in their `alive` keys, and who becomes a primary by that. No I/O or clock.

use std::fmt::{self, Display};

use super::node::{Id, Node};

/// How good a node's data is, from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Empty,
    /// It has keys of unknown age, such as those from its disk.
    Unsynced,
    /// It followed the primary, but longer ago than `cluster-replica-validity-factor` allows.
    Stale,
    Synced,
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
                ["restarted", standing] => Self::Restarted(find(&STANDINGS, standing)?),
                ["bid", primary, revision, wish, standing, offset] => Self::Bid(Bid {
                    primary: Id::parse(primary.as_bytes())?,
                    revision: revision.parse().ok()?,
                    wish: find(&WISHES, wish)?,
                    standing: find(&STANDINGS, standing)?,
                    offset: offset.parse().ok()?,
                }),
                _ => return None,
            },
        )
    }

    /// A bid from before the primary's last restart says nothing of the data that came since.
    fn bid_for(self, primary: Id, revision: i64) -> Option<Bid> {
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
                write!(out, "restarted {}", STANDINGS[standing as usize].0)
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

/// One of the primary's replicas.
pub(super) struct Voter {
    pub(super) id: Id,
    pub(super) is_enlisted: bool,
    pub(super) is_alive: bool,
    pub(super) bid: Option<Bid>,
}

impl Voter {
    /// `revision` is that of the primary's `alive` key.
    pub(super) fn new(replica: &Node, sign: Option<Sign>, revision: i64) -> Self {
        Self {
            id: replica.id,
            is_enlisted: replica.is_enlisted,
            is_alive: sign.is_some(),
            bid: sign
                .zip(replica.primary)
                .and_then(|(sign, id)| sign.bid_for(id, revision)),
        }
    }

    /// Its rank, if it may fill the vacancy.
    fn rank(&self, vacancy: Vacancy) -> Option<impl Ord + use<>> {
        let bid = self.bid.filter(|bid| bid.wish != Wish::Declines)?;
        let is_forced = bid.wish == Wish::Insists;
        let is_fit = match vacancy {
            // The primary may be running, and then waits for no other replica's pledge.
            Vacancy::Lapsed => self.is_enlisted && (is_forced || bid.standing == Standing::Synced),
            Vacancy::Restarted(standing) => is_forced || bid.standing > standing,
        };
        is_fit.then_some((is_forced, bid.standing, bid.offset, self.id))
    }
}

/// Whether a replica takes over now. One that is out of patience waits for no other, if it has every
/// write that all replicas confirmed.
pub(super) fn wins(me: Id, vacancy: Vacancy, voters: &[Voter], is_impatient: bool) -> bool {
    let myself = voters.iter().find(|voter| voter.id == me);
    let Some(rank) = myself.and_then(|voter| voter.rank(vacancy)) else {
        return false;
    };
    let may_have_more = |voter: &Voter, bid: Bid| match voter.bid {
        Some(theirs) => theirs.standing > bid.standing,
        None => voter.is_enlisted,
    };
    let doubtful = (myself.and_then(|voter| voter.bid))
        .filter(|bid| bid.standing < Standing::Stale && bid.wish != Wish::Insists);
    if doubtful.is_some_and(|bid| voters.iter().any(|voter| may_have_more(voter, bid))) {
        return false;
    }
    let yields = |voter: &Voter| match voter.bid {
        Some(_) => voter.rank(vacancy).is_none_or(|theirs| theirs <= rank),
        None => !voter.is_alive,
    };
    is_impatient || voters.iter().all(yields)
}

/// Whether a primary that has restarted goes on as one, which replaces its replicas' data.
pub(super) fn resumes(standing: Standing, voters: &[Voter]) -> bool {
    voters.iter().all(|voter| match (voter.bid, standing) {
        (bid, Standing::Empty) => bid.is_some_and(|bid| bid.standing == Standing::Empty),
        (Some(_), _) => voter.rank(Vacancy::Restarted(standing)).is_none(),
        (None, _) => !voter.is_enlisted && !voter.is_alive,
    })
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    fn voter(wish: Wish, standing: Standing, offset: u64) -> Voter {
        let primary = Id::random();
        let bid = Bid {
            primary,
            revision: 7,
            wish,
            standing,
            offset,
        };
        assert_eq!(
            Sign::parse(&Sign::Bid(bid).to_string()),
            Some(Sign::Bid(bid))
        );
        Voter {
            bid: Some(bid),
            ..silent(true)
        }
    }

    fn silent(is_alive: bool) -> Voter {
        Voter {
            id: Id::random(),
            is_enlisted: true,
            is_alive,
            bid: None,
        }
    }

    fn winners(vacancy: Vacancy, voters: &[Voter]) -> Vec<usize> {
        (0..voters.len())
            .filter(|at| wins(voters[*at].id, vacancy, voters, false))
            .collect()
    }

    #[test]
    fn the_most_advanced_of_the_fit_replicas_wins() {
        let mut voters = vec![
            voter(Wish::Stands, Synced, 5),
            voter(Wish::Stands, Synced, 7),
            voter(Wish::Declines, Synced, 9),
            voter(Wish::Stands, Stale, 9),
            Voter {
                is_enlisted: false,
                ..voter(Wish::Insists, Synced, 9)
            },
            silent(false),
        ];
        assert_eq!(winners(Vacancy::Lapsed, &voters), [1]);
        assert!(!wins(voters[4].id, Vacancy::Lapsed, &voters, true));
        voters[3] = voter(Wish::Insists, Empty, 0);
        assert_eq!(winners(Vacancy::Lapsed, &voters), [3]);
        voters.push(silent(true));
        assert!(winners(Vacancy::Lapsed, &voters).is_empty());
        assert!(wins(voters[0].id, Vacancy::Lapsed, &voters, true));
    }

    #[test]
    fn keys_of_unknown_age_replace_none_that_may_be_better() {
        let takes_over = |wish, other| {
            let voters = [voter(wish, Unsynced, 0), other];
            wins(voters[0].id, Vacancy::Restarted(Empty), &voters, true)
        };
        assert!(!takes_over(Wish::Stands, silent(false)));
        assert!(!takes_over(Wish::Stands, silent(true)));
        assert!(!takes_over(Wish::Stands, voter(Wish::Declines, Synced, 1)));
        assert!(takes_over(Wish::Stands, voter(Wish::Stands, Empty, 0)));
        assert!(takes_over(Wish::Insists, silent(false)));
    }

    #[test]
    fn a_bid_counts_only_for_the_key_that_it_answers() {
        let bid = voter(Wish::Stands, Empty, 0).bid.unwrap();
        let counts = |revision| Sign::Bid(bid).bid_for(bid.primary, revision).is_some();
        assert!(counts(bid.revision) && !counts(bid.revision + 1));
    }

    #[test]
    fn a_restarted_primary_yields_to_better_data() {
        for mine in [Empty, Unsynced] {
            for (_, theirs) in STANDINGS {
                let voters = [voter(Wish::Stands, theirs, 0)];
                assert_eq!(resumes(mine, &voters), theirs <= mine);
                assert_eq!(
                    winners(Vacancy::Restarted(mine), &voters).is_empty(),
                    theirs <= mine
                );
            }
            assert!(!resumes(mine, &[silent(false)]));
            assert_eq!(
                resumes(mine, &[voter(Wish::Declines, Synced, 1)]),
                mine != Empty
            );
        }
    }
}
