//! The scripts that EVALSHA can name.
//!
//! The cache changes only while every shard is held, so its changes have their place in the order.
//! Dispatch only looks into it: a call whose script it does not find holds every shard, and looks
//! again when it runs. The one exception, `restore`, puts back a script that dispatch had found.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use dashmap::DashMap;
use parking_lot::Mutex;
use tessera_shard::CommandResult;

use super::callee::History;
use super::engine;
use super::json::SharedSettings;
use super::proof::{self, Verdict};
use super::shebang::{self, ScriptFlags};
use crate::diagnosis::{Counter, Tally};

/// How many scripts that came only through EVAL are kept.
pub(super) const MAX_EVICTABLE: usize = 500;

/// A SHA-1 in lower-case hexadecimal.
pub(super) type Digest = [u8; 40];

pub(super) fn digest(bytes: &[u8]) -> Digest {
    let text = sha1_smol::Sha1::from(bytes).digest().to_string();
    parse_digest(text.as_bytes()).expect("a SHA-1 has forty digits")
}

#[inline]
pub(super) fn parse_digest(text: &[u8]) -> Option<Digest> {
    Some(
        Digest::try_from(text)
            .ok()?
            .map(|digit| digit.to_ascii_lowercase()),
    )
}

pub(crate) struct Script {
    /// No other script has had it.
    pub(super) number: u64,
    pub(super) digest: Digest,
    pub(super) source: Arc<[u8]>,
    /// Absent without a shebang.
    pub(super) flags: Option<ScriptFlags>,
    pub(super) verdict: Verdict,
    pub(super) history: History,
    last_used: AtomicU64,
    pub(super) is_evicted: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Cache {
    scripts: DashMap<Digest, Arc<Script>>,
    evictable: Mutex<Vec<Arc<Script>>>,
    /// Advances with each new script. Uses between two of those count as simultaneous, so that a
    /// call of a busy script writes nothing that cores share.
    clock: AtomicU64,
    /// How many times scripts were removed, and how many of those were flushes.
    pub(super) removals: AtomicU64,
    pub(super) flushes: AtomicU64,
    pub(super) json: SharedSettings,
}

impl Cache {
    pub(crate) fn len(&self) -> usize {
        self.scripts.len()
    }

    pub(super) fn source_bytes(&self) -> usize {
        self.scripts.iter().map(|script| script.source.len()).sum()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Arc<Script>> {
        self.scripts.iter().map(|script| script.clone())
    }

    pub(crate) fn get(&self, digest: &[u8]) -> Option<Arc<Script>> {
        Some(self.scripts.get(&parse_digest(digest)?)?.clone())
    }

    /// SCRIPT LOAD: adds a script for good, and returns its digest.
    pub(crate) fn load(&self, source: &[u8]) -> CommandResult<Digest> {
        let script = self.find_or_add(source, |_| {})?;
        self.evictable
            .lock()
            .retain(|other| other.number != script.number);
        Ok(script.digest)
    }

    /// EVAL: adds a script until it is the one that has been unused for longest.
    pub(super) fn admit(&self, source: &[u8], tally: &mut Tally) -> CommandResult<Arc<Script>> {
        self.find_or_add(source, |script| self.make_room_for(script, tally))
    }

    /// EVAL of a script that was evicted between the call's dispatch and its turn.
    #[cold]
    pub(super) fn restore(&self, script: &Arc<Script>, tally: &mut Tally) {
        let dashmap::Entry::Vacant(place) = self.scripts.entry(script.digest) else {
            return;
        };
        script.is_evicted.store(false, Relaxed);
        drop(place.insert(script.clone()));
        self.make_room_for(script, tally);
    }

    fn find_or_add(
        &self,
        source: &[u8],
        when_new: impl FnOnce(&Arc<Script>),
    ) -> CommandResult<Arc<Script>> {
        let digest = digest(source);
        if let Some(script) = self.get(&digest) {
            return Ok(script);
        }
        let number = self.clock.fetch_add(1, Relaxed) + 1;
        let flags = shebang::script_flags(source)?;
        let code = engine::with(self, |engine| engine.vm.compile(shebang::code(source)))?;
        let script = Arc::new(Script {
            number,
            digest,
            source: source.into(),
            flags,
            verdict: proof::judge_script(shebang::code(source)),
            history: History::default(),
            last_used: AtomicU64::new(number),
            is_evicted: AtomicBool::new(false),
        });
        engine::with(self, |engine| engine.remember(&script, code));
        when_new(&script);
        self.scripts.insert(digest, script.clone());
        Ok(script)
    }

    fn make_room_for(&self, script: &Arc<Script>, tally: &mut Tally) {
        let mut evictable = self.evictable.lock();
        let age = |at: &usize| {
            (
                evictable[*at].last_used.load(Relaxed),
                u64::MAX - evictable[*at].number,
            )
        };
        if evictable.len() >= MAX_EVICTABLE
            && let Some(oldest) = (0..evictable.len()).min_by_key(age)
        {
            let victim = evictable.swap_remove(oldest);
            victim.is_evicted.store(true, Relaxed);
            self.scripts.remove(&victim.digest);
            self.removals.fetch_add(1, Relaxed);
            tally.add(Counter::EvictedScripts, 1);
        }
        evictable.push(script.clone());
    }

    #[inline]
    pub(super) fn touch(&self, script: &Script) {
        let now = self.clock.load(Relaxed);
        if script.last_used.load(Relaxed) != now {
            script.last_used.store(now, Relaxed);
        }
    }

    pub(crate) fn flush(&self) {
        self.scripts.clear();
        self.evictable.lock().clear();
        self.json.set(Default::default());
        self.flushes.fetch_add(1, Relaxed);
        self.removals.fetch_add(1, Relaxed);
    }
}
