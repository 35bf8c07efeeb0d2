//! Numbers each shard's jobs, so that they can be sent outside the publish lock and still run in order.

use std::collections::{BTreeMap, VecDeque};

use tessera_shard::{MAX_SHARDS, ShardSet};

use super::station::{Job, Station, Work};

/// A job's number among those of its shard. It wraps around.
pub(super) type Place = u32;

/// Each shard's next place.
#[derive(Clone, Copy)]
pub(super) struct Places(pub(super) [Place; MAX_SHARDS]);

impl Places {
    /// The caller must send each of the shards a job for its place, without waiting for anything.
    #[inline]
    pub(super) fn take(&mut self, shards: ShardSet) -> Self {
        let taken = *self;
        for shard in shards.iter() {
            self.0[shard] = self.0[shard].wrapping_add(1);
        }
        taken
    }

    /// Fills a place on every shard. Waking comes last, since a woken core may take this one's CPU.
    pub(super) fn send_to_all(self, stations: &[Station], job: impl Fn() -> Job) {
        for (shard, station) in stations.iter().enumerate() {
            #[cfg(test)]
            if shard < 2 {
                super::simulator::meanwhile();
            }
            station.assign(Work::Placed(self.0[shard], job()));
        }
        stations.iter().for_each(Station::wake);
    }
}

/// Holds back the jobs that reach a shard before those of earlier places.
pub(super) struct Arrivals<T> {
    next: Place,
    early: BTreeMap<Place, T>,
}

impl<T> Arrivals<T> {
    pub(super) fn new() -> Self {
        Self {
            next: 0,
            early: BTreeMap::new(),
        }
    }

    /// Adds to the queue whatever can run now that this job is here.
    #[inline]
    pub(super) fn admit(&mut self, place: Place, job: T, queue: &mut VecDeque<T>) {
        if place != self.next {
            self.early.insert(place, job);
            return;
        }
        let mut due = Some(job);
        while let Some(job) = due {
            queue.push_back(job);
            self.next = self.next.wrapping_add(1);
            due = self.early.remove(&self.next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_run_by_place_however_they_arrive_and_across_the_wrap() {
        const FIRST: Place = Place::MAX - 50;
        let mut places = Places([FIRST; MAX_SHARDS]);
        let mut jobs: Vec<_> = (0..100)
            .map(|job| (places.take(ShardSet::only(3)).0[3], job))
            .collect();
        assert_eq!(places.0[2], FIRST);
        fastrand::Rng::with_seed(1).shuffle(&mut jobs);
        let (mut arrivals, mut queue) = (Arrivals::new(), VecDeque::new());
        arrivals.next = FIRST;
        for (place, job) in jobs {
            arrivals.admit(place, job, &mut queue);
        }
        assert!(queue.into_iter().eq(0..100));
    }
}
