//! Turns a connection's input into steps of the batch: the checks that Redis makes before it runs a
//! command, the commands that need no shard, and the queueing and expansion of transactions.

use tessera_protocol::{Limits, Parsed, Protocol, Reply, RequestParser, Span};
use tessera_shard::{Args, CommandError, CommandResult, Detail, Flags, Rules};

use super::Cores;
use super::holds::any_command;
use crate::admission::Admission;
use crate::client::{Conditions, Session, SessionCall};
use crate::command::slots::{PackedAccess, is_redirect};
use crate::command::{Action, Entry, internal, names, registry};
use crate::config::Config;
use crate::diagnosis::clock::{self, Ticks};
use crate::diagnosis::{Counter, Meter, Request, Tally, Usage};
use crate::order::{Batch, Op, Scope, Step, abort_text};
use crate::script::{CodeKind, Known};

/// One connection's share of a batch ends at these sizes, so that others get their turn.
const MAX_SLICE_REQUESTS: usize = 1024;
/// A slice's inquiries all build their replies at once, before any output limit can see them.
const MAX_SLICE_INQUIRIES: usize = 8;
pub(super) const MAX_SLICE_BYTES: usize = 256 * 1024;

/// Why a connection's slice ends.
pub(crate) enum Stop {
    NeedsInput,
    /// The rest of the input is for a later batch.
    Yields,
    /// The next command needs the outcome of those before it.
    Defers,
    /// The next command waits at the gate.
    Held,
    /// The last command may block. Its op is given.
    MayBlock {
        op: Op,
        is_muted: bool,
    },
    /// The last command takes the session with it.
    SessionTravels,
    /// The next request is longer than `client-query-buffer-limit`.
    Overflow,
    /// The peer is not a Redis client.
    Abort,
}

pub(super) struct Dispatcher<'a> {
    pub(super) cores: &'static Cores,
    pub(super) config: &'a Config,
    pub(super) batch: &'a mut Batch,
    pub(super) session: &'a mut Session,
    pub(super) tally: &'a mut Tally,
    pub(super) micros: i64,
    /// As the slice began.
    pub(super) is_out_of_memory: bool,
    /// The slice has a write, which may have made room. It is kept only while memory is out.
    pub(super) has_written: bool,
    /// How many the slice has.
    pub(super) inquiries: usize,
    pub(super) conditions: Conditions,
    /// What has run past `busy-reply-threshold`, if anything.
    pub(super) busy: Option<CodeKind>,
    pub(super) scripts: &'a mut Known,
    pub(super) meter: Meter<'a>,
    pub(super) is_monitored: bool,
    /// The connection is a listener, or the slice may make it one.
    pub(super) listens: bool,
    /// When the last local command ended, and how many steps the batch had then.
    pub(super) last_local: Option<(Ticks, usize)>,
    /// The current command's slot, in cluster mode.
    pub(super) claim: PackedAccess,
}

impl Dispatcher<'_> {
    /// Dispatches requests from the front of `input`, and tells how many bytes they took.
    pub(crate) fn run(
        &mut self,
        parser: &mut RequestParser,
        spans: &mut Vec<Span>,
        input: &[u8],
    ) -> (usize, Stop) {
        let (mut used, mut left) = (0, MAX_SLICE_REQUESTS);
        while left > 0 && used < MAX_SLICE_BYTES {
            if parser.is_between_arrays() && self.is_ordinary() {
                let (len, count) = self.take_ordinary(&input[used..], left);
                (used, left) = (used + len, left - count);
                if used == input.len() {
                    return (used, Stop::NeedsInput);
                } else if left == 0 || used >= MAX_SLICE_BYTES {
                    break;
                }
            }
            let limits = Limits {
                max_bulk_len: self.config.keyspace.proto_max_bulk_len,
                authenticated: !self.session.login.needs_auth(),
            };
            let rest = &input[used..];
            let (len, stop) = match parser.parse(rest, limits, spans) {
                Ok(Parsed::Incomplete) => return (used, Stop::NeedsInput),
                Ok(Parsed::Array { len })
                    if len > self.config.client_query_buffer_limit
                        && !self.session.login.is_exempt() =>
                {
                    return (input.len(), Stop::Overflow);
                }
                Ok(Parsed::Array { len }) => (len, self.request(&rest[..len], spans)),
                Ok(Parsed::Inline { len, unquoted }) => (len, self.request(&unquoted, spans)),
                Err(error) => {
                    self.meter.reject(None, &error.message());
                    self.answer_error(&error.message());
                    self.session.is_closing = true;
                    return (input.len(), Stop::Yields);
                }
            };
            if !matches!(stop, Some(Stop::Held | Stop::Defers)) {
                used += len;
            }
            if let Some(stop) = stop {
                return (used, stop);
            }
            left -= 1;
        }
        (used, Stop::Yields)
    }

    #[inline(never)]
    fn request(&mut self, bytes: &[u8], words: &[Span]) -> Option<Stop> {
        let Some(name) = words.first().map(|name| name.of(bytes)) else {
            self.session.replies_to_skip = self.session.replies_to_skip.saturating_sub(1);
            return None;
        };
        let repeats = |entry: &&Entry| !names::are_changed() && entry.is_named(name);
        let found = match self.session.last_command.filter(repeats) {
            Some(entry) => Ok(entry),
            None if self.session.login.is_exempt() => registry().resolve(Args::new(bytes, words)),
            None => names::resolve(Args::new(bytes, words)),
        };
        self.session.last_command = found.as_ref().ok().copied();
        // A transaction's command is refused as it is queued, and no shard has a say in that.
        if self.has_written && self.session.transaction.is_some() {
            return Some(Stop::Defers);
        }
        let shards = self.cores.order.shards();
        let is_surveyed = self.session.survey.end(shards) || shards == 1;
        let stop = match found {
            Ok(entry) => match self.admit(entry, bytes, words) {
                Ok(())
                    if !self.conditions.is_empty()
                        && self.is_held(entry, Args::new(bytes, &words[entry.command.words..])) =>
                {
                    return Some(Stop::Held);
                }
                Ok(()) if !is_surveyed && self.begin_survey(entry, bytes, words) => {
                    return Some(Stop::Defers);
                }
                Ok(()) => self.command(entry, bytes, &words[entry.command.words..]),
                Err(error) => self.refuse(Some(entry), &error),
            },
            // A web page can make a browser post to this port, with commands in the body.
            Err(_) if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") => {
                Some(Stop::Abort)
            }
            Err(error) => self.refuse(None, &error),
        };
        self.session.replies_to_skip = self.session.replies_to_skip.saturating_sub(1);
        if self.session.is_asking && self.session.transaction.is_none() {
            self.session.is_asking =
                (self.session.last_command).is_some_and(|entry| entry.has(Rules::KEEPS_ASKING));
        }
        if self.session.tracking.is_some() && !matches!(stop, Some(Stop::SessionTravels)) {
            self.session.end_opting();
        }
        stop
    }

    #[inline]
    pub(super) fn admit(&mut self, entry: &Entry, bytes: &[u8], words: &[Span]) -> CommandResult {
        let Self {
            cores,
            config,
            conditions,
            micros,
            ..
        } = *self;
        let admission = Admission {
            gate: cores.gate,
            diagnosis: cores.diagnosis,
            conditions,
            micros,
        };
        let (session, request) = (&*self.session, (entry, Args::new(bytes, words)));
        admission.admit_request((config, session), request, |args| {
            if config.keyspace.cluster_enabled {
                self.claim = cores.locate(session, entry, args)?;
            }
            let needs_memory = |entry: &Entry, args: Args| cores.scripts.needs_memory(entry, args);
            if self.is_out_of_memory
                && !self.has_written
                && any_command(session, entry, args, needs_memory)
            {
                return Err(CommandError::OutOfMemory);
            }
            Ok(())
        })?;
        if self.session.is_subscribed()
            && self.session.protocol == Protocol::Resp2
            && !entry.has(Rules::FOR_SUBSCRIBERS)
        {
            return Err(refusal_to_subscriber(entry));
        }
        if self.is_monitored && self.session.monitoring.is_some() && entry.uses_keyspace() {
            return Err(CommandError::Message(
                "ERR Replica can't interact with the keyspace",
            ));
        }
        match self.busy {
            Some(kind) if !entry.command.flags.contains(Flags::ALLOW_BUSY) => Err(kind.refusal()),
            _ => Ok(()),
        }
    }

    /// A load may end between a survey and its report, so during one a report holds all shards.
    #[inline]
    fn survey_of(&self, entry: &Entry) -> Option<fn(Args) -> Detail> {
        let loading = Conditions::LOADING | Conditions::ASYNC_LOADING;
        (entry.command.survey).filter(|_| !self.conditions.intersects(loading))
    }

    /// Asks the shards for their readings, if the command is a report that is to run now.
    #[inline]
    fn begin_survey(&mut self, entry: &Entry, bytes: &[u8], words: &[Span]) -> bool {
        let (Some(detail), None) = (self.survey_of(entry), &self.session.transaction) else {
            return false;
        };
        let detail = detail(Args::new(bytes, &words[entry.command.words..]));
        let args = internal::survey_args(self.session.survey.begin(), detail);
        (self.batch).add_internal(self.op(&internal::SURVEY, Scope::Alone), &args);
        true
    }

    /// Answers a command that is not run at all. That also spoils a transaction.
    #[cold]
    fn refuse(&mut self, entry: Option<&Entry>, error: &CommandError) -> Option<Stop> {
        let text = error.text(entry.map_or("", |entry| entry.command.name));
        if entry.is_some_and(|entry| matches!(entry.command.handler, Action::Exec)) {
            let text = if is_redirect(&text) {
                text
            } else {
                abort_text(&text)
            };
            self.meter.reject(entry, &text);
            self.abort_transaction(&text);
        } else {
            if let Some(transaction) = &mut self.session.transaction {
                transaction.is_doomed = true;
            }
            self.meter.reject(entry, &text);
            self.answer_error(&text);
        }
        None
    }

    #[inline]
    fn command(&mut self, entry: &'static Entry, bytes: &[u8], spans: &[Span]) -> Option<Stop> {
        let action = entry.command.handler;
        if let Some(transaction) = &mut self.session.transaction
            && !matches!(action, Action::Control(_) | Action::Exec)
        {
            if !transaction.is_doomed {
                transaction.push(entry, bytes, spans);
            }
            let start = self.batch.local.bytes.len();
            self.batch.local.bytes.extend_from_slice(b"+QUEUED\r\n");
            self.end_local_reply(start);
            return None;
        }
        self.count_commands(1);
        self.has_written |=
            self.is_out_of_memory && (entry.may_write() || matches!(action, Action::Exec));
        let is_muted = self.session.is_muted();
        match action {
            Action::Data(_)
                if entry.has(Rules::SPANS_CLUSTER)
                    && self.config.keyspace.cluster_enabled
                    && self.cores.cluster.needs_peers(entry) =>
            {
                let op = Op {
                    spans_cluster: true,
                    ..self.op(entry, Scope::Session)
                };
                let op = self.batch.add_input(op, bytes, spans);
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.was_muted = is_muted;
                Some(Stop::SessionTravels)
            }
            // A monitor's lines have their places among pushes, which cannot wait for rounds.
            Action::Data(_) if entry.has(Rules::INQUIRES) && !self.is_monitored => {
                let user = self.session.login.restricted_user();
                let op = Op {
                    is_inquiry: true,
                    user: user.map_or(0, |user| self.batch.input.add_user(user)),
                    ..self.op(entry, Scope::Alone)
                };
                let op = self.batch.add_input(op, bytes, spans);
                self.batch.steps.push(Step::Command { op, is_muted });
                self.inquiries += 1;
                (self.inquiries == MAX_SLICE_INQUIRIES).then_some(Stop::Yields)
            }
            Action::Data(_)
                if (self.session.login.restricted_user())
                    .is_some_and(|user| user.limits_matches(entry, Args::new(bytes, spans))) =>
            {
                let op = (self.batch).add_input(self.op(entry, Scope::Session), bytes, spans);
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.was_muted = is_muted;
                Some(Stop::SessionTravels)
            }
            Action::Data(_) | Action::CheckWatch => {
                let op = self
                    .batch
                    .add_input(self.op(entry, Scope::Alone), bytes, spans);
                self.batch.steps.push(Step::Command { op, is_muted });
                (entry.command.may_block(Args::new(bytes, spans)))
                    .then_some(Stop::MayBlock { op, is_muted })
            }
            Action::Script(_) => {
                let op = self.add_op(entry, Scope::Alone, bytes, spans);
                self.batch.steps.push(Step::Command { op, is_muted });
                None
            }
            Action::Sequenced(_)
                if self.busy.is_some() && entry.has(Rules::ESCAPES_SLOW_SCRIPT) =>
            {
                let (handlers, args) = (self.cores.handlers.get(), Args::new(bytes, spans));
                self.run_local(entry, bytes, args, |call, _| {
                    handlers.escape_slow_script(call, args)
                });
                self.session.is_closing.then_some(Stop::Yields)
            }
            Action::Sequenced(_) => {
                let op = Op {
                    is_surveyed: self.survey_of(entry).is_some(),
                    ..self.op(entry, Scope::Session)
                };
                let op = self.batch.add_input(op, bytes, spans);
                // What confirms a subscription is a push, which CLIENT REPLY does not silence.
                let is_muted = is_muted && !entry.command.flags.contains(Flags::PUBSUB);
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.was_muted = is_muted;
                self.listens |= entry.has(Rules::LISTENS);
                Some(Stop::SessionTravels)
            }
            Action::Local(handler) | Action::Control(handler) => {
                let reception = self.listens.then(|| self.session.reception());
                let (handlers, args) = (self.cores.handlers.get(), Args::new(bytes, spans));
                self.run_local(entry, bytes, args, |call, reply| {
                    handlers.run_local(handler, call, args, reply)
                });
                // A listener's pushes take one form throughout a slice.
                let has_changed = reception.is_some_and(|old| old != self.session.reception());
                (self.session.is_closing || has_changed).then_some(Stop::Yields)
            }
            Action::Exec if self.changes_topology() => {
                let op = self.batch.add_input(
                    self.op(self.cores.handlers.get().exec_of_changes(), Scope::Session),
                    bytes,
                    &[],
                );
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.was_muted = is_muted;
                Some(Stop::SessionTravels)
            }
            Action::Exec => self.exec(entry, bytes),
        }
    }

    #[inline]
    pub(super) fn count_commands(&mut self, count: usize) {
        self.tally.add(Counter::Commands, count);
        self.session.total_commands += count as u64;
    }

    #[inline]
    fn op(&self, entry: &'static Entry, scope: Scope) -> Op {
        Op {
            claim: self.claim,
            ..Op::new(entry, self.session, scope)
        }
    }

    /// Adds a request to the input, with its script if it calls one that is known.
    #[inline]
    fn add_op(&mut self, entry: &'static Entry, scope: Scope, bytes: &[u8], spans: &[Span]) -> Op {
        let mut op = self.op(entry, scope);
        // A transaction that takes the session along may flush the scripts before the call.
        if let Action::Script(form) = entry.command.handler
            && !scope.has_session()
            && let Some(script) =
                self.scripts
                    .find(self.cores.scripts, form.naming, spans[0].of(bytes))
        {
            op.script = self.batch.input.add_script(script);
        }
        if let (Action::Script(_), Some(user)) =
            (entry.command.handler, self.session.login.restricted_user())
            && !scope.has_session()
        {
            op.user = self.batch.input.add_user(user);
        }
        self.batch.add_input(op, bytes, spans)
    }

    fn run_local(
        &mut self,
        entry: &'static Entry,
        bytes: &[u8],
        args: Args,
        handler: impl FnOnce(SessionCall, &mut Reply) -> CommandResult,
    ) {
        // In a run of local commands, the end of one serves as the start of the next.
        let previous = self
            .last_local
            .filter(|(_, steps)| *steps == self.batch.steps.len());
        let began = previous.map_or_else(clock::now, |(ended, _)| ended);
        let reply = &mut self.batch.local;
        let start = reply.bytes.len();
        reply.protocol = self.session.protocol;
        let (config, micros) = (self.config, self.micros);
        let call = SessionCall {
            config,
            session: self.session,
            entry,
            micros,
        };
        if let Err(error) = handler(call, reply) {
            error.write(entry.command.name, reply, start);
            self.meter.fail(entry, &reply.bytes[start..]);
        }
        self.batch.add_internal_commands(self.session);
        self.end_local_reply(start);
        let ended = clock::now();
        let ticks = ended.saturating_sub(began);
        self.report_local(entry, bytes, args, ticks);
        if self.cores.diagnosis.measures_usage() {
            self.meter.used(Usage {
                entry,
                args,
                ticks,
                output_bytes: self.batch.local.bytes.len().saturating_sub(start),
            });
        }
        self.last_local = Some((ended, self.batch.steps.len()));
    }

    #[inline]
    fn report_local(&mut self, entry: &'static Entry, bytes: &[u8], args: Args, ticks: Ticks) {
        let request = || Request::from_bytes(entry, bytes, args);
        (self.meter).record(entry, ticks, || (self.session.client.id, request()));
        if self.is_monitored && entry.is_monitored() {
            let op = self.op(&internal::SHOW, Scope::Alone);
            self.batch.add_internal(op, &request().words().collect());
        }
    }

    fn exec(&mut self, entry: &'static Entry, bytes: &[u8]) -> Option<Stop> {
        let transaction = match self.session.transaction.take() {
            Some(transaction) if !transaction.is_doomed => transaction,
            doomed => {
                let error: &[u8] = match doomed {
                    Some(_) => {
                        self.session.end_transaction();
                        self.batch.add_internal_commands(self.session);
                        b"EXECABORT Transaction discarded because of previous errors."
                    }
                    None => b"ERR EXEC without MULTI",
                };
                self.answer_error(error);
                self.meter.fail(entry, error);
                self.report_local(entry, bytes, Args::new(&[], &[]), 0);
                return None;
            }
        };
        let is_data =
            |entry: &Entry| matches!(entry.command.handler, Action::Data(_) | Action::Script(_));
        let needs_session = !transaction
            .commands
            .iter()
            .all(|queued| is_data(queued.entry))
            || self.denies_any(&transaction);
        let scope = if needs_session {
            Scope::SessionTransaction
        } else {
            Scope::Transaction
        };
        self.listens |=
            (transaction.commands.iter()).any(|queued| queued.entry.has(Rules::LISTENS));
        let first = self.batch.queued.len();
        let claim = self.claim;
        for (database, key) in std::mem::take(&mut self.session.watched) {
            let span = Span::new(0, key.len() as u32);
            self.locate_queued(&internal::CHECK_WATCH, Args::new(&key, &[span]));
            let check = Op {
                database,
                ..self.op(&internal::CHECK_WATCH, Scope::Transaction)
            };
            let check = self.batch.add_input(check, &key, &[span]);
            self.batch.queued.push(check);
        }
        self.claim = claim;
        let exec = self.batch.add_input(self.op(entry, scope), bytes, &[]);
        self.batch.queued.push(exec);
        self.count_commands(transaction.commands.len());
        for queued in transaction.commands {
            let (bytes, spans) = (
                &transaction.bytes[queued.bytes],
                &transaction.spans[queued.spans],
            );
            self.locate_queued(queued.entry, Args::new(bytes, spans));
            // A script that declares no key is held to the slot of its transaction.
            if matches!(queued.entry.command.handler, Action::Script(_)) {
                self.claim = claim;
            }
            let op = self.add_op(queued.entry, scope, bytes, spans);
            self.batch.queued.push(op);
        }
        let (ops, is_muted) = (first..self.batch.queued.len(), self.session.is_muted());
        self.batch.steps.push(Step::Transaction { ops, is_muted });
        needs_session.then_some(Stop::SessionTravels)
    }

    fn abort_transaction(&mut self, error: &[u8]) {
        self.session.end_transaction();
        self.batch.add_internal_commands(self.session);
        self.answer_error(error);
    }

    fn answer_error(&mut self, error: &[u8]) {
        let start = self.batch.local.bytes.len();
        self.batch.local.error(error);
        self.end_local_reply(start);
    }

    fn end_local_reply(&mut self, start: usize) {
        if !self.session.is_muted() {
            self.batch
                .steps
                .push(Step::Reply(start..self.batch.local.bytes.len()));
        }
    }
}

#[cold]
fn refusal_to_subscriber(entry: &Entry) -> CommandError {
    let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
    format!(
        "ERR Can't execute '{}': only {allowed} are allowed in this context",
        entry.command.name
    )
    .into()
}
