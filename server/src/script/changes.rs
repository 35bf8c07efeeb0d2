//! Keeps a call of a function from being routed by a library that is gone when its turn comes.
//!
//! A name can come to mean a function that needs more shards. So whatever may change the libraries is
//! announced before it takes its place in the order, and stays so until it has run. Dispatch finds no
//! functions meanwhile, and those that it found before are outdated. Such calls hold
//! all shards, and run whichever function has the name by then.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

#[derive(Default)]
pub(crate) struct Changes {
    announced: CachePadded<AtomicU64>,
    ended: AtomicU64,
}

/// It is kept until the change has run, or never will.
pub(crate) struct Announcement(&'static Changes);

/// The libraries as they are between two changes.
#[derive(Clone, Copy)]
pub(super) struct Version {
    changes: &'static Changes,
    announced: u64,
}

impl Changes {
    /// The caller must have routed again whatever has been routed and has no place yet.
    pub(crate) fn announce(&'static self) -> Announcement {
        self.announced.fetch_add(1, SeqCst);
        Announcement(self)
    }

    /// The present version, unless a change is on its way.
    pub(super) fn settled(&'static self) -> Option<Version> {
        let ended = self.ended.load(SeqCst);
        let version = Version {
            changes: self,
            announced: ended,
        };
        version.is_latest().then_some(version)
    }
}

impl Version {
    #[inline]
    pub(super) fn is_latest(self) -> bool {
        self.changes.announced.load(SeqCst) == self.announced
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}
