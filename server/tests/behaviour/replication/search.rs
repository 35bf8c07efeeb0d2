//! Replicas build their own indexes from the definitions and the keys.

use super::applying::Primary;
use super::{Node, Peer, READONLY};

const CREATE: &str = "FT.CREATE docs PREFIX 1 doc: SCHEMA text TEXT";

#[test]
fn a_replica_follows_definitions_and_answers_queries() {
    let mut primary = Node::new(4, &[]);
    primary.pipeline([CREATE, "HSET doc:1 text boat n 1"]);
    let mut replica = Node::replica_of(&primary, 3, &[]);
    replica.check("FT.SEARCH docs boat NOCONTENT", r#"[1, "doc:1"]"#);
    replica.check("FT.DROPINDEX docs", READONLY);

    primary.pipeline([
        "HSET doc:2 text ship n 2",
        "FT.ALTER docs SCHEMA ADD n NUMERIC",
        "FT.SYNUPDATE docs vessels boat ship",
        "HSET doc:3 text boat",
        "FT.DEL docs doc:3",
        "FT.ALIASADD current docs",
        "HSET brief:1 n 1",
        "FT.CREATE brief PREFIX 1 brief: TEMPORARY 1 SCHEMA n NUMERIC",
    ]);
    let query = "FT.SEARCH current boat SORTBY n DESC NOCONTENT";
    replica.wait_for(query, r#"[2, "doc:2", "doc:1"]"#);
    primary.wait_for("FT._LIST", "[docs]");
    primary.check("FT.DROPINDEX docs DD", "OK");
    primary.check("WAIT 1 0", "1");
    replica.check("FT._LIST", "[]");
    replica.check("DBSIZE", "0");
}

#[test]
fn the_stream_of_redis_is_applied() {
    let mut replica = Node::new(3, &[]);
    let mut peer = Primary::of(&mut replica).sync();
    peer.send(
        "_FT._CREATEIFNX docs PREFIX 1 doc: SCHEMA text TEXT;_FT._CREATEIFNX docs SCHEMA other TAG;\
         HSET doc:1 text boat n 1;_FT._ALTERIFNX docs SCHEMA ADD n NUMERIC area GEOSHAPE;\
         _FT.SYNUPDATE docs vessels boat ship;_FT._ALIASADDIFNX old docs;_FT._ALIASDELIFX old;\
         _FT._CREATEIFNX gone PREFIX 1 gone: SCHEMA n NUMERIC;HSET gone:1 n 1;\
         MULTI;DEL gone:1;_FT._DROPINDEXIFX gone _FORCEKEEPDOCS;EXEC;\
         _FT.DICTADD names bo;FT.SUGADD hints boat 1;_FT.ALIASUPDATE current docs",
    );
    replica.wait_for(
        r#"FT.SEARCH current "ship @n:[1 1]" NOCONTENT"#,
        r#"[1, "doc:1"]"#,
    );
    replica.check("FT._LIST", "[docs]");
    replica.check("FT.INFO old", "(error) SEARCH_INDEX_NOT_FOUND ...");
    assert!(replica.server.log().contains("\"docs\" uses GEOSHAPE"));
    replica.check("FT.DICTDUMP names", r#"["bo"]"#);
    replica.check("FT.SUGGET hints b", r#"["boat"]"#);
}

#[test]
fn valkey_is_refused_while_there_is_an_index() {
    let mut primary = Node::new(2, &[]);
    let ask = |primary: &Node| {
        let mut peer = Peer::asking(primary, "REPLCONF version 9.1.0;PSYNC ? -1");
        assert_eq!(peer.line(), "+OK");
        peer
    };
    primary.check(CREATE, "OK");
    let refusal = ask(&primary).line();
    assert!(
        refusal.starts_with('-') && refusal.contains("a search index"),
        "{refusal}"
    );
    primary.check("FT.DROPINDEX docs", "OK");
    assert!(crate::support::eventually(|| ask(&primary)
        .line()
        .starts_with("+FULLRESYNC")));
}
