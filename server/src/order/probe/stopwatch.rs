//! Times how long the publish lock is held.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hdrhistogram::Histogram;
use parking_lot::Mutex;

/// A longer hold counts as this long: its thread has lost the CPU, which a core of its own would not.
const LONGEST_NANOS: u64 = 100_000;

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static THREADS: Mutex<Vec<Arc<Mutex<Histogram<u64>>>>> = Mutex::new(Vec::new());

thread_local! {
    static HOLDS: Arc<Mutex<Histogram<u64>>> = {
        let holds = Arc::new(Mutex::new(histogram()));
        THREADS.lock().push(holds.clone());
        holds
    };
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(LONGEST_NANOS, 2).expect("the bounds are valid")
}

pub(crate) fn set_running(is_running: bool) {
    IS_RUNNING.store(is_running, Relaxed);
}

/// Every thread's holds, in nanoseconds.
pub(crate) fn total() -> Histogram<u64> {
    (THREADS.lock().iter()).fold(histogram(), |total, holds| total + &*holds.lock())
}

/// Lives for as long as the lock is held.
pub(crate) struct Hold(Instant);

impl Hold {
    #[inline]
    pub(crate) fn begin() -> Option<Self> {
        IS_RUNNING.load(Relaxed).then(|| Self(Instant::now()))
    }
}

impl Drop for Hold {
    #[cold]
    fn drop(&mut self) {
        let nanos = self.0.elapsed().as_nanos() as u64;
        HOLDS.with(|holds| holds.lock().saturating_record(nanos));
    }
}
