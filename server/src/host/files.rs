//! Replaces a file so that a crash leaves the old one or the new one, whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// A paced file starts to write back after this many bytes.
const PACE: u64 = 4 << 20;

/// Adds the file's name to an error.
pub(crate) fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

/// Where a file's replacement is written. One name serves every attempt, so crashes leave one file.
pub(crate) fn temporary_for(path: &Path) -> PathBuf {
    let mut name = OsString::from("temp-");
    name.push(path.file_name().unwrap_or_default());
    path.with_file_name(name)
}

/// A file in `dir` that is gone once it is closed.
pub fn nameless() -> io::Result<File> {
    let path = format!("temp-sync-{:016x}.rdb", fastrand::u64(..));
    let mut options = File::options();
    let file = (options.read(true).write(true).create_new(true).mode(0o600)).open(&path)?;
    fs::remove_file(path).map(|()| file)
}

/// Some shared mounts cannot sync a directory, and answer EINVAL. There is nothing to wait for then.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    match File::open(directory)?.sync_all() {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        outcome => outcome,
    }
}

/// Makes the file's name durable.
pub(crate) fn sync_directory_of(path: &Path) -> io::Result<()> {
    let directory = path.with_file_name(".");
    sync_directory(&directory).map_err(about(&directory))
}

/// Replaces a small file by way of `temporary`, which is beside it.
pub(crate) fn replace(path: &Path, temporary: &Path, text: &[u8]) -> io::Result<()> {
    let mut file = File::create(temporary)?;
    file.write_all(text)?;
    file.sync_all()?;
    fs::rename(temporary, path)?;
    sync_directory(&path.with_file_name("."))
}

/// Replaces a file that may hold secrets.
/// The new file takes the old one's mode, and its owner as far as the process may give it away.
pub(crate) fn replace_keeping_mode(path: &Path, text: &[u8]) -> io::Result<()> {
    // The leading dot keeps it out of a wildcard's matches.
    let temporary = path.with_file_name(format!(".tessera-{:016x}.tmp", fastrand::u64(..)));
    let mut file = (File::options().write(true).create_new(true).mode(0o600)).open(&temporary)?;
    let mut write = || {
        file.write_all(text)?;
        if let Ok(old) = path.metadata() {
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&file, None, Some(old.gid())));
            file.set_permissions(old.permissions())?;
        }
        file.sync_all()?;
        fs::rename(&temporary, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    sync_directory(&path.with_file_name("."))
}

/// A file that is being written. Dropping it removes it.
pub(crate) struct Draft {
    file: File,
    path: PathBuf,
    is_paced: bool,
    len: u64,
    paced_len: u64,
}

impl Draft {
    /// Pacing spares other writers the stall of one large sync at the end.
    pub(crate) fn create(path: PathBuf, is_paced: bool) -> io::Result<Self> {
        let file = File::create(&path).map_err(about(&path))?;
        Ok(Self {
            file,
            path,
            is_paced,
            len: 0,
            paced_len: 0,
        })
    }

    /// Syncs the file and gives it its name, which `sync_directory_of` makes durable. Returns its size.
    pub(crate) fn rename(self, to: &Path) -> io::Result<u64> {
        self.file.sync_all().map_err(about(&self.path))?;
        fs::rename(&self.path, to).map_err(about(to))?;
        Ok(self.len)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.write(bytes).map_err(about(&self.path))?;
        self.len += len as u64;
        if self.is_paced && self.len - self.paced_len >= PACE {
            let (start, len) = (self.paced_len as i64, (self.len - self.paced_len) as i64);
            // SAFETY: the call takes no pointers. It is only a hint, and the final sync reports errors.
            unsafe {
                libc::sync_file_range(
                    self.file.as_raw_fd(),
                    start,
                    len,
                    libc::SYNC_FILE_RANGE_WRITE,
                )
            };
            self.paced_len = self.len;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After a rename there is nothing to remove.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_cannot_be_synced_is_no_failure() {
        let directory = Path::new("/proc");
        let refusal = File::open(directory).unwrap().sync_all().unwrap_err();
        assert_eq!(refusal.raw_os_error(), Some(libc::EINVAL));
        sync_directory(directory).unwrap();
        assert!(sync_directory(&directory.join("missing")).is_err());
    }
}
