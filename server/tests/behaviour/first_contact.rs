//! `--check-config`, and the first lines of the log.

use std::process::Command;

use crate::support::folder::Folder;
use crate::support::server::{Server, free_port};

/// The exit code, and all that it prints.
fn check(folder: &Folder, args: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tessera-server"));
    command.current_dir(folder.path()).args(args.split(' '));
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code(), text.unwrap())
}

#[test]
fn a_check_takes_no_port_and_writes_nothing() {
    let (folder, running) = (Folder::new(), Server::tessera(1, &[]));
    let file = format!(
        "port {}\r\nbind 127.0.0.1\r\nappendonly yes\r\nlogfile log\r\npidfile pid\r\n\
         daemonize yes\r\nunixsocket socket\r\nmaxmemory 100mb\r\nio-threads 4\r\n",
        running.port()
    );
    folder.write("redis.conf", file);
    for args in ["redis.conf --check-config", "--check-config redis.conf"] {
        let (code, text) = check(&folder, args);
        assert_eq!(code, Some(0), "{text}");
        let address = format!("Addresses: 127.0.0.1:{}, \"socket\"", running.port());
        for line in [
            &address,
            "append-only file",
            "100.0 MiB",
            ": io-threads",
            "is valid",
        ] {
            assert!(text.contains(line), "{text}");
        }
        assert_eq!(folder.files().len(), 1);
    }
}

#[test]
fn a_check_refuses_what_a_start_would() {
    let folder = Folder::new();
    folder.write("users.acl", "user alice on +nosuch\n");
    for (args, cause) in [
        (
            "--maxmemory much",
            "maxmemory: argument must be a memory value",
        ),
        ("--dir missing", "dir: No such file"),
        ("--logfile missing/log", "logfile: can't open"),
        ("--aclfile users.acl", "users.acl:1"),
        ("--user alice +nosuch", "Unknown command"),
        ("--rename-command nosuch other", "rename-command"),
        (
            "--tls-port 1 --tls-cert-file missing --tls-key-file missing",
            "tls-cert-file",
        ),
        ("--port 0", "there is nothing to listen on"),
        (
            "--port 1 --metrics-port 1",
            "cannot listen on 0.0.0.0:1 twice",
        ),
        (
            "--unixsocket socket --unixsocketgroup no-such-group",
            "there is no such group",
        ),
        (
            "--cluster-enabled yes",
            "cluster-enabled needs cluster-etcd",
        ),
        (
            "--cluster-enabled yes --replicaof 127.0.0.1 1",
            "not allowed in cluster mode",
        ),
    ] {
        let (code, text) = check(&folder, &format!("--check-config {args}"));
        assert!(code == Some(1) && text.contains(cause), "{args}: {text}");
    }
}

#[test]
fn the_log_begins_with_where_and_how_the_data_is_kept() {
    let metrics = free_port().to_string();
    let flags = [
        "--metrics-port",
        &metrics,
        "--maxmemory",
        "1gb",
        "--save",
        "60 5",
        "--appendonly",
        "yes",
    ];
    let (plain, server) = (Server::tessera(1, &[]), Server::tessera(2, &flags));
    plain.connect().check("PING", "PONG");
    server.connect().check("PING", "PONG");
    let log = server.log();
    let messages = log
        .lines()
        .filter_map(|line| Some(line.split_once(" * ")?.1));
    let expected = [
        "Tessera ".into(),
        format!(
            "Addresses: 127.0.0.1:{}, 127.0.0.1:{metrics} (metrics)",
            server.port()
        ),
        format!("Data directory: {:?}", server.dir().canonicalize().unwrap()),
        "Persistence: append-only file in \"appendonlydir\" (appendfsync everysec) and \
         snapshots to \"dump.rdb\" (save 60 5)"
            .into(),
        "Memory budget: 1024.0 MiB of the machine's ".into(),
    ];
    let matches = messages
        .zip(&expected)
        .filter(|(it, start)| it.starts_with(*start));
    assert_eq!(matches.count(), expected.len(), "{log}");
    let log = plain.log();
    assert!(log.contains("Persistence: none") && log.contains("Memory budget: no maxmemory"));
}
