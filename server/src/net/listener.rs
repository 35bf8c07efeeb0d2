//! Accepts connections, and hands each to the core that has the fewest.
//!
//! One thread accepts for all cores. `SO_REUSEPORT` would spread connections unevenly, and would
//! let a second server start on the same port.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::Door;
use crate::clients::Endpoints;
use crate::config::Config;
use crate::process::clock_micros;
use crate::server::Server;
use crate::stats::Counter;

const PROTECTED: &str = "-DENIED Tessera is running in protected mode: no password is set, so only \
    connections from the loopback interface are accepted. To let other hosts in, set a password with \
    requirepass. If this server cannot be reached from an untrusted network, you may instead start it \
    with --protected-mode no, or send CONFIG SET protected-mode no from this host.\r\n";
const FULL: &str = "-ERR max number of clients reached\r\n";

pub(crate) struct Listener {
    sockets: Vec<TcpListener>,
}

impl Listener {
    pub(crate) fn bind(config: &Config) -> io::Result<Self> {
        let mut sockets = Vec::new();
        for written in config.bind.iter().filter(|_| config.port != 0) {
            let name = written.strip_prefix('-').unwrap_or(written);
            match listen(name, config) {
                Ok(socket) => sockets.push(socket),
                Err(error) if name != written && error.kind() != ErrorKind::AddrInUse => {
                    tracing::info!("Not listening on the optional address {name}: {error}");
                }
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "cannot listen on {name} port {}: {error}",
                        config.port
                    )));
                }
            }
        }
        if sockets.is_empty() {
            return Err(io::Error::other(
                "there is nothing to listen on: check port and bind",
            ));
        }
        Ok(Self { sockets })
    }

    /// Accepts connections until one of `stops` is readable, and tells which.
    pub(crate) fn run(
        &self,
        server: &Server,
        doors: &[Arc<Door>],
        stops: &[BorrowedFd],
    ) -> io::Result<usize> {
        let descriptors = stops
            .iter()
            .copied()
            .chain(self.sockets.iter().map(AsFd::as_fd));
        let mut watched: Vec<_> = descriptors
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        loop {
            match poll(&mut watched, PollTimeout::NONE) {
                Err(nix::Error::EINTR) => continue,
                result => result?,
            };
            for (index, _) in watched
                .iter()
                .enumerate()
                .filter(|(_, watched)| watched.any() == Some(true))
            {
                match index.checked_sub(stops.len()) {
                    None => return Ok(index),
                    Some(index) => accept(&self.sockets[index], server, doors),
                }
            }
        }
    }
}

fn listen(name: &str, config: &Config) -> io::Result<TcpListener> {
    let host = match name {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let address = (host, config.port)
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(config.tcp_backlog)?;
    Ok(socket.into())
}

fn accept(listener: &TcpListener, server: &Server, doors: &[Arc<Door>]) {
    match listener.accept() {
        Ok((socket, remote)) => {
            if let Err(error) = admit(socket, remote, server, doors) {
                tracing::debug!("Lost a new connection from {remote}: {error}");
            }
        }
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
            ) => {}
        Err(error) => {
            tracing::warn!("Cannot accept a connection: {error}");
            // The cause, such as a lack of descriptors, will still be there at once.
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

fn admit(
    mut socket: TcpStream,
    remote: SocketAddr,
    server: &Server,
    doors: &[Arc<Door>],
) -> io::Result<()> {
    let config = server.config();
    let is_exposed =
        config.protected_mode && config.requirepass.is_empty() && !remote.ip().is_loopback();
    if is_exposed || server.clients.len() >= config.maxclients {
        server.stats.add(0, Counter::RejectedConnections, 1);
        // A new socket has room for this, so the write does not wait.
        return socket.write_all(if is_exposed { PROTECTED } else { FULL }.as_bytes());
    }
    socket.set_nodelay(true)?;
    if config.tcp_keepalive > 0 {
        // Linux takes no longer time.
        let idle = Duration::from_secs(config.tcp_keepalive.min(32_767));
        let interval = (idle / 3).max(Duration::from_secs(1));
        let keepalive = TcpKeepalive::new()
            .with_time(idle)
            .with_interval(interval)
            .with_retries(3);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    }
    let endpoints = Endpoints {
        remote,
        local: socket.local_addr()?,
        descriptor: socket.as_raw_fd(),
    };
    let client = server.clients.admit(endpoints, clock_micros() / 1000);
    server.stats.add(0, Counter::ConnectionsReceived, 1);
    doors[server.clients.core_of(client.id)].let_in(client, socket.into());
    Ok(())
}
