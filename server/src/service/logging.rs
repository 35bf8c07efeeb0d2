//! The log, whose level can change while the server runs.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use syslog_tracing::{Options, Syslog};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, OptionalWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::config::Config;
use crate::config::service::Settings;

struct Log {
    level: reload::Handle<LevelFilter, Registry>,
    /// It has a destination other than standard output.
    is_kept: bool,
}

static LOG: OnceLock<Log> = OnceLock::new();

pub(crate) fn start(config: &Config) -> io::Result<()> {
    let settings = &config.service;
    let lines = (fmt::layer().with_target(false)).with_writer(destination(&settings.logfile)?);
    let syslog = syslog(settings)?.map(|syslog| {
        let bare = fmt::layer().with_target(false).with_level(false);
        bare.without_time().with_writer(syslog)
    });
    let (filter, level) = reload::Layer::new(config.log_level());
    let is_kept = !settings.logfile.is_empty() || settings.syslog_enabled;
    LOG.get_or_init(|| {
        (tracing_subscriber::registry().with(filter))
            .with(lines)
            .with(syslog)
            .init();
        Log { level, is_kept }
    });
    Ok(())
}

/// A file is opened anew for each line, so it can be rotated without telling the server.
fn destination(logfile: &[u8]) -> io::Result<BoxMakeWriter> {
    if logfile.is_empty() {
        return Ok(BoxMakeWriter::new(io::stdout));
    }
    let path = std::path::absolute(OsStr::from_bytes(logfile))?;
    let open = |path: &Path| File::options().append(true).create(true).open(path);
    open(&path)
        .map_err(|error| io::Error::other(format!("logfile: can't open {path:?}: {error}")))?;
    Ok(BoxMakeWriter::new(move || {
        OptionalWriter::from(open(&path).ok())
    }))
}

fn syslog(settings: &Settings) -> io::Result<Option<Syslog>> {
    if !settings.syslog_enabled {
        return Ok(None);
    }
    let ident = CString::new(settings.syslog_ident.clone())
        .map_err(|_| io::Error::other("syslog-ident: it has a zero byte"))?;
    let options = Options::LOG_PID | Options::LOG_NDELAY;
    Ok(Syslog::new(ident, options, settings.syslog_facility()))
}

/// Does nothing if the log has not been started.
pub(crate) fn set_level(level: LevelFilter) {
    if let Some(log) = LOG.get() {
        (log.level.reload(level)).expect("the log lasts as long as the process");
    }
}

/// Says why the process ends: on standard error, and in the log unless that is beside it.
pub(crate) fn fatal(message: impl std::fmt::Display) {
    if LOG.get().is_some_and(|log| log.is_kept) {
        tracing::error!("{message}");
    }
    let _ = io::Write::write_all(
        &mut io::stderr(),
        format!("tessera-server: {message}\n").as_bytes(),
    );
}
