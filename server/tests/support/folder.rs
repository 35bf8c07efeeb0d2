//! A directory of data that outlives the servers that run in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::client::Client;
use super::server::{Program, Server, free_port, scratch_dir};

/// It is removed when dropped.
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(scratch_dir())
    }

    pub(crate) fn copy_of(original: &Path) -> Self {
        let folder = Self::new();
        for (name, bytes) in files(original) {
            folder.write(name, bytes);
        }
        folder
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap()
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Every file at any depth, by its path in the folder.
    pub(crate) fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        files(&self.0)
    }

    /// Starts a server here, and waits until it has loaded the data.
    pub(crate) fn start(&self, program: Program, flags: &[&str]) -> (Server, Client) {
        let server = Server::start(program, &self.flags(flags));
        let mut client = server.connect();
        client.wait_for("DBSIZE", &format!("(integer) 0..{}", i64::MAX));
        (server, client)
    }

    /// What Tessera says as it fails to start here.
    pub(crate) fn complaint(&self, flags: &[&str]) -> String {
        let program = Program::Tessera { shards: 2 };
        let mut server = Server::spawn(program, free_port(), &self.flags(flags));
        assert_eq!(server.wait_for_exit().code(), Some(1));
        server.log()
    }

    fn flags<'a>(&'a self, others: &[&'a str]) -> Vec<&'a str> {
        [&["--dir", self.0.to_str().unwrap()], others].concat()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn files(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
            } else {
                let name = path.strip_prefix(root).unwrap().to_owned();
                files.insert(name, fs::read(path).unwrap());
            }
        }
    }
    files
}
