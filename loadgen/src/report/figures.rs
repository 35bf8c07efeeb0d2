//! What the page's charts show.

use super::charts::{Chart, Scale, Stroke, Trace};
use crate::options::objective::{Figure, Metric, Objective};
use crate::run::{Run, Trial};
use crate::stats::timeline::Point;
use crate::study::Study;
use crate::study::series::{Series, read};

/// The latency curve has this many points for each further nine of its percentile.
const POINTS_PER_NINE: f64 = 20.0;
const MAX_NINES: f64 = 6.0;
const P50: Figure = Figure::Percentile(50.0);
const P99: Figure = Figure::Percentile(99.0);

pub(super) struct Plot {
    pub(super) title: &'static str,
    /// How to read it.
    pub(super) caption: String,
    pub(super) chart: Chart,
}

impl Plot {
    fn new(title: &'static str, caption: &str, x: (&str, Scale), y: (&str, Scale)) -> Self {
        Self {
            title,
            caption: caption.into(),
            chart: Chart {
                x: (x.0.into(), x.1),
                y: (y.0.into(), y.1),
                height: 280,
                traces: Vec::new(),
                bands: Vec::new(),
                bound: None,
            },
        }
    }

    fn over_time(
        title: &'static str,
        caption: &str,
        y: (&str, Scale),
        runs: &[(usize, &Run)],
    ) -> Self {
        let mut plot = Self::new(title, caption, ("seconds", Scale::Linear), y);
        let outages = runs.iter().flat_map(|(_, run)| &run.outages);
        plot.chart.bands = outages
            .map(|it| it.from_seconds..it.from_seconds + it.seconds)
            .collect();
        if !plot.chart.bands.is_empty() {
            plot.caption += " The shaded time was without service.";
        }
        plot
    }

    fn draw(
        &mut self,
        target: usize,
        stroke: Stroke,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) {
        let points = points.into_iter().collect();
        self.chart.traces.push(Trace {
            target,
            stroke,
            points,
        });
    }

    /// The line breaks where there is no value.
    fn follow(&mut self, runs: &[(usize, &Run)], stroke: Stroke, value: fn(&Point) -> Option<f64>) {
        for (target, run) in runs {
            for stretch in run.timeline.split(|point| value(point).is_none()) {
                let points = stretch
                    .iter()
                    .filter_map(|it| Some((it.seconds, value(it)?)));
                self.draw(*target, stroke, points);
            }
        }
    }

    fn mark(&mut self, objective: Option<&Objective>) {
        if let Some(objective) = objective {
            self.chart.bound = Some(objective.bound / 1e3);
            self.caption += &format!(" The dotted line is the objective, {}.", objective.text);
        }
    }
}

/// Each target's number, and the run that stands for it: the middle round of its fastest step
/// among those that missed nothing.
pub(super) fn featured<'a>(study: &'a Study) -> Vec<(usize, &'a Run)> {
    let all = Series::all(&study.runs);
    let pick = |target: &str| -> Option<&'a Run> {
        let rank = |series: &&Series| {
            let subject = series.subject();
            let has_held = study
                .objectives
                .iter()
                .all(|it| it.held || it.subject != subject);
            let throughput = series.estimate(&Figure::Throughput.into());
            (
                !series.has_missed_rate(),
                has_held,
                throughput.map(|it| it.value as u64),
            )
        };
        let Some(best) = all
            .iter()
            .filter(|it| it.target() == target)
            .max_by_key(rank)
        else {
            return study.runs.iter().rfind(|run| run.heading.target == target);
        };
        let mut runs = best.runs.clone();
        runs.sort_by(|a, b| a.operations_per_second.total_cmp(&b.operations_per_second));
        Some(runs[runs.len() / 2])
    };
    let each = study.targets().into_iter().enumerate();
    each.filter_map(|(number, target)| Some((number, pick(target)?)))
        .collect()
}

/// For a sweep, a point for each step; for a search without one, a point for each trial.
pub(super) fn against_throughput(study: &Study, objectives: &[Objective]) -> Option<Plot> {
    let first = &study.runs.first()?.heading;
    let is_sweep = first.step.is_some();
    if !is_sweep && first.trial.is_none() {
        return None;
    }
    let objective = objectives.iter().find(|it| it.metric.figure.is_latency());
    let metric = objective.map_or(P99.into(), |it| it.metric.clone());
    let caption = match is_sweep {
        true => {
            "A point is a step, and a cross one that missed its rate. Upright bars are 95% intervals."
        }
        false => "A point is a trial that held, and a cross one that did not.",
    };
    let mut plot = Plot::new(
        "Latency against throughput",
        &format!("The strong line is {metric}, and the faint one p50. {caption}"),
        ("operations a second", Scale::Linear),
        ("milliseconds", Scale::Logarithmic),
    );
    plot.chart.height = 400;
    plot.mark(objective);
    let all = Series::all(&study.runs);
    for (number, target) in study.targets().into_iter().enumerate() {
        match is_sweep {
            true => draw_steps(
                &mut plot,
                number,
                &metric,
                all.iter().filter(|it| it.target() == target),
            ),
            false => {
                let runs = study.runs.iter().filter(|run| run.heading.target == target);
                draw_trials(&mut plot, number, &metric, runs);
            }
        }
    }
    Some(plot)
}

fn draw_steps<'a>(
    plot: &mut Plot,
    target: usize,
    metric: &Metric,
    steps: impl Iterator<Item = &'a Series<'a>> + Clone,
) {
    let at = |step: &Series, metric: &Metric| {
        let throughput = step.estimate(&Figure::Throughput.into())?.value;
        Some((throughput, step.estimate(metric)?.value / 1e3))
    };
    plot.draw(
        target,
        Stroke::Faint,
        steps.clone().filter_map(|it| at(it, &P50.into())),
    );
    plot.draw(
        target,
        Stroke::Solid,
        steps.clone().filter_map(|it| at(it, metric)),
    );
    for step in steps {
        let (point, ends) = (
            at(step, metric),
            step.estimate(metric).and_then(|it| it.interval),
        );
        if let Some(((x, y), (low, high))) = point.zip(ends) {
            // Two rounds can give an interval that would flatten all else.
            let ends = [low, high].map(|end| (x, (end / 1e3).clamp(y / 30.0, y * 30.0)));
            plot.draw(target, Stroke::Faint, ends);
        }
        let stroke = if step.has_missed_rate() {
            Stroke::Crosses
        } else {
            Stroke::Dots
        };
        plot.draw(target, stroke, point);
    }
}

fn draw_trials<'a>(
    plot: &mut Plot,
    target: usize,
    metric: &Metric,
    runs: impl Iterator<Item = &'a Run>,
) {
    let mut trials: Vec<_> = runs
        .filter(|run| run.heading.trial != Some(Trial::Probe))
        .collect();
    let offered = |run: &Run| run.heading.offered_per_second.unwrap_or_default();
    trials.sort_by(|a, b| offered(a).total_cmp(&offered(b)));
    let at = |run: &Run, metric: &Metric| {
        let throughput = if run.rate_missed {
            run.operations_per_second
        } else {
            offered(run)
        };
        Some((throughput, read(metric, run)? / 1e3))
    };
    for (stroke, metric) in [(Stroke::Faint, &P50.into()), (Stroke::Solid, metric)] {
        let medians = trials
            .chunk_by(|a, b| offered(a) == offered(b))
            .filter_map(|runs| {
                let met = runs.iter().filter(|run| !run.rate_missed);
                let mut points: Vec<_> = met.filter_map(|run| at(run, metric)).collect();
                points.sort_by(|a, b| a.1.total_cmp(&b.1));
                points.get(points.len() / 2).copied()
            });
        plot.draw(target, stroke, medians);
    }
    for run in trials {
        let has_failed = run.heading.trial == Some(Trial::Failed);
        let stroke = if has_failed {
            Stroke::Crosses
        } else {
            Stroke::Dots
        };
        plot.draw(target, stroke, at(run, metric));
    }
}

pub(super) fn of_runs(runs: &[(usize, &Run)], objectives: &[Objective]) -> Vec<Plot> {
    let has = |what: fn(&Run) -> bool| runs.iter().any(|(_, run)| what(run));
    let caption = match has(|run| run.heading.offered_per_second.is_some()) {
        true => "The dashed line is the rate that was offered, on average.",
        false => "A closed loop: the server set the pace.",
    };
    let unit = ("operations a second", Scale::Linear);
    let mut throughput = Plot::over_time("Throughput over time", caption, unit, runs);
    throughput.follow(runs, Stroke::Solid, |at| Some(at.operations_per_second));
    for (target, run) in runs {
        if let Some(offered) = run.heading.offered_per_second {
            throughput.draw(
                *target,
                Stroke::Dashed,
                [(0.0, offered), (run.seconds, offered)],
            );
        }
    }

    let caption = "Of the commands that were answered in each moment: the strong line is p99, and the faint one p50.";
    let unit = ("milliseconds", Scale::Logarithmic);
    let mut latency = Plot::over_time("Latency over time", caption, unit, runs);
    latency.follow(runs, Stroke::Faint, |at| Some(at.p50_us? / 1e3));
    latency.follow(runs, Stroke::Solid, |at| Some(at.p99_us? / 1e3));
    if !has(|run| run.messages.is_some()) {
        latency.mark(objectives.iter().find(|it| it.metric == P99.into()));
    }

    let caption = "Each line goes as far as there are commands to tell.";
    let mut spread = Plot::new(
        "Latency by percentile",
        caption,
        ("percentile", Scale::Nines),
        unit,
    );
    for (target, run) in runs {
        spread.draw(*target, Stroke::Solid, curve(run).unwrap_or_default());
    }

    let mut plots = vec![throughput, latency, spread];
    if has(|run| run.total.hits < run.total.lookups && run.check.is_none()) {
        let caption = "The share of lookups that found something.";
        let mut hits = Plot::over_time(
            "Hit ratio over time",
            caption,
            ("percent", Scale::Linear),
            runs,
        );
        hits.follow(runs, Stroke::Solid, |at| {
            (at.lookups > 0).then(|| 100.0 * at.hits as f64 / at.lookups as f64)
        });
        plots.push(hits);
    }
    if has(|run| run.total.errors > 0) {
        let caption = "Error replies, and commands that got none.";
        let mut errors = Plot::over_time(
            "Errors over time",
            caption,
            ("errors a second", Scale::Linear),
            runs,
        );
        errors.follow(runs, Stroke::Solid, |at| Some(at.errors_per_second));
        plots.push(errors);
    }
    plots
}

/// How many milliseconds one command in so many exceeded.
fn curve(run: &Run) -> Option<Vec<(f64, f64)>> {
    let latencies = run.main_line().histogram.as_ref()?.decode().ok()?;
    let nines = (latencies.count() as f64).log10().min(MAX_NINES);
    let points = (0..(nines * POINTS_PER_NINE + 1.0) as u32)
        .map(|step| 10f64.powf(f64::from(step) / POINTS_PER_NINE))
        .map(|one_in| (one_in, latencies.micros_at(1.0 - 1.0 / one_in) / 1e3));
    Some(points.collect())
}
