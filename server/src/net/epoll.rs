//! The `mio` socket driver, for systems that refuse io_uring.
//!
//! A request costs one `recv` and one `send`, and a turn one `epoll_wait`. Readiness is
//! edge-triggered, and a short read shows that a socket is drained, so no call is spent on `EAGAIN`.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nix::sys::eventfd::EventFd;
use socket2::Socket;
use tessera_protocol::Output;
use tessera_shard::Millis;

use super::driver::{Driver, Event, MAX_PIECES, place};
use super::inflow::{Inflow, Reader, Reading};
use crate::order::ConnectionId;

const WAKER: Token = Token(usize::MAX);
const EVENTS_PER_TURN: usize = 1024;

struct Peer {
    socket: Socket,
    wants_input: bool,
    may_have_input: bool,
    /// No edge will announce the end of the input, so a short read proves nothing.
    has_hung_up: bool,
    is_released: bool,
    /// It is in `readable`.
    is_queued: bool,
    /// The bytes that wait for room, and how many of them are sent.
    blocked: Option<(Output, usize)>,
}

/// Sends until all is sent or the socket is full, which an edge will then follow, and tells how much.
#[inline]
fn send_some(socket: &Socket, output: &Output, sent: usize) -> io::Result<usize> {
    let mut at = sent;
    while at < output.len() {
        let (offered, result) = if output.inserts.is_empty() {
            let rest = &output.bytes[at..];
            (rest.len(), socket.send_with_flags(rest, libc::MSG_NOSIGNAL))
        } else {
            let pieces = output.after(at).take(MAX_PIECES);
            let pieces: Vec<_> = pieces.map(io::IoSlice::new).collect();
            let result = socket.send_vectored_with_flags(&pieces, libc::MSG_NOSIGNAL);
            (pieces.iter().map(|piece| piece.len()).sum(), result)
        };
        let len = match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            result => result?,
        };
        at += len;
        if len < offered {
            break;
        }
    }
    Ok(at - sent)
}

pub(super) struct Epoll {
    poll: Poll,
    readiness: Events,
    peers: Vec<Option<Peer>>,
    /// Events that are known and not reported yet.
    events: VecDeque<Event>,
    /// One of those must not wait for something else to happen.
    is_urgent: bool,
    readable: VecDeque<ConnectionId>,
    /// How many of `readable` belong to this turn.
    reads_left: usize,
    reader: Reader,
}

impl Epoll {
    /// The waker ends a wait.
    pub(super) fn new(waker: &EventFd) -> io::Result<Self> {
        let poll = Poll::new()?;
        // Every write to an eventfd is an edge, so its count never needs to be read.
        (poll.registry()).register(&mut SourceFd(&waker.as_raw_fd()), WAKER, Interest::READABLE)?;
        Ok(Self {
            poll,
            readiness: Events::with_capacity(EVENTS_PER_TURN),
            peers: Vec::new(),
            events: VecDeque::new(),
            is_urgent: false,
            readable: VecDeque::new(),
            reads_left: 0,
            reader: Reader::default(),
        })
    }

    fn report_soon(&mut self, event: Event) {
        self.events.push_back(event);
        self.is_urgent = true;
    }

    #[inline]
    fn queue_read(&mut self, id: ConnectionId) {
        if let Some(peer) = &mut self.peers[id]
            && peer.wants_input
            && peer.may_have_input
            && !std::mem::replace(&mut peer.is_queued, true)
        {
            self.readable.push_back(id);
        }
    }

    #[inline]
    fn read(&mut self, id: ConnectionId, inflow: &mut impl Inflow) -> Event {
        let Some(peer) = &mut self.peers[id] else {
            return Event::Other;
        };
        peer.is_queued = false;
        if !peer.wants_input {
            return Event::Other;
        }
        match self.reader.read(&peer.socket, id, inflow) {
            reading @ (Reading::Full | Reading::Drained(_)) => {
                peer.may_have_input = matches!(reading, Reading::Full) || peer.has_hung_up;
                self.queue_read(id);
                Event::Received(id)
            }
            Reading::Nothing => {
                peer.may_have_input = false;
                Event::Other
            }
            Reading::Ended => {
                peer.wants_input = false;
                Event::InputEnded(id)
            }
        }
    }

    /// Sends what there is room for, and tells whether the rest has to wait.
    #[inline]
    fn write(&mut self, id: ConnectionId, output: Output, sent: usize) -> bool {
        let peer = self.peers[id].as_mut().expect("the socket is open");
        let len = match send_some(&peer.socket, &output, sent) {
            Ok(len) => len,
            Err(_) => {
                self.report_soon(Event::SendFailed(id));
                return false;
            }
        };
        if sent + len == output.len() {
            (self.events).push_back(Event::Sent(id, len, Some(output.bytes)));
            return false;
        }
        peer.blocked = Some((output, sent + len));
        self.report_soon(Event::Sent(id, len, None));
        if self
            .watch(id, Interest::READABLE | Interest::WRITABLE)
            .is_err()
        {
            self.report_soon(Event::SendFailed(id));
            return false;
        }
        true
    }

    /// Room is watched only while it is awaited: a Unix socket announces it at each read by the peer.
    fn watch(&self, id: ConnectionId, interest: Interest) -> io::Result<()> {
        let source = &mut SourceFd(&self.socket(id).as_raw_fd());
        (self.poll.registry()).reregister(source, Token(id), interest)
    }

    #[inline]
    fn note_ready(&mut self, ready: &mio::event::Event) {
        let Token(id) = ready.token();
        let Some(Some(peer)) = self.peers.get_mut(id) else {
            return;
        };
        peer.has_hung_up |= ready.is_read_closed() || ready.is_error();
        peer.may_have_input |= ready.is_readable() || peer.has_hung_up;
        if (ready.is_writable() || ready.is_write_closed() || ready.is_error())
            && let Some((output, sent)) = peer.blocked.take()
            && !self.write(id, output, sent)
        {
            // To go on watching for room is harmless.
            let _ = self.watch(id, Interest::READABLE);
        }
        self.queue_read(id);
    }
}

impl Driver for Epoll {
    fn attach(&mut self, id: ConnectionId, socket: Socket) {
        let source = &mut SourceFd(&socket.as_raw_fd());
        let watched = (socket.set_nonblocking(true))
            .and_then(|()| (self.poll.registry()).register(source, Token(id), Interest::READABLE));
        if let Err(error) = watched {
            tracing::warn!("Cannot watch a new connection: {error}");
            self.report_soon(Event::InputEnded(id));
        }
        *place(&mut self.peers, id) = Some(Peer {
            socket,
            wants_input: true,
            may_have_input: false,
            has_hung_up: false,
            is_released: false,
            is_queued: false,
            blocked: None,
        });
    }

    fn socket(&self, id: ConnectionId) -> &Socket {
        &self.peers[id].as_ref().expect("it is open").socket
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, output: Output) {
        self.write(id, output, 0);
    }

    fn trim_spares(&mut self, is_quiet: bool) -> usize {
        self.reader.trim(is_quiet)
    }

    fn hurry(&mut self) {
        self.is_urgent |= !self.events.is_empty();
    }

    fn set_reading(&mut self, id: ConnectionId, is_reading: bool) {
        self.peers[id].as_mut().expect("it is open").wants_input = is_reading;
        self.queue_read(id);
    }

    fn close(&mut self, id: ConnectionId) {
        // A child process may share the socket, which would then stay watched.
        let source = &mut SourceFd(&self.socket(id).as_raw_fd());
        let _ = self.poll.registry().deregister(source);
        let _ = self.socket(id).shutdown(std::net::Shutdown::Both);
        self.peers[id] = None;
        self.report_soon(Event::Closed(id));
    }

    fn release(&mut self, id: ConnectionId) {
        let peer = self.peers[id].as_mut().expect("it is open");
        (peer.is_released, peer.wants_input) = (true, false);
        self.report_soon(Event::Quiet(id));
    }

    /// Nothing is sent without input or the core's word, so a released socket is quiet at once.
    fn detach(&mut self, id: ConnectionId) -> Option<Socket> {
        let socket = self.peers[id].take_if(|peer| peer.is_released)?.socket;
        let _ = (self.poll.registry()).deregister(&mut SourceFd(&socket.as_raw_fd()));
        Some(socket)
    }

    fn gather(&mut self, wait: Option<(Millis, Millis)>) -> io::Result<()> {
        let wait = wait.filter(|_| !self.is_urgent && self.readable.is_empty());
        let millis = wait.map_or(0, |(deadline, now)| (deadline - now).max(0));
        let mut readiness = std::mem::replace(&mut self.readiness, Events::with_capacity(0));
        match (self.poll).poll(&mut readiness, Some(Duration::from_millis(millis as u64))) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => result?,
        }
        for ready in &readiness {
            match ready.token() {
                WAKER => self.events.push_back(Event::Other),
                _ => self.note_ready(ready),
            }
        }
        (self.readiness, self.reads_left) = (readiness, self.readable.len());
        Ok(())
    }

    #[inline]
    fn next_event(&mut self, inflow: &mut impl Inflow) -> Option<Event> {
        if let Some(event) = self.events.pop_front() {
            return Some(event);
        }
        self.is_urgent = false;
        self.reads_left = self.reads_left.checked_sub(1)?;
        let id = self.readable.pop_front()?;
        Some(self.read(id, inflow))
    }
}
