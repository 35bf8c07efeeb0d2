//! Chooses the files to start from, as Redis does.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tessera_shard::Format;

use super::aof::{self, Torn};
use super::manifest::{ListedFile, Manifest};
use super::replay::Replay;
use super::{Dataset, LoadError, Options, Progress, check, rdb};
use crate::config::Config;
use crate::host::files::{self, sync_directory};
use crate::script::Scripts;

const READ_BYTES: usize = 256 << 10;
/// Room for thousands of parts, where a few are usual.
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

pub(crate) struct Found {
    pub(crate) dataset: Dataset,
    /// `None` if the data came from the snapshot.
    pub(crate) aof: Option<Aof>,
}

/// An append-only file that has been read. Its last part ends with a whole command.
pub(crate) struct Aof {
    /// It has no increment if it was just made for a single file of the old layout.
    pub(crate) manifest: Manifest,
    /// In bytes, for each of `manifest.parts()`.
    pub(crate) sizes: Vec<u64>,
}

/// Loads the saved data, if there is any. No file changes unless all of them load.
pub(crate) fn from_disk(
    scripts: &Scripts,
    shards: usize,
    config: &Config,
    progress: &Progress,
) -> Result<Option<Found>, LoadError> {
    let loader = Loader::new(scripts, shards, config, progress);
    if config.persistence.appendonly
        && let Some(found) = loader.append_only()?
    {
        return Ok(Some(found));
    }
    let path = &*config.persistence.dbfilename;
    if !exists(path)? {
        return Ok(None);
    }
    if config.persistence.appendonly {
        tracing::warn!("There is no append-only file, so the data comes from {path:?}");
    }
    let dataset = about(path, || loader.snapshot(path, rdb))?;
    Ok(Some(Found { dataset, aof: None }))
}

/// Tells whether the snapshot loads, as far as `check` can.
pub(crate) fn check_disk(
    scripts: &Scripts,
    shards: usize,
    config: &Config,
    progress: &Progress,
) -> Result<(), LoadError> {
    let (loader, path) = (
        Loader::new(scripts, shards, config, progress),
        &*config.persistence.dbfilename,
    );
    let dataset = about(path, || loader.snapshot(path, check))?;
    about(path, || dataset.check_libraries())
}

/// Does something whose failure concerns this file.
fn about<T, E: Into<LoadError>>(
    path: &Path,
    action: impl FnOnce() -> Result<T, E>,
) -> Result<T, LoadError> {
    action().map_err(|error| error.into().in_file(path))
}

/// A link whose target is missing counts: the data is not known to be absent.
fn exists(path: &Path) -> Result<bool, LoadError> {
    about(path, || match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        found => found.map(|_| true),
    })
}

fn size_of_file(path: &Path) -> io::Result<u64> {
    let metadata = fs::metadata(path)?;
    (metadata.is_file().then_some(metadata.len()))
        .ok_or_else(|| io::Error::other("it is not a regular file"))
}

/// Whether what follows a snapshot holds no data. `redis-cli --rdb -` leaves the 40 digits that end a
/// diskless transfer, and a copy in blocks leaves zeros.
fn is_filler(mut rest: impl BufRead) -> io::Result<bool> {
    const MARK_LEN: usize = 40;
    let mut start = Vec::new();
    (&mut rest)
        .take(MARK_LEN as u64 + 1)
        .read_to_end(&mut start)?;
    if start.len() == MARK_LEN && start.iter().all(u8::is_ascii_hexdigit) {
        return Ok(true);
    }
    let mut bytes = start.as_slice().chain(rest).bytes();
    Ok(bytes
        .find(|byte| !matches!(byte, Ok(0)))
        .transpose()?
        .is_none())
}

struct Loader<'a> {
    scripts: &'a Scripts,
    config: &'a Config,
    progress: &'a Progress,
    options: Options<'a>,
}

impl<'a> Loader<'a> {
    fn new(
        scripts: &'a Scripts,
        shards: usize,
        config: &'a Config,
        progress: &'a Progress,
    ) -> Self {
        Self {
            scripts,
            config,
            progress,
            options: Options {
                settings: &config.keyspace,
                shards,
                now: crate::host::process::clock_millis(),
                drop_expired: false,
                verify_checksum: config.persistence.rdbchecksum,
                size: None,
            },
        }
    }

    fn snapshot(
        &self,
        path: &Path,
        read: impl FnOnce(&mut BufReader<File>, Options, &Progress) -> Result<Dataset, LoadError>,
    ) -> Result<Dataset, LoadError> {
        let size = size_of_file(path)?;
        self.progress.start(size);
        let mut source = BufReader::with_capacity(READ_BYTES, File::open(path)?);
        // Where replication may go on, only the stream may delete what has expired.
        let has_history = memchr::memmem::find(source.fill_buf()?, b"\xfa\x07repl-id").is_some();
        let options = Options {
            drop_expired: !has_history,
            size: Some(size),
            ..self.options
        };
        let dataset = read(&mut source, options, self.progress)?;
        let offset = source.stream_position()?;
        if !is_filler(source)? {
            return Err(LoadError::at(offset, "bytes follow the snapshot's end"));
        }
        Ok(dataset)
    }

    fn append_only(&self) -> Result<Option<Found>, LoadError> {
        let settings = &self.config.persistence;
        let (directory, single) = (&*settings.appenddirname, &*settings.appendfilename);
        let mut manifest_path = directory.join(single);
        manifest_path.as_mut_os_string().push(".manifest");
        let listed = (exists(&manifest_path)?)
            .then(|| about(&manifest_path, || read_manifest(&manifest_path)))
            .transpose()?;
        let upgraded = Manifest {
            base: Some(ListedFile {
                name: single.into(),
                sequence: 1,
            }),
            ..Manifest::default()
        };
        // An upgrade that was interrupted has written the manifest, but not moved the file.
        let may_upgrade = match &listed {
            Some(listed) => *listed == upgraded && !exists(&directory.join(single))?,
            None => true,
        };
        let (manifest, (dataset, sizes)) = if may_upgrade && exists(single)? {
            let loaded = self.parts(&[single.into()])?;
            about(single, || {
                upgrade(single, directory, &manifest_path, &upgraded)
            })?;
            tracing::info!("Moved {single:?} into {directory:?}, as the base of a manifest");
            (upgraded, loaded)
        } else if let Some(manifest) = listed {
            let paths: Vec<_> = (manifest.parts().map(|part| directory.join(&part.name))).collect();
            (manifest, self.parts(&paths)?)
        } else {
            return Ok(None);
        };
        let aof = Some(Aof { manifest, sizes });
        Ok(Some(Found { dataset, aof }))
    }

    /// Loads the parts of an append-only file, and tells their sizes.
    fn parts(&self, paths: &[PathBuf]) -> Result<(Dataset, Vec<u64>), LoadError> {
        let mut sizes = (paths.iter().map(|path| about(path, || size_of_file(path))))
            .collect::<Result<Vec<_>, _>>()?;
        self.progress.start(sizes.iter().sum());
        let (dataset, mut start) = about(&paths[0], || self.preamble(&paths[0], sizes[0]))?;
        let mut replay = Replay::new(self.scripts, dataset, self.options);
        for (number, (path, size)) in paths.iter().zip(&mut sizes).enumerate() {
            about(path, || {
                let (file, range) = (File::open(path)?, std::mem::take(&mut start)..*size);
                let read_at = |bytes: &mut [u8], offset| file.read_exact_at(bytes, offset);
                let is_last = number + 1 == paths.len();
                match aof::read(read_at, range, &mut replay, self.progress) {
                    Ok(None) => {}
                    Ok(Some(torn)) => self.cut_torn(path, &torn, size, is_last)?,
                    Err(error) => {
                        let limit = self.config.persistence.aof_load_corrupt_tail_max_size;
                        let intact = error.short_tail(*size, limit).filter(|_| is_last);
                        cut(path, size, intact.ok_or(error)?, "malformed bytes")?;
                    }
                }
                Ok::<_, LoadError>(())
            })?;
        }
        Ok((replay.finish(), sizes))
    }

    /// The snapshot that the first part starts with, if any, and where it ends.
    fn preamble(&self, path: &Path, size: u64) -> Result<(Dataset, u64), LoadError> {
        let (file, mut start) = (File::open(path)?, [0; Format::HEADER_LEN]);
        file.read_exact_at(
            &mut start[..size.min(Format::HEADER_LEN as u64) as usize],
            0,
        )?;
        if !Format::is_announced_by(&start) {
            return Ok((
                Dataset::empty(self.options.settings, self.options.shards),
                0,
            ));
        }
        let mut source = BufReader::with_capacity(READ_BYTES, file);
        let size = Some(size);
        let dataset = rdb(
            &mut source,
            Options {
                size,
                ..self.options
            },
            self.progress,
        )?;
        Ok((dataset, source.stream_position()?))
    }

    fn cut_torn(
        &self,
        path: &Path,
        torn: &Torn,
        size: &mut u64,
        is_last: bool,
    ) -> Result<(), LoadError> {
        let Torn { offset, what } = *torn;
        let refuse = |reason| {
            Err(LoadError::at(
                offset,
                format!("it ends in an unfinished {what}, {reason}"),
            ))
        };
        if !is_last {
            return refuse("and is not the last part");
        } else if !self.config.persistence.aof_load_truncated {
            return refuse("which 'aof-load-truncated yes' would cut off");
        }
        Ok(cut(path, size, offset, &format!("an unfinished {what}"))?)
    }
}

/// Shortens a file to `offset`, which becomes its `size`.
fn cut(path: &Path, size: &mut u64, offset: u64, ending: &str) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.set_len(offset)?;
    file.sync_all()?;
    tracing::warn!("{path:?} ended in {ending}: cut it from {size} to {offset} bytes");
    *size = offset;
    Ok(())
}

pub(crate) fn read_manifest(path: &Path) -> Result<Manifest, LoadError> {
    if size_of_file(path)? > MAX_MANIFEST_BYTES {
        return Err(LoadError::at(
            MAX_MANIFEST_BYTES,
            "the manifest is too long",
        ));
    }
    Manifest::parse(&fs::read(path)?)
}

/// Makes the single file of Redis 6 the base of a manifest. The manifest is durable before the file
/// moves, so a crash at any point leaves a state that loads.
fn upgrade(single: &Path, directory: &Path, path: &Path, manifest: &Manifest) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    sync_directory(Path::new("."))?;
    files::replace(path, &path.with_extension("upgrade"), &manifest.to_bytes())?;
    fs::rename(single, directory.join(single))?;
    sync_directory(directory).and_then(|()| sync_directory(Path::new(".")))
}
