//! The threads that wait for other nodes on behalf of search: the coordinators of clients' commands, and
//! one that keeps this node's definitions the same as those of the first slot's owner.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tessera_shard::{ClusterCommand, reconcile};

use super::primaries::{Connections, Peers};
use super::{Cluster, moves};
use crate::host::process;
use crate::order::Promise;

/// Further commands wait for one of these to end.
const MAX_COORDINATORS: usize = 64;
/// How often a node looks whether its place in the cluster has changed.
const TICK: Duration = Duration::from_millis(100);
/// How often a node that has indexes compares them. After failures it waits up to the most.
const PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(16);

type Job = (ClusterCommand, Promise);

pub(crate) struct Search {
    /// A connection adds to it only when it has its last reply.
    queue: (Sender<Job>, Receiver<Job>),
    coordinators: AtomicUsize,
    busy: AtomicUsize,
    pub(super) connections: Connections,
    /// Without indexes, a node compares only when its place changes.
    may_have_indexes: AtomicBool,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            queue: crossbeam_channel::unbounded(),
            coordinators: AtomicUsize::new(1),
            busy: AtomicUsize::new(0),
            connections: Connections::default(),
            may_have_indexes: AtomicBool::new(false),
        }
    }
}

impl Search {
    pub(crate) fn submit(&self, command: ClusterCommand, promise: Promise) {
        (self.queue.0.send((command, promise))).expect("the receiver is alive");
    }

    /// Another node has changed this one's definitions.
    pub(crate) fn note_definition(&self) {
        self.may_have_indexes.store(true, Relaxed);
    }
}

pub(super) fn start(cluster: &'static Cluster) -> io::Result<()> {
    process::spawn("coordinator", move || coordinate(cluster))?;
    process::spawn("definitions", move || compare(cluster))
}

/// The last idle thread starts another as it takes a command.
fn coordinate(cluster: &'static Cluster) {
    let search = &cluster.search;
    for (command, promise) in &search.queue.1 {
        let busy = search.busy.fetch_add(1, Relaxed) + 1;
        let grow = |count| (count <= busy && count < MAX_COORDINATORS).then_some(count + 1);
        if (search.coordinators.fetch_update(Relaxed, Relaxed, grow)).is_ok()
            && process::spawn("coordinator", move || coordinate(cluster)).is_err()
        {
            search.coordinators.fetch_sub(1, Relaxed);
        }
        let answer = command.run(&mut Peers::new(cluster, None));
        search.busy.fetch_sub(1, Relaxed);
        promise.keep(|reply| Ok(answer?(reply)?));
    }
}

fn compare(cluster: &'static Cluster) {
    let search = &cluster.search;
    let (mut last_place, mut compared_at, mut period) = (None, Instant::now(), PERIOD);
    loop {
        std::thread::sleep(TICK);
        search.connections.close_idle();
        let view = cluster.view().expect("cluster mode is on");
        let (me, mut members) = (&view.myself, view.members.values());
        let first = (members.find(|node| node.slots.contains(&0)))
            .filter(|node| node.id != me.id && !view.failed.contains(&node.id))
            .filter(|_| moves::check_service(cluster).is_ok());
        let tenure = cluster.tenure.current();
        let place = first.map(|first| (first.id, tenure, me.has_keys_to_search()));
        let has_moved = std::mem::replace(&mut last_place, place) != place;
        let is_due = compared_at.elapsed() >= period && search.may_have_indexes.load(Relaxed);
        let Some(first) = first.filter(|_| has_moved || is_due) else {
            continue;
        };
        search.may_have_indexes.store(false, Relaxed);
        let pair = vec![first.clone(), me.clone()];
        let outcome = reconcile(&mut Peers::new(cluster, Some(pair)));
        (search.may_have_indexes).fetch_or(outcome != Ok(false), Relaxed);
        period = match outcome {
            Ok(_) => PERIOD,
            Err(_) if has_moved => TICK,
            Err(error) => {
                if period < MAX_PERIOD && period * 2 >= MAX_PERIOD {
                    let cause = error.text("").escape_ascii().to_string();
                    tracing::warn!(
                        "Cannot compare search indexes with node {}: {cause}",
                        first.id
                    );
                }
                MAX_PERIOD.min(period * 2)
            }
        };
        compared_at = Instant::now();
    }
}
