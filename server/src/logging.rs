//! The log, whose level can change while the server runs.

use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

static LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();

/// Starts to log to standard output.
pub(crate) fn start(level: LevelFilter) {
    LEVEL.get_or_init(|| {
        let (filter, handle) = reload::Layer::new(level);
        let lines = fmt::layer().with_target(false);
        tracing_subscriber::registry()
            .with(filter)
            .with(lines)
            .init();
        handle
    });
}

/// Does nothing if the log has not been started.
pub(crate) fn set_level(level: LevelFilter) {
    if let Some(handle) = LEVEL.get() {
        handle
            .reload(level)
            .expect("the log lasts as long as the process");
    }
}
