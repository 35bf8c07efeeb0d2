//! What the server owes to whoever started it: a shell, an init script or systemd.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::{env, process};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};
use parking_lot::Mutex;

use super::{logging, oom_score};
use crate::config::Config;
use crate::config::service::Supervisor;

/// Who waits to hear from the server.
struct Audience {
    systemd: bool,
    /// The process that a daemon has forked from, until the daemon is ready.
    parent: Option<PipeWriter>,
}

static AUDIENCE: Mutex<Audience> = Mutex::new(Audience {
    systemd: false,
    parent: None,
});

/// Starts the log, and moves to the background if asked. The process must have only one thread.
pub(crate) fn begin(config: &Config) -> io::Result<()> {
    // Redis ignores SIGHUP, and a signal that every thread blocks is never delivered.
    SigSet::from(Signal::SIGHUP).thread_block()?;
    super::set_role(config.replication.replicaof.0.is_some());
    logging::start(config)?;
    // As in Redis, a process that may not lower its score starts all the same.
    oom_score::configure(config).unwrap_or_else(|error| oom_score::warn(&error));
    let supervisor = config.service.supervised;
    let mut audience = AUDIENCE.lock();
    audience.systemd = matches!(supervisor, Supervisor::Systemd | Supervisor::Auto)
        && env::var_os("NOTIFY_SOCKET").is_some();
    match supervisor {
        Supervisor::Upstart => tracing::warn!("Ignoring 'supervised upstart'"),
        Supervisor::Systemd if !audience.systemd => {
            tracing::warn!("Ignoring 'supervised systemd', since NOTIFY_SOCKET is not set");
        }
        _ => {}
    }
    // systemd listens only to the process that it started.
    if config.service.daemonize && !audience.systemd {
        audience.parent = Some(daemonize()?);
    }
    config.log_those_without_effect();
    Ok(())
}

/// Returns only in the daemon, which keeps standard error until it is ready.
fn daemonize() -> io::Result<PipeWriter> {
    let (mut news, announcer) = io::pipe()?;
    // SAFETY: the process has one thread, so no lock is held by a thread that the child lacks.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        drop(announcer);
        process::exit(match news.read_exact(&mut [0]) {
            Ok(()) => 0,
            Err(_) => exit_code(child)?,
        });
    }
    setsid()?;
    let null = null()?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok(announcer)
}

fn exit_code(child: Pid) -> io::Result<i32> {
    match waitpid(child, None)? {
        WaitStatus::Exited(_, code) => Ok(code),
        WaitStatus::Signaled(_, signal, _) => Err(io::Error::other(format!(
            "{signal} ended the server before it was ready"
        ))),
        _ => Ok(1),
    }
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Who is told of the server's state, under Redis's name for it.
pub(crate) fn supervisor() -> &'static str {
    if AUDIENCE.lock().systemd {
        "systemd"
    } else {
        "no"
    }
}

/// Announces that the data is loaded and commands are served. It may be called from any thread.
pub(crate) fn ready() {
    notify("STATUS=Ready to accept connections\nREADY=1\n");
    if let Some(mut parent) = AUDIENCE.lock().parent.take() {
        // Whoever reads the command's output waits until no process holds it open.
        let _ = null().map(dup2_stderr);
        let _ = parent.write_all(&[0]);
    }
}

/// Announces that the server has begun to stop.
pub(crate) fn stopping() {
    notify("STOPPING=1\n");
}

fn notify(message: &str) {
    let send = || {
        let name = env::var_os("NOTIFY_SOCKET").unwrap_or_default();
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(name),
        };
        UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address?)
    };
    if AUDIENCE.lock().systemd
        && let Err(error) = send()
    {
        tracing::warn!("Can't notify systemd: {error}");
    }
}

/// Init scripts that name no pidfile look for a daemon's where Redis puts it.
fn pidfile_path(setting: &[u8], is_daemon: bool) -> Option<PathBuf> {
    match setting {
        [] => is_daemon.then(|| "/var/run/redis.pid".into()),
        path => std::path::absolute(OsStr::from_bytes(path)).ok(),
    }
}

/// Removes the file when it is dropped.
pub(crate) struct Pidfile(PathBuf);

impl Pidfile {
    /// Call it once the ports are bound, so that a second start leaves the first one's file alone.
    /// As in Redis, the server runs on if the file can't be written.
    pub(crate) fn write(config: &Config) -> Option<Self> {
        let is_daemon = AUDIENCE.lock().parent.is_some();
        let path = pidfile_path(&config.service.pidfile, is_daemon)?;
        fs::write(&path, format!("{}\n", process::id()))
            .inspect_err(|error| tracing::warn!("Can't write the pidfile {path:?}: {error}"))
            .ok()?;
        Some(Self(path))
    }
}

impl Drop for Pidfile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_daemon_has_a_pidfile_by_default() {
        assert_eq!(pidfile_path(b"", false), None);
        assert_eq!(pidfile_path(b"", true), Some("/var/run/redis.pid".into()));
        assert_eq!(pidfile_path(b"/a", true), Some("/a".into()));
    }
}
