//! The commands against naive models.

use std::collections::BTreeMap;

use fastrand::Rng;
use tessera_protocol::Frame;

use crate::testing::{Keyspace, load_keyspace};
use crate::types::time_series::Series;
use crate::{CompactionPolicy, Db, Settings};

type Model = BTreeMap<u64, f64>;

fn ask(keyspace: &mut Keyspace, line: &str) -> Frame {
    let mut words = line.split(' ');
    keyspace.call(words.next().unwrap().as_bytes(), words.collect())
}

fn items(frame: Frame) -> Vec<Frame> {
    match frame {
        Frame::Array(items) => items,
        other => panic!("{other:?} is not an array"),
    }
}

fn rows(frame: Frame) -> Vec<(u64, f64)> {
    let row = |row| match &items(row)[..] {
        [Frame::Integer(time), Frame::Status(value)] => (
            *time as u64,
            str::from_utf8(value).unwrap().parse().unwrap(),
        ),
        other => panic!("{other:?} is not a sample"),
    };
    items(frame).into_iter().map(row).collect()
}

fn assert_close(found: &[(u64, f64)], expected: &[(u64, f64)], what: &str) {
    let is_close = |((time, value), (own, wanted)): (&(u64, f64), &(u64, f64))| {
        time == own && ((value - wanted).abs() < 1e-6 || value.is_nan() && wanted.is_nan())
    };
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_close);
    assert!(agree, "{what}:\n{found:?}\n{expected:?}");
}

const AGGREGATORS: [&str; 14] = [
    "avg", "sum", "min", "max", "range", "count", "first", "last", "std.p", "std.s", "var.p",
    "var.s", "countall", "twa",
];

/// The line through the samples, where there is one.
fn line_at(model: &Model, time: u64) -> Option<f64> {
    let ((from, low), (to, high)) = (model.range(..=time).last()?, model.range(time..).next()?);
    Some(low + (high - low) * (time - from) as f64 / (to - from).max(1) as f64)
}

/// The value of the bucket from `start` up to `end`, in a range that stops at `to`.
fn aggregate(model: &Model, name: &str, (start, end): (u64, u64), to: u64) -> f64 {
    let values = Vec::from_iter(model.range(start..end.min(to + 1)).map(|(_, value)| *value));
    let (n, sum) = (values.len() as f64, values.iter().sum::<f64>());
    let spread: f64 = values.iter().map(|it| (it - sum / n).powi(2)).sum();
    let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().fold(f64::NAN, pick);
    match name {
        "sum" => sum,
        "count" | "countall" => n,
        "last" => *model.range(..end.min(to + 1)).last().unwrap().1,
        "twa" => {
            let points = Vec::from_iter((start..=end.min(to)).filter_map(|it| line_at(model, it)));
            let steps = points.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0);
            match points.len() {
                1 => points[0],
                len => steps.sum::<f64>() / (len - 1) as f64,
            }
        }
        _ if values.is_empty() => f64::NAN,
        "avg" => sum / n,
        "min" => extreme(f64::min),
        "max" => extreme(f64::max),
        "range" => extreme(f64::max) - extreme(f64::min),
        "first" => values[0],
        "var.p" => spread / n,
        "std.p" => (spread / n).sqrt(),
        "var.s" => spread / (n - 1.0).max(1.0),
        _ => (spread / (n - 1.0).max(1.0)).sqrt(),
    }
}

/// The rows of a range. `grid` is a bucket's duration and an alignment below that.
fn buckets(
    model: &Model,
    name: &str,
    (from, to): (u64, u64),
    (duration, alignment): (u64, u64),
    reports_empty: bool,
) -> Vec<(u64, f64)> {
    let mut times = Vec::from_iter(model.range(from..=to).map(|(time, _)| *time));
    if reports_empty && name == "twa" {
        times = Vec::from_iter((from..=to).filter(|time| line_at(model, *time).is_some()));
    } else if let ([first, .., last], true) = (&times[..], reports_empty) {
        times = Vec::from_iter(*first..=*last);
    }
    let end = |time: &u64| {
        (alignment..)
            .step_by(duration as usize)
            .find(|end| end > time)
    };
    let mut ends = Vec::from_iter(times.iter().filter_map(end));
    ends.dedup();
    let row = |end: u64| {
        let start = end.saturating_sub(duration);
        (start, aggregate(model, name, (start.max(from), end), to))
    };
    ends.into_iter().map(row).collect()
}

/// Adds or deletes some samples of the series `s`, whose policy is to sum.
fn change(keyspace: &mut Keyspace, model: &mut Model, retention: u64, rng: &mut Rng) {
    let last = model.keys().next_back().copied().unwrap_or(0);
    if rng.u8(..10) == 0 {
        let from = rng.u64(..=last + 3);
        let to = from + rng.u64(..40);
        let gone = model.extract_if(from..=to, |_, _| true).count();
        let reply = ask(keyspace, &format!("ts.del s {from} {to}"));
        return assert_eq!(reply, Frame::Integer(gone as i64));
    }
    let time = match rng.u8(..4) {
        0 => rng.u64(..=last),
        _ => last + rng.u64(..4) * rng.u64(..8),
    };
    let value = f64::from(rng.i8(..)) / 4.0;
    let reply = ask(keyspace, &format!("ts.add s {time} {value}"));
    assert_eq!(
        reply == Frame::Integer(time as i64),
        time + retention >= last
    );
    *model.entry(time).or_default() += value;
    model.retain(|own, _| own + retention >= last.max(time));
}

#[test]
fn ranges_are_those_of_a_map() {
    for seed in 0..12 {
        let (mut keyspace, rng) = (
            Keyspace::new(1, &Settings::default()),
            &mut Rng::with_seed(seed),
        );
        let (mut model, retention) = (Model::new(), rng.choice([150, 1 << 40]).unwrap());
        let options = format!("retention {retention} chunk_size 48 duplicate_policy sum");
        ask(&mut keyspace, &format!("ts.create s {options}"));
        for _ in 0..120 {
            change(&mut keyspace, &mut model, retention, rng);
            let from = rng.u64(..=model.keys().next_back().copied().unwrap_or(0));
            let (to, duration) = (from + rng.u64(..150), rng.u64(1..30));
            let (name, grid) = (
                rng.choice(AGGREGATORS).unwrap(),
                (duration, rng.u64(..duration)),
            );
            let (count, reports_empty) = (rng.choice([1, 3, 999]).unwrap(), rng.bool());
            let mut line = format!("s {from} {to} count {count}");
            let mut expected =
                Vec::from_iter(model.range(from..=to).map(|(time, it)| (*time, *it)));
            if rng.u8(..5) > 0 {
                line += &format!(" align {} aggregation {name} {duration}", grid.1);
                line += if reports_empty { " empty" } else { "" };
                expected = buckets(&model, name, (from, to), grid, reports_empty);
            }
            for command in ["ts.range", "ts.revrange"] {
                let found = rows(ask(&mut keyspace, &format!("{command} {line}")));
                let what = format!("seed {seed}, {command} {line}");
                assert_close(&found, &expected[..count.min(expected.len())], &what);
                expected.reverse();
            }
        }
    }
}

#[test]
fn a_destination_is_the_aggregate_of_its_source_through_late_samples_and_deletions() {
    for (seed, name) in (0..).zip(AGGREGATORS) {
        let (mut keyspace, rng) = (
            Keyspace::new(3, &Settings::default()),
            &mut Rng::with_seed(seed),
        );
        let (mut model, grid) = (Model::new(), (rng.u64(5..30), rng.u64(..5)));
        ask(
            &mut keyspace,
            "ts.create s chunk_size 48 duplicate_policy sum",
        );
        ask(&mut keyspace, "ts.create d chunk_size 48");
        let (duration, alignment) = grid;
        let rule = format!("ts.createrule s d aggregation {name} {duration} {alignment}");
        ask(&mut keyspace, &rule);
        for _ in 0..150 {
            change(&mut keyspace, &mut model, 1 << 40, rng);
            let mut expected = buckets(&model, name, (0, 1 << 40), grid, false);
            assert_close(
                &rows(ask(&mut keyspace, "ts.range d - + latest")),
                &expected,
                name,
            );
            expected.pop();
            assert_close(&rows(ask(&mut keyspace, "ts.range d - +")), &expected, name);
        }
    }
}

/// `d` gets the aggregates of `s`.
fn with_rule(options: &str, name: &str, duration: u64) -> Keyspace {
    let mut keyspace = Keyspace::new(2, &Settings::default());
    ask(
        &mut keyspace,
        &format!("ts.create s duplicate_policy sum {options}"),
    );
    ask(&mut keyspace, "ts.create d");
    ask(
        &mut keyspace,
        &format!("ts.createrule s d aggregation {name} {duration}"),
    );
    keyspace
}

#[test]
fn a_deletion_corrects_the_time_weighted_averages_beside_it() {
    for seed in 0..20 {
        let (mut keyspace, rng) = (with_rule("", "twa", 10), &mut Rng::with_seed(seed));
        let mut last = 0;
        for _ in 0..60 {
            last += rng.u64(1..15);
            let value = if rng.u8(..9) == 0 {
                f64::NAN
            } else {
                rng.i8(..).into()
            };
            ask(&mut keyspace, &format!("ts.add s {last} {value}"));
            let from = rng.u64(..last * 3);
            ask(
                &mut keyspace,
                &format!("ts.del s {from} {}", from + rng.u64(..15)),
            );
            let expected = rows(ask(&mut keyspace, "ts.range s - + aggregation twa 10"));
            let mut found = rows(ask(&mut keyspace, "ts.range d - + latest"));
            found.pop_if(|(_, value)| value.is_nan());
            assert_close(&found, &expected, &format!("seed {seed}"));
        }
    }
}

#[test]
fn a_range_finds_the_neighbours_of_a_time_weighted_average_beyond_nan() {
    let mut keyspace = with_rule("", "twa", 10);
    ask(
        &mut keyspace,
        "ts.madd s 0 0 s 5 nan s 20 20 s 35 nan s 40 0",
    );
    for command in ["ts.range", "ts.revrange"] {
        let found = rows(ask(
            &mut keyspace,
            &format!("{command} s 10 30 aggregation twa 100"),
        ));
        assert_eq!(found, [(0, 15.0)]);
    }
}

#[test]
fn a_late_sample_keeps_the_share_of_those_that_the_retention_has_taken() {
    for name in AGGREGATORS {
        let (mut keyspace, mut model) = (with_rule("retention 20", name, 100), Model::new());
        let mut add = |keyspace: &mut Keyspace, time: u64, value: f64| {
            ask(keyspace, &format!("ts.add s {time} {value}"));
            *model.entry(time).or_default() += value;
            aggregate(&model, name, (0, 100), u64::MAX - 1)
        };
        let early = [(1, 50.0), (9, -40.0), (80, 3.0), (90, 4.0), (95, 7.0)];
        for (time, value) in early.into_iter().chain([(85, 6.0), (95, 60.0)]) {
            let expected = [(0, add(&mut keyspace, time, value))];
            assert_close(
                &rows(ask(&mut keyspace, "ts.range d - + latest")),
                &expected,
                name,
            );
        }
        // Of a closed bucket only the value is left, from which no mean follows.
        let closed = add(&mut keyspace, 101, 1.0);
        let amended = add(&mut keyspace, 97, -50.0);
        let follows = ["sum", "count", "countall", "min", "max", "first", "last"].contains(&name);
        let expected = [(0, if follows { amended } else { closed })];
        assert_close(&rows(ask(&mut keyspace, "ts.range d - +")), &expected, name);
    }
}

#[test]
fn a_bucket_that_has_lost_samples_to_the_retention_stays_closed() {
    let mut keyspace = with_rule("retention 20", "sum", 100);
    ask(&mut keyspace, "ts.madd s 1 1 s 95 2 s 105 4");
    assert_eq!(ask(&mut keyspace, "ts.del s 100 +"), Frame::Integer(1));
    assert_eq!(
        rows(ask(&mut keyspace, "ts.range d - + latest")),
        [(0, 3.0)]
    );
    ask(&mut keyspace, "ts.madd s 110 8 s 200 16");
    assert_eq!(
        rows(ask(&mut keyspace, "ts.range d - +")),
        [(0, 3.0), (100, 8.0)]
    );
}

#[test]
fn a_bucket_that_opens_again_takes_only_its_own_sample() {
    let mut keyspace = with_rule("", "sum", 10);
    ask(&mut keyspace, "ts.madd s 1 1 s 11 2 d 90 9");
    ask(&mut keyspace, "ts.del s 10 +");
    ask(&mut keyspace, "rename d count");
    assert_eq!(rows(ask(&mut keyspace, "ts.range count - +")), [(90, 9.0)]);
}

const UPHEAVALS: &str = "ts.add k# ## 1 labels a # b #;ts.add k# ### 1 labels a #;ts.create k# labels b #;\
    ts.alter k# labels a # a #;ts.alter k# labels;ts.createrule k# k# aggregation sum ##;\
    ts.createrule k# k# aggregation max ##;ts.deleterule k# k#;ts.del k# ## ###;ts.incrby k# 1 timestamp ###;\
    rename k# k#;move k# 0;move k# 1;copy k# k# replace;copy k# k# db 1;del k#;set k# x;pexpire k# #;\
    sunionstore k# none;sadd set a;sunionstore k# set";

/// What the observer keeps must be what a walk through the keys finds.
#[test]
fn the_index_and_the_notes_follow_every_change() {
    let (mut keyspace, rng) = (
        Keyspace::new(3, &Settings::default()),
        &mut Rng::with_seed(1),
    );
    let (lines, mut noted) = (Vec::from_iter(UPHEAVALS.split(';')), BTreeMap::new());
    let (mut matches, mut partners) = (0, 0);
    for _ in 0..8000 {
        (keyspace.database, keyspace.context.now) = (rng.u16(..5) / 4, keyspace.context.now + 1);
        match rng.u16(..600) {
            0 => _ = keyspace.run(rng.choice(["flushdb", "flushall"]).unwrap(), rng),
            1..4 => _ = keyspace.run("swapdb 0 1", rng),
            4..7 => {
                keyspace.begin(100);
                let loaded = load_keyspace(&keyspace.finish(), 3).shards;
                Db::new(&mut keyspace.shards, &mut keyspace.context).replace_keys(loaded);
            }
            7..20 => _ = keyspace.shards[rng.usize(..3)].sweep(&mut keyspace.context, 9),
            _ => _ = keyspace.run(rng.choice(&lines).unwrap(), rng),
        }
        for note in keyspace.context.partner_notes.drain(..) {
            let name = (note.database, note.key.to_vec());
            noted.remove(&name);
            noted.extend(note.confined_times.map(|times| (name, times)));
        }
        let (values, absent) = ([rng.u8(b'1'..=b'9'), b'5'], [rng.u8(b'1'..=b'9')]);
        let (mut keys, mut paired) = (Vec::new(), BTreeMap::new());
        for (database, table) in keyspace.shards.iter().flat_map(|it| it.tables.iter()) {
            for (entry, series) in table.entries().filter_map(|it| Some((it, Series::of(it)?))) {
                let has = |label| series.labels.iter().any(|own| own == label);
                if values.chunks(1).any(|value| has((b"a", value)))
                    && !has((b"b", &absent))
                    && database == keyspace.database
                    && !entry.is_expired(keyspace.context.now)
                {
                    keys.push(Frame::Bulk(entry.key().into()));
                }
                if series.partners().next().is_some() {
                    paired.insert((database, entry.key().to_vec()), series.confined_times());
                }
            }
        }
        keys.sort();
        (matches, partners) = (matches + keys.len(), partners + paired.len());
        let [value, absent] = [values[0], absent[0]].map(char::from);
        let found = ask(
            &mut keyspace,
            &format!("ts.queryindex a=({value},5) b!={absent}"),
        );
        assert_eq!((items(found), &noted), (keys, &paired));
    }
    assert!(matches > 1000 && partners > 1000, "{matches}, {partners}");
}

#[test]
fn in_a_cluster_no_rule_leaves_its_slot() {
    let mut standalone = Keyspace::new(2, &Settings::default());
    for line in [
        "ts.create a",
        "ts.create b",
        "ts.createrule a b aggregation sum 10",
    ] {
        ask(&mut standalone, line);
    }
    let mut settings = Settings {
        cluster_enabled: true,
        ..Settings::default()
    };
    settings.time_series.compaction_policy = CompactionPolicy::parse(b"sum:10m:0m").unwrap();
    let mut node = Keyspace::new(2, &settings);
    Db::new(&mut node.shards, &mut node.context).replace_keys(standalone.shards);
    for key in ["a", "c", "{d}"] {
        ask(&mut node, &format!("ts.add {key} 1 1"));
        ask(&mut node, &format!("ts.add {key} 11 1"));
    }
    assert_eq!(rows(ask(&mut node, "ts.range b - + latest")), []);
    assert_eq!(rows(ask(&mut node, "ts.range {d}_SUM_10 - +")), [(0, 1.0)]);
    assert_eq!(ask(&mut node, "dbsize"), Frame::Integer(5));
    assert!(node.context.partner_notes.is_empty());
}

#[test]
fn values_are_written_as_the_module_writes_them() {
    let mut keyspace = Keyspace::new(1, &Settings::default());
    let texts = "0 -0 20.5 1000000000000000 9E15 9007199254740992 12345678901234568 1E17 2.5E-1 \
        1E-1 -1.25E-3 1E-5 1.5E-7 5E-324 1.7976931348623157E308 NaN";
    for (time, text) in texts.split(' ').enumerate() {
        ask(&mut keyspace, &format!("ts.add s {time} {text}"));
        let reply = items(ask(&mut keyspace, "ts.get s"));
        assert_eq!(reply[1], Frame::Status(text.into()));
    }
}

#[test]
fn the_extremes_of_time_overflow_nothing_and_endless_gaps_are_refused() {
    let (mut keyspace, max) = (Keyspace::new(2, &Settings::default()), i64::MAX);
    ask(&mut keyspace, "ts.create d");
    ask(&mut keyspace, "ts.add s 0 1 labels a b");
    ask(
        &mut keyspace,
        &format!("ts.createrule s d aggregation twa {max} {}", max - 1),
    );
    ask(&mut keyspace, &format!("ts.madd s 1 1 s {max} 3 s 2 1"));
    let widest = format!("align 5 aggregation twa {max} buckettimestamp + empty");
    let found = rows(ask(&mut keyspace, &format!("ts.revrange s - + {widest}")));
    assert_eq!(found, [(max as u64, 2.0), (max as u64, 1.0)]);
    for line in ["ts.range s - + GAPS", "ts.mrevrange - + GAPS filter a=b"] {
        let reply = ask(
            &mut keyspace,
            &line.replace("GAPS", "aggregation avg 1 empty"),
        );
        assert!(matches!(reply, Frame::Error(text) if text.ends_with(b"10000000 values")));
    }
    let first = ask(
        &mut keyspace,
        "ts.range s - + count 5 aggregation sum 1 empty",
    );
    assert_eq!(rows(first).len(), 5);
    assert_eq!(ask(&mut keyspace, "ts.del s - +"), Frame::Integer(4));
    assert_eq!(rows(ask(&mut keyspace, "ts.range d - + latest")), []);
}

/// RedisTimeSeries takes 5.4, 9.6 and 17.9 bytes.
#[test]
fn a_sample_of_a_slow_walk_takes_few_bytes() {
    for (scale, encoding, most) in [
        (1.0, "compressed", 2.5),
        (10.0, "compressed", 7.5),
        (10.0, "uncompressed", 11.0),
    ] {
        let (mut keyspace, rng) = (
            Keyspace::new(1, &Settings::default()),
            &mut Rng::with_seed(1),
        );
        for key in 0..10 {
            let mut level = 200;
            let labels = format!("labels metric temp host h{key} zone z");
            ask(
                &mut keyspace,
                &format!("ts.create {key} encoding {encoding} {labels}"),
            );
            let samples = (1_700_000_000..).take(1000).map(|second: u64| {
                level += rng.i32(-3..=3);
                format!(" {key} {second}000 {}", f64::from(level) / scale)
            });
            ask(
                &mut keyspace,
                &format!("ts.madd{}", String::from_iter(samples)),
            );
        }
        let bytes = keyspace.shards[0].usage().dataset as f64 / 10_000.0;
        assert!(
            (1.0..most).contains(&bytes),
            "{bytes} for {encoding} / {scale}"
        );
    }
}
