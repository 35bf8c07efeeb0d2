//! A server whose cores, sockets and clock are driven by hand.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::Output;
use tessera_shard::{ClientId, Millis};

use super::trace;
use crate::client::Endpoints;
use crate::config::Config;
use crate::core::{Core, ReleasedSocket, Sockets};
use crate::order::{ConnectionId, Waker};
use crate::server::Server;
use crate::startup::assemble;

pub(super) const START_MICROS: i64 = 1_800_000_000_000_000;

thread_local! {
    /// What a shard reads when its batch has waited for long. At zero, that never moves time on.
    pub(super) static WALL_CLOCK: Cell<i64> = const { Cell::new(0) };
}

/// Something that a socket has to report.
pub(super) enum Event {
    Received(Vec<u8>),
    Sent(Vec<u8>),
    InputEnded,
    Closed,
    Released,
}

/// What all cores' sockets share.
#[derive(Default)]
struct Network {
    /// The core and the connection of each socket that a core reads.
    ends: HashMap<ClientId, (usize, ConnectionId)>,
    /// What has happened to each of the others.
    unread: HashMap<ClientId, Vec<Event>>,
    output: HashMap<ClientId, Vec<u8>>,
}

/// A core's sockets. What a core sends arrives at once.
pub(super) struct Wires {
    core: usize,
    events: VecDeque<(ConnectionId, Event)>,
    clients: HashMap<ConnectionId, ClientId>,
    network: Rc<RefCell<Network>>,
}

impl Wires {
    fn connect(&mut self, id: ConnectionId, client: ClientId) {
        let network = &mut *self.network.borrow_mut();
        network.ends.insert(client, (self.core, id));
        self.clients.insert(id, client);
        let unread = network.unread.remove(&client).unwrap_or_default();
        (self.events).extend(unread.into_iter().map(|event| (id, event)));
        trace::CLIENTS.with_borrow_mut(|clients| clients.insert((self.core, id), client));
    }

    /// What the socket has yet to report goes with it.
    fn disconnect(&mut self, id: ConnectionId) -> ClientId {
        let (client, network) = (self.clients[&id], &mut *self.network.borrow_mut());
        let (own, others): (VecDeque<_>, _) = self.events.drain(..).partition(|it| it.0 == id);
        self.events = others;
        network.ends.remove(&client);
        (network.unread).insert(client, own.into_iter().map(|(_, event)| event).collect());
        client
    }
}

impl Sockets for Wires {
    fn send(&mut self, id: ConnectionId, output: Output) {
        let bytes = output.after(0).collect::<Vec<_>>().concat();
        (self.network.borrow_mut().output)
            .entry(self.clients[&id])
            .or_default()
            .extend(&bytes);
        self.events.push_back((id, Event::Sent(bytes)));
    }

    fn set_reading(&mut self, _: ConnectionId, _: bool) {}

    fn close(&mut self, id: ConnectionId) {
        (self.events).retain(|(own, event)| *own != id || !matches!(event, Event::Released));
        self.events.push_back((id, Event::Closed));
    }

    fn may_release(&self, _: ConnectionId) -> bool {
        true
    }

    fn release(&mut self, id: ConnectionId) {
        self.events.push_back((id, Event::Released));
    }

    fn attach(&mut self, id: ConnectionId, socket: ReleasedSocket) {
        self.connect(id, *socket.downcast().unwrap());
    }

    fn poll(&mut self, core: &mut Core) {
        while let Some((id, event)) = self.events.pop_front() {
            match event {
                Event::Received(bytes) => core.received(id, &bytes),
                Event::Sent(bytes) => core.sent(id, bytes.len(), Some(bytes)),
                Event::InputEnded => core.input_ended(id),
                Event::Closed => core.closed(id),
                Event::Released => core.released(id, Box::new(self.disconnect(id))),
            }
            core.run_due(self);
        }
    }
}

pub(super) struct Thread {
    pub(super) core: Core,
    pub(super) wires: Wires,
    waker: Arc<AtomicBool>,
    is_in_turn: bool,
    asleep_until: Option<Millis>,
}

impl Thread {
    /// Takes half a turn, unless the core is asleep and nothing wakes it. Tells whether it did.
    pub(super) fn step(&mut self, micros: i64) -> bool {
        if std::mem::take(&mut self.is_in_turn) {
            self.core.end_turn(&mut self.wires);
            self.asleep_until = self.core.try_sleep();
            return true;
        }
        let is_woken = self.waker.swap(false, Relaxed) || !self.wires.events.is_empty();
        if !is_woken
            && self
                .asleep_until
                .is_some_and(|deadline| micros / 1000 < deadline)
        {
            return false;
        }
        self.is_in_turn = true;
        self.core.begin_turn(micros);
        self.wires.poll(&mut self.core);
        true
    }
}

pub(super) struct Machine {
    pub(super) server: &'static Server,
    pub(super) threads: Vec<RefCell<Thread>>,
    network: Rc<RefCell<Network>>,
}

/// Where a client has connected.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) id: ClientId,
    pub(super) core: usize,
    pub(super) connection: ConnectionId,
}

impl Machine {
    pub(super) fn new(config: Config, shards: usize, seed: u64) -> Self {
        trace::start();
        let rung: Vec<Arc<AtomicBool>> = (0..shards).map(|_| Arc::default()).collect();
        let wakers =
            (rung.iter().cloned()).map(|rung| Box::new(move || rung.store(true, Relaxed)) as Waker);
        let server = assemble(
            config,
            wakers.collect(),
            Box::new(|| {}),
            || WALL_CLOCK.get(),
            seed,
        );
        let network = Rc::<RefCell<Network>>::default();
        let threads = (rung.into_iter().enumerate()).map(|(number, waker)| {
            let wires = Wires {
                core: number,
                events: VecDeque::new(),
                clients: HashMap::new(),
                network: network.clone(),
            };
            RefCell::new(Thread {
                core: Core::new(server.cores, number),
                wires,
                waker,
                is_in_turn: false,
                asleep_until: None,
            })
        });
        Self {
            server,
            threads: threads.collect(),
            network,
        }
    }

    pub(super) fn connect(&self) -> Address {
        let address = ([127, 0, 0, 1], 0).into();
        let client = self.server.clients.admit(
            Endpoints {
                remote: address,
                local: address,
                descriptor: 0,
            },
            0,
        );
        let (id, core) = (client.id, self.server.clients.core_of(client.id));
        let thread = &mut *self.threads[core].borrow_mut();
        let connection = thread.core.open(client);
        thread.wires.connect(connection, id);
        Address {
            id,
            core,
            connection,
        }
    }

    pub(super) fn report(&self, to: Address, event: Event) {
        let network = &mut *self.network.borrow_mut();
        match network.ends.get(&to.id) {
            Some(&(core, id)) => {
                (self.threads[core].borrow_mut().wires.events).push_back((id, event))
            }
            None => network.unread.entry(to.id).or_default().push(event),
        }
    }

    pub(super) fn take_output(&self, of: Address) -> Vec<u8> {
        (self.network.borrow_mut().output.remove(&of.id)).unwrap_or_default()
    }

    /// Runs until every core is asleep.
    pub(super) fn settle(&self, micros: i64) {
        for _ in 0..100_000 {
            if self
                .threads
                .iter()
                .filter(|thread| thread.borrow_mut().step(micros))
                .count()
                == 0
            {
                return;
            }
        }
        panic!("the cores never come to rest");
    }
}
