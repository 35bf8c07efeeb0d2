//! An HTTP server for one GET on each connection.
//!
//! It never waits for any one client, and what a client can hold is bounded: a place among a few
//! connections, which the oldest gives up to a newcomer; a small request; and a few seconds.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Response {
    pub(super) status: &'static str,
    pub(super) body: Rc<str>,
}

impl Response {
    pub(super) fn new(status: &'static str, body: impl Into<Rc<str>>) -> Self {
        let body = body.into();
        Self { status, body }
    }
}

enum Stage {
    Reading(Vec<u8>),
    Writing {
        head: String,
        body: Rc<str>,
        sent: usize,
    },
    /// Closing a socket with unread input resets it, which could discard the response.
    Draining,
}

struct Connection {
    socket: TcpStream,
    opened: Instant,
    stage: Stage,
}

pub(super) fn serve(listeners: &[TcpListener], mut answer: impl FnMut(&str) -> Response) -> ! {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let mut ready = wait(listeners, &connections).into_iter();
        connections.retain_mut(|connection| {
            let is_over = ready.next() == Some(true)
                && (connection.advance(&mut answer))
                    .is_err_and(|error| error.kind() != ErrorKind::WouldBlock);
            !is_over && connection.opened.elapsed() < PATIENCE
        });
        for (listener, _) in listeners
            .iter()
            .zip(ready)
            .filter(|(_, is_ready)| *is_ready)
        {
            connections.extend(accept(listener));
            if connections.len() > MAX_CONNECTIONS {
                connections.pop_front();
            }
        }
    }
}

/// Tells which of the connections, and then of the listeners, are ready.
fn wait(listeners: &[TcpListener], connections: &VecDeque<Connection>) -> Vec<bool> {
    let open = connections.iter().map(|connection| {
        let events = match connection.stage {
            Stage::Writing { .. } => PollFlags::POLLOUT,
            _ => PollFlags::POLLIN,
        };
        PollFd::new(connection.socket.as_fd(), events)
    });
    let listening = (listeners.iter()).map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN));
    let mut watched: Vec<_> = open.chain(listening).collect();
    let timeout = PollTimeout::from((!connections.is_empty()).then_some(1000u16));
    // After an interruption nothing is ready, and the caller comes back.
    let _ = poll(&mut watched, timeout);
    watched.iter().map(|one| one.any() == Some(true)).collect()
}

fn accept(listener: &TcpListener) -> Option<Connection> {
    let (socket, _) = (listener.accept())
        .inspect_err(|error| {
            if !matches!(
                error.kind(),
                ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
            ) {
                // The cause, such as a lack of descriptors, will still be there at once.
                std::thread::sleep(Duration::from_millis(100));
            }
        })
        .ok()?;
    socket.set_nonblocking(true).ok()?;
    Some(Connection {
        socket,
        opened: Instant::now(),
        stage: Stage::Reading(Vec::new()),
    })
}

impl Connection {
    /// Takes one step. The end of the input is an error.
    fn advance(&mut self, answer: &mut impl FnMut(&str) -> Response) -> io::Result<()> {
        if let Stage::Writing { head, body, sent } = &mut self.stage {
            let mut parts = [head.as_bytes(), body.as_bytes()].map(IoSlice::new);
            let mut rest = &mut parts[..];
            IoSlice::advance_slices(&mut rest, *sent);
            *sent += self.socket.write_vectored(rest)?;
            if *sent == head.len() + body.len() {
                self.stage = Stage::Draining;
                self.socket.shutdown(Shutdown::Write)?;
            }
            return Ok(());
        }
        let mut buffer = [0; 4096];
        let len @ 1.. = self.socket.read(&mut buffer)? else {
            return Err(ErrorKind::UnexpectedEof.into());
        };
        if let Stage::Reading(request) = &mut self.stage {
            request.extend_from_slice(&buffer[..len]);
            if let Some(stage) = respond(request, answer) {
                self.stage = stage;
            }
        }
        Ok(())
    }
}

/// There is no response yet to a request that may still become whole.
fn respond(bytes: &[u8], answer: &mut impl FnMut(&str) -> Response) -> Option<Stage> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let Response { status, body } = match request.parse(bytes) {
        Err(_) => Response::new("400 Bad Request", ""),
        Ok(parsed) if parsed.is_partial() && bytes.len() < MAX_REQUEST => return None,
        Ok(parsed) if parsed.is_partial() => {
            Response::new("431 Request Header Fields Too Large", "")
        }
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => {
            Response::new("405 Method Not Allowed", "")
        }
        Ok(_) => answer(request.path?.split('?').next()?),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = match request.method {
        Some("HEAD") => Rc::default(),
        _ => body,
    };
    Some(Stage::Writing {
        head,
        body,
        sent: 0,
    })
}
