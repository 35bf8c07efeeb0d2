//! A server process that lives as long as a test.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::client::Client;
use super::eventually;

/// Another process can take a port between its choice and the server's `bind`.
const START_ATTEMPTS: usize = 5;

/// Which server to run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Program {
    Tessera { shards: usize },
    Redis,
    Valkey,
}

impl Program {
    fn command(self) -> Command {
        match self {
            Self::Tessera { .. } => Command::new(env!("CARGO_BIN_EXE_tessera-server")),
            Self::Redis | Self::Valkey => {
                let tools = std::env::var_os("TESSERA_TOOLS")
                    .expect("this test needs real Redis: run scripts/interop, or set TESSERA_TOOLS to what scripts/install-peers prints");
                let name = format!("{self:?}").to_lowercase();
                Command::new(Path::new(&tools).join(format!("{name}/bin/{name}-server")))
            }
        }
    }
}

/// A running server. It is killed when dropped, or when the thread that started it ends.
pub(crate) struct Server {
    child: Child,
    port: u16,
    dir: PathBuf,
}

impl Server {
    /// Starts Tessera, and waits until it listens.
    pub(crate) fn tessera(shards: usize, flags: &[&str]) -> Self {
        Self::start(Program::Tessera { shards }, flags)
    }

    /// Starts `program` on a free loopback port, and waits until it listens.
    pub(crate) fn start(program: Program, flags: &[&str]) -> Self {
        Self::start_with(program, flags, |_| {})
    }

    /// As `start`, with a last say over the command.
    pub(crate) fn start_with(
        program: Program,
        flags: &[&str],
        adjust: impl Fn(&mut Command),
    ) -> Self {
        let mut log = String::new();
        for _ in 0..START_ATTEMPTS {
            let mut server = Self::spawn_with(program, free_port(), flags, &adjust);
            let settled = eventually(|| server.listens() || server.exit_status().is_some());
            assert!(settled, "{program:?} neither listens nor exits");
            if server.exit_status().is_none() {
                return server;
            }
            log = server.log();
        }
        panic!("{program:?} does not start:\n{log}");
    }

    /// Runs `program` on `port`, and does not wait for it.
    pub(crate) fn spawn(program: Program, port: u16, flags: &[&str]) -> Self {
        Self::spawn_with(program, port, flags, |_| {})
    }

    /// As `spawn`, with a last say over the command.
    pub(crate) fn spawn_with(
        program: Program,
        port: u16,
        flags: &[&str],
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        let dir = scratch_dir();
        let log = File::create(dir.join("server.log")).unwrap();
        let mut command = program.command();
        command.args(["--port", &port.to_string(), "--bind", "127.0.0.1"]);
        command.args(["--save", "", "--dir"]).arg(&dir);
        if let Program::Tessera { shards } = program {
            // A test's light load would otherwise leave all its connections on one core.
            let shards = shards.to_string();
            command.args(["--shards", &shards, "--active-cores", &shards]);
            // No test depends on the memory limit that it runs under.
            command.env("TESSERA_PROC_SELF", &dir);
            if let Some(driver) = std::env::var_os("TESSERA_IO_DRIVER") {
                command.arg("--io-driver").arg(driver);
            }
        }
        command.args(flags).stdin(Stdio::null());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        adjust(&mut command);
        let child = (command.spawn())
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, port, dir }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// The server's `--dir`.
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn connect(&self) -> Client {
        Client::connect(self.port).expect("the server accepts connections")
    }

    /// All that the server has printed.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("server.log")).unwrap_or_default())
            .into_owned()
    }

    /// A size from the kernel's account of the process, such as `VmRSS`, in bytes.
    pub(crate) fn process_size(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            * 1024
    }

    /// How many files without a name it has open for full syncs.
    pub(crate) fn nameless_files(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap();
        (descriptors
            .flatten()
            .flat_map(|entry| fs::read_link(entry.path())))
        .filter(|path| path.to_string_lossy().contains("/temp-sync-"))
        .count()
    }

    pub(crate) fn signal(&mut self, signal: i32) {
        assert_eq!(self.exit_status(), None, "the server has already exited");
        // SAFETY: kill takes no pointers, and the child is not reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// From now on, a write beyond this offset of any file fails, as on a full disk.
    pub(crate) fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = libc::rlimit {
            rlim_cur: bytes.unwrap_or(libc::RLIM_INFINITY),
            rlim_max: libc::RLIM_INFINITY,
        };
        let (id, old) = (self.child.id() as i32, std::ptr::null_mut());
        // SAFETY: `limit` outlives the call, and the old limit is not asked for.
        let outcome = unsafe { libc::prlimit(id, libc::RLIMIT_FSIZE, &limit, old) };
        assert_eq!(outcome, 0);
    }

    pub(crate) fn wait_for_exit(&mut self) -> ExitStatus {
        let exited = eventually(|| self.exit_status().is_some());
        assert!(exited, "the server does not exit");
        self.child.wait().unwrap()
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Asks the kernel, since a trial connection could reach whoever won a race for the port.
    fn listens(&self) -> bool {
        let (Some(inode), Ok(descriptors)) = (
            listener_inode(self.port),
            fs::read_dir(format!("/proc/{}/fd", self.child.id())),
        ) else {
            return false;
        };
        let socket = PathBuf::from(format!("socket:[{inode}]"));
        (descriptors.flatten())
            .any(|entry| fs::read_link(entry.path()).is_ok_and(|to| to == socket))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let status = self.exit_status();
            let state = status.map_or("running".into(), |status| status.to_string());
            eprintln!("--- server on port {} ({state})\n{}", self.port, self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = fs::remove_dir_all(&self.dir);
    }
}

pub(crate) fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

pub(crate) fn scratch_dir() -> PathBuf {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let dir =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{count}", std::process::id()));
    fs::create_dir_all(&dir).unwrap();
    dir
}

fn listener_inode(port: u16) -> Option<String> {
    const LISTENING: &str = "0A";
    let suffix = format!(":{port:04X}");
    let table = BufReader::new(File::open("/proc/net/tcp").unwrap());
    (table.lines().skip(1).map_while(Result::ok))
        .map(|line| {
            line.split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>()
        })
        // Listeners come first, and the rest of the table can be long.
        .take_while(|columns| columns[3] == LISTENING)
        .find(|columns| columns[1].ends_with(&suffix))
        .map(|columns| columns[9].clone())
}
