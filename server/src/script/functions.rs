//! Libraries of functions.
//!
//! A library's local variables last from one call to the next, so all cores share one Lua state for
//! them. Whatever uses it holds every shard, which leaves its lock uncontended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tessera_shard::{Args, CommandError, CommandResult};

use super::shebang::{self, ScriptFlags};
use super::vm::{Compiled, Isolated, Purpose, Registered, Vm};

const MAX_LOAD_TIME: Duration = Duration::from_millis(500);

pub(super) const BAD_NAME: &str = "ERR Library names can only contain letters, numbers, or \
    underscores(_) and must be at least one character long";

pub(super) fn is_valid_name(name: &[u8]) -> bool {
    !name.is_empty()
        && name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

pub(crate) struct Function {
    pub(crate) name: Box<[u8]>,
    pub(crate) description: Option<Box<[u8]>>,
    pub(crate) flags: ScriptFlags,
    pub(super) callback: Compiled,
}

pub(crate) struct Library {
    pub(crate) source: Box<[u8]>,
    pub(crate) functions: Vec<Arc<Function>>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) libraries: BTreeMap<Vec<u8>, Library>,
    /// By name in lower case, each with its library's name.
    by_name: HashMap<Vec<u8>, (Arc<Function>, Vec<u8>)>,
}

impl Catalog {
    pub(crate) fn function_count(&self) -> usize {
        self.by_name.len()
    }

    fn remove(&mut self, name: &[u8], vm: &mut Vm) -> Option<()> {
        for function in self.libraries.remove(name)?.functions {
            self.by_name.remove(&function.name.to_ascii_lowercase());
            vm.release(function.callback);
        }
        Some(())
    }

    fn clear(&mut self, vm: &mut Vm) {
        while let Some(name) = self.libraries.keys().next().cloned() {
            self.remove(&name, vm);
        }
    }

    /// Checks that other libraries can join these, or replace those of the same names.
    fn admit_all(&self, new: &Self, may_replace: bool) -> CommandResult {
        let taken = |what, name: &[u8]| Err(CommandError::echoing(what, name, " already exists"));
        if !may_replace
            && let Some(name) = new
                .libraries
                .keys()
                .find(|name| self.libraries.contains_key(*name))
        {
            return taken("ERR Library ", name);
        }
        for function in new
            .libraries
            .values()
            .flat_map(|library| &library.functions)
        {
            let old = self.by_name.get(&function.name.to_ascii_lowercase());
            if old.is_some_and(|(_, owner)| !new.libraries.contains_key(owner)) {
                return taken("ERR Function ", &function.name);
            }
        }
        Ok(())
    }

    /// Checks that a library's functions can join those of the other libraries.
    fn admit(&self, library: &[u8], registered: &Registered) -> CommandResult {
        if registered.is_empty() {
            return Err(CommandError::Message("ERR No functions registered"));
        }
        let mut seen = foldhash::HashSet::default();
        for name in registered.keys() {
            let lower = name.to_ascii_lowercase();
            if self
                .by_name
                .get(&lower)
                .is_some_and(|(_, owner)| owner != library)
                || !seen.insert(lower)
            {
                return Err(CommandError::echoing(
                    "ERR Function ",
                    name,
                    " already exists",
                ));
            }
        }
        Ok(())
    }
}

/// What FUNCTION RESTORE does about the libraries that exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RestorePolicy {
    Flush,
    Append,
    Replace,
}

impl RestorePolicy {
    /// Reads the next argument if it names a policy, and otherwise gives the default.
    pub(crate) fn read(args: &mut Args) -> Self {
        let names = [
            ("FLUSH", Self::Flush),
            ("APPEND", Self::Append),
            ("REPLACE", Self::Replace),
        ];
        args.choice(&names).unwrap_or(Self::Append)
    }
}

#[derive(Default)]
pub(crate) struct Functions {
    /// It has a lock of its own, since FUNCTION STATS reads it while a function runs.
    pub(crate) catalog: Mutex<Catalog>,
    vm: Mutex<Option<Vm>>,
}

impl Functions {
    pub(super) fn with_vm<T>(&self, action: impl FnOnce(&mut Vm) -> T) -> T {
        action(
            self.vm
                .lock()
                .get_or_insert_with(|| Vm::new(Purpose::Functions)),
        )
    }

    pub(crate) fn sources(&self) -> Vec<Box<[u8]>> {
        let catalog = self.catalog.lock();
        catalog
            .libraries
            .values()
            .map(|library| library.source.clone())
            .collect()
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<Arc<Function>> {
        Some(
            self.catalog
                .lock()
                .by_name
                .get(&name.to_ascii_lowercase())?
                .0
                .clone(),
        )
    }

    /// Adds a library or changes nothing, and returns its name.
    pub(crate) fn load(&self, source: &[u8], may_replace: bool) -> CommandResult<Vec<u8>> {
        self.load_into(&self.catalog, source, may_replace)
    }

    /// Adds all of the libraries, or changes nothing.
    pub(crate) fn restore(&self, sources: &[Vec<u8>], policy: RestorePolicy) -> CommandResult {
        let staged = Mutex::default();
        let loaded = (sources.iter())
            .try_for_each(|source| self.load_into(&staged, source, false).map(drop));
        self.with_vm(|vm| {
            let (mut new, mut catalog) = (staged.into_inner(), self.catalog.lock());
            let admitted = loaded.and_then(|()| match policy {
                RestorePolicy::Flush => Ok(()),
                _ => catalog.admit_all(&new, policy == RestorePolicy::Replace),
            });
            admitted.inspect_err(|_| new.clear(vm))?;
            if policy == RestorePolicy::Flush {
                catalog.clear(vm);
            }
            new.libraries
                .keys()
                .for_each(|name| _ = catalog.remove(name, vm));
            catalog.libraries.extend(new.libraries);
            catalog.by_name.extend(new.by_name);
            Ok(())
        })
    }

    fn load_into(
        &self,
        catalog: &Mutex<Catalog>,
        source: &[u8],
        may_replace: bool,
    ) -> CommandResult<Vec<u8>> {
        let (engine, name) = shebang::library_metadata(source)?;
        if !is_valid_name(&name) {
            return Err(CommandError::Message(BAD_NAME));
        } else if !engine.eq_ignore_ascii_case(b"lua") {
            return Err(CommandError::echoing(
                "ERR Engine '",
                &engine,
                "' not found",
            ));
        } else if !may_replace && catalog.lock().libraries.contains_key(&name) {
            return Err(CommandError::echoing(
                "ERR Library '",
                &name,
                "' already exists",
            ));
        }
        self.with_vm(|vm| {
            let mut registered = Registered::default();
            let loaded = register(vm, source, &mut registered);
            let mut catalog = catalog.lock();
            if let Err(error) = loaded.and_then(|()| catalog.admit(&name, &registered)) {
                registered
                    .values()
                    .for_each(|function| vm.release(function.callback));
                return Err(error);
            }
            catalog.remove(&name, vm);
            let functions: Vec<_> = registered.into_values().map(Arc::new).collect();
            for function in &functions {
                catalog.by_name.insert(
                    function.name.to_ascii_lowercase(),
                    (function.clone(), name.clone()),
                );
            }
            let source = source.into();
            catalog
                .libraries
                .insert(name.clone(), Library { source, functions });
            Ok(name)
        })
    }

    pub(crate) fn delete(&self, name: &[u8]) -> CommandResult {
        self.with_vm(|vm| self.catalog.lock().remove(name, vm))
            .ok_or(CommandError::Message("ERR Library not found"))
    }

    pub(crate) fn flush(&self) {
        *self.catalog.lock() = Catalog::default();
        *self.vm.lock() = None;
    }
}

fn register(vm: &mut Vm, source: &[u8], registered: &mut Registered) -> CommandResult {
    let (code, start) = (vm.compile(shebang::code(source))?, Instant::now());
    let check = || {
        (start.elapsed() < MAX_LOAD_TIME)
            .then_some(())
            .ok_or("ERR FUNCTION LOAD timeout")
    };
    let loaded = vm.load(code, &mut Isolated(check), registered);
    vm.release(code);
    loaded
}
