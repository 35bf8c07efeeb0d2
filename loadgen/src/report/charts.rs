//! Draws a chart as SVG. It holds no text of the user's or the server's.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

const FONT: (&str, u32) = ("sans-serif", 16);
const GRID: RGBColor = RGBColor(232, 234, 237);
const INK: RGBColor = RGBColor(85, 92, 102);
const ALARM: RGBColor = RGBColor(192, 28, 40);
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub(super) fn colour(target: usize) -> RGBColor {
    COLOURS[target % COLOURS.len()]
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    /// From 0.
    Linear,
    Logarithmic,
    /// A value says that one in so many is beyond it, and shows as a percentile.
    Nines,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stroke {
    Solid,
    Dashed,
    Faint,
    Dots,
    Crosses,
}

pub(super) struct Trace {
    pub(super) target: usize,
    pub(super) stroke: Stroke,
    pub(super) points: Vec<(f64, f64)>,
}

pub(super) struct Chart {
    /// Each axis's title and scale.
    pub(super) x: (String, Scale),
    pub(super) y: (String, Scale),
    pub(super) height: u32,
    pub(super) traces: Vec<Trace>,
    /// Stretches of the x axis to shade.
    pub(super) bands: Vec<Range<f64>>,
    /// A level to mark.
    pub(super) bound: Option<f64>,
}

#[derive(Clone)]
struct Axis {
    scale: Scale,
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Axis {
    fn new(scale: Scale, values: impl Iterator<Item = f64>, most_ticks: f64) -> Self {
        let values = values.filter(|value| *value > 0.0 && value.is_finite());
        let ends = values
            .map(|it| (it, it))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = ends.map_or((1.0, 1.0), |it| (it.0.max(1e-4), it.1.max(1e-4)));
        let round = |factors: &'static [f64]| {
            (-6..20).flat_map(move |power| factors.iter().map(move |it| it * 10_f64.powi(power)))
        };
        let ticks: Vec<_> = if scale == Scale::Linear {
            let step = round(&[1.0, 2.0, 5.0]).find(|step| most / step <= most_ticks);
            let step = step.unwrap_or(most);
            (0..=(most / step).ceil() as u32)
                .map(|it| f64::from(it) * step)
                .collect()
        } else {
            let is_narrow = scale == Scale::Logarithmic && most / least < 100.0;
            let all: Vec<_> = round(if is_narrow { &[1.0, 2.0, 5.0] } else { &[1.0] }).collect();
            let first = all
                .partition_point(|tick| *tick <= least)
                .clamp(1, all.len() - 1)
                - 1;
            let last = all
                .partition_point(|tick| *tick < most)
                .clamp(first + 1, all.len() - 1);
            all[first..=last].into()
        };
        Self {
            scale,
            range: ticks[0]..ticks[ticks.len() - 1],
            ticks,
        }
    }

    /// Ends it at the last value, and not at the tick after that.
    fn ending_at(mut self, end: f64) -> Self {
        if end > self.range.start {
            self.range.end = end;
            self.ticks.retain(|tick| *tick <= end);
        }
        self
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let share = match (self.scale, value.clamp(start, end)) {
            (Scale::Linear, value) => value / end,
            (_, value) => (value / start).ln() / (end / start).ln(),
        };
        from + (share * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match hint.weight().allow_light_points() {
            true => Vec::new(),
            false => self.ticks.clone(),
        }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let short = |number: f64| (number * 1e6).round() / 1e6;
        match *value {
            one_in if self.scale == Scale::Nines => format!("{}%", short(100.0 - 100.0 / one_in)),
            value if value >= 1e6 => format!("{}M", short(value / 1e6)),
            value if value >= 1e3 && self.range.end >= 1e4 && self.scale == Scale::Linear => {
                format!("{}k", short(value / 1e3))
            }
            value => short(value).to_string(),
        }
    }
}

impl Chart {
    pub(super) fn svg(&self) -> Result<String> {
        let points = || self.traces.iter().flat_map(|trace| &trace.points);
        let mut x = Axis::new(self.x.1, points().map(|it| it.0), 10.0);
        if !self.traces.iter().any(|trace| trace.stroke == Stroke::Dots) {
            x = x.ending_at(points().map(|it| it.0).fold(0.0, f64::max));
        }
        let levels = points().map(|it| it.1).chain(self.bound);
        let y = Axis::new(self.y.1, levels, f64::from(self.height) / 50.0);
        let (across, up) = (x.range(), y.range());
        let mut text = String::new();
        let area = SVGBackend::with_string(&mut text, (960, self.height)).into_drawing_area();
        let mut chart = (ChartBuilder::on(&area).margin(10).margin_right(30))
            .x_label_area_size(44)
            .y_label_area_size(70)
            .build_cartesian_2d(x, y)?;
        (chart.configure_mesh().bold_line_style(GRID).axis_style(INK))
            .label_style(FONT.into_font().color(&INK))
            .x_desc(&self.x.0)
            .y_desc(&self.y.0)
            .draw()?;
        chart.draw_series(self.bands.iter().map(|band| {
            Rectangle::new(
                [(band.start, up.start), (band.end, up.end)],
                ALARM.mix(0.12).filled(),
            )
        }))?;
        if let Some(bound) = self.bound {
            let ends = [(across.start, bound), (across.end, bound)];
            chart.draw_series(DashedLineSeries::new(ends, 2, 4, ALARM.stroke_width(2)))?;
        }
        for trace in &self.traces {
            let (points, colour) = (trace.points.iter().copied(), colour(trace.target));
            let line = colour.stroke_width(2);
            match trace.stroke {
                Stroke::Solid | Stroke::Faint if trace.points.len() == 1 => {
                    chart.draw_series(points.map(|at| Circle::new(at, 2, colour.filled())))
                }
                Stroke::Solid => chart.draw_series(LineSeries::new(points, line)),
                Stroke::Faint => {
                    chart.draw_series(LineSeries::new(points, colour.mix(0.4).stroke_width(2)))
                }
                Stroke::Dashed => chart.draw_series(DashedLineSeries::new(points, 7, 5, line)),
                Stroke::Dots => {
                    chart.draw_series(points.map(|at| Circle::new(at, 4, colour.filled())))
                }
                Stroke::Crosses => chart.draw_series(points.map(|at| Cross::new(at, 4, line))),
            }?;
        }
        area.present()?;
        drop((chart, area));
        Ok(text)
    }
}
