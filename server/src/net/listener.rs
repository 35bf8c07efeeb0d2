//! Accepts connections, and deals them to the active cores.
//!
//! One thread accepts for all cores. `SO_REUSEPORT` would spread connections unevenly, and would
//! let a second server start on the same port.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use parking_lot::Mutex;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::tls::{self, Tunnel};
use super::transport::Line;
use super::worker::Accepted;
use super::{Inlet, addresses};
use crate::client::{Address, Endpoints};
use crate::config::Config;
use crate::core::Cores;
use crate::diagnosis::Counter;
use crate::host::process::clock_millis;

const PROTECTED: &str = "-DENIED Tessera is running in protected mode: no password is set, so only \
    connections from the loopback interface are accepted. To let other hosts in, set a password with \
    requirepass. If this server cannot be reached from an untrusted network, you may instead start it \
    with --protected-mode no, or send CONFIG SET protected-mode no from this host.\r\n";
const FULL: &str = "-ERR max number of clients reached\r\n";

/// How CONFIG SET finds the process's listener.
static CURRENT: Mutex<Weak<Listener>> = Mutex::new(Weak::new());

#[derive(Clone, Copy, PartialEq, Eq)]
enum SocketKind {
    Plain,
    Tls,
    Unix(&'static str),
}

pub(crate) struct Listener {
    /// An event's data is its descriptor.
    epoll: Epoll,
    sockets: Mutex<Vec<(Socket, SocketKind)>>,
    /// The Unix socket's file, which is removed at the end.
    file: Option<PathBuf>,
}

impl Listener {
    /// Also reads the files of TLS into `config`.
    pub(crate) fn bind(config: &mut Config) -> io::Result<Arc<Self>> {
        config.transport.tls = tls::load(&config.transport).map_err(io::Error::other)?;
        let mut listener = Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            sockets: Mutex::default(),
            file: None,
        };
        listener.open(SocketKind::Plain, config)?;
        listener.open(SocketKind::Tls, config)?;
        if !config.transport.unixsocket.is_empty() {
            let path = Path::new(OsStr::from_bytes(&config.transport.unixsocket));
            (listener.open_unix(path, config))
                .map_err(|error| io::Error::other(format!("cannot listen on {path:?}: {error}")))?;
        }
        if listener.sockets.get_mut().is_empty() {
            return Err(io::Error::other(addresses::NOWHERE));
        }
        let listener = Arc::new(listener);
        *CURRENT.lock() = Arc::downgrade(&listener);
        Ok(listener)
    }

    /// Its addresses and those of the metrics port, for the log.
    pub(crate) fn addresses(&self, metrics: &[Socket], config: &Config) -> String {
        let own = self.sockets.lock();
        let sockets = own.iter().map(|(socket, _)| socket).chain(metrics);
        addresses::describe_sockets(sockets, config)
    }

    /// Its ports, for the log.
    pub(crate) fn describe(&self, config: &Config) -> String {
        let mut places: Vec<_> = (self.sockets.lock().iter())
            .map(|(_, kind)| match kind {
                SocketKind::Plain => format!("port {}", config.port),
                SocketKind::Tls => format!("TLS port {}", config.transport.tls_port),
                SocketKind::Unix(path) => format!("Unix socket {path}"),
            })
            .collect();
        places.dedup();
        places.join(" and ")
    }

    fn watch(&self, descriptor: BorrowedFd) -> io::Result<()> {
        let event = EpollEvent::new(EpollFlags::EPOLLIN, descriptor.as_raw_fd() as u64);
        Ok(self.epoll.add(descriptor, event)?)
    }

    fn add(&self, socket: Socket, kind: SocketKind) -> io::Result<()> {
        self.watch(socket.as_fd())?;
        self.sockets.lock().push((socket, kind));
        Ok(())
    }

    /// Listens on every address of `bind`, at the port of this kind.
    fn open(&self, kind: SocketKind, config: &Config) -> io::Result<()> {
        let sockets = listen_on_each(port_of(kind, config), config)?;
        (sockets.into_iter()).try_for_each(|socket| self.add(socket, kind))
    }

    fn open_unix(&mut self, path: &Path, config: &Config) -> io::Result<()> {
        let address = SockAddr::unix(path)?;
        let new_socket = || Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None);
        // A file that a dead server left is replaced, but no other.
        if path
            .symlink_metadata()
            .is_ok_and(|file| file.file_type().is_socket())
            && (new_socket()?.connect(&address))
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let socket = new_socket()?;
        socket.bind(&address)?;
        self.file = Some(std::path::absolute(path)?);
        // Nobody can connect before `listen`, so the permissions hold from the start.
        if let mode @ 1.. = config.transport.unixsocketperm.0 {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        if let Some(group) = addresses::socket_group(config)? {
            chown(path, None, Some(group.as_raw()))?;
        }
        socket.listen(config.tcp_backlog)?;
        self.add(socket, SocketKind::Unix(path.display().to_string().leak()))
    }

    /// Accepts connections until one of `stops` is readable, and tells which.
    pub(crate) fn run(
        &self,
        cores: &'static Cores,
        inlets: &[Arc<Inlet>],
        stops: &[BorrowedFd],
    ) -> io::Result<usize> {
        stops.iter().try_for_each(|stop| self.watch(*stop))?;
        let mut event = [EpollEvent::empty()];
        loop {
            match self.epoll.wait(&mut event, EpollTimeout::NONE) {
                Err(nix::Error::EINTR) => continue,
                result => result?,
            };
            let descriptor = event[0].data() as i32;
            if let Some(index) = stops.iter().position(|stop| stop.as_raw_fd() == descriptor) {
                stops.iter().try_for_each(|stop| self.epoll.delete(stop))?;
                return Ok(index);
            }
            self.accept(descriptor, cores, inlets);
        }
    }

    fn accept(&self, descriptor: i32, cores: &'static Cores, inlets: &[Arc<Inlet>]) {
        let accepted = (self.sockets.lock().iter())
            .find(|(socket, _)| socket.as_raw_fd() == descriptor)
            .map(|(socket, kind)| (socket.accept(), *kind));
        match accepted {
            Some((Ok((socket, remote)), kind)) => {
                if let Err(error) = admit(socket, &remote, kind, cores, inlets) {
                    tracing::debug!("Lost a new connection: {error}");
                }
            }
            Some((Err(error), _))
                if !matches!(
                    error.kind(),
                    ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
                ) =>
            {
                tracing::warn!("Cannot accept a connection: {error}");
                // The cause, such as a lack of descriptors, will still be there at once.
                std::thread::sleep(Duration::from_millis(100));
            }
            _ => {}
        }
    }

    /// The old sockets close first, since an address may overlap with one of theirs.
    fn reopen(&self, kinds: &[SocketKind], config: &Config) -> io::Result<()> {
        (self.sockets.lock()).retain(|(_, kind)| !kinds.contains(kind));
        kinds.iter().try_for_each(|kind| self.open(*kind, config))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.file.as_ref().map(fs::remove_file) {
            tracing::warn!("Cannot remove the Unix socket's file: {error}");
        }
    }
}

fn port_of(kind: SocketKind, config: &Config) -> u16 {
    match kind {
        SocketKind::Tls => config.transport.tls_port,
        _ => config.port,
    }
}

/// Listens as `new` says, or else as before.
pub(super) fn rebind(old: &Config, new: &Config) -> io::Result<()> {
    let listener = CURRENT.lock().upgrade().ok_or(ErrorKind::NotConnected)?;
    let mut kinds = vec![SocketKind::Plain, SocketKind::Tls];
    kinds.retain(|kind| old.bind != new.bind || port_of(*kind, old) != port_of(*kind, new));
    listener.reopen(&kinds, new).inspect_err(|_| {
        if let Err(error) = listener.reopen(&kinds, old) {
            tracing::warn!("Cannot go back to the former addresses: {error}");
        }
    })
}

/// Non-blocking listeners on every address of `bind`, or none if the port is 0.
pub(crate) fn listen_on_each(port: u16, config: &Config) -> io::Result<Vec<Socket>> {
    addresses::open_each(port, config, |address| listen(address, config))
}

fn listen(address: SocketAddr, config: &Config) -> io::Result<Socket> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit the mark. Redis, too, goes on without it.
    if let mark @ 1.. = config.transport.socket_mark_id
        && let Err(error) = socket.set_mark(mark)
    {
        tracing::warn!("socket-mark-id: cannot mark the socket of {address}: {error}");
    }
    socket.bind(&address.into())?;
    socket.listen(config.tcp_backlog)?;
    Ok(socket)
}

fn admit(
    socket: Socket,
    remote: &SockAddr,
    kind: SocketKind,
    cores: &'static Cores,
    inlets: &[Arc<Inlet>],
) -> io::Result<()> {
    let (config, now) = (cores.config.get(), clock_millis());
    let address = |address: &SockAddr| match kind {
        SocketKind::Unix(path) => Ok(Address::Unix(path)),
        _ => address
            .as_socket()
            .map(Address::Tcp)
            .ok_or(ErrorKind::InvalidData),
    };
    let endpoints = Endpoints {
        remote: address(remote)?,
        local: address(&socket.local_addr()?)?,
        descriptor: socket.as_raw_fd(),
    };
    let is_exposed =
        config.protected_mode && cores.access.lacks_password() && !endpoints.remote.is_local();
    let is_full = cores.clients.len() >= config.maxclients;
    let refusal = (is_exposed.then_some(PROTECTED)).or(is_full.then_some(FULL));
    if let Some(refusal) = refusal {
        cores
            .diagnosis
            .counters
            .add(0, Counter::RejectedConnections, 1);
        if kind != SocketKind::Tls {
            // A new socket has room for this, so the write does not wait.
            return socket.send(refusal.as_bytes()).map(drop);
        } else if is_full {
            // To tell a TLS client why takes a handshake, and there is no room for one.
            return Ok(());
        }
    }
    if !endpoints.remote.is_unix() {
        tune(&socket, &config)?;
    }
    let tunnel = (kind == SocketKind::Tls)
        .then(|| Tunnel::new(&config, endpoints.remote, refusal, now))
        .transpose()?;
    let client = cores.clients.admit(endpoints, now);
    cores
        .diagnosis
        .counters
        .add(0, Counter::ConnectionsReceived, refusal.is_none().into());
    inlets[cores.clients.core_of(client.id)].let_in(Accepted {
        client,
        line: Line { socket, tunnel },
    });
    Ok(())
}

/// Sets the options of a TCP connection.
pub(super) fn tune(socket: &Socket, config: &Config) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    if config.tcp_keepalive > 0 {
        // Linux takes no longer time.
        let idle = Duration::from_secs(config.tcp_keepalive.min(32_767));
        let interval = (idle / 3).max(Duration::from_secs(1));
        let keepalive = TcpKeepalive::new()
            .with_time(idle)
            .with_interval(interval)
            .with_retries(3);
        socket.set_tcp_keepalive(&keepalive)?;
    }
    Ok(())
}
