//! For how long this node may act as a primary. docs/cluster-design.md argues that it ends before a
//! successor's begins.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::Id;

/// Nanoseconds on a clock that is never set, and that runs while the process is stopped or the
/// machine is suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(super) fn now() -> Self {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the call writes only to `time`.
        let status = unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut time) };
        assert_eq!(status, 0, "Linux has this clock");
        Self::default().after(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub(super) fn after(self, span: Duration) -> Self {
        Self(self.0 + span.as_nanos() as u64)
    }

    /// The end of a span that another machine counts, whose clock may run 1% faster.
    pub(super) fn safely_after(self, span: Duration) -> Self {
        self.after(span - span / 100)
    }
}

/// What a node's tenure depends on.
#[derive(Default)]
pub(super) enum Footing {
    /// It is a replica, and its routes keep it from writing.
    #[default]
    Replica,
    /// It may have been replaced already.
    Unknown,
    /// It is a primary, and only these replicas can replace it.
    Primary(Vec<Id>),
}

#[derive(Default)]
struct Grounds {
    footing: Footing,
    lease_end: Moment,
    /// When the lease is half over.
    overdue_at: Moment,
    /// The end of each replica's pledge.
    pledges: BTreeMap<Id, Moment>,
}

impl Grounds {
    fn end(&self) -> Moment {
        match &self.footing {
            Footing::Replica => Moment::NEVER,
            Footing::Unknown => Moment::default(),
            Footing::Primary(rivals) => {
                let pledge = |id| self.pledges.get(id).copied().unwrap_or_default();
                let pledged = rivals.iter().map(pledge).min().unwrap_or(Moment::NEVER);
                pledged.max(self.lease_end)
            }
        }
    }
}

pub(crate) struct Tenure {
    grounds: Mutex<Grounds>,
    end: AtomicU64,
    /// Counts the times that it ran out and the node then became a replica, so that a core that was
    /// stopped all the while still notices.
    number: AtomicU64,
}

impl Default for Tenure {
    fn default() -> Self {
        Self {
            grounds: Mutex::default(),
            end: AtomicU64::new(Moment::NEVER.0),
            number: AtomicU64::new(0),
        }
    }
}

impl Tenure {
    /// Its number, unless it has run out.
    #[inline]
    pub(crate) fn current(&self) -> Option<u64> {
        let end = Moment(self.end.load(SeqCst));
        (end == Moment::NEVER || Moment::now() < end).then(|| self.number.load(SeqCst))
    }

    fn change(&self, change: impl FnOnce(&mut Grounds)) {
        let mut grounds = self.grounds.lock();
        change(&mut grounds);
        if matches!(grounds.footing, Footing::Replica) && self.current().is_none() {
            self.number.fetch_add(1, SeqCst);
        }
        self.end.store(grounds.end().0, SeqCst);
    }

    pub(super) fn set_footing(&self, footing: Footing) {
        self.change(|grounds| grounds.footing = footing);
    }

    /// etcd has granted or renewed the lease, in answer to a request made after `asked`.
    pub(super) fn note_lease(&self, asked: Moment, term: Duration) {
        self.change(|grounds| {
            grounds.lease_end = grounds.lease_end.max(asked.safely_after(term));
            grounds.overdue_at = grounds.overdue_at.max(asked.after(term / 2));
        });
    }

    /// Comes before the node's key moves to a new lease, which may end sooner than the old one.
    pub(super) fn limit_lease(&self, asked: Moment, term: Duration) {
        self.change(|grounds| {
            grounds.lease_end = grounds.lease_end.min(asked.safely_after(term));
            grounds.overdue_at = grounds.overdue_at.min(asked.after(term / 2));
        });
    }

    pub(super) fn note_pledge(&self, replica: Id, end: Moment) {
        self.change(|grounds| _ = grounds.pledges.insert(replica, end));
    }

    /// The replicas to ask for pledges. There are none while etcd renews the lease.
    pub(super) fn needed_pledges(&self) -> Vec<Id> {
        let grounds = self.grounds.lock();
        match &grounds.footing {
            Footing::Primary(rivals) if Moment::now() >= grounds.overdue_at => rivals.clone(),
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn it_takes_the_lease_or_every_rivals_pledge() {
        let (tenure, rivals) = (Tenure::default(), [Id::random(), Id::random()]);
        tenure.set_footing(Footing::Primary(Vec::new()));
        for rival in rivals {
            assert!(tenure.current().is_some());
            let known = tenure.needed_pledges().into_iter().chain([rival]);
            tenure.set_footing(Footing::Primary(known.collect()));
            assert_eq!(tenure.current(), None);
            tenure.note_pledge(rival, Moment::now().after(HOUR));
        }
        tenure.note_pledge(rivals[0], Moment::now());
        assert_eq!(tenure.current(), None);
        tenure.note_lease(Moment::now(), HOUR);
        assert!(tenure.current().is_some() && tenure.needed_pledges().is_empty());
        tenure.limit_lease(Moment::now(), Duration::ZERO);
        assert_eq!(tenure.current(), None);
    }

    #[test]
    fn a_core_that_slept_through_a_failover_notices() {
        let tenure = Tenure::default();
        tenure.note_lease(Moment::now(), HOUR);
        tenure.set_footing(Footing::Primary(vec![Id::random()]));
        let before = tenure.current();
        tenure.limit_lease(Moment::now(), Duration::ZERO);
        tenure.set_footing(Footing::Replica);
        assert!(before.is_some() && tenure.current().is_some() && tenure.current() != before);
    }
}
