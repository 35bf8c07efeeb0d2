//! The scripts and functions that have held all shards for want of a proof.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use super::proof::{Flaw, Verdict};
use super::{CodeKind, Scripts};

pub(crate) struct Unproven {
    pub(crate) kind: CodeKind,
    /// A script's SHA-1, or a function's name.
    pub(crate) name: String,
    /// A function's.
    pub(crate) library: Option<String>,
    pub(crate) calls: u64,
    pub(crate) flaw: Flaw,
}

impl Scripts {
    /// The most called come first.
    pub(crate) fn unproven(&self) -> Vec<Unproven> {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let mut all = Vec::new();
        let mut add = |kind, name: &[u8], library: Option<&[u8]>, calls, verdict: &Verdict| {
            all.extend(verdict.flaw().map(|flaw| Unproven {
                kind,
                name: text(name),
                library: library.map(text),
                calls,
                flaw: flaw.clone(),
            }));
        };
        for script in self.cache.all() {
            if let calls @ 1.. = script.history.unproven_calls.load(Relaxed) {
                let verdict = &script.verdict;
                add(CodeKind::Script, &script.digest, None, calls, verdict);
            }
        }
        for (owner, library) in &self.functions.catalog.lock().libraries {
            for function in &library.functions {
                if let calls @ 1.. = function.history.unproven_calls.load(Relaxed) {
                    let (name, verdict) = (&function.name, function.verdict());
                    add(CodeKind::Function, name, Some(owner), calls, verdict);
                }
            }
        }
        all.sort_by(|a, b| (Reverse(a.calls), &a.name).cmp(&(Reverse(b.calls), &b.name)));
        all
    }

    pub(crate) fn reset_counts(&self) {
        for script in self.cache.all() {
            script.history.unproven_calls.store(0, Relaxed);
        }
        let catalog = self.functions.catalog.lock();
        for function in catalog.libraries.values().flat_map(|it| &it.functions) {
            function.history.unproven_calls.store(0, Relaxed);
        }
    }
}
