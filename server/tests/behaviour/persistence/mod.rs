//! Writing snapshots and the append-only file. `loading` has the files of other servers.

mod appending;
mod crashes;
mod faults;
mod fixtures;
mod large_keys;
mod saving;
mod stopping;

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use nix::sys::stat::Mode;

use crate::support::client::Client;
use crate::support::folder::Folder;
use crate::support::server::Program;

const TESSERA: Program = Program::Tessera { shards: 4 };
const APPEND_ONLY: &[&str] = &["--appendonly", "yes"];
/// Save points are set, but no test reaches one.
const SAVING: &[&str] = &["--save", "3600 1"];
const DUMP_DRAFT: &str = "temp-dump.rdb";
const BASE_DRAFT: &str = "appendonlydir/temp-appendonly.aof";
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";
const FIRST_INCREMENT: &str = "appendonlydir/appendonly.aof.1.incr.aof";

#[track_caller]
fn await_rewrites(client: &mut Client) {
    client.await_info("aof_rewrite_scheduled:0 aof_rewrite_in_progress:0");
}

/// Sets `key:0` and so on to a text of 100 bytes that ends with `mark`.
#[track_caller]
fn fill(client: &mut Client, keys: usize, mark: &str) {
    let script = "for i = 0, ARGV[1] - 1 do redis.call('set', 'key:' .. i, ARGV[2]) end";
    client.check(
        &format!(r#"EVAL "{script}" 0 {keys} {mark:_>100}"#),
        "(nil)",
    );
}

/// Starts a server from these bytes as its snapshot.
fn with_snapshot(bytes: &[u8], shards: usize, check: impl FnOnce(&mut Client)) {
    let folder = Folder::new();
    folder.write("dump.rdb", bytes);
    check(&mut folder.start(Program::Tessera { shards }, &[]).1);
}

/// A pipe in the place of a file that the server is about to write. The writer waits until the pipe
/// is read, and fails at its end, since a pipe cannot be synced.
struct Stall(PathBuf);

impl Stall {
    fn at(folder: &Folder, name: &str) -> Self {
        let path = folder.path().join(name);
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        Self(path)
    }

    /// Waits for the server to open the file.
    fn open(&self) -> File {
        File::open(&self.0).unwrap()
    }

    /// All that the server writes.
    fn drain(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.open().read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn remove(self) {
        fs::remove_file(self.0).unwrap();
    }
}
