//! The metrics port: its page, its probes, and its clients. The cluster's part is in
//! tests/clients/test_monitoring.py.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::eventually;
use crate::support::server::{Server, free_port};

const DEBUG: [&str; 2] = ["--enable-debug-command", "yes"];

fn with_metrics(flags: &[&str]) -> (Server, u16) {
    let port = free_port();
    let server = Server::tessera(4, &[flags, &["--metrics-port", &port.to_string()]].concat());
    server.connect().await_info("loading:0");
    (server, port)
}

/// Waits for a status, followed by the first word of each line of the body.
#[track_caller]
fn await_probe(port: u16, path: &str, expected: &str) {
    let mut answer = String::new();
    eventually(|| {
        let response = http(port, &format!("GET {path} HTTP/1.0\r\n\r\n"));
        let lines = response.split_once("\r\n\r\n").unwrap().1.lines();
        let words = Vec::from_iter(lines.filter_map(|line| line.split(':').next()));
        answer = format!("{} {}", &response[9..12], words.join(" "));
        answer == expected
    });
    assert_eq!(answer, expected);
}

/// None of these is a reason for a restart.
#[track_caller]
fn await_unready(port: u16, causes: &str) {
    await_probe(port, "/healthz", &format!("503 {causes}"));
    await_probe(port, "/livez", "200 live");
}

#[track_caller]
fn await_ready(port: u16) {
    await_probe(port, "/healthz", "200 ready");
}

fn http(port: u16, request: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

fn await_metrics(port: u16, holds: impl Fn(&str) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while let page = http(port, "GET /metrics?x=1 HTTP/1.1\r\n\r\n")
        && !holds(&page)
    {
        assert!(Instant::now() < deadline, "{page}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn metrics_are_served_while_the_server_is_stalled() {
    let (server, port) = with_metrics(&DEBUG);
    let mut client = server.connect();
    let others: Vec<_> = (0..4).map(|_| server.connect()).collect();
    client.check("SET a 1", "OK");
    client.run(r#"DEBUG ERROR "A\"B\\C text""#);
    await_metrics(port, |page| {
        page.contains("\nredis_db_keys{db=\"db0\"} 1\n")
            && page.contains("\ntessera_memory_bytes{owner=\"journal\"} 0\n")
            && page.contains("\nredis_rdb_changes_since_last_save 1\n")
            && page.contains("\nredis_commands_total{cmd=\"set\"} 1\n")
            && page.contains(r#"redis_errors_total{err="A\"B\\C"} 1"#)
    });
    client.send(&["DEBUG", "SLEEP", "600"]);
    let await_age = |least: f64| {
        await_metrics(port, |page| {
            let ages =
                (page.lines()).filter(|line| line.starts_with("tessera_shard_report_age_seconds"));
            let ages = ages.map(|line| line.split(' ').nth(1).unwrap().parse::<f64>().unwrap());
            ages.filter(|age| *age > least).count() == 4
        })
    };
    await_age(0.5);
    others
        .iter()
        .for_each(|other| other.stream().write_all(b"PING\r\n").unwrap());
    await_age(0.8);
    for other in &others {
        other.stream().set_nonblocking(true).unwrap();
        assert!(other.stream().peek(&mut [0]).is_err(), "PING was answered");
    }
    await_probe(port, "/livez", "200 live");
    await_probe(port, "/healthz", "503 busy");
}

#[test]
fn bad_http_clients_do_not_block_others() {
    let (_server, port) = with_metrics(&DEBUG);
    let mut idle: Vec<_> = (0..40)
        .map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap())
        .collect();
    idle[39].write_all(b"GET /metr").unwrap();
    let endless = format!("GET /metrics HTTP/1.1\r\nA: {}", "a".repeat(40_000));
    for (request, status) in [
        ("GET /livez HTTP/1.1\r\nHost: a\r\n\r\n", "200"),
        ("GET /other HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\nbody", "405"),
        ("\x16\x03\x01\r\n", "400"),
        (&endless, "431"),
    ] {
        assert_eq!(&http(port, request)[9..12], status);
    }
    assert!(http(port, "HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("close\r\n\r\n"));
    assert_eq!(
        idle[0].read(&mut [0]).unwrap(),
        0,
        "the oldest gave up its place"
    );
}

#[test]
fn a_replica_is_ready_while_it_has_its_primarys_data() {
    let primary = Server::tessera(1, &["--requirepass", "secret"]);
    let address = primary.port().to_string();
    let (replica, port) = with_metrics(&["--replicaof", "127.0.0.1", &address]);
    await_unready(port, "unsynced");
    let mut client = replica.connect();
    client.check("CONFIG SET masterauth secret", "OK");
    await_ready(port);

    drop(primary);
    client.await_info("master_link_status:down");
    await_ready(port);
    client.check("CONFIG SET replica-serve-stale-data no", "OK");
    await_unready(port, "stale");
    client.check("REPLICAOF NO ONE", "OK");
    await_ready(port);
}

#[test]
fn a_replica_that_has_stopped_is_not_ready() {
    let primary = Server::tessera(1, &[]);
    let (replica, port) = with_metrics(&["--replica-read-only", "no"]);
    let (mut client, follow) = (
        replica.connect(),
        format!("REPLICAOF 127.0.0.1 {}", primary.port()),
    );
    client.check(&follow, "OK");
    client.await_info("master_link_status:up");
    client.check("SET private text", "OK");
    primary.connect().check("LPUSH private a", "(integer) 1");
    await_unready(port, "replication-stopped");
    for path in ["/healthz", "/metrics"] {
        assert!(!http(port, &format!("GET {path} HTTP/1.0\r\n\r\n")).contains("private"));
    }
    client.wait_for(&follow, "OK");
    await_ready(port);
}

#[test]
fn a_server_that_refuses_all_writes_is_not_ready() {
    for (flags, command) in [
        (["--save", "3600 1"], "SAVE"),
        (["--appendonly", "yes"], "SET a 2"),
    ] {
        let (server, port) = with_metrics(&flags);
        server.connect().check("SET a 1", "OK");
        await_ready(port);
        server.limit_file_size(Some(0));
        let mut client = server.connect();
        client.send(&Vec::from_iter(command.split(' ')));
        await_unready(port, "disk");
        server.limit_file_size(None);
        await_ready(port);
    }
    let (server, port) = with_metrics(&["--min-replicas-to-write", "1"]);
    await_unready(port, "replicas");
    let _replica = Server::tessera(1, &["--replicaof", "127.0.0.1", &server.port().to_string()]);
    await_ready(port);
}

#[test]
fn a_pause_of_all_commands_is_a_cause_and_one_of_writes_is_not() {
    let (server, port) = with_metrics(&[]);
    let mut client = server.connect();
    client.check("CLIENT PAUSE 600000 WRITE", "OK");
    await_ready(port);
    client.check("CLIENT PAUSE 600000 ALL", "OK");
    await_unready(port, "paused");
}

#[test]
fn a_server_is_not_ready_from_the_start_of_a_shutdown_until_it_is_aborted() {
    let (server, port) = with_metrics(&["--shutdown-timeout", "600"]);
    let mut replica = Server::tessera(1, &["--replicaof", "127.0.0.1", &server.port().to_string()]);
    replica.connect().await_info("master_link_status:up");
    let (mut client, mut stopper) = (server.connect(), server.connect());
    client.check("SET a 1", "OK");
    client.check("WAIT 1 0", "(integer) 1");
    replica.signal(libc::SIGSTOP);
    client.check("SET a 2", "OK");
    stopper.send(&["SHUTDOWN"]);
    await_unready(port, "stopping");
    client.wait_for("SHUTDOWN ABORT", "OK");
    await_ready(port);
}

#[test]
fn only_a_stuck_shard_fails_the_liveness_probe() {
    let (server, port) = with_metrics(&["--liveness-timeout", "1", "--busy-reply-threshold", "10"]);
    let mut looper = server.connect();
    looper.send(&["EVAL", "while true do end", "0"]);
    await_probe(port, "/healthz", "503 busy");
    await_probe(port, "/livez", "503 stuck");
    server.connect().check("SCRIPT KILL", "OK");
    await_probe(port, "/livez", "200 live");
    await_ready(port);
}

#[test]
fn the_histogram_tells_an_objective_from_the_next() {
    let (server, port) = with_metrics(&DEBUG);
    server.connect().check("DEBUG SLEEP 0.003", "OK");
    await_metrics(port, |page| {
        let calls = |bound: &str| {
            let series =
                format!("tessera_command_duration_usec_bucket{{cmd=\"debug\",le=\"{bound}\"}} ");
            Some(page.split_once(&series)?.1.lines().next()?.to_owned())
        };
        let bounds = ["100", "250", "500", "1000", "1024", "2500", "+Inf"];
        bounds.map(calls) == ["0", "0", "0", "0", "0", "0", "1"].map(|it| Some(it.into()))
            && ["5000", "10000", "25000", "50000"]
                .map(calls)
                .iter()
                .all(Option::is_some)
    });
}

#[test]
fn clients_cannot_make_series_without_bound_or_twice() {
    let flags = [
        "--databases",
        "2000",
        "--latency-tracking-info-percentiles",
        "50 50.0 99",
    ];
    let (server, port) = with_metrics(&[&DEBUG[..], &flags].concat());
    let mut client = server.connect();
    let steps = |number| {
        [
            format!("SELECT {number}"),
            "SET a 1".into(),
            format!("DEBUG ERROR \"E{number} x\""),
        ]
    };
    for number in 0..600 {
        steps(number).iter().for_each(|step| _ = client.run(step));
    }
    let twins = [(); 2].map(|()| {
        let mut twin = server.connect();
        twin.send(&["PSYNC", "?", "-1"]);
        twin
    });
    await_metrics(port, |page| {
        page.contains("\nredis_connected_slaves 2\n") && page.contains("db255")
    });
    let page = http(port, "GET /metrics HTTP/1.0\r\n\r\n");
    let lines = page.split_once("\r\n\r\n").unwrap().1.lines();
    let samples = lines.filter(|line| !line.starts_with('#'));
    let series = Vec::from_iter(samples.map(|line| line.rsplit_once(' ').unwrap().0));
    assert_eq!(BTreeSet::from_iter(&series).len(), series.len());
    assert!(series.len() < 1500, "{}", series.len());
    drop(twins);
}

#[test]
fn a_line_break_in_a_label_forges_no_series() {
    let (server, port) = with_metrics(&[]);
    let mut client = server.connect();
    client.run(r#"EVAL "return {err = 'A\"}\\nforged 1'}" 0"#);
    await_metrics(port, |page| {
        page.contains(r#"redis_errors_total{err="A\"}"#)
    });
    assert!(!http(port, "GET /metrics HTTP/1.0\r\n\r\n").contains("\nforged"));
}
