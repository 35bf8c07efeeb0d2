//! A replica's word that it will not serve as a primary for a while. A primary whose lease is
//! overdue asks for it with CLUSTER PLEDGE, and serves on if all its replicas give it.

use std::time::Duration;

use parking_lot::Mutex;

use super::Id;
use super::tenure::Moment;

/// It is no setting, since a primary and its replicas must agree on it, even over a restart.
pub(super) const TERM: Duration = Duration::from_secs(2);

#[derive(Default)]
struct PledgeState {
    /// The primary that may have one.
    offered_to: Option<Id>,
    /// The last that got one, and when that ends.
    last: Option<(Id, Moment)>,
    /// When those end that other primaries got.
    earlier_end: Moment,
}

/// Those that this node gives. The cores give them, so that nothing else can be in the way.
#[derive(Default)]
pub(super) struct Pledges(Mutex<PledgeState>);

impl Pledges {
    /// Tells whether it did.
    pub(super) fn give(&self, primary: Id, now: Moment) -> bool {
        let mut state = self.0.lock();
        let is_due = state.offered_to == Some(primary);
        if is_due
            && let Some((other, end)) = state.last.replace((primary, now.after(TERM)))
            && other != primary
        {
            state.earlier_end = end;
        }
        is_due
    }

    pub(super) fn offer_to(&self, primary: Option<Id>) {
        self.0.lock().offered_to = primary;
    }

    /// When the last one ends.
    pub(super) fn end(&self) -> Moment {
        let state = self.0.lock();
        (state.last).map_or(state.earlier_end, |(_, end)| end.max(state.earlier_end))
    }

    /// Ends them all, on an operator's word.
    pub(super) fn revoke(&self) {
        let mut state = self.0.lock();
        (state.last, state.earlier_end) = (None, Moment::default());
    }

    /// Ends those of a primary that no longer serves.
    pub(super) fn redeem(&self, is_gone: impl FnOnce(Id) -> bool) {
        self.0.lock().last.take_if(|(primary, _)| is_gone(*primary));
    }
}
