//! One socket to a server, with or without TLS. It blocks until it is registered.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;
use socket2::{SockAddr, Socket};
use tessera_protocol::{Frame, encode_request};

use crate::net::reply::{Inbox, excerpt};

pub(crate) struct Link {
    stream: Stream,
    pub(crate) inbox: Inbox,
    /// How much of the output the stream has taken.
    written: usize,
    /// What is left to send of a greeting that nobody waits for, and the replies that it is owed.
    greeting: Vec<u8>,
    unanswered: usize,
    pub(super) peer: SockAddr,
}

impl Link {
    pub(crate) fn new(mut socket: Socket, mut tls: Option<ClientConnection>) -> Result<Self> {
        if let Some(tls) = &mut tls {
            match tls.complete_io(&mut socket) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Err(error).context("the TLS handshake failed");
                }
                _ if tls.is_handshaking() => bail!("the server does not answer in TLS"),
                _ => {}
            }
        }
        let peer = socket.peer_addr()?;
        Ok(Self::unready(socket, peer, tls, &[]))
    }

    /// A link whose handshakes and `greeting` go ahead of its first commands, without a wait.
    pub(super) fn unready(
        socket: Socket,
        peer: SockAddr,
        tls: Option<ClientConnection>,
        greeting: &[Vec<Vec<u8>>],
    ) -> Self {
        let mut bytes = Vec::new();
        (greeting.iter()).for_each(|words| encode_request(&mut bytes, words));
        Self {
            stream: Stream {
                socket,
                tls: tls.map(Box::new),
                blocks: true,
            },
            inbox: Inbox::default(),
            written: 0,
            greeting: bytes,
            unanswered: greeting.len(),
            peer,
        }
    }

    /// Waits for the reply, which may not be an error.
    pub(crate) fn call(&mut self, words: &[impl AsRef<[u8]>], timeout: Duration) -> Result<Frame> {
        let mut request = Vec::new();
        encode_request(&mut request, words);
        self.stream.write_all(&request)?;
        self.stream.flush()?;
        let sent = Instant::now();
        while sent.elapsed() < timeout {
            match self.inbox.fill(&mut self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            if let Some(reply) = self.inbox.next()? {
                if let Some(error) = reply.error {
                    bail!("{}", excerpt(error));
                }
                return reply.frame();
            }
        }
        Err(stalled(timeout))
    }

    /// Events are edge-triggered, so the registration never changes.
    pub(crate) fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        self.stream.socket.set_nonblocking(true)?;
        self.stream.blocks = false;
        let (fd, both) = (
            self.stream.socket.as_raw_fd(),
            Interest::READABLE | Interest::WRITABLE,
        );
        Ok(registry.register(&mut SourceFd(&fd), token, both)?)
    }

    /// Reads once, and tells whether more may be waiting. A short read has emptied the socket,
    /// which saves the call that would only fail.
    pub(crate) fn read(&mut self) -> Result<bool> {
        let more = match self.inbox.fill(&mut self.stream) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            outcome => outcome.context("connection lost")?,
        };
        while self.unanswered > 0
            && let Some(reply) = self.inbox.next()?
        {
            if let Some(error) = reply.error {
                bail!(
                    "a new connection was refused: {}",
                    unquoted(&excerpt(error))
                );
            }
            self.unanswered -= 1;
        }
        Ok(more)
    }

    /// Sends what it can of `bytes`, which the caller may only append to.
    pub(crate) fn flush(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        match self.send(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => outcome.context("connection lost")?,
        }
        // Dropping the written part only once it is the larger half keeps the copying linear.
        if 2 * self.written >= bytes.len() {
            bytes.drain(..self.written);
            self.written = 0;
        }
        Ok(())
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        while !self.greeting.is_empty() {
            let len = self.stream.write(&self.greeting)?;
            self.greeting.drain(..len);
        }
        while self.written < bytes.len() {
            self.written += self.stream.write(&bytes[self.written..])?;
        }
        self.stream.flush()
    }
}

/// A server that does not know AUTH quotes its arguments. This is the excerpt before any quote.
pub(super) fn unquoted(excerpt: &str) -> &str {
    let before = excerpt.split(['\\', '`']).next();
    before.unwrap_or_default().trim_end()
}

pub(crate) fn stalled(timeout: Duration) -> anyhow::Error {
    anyhow!("no reply within {timeout:?} (--timeout)")
}

struct Stream {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
    blocks: bool,
}

impl Read for Stream {
    /// As on a plain socket, a short read that does not block leaves nothing behind.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return self.socket.read(buffer);
        };
        let mut filled = 0;
        while filled < buffer.len() && (filled == 0 || !self.blocks) {
            match read_tls(tls, &mut self.socket, &mut buffer[filled..]) {
                Ok(0) => break,
                Ok(len) => filled += len,
                // The end of a connection is met again at the next read.
                Err(error) if filled > 0 && error.kind() != ErrorKind::InvalidData => break,
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}

fn read_tls(
    tls: &mut ClientConnection,
    socket: &mut Socket,
    buffer: &mut [u8],
) -> io::Result<usize> {
    loop {
        match tls.reader().read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
            outcome => return outcome,
        }
        tls.read_tls(socket)?;
        (tls.process_new_packets())
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // With its buffer empty, TLS takes some of the bytes unless its handshake holds them up.
        self.flush()?;
        match &mut self.tls {
            Some(tls) => match tls.writer().write(bytes)? {
                0 => Err(ErrorKind::WouldBlock.into()),
                len => Ok(len),
            },
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
