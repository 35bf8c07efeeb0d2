//! Lays a line of the log out as Redis and Valkey do, since log collectors parse it.

use std::ffi::CStr;
use std::fmt;
use std::mem::MaybeUninit;

use tracing::Level;

use crate::config::service::{LogFormat, TimestampFormat};

#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) format: LogFormat,
    pub(super) timestamps: TimestampFormat,
    pub(super) is_replica: bool,
}

impl Style {
    pub(super) fn write(
        self,
        out: &mut impl fmt::Write,
        millis: i64,
        level: Level,
        message: &str,
    ) -> fmt::Result {
        let (pid, time) = (std::process::id(), timestamp(self.timestamps, millis));
        let (letter, role) = match self.is_replica {
            true => ('S', "replica"),
            false => ('M', "primary"),
        };
        let (mark, level) = match level {
            Level::TRACE => ('.', "debug"),
            Level::DEBUG => ('-', "verbose"),
            Level::INFO => ('*', "notice"),
            _ => ('#', "warning"),
        };
        let quoted = serde_json::Value::from(message);
        match self.format {
            LogFormat::Legacy => writeln!(out, "{pid}:{letter} {time} {mark} {message}"),
            LogFormat::Logfmt => writeln!(
                out,
                r#"pid={pid} role={role} timestamp="{time}" level={level} message={quoted}"#
            ),
            LogFormat::Json => writeln!(
                out,
                r#"{{"pid":{pid},"role":"{role}","timestamp":"{time}","level":"{level}","message":{quoted}}}"#
            ),
        }
    }
}

fn timestamp(format: TimestampFormat, millis: i64) -> String {
    let (local, fraction) = (|layout| local_time(layout, millis / 1000), millis % 1000);
    match format {
        TimestampFormat::Legacy => format!("{}.{fraction:03}", local(c"%d %b %Y %T")),
        TimestampFormat::Iso8601 => {
            let zone = local(c"%z");
            let (hours, minutes) = zone.split_at(zone.len().min(3));
            format!("{}.{fraction:03}{hours}:{minutes}", local(c"%FT%T"))
        }
        TimestampFormat::Milliseconds => millis.to_string(),
    }
}

/// `layout` is in the notation of `strftime`.
fn local_time(layout: &CStr, seconds: i64) -> String {
    let (mut parts, mut text) = (MaybeUninit::<libc::tm>::zeroed(), [0u8; 64]);
    // SAFETY: zeros are a valid `tm`, and `strftime` writes no more than the length that it is given.
    let len = unsafe {
        libc::localtime_r(&seconds, parts.as_mut_ptr());
        libc::strftime(
            text.as_mut_ptr().cast(),
            text.len(),
            layout.as_ptr(),
            parts.as_ptr(),
        )
    };
    String::from_utf8_lossy(&text[..len]).into_owned()
}
