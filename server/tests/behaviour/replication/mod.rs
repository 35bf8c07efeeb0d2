//! Replication between Tessera servers, and with peers that a test plays.

mod applying;
mod expiring;
mod replacing;
mod roles;
mod search;
mod serving;
mod syncing;
mod waiting;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use tessera_protocol::split_words;

use crate::support::client::{Client, request};
use crate::support::server::Server;
use crate::support::{PATIENCE, keyspace};

const READONLY: &str = "(error) READONLY You can't write against a read only replica.";

/// A server, and a connection to it.
struct Node {
    server: Server,
    client: Client,
}

impl std::ops::Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl std::ops::DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Node {
    fn new(shards: usize, flags: &[&str]) -> Self {
        let server = Server::tessera(shards, flags);
        let mut client = server.connect();
        client.await_info("loading:0");
        Self { server, client }
    }

    fn replica_of(primary: &Self, shards: usize, flags: &[&str]) -> Self {
        let mut node = Self::new(shards, flags);
        node.follow(primary);
        node
    }

    #[track_caller]
    fn aim_at(&mut self, port: u16) {
        self.check(&format!("REPLICAOF 127.0.0.1 {port}"), "OK");
    }

    #[track_caller]
    fn follow(&mut self, primary: &Self) {
        self.aim_at(primary.server.port());
        self.await_info("master_link_status:up");
    }

    /// Full syncs, and partial ones.
    fn syncs(&mut self) -> [u64; 2] {
        ["sync_full", "sync_partial_ok"].map(|field| self.info(field))
    }

    fn data(&self) -> keyspace::Keyspace {
        keyspace::read(&mut self.server.connect())
    }

    /// From now on the server can create no file, as in a read-only `dir`. Root ignores modes.
    fn remove_dir(&self) {
        std::fs::remove_dir_all(self.server.dir()).unwrap();
    }

    /// Sets `count` keys to a kilobyte each that does not compress.
    fn fill(&mut self, prefix: &str, count: usize) {
        let value: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(1024)
            .collect();
        self.pipeline((0..count).map(|number| format!("SET {prefix}{number} {value}")));
    }
}

/// Commands written as in redis-cli and separated by semicolons, as a stream has them.
fn stream_of(commands: &str) -> Vec<u8> {
    let encode = |line: &str| request(&split_words(line.as_bytes()).unwrap());
    commands.split(';').flat_map(encode).collect()
}

/// The test's end of a replication link.
struct Peer(BufReader<TcpStream>);

impl Peer {
    fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    /// Connects, and sends these commands.
    fn asking(node: &Node, commands: &str) -> Self {
        let mut peer = Self::new(TcpStream::connect(("127.0.0.1", node.server.port())).unwrap());
        peer.send(commands);
        peer
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    fn send(&mut self, commands: &str) {
        self.write(stream_of(commands));
    }

    /// The next line that is not empty.
    fn line(&mut self) -> String {
        let mut lines = self.0.by_ref().lines().map(Result::unwrap);
        lines
            .find(|line| !line.is_empty())
            .expect("the link stays open")
    }

    /// Reads what has its length before it.
    fn sized(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.line()[1..].parse().unwrap()];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The next command, with its name in upper case.
    fn command(&mut self) -> String {
        let count = self.line()[1..].parse().unwrap();
        let mut word = |_| {
            let bytes = self.sized();
            self.0.read_exact(&mut [0; 2]).unwrap();
            String::from_utf8(bytes).unwrap()
        };
        let mut words: Vec<_> = (0..count).map(&mut word).collect();
        words[0].make_ascii_uppercase();
        words.join(" ")
    }
}
