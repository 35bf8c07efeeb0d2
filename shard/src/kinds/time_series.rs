//! The type that Redis has in its RedisTimeSeries module.

use super::Descriptor;
use crate::command::Family;
use crate::{EventClass, commands, rdb};

pub(super) static TIME_SERIES: Descriptor = Descriptor {
    name: "TSDB-TYPE",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &rdb::time_series::CODEC,
    families: &[Family {
        name: "timeseries",
        category: "timeseries",
        title: "Time series",
        commands: commands::time_series::COMMANDS,
    }],
};
