//! A snapshot that is taken in small steps under random changes must hold what was there at its start.

use fastrand::Rng;
use tessera_protocol::Frame;

use super::STEP;
use crate::Settings;
use crate::testing::{Keyspace, load};

/// The commands that make the key `K`, those that fill it, and further ones that change it.
type Type = [&'static str; 3];

const STRING: Type = [
    "set K &",
    "append K $",
    "setrange K ### $;setrange K ### &;setbit K #### 1;setbit K #### 0;append K &;\
     bitfield K incrby i37 #### ## set u8 ### 7;get K",
];
const COUNTER: Type = [
    "pfadd K $",
    "pfadd K $ $ $ $",
    "pfcount K;pfmerge K K;pfadd K $ $ $ $ $ $ $ $ $ $ $ $",
];
const LIST: Type = [
    "rpush K $",
    "rpush K $ #;lpush K # $",
    "lpop K;rpop K;lpop K #;rpop K #;lset K ## $;lset K -## #;lrem K 2 #;lrem K -1 #;lrem K 0 #;\
     linsert K before # $;linsert K after # &;ltrim K # -#;lmove K K left right",
];
const SET: Type = [
    "sadd K $",
    "sadd K $ m### ##",
    "srem K m### m### ## ##;spop K;spop K #;sadd K &",
];
const SORTED_SET: Type = [
    "zadd K -inf $",
    "zadd K #.# $ # m##;zadd K ## m###",
    "zincrby K -#.# m##;zincrby K # m##;zrem K m## m##;zpopmin K #;zpopmax K;zadd K # &;\
     zremrangebyrank K #1 #3;zremrangebyscore K #.1 #.2",
];
const HASH: Type = [
    "hset K a $",
    "hset K $ $ f## $",
    "hdel K f## f##;hset K f## $;hincrby K n# ##;hset K f# &;hset K & #;hgetdel K fields 1 f##",
];
const TIMED_HASH: Type = [
    "hset K a &",
    "hset K f## $;hsetex K px ## fields 2 f## $ f# $",
    "hdel K f##;hpexpire K # fields 2 f## f#;hpersist K fields 2 f## f#;hset K f# &;\
     hpexpire K ### fields 1 a",
];
const STREAM: Type = [
    "xgroup|create K g1 0 mkstream",
    "xadd K * a $;xadd K * $ $ b #;xadd K idmp p# m## * a $;xgroup|create K g# 0;\
     xreadgroup group g1 c# count 2 streams K >;xreadgroup group g# c## count 3 streams K >;\
     xnack K g1 fail ids 2 @ @",
    "xdel K @ @;xack K g1 @ @ @;xack K g# @;xgroup|createconsumer K g# d#;xgroup|destroy K g#;\
     xautoclaim K g1 c# 0 @ count 3;xgroup|delconsumer K g1 c#;xgroup|setid K g# @;\
     xtrim K maxlen #9;xtrim K minid @ delref;xtrim K maxlen ~ #9 acked;xsetid K @;\
     xreadgroup group g1 c# streams K 0;xreadgroup group g1 c# count 2 claim 0 streams K >;\
     xclaim K g# c# 0 @ force;xcfgset K idmp-maxsize ##;xackdel K g1 delref ids 1 @;xadd K * a &",
];
const ARRAY: Type = [
    "arset K 0 $",
    "arinsert K $ # #.## $;armset K ### $ ######## $",
    "arset K ## $ $;arset K ### &;ardel K ## ### #;ardelrange K 1## 2##;ardelrange K #1 #5;\
     arseek K ###;armset K # & ### $;ardelrange K ######## ########;arring K ########## $",
];
const RING: Type = [
    "arring K 400 $",
    "arring K 400 $ $ & #",
    "arring K 400 $;arring K 400 &;arring K 400 # # # # # # # #;arring K 39# $",
];
const BLOOM: Type = [
    "bf.reserve K 0.000001 ###",
    "bf.madd K $ $",
    "bf.madd K $ $ $ $ $ $ $ $ $;bf.loadchunk K #2# $",
];
const CUCKOO: Type = [
    "cf.reserve K 1## expansion 2",
    "cf.add K $;cf.insert K items ## ## ##",
    "cf.del K ##;cf.del K ##;cf.del K ##;cf.compact K;cf.loadchunk K 1## $",
];
const COUNT_MIN: Type = [
    "cms.initbydim K 1## #",
    "cms.incrby K $ #",
    "cms.incrby K a # b #",
];
const TOP_K: Type = [
    "topk.reserve K ## ## # 0.9",
    "topk.add K $ ## #",
    "topk.incrby K $ ##;topk.incrby K & ##",
];
const T_DIGEST: Type = [
    "tdigest.create K compression ##",
    "tdigest.add K # #.# -# ##",
    "tdigest.merge K 1 K;tdigest.quantile K 0.5;tdigest.add K 0 -0 ###",
];
const JSON: Type = [
    r#"json.set K . {"list":[],"map":{},"text":"","floats":[#.5]} nx fpha fp16"#,
    r#"json.arrappend K .list {"n":###,"tags":["t########"]} #.#;json.set K .map.m### [#,"m########"];json.strappend K .text "a-text-that-is-long-enough-######""#,
    r#"json.del K .list[##];json.del K .map.m###;json.numincrby K .list[#].n ##;json.arrpop K .list #;json.arrinsert K .list ## [];json.merge K .map {"m###":null,"m##":{}};json.arrappend K .floats #.5;json.set K .list[:#].tags 1;json.arrtrim K .list 1 -2"#,
];
const TIME_SERIES: Type = [
    "ts.create K chunk_size 48 retention 9### duplicate_policy sum labels a #",
    "ts.add K #### #.#;ts.madd K #### # K #### ##",
    "ts.del K #1## #3##;ts.incrby K # timestamp 99##;ts.add K 10### #;ts.alter K retention 8###;\
     ts.create Kd;ts.createrule K Kd aggregation twa ###;ts.deleterule K Kd",
];
const VECTOR_SET: Type = [
    "vadd K reduce 3 values 4 # -# # -## $ m 4",
    "vadd K reduce 3 values 4 -# ## -# # e## m 4 setattr $;vadd K reduce 3 values 4 # # -## # $ m 4",
    "vrem K e##;vrem K e##;vsetattr K e## &;vsetattr K e## ;vadd K reduce 3 values 4 # # # # & m 4",
];
#[rustfmt::skip]
const TYPES: [Type; 17] = [
    STRING, COUNTER, LIST, SET, SORTED_SET, HASH, TIMED_HASH, STREAM, BLOOM, CUCKOO, COUNT_MIN,
    TOP_K, T_DIGEST, ARRAY, TIME_SERIES, JSON, VECTOR_SET,
];

/// What can happen to a whole value. `L` is another key of the same type.
const UPHEAVALS: &str = "rename K L;rename K L;rename K L;rename K L;move K 1;move K 0;\
    copy K L replace;copy K L db 1 replace;del K;set K $;pexpire K #;persist K;swapdb 0 1;\
    zremrangebyrank K 3 -1;ltrim K 0 1;spop K 999;cms.merge K 1 K;tdigest.reset K";

fn settings(rng: &mut Rng) -> Settings {
    let mut settings = Settings {
        list_max_listpack_size: 6,
        stream_node_max_entries: 4,
        rdbcompression: rng.bool(),
        ..Settings::default()
    };
    settings.hash_max_listpack.entries = 8;
    settings.set_max_listpack.entries = 8;
    settings.zset_max_listpack.entries = 8;
    settings
}

struct Trial {
    keyspace: Keyspace,
    rng: Rng,
    /// Each key's name, and another for a value of its type.
    keys: Vec<(Type, [String; 2])>,
}

impl Trial {
    fn new(types: &[Type], shards: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let names = |number| ["k", "l"].map(|letter| format!("{letter}{number}"));
        Self {
            keyspace: Keyspace::new(shards, &settings(&mut rng)),
            rng,
            keys: types.iter().copied().zip((0..).map(names)).collect(),
        }
    }

    fn run_one_of(&mut self, lines: &str, key: usize, side: usize) -> Frame {
        let (lines, names): (Vec<_>, _) = (lines.split(';').collect(), &self.keys[key].1);
        let line = self.rng.choice(lines).unwrap();
        let line = (line.replace('K', &names[side])).replace('L', &names[1 - side]);
        self.keyspace.run(&line, &mut self.rng)
    }

    fn fill(&mut self, commands: usize) {
        for key in 0..self.keys.len() {
            let [make, fill, _] = self.keys[key].0;
            self.run_one_of(make, key, 0);
            (0..commands).for_each(|_| self.pass_time_and_run(fill, key, 0));
        }
    }

    fn pass_time_and_run(&mut self, lines: &str, key: usize, side: usize) {
        if self.rng.u8(..50) == 0 {
            self.keyspace.context.now += 1;
        }
        self.run_one_of(lines, key, side);
    }

    fn change(&mut self, side: usize) {
        let key = self.rng.usize(..self.keys.len());
        let lines = self.keys[key].0[1 + usize::from(self.rng.u8(..3) > 0)];
        self.pass_time_and_run(lines, key, side);
    }

    fn upheaval(&mut self) {
        let (key, side) = (self.rng.usize(..self.keys.len()), self.rng.usize(..2));
        self.keyspace.database = u16::from(self.rng.u8(..4) == 0);
        let Keyspace {
            shards, context, ..
        } = &mut self.keyspace;
        let shard = self.rng.choice(shards).unwrap();
        match self.rng.u16(..400) {
            0 => _ = self.run_one_of("flushall;flushdb", key, side),
            1..20 => _ = shard.sweep(context, 10),
            20..30 => _ = shard.defragment(self.rng.i64(0..1 << 40), |_| true),
            30..100 => _ = self.run_one_of(UPHEAVALS, key, side),
            100..150 => _ = self.run_one_of("set small## $;del small##", key, side),
            _ => self.change(side),
        }
    }

    /// Saves while `disturb` runs between the steps.
    fn check(&mut self, disturb: fn(&mut Self), what: &str) {
        let expected = self.keyspace.saved_whole();
        self.keyspace
            .begin(self.rng.choice([40, 100, 300]).unwrap());
        // Between two steps there is sometimes a burst, and otherwise little.
        let pace = self.rng.choice([2, 5, 20]).unwrap();
        let mut disturbances = 0..600;
        loop {
            let count = match self.rng.usize(..pace * 10) {
                0 => 60,
                draw => usize::from(draw < 20),
            };
            (disturbances.by_ref().take(count)).for_each(|_| disturb(self));
            if !self.keyspace.step(&mut self.rng) {
                break;
            }
        }
        let saved = load(&self.keyspace.finish());
        assert!(saved.keys().eq(expected.keys()), "{what}");
        for ((database, key), value) in &expected {
            let is_same = saved[&(*database, key.clone())] == *value;
            assert!(is_same, "{what}: {}", key.escape_ascii());
        }
    }
}

fn seeds(count: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let first = number("TESSERA_SEED").unwrap_or(0);
    first..first + number("TESSERA_ROUNDS").unwrap_or(count)
}

fn check_type(kind: Type) {
    for seed in seeds(6) {
        let mut trial = Trial::new(&[kind], 1, seed);
        for _ in 0..2 {
            trial.fill(150);
            trial.check(|trial| trial.change(0), &format!("seed {seed}"));
        }
        assert!(trial.keyspace.pieces > 0, "seed {seed}");
    }
}

macro_rules! for_each_type {
    ($($name:ident: $kind:ident,)*) => {$(
        #[test]
        fn $name() {
            check_type($kind);
        }
    )*};
}

for_each_type! {
    a_string_is_saved_as_it_was: STRING,
    a_hyperloglog_is_saved_as_it_was: COUNTER,
    a_list_is_saved_as_it_was: LIST,
    a_set_is_saved_as_it_was: SET,
    a_sorted_set_is_saved_as_it_was: SORTED_SET,
    a_hash_is_saved_as_it_was: HASH,
    a_hash_with_deadlines_is_saved_as_it_was: TIMED_HASH,
    a_stream_is_saved_as_it_was: STREAM,
    an_array_is_saved_as_it_was: ARRAY,
    a_ring_is_saved_as_it_was: RING,
    a_bloom_filter_is_saved_as_it_was: BLOOM,
    a_cuckoo_filter_is_saved_as_it_was: CUCKOO,
    a_count_min_sketch_is_saved_as_it_was: COUNT_MIN,
    a_top_k_is_saved_as_it_was: TOP_K,
    a_t_digest_is_saved_as_it_was: T_DIGEST,
    a_time_series_is_saved_as_it_was: TIME_SERIES,
    a_json_document_is_saved_as_it_was: JSON,
    a_vector_set_is_saved_as_it_was: VECTOR_SET,
}

#[test]
fn every_command_of_these_tests_can_succeed() {
    for kind in TYPES {
        let mut trial = Trial::new(&[kind], 1, 1);
        trial.fill(100);
        for line in kind[1].split(';').chain(kind[2].split(';')) {
            let succeeds = (0..300).any(|_| {
                trial.run_one_of(kind[0], 0, 0);
                let line = line.replace("xsetid K @", "xsetid K 9###");
                !matches!(trial.run_one_of(&line, 0, 0), Frame::Error(_))
            });
            assert!(succeeds, "{line}");
        }
    }
}

#[test]
fn large_keys_on_several_shards_are_saved_as_they_were_whatever_becomes_of_them() {
    for seed in seeds(6) {
        let mut trial = Trial::new(&TYPES, 3, seed);
        for _ in 0..2 {
            trial.fill(40);
            trial.check(Trial::upheaval, &format!("seed {seed}"));
        }
    }
}

#[test]
fn an_abandoned_snapshot_leaves_nothing_for_the_next() {
    for seed in seeds(4) {
        let mut trial = Trial::new(&TYPES, 3, seed);
        trial.fill(40);
        trial.keyspace.begin(100);
        for round in 0..200 {
            trial.upheaval();
            trial.keyspace.step(&mut trial.rng);
            if round > 100 {
                let shard = trial.rng.choice(&mut trial.keyspace.shards);
                shard.unwrap().abandon_snapshot();
            }
        }
        trial.keyspace.finish();
        trial.check(Trial::upheaval, &format!("seed {seed}"));
    }
}

#[test]
fn saving_changes_neither_the_data_nor_its_count_of_memory() {
    let mut trials = [(); 2].map(|()| Trial::new(&TYPES, 2, 1));
    trials.iter_mut().for_each(|trial| trial.fill(40));
    trials[1].keyspace.begin(100);
    let (mut rng, mut most_kept) = (Rng::with_seed(1), 0);
    for _ in 0..800 {
        let [plain, saved] = trials.each_mut().map(|trial| {
            trial.upheaval();
            let shards = trial.keyspace.shards.iter();
            shards.map(|shard| shard.usage().dataset).sum::<usize>()
        });
        assert_eq!(plain, saved);
        trials[1].keyspace.step(&mut rng);
        most_kept = most_kept.max(trials[1].keyspace.gauge.bytes());
    }
    assert!(most_kept > 0 && trials[0].keyspace.data() == trials[1].keyspace.data());
}

#[test]
fn many_small_keys_are_saved_once_each_as_they_were() {
    let churn: Type = [
        "set k0 0",
        "set key#### $;set key#### $ px #####",
        "del key####;append key#### $;persist key####;pexpire key#### #####;setbit key#### # 1",
    ];
    let mut trial = Trial::new(&[churn], 1, 1);
    trial.fill(6000);
    for round in 0..3 {
        trial.check(
            |trial| (0..10).for_each(|_| trial.change(0)),
            &format!("round {round}"),
        );
    }
}

/// The collections span many pages of cells, which the writes empty and use again for other sizes.
#[test]
fn steps_and_what_is_set_aside_stay_small_beside_a_large_value() {
    let long = "_".repeat(90);
    for [fill, change] in [
        ["sadd k $ a########L", "spop k 2;sadd k #########LL"],
        ["hset k a######## L", "hdel k a########;hset k ######### LL"],
        [
            "zadd k #### a########L",
            "zpopmax k 2;zadd k #### ########LL",
        ],
        ["rpush k L", "lpop k;rpop k;rpush k L"],
        ["xadd k * a L", "xadd k maxlen 9000 * a L"],
        ["arinsert k L", "arring k 10000 L"],
        ["append k L", "setbit k ####### 1"],
    ] {
        let (mut keyspace, mut rng) = (Keyspace::new(1, &Settings::default()), Rng::with_seed(1));
        let [fill, change] = [fill, change].map(|lines| lines.replace('L', &long));
        (0..10_000).for_each(|_| _ = keyspace.run(&fill, &mut rng));
        let (expected, size) = (keyspace.saved_whole(), keyspace.shards[0].usage().dataset);
        keyspace.largest_chunk = 0;
        keyspace.begin(STEP / 16);
        while keyspace.step(&mut rng) {
            for line in change.split(';').cycle().take(12) {
                keyspace.run(line, &mut rng);
            }
            assert!(keyspace.gauge.bytes() < size / 5, "{fill}");
        }
        assert!(keyspace.largest_chunk < STEP / 4, "{fill}");
        assert!(load(&keyspace.finish()) == expected, "{fill}");
    }
}

#[test]
fn one_long_element_takes_several_steps_even_if_it_is_removed_meanwhile() {
    for lines in [
        "rpush k a L b;rpop k 2",
        "sadd k a L b;srem k a L",
        "zadd k 1 a 2 L;zpopmax k",
        "hset k a b L L;hset k L c",
        "xadd k 1 a L;xdel k 1",
        "arset k 0 a L L L L b;ardelrange k 1 3",
    ] {
        let lines = lines.replace('L', &"long".repeat(500));
        let (fill, change) = lines.split_once(';').unwrap();
        for delay in 0..12 {
            let (mut keyspace, mut rng) =
                (Keyspace::new(1, &Settings::default()), Rng::with_seed(1));
            let settings = &mut keyspace.shards[0].settings;
            settings.list_max_listpack_size = 1;
            settings.hash_max_listpack.entries = 0;
            settings.set_max_listpack.entries = 0;
            settings.zset_max_listpack.entries = 0;
            settings.rdbcompression = delay % 2 == 0;
            keyspace.run(fill, &mut rng);
            let expected = keyspace.saved_whole();
            keyspace.largest_chunk = 0;
            keyspace.begin(300);
            (0..delay).for_each(|_| _ = keyspace.step(&mut rng));
            keyspace.run(change, &mut rng);
            assert!(load(&keyspace.finish()) == expected && keyspace.largest_chunk < 600);
        }
    }
}

#[test]
fn long_elements_that_move_or_go_are_not_copied() {
    for [fill, change] in [
        ["hset k ## L", "hdel k ##"],
        ["hset k ## L", "hset k ## short"],
        ["zadd k ## #L#", "zpopmin k"],
    ] {
        let (mut keyspace, mut rng) = (Keyspace::new(1, &Settings::default()), Rng::with_seed(1));
        let fill = fill.replace('L', &"long".repeat(2000));
        (0..100).for_each(|_| _ = keyspace.run(&fill, &mut rng));
        let (expected, size) = (keyspace.saved_whole(), keyspace.shards[0].usage().dataset);
        keyspace.begin(3000);
        for _ in 0..40 {
            keyspace.run(change, &mut rng);
            let held = keyspace.gauge.bytes() + keyspace.shards[0].usage().dataset;
            // One buffer may be partly used.
            assert!(held < size + 40_000, "{change}");
            keyspace.step(&mut rng);
        }
        assert!(load(&keyspace.finish()) == expected, "{change}");
    }
}

#[test]
fn a_step_takes_in_many_small_databases() {
    let settings = Settings {
        databases: 16_000,
        ..Settings::default()
    };
    let (mut keyspace, mut rng) = (Keyspace::new(1, &settings), Rng::with_seed(1));
    for database in 0..16_000 {
        keyspace.database = database;
        keyspace.run("set k #", &mut rng);
    }
    let expected = keyspace.data();
    keyspace.begin(STEP);
    let mut steps = 0;
    while keyspace.step(&mut rng) {
        keyspace.run("swapdb #### ####", &mut rng);
        steps += 1;
    }
    assert!(steps < 50 && load(&keyspace.finish()) == expected);
}
