//! Lua scripts and functions.
//!
//! A call is an op like any data command. It holds every shard, unless dispatch finds its `callee`
//! and that has a `proof` that it needs only its declared keys. An `execution` runs it in a `vm`: the
//! thread's `engine` for a script, the thread's `copies` for a proven function, and the one that
//! `functions` share for any other.

mod busy;
mod cache;
mod callee;
mod changes;
mod copies;
mod engine;
mod execution;
mod functions;
mod json;
mod libraries;
mod proof;
mod shebang;
mod slots;
mod stack;
mod unproven;
mod usage;
mod vm;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::Reply;
use tessera_shard::{Args, Caller, CommandError, CommandResult, Db, Flags};

pub(crate) use self::busy::CodeKind;
use self::callee::History;
pub(crate) use self::callee::{Callee, Known};
pub(crate) use self::changes::Announcement;
use self::execution::Execution;
pub(crate) use self::functions::{Functions, Library, RestorePolicy};
use self::proof::Verdict;
use self::shebang::ScriptFlags;
pub(crate) use self::usage::Usage;
use self::vm::Invocation;
use crate::acl::User;
use crate::client::{Client, Conditions, Gate, Handlers};
use crate::command::slots::PackedAccess;
use crate::command::{Action, Entry, Form, Naming};
use crate::config::LiveConfig;
use crate::diagnosis::{Diagnosis, Meter, Tally};
use crate::host::Upcall;

const NO_SCRIPT: CommandError =
    CommandError::Message("NOSCRIPT No matching script. Please use EVAL.");

/// What all cores share.
pub(crate) struct Scripts {
    config: &'static LiveConfig,
    gate: &'static Gate,
    diagnosis: &'static Diagnosis,
    handlers: &'static Upcall<dyn Handlers>,
    pub(crate) cache: cache::Cache,
    pub(crate) functions: functions::Functions,
    pub(crate) changes: changes::Changes,
    pub(crate) busy: busy::Busy,
    /// Stands in for a caller that has no connection.
    pub(crate) client: Arc<Client>,
}

impl Scripts {
    pub(crate) fn new(
        config: &'static LiveConfig,
        gate: &'static Gate,
        diagnosis: &'static Diagnosis,
        handlers: &'static Upcall<dyn Handlers>,
    ) -> Self {
        Self {
            config,
            gate,
            diagnosis,
            handlers,
            cache: Default::default(),
            functions: Default::default(),
            changes: Default::default(),
            busy: Default::default(),
            client: Client::unconnected(),
        }
    }

    /// The flags of what a call names, if it declares any.
    fn flags(&self, naming: Naming, name: &[u8]) -> Option<ScriptFlags> {
        match naming {
            Naming::Source => shebang::script_flags(name).ok().flatten(),
            Naming::Digest => self.cache.get(name).and_then(|script| script.flags),
            Naming::Function => self.functions.get(name).map(|function| function.flags),
        }
    }

    /// Whether a command calls a script by an `_RO` form, or one that has the flag `no-writes`.
    pub(crate) fn declares_no_writes(&self, entry: &Entry, args: Args) -> bool {
        let Action::Script(form) = entry.command.handler else {
            return false;
        };
        form.is_read_only
            || (self.flags(form.naming, args.get(0).unwrap_or_default()))
                .is_some_and(|flags| flags.contains(ScriptFlags::NO_WRITES))
    }

    /// Whether a full server refuses a command outright, and any transaction that it is in. For a
    /// script, that depends on its flags.
    #[inline]
    pub(crate) fn needs_memory(&self, entry: &Entry, args: Args) -> bool {
        let Action::Script(form) = entry.command.handler else {
            return entry.command.flags.contains(Flags::DENYOOM);
        };
        let leave = ScriptFlags::ALLOW_OOM | ScriptFlags::NO_WRITES;
        (self.flags(form.naming, args.get(0).unwrap_or_default()))
            .is_some_and(|flags| !flags.intersects(leave))
    }

    /// Frees what the thread has compiled of flushed scripts and removed libraries.
    pub(crate) fn drop_removed(&self) {
        engine::drop_flushed(&self.cache);
        copies::drop_removed(&self.functions);
    }

    /// For a caller that counts no calls, such as a file that is being loaded.
    pub(crate) fn uncounted_meter(&self) -> Meter<'_> {
        Meter::uncounted(self.diagnosis)
    }
}

/// What a call works with.
pub(crate) struct ScriptContext<'a, 'd> {
    pub(crate) scripts: &'a Scripts,
    pub(crate) db: &'a mut Db<'d>,
    pub(crate) entry: &'static Entry,
    /// The caller's user, if there is anything that it may not do.
    pub(crate) user: Option<&'a User>,
    pub(crate) caller: Caller,
    pub(crate) micros: i64,
    pub(crate) is_out_of_memory: bool,
    /// Those of the gate, as of the batch's publication.
    pub(crate) conditions: Conditions,
    pub(crate) tally: &'a mut Tally,
    pub(crate) meter: Meter<'a>,
    /// Where the lines for monitors go, if there are any.
    pub(crate) lines: Option<&'a mut Vec<u8>>,
    /// Serves the thread's connections once, without running any shard.
    pub(crate) take_turn: &'a dyn Fn(),
}

/// Runs a call whose slots do not matter, such as one from a file.
pub(crate) fn run(
    context: ScriptContext,
    form: Form,
    found: Option<&Arc<Callee>>,
    request: Args,
    reply: &mut Reply,
) -> CommandResult {
    run_claiming(context, None, form, found, request, reply)
}

/// Runs a call. `found` is what it names if dispatch found that; otherwise every shard is held.
/// `claim` is present in cluster mode.
pub(crate) fn run_claiming(
    context: ScriptContext,
    claim: Option<PackedAccess>,
    form: Form,
    found: Option<&Arc<Callee>>,
    request: Args,
    reply: &mut Reply,
) -> CommandResult {
    let (scripts, mut args) = (context.scripts, request);
    let name = args.arg()?;
    if form.naming == Naming::Function {
        let found = found.and_then(|callee| callee.function());
        let function = match found {
            Some(function) => function,
            None => &(scripts.functions.get(name))
                .ok_or(CommandError::Message("ERR Function not found"))?,
        };
        let count = args
            .integer()
            .map_err(|_| CommandError::Message("ERR Bad number of keys provided"))?;
        let (keys, flags) = (split_keys(&mut args, count)?, Some(function.flags));
        let execution = Execution::new(context, claim, form, request, flags)?;
        let is_confined =
            judge_call(function.verdict(), flags, claim, &function.history) && found.is_some();
        let (name, functions) = (&function.name, &scripts.functions);
        let run = |vm: &mut vm::Vm, code| {
            let call = Invocation {
                code,
                name,
                keys,
                args,
            };
            (functions.json).during(vm, |vm| execution.run(vm, call, is_confined, reply));
        };
        if is_confined {
            return copies::with(functions, function, run);
        }
        functions.with_vm(|vm| run(vm, function.callback));
        return Ok(());
    }
    if form.naming == Naming::Digest && name.len() != size_of::<cache::Digest>() {
        return Err(NO_SCRIPT);
    }
    let count = args.integer()?;
    let keys = split_keys(&mut args, count)?;
    let found = found.and_then(|callee| callee.script());
    let script = match (found, form.naming) {
        (Some(script), _) => script,
        (None, Naming::Source) => &scripts.cache.admit(name, context.tally)?,
        (None, _) => &scripts.cache.get(name).ok_or(NO_SCRIPT)?,
    };
    scripts.cache.touch(script);
    if form.naming == Naming::Source && script.is_evicted.load(Relaxed) {
        scripts.cache.restore(script, context.tally);
    }
    let execution = Execution::new(context, claim, form, request, script.flags)?;
    let is_confined =
        judge_call(&script.verdict, script.flags, claim, &script.history) && found.is_some();
    engine::with(&scripts.cache, |engine| {
        let call = Invocation {
            code: engine.code_of(script)?,
            name: &script.digest,
            keys,
            args,
        };
        scripts.cache.json.during(&mut engine.vm, |vm| {
            execution.run(vm, call, is_confined, reply)
        });
        Ok(())
    })
}

/// Tells whether the proof covers a call, and counts it if not.
#[inline]
fn judge_call(
    verdict: &Verdict,
    flags: Option<ScriptFlags>,
    claim: Option<PackedAccess>,
    history: &History,
) -> bool {
    let is_proven = callee::flaw_of(verdict, flags, claim.unwrap_or_default()).is_none();
    if !is_proven {
        history.unproven_calls.fetch_add(1, Relaxed);
    }
    is_proven
}

#[inline]
fn split_keys<'a>(args: &mut Args<'a>, count: i64) -> CommandResult<Args<'a>> {
    let count = usize::try_from(count)
        .map_err(|_| CommandError::Message("ERR Number of keys can't be negative"))?;
    args.split_off(count).ok_or(CommandError::Message(
        "ERR Number of keys can't be greater than number of args",
    ))
}

#[cfg(test)]
mod tests {
    use tessera_shard::{Context, OwnedArgs, Shard};

    use super::*;
    use crate::command::registry;

    /// As if the proof had wrongly held: of two shards only the one with `b` is there.
    #[test]
    fn a_command_beyond_the_held_shards_is_an_error() {
        let server = crate::startup::idle_server(1);
        let mut shards = [Shard::new(0, 2, Default::default(), 0)];
        for (command, is_refused) in [
            ("'set', 'b', 1", false),
            ("'set', 'a', 1", true),
            ("'rename', 'b', 'a'", true),
            ("'sort', 'b', 'by', '*'", true),
            ("'zunion', 9, 'b'", true),
            ("'dbsize'", true),
            ("'info'", true),
        ] {
            let request: OwnedArgs = [&format!("return redis.call({command})"), "0"]
                .into_iter()
                .collect();
            let (mut context, mut reply) = (Context::default(), Reply::default());
            let call = ScriptContext {
                scripts: server.scripts,
                db: &mut Db::new(&mut shards, &mut context),
                entry: registry().get(b"eval").unwrap(),
                user: None,
                caller: Caller::default(),
                micros: 0,
                is_out_of_memory: false,
                conditions: Conditions::empty(),
                tally: &mut Tally::default(),
                meter: server.scripts.uncounted_meter(),
                lines: None,
                take_turn: &|| {},
            };
            let form = Form {
                naming: Naming::Source,
                is_read_only: false,
            };
            run(call, form, None, request.args(), &mut reply).unwrap();
            let refusal = b"-ERR Script attempted to access a key that it did not declare";
            assert_eq!(reply.bytes.starts_with(refusal), is_refused, "{command}");
        }
    }
}
