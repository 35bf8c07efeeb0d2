//! The `ts-` settings, whose errors are worded as RedisTimeSeries's are.

use tessera_protocol::{parse_double, parse_integer};
use tessera_shard::{
    CHUNK_SIZE_RULE, CompactionPolicy, DuplicatePolicy, Encoding, Tolerance, is_chunk_size, meaning,
};

use super::setting::Setting;
use super::setting::Syntax::{self, Checked, Choice, Integer, Text};
use super::table::{COUNT, field, inert};
use super::values::Value;

/// The module cuts its errors at this length.
const MAX_ERROR: usize = 255;

const CHUNK_SIZE: Syntax = Checked("a multiple of 8, from 48 to 1048576", |_, text, _| {
    let size = parse_integer(text).filter(|size| is_chunk_size(*size));
    Ok(size.ok_or(CHUNK_SIZE_RULE)?.to_string())
});

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("ts-retention-policy", COUNT, keyspace.time_series.retention_policy,
        "By default, for how many milliseconds before its last sample a time series keeps samples. 0 is for ever."),
    field!("ts-duplicate-policy", Text("block, first, last, min, max, sum"), keyspace.time_series.duplicate_policy,
        "By default, what a time series does with a second sample of the same time."),
    field!("ts-chunk-size-bytes", CHUNK_SIZE, keyspace.time_series.chunk_size_bytes, "By default, the largest chunk of a time series."),
    field!("ts-ignore-max-time-diff", COUNT, keyspace.time_series.ignore_max_time_diff, "By default, the time of a series' IGNORE option."),
    field!("ts-ignore-max-val-diff", Text("0 or more"), keyspace.time_series.ignore_max_val_diff, "By default, the difference of that option."),
    field!("ts-compaction-policy", Text("aggregator:bucket:retention[:alignment];..."), keyspace.time_series.compaction_policy,
        "The compaction rules of a time series that is made by its first sample. Times end in `m` (milliseconds), `s`, `M`, `h` or `d`."),
    field!("ts-encoding", Text("compressed, uncompressed"), keyspace.time_series.encoding, "The encoding of those rules' destinations."),
    inert("ts-num-threads", Integer(1, 16), "3", "Each shard answers for its own series").fixed(),
    inert("ts-libmr-protocol", Choice(&["INTERNAL", "GEARS"]), "INTERNAL", "A query by label is not sent to other nodes").fixed(),
];

/// Implements [`Value`] for a type that the module reads with an error of its own.
macro_rules! module_value {
    ($type:ty, $what:literal, $parse:expr, $show:expr) => {
        impl Value for $type {
            fn text(&self) -> Vec<u8> {
                $show(self).into()
            }

            fn assign(&mut self, text: &[u8]) -> Result<(), String> {
                let invalid = || format!("Invalid {}: {}", $what, text.escape_ascii());
                *self = $parse(text).ok_or_else(invalid)?;
                Ok(())
            }
        }
    };
}

#[rustfmt::skip]
module_value!(DuplicatePolicy, "duplicate policy", |text| meaning(&Self::ALL, text), |it: &Self| it.name());
#[rustfmt::skip]
module_value!(Encoding, "encoding", |text| meaning(&Self::ALL, text), |it: &Self| it.name());
#[rustfmt::skip]
module_value!(CompactionPolicy, "compaction policy", Self::parse, Self::to_string);

impl Value for Tolerance {
    /// With six decimals, unless it needs more.
    fn text(&self) -> Vec<u8> {
        let fixed = Some(format!("{:.6}", self.0)).filter(|text| text.parse() == Ok(self.0));
        fixed.unwrap_or_else(|| self.0.to_string()).into()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let mut error = "Invalid value for `ts-ignore-max-val-diff`".to_owned();
        self.0 = parse_double(text).ok_or(&error)?;
        if !(0.0..=f64::MAX).contains(&self.0) {
            error += &format!(". Value must be in the range [0.000000 .. {:.6}]", f64::MAX);
            return Err(error[..MAX_ERROR].to_owned());
        }
        Ok(())
    }
}
