//! Keeps two servers from writing the same files.
//!
//! The files themselves are replaced, so a lock on them would not last, and a lock file would
//! litter. A server instead locks one byte of the directory, chosen by the file's name. A
//! directory takes only shared locks, so a server takes its own and then looks for another's.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::Mutex;
use tessera_shard::Checksum;

use crate::host::files::about;

/// A lock lasts as long as the process.
#[derive(Default)]
pub(super) struct FileLocks(Mutex<HashMap<PathBuf, File>>);

impl FileLocks {
    /// Fails with `ResourceBusy` if another server has the file.
    pub(super) fn take(&self, path: &Path) -> io::Result<()> {
        let (path, mut locks) = (std::path::absolute(path)?, self.0.lock());
        if locks.contains_key(&path) {
            return Ok(());
        }
        let directory = File::open(path.with_file_name(".")).map_err(about(&path))?;
        let lock = |kind| libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: (Checksum::of(path.file_name().unwrap_or_default().as_bytes()) >> 2) as i64,
            l_len: 1,
            l_pid: 0,
        };
        let mut rival = lock(libc::F_WRLCK);
        let asked = fcntl(&directory, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK)))
            .and_then(|_| fcntl(&directory, FcntlArg::F_OFD_GETLK(&mut rival)));
        if let Err(error) = asked {
            tracing::warn!(
                "Cannot lock {path:?}, so nothing keeps another server from it: {error}"
            );
        } else if rival.l_type != libc::F_UNLCK as i16 {
            let cause = format!(
                "another server writes {path:?}; give each its own dir, dbfilename or appendfilename"
            );
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
        }
        locks.insert(path, directory);
        Ok(())
    }
}
