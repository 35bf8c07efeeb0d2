//! Each thread's Lua state for scripts, and what it has compiled.
//!
//! Any thread may run a shard's inbox, so the state belongs to the thread and not to the shard.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use tessera_shard::CommandResult;

use super::cache::{Cache, MAX_EVICTABLE, Script};
use super::shebang;
use super::vm::{Compiled, Purpose, Vm};

pub(super) struct Engine {
    pub(super) vm: Vm,
    /// The cache that it serves, by address, and how often that had been flushed.
    made_for: (usize, u64),
    /// By the script's number.
    compiled: HashMap<u64, (Arc<Script>, Compiled)>,
    /// At this many, the evicted scripts are released.
    prune_at: usize,
}

thread_local! {
    static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

#[inline]
fn identity(cache: &Cache) -> (usize, u64) {
    (
        std::ptr::from_ref(cache).addr(),
        cache.flushes.load(Relaxed),
    )
}

#[inline]
pub(super) fn with<T>(cache: &Cache, action: impl FnOnce(&mut Engine) -> T) -> T {
    ENGINE.with_borrow_mut(|engine| {
        let made_for = identity(cache);
        engine.take_if(|engine| engine.made_for != made_for);
        action(engine.get_or_insert_with(|| Engine {
            vm: Vm::new(Purpose::Scripts),
            made_for,
            compiled: HashMap::default(),
            prune_at: MAX_EVICTABLE,
        }))
    })
}

/// Frees the thread's state if its scripts have been flushed, unless one of them is running.
pub(super) fn drop_flushed(cache: &Cache) {
    ENGINE.with(|engine| {
        if let Ok(mut engine) = engine.try_borrow_mut() {
            engine.take_if(|engine| engine.made_for != identity(cache));
        }
    });
}

impl Engine {
    #[inline]
    pub(super) fn code_of(&mut self, script: &Arc<Script>) -> CommandResult<Compiled> {
        if let Some((_, code)) = self.compiled.get(&script.number) {
            return Ok(*code);
        }
        let code = self.vm.compile(shebang::code(&script.source))?;
        self.remember(script, code);
        Ok(code)
    }

    pub(super) fn remember(&mut self, script: &Arc<Script>, code: Compiled) {
        if self.compiled.len() >= self.prune_at {
            let evicted = self
                .compiled
                .extract_if(|_, (script, _)| script.is_evicted.load(Relaxed));
            evicted.for_each(|(_, (_, code))| self.vm.release(code));
            self.prune_at = MAX_EVICTABLE.max(self.compiled.len() * 2);
        }
        self.compiled.insert(script.number, (script.clone(), code));
    }
}
