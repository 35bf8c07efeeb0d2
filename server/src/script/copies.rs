//! Each thread's Lua state for the functions that are proven to have no state of their own.
//!
//! A thread runs a library's code when it first needs one of its functions. That code does the same
//! each time, and its only effect, `redis.log`, is silenced.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use foldhash::HashMap;
use tessera_shard::CommandResult;

use super::functions::{Function, Functions, LibraryCode, register};
use super::vm::{Compiled, Host, Purpose, Vm};

struct Copies {
    vm: Vm,
    /// The functions that it serves, by address.
    made_for: usize,
    /// Their count of removed libraries when it last released its own.
    removals: u64,
    /// By the address of the code, with the callbacks in the order of registration.
    libraries: HashMap<usize, (Arc<LibraryCode>, Vec<Compiled>)>,
}

thread_local! {
    static COPIES: RefCell<Option<Copies>> = const { RefCell::new(None) };
}

/// The host of code that has already run once, and ended.
struct Repetition;

impl Host for Repetition {
    fn check(&mut self) -> Result<(), &'static str> {
        Ok(())
    }

    fn logs(&self) -> bool {
        false
    }
}

/// Gives `action` the thread's state and the function's callback in it.
#[inline]
pub(super) fn with(
    functions: &Functions,
    function: &Function,
    action: impl FnOnce(&mut Vm, Compiled),
) -> CommandResult {
    COPIES.with_borrow_mut(|copies| {
        prune(copies, functions);
        let Copies { vm, libraries, .. } = copies.get_or_insert_with(|| Copies {
            vm: Vm::new(Purpose::Functions),
            made_for: std::ptr::from_ref(functions).addr(),
            removals: functions.removals.load(Acquire),
            libraries: HashMap::default(),
        });
        let (_, callbacks) = match libraries.entry(Arc::as_ptr(&function.code).addr()) {
            Entry::Occupied(copy) => copy.into_mut(),
            Entry::Vacant(place) => {
                let registered = register(vm, &function.code.source, &mut Repetition)?;
                let callbacks = registered.values().map(|function| function.callback);
                place.insert((function.code.clone(), callbacks.collect()))
            }
        };
        action(vm, callbacks[function.index]);
        Ok(())
    })
}

/// Frees the thread's copies of libraries that are gone, unless one of its functions is running.
pub(super) fn drop_removed(functions: &Functions) {
    COPIES.with(|copies| {
        if let Ok(mut copies) = copies.try_borrow_mut() {
            prune(&mut copies, functions);
        }
    });
}

#[inline]
fn prune(place: &mut Option<Copies>, functions: &Functions) {
    place.take_if(|copies| copies.made_for != std::ptr::from_ref(functions).addr());
    let removals = functions.removals.load(Acquire);
    let Some(copies) = place.as_mut().filter(|copies| copies.removals != removals) else {
        return;
    };
    copies.removals = removals;
    let removed = (copies.libraries).extract_if(|_, (code, _)| code.is_removed());
    (removed.flat_map(|(_, (_, callbacks))| callbacks)).for_each(|code| copies.vm.release(code));
    place.take_if(|copies| copies.libraries.is_empty());
}
