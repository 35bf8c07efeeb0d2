//! Bounds on a run's figures, such as `p99<2ms`.

use std::fmt;

use super::units::{amount, time};

const FORM: &str = "write a figure, < or >, and a bound, such as p99<2ms, GET:max<50ms, \
                    throughput>100k, errors<0.1%, hits>90% or outage<5s";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    /// This and the next two are latencies, in microseconds.
    Percentile(f64),
    Mean,
    Max,
    Throughput,
    /// This and the next are shares.
    Errors,
    Hits,
    /// Seconds without service.
    Outage,
}

impl Figure {
    pub(crate) fn is_latency(self) -> bool {
        matches!(self, Self::Percentile(_) | Self::Mean | Self::Max)
    }

    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "mean" => Self::Mean,
            "max" => Self::Max,
            "throughput" => Self::Throughput,
            "errors" => Self::Errors,
            "hits" => Self::Hits,
            "outage" => Self::Outage,
            _ => Self::Percentile(
                (text.strip_prefix('p')?.parse().ok()).filter(|it| *it > 0.0 && *it < 100.0)?,
            ),
        })
    }
}

/// A figure of one command, or of the whole run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Metric {
    pub(crate) command: Option<String>,
    pub(crate) figure: Figure,
}

impl From<Figure> for Metric {
    fn from(figure: Figure) -> Self {
        Self {
            command: None,
            figure,
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(command) = &self.command {
            write!(out, "{command}:")?;
        }
        match self.figure {
            Figure::Percentile(percentile) => write!(out, "p{percentile}"),
            other => format!("{other:?}").to_ascii_lowercase().fmt(out),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Objective {
    /// As it was typed.
    pub(crate) text: String,
    pub(crate) metric: Metric,
    pub(crate) bound: f64,
    is_upper: bool,
    is_inclusive: bool,
}

impl Objective {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (name, bound) = text.split_once(['<', '>']).ok_or(FORM)?;
        let (command, figure) = name.rsplit_once(':').unwrap_or(("", name));
        let figure = Figure::parse(&figure.trim().to_ascii_lowercase()).ok_or(FORM)?;
        let (is_inclusive, bound) = (bound.starts_with('='), bound.trim_start_matches('=').trim());
        let is_bare = bound.parse::<f64>().is_ok_and(|number| number != 0.0);
        let command = Some(command.trim().to_ascii_uppercase()).filter(|it| !it.is_empty());
        let bound = match figure {
            Figure::Outage if command.is_some() => return Err("an outage has no command".into()),
            Figure::Throughput => amount(bound.trim_end_matches("/s"))? as f64,
            Figure::Errors | Figure::Hits if is_bare => return Err(format!("write {bound}%")),
            Figure::Errors | Figure::Hits => share(bound)?,
            _ if is_bare => return Err(format!("{bound} needs a unit, such as ms or s")),
            Figure::Outage => time(bound)?.as_secs_f64(),
            _ => time(bound)?.as_nanos() as f64 / 1e3,
        };
        Ok(Self {
            text: text.trim().into(),
            metric: Metric { command, figure },
            bound,
            is_upper: text[name.len()..].starts_with('<'),
            is_inclusive,
        })
    }

    pub(crate) fn holds(&self, value: f64) -> bool {
        match value == self.bound {
            true => self.is_inclusive,
            false => (value < self.bound) == self.is_upper,
        }
    }
}

/// A percentage, with or without its sign.
pub(super) fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').trim().parse::<f64>().ok();
    (percent
        .filter(|it| (0.0..=100.0).contains(it))
        .map(|it| it / 100.0))
    .ok_or_else(|| "it must be from 0% to 100%".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_read_in_their_figures_units() {
        for (text, metric, good, bad) in [
            ("p99<2ms", "p99", 1999.0, 2000.0),
            (" get:P99.9 <= 1.5ms ", "GET:p99.9", 1500.0, 1501.0),
            ("max<500us", "max", 499.0, 501.0),
            ("throughput>=50k/s", "throughput", 50_000.0, 49_999.0),
            ("errors<=0", "errors", 0.0, 0.001),
            ("hits>90%", "hits", 0.91, 0.9),
            ("outage<1m", "outage", 59.0, 61.0),
        ] {
            let objective = Objective::parse(text).unwrap();
            assert_eq!(objective.metric.to_string(), metric);
            assert!(objective.holds(good) && !objective.holds(bad), "{text}");
        }
        for text in [
            "p99",
            "p99<2",
            "p999<2ms",
            "pnan<1s",
            "errors<5",
            "hits>101%",
            "GET:outage<1s",
            "<",
        ] {
            assert!(Objective::parse(text).is_err(), "{text}");
        }
    }
}
