//! Starting and stopping.

use std::thread::available_parallelism;

use crate::support::client::Client;
use crate::support::server::{Program, Server};

#[test]
fn a_second_server_on_a_taken_port_fails_to_start() {
    let first = Server::tessera(2, &[]);
    let mut second = Server::spawn(Program::Tessera { shards: 2 }, first.port(), &[]);
    assert_eq!(second.wait_for_exit().code(), Some(1));
    let log = second.log();
    assert!(log.contains(&first.port().to_string()) && log.contains("already in use"));
    first.connect().check("PING", "PONG");
}

/// Stops a server that has idle clients, one in mid-command and one that does not read.
fn assert_stops_cleanly(stop: impl Fn(&mut Server)) {
    let mut server = Server::tessera(4, &[]);
    let mut clients: Vec<Client> = (0..4).map(|_| server.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| client.check("PING", "PONG"));
    clients[0].write(b"*2\r\n$3\r\nGET\r\n");
    let mut deaf = server.connect();
    deaf.check("SETRANGE big 999999 x", "(integer) 1000000");
    deaf.write(&b"GET big\r\n".repeat(32));
    deaf.stream().peek(&mut [0]).unwrap();

    stop(&mut server);
    assert_eq!(server.wait_for_exit().code(), Some(0));
    clients
        .iter_mut()
        .for_each(|client| client.expect("(closed)"));
}

#[test]
fn sigterm_stops_the_server() {
    assert_stops_cleanly(|server| server.signal(libc::SIGTERM));
}

#[test]
fn sigint_stops_the_server() {
    assert_stops_cleanly(|server| server.signal(libc::SIGINT));
}

#[test]
fn shutdown_stops_the_server_without_a_reply() {
    for command in ["SHUTDOWN", "SHUTDOWN NOSAVE NOW"] {
        assert_stops_cleanly(|server| server.connect().check(command, "(closed)"));
    }
}

#[test]
fn more_shards_than_cpus_work() {
    let shards = available_parallelism().unwrap().get() + 3;
    let server = Server::tessera(shards, &[]);
    for round in 1..=shards {
        let mut client = server.connect();
        client.pipeline((0..100).map(|index| format!("SET {round}:{index} {index}")));
        client.check(&format!("RENAME {round}:7 moved{round}"), "OK");
        client.check(&format!("MGET moved{round} {round}:8"), r#"["7", "8"]"#);
        client.check("DBSIZE", &(100 * round).to_string());
    }
}
