//! A time series, with the fields that RedisTimeSeries saves.
//!
//! ```text
//! | key | retention | chunk size | encoding | last time, value | samples | duplicate policy |
//! | has source, source | ignored time, value | labels | rules | chunks |
//! rule:         | destination | duration | alignment | aggregator | open bucket | is used | state |
//! uncompressed: | first time | samples | size | a time and a value for each |
//! compressed:   | size | samples | bits | first value, time | the code's state | the bits |
//! ```
//!
//! A snapshot has a series' partners. DUMP and RESTORE leave them out, since they concern one key.
//! But a slot that moves takes its rules along, so in a cluster RESTORE keeps those that MIGRATE sends.

mod read;
#[cfg(test)]
mod tests;
mod write;

use std::any::Any;

use super::codec::Codec;
use super::module::ModuleCodec;
use super::write::Writer;
use crate::Settings;
use crate::table::Entry;
use crate::types::time_series::Series;
use crate::value::{Payload, Value};

const NO_BUCKET: u64 = u64::MAX;

const WHOLE: ModuleCodec = ModuleCodec {
    versions: read::FIRST_VERSION..=read::NAN_VERSION,
    read: |version, input, _| read::series(version, input).map(Value::object),
    write: |entry, out| write::series(entry, true, out),
    begin: write::begin,
};

pub(crate) static CODEC: Codec = Codec::Module(WHOLE);

/// As `write_body` for DUMP, if the value is a series.
pub(super) fn dump(entry: Entry, out: &mut Writer) -> Option<u8> {
    let codec = ModuleCodec {
        write: |entry, out| write::series(entry, false, out),
        ..WHOLE
    };
    Series::of(entry).map(|_| codec.write_body(entry, out))
}

/// What RESTORE keeps of any value.
pub(super) fn restored<'a>(mut value: Value<'a>, settings: &Settings) -> Value<'a> {
    if let Payload::Object(object) = &mut value.payload
        && !settings.cluster_enabled
        && let Some(series) = (&mut **object as &mut dyn Any).downcast_mut::<Series>()
    {
        series.forget_partners();
    }
    value
}
