//! `--replay`, of MONITOR's output and of append-only files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::mock::{array, record, say, serve};
use crate::{assert_fails, report};

/// Each connection's commands with `; ` between them, in alphabetical order, and the report.
fn replay_path(path: &Path, options: &str) -> (Vec<String>, Value) {
    let log = Arc::new(Mutex::new(BTreeMap::<u16, Vec<String>>::new()));
    let writer = Arc::clone(&log);
    let port = serve(move |command, stream| {
        let (peer, text) = (stream.peer_addr().unwrap().port(), command.join(&b' '));
        writer
            .lock()
            .unwrap()
            .entry(peer)
            .or_default()
            .push(text.escape_ascii().to_string());
        say(stream, "+OK\r\n");
    });
    let report = report(
        port,
        &format!("--replay {} --speed max {options}", path.display()),
        0,
    );
    let mut each: Vec<_> = log
        .lock()
        .unwrap()
        .values()
        .map(|all| all.join("; "))
        .collect();
    each.sort();
    (each, report)
}

fn saved(capture: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, capture).unwrap();
    file
}

fn replay(capture: impl AsRef<[u8]>, options: &str) -> (Vec<String>, Value) {
    replay_path(saved(capture).path(), options)
}

/// Lines such as `0 a get k`, of a database, a client and a command, as MONITOR prints them.
fn monitored(lines: &str) -> String {
    let each = lines.split("; ").map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        format!(
            "1700000000.000001 [{} {}] \"{}\"\n",
            words[0],
            words[1],
            words[2..].join("\" \"")
        )
    });
    each.collect()
}

fn skipped(report: &Value) -> String {
    let all = report["replay"]["skipped"].as_array().unwrap().iter();
    let each = all.map(|it| {
        format!(
            "{} {}",
            it["count"],
            it["command"].as_str().or(it["reason"].as_str()).unwrap()
        )
    });
    each.collect::<Vec<_>>().join(", ")
}

#[test]
fn each_client_keeps_its_order_however_connections_are_shared() {
    let lines = (0..700).map(|number| format!("0 [::1]:{} c{} {number}", number % 7, number % 7));
    let capture = monitored(&lines.collect::<Vec<_>>().join("; "));
    for (options, connections) in [("", 7), ("-c 3 -t 2 -P 5", 3)] {
        let (each, report) = replay(&capture, options);
        assert_eq!(
            (each.len(), &report["operations"]),
            (connections, &700.into())
        );
        for client in 0..7 {
            let name = format!("c{client} ");
            let own = each
                .iter()
                .find(|all| all.contains(&name))
                .unwrap()
                .split("; ");
            let numbers = own.filter_map(|it| it.strip_prefix(&name)?.parse::<usize>().ok());
            assert!(numbers.eq((client..700).step_by(7)));
        }
    }
}

#[test]
fn clients_on_one_connection_keep_their_transactions_and_databases() {
    let capture = monitored(
        "0 c exec; 2 a select 2; 2 a multi; 0 b get b; 2 a incr n; 3 a select 3; 3 a incr m; 3 a exec; \
         3 a brpop q 0; 0 b multi; 0 b incr never",
    );
    let (each, report) = replay(capture, "-c 1");
    let expected =
        "get b; SELECT 2; multi; incr n; SELECT 3; incr m; exec; SELECT 3; MULTI; brpop q 0; EXEC";
    assert_eq!(each, [expected]);
    assert_eq!(
        (&report["operations"], skipped(&report)),
        (&3.into(), "3 incomplete".into())
    );
    assert_eq!(report["total"]["count"], 9);
}

#[test]
fn dangerous_commands_are_skipped_and_counted_unless_asked_for() {
    let capture = monitored(
        "0 a FlushAll; 0 a multi; 0 a flushall; 0 a exec; 0 a shutdown; 0 a config set a b; 0 a config get a; \
         0 a replicaof h 1; 0 a client kill x; 0 a eval redis.call('FLUSHDB') 0; 0 a subscribe c; 0 a auth x",
    );
    let (each, report) = replay(&capture, "");
    assert_eq!(each, ["multi; exec; config get a"]);
    let counts =
        "1 CLIENT, 1 CONFIG, 2 FLUSHALL, 1 FLUSHDB, 1 REPLICAOF, 1 SHUTDOWN, 1 AUTH, 1 SUBSCRIBE";
    assert_eq!(skipped(&report), counts);
    let (each, _) = replay(&capture, "--allow-commands flushall,CONFIG");
    assert_eq!(
        each,
        ["FlushAll; multi; flushall; exec; config set a b; config get a"]
    );
    assert_eq!(
        skipped(&replay(&capture, "--allow-commands all").1),
        "1 AUTH, 1 SUBSCRIBE"
    );
}

#[test]
fn either_a_script_or_its_commands_are_sent() {
    let capture = monitored("0 a evalsha f00 0; 0 lua set k v; 0 lua flushall; 0 a get k");
    assert_eq!(replay(&capture, "").0, ["evalsha f00 0; get k"]);
    assert_eq!(replay(&capture, "--expand-scripts").0, ["set k v; get k"]);
}

#[test]
fn a_capture_may_be_as_people_save_it() {
    let capture = "\u{feff}OK\r\n\r\n# a note\r\n+1.5 [0 unix:/a b] \"set\" \"a\\x00\\\"\" \"\"  \r\n\
                   Error: Server closed the connection\r\n1.6 [0 unix:/a b] \"get\" \"cut sho";
    let (each, report) = replay(capture, "");
    assert_eq!(
        (&each[0][..], &skipped(&report)[..]),
        ("set a\\x00\\\" ", "1 incomplete")
    );
}

#[test]
fn a_folder_of_append_only_files_is_replayed_without_its_base() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = "file base seq 1 type b\r\nfile \"a 1\" seq 1 type i\nfile old seq 1 type h\nfile a2 seq 2 type i\n";
    for (name, bytes) in [
        ("a.manifest", manifest.into()),
        (
            "a 1",
            [array(&[b"SELECT", b"1"]), array(&[b"SET", b"k", b"\r\n*"])].concat(),
        ),
        (
            "a2",
            [
                array(&[b"FLUSHDB"]),
                array(&[b"DEL", b"k"]),
                b"*2\r\n$3\r\nDEL\r\n$9\r\nk".into(),
            ]
            .concat(),
        ),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let (each, report) = replay_path(folder.path(), "");
    assert_eq!(each, ["SELECT 1; SET k \\r\\n*; DEL k"]);
    assert_eq!(skipped(&report), "1 FLUSHDB, 1 incomplete");
}

#[test]
fn a_bad_capture_is_named_before_anything_is_sent() {
    let (port, log) = record("+OK\r\n");
    let cases: [(&[u8], &str); 10] = [
        (b"OK\n5.0 [0 a] \"x\"\nget k\n", "line 3: expected TIME"),
        (b"5.0 [0 a] \"x\"\n5.1 [0 a] \"x\n", "line 2: expected TIME"),
        (
            b"5.0 [0 a] \"x\"\n1.0 [0 a] \"x\"\n",
            "line 2: its time is before",
        ),
        (b"*1\r\n$1\r\nx\r\n*1\r\n:1\r\n", "byte 11: expected $"),
        (
            b"*1\r\n$99999999999\r\n",
            "byte 0: a command is larger than 256 MiB",
        ),
        (b"*1\r\n$1\r\nx\r\n", "has no times"),
        (b"5.0 [0 a] \"x\"\r5.1 [0 a] \"y\"\r", "CR alone"),
        (b"REDIS0012", "starts with a snapshot"),
        (b"\xff\xfeO\0K\0", "UTF-16"),
        (b"OK\n", "no command to replay"),
    ];
    for (capture, cause) in cases {
        let file = saved(capture);
        assert_fails(
            port,
            &format!("--speed 2 --replay {}", file.path().display()),
            cause,
        );
    }
    let file = saved("5.0 [0 a] \"x\"\n");
    assert_fails(
        port,
        &format!("--replay {0} --json {0}", file.path().display()),
        "is the capture",
    );
    assert!(log.lock().unwrap().is_empty());
}
