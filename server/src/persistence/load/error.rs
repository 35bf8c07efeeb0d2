//! Why a load stopped.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// How much of a key or command an error repeats.
const MAX_ECHO: usize = 200;

#[derive(Debug)]
pub(crate) struct LoadError {
    file: Option<PathBuf>,
    /// Where the record, command or line starts that is at fault.
    offset: Option<u64>,
    cause: String,
    /// For a malformed command, where the last whole command or transaction before it ends.
    intact: Option<u64>,
}

impl LoadError {
    pub(super) fn at(offset: u64, cause: impl fmt::Display) -> Self {
        Self {
            file: None,
            offset: Some(offset),
            cause: cause.to_string(),
            intact: None,
        }
    }

    pub(super) fn malformed(offset: u64, intact: u64, cause: &str) -> Self {
        Self {
            intact: Some(intact),
            ..Self::at(offset, cause)
        }
    }

    /// Where to cut a file of this size, if the fault is a malformed end shorter than `limit`.
    pub(super) fn short_tail(&self, size: u64, limit: u64) -> Option<u64> {
        let offset = self.offset?;
        self.intact.filter(|_| size - offset < limit)
    }

    pub(super) fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// Names the file, unless one is named already.
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.file.get_or_insert_with(|| path.into());
        self
    }
}

impl From<io::Error> for LoadError {
    fn from(error: io::Error) -> Self {
        Self {
            file: None,
            offset: None,
            cause: error.to_string(),
            intact: None,
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.file {
            Some(file) => write!(out, "cannot load {file:?}")?,
            None => write!(out, "cannot load the data")?,
        }
        if let Some(offset) = self.offset {
            write!(out, " at offset {offset}")?;
        }
        write!(out, ": {}", self.cause)
    }
}

impl std::error::Error for LoadError {}

/// The start of a file's text, in quotes and on one line.
pub(super) fn quoted(text: &[u8]) -> String {
    let more = if text.len() > MAX_ECHO { "..." } else { "" };
    let start = String::from_utf8_lossy(&text[..text.len().min(MAX_ECHO)]);
    format!("{start:?}{more}")
}
