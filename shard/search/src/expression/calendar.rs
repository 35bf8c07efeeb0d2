//! The functions on times, which are seconds since 1970 in UTC. Patterns are the C library's.

use std::ffi::{CStr, CString};

use super::functions::Arguments;
use crate::Result;
use crate::value::Value;

pub(super) const DAY: i64 = 86_400;
/// About two billion years, the most that the C library's calendar holds.
const MAX_SECONDS: f64 = 6e16;

/// A time that is not before 1970.
#[derive(Clone, Copy)]
pub(super) struct Moment(i64);

impl Moment {
    pub(super) fn start_of(self, period: i64) -> i64 {
        self.0 - self.0 % period
    }

    pub(super) fn start_of_month(self) -> i64 {
        self.start_of(DAY) - self.month().1 * DAY
    }

    /// From 0 for Sunday.
    pub(super) fn weekday(self) -> i64 {
        (self.0 / DAY + 4) % 7
    }

    /// The year, and the days since it began.
    pub(super) fn year(self) -> (i64, i64) {
        let day = self.0 / DAY;
        let mut year = 1971 + day * 400 / 146_097;
        while first_day(year) > day {
            year -= 1;
        }
        (year, day - first_day(year))
    }

    /// The month from 0, and the days since it began.
    pub(super) fn month(self) -> (i64, i64) {
        let (year, mut day) = self.year();
        let february = 28 + first_day(year + 1) - first_day(year) - 365;
        let mut month = 0;
        for days in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30] {
            if day < days {
                break;
            }
            (month, day) = (month + 1, day - days);
        }
        (month, day)
    }
}

/// The days from 1970 to the start of a year.
fn first_day(year: i64) -> i64 {
    let leap_years = |until: i64| until / 4 - until / 100 + until / 400;
    (year - 1970) * 365 + leap_years(year - 1) - leap_years(1969)
}

pub(super) fn part(time: &Value, part: fn(Moment) -> i64) -> Value {
    let seconds = time
        .to_number()
        .filter(|it| (0.0..MAX_SECONDS).contains(it));
    seconds.map_or(Value::Null, |it| (part(Moment(it as i64)) as f64).into())
}

pub(super) fn timefmt(arguments: &Arguments) -> Result<Value> {
    let pattern = (arguments.text_or(1, b"%FT%TZ"))
        .map_err(|_| arguments.wrong_type(1, "TYPE(v, RSValueType_String)"))?;
    let seconds = (arguments.values[0].to_number()).filter(|it| it.abs() < MAX_SECONDS);
    let text = seconds.and_then(|seconds| print(seconds as i64, &CString::new(pattern).ok()?));
    Ok(text.unwrap_or_default())
}

pub(super) fn parsetime(arguments: &Arguments) -> Result<Value> {
    let text = CString::new(arguments.text(0)?).ok();
    let pattern = CString::new(arguments.text(1)?).ok();
    let seconds = text
        .zip(pattern)
        .and_then(|(text, pattern)| read(&text, &pattern));
    Ok(seconds.map_or(Value::Null, |seconds| (seconds as f64).into()))
}

fn blank_time() -> libc::tm {
    // SAFETY: the fields are integers and a pointer that may be null.
    unsafe { std::mem::zeroed() }
}

fn print(seconds: i64, pattern: &CStr) -> Option<Value> {
    let (mut time, mut out) = (blank_time(), [0u8; 1024]);
    // SAFETY: both pointers are to live values of the right types.
    if unsafe { libc::gmtime_r(&seconds, &mut time) }.is_null() {
        return None;
    }
    // SAFETY: the pattern ends with a zero byte, `time` is filled in, and at most `out.len()`
    // bytes are written.
    let len =
        unsafe { libc::strftime(out.as_mut_ptr().cast(), out.len(), pattern.as_ptr(), &time) };
    (len > 0).then(|| Value::text(&out[..len]))
}

fn read(text: &CStr, pattern: &CStr) -> Option<i64> {
    let mut time = blank_time();
    // SAFETY: both texts end with a zero byte, and `time` is live.
    let end = unsafe { libc::strptime(text.as_ptr(), pattern.as_ptr(), &mut time) };
    // SAFETY: `time` is live, and any values in its fields are allowed.
    (!end.is_null()).then(|| unsafe { libc::timegm(&mut time) })
}
