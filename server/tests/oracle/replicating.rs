//! A primary runs random commands, and Tessera must make of the stream what its peers do.

use tessera_protocol::Frame;

use crate::loading::{drop_lag, run};
use crate::support::client::Client;
use crate::support::grammar::{Audience, Grammars};
use crate::support::notation::show;
use crate::support::server::{Program, Server};
use crate::support::{keyspace, setting};

const TESSERA: Program = Program::Tessera { shards: 3 };
const FAMILIES: &str = "streams,hashes,scripts,transactions,keys,sort,arrays,vector_sets";

pub(crate) fn replica_of(primary: &Server, program: Program) -> (Server, Client) {
    let port = primary.port().to_string();
    let server = Server::start(program, &["--replicaof", "127.0.0.1", &port]);
    let mut client = server.connect();
    client.await_info("master_link_status:up");
    (server, client)
}

/// The replicas are compared with each other, because a peer's stream leaves out some changes.
fn compare(primary: Program, peer: Program, adjust: fn(&mut Frame)) {
    let families = setting("TESSERA_GRAMMAR").unwrap_or(FAMILIES.to_owned());
    let grammars = Grammars::load(Audience::Oracle);
    let server = Server::start(primary, &["--repl-diskless-sync-delay", "0"]);
    let mut replicas = [peer, TESSERA].map(|program| replica_of(&server, program));
    let mut admin = server.connect();
    for family in families.split(',') {
        println!("{family}");
        let seed = setting("TESSERA_SEED").unwrap_or(1);
        admin.check("FLUSHALL", "OK");
        run(&mut server.connect(), &grammars, family, seed);
        admin.check("SET end 1", "OK");
        admin.wait_for("WAIT 2 1000", "(integer) 2");
        let [mut expected, mut actual] =
            (replicas.each_mut()).map(|(_, client)| keyspace::read(client));
        (expected.values_mut().chain(actual.values_mut())).for_each(adjust);
        for (place, value) in &expected {
            assert_eq!(show(actual.get(place)), show(Some(value)), "{place:?}");
        }
        assert_eq!(actual.len(), expected.len());
        assert_eq!(replicas[0].1.info("unexpected_error_replies"), 0);
    }
    assert_eq!(admin.info("sync_full"), 2);
}

#[test]
fn tessera_follows_redis() {
    compare(Program::Redis, Program::Redis, |_| {});
}

#[test]
fn tessera_follows_valkey() {
    compare(Program::Valkey, Program::Valkey, drop_lag);
}

#[test]
fn redis_follows_tessera() {
    compare(Program::Tessera { shards: 4 }, Program::Redis, |_| {});
}

#[test]
fn a_redis_that_is_behind_keeps_the_fields_that_were_persisted_in_time() {
    let primary = Server::start(TESSERA, &[]);
    let (mut replica, mut reader) = replica_of(&primary, Program::Redis);
    let mut client = primary.connect();
    replica.signal(libc::SIGSTOP);
    client.pipeline([
        "MULTI",
        "HSETEX h PX 1 FIELDS 2 a 1 b 2",
        "HPERSIST h FIELDS 1 a",
        "HGETEX h PERSIST FIELDS 1 b",
        "SET clock 1 PX 2",
        "EXEC",
    ]);
    client.wait_for("EXISTS clock", "(integer) 0");
    replica.signal(libc::SIGCONT);
    client.check("WAIT 1 0", "(integer) 1");
    reader.check("HPTTL h FIELDS 2 a b", "[-1, -1]");
}
