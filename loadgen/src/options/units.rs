//! Times, amounts and ranges, as they are typed.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Serialize, Serializer};

const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_VALUE_SIZE: u64 = 512 << 20;

/// A bare number is seconds.
pub(crate) fn time(text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }?;
    if time > MAX_TIME {
        return Err("the limit is 365 days".into());
    }
    Ok(time)
}

pub(super) fn positive_time(text: &str) -> Result<Duration, String> {
    match time(text)? {
        Duration::ZERO => Err("it must be more than zero".into()),
        time => Ok(time),
    }
}

pub(super) fn write_time<S: Serializer>(
    time: &(impl Copy + Into<Option<Duration>>),
    out: S,
) -> Result<S::Ok, S::Error> {
    let text = |time| humantime::format_duration(time).to_string();
    (*time).into().map(text).serialize(out)
}

/// A whole number with one of redis.conf's units: `1k` is 1,000 and `1kb` is 1,024.
pub(crate) fn amount(text: &str) -> Result<u64, String> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let malformed = || format!("{text:?} is not a whole number such as 500, 1.5k, 1M or 4kb");
    let unit: u64 = match unit {
        "" | "b" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "kb" | "kib" => 1 << 10,
        "mb" | "mib" => 1 << 20,
        "gb" | "gib" => 1 << 30,
        _ => return Err(malformed()),
    };
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let exact = || {
        let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
        let (scaled, divisor) = (
            digits.checked_mul(unit)?,
            10_u64.checked_pow(fraction.len() as u32)?,
        );
        scaled.is_multiple_of(divisor).then(|| scaled / divisor)
    };
    exact().ok_or_else(malformed)
}

/// Reads an amount that must be in `range`.
pub(super) fn within<T: TryFrom<u64>>(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        (Some(amount(text)?).filter(|amount| range.contains(amount)))
            .and_then(|amount| amount.try_into().ok())
            .ok_or_else(|| format!("it must be from {} to {}", range.start(), range.end()))
    }
}

/// `LOW-HIGH`, or one number for both.
fn range(
    text: &str,
    read: impl Fn(&str) -> Result<u64, String>,
) -> Result<RangeInclusive<u64>, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(read(low.trim())?..=read(high.trim())?)
        .filter(|range| !range.is_empty())
        .ok_or_else(|| format!("the range {text} must go upwards"))
}

/// Whole numbers to draw from: ranges, each with a weight.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choices {
    /// With each range, the sum of the weights up to and including its own.
    pub(crate) ranges: Vec<(RangeInclusive<u64>, u64)>,
}

impl Choices {
    /// Such as `32`, `100-2kb` or `64:9,1kb:1`.
    pub(super) fn of_bytes(text: &str) -> Result<Self, String> {
        Self::parse(text, within(0..=MAX_VALUE_SIZE))
    }

    /// Such as `60`, `60-300` or `1m:9,1h:1`.
    pub(super) fn of_seconds(text: &str) -> Result<Self, String> {
        Self::parse(text, |text| match positive_time(text)? {
            time if time.subsec_nanos() == 0 => Ok(time.as_secs()),
            _ => Err("it must be whole seconds".into()),
        })
    }

    fn parse(text: &str, read: impl Fn(&str) -> Result<u64, String>) -> Result<Self, String> {
        let (mut ranges, mut sum) = (Vec::new(), 0);
        for part in text.split(',') {
            let (numbers, weight) = part.split_once(':').unwrap_or((part, "1"));
            sum += within::<u64>(1..=1_000_000_000)(weight)
                .map_err(|cause| format!("bad weight in {part:?}: {cause}"))?;
            ranges.push((range(numbers, &read)?, sum));
        }
        Ok(Self { ranges })
    }

    pub(crate) fn least(&self) -> u64 {
        let starts = self.ranges.iter().map(|(range, _)| *range.start());
        starts.min().unwrap_or_default()
    }

    pub(crate) fn most(&self) -> u64 {
        let ends = self.ranges.iter().map(|(range, _)| *range.end());
        ends.max().unwrap_or_default()
    }

    pub(crate) fn only(&self) -> Option<u64> {
        (self.least() == self.most()).then(|| self.least())
    }
}

impl Serialize for Choices {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some(only) = self.only() {
            return only.serialize(out);
        }
        let mut before = 0;
        let parts = self.ranges.iter().map(|(range, sum)| {
            let numbers = match (range.start(), range.end()) {
                (low, high) if low == high => low.to_string(),
                (low, high) => format!("{low}-{high}"),
            };
            match self.ranges.len() {
                1 => numbers,
                _ => format!("{numbers}:{}", sum - std::mem::replace(&mut before, *sum)),
            }
        });
        parts.collect::<Vec<_>>().join(",").serialize(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_have_the_units_of_redis_conf() {
        for (text, expected) in [
            ("0", 0),
            ("1kb", 1024),
            ("1K", 1000),
            ("1M", 1_000_000),
            ("1.5 MiB", 3 << 19),
            ("1.1k", 1100),
            ("20_000", 20_000),
        ] {
            assert_eq!(amount(text), Ok(expected), "{text}");
        }
        for text in ["", "k", "1.5", "-1", "1,000", "1x", "99999999999999g"] {
            assert!(amount(text).is_err(), "{text}");
        }
    }

    #[test]
    fn choices_are_written_in_one_form() {
        let written = |choices: Result<_, _>| serde_json::to_string(&choices.unwrap()).unwrap();
        assert_eq!(written(Choices::of_bytes("1kb")), "1024");
        assert_eq!(
            written(Choices::of_bytes("8:3, 1k-2k")),
            "\"8:3,1000-2000:1\""
        );
        assert_eq!(written(Choices::of_seconds("30-2m")), "\"30-120\"");
        for text in ["9-8", "1gb", "1:0", "1:", "1-2-3", ""] {
            assert!(Choices::of_bytes(text).is_err(), "{text}");
        }
        assert!(Choices::of_seconds("1500ms").is_err());
    }
}
