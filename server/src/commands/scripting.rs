//! The entries of EVAL, FCALL and their like, which `script` runs, and SCRIPT and FUNCTION.

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags, KeySpec, Reach,
    glob_matches,
};

use super::{Action, Call, EVERY_NODE, SequencedHandler};
use crate::command::{Form, Naming};
use crate::script::{CodeKind, Library};

pub(super) const EVERY_SHARD: &[&str] =
    &["request_policy:all_shards", "response_policy:all_succeeded"];
const ANY_SHARD: &[&str] = &["request_policy:all_shards", "response_policy:one_succeeded"];

/// The router narrows the reach of a script that is proven to touch only its declared keys.
const fn caller(
    name: &'static str,
    naming: Naming,
    is_read_only: bool,
    summary: &'static str,
) -> Command<Action> {
    const READ: &[KeySpec] = &[KeySpec::counted(2, 1, KeyFlags::RO_ACCESS)];
    const WRITTEN: &[KeySpec] = &[KeySpec::counted(2, 1, KeyFlags::RW_ACCESS_UPDATE)];
    let syntax = match naming {
        Naming::Source => "script numkeys [key [key ...]] [arg [arg ...]]",
        Naming::Digest => "sha1 numkeys [key [key ...]] [arg [arg ...]]",
        Naming::Function => "function numkeys [key [key ...]] [arg [arg ...]]",
    };
    let command = Command::new(
        name,
        -3,
        Action::Script(Form {
            naming,
            is_read_only,
        }),
    )
    .flags(&[F::NOSCRIPT, F::STALE, F::SKIP_MONITOR, F::NO_MANDATORY_KEYS])
    .reach(Reach::All)
    .doc(syntax, summary);
    match is_read_only {
        true => command.flags(&[F::READONLY]).keys(READ),
        false => command.keys(WRITTEN),
    }
}

/// Holding every shard gives a command its place among all calls.
pub(super) const fn ordered(
    name: &'static str,
    arity: i32,
    handler: SequencedHandler,
) -> Command<Action> {
    Command::new(name, arity, Action::Sequenced(handler))
        .flags(&[F::NOSCRIPT])
        .reach(Reach::All)
}

pub(super) static COMMANDS: &[Command<Action>] = &[
    caller("eval", Naming::Source, false, "Runs a Lua script."),
    caller(
        "eval_ro",
        Naming::Source,
        true,
        "Runs a Lua script that may not write.",
    ),
    caller("evalsha", Naming::Digest, false, "Runs a cached script."),
    caller(
        "evalsha_ro",
        Naming::Digest,
        true,
        "Runs a cached script that may not write.",
    ),
    caller(
        "fcall",
        Naming::Function,
        false,
        "Calls a library's function.",
    ),
    caller(
        "fcall_ro",
        Naming::Function,
        true,
        "Calls a function that has the flag no-writes.",
    ),
    ordered("script|load", 3, script_load)
        .flags(&[F::STALE])
        .tips(EVERY_NODE)
        .doc(
            "script",
            "Caches a script until the next flush, and tells its SHA-1.",
        ),
    ordered("script|exists", -3, script_exists)
        .follows_all()
        .tips(&[
            "request_policy:all_shards",
            "response_policy:agg_logical_and",
        ])
        .doc("sha1 [sha1 ...]", "Tells which of the scripts are cached."),
    ordered("script|flush", -2, script_flush)
        .tips(EVERY_NODE)
        .doc("[ASYNC | SYNC]", "Empties the cache of scripts."),
    Command::new(
        "script|kill",
        2,
        Action::Local(|call, _, reply| kill(call, CodeKind::Script, reply)),
    )
    .flags(&[F::NOSCRIPT, F::ALLOW_BUSY])
    .tips(ANY_SHARD)
    .doc("", "Stops a slow script that has not written."),
    ordered("function|load", -3, function_load)
        .flags(&[F::WRITE, F::DENYOOM])
        .tips(EVERY_SHARD)
        .doc("[REPLACE] function-code", "Adds a library of functions."),
    // The libraries change only while all shards are held, so any one gives this its place.
    ordered("function|list", -2, function_list)
        .reach(Reach::Keys)
        .tips(&["nondeterministic_output_order"])
        .doc(
            "[LIBRARYNAME library-name-pattern] [WITHCODE]",
            "Describes the libraries.",
        ),
    ordered("function|delete", 3, function_delete)
        .flags(&[F::WRITE])
        .tips(EVERY_SHARD)
        .doc("library-name", "Removes a library."),
    ordered("function|flush", -2, function_flush)
        .flags(&[F::WRITE])
        .tips(EVERY_SHARD)
        .doc("[ASYNC | SYNC]", "Removes every library."),
    Command::new(
        "function|kill",
        2,
        Action::Local(|call, _, reply| kill(call, CodeKind::Function, reply)),
    )
    .flags(&[F::NOSCRIPT, F::ALLOW_BUSY])
    .tips(ANY_SHARD)
    .doc("", "Stops a slow function that has not written."),
    Command::new("function|stats", 2, Action::Local(function_stats))
        .flags(&[F::NOSCRIPT, F::ALLOW_BUSY])
        .tips(&[
            "nondeterministic_output",
            "request_policy:all_shards",
            "response_policy:special",
        ])
        .doc(
            "",
            "Describes the slow function, if any, and counts the libraries.",
        ),
];

/// SCRIPT LOAD script
fn script_load(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk(call.server.scripts.cache.load(args.arg()?)?);
    Ok(())
}

/// SCRIPT EXISTS sha1 [sha1 ...]
fn script_exists(call: &mut Call, _: &mut Db, digests: Args, reply: &mut Reply) -> CommandResult {
    reply.array(digests.len());
    for digest in digests {
        reply.integer(call.server.scripts.cache.get(digest).is_some().into());
    }
    Ok(())
}

fn is_flush_mode(mut args: Args) -> bool {
    args.choice(&[("ASYNC", ()), ("SYNC", ())]);
    args.is_empty()
}

/// SCRIPT FLUSH [ASYNC | SYNC]
fn script_flush(call: &mut Call, _: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !is_flush_mode(args) {
        return Err(CommandError::Message(
            "ERR SCRIPT FLUSH only support SYNC|ASYNC option",
        ));
    }
    call.server.scripts.cache.flush();
    reply.ok();
    Ok(())
}

/// SCRIPT KILL and FUNCTION KILL
fn kill(call: &mut Call, kind: CodeKind, reply: &mut Reply) -> CommandResult {
    call.server.scripts.busy.kill(kind)?;
    reply.ok();
    Ok(())
}

/// FUNCTION LOAD [REPLACE] function-code
fn function_load(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (source, may_replace) = (args.next_back().unwrap_or_default(), !args.is_empty());
    if let Some(option) = args.find(|option| !option.eq_ignore_ascii_case(b"REPLACE")) {
        return Err(CommandError::echoing(
            "ERR Unknown option given: ",
            option,
            "",
        ));
    }
    reply.bulk(call.server.scripts.functions.load(source, may_replace)?);
    db.record(&[
        &"FUNCTION",
        &"LOAD",
        &may_replace.then_some("REPLACE"),
        &source,
    ]);
    Ok(())
}

/// FUNCTION LIST [LIBRARYNAME library-name-pattern] [WITHCODE]
fn function_list(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (mut pattern, mut with_code) = (None, false);
    while let Some(option) = args.get(0) {
        if !with_code && args.keyword("WITHCODE") {
            with_code = true;
        } else if pattern.is_none() && args.keyword("LIBRARYNAME") {
            let missing = CommandError::Message("ERR library name argument was not given");
            pattern = Some(args.next().ok_or(missing)?.to_ascii_lowercase());
        } else {
            return Err(CommandError::echoing("ERR Unknown argument ", option, ""));
        }
    }
    let catalog = call.server.scripts.functions.catalog.lock();
    let is_wanted = |name: &[u8]| {
        pattern
            .as_ref()
            .is_none_or(|pattern| glob_matches(pattern, &name.to_ascii_lowercase()))
    };
    let libraries: Vec<_> = catalog
        .libraries
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .collect();
    reply.array(libraries.len());
    for (name, library) in libraries {
        describe(name, library, with_code, reply);
    }
    Ok(())
}

fn describe(name: &[u8], library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    for text in [b"library_name", name, b"engine", b"LUA", b"functions"] {
        reply.bulk(text);
    }
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        for text in [b"name", &*function.name, b"description"] {
            reply.bulk(text);
        }
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        reply.set(function.flags.names().count());
        function.flags.names().for_each(|flag| reply.status(flag));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

/// FUNCTION DELETE library-name
fn function_delete(
    call: &mut Call,
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
) -> CommandResult {
    let name = args.arg()?;
    call.server.scripts.functions.delete(name)?;
    db.record(&[&"FUNCTION", &"DELETE", &name]);
    reply.ok();
    Ok(())
}

/// FUNCTION FLUSH [ASYNC | SYNC]
fn function_flush(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 1 {
        return Err(CommandError::Message(
            "ERR unknown subcommand or wrong number of arguments for 'flush'. Try FUNCTION HELP.",
        ));
    } else if !is_flush_mode(args) {
        return Err(CommandError::Message(
            "ERR FUNCTION FLUSH only supports SYNC|ASYNC option",
        ));
    }
    call.server.scripts.functions.flush();
    db.record(&[&"FUNCTION", &"FLUSH", &args]);
    reply.ok();
    Ok(())
}

/// FUNCTION STATS
fn function_stats(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.map(2);
    reply.bulk("running_script");
    match call.server.scripts.busy.first() {
        None => reply.null(),
        Some(slow) if slow.kind == CodeKind::Script => return Err(slow.kind.refusal()),
        Some(slow) => {
            reply.map(3);
            for text in [b"name", &*slow.name, b"command"] {
                reply.bulk(text);
            }
            reply.array(slow.command.args().len());
            slow.command.args().for_each(|word| reply.bulk(word));
            reply.bulk("duration_ms");
            reply.integer(slow.since.elapsed().as_millis() as i64);
        }
    }
    let catalog = call.server.scripts.functions.catalog.lock();
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(catalog.libraries.len());
    reply.bulk("functions_count");
    reply.count(catalog.function_count());
    Ok(())
}
