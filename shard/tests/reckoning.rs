//! `maxmemory` rests on what a shard reckons its data to take. This compares that with the allocator's count.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tessera_protocol::Reply;
use tessera_shard::{Caller, Context, Db, OwnedArgs, Settings, Shard, allocated_size, families};

/// What a shard may hold beside its data, apart from the unused ends of its pages.
const FIXED: usize = 8 * 1024;
/// The unused ends of the pages of the few size classes that one case fills.
const PAGE_ENDS: usize = 3 * 56 * 1024;
/// What is left for later keys by a deleted value that lay outside its key's cell, by any deleted
/// key in the index, and by a database's last key.
const VACANT_PLACE: usize = 96;
const VACANT_BUCKETS: usize = 1;
const EMPTY_TABLE: usize = 1300;
/// What cluster mode takes for its 16,384 slots, whatever they hold.
const SLOT_LISTS: usize = 16_384 * 88;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

/// Counts each thread's blocks at the sizes that the server's allocator gives them.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator with the caller's own arguments and guarantees.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(allocated_size(layout.size())));
        // SAFETY: see the impl.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.set(ALLOCATED.get().wrapping_sub(allocated_size(layout.size())));
        // SAFETY: see the impl.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// So many keys get so many elements each.
///
/// In the commands, `K` is the key, `#` the element's number, and a word `*n` has n bytes.
#[derive(Clone, Copy, Default)]
struct Case {
    keys: usize,
    elements: usize,
    /// Each of these is commands separated by `; `. The first is for each key, the others for each element.
    create: &'static str,
    add: &'static str,
    remove: &'static str,
    databases: usize,
    is_cluster: bool,
    /// The reckoning includes the most that a read may allocate and keep.
    is_reserved: bool,
}

fn case(keys: usize, elements: usize, add: &'static str, remove: &'static str) -> Case {
    Case {
        keys,
        elements,
        add,
        remove,
        databases: 1,
        ..Case::default()
    }
}

fn keys(keys: usize, create: &'static str) -> Case {
    Case {
        create,
        ..case(keys, 0, "", "")
    }
}

impl Case {
    fn run(self, shard: &mut [Box<Shard>], commands: &str, key: usize, element: usize) {
        let word = |word: &str| match word.strip_prefix('*').map(str::parse) {
            Some(Ok(len)) => {
                format!("{element:x<10}") + &"x".repeat(usize::saturating_sub(len, 10))
            }
            _ if word == "K" => format!("key:{key}"),
            _ => word.replace('#', &element.to_string()),
        };
        for line in commands.split_terminator("; ") {
            let (name, args) = line.split_once(' ').unwrap();
            let mut all = families().flat_map(|(_, commands)| commands);
            let command = all.find(|command| command.name == name).expect(name);
            let args: OwnedArgs = args.split(' ').map(word).collect();
            let (mut context, mut reply) = (Context::default(), Reply::default());
            context.now = 1_700_000_000_000;
            let caller = Caller {
                database: (key % self.databases) as u16,
                ..Caller::default()
            };
            let mut db = Db::new(shard, &mut context);
            db.call(command, command.handler, caller, args.args(), &mut reply);
            assert!(reply.bytes[0] != b'-', "{}", reply.bytes.escape_ascii());
        }
    }

    /// Grows the data, removes nine tenths of the elements and then of the keys, and compares each time.
    fn faults(self) -> Vec<String> {
        let settings = Settings {
            databases: self.databases,
            cluster_enabled: self.is_cluster,
            ..Settings::default()
        };
        let (mut faults, shard) = (Vec::new(), &mut [Shard::new(0, 1, settings, 1)]);
        let mut start = ALLOCATED.get();
        let mut compare = |shard: &Shard, stage: &str, deleted: usize| {
            let (before, usage) = (ALLOCATED.get(), shard.usage());
            let (allocated, reckoned) = (before.wrapping_sub(start), usage.dataset);
            let spare = usage.slack.min(PAGE_ENDS + deleted * VACANT_PLACE);
            let remains = deleted.min(self.databases - 1) * EMPTY_TABLE + deleted * VACANT_BUCKETS;
            let fixed = FIXED + usize::from(self.is_cluster) * SLOT_LISTS;
            let most = reckoned + reckoned / 10 + fixed + spare + remains;
            let least = reckoned - reckoned / if self.is_reserved { 4 } else { 10 };
            if !(least..=most).contains(&allocated) {
                let (keys, elements) = (self.keys, self.elements);
                faults.push(format!(
                    "{keys} x {elements} of `{}{}`, {stage}: {reckoned} reckoned, {allocated} allocated, {} spare",
                    self.create, self.add, usage.slack
                ));
            }
            start = start.wrapping_add(ALLOCATED.get().wrapping_sub(before));
        };
        for key in 0..self.keys {
            self.run(shard, self.create, key, 0);
            (1..=self.elements).for_each(|element| self.run(shard, self.add, key, element));
        }
        compare(&shard[0], "grown", 0);
        if !self.remove.is_empty() {
            for key in 0..self.keys {
                let most = (1..=self.elements).filter(|element| element % 10 != 0);
                most.for_each(|element| self.run(shard, self.remove, key, element));
            }
            compare(&shard[0], "with fewer elements", 0);
        }
        let most = (1..self.keys).filter(|key| key % 10 != 9);
        most.for_each(|key| self.run(shard, "del K", key, 0));
        if self.keys > 1 {
            compare(&shard[0], "with fewer keys", self.keys - self.keys / 10);
        }
        faults
    }
}

fn check(cases: &[Case]) {
    let faults: Vec<_> = cases.iter().flat_map(|case| case.faults()).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn strings() {
    check(&[
        keys(30_000, "set K 1"),
        keys(20_000, "set K *100 ex 100"),
        keys(3000, "set K *900"),
        keys(3000, "set K *1100"),
        keys(30, "set K *70000"),
        keys(3, "setbit K 9000000 1"),
        case(100, 100, "append K *100", "set K *1500"),
        case(200, 100, "pfadd K #", ""),
        case(5, 4000, "pfadd K #", ""),
    ]);
}

#[test]
fn databases_and_slots() {
    let spread = |databases, case| Case { databases, ..case };
    check(&[
        spread(16, keys(30_000, "set K *100")),
        spread(4000, keys(4000, "set K 1")),
        spread(1000, keys(20_000, "set K *20 ex 100")),
        Case {
            is_cluster: true,
            ..keys(60_000, "set K 1")
        },
    ]);
}

#[test]
fn lists() {
    check(&[
        case(1000, 20, "rpush K *10", "lpop K"),
        case(50, 300, "rpush K *100", "rpop K"),
        case(1, 30_000, "lpush K *50", "rpop K"),
        case(1, 3000, "rpush K *300", "lrem K 1 *300"),
        case(2, 200, "rpush K *20000", "lpop K"),
    ]);
}

#[test]
fn sets() {
    check(&[
        case(1000, 20, "sadd K #", "srem K #"),
        case(40, 500, "sadd K 7000000000#", "srem K 7000000000#"),
        case(200, 100, "sadd K *20", "srem K *20"),
        case(100, 200, "sadd K *20", "srem K *20"),
        case(1000, 10, "sadd K *70", "srem K *70"),
        case(1, 40_000, "sadd K *20", "srem K *20"),
        case(1, 1000, "sadd K *2000", "srem K *2000"),
    ]);
}

#[test]
fn hashes() {
    let timed = "hsetex K ex 100# fields 1 f# *20";
    check(&[
        case(1000, 20, "hset K f# *10", "hdel K f#"),
        case(100, 200, "hset K f# *30", "hdel K f#"),
        case(1000, 10, "hset K f# *100", "hdel K f#"),
        case(1, 30_000, "hset K f# *20", "hdel K f#"),
        case(1, 1000, "hset K f# *2000", "hdel K f#"),
        case(3000, 1, timed, ""),
        case(500, 20, timed, "hdel K f#"),
        case(2000, 1, "hsetex K ex 100 fields 1 f *100", ""),
        case(1, 30_000, timed, "hpersist K fields 1 f#"),
    ]);
}

#[test]
fn sorted_sets() {
    check(&[
        case(1000, 20, "zadd K # *10", "zrem K *10"),
        case(100, 200, "zadd K # *10", "zrem K *10"),
        case(1000, 10, "zadd K # *70", "zpopmin K"),
        case(1, 30_000, "zadd K # *20", "zrem K *20"),
        case(1, 1000, "zadd K 0 *2000", "zrem K *2000"),
    ]);
}

#[test]
fn streams() {
    let grouped = |case| Case {
        create: "xgroup|create K g 0 mkstream",
        ..case
    };
    let deliver = "xadd K #-0 f v; xreadgroup group g c streams K >";
    let to_each = "xadd K #-0 f v; xreadgroup group g c# streams K >";
    let claim = "xadd K #-0 f v; xreadgroup group g c claim 9000 streams K >";
    check(&[
        keys(3000, "xadd K * f v"),
        case(500, 20, "xadd K #-0 f *20", "xdel K #-0"),
        case(1, 30_000, "xadd K #-0 f *20", "xdel K #-0"),
        case(1, 1000, "xadd K #-0 f *5000", "xtrim K minid #"),
        grouped(case(500, 10, deliver, "xack K g #-0")),
        grouped(case(1, 20_000, deliver, "xack K g #-0")),
        grouped(case(1, 10_000, claim, "xack K g #-0")),
        grouped(case(1, 5000, to_each, "xgroup|delconsumer K g c#")),
        case(
            1,
            3000,
            "xgroup|create K g# 0 mkstream",
            "xgroup|destroy K g#",
        ),
        case(200, 50, "xadd K idmp p m# * f v", ""),
        case(1, 3000, "xadd K idmp p# *40 * f v", ""),
    ]);
}

#[test]
fn arrays() {
    check(&[
        case(1000, 20, "arset K # *10", "ardel K #"),
        case(50, 300, "arinsert K *100", "ardel K #"),
        case(2, 30_000, "arset K # #", "ardel K #"),
        case(1, 30_000, "arset K #000000 #.5", "ardel K #000000"),
        case(1, 3000, "arset K # *3000", "arset K # 1"),
        case(2, 200, "arset K # *20000", "ardelrange K # #"),
    ]);
}

#[test]
fn time_series() {
    let made = |create, case| Case { create, ..case };
    let (add, remove) = ("ts.add K # 1.#", "ts.del K # #");
    check(&[
        keys(3000, "ts.create K"),
        keys(3000, "ts.add K 1 1 labels metric temp host K zone a"),
        case(100, 100, add, remove),
        made("ts.create K chunk_size 64", case(1, 20_000, add, remove)),
        made("ts.create K uncompressed", case(5, 2000, add, "")),
    ]);
}

#[test]
fn documents() {
    let made = |case| Case {
        create: r#"json.set K $ {"list":[],"map":{}}"#,
        ..case
    };
    let append = r#"json.arrappend K $.list {"id":#,"name":"a-name-of-some-length"}"#;
    check(&[
        made(case(1000, 10, append, "json.arrpop K $.list")),
        made(case(200, 50, append, "json.arrpop K $.list 0")),
        made(case(1, 10_000, append, "json.del K $.list[3]")),
        made(case(
            1,
            10_000,
            "json.set K $.map.m# #",
            "json.del K $.map.m#",
        )),
    ]);
}

#[test]
fn vector_sets() {
    let add = "vadd K fp32 *400 e# ef 20 setattr *30";
    check(&[
        keys(1000, "vadd K reduce 2 values 3 1 2 3 e"),
        case(100, 30, add, "vrem K e#"),
        case(1, 5000, "vadd K values 2 # 100 *20 ef 20", "vrem K *20"),
        case(1, 3000, add, "vsetattr K e# *300"),
    ]);
}

#[test]
fn suggestions() {
    check(&[
        case(1000, 3, "ft.sugadd K Word# 1", ""),
        case(100, 11, "ft.sugadd K *30 1", ""),
        case(
            1,
            20_000,
            "ft.sugadd K *30 1 PAYLOAD *20",
            "ft.sugdel K *30",
        ),
    ]);
}

#[test]
fn sketches() {
    let made = |create, case| Case { create, ..case };
    let digests = |case| Case {
        is_reserved: true,
        ..made("tdigest.create K", case)
    };
    check(&[
        keys(2000, "bf.add K a"),
        case(2, 10_000, "bf.add K #", ""),
        keys(3, "bf.reserve K 0.001 1000000"),
        keys(1000, "cf.add K a"),
        case(2, 10_000, "cf.add K #", "cf.del K #"),
        keys(2000, "cms.initbydim K 10 2"),
        keys(3, "cms.initbydim K 100000 5"),
        made("topk.reserve K 5", case(500, 10, "topk.add K *30", "")),
        made(
            "topk.reserve K 2000 4000 4 0.9",
            case(2, 3000, "topk.add K *30", ""),
        ),
        digests(case(1000, 2, "tdigest.add K #", "")),
        digests(case(20, 1000, "tdigest.add K #", "tdigest.quantile K 0.5")),
    ]);
}
