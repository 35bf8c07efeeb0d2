//! What the servers note about commands, beyond their replies: for INFO, save points and eviction.

use std::collections::BTreeSet;

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::server::{Program, Server};

const KEYS: &str = "s t l l2 e e2 h z z2 x p g";

const SETUP: &str = "SET s 5; SET t abc; RPUSH l a b c a d; RPUSH l2 x; SADD e a b c d; SADD e2 a x; HSET h a 1 b 2 c 3; \
    ZADD z 1 a 2 b 3 c 4 d; ZADD z2 1 a; XADD x 1-1 a b; XADD x 1-2 a b; XADD x 1-3 a b; XADD x 1-4 a b; \
    XGROUP create x g 0; XREADGROUP group g c count 3 streams x >; PFADD p a; \
    GEOADD g 1 1 a 1.1 1.1 b 1.2 1.2 c";

const WRITES: &str = "SETNX s 1; SET s 1 nx; SET s 1 xx; SET s 1 ifeq 9; SET s 1 ifne 5; SET l 1 ifeq 9; SET s 1 nx get; \
    SET s 1 get; SET s 1 ex 9; MSETNX s 1 t 2; MSETNX n 1 t 2; MSETNX n 1 m 2; MSET s 1 t 2 n 3; \
    MSETEX 2 s 1 t 2 nx ex 9; MSETEX 2 s 1 n 2 xx; MSETEX 2 s 1 t 2 ex 9; DELEX s ifeq 9; DELEX s ifeq 5; \
    GETDEL s; GETEX s ex 9; GETSET s 1; RENAMENX s t; RENAME s n; RENAME s t; RENAME s s; COPY s t; COPY s n; \
    COPY s t replace; MOVE s 1; EXPIRE s 9 xx; EXPIRE s 9; EXPIRE s -1; PERSIST s; RESTORE s 0 x; DEL s t l; \
    INCR s; APPEND t x; SETRANGE t 0 x; SETBIT t 0 1; SETBIT t 1 1; \
    BITFIELD t set u8 0 1 set u8 8 1 incrby u8 16 1; BITOP and n s t; LPUSH l a b c; RPUSH n a b c; \
    LPUSHX l a b; LPOP l 3; LPOP l 9; LPOP l; LREM l 0 a; LTRIM l 1 1; LTRIM l 9 1; LSET l 0 x; \
    LINSERT l before a x; LMOVE l l2 left left; LMOVE l l left right; LMOVE l2 l left left; \
    BLMOVE l l2 left left 0; RPOPLPUSH l n; LMPOP 1 l left count 3; BLMPOP 0 1 l left count 3; BLPOP l 0; \
    SADD e x y z a; SREM e a b q; SREM e a b c d; SPOP e; SPOP e 2; SPOP e 9; SMOVE e e2 b; SMOVE e e2 a; \
    SMOVE e e2 q; SMOVE e n b; SUNIONSTORE n e e2; SINTERSTORE e2 e n; SDIFFSTORE e2 e n; HSET h a 1 x 1 y 2; \
    HMSET h a 1 b 2; HSETNX h a 1; HDEL h a b q; HINCRBY h a 1; HEXPIRE h 9 fields 2 a b; \
    HEXPIRE h 0 fields 2 a b; HPERSIST h fields 2 a b; HGETDEL h fields 2 a b; HGETEX h ex 9 fields 2 a b; \
    HGETEX h ex 0 fields 2 a b; HSETEX h ex 9 fields 2 a 1 x 2; HSETEX h fields 2 a 1 x 2; \
    HSETEX h pxat 1 fields 2 a 1 x 2; HSETEX h fnx fields 1 a 1; ZADD z 1 a 9 b 1 x 1 y; ZINCRBY z 1 a; \
    ZREM z a b q; ZREMRANGEBYRANK z 0 2; ZREMRANGEBYSCORE z 0 9; ZPOPMIN z 3; ZMPOP 1 z min count 3; \
    BZPOPMIN z 0; ZUNIONSTORE n 2 z z2; ZRANGESTORE n z 0 -1; ZINTERSTORE z2 1 n; SORT l alpha store n; \
    SORT n store l; GEOADD g 2 2 x 3 3 y; GEOSEARCHSTORE n g frommember a byradius 999 km; \
    GEORADIUS g 1 1 999 km store n; PFADD p x y z; PFADD n x y z; PFADD n; PFCOUNT p; PFMERGE n p; \
    XADD x * a b; XADD x maxlen 1 * a b; XDEL x 1-1 1-2; XDELEX x ids 2 1-1 1-2; XACKDEL x g ids 2 1-1 1-2; \
    XTRIM x maxlen 1; XACK x g 1-1 1-2; XCLAIM x g d 0 1-1 1-2; XAUTOCLAIM x g d 0 0; \
    XREADGROUP group g c streams x >; XNACK x g fail ids 2 1-1 1-2; XGROUP delconsumer x g c; \
    XGROUP setid x g 0; XSETID x 9-9; SWAPDB 0 1; FLUSHDB";

/// Fields of Redis's INFO that describe its build, or parts that Tessera lacks, by their beginnings.
const ABSENT: &str = "redis_build_id monotonic_clock atomicvar_api gcc_version lru_clock listener0 \
    active_clients used_memory_peak_time mem_replica_full_sync_buffer mem_clients_normal_ \
    io_thread_0 io_threaded_total_prefetch_ eventloop_cycles_with_ \
    total_client_processing_events avg_pipeline_length used_cpu_sys_main used_cpu_user_main";

fn bytes(frame: Frame) -> Vec<u8> {
    match frame {
        Frame::Bulk(bytes) => bytes,
        other => panic!("{other:?} is no string"),
    }
}

fn info(client: &mut Client, section: &str) -> String {
    String::from_utf8(bytes(client.call(&["INFO", section]))).unwrap()
}

/// The changes that a command counts as, the keys that it counts as using, and the sizes after it.
fn traces(client: &mut Client, command: &str) -> (u64, Vec<&'static str>, String) {
    client.check("FLUSHALL", "OK");
    SETUP.split("; ").for_each(|line| _ = client.run(line));
    for key in KEYS.split(' ') {
        let payload = bytes(client.call(&["DUMP", key]));
        let mut words = ["RESTORE", key, "0", "", "REPLACE", "IDLETIME", "1000"].map(str::as_bytes);
        words[3] = &payload;
        client.call(&words);
    }
    let before = client.info("rdb_changes_since_last_save");
    client.run(command);
    let changes = client.info("rdb_changes_since_last_save") - before;
    let is_used = |key: &&str| {
        matches!(
            client.call(&["OBJECT", "IDLETIME", key]),
            Frame::Integer(..500)
        )
    };
    let used = KEYS.split(' ').filter(is_used).collect();
    (changes, used, info(client, "keysizes"))
}

fn start(flags: &[&str]) -> [Server; 2] {
    [Program::Tessera { shards: 4 }, Program::Redis].map(|program| Server::start(program, flags))
}

#[test]
fn writes_count_as_the_same_changes_uses_and_sizes() {
    let servers = start(&["--save", ""]);
    let mut clients = servers.each_ref().map(Server::connect);
    let differences: Vec<_> = (WRITES.split("; "))
        .filter_map(|command| {
            let [ours, theirs] = clients.each_mut().map(|client| traces(client, command));
            (ours != theirs).then(|| format!("{command}: {ours:?}\n  in Redis: {theirs:?}"))
        })
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn info_has_the_fields_of_redis() {
    let [ours, theirs] = start(&["--appendonly", "yes"]).map(|server| {
        let mut client = server.connect();
        client.wait_for("SET k v", "OK");
        let text = info(&mut client, "default");
        let names = text.lines().filter_map(|line| line.split_once(':'));
        BTreeSet::from_iter(names.map(|(name, _)| name.to_owned()))
    });
    let missing: Vec<_> = (theirs.difference(&ours))
        .filter(|name| !name.starts_with("errorstat_"))
        .filter(|name| !ABSENT.split(' ').any(|start| name.starts_with(start)))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}
