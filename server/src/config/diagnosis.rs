//! The settings of the slow log, latency and metrics.

use tessera_protocol::parse_double;

use super::setting::Setting;
use super::setting::Syntax::{Flag, Integer, Words};
use super::table::{COUNT, field};
use super::values::Value;

/// Each adds a figure for every command to INFO latencystats.
const MAX_PERCENTILES: usize = 1000;

/// Each field is the setting of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) slowlog_log_slower_than: i64,
    pub(crate) slowlog_max_len: usize,
    pub(crate) slowlog_entry_max_argc: usize,
    pub(crate) slowlog_entry_max_string_len: usize,
    pub(crate) latency_monitor_threshold: u64,
    pub(crate) latency_tracking: bool,
    pub(crate) latency_tracking_info_percentiles: Vec<Percentile>,
    pub(crate) metrics_port: u16,
    pub(crate) liveness_timeout: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            slowlog_entry_max_argc: 32,
            slowlog_entry_max_string_len: 128,
            latency_monitor_threshold: 0,
            latency_tracking: true,
            latency_tracking_info_percentiles: [50.0, 99.0, 99.9].map(Percentile).into(),
            metrics_port: 0,
            liveness_timeout: 60,
        }
    }
}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("slowlog-log-slower-than", Integer(-1, i64::MAX), diagnosis.slowlog_log_slower_than,
        "A command that runs for this many microseconds enters the slow log. -1 is never.")
        .aliases(&["commandlog-execution-slower-than"]),
    field!("slowlog-max-len", COUNT, diagnosis.slowlog_max_len, "How many entries the slow log keeps.")
        .aliases(&["commandlog-slow-execution-max-len"]),
    field!("slowlog-entry-max-argc", Integer(2, i32::MAX as i64), diagnosis.slowlog_entry_max_argc,
        "How many words of a command the slow log keeps."),
    field!("slowlog-entry-max-string-len", Integer(1, i64::MAX), diagnosis.slowlog_entry_max_string_len,
        "How many bytes of each word the slow log keeps."),
    field!("latency-monitor-threshold", COUNT, diagnosis.latency_monitor_threshold,
        "Work that takes this many milliseconds is an event for LATENCY. 0 is never."),
    field!("latency-tracking", Flag, diagnosis.latency_tracking, "Keep a histogram of each command's times."),
    field!("latency-tracking-info-percentiles", Words("percentile ..."), diagnosis.latency_tracking_info_percentiles,
        "The percentiles that INFO latencystats shows."),
    field!("metrics-port", Integer(0, 65535), diagnosis.metrics_port,
        "The HTTP port for /metrics, /healthz and /livez, on the `bind` addresses. 0 is none.").fixed(),
    field!("liveness-timeout", COUNT, diagnosis.liveness_timeout,
        "/livez fails when a shard has been stuck in one command or script for this many seconds. 0 is never."),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Percentile(pub(crate) f64);

impl std::fmt::Display for Percentile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let digits = format!("{:.6}", self.0);
        formatter.write_str(digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Value for Vec<Percentile> {
    fn text(&self) -> Vec<u8> {
        let words: Vec<_> = self.iter().map(Percentile::to_string).collect();
        words.join(" ").into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let words = (text.split(|byte| *byte == b' ')).filter(|_| !text.is_empty());
        let read = |(at, word)| match parse_double(word).filter(|_| at < MAX_PERCENTILES) {
            Some(percentile @ 0.0..=100.0) => Ok(Percentile(percentile)),
            Some(_) => {
                Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]")
            }
            None => Err("Invalid latency-tracking-info-percentiles parameters"),
        };
        *self = words.enumerate().map(read).collect::<Result<_, _>>()?;
        Ok(())
    }
}
