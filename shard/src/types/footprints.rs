//! The memory of small and medium collections, beside that of the leaner of Redis 8.8 and Valkey 9.1.

use tessera_protocol::Frame;

use crate::Settings;
use crate::testing::Keyspace;

const KEY: &str = "key:000000000000";
/// What the peers' tables of keys take for each, which their MEMORY USAGE leaves out.
const PEERS_BUCKET: usize = 12;

/// Each adds the element `E`. Its number is `N`, and its score `S`.
const HASH: &str = "hset K fN E";
const TIMED_HASH: &str = "hsetex K ex 99999 fields 1 fN E";
const SET: &str = "sadd K E";
const SORTED_SET: &str = "zadd K S E";
const LIST: &str = "rpush K E";
const STREAM: &str = "xadd K S-0 f E";

#[derive(Clone, Copy, Debug)]
enum Element {
    Digits(u32),
    Bytes(usize),
    /// From 65 to 300 bytes.
    Varied,
}

use Element::{Bytes, Digits, Varied};

impl Element {
    fn text(self, number: usize) -> String {
        match self {
            Digits(digits) => (10u64.pow(digits - 1) + number as u64).to_string(),
            Bytes(len) => format!("{:x<len$}", format!("m{number}")),
            Varied => Bytes(65 + number * 7919 % 236).text(number),
        }
    }
}

fn memory(command: &str, count: usize, element: Element) -> usize {
    let mut keyspace = Keyspace::new(1, &Settings::default());
    let (name, words) = command.split_once(' ').unwrap();
    for number in 0..count {
        let args = words.split(' ').map(|word| match word {
            "K" => KEY.to_owned(),
            "E" => element.text(number),
            "S" => (1000 + 7 * number).to_string(),
            "S-0" => format!("{}-0", 1000 + 7 * number),
            _ => word.replace('N', &number.to_string()),
        });
        let reply = keyspace.call(name.as_bytes(), args.collect());
        assert!(matches!(reply, Frame::Integer(1..) | Frame::Bulk(_)));
    }
    let table = keyspace.shards[0].table(0);
    table.memory(false) + table.memory(true)
}

/// A shape is a count, an element, the leaner peer's MEMORY USAGE, and the most that it may take here
/// in percent of that.
fn check(command: &str, shapes: &[(usize, Element, usize, usize)]) {
    let fault = |&(count, element, peer, most): &(usize, Element, usize, usize)| {
        let percent = (100 * memory(command, count, element)).div_ceil(peer + PEERS_BUCKET);
        (percent > most).then(|| format!("{count} x {element:?}: {percent}%"))
    };
    let faults: Vec<_> = shapes.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:?}");
}

#[test]
fn hashes() {
    check(
        HASH,
        &[
            (1, Bytes(100), 260, 56),
            (5, Bytes(100), 752, 79),
            (5, Bytes(1500), 7952, 96),
            (5, Bytes(4000), 20_752, 100),
            (33, Bytes(250), 9616, 95),
            (50, Bytes(65), 4832, 89),
            (50, Digits(9), 680, 71),
            (128, Varied, 31_968, 87),
            (512, Bytes(16), 12_225, 100),
            (513, Bytes(16), 24_912, 79),
            (1000, Bytes(100), 137_792, 94),
            (1000, Bytes(1030), 1_322_112, 90),
            (3584, Bytes(256), 1_271_104, 83),
        ],
    );
}

#[test]
fn hashes_with_deadlines() {
    check(
        TIMED_HASH,
        &[
            (1, Bytes(16), 103, 88),
            (3, Bytes(16), 167, 84),
            (5, Bytes(100), 880, 72),
            (50, Bytes(16), 1711, 84),
            (50, Bytes(100), 7680, 87),
            (513, Bytes(16), 37_888, 65),
            (1000, Bytes(16), 76_178, 58),
            (3584, Bytes(100), 558_272, 82),
        ],
    );
}

#[test]
fn sets() {
    check(
        SET,
        &[
            (1, Bytes(65), 232, 46),
            (3, Bytes(100), 520, 68),
            (50, Bytes(100), 6360, 90),
            (129, Bytes(16), 5392, 61),
            (513, Bytes(16), 21_008, 94),
            (513, Digits(9), 17_096, 92),
            (1000, Bytes(100), 137_912, 89),
            (1000, Bytes(1030), 1_305_848, 91),
            (3584, Bytes(16), 132_344, 99),
        ],
    );
}

#[test]
fn sorted_sets() {
    check(
        SORTED_SET,
        &[
            (1, Bytes(65), 840, 15),
            (10, Bytes(100), 2456, 58),
            (50, Digits(9), 497, 89),
            (129, Bytes(16), 10_992, 37),
            (513, Bytes(16), 41_688, 70),
            (1000, Bytes(100), 179_992, 81),
            (1000, Bytes(1030), 1_297_688, 93),
        ],
    );
}

#[test]
fn lists() {
    check(
        LIST,
        &[
            (50, Digits(9), 347, 86),
            (512, Digits(4), 1583, 89),
            (1000, Digits(18), 10_182, 95),
            // Valkey's, since Redis counts a node by its length and not by its allocation.
            (50, Bytes(256), 13_472, 102),
            (5, Bytes(4000), 20_680, 101),
            (1000, Bytes(256), 266_104, 101),
        ],
    );
}

/// The figures are Valkey's, since Redis counts a node by its length and not by its allocation.
#[test]
fn streams() {
    check(
        STREAM,
        &[
            (1, Bytes(16), 4296, 8),
            (50, Bytes(100), 8472, 75),
            (1000, Bytes(16), 32_416, 82),
            (1000, Bytes(1000), 1_037_112, 101),
        ],
    );
}
