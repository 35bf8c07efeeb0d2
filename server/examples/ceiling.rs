//! The most that a server could do on Tessera's ring: this one only sends canned replies.
//!
//! It neither parses nor stores. A request of two words gets a 32-byte value, and any other gets
//! `OK`, so it passes for a server under GETs or SETs whose keys and values hold no `*`.
//! `scripts/bench cache` measures it.

#![expect(dead_code, reason = "the server's driver does more than this needs")]

#[path = "../src/net/buffers.rs"]
mod buffers;
#[path = "../src/net/driver.rs"]
mod driver;
#[path = "../src/net/inflow.rs"]
mod inflow;
#[path = "../src/net/ring.rs"]
mod ring;

/// What the driver's files need of the server.
mod order {
    pub(crate) type ConnectionId = usize;
}
mod worker {
    pub(crate) struct Inlet {
        pub(crate) waker: nix::sys::eventfd::EventFd,
    }
}

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use driver::{Driver, Event};
use inflow::Inflow;
use nix::sys::eventfd::EventFd;
use ring::Ring;
use slab::Slab;
use worker::Inlet;

const VALUE: &[u8] = b"$32\r\nxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\r\n";
/// Any wait is given this deadline, a day after its present time.
const WAIT: (i64, i64) = (86_400_000, 0);

#[derive(Default)]
struct Connection {
    output: Vec<u8>,
    /// The buffer of the last send, unless that is under way.
    spare: Option<Vec<u8>>,
    /// The last input ended between a `*` and its count.
    is_before_count: bool,
}

impl Connection {
    fn answer(&mut self, input: &[u8]) {
        let carried = self.is_before_count.then_some(0);
        let counts = memchr::memchr_iter(b'*', input).map(|star| star + 1);
        self.is_before_count = false;
        for at in carried.into_iter().chain(counts) {
            match input.get(at) {
                Some(b'2') => self.output.extend_from_slice(VALUE),
                Some(_) => self.output.extend_from_slice(b"+OK\r\n"),
                None => self.is_before_count = true,
            }
        }
    }
}

impl Inflow for Slab<Connection> {
    fn take(&mut self, id: usize, bytes: &[u8]) {
        self[id].answer(bytes);
    }

    fn room(&mut self, _: usize) -> Option<&mut Vec<u8>> {
        None
    }

    fn filled(&mut self, _: usize, _: usize) {}
}

fn main() -> io::Result<()> {
    let mut arguments = std::env::args().skip_while(|word| word != "--port");
    let Some(Ok(port)) = arguments.nth(1).map(|port| port.parse()) else {
        return Err(io::Error::other("usage: ceiling --port PORT"));
    };
    let inlet = Arc::new(Inlet {
        waker: EventFd::new()?,
    });
    let ring = Ring::new(inlet.clone())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let (admit, admitted) = crossbeam_channel::unbounded();
    std::thread::spawn(move || accept(&listener, &admit, &inlet).expect("it can accept"));
    serve(ring, &admitted)
}

fn accept(listener: &TcpListener, admit: &Sender<TcpStream>, inlet: &Inlet) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        admit.send(stream).map_err(io::Error::other)?;
        inlet.waker.write(1)?;
    }
}

fn serve(mut ring: Ring, admitted: &Receiver<TcpStream>) -> io::Result<()> {
    let mut connections = Slab::<Connection>::new();
    let mut touched = Vec::new();
    loop {
        ring.gather(Some(WAIT))?;
        while let Some(event) = ring.next_event(&mut connections) {
            match event {
                Event::Received(id) => touched.push(id),
                Event::Sent(id, _, Some(mut buffer)) => {
                    buffer.clear();
                    connections[id].spare = Some(buffer);
                    touched.push(id);
                }
                Event::InputEnded(id) => {
                    connections[id].output.clear();
                    ring.close(id);
                }
                Event::Closed(id) => _ = connections.remove(id),
                _ => {}
            }
        }
        for id in touched.drain(..) {
            if let Some(connection) = connections.get_mut(id)
                && !connection.output.is_empty()
                && let Some(spare) = connection.spare.take()
            {
                ring.send(id, std::mem::replace(&mut connection.output, spare).into());
            }
        }
        for stream in admitted.try_iter() {
            let id = connections.insert(Connection {
                spare: Some(Vec::new()),
                ..Connection::default()
            });
            ring.attach(id, stream.into());
        }
    }
}
