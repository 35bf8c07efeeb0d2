//! What a replica makes of the bytes of a primary that the tests play.

use std::net::TcpListener;

use tessera_protocol::Frame;

use super::{Node, Peer, READONLY, stream_of};
use crate::support::client::Client;
use crate::support::folder::Folder;
use crate::support::server::Program;

pub(super) const ID: &str = "0123456789012345678901234567890123456789";

pub(super) struct Primary {
    listener: TcpListener,
    /// It has the key `base`.
    snapshot: Vec<u8>,
}

impl Primary {
    /// Makes a node that has the key `own` its replica.
    pub(super) fn of(replica: &mut Node) -> Self {
        replica.pipeline(["SET base 1", "SAVE", "RENAME base own"]);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        replica.aim_at(listener.local_addr().unwrap().port());
        let snapshot = std::fs::read(replica.server.dir().join("dump.rdb")).unwrap();
        Self { listener, snapshot }
    }

    /// The next connection, and its PSYNC.
    fn accept(&self) -> (Peer, String) {
        let mut peer = Peer::new(self.listener.accept().unwrap().0);
        loop {
            match peer.command() {
                request if request.starts_with("PSYNC") => return (peer, request),
                _ => peer.write("+OK\r\n"),
            }
        }
    }

    pub(super) fn begin_sync(&self) -> Peer {
        let (mut peer, request) = self.accept();
        assert_eq!(request, "PSYNC ? -1");
        peer.write(format!("\n+FULLRESYNC {ID} 1000\r\n\n"));
        peer
    }

    pub(super) fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    /// Sends all but the end of a snapshot, whatever the replica asks for.
    pub(super) fn send_most(&self) -> Peer {
        let (mut peer, len) = (self.accept().0, self.snapshot.len());
        peer.write(format!("+FULLRESYNC {ID} 1000\r\n${len}\r\n"));
        peer.write(&self.snapshot[..len - 9]);
        peer
    }

    pub(super) fn sync(&self) -> Peer {
        let mut peer = self.begin_sync();
        peer.write(format!("${}\r\n", self.snapshot.len()));
        peer.write(&self.snapshot);
        assert_eq!(peer.command(), "REPLCONF ACK 1000");
        peer
    }
}

#[test]
fn a_sync_that_breaks_is_never_served() {
    let mut replica = Node::new(3, &[]);
    let primary = Primary::of(&mut replica);
    let (whole, mark) = (&primary.snapshot[..], format!("$EOF:{ID}\r\n"));
    for (header, bytes) in [
        (&format!("${}\r\n", whole.len()), &whole[..whole.len() - 9]),
        (&format!("${}\r\n", whole.len() + 1), whole),
        (&mark, whole),
        (&mark, &[whole, &[b'x'; 40]].concat()),
    ] {
        let mut peer = primary.begin_sync();
        replica.check("KEYS *", r#"["own"]"#);
        peer.write([header.as_bytes(), bytes].concat());
    }
    let mut peer = primary.begin_sync();
    replica.check("KEYS *", r#"["own"]"#);
    replica.check("CONFIG SET replica-serve-stale-data no", "OK");
    replica.check("GET own", "(error) MASTERDOWN ...");
    replica.check(r#"EVAL "return 1" 0"#, "(error) MASTERDOWN ...");
    peer.write([mark.as_bytes(), whole, ID.as_bytes()].concat());
    replica.wait_for("KEYS *", r#"["base"]"#);
}

#[test]
fn only_whole_transactions_count() {
    let mut replica = Node::new(3, &[]);
    let primary = Primary::of(&mut replica);
    let whole = stream_of("SELECT 2;SET a 1;PING");
    primary
        .sync()
        .write([whole.clone(), stream_of("MULTI;SELECT 4;SET b 1")].concat());
    let (mut peer, request) = primary.accept();
    assert_eq!(request, format!("PSYNC {ID} {}", 1001 + whole.len()));
    let rest = stream_of("MULTI;SET c 1;BLPOP none 0;EXEC;BLPOP none 0;REPLCONF GETACK *");
    peer.write([b"+CONTINUE\r\n", &rest[..]].concat());
    while peer.command() != format!("REPLCONF ACK {}", 1000 + whole.len() + rest.len()) {}
    replica.pipeline(["SELECT 2"]);
    replica.check("MGET a b c", r#"["1", (nil), "1"]"#);
}

#[test]
fn readers_see_transactions_whole_and_in_order() {
    let mut replica = Node::new(4, &[]);
    let mut peer = Primary::of(&mut replica).sync();
    let round = stream_of("MULTI;INCR a;INCR b;EXEC;INCR c;RENAME c d;RENAME d c").repeat(20);
    for _ in 0..200 {
        peer.write(&round);
        let Frame::Array(values) = replica.run("MGET a b c d") else {
            panic!("MGET gives an array");
        };
        let number = |at: usize| match &values[at] {
            Frame::Bulk(text) => String::from_utf8_lossy(text).parse().unwrap(),
            _ => 0,
        };
        assert_eq!(number(0), number(1));
        assert!((0..=1).contains(&(number(0) - number(2) - number(3))));
    }
    replica.wait_for("GET c", r#""4000""#);
}

#[test]
fn clients_limits_and_clocks_do_not_touch_the_stream() {
    let mut replica = Node::new(2, &["--rename-command", "incr", ""]);
    let mut peer = Primary::of(&mut replica).sync();
    replica.check(
        "CONFIG SET maxmemory 1 maxmemory-policy allkeys-random",
        "OK",
    );
    replica.check(
        "CONFIG SET proto-max-bulk-len 1mb client-query-buffer-limit 1mb",
        "OK",
    );
    peer.send(&format!(
        "SET old 1 PXAT 5;INCR old;SET large {}",
        "x".repeat(2 << 20)
    ));
    replica.wait_for("DBSIZE", "(integer) 3");
    replica.check("GET old", "(nil)");
    replica.check("DEL old", READONLY);
    replica.check("CLIENT LIST TYPE master", r#""...flags=M...cmd=set ...""#);
    peer.send("PERSIST old");
    replica.wait_for("GET old", r#""2""#);
    replica.check("STRLEN large", "(integer) 2097152");
}

#[test]
fn an_unknown_command_stops_replication_before_its_transaction() {
    let mut replica = Node::new(3, &[]);
    let primary = Primary::of(&mut replica);
    let mut peer = primary.sync();
    peer.send("SET before 1;MULTI;SET inside 1;GRAPH.QUERY social 1;EXEC;SET after 1");
    replica.wait_for(
        "INFO replication",
        r#""...link_status:down...stopped:the command \"GRAPH.QUERY social\" is not supported...""#,
    );
    replica.check("MGET before inside after", r#"["1", (nil), (nil)]"#);
    assert!(replica.server.log().contains("GRAPH.QUERY"));

    replica.aim_at(primary.port());
    let _peer = primary.sync();
    replica.check("KEYS *", r#"["base"]"#);
}

#[test]
fn a_command_that_fails_stops_replication_and_reads() {
    let mut replica = Node::new(3, &[]);
    let mut peer = Primary::of(&mut replica).sync();
    peer.send("LPUSH base x;SET base later");
    replica.wait_for(
        "INFO replication",
        r#""...stopped:the command \"lpush base\" failed with \"WRONGTYPE...""#,
    );
    replica.await_info("slave_priority:0 slave_repl_offset:1000");
    replica.check("GET base", "(error) MASTERDOWN ...");
    replica.check("REPLICAOF NO ONE", "OK");
    replica.check("GET base", r#""1""#);
}

#[test]
fn a_type_that_is_missing_stops_replication() {
    let mut replica = Node::new(2, &[]);
    let primary = Primary::of(&mut replica);
    let mut peer = primary.begin_sync();
    // A value of the module type "graphdata", with no content.
    let key = b"\x07\x03doc\x81\x82\xb6\xa9\x85\xd6\xad\x68\x03\x00\xff";
    peer.write([&b"$100\r\nREDIS0011"[..], key, &[0; 100]].concat());
    replica.wait_for("INFO replication", r#""...stopped:...doc...graphdata...""#);
    replica.check("KEYS *", r#"["own"]"#);
    replica.await_info("slave_priority:0");
}

#[test]
fn what_only_other_servers_record_is_applied_and_stored() {
    let mut replica = Node::new(3, &["--appendonly", "yes"]);
    let mut peer = Primary::of(&mut replica).sync();
    // Only then does the append-only file take the stream.
    while !peer.command().contains("FACK") {}
    peer.send(
        "XADD s MAXLEN 0 0-0 x y;XSETID s 0-0;HSETEX h NX FIELDS 1 f v;PFADD p a;PFDEBUG GETREG p;\
         GEOADD g 1 1 in 9 9 out;GEOSEARCHSTORE found g BYPOLYGON 3 0 0 5 0 2 5;\
         MSET a 1 b 2 c 3;CLUSTER SYNCSLOTS FINISH;TRIMSLOTS RANGES 2 0 0 15495 15495;\
         CLUSTER FLUSHSLOT 3300 ASYNC;SET end 1",
    );
    let check = |client: &mut Client| {
        client.wait_for("MGET a b c end", r#"[(nil), (nil), "3", "1"]"#);
        client.check("XLEN s", "0");
        client.check("TYPE s", "stream");
        client.check("HGET h f", r#""v""#);
        client.check("STRLEN p", "12304");
        client.check("ZRANGE found 0 -1", r#"["in"]"#);
    };
    check(&mut replica);
    let folder = Folder::copy_of(replica.server.dir());
    let (_server, mut client) =
        folder.start(Program::Tessera { shards: 2 }, &["--appendonly", "yes"]);
    check(&mut client);
    client.check("XADD s 0-1 f v", r#""0-1""#);
    client.check(
        "XADD new MAXLEN 0 0-0 x y",
        "(error) ERR The ID specified ...",
    );
}

#[test]
fn client_pause_holds_the_stream_back() {
    let mut replica = Node::new(2, &[]);
    let mut peer = Primary::of(&mut replica).sync();
    replica.check("CLIENT PAUSE 600000 WRITE", "OK");
    peer.send("SET a 1;REPLCONF GETACK *");
    assert_eq!(peer.command(), "REPLCONF ACK 1000");
    replica.check("GET a", "(nil)");
    replica.check("CLIENT UNPAUSE", "OK");
    replica.wait_for("GET a", r#""1""#);
}
