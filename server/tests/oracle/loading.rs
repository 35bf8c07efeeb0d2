//! Redis and Valkey run random commands, and Tessera must find in their files what they find.

use tessera_protocol::Frame;

use crate::support::client::{Client, request};
use crate::support::folder::Folder;
use crate::support::grammar::{Audience, Grammars};
use crate::support::notation::show;
use crate::support::server::Program;
use crate::support::{eventually, keyspace, setting};

/// Bases are commands and snapshots in turn, so a family that comes twice gets both.
const FAMILIES: &str =
    "streams,streams,hashes,hashes,arrays,arrays,scripts,keys,sorted_sets,strings,sets,vector_sets";

/// Runs commands of one family, without those that would leave little to load.
pub(crate) fn run(client: &mut Client, grammars: &Grammars, family: &str, seed: u64) {
    let count = setting("TESSERA_COUNT").unwrap_or(1000);
    for commands in grammars.generator(Some(family), seed).take(count) {
        let is_flush = |words: &[Vec<u8>]| words[0].to_ascii_uppercase().starts_with(b"FLUSH");
        // Redis can neither write a vector set in a base of commands, nor replay its own CAS.
        let is_stray = |words: &[Vec<u8>]| {
            words[0] == b"VADD" && (family != "vector_sets" || words.contains(&b"CAS".into()))
        };
        if (commands.iter()).any(|it| is_flush(&it.arguments) || is_stray(&it.arguments)) {
            continue;
        }
        let requests: Vec<_> = commands
            .iter()
            .map(|command| request(&command.arguments))
            .collect();
        client.write(&requests.concat());
        requests.iter().for_each(|_| _ = client.read());
    }
}

/// Fills a folder with a snapshot, and with an append-only file that has a base and an increment.
fn written_by(peer: Program, family: &str, preamble: &str, grammars: &Grammars) -> Folder {
    let (folder, seed) = (Folder::new(), setting("TESSERA_SEED").unwrap_or(1));
    let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble];
    let (server, mut client) = folder.start(peer, &flags);
    run(&mut client, grammars, family, seed);
    let mut admin = server.connect();
    admin.run("BGREWRITEAOF");
    assert!(eventually(|| admin.info("aof_rewrite_in_progress") == 0));
    run(&mut client, grammars, family, !seed);
    admin.check("SAVE", "OK");
    folder
}

/// Valkey works out a consumer group's `entries-read` and `lag`, which end its row, by other rules.
pub(crate) fn drop_lag(frame: &mut Frame) {
    if let Frame::Array(items) = frame {
        let is_counter =
            |item: &Frame| matches!(item, Frame::Bulk(name) if name == b"entries-read");
        items.truncate(items.iter().position(is_counter).unwrap_or(items.len()));
        items.iter_mut().for_each(drop_lag);
    }
}

/// The keys that a server finds in a copy of the folder, and how many libraries.
fn contents(program: Program, folder: &Folder, appendonly: &str) -> (keyspace::Keyspace, usize) {
    let copy = Folder::copy_of(folder.path());
    let (_server, mut client) = copy.start(program, &["--appendonly", appendonly]);
    let Frame::Array(libraries) = client.run("FUNCTION LIST") else {
        panic!("FUNCTION LIST gives no array");
    };
    (keyspace::read(&mut client), libraries.len())
}

fn compare(peer: Program, adjust: fn(&mut Frame)) {
    let families = setting("TESSERA_GRAMMAR").unwrap_or(FAMILIES.to_owned());
    let grammars = Grammars::load(Audience::Oracle);
    for (family, preamble) in families.split(',').zip(["no", "yes"].iter().cycle()) {
        let folder = written_by(peer, family, preamble, &grammars);
        for appendonly in ["no", "yes"] {
            println!("{family}: appendonly {appendonly}, aof-use-rdb-preamble {preamble}");
            let [mut expected, mut actual] = [peer, Program::Tessera { shards: 3 }]
                .map(|program| contents(program, &folder, appendonly));
            (expected.0.values_mut().chain(actual.0.values_mut())).for_each(adjust);
            assert!(!expected.0.is_empty());
            for (place, value) in &expected.0 {
                assert_eq!(show(actual.0.get(place)), show(Some(value)), "{place:?}");
            }
            assert_eq!((actual.0.len(), actual.1), (expected.0.len(), expected.1));
        }
    }
}

#[test]
fn the_files_of_redis_load() {
    compare(Program::Redis, |_| {});
}

#[test]
fn the_files_of_valkey_load() {
    compare(Program::Valkey, drop_lag);
}
