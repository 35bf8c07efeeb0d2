//! Large strings are not copied on their way in and out, and nobody can tell.

use tessera_protocol::Frame;

use crate::support::client::request;
use crate::support::eventually;
use crate::support::server::Server;

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn a_reply_keeps_the_value_of_its_moment() {
    for shards in [1, 4] {
        let server = Server::tessera(shards, &[]);
        let mut client = server.connect();
        for len in [16_383, 16_384, 32_768, 300_000, 5 << 20] {
            let (first, second) = (noise(1, len), noise(2, len));
            client.call(&[b"SET", &b"a"[..], &first, b"EX", b"1000"]);
            client.write(&request(&[b"SET", &b"b"[..], &second]));
            client.write(
                b"GET a\r\nSETRANGE a 0 xy\r\nMGET b none a\r\nAPPEND b z\r\n\
                MULTI\r\nGET b\r\nRENAME b a\r\nGET a\r\nDEL a\r\nEXEC\r\n",
            );
            let (ok, queued) = (Frame::Status("OK".into()), Frame::Status("QUEUED".into()));
            let changed = Frame::Bulk([b"xy", &first[2..]].concat());
            let longer = Frame::Bulk([&second[..], b"z"].concat());
            let mut expected = vec![
                ok.clone(),
                Frame::Bulk(first),
                Frame::Integer(len as i64),
                Frame::Array(vec![Frame::Bulk(second), Frame::NullBulk, changed]),
                Frame::Integer(len as i64 + 1),
                ok.clone(),
            ];
            expected.extend(vec![queued; 4]);
            let results = vec![longer.clone(), ok, longer, Frame::Integer(1)];
            expected.push(Frame::Array(results));
            for (at, expected) in expected.into_iter().enumerate() {
                assert!(client.read() == expected, "reply {at} for {len} bytes");
            }
        }
    }
}

#[test]
fn pipelined_large_requests_keep_their_own_bytes() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..60)
        .map(|seed| noise(seed, *rng.choice(&[3, 40_000, 70_000, 600_000]).unwrap()))
        .collect();
    let keys: Vec<_> = (0..values.len()).map(|n| n.to_string()).collect();
    let sets = keys.iter().zip(&values);
    let sets = sets.flat_map(|(key, value)| request(&[b"SET", key.as_bytes(), value]));
    client.write(&sets.collect::<Vec<_>>());
    keys.iter().for_each(|_| client.expect("OK"));
    let all = client.run(&format!("MGET {0} {0}", keys.join(" ")));
    let twice = values.iter().chain(&values).cloned().map(Frame::Bulk);
    assert!(all == Frame::Array(twice.collect()));
    let script = "EVAL \"return redis.call('get', KEYS[1])\" 1";
    for (key, value) in keys.iter().zip(values).take(8) {
        assert!(client.run(&format!("{script} {key}")) == Frame::Bulk(value));
    }
}

#[test]
fn a_connection_goes_from_large_requests_to_small_ones_and_back() {
    let server = Server::tessera(2, &[]);
    let (mut admin, mut client) = (server.connect(), server.connect());
    for (seed, len) in (0..).zip([16_384, 3 << 20, 100_000, 1 << 20]) {
        let value = noise(seed, len);
        client.write(&[&request(&[b"SET", &b"a"[..], &value])[..], b"PING\r\n"].concat());
        client.expect("OK");
        client.expect("PONG");
        (0..seed * 10).for_each(|_| client.check("PING", "PONG"));
        assert!(client.run("GET a") == Frame::Bulk(value));
    }
    client.write(&request(&[b"SET", &b"b"[..], &noise(9, 1 << 20)])[..600_000]);
    drop(client);
    assert!(eventually(|| admin.info("connected_clients") == 1));
    admin.check("EXISTS b", "(integer) 0");
}

#[test]
fn unread_replies_share_the_value_and_let_it_go() {
    const LEN: usize = 8 << 20;
    let server = Server::tessera(4, &[]);
    let (mut admin, mut reader) = (server.connect(), server.connect());
    let (empty, value) = (admin.info("allocator_allocated"), noise(1, LEN));
    admin.call(&[b"SET", &b"a"[..], &value]);
    reader.write(&[&b"GET a\r\n".repeat(10)[..], b"DEL a\r\n"].concat());
    admin.wait_for("EXISTS a", "(integer) 0");
    assert!(admin.info("allocator_allocated") < empty + 2 * LEN as u64);
    let value = Frame::Bulk(value);
    assert!((0..10).all(|_| reader.read() == value));
    reader.expect("(integer) 1");
    reader.check("PING", "PONG");
    assert!(admin.info("allocator_allocated") < empty + LEN as u64 / 2);
}

#[test]
fn an_announced_value_reserves_little() {
    let server = Server::tessera(1, &[]);
    let (mut admin, mut writer) = (server.connect(), server.connect());
    let empty = admin.info("allocator_allocated");
    writer.write(b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n$500000000\r\n");
    writer.write(&noise(1, 100_000));
    admin.wait_for("CLIENT LIST", r#""...qbuf=100032 ...""#);
    assert!(admin.info("allocator_allocated") < empty + (5 << 20));
}

#[test]
fn a_waiting_pipeline_is_charged_little_more_than_its_size() {
    let server = Server::tessera(1, &["--maxmemory-clients", "400kb"]);
    let mut client = server.connect();
    // These have the socket read in large steps.
    for seed in 0..8 {
        client.call(&[b"SET", &b"a"[..], &noise(seed, 100_000)]);
    }
    let reads = request(&[b"GET", &b"nokey"[..]]).repeat(5000);
    client.write(&[&b"BLPOP jobs 0.2\r\n"[..], &reads].concat());
    client.expect("(nil array)");
    (0..5000).for_each(|_| client.expect("(nil)"));
}

#[test]
fn a_reply_does_not_wait_for_the_rest_of_a_large_request() {
    let server = Server::tessera(2, &[]);
    let mut client = server.connect();
    let large = request(&["SET", "key", &"x".repeat(100_000)]);
    for cut in [50, 30_000, large.len() - 1] {
        client.write(&[&large[..], &request(&["PING"]), &large[..cut]].concat());
        client.expect("OK");
        client.expect("PONG");
        client.write(&large[cut..]);
        client.expect("OK");
    }
}
