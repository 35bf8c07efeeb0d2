//! How nodes reach each other: the address that one gives out, and how it logs in to another.

use std::io;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use super::Address;
use crate::config::Config;
use crate::net::peer::auth;

/// The address that this node gives out.
pub(super) fn announced_address(config: &Config) -> io::Result<Address> {
    let settings = &config.cluster;
    let bound = (config.bind.iter())
        .find_map(|text| text.trim_start_matches('-').parse::<IpAddr>().ok())
        .filter(|ip| !ip.is_unspecified());
    Ok(Address {
        ip: match (&*settings.announce_ip, bound) {
            ("", Some(ip)) => ip.to_string(),
            ("", None) => address_towards(settings.etcd_urls().next().unwrap_or_default())?,
            (ip, _) => ip.into(),
        },
        port: match settings.announce_port {
            0 if config.transport.tls_cluster => config.transport.tls_port,
            0 => config.port,
            port => port,
        },
        hostname: settings.announce_hostname.clone(),
    })
}

/// Asks the routing table, by way of a datagram socket that sends nothing.
fn address_towards(url: &str) -> io::Result<String> {
    let authority = url.split('/').nth(2).unwrap_or_default();
    let peers = authority.to_socket_addrs().map_err(|error| {
        io::Error::other(format!(
            "set cluster-announce-ip, since {authority:?} gives no address: {error}"
        ))
    })?;
    // IPv4 sorts first.
    let peer = peers.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = UdpSocket::bind(if peer.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    })?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip().to_string())
}

/// Appends the AUTH with which one node logs in to another, and tells whether there is one.
pub(super) fn log_in(config: &Config, requests: &mut Vec<u8>) -> bool {
    let (user, password) = match &config.replication.masterauth[..] {
        [] => (&[][..], &config.requirepass[..]),
        password => (&config.replication.masteruser[..], password),
    };
    if !password.is_empty() {
        tessera_protocol::encode_request(requests, &auth(user, password));
    }
    !password.is_empty()
}
