//! Search on a running server. The transcripts have its replies, and `replication` has its replicas.

mod access;
mod files;
mod limits;

use tessera_protocol::{Frame, split_words};

use crate::support::client::{Client, request};
use crate::support::server::Server;

const CREATE: &str = "FT.CREATE docs PREFIX 1 doc: SCHEMA text TEXT n NUMERIC SORTABLE";

fn start(flags: &[&str]) -> (Server, Client) {
    let server = Server::tessera(4, flags);
    let client = server.connect();
    (server, client)
}

fn encoded(line: &str) -> Vec<u8> {
    request(&split_words(line.as_bytes()).unwrap())
}

/// A document has the word `all`, and eight words of its own.
fn write(number: usize) -> String {
    let words = String::from_iter(('a'..='h').map(|letter| format!(" {letter}{number}")));
    format!("HSET doc:{number} n {number} text \"all{words}\"")
}

fn fill(client: &mut Client, count: usize) {
    client.pipeline((0..count).map(write));
}

#[track_caller]
fn count(client: &mut Client, query: &str) -> i64 {
    match client.run(&format!("FT.SEARCH docs \"{query}\" LIMIT 0 0 TIMEOUT 0")) {
        Frame::Array(items) => match items[..] {
            [Frame::Integer(count)] => count,
            _ => panic!("{items:?}"),
        },
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_query_during_a_build_sees_all_keys_as_they_were_at_its_place() {
    let (_server, mut client) = start(&[]);
    fill(&mut client, 4000);
    let requests = [
        "MULTI",
        CREATE,
        "FT.INFO docs",
        "INFO search",
        "EXEC",
        "DEL doc:0 doc:3999",
        "FT.AGGREGATE docs all TIMEOUT 0 GROUPBY 0 REDUCE COUNT 0 AS count REDUCE MAX 1 @n AS last",
        "HSET doc:1 n 9999",
        "DEL doc:2",
    ];
    client.write(&requests.map(encoded).concat());
    for reply in ["OK", "QUEUED", "QUEUED", "QUEUED"] {
        client.expect(reply);
    }
    client.expect(
        r#"[OK, [..., indexing, 1, percent_indexed, "0...", ...], "...indexes_indexing:1\r..."]"#,
    );
    client.expect("2");
    client.expect(r#"[1, ["count", "3998", "last", "3998"]]"#);
    client.expect("0");
    client.expect("1");
    client.check(
        "FT.INFO docs",
        r#"[..., num_docs, 3997, ..., indexing, 0, percent_indexed, "1", ...]"#,
    );
}

#[test]
fn a_temporary_index_goes_with_its_keys_when_it_is_not_used() {
    let (_server, mut client) = start(&[]);
    client.pipeline(["HSET brief:1 n 1", "HSET lasting:1 n 1", "SET brief:text x"]);
    for (name, seconds) in [("lasting", 3600), ("brief", 1)] {
        let create =
            format!("FT.CREATE {name} PREFIX 1 {name}: TEMPORARY {seconds} SCHEMA n NUMERIC");
        client.check(&create, "OK");
    }
    client.wait_for("FT._LIST", "[lasting]");
    client.check("KEYS *", r#"(unordered) ["lasting:1", "brief:text"]"#);
    client.check("FT.DROPINDEX lasting", "OK");
    client.check("KEYS *", r#"["brief:text"]"#);
}

#[test]
fn what_expires_leaves_the_index() {
    let (_server, mut client) = start(&[]);
    client.check(CREATE, "OK");
    fill(&mut client, 3);
    client.pipeline(["PEXPIRE doc:0 1", "HPEXPIRE doc:1 1 FIELDS 1 text"]);
    client.wait_for("FT.SEARCH docs all NOCONTENT", r#"[1, "doc:2"]"#);
    client.check(
        "FT.SEARCH docs * SORTBY n NOCONTENT",
        r#"[2, "doc:1", "doc:2"]"#,
    );
}
