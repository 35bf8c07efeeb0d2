//! SIGINT and SIGTERM end the load early, and leave time to report on it.

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Wrappers such as `timeout` send one signal twice, to the process and to its group.
const ECHO: Duration = Duration::from_millis(500);

static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// A second signal ends the process at once.
pub(crate) fn listen() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::Builder::new().spawn(move || {
        let mut first = None;
        for signal in &mut signals {
            SIGNAL.store(signal, Ordering::Relaxed);
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                process::exit(128 + signal);
            }
        }
    })?;
    Ok(())
}

/// The exit status that a shell gives to the signal, if one has come.
pub(crate) fn status() -> Option<u8> {
    let signal = SIGNAL.load(Ordering::Relaxed);
    (signal != 0).then_some(128 + signal as u8)
}

pub(crate) fn has_come() -> bool {
    status().is_some()
}
