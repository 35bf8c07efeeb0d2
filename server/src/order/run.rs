//! Runs the ops of one part on the shards that are held for it.

mod brief;

use std::cell::{Cell, RefCell};

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Caller, Cause, CommandError, Db, Handler, Merge, Outcome, Reach, Rules, Stage,
};

use super::accounts::{Accounts, Ending};
use super::part::{Input, Op, Part, Scope};
use super::prefetch::Lookahead;
use super::record::UPKEEP;
use super::slots::{self, Verdict};
use super::spending::{CATCH_UP_STEP, Spending};
use super::withdrawal::Withdrawn;
use super::{Guard, Order, abort_text};
use crate::acl::User;
use crate::admission::Admission;
use crate::client::{Handlers, Session, SessionCall};
use crate::command::{Action, Form};
use crate::diagnosis::Tally;
use crate::diagnosis::clock::{self, Ticks};
use crate::script::{self, ScriptContext};

/// The running of one part's ops.
pub(crate) struct Run<'a> {
    order: &'a Order,
    db: Db<'a>,
    input: &'a Input,
    part: &'a mut Part,
    /// A watched key of the current transaction has changed.
    is_aborted: bool,
    /// The slices that have been answered with BUSY.
    withdrawn: Withdrawn,
    /// There are such slices, or the commands are the primary's.
    may_skip: bool,
    /// The time of the current command, and the latest that any has had.
    micros: i64,
    latest_micros: i64,
    /// A part that is late reads the wall clock again from then on.
    clock_due_at: Ticks,
    spending: Spending<'a>,
    /// What scripts count.
    tally: &'a mut Option<Tally>,
    take_turn: &'a mut dyn FnMut(),
    accounts: Accounts<'a>,
}

impl<'a> Run<'a> {
    #[inline]
    pub(crate) fn new(
        (order, executor): (&'a Order, usize),
        mut db: Db<'a>,
        input: &'a Input,
        part: &'a mut Part,
        tally: &'a mut Option<Tally>,
        take_turn: &'a mut dyn FnMut(),
    ) -> Self {
        let withdrawn = input.latch.begin(part.number);
        Self {
            may_skip: input.guard.is_some() || !withdrawn.is_empty(),
            withdrawn,
            micros: part.context.micros,
            latest_micros: part.context.micros.max(db.context().now * 1000),
            clock_due_at: 0,
            spending: Spending::begin(order, &mut db, part),
            accounts: Accounts::new(order, executor, input, &part.context),
            order,
            db,
            input,
            part,
            is_aborted: false,
            tally,
            take_turn,
        }
    }

    /// Returns how long they took.
    pub(crate) fn all(mut self) -> Ticks {
        let ops = std::mem::take(&mut self.part.ops);
        let (mut last, mut loaded, mut waiting) = (None::<&Op>, 0, None);
        let mut lookahead = Lookahead::new(self.input, &ops);
        let mut at = 0;
        while let Some(op) = ops.get(at) {
            if last.is_none_or(|last| last.unit != op.unit) {
                self.end_unit(last);
                self.db.context().effects.unit = op.effects_unit();
                if self.accounts.mark() >= self.part.context.stale_at {
                    self.catch_up_with_clock(op);
                }
            }
            if at == loaded {
                loaded = lookahead.step(&mut self.db, at);
            }
            if op.is_brief
                && let end = self.brief_ops(&ops, at, loaded)
                && end > at
            {
                (at, last) = (end, Some(&ops[end - 1]));
                continue;
            }
            self.db.context().pushes.cause = op.cause();
            self.db.context().effects.argument = op.first_span;
            if self.part.has_travelled {
                self.part.continue_away(self.input, &ops, at);
            }
            let is_new_client = last.is_none_or(|last| last.client != op.client);
            let following = &ops[at + 1..];
            let first_end = self.part.ends.len();
            let ending = match self.may_skip {
                false => self.limited_op(op, following, is_new_client),
                true => self.skippable_op(op, following, is_new_client),
            };
            if op.is_piece {
                self.end_piece(op, first_end);
            }
            self.accounts.end_op(op, ending, following, self.part);
            self.part.ends.push(self.part.reply.bytes.len());
            if self.db.context().ticket.is_some()
                && waiting != Some(op.client)
                && self.awaits_file(op)
            {
                self.part.awaiting_file.push(op.unit);
                // An internal command can be a slice of its own, ahead of its client's.
                waiting = Some(op.client).filter(|_| !op.is_internal());
            }
            (at, last) = (at + 1, Some(op));
        }
        self.end_unit(last);
        self.accounts.end_part(self.part);
        self.begin_eviction(last);
        self.spending.end(&mut self.db, self.part);
        self.end_eviction();
        self.part.reply.limit = None;
        self.part.ops = ops;
        self.part.findings.append(&mut self.db.context().findings);
        self.accounts.elapsed()
    }

    /// A partial result counts towards its client's output limit, as a reply does.
    #[inline]
    fn end_piece(&mut self, op: &Op, first_end: usize) {
        if op.elements != 0 {
            // The last end is added as any op's. None has been if the op was skipped.
            let (ends, len) = (&mut self.part.ends, self.part.reply.bytes.len());
            return ends.resize(first_end + op.elements.count_ones() as usize - 1, len);
        }
        let Some(partial) = self.db.context().partial.take() else {
            return;
        };
        let reply = &mut self.part.reply;
        let limit = reply.limit.unwrap_or(usize::MAX);
        if reply.bytes.len() + partial.reply_bytes > limit {
            return self.part.overflowed.push(op.client);
        }
        reply.limit = Some(limit - partial.reply_bytes);
        self.part.partials.push((first_end as u32, Some(partial)));
    }

    /// Whether an op that has run may have made, or seen, a change that is not stored yet.
    #[inline]
    fn awaits_file(&mut self, op: &Op) -> bool {
        let (command, args) = (&op.entry.command, self.input.args(op));
        match command.handler {
            _ if op.entry.has(Rules::SHOWS_NO_DATA) => false,
            Action::Data(_) if op.is_internal() => true,
            Action::Data(_) if op.elements != 0 => (op.element_keys())
                .any(|index| self.db.is_unstored(args.get(index).unwrap_or_default())),
            Action::Data(_) => self.db.may_show_unstored(command, args),
            Action::Script(_) => self.db.context().script_shows_unstored,
            Action::CheckWatch => self.db.is_unstored(args.get(0).unwrap_or_default()),
            Action::Exec => false,
            _ => true,
        }
    }

    #[inline(always)]
    fn end_unit(&mut self, last: Option<&Op>) {
        self.is_aborted = false;
        self.db.serve_waiters();
        self.accounts.end_waits(&self.db.context().pushes.list);
        let growth = self.spending.growth(&mut self.db);
        if growth > 0 {
            self.cover(growth, last);
        }
    }

    #[inline(never)]
    fn cover(&mut self, growth: usize, last: Option<&Op>) {
        self.begin_eviction(last);
        let mut cover = || self.spending.cover(&mut self.db, growth);
        let evicted = match growth < CATCH_UP_STEP {
            true => cover(),
            false => self.accounts.apart(cover),
        };
        if evicted > 0 {
            self.end_eviction();
        }
    }

    #[inline]
    fn begin_eviction(&mut self, last: Option<&Op>) {
        let context = self.db.context();
        context.effects.unit = last.map_or(UPKEEP, |op| op.effects_unit() + 1);
        context.pushes.cause = context.pushes.cause.at(Stage::Eviction);
        context.now = self.latest_micros / 1000;
    }

    /// All pieces of a command or transaction keep the batch's time, so that it stays one step.
    #[inline(never)]
    fn catch_up_with_clock(&mut self, op: &Op) {
        let batch = &self.part.context;
        if self.accounts.mark() >= self.clock_due_at {
            self.latest_micros = self.latest_micros.max(batch.time(Ticks::MAX, self.order));
            self.clock_due_at = clock::now().saturating_add(clock::fewest_ticks_in(500));
        }
        self.micros = match self.input.is_scattered(op) {
            true => batch.micros,
            false => self.latest_micros,
        };
        self.db.context().now = self.micros / 1000;
    }

    /// The loss of a key can end a wait.
    #[inline]
    fn end_eviction(&mut self) {
        self.db.serve_waiters();
        self.accounts.end_waits(&self.db.context().pushes.list);
    }

    #[inline(never)]
    fn skippable_op(&mut self, op: &Op, following: &[Op], is_new_client: bool) -> Ending {
        match &self.input.guard {
            Some(guard) => self.guarded_op(op, following, guard),
            None if self.withdrawn.skips(op) => Ending::Skipped,
            None => self.limited_op(op, following, is_new_client),
        }
    }

    /// Runs one of the primary's commands, unless an earlier one is known to have failed.
    #[inline(always)]
    fn guarded_op(&mut self, op: &Op, following: &[Op], guard: &Guard) -> Ending {
        if guard.forbids(op) {
            return Ending::Skipped;
        }
        let start = self.part.reply.bytes.len();
        let ending = self.op(op, following);
        if let [b'-', error @ ..] = &self.part.reply.bytes[start..] {
            guard.report(self.order, op, self.input.args(op), error);
        }
        self.part.reply.bytes.truncate(start);
        ending
    }

    #[inline(always)]
    fn begin_client(&mut self) {
        let Part { reply, context, .. } = self.part;
        reply.limit = Some(reply.bytes.len().saturating_add(context.output_limit));
    }

    /// Runs an op, but keeps no more of a client's replies than will get it disconnected.
    #[inline(always)]
    fn limited_op(&mut self, op: &Op, following: &[Op], is_new_client: bool) -> Ending {
        let start = self.part.reply.bytes.len();
        if is_new_client {
            self.begin_client();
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
            && (!self.db.is_open(slot) || self.part.context.lapse.is_some())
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
            _ if op.elements != 0 => self.read_elements(op),
            Action::Data(handler) if op.is_inquiry => self.inquiry_op(op, handler),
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
            // All shards refuse a gathering command alike, and it counts once.
            Outcome::Failed if op.is_piece && self.db.shards()[0].number() > 0 => {}
            Outcome::Failed => self.accounts.meter.fail(op.entry, &reply.bytes[start..]),
            Outcome::Blocked { deadline } => {
                self.part.blocked.push((op.client, deadline));
                return Ending::Blocked;
            }
        }
        Ending::Ran
    }

    /// Takes an inquiry's place on one shard, or runs all of it at a rendezvous.
    #[inline(never)]
    fn inquiry_op(&mut self, op: &Op, handler: Handler) -> Ending {
        let (args, began) = (self.input.args(op), clock::now());
        let inquiry = self.input.inquiry(op).filter(|_| op.is_piece);
        if let Some(user) = self.input.user(op)
            && let Err(error) = user.check_matches((&self.db, op.database), op.entry, args)
        {
            let Some(inquiry) = inquiry else {
                let text = error.text(op.entry.command.name);
                self.accounts.meter.reject(Some(op.entry), &text);
                self.part.reply.error(text);
                return Ending::Skipped;
            };
            inquiry.refuse(error);
        }
        self.db.context().inquiry = inquiry.cloned();
        let ending = self.data_op(op, handler, op.caller());
        inquiry.inspect(|inquiry| inquiry.add_ticks(clock::now().saturating_sub(began)));
        ending
    }

    #[inline(never)]
    fn read_elements(&mut self, op: &Op) -> Ending {
        let Reach::EachKey(Merge::Array(read)) = op.entry.command.reach else {
            unreachable!("only an array has elements");
        };
        let (args, part) = (self.input.args(op), &mut *self.part);
        self.db.set_caller(op.caller());
        for index in op.element_keys() {
            let (key, argument) = (
                args.get(index).unwrap_or_default(),
                op.first_span + index as u32,
            );
            self.db.context().pushes.cause = Cause::command(op.unit, argument);
            self.db.context().effects.argument = argument;
            read(&mut self.db, key, &mut part.reply);
            if op.is_tracking {
                self.db.track(key);
            }
            part.ends.push(part.reply.bytes.len());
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
                user = session
                    .login
                    .latest_restricted_user(self.order.below.access);
                let admission = Admission {
                    gate: self.order.below.gate,
                    diagnosis: self.order.below.diagnosis,
                    conditions: self.part.context.conditions,
                    micros: self.micros,
                };
                if let Some(user) = user
                    .as_ref()
                    .filter(|_| !matches!(command.handler, Action::Exec))
                    && let Err(error) = admission.admit_queued((session, user), op.entry, args)
                {
                    let text = error.text(command.name);
                    self.accounts.meter.reject(Some(op.entry), &text);
                    reply.error(text);
                    return Ending::Skipped;
                }
            }
            if op.entry.finds_keys_by_data()
                && !self.is_aborted
                && let Some(user) = (session.login).latest_restricted_user(self.order.below.access)
                && let Err(error) = user.check_matches((&self.db, caller.database), op.entry, args)
            {
                let text = error.text(command.name);
                self.accounts.meter.reject(Some(op.entry), &text);
                reply.error(text);
                return Ending::Skipped;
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
            Action::Data(_) if op.spans_cluster => {
                self.session_op(op, caller, |handlers, call, db, args, _| {
                    handlers.ask_cluster(call, db, args)
                });
            }
            Action::Data(handler) => return self.data_op(op, handler, caller),
            Action::Script(form) => self.script_op(op, form, caller, user.as_deref()),
            Action::Local(handler) | Action::Control(handler) => {
                self.session_op(op, caller, |handlers, call, _, args, reply| {
                    handlers.run_local(handler, call, args, reply)
                });
            }
            Action::Sequenced(handler) => {
                self.session_op(op, caller, |handlers, call, db, args, reply| {
                    handlers.run_sequenced(handler, call, db, args, reply)
                });
                self.spending.follow_limit(&mut self.db);
                self.accounts.follow_settings();
            }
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
            self.part.context.lapse,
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
        let (batch, reply) = (&self.part.context, &mut self.part.reply);
        let claim = self.db.settings().cluster_enabled.then_some(op.claim);
        self.db.context().script_shows_unstored = false;
        let before = self.spending.watched(&mut self.db);
        let (latch, number, has_stalled) = (&self.input.latch, self.part.number, Cell::new(false));
        let turns = RefCell::new(&mut *self.take_turn);
        let take_turn = || {
            if !has_stalled.replace(true) {
                latch.stall(number, op.unit);
            }
            turns.borrow_mut()();
        };
        let context = ScriptContext {
            scripts: self.order.below.scripts,
            db: &mut self.db,
            entry: op.entry,
            user: user.or_else(|| self.input.user(op)),
            caller,
            micros: self.micros,
            is_out_of_memory: self.spending.is_out_of_memory,
            conditions: batch.conditions,
            tally: self.tally.get_or_insert_default(),
            meter: self.accounts.meter,
            lines: self.accounts.script_lines.as_mut(),
            take_turn: &take_turn,
        };
        let (start, script) = (reply.bytes.len(), self.input.script(op));
        if let Err(error) =
            script::run_claiming(context, claim, form, script, self.input.args(op), reply)
        {
            error.write(op.entry.command.name, reply, start);
            self.accounts.meter.fail(op.entry, &reply.bytes[start..]);
        }
        if has_stalled.get() {
            self.withdrawn = latch.resume(number);
            self.may_skip |= !self.withdrawn.is_empty();
        }
        if let Some((script, before)) = script.zip(before) {
            script.note_growth(
                self.spending
                    .watched(&mut self.db)
                    .unwrap_or(0)
                    .saturating_sub(before),
            );
        }
    }

    #[cold]
    fn session_op(
        &mut self,
        op: &Op,
        caller: Caller,
        handler: impl FnOnce(
            &'static dyn Handlers,
            SessionCall,
            &mut Db,
            Args,
            &mut Reply,
        ) -> tessera_shard::CommandResult,
    ) {
        let (reply, config) = (&mut self.part.reply, self.order.below.config.get());
        let call = SessionCall {
            config: &config,
            session: session_of(&mut self.part.sessions, op),
            entry: op.entry,
            micros: self.micros,
        };
        let start = reply.bytes.len();
        self.db.set_caller(caller);
        if let Err(error) = handler(
            self.order.below.handlers.get(),
            call,
            &mut self.db,
            self.input.args(op),
            reply,
        ) {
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
