//! Both readers on files in memory: recorded, constructed and mutated ones.

use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use tessera_protocol::{Reply, encode_request, split_words};
use tessera_shard::{Caller, Checksum, Context, Db, Expiring, OwnedArgs, Settings, Victim};
use tessera_testkit::damage::mutate;

use super::replay::Replay;
use super::*;
use crate::command::{Action, registry};
use crate::server::Server;

const NOW: Millis = 1_000_000;
const PEERS: [&str; 4] = ["redis-6.2", "redis-7.4", "redis-8.8", "valkey-9.1"];
const INCREMENT: &str = "redis-8.8/appendonlydir/appendonly.aof.2.incr.aof";

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);

fn options() -> Options<'static> {
    crate::commands::register();
    Options {
        settings: &SETTINGS,
        shards: 2,
        now: NOW,
        drop_expired: true,
        verify_checksum: true,
        size: None,
    }
}

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/peers");
    std::fs::read(folder.join(name)).unwrap()
}

fn snapshot_of(header: &str, records: &[u8]) -> Vec<u8> {
    let mut bytes = [header.as_bytes(), records, b"\xff"].concat();
    bytes.extend(Checksum::of(&bytes).to_le_bytes());
    bytes
}

fn snapshot(records: &[u8]) -> Vec<u8> {
    snapshot_of("REDIS0014", records)
}

fn load_with(mut bytes: &[u8], options: Options) -> Result<Dataset, String> {
    rdb(&mut bytes, options, &Progress::default()).map_err(|error| error.to_string())
}

fn load(bytes: &[u8]) -> Result<Dataset, String> {
    load_with(bytes, options())
}

/// A command's reply, with spaces for its line breaks.
fn ask(dataset: &mut Dataset, line: &str) -> String {
    let words: OwnedArgs = line.split(' ').collect();
    let (mut args, mut context, mut reply) = (words.args(), Context::default(), Reply::default());
    (context.now, context.expiring) = (NOW, Expiring::Never);
    let command = &registry().resolve(args).unwrap().command;
    let Action::Data(handler) = command.handler else {
        panic!("{line} is not about data");
    };
    args.nth(command.words - 1);
    let mut db = Db::new(&mut dataset.shards, &mut context);
    db.call(command, handler, Caller::default(), args, &mut reply);
    String::from_utf8_lossy(&reply.bytes)
        .trim_end()
        .replace("\r\n", " ")
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, String>, expected: &str) {
    let error = outcome.err().expect("it is refused");
    assert!(error.contains(expected), "{error}");
}

/// A socket on which nothing more arrives.
struct Silent;

impl Read for Silent {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        panic!("the reader waits for bytes beyond the snapshot");
    }
}

#[test]
fn a_snapshot_is_read_exactly_however_it_arrives() {
    for peer in PEERS {
        let bytes = fixture(&format!("{peer}/dump.rdb"));
        let keys = load(&bytes).unwrap().keys_loaded;
        assert!(keys >= 19, "{peer}");
        for (capacity, after) in [(1, ""), (7, "more"), (100, ""), (4096, "more")] {
            let stream = [&bytes, after.as_bytes()].concat();
            let mut source = BufReader::with_capacity(capacity, stream.as_slice().chain(Silent));
            let progress = Progress::default();
            let dataset = rdb(&mut source, options(), &progress).unwrap();
            assert_eq!(dataset.keys_loaded, keys);
            assert!(dataset.aux.iter().any(|(name, _)| name == b"ctime"));
            assert_eq!(progress.loaded_bytes.into_inner(), bytes.len() as u64);
            let mut rest = vec![0; after.len()];
            source.read_exact(&mut rest).unwrap();
            assert_eq!(rest, after.as_bytes());
        }
    }
}

#[test]
fn many_blocks_reach_their_shards_and_a_late_fault_is_found() {
    let record = |number| format!("\0\x06{number:06}\x3c{number:060}").into_bytes();
    let mut records: Vec<_> = (0..30_000).flat_map(record).collect();
    for shards in [1, 3] {
        let mut dataset = load_with(
            &snapshot(&records),
            Options {
                shards,
                ..options()
            },
        )
        .unwrap();
        assert_eq!(dataset.keys_loaded, 30_000);
        for number in (0..30_000).step_by(997) {
            let reply = ask(&mut dataset, &format!("get {number:06}"));
            assert_eq!(reply, format!("$60 {number:060}"));
        }
    }
    records.splice(69 * 5000..69 * 5000, record(7));
    assert_refused(
        load(&snapshot(&records)),
        "offset 345009: the key \"000007\" comes twice",
    );
}

/// A string's encoding.
fn plain(bytes: &[u8]) -> Vec<u8> {
    [&[0x80], &(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

/// The record of a list, set or other counted type, with the elements `0..count`.
fn numbered(tag: u8, key: &[u8], count: u32) -> Vec<u8> {
    let elements = (0..count).flat_map(|number| format!("\x1e{number:030}").into_bytes());
    let head = [&[tag][..], &plain(key), &[0x80], &count.to_be_bytes()].concat();
    head.into_iter().chain(elements).collect()
}

/// Reads as from a file, in which long values run past the buffer.
fn load_buffered(bytes: &[u8], shards: usize) -> Result<Dataset, String> {
    let options = Options {
        shards,
        ..options()
    };
    let (mut source, progress) = (BufReader::new(bytes), Progress::default());
    rdb(&mut source, options, &progress).map_err(|error| error.to_string())
}

#[test]
fn long_values_load_in_pieces_among_short_ones() {
    let long_name = vec![b'n'; 3 << 20];
    let bytes = snapshot(
        &[
            &b"\0\x01a\x011"[..],
            &numbered(1, b"list", 50_000),
            &numbered(1, &long_name, 50_000),
            b"\0\x01b\x012\0\x04text",
            &plain(&vec![b'x'; 2_000_001]),
            &numbered(2, b"set", 10_000),
            b"\0\x01c\x013",
        ]
        .concat(),
    );
    for shards in [1, 3] {
        let mut dataset = load_buffered(&bytes, shards).unwrap();
        assert_eq!(dataset.keys_loaded, 7);
        for (line, reply) in [
            ("mget a b c", "*3 $1 1 $1 2 $1 3"),
            ("llen list", ":50000"),
            ("lindex list 43210", &format!("$30 {:030}", 43_210)),
            ("bitcount text", ":8000004"),
            ("scard set", ":10000"),
        ] {
            assert_eq!(ask(&mut dataset, line), reply);
        }
    }
}

#[test]
fn a_long_value_that_is_cut_or_damaged_is_refused() {
    let mut bytes = snapshot(&numbered(2, b"set", 60_000));
    assert_refused(
        load_buffered(&bytes[..1_000_000], 1),
        "offset 9: the snapshot is cut short",
    );
    bytes.copy_within(23..54, 23 + 31 * 5000);
    assert_refused(
        load_buffered(&bytes, 1),
        "offset 9: the key \"set\" has a damaged value",
    );
    // A terabyte is announced, and some of it comes.
    let start = b"\0\x01k\x81\0\0\x01\0\0\0\0\0";
    let bytes = snapshot(&[&start[..], &vec![0; 1 << 20]].concat());
    assert_refused(load_buffered(&bytes, 1), "the snapshot is cut short");
}

#[test]
fn expired_keys_and_fields_are_dropped_only_on_request() {
    let past = 5i64.to_le_bytes();
    let bytes = snapshot(
        &[
            &b"\xfc"[..],
            &past,
            b"\0\x03old\x01v\xfd\xd0\x07\0\0\0\x03new\x01v\x18\x04part",
            &past,
            b"\x02\x01\x01a\x011\0\x01b\x012\x18\x03all",
            &past,
            b"\x01\x01\x01a\x011",
        ]
        .concat(),
    );
    let mut dataset = load(&bytes).unwrap();
    assert_eq!((dataset.keys_loaded, dataset.keys_expired), (2, 2));
    assert_eq!(ask(&mut dataset, "hkeys part"), "*1 $1 b");
    assert_eq!(ask(&mut dataset, "pexpiretime new"), ":2000000");
    let drop_expired = false;
    let mut dataset = load_with(
        &bytes,
        Options {
            drop_expired,
            ..options()
        },
    )
    .unwrap();
    assert_eq!((dataset.keys_loaded, dataset.keys_expired), (4, 0));
    assert_eq!(ask(&mut dataset, "hlen part"), ":2");
}

#[test]
fn a_key_keeps_its_idle_time_or_frequency() {
    let bytes = snapshot(b"\xf8\x28\xf9\x63\0\x01k\x01v");
    assert_eq!(ask(&mut load(&bytes).unwrap(), "object idletime k"), ":40");
    let mut settings = Settings::default();
    settings.maxmemory_policy.victim = Victim::LeastFrequentlyUsed;
    let settings = &settings;
    let mut dataset = load_with(
        &bytes,
        Options {
            settings,
            ..options()
        },
    )
    .unwrap();
    assert_eq!(ask(&mut dataset, "object freq k"), ":99");
}

const MODULE: &[u8] = b"\x81\x82\xb6\xa9\x85\xd6\xad\x68\x03";

#[test]
fn records_that_hold_no_keys_are_passed() {
    let module_data = [b"\xf7", MODULE, b"\x02\x01\x03abcd\x05\x01x\0"].concat();
    for (header, before) in [
        (
            "REDIS0012",
            &b"\xfb\x81\xff\xff\xff\xff\xff\xff\xff\xff\0\xf4\x01\x02\x03"[..],
        ),
        ("REDIS0009", &module_data),
        ("REDIS0009", b"\x02\x05empty\0"),
        ("REDIS0014", b"\xf3\x01\x01\xf5\xc4\x28\x05\x01x\0"),
        ("VALKEY080", b"\xf3\x03job\x02\0\x05\x07\x09"),
    ] {
        let mut dataset = load(&snapshot_of(header, &[before, b"\0\x01k\x01v"].concat())).unwrap();
        assert_eq!(ask(&mut dataset, "keys *"), "*1 $1 k");
    }
}

#[test]
fn the_oldest_files_have_zipmaps_and_no_checksum() {
    let bytes = b"REDIS0003\x09\x01h\x0e\x02\x01a\x01\x021xx\x01b\x01\x002\xff\xff";
    assert_eq!(
        ask(&mut load(bytes).unwrap(), "hgetall h"),
        "*4 $1 a $1 1 $1 b $1 2"
    );
}

#[test]
fn a_checksum_counts_unless_it_is_zero_or_switched_off() {
    let mut bytes = snapshot(b"\0\x01k\x01v");
    bytes[13] = b'w';
    assert_refused(load(&bytes), "offset 15: the checksum does not match");
    let verify_checksum = false;
    assert!(
        load_with(
            &bytes,
            Options {
                verify_checksum,
                ..options()
            }
        )
        .is_ok()
    );
    bytes[15..].fill(0);
    assert!(load(&bytes).is_ok());
}

#[test]
fn a_refusal_names_the_offset_and_the_cause() {
    let graph = [b"\x07\x03doc", MODULE, b"\0"].concat();
    for (records, cause) in [
        (
            &graph[..],
            "the key \"doc\" has the type 'graphdata', which is not supported",
        ),
        (b"\x62\x02a\n", "the key \"a\\n\" has the type 'number 98'"),
        (b"\x63\x01k", "the key \"k\" has the type 'number 99'"),
        (
            b"\xf3\x01\0\xf5\xc4\x28\0\0\x01k\x01v",
            "the key \"k\" has the type 'metadata KMT1'",
        ),
        (
            b"\xfe\x10",
            "it uses database 16, but the setting 'databases' is 16",
        ),
        (b"\x10\x01h\x03bad", "the key \"h\" has a damaged value"),
        (
            b"\0\x01k\xc3\x02\x80\x7f\xff\xff\xff\0a",
            "the key \"k\" has a damaged value",
        ),
        (
            b"\0\x01k\x81\x7f\xff\xff\xff\xff\xff\xff\xff",
            "the snapshot is cut short",
        ),
        (
            b"\x01\x01k\x81\xff\xff\xff\xff\xff\xff\xff\xff",
            "a record is damaged",
        ),
        (b"\xfc12345678", "a record is damaged"),
    ] {
        assert_refused(load(&snapshot(records)), &format!("offset 9: {cause}"));
    }
    assert_refused(load(&snapshot_of("VALKEY080", b"\x18\x01k")), "'number 24'");
    for header in ["REDIS0015", "REDIS0080", "REDIS0000", "VALKEY081"] {
        assert_refused(
            load(&snapshot_of(header, b"")),
            &format!("version {header}"),
        );
    }
    assert_refused(load(b"*1\r\n$4\r\nPING\r\n"), "not an RDB file");
}

#[test]
fn a_mutated_snapshot_fails_its_checksum_and_is_harmless_without_one() {
    let (mut rng, mut outcomes) = (Rng::with_seed(1), [0; 2]);
    let (shards, verify_checksum) = (1, false);
    for peer in PEERS {
        let original = fixture(&format!("{peer}/dump.rdb"));
        for _ in 0..200 {
            let bytes = mutate(&original, &mut rng);
            assert_refused(
                load_with(
                    &bytes,
                    Options {
                        shards,
                        ..options()
                    },
                ),
                "at offset",
            );
            let outcome = load_with(
                &bytes,
                Options {
                    shards,
                    verify_checksum,
                    ..options()
                },
            );
            outcomes[usize::from(outcome.is_ok())] += 1;
            if let Ok(mut dataset) = outcome {
                for line in ["pttl lasting", "hgetall timed", "xinfo stream stream full"] {
                    ask(&mut dataset, line);
                }
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

/// The commands, written as in redis-cli and separated by semicolons.
fn commands(lines: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for line in lines.split(';') {
        encode_request(&mut bytes, &split_words(line.as_bytes()).unwrap());
    }
    bytes
}

/// The data, and where the file is torn.
fn replay_on(dataset: Dataset, bytes: &[u8]) -> Result<(Dataset, Option<usize>), String> {
    static SERVER: LazyLock<&Server> = LazyLock::new(|| crate::startup::idle_server(2));
    let read_at = |buffer: &mut [u8], offset| (&bytes[offset as usize..]).read_exact(buffer);
    let mut replay = Replay::new(SERVER.scripts, dataset, options());
    let torn = aof::read(
        read_at,
        0..bytes.len() as u64,
        &mut replay,
        &Progress::default(),
    );
    let torn = torn.map_err(|error| error.to_string())?;
    Ok((replay.finish(), torn.map(|torn| torn.offset as usize)))
}

fn replay(bytes: &[u8]) -> Result<(Dataset, Option<usize>), String> {
    replay_on(Dataset::empty(&SETTINGS, options().shards), bytes)
}

#[test]
fn every_prefix_gives_whole_commands_and_transactions() {
    let units = [
        (commands("INCR a"), 1),
        (b"#TS:1700000000\r\n".into(), 1),
        (
            commands("multi;INCR a;SELECT 1;INCR a;SELECT 0;INCR a;EXEC"),
            3,
        ),
        (commands("MULTI;EXEC"), 3),
        (commands(r#"MSET a 4 b "\r\n*1\r\n$4\r\nnone\r\n""#), 4),
    ];
    let (mut bytes, mut before) = (Vec::new(), "$-1".to_owned());
    for (unit, count) in units {
        let start = bytes.len();
        bytes.extend(unit);
        for len in start..bytes.len() {
            let (mut dataset, torn) = replay(&bytes[..len]).unwrap();
            assert_eq!(torn, (len > start).then_some(start));
            assert_eq!(ask(&mut dataset, "get a"), before);
        }
        before = format!("$1 {count}");
    }
    assert_eq!(ask(&mut replay(&bytes).unwrap().0, "get a"), before);
}

#[test]
fn commands_and_transactions_may_be_longer_than_a_read() {
    let (large, many) = ("x".repeat(700_000), "INCR n;".repeat(30_000));
    let bytes = commands(&format!("INCR n;SET large {large};MULTI;{many}EXEC;INCR n"));
    let (mut dataset, torn) = replay(&bytes).unwrap();
    assert_eq!(
        (ask(&mut dataset, "get n"), torn),
        ("$5 30002".into(), None)
    );
    assert_eq!(ask(&mut dataset, "strlen large"), ":700000");
    assert_eq!(replay(&bytes[..500_000]).unwrap().1, Some(21));
}

#[test]
fn nothing_expires_during_a_replay() {
    let lines =
        "SET a 1 PXAT 5;INCR a;PERSIST a;HSET h f 1;HPEXPIREAT h 5 FIELDS 1 f;HINCRBY h f 1";
    let (mut dataset, _) = replay(&commands(lines)).unwrap();
    assert_eq!(ask(&mut dataset, "get a"), "$1 2");
    assert_eq!(ask(&mut dataset, "hget h f"), "$1 2");
}

#[test]
fn what_peers_record_and_clients_may_not_send_is_replayed() {
    let lines = "XADD s 1 a b;XADD s 2 a b;XADD s 3 a b;XTRIM s MAXLEN = 1 LIMIT 1;\
        BF.RESERVE bf 0.01 1 NONSCALING;BF.ADD bf a;BF.ADD bf b;\
        XADD s IDMP p m 4 a b;RPUSH l 1 '';SORT l STORE sorted;\
        HSET h f 1;HPEXPIREAT h 9223372036854775807 FIELDS 1 f";
    let (mut dataset, _) = replay(&commands(lines)).unwrap();
    assert_eq!(ask(&mut dataset, "xlen s"), ":2");
    assert_eq!(ask(&mut dataset, "lindex sorted 1"), "$1 1");
    assert_eq!(
        ask(&mut dataset, "hpexpiretime h fields 1 f"),
        "*1 :70368744177663"
    );
}

#[test]
fn scripts_and_function_commands_are_replayed() {
    let library =
        |name| format!("#!lua name={name}\nredis.register_function('{name}', function() end)");
    let dump = tessera_shard::dump_libraries([library("c").as_bytes()].into_iter());
    let lines = format!(
        r#"FUNCTION LOAD {a:?};FUNCTION FLUSH;FUNCTION LOAD {b:?};FUNCTION LOAD REPLACE {b:?};
        FUNCTION RESTORE "{dump}";SCRIPT LOAD "return redis.call('incr', KEYS[1])";
        EVALSHA 2bab3b661081db58bd2341920e0ba7cf5dc77b25 1 n;EVAL "redis.call('incr', 'n')" 0"#,
        a = library("a"),
        b = library("b"),
        dump = dump
            .iter()
            .map(|byte| format!("\\x{byte:02x}"))
            .collect::<String>(),
    );
    let (mut dataset, _) = replay(&commands(&lines)).unwrap();
    assert_eq!(
        dataset.libraries,
        ["b", "c"].map(|name| library(name).into_bytes())
    );
    assert_eq!(ask(&mut dataset, "get n"), "$1 2");
}

#[test]
fn damage_is_not_taken_for_a_torn_tail() {
    let later = commands("SET b 2");
    for (bytes, cause) in [
        (
            commands("GRAPH.DELETE doc"),
            "27: the command \"GRAPH.DELETE\" \"doc\" is not supported",
        ),
        (
            commands("LPUSH a x"),
            "27: the command \"LPUSH\" \"a\" failed with \"WRONGTYPE",
        ),
        (commands("SET a"), "wrong number of arguments"),
        (commands("SELECT 16"), "it uses database 16"),
        (commands("SHUTDOWN"), "no place in an append-only file"),
        (commands("EXEC"), "27: EXEC comes without MULTI"),
        (
            commands("MULTI;MULTI"),
            "42: MULTI comes inside a transaction",
        ),
        (commands("MULTI;EXEX"), "42: a command is malformed"),
        (
            b"*2\r\n$3\r\nDEL\r\n$4000000000\r\na\r\n".into(),
            "27: a length is damaged",
        ),
        (
            b"*2\r\n$3\r\nDEL\r\n$2\r\na\r\n".into(),
            "27: a command is malformed",
        ),
        (b"*9\r\n$3\r\nDEL\r\n".into(), "27: a command is malformed"),
        (b"*0\r\n".into(), "27: a command is malformed"),
        (vec![0; 100], "27: a command is malformed"),
    ] {
        for annotation in [&b""[..], b"#POS:81\r\n"] {
            let file = [&commands("SET a 1")[..], &bytes, &later, annotation].concat();
            assert_refused(replay(&file), cause);
        }
    }
}

#[test]
fn a_mutated_file_is_refused_or_loses_at_most_its_last_command() {
    let (mut rng, mut outcomes, original) = (Rng::with_seed(1), [0; 2], fixture(INCREMENT));
    let base = fixture(&INCREMENT.replace("incr.aof", "base.rdb"));
    let last = memchr::memmem::rfind(&original, b"\r\n*").unwrap();
    for _ in 0..400 {
        let bytes = mutate(&original, &mut rng);
        let outcome = replay_on(load(&base).unwrap(), &bytes);
        outcomes[usize::from(outcome.is_ok())] += 1;
        match outcome {
            Ok((_, Some(cut))) => assert!(cut >= last || original.starts_with(&bytes)),
            Ok((_, None)) => {}
            Err(error) => assert!(error.contains("at offset"), "{error}"),
        }
    }
    assert!(outcomes.iter().all(|count| *count > 50), "{outcomes:?}");
}
