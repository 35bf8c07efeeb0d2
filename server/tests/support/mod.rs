//! What the `behaviour` and `oracle` test programs share. See docs/testing.md.
#![allow(dead_code, reason = "each test program uses a part")]

pub(crate) mod client;
pub(crate) mod folder;
pub(crate) mod keyspace;
pub(crate) mod notation;
pub(crate) mod server;
pub(crate) mod transcript;

use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub(crate) use tessera_testkit::grammar;

/// How long anything may take before it counts as a hang. No passing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Tries `condition` until it holds. False if it never does.
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
    true
}

/// Whether `name` is in the comma-separated list in `variable`, where `x*` stands for every name
/// that starts with `x`. Without the variable, every name is.
pub(crate) fn selected(variable: &str, name: &str) -> bool {
    let Ok(list) = std::env::var(variable) else {
        return true;
    };
    list.split(',').any(|item| match item.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == item,
    })
}

/// The value of an environment variable, if it is set.
pub(crate) fn setting<T: FromStr>(variable: &str) -> Option<T> {
    let text = std::env::var(variable).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} cannot be {text:?}")),
    )
}
