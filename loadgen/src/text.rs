//! Numbers as reports and messages show them.

use indicatif::HumanCount;

/// What stands for a figure that was not measured.
pub(crate) const ABSENT: &str = "-";

pub(crate) fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

pub(crate) fn rate(per_second: f64) -> String {
    match per_second < 10.0 && per_second.fract() > 0.0 {
        true => format!("{per_second:.1}"),
        false => count(per_second.round() as u64),
    }
}

pub(crate) fn millis(micros: f64) -> String {
    // A histogram has three significant digits.
    let decimals = match micros {
        ..10_000.0 => 3,
        10_000.0..100_000.0 => 2,
        _ => 1,
    };
    format!("{:.decimals$}", micros / 1e3)
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub(crate) fn or_absent(text: Option<String>) -> String {
    text.unwrap_or_else(|| ABSENT.into())
}
