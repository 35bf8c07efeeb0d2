//! `oom-score-adj`: how likely the kernel is to kill this process when memory runs out.

use std::{fs, io};

use parking_lot::Mutex;

use crate::config::Config;
use crate::config::service::OomAdjustment;

const FILE: &str = "/proc/self/oom_score_adj";

struct State {
    /// The score that the process had before it was first adjusted.
    original: Option<i32>,
    /// The scores of a primary and of a replica, while the setting is on.
    wanted: Option<[i32; 2]>,
    is_replica: bool,
}

static STATE: Mutex<State> = Mutex::new(State {
    original: None,
    wanted: None,
    is_replica: false,
});

fn write(score: i32) -> io::Result<()> {
    fs::write(FILE, score.clamp(-1000, 1000).to_string())
}

/// If it fails, nothing has changed.
pub(crate) fn configure(config: &Config) -> io::Result<()> {
    let (settings, mut state) = (&config.service, STATE.lock());
    if settings.oom_score_adj == OomAdjustment::None {
        state.original.map_or(Ok(()), write)?;
        (state.original, state.wanted) = (None, None);
        return Ok(());
    }
    let original = match state.original {
        Some(score) => score,
        None => (fs::read_to_string(FILE)?.trim().parse()).map_err(io::Error::other)?,
    };
    let base = match settings.oom_score_adj {
        OomAdjustment::Relative => original,
        _ => 0,
    };
    let [primary, replica, _] = settings.oom_score_adj_values.map(|value| base + value);
    let wanted = [primary, replica];
    if state.wanted != Some(wanted) {
        write(wanted[usize::from(state.is_replica)])?;
    }
    (state.original, state.wanted) = (Some(original), Some(wanted));
    Ok(())
}

pub(super) fn set_role(is_replica: bool) {
    let mut state = STATE.lock();
    state.is_replica = is_replica;
    if let Some(Err(error)) = (state.wanted).map(|scores| write(scores[usize::from(is_replica)])) {
        warn(&error);
    }
}

pub(crate) fn warn(error: &io::Error) {
    tracing::warn!("oom-score-adj: cannot set {FILE}: {error}");
}
