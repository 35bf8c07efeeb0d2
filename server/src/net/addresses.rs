//! The addresses that the settings stand for, and their wording in the log.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

use nix::unistd::{Gid, Group};
use socket2::Socket;

use crate::config::Config;

pub(super) const NOWHERE: &str =
    "there is nothing to listen on: check port, tls-port, unixsocket and bind";

/// `name` is a word of `bind`, without the mark of an optional one.
fn resolve(name: &str, port: u16) -> io::Result<SocketAddr> {
    let host = match name {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let addresses = (host, port).to_socket_addrs()?;
    Ok((addresses.min_by_key(SocketAddr::is_ipv6)).ok_or(ErrorKind::AddrNotAvailable)?)
}

/// Has `open` take each address of `bind`, unless the port is 0. An optional one may fail.
pub(super) fn open_each<T>(
    port: u16,
    config: &Config,
    open: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<Vec<T>> {
    let mut opened = Vec::new();
    for written in config.bind.iter().filter(|_| port != 0) {
        let name = written.strip_prefix('-').unwrap_or(written);
        match resolve(name, port).and_then(&open) {
            Ok(one) => opened.push(one),
            Err(error) if name != written && error.kind() != ErrorKind::AddrInUse => {
                tracing::info!("Not listening on the optional address {name}: {error}");
            }
            Err(error) => {
                return Err(io::Error::other(format!(
                    "cannot listen on {name} port {port}: {error}"
                )));
            }
        }
    }
    Ok(opened)
}

/// The group that the Unix socket is given, if any.
pub(super) fn socket_group(config: &Config) -> io::Result<Option<Gid>> {
    match &*config.transport.unixsocketgroup {
        "" => Ok(None),
        name => (Group::from_name(name)?.map(|group| Some(group.gid)))
            .ok_or_else(|| io::Error::other("unixsocketgroup: there is no such group")),
    }
}

/// Where these sockets listen, with the Unix socket of the settings.
pub(super) fn describe_sockets<'a>(
    sockets: impl Iterator<Item = &'a Socket>,
    config: &Config,
) -> String {
    let addresses = sockets.filter_map(|socket| socket.local_addr().ok()?.as_socket());
    describe(addresses, config)
}

/// Where a server with these settings would listen. No port is taken.
pub(crate) fn planned_addresses(config: &Config) -> io::Result<String> {
    let mut addresses = Vec::new();
    for port in [config.port, config.transport.tls_port] {
        addresses.extend(open_each(port, config, Ok)?);
    }
    if !config.transport.unixsocket.is_empty() {
        socket_group(config)?;
    } else if addresses.is_empty() {
        return Err(io::Error::other(NOWHERE));
    }
    addresses.extend(open_each(config.diagnosis.metrics_port, config, Ok)?);
    match (1..addresses.len()).find(|at| addresses[..*at].contains(&addresses[*at])) {
        Some(at) => Err(io::Error::other(format!(
            "cannot listen on {} twice: check port, tls-port, metrics-port and bind",
            addresses[at]
        ))),
        None => Ok(describe(addresses.into_iter(), config)),
    }
}

fn describe(addresses: impl Iterator<Item = SocketAddr>, config: &Config) -> String {
    let tcp = addresses.map(|address| match address.port() {
        port if port == config.transport.tls_port => format!("{address} (TLS)"),
        port if port == config.diagnosis.metrics_port => format!("{address} (metrics)"),
        _ => address.to_string(),
    });
    let path = String::from_utf8_lossy(&config.transport.unixsocket);
    let unix = (!path.is_empty()).then(|| format!("{path:?} (Unix socket)"));
    Vec::from_iter(tcp.chain(unix)).join(", ")
}
