//! Where a server listens, and how `--target` says so.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use fluent_uri::Uri;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

const DEFAULT_PORT: u16 = 6379;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    pub(crate) fn host(&self) -> &str {
        match self {
            Self::Tcp { host, .. } => host,
            Self::Unix(_) => "localhost",
        }
    }

    pub(crate) fn connect(&self, timeout: Duration) -> io::Result<Socket> {
        let socket = match self {
            Self::Tcp { host, port } => {
                let mut outcome = Err(io::Error::other("the name has no address"));
                for address in (host.as_str(), *port).to_socket_addrs()? {
                    outcome = outcome
                        .or_else(|_| std::net::TcpStream::connect_timeout(&address, timeout));
                }
                let stream = outcome?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            Self::Unix(path) => {
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                // This also bounds the wait for room in the listener's backlog.
                socket.set_write_timeout(Some(timeout))?;
                socket.connect(&SockAddr::unix(path)?)?;
                socket
            }
        };
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(socket)
    }
}

/// Connects again to an address that has answered before. TCP's handshake goes on in the background.
pub(super) fn connect_again(peer: &SockAddr, timeout: Duration) -> io::Result<Socket> {
    let socket = Socket::new(peer.domain(), Type::STREAM, None)?;
    socket.set_write_timeout(Some(timeout))?;
    if !peer.is_unix() {
        socket.set_tcp_nodelay(true)?;
        // An orderly close would hold its port for a minute, and ports would soon run out.
        socket.set_linger(Some(Duration::ZERO))?;
        socket.set_nonblocking(true)?;
    }
    match socket.connect(peer) {
        Err(error) if error.raw_os_error() != Some(Errno::INPROGRESS.raw_os_error()) => Err(error),
        _ => Ok(socket),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(out, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(out),
        }
    }
}

/// What one `--target` says. The other options fill in the rest.
#[derive(Debug, PartialEq)]
pub(crate) struct Locator {
    pub(crate) label: Option<String>,
    pub(crate) address: Address,
    pub(crate) tls: Option<bool>,
    pub(crate) user: Option<Vec<u8>>,
    pub(crate) password: Option<Vec<u8>>,
    pub(crate) db: Option<u32>,
}

impl Locator {
    pub(crate) fn bare(address: Address) -> Self {
        Self {
            label: None,
            address,
            tls: None,
            user: None,
            password: None,
            db: None,
        }
    }

    /// The error never repeats the text, which may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (label, text) = match text.split_once('=') {
            Some((label, _)) if label.contains("://") || label.starts_with(['/', '.']) => {
                (None, text)
            }
            Some((label, rest)) => (Some(label.to_owned()), rest),
            None => (None, text),
        };
        let path = text.strip_prefix("unix://").unwrap_or(text);
        let locator = if path.starts_with(['/', '.']) {
            Self::bare(Address::Unix(path.into()))
        } else if text.contains("://") {
            Self::from_url(text)?
        } else {
            // A password with `=` in it would have been taken for a label, and shown.
            ensure!(
                !text.contains('@'),
                "credentials need a redis:// or rediss:// URL"
            );
            let tls = None;
            let url = Self::from_url(&format!("redis://{text}"))?;
            Self { tls, ..url }
        };
        Ok(Self { label, ..locator })
    }

    fn from_url(text: &str) -> Result<Self> {
        let url = Uri::parse(text).ok().context(
            "expected HOST:PORT, a redis:// or rediss:// URL with special characters \
             percent-encoded, or a socket's path",
        )?;
        let tls = match url.scheme().as_str() {
            "redis" => false,
            "rediss" => true,
            _ => bail!("the scheme must be redis, rediss or unix"),
        };
        let db = match url.path().as_str().trim_start_matches('/') {
            "" => Some(None),
            number => number.parse().ok().map(Some),
        };
        let db = (db.filter(|_| !url.has_query() && !url.has_fragment()))
            .context("only a database's number may follow the port")?;
        let authority = url.authority().context("the host is missing")?;
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        ensure!(!host.is_empty(), "the host is missing");
        let port = authority.port_to_u16().context("the port is too large")?;
        let port = port.unwrap_or(DEFAULT_PORT);
        // As in redis-cli, a word without a colon is the password.
        let (user, password) = match authority.userinfo() {
            Some(both) => (both.split_once(':')).map_or((None, Some(both)), |(user, password)| {
                (Some(user), Some(password))
            }),
            None => (None, None),
        };
        Ok(Self {
            tls: Some(tls),
            db,
            user: (user.filter(|user| !user.is_empty()))
                .map(|user| user.decode().to_bytes().into()),
            password: password.map(|password| password.decode().to_bytes().into()),
            ..Self::bare(Address::Tcp { host, port })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, expected) in [
            ("cache", "|cache:6379|None|:"),
            ("a/b: c=[::1]:7000", "a/b: c|[::1]:7000|None|:"),
            ("redis://s=cret@h:1/0", "|h:1|Some(false)|:s=cret"),
            ("a/b=rediss://me:p%40ss@h", "a/b|h:6379|Some(true)|me:p@ss"),
            ("unix:///run/a=b.sock", "|/run/a=b.sock|None|:"),
            ("local=./t.sock", "local|./t.sock|None|:"),
        ] {
            let found = Locator::parse(text).unwrap();
            let word = |word: Option<Vec<u8>>| String::from_utf8(word.unwrap_or_default()).unwrap();
            let (user, password) = (word(found.user), word(found.password));
            let (label, address) = (found.label.unwrap_or_default(), found.address);
            assert_eq!(
                format!("{label}|{address}|{:?}|{user}:{password}", found.tls),
                expected
            );
        }
    }

    #[test]
    fn errors_never_repeat_a_password() {
        for text in [
            "",
            "http://:secret@h",
            "redis://:secret @h",
            "redis://:secret@h:99999",
            "redis://:secret@h/x",
            "redis://:1#secret@h",
            "me:secret=@h",
        ] {
            let error = format!("{:#}", Locator::parse(text).unwrap_err());
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
