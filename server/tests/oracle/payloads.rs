//! Random values that pass between Tessera and Redis through DUMP and RESTORE.

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::keyspace;
use crate::support::server::{Program, Server};

/// `$` stands for a random text, `#` for a digit and `@` for an id. Each key is named for its type.
const WRITES: &[&str] = &[
    "SET string $",
    "RPUSH list $ $",
    "SADD integers # -### #########",
    "SADD set $ $",
    "ZADD zset #.# $ -inf $ #e## $",
    "HSET hash $ $",
    "HSET timed # $ $ $",
    "HPEXPIREAT timed 400000000#### FIELDS 1 #",
    "XADD plain * $ $",
    "XADD stream 1-* a $ b $",
    "XADD stream 1-* $ $",
    "XDEL stream @",
    "XGROUP CREATE stream g# 0",
    "XREADGROUP GROUP g# c# COUNT 3 STREAMS stream >",
    "XNACK stream g# FAIL IDS 1 @",
    "XADD produced IDMP p# m# * a $",
    "VADD vectors VALUES 3 # -#.# ## $ M 4",
    "VADD reduced REDUCE 2 VALUES 3 # -# # e## NOQUANT SETATTR a#",
    "VREM reduced e##",
    "VADD bits VALUES 2 -# # ### BIN",
];

fn fill(word: &str, rng: &mut fastrand::Rng) -> Vec<u8> {
    match (word, rng.u8(..60)) {
        ("@", _) => format!("1-{}", rng.u8(..10)).into(),
        // The middle length gives a listpack element whose size has a form of its own.
        ("$", 0) => vec![rng.u8(..); [100, 16_378, 5000][rng.usize(..3)]],
        ("$", ..20) => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        ("$", _) => (0..rng.usize(..9)).map(|_| rng.u8(..)).collect(),
        _ => (word.bytes().map(|byte| {
            if byte == b'#' {
                rng.u8(b'1'..=b'9')
            } else {
                byte
            }
        }))
        .collect(),
    }
}

/// What `keyspace::read` leaves out: deadlines, pending entries and producers.
fn details(client: &mut Client) -> Vec<Frame> {
    client.check("SELECT 0", "OK");
    let mut details = client.pipeline(["HPEXPIRETIME timed FIELDS 4 1 2 3 4"]);
    for key in ["plain", "stream", "produced"] {
        if let Frame::Array(info) = client.run(&format!("XINFO STREAM {key} FULL COUNT 0")) {
            let is_layout =
                |name: &Frame| matches!(name, Frame::Bulk(name) if name.starts_with(b"radix"));
            details.extend(
                info.chunks(2)
                    .filter(|pair| !is_layout(&pair[0]))
                    .flatten()
                    .cloned(),
            );
        }
    }
    details
}

fn transfer(from: &mut Client, to: &mut Client) {
    to.check("FLUSHALL", "OK");
    for line in WRITES {
        let key = line
            .split(' ')
            .find(|word| word.len() > 2 && word.bytes().all(|b| b.is_ascii_lowercase()));
        let key = key.unwrap().as_bytes();
        if let Frame::Bulk(payload) = from.call(&[b"DUMP", key]) {
            to.send(&[b"RESTORE", key, b"0", &payload, b"REPLACE"]);
            to.expect("OK");
        }
    }
    assert_eq!(keyspace::read(to), keyspace::read(from));
    assert_eq!(details(to), details(from));
}

#[test]
fn values_pass_in_both_directions() {
    let redis = Server::start(Program::Redis, &["--sanitize-dump-payload", "yes"]);
    let tessera = Server::tessera(4, &[]);
    let mut clients = [redis.connect(), tessera.connect()];
    for (seed, steps) in [30, 100, 300, 3000].into_iter().enumerate() {
        for _ in 0..2 {
            let ([from, to], mut rng) = (&mut clients, fastrand::Rng::with_seed(seed as u64));
            from.check("FLUSHALL", "OK");
            for _ in 0..steps {
                let words = WRITES[rng.usize(..WRITES.len())].split(' ');
                from.call(&words.map(|word| fill(word, &mut rng)).collect::<Vec<_>>());
            }
            transfer(from, to);
            transfer(to, from);
            clients.reverse();
        }
    }
}

#[test]
fn a_message_that_is_sent_again_after_a_move_is_stored_once() {
    let (redis, tessera) = (Server::start(Program::Redis, &[]), Server::tessera(2, &[]));
    let (mut clients, mut rng) = (
        [redis.connect(), tessera.connect()],
        fastrand::Rng::with_seed(1),
    );
    for _ in 0..2 {
        let [from, to] = &mut clients;
        from.check("FLUSHALL", "OK");
        let messages = Vec::from_iter((0..90).map(|number| {
            let line = "XADD produced IDMPAUTO p *".to_string() + &" $ $".repeat(1 + number % 5);
            let mut words = Vec::from_iter(line.split(' ').map(|word| fill(word, &mut rng)));
            if number % 7 == 0 {
                words.extend_from_within(5..7);
            }
            (from.call(&words), words)
        }));
        transfer(from, to);
        for (id, words) in messages {
            assert_eq!(to.call(&words), id);
        }
        clients.reverse();
    }
}

#[test]
fn libraries_pass_in_both_directions() {
    let (redis, tessera) = (Server::start(Program::Redis, &[]), Server::tessera(2, &[]));
    let mut clients = [redis.connect(), tessera.connect()];
    let source = "#!lua name=l\nredis.register_function('f', function() return 7 end)";
    clients[0].call(&["FUNCTION", "LOAD", source]);
    for _ in 0..2 {
        let Frame::Bulk(payload) = clients[0].run("FUNCTION DUMP") else {
            panic!("FUNCTION DUMP gives no string");
        };
        clients[0].check("FUNCTION FLUSH", "OK");
        clients[1].send(&[&b"FUNCTION"[..], b"RESTORE", &payload]);
        clients[1].expect("OK");
        clients[1].check("FCALL f 0", "7");
        clients.reverse();
    }
}
