//! The settings of snapshots and the append-only file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tessera_protocol::parse_integer;
use tessera_shard::Dialect;

use super::setting::Setting;
use super::setting::Syntax::{Choice, Flag, Text, Words};
use super::table::{BYTES, COUNT, INT, field, inert};
use super::values::{Value, worded_value};

/// Each field is the setting of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) save: SavePoints,
    pub(crate) dbfilename: FileName<true>,
    pub(crate) rdbchecksum: bool,
    pub(crate) rdb_save_incremental_fsync: bool,
    pub(crate) stop_writes_on_bgsave_error: bool,
    pub(crate) shutdown_on_sigint: ShutdownOptions,
    pub(crate) shutdown_on_sigterm: ShutdownOptions,
    pub(crate) appendonly: bool,
    pub(crate) appendfilename: FileName,
    pub(crate) appenddirname: FileName,
    pub(crate) appendfsync: Fsync,
    pub(crate) no_appendfsync_on_rewrite: bool,
    pub(crate) auto_aof_rewrite_percentage: u64,
    pub(crate) auto_aof_rewrite_min_size: u64,
    pub(crate) aof_load_truncated: bool,
    pub(crate) aof_load_corrupt_tail_max_size: u64,
    pub(crate) aof_timestamp_enabled: bool,
    pub(crate) aof_rewrite_incremental_fsync: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            save: SavePoints {
                points: vec![(3600, 1), (300, 100), (60, 10_000)],
                is_open: false,
            },
            dbfilename: FileName(Path::new("dump.rdb").into()),
            rdbchecksum: true,
            rdb_save_incremental_fsync: true,
            stop_writes_on_bgsave_error: true,
            shutdown_on_sigint: ShutdownOptions::empty(),
            shutdown_on_sigterm: ShutdownOptions::empty(),
            appendonly: false,
            appendfilename: FileName(Path::new("appendonly.aof").into()),
            appenddirname: FileName(Path::new("appendonlydir").into()),
            appendfsync: Fsync::EverySecond,
            no_appendfsync_on_rewrite: false,
            auto_aof_rewrite_percentage: 100,
            auto_aof_rewrite_min_size: 64 << 20,
            aof_load_truncated: true,
            aof_load_corrupt_tail_max_size: 0,
            aof_timestamp_enabled: false,
            aof_rewrite_incremental_fsync: true,
        }
    }
}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("save", Words("seconds changes ..."), persistence.save, "Take a snapshot when this many seconds have passed with at least this many changes, and at shutdown. Empty for never."),
    field!("dbfilename", Text("name"), persistence.dbfilename, "The snapshot's file, in `dir`. If it is empty, none is loaded and every save fails.").protected(),
    field!("rdbcompression", Flag, keyspace.rdbcompression, "Compress strings of 1 KiB or more in snapshots and DUMP."),
    field!("rdb-dialect", Choice(DIALECT_WORDS), keyspace.rdb_dialect, "Whose layout `dbfilename`, DUMP and MIGRATE use for hash fields with deadlines. Under `valkey`, a save of data that Valkey cannot hold fails."),
    field!("rdbchecksum", Flag, persistence.rdbchecksum, "Write a snapshot's checksum, and verify it when loading.").fixed(),
    field!("rdb-save-incremental-fsync", Flag, persistence.rdb_save_incremental_fsync, "Send a snapshot to the disk as it is written, and not all at its end."),
    field!("stop-writes-on-bgsave-error", Flag, persistence.stop_writes_on_bgsave_error, "While `save` is set, refuse writes from a failed snapshot until one succeeds."),
    field!("shutdown-on-sigint", Words("option ..."), persistence.shutdown_on_sigint, "The options of SHUTDOWN that SIGINT stands for, or `default`. Valkey's `failover` is implied, and cluster mode refuses its `safe`."),
    field!("shutdown-on-sigterm", Words("option ..."), persistence.shutdown_on_sigterm, "The same for SIGTERM."),
    field!("appendonly", Flag, persistence.appendonly, "Keep every write in the append-only file, and load that at the start."),
    field!("appendfsync", Choice(&FSYNC_WORDS), persistence.appendfsync, "When the append-only file is synced to the disk."),
    field!("appendfilename", Text("name"), persistence.appendfilename, "How the names of its parts begin.").fixed(),
    field!("appenddirname", Text("name"), persistence.appenddirname, "The directory of its parts, in `dir`.").fixed(),
    field!("no-appendfsync-on-rewrite", Flag, persistence.no_appendfsync_on_rewrite, "Do not sync it during a snapshot or rewrite."),
    field!("auto-aof-rewrite-percentage", INT, persistence.auto_aof_rewrite_percentage, "Rewrite it when it has grown by this much since the last rewrite. 0 is never."),
    field!("auto-aof-rewrite-min-size", BYTES, persistence.auto_aof_rewrite_min_size, "Do so only above this size."),
    field!("aof-load-truncated", Flag, persistence.aof_load_truncated, "Cut off an unfinished last command or transaction, instead of refusing to start."),
    field!("aof-load-corrupt-tail-max-size", COUNT, persistence.aof_load_corrupt_tail_max_size,
        "Cut off a malformed end that is shorter than this many bytes, instead of refusing to start."),
    field!("aof-timestamp-enabled", Flag, persistence.aof_timestamp_enabled, "Note the time in it, for `redis-check-aof --truncate-to-timestamp`."),
    field!("aof-rewrite-incremental-fsync", Flag, persistence.aof_rewrite_incremental_fsync, "Send a rewrite to the disk as it is written."),
    inert("aof-use-rdb-preamble", Flag, "yes", "A rewrite always makes a snapshot; both forms are read"),
    inert("rdb-del-sync-files", Flag, "no", "Replication leaves no files"),
];

worded_value!(Dialect, DIALECT_WORDS, ["redis" => Dialect::Redis, "valkey" => Dialect::Valkey]);

/// A name without a directory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FileName<const MAY_BE_EMPTY: bool = false>(Box<Path>);

impl<const MAY_BE_EMPTY: bool> std::ops::Deref for FileName<MAY_BE_EMPTY> {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl<const MAY_BE_EMPTY: bool> Value for FileName<MAY_BE_EMPTY> {
    fn text(&self) -> Vec<u8> {
        self.0.as_os_str().as_bytes().to_vec()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        if text.is_empty() && !MAY_BE_EMPTY {
            return Err("it can't be empty".into());
        }
        if matches!(text, b"." | b"..") || text.iter().any(|byte| b"/\\\0".contains(byte)) {
            return Err("it can't be a path, just a filename".into());
        }
        self.0 = Path::new(OsStr::from_bytes(text)).into();
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SavePoints {
    /// Seconds, and changes.
    pub(crate) points: Vec<(u64, u64)>,
    /// The lines of a file add up. The first, like CONFIG SET, replaces what was there.
    pub(super) is_open: bool,
}

impl PartialEq for SavePoints {
    fn eq(&self, other: &Self) -> bool {
        self.points == other.points
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (text.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty())
}

impl Value for SavePoints {
    fn text(&self) -> Vec<u8> {
        let points = (self.points.iter()).map(|(seconds, changes)| format!("{seconds} {changes}"));
        points.collect::<Vec<_>>().join(" ").into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        const INVALID: &str = "Invalid save parameters";
        let numbers = words(text).map(|word| u64::try_from(parse_integer(word)?).ok());
        let numbers: Vec<u64> = numbers.collect::<Option<_>>().ok_or(INVALID)?;
        let (pairs, rest) = numbers.as_chunks();
        if !rest.is_empty() || pairs.iter().any(|[seconds, _]| *seconds == 0) {
            return Err(INVALID.into());
        }
        if !std::mem::replace(&mut self.is_open, true) || pairs.is_empty() {
            self.points.clear();
        }
        self.points
            .extend(pairs.iter().map(|[seconds, changes]| (*seconds, *changes)));
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fsync {
    EverySecond,
    Always,
    Never,
}

const FSYNC_WORDS: [&str; 3] = ["everysec", "always", "no"];

impl Value for Fsync {
    fn text(&self) -> Vec<u8> {
        FSYNC_WORDS[*self as usize].into()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let mut all = [Self::EverySecond, Self::Always, Self::Never].into_iter();
        *self = all
            .find(|policy| policy.text() == text)
            .ok_or("unknown word")?;
        Ok(())
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct ShutdownOptions: u8 {
        const SAVE = 1 << 0;
        const NOSAVE = 1 << 1;
        const NOW = 1 << 2;
        const FORCE = 1 << 3;
        /// This and the next are Valkey's, and concern only a cluster. Only the settings take them.
        const SAFE = 1 << 4;
        /// A cluster's primary hands over without being asked.
        const FAILOVER = 1 << 5;
    }
}

impl ShutdownOptions {
    /// An option of SHUTDOWN.
    pub(crate) fn from_word(word: &[u8]) -> Option<Self> {
        Self::named(word).filter(|option| !option.intersects(Self::SAFE | Self::FAILOVER))
    }

    fn named(word: &[u8]) -> Option<Self> {
        Self::from_name(&String::from_utf8_lossy(word).to_ascii_uppercase())
    }
}

impl Value for ShutdownOptions {
    fn text(&self) -> Vec<u8> {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        match self.is_empty() {
            true => "default".into(),
            false => names.join(" ").to_ascii_lowercase().into(),
        }
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let options = words(text).filter(|word| !word.eq_ignore_ascii_case(b"default"));
        *self = (options.map(Self::named).collect::<Option<_>>())
            .ok_or("argument(s) must be one of the following: default, save, nosave, now, force")?;
        if self.contains(Self::SAVE | Self::NOSAVE) {
            return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
        }
        Ok(())
    }
}
