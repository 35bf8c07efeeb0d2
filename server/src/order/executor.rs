//! Runs a shard's inbox, in the order of publication.

use std::collections::VecDeque;

use tessera_shard::{Context, Db, Expiring, Readers, Shard, ShardSet};

use super::background::{PERIODIC, ShardTurn};
use super::batch::RENDEZVOUS;
use super::mailbox::{Job, ShardMessage};
use super::part::Part;
use super::record::UPKEEP;
use super::reorder::ReorderBuffer;
use super::run::Run;
use super::{CoreMessage, Order, probe};
use crate::client::Conditions;
use crate::diagnosis::Tally;
use crate::diagnosis::clock::{self, Ticks};

pub(super) struct Executor {
    pub(super) number: usize,
    /// Absent while it is lent.
    shard: Option<Box<Shard>>,
    arrivals: ReorderBuffer<Job>,
    queue: VecDeque<Job>,
    context: Context,
    ops_since_sweep: usize,
    tally: Option<Tally>,
    /// When the shard last reached a rendezvous.
    lent_at: Ticks,
    /// The shards that this run has given rounds of inquiries.
    summoned: ShardSet,
}

impl Executor {
    pub(crate) fn new(shard: Box<Shard>) -> Self {
        Self {
            number: shard.number(),
            shard: Some(shard),
            arrivals: ReorderBuffer::default(),
            queue: VecDeque::new(),
            context: Context::default(),
            ops_since_sweep: 0,
            tally: None,
            lent_at: 0,
            summoned: ShardSet::EMPTY,
        }
    }

    /// Runs until the queue is empty or the shard is lent. Returns the shards that it has handed back or
    /// summoned.
    pub(crate) fn run(
        &mut self,
        (order, core): (&Order, usize),
        inbox: impl Iterator<Item = ShardMessage>,
        take_turn: &mut dyn FnMut(),
    ) -> ShardSet {
        let gauges = &order.below.diagnosis.shards[self.number];
        for message in inbox {
            match message {
                ShardMessage::Placed(place, job) => {
                    let mut due = self.arrivals.push(place, job);
                    while let Some(job) = due {
                        self.queue.push_back(job);
                        due = self.arrivals.pop();
                    }
                }
                ShardMessage::Job(job) => self.queue.push_back(job),
                ShardMessage::Return(shard) => {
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
                Job::Background(work) => {
                    let turn = ShardTurn {
                        order,
                        shard: &mut shard,
                        context: &mut self.context,
                        recent_ops: self.ops_since_sweep,
                    };
                    turn.take(&*work);
                    self.summoned |= pass_on(order, &mut self.context);
                    (None, None)
                }
                Job::Round(inquiry) => {
                    let began = clock::now();
                    inquiry.visit(&mut shard, &mut self.context);
                    inquiry.add_ticks(clock::now().saturating_sub(began));
                    self.summoned |= pass_on(order, &mut self.context);
                    (None, None)
                }
                Job::Lend(borrower) => {
                    self.lent_at = clock::now();
                    borrower.send(shard).expect("the borrower waits");
                    break;
                }
            };
            if let Some(part) = part {
                self.run_part(
                    (order, core),
                    std::slice::from_mut(&mut shard),
                    part,
                    take_turn,
                );
            }
            probe::meanwhile();
            let Some(rendezvous) = rendezvous else {
                self.shard = Some(shard);
                continue;
            };
            self.lent_at = clock::now();
            let Some(mut gathering) = rendezvous.arrive(shard) else {
                break;
            };
            self.run_part(
                (order, core),
                &mut gathering.shards,
                gathering.part,
                take_turn,
            );
            if gathering.shards.len() > 1 {
                gauges.returned(self.lent_at);
            }
            for shard in gathering.shards {
                if shard.number() == self.number {
                    self.shard = Some(shard);
                } else {
                    returned |= ShardSet::only(shard.number());
                    order.mailboxes[shard.number()].assign(ShardMessage::Return(shard));
                }
            }
        }
        gauges.set_queued(self.queue.len());
        returned |= std::mem::take(&mut self.summoned);
        returned
    }

    fn run_part(
        &mut self,
        (order, core): (&Order, usize),
        shards: &mut [Box<Shard>],
        mut part: Box<Part>,
        take_turn: &mut dyn FnMut(),
    ) {
        let (batch, context) = (part.context, &mut self.context);
        let input = part.input.take().expect("a published part has its input");
        if core != batch.origin {
            part.begin_away(&input);
        }
        let (diagnosis, began) = (order.below.diagnosis, clock::now());
        let gauges = &diagnosis.shards[self.number];
        gauges.beat(began);
        context.now = batch.time(began, order) / 1000;
        context.published = Some(batch.micros / 1000);
        context.clock = Some(order.below.clock);
        context.begin_part(
            batch.number,
            part.number == RENDEZVOUS && !batch.is_in_order,
        );
        context.pushes.begin(batch.message_limit);
        (context.effects.is_on, context.effects.unit) = (!batch.readers.is_empty(), UPKEEP);
        let is_replica = batch.conditions.contains(Conditions::REPLICA);
        context.expiring = if batch.is_replicated {
            Expiring::Never
        } else if batch.is_paused || is_replica {
            Expiring::Hide
        } else {
            Expiring::Delete
        };
        context.ticket = batch
            .readers
            .contains(Readers::FILE)
            .then_some(batch.ticket);
        if context.ticket.is_some() || part.sweep {
            let stored = order.journal.stored_before();
            shards
                .iter_mut()
                .for_each(|shard| shard.forget_changes_before(stored));
        }
        if part.sweep {
            let recent_ops = std::mem::take(&mut self.ops_since_sweep);
            part.has_more_to_sweep = false;
            context.is_out_of_memory = order.budget.is_exhausted(batch.memory_limit);
            for work in PERIODIC {
                let turn = ShardTurn {
                    order,
                    shard: &mut shards[0],
                    context,
                    recent_ops,
                };
                part.has_more_to_sweep |= turn.take(work);
            }
            if diagnosis.has_metrics_port && (!part.has_more_to_sweep || gauges.is_stale()) {
                gauges.renew(&Db::new(&mut shards[..1], context));
            }
        }
        self.ops_since_sweep += part.ops.len();
        context.large_request = input.large.as_ref().map(|(_, request)| request.clone());
        part.reply.may_share = !batch.is_replicated;
        let (db, tally) = (Db::new(shards, context), &mut self.tally);
        let ticks = Run::new(
            (order, self.number),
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
            order
                .below
                .diagnosis
                .counters
                .add_tally(self.number, &mut tally);
        }
        for shard in shards.iter() {
            diagnosis.shards[shard.number()].ran(part.ops.len(), ticks);
        }
        for shard in shards.iter_mut() {
            order.mailboxes[shard.number()].note_changes(shard);
        }
        order.snapshots.collect(order, shards);
        if !context.effects.records.is_empty() {
            order.journal.await_part();
            std::mem::swap(&mut part.effects, &mut context.effects);
        }
        self.summoned |= pass_on(order, context);
        if !context.pushes.list.is_empty() {
            std::mem::swap(&mut part.pushes, &mut context.pushes);
            if !batch.has_listeners && !batch.readers.contains(Readers::FILE) {
                order.wake_waiters(&mut part.pushes);
            }
        }
        order.mailboxes[batch.origin].tell(CoreMessage::Done(part));
    }
}

/// Hands on what commands have left for other threads, and returns the shards that it has summoned.
#[inline]
pub(super) fn pass_on(order: &Order, context: &mut Context) -> ShardSet {
    (context.garbage.drain(..)).for_each(|garbage| order.below.reclaimer.free_later(garbage));
    if !context.partner_notes.is_empty() {
        let notes = std::mem::take(&mut context.partner_notes).into_iter();
        order
            .partners
            .take_notes(notes.filter(|_| order.shards() > 1));
    }
    if std::mem::take(&mut context.is_emptied) {
        order.flush_listener.get().flushed_all();
    }
    match context.summonses.is_empty() {
        true => ShardSet::EMPTY,
        false => order.summon(context),
    }
}
