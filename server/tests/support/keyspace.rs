//! A server's whole content, read through ordinary commands.

use std::collections::BTreeMap;

use tessera_protocol::Frame;

use super::client::Client;
use super::grammar::compare::Compare;

const DATABASES: usize = 16;

/// For each database and key: the type, whether it has a TTL, and the value.
pub(crate) type Keyspace = BTreeMap<(usize, Vec<u8>), Frame>;

/// Reads every key, on a RESP2 connection.
pub(crate) fn read(client: &mut Client) -> Keyspace {
    let mut keyspace = Keyspace::new();
    for database in 0..DATABASES {
        client.check(&format!("SELECT {database}"), "OK");
        let keys = strings(client.run("KEYS *"));
        client.check("DBSIZE", &keys.len().to_string());
        for key in keys {
            let description = describe(client, &key);
            keyspace.insert((database, key), description);
        }
    }
    keyspace
}

fn describe(client: &mut Client, key: &[u8]) -> Frame {
    let mut ask = |line: &str| {
        let words = line
            .split(' ')
            .map(|word| if word == "_" { key } else { word.as_bytes() });
        client.call(&words.collect::<Vec<_>>())
    };
    let kind = ask("TYPE _");
    let mut parts = vec![kind.clone(), without_time(ask("PTTL _"))];
    let Frame::Status(kind) = kind else {
        panic!("TYPE gave {kind:?}");
    };
    match kind.as_slice() {
        b"string" => parts.push(ask("GET _")),
        b"list" => parts.push(ask("LRANGE _ 0 -1")),
        b"set" => parts.push(Compare::Unordered.sorted(&ask("SMEMBERS _"))),
        b"zset" => parts.push(ask("ZRANGE _ 0 -1 WITHSCORES")),
        b"stream" => parts.extend([ask("XRANGE _ - +"), ask("XINFO GROUPS _")]),
        b"array" => parts.extend([ask("ARSCAN _ 0 18446744073709551614"), ask("ARNEXT _")]),
        b"vectorset" => {
            for name in strings(ask("VRANGE _ - +")) {
                let vector = client.call(&[b"VEMB", key, &name, b"RAW"]);
                let attributes = client.call(&[b"VGETATTR", key, &name]);
                parts.extend([Frame::Bulk(name), vector, attributes]);
            }
        }
        b"hash" => {
            let entries = Compare::Pairs.sorted(&ask("HGETALL _"));
            let fields: Vec<_> = strings(entries.clone()).into_iter().step_by(2).collect();
            let count = fields.len().to_string();
            let mut command = vec![b"HPTTL", key, b"FIELDS", count.as_bytes()];
            command.extend(fields.iter().map(Vec::as_slice));
            parts.extend([entries, without_time(client.call(&command))]);
        }
        other => panic!("no way to read a {}", other.escape_ascii()),
    }
    Frame::Array(parts)
}

/// Keeps only whether there is a TTL, since the time left differs between servers.
fn without_time(ttl: Frame) -> Frame {
    match ttl {
        Frame::Integer(0..) => Frame::Status(b"expires".to_vec()),
        Frame::Array(items) => Frame::Array(items.into_iter().map(without_time).collect()),
        other => other,
    }
}

fn strings(reply: Frame) -> Vec<Vec<u8>> {
    let Frame::Array(items) = reply else {
        panic!("expected an array, not {reply:?}");
    };
    let text = |item| match item {
        Frame::Bulk(text) => text,
        other => panic!("expected a string, not {other:?}"),
    };
    items.into_iter().map(text).collect()
}
