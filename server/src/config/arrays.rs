//! The rules that Redis has for the `array-` settings.

use tessera_protocol::parse_integer;

use super::setting::Syntax;
use super::{Config, table};

pub(super) const SLICE_SIZE: Syntax = Syntax::Checked(
    "a power of two, 256 to 65536",
    |name, text, _| match parse_integer(&Syntax::Integer(256, 65536).canonical(text)?) {
        Some(size) if size.count_ones() == 1 => Ok(size.to_string()),
        _ => Err(format!("{name} must be a power of two")),
    },
);

/// Checks a setting that CONFIG SET has just changed against its partner. A file may have the two in
/// either order.
pub(super) fn check_thresholds(changed: &str, config: &Config) -> Result<(), String> {
    let cause = match changed {
        "array-sparse-kmin" => "must be less than array-sparse-kmax",
        "array-sparse-kmax" => "must be greater than array-sparse-kmin when non-zero",
        _ => return Ok(()),
    };
    let least = table::find(b"array-sparse-kmin").and_then(|it| parse_integer(&it.0.get(config)));
    match i64::from(config.keyspace.array_sparse_kmax) {
        most @ 1.. if least >= Some(most) => Err(format!("{changed} {cause}")),
        _ => Ok(()),
    }
}
