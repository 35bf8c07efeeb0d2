//! The figures of single runs.

use super::{MS, Model};
use crate::options::Options;
use crate::run::Run;
use crate::study::findings::Limit;

/// It serves 1,000 commands a second.
pub(super) fn slow_server() -> Model {
    Model {
        service: MS,
        ..Model::default()
    }
}

#[track_caller]
pub(super) fn assert_near(found: f64, expected: f64) {
    assert!(
        (found / expected - 1.0).abs() < 0.012,
        "{found}, not {expected}"
    );
}

/// The median, the 99th percentile and the maximum, in milliseconds.
fn millis(run: &Run) -> [f64; 3] {
    let latency = run.total.latency_us.unwrap();
    [latency.p50, latency.p99, latency.max].map(|micros| micros / 1e3)
}

#[test]
fn a_closed_loop_finds_the_capacity_and_the_queue() {
    let run = slow_server().run("-c 4 -P 2 -d 2s --warmup 100ms");
    assert_near(run.operations_per_second, 1000.0);
    millis(&run).iter().for_each(|it| assert_near(*it, 8.0));
    assert_eq!((run.rate_missed, Limit::of(&run)), (false, None));
}

#[test]
fn a_rate_that_is_met_is_exact_and_has_the_known_delay() {
    let distant = Model {
        distance: 200 * MS,
        ..slow_server()
    };
    let run = distant.run("-c 2 -P 200 --rate 700 -d 1s");
    assert_eq!(
        (run.operations, run.unsent, run.rate_missed),
        (700, 0, false)
    );
    millis(&run).iter().for_each(|it| assert_near(*it, 201.0));
    let run = slow_server().run("-c 2 --rate 10 -n 10");
    assert_eq!((run.seconds, run.operations_per_second), (1.0, 10.0));
}

#[test]
fn the_warm_up_is_sent_but_not_counted() {
    let settings = Options::of("-n 10 -c 2 --rate 500 --warmup 100ms").settings;
    let (run, server) = slow_server().simulate(&settings);
    assert_eq!((server.log.len(), run.total.count), (60, 10));
}

#[test]
fn the_backlog_of_the_warm_up_does_not_take_the_measured_time() {
    let run = slow_server().run("-c 4 --rate 1M --warmup 1s -d 3s");
    assert_near(run.operations_per_second, 1000.0);
    assert_eq!(run.operations + run.unsent, 3_000_000);
    assert_near(millis(&run)[1], 0.99 * 3100.0);
    assert!(run.rate_missed);
}

#[test]
fn a_rate_is_missed_wherever_the_backlog_waits() {
    for load in ["-d 1s", "-n 1200", "-d 1s -P 1000"] {
        let missed = |rate| {
            slow_server()
                .run(&format!("-c 2 --rate {rate} {load}"))
                .rate_missed
        };
        assert_eq!((missed(1000), missed(1200)), (false, true), "{load}");
    }
}

#[test]
fn every_request_is_sent_however_late_unless_a_duration_ends_first() {
    for limit in ["", "-d 2s"] {
        let run = slow_server().run(&format!("-c 2 --rate 1M -n 1000 {limit}"));
        assert_eq!(
            (run.operations, run.unsent, run.rate_missed),
            (1000, 0, true)
        );
    }
}

#[test]
fn a_pause_shows_in_every_operation_that_it_delayed() {
    let pausing = Model {
        service: MS / 1000,
        pause: 4000 * MS..6000 * MS,
        ..Model::default()
    };
    let run = pausing.run("-c 1 --rate 200 -d 10s");
    // A fifth of the operations waited, for anything up to two seconds.
    assert_near(run.total.latency_us.unwrap().p90 / 1e3, 1000.0);
    assert_near(millis(&run)[1], 1900.0);
    assert_near(run.total.latency_us.unwrap().mean / 1e3, 200.0);
    assert!(millis(&run)[0] < 0.01 && !run.rate_missed);

    assert_eq!(run.outages.len(), 1);
    assert_near(run.outages[0].from_seconds, 4.0);
    assert_near(run.outages[0].seconds, 2.0);
    let slow: Vec<_> = (run.timeline.iter().filter(|it| it.max_us > Some(1e3))).collect();
    assert_eq!((slow.len(), slow[0].seconds), (1, 6.016));
}

#[test]
fn a_pause_at_the_very_end_leaves_nothing_out() {
    let pausing = Model {
        pause: 9950 * MS..12_000 * MS,
        ..slow_server()
    };
    let run = pausing.run("-c 1 --rate 200 -d 10s");
    assert_eq!(
        (run.operations, run.late, run.rate_missed),
        (2000, 10, false)
    );
    assert!(run.total.latency_us.unwrap().p99_9 > 2e6);
}

#[test]
fn a_stall_leaves_partial_results() {
    let stalling = Model {
        pause: 1000 * MS..u64::MAX / 2,
        ..slow_server()
    };
    let run = stalling.run("-c 3 -d 10s --timeout 2s");
    assert_eq!(
        run.heading.partial.as_deref(),
        Some("no reply within 2s (--timeout)")
    );
    assert_eq!((run.operations, run.unanswered), (1000, 3));
    assert_near(run.seconds_without_service(), 2.01);
}

#[test]
fn a_limit_that_is_not_the_servers_is_named() {
    let busy_generator = Model {
        generator_cost: MS,
        ..Model::default()
    };
    let distant = Model {
        distance: 10 * MS,
        ..Model::default()
    };
    for (model, limit) in [
        (busy_generator, Some(Limit::GeneratorCpu)),
        (distant, Some(Limit::InFlight)),
        (slow_server(), None),
    ] {
        let run = model.run("-c 8 --rate 2000 -d 500ms");
        assert_eq!((run.rate_missed, Limit::of(&run)), (true, limit));
    }
}
