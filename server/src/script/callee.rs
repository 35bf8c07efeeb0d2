//! What dispatch finds for a call, from which the router learns which shards that needs.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use foldhash::HashMap;

use super::Scripts;
use super::cache::{Digest, Script, digest, parse_digest};
use super::changes::Version;
use super::functions::Function;
use super::proof::{Flaw, Verdict};
use super::shebang::ScriptFlags;
use crate::command::Naming;
use crate::command::slots::PackedAccess;

/// A core keeps no copy of a longer name, so such a function holds all shards.
const MAX_KNOWN_NAME: usize = 64 * 1024;

/// What the calls of a script or a function have done.
#[derive(Default)]
pub(super) struct History {
    /// One more than the most bytes that a call has added under `maxmemory`, or zero before the first.
    most_growth: AtomicUsize,
    /// Those that held all shards for want of a proof.
    pub(super) unproven_calls: AtomicU64,
}

/// What keeps a call with this claim from holding only the shards of its declared keys.
#[inline]
pub(super) fn flaw_of(
    verdict: &Verdict,
    flags: Option<ScriptFlags>,
    claim: PackedAccess,
) -> Option<&Flaw> {
    let keeps_to_slot = claim.slot().is_some()
        && flags.is_some_and(|flags| !flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS));
    match verdict {
        Verdict::Slot(_) if keeps_to_slot => None,
        _ => verdict.flaw(),
    }
}

/// Each core has its own, so that its batches count no references where other cores do.
pub(crate) struct Callee(Code);

enum Code {
    Script(Arc<Script>),
    /// With the version of the libraries in which it was found.
    Function(Arc<Function>, Version),
}

impl Callee {
    /// Whether a call with this claim needs only the shards of its declared keys.
    #[inline]
    pub(crate) fn is_confined(&self, claim: PackedAccess) -> bool {
        match &self.0 {
            Code::Script(script) => flaw_of(&script.verdict, script.flags, claim).is_none(),
            Code::Function(function, _) => {
                flaw_of(function.verdict(), Some(function.flags), claim).is_none()
            }
        }
    }

    /// Whether a call surely uses no key but those that it declares.
    #[inline]
    pub(crate) fn is_self_contained(&self) -> bool {
        match &self.0 {
            Code::Script(script) => matches!(script.verdict, Verdict::Keys),
            Code::Function(function, version) => {
                matches!(function.verdict(), Verdict::Keys) && version.is_latest()
            }
        }
    }

    /// Whether its name may mean something else by the call's turn, which must then hold all shards.
    #[inline]
    pub(crate) fn is_outdated(&self) -> bool {
        matches!(&self.0, Code::Function(_, version) if !version.is_latest())
    }

    #[inline]
    pub(super) fn script(&self) -> Option<&Arc<Script>> {
        match &self.0 {
            Code::Script(script) => Some(script),
            Code::Function(..) => None,
        }
    }

    /// Absent if its library has gone since dispatch. Every shard is held then.
    #[inline]
    pub(super) fn function(&self) -> Option<&Arc<Function>> {
        match &self.0 {
            Code::Function(function, _) if !function.code.is_removed() => Some(function),
            _ => None,
        }
    }

    #[inline]
    fn history(&self) -> &History {
        match &self.0 {
            Code::Script(script) => &script.history,
            Code::Function(function, _) => &function.history,
        }
    }

    /// The most memory that a call has been seen to take, if any has been watched.
    #[inline]
    pub(crate) fn most_growth(&self) -> Option<usize> {
        self.history().most_growth.load(Relaxed).checked_sub(1)
    }

    #[inline]
    pub(crate) fn note_growth(&self, bytes: usize) {
        if self.most_growth() < Some(bytes) {
            self.history().most_growth.fetch_max(bytes + 1, Relaxed);
        }
    }
}

/// A core's copy of the scripts and functions that its clients use, which takes no lock and no SHA-1.
#[derive(Default)]
pub(crate) struct Known {
    removals: u64,
    by_digest: HashMap<Digest, Arc<Callee>>,
    by_source: HashMap<Arc<[u8]>, Digest>,
    /// Absent while the libraries are about to change.
    version: Option<Version>,
    /// By name in lower case.
    functions: HashMap<Vec<u8>, Arc<Callee>>,
    name: Vec<u8>,
}

impl Known {
    /// Forgets the scripts if the cache has lost one, and the functions if any may have changed.
    #[inline]
    pub(crate) fn refresh(&mut self, scripts: &'static Scripts) {
        let removals = scripts.cache.removals.load(Relaxed);
        if removals != self.removals {
            self.removals = removals;
            (self.by_digest, self.by_source) = Default::default();
        }
        if !self.version.is_some_and(Version::is_latest) {
            (self.version, self.functions) = (scripts.changes.settled(), HashMap::default());
        }
    }

    /// What a call's first argument names.
    #[inline]
    pub(crate) fn find(
        &mut self,
        scripts: &Scripts,
        naming: Naming,
        name: &[u8],
    ) -> Option<&Arc<Callee>> {
        let digest = match naming {
            Naming::Digest => parse_digest(name)?,
            Naming::Source => match self.by_source.get(name) {
                Some(digest) => *digest,
                None => {
                    let script = scripts.cache.get(&digest(name))?;
                    self.by_source.insert(script.source.clone(), script.digest);
                    script.digest
                }
            },
            Naming::Function => return self.find_function(scripts, name),
        };
        Some(match self.by_digest.entry(digest) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let script = scripts.cache.get(&digest)?;
                place.insert(Arc::new(Callee(Code::Script(script))))
            }
        })
    }

    #[inline]
    fn find_function(&mut self, scripts: &Scripts, name: &[u8]) -> Option<&Arc<Callee>> {
        let version = self.version.filter(|_| name.len() <= MAX_KNOWN_NAME)?;
        self.name.clear();
        self.name.extend(name.iter().map(u8::to_ascii_lowercase));
        if !self.functions.contains_key(&self.name) {
            let function = scripts.functions.get(name)?;
            // The router may ask under the sequencer's lock, which is no place for the proof.
            function.verdict();
            let callee = Callee(Code::Function(function, version));
            self.functions.insert(self.name.clone(), Arc::new(callee));
        }
        self.functions.get(&self.name)
    }
}
