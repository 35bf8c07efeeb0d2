//! Starting and stopping.

use std::io;
use std::os::unix::process::CommandExt;
use std::thread::available_parallelism;

use crate::support::client::Client;
use crate::support::server::{Program, Server, free_port};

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

#[test]
fn saved_data_is_left_alone_with_a_warning() {
    let first = Server::tessera(1, &[]);
    assert!(!first.log().contains("Ignoring"));
    let (dir, snapshot) = (first.dir(), first.dir().join("old.rdb"));
    std::fs::write(&snapshot, "REDIS").unwrap();
    std::fs::create_dir(dir.join("appendonlydir")).unwrap();

    let flags = ["--dir", dir.to_str().unwrap(), "--dbfilename", "old.rdb"];
    let log = Server::tessera(1, &flags).log();
    for name in ["old.rdb", "appendonlydir"] {
        let warning = format!("{name}\": Tessera has no persistence");
        assert!(log.contains(&warning), "{log}");
    }
    assert_eq!(std::fs::read(snapshot).unwrap(), b"REDIS");
}

/// What a server says as it fails to start, after `restrict` has made system calls in its process.
fn complaint(restrict: impl Fn() -> i32 + Send + Sync + 'static) -> String {
    let restrict = move || match restrict() {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    let program = Program::Tessera { shards: 2 };
    let mut server = Server::spawn_with(program, free_port(), &[], |command| {
        // SAFETY: `restrict` only makes system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(restrict) };
    });
    assert_eq!(server.wait_for_exit().code(), Some(1));
    server.log()
}

#[test]
fn a_refused_io_uring_call_is_explained() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    for call in [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
    ] {
        let step = |code: u32, jf, k| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let steps = [
            step(BPF_LD | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, 1, call as u32),
            step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let log = complaint(move || {
            let filter = libc::sock_fprog {
                len: steps.len() as u16,
                filter: steps.as_ptr().cast_mut(),
            };
            // SAFETY: the kernel only reads the filter, which outlives the call.
            unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter)
            }
        });
        assert!(log.contains("use a seccomp profile that permits"), "{log}");
    }
}

#[test]
fn limits_that_are_too_low_are_explained() {
    for (resource, advice) in [
        (libc::RLIMIT_MEMLOCK, "ulimit -l"),
        (libc::RLIMIT_NOFILE, "ulimit -n"),
    ] {
        let limit = libc::rlimit {
            rlim_cur: 40,
            rlim_max: 40,
        };
        // SAFETY: the kernel only reads the limit.
        let log = complaint(move || unsafe { libc::setrlimit(resource, &limit) });
        assert!(log.contains(advice), "{log}");
    }
}
