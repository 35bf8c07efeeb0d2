//! A server, and how a connection to it opens.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tessera_protocol::encode_request;

use crate::options::Options;
use crate::reply::{Inbox, excerpt};

pub(crate) struct Target {
    host: String,
    port: u16,
    resp3: bool,
    pub(crate) timeout: Duration,
}

impl Target {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            host: options.host.clone(),
            port: options.port,
            resp3: options.resp == 3,
            timeout: options.timeout,
        }
    }

    /// Connects, greets the server, and runs `commands`, none of which may fail.
    pub(crate) fn open(&self, commands: &[String]) -> Result<(TcpStream, Inbox)> {
        let mut stream = self.connect().context("cannot connect")?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout))?;
        let mut inbox = Inbox::default();
        let greeting = if self.resp3 { "HELLO 3" } else { "PING" };
        for command in [greeting]
            .into_iter()
            .chain(commands.iter().map(String::as_str))
        {
            self.call(&mut stream, &mut inbox, command)
                .with_context(|| format!("{command} failed"))?;
        }
        Ok((stream, inbox))
    }

    /// Runs `commands`, if there are any, on a connection of their own.
    pub(crate) fn call_all(&self, commands: &[String]) -> Result<()> {
        if !commands.is_empty() {
            self.open(commands)?;
        }
        Ok(())
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        outcome
    }

    fn call(&self, stream: &mut TcpStream, inbox: &mut Inbox, command: &str) -> Result<()> {
        let mut request = Vec::new();
        encode_request(&mut request, &command.split(' ').collect::<Vec<_>>());
        stream.write_all(&request)?;
        let sent = Instant::now();
        while sent.elapsed() < self.timeout {
            match inbox.fill(stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            match inbox.next()?.map(|reply| reply.error) {
                Some(Some(error)) => bail!("{}", excerpt(error)),
                Some(None) => return Ok(()),
                None => {}
            }
        }
        Err(stalled(self.timeout))
    }
}

pub(crate) fn stalled(timeout: Duration) -> anyhow::Error {
    anyhow::anyhow!("no reply within {timeout:?} (--timeout)")
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.host.contains(':') {
            write!(out, "[{}]:{}", self.host, self.port)
        } else {
            write!(out, "{}:{}", self.host, self.port)
        }
    }
}
