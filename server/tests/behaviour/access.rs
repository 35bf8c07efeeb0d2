//! Access control that a transcript cannot show, or that Redis does differently.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::Frame;

use crate::support::client::request;
use crate::support::eventually;
use crate::support::server::{Program, Server, free_port};

const TESSERA: Program = Program::Tessera { shards: 2 };

fn start_with_users(text: &str) -> Server {
    Server::start_with(TESSERA, &["--aclfile", "users.acl"], |command| {
        let dir = command
            .get_args()
            .skip_while(|arg| *arg != "--dir")
            .nth(1)
            .unwrap();
        fs::write(std::path::Path::new(dir).join("users.acl"), text).unwrap();
    })
}

#[test]
fn the_acl_file_is_loaded_whole_or_not_at_all() {
    let server = start_with_users(
        "\u{feff}user a on >one +@all ~*\r\n\r\n# b\r\nUSER\tb on nopass (+get ~b)\r\n",
    );
    let (path, mut a, mut b) = (
        server.dir().join("users.acl"),
        server.connect(),
        server.connect(),
    );
    a.check("AUTH a one", "OK");
    b.check("AUTH b any", "OK");
    b.check("GET b", "(nil)");
    let before = a.run("ACL LIST");
    fs::write(&path, "user c on\nuser d hunter2\nuser c off\n").unwrap();
    a.check(
        "ACL LOAD",
        "(error) ERR users.acl:2: Syntax error. users.acl:3: Duplicate user 'c' found. WARNING...",
    );
    a.check("ACL SAVE", "OK");
    a.check("ACL LOAD", "OK");
    assert_eq!(a.run("ACL LIST"), before);
    b.check("GET b", "(nil)");
    fs::write(&path, "user b on nopass +ping\n").unwrap();
    a.check("ACL LOAD", "OK");
    a.expect("(closed)");
    b.check("GET b", "(error) NOPERM ...");
}

#[test]
fn a_faulty_declaration_stops_the_start_and_shows_no_secret() {
    for (flags, cause) in [
        ("--user a on hunter2", "Syntax error"),
        ("--user a <hunter2", "does not exist"),
        ("--user a >hunter2 --user a", "Duplicate user"),
        ("--user a >hunter2 --aclfile users.acl", "not in both"),
        ("--aclfile users.acl", "No such file"),
        ("--rename-command nosuch hunter2", "No such command"),
        (
            "--rename-command get hunter2 --rename-command set hunter2",
            "already exists",
        ),
    ] {
        let mut server = Server::spawn(TESSERA, free_port(), &Vec::from_iter(flags.split(' ')));
        assert!(!server.wait_for_exit().success());
        let log = server.log();
        assert!(log.contains(cause) && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn a_change_holds_for_all_that_follows_its_reply() {
    let (server, is_done) = (Server::tessera(4, &[]), AtomicBool::new(false));
    let mut admin = server.connect();
    admin.check("ACL SETUSER u on nopass +@all ~*", "OK");
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut writer = server.connect();
                writer.check("AUTH u any", "OK");
                for _ in (0..20_000).take_while(|_| !is_done.load(Relaxed)) {
                    writer.pipeline(["INCR n"; 20]);
                }
            });
        }
        for (stop, start) in [
            ("ACL SETUSER u -incr", "ACL SETUSER u +incr"),
            ("CLIENT PAUSE 100000 WRITE", "CLIENT UNPAUSE"),
        ]
        .repeat(40)
        {
            let count = admin.pipeline([stop, "GET n"]).remove(1);
            assert_eq!(admin.pipeline(["DBSIZE", "GET n", start])[1], count);
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn exec_checks_keys_again() {
    let server = Server::tessera(4, &["--user", "u", "on", "nopass", "+@all", "~*"]);
    let (mut admin, mut user) = (server.connect(), server.connect());
    user.pipeline(["AUTH u any", "MULTI", "MSET a 1 b 1", "SET a 2"]);
    admin.check("ACL SETUSER u resetkeys ~a", "OK");
    user.check(
        "EXEC",
        "[(error) \"NOPERM ... no permission to touch the specified keys\", OK]",
    );
    admin.check("MGET a b", "[\"2\", (nil)]");
}

#[test]
fn only_tiny_requests_and_backlogs_are_taken_before_auth() {
    let server = Server::tessera(2, &["--user", "default", "on", ">secret", "+@all", "~*"]);
    for (bytes, limit) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
        let mut stranger = server.connect();
        stranger.write(bytes.as_bytes());
        stranger.expect(&format!(
            "(error) ERR Protocol error: unauthenticated {limit} length"
        ));
        stranger.expect("(closed)");
    }
    let (mut member, mut deaf) = (server.connect(), server.connect());
    member.write(
        &[
            request(&["AUTH", "secret"]),
            request(&["SET", "k", &"v".repeat(20_000)]),
        ]
        .concat(),
    );
    member.expect("OK");
    member.expect("OK");
    let pings = "PING\r\n".repeat(10_000);
    assert!((0..1000).any(|_| deaf.try_write(pings.as_bytes()).is_err()));
}

#[test]
fn protected_settings_change_only_where_that_is_enabled() {
    let server = Server::tessera(1, &["--enable-protected-configs", "local"]);
    fs::create_dir(server.dir().join("next")).unwrap();
    let mut client = server.connect();
    client.check("CONFIG SET dir next", "OK");
    let working = fs::read_link(format!("/proc/{}/cwd", client.info("process_id"))).unwrap();
    assert!(working.ends_with("next"));
}

#[test]
fn the_largest_clients_are_closed_at_maxmemory_clients() {
    let server = Server::tessera(2, &["--maxmemory-clients", "1mb"]);
    let [mut admin, mut spared, mut small, mut large] = [(); 4].map(|()| server.connect());
    spared.check("CLIENT NO-EVICT on", "OK");
    let unfinished = |len| format!("*2\r\n$4\r\nECHO\r\n${len}\r\n{}", "x".repeat(len));
    for (client, len) in [
        (&mut spared, 600_000),
        (&mut small, 100_000),
        (&mut large, 400_000),
    ] {
        client.write(unfinished(len).as_bytes());
    }
    assert!(eventually(|| admin.info("evicted_clients") == 1));
    assert_eq!(admin.info("connected_clients"), 3);
    assert!(!matches!(large.try_read(), Ok(Some(_))));
}

#[test]
fn nothing_is_evicted_during_a_pause() {
    let server = Server::tessera(2, &["--maxmemory-policy", "allkeys-lru"]);
    let mut client = server.connect();
    client.pipeline([
        "MSET a 1 b 2",
        "CLIENT PAUSE 100000 WRITE",
        "CONFIG SET maxmemory 1",
    ]);
    assert_eq!(client.pipeline(["DBSIZE"]), [Frame::Integer(2)]);
    client.check("MGET a b", "[\"1\", \"2\"]");
    client.check("CLIENT UNPAUSE", "OK");
    client.wait_for("DBSIZE", "(integer) 0");
}
