//! CLUSTER REBALANCE: evens out the primaries' shares of the slots, by one migration after another.
//!
//! It keeps no state. Each step is planned from the topology as it is then, so a rebalance that was cut
//! short goes on when it is asked for again, on any node.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tessera_protocol::{Reply, SLOTS};
use tessera_shard::{CommandError, CommandResult};

use super::check_peer;
use super::link::{Link, plain_request};
use super::task::{Ending, Setback};
use crate::cluster::change::refuse;
use crate::cluster::{Change, Cluster, Id, SlotSet, View};
use crate::host::process;
use crate::order::Promise;

/// The pauses after failures in a row. One more ends the rebalance.
const PAUSES_MS: [u64; 5] = [100, 200, 400, 800, 1600];

#[derive(Debug, PartialEq)]
struct Move {
    source: Id,
    target: Id,
    slots: SlotSet,
}

/// A primary's slots, and whether it is to have none.
struct Share {
    id: Id,
    slots: SlotSet,
    is_drained: bool,
}

/// Moves the fewest slots that leave the shares within one of each other. Some share must not be drained.
fn plan(mut shares: Vec<Share>) -> Vec<Move> {
    // The largest keep the slots that are left over.
    shares.sort_by_key(|share| (share.is_drained, Reverse(share.slots.len()), share.id));
    let total: usize = shares.iter().map(|share| share.slots.len()).sum();
    let keepers = shares.iter().filter(|share| !share.is_drained).count();
    let (mut spare, mut wanted, mut moves) = (Vec::new(), Vec::new(), Vec::new());
    for (rank, share) in shares.iter().enumerate() {
        let due = match share.is_drained {
            true => 0,
            false => total / keepers + usize::from(rank < total % keepers),
        };
        spare.extend(share.slots.iter().skip(due).map(|slot| (share.id, slot)));
        wanted.push((share.id, due.saturating_sub(share.slots.len())));
    }
    let mut spare = &spare[..];
    for (target, count) in wanted {
        let taken = spare.split_off(..count).expect("the shares add up");
        moves.extend(taken.chunk_by(|one, next| one.0 == next.0).map(|run| Move {
            source: run[0].0,
            target,
            slots: run.iter().map(|(_, slot)| *slot).collect(),
        }));
    }
    moves
}

#[derive(Default)]
pub(crate) struct Rebalance {
    /// Nodes whose shards are to have no slots.
    pub(crate) drained: Vec<Box<[u8]>>,
    pub(crate) only_plans: bool,
}

impl Rebalance {
    pub(crate) fn submit(self, cluster: &'static Cluster, promise: Promise) {
        if self.only_plans {
            return cluster.submit_with([Ok(Change::Refresh)].into(), move |outcome| {
                promise.keep(|reply| outcome.and_then(|_| self.show(cluster, reply)))
            });
        }
        let is_busy = &cluster.resharding.is_rebalancing;
        if is_busy.swap(true, SeqCst) {
            return promise.keep(|_| refuse("ERR This node is rebalancing already"));
        }
        let (sender, promises) = crossbeam_channel::bounded::<Promise>(1);
        let started = process::spawn("rebalance", move || {
            let outcome = self.run(cluster);
            is_busy.store(false, SeqCst);
            let promise = promises
                .recv()
                .expect("it is sent once the thread has started");
            promise.keep(|reply| outcome.map(|count| reply.count(count)));
        });
        match started {
            Ok(()) => sender.send(promise).expect("the thread waits for it"),
            Err(error) => {
                is_busy.store(false, SeqCst);
                promise.keep(|_| refuse(format!("ERR Cannot start a thread: {error}")));
            }
        }
    }

    fn plan(&self, view: &View) -> CommandResult<Vec<Move>> {
        let shard_of = |name: &[u8]| {
            let node = Id::parse(name).and_then(|id| view.members.get(&id));
            (node.map(|node| node.shard))
                .ok_or_else(|| CommandError::echoing("ERR Unknown node ", name, ""))
        };
        let drained =
            (self.drained.iter().map(|name| shard_of(name))).collect::<CommandResult<Vec<_>>>()?;
        let mut shares = Vec::new();
        for node in view.members.values().filter(|node| node.primary.is_none()) {
            let (id, is_drained) = (node.id, drained.contains(&node.shard));
            if view.failed.contains(&id) && !(is_drained && node.slots.is_empty()) {
                return refuse(format!("CLUSTERDOWN The primary {id} has failed"));
            } else if node.has_moves() {
                return refuse(format!(
                    "ERR Node {id} has slots that move key by key. Finish that with redis-cli --cluster fix"
                ));
            }
            let slots = node.slots.clone();
            shares.push(Share {
                id,
                slots,
                is_drained,
            });
        }
        match shares.iter().all(|share| share.is_drained) {
            true => refuse("ERR No primary would be left for the slots"),
            false => Ok(plan(shares)),
        }
    }

    fn show(&self, cluster: &'static Cluster, reply: &mut Reply) -> CommandResult {
        let moves = self.plan(&*cluster.view()?)?;
        reply.array(moves.len());
        for step in moves {
            reply.array(3);
            reply.bulk(step.source);
            reply.bulk(step.target);
            reply.bulk(step.slots.spans());
        }
        Ok(())
    }

    /// Tells how many slots it has moved.
    fn run(&self, cluster: &'static Cluster) -> CommandResult<usize> {
        let (mut moved, mut failures, mut most) = (0, 0, SLOTS);
        loop {
            cluster.change(Change::Refresh)?;
            let Some(mut step) = self.plan(&*cluster.view()?)?.into_iter().next() else {
                return Ok(moved);
            };
            step.slots = step.slots.iter().take(most).collect();
            let cause = match carry_out(cluster, &step) {
                Ok(()) => {
                    (moved, failures) = (moved + step.slots.len(), 0);
                    continue;
                }
                Err(setback) => setback.to_string(),
            };
            let pause = PAUSES_MS.get(failures);
            let Some(pause) = pause.filter(|_| !cause.contains(Setback::CANCELLED)) else {
                return refuse(format!(
                    "ERR Stopped after {moved} slots, since slots {} did not move to node {}. {cause}",
                    step.slots, step.target
                ));
            };
            // Fewer slots get fewer writes while their snapshot is sent.
            if cause.contains("client-output-buffer-limit") || cause.contains("has not caught up") {
                most = step.slots.len().div_ceil(4);
            }
            failures += 1;
            std::thread::sleep(Duration::from_millis(*pause));
        }
    }
}

fn carry_out(cluster: &'static Cluster, Move { target, slots, .. }: &Move) -> Ending {
    let mut link = Link::open(cluster, check_peer(&*cluster.view()?, *target)?, "target")?;
    link.send(&plain_request(&format!(
        "CLUSTER HANDOFF TAKE {target} {slots}"
    )))?;
    while link.answer().is_none() {
        check_peer(&*cluster.view()?, *target)?;
        link.listen()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn first_steps_of_fresh_plans_even_out_any_shares_and_move_no_slot_twice() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let ids = Vec::from_iter((0..rng.usize(1..8)).map(|_| Id::drawn(&mut rng)));
            let keepers = rng.usize(1..=ids.len());
            let owning = rng.usize(..ids.len())..ids.len();
            let mut owners =
                Vec::from_iter((0..rng.u16(..90)).map(|_| ids[rng.usize(owning.clone())]));
            let shares = |owners: &[Id]| {
                Vec::from_iter(ids.iter().enumerate().map(|(at, id)| {
                    Share {
                        id: *id,
                        slots: ((0..)
                            .zip(owners)
                            .filter_map(|(slot, it)| (it == id).then_some(slot)))
                        .collect(),
                        is_drained: at >= keepers,
                    }
                }))
            };
            let mut left: usize = plan(shares(&owners)).iter().map(|it| it.slots.len()).sum();
            while let Some(step) = plan(shares(&owners)).first() {
                for slot in step.slots.iter().take(rng.usize(1..30)) {
                    let owner = std::mem::replace(&mut owners[usize::from(slot)], step.target);
                    assert_eq!(owner, step.source);
                    left -= 1;
                }
            }
            assert_eq!(left, 0);
            for share in shares(&owners) {
                let even = owners.len() / keepers..=owners.len().div_ceil(keepers);
                let allowed = if share.is_drained { 0..=0 } else { even };
                assert!(allowed.contains(&share.slots.len()), "seed {seed}");
            }
        }
    }
}
