//! A blocking connection to another server, for commands whose replies are one line or one string.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use tessera_protocol::parse_integer;

use super::{Stream, connect};
use crate::config::Config;

/// A longer reply is not one of those expected.
const MAX_LINE: u64 = 64 * 1024;

/// The AUTH command for a user, who may be empty.
pub(crate) fn auth<'a>(user: &'a [u8], password: &'a [u8]) -> Vec<&'a [u8]> {
    let mut words = vec![&b"AUTH"[..], user, password];
    words.retain(|word| !word.is_empty());
    words
}

pub(crate) struct Failure {
    /// All the requests had been written.
    pub(crate) was_reading: bool,
    pub(crate) cause: io::Error,
}

impl Failure {
    pub(crate) fn is_timeout(&self) -> bool {
        matches!(
            self.cause.kind(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut
        )
    }
}

fn failed(was_reading: bool) -> impl Fn(io::Error) -> Failure {
    move |cause| Failure { was_reading, cause }
}

pub(crate) struct Peer {
    pub(crate) address: (String, u16),
    stream: Option<BufReader<Stream>>,
}

impl Peer {
    pub(crate) fn new(host: String, port: u16) -> Self {
        let (address, stream) = ((host, port), None);
        Self { address, stream }
    }

    /// Whether a connection is kept from the last exchange.
    pub(crate) fn is_kept(&self) -> bool {
        self.stream.is_some()
    }

    /// Sends `count` requests, and reports each reply: nothing of a success, and an error's text.
    pub(crate) fn exchange(
        &mut self,
        config: &Config,
        timeout: Duration,
        requests: &[u8],
        count: usize,
        mut on_reply: impl FnMut(Result<(), &[u8]>),
    ) -> Result<(), Failure> {
        self.connect(config, timeout)?;
        self.go_on(requests, count, |reply| on_reply(reply.map(drop)))
    }

    /// Makes sure of a connection.
    pub(crate) fn connect(&mut self, config: &Config, timeout: Duration) -> Result<(), Failure> {
        self.reach(config, timeout).map(drop)
    }

    /// The same, and tells whether it is a new one.
    pub(crate) fn reach(&mut self, config: &Config, timeout: Duration) -> Result<bool, Failure> {
        (self.stream).take_if(|kept| !is_quiet(kept.get_ref().socket()));
        let (is_new, (host, port)) = (self.stream.is_none(), &self.address);
        if is_new {
            let stream = connect(host, *port, config.transport.tls_cluster, config, timeout);
            self.stream = Some(BufReader::new(stream.map_err(failed(false))?));
        }
        self.with_stream(false, |stream| {
            let socket = stream.get_ref().socket();
            socket.set_read_timeout(Some(timeout))?;
            socket.set_write_timeout(Some(timeout)).map(|()| is_new)
        })
    }

    /// Does something on the present connection, which ends if that fails.
    fn with_stream<T>(
        &mut self,
        is_reading: bool,
        action: impl FnOnce(&mut BufReader<Stream>) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let stream = self.stream.as_mut().ok_or(ErrorKind::NotConnected.into());
        let outcome = stream.and_then(action);
        self.stream.take_if(|_| outcome.is_err());
        outcome.map_err(failed(is_reading))
    }

    /// Waits so long at most for a reply to begin, and tells whether a read would now return.
    pub(crate) fn has_news(&self, millis: u16) -> bool {
        self.stream.as_ref().is_none_or(|stream| {
            let socket = PollFd::new(stream.get_ref().socket().as_fd(), PollFlags::POLLIN);
            !stream.buffer().is_empty() || poll(&mut [socket], millis).is_ok_and(|ready| ready > 0)
        })
    }

    pub(crate) fn send(&mut self, requests: &[u8]) -> Result<(), Failure> {
        self.with_stream(false, |stream| {
            stream.get_mut().write_all(requests)?;
            stream.get_mut().flush()
        })
    }

    /// Reads the text of one reply, or of its error. A string takes memory only as it arrives.
    pub(crate) fn receive(&mut self) -> Result<Result<Vec<u8>, Vec<u8>>, Failure> {
        self.with_stream(true, |stream| {
            let (mut line, mut string) = (Vec::new(), Vec::new());
            stream
                .by_ref()
                .take(MAX_LINE)
                .read_until(b'\n', &mut line)?;
            let len = match line.strip_suffix(b"\r\n") {
                Some([b'-', text @ ..]) => return Ok(Err(text.into())),
                Some([b'+' | b':', text @ ..]) => return Ok(Ok(text.into())),
                Some([b'$', len @ ..]) => parse_integer(len).and_then(|it| it.try_into().ok()),
                _ => None,
            };
            let len: u64 = len.ok_or(ErrorKind::UnexpectedEof)?;
            stream.by_ref().take(len).read_to_end(&mut string)?;
            stream.read_exact(&mut [0; 2]).map(|()| Ok(string))
        })
    }

    /// As `exchange`, but only on the present connection, and with the text of a success too.
    pub(crate) fn go_on(
        &mut self,
        requests: &[u8],
        count: usize,
        mut on_reply: impl FnMut(Result<&[u8], &[u8]>),
    ) -> Result<(), Failure> {
        self.send(requests)?;
        for _ in 0..count {
            on_reply(self.receive()?.as_deref().map_err(Vec::as_slice));
        }
        Ok(())
    }
}

/// Between exchanges, anything to read is the end of the connection.
fn is_quiet(socket: &std::net::TcpStream) -> bool {
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    let peek = socket2::SockRef::from(socket)
        .recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], flags);
    peek.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
