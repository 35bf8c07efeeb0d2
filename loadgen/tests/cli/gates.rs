//! Objectives, baselines, merging, and the files that they read and write.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::mock::record;
use crate::{Run, assert_fails, report};

/// Each is of `-n 20 -c 2`. Every later version must read them, so they are never rewritten.
const FIXTURES: [&str; 2] = [
    concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/without-histograms.json"
    ),
    concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/two-rounds.json"
    ),
];

#[test]
fn objectives_set_the_exit_status_and_head_the_page() {
    let port = record("$-1\r\n").0;
    let held = report(
        port,
        "-n 20 -c 2 --objective 'max<1h,GET:hits<=0%,throughput>0'",
        0,
    );
    assert_eq!(held["objectives"].as_array().unwrap().len(), 3);
    let missed = Run::new(port, "-n 20 -c 2 --objective 'p99<1ns' --html -");
    assert!(missed.code == 4 && missed.stderr.contains("p99<1ns was missed"));
    let place = |text| missed.stdout.find(text).unwrap();
    assert!(
        place("p99&lt;1ns was missed") < place("<table") && place("Valkey 9.9") < place("<svg")
    );

    let port = record("-ERR no\r\n").0;
    report(port, "-n 20 -c 2 --objective 'errors<=100%'", 0);
    report(port, "-n 20 -c 2 --objective 'errors<1%'", 4);
}

#[test]
fn saved_reports_are_baselines() {
    let port = record("+OK\r\n").0;
    for fixture in FIXTURES {
        let run = Run::new(port, &format!("-n 20 -c 2 --baseline '{fixture}' --json -"));
        let study: Value = serde_json::from_str(&run.stdout).unwrap();
        let comparisons = study["comparisons"].as_array().unwrap();
        assert_eq!(
            (comparisons.len(), &study["summary"][0]["rounds"]),
            (3, &5.into())
        );
        let has_regressed = comparisons.iter().any(|it| it["verdict"] == "regression");
        assert_eq!(run.code, if has_regressed { 4 } else { 0 });
        let page = Run::with(&[], &format!("--merge '{fixture}' --html -"));
        assert!(page.code == 0 && page.stdout.contains("Latency over time"));
    }
}

#[test]
fn a_regression_from_a_saved_report_fails() {
    let folder = tempfile::tempdir().unwrap();
    let saved: Value = serde_json::from_slice(&fs::read(FIXTURES[1]).unwrap()).unwrap();
    let [fast, slow] = [100.0, 150.0].map(|p99| {
        let (mut saved, path) = (saved.clone(), folder.path().join(p99.to_string()));
        for (round, noise) in [1.0, 1.001].into_iter().enumerate() {
            saved["runs"][round]["total"]["latency_us"]["p99"] = (p99 * noise).into();
        }
        fs::write(&path, saved.to_string()).unwrap();
        path.display().to_string()
    });
    let compare =
        |options: &str| Run::with(&[], &format!("--merge {slow} --baseline {fast} {options}"));
    assert!(
        compare("")
            .stderr
            .contains("regression: p99 went from 0.100 ms to 0.150 ms, +50.0%")
    );
    assert_eq!((compare("").code, compare("--tolerance 60%").code), (4, 0));
}

#[test]
fn what_cannot_be_judged_is_refused_before_any_load() {
    let (port, log) = record("+OK\r\n");
    let baseline = format!("--baseline '{}'", FIXTURES[0]);
    for (options, cause) in [
        (format!("{baseline} -c 3"), "--connections was 2, and is 3"),
        (format!("{baseline} -c 2 --mix get"), "--mix was not set"),
        (
            format!("{baseline} -c 2 --repeat 1"),
            "cannot tell a change from noise",
        ),
        (format!("{baseline} --sweep connections=2"), "no result for"),
        (format!("{baseline} -c 2 --find-rate"), "only one of"),
        ("--baseline-target a".into(), "one of several targets"),
        ("--objective HGET:p99<1s".into(), "does not send"),
        ("--sweep rate=1,2 --find-rate".into(), "sets the pace"),
        ("--start-at 2020-01-01T00:00:00".into(), "has passed"),
        ("--speed 2".into(), "need --replay"),
        ("--merge a -c 1".into(), "sends no load"),
    ] {
        assert_fails(port, &options, cause);
    }
    assert!(log.lock().unwrap().is_empty());
}

#[test]
fn a_search_and_a_sweep_draw_latency_against_throughput() {
    let port = record("+OK\r\n").0;
    for plan in ["--sweep pipeline=1,4 -x 2", "--find-rate --rate 4000"] {
        let page = Run::new(port, &format!("{plan} -n 4 -c 1 --html -")).stdout;
        assert!(page.contains("Latency against throughput"), "{plan}");
    }
}

#[test]
fn reports_are_merged_and_damaged_ones_refused() {
    let (port, folder) = (record("$-1\r\n").0, tempfile::tempdir().unwrap());
    let save = |name: &str, report: &Value| {
        fs::write(folder.path().join(name), report.to_string()).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (first, second) = (
        report(port, "-n 30 -c 2 --mix get", 0),
        report(port, "-n 12 -c 1 --mix del", 0),
    );
    let merge = |other: &Value| {
        Run::with(
            &[],
            &format!(
                "--merge {} {} --json -",
                save("a", &first),
                save("b", other)
            ),
        )
    };
    let sum: Value = serde_json::from_str(&merge(&second).stdout).unwrap();
    assert_eq!(
        (&sum["total"]["misses"], &sum["commands"][1]["count"]),
        (&42.into(), &12.into())
    );
    assert_eq!(
        (&sum["settings"]["connections"], &sum["settings"]["mix"]),
        (&3.into(), &"get + del".into())
    );

    assert!(merge(&first).stderr.contains("twice"));
    let mut huge = BASE64_STANDARD
        .decode(second["total"]["histogram"].as_str().unwrap())
        .unwrap();
    huge[4] = 0xff;
    for (field, value, cause) in [
        (
            "/total/histogram",
            BASE64_STANDARD.encode(huge).into(),
            "a histogram is damaged",
        ),
        ("/seconds", 1e12.into(), "out of range"),
        ("/operations", u64::MAX.into(), "out of range"),
        ("/total", Value::Null, "is not a report"),
    ] {
        let mut damaged = second.clone();
        *damaged.pointer_mut(field).unwrap() = value;
        let run = merge(&damaged);
        assert!(
            run.code == 1 && run.stderr.contains(cause),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn the_histogram_log_has_every_command_once_in_its_intervals() {
    let load = "-n 300 --rate 3000 --allow-missed-rate -c 2 --mix get --hdr-log -";
    let log = Run::new(record("+OK\r\n").0, load).stdout;
    let (mut in_intervals, mut tagged) = (0, Vec::new());
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            let bytes = BASE64_STANDARD
                .decode(interval.encoded_histogram())
                .unwrap();
            let histogram: Histogram<u64> =
                Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
            match interval.tag() {
                Some(tag) => tagged.push((tag.as_str(), histogram.len())),
                None => in_intervals += histogram.len(),
            }
        }
    }
    assert_eq!(
        (in_intervals, &tagged[..]),
        (300, &[("GET", 300), ("total", 300)][..])
    );
}
