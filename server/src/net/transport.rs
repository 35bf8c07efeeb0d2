//! Joins a core to its socket driver, with TLS in between for the connections that have it.

use std::collections::BTreeSet;
use std::sync::Arc;

use socket2::Socket;
use tessera_protocol::Output;
use tessera_shard::Millis;

use super::driver::{Driver, Event, place};
use super::inflow::Inflow;
use super::tls::Tunnel;
use super::worker::{Accepted, Inlet};
use crate::core::{Core, ReleasedSocket, Sockets};
use crate::host::process::clock_micros;
use crate::order::ConnectionId;

/// A connection's socket, with its TLS.
pub(super) struct Line {
    pub(super) socket: Socket,
    pub(super) tunnel: Option<Box<Tunnel>>,
}

pub(super) struct Transport<D> {
    pub(super) driver: D,
    inlet: Arc<Inlet>,
    /// By connection. It stays empty on a server without TLS.
    tunnels: Vec<Option<Box<Tunnel>>>,
    /// The deadlines of unfinished handshakes.
    handshakes: BTreeSet<(Millis, ConnectionId)>,
    /// What a tunnel has just decrypted.
    plaintext: Vec<u8>,
}

#[inline]
fn tunnel(tunnels: &mut [Option<Box<Tunnel>>], id: ConnectionId) -> Option<&mut Tunnel> {
    tunnels.get_mut(id)?.as_deref_mut()
}

/// Leads input to a connection's tunnel if it has one, or else to the core.
struct CoreIntake<'a> {
    core: &'a mut Core,
    tunnels: &'a mut [Option<Box<Tunnel>>],
    plaintext: &'a mut Vec<u8>,
}

impl Inflow for CoreIntake<'_> {
    #[inline]
    fn take(&mut self, id: ConnectionId, bytes: &[u8]) {
        match tunnel(self.tunnels, id) {
            None => self.core.received(id, bytes),
            Some(tunnel) => tunnel.decrypt(bytes, self.plaintext),
        }
    }

    #[inline]
    fn room(&mut self, id: ConnectionId) -> Option<&mut Vec<u8>> {
        match tunnel(self.tunnels, id) {
            None => self.core.room(id),
            Some(_) => None,
        }
    }

    fn filled(&mut self, id: ConnectionId, len: usize) {
        self.core.filled(id, len);
    }
}

impl<D: Driver> Transport<D> {
    pub(super) fn new(driver: D, inlet: Arc<Inlet>) -> Self {
        Self {
            driver,
            inlet,
            tunnels: Vec::new(),
            handshakes: BTreeSet::new(),
            plaintext: Vec::new(),
        }
    }

    /// Begins the core's turn, tells it what has happened, and returns whether that was more than
    /// a timer.
    pub(super) fn report(&mut self, core: &mut Core) -> bool {
        core.begin_turn(clock_micros());
        let mut was_active = false;
        while let Some(event) = self.next_event(core) {
            was_active |= !matches!(event, Event::Timer);
            self.pass_on(event, core);
        }
        while let Ok(arrival) = self.inlet.arrivals.1.try_recv() {
            self.open(arrival, core);
        }
        while let Some(&(deadline, id)) = self.handshakes.first()
            && deadline <= core.now()
        {
            self.handshakes.pop_first();
            let tunnel = tunnel(&mut self.tunnels, id).expect("it outlives its deadline");
            tunnel.fail("the handshake took too long", &mut self.driver, core);
        }
        was_active
    }

    /// As `Driver::trim_spares`.
    pub(super) fn trim_spares(&mut self, is_quiet: bool) -> usize {
        if is_quiet {
            self.plaintext.shrink_to_fit();
        }
        self.plaintext.capacity() + self.driver.trim_spares(is_quiet)
    }

    #[inline]
    fn next_event(&mut self, core: &mut Core) -> Option<Event> {
        self.driver.next_event(&mut CoreIntake {
            core,
            tunnels: &mut self.tunnels,
            plaintext: &mut self.plaintext,
        })
    }

    #[inline]
    fn pass_on(&mut self, event: Event, core: &mut Core) {
        match event {
            Event::Received(id) => {
                if let Some(tunnel) = tunnel(&mut self.tunnels, id) {
                    if tunnel.finish_handshake(core) {
                        self.handshakes.remove(&(tunnel.deadline, id));
                    }
                    tunnel.deliver(&self.plaintext, &mut self.driver, core);
                    self.plaintext.clear();
                }
                core.run_due(self);
            }
            Event::Sent(id, len, buffer) => match (tunnel(&mut self.tunnels, id), buffer) {
                (None, buffer) => core.sent(id, len, buffer),
                (Some(tunnel), Some(_)) => tunnel.sent(&mut self.driver, core),
                (Some(_), None) => {}
            },
            Event::InputEnded(id) => core.input_ended(id),
            Event::SendFailed(id) => match tunnel(&mut self.tunnels, id) {
                None => core.send_failed(id),
                Some(tunnel) => tunnel.send_failed(core),
            },
            Event::Closed(id) => {
                if let Some(tunnel) = self.tunnels.get_mut(id).and_then(Option::take) {
                    self.handshakes.remove(&(tunnel.deadline, id));
                }
                core.closed(id);
            }
            Event::Quiet(id) => {
                if let Some(socket) = self.driver.detach(id) {
                    let tunnel = self.tunnels.get_mut(id).and_then(Option::take);
                    core.released(id, Box::new(Line { socket, tunnel }));
                }
            }
            Event::Timer | Event::Other => {}
        }
    }

    fn open(&mut self, arrival: Accepted, core: &mut Core) {
        let id = core.open(arrival.client);
        let deadline = arrival.line.tunnel.as_ref().map(|tunnel| tunnel.deadline);
        self.handshakes.extend(deadline.map(|it| (it, id)));
        self.connect(id, arrival.line);
    }

    fn connect(&mut self, id: ConnectionId, line: Line) {
        self.driver.attach(id, line.socket);
        if let Some(mut tunnel) = line.tunnel {
            tunnel.id = id;
            *place(&mut self.tunnels, id) = Some(tunnel);
        }
    }
}

impl<D: Driver> Sockets for Transport<D> {
    #[inline]
    fn send(&mut self, id: ConnectionId, output: Output) {
        match tunnel(&mut self.tunnels, id) {
            None => self.driver.send(id, output),
            Some(tunnel) => tunnel.send(output, &mut self.driver),
        }
    }

    fn hurry(&mut self) {
        self.driver.hurry();
    }

    fn set_reading(&mut self, id: ConnectionId, is_reading: bool) {
        self.driver.set_reading(id, is_reading);
    }

    fn close(&mut self, id: ConnectionId) {
        if let Some(tunnel) = tunnel(&mut self.tunnels, id) {
            tunnel.close(&self.driver);
        }
        self.driver.close(id);
    }

    fn may_release(&self, id: ConnectionId) -> bool {
        let tunnel = self.tunnels.get(id).and_then(Option::as_ref);
        tunnel.is_none_or(|tunnel| tunnel.is_quiet())
    }

    fn release(&mut self, id: ConnectionId) {
        self.driver.release(id);
    }

    fn attach(&mut self, id: ConnectionId, socket: ReleasedSocket) {
        self.connect(id, *socket.downcast().expect("a transport has released it"));
    }

    fn poll(&mut self, core: &mut Core) {
        self.driver.gather(None).expect("the socket driver works");
        self.report(core);
    }
}
