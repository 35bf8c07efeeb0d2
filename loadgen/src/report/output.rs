//! Where a report goes. A file keeps what it had until the new report is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile};

#[derive(PartialEq)]
pub(super) enum Output {
    Terminal,
    /// A regular file, which may not exist yet. Links to it are resolved.
    File(PathBuf),
    /// A pipe or a device.
    Stream(PathBuf),
}

impl Output {
    /// Finds out whether it can be written, and changes nothing.
    pub(super) fn prepare(path: &Path) -> Result<Self> {
        Self::find(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn find(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Terminal);
        }
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|start| path.starts_with(start));
        match fs::metadata(path) {
            Ok(found) if !found.is_dir() && (is_descriptor || !found.is_file()) => {
                Ok(Self::Stream(path.into()))
            }
            Ok(_) => {
                File::options().write(true).open(path)?;
                Ok(Self::File(path.canonicalize()?))
            }
            Err(_) => {
                let path = std::path::absolute(path)?;
                let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
                let parts = (path.parent().zip(path.file_name())).filter(|_| !is_folder);
                let (folder, name) = parts.ok_or(io::ErrorKind::IsADirectory)?;
                let path = folder.canonicalize()?.join(name);
                draft(&path)?;
                Ok(Self::File(path))
            }
        }
    }

    pub(super) fn write(&self, bytes: &[u8]) -> Result<()> {
        let (path, outcome) = match self {
            Self::Terminal => (Path::new("the report"), io::stdout().write_all(bytes)),
            Self::File(path) => (&**path, replace(path, bytes)),
            Self::Stream(path) => {
                let stream = File::options().append(true).open(path);
                (&**path, stream.and_then(|mut it| it.write_all(bytes)))
            }
        };
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A temporary file beside `path`.
fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    (Builder::new().permissions(Permissions::from_mode(0o666))).tempfile_in(folder)
}

/// A file that cannot be replaced, such as one that is mounted into a container, is overwritten.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = match draft(path) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
        Err(_) => return fs::write(path, bytes),
        Ok(draft) => draft,
    };
    if let Ok(old) = fs::metadata(path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    (draft.persist(path).map(drop)).or_else(|_| fs::write(path, bytes))
}
