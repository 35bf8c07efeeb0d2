//! Starting and stopping, and the threads.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{available_parallelism, sleep};
use std::time::Duration;

use io_uring::{EnterFlags, IoUring};

use crate::support::client::Client;
use crate::support::eventually;
use crate::support::server::{Program, Server};

#[test]
fn a_second_server_on_a_taken_port_fails_to_start() {
    let first = Server::tessera(2, &[]);
    let mut second = Server::spawn(Program::Tessera { shards: 2 }, first.port(), &[]);
    assert_eq!(second.wait_for_exit().code(), Some(1));
    let log = second.log();
    assert!(log.contains(&first.port().to_string()) && log.contains("already in use"));
    first.connect().check("PING", "PONG");
}

/// Stops a server that has idle clients, one in mid-command and one that does not read.
fn assert_stops_cleanly(stop: impl Fn(&mut Server)) {
    let mut server = Server::tessera(4, &[]);
    let mut clients: Vec<Client> = (0..4).map(|_| server.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| client.check("PING", "PONG"));
    clients[0].write(b"*2\r\n$3\r\nGET\r\n");
    let mut deaf = server.connect();
    deaf.check("SETRANGE big 999999 x", "(integer) 1000000");
    deaf.write(&b"GET big\r\n".repeat(32));
    deaf.stream().peek(&mut [0]).unwrap();

    stop(&mut server);
    assert_eq!(server.wait_for_exit().code(), Some(0));
    clients
        .iter_mut()
        .for_each(|client| client.expect("(closed)"));
}

#[test]
fn sigterm_stops_the_server() {
    assert_stops_cleanly(|server| server.signal(libc::SIGTERM));
}

#[test]
fn sigint_stops_the_server() {
    assert_stops_cleanly(|server| server.signal(libc::SIGINT));
}

#[test]
fn shutdown_stops_the_server_without_a_reply() {
    for command in ["SHUTDOWN", "SHUTDOWN NOSAVE NOW"] {
        assert_stops_cleanly(|server| server.connect().check(command, "(closed)"));
    }
}

#[test]
fn more_shards_than_cpus_work() {
    let shards = available_parallelism().unwrap().get() + 3;
    let server = Server::tessera(shards, &[]);
    for round in 1..=shards {
        let mut client = server.connect();
        client.pipeline((0..100).map(|index| format!("SET {round}:{index} {index}")));
        client.check(&format!("RENAME {round}:7 moved{round}"), "OK");
        client.check(&format!("MGET moved{round} {round}:8"), r#"["7", "8"]"#);
        client.check("DBSIZE", &(100 * round).to_string());
    }
}

/// The value on a line of a file in /proc.
fn value_in(file: impl AsRef<Path>, name: &str) -> String {
    let text = fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    value.unwrap_or_default().trim().into()
}

/// The folders in /proc of a server's threads.
fn threads(client: &mut Client) -> Vec<PathBuf> {
    let tasks = fs::read_dir(format!("/proc/{}/task", client.info("process_id")));
    Vec::from_iter(tasks.unwrap().map(|task| task.unwrap().path()))
}

/// Whether a thread is in a system call that Linux counts as iowait. The kernel's own count of
/// blocked tasks is of the whole machine.
fn is_in_iowait(thread: &Path) -> bool {
    let call = fs::read_to_string(thread.join("syscall")).unwrap();
    let words = Vec::from_iter(call.split(' '));
    let argument = |at: usize| u64::from_str_radix(&words[at][2..], 16).unwrap() as u32;
    let flags = || EnterFlags::from_bits_retain(argument(4));
    words[0] == libc::SYS_io_uring_enter.to_string()
        && argument(3) > 0
        && !flags().contains(EnterFlags::NO_IOWAIT)
}

#[test]
fn waiting_shards_do_not_count_as_blocked_on_io() {
    let has_flag = IoUring::new(1).is_ok_and(|ring| ring.params().is_feature_no_iowait());
    // With and without executors.
    for shards in [2, 16] {
        let server = Server::tessera(shards, &[]);
        let mut client = server.connect();
        client.await_info("loading:0");
        let threads = threads(&mut client);
        let stays_out = |act: &mut dyn FnMut()| {
            (0..20).all(|_| {
                act();
                sleep(Duration::from_millis(7));
                !threads.iter().any(|thread| is_in_iowait(thread))
            })
        };
        assert!(!has_flag || stays_out(&mut || client.check("PING", "PONG")));
        sleep(Duration::from_millis(200));
        assert!(eventually(|| stays_out(&mut || {})));
    }
}

#[test]
fn a_thread_that_a_pinned_shard_starts_is_not_pinned() {
    let (primary, server) = (
        Server::tessera(1, &[]),
        Server::tessera(1, &["--pin-shards", "yes"]),
    );
    let mut client = server.connect();
    client.wait_for(&format!("REPLICAOF 127.0.0.1 {}", primary.port()), "OK");
    client.await_info("master_link_status:up");
    let all = value_in("/proc/self/status", "Cpus_allowed_list:");
    let threads = Vec::from_iter(threads(&mut client).into_iter().map(|thread| {
        ["Name:", "Cpus_allowed_list:"].map(|name| value_in(thread.join("status"), name))
    }));
    assert!(
        threads.contains(&["repl-link".into(), all.clone()]),
        "{threads:?}"
    );
    let pinned = (threads.iter()).filter(|[_, cpus]| !cpus.is_empty() && *cpus != all);
    let may_pin = server.log().contains("(pinned)") && all.parse::<u32>().is_err();
    assert!(
        pinned
            .map(|[name, _]| name)
            .eq(may_pin.then_some("shard-0")),
        "{threads:?}"
    );
}
