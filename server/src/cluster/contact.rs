//! How nodes reach each other: the address that one gives out, and how it logs in to another.

use std::io;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use tonic::transport::Uri;

use super::Address;
use crate::config::Config;
use crate::net::peer::auth;

/// The address that this node gives out. It may wait for the names of etcd's members to resolve.
pub(super) fn announced_address(config: &Config) -> io::Result<Address> {
    let settings = &config.cluster;
    let bound = (config.bind.iter())
        .find_map(|text| text.trim_start_matches('-').parse::<IpAddr>().ok())
        .filter(|ip| !ip.is_unspecified());
    Ok(Address {
        ip: match (&*settings.announce_ip, bound) {
            ("", Some(ip)) => ip.to_string(),
            ("", None) => address_towards_any(settings.etcd_urls())?,
            (ip, _) => ip.into(),
        },
        port: announced_port(config),
        hostname: settings.announce_hostname.clone(),
    })
}

fn announced_port(config: &Config) -> u16 {
    let settings = &config.cluster;
    match (
        config.transport.tls_cluster,
        settings.announce_tls_port,
        settings.announce_port,
    ) {
        (true, 0, 0) => config.transport.tls_port,
        (false, _, 0) => config.port,
        (true, port @ 1.., _) | (_, _, port) => port,
    }
}

fn address_towards_any<'a>(urls: impl Iterator<Item = &'a str>) -> io::Result<String> {
    let mut causes = Vec::new();
    for url in urls {
        match address_towards(url) {
            Ok(address) => return Ok(address),
            Err(error) => causes.push(format!("{url}: {error}")),
        }
    }
    Err(io::Error::other(format!(
        "set cluster-announce-ip, since no member of etcd gives an address ({})",
        causes.join("; ")
    )))
}

/// Asks the routing table, by way of a datagram socket that sends nothing.
fn address_towards(url: &str) -> io::Result<String> {
    let uri: Uri = url.parse().map_err(io::Error::other)?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    // The port has no bearing on the route.
    let peers = (host, uri.port_u16().unwrap_or(1)).to_socket_addrs()?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_announced_port_is_that_of_the_transport_between_nodes() {
        let mut config = Config::default();
        (config.port, config.transport.tls_port) = (1, 2);
        for (tls, plain_port, tls_port, expected) in [
            (false, 0, 4, 1),
            (false, 3, 4, 3),
            (true, 0, 0, 2),
            (true, 3, 0, 3),
            (true, 3, 4, 4),
        ] {
            config.transport.tls_cluster = tls;
            (
                config.cluster.announce_port,
                config.cluster.announce_tls_port,
            ) = (plain_port, tls_port);
            assert_eq!(announced_port(&config), expected);
        }
    }

    #[test]
    fn any_member_of_etcd_may_give_the_address() {
        let urls = ["http://no name:2379", "http://127.0.0.1:2379"];
        assert_eq!(address_towards_any(urls.into_iter()).unwrap(), "127.0.0.1");
        assert!(address_towards_any(urls.into_iter().take(1)).is_err());
    }
}
