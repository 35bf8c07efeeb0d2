//! The steps of a turn, as the socket driver calls them.
//!
//! The driver calls `begin_turn`, reports what happened on the sockets, and calls `end_turn`.
//!
//! Shards run only in `run_shards`, when nothing of the core or its driver is half done. A slow
//! script can therefore take further turns from inside that call.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use slab::Slab;
use tessera_protocol::{Output, Span};
use tessera_shard::{ClientId, Millis, ShardSet};

use super::connection::{Connection, Flight, Intake, Life, Outlet, Stall};
use super::dispatch::{Dispatcher, Stop};
use super::input::InputBuffer;
use super::upkeep::Upkeep;
use super::{Cores, ReleasedSocket};
use crate::acl::Login;
use crate::client::{Client, Conditions, Deal, Session};
use crate::config::Config;
use crate::diagnosis::{Counter, Meter, Tally};
use crate::order::{ConnectionId, MAX_COPIED_REPLIES, Origin, Step};
use crate::script::Known;

const MAX_SPARE_BUFFERS: usize = 128;
pub(super) const MAX_SPARE_BUFFER_BYTES: usize = MAX_COPIED_REPLIES;

/// What a core asks of a socket driver.
pub(crate) trait Sockets {
    /// Sends all of it, and reports through `Core::sent`. There is one send at a time.
    fn send(&mut self, id: ConnectionId, output: Output);
    /// Asks for the sends so far to be reported without waiting for anything else to happen.
    fn hurry(&mut self) {}
    fn set_reading(&mut self, id: ConnectionId, is_reading: bool);
    /// Closes the socket, and reports through `Core::closed`.
    fn close(&mut self, id: ConnectionId);
    /// Whether the socket is ready to go to another core.
    fn may_release(&self, id: ConnectionId) -> bool;
    /// Stops reading the socket, and gives it up through `Core::released`, unless it is closed first.
    fn release(&mut self, id: ConnectionId);
    /// Takes a socket that another core's driver has given up, and starts to read it.
    fn attach(&mut self, id: ConnectionId, socket: ReleasedSocket);
    /// Begins a turn inside the current one, and reports what has happened, without waiting.
    fn poll(&mut self, core: &mut Core);
}

pub(crate) struct Core {
    pub(super) cores: &'static Cores,
    pub(super) number: usize,
    pub(super) config: Arc<Config>,
    config_version: u64,
    /// The time at the start of the turn.
    pub(super) micros: i64,
    pub(super) connections: Slab<Connection>,
    pub(super) by_client: HashMap<ClientId, ConnectionId>,
    /// Connections with input to dispatch.
    pub(super) ready: VecDeque<ConnectionId>,
    /// Connections to look at before the turn ends.
    pub(super) touched: Vec<ConnectionId>,
    /// The current deal, when this core last looked.
    pub(super) deal: Deal,
    /// Connections that are ready to leave.
    pub(super) released: Vec<(ConnectionId, ReleasedSocket)>,
    /// The connection of the latest reads, and how many they were.
    last_read: ConnectionId,
    pub(super) reads_in_a_row: u8,
    pub(super) origin: Origin,
    /// This turn is one that a slow script takes.
    pub(super) is_in_script: bool,
    /// The node's tenure in a cluster, when this core last looked.
    pub(super) tenure: Option<u64>,
    pub(super) scripts: Known,
    pub(super) spare_buffers: Vec<Vec<u8>>,
    pub(super) spans: Vec<Span>,
    /// The deadlines of blocked connections.
    pub(super) timers: BTreeSet<(Millis, ConnectionId)>,
    pub(super) upkeep: Upkeep,
    pub(super) tally: Tally,
}

impl Core {
    pub(crate) fn new(cores: &'static Cores, number: usize) -> Self {
        Self {
            cores,
            number,
            config_version: cores.config.version(),
            config: cores.config.get(),
            micros: 0,
            connections: Slab::new(),
            by_client: HashMap::default(),
            ready: VecDeque::new(),
            origin: Origin::new(cores.order, number),
            is_in_script: false,
            tenure: None,
            scripts: Known::default(),
            touched: Vec::new(),
            deal: cores.clients.active.deal(),
            released: Vec::new(),
            last_read: 0,
            reads_in_a_row: 0,
            spare_buffers: Vec::new(),
            spans: Vec::new(),
            timers: BTreeSet::new(),
            upkeep: Upkeep::default(),
            tally: Tally::default(),
        }
    }

    pub(crate) fn number(&self) -> usize {
        self.number
    }

    /// Whether the turn has published a batch, or got a part back.
    #[inline]
    pub(crate) fn has_progressed(&self) -> bool {
        self.origin.has_progressed
    }

    /// When the turn began.
    #[inline]
    pub(crate) fn micros(&self) -> i64 {
        self.micros
    }

    #[inline]
    pub(crate) fn now(&self) -> Millis {
        self.micros / 1000
    }

    /// `micros` counts from the Unix epoch.
    pub(crate) fn begin_turn(&mut self, micros: i64) {
        self.cores.order.mailboxes[self.number].set_awake();
        if micros < self.micros {
            self.origin.follow_clock(micros);
        }
        (self.micros, self.deal) = (micros, self.cores.clients.active.deal());
        self.origin.begin_turn();
        self.tally.begin_turn();
        self.refresh_config();
    }

    #[inline]
    pub(super) fn refresh_config(&mut self) {
        let version = self.cores.config.version();
        if version != self.config_version {
            (self.config_version, self.config) = (version, self.cores.config.get());
            // The limits may have changed.
            self.upkeep.must_inspect_connections = true;
        }
    }

    pub(crate) fn open(&mut self, client: Arc<Client>) -> ConnectionId {
        let (client_id, login) = (client.id, Login::new(self.cores.access));
        // This core may have ceased to be active since the client was admitted.
        let deal = Some(self.deal).filter(|deal| self.number < deal.cores());
        let connection = Connection::new(Session::new(client, login), deal.unwrap_or_default());
        let id = self.connections.insert(connection);
        self.by_client.insert(client_id, id);
        // The message of a kill can arrive before the connection does.
        if self.cores.clients.get(client_id).is_none() {
            self.end(id, Life::Dead);
        }
        id
    }

    #[inline]
    fn count_input(&mut self, id: ConnectionId, len: usize) {
        let before = self.reads_in_a_row * u8::from(self.last_read == id);
        (self.last_read, self.reads_in_a_row) = (id, before.saturating_add(1));
        self.tally.add(Counter::Reads, 1);
        self.tally.add(Counter::NetInputBytes, len);
        let Connection {
            activity, was_read, ..
        } = &mut self.connections[id];
        *was_read = true;
        activity.last_active = self.micros / 1000;
        activity.total_input_bytes += len as u64;
    }

    /// The buffer of a large request that is under way, if much of it is still to be filled.
    #[inline]
    pub(crate) fn room(&mut self, id: ConnectionId) -> Option<&mut Vec<u8>> {
        let connection = &mut self.connections[id];
        let room = connection.input.room(connection.parser.announced());
        room.filter(|_| connection.life < Life::Closing)
    }

    /// So many bytes have been added to the `room`.
    pub(crate) fn filled(&mut self, id: ConnectionId, len: usize) {
        self.count_input(id, len);
        self.connections[id].got_input();
        self.resume(id);
    }

    #[inline]
    pub(crate) fn received(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.count_input(id, bytes.len());
        let connection = &mut self.connections[id];
        if connection.life >= Life::Closing {
            return;
        }
        if connection.may_dispatch()
            && connection.intake == Intake::Starved
            && connection.input.unread().is_empty()
        {
            let used = self.dispatch(id, bytes);
            let Connection { input, parser, .. } = &mut self.connections[id];
            input.extend(&bytes[used..], parser.announced());
            self.touch(id);
            return self.publish_if_full();
        }
        connection
            .input
            .extend(bytes, connection.parser.announced());
        connection.got_input();
        self.resume(id);
    }

    /// Reports progress of the current send, with its buffer once that is all sent.
    #[inline]
    pub(crate) fn sent(&mut self, id: ConnectionId, len: usize, buffer: Option<Vec<u8>>) {
        self.tally.add(Counter::Writes, 1);
        self.tally.add(Counter::NetOutputBytes, len);
        let connection = &mut self.connections[id];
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
            self.resume(id);
        } else if !connection.output.is_empty()
            || connection.life != Life::Open
            || connection.sending > 0
            || connection.activity.output_bytes > 0
            || connection.outlet == Outlet::Stream
        {
            self.touch(id);
        }
    }

    pub(crate) fn send_failed(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        (connection.outlet, connection.sending) = (Outlet::Failed, 0);
        self.resume(id);
    }

    pub(crate) fn input_ended(&mut self, id: ConnectionId) {
        self.end(id, Life::InputEnded);
    }

    pub(crate) fn closed(&mut self, id: ConnectionId) {
        self.end(id, Life::SocketClosed);
    }

    pub(crate) fn end(&mut self, id: ConnectionId, life: Life) {
        self.connections[id].advance_to(life);
        self.touch(id);
    }

    pub(crate) fn end_turn(&mut self, sockets: &mut impl Sockets) {
        self.read_messages(sockets);
        self.run_timers();
        self.do_upkeep();
        for _ in 0..self.ready.len() {
            if let Some(id) = self.ready.pop_front() {
                self.review_core(id, sockets);
                self.dispatch_backlog(id);
                self.run_due(sockets);
            }
        }
        self.publish();
        if !self.released.is_empty() {
            self.send_off_released(sockets);
        }
        if !self.origin.replicated.is_empty() {
            let commands = self.origin.publish_replicated(&self.config, self.micros);
            self.tally.add(Counter::Commands, commands);
            self.run_due(sockets);
        }
        self.origin.due |= ShardSet::only(self.number);
        self.run_shards(sockets);
        self.read_messages(sockets);
        if self.origin.has_parts_away() && !(self.origin.has_progressed || self.is_in_script) {
            self.help_out(sockets);
        }
        if self.origin.take_has_notified() {
            self.read_messages(sockets);
        }
        if self.origin.take_has_journaled() {
            // Batches that had nothing to store are free to go already.
            self.read_messages(sockets);
            self.origin.take_has_journaled();
            self.cores.order.journal.wake_writer();
        }
        if let Some(kind) = self.cores.scripts.busy.kind() {
            self.withdraw_batches(&kind.refusal().text(""));
        }
        self.review_tenure();
        self.settle_touched(sockets);
        self.limit_client_memory();
        self.tally.end_turn();
        self.cores
            .diagnosis
            .counters
            .add_tally(self.number, &mut self.tally);
    }

    /// If the core has nothing to do until a socket or its waker says so, it counts as asleep from
    /// now on, and this gives the time by which it must have another turn.
    pub(crate) fn try_sleep(&mut self) -> Option<Millis> {
        let is_idle = self.ready.is_empty()
            && self.touched.is_empty()
            && !self.origin.has_work()
            && self.origin.replicated.is_empty();
        let first_timer = self
            .timers
            .first()
            .map_or(Millis::MAX, |(deadline, _)| deadline.saturating_add(1));
        (is_idle && self.cores.order.mailboxes[self.number].fall_asleep())
            .then(|| first_timer.min(self.upkeep.next_tick))
    }

    /// Frees the buffers that it need not keep, and returns the bytes that it keeps.
    pub(crate) fn trim_spares(&mut self, is_quiet: bool) -> usize {
        if is_quiet {
            (self.spare_buffers, self.spans) = Default::default();
            if self.connections.len() < self.connections.capacity() / 4 {
                self.connections.shrink_to_fit();
                self.by_client.shrink_to_fit();
            }
        }
        self.origin.trim_spares(is_quiet)
            + self.spare_buffers.iter().map(Vec::capacity).sum::<usize>()
    }

    #[inline]
    pub(crate) fn touch(&mut self, id: ConnectionId) {
        if !std::mem::replace(&mut self.connections[id].is_touched, true) {
            self.touched.push(id);
        }
    }

    /// Takes note that a connection may be able to go on.
    #[inline]
    pub(crate) fn resume(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        if connection.may_dispatch() && connection.intake == Intake::Pending {
            connection.intake = Intake::Queued;
            self.ready.push_back(id);
        }
        self.touch(id);
    }

    /// A connection's output, ready to be added to.
    #[inline]
    pub(crate) fn output(&mut self, id: ConnectionId) -> &mut Vec<u8> {
        let output = &mut self.connections[id].output.bytes;
        if output.capacity() == 0 {
            *output = self.spare_buffers.pop().unwrap_or_default();
        }
        output
    }

    fn dispatch_backlog(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        connection.intake = Intake::Pending;
        if connection.may_dispatch() {
            let mut input = std::mem::take(&mut connection.input);
            if let Some(lent) = input.lend() {
                self.origin.batch.lent = Some(lent.clone());
                let used = self.dispatch(id, &lent);
                self.origin.batch.lent = None;
                input = InputBuffer::remainder(lent, used, self.connections[id].parser.announced());
            } else {
                input.consume(self.dispatch(id, input.unread()));
            }
            self.connections[id].input = input;
        }
        self.resume(id);
        self.publish_if_full();
    }

    /// Adds a slice of the connection's requests to the batch, and tells how many bytes they took.
    #[inline]
    fn dispatch(&mut self, id: ConnectionId, input: &[u8]) -> usize {
        self.refresh_config();
        self.review_login(id, Life::Dead);
        if self.connections[id].life >= Life::Closing {
            return input.len();
        }
        let conditions = self.cores.gate.conditions();
        let is_out_of_memory = (self.cores.order.budget)
            .is_exhausted(self.config.memory_limit(conditions.is_replica()));
        self.scripts.refresh(self.cores.scripts);
        let connection = &mut self.connections[id];
        let session = connection
            .session
            .as_mut()
            .expect("an idle connection has its session");
        let is_target = || connection.client.is_redirect_target.load(SeqCst);
        let (first_step, busy) = (
            self.origin.batch.steps.len(),
            self.cores.scripts.busy.kind(),
        );
        let mut dispatcher = Dispatcher {
            cores: self.cores,
            config: &self.config,
            batch: &mut self.origin.batch,
            session,
            tally: &mut self.tally,
            micros: self.micros,
            is_out_of_memory,
            has_written: false,
            inquiries: 0,
            conditions,
            busy,
            scripts: &mut self.scripts,
            meter: Meter::of_core(self.cores.diagnosis, self.number),
            is_monitored: self.cores.diagnosis.monitors.exist(),
            listens: connection.is_listener || is_target(),
            last_local: None,
            claim: Default::default(),
        };
        let (used, stop) = dispatcher.run(&mut connection.parser, &mut self.spans, input);
        let listens = dispatcher.listens || is_target();
        // Behind a slow script no parcel comes, and BUSY does not wait for one.
        let is_refused = busy.is_some()
            && (self.origin.batch.steps[first_step..].iter())
                .all(|step| matches!(step, Step::Reply(_)));
        if session.is_closing {
            connection.advance_to(Life::Closing);
        }
        if let Some(slice) = self.origin.batch.end_slice(Some(id)) {
            slice.listens = listens && !is_refused;
            connection.flight = Flight::Away;
            connection.count_as_listener(listens, self.cores.order);
        }
        connection.intake = match used == input.len() || matches!(stop, Stop::NeedsInput) {
            true => Intake::Starved,
            false => Intake::Pending,
        };
        match stop {
            Stop::NeedsInput => {}
            Stop::Yields | Stop::Defers => self.resume(id),
            Stop::Held => {
                let is_pause = conditions.contains(Conditions::WRITES_PAUSED);
                connection.stall = Stall::Gate { is_pause };
            }
            Stop::MayBlock { op, is_muted } => self.prepare_wait(id, op, is_muted),
            Stop::SessionTravels => {
                connection.report();
                self.origin
                    .batch
                    .carry(connection.session.take().expect("it was there above"));
            }
            Stop::Overflow => self.drop_for_input(id),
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
