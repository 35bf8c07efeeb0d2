//! Runs a shard's inbox, in the order of publication.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::{Context, Db, Expiring, Readers, Shard, ShardSet, Topic};

use super::News;
use super::part::{Op, Part};
use super::places::Arrivals;
use super::record::UPKEEP;
use super::run::Run;
use super::station::{Job, Work};
use crate::allocator;
use crate::diagnosis::clock::{self, Ticks};
use crate::gate::Conditions;
use crate::server::Server;
use crate::stats::Tally;

/// The removals in one step of active expiry, beyond one for each op since the last step.
const SWEEP_STEP: usize = 256;

pub(super) struct Executor {
    number: usize,
    /// Absent while it is lent.
    shard: Option<Box<Shard>>,
    arrivals: Arrivals<Job>,
    queue: VecDeque<Job>,
    context: Context,
    ops_since_sweep: usize,
    tally: Option<Tally>,
    /// When the shard last reached a rendezvous.
    lent_at: Ticks,
}

impl Executor {
    pub(super) fn new(shard: Box<Shard>) -> Self {
        Self {
            number: shard.number(),
            shard: Some(shard),
            arrivals: Arrivals::new(),
            queue: VecDeque::new(),
            context: Context::default(),
            ops_since_sweep: 0,
            tally: None,
            lent_at: 0,
        }
    }

    /// Runs until the queue is empty or the shard is lent. Returns the shards that it handed back.
    pub(super) fn run(
        &mut self,
        server: &Server,
        inbox: impl Iterator<Item = Work>,
        take_turn: &mut dyn FnMut(),
    ) -> ShardSet {
        let gauges = &server.diagnosis.shards[self.number];
        for work in inbox {
            match work {
                Work::Placed(place, job) => self.arrivals.admit(place, job, &mut self.queue),
                Work::Job(job) => self.queue.push_back(job),
                Work::Return(shard) => {
                    gauges.returned(self.lent_at);
                    self.shard = Some(shard);
                }
            }
        }
        let mut returned = ShardSet::EMPTY;
        while let Some(mut shard) = self.shard.take_if(|_| !self.queue.is_empty()) {
            gauges.set_queued(self.queue.len() - 1);
            let (part, rendezvous) = match self.queue.pop_front().expect("it is not empty") {
                Job::Visit { part, rendezvous } => (part, rendezvous),
                Job::Announce(bulletin) => {
                    for event in &bulletin.events {
                        shard.publish(
                            &mut self.context,
                            Topic::Channel,
                            &event.channel,
                            &event.payload,
                        );
                    }
                    server.herald.put_down(bulletin, server);
                    pass_on(server, &mut self.context, None);
                    (None, None)
                }
                Job::Snapshot(step) => {
                    server
                        .feed
                        .step(server, &mut shard, &mut self.context, step);
                    pass_on(server, &mut self.context, None);
                    (None, None)
                }
                Job::Lend(borrower) => {
                    self.lent_at = clock::now();
                    borrower.send(shard).expect("the borrower waits");
                    break;
                }
            };
            if let Some(part) = part {
                self.run_part(server, std::slice::from_mut(&mut shard), part, take_turn);
            }
            #[cfg(test)]
            super::simulator::meanwhile();
            let Some(rendezvous) = rendezvous else {
                self.shard = Some(shard);
                continue;
            };
            self.lent_at = clock::now();
            let Some(mut gathering) = rendezvous.arrive(shard) else {
                break;
            };
            self.run_part(server, &mut gathering.shards, gathering.part, take_turn);
            for shard in gathering.shards {
                if shard.number() == self.number {
                    gauges.returned(self.lent_at);
                    self.shard = Some(shard);
                } else {
                    returned |= ShardSet::only(shard.number());
                    server.stations[shard.number()].assign(Work::Return(shard));
                }
            }
        }
        gauges.set_queued(self.queue.len());
        returned
    }

    fn run_part(
        &mut self,
        server: &Server,
        shards: &mut [Box<Shard>],
        mut part: Box<Part>,
        take_turn: &mut dyn FnMut(),
    ) {
        let (terms, context) = (part.terms, &mut self.context);
        context.now = terms.micros / 1000;
        (context.effects.is_on, context.effects.unit) = (!terms.readers.is_empty(), UPKEEP);
        let is_replica = terms.conditions.contains(Conditions::REPLICA);
        context.expiring = if terms.is_stream {
            Expiring::Never
        } else if terms.is_paused || is_replica {
            Expiring::Hide
        } else {
            Expiring::Delete
        };
        context.ticket = terms
            .readers
            .contains(Readers::FILE)
            .then_some(terms.ticket);
        if context.ticket.is_some() || part.sweep {
            let stored = server.journal.stored_before();
            shards
                .iter_mut()
                .for_each(|shard| shard.forget_changes_before(stored));
        }
        let diagnosis = &server.diagnosis;
        if part.sweep {
            // A shard that is given keys faster also drops them faster.
            let budget = SWEEP_STEP + std::mem::take(&mut self.ops_since_sweep).min(SWEEP_STEP * 8);
            part.has_more_to_sweep = diagnosis.expires_actively.load(Relaxed)
                && diagnosis.timed("expire-cycle", || shards[0].sweep(context, budget));
            part.has_more_to_sweep |= allocator::is_fragmented()
                && diagnosis.timed("active-defrag-cycle", || {
                    shards[0].defragment(context.now, allocator::is_sparse)
                });
            if !part.has_more_to_sweep || diagnosis.shards[self.number].is_stale() {
                diagnosis.shards[self.number].survey(&shards[0]);
            }
        }
        self.ops_since_sweep += part.ops.len();
        let input = part.input.take().expect("a published part has its input");
        if !part.ops.is_empty() && !input.claim.begin() {
            part.ops.retain(Op::is_errand);
        }
        context.large_request = input.large.as_ref().map(|(_, request)| request.clone());
        part.reply.may_share = !terms.is_stream;
        let (db, tally) = (Db::new(shards, context), &mut self.tally);
        let ticks = Run::new(
            (server, self.number),
            db,
            &input,
            &mut part,
            tally,
            take_turn,
        )
        .all();
        // The origin reclaims the input as soon as it has all the parts.
        drop(input);
        context.large_request = None;
        if let Some(mut tally) = self.tally.take() {
            server.stats.add_tally(self.number, &mut tally);
        }
        for shard in shards.iter() {
            diagnosis.shards[shard.number()].ran(part.ops.len(), ticks);
        }
        for shard in shards.iter_mut() {
            server.stations[shard.number()].note_changes(shard);
        }
        server.feed.collect(server, shards);
        if !context.effects.records.is_empty() {
            server.journal.await_part();
            std::mem::swap(&mut part.effects, &mut context.effects);
        }
        pass_on(
            server,
            context,
            terms
                .readers
                .contains(Readers::FILE)
                .then_some(&mut part.held_news),
        );
        server.stations[terms.origin].tell(News::Done(part));
    }
}

/// Gives the reclaimer its garbage, and cores what has come up for their clients, unless that is to
/// be `held` for the journal. A reply goes before what may invalidate it.
#[inline]
pub(super) fn pass_on(
    server: &Server,
    context: &mut Context,
    mut held: Option<&mut Vec<(usize, News)>>,
) {
    (context.garbage.drain(..)).for_each(|garbage| server.reclaimer.free_later(garbage));
    if std::mem::take(&mut context.is_emptied) {
        server.persistence.emptied(server);
    }
    if !context.relayed.is_empty() {
        server.cluster.relay.send(context.relayed.drain(..));
    }
    let mut send = |core: usize, news| match &mut held {
        Some(held) => held.push((core, news)),
        None => server.stations[core].tell(news),
    };
    for (client, wakeup) in context.wakeups.drain(..) {
        send(server.clients.core_of(client), News::Wakeup(client, wakeup));
    }
    while let Some(&(core, _)) = context.pushes.first() {
        let pushes = context
            .pushes
            .extract_if(.., |(to, _)| *to == core)
            .map(|(_, push)| push);
        send(core, News::Pushes(pushes.collect()));
    }
}
