//! However a request arrives, it means the same.

use std::net::Shutdown;
use std::thread::sleep;
use std::time::Duration;

use tessera_protocol::Frame;

use crate::support::client::request;
use crate::support::server::Server;

#[test]
fn inline_commands_mix_with_arrays() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.write(b"ping\n\r\n  \r\n*0\r\n*-1\r\n  SET \t \"a b\\x41\"  'it\\'s' \r\n");
    client.send(&["GET", "a bA"]);
    client.write(b"ECHO \"\"\r\n");
    for reply in ["PONG", "OK", r#""it's""#, r#""""#] {
        client.expect(reply);
    }
}

#[test]
fn a_pipeline_may_be_split_at_any_byte() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let bytes = [
        &request(&["MSET", "a", "1\r\n", "b", ""]),
        &b"GET a\r\n"[..],
        &request(&["DEL", "a", "b"]),
    ]
    .concat();
    let halves = (1..bytes.len()).map(|at| vec![&bytes[..at], &bytes[at..]]);
    for packets in halves.chain([bytes.chunks(1).collect()]) {
        for packet in packets {
            client.write(packet);
            // Makes it likely that the server sees each packet alone.
            sleep(Duration::from_millis(1));
        }
        for reply in ["OK", r#""1\r\n""#, "(integer) 2"] {
            client.expect(reply);
        }
    }
}

#[test]
fn keys_and_values_are_binary_safe_at_any_size() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let mut rng = fastrand::Rng::with_seed(1);
    let around_powers = (0..=17).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    for size in around_powers.chain([3 << 20]) {
        let [mut key, mut value] = [vec![0; size], vec![0; size]];
        rng.fill(&mut key);
        rng.fill(&mut value);
        client.send(&[&b"SET"[..], &key, &value]);
        client.send(&[&b"GET"[..], &key]);
        client.expect("OK");
        assert!(client.read() == Frame::Bulk(value), "{size} bytes");
    }
}

#[test]
fn a_command_may_have_very_many_arguments() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let keys: Vec<_> = (0..30_000).map(|index| index.to_string()).collect();
    let pairs: Vec<_> = keys.iter().map(|key| format!("{key} {key}")).collect();
    client.check(&format!("MSET {}", pairs.join(" ")), "OK");
    let values = client.run(&format!("MGET {}", keys.join(" ")));
    assert!(
        values
            == Frame::Array(
                keys.into_iter()
                    .map(|key| Frame::Bulk(key.into()))
                    .collect()
            )
    );
}

#[test]
fn the_protocol_changes_in_the_middle_of_a_pipeline() {
    let server = Server::tessera(4, &[]);
    let replies = server
        .connect()
        .pipeline(["GET a", "HELLO 3", "GET b", "MGET c d", "RESET", "GET a"]);
    assert!(matches!(replies[1], Frame::Map(_)));
    assert_eq!(
        replies[2..4],
        [Frame::Null, Frame::Array(vec![Frame::Null; 2])]
    );
    assert_eq!([&replies[0], &replies[5]], [&Frame::NullBulk; 2]);
}

#[test]
fn quit_answers_what_came_before_it_and_runs_nothing_after() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.write(b"MSET a 1 b 2\r\nQUIT\r\nSET c 3\r\n");
    for reply in ["OK", "OK", "(closed)"] {
        client.expect(reply);
    }
    server
        .connect()
        .check("KEYS *", r#"(unordered) ["a", "b"]"#);
}

/// As `printf ... | nc` does.
#[test]
fn a_client_that_has_finished_writing_gets_its_replies() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.write(b"MSET a 1 b 2\r\nMGET a b\r\n");
    client.stream().shutdown(Shutdown::Write).unwrap();
    for reply in ["OK", r#"["1", "2"]"#, "(closed)"] {
        client.expect(reply);
    }
}
