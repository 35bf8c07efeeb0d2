//! Turns a primary's stream into batches, on the thread of the link.
//!
//! A batch is a stretch of whole commands and transactions, and its input is the primary's exact
//! bytes. One core publishes them all, so several are under way at once, in order, on all shards.
//! None passes the dispatcher, whose checks are for clients.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tessera_protocol::{Limits, Parsed, RequestParser, Span};
use tessera_shard::{Args, Flags};

use super::Replication;
use crate::acl::Login;
use crate::client::{Client, Session};
use crate::command::Entry;
use crate::command::replay::{Refusal, Statement, interpret};
use crate::config::Config;
use crate::order::{Batch, Divergence, Guard, Op, Order, ReplicatedBatch, Scope, Step, quoted};

/// Large enough that each shard's part is worth waking its core for.
const FULL_STEPS: usize = 1024;
const FULL_BYTES: usize = 128 * 1024;
/// The replica's own clients wait behind these.
const MAX_UNDER_WAY: usize = 4;
pub(super) const LIMITS: Limits = Limits {
    max_bulk_len: u32::MAX as usize,
    authenticated: true,
};

pub(crate) struct Applier {
    order: &'static Order,
    /// For the number of databases, which never changes.
    config: Arc<Config>,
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
    failure: Arc<Divergence>,
    steps_sent: u64,
    under_way: usize,
    home: (Sender<Box<Batch>>, Receiver<Box<Batch>>),
    #[expect(clippy::vec_box, reason = "a batch moves by its box")]
    spare: Vec<Box<Batch>>,
}

impl Applier {
    pub(crate) fn new(
        replication: &'static Replication,
        link: u64,
        client: Arc<Client>,
        database: u16,
    ) -> Self {
        let mut session = Session::new(client, Login::EXEMPT);
        session.database = database;
        Self {
            order: replication.order,
            config: replication.config.get(),
            link,
            session,
            parser: RequestParser::default(),
            spans: Vec::new(),
            batch: Batch::new(replication.order.shards()),
            transaction: None,
            needs_session: false,
            commands: 0,
            is_asked: false,
            failure: Arc::default(),
            steps_sent: 0,
            under_way: 0,
            home: crossbeam_channel::unbounded(),
            spare: Vec::new(),
        }
    }

    /// Takes at most one batch from the front of `input`, and tells how many bytes that was. After
    /// an error, which names the command, nothing more may be applied.
    pub(crate) fn apply(&mut self, input: &[u8]) -> Result<usize, String> {
        if let Some(cause) = self.failure.cause() {
            return Err(cause);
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
        let unsupported = || format!("the command {} is not supported", quoted(words));
        let meaning = interpret(words, self.session.last_command, &self.config.keyspace);
        let (entry, statement) = meaning.map_err(|refusal| match refusal {
            Refusal::Unknown | Refusal::Misplaced(_) => unsupported(),
            Refusal::Failed(entry, error) => {
                let error = quoted([&*error.text(entry.command.name)]);
                format!("the command {} failed with {error}", quoted(words))
            }
        })?;
        (self.session.last_command, self.commands) = (Some(entry), self.commands + 1);
        let scope = match (statement, self.transaction) {
            // Nothing blocks in a transaction.
            (Statement::Data(_), None) if !entry.command.flags.contains(Flags::BLOCKING) => {
                Scope::Alone
            }
            (Statement::Data(_) | Statement::Script(_), _) => Scope::Transaction,
            (Statement::ChangeScripts, _) => {
                self.needs_session = true;
                Scope::SessionTransaction
            }
            _ => {
                return self
                    .control(entry, statement, bytes)
                    .ok_or_else(unsupported);
            }
        };
        let (op, spans) = (
            Op::new(entry, &self.session, scope),
            &spans[entry.command.words..],
        );
        let op = self.batch.add_input(op, bytes, spans);
        match self.transaction {
            Some(_) => self.batch.queued.push(op),
            None => self.batch.steps.push(Step::Command { op, is_muted: true }),
        }
        Ok(())
    }

    /// A command that needs no shard. Gives `None` for a MULTI or an EXEC that is out of place.
    fn control(&mut self, entry: &'static Entry, statement: Statement, bytes: &[u8]) -> Option<()> {
        let (start, batch) = (self.batch.input.bytes.len(), &mut *self.batch);
        let op = Op::new(entry, &self.session, Scope::Transaction);
        match (statement, self.transaction) {
            (Statement::Nothing, _) => {}
            (Statement::AskForAcknowledgement, _) => self.is_asked = true,
            (Statement::Select(database), _) => self.session.database = database,
            (Statement::Multi, None) => {
                self.transaction = Some((batch.queued.len(), start, self.session.database));
                // It keeps the place of EXEC, which comes first.
                batch.queued.push(op);
            }
            (Statement::Exec, Some((first, ..))) => {
                batch.queued[first] = batch.add_input(op, bytes, &[]);
                let (ops, is_muted) = (first..batch.queued.len(), true);
                batch.steps.push(Step::Transaction { ops, is_muted });
                self.transaction = None;
                return Some(());
            }
            _ => return None,
        }
        batch.input.bytes.extend_from_slice(bytes);
        Some(())
    }

    fn send(&mut self) {
        if self.batch.input.bytes.is_empty() {
            return;
        }
        let (order, client) = (self.order, &self.session.client);
        let next = (self.spare.pop()).unwrap_or_else(|| Batch::new(order.shards()));
        let mut batch = std::mem::replace(&mut self.batch, next);
        if std::mem::take(&mut self.needs_session) {
            batch.carry(Box::new(Session::new(client.clone(), Login::EXEMPT)));
        }
        let guard = Guard::new(self.failure.clone(), self.steps_sent);
        let replicated = ReplicatedBatch {
            link: self.link,
            commands: self.commands,
            database: self.session.database,
            home: self.home.0.clone(),
        };
        self.steps_sent += batch.steps.len() as u64;
        self.session.total_commands += std::mem::take(&mut self.commands) as u64;
        self.session.describe(&mut client.activity.lock());
        self.under_way += 1;
        order.apply(client.id, batch, guard, replicated);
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
        self.failure.cause()
    }
}
