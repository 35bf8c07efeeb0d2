//! One end of a client's socket.

use std::fmt;
use std::net::SocketAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    /// Both ends of a Unix socket go by the path that the server listens on.
    Unix(&'static str),
}

impl Address {
    pub(crate) fn is_unix(self) -> bool {
        matches!(self, Self::Unix(_))
    }

    pub(crate) fn is_local(self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl<T: Into<SocketAddr>> From<T> for Address {
    fn from(address: T) -> Self {
        Self::Tcp(address.into())
    }
}

/// As CLIENT LIST shows it.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "{path}:0"),
        }
    }
}
