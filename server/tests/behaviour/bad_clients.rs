//! A client that is broken, greedy or slow harms only itself.

use std::iter::repeat_n;

use tessera_protocol::Frame;

use crate::support::client::{Client, request};
use crate::support::eventually;
use crate::support::server::Server;

const MB: usize = 1 << 20;

/// Stores a megabyte under the key `big`.
fn store_big(client: &mut Client) {
    client.check(&format!("SETRANGE big {} x", MB - 1), &MB.to_string());
}

/// Reads until the server closes the connection, and counts the whole replies.
fn replies_before_close(client: &mut Client) -> usize {
    std::iter::from_fn(|| client.try_read().unwrap()).count()
}

#[test]
fn a_malformed_frame_gets_an_error_and_a_close() {
    let server = Server::tessera(4, &[]);
    let mut bystander = server.connect();
    let endless = "1".repeat(70_000);
    for (bytes, problem) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*3000000000\r\n", "invalid multibulk length"),
        ("*1\r\n$x\r\n", "invalid bulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$99999999999999999999\r\n", "invalid bulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("GET \"a\r\nSET after 1\r\n", "unbalanced quotes in request"),
        (&endless, "too big inline request"),
        (&format!("*{endless}"), "too big mbulk count string"),
        (&format!("*1\r\n${endless}"), "too big bulk count string"),
    ] {
        let mut client = server.connect();
        client.write(format!("SET before 1\r\n{bytes}").as_bytes());
        client.expect("OK");
        client.expect(&format!("(error) ERR Protocol error: {problem}"));
        client.expect("(closed)");
        bystander.check("DEL before after", "(integer) 1");
    }
}

#[test]
fn a_command_cut_off_by_a_disconnect_has_no_effect() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.write(b"SET whole 1\r\n*3\r\n$3\r\nSET\r\n$4\r\nhalf\r\n$5\r\nab");
    client.expect("OK");
    drop(client);
    let mut observer = server.connect();
    assert!(eventually(|| observer.info("connected_clients") == 1));
    observer.check("KEYS *", r#"["whole"]"#);
}

#[test]
fn announced_sizes_reserve_no_memory() {
    let server = Server::tessera(4, &[]);
    let mut observer = server.connect();
    let mut sizes = || {
        let used = observer.info("allocator_allocated");
        [
            used,
            server.process_size("VmRSS"),
            server.process_size("VmSize"),
        ]
    };
    let before = sizes();
    let announcements = [
        "*2\r\n$4\r\nECHO\r\n$536870912\r\nab",
        "*2000000000\r\n$1\r\na\r\n",
    ];
    let announce = |announcement| {
        let mut client = server.connect();
        client.write(format!("PING\r\n{announcement}").as_bytes());
        client.expect("PONG");
        client
    };
    let _clients: Vec<_> = announcements.repeat(64).into_iter().map(announce).collect();
    // The allocator takes address space by the gigabyte; the announcements add up to 32 of them.
    let allowances_mb = [32, 128, 8192];
    for ((before, after), allowance) in before.into_iter().zip(sizes()).zip(allowances_mb) {
        assert!(
            after < before + (allowance << 20),
            "grew from {before} to {after} bytes"
        );
    }
}

#[test]
fn proto_max_bulk_len_bounds_an_argument() {
    let server = Server::tessera(4, &["--proto-max-bulk-len", "1mb"]);
    let mut client = server.connect();
    client.send(&["SET", "k", &"x".repeat(MB)]);
    client.expect("OK");
    client.check(
        "APPEND k x",
        "(error) ERR string exceeds maximum allowed size (proto-max-bulk-len)",
    );
    client.write(format!("*2\r\n$4\r\nECHO\r\n${}\r\n", MB + 1).as_bytes());
    client.expect("(error) ERR Protocol error: invalid bulk length");
    client.expect("(closed)");
}

#[test]
fn the_query_buffer_limit_closes_a_client_with_too_long_a_command() {
    let server = Server::tessera(4, &["--client-query-buffer-limit", "1mb"]);
    let mut client = server.connect();
    let half = "x".repeat(MB / 2);
    let replies = client.pipeline(repeat_n(format!("SET k {half}"), 8));
    assert_eq!(replies, vec![Frame::Status(b"OK".to_vec()); 8]);

    // The close may cut the write short.
    for (mut client, halves) in [(client, 8), (server.connect(), 2)] {
        let _ = client.try_write(&request(&["SET", "huge", &half.repeat(halves)]));
        client.expect("(closed)");
    }
    server.connect().check("KEYS *", r#"["k"]"#);
}

/// Asks for far more than sockets hold, and reads none of it until the server has given up.
fn overflow_output(limit: &str) {
    const REQUESTS: usize = 64;
    let server = Server::tessera(4, &["--client-output-buffer-limit", limit]);
    let (mut observer, mut client) = (server.connect(), server.connect());
    store_big(&mut observer);
    client.check("GET big", r#""...x""#);
    client.write(&b"GET big\r\n".repeat(REQUESTS));
    assert!(eventually(|| observer.info("connected_clients") == 1));
    assert!(replies_before_close(&mut client) < REQUESTS);
}

#[test]
fn the_hard_output_limit_closes_a_client() {
    overflow_output("normal 4mb 0 0");
}

#[test]
fn the_soft_output_limit_closes_a_client_that_stays_over_it() {
    overflow_output("normal 0 4mb 1");
}

#[test]
fn replies_that_repeat_a_value_are_not_built_past_the_limit() {
    let server = Server::tessera(4, &["--client-output-buffer-limit", "normal 4mb 0 0"]);
    store_big(&mut server.connect());
    let before = server.process_size("VmHWM");
    for requests in [
        format!("MGET a b c{}\r\n", " big".repeat(1000)),
        format!("MULTI\r\n{}EXEC\r\n", "GET big\r\n".repeat(1000)),
    ] {
        let mut client = server.connect();
        client.write(requests.as_bytes());
        replies_before_close(&mut client);
    }
    assert!(server.process_size("VmHWM") < before + 100 * MB as u64);
}

#[test]
fn gathered_replies_are_not_built_past_the_limit() {
    let server = Server::tessera(4, &["--client-output-buffer-limit", "normal 4mb 0 0"]);
    let mut client = server.connect();
    client.call(&["SET", &"k".repeat(MB), "1"]);
    let before = server.process_size("VmHWM");
    client.write(format!("MULTI\r\n{}EXEC\r\n", "KEYS *\r\n".repeat(1000)).as_bytes());
    assert!(replies_before_close(&mut client) <= 1001);
    assert!(server.process_size("VmHWM") < before + 100 * MB as u64);
}

#[test]
fn a_write_whose_reply_is_past_the_limit_keeps_its_data() {
    let server = Server::tessera(1, &["--client-output-buffer-limit", "normal 32kb 0 0"]);
    let mut observer = server.connect();
    observer.check(&format!("SET big {}", "x".repeat(40_000)), "OK");
    for item in ["ab".to_owned(), "long".repeat(500)] {
        observer.check(&format!("RPUSH from {item}"), "(integer) 1");
        let mut client = server.connect();
        client.check("PING", "PONG");
        client.write(b"MULTI\r\nGET big\r\nLMOVE from to LEFT RIGHT\r\nEXEC\r\n");
        assert!(eventually(|| observer.info("connected_clients") == 1));
        observer.check("LPOP to", &format!("{item:?}"));
    }
}

#[test]
fn maxclients_refuses_one_more_until_another_leaves() {
    let server = Server::tessera(4, &["--maxclients", "5"]);
    let mut clients: Vec<_> = (0..5).map(|_| server.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| client.check("PING", "PONG"));
    let mut refused = server.connect();
    refused.expect("(error) ERR max number of clients reached");
    refused.expect("(closed)");
    assert_eq!(clients[0].info("rejected_connections"), 1);

    clients.pop();
    assert!(eventually(|| clients[0].info("connected_clients") == 4));
    server.connect().check("PING", "PONG");
}

#[test]
fn timeout_closes_idle_clients() {
    let server = Server::tessera(4, &["--timeout", "1"]);
    let mut clients: Vec<_> = (0..4).map(|_| server.connect()).collect();
    clients[0].write(b"*2\r\n$4\r\nECHO\r\n");
    clients
        .iter_mut()
        .for_each(|client| client.expect("(closed)"));
    server.connect().check("CONFIG SET timeout 0", "OK");
}

#[test]
fn a_100_mb_pipeline_may_be_written_before_anything_is_read() {
    const ROUNDS: usize = 25_000;
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let value = |round: usize| format!("{round:4200}");
    // The replies are as large as the requests, so neither direction fits in the sockets.
    for round in 0..ROUNDS {
        let key = format!("key{}", round % 100);
        client.write(
            &[
                request(&["SET", &key, &value(round)]),
                request(&["GET", &key]),
            ]
            .concat(),
        );
    }
    for round in 0..ROUNDS {
        assert_eq!(client.read(), Frame::Status(b"OK".to_vec()));
        assert_eq!(client.read(), Frame::Bulk(value(round).into_bytes()));
    }
}

#[test]
fn a_client_that_never_reads_blocks_nobody() {
    for shards in [1, 4] {
        let server = Server::tessera(shards, &[]);
        let mut deaf = server.connect();
        store_big(&mut deaf);
        deaf.write(&b"GET big\r\nMGET a b c d\r\n".repeat(64));
        deaf.stream().peek(&mut [0]).unwrap();
        for _ in 0..2 * shards {
            let mut other = server.connect();
            other.check("MSET a 1 b 2 c 3 d 4", "OK");
            other.check("RENAME a b", "OK");
            other.check("STRLEN big", &MB.to_string());
        }
        drop(deaf);
        let mut observer = server.connect();
        assert!(eventually(|| observer.info("connected_clients") == 1));
    }
}

#[test]
fn many_connections_are_served_at_once() {
    let mut files = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `files` is valid for the write.
    let status = unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut files) };
    assert_eq!(status, 0);
    // The other half is for the tests that run beside this one.
    let count = (files.rlim_cur / 2).min(3000);

    let server = Server::tessera(4, &[]);
    let connect = |index| {
        let mut client = server.connect();
        client.check(&format!("SET key{index} {index}"), "OK");
        client
    };
    let mut clients: Vec<_> = (0..count).map(connect).collect();
    for (index, client) in clients.iter_mut().enumerate() {
        client.send(&["GET", &format!("key{index}")]);
    }
    for (index, client) in clients.iter_mut().enumerate() {
        client.expect(&format!("\"{index}\""));
    }
    assert_eq!(clients[0].info("connected_clients"), count);
    clients.truncate(1);
    assert!(eventually(|| clients[0].info("connected_clients") == 1));
}

#[test]
fn line_breaks_in_an_echoed_argument_cannot_forge_a_reply() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    for command in [
        "_",
        "nope _",
        "CLIENT _",
        "OBJECT _",
        "CONFIG SET _ 1",
        "EXPIRE k 1 _",
        "HELLO 2 _",
    ] {
        let line = command.replace('_', r#""x\r\n+FORGED\r\n""#);
        client.check(&line, "(error) ERR ...x  +FORGED...");
        client.check("PING", "PONG");
    }
}

/// With backtracking at each star, these would run for centuries.
#[test]
fn glob_patterns_do_not_take_exponential_time() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.check(&format!("SET {} 1", "a".repeat(200)), "OK");
    for unit in ["a*", "*?", "*[a-b]", "**a"] {
        let pattern = unit.repeat(50) + "b";
        client.check(&format!("KEYS {pattern}"), "(empty array)");
        client.check(&format!("SCAN 0 MATCH {pattern} COUNT 1000"), "[*, []]");
        client.check(&format!("CONFIG GET {pattern}"), "(empty array)");
    }
    client.check(&format!("KEYS {}", "a*".repeat(50)), r#"["a..."]"#);
}
