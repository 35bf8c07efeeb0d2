//! Runs the program against mock servers.

mod check;
mod cluster;
mod data;
mod endings;
mod gates;
mod messaging;
mod mock;
mod replay;
mod targets;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::{Command, Stdio};

use serde_json::Value;
use tessera_protocol::split_words;

use crate::mock::{hang_up, record, say, serve};

/// The arguments are quoted as in a shell.
fn program(arguments: &str) -> Command {
    let words = split_words(arguments.as_bytes()).unwrap();
    let mut program = Command::new(env!("CARGO_BIN_EXE_tessera-loadgen"));
    program
        .env_clear()
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .args(words.into_iter().map(OsString::from_vec))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    program
}

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn new(port: u16, arguments: &str) -> Self {
        Self::with(&[], &format!("--host 127.0.0.1 --port {port} {arguments}"))
    }

    fn with(variables: &[(&str, &str)], arguments: &str) -> Self {
        let output = program(arguments)
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

#[track_caller]
fn report(port: u16, arguments: &str, code: i32) -> Value {
    let run = Run::new(port, &format!("{arguments} --json -"));
    assert_eq!(run.code, code, "{}", run.stderr);
    serde_json::from_str(&run.stdout).unwrap()
}

#[track_caller]
fn assert_fails(port: u16, arguments: &str, message: &str) {
    let run = Run::new(port, arguments);
    assert!(
        run.code != 0 && run.stderr.contains(message),
        "{}: {}",
        run.code,
        run.stderr
    );
}

#[test]
fn sends_exactly_the_requests_in_the_mix() {
    let (port, log) = record("+OK\r\n");
    let report = report(port, "-n 2001 -c 5 -t 3 -P 7 --mix get=3,set=1,del=0", 0);
    let log = log.lock().unwrap();
    let gets = log
        .iter()
        .filter(|command| command.starts_with("GET key:"))
        .count();
    assert_eq!(log.len(), 2001);
    assert!((1400..1600).contains(&gets), "{gets}");
    assert_eq!(report["operations"], 2001);
    assert_eq!(report["commands"][0]["count"], gets);
    assert_eq!(report["commands"][1]["count"], 2001 - gets);
}

#[test]
fn preloads_each_key_once_and_does_not_count_it() {
    let (port, log) = record("+OK\r\n");
    let report = report(
        port,
        "-n 1 -c 4 -t 2 -k 300 --preload --mix get --value-size 2",
        0,
    );
    let mut log = log.lock().unwrap()[..300].to_vec();
    log.sort();
    let expected: Vec<_> = (0..300)
        .map(|key| format!("SET key:{key:012} xx"))
        .collect();
    assert_eq!(log, expected);
    assert_eq!(report["total"]["count"], 1);
}

#[test]
fn zipf_favours_the_first_key() {
    let (port, log) = record("+OK\r\n");
    report(
        port,
        "-n 3000 -c 1 -P 50 -k 100 --mix get --distribution zipf --zipf-exponent 1",
        0,
    );
    let first = log
        .lock()
        .unwrap()
        .iter()
        .filter(|command| *command == "GET key:000000000000")
        .count();
    // Its share is 1 / H(100), or 19.3%.
    assert!((500..660).contains(&first), "{first}");
}

#[test]
fn a_duration_ends_the_run_with_a_table() {
    let run = Run::new(record("+OK\r\n").0, "-d 100ms -c 2");
    assert_eq!(run.code, 0);
    assert!(
        run.stdout.contains("p99 ms") && run.stdout.contains("\ntotal "),
        "{}",
        run.stdout
    );
}

#[test]
fn values_larger_than_the_socket_buffers_go_both_ways() {
    let port = serve(|command, stream| say(stream, mock::array(&[&command[2]])));
    let report = report(
        port,
        "-n 4 -c 1 -P 2 --mix set --value-size 8000000 --timeout 60",
        0,
    );
    assert_eq!(report["total"]["count"], 4);
}

#[test]
fn counts_misses_and_skips_pushes() {
    for (resp, miss) in [(2, "$-1\r\n"), (3, ">1\r\n+news\r\n_\r\n")] {
        let report = report(
            record(miss).0,
            &format!("-n 20 -c 2 --mix get --resp {resp}"),
            0,
        );
        assert_eq!(report["total"]["misses"], 20);
    }
}

#[test]
fn error_replies_are_counted_and_fail_the_run() {
    let port = record("-OOM \x1b[2Jfull\r\n").0;
    let faulty = report(port, "-n 20 -c 2", 3);
    assert_eq!(faulty["total"]["errors"], 20);
    assert_eq!(faulty["first_error"], "OOM \\x1b[2Jfull");
    report(port, "-n 20 -c 2 --allow-errors", 0);
    assert_fails(port, "-n 1 -c 1 -k 5 --preload", "the preload failed: OOM");
}

#[test]
fn a_failing_server_is_named_with_the_cause() {
    let load = "-n 100 -c 2 -t 2";
    assert_fails(serve(|_, stream| hang_up(stream)), load, "connection lost");
    assert_fails(
        record("HTTP/1.1 400\r\n").0,
        load,
        "not valid RESP: \"HTTP/1.1 400",
    );
    assert_fails(
        record("+OK\r\n+OK\r\n").0,
        load,
        "a reply came with no request",
    );
    for stall in ["", "$5\r\nab"] {
        assert_fails(
            record(stall).0,
            "-n 9 -c 1 --timeout 200ms",
            "no reply within 200ms",
        );
    }
}

#[test]
fn bad_options_are_refused() {
    let (port, log) = record("+OK\r\n");
    for (arguments, message) in [
        ("--mix got", "no command \"got\""),
        ("--mix get=x", "bad weight"),
        ("--mix get=0", "above zero"),
        ("-c 0", "--connections"),
        ("-d 0", "more than zero"),
        ("-d 1e18", "365 days"),
        ("--zipf-exponent nan", "between 0 and 10"),
        ("-s queue --value-size 3", "at least 16"),
        ("-s queue --preload", "nothing to --preload"),
        ("--mix get --ttl 5", "nothing in this load takes a --ttl"),
        ("--command X --key-prefix a", "write __key__"),
        ("--weight 2 --command X", "must follow a --command"),
        ("--command X --weight 0", "above zero"),
        ("--key-median 5", "need --distribution gaussian"),
        ("--value-size 1g", "from 0 to 536870912"),
        ("-s queue --mix get", "cannot be used with"),
    ] {
        assert_fails(port, arguments, message);
    }
    assert!(log.lock().unwrap().is_empty());
}

#[test]
fn cache_aside_fills_what_it_missed() {
    let mut stored = HashSet::new();
    let port = serve(move |command, stream| match &command[0][..] {
        b"SET" if stored.insert(command[1].clone()) => say(stream, "+OK\r\n"),
        b"GET" if stored.contains(&command[1]) => say(stream, "$1\r\nx\r\n"),
        _ => say(stream, "$-1\r\n"),
    });
    let report = report(port, "-s cache-aside -n 500 -c 1 -k 10", 0);
    assert_eq!(report["operations"], 500);
    assert_eq!(report["total"]["misses"], 10);
    assert_eq!(report["commands"][1]["name"], "SET");
    assert_eq!(report["commands"][1]["count"], 10);
}

#[test]
fn documents_are_valid_and_are_changed_only_once_they_exist() {
    let mut stored = HashSet::new();
    let port = serve(move |command, stream| {
        let is_json = |text: &[u8]| serde_json::from_slice::<Value>(text).is_ok();
        let reply = match (&command[0][..], stored.contains(&command[1])) {
            (b"JSON.GET", false) => "$-1\r\n",
            (b"JSON.GET", true) => "$2\r\n{}\r\n",
            _ if !is_json(&command[3]) => "-ERR not JSON\r\n",
            (b"JSON.SET", _) if command[2] == b"$" => {
                stored.insert(command[1].clone());
                "+OK\r\n"
            }
            (_, false) => "-ERR no such key\r\n",
            (_, true) => "+OK\r\n",
        };
        say(stream, reply);
    });
    let report = report(port, "-s documents -n 1000 -c 1 -P 20 -k 200", 0);
    let commands = report["commands"].as_array().unwrap();
    assert_eq!(commands.len(), 5);
    assert!(commands.iter().all(|it| it["count"].as_u64() > Some(10)));
}

#[test]
fn the_sliding_window_takes_back_a_refused_request() {
    let (port, log) = record("*4\r\n:0\r\n:1\r\n:1\r\n:101\r\n");
    let report = report(port, "-s rate-limit-window -n 2 -c 1 -k 1", 0);
    assert_eq!(report["refused"], 2);
    assert_eq!(
        log.lock().unwrap()[13],
        "ZREM window:000000000000 00000000000000000001"
    );
}

#[test]
fn every_scenario_sends_its_commands() {
    for (scenario, expected) in [
        ("sessions", "EXPIRE HGETALL HSET DEL"),
        ("rate-limit-counter", "MULTI INCR EXPIRE EXEC"),
        ("leaderboard", "ZINCRBY ZREVRANK ZREVRANGE"),
        ("latest-list", "LPUSH LTRIM LRANGE"),
        ("bitmap", "SETBIT GETBIT BITCOUNT"),
        ("metrics", "TS.ADD TS.MGET TS.MRANGE"),
    ] {
        let (port, log) = record("*0\r\n");
        report(port, &format!("-s {scenario} -n 1000 -c 1 -P 20"), 0);
        let log = log.lock().unwrap();
        let names: HashSet<_> = log
            .iter()
            .filter_map(|command| command.split(' ').next())
            .collect();
        assert_eq!(names, expected.split(' ').collect());
    }
}
