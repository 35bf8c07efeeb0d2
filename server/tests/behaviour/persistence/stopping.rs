//! What SHUTDOWN and the signals save, and what they do if they cannot.

use libc::{SIGINT, SIGTERM};

use super::*;
use crate::support::client::request;
use crate::support::eventually;
use crate::support::server::Server;

#[track_caller]
fn await_log(server: &Server, text: &str, times: usize) {
    assert!(eventually(|| server.log().matches(text).count() >= times));
}

#[test]
fn the_options_and_save_points_decide_whether_a_stop_saves() {
    for (flags, stop, is_saved) in [
        (SAVING, Ok("SHUTDOWN"), true),
        (SAVING, Ok("SHUTDOWN NOSAVE"), false),
        (SAVING, Err(SIGTERM), true),
        (SAVING, Err(SIGINT), true),
        (&[], Ok("SHUTDOWN"), false),
        (&[], Ok("SHUTDOWN SAVE NOW"), true),
        (&["--shutdown-on-sigterm", "save"], Err(SIGTERM), true),
        (&["--shutdown-on-sigterm", "save"], Err(SIGINT), false),
        (
            &["--save", "3600 1", "--shutdown-on-sigint", "nosave"],
            Err(SIGINT),
            false,
        ),
    ] {
        let folder = Folder::new();
        let (mut server, mut client) = folder.start(TESSERA, flags);
        client.check("SET a 1", "OK");
        match stop {
            Ok(command) => client.check(command, "(closed)"),
            Err(signal) => server.signal(signal),
        }
        assert_eq!(server.wait_for_exit().code(), Some(0));
        assert_eq!(
            folder.files().len(),
            usize::from(is_saved),
            "{flags:?} {stop:?}"
        );
        if is_saved {
            folder.start(TESSERA, &[]).1.check("GET a", r#""1""#);
        }
    }
}

#[test]
fn a_stop_that_cannot_save_is_called_off_unless_it_is_forced() {
    let folder = Folder::new();
    let (mut server, mut client) = folder.start(TESSERA, SAVING);
    client.pipeline(["SET a 1", "SAVE", "SET a 2"]);
    let saved = folder.files();
    fs::create_dir(folder.path().join(DUMP_DRAFT)).unwrap();
    client.check(
        "SHUTDOWN",
        "(error) ERR Errors trying to SHUTDOWN. Check logs.",
    );
    server.signal(SIGINT);
    await_log(&server, "Not stopping", 2);
    client.check("GET a", r#""2""#);
    client.check("SHUTDOWN ABORT", "(error) ERR No shutdown in progress.");
    client.check("SHUTDOWN SAVE NOSAVE", "(error) ERR syntax error");
    client.check("SHUTDOWN FORCE", "(closed)");
    assert_eq!(server.wait_for_exit().code(), Some(0));
    assert_eq!(folder.files(), saved);
}

#[test]
fn a_second_sigint_ends_the_process_during_the_save() {
    let folder = Folder::new();
    let (mut server, mut client) = folder.start(TESSERA, SAVING);
    client.pipeline(["SET a 1", "SAVE", "SET a 2"]);
    let stall = Stall::at(&folder, DUMP_DRAFT);
    server.signal(SIGINT);
    await_log(&server, "Saving the final", 1);
    server.signal(SIGINT);
    assert_eq!(server.wait_for_exit().code(), Some(1));
    stall.remove();
    folder.start(TESSERA, &[]).1.check("GET a", r#""1""#);
}

#[test]
fn a_second_sigterm_lets_the_save_finish() {
    let folder = Folder::new();
    let flags = ["--shutdown-on-sigterm", "save force"];
    let (mut server, mut client) = folder.start(TESSERA, &flags);
    fill(&mut client, 100, "");
    let stall = Stall::at(&folder, DUMP_DRAFT);
    server.signal(SIGTERM);
    await_log(&server, "Saving the final", 1);
    server.signal(SIGTERM);
    await_log(&server, "Received SIGTERM", 2);
    // The thread that takes signals also accepts connections, so after this one it has acted.
    let _accepted = server.connect().run("PING");
    with_snapshot(&stall.drain(), 1, |saved| saved.check("DBSIZE", "100"));
    assert_eq!(server.wait_for_exit().code(), Some(0));
}

#[test]
fn a_stop_replaces_the_save_under_way_with_a_newer_one() {
    let folder = Folder::new();
    let (mut server, mut client) = folder.start(TESSERA, SAVING);
    fill(&mut client, 1000, "");
    let stall = Stall::at(&folder, DUMP_DRAFT);
    client.pipeline(["BGSAVE", "SET late 1"]);
    server.signal(SIGTERM);
    await_log(&server, "Received SIGTERM", 1);
    stall.drain();
    assert_eq!(server.wait_for_exit().code(), Some(0));
    folder.start(TESSERA, &[]).1.check("DBSIZE", "1001");
}

#[test]
fn a_stop_keeps_every_acknowledged_write() {
    for flags in [SAVING, APPEND_ONLY] {
        let folder = Folder::new();
        let (mut server, mut client) = folder.start(TESSERA, flags);
        let mut acknowledged = 0;
        while client.try_write(b"INCR n\r\n").is_ok() && client.try_read().unwrap().is_some() {
            acknowledged += 1;
            if acknowledged == 20 {
                server.signal(SIGTERM);
            }
        }
        assert_eq!(server.wait_for_exit().code(), Some(0));
        let range = format!("(integer) {acknowledged}..{}", acknowledged + 1);
        folder.start(TESSERA, flags).1.check("INCRBY n 0", &range);
    }
}

#[test]
fn a_stop_completes_an_append_only_file_that_was_just_switched_on() {
    let folder = Folder::new();
    let (mut server, mut client) = folder.start(TESSERA, &[]);
    fill(&mut client, 5000, "");
    client.write(b"CONFIG SET appendonly yes\r\nSHUTDOWN NOSAVE\r\n");
    assert_eq!(server.wait_for_exit().code(), Some(0));
    folder.start(TESSERA, APPEND_ONLY).1.check("DBSIZE", "5000");
}

#[test]
fn a_long_load_shows_its_progress_and_can_be_stopped() {
    let folder = Folder::new();
    let writes = request(&["SET", "a", &"x".repeat(10_000)]).repeat(400);
    let endless = request(&["EVAL", "while true do end", "0"]);
    folder.write("appendonly.aof", [writes, endless].concat());
    let (files, dir) = (folder.files(), folder.path().to_str().unwrap());
    let flags = ["--dir", dir, "--busy-reply-threshold", "3600000"];
    let mut server = Server::start(TESSERA, &[APPEND_ONLY, SAVING, &flags].concat());
    let mut client = server.connect();
    for command in ["GET a", "SET a 1", "PING", "SAVE"] {
        client.check(
            command,
            "(error) LOADING Redis is loading the dataset in memory",
        );
    }
    client.await_info("loading:1");
    let total = client.info("loading_total_bytes");
    assert!((total / 2..total).contains(&client.info("loading_loaded_bytes")));
    server.signal(SIGTERM);
    assert_eq!(server.wait_for_exit().code(), Some(0));
    assert_eq!(folder.files(), files);
}
