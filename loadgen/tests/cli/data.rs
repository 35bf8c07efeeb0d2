//! Keys, values, times to live, databases, weights and reconnecting.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use crate::mock::{Command, hang_up, record, say, serve};
use crate::{Run, assert_fails, report};

/// The commands of a run, each with the port of its connection.
fn sent(arguments: &str) -> Vec<(u16, Command)> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let writer = Arc::clone(&log);
    let port = serve(move |command, stream| {
        let peer = stream.peer_addr().unwrap().port();
        writer.lock().unwrap().push((peer, command.clone()));
        say(stream, "+OK\r\n");
    });
    report(port, arguments, 0);
    std::mem::take(&mut log.lock().unwrap())
}

fn sent_lines(arguments: &str) -> Vec<String> {
    let line = |(_, words): (_, Command)| String::from_utf8(words.join(&b' ')).unwrap();
    sent(arguments).into_iter().map(line).collect()
}

#[test]
fn value_sizes_follow_their_ranges_and_weights() {
    let log = sent("-n 2k -c 1 -P 50 --mix set --value-size 8-10:3,1kb:1");
    let sizes: Vec<_> = log.iter().map(|(_, set)| set[2].len()).collect();
    assert_eq!(BTreeSet::from_iter(sizes.clone()), [8, 9, 10, 1024].into());
    let large = sizes.iter().filter(|size| **size == 1024).count();
    assert!((440..560).contains(&large), "{large}");
}

#[test]
fn random_values_differ_and_are_letters_inside_other_text() {
    for sizes in ["64", "60-70"] {
        let load = "-n 100 -c 1 --random-values --command 'X {value} <{value}{value}> {message}'";
        let log = sent(&format!("{load} --value-size {sizes}"));
        let whole: HashSet<_> = log.iter().map(|(_, words)| &words[1]).collect();
        assert!(whole.len() == 100 && whole.iter().all(|value| !value.is_ascii()));
        for (_, words) in &log {
            assert!(words[2].iter().all(u8::is_ascii_graphic) && words[2].ends_with(b">"));
            assert!((122..=142).contains(&words[2].len()) && (60..=70).contains(&words[3].len()));
        }
    }
}

#[test]
fn every_key_has_the_prefix() {
    let load = "-n 300 -c 1 -P 20 --key-prefix {t}: --key-minimum 5 -k 1";
    let mix = "get,set,setex,del,mget,mset,incr,hget,hset,lpush,rpop,sadd,zadd";
    let scenarios = "cache-aside sessions rate-limit-counter rate-limit-window leaderboard \
                     latest-list bitmap documents";
    let scenarios = scenarios.split(' ').map(|name| format!("-s {name}"));
    for workload in scenarios.chain([format!("--mix {mix}")]) {
        for (_, words) in sent(&format!("{load} {workload}")) {
            assert!(
                words.get(1).is_none_or(|key| key.starts_with(b"{t}:")),
                "{workload}"
            );
        }
    }
    let own = sent_lines(&format!("{load} --command 'GET __key__ {{prefix}}{{key}}'"));
    assert_eq!(own[0], "GET {t}:000000000005 {prefix}000000000005");
}

#[test]
fn sequential_keys_leave_none_out_for_any_command() {
    let log = sent_lines("-n 300 -c 5 -t 3 -k 50 --mix get,del --distribution sequential");
    assert_eq!(BTreeSet::from_iter(log).len(), 100);
}

#[test]
fn times_to_live_cover_their_range() {
    let log = sent_lines("-n 200 -c 1 -k 1 --mix set --value-size 1 --ttl 59-1m --preload");
    let expected = ["59", "60"].map(|ttl| format!("SET key:000000000000 x EX {ttl}"));
    assert_eq!(BTreeSet::from_iter(log), expected.into());
}

#[test]
fn weights_choose_among_commands_and_transactions() {
    let commands = "--command A --weight 6 --command MULTI --command B --command EXEC \
                    --command-ratio 3 --command C";
    let log = sent_lines(&format!("-n 2000 -c 1 -P 50 {commands}")).concat();
    let count = |text| log.matches(text).count();
    let (alone, transactions) = (count("A"), count("MULTIBEXEC"));
    assert!((1130..1270).contains(&alone) && (540..660).contains(&transactions));
    assert_eq!(count("C") - transactions, 2000 - alone - transactions);
}

#[test]
fn a_connection_that_is_replaced_logs_in_and_selects_again() {
    for going_on in ["", "--reconnect"] {
        let load = "-n 10 -c 1 -P 3 --reconnect-interval 4 -a secret --db 3 --command X";
        let mut log = sent(&format!("{load} {going_on}"));
        let loading: HashSet<_> =
            (log.iter().filter(|it| it.1[0] == b"X").map(|it| it.0)).collect();
        log.retain(|(port, _)| loading.contains(port));
        let each = log.chunk_by(|a, b| a.0 == b.0).map(|commands| {
            let words = commands.iter().flat_map(|(_, words)| words.concat());
            String::from_utf8(words.collect()).unwrap()
        });
        let expected = ["XXXX", "XXXX", "XX"].map(|load| format!("AUTHsecretSELECT3{load}"));
        assert_eq!(each.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_url_names_its_database() {
    let (port, log) = record("+OK\r\n");
    let run = Run::with(
        &[],
        &format!("--target redis://127.0.0.1:{port}/7 -n 1 -c 1"),
    );
    assert_eq!((run.code, &log.lock().unwrap()[0][..]), (0, "SELECT 7"));
}

#[test]
fn reconnecting_goes_on_after_a_lost_connection() {
    let mut numbers = 0..;
    let port = serve(move |_, stream| match numbers.next() {
        Some(5) => hang_up(stream),
        _ => say(stream, "+OK\r\n"),
    });
    let report = report(port, "-n 20 -c 1 --reconnect --allow-errors", 0);
    assert_eq!(
        (&report["operations"], &report["total"]["errors"]),
        (&20.into(), &1.into())
    );
}

#[test]
fn the_hit_ratio_counts_each_key_that_is_read() {
    let port = serve(|command, stream| match &command[0][..] {
        b"MGET" => say(stream, "*3\r\n$1\r\na\r\n$-1\r\n$-1\r\n"),
        b"GET" => say(stream, "$1\r\na\r\n"),
        _ => say(stream, "$-1\r\n"),
    });
    let report = report(port, "-n 5 --command MGET --command GET --command SET", 0);
    assert_eq!(
        (&report["total"]["lookups"], &report["total"]["hit_ratio"]),
        (&20.into(), &0.5.into())
    );
    assert_eq!(report["server"], "Valkey 9.9");
}

#[test]
fn a_misspelt_placeholder_is_not_sent_unnoticed() {
    let (port, log) = record("+OK\r\n");
    assert_fails(
        port,
        "--command 'SET u:{keys} 1'",
        "{keys} is no placeholder. Write {key}",
    );
    assert!(log.lock().unwrap().is_empty());
    let meant = Run::new(port, "-n 1 --command 'SET u:{keys} {id}' --hash-tag keys");
    assert!(meant.code == 0 && meant.stderr.contains("{id} is no placeholder"));
    assert_eq!(*log.lock().unwrap(), ["SET u:{keys} {id}"]);
}
