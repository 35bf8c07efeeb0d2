//! `maxmemory` under a cgroup's limit. The cgroups are mock files.

use tessera_protocol::Frame;

use crate::support::folder::Folder;
use crate::support::server::{Program, Server};

const MIB: u64 = 1 << 20;
const VERSION_1: &str = "cgroup cgroup rw,memory";
const VERSION_2: &str = "cgroup2 cgroup2 rw,nsdelegate";

/// A process's `cgroup` and `mountinfo`, and the hierarchy that they lead to.
struct Host(Folder);

impl Host {
    /// The cgroup `root` is mounted, and `files` are below it.
    fn new(groups: &str, (root, source): (&str, &str), files: &[(&str, &str)]) -> Self {
        let folder = Folder::new();
        let point = (folder.path().join("the groups").display().to_string()).replace(' ', "\\040");
        folder.write("cgroup", groups);
        folder.write(
            "mountinfo",
            format!(
                "1 0 8:1 / / rw - ext4 /dev/sda1 rw\nnonsense\n\
                 2 1 0:30 {root} {point} rw shared:9 - {source}\n"
            ),
        );
        let host = Self(folder);
        files.iter().for_each(|(name, text)| host.set(name, text));
        host
    }

    fn limited_to(mib: u64) -> Self {
        let limit = (mib * MIB).to_string();
        Self::new("0::/\n", ("/", VERSION_2), &[("memory.max", &limit)])
    }

    fn set(&self, name: &str, text: &str) {
        (self.0).write(format!("the groups/{name}"), format!("{text}\n"));
    }

    fn start(&self, shards: usize, flags: &[&str]) -> Server {
        Server::start_with(Program::Tessera { shards }, flags, |command| {
            command.env("TESSERA_PROC_SELF", self.0.path());
        })
    }

    /// The limit that the server finds, if there is one.
    fn limit(&self) -> Option<u64> {
        let server = self.start(1, &["--maxmemory", "100%"]);
        let mut client = server.connect();
        Some(client.info("maxmemory")).filter(|all| *all != client.info("total_system_memory"))
    }
}

#[test]
fn the_tightest_limit_of_version_2_counts() {
    let files = [
        ("memory.max", "max"),
        ("pods/memory.max", "300000000"),
        ("pods/a:b/memory.max", "500000000"),
        ("pods/a:b/memory.high", "max"),
        ("pods/other/memory.max", "100000000"),
        ("../memory.max", "100000000"),
    ];
    let host = Host::new("1:cpu:/\n0::/pods/a:b\n", ("/", VERSION_2), &files);
    assert_eq!(host.limit(), Some(300_000_000));
    host.set("pods/a:b/memory.high", "200000000");
    assert_eq!(host.limit(), Some(200_000_000));
}

#[test]
fn the_tightest_limit_of_version_1_counts() {
    let none = "9223372036854771712";
    let files = [
        ("memory.limit_in_bytes", "400000000"),
        ("job/memory.limit_in_bytes", none),
    ];
    let groups = "5:cpu:/elsewhere\n4:memory:/docker/abc/job\n0::/\n";
    let host = Host::new(groups, ("/docker/abc", VERSION_1), &files);
    assert_eq!(host.limit(), Some(400_000_000));
    host.set("memory.limit_in_bytes", none);
    assert_eq!(host.limit(), None);
    let stat = "cache 0\nhierarchical_memory_limit 250000000\nhierarchical_memsw_limit 1";
    host.set("job/memory.stat", stat);
    assert_eq!(host.limit(), Some(250_000_000));
}

#[test]
fn without_a_limit_of_its_own_the_server_has_none() {
    for (groups, root, limit) in [
        ("0::/\n", "/", "max"),
        ("0::/\n", "/", "plenty"),
        ("0::/\n", "/", "9000000000000000"),
        ("0::/mine\n", "/theirs", "100000000"),
        ("0::/../mine\n", "/", "100000000"),
        ("", "/", "100000000"),
    ] {
        let host = Host::new(groups, (root, VERSION_2), &[("memory.max", limit)]);
        assert_eq!(host.limit(), None, "{groups} {limit}");
        let server = host.start(1, &[]);
        assert_eq!(server.connect().info("maxmemory"), 0);
    }
}

#[test]
fn the_default_fits_inside_the_limit_and_is_logged() {
    for (limit, shards, budget) in [(1024, 4, 655), (1024, 64, 495), (64, 2, 20), (24, 1, 3)] {
        let server = Host::limited_to(limit).start(shards, &[]);
        let bytes = server.connect().info("maxmemory");
        assert_eq!(bytes / MIB, budget);
        let (log, line) = (server.log(), format!("Set maxmemory to {bytes} bytes"));
        assert!(log.contains(&line), "{log}");
        assert_eq!(log.contains("Raise the memory limit"), limit == 24, "{log}");
    }
    let host = Host::limited_to(48);
    let server = host.start(0, &["--maxmemory", "0"]);
    assert_eq!(server.connect().info("maxmemory"), 0);
    (server.connect()).check("CONFIG GET shards", r#"["shards", "1"]"#);
}

#[test]
fn a_full_server_stays_inside_the_limit() {
    let server = Host::limited_to(96).start(2, &[]);
    let mut client = server.connect();
    let is_refused = (0..2000).any(|round| {
        let value = "x".repeat(100 + round * 37 % 2000);
        let writes = (0..100).map(|number| format!("SET {round}:{number} {value}"));
        matches!(client.pipeline(writes)[99], Frame::Error(_))
    });
    assert!(is_refused);
    client.check("SAVE", "OK");
    let peak = server.process_size("VmHWM");
    assert!((42 * MIB..96 * MIB).contains(&peak), "{peak}");
}

#[test]
fn a_percentage_is_read_as_bytes_and_follows_the_limit_when_set_again() {
    let host = Host::limited_to(1000);
    let server = host.start(2, &["--maxmemory", "75%"]);
    let mut client = server.connect();
    client.check("CONFIG GET maxmemory", r#"["maxmemory", "786432000"]"#);
    host.set("memory.max", "200000000");
    for (change, bytes) in [
        ("hz 20", 786_432_000),
        ("MAXMEMORY 75%", 150_000_000),
        ("maxmemory 1gb", 1 << 30),
        ("maxmemory auto", 110_264_660),
        ("maxmemory 0%", 0),
    ] {
        client.check(&format!("CONFIG SET {change}"), "OK");
        client.check(
            "CONFIG GET maxmemory",
            &format!(r#"["maxmemory", "{bytes}"]"#),
        );
    }
    client.check("CONFIG SET maxmemory 50% hz x", "(error) ERR CONFIG SET...");
    assert_eq!(client.info("maxmemory"), 0);
}
