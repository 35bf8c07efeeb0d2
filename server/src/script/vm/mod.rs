//! A sandboxed Lua state.
//!
//! Each use of it is a visit: one protected call of `enter`, which finds its task, as the `redis`
//! functions find their host, through a pointer that the thread keeps for that long.

mod api;
mod convert;
mod guards;
mod strings;

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use indexmap::IndexMap;
use mlua::ffi::{self, LUA_REGISTRYINDEX, LUA_TTABLE, lua_upvalueindex};
use mlua::{Lua, LuaOptions, StdLib};
use tessera_protocol::{Protocol, Reply, Span};
use tessera_shard::{Args, CommandError, CommandResult};

use super::libraries::{self, JsonSettings};
use super::shebang::ScriptFlags;
use super::stack::{Stack, native};
use super::usage::Share;
use crate::command::Entry;
use crate::config::REDIS_VERSION;

const MAX_MEMORY: usize = 1 << 30;
/// A visit that leaves this many KiB more than twice the live data is followed by a collection.
const MAX_GARBAGE: c_int = 8 * 1024;
const MAX_KEPT_BUFFER: usize = 64 * 1024;
/// The host is consulted after this many instructions.
const HOOK_PERIOD: c_int = 2000;
const SANDBOX: &CStr = c"=sandbox";

/// What stays on the main stack.
const HANDLER: c_int = 1;
const ENTER: c_int = 2;
/// The upvalues of `enter`. The first three come from `sandbox.lua`.
const GLOBALS: c_int = lua_upvalueindex(1);
const LOADING_GLOBALS: c_int = lua_upvalueindex(2);
const SWITCH: c_int = lua_upvalueindex(3);
const KEYS: c_int = lua_upvalueindex(4);
const ARGV: c_int = lua_upvalueindex(5);

/// What running Lua code asks of the server. By default it has no way to call a command.
pub(super) trait Host {
    /// Runs a command, and writes exactly one reply.
    fn call(&mut self, _: Args, reply: &mut Reply) {
        reply.error("ERR redis.call can only be called inside a script invocation");
    }
    /// Whether the caller may run a command. The arguments follow its name.
    fn allows(&self, _: &Entry, _: Args) -> bool {
        false
    }
    /// Chooses who gets the effects of later commands.
    fn set_readers(&mut self, _: tessera_shard::Readers) {}
    /// Whether `redis.log` writes to the log.
    fn logs(&self) -> bool {
        true
    }
    /// Called now and then. An error stops the code.
    fn check(&mut self) -> Result<(), &'static str>;
}

/// The host of a library that loads, and of visits that run no code.
pub(super) struct Isolated<F>(pub(super) F);

impl<F: FnMut() -> Result<(), &'static str>> Host for Isolated<F> {
    fn check(&mut self) -> Result<(), &'static str> {
        self.0()
    }
}

/// A Lua function that the state which made it keeps.
#[derive(Clone, Copy)]
pub(super) struct Compiled(c_int);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Scripts,
    Functions,
}

/// A call of a script or a function.
#[derive(Clone, Copy)]
pub(super) struct Invocation<'a> {
    pub(super) code: Compiled,
    /// What errors call it.
    pub(super) name: &'a [u8],
    pub(super) keys: Args<'a>,
    pub(super) args: Args<'a>,
}

pub(super) struct Registration {
    pub(super) description: Option<Box<[u8]>>,
    pub(super) flags: ScriptFlags,
    pub(super) callback: Compiled,
}

/// By the function's name.
pub(super) type Registered = IndexMap<Box<[u8]>, Registration>;

#[derive(Clone, Copy)]
enum Task<'a> {
    Compile(&'a [u8]),
    Release(Compiled),
    Load(Compiled),
    Run(Invocation<'a>),
    Collect,
}

/// What lasts from one visit to the next.
#[derive(Default)]
struct Scratch {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// Its protocol is the one that `setresp` chose.
    reply: Reply,
    random: u64,
}

struct Visit<'a> {
    task: Task<'a>,
    purpose: Purpose,
    host: &'a mut dyn Host,
    scratch: &'a mut Scratch,
    reply: &'a mut Reply,
    /// Present while a library loads.
    registered: Option<&'a mut Registered>,
    is_stopped: bool,
    /// The code has called `collectgarbage`, whose settings must not outlast it.
    has_used_collector: bool,
    outcome: Outcome,
}

#[derive(Default)]
struct Outcome {
    compiled: Option<Compiled>,
    /// It begins with the error's code.
    failure: Option<Vec<u8>>,
    /// The chunk and line of the failure.
    position: Option<(Vec<u8>, c_int)>,
    /// No command has counted the failure.
    is_new_failure: bool,
    /// Where the reply has errors that no command has counted.
    errors: Vec<usize>,
}

thread_local! {
    static VISIT: Cell<*mut Visit<'static>> = const { Cell::new(null_mut()) };
}

/// `action` must run no Lua code, which could come back here.
#[inline]
fn with_visit<T>(action: impl FnOnce(&mut Visit) -> T) -> T {
    // SAFETY: `Vm::visit` sets the pointer for as long as the visit lives, and does not use the
    // visit meanwhile. No other reference exists, since actions do not nest.
    action(unsafe { VISIT.get().as_mut() }.expect("Lua code runs only during a visit"))
}

pub(super) struct Vm {
    /// It owns the state that `stack` points to.
    _lua: Lua,
    stack: Stack,
    purpose: Purpose,
    scratch: Scratch,
    /// KiB in use after the last full collection.
    live: c_int,
    share: Share,
    pub(super) json: JsonSettings,
    /// How often the shared settings had changed when it took those.
    pub(super) json_changes: u64,
}

// SAFETY: every handle to the state is inside the state or this value, so they all move together.
unsafe impl Send for Vm {}

impl Vm {
    pub(super) fn new(purpose: Purpose) -> Self {
        let (lua, stack) = open().expect("a new Lua state has room for its libraries");
        // There is no memory limit yet, so nothing here can raise an error.
        stack.push_function(native!(note_failure), 0);
        let is_compiled = stack.compile(include_bytes!("sandbox.lua"), SANDBOX);
        for functions in [api::FUNCTIONS, guards::FUNCTIONS, strings::FUNCTIONS] {
            stack.push_table(0, functions.len());
            for (name, function) in functions {
                stack.push_function(*function, 0);
                stack.set_field(name);
            }
        }
        stack.push_address(&guards::BEHIND);
        stack.push_text(REDIS_VERSION.as_bytes());
        let parts = REDIS_VERSION.split('.').flat_map(str::parse::<f64>);
        stack.push_number(parts.fold(0.0, |number, part| number * 256.0 + part));
        stack.push_boolean(purpose == Purpose::Functions);
        assert!(
            is_compiled && stack.protected_call(7, 4, 0) == 0,
            "the sandbox is valid Lua"
        );
        stack.push_text(b"KEYS");
        stack.push_text(b"ARGV");
        stack.push_function(native!(enter), 5);
        stack.insert(-2);
        stack.replace(ffi::LUA_GLOBALSINDEX);
        assert_eq!(stack.top(), ENTER);
        stack.set_hook(hook, HOOK_PERIOD);
        lua.set_memory_limit(MAX_MEMORY)
            .expect("mlua's allocator is in use");
        let scratch = Scratch {
            random: fastrand::u64(..),
            ..Scratch::default()
        };
        Self {
            _lua: lua,
            stack,
            purpose,
            scratch,
            live: 0,
            share: Share::new(purpose),
            json: JsonSettings::default(),
            json_changes: 0,
        }
    }

    pub(super) fn compile(&mut self, source: &[u8]) -> CommandResult<Compiled> {
        let outcome = self.perform(Task::Compile(source));
        outcome.compiled.ok_or_else(|| {
            let failure = outcome.failure.unwrap_or_default();
            let heading = match self.purpose {
                Purpose::Scripts => "ERR Error compiling script (new function):",
                Purpose::Functions => "ERR Error compiling function:",
            };
            CommandError::echoing(
                heading,
                failure.strip_prefix(b"ERR").unwrap_or(&failure),
                "",
            )
        })
    }

    /// In bytes, with any garbage.
    pub(super) fn memory(&self) -> usize {
        self.stack.collector(ffi::LUA_GCCOUNT) as usize * 1024
    }

    pub(super) fn release(&mut self, code: Compiled) {
        self.perform(Task::Release(code));
    }

    /// Runs a library's code. What it registers is the caller's to release, also after an error.
    pub(super) fn load(
        &mut self,
        code: Compiled,
        host: &mut dyn Host,
        registered: &mut Registered,
    ) -> CommandResult {
        let outcome = self.visit(
            Task::Load(code),
            host,
            &mut Reply::default(),
            Some(registered),
        );
        outcome.failure.map_or(Ok(()), |failure| {
            Err(CommandError::echoing(
                "ERR Error registering functions: ",
                &failure,
                "",
            ))
        })
    }

    /// Writes the result or the failure, and tells where that has errors that no command gave.
    #[inline]
    pub(super) fn run(
        &mut self,
        call: Invocation,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Vec<usize> {
        let start = reply.bytes.len();
        self.scratch.reply.protocol = Protocol::Resp2;
        let mut json = self.json;
        let mut outcome = json.during(|| self.visit(Task::Run(call), host, reply, None));
        self.json = json;
        if let Some(mut text) = outcome.failure {
            if let Some((chunk, line)) = outcome.position {
                let line = format!(":{line}.");
                text.extend([b" script: ", call.name, b", on ", &chunk, line.as_bytes()].concat());
            }
            reply.bytes.truncate(start);
            reply.error(text);
            outcome.errors = Vec::from_iter(outcome.is_new_failure.then_some(start));
        }
        let Scratch { bytes, reply, .. } = &mut self.scratch;
        if bytes.capacity() + reply.bytes.capacity() > MAX_KEPT_BUFFER {
            (*bytes, reply.bytes) = Default::default();
        }
        outcome.errors
    }

    fn perform(&mut self, task: Task) -> Outcome {
        self.visit(task, &mut Isolated(|| Ok(())), &mut Reply::default(), None)
    }

    #[inline]
    fn visit(
        &mut self,
        task: Task,
        host: &mut dyn Host,
        reply: &mut Reply,
        registered: Option<&mut Registered>,
    ) -> Outcome {
        let stack = self.stack;
        let mut visit = Visit {
            task,
            purpose: self.purpose,
            host,
            scratch: &mut self.scratch,
            reply,
            registered,
            is_stopped: false,
            has_used_collector: false,
            outcome: Outcome::default(),
        };
        let outer = VISIT.replace((&raw mut visit).cast());
        stack.push_copy(ENTER);
        let status = stack.protected_call(0, 0, HANDLER);
        VISIT.set(outer);
        if visit.has_used_collector {
            stack.reset_collector();
        }
        let mut outcome = visit.outcome;
        if status != 0 {
            stack.set_top(ENTER);
        }
        // Lua calls no handler for these.
        let unhandled = match status {
            ffi::LUA_ERRMEM => Some("ERR not enough memory"),
            ffi::LUA_ERRERR => Some("ERR error in error handling"),
            _ => None,
        };
        if let Some(text) = unhandled {
            (outcome.failure, outcome.is_new_failure) = (Some(text.into()), true);
        }
        let used = stack.collector(ffi::LUA_GCCOUNT);
        self.share.follow(used as usize * 1024);
        if (unhandled.is_some() || used > self.live * 2 + MAX_GARBAGE)
            && !matches!(task, Task::Collect)
        {
            self.collect();
        }
        outcome
    }

    /// Lua collects only as it allocates, and its garbage would stay resident.
    #[cold]
    fn collect(&mut self) {
        self.perform(Task::Collect);
        self.live = self.stack.collector(ffi::LUA_GCCOUNT);
    }
}

fn open() -> mlua::Result<(Lua, Stack)> {
    let wanted = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS;
    let lua = Lua::new_with(wanted, LuaOptions::default())?;
    libraries::install(&lua)?;
    let mut main = null_mut();
    // SAFETY: the closure leaves the stack alone.
    unsafe { lua.exec_raw::<()>((), |state| main = state)? };
    Ok((lua, Stack(main)))
}

fn enter(stack: Stack) -> c_int {
    let task = with_visit(|visit| {
        // SAFETY: the task's bytes outlive the visit, and so this call.
        unsafe { std::mem::transmute::<Task, Task<'static>>(visit.task) }
    });
    let purpose = with_visit(|visit| visit.purpose);
    match task {
        Task::Run(call) => run(stack, call, purpose),
        Task::Compile(source) => compile(stack, source, purpose),
        Task::Load(code) => load(stack, code),
        Task::Release(code) => stack.release(code.0),
        Task::Collect => collect(stack),
    }
    0
}

fn collect(stack: Stack) {
    for name in [KEYS, ARGV] {
        stack.push_copy(name);
        stack.push_nil();
        stack.set(GLOBALS);
    }
    // Each cycle only halves the buffer that Lua joins strings in.
    let mut freed = c_int::MAX;
    while freed > MAX_GARBAGE / 8 {
        let before = stack.collector(ffi::LUA_GCCOUNT);
        stack.collector(ffi::LUA_GCCOLLECT);
        freed = before - stack.collector(ffi::LUA_GCCOUNT);
    }
}

#[inline]
fn run(stack: Stack, call: Invocation, purpose: Purpose) {
    stack.get_item(LUA_REGISTRYINDEX, call.code.0);
    if purpose == Purpose::Functions {
        convert::push_strings(stack, call.keys);
        convert::push_strings(stack, call.args);
        stack.call(2, 1);
    } else {
        for (name, strings) in [(KEYS, call.keys), (ARGV, call.args)] {
            stack.push_copy(name);
            convert::push_strings(stack, strings);
            stack.set(GLOBALS);
        }
        stack.call(0, 1);
    }
    with_visit(|visit| {
        convert::Writer {
            stack,
            start: visit.reply.bytes.len(),
            has_booleans: visit.scratch.reply.is_resp3(),
            reply: visit.reply,
            errors: &mut visit.outcome.errors,
        }
        .value();
    });
}

fn compile(stack: Stack, source: &[u8], purpose: Purpose) {
    let name = match purpose {
        Purpose::Scripts => c"@user_script",
        Purpose::Functions => c"@user_function",
    };
    // Bytecode is not verified. After a space, its first byte is a syntax error like any other.
    let source = if source.starts_with(b"\x1b") {
        b" \x1b"
    } else {
        source
    };
    if !stack.compile(source, name) {
        stack.raise();
    }
    let compiled = Compiled(stack.keep());
    with_visit(|visit| visit.outcome.compiled = Some(compiled));
}

fn load(stack: Stack, code: Compiled) {
    let read_globals_from = |table| {
        stack.push_text(b"__index");
        stack.push_copy(table);
        stack.set(SWITCH);
    };
    stack.get_item(LUA_REGISTRYINDEX, code.0);
    read_globals_from(LOADING_GLOBALS);
    let status = stack.protected_call(0, 0, 0);
    read_globals_from(GLOBALS);
    if status != 0 {
        stack.raise();
    }
}

/// The error handler, which runs while the failing code is still on the call stack.
fn note_failure(stack: Stack) -> c_int {
    let is_table = stack.kind(1) == LUA_TTABLE;
    let is_counted = is_table && convert::is_counted(stack, 1);
    let (code, text): (&[u8], &[u8]) = match stack.kind(1) {
        LUA_TTABLE => (
            b"",
            stack.text_field(1, "err").unwrap_or(b"ERR unknown error"),
        ),
        ffi::LUA_TNIL => (b"ERR ", b"nil"),
        ffi::LUA_TBOOLEAN if stack.is_true(1) => (b"ERR ", b"true"),
        ffi::LUA_TBOOLEAN => (b"ERR ", b"false"),
        _ => {
            let index = 1 + c_int::from(stack.push_description(1));
            (b"ERR ", stack.text(index).unwrap_or(b"unknown error"))
        }
    };
    let position = (1..)
        .map_while(|level| stack.position(level))
        .find(|(chunk, line)| *line > 0 && *chunk != SANDBOX.to_bytes());
    with_visit(|visit| {
        visit.outcome.failure = Some([code, convert::until_zero(text)].concat());
        visit.outcome.position = position.map(|(chunk, line)| (chunk.to_vec(), line));
        visit.outcome.is_new_failure = !is_counted;
    });
    1
}

extern "C-unwind" fn hook(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    consult_host(Stack(state));
}

/// Raises an error if the host wants the code stopped.
fn consult_host(stack: Stack) {
    let verdict = with_visit(|visit| visit.host.check().inspect_err(|_| visit.is_stopped = true));
    // Failing at every instruction gets out of any `pcall`.
    let period = if verdict.is_ok() { HOOK_PERIOD } else { 1 };
    if stack.hook_period() != period {
        stack.set_hook(hook, period);
    }
    if let Err(text) = verdict {
        stack.fail(text);
    }
}
