//! Opens a capture of either kind.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::aof::Aof;
use super::monitor::Monitor;

/// The most bytes that a command, or all open transactions together, may take in a capture.
pub(super) const MAX_BYTES: usize = 256 << 20;

/// A command as the server saw it.
pub(super) struct Command {
    /// Nanoseconds of Unix time.
    pub(super) time: Option<u64>,
    pub(super) client: Vec<u8>,
    pub(super) db: u32,
    /// At least one.
    pub(super) words: Vec<Vec<u8>>,
}

pub(super) trait Source: Send {
    fn next(&mut self) -> Result<Option<Command>>;

    /// Whether it ended within a command, as a file that was still being written may.
    fn was_cut_short(&self) -> bool;

    /// The file, and where the last command is in it.
    fn place(&self) -> String;
}

pub(super) fn open(path: &Path) -> Result<Box<dyn Source>> {
    let name = path.display();
    let found = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
    if found.is_dir() || path.extension().is_some_and(|it| it == "manifest") {
        return Ok(Box::new(Aof::from_manifest(path)?));
    }
    ensure!(
        found.is_file(),
        "{name} is not a regular file. A capture is read twice, first to check it"
    );
    let mut start = Vec::new();
    (File::open(path).and_then(|file| file.take(8).read_to_end(&mut start)))
        .with_context(|| format!("cannot read {name}"))?;
    match &start[..] {
        [b'*', ..] | [b'#', b'T', b'S', b':', ..] => Ok(Box::new(Aof::new(vec![path.into()]))),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("{name} is compressed; unpack it"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("{name} is in UTF-16; convert it to UTF-8"),
        _ if start.starts_with(b"REDIS") || start.starts_with(b"VALKEY") => bail!(
            "{name} starts with a snapshot, which is data and not traffic. \
             Replay the folder of append-only files, or an .incr.aof file"
        ),
        _ => Ok(Box::new(Monitor::open(path)?)),
    }
}
