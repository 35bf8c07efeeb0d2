//! A blocking connection to another server, for commands whose replies are one line.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::Duration;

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
        self.stream = Some(self.take_stream(config, timeout).map_err(failed(false))?);
        Ok(())
    }

    /// As `exchange`, but only on the present connection, and with the text of a success too.
    pub(crate) fn go_on(
        &mut self,
        requests: &[u8],
        count: usize,
        mut on_reply: impl FnMut(Result<&[u8], &[u8]>),
    ) -> Result<(), Failure> {
        let stream = self.stream.take().ok_or(ErrorKind::NotConnected.into());
        let mut stream = stream.map_err(failed(false))?;
        let out = stream.get_mut();
        (out.write_all(requests).and_then(|()| out.flush())).map_err(failed(false))?;
        let mut line = Vec::new();
        for _ in 0..count {
            line.clear();
            (stream.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)).map_err(failed(true))?;
            match line.strip_suffix(b"\r\n") {
                Some([b'-', text @ ..]) => on_reply(Err(text)),
                Some([b'+' | b':', text @ ..]) => on_reply(Ok(text)),
                _ => return Err(failed(true)(ErrorKind::UnexpectedEof.into())),
            }
        }
        self.stream = Some(stream);
        Ok(())
    }

    /// The connection that was kept, unless the peer has closed it since, or else a new one.
    fn take_stream(&mut self, config: &Config, timeout: Duration) -> io::Result<BufReader<Stream>> {
        let stream = match self
            .stream
            .take()
            .filter(|kept| is_quiet(kept.get_ref().socket()))
        {
            Some(kept) => kept,
            None => {
                let (host, port) = &self.address;
                BufReader::new(connect(
                    host,
                    *port,
                    config.transport.tls_cluster,
                    config,
                    timeout,
                )?)
            }
        };
        let socket = stream.get_ref().socket();
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(stream)
    }
}

/// Between exchanges, anything to read is the end of the connection.
fn is_quiet(socket: &std::net::TcpStream) -> bool {
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    let peek = socket2::SockRef::from(socket)
        .recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], flags);
    peek.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
