//! The configuration files that Redis and Valkey write start Tessera.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::folder::Folder;
use crate::support::server::{Program, Server};

/// The ports are the harness's to choose, and Tessera refuses `import-mode` by name.
const UNCHANGED: [&str; 4] = ["port", "tls-port", "rdma-port", "import-mode"];

fn start_on(program: Program, file: &Path) -> Server {
    Server::start_with(program, &[], |command| {
        let mut with_file = Command::new(command.get_program());
        with_file.arg(file).args(command.get_args());
        with_file.stdout(Stdio::null());
        *command = with_file;
    })
}

fn words(reply: Frame) -> Vec<String> {
    let Frame::Array(items) = reply else {
        panic!("{reply:?}");
    };
    let word = |item| match item {
        Frame::Bulk(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => String::new(),
    };
    items.into_iter().map(word).collect()
}

fn settings(client: &mut Client) -> BTreeMap<String, String> {
    let words = words(client.run("CONFIG GET *"));
    let pairs = words.as_chunks().0.iter().cloned();
    pairs.map(|[name, value]| (name, value)).collect()
}

/// Values to try in turn. An error lists the words that a setting takes.
fn other_values(client: &mut Client, name: &str, value: &str) -> Vec<String> {
    if let Ok(number) = value.parse::<i64>() {
        return [1 << 24, 1000, 1, -1]
            .map(|step| number.saturating_add(step).to_string())
            .into();
    }
    let refusal = match client.run(&format!("CONFIG SET {name} \"\\x00/ ?\"")) {
        Frame::Error(text) => String::from_utf8_lossy(text.as_ref()).into_owned(),
        _ => String::new(),
    };
    let choices = match refusal.split_once("following: ") {
        Some((_, choices)) => choices,
        None if matches!(value, "yes" | "no") => "yes, no",
        None => value,
    };
    let others = choices.rsplit(", ").filter(|other| *other != value);
    others.chain([value]).map(String::from).collect()
}

#[test]
fn a_file_that_a_peer_has_rewritten_starts_the_same_server() {
    for peer in [Program::Redis, Program::Valkey] {
        let folder = Folder::new();
        folder.write("redis.conf", "");
        let file = folder.path().join("redis.conf");
        let original = start_on(peer, &file);
        let mut client = original.connect();
        let commands = words(client.run("COMMAND LIST")).join(" -");
        client.check(
            &format!("ACL SETUSER u on +@all -{commands} (~a +get)"),
            "OK",
        );
        let defaults = settings(&mut client);
        for (name, value) in &defaults {
            if UNCHANGED.contains(&&**name) || value.is_empty() || name == "bind" {
                continue;
            }
            for other in other_values(&mut client, name, value) {
                let reply = client.run(&format!("CONFIG SET {name} \"{other}\""));
                if !matches!(reply, Frame::Error(_)) {
                    break;
                }
            }
        }
        client.check("CONFIG REWRITE", "OK");
        let mut changed = settings(&mut client);
        let names: Vec<_> = changed.keys().cloned().collect();
        changed.retain(|name, value| defaults[name] != *value);
        assert!(changed.len() > 100, "{changed:?}");

        let server = start_on(Program::Tessera { shards: 2 }, &file);
        let mut client = server.connect();
        let loaded = settings(&mut client);
        for name in names {
            assert!(loaded.contains_key(&name), "{peer:?}: {name}");
        }
        // It depends on the limit on open files.
        changed.remove("maxclients");
        for (name, value) in changed {
            assert_eq!(loaded[&name], value, "{peer:?}: {name}");
        }
        client.check("ACL USERS", r#"["default", "u"]"#);
    }
}
