//! What CONFIG, CLIENT and COMMAND do that a transcript cannot show, or that Redis does differently.

use std::process::Command;

use crate::support::server::{Program, Server, scratch_dir};

#[test]
fn maxclients_stays_within_the_limit_on_open_files() {
    let server = Server::tessera(1, &[]);
    let refusal = "(error) ERR CONFIG SET failed ... number of clients, try with ...";
    server
        .connect()
        .check("CONFIG SET maxclients 4294967295", refusal);
}

#[test]
fn dir_is_the_working_directory() {
    let server = Server::tessera(1, &[]);
    let process = server.connect().info("process_id");
    let working = std::fs::read_link(format!("/proc/{process}/cwd")).unwrap();
    assert_eq!(working, server.dir().canonicalize().unwrap());
}

#[test]
fn loglevel_changes_while_the_server_runs() {
    let mut server = Server::tessera(1, &["--loglevel", "nothing"]);
    let mut client = server.connect();
    client.check("CONFIG SET loglevel notice", "OK");
    assert_eq!(server.log(), "");
    client.send(&["SHUTDOWN"]);
    server.wait_for_exit();
    assert!(server.log().contains("Stopping"));
}

#[test]
fn a_client_is_killed_by_its_address() {
    let server = Server::tessera(4, &[]);
    let (mut killer, mut victim) = (server.connect(), server.connect());
    victim.check("PING", "PONG");
    let address = victim.stream().local_addr().unwrap();
    killer.check(&format!("CLIENT KILL {address}"), "OK");
    victim.expect("(closed)");
    let own = killer.stream().local_addr().unwrap();
    killer.check(&format!("CLIENT KILL ADDR {own}"), "(integer) 0");
    killer.check(&format!("CLIENT KILL {own}"), "OK");
    killer.expect("(closed)");
}

#[test]
fn client_reply_leaves_the_reply_to_exec_whole() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.pipeline(["MULTI", "CLIENT REPLY SKIP", "INCR n"]);
    client.check("EXEC", "[OK, 1]");
    client.send(&["INCR", "n"]);
    client.check("INCR n", "(integer) 3");
}

#[test]
fn command_docs_takes_a_bounded_number_of_names() {
    let server = Server::tessera(1, &[]);
    let line = format!("COMMAND DOCS{}", " set".repeat(10_001));
    server
        .connect()
        .check(&line, "(error) ERR at most 10000 ...");
}

#[test]
fn text_is_ordered_by_the_locale_unless_it_is_stored() {
    let locales = scratch_dir();
    let order = "<U0061>\n<U0041>\n<U0062>\n<U0042>\nUNDEFINED";
    let source = format!("LC_COLLATE\norder_start forward\n{order}\norder_end\nEND LC_COLLATE\n");
    std::fs::write(locales.join("source"), source).unwrap();
    let mut compiler = Command::new("localedef");
    compiler.args(["-c", "-i", "./source", "./letters"]);
    let compiled = compiler.current_dir(&locales).output().unwrap();
    assert!(locales.join("letters/LC_COLLATE").exists(), "{compiled:?}");
    let start = |name| {
        Server::start_with(Program::Tessera { shards: 2 }, &[], |command| {
            command.env("LOCPATH", &locales).env("LC_ALL", name);
        })
    };
    let (by_locale, by_bytes) = (r#"["a", "A", "b", "B"]"#, r#"["A", "B", "a", "b"]"#);
    let compare = r#"EVAL "return 'a' < 'B' and 1 or 0" 0"#;

    let server = start("letters");
    let mut client = server.connect();
    client.check("RPUSH list B b A a", "4");
    client.check("SORT list ALPHA", by_locale);
    client.check(compare, "1");
    client.check("SORT list ALPHA STORE stored", "4");
    client.check("LRANGE stored 0 -1", by_bytes);
    client.check(
        "CONFIG SET locale-collate missing",
        "(error) ERR ... Invalid locale name",
    );
    client.check("CONFIG SET locale-collate C", "OK");
    client.check("SORT list ALPHA", by_bytes);
    client.check(compare, "0");

    let server = start("missing");
    let mut client = server.connect();
    client.check("RPUSH list B b A a", "4");
    client.check("SORT list ALPHA", by_bytes);
    client.check("CONFIG SET locale-collate letters", "OK");
    client.check("MSET wa B wA b wb A wB a", "OK");
    client.check("SORT list ALPHA BY w* DESC", by_locale);
    std::fs::remove_dir_all(locales).unwrap();
}
