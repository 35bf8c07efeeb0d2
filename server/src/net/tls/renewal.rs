//! `tls-auto-reload-interval`: reads the files again when they have changed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use crossbeam_channel::RecvTimeoutError::Timeout;
use parking_lot::Mutex;

use crate::config::tls::{Tls, TlsContexts};
use crate::config::transport::Settings;
use crate::host::process;

/// For each file that exists, its inode and the time of its last change.
pub(super) type Stamps = Vec<Option<(u64, i64, i64)>>;

pub(super) fn stamps(settings: &Settings) -> Stamps {
    let paths = [
        &settings.tls_cert_file,
        &settings.tls_key_file,
        &settings.tls_client_cert_file,
        &settings.tls_client_key_file,
        &settings.tls_ca_cert_file,
    ];
    let folder = fs::read_dir(OsStr::from_bytes(&settings.tls_ca_cert_dir));
    let in_folder = (folder.into_iter().flatten().flatten()).map(|entry| entry.path());
    let paths = paths.map(|path| OsStr::from_bytes(path).into());
    (paths.into_iter().chain(in_folder))
        .map(|path| fs::metadata(path).ok())
        .map(|file| file.map(|file| (file.ino(), file.ctime(), file.ctime_nsec())))
        .collect()
}

/// Starts a thread that lasts as long as `contexts`. `loaded` is from before the files were read.
pub(super) fn watch(
    contexts: &Arc<Mutex<TlsContexts>>,
    settings: &Settings,
    mut loaded: Stamps,
) -> io::Result<()> {
    let (lifeline, is_wanted) = crossbeam_channel::bounded(0);
    contexts.lock().lifeline = Some(lifeline);
    let contexts = Arc::downgrade(contexts);
    let settings = Settings {
        tls: Tls::default(),
        ..settings.clone()
    };
    let interval = Duration::from_secs(settings.tls_auto_reload_interval);
    process::spawn("tls-reload", move || {
        while is_wanted.recv_timeout(interval) == Err(Timeout) {
            let current = stamps(&settings);
            let Some(contexts) = contexts.upgrade().filter(|_| current != loaded) else {
                continue;
            };
            match super::contexts(&settings) {
                Ok(new) => {
                    let mut old = contexts.lock();
                    (old.server, old.client, loaded) = (new.server, new.client, current);
                    drop(old);
                    tracing::info!("Read the changed files of TLS");
                }
                Err(cause) => tracing::warn!("Keeping the TLS configuration as it was: {cause}"),
            }
        }
    })
}
