//! Error replies by code, for INFO errorstats. Each thread counts its own, and a reader sums them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

/// A script can make up any number of codes. Beyond this many, none is kept until the next reset.
const MAX_CODES: usize = 128;
/// A code ends at a space within this many bytes.
const MAX_CODE: usize = 31;
const DISABLED: &str = "ERRORSTATS_DISABLED";

#[derive(Default)]
struct Counts {
    total: u64,
    by_code: BTreeMap<Box<[u8]>, u64>,
}

#[derive(Default)]
pub(crate) struct Errors {
    threads: ThreadLocal<CachePadded<Mutex<Counts>>>,
    /// Those of all threads. A thread locks it, after its own counts, only for a code that is new to it.
    codes: Mutex<BTreeSet<Box<[u8]>>>,
    is_disabled: AtomicBool,
}

impl Errors {
    pub(super) fn count(&self, error: &[u8]) {
        let mut counts = self.threads.get_or_default().lock();
        counts.total += 1;
        if self.is_disabled.load(Relaxed) {
            return;
        }
        let text = error.strip_prefix(b"-").unwrap_or(error);
        let line = text.iter().take(MAX_CODE);
        let end = (line.take_while(|byte| **byte != b'\r')).position(|byte| *byte == b' ');
        let code = end.map_or(&b"ERR"[..], |end| &text[..end]);
        if let Some(count) = counts.by_code.get_mut(code) {
            *count += 1;
            return;
        }
        counts.by_code.insert(code.into(), 1);
        let mut codes = self.codes.lock();
        codes.insert(code.into());
        if codes.len() > MAX_CODES && !self.is_disabled.swap(true, Relaxed) {
            tracing::warn!(
                "Errors have had over {MAX_CODES} different codes, so INFO errorstats is off until CONFIG RESETSTAT"
            );
        }
    }

    pub(crate) fn total(&self) -> u64 {
        self.threads.iter().map(|counts| counts.lock().total).sum()
    }

    /// Codes that differ only in bytes that are not text count together.
    pub(crate) fn by_code(&self) -> BTreeMap<String, u64> {
        if self.is_disabled.load(Relaxed) {
            return [(DISABLED.into(), 1)].into();
        }
        let mut sums = BTreeMap::new();
        for counts in &self.threads {
            for (code, count) in &counts.lock().by_code {
                *(sums.entry(String::from_utf8_lossy(code).into())).or_default() += count;
            }
        }
        sums
    }

    pub(super) fn reset(&self) {
        self.codes.lock().clear();
        (self.threads.iter()).for_each(|counts| *counts.lock() = Counts::default());
        self.is_disabled.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    /// Each range of codes is counted on a thread of its own.
    fn count(errors: &Errors, ranges: [Range<usize>; 2]) {
        let both = &Barrier::new(2);
        thread::scope(|scope| {
            for codes in ranges {
                scope.spawn(move || {
                    codes.for_each(|code| errors.count(format!("-E{code} text").as_bytes()));
                    both.wait();
                });
            }
        });
    }

    #[test]
    fn threads_add_up_and_share_the_limit_on_codes() {
        let errors = Errors::default();
        count(&errors, [0..100, 50..MAX_CODES]);
        let codes = errors.by_code();
        assert_eq!((codes.len(), codes["E0"], codes["E50"]), (MAX_CODES, 1, 2));
        count(&errors, [0..1, MAX_CODES..MAX_CODES + 1]);
        assert_eq!(errors.by_code(), [(DISABLED.into(), 1)].into());
        assert_eq!(errors.total(), 180);
        errors.reset();
        count(&errors, [7..8, 7..8]);
        assert_eq!(errors.by_code(), [("E7".into(), 2)].into());
        assert_eq!(errors.total(), 2);
    }
}
