//! A replica's word that it will not take over for a while. A primary whose lease is overdue asks
//! for it with CLUSTER PLEDGE, and serves on if all its replicas give it.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tessera_protocol::encode_request;

use super::contact::log_in;
use super::tenure::Moment;
use super::{Id, Node};
use crate::net::peer::Peer;
use crate::server::Server;

/// It is no setting, since a primary and its replicas must agree on it, even over a restart.
const TERM: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct State {
    /// The primary that may have one.
    primary: Option<Id>,
    /// When the last one that any primary was given ends.
    end: Moment,
}

/// Those that this node gives.
#[derive(Default)]
pub(crate) struct Pledges(Mutex<State>);

impl Pledges {
    /// Tells whether it did.
    pub(crate) fn give(&self, primary: Id) -> bool {
        let mut state = self.0.lock();
        let is_due = state.primary == Some(primary);
        if is_due {
            state.end = Moment::now().after(TERM);
        }
        is_due
    }

    /// The process before this one may just have given one.
    pub(super) fn assume_one(&self) {
        self.0.lock().end = Moment::now().after(TERM);
    }

    pub(super) fn offer_to(&self, primary: Option<Id>) {
        self.0.lock().primary = primary;
    }

    /// Gives no more, and tells whether the last has ended.
    pub(super) fn withhold(&self) -> bool {
        let mut state = self.0.lock();
        state.primary = None;
        Moment::now() >= state.end
    }
}

/// A thread's work. It asks one replica at a time, since it needs them all.
pub(super) fn collect(server: &Server) {
    let (tenure, mut peers) = (&server.cluster.tenure, BTreeMap::new());
    loop {
        std::thread::sleep(INTERVAL);
        let (needed, view) = (tenure.needed_pledges(), server.cluster.view());
        let view = view.expect("cluster mode is on");
        let replicas = needed.iter().filter_map(|id| view.members.get(id));
        let mut kept = std::mem::take(&mut peers);
        for replica in replicas {
            let address = (replica.address.ip.clone(), replica.address.port);
            let mut peer =
                (kept.remove(&address)).unwrap_or_else(|| Peer::new(address.0.clone(), address.1));
            let asked = Moment::now();
            if ask(server, &mut peer, view.myself.id, replica) {
                tenure.note_pledge(replica.id, asked.safely_after(TERM));
            }
            peers.insert(address, peer);
        }
    }
}

fn ask(server: &Server, peer: &mut Peer, me: Id, replica: &Node) -> bool {
    let (config, mut requests, mut is_given) = (server.config(), Vec::new(), false);
    let count = 1 + usize::from(log_in(&config, &mut requests));
    // Another node may have the replica's address by now.
    let words = [b"CLUSTER", &b"PLEDGE"[..], replica.id.as_ref(), me.as_ref()];
    encode_request(&mut requests, &words);
    let on_reply = |reply: Result<(), &[u8]>| is_given = reply.is_ok();
    (peer.exchange(&config, TERM / 2, &requests, count, on_reply)).is_ok() && is_given
}
