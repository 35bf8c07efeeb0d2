//! A core's turn: from the bytes that its connections received to the bytes that they send.
//!
//! The driver calls `begin_turn`, reports what happened on the sockets, and calls `end_turn`.
//!
//! Shards run only in `run_shards`, when nothing of the core or its driver is half done. A slow
//! script can therefore take further turns from inside that call.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;
use tessera_protocol::{Output, Span};
use tessera_shard::{ClientId, Millis, ShardSet};

use super::backlog::Backlog;
use super::batch::Batch;
use super::connection::{Connection, Life};
use super::dispatch::{Dispatcher, Stop};
use super::links::Leases;
use super::upkeep::Upkeep;
use crate::acl::Login;
use crate::clients::Client;
use crate::config::Config;
use crate::diagnosis::Meter;
use crate::gate::Conditions;
use crate::script::Known;
use crate::server::Server;
use crate::session::Session;
use crate::stats::{Counter, Tally};

const MAX_SPARE_BUFFERS: usize = 128;
pub(super) const MAX_SPARE_BUFFER_BYTES: usize = 16 * 1024;

/// A connection's number on its core.
pub(crate) type Slot = usize;

/// What a core asks of a socket driver.
pub(crate) trait Sockets {
    /// Sends all of it, and reports through `Core::sent`. There is one send at a time.
    fn send(&mut self, slot: Slot, output: Output);
    /// Asks for the sends so far to be reported without waiting for anything else to happen.
    fn hurry(&mut self) {}
    fn set_reading(&mut self, slot: Slot, is_reading: bool);
    /// Closes the socket, and reports through `Core::closed`.
    fn close(&mut self, slot: Slot);
    /// Begins a turn inside the current one, and reports what has happened, without waiting.
    fn poll(&mut self, core: &mut Core);
}

pub(crate) struct Core<'s> {
    pub(super) server: &'s Server,
    pub(super) number: usize,
    pub(super) config: Arc<Config>,
    config_version: u64,
    /// The time at the start of the turn.
    pub(super) micros: i64,
    pub(super) connections: Slab<Connection>,
    pub(super) slots: HashMap<ClientId, Slot>,
    /// Connections with input to dispatch.
    ready: VecDeque<Slot>,
    /// Connections to look at before the turn ends.
    touched: Vec<Slot>,
    /// Shards that this core has given work and has yet to run or wake.
    pub(super) due: ShardSet,
    /// This turn is one that a slow script takes.
    pub(super) is_in_script: bool,
    /// It has given the journal something during this turn.
    pub(super) has_journaled: bool,
    /// The node's tenure in a cluster, when this core last looked.
    pub(super) tenure: Option<u64>,
    pub(super) scripts: Known,
    pub(super) batch: Box<Batch>,
    /// The primary's batches that have yet to be published.
    pub(super) stream: VecDeque<Box<Batch>>,
    pub(super) in_flight: Slab<Box<Batch>>,
    /// Batches in flight with slices that need no part.
    pub(super) unattended: Vec<usize>,
    #[expect(clippy::vec_box, reason = "a batch moves by its box")]
    pub(super) spare_batches: Vec<Box<Batch>>,
    pub(super) spare_buffers: Vec<Vec<u8>>,
    pub(super) spans: Vec<Span>,
    pub(super) leases: Leases,
    /// The deadlines of blocked connections.
    pub(super) timers: BTreeSet<(Millis, Slot)>,
    pub(super) upkeep: Upkeep,
    pub(super) tally: Tally,
}

impl<'s> Core<'s> {
    pub(crate) fn new(server: &'s Server, number: usize) -> Self {
        Self {
            server,
            number,
            config_version: server.config_version(),
            config: server.config(),
            micros: 0,
            connections: Slab::new(),
            slots: HashMap::default(),
            ready: VecDeque::new(),
            due: ShardSet::EMPTY,
            is_in_script: false,
            has_journaled: false,
            tenure: None,
            scripts: Known::default(),
            touched: Vec::new(),
            batch: Batch::new(server.shards()),
            stream: VecDeque::new(),
            in_flight: Slab::new(),
            unattended: Vec::new(),
            spare_batches: Vec::new(),
            spare_buffers: Vec::new(),
            spans: Vec::new(),
            leases: Leases::default(),
            timers: BTreeSet::new(),
            upkeep: Upkeep::default(),
            tally: Tally::default(),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Millis {
        self.micros / 1000
    }

    /// `micros` counts from the Unix epoch.
    pub(crate) fn begin_turn(&mut self, micros: i64) {
        self.server.stations[self.number].set_awake();
        if micros < self.micros {
            self.server.sequencer.follow_clock(micros);
        }
        self.micros = micros;
        self.tally.add(Counter::Turns, 1);
        self.refresh_config();
    }

    #[inline]
    pub(super) fn refresh_config(&mut self) {
        let version = self.server.config_version();
        if version != self.config_version {
            (self.config_version, self.config) = (version, self.server.config());
            // The limits may have changed.
            self.upkeep.must_inspect_connections = true;
        }
    }

    pub(crate) fn open(&mut self, client: Arc<Client>) -> Slot {
        let (id, login) = (client.id, Login::new(&self.server.access));
        let slot = self
            .connections
            .insert(Connection::new(Session::new(client, login)));
        self.slots.insert(id, slot);
        // The news of a kill can arrive before the connection does.
        if self.server.clients.get(id).is_none() {
            self.end(slot, Life::Dead);
        }
        slot
    }

    #[inline]
    fn count_input(&mut self, slot: Slot, len: usize) {
        self.tally.add(Counter::Reads, 1);
        self.tally.add(Counter::NetInputBytes, len);
        let activity = &mut self.connections[slot].activity;
        activity.last_active = self.micros / 1000;
        activity.total_input_bytes += len as u64;
    }

    /// The buffer of a large request that is under way, if much of it is still to be filled.
    #[inline]
    pub(crate) fn room(&mut self, slot: Slot) -> Option<&mut Vec<u8>> {
        let connection = &mut self.connections[slot];
        let room = connection.input.room(connection.parser.announced());
        room.filter(|_| connection.life < Life::Closing)
    }

    /// So many bytes have been added to the `room`.
    pub(crate) fn filled(&mut self, slot: Slot, len: usize) {
        self.count_input(slot, len);
        self.connections[slot].needs_input = false;
        self.resume(slot);
    }

    #[inline]
    pub(crate) fn received(&mut self, slot: Slot, bytes: &[u8]) {
        self.count_input(slot, bytes.len());
        let connection = &mut self.connections[slot];
        if connection.life >= Life::Closing {
            return;
        }
        // The backlog is dispatched after the news is read, so earlier pushes precede the replies.
        if connection.may_dispatch()
            && connection.input.unread().is_empty()
            && !connection.expects_pushes()
        {
            let used = self.dispatch(slot, bytes);
            let Connection { input, parser, .. } = &mut self.connections[slot];
            input.extend(&bytes[used..], parser.announced());
            self.touch(slot);
            return self.publish_if_full();
        }
        connection
            .input
            .extend(bytes, connection.parser.announced());
        connection.needs_input = false;
        self.resume(slot);
    }

    /// Reports progress of the current send, with its buffer once that is all sent.
    #[inline]
    pub(crate) fn sent(&mut self, slot: Slot, len: usize, buffer: Option<Vec<u8>>) {
        self.tally.add(Counter::Writes, 1);
        self.tally.add(Counter::NetOutputBytes, len);
        let connection = &mut self.connections[slot];
        let was_congested = connection.is_congested();
        connection.sending -= len;
        connection.activity.last_active = self.micros / 1000;
        if let Some(mut buffer) = buffer
            && buffer.capacity() <= MAX_SPARE_BUFFER_BYTES
            && self.spare_buffers.len() < MAX_SPARE_BUFFERS
        {
            buffer.clear();
            self.spare_buffers.push(buffer);
        }
        if was_congested {
            self.resume(slot);
        } else if !connection.output.is_empty()
            || connection.life != Life::Open
            || connection.sending > 0
            || connection.activity.output_bytes > 0
            || connection.is_fed
        {
            self.touch(slot);
        }
    }

    pub(crate) fn send_failed(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        (connection.output_failed, connection.sending) = (true, 0);
        self.resume(slot);
    }

    pub(crate) fn input_ended(&mut self, slot: Slot) {
        self.end(slot, Life::InputEnded);
    }

    pub(crate) fn closed(&mut self, slot: Slot) {
        self.end(slot, Life::SocketClosed);
    }

    pub(super) fn end(&mut self, slot: Slot, life: Life) {
        self.connections[slot].advance_to(life);
        self.touch(slot);
    }

    pub(crate) fn end_turn(&mut self, sockets: &mut impl Sockets) {
        self.read_news();
        self.run_timers();
        self.do_upkeep();
        for _ in 0..self.ready.len() {
            if let Some(slot) = self.ready.pop_front() {
                self.dispatch_backlog(slot);
                self.run_due(sockets);
            }
        }
        self.publish();
        if !self.stream.is_empty() {
            self.publish_stream(sockets);
        }
        self.due |= ShardSet::only(self.number);
        self.run_shards(sockets);
        self.read_news();
        if self.has_journaled {
            // Batches that had nothing to store are free to go already.
            self.read_news();
            self.has_journaled = false;
            self.server.journal.wake_writer();
        }
        if let Some(kind) = self.server.scripts.busy.kind() {
            self.withdraw_batches(&kind.refusal().text(""));
        }
        self.review_tenure();
        let mut touched = std::mem::take(&mut self.touched);
        touched
            .drain(..)
            .for_each(|slot| self.settle(slot, sockets));
        self.touched = touched;
        self.limit_client_memory();
        self.server.stats.add_tally(self.number, &mut self.tally);
    }

    /// If the core has nothing to do until a socket or its bell says so, it counts as asleep from
    /// now on, and this gives the time by which it must have another turn.
    pub(crate) fn try_sleep(&mut self) -> Option<Millis> {
        let is_idle = self.ready.is_empty()
            && self.batch.slices.is_empty()
            && self.stream.is_empty()
            && !self.upkeep.is_due();
        let first_timer = self
            .timers
            .first()
            .map_or(Millis::MAX, |(deadline, _)| deadline.saturating_add(1));
        (is_idle && self.server.stations[self.number].fall_asleep())
            .then(|| first_timer.min(self.upkeep.next_tick))
    }

    #[inline]
    pub(super) fn touch(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.connections[slot].is_touched, true) {
            self.touched.push(slot);
        }
    }

    /// Takes note that a connection may be able to go on.
    #[inline]
    pub(super) fn resume(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        if connection.may_dispatch() && !connection.needs_input && !connection.is_ready {
            connection.is_ready = true;
            self.ready.push_back(slot);
        }
        self.touch(slot);
    }

    /// A connection's output, ready to be added to.
    #[inline]
    pub(super) fn output(&mut self, slot: Slot) -> &mut Vec<u8> {
        let output = &mut self.connections[slot].output.bytes;
        if output.capacity() == 0 {
            *output = self.spare_buffers.pop().unwrap_or_default();
        }
        output
    }

    fn dispatch_backlog(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        connection.is_ready = false;
        if connection.may_dispatch() {
            let mut input = std::mem::take(&mut connection.input);
            if let Some(lent) = input.lend() {
                self.batch.lent = Some(lent.clone());
                let used = self.dispatch(slot, &lent);
                self.batch.lent = None;
                input = Backlog::remainder(lent, used);
            } else {
                input.consume(self.dispatch(slot, input.unread()));
            }
            self.connections[slot].input = input;
        }
        self.resume(slot);
        self.publish_if_full();
    }

    /// Adds a slice of the connection's requests to the batch, and tells how many bytes they took.
    #[inline]
    fn dispatch(&mut self, slot: Slot, input: &[u8]) -> usize {
        self.refresh_config();
        self.review_login(slot, Life::Dead);
        if self.connections[slot].life >= Life::Closing {
            return input.len();
        }
        let conditions = self.server.gate.conditions();
        let is_out_of_memory =
            (self.server.budget).is_exhausted(self.config.memory_limit(conditions));
        self.scripts.refresh(&self.server.scripts.cache);
        let connection = &mut self.connections[slot];
        let session = connection
            .session
            .as_mut()
            .expect("an idle connection has its session");
        let mut dispatcher = Dispatcher {
            server: self.server,
            config: &self.config,
            batch: &mut self.batch,
            session,
            tally: &mut self.tally,
            micros: self.micros,
            is_out_of_memory,
            has_written: false,
            conditions,
            busy: self.server.scripts.busy.kind(),
            scripts: &mut self.scripts,
            meter: Meter::of_core(self.server, self.number),
            is_monitored: self.server.diagnosis.monitors.exist(),
            last_local: None,
            claim: Default::default(),
        };
        let (used, stop) = dispatcher.run(&mut connection.parser, &mut self.spans, input);
        if session.is_closing {
            connection.advance_to(Life::Closing);
        }
        connection.is_in_flight = self.batch.end_slice(Some(slot));
        connection.needs_input = used == input.len() || matches!(stop, Stop::NeedsInput);
        match stop {
            Stop::NeedsInput => {}
            Stop::Yields | Stop::Defers => self.resume(slot),
            Stop::Held => {
                connection.is_held = true;
                connection.activity.is_paused = conditions.contains(Conditions::WRITES_PAUSED);
            }
            Stop::MayBlock { op, is_muted } => self.prepare_wait(slot, op, is_muted),
            Stop::Unsubscribes => connection.is_unsubscribing = true,
            Stop::SessionTravels { unsubscribes } => {
                connection.is_unsubscribing = unsubscribes;
                connection.report();
                self.batch
                    .carry(connection.session.take().expect("it was there above"));
            }
            Stop::Overflow => self.drop_for_input(slot),
            Stop::Abort => {
                tracing::warn!(
                    "Closed a connection that sent an HTTP request; a web page may be attacking this port"
                );
                connection.advance_to(Life::Dead);
            }
        }
        used
    }
}
