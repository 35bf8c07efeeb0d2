//! Searches, sweeps, gates, replays and merges.

use std::fs;

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::tests::{assert_near, slow_server};
use super::{MS, Model};
use crate::options::{Options, Settings};
use crate::run::Run;
use crate::study::baseline::Verdict;
use crate::study::findings::{Limit, Severity};
use crate::study::runner::{Bench, conduct};
use crate::study::{Judge, Study};

/// Gives the model for each run of a target.
struct Models<F>(F);

impl<F: FnMut(usize) -> Model> Bench for Models<F> {
    fn run(&mut self, target: usize, settings: &Settings, _: &str) -> Result<Run> {
        Ok(self.0(target).simulate(settings).0)
    }

    fn show(&mut self, _: &Run) {}
}

fn study(options: &str, labels: &[&str], model: impl FnMut(usize) -> Model) -> Study {
    let options = Options::of(options);
    let labels: Vec<_> = labels.iter().map(|label| label.to_string()).collect();
    let mut study = conduct(&options, &labels, &mut Models(model));
    Judge::new(&options.gate).unwrap().judge(&mut study);
    study
}

fn serving_in(service: u64) -> Model {
    Model {
        service,
        ..Model::default()
    }
}

#[test]
fn the_search_finds_each_targets_capacity() {
    let options = "--find-rate --objective p99<6ms -c 8 -d 1s";
    let study = study(options, &["a", "b"], |target| {
        serving_in([2 * MS, 4 * MS][target])
    });
    for (subject, capacity) in [("a", 500), ("b", 250)] {
        let found = study
            .capacities
            .iter()
            .find(|it| it.subject == subject)
            .unwrap();
        assert!((capacity * 98 / 100..=capacity * 101 / 100).contains(&found.rate.unwrap()));
        assert!(found.fails_at > Some(capacity) && found.limit.is_none());
    }
    assert_eq!(study.severity(), Severity::Warning);
    assert!(study.objectives.iter().all(|it| it.held));
}

#[test]
fn an_objective_can_end_the_search_below_the_capacity() {
    let pausing = |_| Model {
        pause: 200 * MS..300 * MS,
        ..serving_in(2 * MS)
    };
    // The pause leaves a queue for 0.1 s / (1 - load). That is a quarter of the run at 60% load.
    let study = study(
        "--find-rate --objective p75<3ms -c 8 -d 1s",
        &["a"],
        pausing,
    );
    let found = &study.capacities[0];
    assert!(
        (290..=305).contains(&found.rate.unwrap()),
        "{:?}",
        found.rate
    );
    assert!(found.cause.as_ref().unwrap().starts_with("p75 was"));
}

#[test]
fn a_search_says_when_nothing_holds_and_when_the_generator_is_the_limit() {
    let none = study("--find-rate --objective p99<1ms -c 2 -d 1s", &["a"], |_| {
        serving_in(4 * MS)
    });
    assert_eq!(
        (none.capacities[0].rate, none.severity()),
        (None, Severity::Miss)
    );
    let busy = |_| Model {
        generator_cost: 4 * MS,
        ..Model::default()
    };
    let limited = study("--find-rate -c 8 -d 1s", &["a"], busy);
    assert_eq!(limited.capacities[0].limit, Some(Limit::GeneratorCpu));
    assert!(
        limited.findings[0]
            .text
            .contains("the load generator is itself the limit")
    );
}

#[test]
fn rounds_steps_and_targets_take_turns() {
    let options = "--sweep connections=1,4 --repeat 2 -n 500 --objective p50<2ms";
    let study = study(options, &["a", "b"], |_| slow_server());
    let place = |run: &Run| {
        format!(
            "{}{}",
            run.heading.target, run.heading.settings["connections"]
        )
    };
    assert_eq!(
        study.runs.iter().map(place).collect::<Vec<_>>().join(" "),
        "a1 b1 a4 b4 b1 a1 b4 a4"
    );
    let held: Vec<_> = study
        .objectives
        .iter()
        .map(|it| (&it.subject[..], it.held))
        .collect();
    assert_eq!(
        held[..2],
        [("a, connections=1", true), ("a, connections=4", false)]
    );
    assert_near(study.objectives[1].measured.unwrap().value, 4000.0);
}

#[test]
fn a_step_that_misses_its_rate_is_one_finding_for_all_its_rounds() {
    let study = study("--sweep rate=100,1000 -x 3 -c 4 -d 500ms", &["a"], |_| {
        serving_in(4 * MS)
    });
    let found: Vec<_> = study.findings.iter().map(ToString::to_string).collect();
    assert_eq!((found.len(), study.severity()), (1, Severity::Miss));
    assert!(
        found[0]
            .starts_with("a, rate=1000: the rate was missed (in 3 of 3 rounds): 250 operations")
    );
}

#[test]
fn noise_is_no_regression_but_a_slower_server_is() {
    let mut random = SmallRng::seed_from_u64(1);
    let mut verdicts = |slowdown: f64| {
        let mut model = |target| {
            let noise = random.random_range(0.8..1.25);
            serving_in((1e6 * noise * [1.0, slowdown][target]) as u64)
        };
        let each = (0..30).map(|_| {
            study(
                "-c 1 -n 5 --baseline-target old",
                &["old", "new"],
                &mut model,
            )
        });
        each.flat_map(|study| study.comparisons)
            .map(|it| it.verdict)
            .collect::<Vec<_>>()
    };
    let same = verdicts(1.0);
    assert!(same.contains(&Verdict::Inconclusive) && !same.contains(&Verdict::Regression));
    assert_eq!(verdicts(2.0), [Verdict::Regression; 90]);
    assert_eq!(verdicts(0.5), [Verdict::Improvement; 90]);
}

/// When each command of a capture arrives, in milliseconds, and the run.
fn replay(capture: &str, options: &str, model: &Model) -> (Vec<u64>, Run) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, capture).unwrap();
    let options = Options::of(&format!("--replay {} {options}", file.path().display()));
    let (run, server) = model.simulate(&options.settings);
    (server.log.iter().map(|(time, ..)| time / MS).collect(), run)
}

#[test]
fn a_replay_keeps_the_pace_that_it_is_given() {
    let capture = "100.5 [0 a] x\n100.6 [0 b] x\n102.5 [0 a] x\n";
    for (options, times) in [
        ("", &[0, 100, 2000][..]),
        ("--speed 4", &[0, 25, 500]),
        ("--rate 100", &[0, 10, 20]),
        ("--speed max -P 1", &[0, 0, 1]),
        ("-d 1s", &[0, 100]),
        ("-n 1", &[0]),
    ] {
        let (arrivals, run) = replay(capture, options, &slow_server());
        assert_eq!(
            (&arrivals[..], run.rate_missed),
            (times, false),
            "{options}"
        );
    }
    let command = "*1\r\n$1\r\nx\r\n";
    let aof = format!(
        "#TS:50\r\n{}#TS:50\r\n{command}#TS:53\r\n{}",
        command.repeat(3),
        command.repeat(2)
    );
    assert_eq!(
        replay(&aof, "", &slow_server()).0,
        [0, 250, 500, 750, 3000, 3500]
    );
}

#[test]
fn a_replay_that_outruns_its_queues_counts_from_when_commands_were_due() {
    let capture = "1.0 [0 a] x\n".repeat(20_000);
    let (arrivals, run) = replay(&capture, "", &slow_server());
    assert_eq!((arrivals.len(), run.rate_missed), (20_000, true));
    assert_near(run.total.latency_us.unwrap().max, 20e6);
    let (_, run) = replay(&capture, "-d 1s", &slow_server());
    assert_eq!(
        (run.operations + run.unsent, run.operations < 1100),
        (20_000, true)
    );
}

#[test]
fn merged_percentiles_are_those_of_all_requests() {
    let fast = serving_in(MS).run("-c 1 --rate 450 -d 2s");
    let mut slow = serving_in(10 * MS).run("-c 1 --rate 50 -d 2s");
    let folder = tempfile::tempdir().unwrap();
    let mut merge = |later: u64| {
        slow.heading.started = fast
            .heading
            .started
            .map(|it| it + std::time::Duration::from_secs(later));
        let paths = [("fast", &fast), ("slow", &slow)].map(|(name, run)| {
            let path = folder.path().join(name);
            fs::write(&path, serde_json::to_vec(run).unwrap()).unwrap();
            path.display().to_string()
        });
        Study::merged(&Options::of(&format!("--merge {}", paths.join(" ")))).unwrap()
    };
    let together = merge(0);
    let (run, latency) = (
        &together.runs[0],
        together.runs[0].total.latency_us.unwrap(),
    );
    assert_eq!((run.operations, run.operations_per_second), (1000, 500.0));
    assert_eq!(
        (
            run.heading.offered_per_second,
            &run.heading.settings["rate"]
        ),
        (Some(500.0), &500.into())
    );
    assert_near(latency.p50, 1000.0);
    assert_near(latency.p99, 10_000.0);
    assert_near(latency.mean, 1900.0);
    let rates = run.timeline.iter().map(|point| point.operations_per_second);
    assert_near(rates.sum::<f64>() / run.timeline.len() as f64, 500.0);
    assert!(together.findings.is_empty());

    let apart = merge(60);
    assert_eq!(apart.runs[0].operations_per_second, 250.0);
    assert!(apart.findings[0].text.contains("did not run together"));
}
