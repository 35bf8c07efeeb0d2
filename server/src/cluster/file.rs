//! `cluster-config-file`: the node's identity, and the last topology that it knew.
//!
//! The first line names the format. The second is this node's record, and the others are those of
//! the rest of its cluster.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::node::Node;
use crate::files;

const HEADER: &str = "tessera-cluster 1";

pub(super) struct ConfigFile {
    path: PathBuf,
    /// The file itself is replaced at each change, so the lock is on one beside it.
    _lock: File,
}

impl ConfigFile {
    /// Takes the file for this process, and reads its records, of which a new file has none.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Vec<Node>)> {
        let lock = File::create(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another server is using it"),
            TryLockError::Error(error) => error,
        })?;
        let nodes = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => parse(&text?).map_err(io::Error::other)?,
        };
        let path = std::path::absolute(path)?;
        Ok((Self { path, _lock: lock }, nodes))
    }

    pub(super) fn save<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> io::Result<()> {
        let draft = self.path.with_added_extension("new");
        files::replace(&self.path, &draft, format(nodes).as_bytes())
    }
}

fn format<'a>(nodes: impl Iterator<Item = &'a Node>) -> String {
    nodes.fold(format!("{HEADER}\n"), |text, node| {
        text + &format!("{node}\n")
    })
}

fn parse(text: &str) -> Result<Vec<Node>, String> {
    let mut lines = text.lines();
    if lines.next().is_some_and(|first| first != HEADER) {
        return Err(format!(
            "it does not begin with \"{HEADER}\", so Redis or a later release wrote it"
        ));
    } else if !text.is_empty() && !text.ends_with('\n') {
        return Err("it is cut short".into());
    }
    lines.map(str::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../tests/fixtures/cluster-1.conf");

    #[test]
    fn version_1_is_read_and_written() {
        let nodes = parse(FIXTURE).unwrap();
        assert_eq!(nodes[0].ranges(), [0..=5460, 6000..=6000]);
        assert_eq!(nodes[0].migrating[&6000], nodes[1].id);
        assert_eq!(nodes[2].primary, Some(nodes[0].id));
        // `enlisted` may be absent, but is always written.
        let written = FIXTURE.replace(" epoch=0", " enlisted=false epoch=0");
        assert_eq!(format(nodes.iter()), written);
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
            assert!(parse(&FIXTURE.replacen(old, new, 1)).is_err(), "{new}");
        }
        assert!(parse(FIXTURE.trim_end()).is_err());
    }
}
