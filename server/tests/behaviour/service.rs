//! The configuration file, the log, and life under an init system.

use std::fs::{self, Permissions};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::server::{Program, Server, free_port};
use crate::support::{PATIENCE, eventually};

const TESSERA: Program = Program::Tessera { shards: 2 };

/// A folder that outlasts the servers that use it.
struct Folder(PathBuf);

impl Folder {
    fn new(name: &str) -> Self {
        let name = format!("{}-{name}", std::process::id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Starts a server on a file, with no flags but its port.
fn start_on(file: &Path) -> Server {
    let port = free_port();
    let server = Server::spawn_with(TESSERA, port, &[], |command| {
        *command = Command::new(command.get_program());
        command.arg(file).args(["--port", &port.to_string()]);
        command.current_dir(file.parent().unwrap());
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
    });
    let log = file.with_file_name("log");
    assert!(eventually(|| read(&log).contains("Ready to accept")));
    fs::remove_file(log).unwrap();
    server
}

#[test]
fn a_rewritten_file_starts_the_same_server() {
    let folder = Folder::new("rewrite");
    let (file, link) = (folder.0.join("real.conf"), folder.0.join("redis.conf"));
    let head = "# Mine\nbind 127.0.0.1\nlogfile log\nsave \"\"\n";
    fs::write(&file, format!("{head}hz 20\n")).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();

    let first = start_on(&link);
    let mut client = first.connect();
    client.pipeline(["CONFIG SET hz 30", "CONFIG REWRITE", "CONFIG SET hz 40"].map(String::from));
    assert!(read(&file).starts_with(&format!("{head}hz 30\n")));
    client.pipeline(["MULTI", "CONFIG SET timeout 77", "CONFIG REWRITE"].map(String::from));
    client.check("EXEC", "[OK, OK]");
    assert!(link.is_symlink() && !read(&file).contains("shards"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    drop(first);

    let second = start_on(&link);
    let mut client = second.connect();
    client.check("CONFIG GET hz timeout", r#"["hz", "40", "timeout", "77"]"#);
    fs::remove_dir_all(&folder.0).unwrap();
    client.check(
        "CONFIG REWRITE",
        "(error) ERR Rewriting config file: No such file or directory...",
    );
}

#[test]
fn rewriting_needs_a_file() {
    Server::tessera(1, &[]).connect().check(
        "CONFIG REWRITE",
        "(error) ERR The server is running without a config file",
    );
}

#[test]
fn the_log_can_be_rotated_and_sighup_is_ignored() {
    let flags = ["--logfile", "log", "--io-threads", "4", "--lookahead", "2"];
    let mut server = Server::tessera(2, &flags);
    let (log, rotated) = (server.dir().join("log"), server.dir().join("log.1"));
    assert!(eventually(|| read(&log).contains("Ready to accept")));
    fs::rename(&log, &rotated).unwrap();
    server.signal(libc::SIGHUP);
    server.connect().check("PING", "PONG");
    server.signal(libc::SIGTERM);
    assert_eq!(server.wait_for_exit().code(), Some(0));
    assert!(read(log).contains("Stopping"));
    assert_eq!(read(&rotated).matches("have no effect").count(), 1);
    assert!(read(rotated).contains(": io-threads, lookahead\n"));
    assert_eq!(server.log(), "");
}

#[test]
fn the_log_has_the_layouts_of_redis_and_valkey() {
    let server = Server::start_with(TESSERA, &["--enable-debug-command", "yes"], |command| {
        command.env("TZ", "<+0530>-5:30");
    });
    let mut client = server.connect();
    let pid = client.info("process_id").to_string();
    // Letters of the month become `m`, and digits become 0.
    let mut shape = |settings: &str| {
        client.check(&format!("CONFIG SET {settings}"), "OK");
        client.check(r#"DEBUG LOG 'a "mark"'"#, "OK");
        let log = server.log();
        let line = log.lines().rfind(|line| line.contains("mark")).unwrap();
        let mut line = line.replacen(&pid, "PID", 1);
        for month in "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(' ') {
            line = line.replace(month, "mmm");
        }
        (line.replace("+05:30", "+ZONE")).replace(|symbol: char| symbol.is_ascii_digit(), "0")
    };
    assert_eq!(
        shape("log-format legacy"),
        r#"PID:M 00 mmm 0000 00:00:00.000 # DEBUG LOG: a "mark""#
    );
    assert_eq!(
        shape("log-format logfmt log-timestamp-format iso8601"),
        r#"pid=PID role=primary timestamp="0000-00-00T00:00:00.000+ZONE" level=warning message="DEBUG LOG: a \"mark\"""#
    );
    let primary = Server::tessera(1, &[]);
    (server.connect()).check(&format!("REPLICAOF 127.0.0.1 {}", primary.port()), "OK");
    assert_eq!(
        shape("log-format json log-timestamp-format milliseconds"),
        r#"{"pid":PID,"role":"replica","timestamp":"0000000000000","level":"warning","message":"DEBUG LOG: a \"mark\""}"#
    );
}

#[test]
fn the_oom_score_follows_the_setting_and_the_role() {
    let score_of = |process: &str| -> i32 {
        read(format!("/proc/{process}/oom_score_adj"))
            .trim()
            .parse()
            .unwrap()
    };
    // Any process may raise its score, and return to the first.
    let raised = |by: i32| (score_of("self") + by).min(1000);
    let flags = ["--oom-score-adj", "yes", "--oom-score-adj-values", "1 2 3"];
    let (primary, server) = (Server::tessera(1, &[]), Server::tessera(1, &flags));
    let mut client = server.connect();
    let pid = client.info("process_id").to_string();
    assert_eq!(score_of(&pid), raised(1));
    client.check(&format!("REPLICAOF 127.0.0.1 {}", primary.port()), "OK");
    assert!(eventually(|| score_of(&pid) == raised(2)));
    client.check(
        r#"CONFIG SET oom-score-adj absolute oom-score-adj-values "0 2000 0""#,
        "OK",
    );
    assert_eq!(score_of(&pid), 1000);
    let failing = format!("CONFIG SET oom-score-adj no port {}", primary.port());
    client.check(&failing, "(error) ERR CONFIG SET failed...");
    assert_eq!(score_of(&pid), 1000);
    client.check("CONFIG SET oom-score-adj no", "OK");
    assert_eq!(score_of(&pid), raised(0));
}

#[test]
fn a_log_that_cannot_be_opened_stops_the_start() {
    let mut server = Server::spawn(TESSERA, free_port(), &["--logfile", "missing/log"]);
    assert_eq!(server.wait_for_exit().code(), Some(1));
    assert!(server.log().contains("logfile: can't open"));
}

/// Ends a daemon that a failed test leaves behind.
struct Daemon(PathBuf);

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(pid) = read(&self.0).trim().parse() {
            // SAFETY: kill takes no pointers.
            unsafe { libc::kill(pid, libc::SIGKILL) };
        }
    }
}

#[test]
fn a_daemon_reports_its_start_through_the_parent() {
    let folder = Folder::new("daemon");
    let daemon = Daemon(folder.0.join("pid"));
    let pidfile = daemon.0.to_str().unwrap();
    let flags = [
        "--daemonize",
        "yes",
        "--pidfile",
        pidfile,
        "--logfile",
        "log",
    ];
    let mut first = Server::spawn(TESSERA, free_port(), &flags);
    assert_eq!(first.wait_for_exit().code(), Some(0));
    let pid = format!("{}\n", first.connect().info("process_id"));
    assert_eq!(read(pidfile), pid);

    let mut second = Server::spawn(TESSERA, first.port(), &flags);
    assert_eq!(second.wait_for_exit().code(), Some(1));
    assert!(second.log().contains("already in use"));
    assert!(read(second.dir().join("log")).contains("already in use"));
    assert_eq!(read(pidfile), pid);

    first.connect().check("SHUTDOWN", "(closed)");
    assert!(eventually(|| !daemon.0.exists()));
}

#[test]
fn systemd_hears_of_readiness_and_stopping() {
    let path = std::env::temp_dir().join(format!("tessera-notify-{}", std::process::id()));
    let name = path.to_str().unwrap();
    for (mode, variable, address) in [
        ("systemd", name.into(), SocketAddr::from_pathname(name)),
        (
            "auto",
            format!("@{name}"),
            SocketAddr::from_abstract_name(name),
        ),
    ] {
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let expect = |state: &str| {
            let mut message = [0; 256];
            let len = socket.recv(&mut message).unwrap();
            assert!(String::from_utf8_lossy(&message[..len]).contains(state));
        };
        let flags = ["--supervised", mode, "--daemonize", "yes"];
        let mut server = Server::spawn_with(TESSERA, free_port(), &flags, |command| {
            command.env("NOTIFY_SOCKET", &variable);
        });
        expect("READY=1");
        let supervised = r#""...process_supervised:systemd...""#;
        server.connect().check("INFO server", supervised);
        server.signal(libc::SIGTERM);
        expect("STOPPING=1");
        assert_eq!(server.wait_for_exit().code(), Some(0));
    }
    fs::remove_file(path).unwrap();
}

#[test]
fn sentinels_transaction_rewrites_the_role() {
    let folder = Folder::new("role");
    let file = folder.0.join("redis.conf");
    fs::write(&file, "bind 127.0.0.1\nlogfile log\nsave \"\"\n").unwrap();
    let server = start_on(&file);
    let mut client = server.connect();
    for (primary, has_line) in [("127.0.0.1 0", true), ("NO ONE", false)] {
        let order = format!("SLAVEOF {primary}");
        client.pipeline(["MULTI", &order, "CONFIG REWRITE", "CLIENT KILL TYPE normal"]);
        client.check("EXEC", "[OK, OK, 0]");
        assert_eq!(read(&file).contains("replicaof 127.0.0.1 0\n"), has_line);
        assert_eq!(read(&file).contains("replicaof"), has_line);
    }
}
