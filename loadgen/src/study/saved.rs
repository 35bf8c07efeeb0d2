//! Reads JSON reports back, this version's and earlier ones'.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::run::Run;
use crate::stats::latencies::MAX_SAVED;

const MAX_FILE: u64 = 1 << 30;
/// Ten years.
const MAX_SECONDS: f64 = 3.2e8;
const MAX_LINES: usize = 1000;

/// At least one run. Their numbers are small enough to be added up.
pub(super) fn read(path: &Path) -> Result<Vec<Run>> {
    let (name, mut text) = (path.display(), Vec::new());
    (File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut text)))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        (text.len() as u64) < MAX_FILE,
        "{name} is larger than 1 GiB"
    );
    parse(&text).with_context(|| format!("{name} is not a report that --json wrote"))
}

fn parse(text: &[u8]) -> Result<Vec<Run>> {
    let text = str::from_utf8(text).context("it is not in UTF-8")?;
    let mut whole: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let all = match whole.get_mut("runs").map(Value::take).unwrap_or(whole) {
        Value::Array(all) => all,
        one => vec![one],
    };
    ensure!(!all.is_empty(), "it has no runs");
    let runs = all.into_iter().map(|run| {
        ensure!(is_in_range(&run), "a number is out of range");
        let run: Run = serde_json::from_value(run)?;
        let ends = run.outages.iter().map(|it| it.from_seconds + it.seconds);
        let width = run.timeline.first().map_or(0.0, |point| point.seconds);
        let ends = ends.chain([width * run.timeline.len() as f64]);
        let mut ends = ends.chain(run.timeline.iter().map(|point| point.seconds));
        ensure!(
            run.seconds <= MAX_SECONDS && ends.all(|end| end <= MAX_SECONDS),
            "a time is out of range"
        );
        ensure!(
            run.commands.len() <= MAX_LINES,
            "it has over {MAX_LINES} commands"
        );
        let of_lines = run.lines().map(|line| &line.histogram);
        for histogram in of_lines
            .chain(run.timeline.iter().map(|it| &it.histogram))
            .flatten()
        {
            histogram.decode()?;
        }
        Ok(run)
    });
    runs.collect()
}

fn is_in_range(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            (number.as_f64()).is_some_and(|it| (0.0..=MAX_SAVED as f64).contains(&it))
        }
        Value::Array(items) => items.iter().all(is_in_range),
        // A seed may be any number, and the judgements are made anew.
        Value::Object(fields) => (fields.iter()).all(|(name, value)| {
            matches!(&name[..], "seed" | "objectives" | "comparisons") || is_in_range(value)
        }),
        _ => true,
    }
}
