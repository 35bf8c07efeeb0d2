//! One connection, which has logged in.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tessera_protocol::{Frame, parse_integer, write_header};
use tessera_shard::Words;

use super::{Info, Reply};

/// How long a node may be silent when it owes a reply.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const DEFAULT_PORT: u16 = 6379;
const MAX_LINE: u64 = 64 << 10;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, DEFAULT_PORT),
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        (!host.contains(['@', '/'])).then_some(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(out, "[{}]:{}", self.host, self.port),
            false => write!(out, "{}:{}", self.host, self.port),
        }
    }
}

/// How to reach the nodes of a cluster, or one server.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// "source" or "target".
    pub(crate) role: &'static str,
    pub(crate) seed: Address,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Vec<u8>>,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    pub(crate) client_name: String,
}

impl Endpoint {
    pub(crate) fn connect(&self, address: &Address, patience: Duration) -> Result<Connection> {
        let peer = format!("the {}'s node {address}", self.role);
        let mut connection = (self.reach(address, peer.clone())).context(peer)?;
        connection.set_patience(patience)?;
        self.log_in(&mut connection)?;
        // A node may refuse either, and serve all the same.
        connection.ask(&[&"CLIENT", &"NO-TOUCH", &"ON"])?;
        let name = format!("{}:{}", self.client_name, self.role);
        connection.ask(&[&"CLIENT", &"SETNAME", &&*name])?;
        Ok(connection)
    }

    fn reach(&self, address: &Address, peer: String) -> Result<Connection> {
        let mut reached = Err(ErrorKind::AddrNotAvailable.into());
        for place in (&*address.host, address.port).to_socket_addrs()? {
            reached = reached.or_else(|_| TcpStream::connect_timeout(&place, CONNECT_PATIENCE));
        }
        let socket = reached?;
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &self.tls {
            None => Box::new(socket.try_clone()?),
            Some(config) => {
                let name = ServerName::try_from(address.host.clone())?;
                let session = ClientConnection::new(config.clone(), name)?;
                Box::new(StreamOwned::new(session, socket.try_clone()?))
            }
        };
        Ok(Connection {
            stream: BufReader::with_capacity(256 << 10, stream),
            socket,
            peer,
        })
    }

    fn log_in(&self, connection: &mut Connection) -> Result<()> {
        let Some(password) = self.password.as_deref() else {
            return Ok(());
        };
        let reply = connection.ask(&[&"AUTH", &self.user.as_deref(), &password])?;
        // Any other error's text may repeat the password.
        match reply.code() {
            None => Ok(()),
            Some(b"WRONGPASS") => bail!("{}: the user or the password is wrong", connection.peer),
            Some(_) => bail!("{} does not take a password", connection.peer),
        }
    }
}

pub(crate) trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(crate) struct Connection {
    pub(crate) stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
    /// What messages call the node.
    pub(crate) peer: String,
}

pub(super) fn encode(out: &mut Vec<u8>, words: &[&dyn Words]) {
    let count: usize = words.iter().map(|words| words.count()).sum();
    write_header(out, b'*', count as i64);
    words.iter().for_each(|words| words.write(out));
}

impl Connection {
    pub(crate) fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(patience))?;
        self.socket.set_write_timeout(Some(patience.max(PATIENCE)))
    }

    pub(crate) fn explain(&self, error: io::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::WouldBlock => anyhow!("{} does not answer", self.peer),
            ErrorKind::UnexpectedEof => anyhow!("{} has closed the connection", self.peer),
            _ => anyhow!("{}: {error}", self.peer),
        }
    }

    pub(super) fn write(&mut self, requests: &[u8]) -> Result<()> {
        let stream = self.stream.get_mut();
        let outcome = stream.write_all(requests).and_then(|()| stream.flush());
        outcome.map_err(|error| self.explain(error))
    }

    pub(crate) fn send(&mut self, words: &[&dyn Words]) -> Result<()> {
        let mut request = Vec::new();
        encode(&mut request, words);
        self.write(&request)
    }

    pub(crate) fn receive(&mut self) -> Result<Frame> {
        read_frame(&mut self.stream, 0).map_err(|error| self.explain(error))
    }

    /// The reply may be an error.
    pub(crate) fn ask(&mut self, words: &[&dyn Words]) -> Result<Frame> {
        self.send(words)?;
        self.receive()
    }

    pub(crate) fn call(&mut self, words: &[&dyn Words]) -> Result<Frame> {
        let reply = self.ask(words)?;
        match reply.error() {
            Some(error) => bail!("{} answers: {error}", self.peer),
            None => Ok(reply),
        }
    }

    pub(crate) fn info(&mut self, section: &str) -> Result<Info> {
        Ok(Info::of(&self.call(&[&"INFO", &section])?))
    }

    pub(crate) fn setting(&mut self, name: &str) -> Result<u64> {
        let reply = self.call(&[&"CONFIG", &"GET", &name])?;
        let value = u64::try_from(reply.field(name).integer().unwrap_or(-1));
        value.map_err(|_| anyhow!("{} does not tell its {name}", self.peer))
    }

    /// Gives `visit` all keys, some at a time, until it returns false.
    pub(crate) fn scan(&mut self, mut visit: impl FnMut(&[Frame]) -> Result<bool>) -> Result<()> {
        let mut cursor = b"0".to_vec();
        loop {
            let page = self.call(&[&"SCAN", &&cursor[..], &"COUNT", &"256"])?;
            cursor = page.item(0).bytes().into();
            if !visit(page.item(1).items())? || cursor == b"0" {
                return Ok(());
            }
        }
    }

    pub(crate) fn line(&mut self) -> Result<Vec<u8>> {
        read_line(&mut self.stream).map_err(|error| self.explain(error))
    }
}

fn malformed() -> io::Error {
    io::Error::other("its reply is not in Redis's protocol; does it need TLS?")
}

/// Without its end. A primary sends empty lines while it prepares a snapshot, and those are passed.
fn read_line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while line.is_empty() {
        let len = input.take(MAX_LINE).read_until(b'\n', &mut line)?;
        if line.pop() != Some(b'\n') {
            return Err(match len < MAX_LINE as usize {
                true => ErrorKind::UnexpectedEof.into(),
                false => malformed(),
            });
        }
    }
    line.pop_if(|last| *last == b'\r');
    Ok(line)
}

/// Reads RESP2. Memory grows as bytes arrive, whatever length is announced.
fn read_frame(input: &mut impl BufRead, depth: usize) -> io::Result<Frame> {
    let line = read_line(input)?;
    let (marker, text) = line.split_first().ok_or_else(malformed)?;
    Ok(match (marker, parse_integer(text)) {
        (b'+', _) => Frame::Status(text.into()),
        (b'-', _) => Frame::Error(text.into()),
        (b':', Some(number)) => Frame::Integer(number),
        // An array's index may be above the highest signed number.
        (b':', None) => Frame::BigNumber(text.into()),
        (b'$' | b'*', Some(-1)) => Frame::Null,
        (b'$', Some(len @ 0..)) => {
            let mut bytes = Vec::with_capacity(len.min(1 << 20) as usize);
            input.take(len as u64).read_to_end(&mut bytes)?;
            input.read_exact(&mut [0; 2])?;
            Frame::Bulk(bytes)
        }
        (b'*', Some(len @ 0..)) if depth < MAX_DEPTH => {
            let items = (0..len).map(|_| read_frame(input, depth + 1));
            Frame::Array(items.collect::<io::Result<_>>()?)
        }
        _ => return Err(malformed()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_no_room_for_a_password() {
        let parse = |text| Address::parse(text).map(|address| address.to_string());
        assert_eq!(parse("db").as_deref(), Some("db:6379"));
        assert_eq!(parse("[::1]").as_deref(), Some("[::1]:6379"));
        assert_eq!(parse("::1:7000").as_deref(), Some("[::1]:7000"));
        for text in ["redis://db:1", "me:secret@db", "me:secret@db:1", "db:70000"] {
            assert_eq!(parse(text), None);
        }
    }

    #[test]
    fn a_reply_that_is_cut_or_endless_is_an_error() {
        let wire = b"\n*3\r\n$2\r\n\r\n\r\n:-3\r\n$-1\r\n";
        let items = vec![Frame::Bulk(b"\r\n".into()), Frame::Integer(-3), Frame::Null];
        assert_eq!(read_frame(&mut &wire[..], 0).unwrap(), Frame::Array(items));
        let cut = (0..wire.len()).map(|end| wire[..end].to_vec());
        for wire in cut.chain([b"*1\r\n".repeat(1000), b"$999999999999999\r\nab".into()]) {
            assert!(read_frame(&mut &wire[..], 0).is_err());
        }
    }
}
