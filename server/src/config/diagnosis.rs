//! The settings of the slow log, latency and metrics.

use super::setting::Kind::{Flag, Integer};
use super::setting::Setting;
use super::table::{COUNT, inert};

const NO_SLOWLOG: &str = "There is no slow log or latency monitor";

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    inert("slowlog-log-slower-than", Integer(-1, i64::MAX), "10000", NO_SLOWLOG),
    inert("slowlog-max-len", COUNT, "128", NO_SLOWLOG),
    inert("latency-monitor-threshold", COUNT, "0", NO_SLOWLOG),
    inert("latency-tracking", Flag, "yes", NO_SLOWLOG),
];
