//! The kinds of the `bf-` and `cf-` settings, whose errors are worded as RedisBloom's are.

use tessera_protocol::{parse_double, parse_integer};

use super::setting::Syntax;

/// An integer in a range.
macro_rules! count {
    ($min:literal, $max:literal) => {
        Syntax::Checked(concat!($min, " to ", $max), |name, text, _| {
            super::probabilistic::between(name, text, $min, $max)
        })
    };
}

pub(super) use count;

pub(super) const CUCKOO_CAPACITY: Syntax =
    Syntax::Checked("two buckets to 1073741824", |name, text, config| {
        between(
            name,
            text,
            2 * config.keyspace.cf_bucket_size as i64,
            1 << 30,
        )
    });

pub(super) const ERROR_RATE: Syntax = Syntax::Checked(
    "between 0 and 1; counts as at most 0.25",
    |name, text, _| {
        let rate = parse_double(text).ok_or_else(|| invalid(name))?;
        if rate <= 0.0 || rate >= 1.0 {
            return Err(format!(
                "Value for `{name}` must be in the range (0.000000, 1.000000)"
            ));
        }
        Ok(rate.min(0.25).to_string())
    },
);

pub(super) fn between(name: &str, text: &[u8], min: i64, max: i64) -> Result<String, String> {
    let value = parse_integer(text).ok_or_else(|| invalid(name))?;
    if !(min..=max).contains(&value) {
        return Err(format!(
            "Value for `{name}` must be in the range [{min}, {max}]"
        ));
    }
    Ok(value.to_string())
}

fn invalid(name: &str) -> String {
    format!("Invalid value for `{name}`")
}
