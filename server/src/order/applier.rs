//! Turns a primary's stream into batches, on the thread of the link.
//!
//! A batch is a stretch of whole commands and transactions, and its input is the primary's exact
//! bytes. One core publishes them all, so several are under way at once, in order, on all shards.
//! None passes the dispatcher, whose checks are for clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use tessera_protocol::{Limits, Parsed, RequestParser, Span};
use tessera_shard::{Args, CommandError, Flags};

use super::News;
use super::batch::{Batch, Step};
use super::part::{Op, Scope};
use crate::acl::Login;
use crate::clients::Client;
use crate::commands::{Action, Entry};
use crate::gate::Conditions;
use crate::load::{is_recorded_failure, resolve};
use crate::server::Server;
use crate::session::Session;

/// Large enough that each shard's part is worth waking its core for.
const FULL_STEPS: usize = 1024;
const FULL_BYTES: usize = 128 * 1024;
/// The replica's own clients wait behind these.
const MAX_UNDER_WAY: usize = 4;
const LIMITS: Limits = Limits {
    max_bulk_len: u32::MAX as usize,
    authenticated: true,
};
const MAX_ECHO: usize = 100;

/// What makes a batch one of the stream's.
pub(super) struct Stretch {
    pub(super) link: u64,
    pub(super) routed_at: u64,
    pub(super) commands: usize,
    /// The one that is selected at its end.
    pub(super) database: u16,
    pub(super) home: Sender<Box<Batch>>,
}

/// Such a batch, on its way to a core.
pub(crate) struct Delivery(pub(super) Box<Batch>);

/// The first command that has failed. No shard begins a later one once it knows.
struct Failure {
    place: AtomicU64,
    cause: Mutex<Option<String>>,
}

/// A batch's view of that.
pub(super) struct Guard {
    failure: Arc<Failure>,
    /// The place of its first step.
    first: u64,
}

impl Guard {
    #[inline]
    pub(super) fn forbids(&self, op: &Op) -> bool {
        self.failure.place.load(Relaxed) <= self.first + u64::from(op.unit)
    }

    /// Whether the batch, or one before it, has not been applied whole.
    pub(super) fn has_failed(&self, steps: usize) -> bool {
        self.failure.place.load(Relaxed) < self.first + steps as u64
    }

    /// A primary sends only what has worked, so an error means that the data differs.
    #[cold]
    pub(super) fn report(&self, server: &Server, op: &Op, args: Args, error: &[u8]) {
        // A replica that evicts by itself is meant to differ.
        let evicts = server.config().memory_limit(Conditions::REPLICA) > 0;
        if evicts || is_recorded_failure(op.entry.command.name, error) {
            return;
        }
        let (place, mut cause) = (self.first + u64::from(op.unit), self.failure.cause.lock());
        if self.failure.place.fetch_min(place, Relaxed) > place {
            let name = op.entry.command.name.as_bytes();
            let command = quoted([name].into_iter().chain(args));
            let error = quoted([error.trim_ascii_end()]);
            *cause = Some(format!("the command {command} failed with {error}"));
            server.gate.set(Conditions::DIVERGED, true);
        }
    }
}

/// The start of a command, on one line.
fn quoted<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> String {
    let start = |word: &[u8]| word[..word.len().min(MAX_ECHO)].escape_ascii().to_string();
    let words: Vec<_> = words.into_iter().take(2).map(start).collect();
    format!("\"{}\"", words.join(" "))
}

pub(crate) struct Applier<'s> {
    server: &'s Server,
    link: u64,
    session: Session,
    parser: RequestParser,
    spans: Vec<Span>,
    batch: Box<Batch>,
    /// Where the open transaction starts: in the queued ops and in the input, and its database.
    transaction: Option<(usize, usize, u16)>,
    needs_session: bool,
    commands: usize,
    /// The primary has asked for an acknowledgement.
    is_asked: bool,
    failure: Arc<Failure>,
    steps_sent: u64,
    under_way: usize,
    home: (Sender<Box<Batch>>, Receiver<Box<Batch>>),
    #[expect(clippy::vec_box, reason = "a batch moves by its box")]
    spare: Vec<Box<Batch>>,
}

impl<'s> Applier<'s> {
    pub(crate) fn new(server: &'s Server, link: u64, client: Arc<Client>, database: u16) -> Self {
        let mut session = Session::new(client, Login::EXEMPT);
        session.database = database;
        Self {
            server,
            link,
            session,
            parser: RequestParser::default(),
            spans: Vec::new(),
            batch: Batch::new(server.shards()),
            transaction: None,
            needs_session: false,
            commands: 0,
            is_asked: false,
            failure: Arc::new(Failure {
                place: AtomicU64::new(u64::MAX),
                cause: Mutex::default(),
            }),
            steps_sent: 0,
            under_way: 0,
            home: crossbeam_channel::unbounded(),
            spare: Vec::new(),
        }
    }

    /// Takes at most one batch from the front of `input`, and tells how many bytes that was. After
    /// an error, which names the command, nothing more may be applied.
    pub(crate) fn apply(&mut self, input: &[u8]) -> Result<usize, String> {
        if self.failure.place.load(Relaxed) != u64::MAX {
            return Err(self.failure.cause.lock().clone().unwrap_or_default());
        }
        let (mut used, mut spans) = (0, std::mem::take(&mut self.spans));
        (self.batch.input.bytes).reserve(input.len().min(FULL_BYTES + FULL_BYTES / 8));
        while self.transaction.is_some() || !self.is_batch_full() {
            let rest = &input[used..];
            match self.parser.parse(rest, LIMITS, &mut spans) {
                Ok(Parsed::Incomplete) => break,
                Ok(Parsed::Array { len }) => {
                    self.request(&rest[..len], &spans)?;
                    used += len;
                }
                Ok(Parsed::Inline { len, .. }) if spans.is_empty() => {
                    self.batch.input.bytes.extend_from_slice(&rest[..len]);
                    used += len;
                }
                _ => return Err(format!("the stream is malformed at {}", quoted([rest]))),
            }
        }
        self.spans = spans;
        if self.transaction.is_none() {
            self.send();
        }
        Ok(used)
    }

    fn is_batch_full(&self) -> bool {
        self.batch.steps.len() >= FULL_STEPS || self.batch.input.bytes.len() >= FULL_BYTES
    }

    #[inline]
    fn request(&mut self, bytes: &[u8], spans: &[Span]) -> Result<(), String> {
        let words = Args::new(bytes, spans);
        let name = words.get(0).unwrap_or_default();
        let repeats = |entry: &&Entry| {
            entry.command.words == 1 && name.eq_ignore_ascii_case(entry.command.name.as_bytes())
        };
        let found = (self.session.last_command.filter(repeats))
            .or_else(|| resolve(words).ok())
            .filter(|entry| entry.command.accepts(spans.len()));
        let unsupported = || format!("the command {} is not supported", quoted(words));
        let entry = found.ok_or_else(unsupported)?;
        let spans = &spans[entry.command.words..];
        (self.session.last_command, self.commands) = (Some(entry), self.commands + 1);
        let scope = match (entry.command.handler, self.transaction) {
            // Nothing blocks in a transaction.
            (Action::Data(_), None) if !entry.command.flags.contains(Flags::BLOCKING) => {
                Scope::Alone
            }
            (Action::Data(_) | Action::Script(_), _) => Scope::Transaction,
            (Action::Sequenced(_), _) if changes_scripts(entry) => {
                self.needs_session = true;
                Scope::SessionTransaction
            }
            _ => {
                let outcome = self.control(entry, bytes, Args::new(bytes, spans));
                return outcome.map_err(|error| match error {
                    CommandError::Syntax => unsupported(),
                    error => {
                        let error = quoted([&*error.text("")]);
                        format!("the command {} failed with {error}", quoted(words))
                    }
                });
            }
        };
        let op = (self.batch).add_input(Op::new(entry, &self.session, scope), bytes, spans);
        match self.transaction {
            Some(_) => self.batch.queued.push(op),
            None => self.batch.steps.push(Step::Command { op, is_muted: true }),
        }
        Ok(())
    }

    /// A command that needs no shard.
    fn control(
        &mut self,
        entry: &'static Entry,
        bytes: &[u8],
        mut args: Args,
    ) -> Result<(), CommandError> {
        let (start, batch) = (self.batch.input.bytes.len(), &mut *self.batch);
        let op = Op::new(entry, &self.session, Scope::Transaction);
        match (entry.command.name, self.transaction) {
            ("ping", _) => {}
            ("replconf", _) => self.is_asked |= args.keyword("GETACK"),
            ("select", _) => {
                self.session.database = self.server.config().keyspace.database(args.integer()?)?
            }
            ("multi", None) => {
                self.transaction = Some((batch.queued.len(), start, self.session.database));
                // It keeps the place of EXEC, which comes first.
                batch.queued.push(op);
            }
            ("exec", Some((first, ..))) => {
                batch.queued[first] = batch.add_input(op, bytes, &[]);
                let (ops, is_muted) = (first..batch.queued.len(), true);
                batch.steps.push(Step::Transaction { ops, is_muted });
                self.transaction = None;
                return Ok(());
            }
            _ => return Err(CommandError::Syntax),
        }
        batch.input.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn send(&mut self) {
        if self.batch.input.bytes.is_empty() {
            return;
        }
        let (server, client) = (self.server, &self.session.client);
        let next = (self.spare.pop()).unwrap_or_else(|| Batch::new(server.shards()));
        let mut batch = std::mem::replace(&mut self.batch, next);
        if std::mem::take(&mut self.needs_session) {
            batch.carry(Box::new(Session::new(client.clone(), Login::EXEMPT)));
        }
        batch.end_slice(None);
        batch.input.guard = Some(Guard {
            failure: self.failure.clone(),
            first: self.steps_sent,
        });
        // A slow script does not get it withdrawn.
        batch.input.claim.begin();
        batch.swap_input();
        batch.stretch = Some(Stretch {
            link: self.link,
            routed_at: (server.sequencer).route(&mut batch, server.clients.core_of(client.id)),
            commands: self.commands,
            database: self.session.database,
            home: self.home.0.clone(),
        });
        self.steps_sent += batch.steps.len() as u64;
        self.session.total_commands += std::mem::take(&mut self.commands) as u64;
        self.session.describe(&mut client.activity.lock());
        self.under_way += 1;
        server.tell(client.id, News::Apply(Delivery(batch)));
    }

    pub(crate) fn take_request(&mut self) -> bool {
        // What precedes an open transaction has not been sent.
        self.transaction.is_none() && std::mem::take(&mut self.is_asked)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.under_way == 0
    }

    pub(crate) fn is_full(&mut self) -> bool {
        while let Ok(batch) = self.home.1.try_recv() {
            self.take_back(batch);
        }
        self.under_way >= MAX_UNDER_WAY
    }

    pub(crate) fn await_batch(&mut self, patience: Duration) {
        if let Ok(batch) = self.home.1.recv_timeout(patience) {
            self.take_back(batch);
        }
    }

    fn take_back(&mut self, mut batch: Box<Batch>) {
        batch.clear();
        self.spare.push(batch);
        self.under_way -= 1;
    }

    /// Applies what is whole, waits for it, and tells of any failure.
    pub(crate) fn finish(mut self) -> Option<String> {
        if let Some((first, len, database)) = self.transaction.take() {
            self.batch.queued.truncate(first);
            self.batch.input.bytes.truncate(len);
            self.session.database = database;
        }
        self.send();
        while !self.is_idle() {
            self.await_batch(Duration::from_secs(1));
        }
        self.failure.cause.lock().take()
    }
}

fn changes_scripts(entry: &Entry) -> bool {
    let name = entry.command.name;
    name.starts_with("function|") || name.starts_with("script|")
}
