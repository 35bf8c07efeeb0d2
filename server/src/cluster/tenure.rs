//! For how long this node may act as a primary, as the cores read it. docs/cluster-design.md argues
//! that it ends before a successor's begins.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;

/// Nanoseconds on a clock that is never set, and that runs while the process is stopped or the
/// machine is suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    pub(super) const NEVER: Self = Self(u64::MAX);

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
        Self((self.0).saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    /// The end of a span that another machine counts, whose clock may run 1% faster.
    pub(super) fn safely_after(self, span: Duration) -> Self {
        self.after(span - span / 100)
    }
}

/// Why a primary does not serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    Unconfirmed,
    Starting,
    Restarted,
    Pledged,
    Unvouched,
    Lapsed,
    Replaced,
    Duplicate,
}

impl Halt {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Unconfirmed => "this node has not reached etcd since it started",
            Self::Starting => "this node has yet to announce itself in etcd",
            Self::Restarted => "this primary has restarted and a replica may have more data",
            Self::Pledged => "this node's pledge to its former primary has yet to end",
            Self::Unvouched => "a replica that does not answer may have taken over",
            Self::Lapsed => "this primary has no lease from etcd and a replica gives no pledge",
            Self::Replaced => "this primary is being replaced",
            Self::Duplicate => "another process runs with this node's id",
        }
    }

    pub(super) fn way_out(self) -> &'static str {
        match self {
            Self::Unconfirmed => "Bring etcd back, even empty.",
            Self::Restarted => {
                "Start that replica, send it CLUSTER FAILOVER FORCE, or CLUSTER FORGET it to give up its data."
            }
            Self::Duplicate => {
                "Stop one of the two and restart the other. A new node needs a cluster-config-file of its own."
            }
            Self::Lapsed => "Bring back etcd or that replica.",
            Self::Starting | Self::Pledged | Self::Unvouched | Self::Replaced => {
                "This ends by itself."
            }
        }
    }
}

/// What the control plane allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TenureLimit {
    /// Its routes keep it from writing.
    Replica,
    /// With why it stops then.
    Until(Moment, Halt),
}

impl TenureLimit {
    pub(super) fn end(self) -> Moment {
        match self {
            Self::Replica => Moment::NEVER,
            Self::Until(end, _) => end,
        }
    }
}

pub(crate) struct Tenure {
    end: AtomicU64,
    /// Counts the times that it ran out and the node then became a replica, so that a core that was
    /// stopped all the while still notices.
    number: AtomicU64,
    halt: Mutex<Halt>,
}

impl Default for Tenure {
    fn default() -> Self {
        Self {
            end: AtomicU64::new(Moment::NEVER.0),
            number: AtomicU64::new(0),
            halt: Mutex::new(Halt::Unconfirmed),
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

    /// Why it has run out, if it has.
    #[cold]
    pub(crate) fn halt(&self) -> Halt {
        *self.halt.lock()
    }

    pub(super) fn set(&self, tenure_limit: TenureLimit) {
        match tenure_limit {
            TenureLimit::Until(_, halt) => *self.halt.lock() = halt,
            TenureLimit::Replica if self.current().is_none() => {
                _ = self.number.fetch_add(1, SeqCst)
            }
            TenureLimit::Replica => {}
        }
        self.end.store(tenure_limit.end().0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_that_slept_through_a_failover_notices() {
        let (tenure, later) = (
            Tenure::default(),
            Moment::now().after(Duration::from_secs(3600)),
        );
        tenure.set(TenureLimit::Until(later, Halt::Lapsed));
        let before = tenure.current();
        tenure.set(TenureLimit::Until(Moment::default(), Halt::Replaced));
        assert_eq!((tenure.current(), tenure.halt()), (None, Halt::Replaced));
        tenure.set(TenureLimit::Replica);
        assert!(before.is_some() && tenure.current().is_some() && tenure.current() != before);
    }
}
