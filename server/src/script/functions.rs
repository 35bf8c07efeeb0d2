//! Libraries of functions.
//!
//! A library's local variables last from one call to the next, so all cores share one Lua state for
//! them. Whatever uses it holds every shard, which leaves its lock uncontended. A function that is
//! proven to need none of that runs in its thread's `copies` instead.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tessera_shard::{Args, CommandError, CommandResult};

use super::callee::History;
use super::json::SharedSettings;
use super::proof::{self, Reason, Verdict};
use super::shebang::{self, ScriptFlags};
use super::vm::{Compiled, Host, Isolated, Purpose, Registered, Vm};

const MAX_LOAD_TIME: Duration = Duration::from_millis(500);
/// A library whose code consults its host more often than this, or takes more memory, is not copied.
const MAX_COPIED_CHECKS: usize = 500;
const MAX_COPIED_MEMORY: usize = 8 << 20;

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
    /// In the shared state.
    pub(super) callback: Compiled,
    pub(super) code: Arc<LibraryCode>,
    /// Its place in the order of registration.
    pub(super) index: usize,
    pub(super) history: History,
}

impl Function {
    #[inline]
    pub(super) fn verdict(&self) -> &Verdict {
        let code = &self.code;
        let verdicts = code.verdicts.get_or_init(|| match code.is_costly {
            true => vec![Verdict::all(Reason::CostlyLoad); code.names.len()],
            false => proof::judge_library(shebang::code(&code.source), &code.names),
        });
        &verdicts[self.index]
    }
}

/// What the functions of a library share.
pub(super) struct LibraryCode {
    pub(super) source: Arc<[u8]>,
    names: Vec<Box<[u8]>>,
    /// Running it once more for each thread would take too much.
    is_costly: bool,
    /// They are sought at the first call, so that loading stays quick.
    verdicts: OnceLock<Vec<Verdict>>,
    is_removed: AtomicBool,
}

impl LibraryCode {
    #[inline]
    pub(super) fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }
}

pub(crate) struct Library {
    pub(crate) source: Arc<[u8]>,
    pub(crate) functions: Vec<Arc<Function>>,
}

impl Library {
    fn new(source: Arc<[u8]>, registered: Registered, is_costly: bool) -> Self {
        let code = Arc::new(LibraryCode {
            source: source.clone(),
            names: registered.keys().cloned().collect(),
            is_costly,
            verdicts: OnceLock::new(),
            is_removed: AtomicBool::new(false),
        });
        let functions = registered.into_iter().enumerate();
        let functions = functions.map(|(index, (name, registration))| Function {
            name,
            description: registration.description,
            flags: registration.flags,
            callback: registration.callback,
            code: code.clone(),
            index,
            history: History::default(),
        });
        let functions = functions.map(Arc::new).collect();
        Self { source, functions }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        if let Some(function) = self.functions.first() {
            function.code.is_removed.store(true, Relaxed);
        }
    }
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
        for function in &self.libraries.remove(name)?.functions {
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
    pub(super) json: SharedSettings,
    /// Advances after libraries may have been removed.
    pub(super) removals: AtomicU64,
}

impl Functions {
    pub(super) fn with_vm<T>(&self, action: impl FnOnce(&mut Vm) -> T) -> T {
        action(
            self.vm
                .lock()
                .get_or_insert_with(|| Vm::new(Purpose::Functions)),
        )
    }

    fn change<T>(&self, action: impl FnOnce(&mut Vm) -> T) -> T {
        let result = self.with_vm(action);
        self.removals.fetch_add(1, Release);
        result
    }

    pub(crate) fn sources(&self) -> Vec<Box<[u8]>> {
        let catalog = self.catalog.lock();
        catalog
            .libraries
            .values()
            .map(|library| (*library.source).into())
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
        self.change(|vm| {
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

    /// Takes the libraries of a snapshot, which also starts `cjson` afresh.
    pub(crate) fn reload(&self, sources: &[Vec<u8>]) -> CommandResult {
        self.restore(sources, RestorePolicy::Flush)?;
        self.json.set(Default::default());
        Ok(())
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
        self.change(|vm| {
            let (registered, is_costly) = register_in_time(vm, source)?;
            let mut catalog = catalog.lock();
            (catalog.admit(&name, &registered)).inspect_err(|_| release(vm, &registered))?;
            catalog.remove(&name, vm);
            let library = Library::new(source.into(), registered, is_costly);
            for function in &library.functions {
                catalog.by_name.insert(
                    function.name.to_ascii_lowercase(),
                    (function.clone(), name.clone()),
                );
            }
            catalog.libraries.insert(name.clone(), library);
            Ok(name)
        })
    }

    pub(crate) fn delete(&self, name: &[u8]) -> CommandResult {
        self.change(|vm| self.catalog.lock().remove(name, vm))
            .ok_or(CommandError::Message("ERR Library not found"))
    }

    pub(crate) fn flush(&self) {
        *self.catalog.lock() = Catalog::default();
        *self.vm.lock() = None;
        self.json.set(Default::default());
        self.removals.fetch_add(1, Release);
    }
}

/// Runs a library's code, and keeps nothing if that fails.
pub(super) fn register(
    vm: &mut Vm,
    source: &[u8],
    host: &mut dyn Host,
) -> CommandResult<Registered> {
    let (code, mut registered) = (vm.compile(shebang::code(source))?, Registered::default());
    let loaded = vm.load(code, host, &mut registered);
    vm.release(code);
    loaded.inspect_err(|_| release(vm, &registered))?;
    Ok(registered)
}

/// The same within the limit of time. It also tells whether the code is too costly to copy.
fn register_in_time(vm: &mut Vm, source: &[u8]) -> CommandResult<(Registered, bool)> {
    let (mut start, mut checks, before) = (None, 0, vm.memory());
    let check = || {
        checks += 1;
        (start.get_or_insert_with(Instant::now).elapsed() < MAX_LOAD_TIME)
            .then_some(())
            .ok_or("ERR FUNCTION LOAD timeout")
    };
    let registered = register(vm, source, &mut Isolated(check))?;
    let is_costly = checks > MAX_COPIED_CHECKS || vm.memory() > before + MAX_COPIED_MEMORY;
    Ok((registered, is_costly))
}

fn release(vm: &mut Vm, registered: &Registered) {
    (registered.values()).for_each(|function| vm.release(function.callback));
}
