//! The settings of `cjson`, which last from one call to the next, in whichever Lua state.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::libraries::JsonSettings;
use super::vm::Vm;

/// Only code that holds every shard changes them.
#[derive(Default)]
pub(super) struct SharedSettings {
    settings: Mutex<JsonSettings>,
    changes: AtomicU64,
}

impl SharedSettings {
    /// Runs a call with the settings that the last one left.
    #[inline]
    pub(super) fn during(&self, vm: &mut Vm, call: impl FnOnce(&mut Vm)) {
        let changes = self.changes.load(Relaxed);
        if changes != vm.json_changes {
            (vm.json, vm.json_changes) = (*self.settings.lock(), changes);
        }
        let before = vm.json;
        call(vm);
        if vm.json != before {
            self.set(vm.json);
        }
    }

    pub(super) fn set(&self, settings: JsonSettings) {
        *self.settings.lock() = settings;
        self.changes.fetch_add(1, Relaxed);
    }
}
