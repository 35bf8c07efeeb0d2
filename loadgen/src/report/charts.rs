//! The charts of the HTML report, as SVG. They hold no text of the user's or the server's.

use anyhow::Result;
use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::prelude::*;

const SIZE: (u32, u32) = (960, 340);
const FONT: (&str, u32) = ("sans-serif", 16);
const GRID: RGBColor = RGBColor(228, 228, 228);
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

/// One target's points.
pub(super) type Series = Vec<(f64, f64)>;

pub(super) fn colour(target: usize) -> RGBColor {
    COLOURS[target % COLOURS.len()]
}

fn line<D: DrawingBackend>(target: usize, series: &Series) -> LineSeries<D, (f64, f64)> {
    LineSeries::new(series.iter().copied(), colour(target).stroke_width(2))
}

/// The largest coordinates, and at least `least`, so that no axis is empty.
fn extent(all: &[Series], least: (f64, f64)) -> (f64, f64) {
    (all.iter().flatten()).fold(least, |most, (x, y)| (most.0.max(*x), most.1.max(*y)))
}

fn svg(draw: impl FnOnce(&mut ChartBuilder<SVGBackend>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    {
        let area: DrawingArea<_, Shift> = SVGBackend::with_string(&mut text, SIZE).into();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(10).margin_right(36);
        draw(builder.x_label_area_size(46).y_label_area_size(96))?;
        area.present()?;
    }
    Ok(text)
}

/// Points are seconds and a rate.
pub(super) fn over_time(all: &[Series], unit: &str) -> Result<String> {
    let (end, top) = extent(all, (0.001, 10.0));
    svg(|builder| {
        let mut chart = builder.build_cartesian_2d(0.0..end, 0.0..top * 1.05)?;
        (chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID))
        .label_style(FONT)
        .x_desc("seconds")
        .y_desc(unit)
        .y_labels(8)
        .y_label_formatter(&|rate| HumanCount(rate.round() as u64).to_string())
        .draw()?;
        for (target, series) in all.iter().enumerate() {
            chart.draw_series(line(target, series))?;
        }
        Ok(())
    })
}

/// A point says that one command in `x` took longer than `y` milliseconds.
pub(super) fn by_percentile(all: &[Series]) -> Result<String> {
    let (rarest, slowest) = extent(all, (10.0, 0.001));
    let fastest = (all.iter().flatten()).fold(slowest, |least, (_, y)| least.min(*y));
    let (bottom, top) = (
        fastest.max(1e-4).log10().floor(),
        (slowest * 1.01).log10().ceil(),
    );
    let decades = rarest.log10().ceil();
    svg(|builder| {
        let mut chart = builder.build_cartesian_2d(
            (1.0..10f64.powf(decades) * 1.001).log_scale(),
            (10f64.powf(bottom)..10f64.powf(top) * 1.001).log_scale(),
        )?;
        (chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID))
        .label_style(FONT)
        .x_desc("percentile")
        .y_desc("milliseconds")
        .x_labels(decades as usize + 1)
        .y_labels((top - bottom) as usize + 1)
        .x_label_formatter(&|one_in| format!("{}%", short(100.0 - 100.0 / one_in)))
        .y_label_formatter(&|millis| short(*millis))
        .draw()?;
        for (target, series) in all.iter().enumerate() {
            chart.draw_series(line(target, series))?;
        }
        Ok(())
    })
}

fn short(number: f64) -> String {
    ((number * 1e6).round() / 1e6).to_string()
}
