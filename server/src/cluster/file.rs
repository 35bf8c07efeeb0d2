//! `cluster-config-file`: the node's identity, and the last topology that it knew.
//!
//! The first line names the format. The second is this node's record, with what it keeps about itself
//! as further fields, and the others are the other records under the cluster's name.

use std::fmt::{self, Display};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::node::{Id, Node};
use super::position::DataPosition;
use super::saved_state::SavedState;
use crate::host::files;

const HEADER: &str = "tessera-cluster 1";

/// Why a primary's files hold every write that it has acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Seal {
    /// The append-only file is synced before each reply.
    Synced,
    /// It is written before each reply, which holds until the machine restarts. This is the boot's id.
    Written(String),
    /// The process has ended in good order, with its data at this position.
    Ended(DataPosition),
}

impl Seal {
    pub(super) fn of_this_boot() -> Option<Self> {
        static BOOT: LazyLock<Option<String>> =
            LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
        Some(Self::Written(BOOT.as_deref()?.trim().into()))
    }

    /// Whether it holds for files at this position, of which the append-only file is loaded or not.
    pub(super) fn holds(&self, stored: Option<DataPosition>, is_journaled: bool) -> bool {
        match self {
            Self::Ended(position) => stored.is_some_and(|stored| stored >= *position),
            _ if stored.is_none() || !is_journaled => false,
            Self::Synced => true,
            Self::Written(_) => Self::of_this_boot().as_ref() == Some(self),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("synced", _) => Some(Self::Synced),
            ("written", boot) => Some(Self::Written(boot.into())),
            ("ended", position) => DataPosition::parse(position).map(Self::Ended),
            _ => None,
        }
    }
}

impl Display for Seal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Synced => out.write_str("synced"),
            Self::Written(boot) => write!(out, "written:{boot}"),
            Self::Ended(position) => write!(out, "ended:{position}"),
        }
    }
}

struct Target {
    /// It is locked while the file is replaced.
    path: Mutex<PathBuf>,
    drafts: AtomicU64,
}

pub(super) struct ConfigFile {
    target: Arc<Target>,
    /// The file itself is replaced at each change, so the lock is on one beside it.
    _lock: File,
    pub(super) saved_state: SavedState,
    pub(super) seal: Option<Seal>,
}

impl ConfigFile {
    /// Takes the file for this process, and reads it. A new one gets a new identity.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let lock = File::create(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another server is using it"),
            TryLockError::Error(error) => error,
        })?;
        let contents = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => parse(&text?).map_err(io::Error::other)?,
        };
        let is_new = contents.is_none();
        let alone = || Node::alone(Id::random(), [Id::random(), Id::random()]);
        let (saved_state, seal) = contents.unwrap_or_else(|| (SavedState::new(alone()), None));
        let file = Self {
            target: Arc::new(Target {
                path: Mutex::new(std::path::absolute(path)?),
                drafts: AtomicU64::new(0),
            }),
            _lock: lock,
            saved_state,
            seal,
        };
        if is_new {
            file.draft().save()?;
        }
        Ok(file)
    }

    pub(super) fn draft(&self) -> FileDraft {
        FileDraft {
            number: self.target.drafts.fetch_add(1, SeqCst) + 1,
            target: self.target.clone(),
            text: format(&self.saved_state, self.seal.as_ref()),
        }
    }
}

/// The file's contents at one moment. Any thread may save them.
pub(super) struct FileDraft {
    target: Arc<Target>,
    number: u64,
    text: String,
}

impl FileDraft {
    /// Does nothing if there is a later draft.
    pub(super) fn save(self) -> io::Result<()> {
        let path = self.target.path.lock();
        if self.target.drafts.load(SeqCst) > self.number {
            return Ok(());
        }
        let temporary = path.with_added_extension("new");
        files::replace(&path, &temporary, self.text.as_bytes())
    }
}

fn format(saved_state: &SavedState, seal: Option<&Seal>) -> String {
    let SavedState {
        me,
        records,
        version,
        runs,
    } = saved_state;
    let seal = seal.map_or(String::new(), |seal| format!(" seal={seal}"));
    let own = format!(
        "{HEADER}\n{} version={version} runs={runs}{seal}\n",
        records[me]
    );
    let others = records.values().filter(|node| node.id != *me);
    others.fold(own, |text, node| text + &format!("{node}\n"))
}

fn parse(text: &str) -> Result<Option<(SavedState, Option<Seal>)>, String> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    if lines.next().is_some_and(|first| first.trim() != HEADER) {
        return Err(format!(
            "it does not begin with \"{HEADER}\", so Redis or a later release wrote it"
        ));
    } else if !text.is_empty() && !text.ends_with('\n') {
        return Err("it is cut short".into());
    }
    let Some(own) = lines.clone().next() else {
        return Ok(None);
    };
    let nodes = lines.map(str::parse).collect::<Result<Vec<Node>, _>>()?;
    let field = |name| (own.split_ascii_whitespace()).find_map(|word| word.strip_prefix(name));
    let saved_state = SavedState {
        me: nodes[0].id,
        records: nodes
            .into_iter()
            .map(|node| (node.id, Arc::new(node)))
            .collect(),
        version: field("version=")
            .and_then(|text| text.parse().ok())
            .unwrap_or(0),
        runs: field("runs=")
            .and_then(|text| text.parse().ok())
            .unwrap_or(0),
    };
    Ok(Some((saved_state, field("seal=").and_then(Seal::parse))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = include_str!("../../tests/fixtures/cluster-1.conf");
    const STAMPED: &str = include_str!("../../tests/fixtures/cluster-1-stamped.conf");

    #[test]
    fn the_first_releases_file_is_read() {
        let (saved_state, seal) = parse(FIRST).unwrap().unwrap();
        let (me, nodes) = (&saved_state.records[&saved_state.me], || {
            saved_state.records.values()
        });
        assert_eq!(me.ranges(), [0..=5460, 6000..=6000]);
        assert!(saved_state.records.contains_key(&me.migrating[&6000]));
        assert_eq!(
            nodes().filter(|node| node.primary == Some(me.id)).count(),
            1
        );
        assert_eq!(
            (nodes().count(), me.stamp, saved_state.runs, seal),
            (3, 0, 0, None)
        );
    }

    #[test]
    fn a_file_with_stamps_and_a_seal_is_read_and_written() {
        let (saved_state, seal) = parse(STAMPED).unwrap().unwrap();
        let me = &saved_state.records[&saved_state.me];
        assert_eq!(
            (me.migrating.len(), me.rank(), saved_state.runs),
            (102, (1, 9), 2)
        );
        assert!(seal.as_ref().unwrap().holds(
            DataPosition::parse("1111110000000000000001000002+70"),
            false
        ));
        assert_eq!(format(&saved_state, seal.as_ref()), STAMPED);
        let resaved = STAMPED.replace('\n', "\r\n\r\n");
        assert_eq!(parse(&resaved), Ok(Some((saved_state, seal))));
    }

    #[test]
    fn damage_is_refused() {
        for (old, new) in [
            ("cluster 1", "cluster 2"),
            ("0-5460", "0-16384"),
            ("0-5460", "0-5460,9"),
            ("epoch=1", "epoch=x"),
            ("\naaaa", "\naaa"),
        ] {
            assert!(parse(&FIRST.replacen(old, new, 1)).is_err(), "{new}");
        }
        assert!(parse(FIRST.trim_end()).is_err());
    }
}
