//! MIGRATE between standalone servers. server/tests/clients covers it in a cluster.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::server::{Server, free_port};

#[test]
fn keys_move_with_their_deadlines() {
    let servers = [&[][..], &["--requirepass", "secret"]].map(|flags| Server::tessera(3, flags));
    let [mut source, mut target] = servers.each_ref().map(Server::connect);
    let to = format!("MIGRATE 127.0.0.1 {}", servers[1].port());
    target.check("AUTH secret", "OK");
    target.check("SELECT 2", "OK");
    source.check("SET a 1 EX 1000", "OK");
    source.check("RPUSH b x y", "(integer) 2");

    source.check(&format!("{to} missing 2 30000"), "NOKEY");
    source.check(
        &format!("{to} a 2 30000"),
        "(error) ERR Target instance replied with error: NOAUTH...",
    );
    source.check(&format!("{to} a 2 30000 COPY AUTH secret"), "OK");
    target.check("TTL a", "(integer) 900..1000");
    source.check(&format!("{to} a 2 30000 REPLACE"), "(error) ...NOAUTH...");
    let both = format!("{to} \"\" 2 30000 AUTH2 default secret KEYS a b missing");
    source.check(
        &both,
        "(error) ERR Target instance replied with error: BUSYKEY...",
    );
    source.check("KEYS *", "[\"a\"]");
    target.check("LRANGE b 0 -1", "[\"x\", \"y\"]");

    // The connection that was kept is found closed, and replaced.
    source.check(&format!("{to} a 2 30000 COPY REPLACE AUTH secret"), "OK");
    target.check("CLIENT KILL TYPE normal", "(integer) 1");
    target.wait_for("INFO clients", "\"...connected_clients:1\\r\\n...\"");
    source.check(&format!("{to} a 2 30000 REPLACE AUTH secret"), "OK");
    source.check("DBSIZE", "(integer) 0");
}

#[test]
fn a_failure_keeps_the_key() {
    let server = Server::tessera(2, &[]);
    let (mut client, silent) = (server.connect(), TcpListener::bind("127.0.0.1:0").unwrap());
    client.check("SET a 1", "OK");
    let to = |port| format!("MIGRATE 127.0.0.1 {port} a 0 50");
    client.check(&to(free_port()), "(error) IOERR ...");
    client.check(
        &to(silent.local_addr().unwrap().port()),
        "(error) IOERR error or timeout reading...",
    );
    client.check(
        &to(server.port()),
        "(error) IOERR error or timeout reading...",
    );
    client.check("MULTI", "OK");
    client.check(&to(server.port()), "QUEUED");
    client.check("EXEC", "[(error) \"ERR MIGRATE waits for its target...\"]");
    client.check("GET a", "\"1\"");
}

#[test]
fn commands_on_a_key_wait_while_it_is_on_its_way() {
    let (server, target) = (
        Server::tessera(2, &[]),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let [mut mover, mut writer, mut reader] = [(); 3].map(|()| server.connect());
    mover.check("MSET a 5 b 7", "OK");
    let port = target.local_addr().unwrap().port().to_string();
    mover.send(&["MIGRATE", "127.0.0.1", &port, "a", "0", "30000"]);
    let mut link = target.accept().unwrap().0;
    link.write_all(b"+OK\r\n").unwrap();
    let mut lines = BufReader::new(&link).split(b'\n');
    assert!(lines.any(|line| line.unwrap() == b"RESTORE\r"));

    // The reply to PING shows that the server has read the command after it.
    writer.write(b"PING\r\nINCR a\r\n");
    writer.expect("PONG");
    reader.check("GET b", "\"7\"");
    link.write_all(b"+OK\r\n").unwrap();
    mover.expect("OK");
    writer.expect("(integer) 1");
}

#[test]
fn a_kept_connection_that_closes_as_it_is_reused_is_replaced() {
    let server = Server::tessera(2, &[]);
    let (mut client, target) = (server.connect(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = target.local_addr().unwrap().port();
    let answering = std::thread::spawn(move || {
        // Each connection serves one transfer, and closes at the next request.
        for mut stream in target.incoming().take(2).map(Result::unwrap) {
            let lines = BufReader::new(stream.try_clone().unwrap()).split(b'\n');
            let mut requests = (lines.map(Result::unwrap))
                .filter(|line| line == b"SELECT\r" || line.starts_with(b"RESTORE"));
            for _ in requests.by_ref().take(2) {
                stream.write_all(b"+OK\r\n").unwrap();
            }
            requests.next();
        }
    });
    for key in ["a", "b"] {
        client.check(&format!("SET {key} 1"), "OK");
        client.check(&format!("MIGRATE 127.0.0.1 {port} {key} 0 30000"), "OK");
    }
    client.check("DBSIZE", "(integer) 0");
    drop(server);
    answering.join().unwrap();
}
