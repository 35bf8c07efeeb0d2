//! The log, whose level and layout can change while the server runs.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use syslog_tracing::{Options, Syslog};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, OptionalWriter};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Registry, fmt, reload};

use super::log_line::Style;
use crate::config::Config;
use crate::config::service::{LogFormat, Settings, TimestampFormat};
use crate::host::process::clock_millis;

struct Log {
    level: reload::Handle<LevelFilter, Registry>,
    /// It has a destination other than standard output.
    is_kept: bool,
}

static LOG: OnceLock<Log> = OnceLock::new();

static STYLE: Mutex<Style> = Mutex::new(Style {
    format: LogFormat::Legacy,
    timestamps: TimestampFormat::Legacy,
    is_replica: false,
});

struct Lines;

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut out: Writer,
        event: &Event,
    ) -> std::fmt::Result {
        let (style, mut message) = (*STYLE.lock(), String::new());
        context.format_fields(Writer::new(&mut message), event)?;
        style.write(
            &mut out,
            clock_millis(),
            *event.metadata().level(),
            &message,
        )
    }
}

pub(crate) fn start(config: &Config) -> io::Result<()> {
    let settings = &config.service;
    configure(config);
    let lines = (fmt::layer().event_format(Lines)).with_writer(destination(&settings.logfile)?);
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

pub(super) fn set_role(is_replica: bool) {
    STYLE.lock().is_replica = is_replica;
}

/// Applies the settings that CONFIG SET can change.
pub(crate) fn configure(config: &Config) {
    let mut style = STYLE.lock();
    style.format = config.service.log_format;
    style.timestamps = config.service.log_timestamp_format;
    drop(style);
    if let Some(log) = LOG.get() {
        (log.level.reload(config.log_level())).expect("the log lasts as long as the process");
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
