//! Turns a connection's input into steps of the batch: the checks that Redis makes before it runs a
//! command, the commands that need no shard, and the queueing and expansion of transactions.

use tessera_protocol::{Limits, Parsed, Protocol, RequestParser, Span};
use tessera_shard::{Args, CommandError, CommandResult, Flags, OwnedArgs};

use super::batch::{Batch, Step};
use super::part::{Op, Scope};
use crate::cluster::redirect::{Claim, is_redirect};
use crate::commands::EXEC_CHANGES;
use crate::commands::{
    Action, Call, Entry, LocalHandler, internal, names, registry, shutdown_at_once,
};
use crate::config::Config;
use crate::diagnosis::clock::{self, Ticks};
use crate::diagnosis::{Meter, Request};
use crate::gate::Conditions;
use crate::script::{Kind, Known};
use crate::server::Server;
use crate::session::Session;
use crate::stats::{Counter, Tally};

/// One connection's share of a batch ends at these sizes, so that others get their turn.
const MAX_SLICE_REQUESTS: usize = 1024;
const MAX_SLICE_BYTES: usize = 256 * 1024;

/// Why a connection's slice ends.
pub(super) enum Stop {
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
    SessionTravels {
        unsubscribes: bool,
    },
    /// The last command, RESET, ends subscriptions.
    Unsubscribes,
    /// The next request is longer than `client-query-buffer-limit`.
    Overflow,
    /// The peer is not a Redis client.
    Abort,
}

pub(super) struct Dispatcher<'a> {
    pub(super) server: &'a Server,
    pub(super) config: &'a Config,
    pub(super) batch: &'a mut Batch,
    pub(super) session: &'a mut Session,
    pub(super) tally: &'a mut Tally,
    pub(super) micros: i64,
    /// As the slice began.
    pub(super) is_out_of_memory: bool,
    /// The slice has a write, which may have made room. It is kept only while memory is out.
    pub(super) has_written: bool,
    pub(super) conditions: Conditions,
    /// What has run past `busy-reply-threshold`, if anything.
    pub(super) busy: Option<Kind>,
    pub(super) scripts: &'a mut Known,
    pub(super) meter: Meter<'a>,
    pub(super) is_monitored: bool,
    /// When the last local command ended, and how many steps the batch had then.
    pub(super) last_local: Option<(Ticks, usize)>,
    /// The current command's slot, in cluster mode.
    pub(super) claim: Claim,
}

impl Dispatcher<'_> {
    /// Dispatches requests from the front of `input`, and tells how many bytes they took.
    pub(super) fn run(
        &mut self,
        parser: &mut RequestParser,
        spans: &mut Vec<Span>,
        input: &[u8],
    ) -> (usize, Stop) {
        let (mut used, mut is_ordinary) = (0, self.is_ordinary());
        for _ in 0..MAX_SLICE_REQUESTS {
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
                Ok(Parsed::Array { len }) if is_ordinary && self.shortcut(&rest[..len], spans) => {
                    used += len;
                    if used >= MAX_SLICE_BYTES {
                        break;
                    }
                    continue;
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
            if used >= MAX_SLICE_BYTES {
                break;
            }
            is_ordinary = self.is_ordinary();
        }
        (used, Stop::Yields)
    }

    /// Whether nothing about the server or the session bears on an ordinary command.
    #[inline]
    fn is_ordinary(&self) -> bool {
        let session = &*self.session;
        self.conditions.is_empty()
            && !(self.is_out_of_memory || self.is_monitored || self.busy.is_some())
            && !names::are_changed()
            && session.login.is_free()
            && session.transaction.is_none()
            && session.tracking.is_none()
            && !(session.is_muted() || session.is_asking || session.is_subscribed())
    }

    /// Does what `request` would for an ordinary command that is admitted, and tells whether it is one.
    #[inline(always)]
    fn shortcut(&mut self, bytes: &[u8], words: &[Span]) -> bool {
        let [name, spans @ ..] = words else {
            return false;
        };
        let name = name.of(bytes);
        let repeats = |entry: &&Entry| is_spelling(name, entry.command.name);
        let found = (self.session.last_command.filter(repeats)).or_else(|| registry().get(name));
        let Some(entry) = found.filter(|it| it.is_ordinary && it.command.accepts(words.len()))
        else {
            return false;
        };
        if self.config.keyspace.cluster_enabled
            && self.locate(entry, Args::new(bytes, spans)).is_err()
        {
            return false;
        }
        debug_assert!(
            self.config.keyspace.cluster_enabled || self.admit(entry, bytes, words).is_ok()
        );
        self.session.last_command = Some(entry);
        self.count_commands(1);
        let op = (self.batch).add_input(self.op(entry, Scope::Alone), bytes, spans);
        let is_muted = false;
        self.batch.steps.push(Step::Command { op, is_muted });
        true
    }

    #[inline(never)]
    fn request(&mut self, bytes: &[u8], words: &[Span]) -> Option<Stop> {
        let name = words.first()?.of(bytes);
        let repeats = |entry: &&Entry| {
            entry.subcommands.is_empty()
                && entry.command.words == 1
                && !names::are_changed()
                && is_spelling(name, entry.command.name)
        };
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
        let stop = match found {
            Ok(entry) => match self.admit(entry, bytes, words) {
                Ok(())
                    if !self.conditions.is_empty()
                        && self.is_held(entry, Args::new(bytes, &words[entry.command.words..])) =>
                {
                    return Some(Stop::Held);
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
                (self.session.last_command).is_some_and(|entry| entry.command.name == "asking");
        }
        if self.session.tracking.is_some() && !matches!(stop, Some(Stop::SessionTravels { .. })) {
            self.session.end_opting();
        }
        stop
    }

    #[inline]
    fn admit(&mut self, entry: &Entry, bytes: &[u8], words: &[Span]) -> CommandResult {
        let (flags, transaction) = (entry.command.flags, self.session.transaction.as_ref());
        if !entry.command.accepts(words.len()) {
            return Err(CommandError::WrongArity);
        }
        if !self.session.login.is_free() | flags.contains(Flags::ADMIN) {
            self.authorize(entry, Args::new(bytes, &words[entry.command.words..]))?;
        }
        if transaction.is_some() && flags.contains(Flags::NO_MULTI) {
            return Err(CommandError::Message(
                "ERR Command not allowed inside a transaction",
            ));
        }
        if self.config.keyspace.cluster_enabled {
            self.locate(entry, Args::new(bytes, &words[entry.command.words..]))?;
        }
        if self.is_out_of_memory
            && !self.has_written
            && self.needs_memory(entry, Args::new(bytes, &words[entry.command.words..]))
        {
            return Err(CommandError::OutOfMemory);
        }
        if !self.conditions.is_empty() {
            let gate = &self.server.gate;
            // A health check must notice that writes are refused.
            if entry.command.name == "ping" {
                gate.check_disk(self.conditions)?;
            }
            gate.admit(self.conditions, self.joint_flags(entry))?;
        }
        if self.session.is_subscribed()
            && self.session.protocol == Protocol::Resp2
            && !entry.is_for_subscribers()
        {
            return Err(refusal_to_subscriber(entry));
        }
        if self.is_monitored && self.session.monitoring.is_some() && entry.uses_keyspace() {
            return Err(CommandError::Message(
                "ERR Replica can't interact with the keyspace",
            ));
        }
        match self.busy {
            Some(kind) if !flags.contains(Flags::ALLOW_BUSY) => Err(kind.refusal()),
            _ => Ok(()),
        }
    }

    /// A command's flags, and for EXEC also those of the transaction's commands. It may run on stale
    /// data only if they all may.
    fn joint_flags(&self, entry: &Entry) -> Flags {
        match (entry.command.handler, &self.session.transaction) {
            (Action::Exec, Some(transaction)) => {
                let mut flags = entry.command.flags | transaction.flags;
                for leave in [Flags::STALE, Flags::LOADING] {
                    let has_it = |(entry, _): (&Entry, _)| entry.command.flags.contains(leave);
                    flags.set(leave, transaction.requests().all(has_it));
                }
                flags
            }
            _ => entry.command.flags,
        }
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
            // SHUTDOWN cannot wait for the shards that a slow script holds.
            Action::Sequenced(_) if self.busy.is_some() && entry.command.name == "shutdown" => {
                self.run_local(entry, shutdown_at_once, bytes, Args::new(bytes, spans));
                self.session.is_closing.then_some(Stop::Yields)
            }
            Action::Sequenced(_) => {
                let op = self
                    .batch
                    .add_input(self.op(entry, Scope::Session), bytes, spans);
                // What confirms a subscription is a push, which CLIENT REPLY does not silence.
                let is_muted = is_muted && !entry.command.flags.contains(Flags::PUBSUB);
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.was_muted = is_muted;
                Some(Stop::SessionTravels {
                    unsubscribes: entry.unsubscribes(),
                })
            }
            Action::Local(handler) | Action::Control(handler) => {
                let was_subscribed = self.session.is_subscribed();
                self.run_local(entry, handler, bytes, Args::new(bytes, spans));
                if was_subscribed && !self.session.is_subscribed() {
                    return Some(Stop::Unsubscribes);
                }
                self.session.is_closing.then_some(Stop::Yields)
            }
            Action::Exec if self.changes_topology() => {
                let op = self
                    .batch
                    .add_input(self.op(&EXEC_CHANGES, Scope::Session), bytes, &[]);
                self.batch.steps.push(Step::Command { op, is_muted });
                self.session.was_muted = is_muted;
                Some(Stop::SessionTravels {
                    unsubscribes: false,
                })
            }
            Action::Exec => self.exec(entry, bytes),
        }
    }

    #[inline]
    fn count_commands(&mut self, count: usize) {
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
                    .find(&self.server.scripts.cache, form.naming, spans[0].of(bytes))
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
        handler: LocalHandler,
        bytes: &[u8],
        args: Args,
    ) {
        // In a run of local commands, the end of one serves as the start of the next.
        let previous = self
            .last_local
            .filter(|(_, steps)| *steps == self.batch.steps.len());
        let began = previous.map_or_else(clock::now, |(ended, _)| ended);
        let reply = &mut self.batch.local;
        let start = reply.bytes.len();
        reply.protocol = self.session.protocol;
        let Self {
            server,
            config,
            micros,
            ..
        } = *self;
        let mut call = Call {
            server,
            config,
            session: self.session,
            entry,
            micros,
        };
        if let Err(error) = handler(&mut call, args, reply) {
            error.write(entry.command.name, reply, start);
            self.meter.fail(entry, &reply.bytes[start..]);
        }
        self.batch.add_errands(self.session);
        self.end_local_reply(start);
        let ended = clock::now();
        self.report_local(entry, bytes, args, ended.saturating_sub(began));
        self.last_local = Some((ended, self.batch.steps.len()));
    }

    #[inline]
    fn report_local(&mut self, entry: &'static Entry, bytes: &[u8], args: Args, ticks: Ticks) {
        let request = || Request::from_bytes(entry, bytes, args);
        (self.meter).record(entry, ticks, || (self.session.client.id, request()));
        if self.is_monitored && entry.is_monitored() {
            let op = self.op(&internal::SHOW, Scope::Alone);
            self.batch.add_errand(op, &request().words().collect());
        }
    }

    fn exec(&mut self, entry: &'static Entry, bytes: &[u8]) -> Option<Stop> {
        let transaction = match self.session.transaction.take() {
            Some(transaction) if !transaction.is_doomed => transaction,
            doomed => {
                let error: &[u8] = match doomed {
                    Some(_) => {
                        self.session.end_transaction();
                        self.batch.add_errands(self.session);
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
        let mut entries = transaction.commands.iter().map(|queued| queued.entry);
        let unsubscribes = (entries.rfind(|entry| entry.command.flags.contains(Flags::PUBSUB)))
            .is_some_and(Entry::unsubscribes);
        let first = self.batch.queued.len();
        let claim = self.claim;
        for (database, key) in std::mem::take(&mut self.session.watched) {
            let span = Span {
                start: 0,
                len: key.len() as u32,
            };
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
            let op = self.add_op(queued.entry, scope, bytes, spans);
            self.batch.queued.push(op);
        }
        let (ops, is_muted) = (first..self.batch.queued.len(), self.session.is_muted());
        self.batch.steps.push(Step::Transaction { ops, is_muted });
        needs_session.then_some(Stop::SessionTravels { unsubscribes })
    }

    fn abort_transaction(&mut self, error: &[u8]) {
        self.session.end_transaction();
        self.batch.add_errands(self.session);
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

/// For a word this short, a plain loop beats the library's call.
#[inline(always)]
fn is_spelling(word: &[u8], lower_case: &str) -> bool {
    word.len() == lower_case.len()
        && (word.iter().zip(lower_case.bytes())).all(|(byte, it)| byte.to_ascii_lowercase() == it)
}

/// What EXEC answers when it is refused with this error.
pub(super) fn abort_text(error: &[u8]) -> Vec<u8> {
    let cause = error.strip_prefix(b"ERR ").unwrap_or(error);
    [b"EXECABORT Transaction discarded because of: ", cause].concat()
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

impl Batch {
    /// Adds the errands that a session has gathered.
    #[inline]
    pub(super) fn add_errands(&mut self, session: &mut Session) {
        for errand in std::mem::take(&mut session.errands) {
            let op = Op {
                database: errand.database,
                ..Op::new(errand.entry, session, Scope::Alone)
            };
            self.add_errand(op, &errand.args);
        }
    }

    pub(super) fn add_errand(&mut self, op: Op, args: &OwnedArgs) {
        let (bytes, spans) = args.parts();
        let op = self.add_input(op, bytes, spans);
        self.steps.push(Step::Command { op, is_muted: true });
    }
}
