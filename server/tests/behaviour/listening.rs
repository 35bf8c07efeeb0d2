//! Unix sockets, IPv6, and changes of address. TLS is tested with stock clients.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nix::unistd::{Gid, Group, Uid};

use crate::support::client::Client;
use crate::support::server::{Program, Server, free_port};
use crate::support::{PATIENCE, eventually};

/// All that the server answers to these inline commands, and then to QUIT.
fn converse(mut stream: impl Read + Write, commands: &str) -> String {
    write!(stream, "{commands}\r\nQUIT\r\n").unwrap();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    replies
}

fn connect_unix(path: &Path) -> UnixStream {
    let mut stream = None;
    assert!(eventually(|| {
        stream = UnixStream::connect(path).ok();
        stream.is_some()
    }));
    stream
        .inspect(|stream| stream.set_read_timeout(Some(PATIENCE)).unwrap())
        .unwrap()
}

/// A socket's path must be short, which one in the build directory may not be.
fn socket_path(name: &str) -> String {
    let name = format!("tessera-{}-{name}", std::process::id());
    std::env::temp_dir().join(name).display().to_string()
}

fn spawn_on_unix_alone(path: &str) -> Server {
    let flags = ["--unixsocket", path, "--unixsocketperm", "640"];
    Server::spawn(Program::Tessera { shards: 2 }, 0, &flags)
}

#[test]
fn a_unix_socket_replaces_a_stale_one_and_is_removed_at_the_end() {
    let name = socket_path("alone");
    let path = Path::new(&name);
    drop(UnixListener::bind(path).unwrap());
    let mut server = spawn_on_unix_alone(&name);
    let replies = converse(
        connect_unix(path),
        "CLIENT INFO\r\nCONFIG GET unixsocketperm",
    );
    for part in [
        &format!(" addr={name}:0 laddr={name}:0 "),
        " flags=U ",
        "\n640\r\n",
    ] {
        assert!(replies.contains(part), "{replies}");
    }
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);

    // A socket's buffer is far smaller than this reply.
    let replies = converse(connect_unix(path), "SETRANGE big 2999999 x\r\nGET big");
    assert!(replies.len() > 3_000_000 && replies.ends_with("\0x\r\n+OK\r\n"));

    server.signal(libc::SIGTERM);
    assert_eq!(server.wait_for_exit().code(), Some(0));
    assert!(!path.exists());
}

#[test]
fn a_unix_socket_gets_its_group() {
    // Only root may give a file to a group that it is not in.
    let id = match Uid::effective().is_root() {
        true => Gid::from_raw(1),
        false => Gid::effective(),
    };
    let (path, group) = (socket_path("group"), Group::from_gid(id).unwrap().unwrap());
    let spawn = |group| {
        let flags = ["--unixsocket", &path, "--unixsocketgroup", group];
        Server::spawn(Program::Tessera { shards: 1 }, 0, &flags)
    };
    let mut server = spawn("no-such-group");
    assert_eq!(server.wait_for_exit().code(), Some(1));
    assert!(server.log().contains("there is no such group"));
    let _server = spawn(&group.name);
    connect_unix(Path::new(&path));
    assert_eq!(fs::metadata(&path).unwrap().gid(), id.as_raw());
    fs::remove_file(&path).unwrap();
}

#[test]
fn a_unix_socket_replaces_neither_a_live_one_nor_a_file() {
    let (live, file) = (socket_path("live"), socket_path("file"));
    let _listener = UnixListener::bind(&live).unwrap();
    fs::write(&file, "precious").unwrap();
    for path in [&live, &file] {
        let mut server = spawn_on_unix_alone(path);
        assert_eq!(server.wait_for_exit().code(), Some(1));
        assert!(server.log().contains("already in use"));
        fs::remove_file(path).expect("it is still there");
    }
}

#[test]
fn ipv6_is_served_where_the_machine_has_it() {
    let server = Server::tessera(2, &["--bind", "127.0.0.1", "-::1"]);
    if TcpListener::bind("[::1]:0").is_err() {
        return assert!(
            server
                .log()
                .contains("Not listening on the optional address ::1")
        );
    }
    server.connect().check("PING", "PONG");
    let mut stream = TcpStream::connect(("::1", server.port())).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"CLIENT INFO\r\n").unwrap();
    let line = BufReader::new(&stream).lines().nth(1).unwrap().unwrap();
    let (port, own_port) = (server.port(), stream.local_addr().unwrap().port());
    assert!(
        line.contains(&format!(" addr=[::1]:{own_port} laddr=[::1]:{port} ")),
        "{line}"
    );
    (server.connect()).check(&format!("CLIENT KILL ADDR [::1]:{own_port}"), "1");
}

#[test]
fn port_and_bind_change_or_stay_as_they_were() {
    let server = Server::tessera(2, &[]);
    let mut client = server.connect();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    client.check(
        &format!("CONFIG SET port {}", taken.local_addr().unwrap().port()),
        "(error) ERR CONFIG SET failed (possibly related to argument 'port') - Unable to listen on this port. Check server logs.",
    );
    let _also_taken = TcpListener::bind(("127.0.0.3", server.port())).unwrap();
    client.check(
        "CONFIG SET bind \"127.0.0.2 127.0.0.3\"",
        "(error) ERR CONFIG SET failed (possibly related to argument 'bind') - Failed to bind to specified addresses.",
    );
    server
        .connect()
        .check("CONFIG GET bind", r#"["bind", "127.0.0.1"]"#);
    assert!(TcpStream::connect(("127.0.0.2", server.port())).is_err());

    client.check("CONFIG SET bind 127.0.0.2", "OK");
    let stream = TcpStream::connect(("127.0.0.2", server.port())).unwrap();
    assert_eq!(converse(stream, "PING"), "+PONG\r\n+OK\r\n");

    let mut port = 0;
    assert!(eventually(|| {
        port = free_port();
        let reply = client.run(&format!("CONFIG SET bind 127.0.0.1 port {port}"));
        !matches!(reply, tessera_protocol::Frame::Error(_))
    }));
    assert_eq!(
        Client::connect(port).unwrap().info("tcp_port"),
        u64::from(port)
    );
    assert!(TcpStream::connect(("127.0.0.2", server.port())).is_err());
}

#[test]
fn a_client_that_is_closed_while_it_waits_to_write_is_told() {
    let server = Server::tessera(1, &["--client-query-buffer-limit", "1mb"]);
    let endless = [b"*2\r\n$4\r\nECHO\r\n$100000000\r\n", &[0; 32 << 20][..]].concat();
    for _ in 0..20 {
        let error = server.connect().try_write(&endless).unwrap_err();
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock);
    }
}

#[test]
fn a_tiny_output_limit_spares_small_replies() {
    let server = Server::tessera(1, &["--client-output-buffer-limit", "normal 10 0 0"]);
    let mut client = server.connect();
    client.check("SETRANGE k 100000 x", "100001");
    assert_eq!(client.info("connected_clients"), 1);
    client.check("GET k", "(closed)");
}
