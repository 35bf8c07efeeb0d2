//! Runs a shard's inbox, in the order of publication.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Caller, CommandError, Context, Db, Expiring, Handler, Outcome, Readers, Shard, ShardSet,
    Topic,
};

use super::News;
use super::accounts::{Accounts, Ending};
use super::admission::check_again;
use super::applier::Guard;
use super::dispatch::abort_text;
use super::part::{Input, Op, Part, Scope};
use super::places::Arrivals;
use super::prefetch::Lookahead;
use super::record::UPKEEP;
use super::slots::{self, Verdict};
use super::spending::{CATCH_UP_STEP, Spending};
use super::station::{Job, Work};
use crate::acl::User;
use crate::allocator;
use crate::commands::{Action, Call, Entry, internal};
use crate::diagnosis::clock::{self, Ticks};
use crate::gate::Conditions;
use crate::script::{self, Form, Surroundings};
use crate::server::Server;
use crate::session::Session;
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
        let mut db = Db::new(shards, context);
        let spending = Spending::begin(server, &mut db, &part);
        let ticks = Run {
            server,
            db,
            input: &input,
            part: &mut part,
            is_aborted: false,
            spending,
            tally: &mut self.tally,
            take_turn,
            accounts: Accounts::new(server, self.number, &input, &terms),
        }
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
            server.feed.collect(server, shard);
        }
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

/// The running of one part's ops.
struct Run<'a> {
    server: &'a Server,
    db: Db<'a>,
    input: &'a Input,
    part: &'a mut Part,
    /// A watched key of the current transaction has changed.
    is_aborted: bool,
    spending: Spending<'a>,
    /// What scripts count.
    tally: &'a mut Option<Tally>,
    take_turn: &'a mut dyn FnMut(),
    accounts: Accounts<'a>,
}

impl Run<'_> {
    /// Returns how long they took.
    fn all(mut self) -> Ticks {
        let ops = std::mem::take(&mut self.part.ops);
        let (mut last, mut loaded, mut waiting) = (None::<&Op>, 0, None);
        let mut lookahead = Lookahead::new(self.input, &ops);
        self.place_notifications(None);
        for (at, op) in ops.iter().enumerate() {
            if last.is_none_or(|last| last.unit != op.unit) {
                self.end_unit(last);
                self.db.context().effects.unit = op.effects_unit();
            }
            if at == loaded
                && let [shard] = self.db.shards()
            {
                loaded = lookahead.step(shard, at);
            }
            let is_new_client = last.is_none_or(|last| last.client != op.client);
            let following = &ops[at + 1..];
            let ending = match &self.input.guard {
                None => self.limited_op(op, following, is_new_client),
                Some(guard) => self.guarded_op(op, following, guard),
            };
            self.accounts.end_op(op, ending, following, self.part);
            self.part.ends.push(self.part.reply.bytes.len());
            if self.db.context().ticket.is_some()
                && waiting != Some(op.client)
                && self.awaits_file(op)
            {
                self.part.awaiting_file.push(op.unit);
                waiting = Some(op.client);
            }
            self.place_notifications(Some((op.unit, op.first_span)));
            last = Some(op);
        }
        self.end_unit(last);
        self.db.context().effects.unit = last.map_or(UPKEEP, |op| op.effects_unit() + 1);
        self.spending.end(&mut self.db, self.part);
        self.end_eviction(last);
        self.part.reply.limit = None;
        self.part.ops = ops;
        self.accounts.elapsed()
    }

    /// Whether an op that has run may have made, or seen, a change that is not stored yet.
    #[inline]
    fn awaits_file(&mut self, op: &Op) -> bool {
        let (command, args) = (&op.entry.command, self.input.args(op));
        let is_any_of = |entries: [&Entry; 2]| entries.iter().any(|it| std::ptr::eq(op.entry, *it));
        match command.handler {
            _ if !self.db.context().notifications.is_empty() => true,
            Action::Data(_) if op.is_errand() => !is_any_of([&internal::WATCH, &internal::UNWATCH]),
            Action::Data(_) => self.db.may_show_unstored(command, args),
            Action::Script(_) => self.db.context().script_shows_unstored,
            Action::CheckWatch => self.db.is_unstored(args.get(0).unwrap_or_default()),
            Action::Exec => false,
            // Operators need it most when the disk is slow.
            _ => command.name != "info",
        }
    }

    #[inline(always)]
    fn end_unit(&mut self, last: Option<&Op>) {
        self.is_aborted = false;
        if self.db.serve_waiters() {
            self.place_notifications(last.map(|op| (op.unit, u32::MAX)));
        }
        self.accounts.end_waits(&self.db.context().wakeups);
        let growth = self.spending.growth(&mut self.db);
        if growth > 0 {
            self.cover(growth, last);
        }
    }

    #[inline(never)]
    fn cover(&mut self, growth: usize, last: Option<&Op>) {
        self.db.context().effects.unit = last.map_or(UPKEEP, |op| op.effects_unit() + 1);
        let mut cover = || self.spending.cover(&mut self.db, growth);
        let evicted = match growth < CATCH_UP_STEP {
            true => cover(),
            false => self.accounts.apart(cover),
        };
        if evicted > 0 {
            self.end_eviction(last);
        }
    }

    /// The loss of a key can end a wait.
    #[inline]
    fn end_eviction(&mut self, last: Option<&Op>) {
        self.db.serve_waiters();
        self.place_notifications(last.map(|op| (op.unit, u32::MAX)));
        self.accounts.end_waits(&self.db.context().wakeups);
    }

    #[inline(always)]
    fn place_notifications(&mut self, place: Option<(u32, u32)>) {
        if !self.db.context().notifications.is_empty() {
            self.take_notifications(place);
        }
    }

    #[inline(never)]
    fn take_notifications(&mut self, place: Option<(u32, u32)>) {
        let events = self.db.context().notifications.drain(..);
        (self.part.notifications).extend(events.map(|event| (place, event)));
    }

    /// Runs one of the primary's commands, unless an earlier one is known to have failed.
    #[inline(never)]
    fn guarded_op(&mut self, op: &Op, following: &[Op], guard: &Guard) -> Ending {
        if guard.forbids(op) {
            return Ending::Skipped;
        }
        let start = self.part.reply.bytes.len();
        let ending = self.op(op, following);
        if let [b'-', error @ ..] = &self.part.reply.bytes[start..] {
            guard.report(self.server, op, self.input.args(op), error);
        }
        self.part.reply.bytes.truncate(start);
        ending
    }

    /// Runs an op, but keeps no more of a client's replies than will get it disconnected.
    #[inline]
    fn limited_op(&mut self, op: &Op, following: &[Op], is_new_client: bool) -> Ending {
        let start = self.part.reply.bytes.len();
        if is_new_client {
            self.part.reply.limit = Some(start.saturating_add(self.part.terms.output_limit));
        }
        let had_overflowed = self.part.reply.is_over_limit();
        let ending = self.op(op, following);
        if had_overflowed {
            self.part.reply.bytes.truncate(start);
        } else if self.part.reply.is_over_limit() {
            self.part.overflowed.push(op.client);
        }
        ending
    }

    #[inline(always)]
    fn op(&mut self, op: &Op, following: &[Op]) -> Ending {
        if let Some(slot) = op.claim.slot()
            && (!self.db.is_open(slot) || self.part.terms.lapse.is_some())
            && self.is_redirected(op, following, slot)
        {
            return Ending::Skipped;
        }
        if self.spending.is_checked
            && (self.spending).refuses(&mut self.db, self.input, op, following)
        {
            return self.refuse_for_memory(op);
        }
        self.part.reply.protocol = op.protocol;
        match op.entry.command.handler {
            Action::Data(handler) if !op.scope.has_session() && !self.is_aborted => {
                self.data_op(op, handler, op.caller())
            }
            _ => self.other_op(op, following),
        }
    }

    #[inline(always)]
    fn data_op(&mut self, op: &Op, handler: Handler, caller: Caller) -> Ending {
        let (command, args, reply) = (&op.entry.command, self.input.args(op), &mut self.part.reply);
        let start = reply.bytes.len();
        match self.db.call(command, handler, caller, args, reply) {
            Outcome::Replied => {}
            Outcome::Failed => self.accounts.meter.fail(op.entry, &reply.bytes[start..]),
            Outcome::Blocked { deadline } => {
                self.part.blocked.push((op.client, deadline));
                return Ending::Blocked;
            }
        }
        Ending::Ran
    }

    #[inline(never)]
    fn other_op(&mut self, op: &Op, following: &[Op]) -> Ending {
        let (command, args, reply) = (&op.entry.command, self.input.args(op), &mut self.part.reply);
        let (mut caller, mut user) = (op.caller(), None);
        if op.scope.has_session() {
            let session = session_of(&mut self.part.sessions, op);
            (caller.database, reply.protocol) = (session.database, session.protocol);
            (caller.is_tracking, caller.no_touch) = (session.tracks(op.entry), session.no_touch);
            if op.scope == Scope::SessionTransaction && !self.is_aborted {
                user = session.login.latest_restricted_user(&self.server.access);
                let now = self.part.terms.micros / 1000;
                if let Some(user) = user
                    .as_ref()
                    .filter(|_| !matches!(command.handler, Action::Exec))
                    && let Err(error) =
                        check_again(self.server, session, user, (op.entry, args), now)
                {
                    let text = error.text(command.name);
                    self.accounts.meter.reject(Some(op.entry), &text);
                    reply.error(text);
                    return Ending::Skipped;
                }
            }
        }
        match command.handler {
            Action::CheckWatch => {
                self.is_aborted |= self.db.unwatch(caller, args.get(0).unwrap_or_default())
            }
            Action::Exec if self.is_aborted => reply.null_array(),
            Action::Exec => reply.array(
                following
                    .iter()
                    .take_while(|next| next.unit == op.unit)
                    .count(),
            ),
            _ if self.is_aborted => return Ending::Skipped,
            Action::Data(handler) => return self.data_op(op, handler, caller),
            Action::Script(form) => self.script_op(op, form, caller, user.as_deref()),
            Action::Local(handler) | Action::Control(handler) => {
                self.session_op(op, caller, |call, _, args, reply| {
                    handler(call, args, reply)
                });
            }
            Action::Sequenced(handler) => self.session_op(op, caller, handler),
        }
        Ending::Ran
    }

    #[cold]
    fn refuse_for_memory(&mut self, op: &Op) -> Ending {
        let mut text = CommandError::OutOfMemory.text("");
        if op.scope.is_transaction() {
            text = abort_text(&text);
        }
        self.accounts.meter.reject(Some(op.entry), &text);
        self.part.reply.error(text);
        self.is_aborted = true;
        Ending::Skipped
    }

    #[cold]
    fn is_redirected(&mut self, op: &Op, following: &[Op], slot: u16) -> bool {
        match slots::judge(
            &self.db,
            self.input,
            op,
            following,
            slot,
            self.part.terms.lapse,
        ) {
            Verdict::Runs => return false,
            Verdict::AbortsTransaction => {
                self.is_aborted = true;
                return false;
            }
            Verdict::Redirected(redirect) => {
                let text = CommandError::from(redirect).text("");
                self.accounts.meter.reject(Some(op.entry), &text);
                self.part.reply.error(text);
            }
        }
        self.is_aborted = true;
        true
    }

    #[inline(never)]
    fn script_op(&mut self, op: &Op, form: Form, caller: Caller, user: Option<&User>) {
        let (terms, reply) = (&self.part.terms, &mut self.part.reply);
        let claim = self.db.settings().cluster_enabled.then_some(op.claim);
        self.db.context().script_shows_unstored = false;
        let around = Surroundings {
            server: self.server,
            db: &mut self.db,
            entry: op.entry,
            user: user.or_else(|| self.input.user(op)),
            caller,
            micros: terms.micros,
            is_out_of_memory: self.spending.is_out_of_memory,
            conditions: terms.conditions,
            tally: self.tally.get_or_insert_default(),
            meter: self.accounts.meter,
            lines: self.accounts.script_lines.as_mut(),
            take_turn: self.take_turn,
        };
        let (start, script) = (reply.bytes.len(), self.input.script(op));
        if let Err(error) =
            script::run_claiming(around, claim, form, script, self.input.args(op), reply)
        {
            error.write(op.entry.command.name, reply, start);
            self.accounts.meter.fail(op.entry, &reply.bytes[start..]);
        }
    }

    #[cold]
    fn session_op(
        &mut self,
        op: &Op,
        caller: Caller,
        handler: impl FnOnce(&mut Call, &mut Db, Args, &mut Reply) -> tessera_shard::CommandResult,
    ) {
        let (reply, config) = (&mut self.part.reply, self.server.config());
        let mut call = Call {
            server: self.server,
            config: &config,
            session: session_of(&mut self.part.sessions, op),
            entry: op.entry,
            micros: self.part.terms.micros,
        };
        let start = reply.bytes.len();
        self.db.set_caller(caller);
        if let Err(error) = handler(&mut call, &mut self.db, self.input.args(op), reply) {
            error.write(op.entry.command.name, reply, start);
            self.accounts.meter.fail(op.entry, &reply.bytes[start..]);
        }
    }
}

fn session_of<'a>(sessions: &'a mut [Box<Session>], op: &Op) -> &'a mut Session {
    (sessions
        .iter_mut()
        .find(|session| session.client.id == op.client))
    .expect("the session came along")
}
