//! Joins a core to its socket driver, with TLS in between for the connections that have it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tessera_protocol::Output;
use tessera_shard::Millis;

use super::driver::{Driver, Event, place};
use super::intake::Intake;
use super::tls::Tunnel;
use super::worker::{Arrival, Door};
use crate::order::{Core, Slot, Sockets};
use crate::process::clock_micros;

pub(super) struct Transport<D> {
    pub(super) driver: D,
    door: Arc<Door>,
    /// By slot. It stays empty on a server without TLS.
    tunnels: Vec<Option<Box<Tunnel>>>,
    /// The deadlines of unfinished handshakes.
    handshakes: BTreeSet<(Millis, Slot)>,
    /// What a tunnel has just decrypted.
    plaintext: Vec<u8>,
}

#[inline]
fn tunnel(tunnels: &mut [Option<Box<Tunnel>>], slot: Slot) -> Option<&mut Tunnel> {
    tunnels.get_mut(slot)?.as_deref_mut()
}

/// Leads input to a connection's tunnel if it has one, or else to the core.
struct Inlet<'a, 's> {
    core: &'a mut Core<'s>,
    tunnels: &'a mut [Option<Box<Tunnel>>],
    plaintext: &'a mut Vec<u8>,
}

impl Intake for Inlet<'_, '_> {
    #[inline]
    fn take(&mut self, slot: Slot, bytes: &[u8]) {
        match tunnel(self.tunnels, slot) {
            None => self.core.received(slot, bytes),
            Some(tunnel) => tunnel.decrypt(bytes, self.plaintext),
        }
    }

    #[inline]
    fn room(&mut self, slot: Slot) -> Option<&mut Vec<u8>> {
        match tunnel(self.tunnels, slot) {
            None => self.core.room(slot),
            Some(_) => None,
        }
    }

    fn filled(&mut self, slot: Slot, len: usize) {
        self.core.filled(slot, len);
    }
}

impl<D: Driver> Transport<D> {
    pub(super) fn new(driver: D, door: Arc<Door>) -> Self {
        Self {
            driver,
            door,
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
        while let Ok(arrival) = self.door.arrivals.1.try_recv() {
            self.open(arrival, core);
        }
        while let Some(&(deadline, slot)) = self.handshakes.first()
            && deadline <= core.now()
        {
            self.handshakes.pop_first();
            let tunnel = tunnel(&mut self.tunnels, slot).expect("it outlives its deadline");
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
        self.driver.next_event(&mut Inlet {
            core,
            tunnels: &mut self.tunnels,
            plaintext: &mut self.plaintext,
        })
    }

    #[inline]
    fn pass_on(&mut self, event: Event, core: &mut Core) {
        match event {
            Event::Received(slot) => {
                if let Some(tunnel) = tunnel(&mut self.tunnels, slot) {
                    if tunnel.finish_handshake(core) {
                        self.handshakes.remove(&(tunnel.deadline, slot));
                    }
                    tunnel.deliver(&self.plaintext, &mut self.driver, core);
                    self.plaintext.clear();
                }
                core.run_due(self);
            }
            Event::Sent(slot, len, buffer) => match (tunnel(&mut self.tunnels, slot), buffer) {
                (None, buffer) => core.sent(slot, len, buffer),
                (Some(tunnel), Some(_)) => tunnel.sent(&mut self.driver, core),
                (Some(_), None) => {}
            },
            Event::InputEnded(slot) => core.input_ended(slot),
            Event::SendFailed(slot) => match tunnel(&mut self.tunnels, slot) {
                None => core.send_failed(slot),
                Some(tunnel) => tunnel.send_failed(core),
            },
            Event::Closed(slot) => {
                if let Some(tunnel) = self.tunnels.get_mut(slot).and_then(Option::take) {
                    self.handshakes.remove(&(tunnel.deadline, slot));
                }
                core.closed(slot);
            }
            Event::Timer | Event::Other => {}
        }
    }

    fn open(&mut self, arrival: Arrival, core: &mut Core) {
        let slot = core.open(arrival.client);
        self.driver.attach(slot, arrival.socket);
        if let Some(mut tunnel) = arrival.tunnel {
            tunnel.slot = slot;
            self.handshakes.insert((tunnel.deadline, slot));
            *place(&mut self.tunnels, slot) = Some(tunnel);
        }
    }
}

impl<D: Driver> Sockets for Transport<D> {
    #[inline]
    fn send(&mut self, slot: Slot, output: Output) {
        match tunnel(&mut self.tunnels, slot) {
            None => self.driver.send(slot, output),
            Some(tunnel) => tunnel.send(output, &mut self.driver),
        }
    }

    fn hurry(&mut self) {
        self.driver.hurry();
    }

    fn set_reading(&mut self, slot: Slot, is_reading: bool) {
        self.driver.set_reading(slot, is_reading);
    }

    fn close(&mut self, slot: Slot) {
        if let Some(tunnel) = tunnel(&mut self.tunnels, slot) {
            tunnel.close(&self.driver);
        }
        self.driver.close(slot);
    }

    fn poll(&mut self, core: &mut Core) {
        self.driver.gather(None).expect("the socket driver works");
        self.report(core);
    }
}
