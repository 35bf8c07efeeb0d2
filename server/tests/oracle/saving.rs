//! Tessera runs random commands, and Redis and Valkey must find in its files what it holds.

use std::path::Path;
use std::process::Command;

use tessera_protocol::Frame;

use crate::loading::{drop_lag, run};
use crate::support::client::Client;
use crate::support::folder::Folder;
use crate::support::grammar::{Audience, Grammars};
use crate::support::notation::show;
use crate::support::server::{Program, Server};
use crate::support::{eventually, keyspace, setting};

const TESSERA: Program = Program::Tessera { shards: 3 };
const APPEND_ONLY: &[&str] = &["--appendonly", "yes"];
const LIBRARY: &str = "#!lua name=kept\nredis.register_function('seven', function() return 7 end)";

/// The keys, and the libraries and their functions in order.
fn contents(client: &mut Client, adjust: fn(&mut Frame)) -> (keyspace::Keyspace, Vec<String>) {
    let Frame::Array(mut libraries) = client.run("FUNCTION LIST WITHCODE") else {
        panic!("FUNCTION LIST gives no array");
    };
    for library in &mut libraries {
        if let Frame::Array(fields) = library
            && let Frame::Array(functions) = &mut fields[5]
        {
            functions.sort_by_key(|function| show(Some(function)));
        }
    }
    let mut libraries: Vec<_> = libraries.iter().map(|it| show(Some(it))).collect();
    libraries.sort();
    let mut keys = keyspace::read(client);
    keys.values_mut().for_each(adjust);
    (keys, libraries)
}

fn assert_accepted(checker: &str, path: &Path) {
    let tools = std::env::var_os("TESSERA_TOOLS").unwrap();
    let program = Path::new(&tools).join("redis/bin").join(checker);
    let output = Command::new(program).arg(path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// `write` runs before and after a rewrite.
fn compare(peer: Program, adjust: fn(&mut Frame), mut write: impl FnMut(&mut Client, u64)) {
    let (folder, seed) = (Folder::new(), setting("TESSERA_SEED").unwrap_or(1));
    let (server, mut client) = folder.start(TESSERA, APPEND_ONLY);
    let mut admin = server.connect();
    write(&mut client, seed);
    admin.run("BGREWRITEAOF");
    assert!(eventually(|| admin.info("aof_rewrite_in_progress") == 0));
    write(&mut client, !seed);
    admin.call(&["FUNCTION", "LOAD", LIBRARY]);
    admin.check("SAVE", "OK");
    let expected = contents(&mut admin, adjust);
    assert!(!expected.0.is_empty() && !expected.1.is_empty());
    drop(server);

    assert_accepted("redis-check-rdb", &folder.path().join("dump.rdb"));
    let manifest = folder.path().join("appendonlydir/appendonly.aof.manifest");
    assert_accepted("redis-check-aof", &manifest);
    for flags in [&[], APPEND_ONLY] {
        println!("{flags:?}");
        let (server, mut client) = folder.start(peer, flags);
        let actual = contents(&mut client, adjust);
        // A peer passes over a command that fails, with this word in its log.
        assert!(!server.log().contains("CRITICAL"));
        for (place, value) in &expected.0 {
            assert_eq!(show(actual.0.get(place)), show(Some(value)), "{place:?}");
        }
        assert_eq!((actual.0.len(), &actual.1), (expected.0.len(), &expected.1));
    }
}

fn families(usual: &str) -> Vec<String> {
    let families = setting("TESSERA_GRAMMAR").unwrap_or(usual.to_owned());
    families.split(',').map(String::from).collect()
}

#[test]
fn redis_loads_the_files() {
    let grammars = Grammars::load(Audience::Oracle);
    for family in
        families("streams,hashes,scripts,keys,sorted_sets,strings,sets,arrays,vector_sets")
    {
        println!("{family}");
        compare(
            Program::Redis,
            |_| {},
            |client, seed| run(client, &grammars, &family, seed),
        );
    }
}

fn has_error(reply: &Frame) -> bool {
    match reply {
        Frame::Array(items) => items.iter().any(has_error),
        reply => matches!(reply, Frame::Error(_)),
    }
}

/// It gets only the commands that Valkey takes, and no field deadlines, which it lays out otherwise.
#[test]
fn valkey_loads_the_files() {
    let grammars = Grammars::load(Audience::Oracle);
    let is_left_out = |name: &[u8]| {
        let starts = ["FLUSH", "HEXPIRE", "HPEXPIRE", "HSETEX", "HGETEX"];
        starts
            .iter()
            .any(|start| name.to_ascii_uppercase().starts_with(start.as_bytes()))
    };
    for family in families("streams,hashes,scripts,sorted_sets,strings") {
        println!("{family}");
        let valkey = Server::start(Program::Valkey, &[]);
        let mut guide = valkey.connect();
        compare(Program::Valkey, drop_lag, |client, seed| {
            let count = setting("TESSERA_COUNT").unwrap_or(1000);
            for commands in grammars.generator(Some(&family), seed).take(count) {
                let count_errors = |client: &mut Client| {
                    (commands.iter())
                        .filter(|it| has_error(&client.call(&it.arguments)))
                        .count()
                };
                if !commands.iter().any(|it| is_left_out(&it.arguments[0]))
                    && count_errors(&mut guide) == 0
                {
                    count_errors(client);
                }
            }
        });
    }
}
