//! The forms that other servers rely on, and what a replica does about expiry.

use tessera_protocol::Frame;
use tessera_shard::{Expiring, Settings};
use tessera_testkit::node::{Node, START, show, words};

fn node(expiring: Expiring) -> Node {
    Node::new(2, &Settings::default(), 1, expiring)
}

/// Each line is a request and its effects, or a number of milliseconds that pass.
fn check_effects(node: &mut Node, lines: &str) {
    for line in lines.lines().map(str::trim) {
        let Some((request, expected)) = line.split_once(" =>") else {
            node.context.now += line.parse::<i64>().unwrap();
            continue;
        };
        node.caller.client += 1;
        node.call(&words(request)).unwrap();
        let effects: Vec<_> = node
            .take_effects()
            .iter()
            .map(|effect| show(&effect.1))
            .collect();
        let expected = expected.trim().replace('@', &(START / 1000).to_string());
        assert_eq!(effects.join("; "), expected, "{request}");
    }
}

fn check_replies(node: &mut Node, cases: &[(&str, &str)]) {
    for (request, expected) in cases {
        let (_, reply) = node.call(&words(request)).unwrap();
        let reply = String::from_utf8(reply).unwrap().replace("\r\n", " ");
        assert_eq!(reply.trim_end(), *expected, "{request}");
    }
}

#[test]
fn a_new_vector_is_recorded_and_a_copy_of_a_vector_set_is_restored() {
    let mut node = node(Expiring::Delete);
    check_effects(
        &mut node,
        "VADD k VALUES 1 1 a => vadd k VALUES 1 1 a
         VADD k VALUES 1 2 a => vadd k VALUES 1 2 a
         VADD k VALUES 1 2 CAS CAS SETATTR CAS cas => VADD k VALUES 1 2 CAS SETATTR CAS
         VREM k b =>",
    );
    node.call(&words("COPY k other DB 1"));
    let [(1, effect)] = &node.take_effects()[..] else {
        panic!("there is one effect, in the copy's database");
    };
    assert_eq!(effect[..3], words("RESTORE other 0"));
    assert_eq!(Frame::Bulk(effect[3].clone()), node.ask_of("DUMP", b"k"));
}

#[test]
fn effects_are_plain_commands_with_absolute_times() {
    let mut node = node(Expiring::Delete);
    node.caller.can_block = true;
    check_effects(
        &mut node,
        "SET k 1 => set k 1
         SET k 2 NX =>
         LPUSH k x =>
         SET k 2 IFEQ 1 GET PX 5 => SET k 2 PXAT @005
         INCRBYFLOAT k 0.5 => SET k 2.5 KEEPTTL
         PEXPIRE k 9 GT => PEXPIREAT k @009
         HSETEX h FNX PX 5 FIELDS 1 f 1 => HSET h f 1; HPEXPIREAT h @005 FIELDS 1 f
         10
         INCR k => DEL k; incr k
         HGET h f => HDEL h f
         EXPIRE k -1 => DEL k
         BLMOVE a b LEFT RIGHT 0 =>
         BRPOP b 0 =>
         RPUSH a x => rpush a x; LMOVE a b LEFT RIGHT; RPOP b
         XGROUP CREATE x g $ MKSTREAM => XGROUP CREATE x g 0-0 MKSTREAM
         XADD x IDMP p i * f v => XADD x @010-0 f v; XIDMPRECORD x p i @010-0
         XADD x IDMP p i * f v =>
         XADD x MINID ~ 0 LIMIT 5 * f v => XADD x @010-1 f v
         XREADGROUP GROUP g c STREAMS x > => XGROUP CREATECONSUMER x g c; \
             XCLAIM x g c 0 @010-0 @010-1 TIME @010 RETRYCOUNT 1 FORCE JUSTID; \
             XGROUP SETID x g @010-1 ENTRIESREAD 2
         XREADGROUP GROUP g c STREAMS x > =>
         PFADD p a => pfadd p a
         PFCOUNT p => pfcount p
         PFCOUNT p =>
         FLUSHDB => flushdb
         FLUSHDB => FLUSHDB",
    );
    node.context.effects.is_on = false;
    check_effects(&mut node, "SET k 1 =>\nSET k 1 PX 5 =>\n10\nGET k =>");
}

#[test]
fn a_replay_follows_redis_about_idempotent_messages() {
    let mut node = node(Expiring::Never);
    check_replies(
        &mut node,
        &[
            ("XADD x IDMP p i 1-1 f v", "$3 1-1"),
            ("XADD x IDMP p i 1-2 f v", "$3 1-2"),
            ("XADD x IDMP p i * f v", "$3 1-2"),
            ("XADD x IDMP p forgotten * f v", "$-1"),
            ("XLEN x", ":2"),
        ],
    );
    node.context.now += 5000;
    check_replies(
        &mut node,
        &[
            ("XIDMPRECORD x q j 1-1", "+OK"),
            ("XADD x IDMP p i * f v", "$-1"),
        ],
    );
}

/// A replica that has been sent keys and fields whose time has passed.
fn replica() -> Node {
    let mut node = node(Expiring::Never);
    for text in [
        "SET k 1 PXAT 1",
        "SET j 1",
        "PEXPIREAT j -5",
        "HSET h a 1 b 2",
        "HPEXPIREAT h 1 FIELDS 1 a",
    ] {
        assert!(!matches!(node.ask(&words(text)), Frame::Error(_)), "{text}");
    }
    node.take_effects();
    node
}

#[test]
fn a_replica_hides_what_has_expired_and_keeps_it() {
    let mut node = replica();
    let data = node.data();
    node.context.expiring = Expiring::Hide;
    check_replies(
        &mut node,
        &[
            ("MGET k j", "*2 $-1 $-1"),
            ("TTL k", ":-2"),
            ("KEYS *", "*1 $1 h"),
            ("SCAN 0", "*2 $1 0 *1 $1 h"),
            ("RANDOMKEY", "$1 h"),
            ("DBSIZE", ":3"),
            ("HGET h a", "$-1"),
            ("HTTL h FIELDS 1 a", "*1 :-2"),
            ("HGETALL h", "*2 $1 b $1 2"),
            ("HSCAN h 0", "*2 $1 0 *2 $1 b $1 2"),
            ("HLEN h", ":2"),
            ("CF.COMPACT k", "-Cuckoo filter was not found"),
        ],
    );
    for expiring in [Expiring::Hide, Expiring::Never] {
        node.context.expiring = expiring;
        node.shards
            .iter_mut()
            .for_each(|shard| _ = shard.sweep(&mut node.context, 100));
    }
    assert_eq!((node.data(), node.take_effects()), (data, vec![]));
    check_replies(&mut node, &[("INCR k", ":2"), ("HINCRBY h a 1", ":2")]);
}

#[test]
fn a_write_on_a_replica_replaces_what_is_hidden() {
    let mut node = replica();
    node.context.expiring = Expiring::Hide;
    check_replies(
        &mut node,
        &[
            ("INCR k", ":1"),
            ("TTL k", ":-1"),
            ("DEL j", ":1"),
            ("HSETNX h a 5", ":1"),
            ("PEXPIREAT k 5", ":1"),
            ("GET k", "$-1"),
            ("DBSIZE", ":2"),
        ],
    );
}

#[test]
fn a_payload_of_valkeys_goes_on_in_a_form_that_redis_reads_too() {
    const HASH_WITH_DEADLINE: &[u8] =
        b"\x16\x01\x01\x66\x01\x76\x00\x40\x94\x52\xa3\x03\x00\x00\x50\x00\x95\x39\x71\xd0\xcc\x3d\x26\x43";
    let (mut node, mut request) = (node(Expiring::Delete), words("RESTORE h 5"));
    request.push(HASH_WITH_DEADLINE.to_vec());
    node.ask(&request);
    let effects = node.take_effects();
    node.ask(&words("HPERSIST h FIELDS 1 f"));
    let Frame::Bulk(plain) = node.ask(&words("DUMP h")) else {
        panic!("the hash is restored");
    };
    let mut restore = words(&format!("RESTORE h {} ABSTTL", START + 5));
    restore.insert(3, plain);
    let expire = words("HPEXPIREAT h 4000000000000 FIELDS 1 f");
    assert_eq!(effects, [(0, restore), (0, expire)]);
}

#[test]
fn what_redis_or_valkey_lacks_is_recorded_as_commands_of_both() {
    let mut node = node(Expiring::Delete);
    (1..=7).for_each(|id| _ = node.ask(&words(&format!("XADD s {id} f v"))));
    for text in [
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g c STREAMS s >",
        "XACK s g 1 3 5",
        "MSET a 3 b 1",
        "GEOADD z 1 1 m",
    ] {
        node.ask(&words(text));
    }
    node.take_effects();
    check_effects(
        &mut node,
        "XTRIM s MINID 4 ACKED => XTRIM s MINID 3-1 ACKED
         XDELEX s DELREF IDS 2 2 9 => XACK s g 2-0; XDEL s 2-0
         XTRIM s MINID 6 ACKED => XDEL s 5-0; XSETID s 7-0 MAXDELETEDID 2-0
         XACKDEL s g IDS 1 7 => XACK s g 7-0; XDEL s 7-0
         XADD s DELREF MAXLEN 2 8 f v => XADD s 8-0 f v; XACK s g 4-0; XTRIM s MAXLEN 2
         BITOP ANDOR c a b => SET c 1
         BITOP DIFF c x y => DEL c
         ZUNIONSTORE d 2 z z AGGREGATE COUNT => DEL d; ZADD d 2 m
         GEOSEARCHSTORE d z BYPOLYGON 3 0 0 5 0 2 5 => DEL d; ZADD d 3377822707026402 m",
    );
}
