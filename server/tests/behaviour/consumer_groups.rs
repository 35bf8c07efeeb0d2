//! Consumer groups at their real job: sharing out work, and surviving a worker's death.

use std::thread;

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::server::Server;

/// These keys lie on four different shards of four.
const STREAMS: [&str; 4] = ["b", "c", "d", "a"];

fn items(frame: &Frame) -> &[Frame] {
    match frame {
        Frame::Array(items) => items,
        other => panic!("not an array: {other:?}"),
    }
}

fn text(frame: &Frame) -> String {
    match frame {
        Frame::Bulk(bytes) => String::from_utf8(bytes.clone()).unwrap(),
        other => panic!("not a string: {other:?}"),
    }
}

fn ids(entries: &Frame) -> Vec<String> {
    (items(entries).iter().map(|entry| text(&items(entry)[0]))).collect()
}

/// Runs a read, and gives each entry's stream and id.
fn read(client: &mut Client, line: &str) -> Vec<(String, String)> {
    let reply = client.run(line);
    let streams = items(&reply).iter().map(items);
    streams
        .flat_map(|stream| ids(&stream[1]).into_iter().map(|id| (text(&stream[0]), id)))
        .collect()
}

/// Leaves three of ten jobs with a worker that has gone, and has `recover` find them for another.
fn survive_a_dead_worker(recover: impl Fn(&mut Client) -> Vec<String>) {
    let server = Server::tessera(4, &[]);
    let (mut doomed, mut survivor) = (server.connect(), server.connect());
    survivor.check("XGROUP CREATE jobs g $ MKSTREAM", "OK");
    survivor.pipeline((1..=10).map(|job| format!("XADD jobs {job} task {job}")));

    let taken = read(
        &mut doomed,
        "XREADGROUP GROUP g doomed COUNT 4 STREAMS jobs >",
    );
    assert_eq!(taken.len(), 4);
    doomed.check("XACK jobs g 1", "(integer) 1");
    drop(doomed);

    let fresh = read(&mut survivor, "XREADGROUP GROUP g survivor STREAMS jobs >");
    assert_eq!(fresh.len(), 6);
    survivor.check("XACK jobs g 5 6 7 8 9 10", "(integer) 6");
    survivor.check("XPENDING jobs g", r#"[3, "2-0", "4-0", [["doomed", "3"]]]"#);

    assert_eq!(recover(&mut survivor), ["2-0", "3-0", "4-0"]);
    survivor.check(
        "XPENDING jobs g - + 9",
        r#"[["2-0", "survivor", *, 2], ["3-0", "survivor", *, 2], ["4-0", "survivor", *, 2]]"#,
    );
    survivor.check("XACK jobs g 2 3 4", "(integer) 3");
    survivor.check(
        "XINFO GROUPS jobs",
        r#"[[..., "pending", 0, "last-delivered-id", "10-0", "entries-read", 10, "lag", 0]]"#,
    );
}

#[test]
fn a_dead_workers_entries_are_claimed_by_a_scan() {
    survive_a_dead_worker(|worker| {
        worker.wait_for("XPENDING jobs g IDLE 50 - + 9", "[*, *, *]");
        ids(&items(&worker.run("XAUTOCLAIM jobs g survivor 50 0"))[1])
    });
}

#[test]
fn a_dead_workers_entries_wake_a_blocked_reader() {
    survive_a_dead_worker(|worker| {
        let claimed = read(
            worker,
            "XREADGROUP GROUP g survivor BLOCK 0 CLAIM 200 STREAMS jobs >",
        );
        claimed.into_iter().map(|(_, id)| id).collect()
    });
}

/// Reads and acknowledges entries until there is one in the stream `stop`, and returns the others.
fn work(mut client: Client, name: usize, streams: &[&str]) -> Vec<(String, String)> {
    let (keys, ids) = (streams.join(" "), "> ".repeat(streams.len()));
    let line = format!("XREADGROUP GROUP g w{name} COUNT 1 BLOCK 0 STREAMS {keys} stop {ids} >");
    let mut done = Vec::new();
    loop {
        for (stream, id) in read(&mut client, &line) {
            if stream == "stop" {
                return done;
            }
            client.check(&format!("XACK {stream} g {id}"), "(integer) 1");
            done.push((stream, id));
        }
    }
}

#[test]
fn each_entry_reaches_exactly_one_of_many_blocked_consumers() {
    const WORKERS: usize = 12;
    const ENTRIES: usize = 250;
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    for stream in STREAMS.iter().chain(&["stop"]) {
        client.check(&format!("XGROUP CREATE {stream} g $ MKSTREAM"), "OK");
    }
    let workers: Vec<_> = (0..WORKERS)
        .map(|name| {
            let (client, streams) = (server.connect(), &STREAMS[name % 4..]);
            thread::spawn(move || work(client, name, streams))
        })
        .collect();
    client.wait_for(
        "INFO clients",
        &format!(r#""...blocked_clients:{WORKERS}...""#),
    );

    thread::scope(|scope| {
        for stream in STREAMS {
            let mut producer = server.connect();
            scope.spawn(move || {
                for id in 1..=ENTRIES {
                    producer.check(
                        &format!("XADD {stream} {id} n {id}"),
                        &format!(r#""{id}-0""#),
                    );
                }
            });
        }
    });
    for stream in STREAMS {
        let drained = r#"[[..., "pending", 0, ..., "lag", 0]]"#;
        client.wait_for(&format!("XINFO GROUPS {stream}"), drained);
    }
    client.pipeline(["XADD stop * now 1"; WORKERS]);

    let mut done: Vec<_> = (workers
        .into_iter()
        .flat_map(|worker| worker.join().unwrap()))
    .collect();
    let mut wanted: Vec<_> = (STREAMS.iter())
        .flat_map(|stream| (1..=ENTRIES).map(|id| (stream.to_string(), format!("{id}-0"))))
        .collect();
    done.sort();
    wanted.sort();
    assert_eq!(done, wanted);
}
