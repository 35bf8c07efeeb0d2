//! `--check-config`: all that a start can be refused for before it takes a port or touches the data.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

use crate::acl::Access;
use crate::config::{self, Config};
use crate::host::{HostMemory, process};
use crate::service::logging;
use crate::{cluster, net};

/// Logs to standard output what a start would. It may run beside a server with the same settings.
pub(crate) fn check(mut config: Config) -> io::Result<()> {
    let logfile = std::mem::take(&mut config.service.logfile);
    config.service.syslog_enabled = false;
    logging::start(&config)?;
    config.log_those_without_effect();
    if !logfile.is_empty() {
        let path = Path::new(".").join(OsStr::from_bytes(&logfile));
        may_write(&path)
            .map_err(|error| io::Error::other(format!("logfile: can't open {path:?}: {error}")))?;
    }
    let persistence = &config.persistence;
    if (persistence.appendonly || !persistence.save.points.is_empty())
        && let Err(error) = may_write(Path::new("."))
    {
        tracing::warn!("Nothing can be saved, since dir cannot be written: {error}");
    }
    let memory = HostMemory::read();
    let shards = process::place_shards(config.placement(), config::most_shards(memory))?.len();
    config.fit_maxmemory(memory, shards);
    process::room_for_clients(shards)?;
    net::tls::load(&config.transport).map_err(io::Error::other)?;
    let addresses = net::planned_addresses(&config)?;
    (Access::new(&config.requirepass).take_first_users(&config)).map_err(io::Error::other)?;
    if config.keyspace.cluster_enabled {
        cluster::check_settings(&config.cluster).map_err(io::Error::other)?;
    }
    tracing::info!("Tessera {}, shards: {shards}", env!("CARGO_PKG_VERSION"));
    tracing::info!("Addresses: {addresses}");
    config.log_summary(memory);
    io::Write::write_all(&mut io::stdout(), b"The configuration is valid.\n")
}

/// Whether the file could be written, or else be created.
fn may_write(path: &Path) -> nix::Result<()> {
    match (access(path, AccessFlags::W_OK), path.parent()) {
        (Err(nix::Error::ENOENT), Some(folder)) => access(folder, AccessFlags::W_OK),
        (outcome, _) => outcome,
    }
}
