//! A replica's connection to its primary. No read blocks for longer than a tick, so that one thread
//! can also acknowledge, and notice that it is no longer wanted.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use tessera_protocol::encode_request;

use super::Replication;
use super::link::Link;
use crate::diagnosis::Counter;
use crate::net::{self, Stream};

pub(super) const TICK: Duration = Duration::from_millis(100);
/// The primary hears something this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
pub(super) const READ_BYTES: usize = 256 * 1024;
/// No reply in a handshake is longer.
const MAX_LINE: u64 = 4096;

pub(super) struct Wire<'a> {
    replication: &'static Replication,
    link: &'a Link,
    stream: Stream,
    heard_at: Instant,
    spoke_at: Instant,
    /// Reading a snapshot. The primary then gets line breaks as signs of life.
    pub(super) is_loading: bool,
    /// The connection has ended, whatever a reader makes of that.
    pub(super) has_failed: bool,
}

impl<'a> Wire<'a> {
    pub(super) fn connect(replication: &'static Replication, link: &'a Link) -> io::Result<Self> {
        let (config, (host, port)) = (replication.config.get(), &link.primary);
        let timeout = Duration::from_secs(config.replication.timeout);
        let stream = net::connect(
            host,
            *port,
            config.transport.tls_replication,
            &config,
            timeout,
        )?;
        stream.socket().set_read_timeout(Some(TICK))?;
        link.connected(stream.socket())?;
        Ok(Self {
            replication,
            link,
            stream,
            heard_at: Instant::now(),
            spoke_at: Instant::now(),
            is_loading: false,
            has_failed: false,
        })
    }

    pub(super) fn send(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = Vec::new();
        encode_request(&mut request, words);
        self.write(&request)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.spoke_at = Instant::now();
        (self.stream.write_all(bytes)).and_then(|()| self.stream.flush())
    }

    pub(super) fn is_heartbeat_due(&self) -> bool {
        self.spoke_at.elapsed() >= HEARTBEAT
    }

    /// A primary that has sent all of a snapshot may be gone, and the snapshot is still good.
    pub(super) fn keep_alive(&mut self) {
        if self.is_loading && self.is_heartbeat_due() {
            _ = self.write(b"\n");
        }
    }

    /// The primary may have been silent because nothing was read.
    pub(super) fn end_loading(&mut self) {
        (self.is_loading, self.heard_at) = (false, Instant::now());
    }

    /// Gives 0 if nothing arrives within a tick.
    pub(super) fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = || self.replication.config.get().replication.timeout;
        let error = match self.stream.read(buffer) {
            Ok(0) => io::Error::other("the primary closed the connection"),
            Ok(len) => {
                self.heard_at = Instant::now();
                self.link.heard(len, self.heard_at);
                (self.replication.counters).add(0, Counter::ReplicationInputBytes, len as u64);
                return Ok(len);
            }
            Err(error)
                if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                error
            }
            Err(_) if self.heard_at.elapsed().as_secs() <= timeout() => return Ok(0),
            Err(_) => io::Error::other("the primary has been silent for repl-timeout"),
        };
        self.has_failed = true;
        Err(error)
    }
}

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.keep_alive();
            if let len @ 1.. = self.try_read(buffer)? {
                return Ok(len);
            }
        }
    }
}

/// The next line that is not empty, without its end.
pub(super) fn read_line(reader: &mut BufReader<Wire>) -> io::Result<Vec<u8>> {
    loop {
        let mut line = Vec::new();
        reader.take(MAX_LINE).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(io::Error::other("the primary sent an overlong reply"));
        } else if let text @ [_, ..] = line.trim_ascii_end() {
            return Ok(text.to_vec());
        }
    }
}
