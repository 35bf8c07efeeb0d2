//! The server under the restrictions of a container.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter};

use crate::support::server::{Program, Server, free_port};

const RING_CALLS: [i64; 3] = [
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

/// Has the server's process make system calls before it runs the server.
fn restricted(restrict: impl Fn() -> i32 + Copy + Send + Sync + 'static) -> impl Fn(&mut Command) {
    move |command| {
        let restrict = move || match restrict() {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        // SAFETY: `restrict` only makes system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(restrict) };
    }
}

/// A seccomp filter that refuses a call, or only those whose third argument is `third`.
fn refusing(call: i64, third: Option<u32>) -> impl Fn(&mut Command) {
    const THIRD_ARGUMENT: u32 = 32;
    let step = |code: u32, jf, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let steps = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 3, call as u32),
        step(BPF_LD | BPF_ABS, 0, THIRD_ARGUMENT),
        step(
            BPF_JMP | BPF_JEQ,
            third.is_some().into(),
            third.unwrap_or(0),
        ),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    restricted(move || {
        let filter = libc::sock_fprog {
            len: steps.len() as u16,
            filter: steps.as_ptr().cast_mut(),
        };
        // SAFETY: the kernel only reads the filter, which outlives the call.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter)
        }
    })
}

/// A limit that binds root as it does any other user.
fn limiting(resource: u32, value: u64) -> impl Fn(&mut Command) {
    const CAP_IPC_LOCK: u64 = 14;
    restricted(move || {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit outlives the calls.
        unsafe {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK, 0, 0, 0);
            libc::getrlimit(resource as _, &mut limit);
            limit.rlim_max = limit.rlim_max.min(value);
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(resource as _, &limit)
        }
    })
}

fn start(shards: usize, restrict: impl Fn(&mut Command)) -> Server {
    Server::start_with(
        Program::Tessera { shards },
        &["--io-driver", "auto"],
        restrict,
    )
}

fn spawn_on_io_uring(restrict: impl Fn(&mut Command)) -> Server {
    let flags = ["--io-driver", "io_uring"];
    Server::spawn_with(
        Program::Tessera { shards: 2 },
        free_port(),
        &flags,
        restrict,
    )
}

/// What a server says as it fails to start.
fn complaint(restrict: impl Fn(&mut Command)) -> String {
    let mut server = spawn_on_io_uring(restrict);
    assert_eq!(server.wait_for_exit().code(), Some(1));
    server.log()
}

fn assert_every_core_serves(server: &Server, shards: usize, driver: &str) {
    let mut clients: Vec<_> = (0..shards).map(|_| server.connect()).collect();
    for (number, client) in clients.iter_mut().enumerate() {
        client.check(&format!("SET {number} x"), "OK");
    }
    clients[0].check("DBSIZE", &shards.to_string());
    clients[0].check("INFO server", &format!(r#""...io_driver:{driver}...""#));
}

#[test]
fn a_refused_io_uring_call_leads_to_mio() {
    for call in RING_CALLS {
        let server = start(3, refusing(call, None));
        assert_every_core_serves(&server, 3, "mio");
        let log = server.log();
        assert!(
            log.contains("Using the mio driver") && log.contains("seccomp"),
            "{log}"
        );
    }
}

#[test]
fn a_forced_io_uring_that_is_refused_is_explained() {
    for call in RING_CALLS {
        let log = complaint(refusing(call, None));
        assert!(log.contains("use a seccomp profile that permits"), "{log}");
    }
}

#[test]
fn either_driver_can_be_forced() {
    for driver in ["io_uring", "mio"] {
        assert_every_core_serves(&Server::tessera(2, &["--io-driver", driver]), 2, driver);
    }
}

#[test]
fn any_limit_on_locked_memory_will_do() {
    // Under the larger limits the driver depends on the kernel. 1 MiB can run out half way.
    for (kib, shards, driver) in [(64, 8, "mio"), (64, 64, ""), (1024, 64, ""), (8192, 64, "")] {
        let server = start(shards, limiting(libc::RLIMIT_MEMLOCK as _, kib << 10));
        assert_every_core_serves(&server, shards, driver);
    }
}

#[test]
fn limits_that_are_too_low_are_explained() {
    for (resource, advice) in [
        (libc::RLIMIT_MEMLOCK, "ulimit -l"),
        (libc::RLIMIT_NOFILE, "ulimit -n"),
    ] {
        let log = complaint(limiting(resource as _, 40));
        assert!(log.contains(advice), "{log}");
    }
}

#[test]
fn a_panic_on_a_core_ends_the_process() {
    // The ring can be set up, and fails when a core first waits in it for one completion.
    let refuse_waits = refusing(libc::SYS_io_uring_enter, Some(1));
    let mut server = spawn_on_io_uring(|command| {
        refuse_waits(command);
        limiting(libc::RLIMIT_CORE as _, 0)(command);
    });
    // A core waits in its ring once it has had traffic.
    crate::support::eventually(|| {
        let _ = std::net::TcpStream::connect(("127.0.0.1", server.port()));
        server.log().contains("fault")
    });
    assert_eq!(server.wait_for_exit().signal(), Some(libc::SIGABRT));
    let log = server.log();
    assert!(
        log.contains("stopping after an internal fault: thread shard-"),
        "{log}"
    );
}
