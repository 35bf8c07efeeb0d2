//! The functions of the `redis` table.

use std::ffi::c_int;

use mlua::ffi::{LUA_TFUNCTION, LUA_TNIL, LUA_TNUMBER, LUA_TSTRING, LUA_TTABLE, lua_CFunction};
use tessera_protocol::{DoubleText, IntegerText, Protocol, Span};
use tessera_shard::Args;

use super::convert::{push_reply, until_zero, without_final_breaks};
use super::{Compiled, Registration, Scratch, with_visit};
use crate::command::names;
use crate::script::cache::digest;
use crate::script::functions::{BAD_NAME, is_valid_name};
use crate::script::shebang::ScriptFlags;
use crate::script::stack::{Borrowed, Stack, native};

/// One string can be given many times, so a command can be far larger than the script's memory.
const MAX_COMMAND: usize = 1 << 30;
const MAX_LOGGED: usize = 1024;

pub(super) const FUNCTIONS: &[(&str, lua_CFunction)] = &[
    ("call", native!(|stack| call(stack, true))),
    ("pcall", native!(|stack| call(stack, false))),
    ("error_reply", native!(error_reply)),
    ("status_reply", native!(status_reply)),
    ("sha1hex", native!(sha1hex)),
    ("log", native!(log)),
    ("setresp", native!(setresp)),
    ("set_repl", native!(set_repl)),
    ("acl_check_cmd", native!(acl_check_cmd)),
    ("register_function", native!(register_function)),
];

/// Copies a command's words from the stack.
#[inline]
fn gather(stack: Stack, scratch: &mut Scratch) -> Result<(), &'static str> {
    let Scratch { bytes, spans, .. } = scratch;
    bytes.clear();
    spans.clear();
    for index in 1..=stack.top() {
        spans.push(match stack.kind(index) {
            LUA_TSTRING => Span::append(bytes, stack.text(index).unwrap_or_default()),
            LUA_TNUMBER => append_number(bytes, stack.number(index)),
            _ => return Err("ERR Lua redis lib command arguments must be strings or integers"),
        });
        if bytes.len() > MAX_COMMAND {
            return Err("ERR The script's command is too large");
        }
    }
    if spans.is_empty() {
        return Err("ERR Please specify at least one argument for this redis lib call");
    }
    Ok(())
}

fn append_number(bytes: &mut Vec<u8>, number: f64) -> Span {
    if number.abs() <= (1u64 << 62) as f64 && number as i64 as f64 == number {
        Span::append(bytes, IntegerText::new().format(number as i64).as_bytes())
    } else if number.is_nan() && number.is_sign_negative() {
        Span::append(bytes, b"-nan")
    } else {
        Span::append(bytes, DoubleText::new(number).as_bytes())
    }
}

#[inline]
fn call(stack: Stack, raises: bool) -> c_int {
    let has_failed = with_visit(|visit| {
        let scratch = &mut *visit.scratch;
        if let Err(text) = gather(stack, scratch) {
            stack.push_error(text.as_bytes());
            return true;
        }
        scratch.reply.bytes.clear();
        visit.host.call(
            Args::new(&scratch.bytes, &scratch.spans),
            &mut scratch.reply,
        );
        push_reply(stack, &mut &scratch.reply.bytes[..]);
        scratch.reply.bytes[0] == b'-'
    });
    if has_failed && raises {
        stack.raise();
    }
    1
}

/// The only argument, if it is a string. Otherwise this pushes an error.
fn only_string(stack: Stack) -> Option<Borrowed> {
    if stack.top() == 1 && stack.kind(1) == LUA_TSTRING {
        return stack.text(1);
    }
    stack.push_error(b"ERR wrong number or type of arguments");
    None
}

fn error_reply(stack: Stack) -> c_int {
    if let Some(text) = only_string(stack) {
        let text = until_zero(text.strip_prefix(b"-").unwrap_or(text));
        stack.push_text(if text.contains(&b' ') { b"" } else { b"ERR " });
        stack.push_text(without_final_breaks(text));
        stack.concatenate(2);
        stack.wrap("err");
    }
    1
}

fn status_reply(stack: Stack) -> c_int {
    if only_string(stack).is_some() {
        stack.wrap("ok");
    }
    1
}

fn sha1hex(stack: Stack) -> c_int {
    if stack.top() != 1 {
        stack.fail("ERR wrong number of arguments");
    }
    stack.push_text(&digest(stack.text(1).unwrap_or_default()));
    1
}

fn log(stack: Stack) -> c_int {
    if stack.top() < 2 {
        stack.fail("ERR redis.log() requires two arguments or more.");
    } else if !stack.is_number(1) {
        stack.fail("ERR First argument must be a number (log level).");
    }
    let level @ 0..=3 = stack.number(1) as i64 else {
        stack.fail("ERR Invalid log level.");
    };
    // Making strings of numbers can raise an error, so it precedes what must be dropped.
    (2..=stack.top()).for_each(|index| _ = stack.text(index));
    let message = || {
        let words = (2..=stack.top()).filter_map(|index| stack.text(index));
        let bytes = words.flat_map(|word| b" ".iter().chain(word)).skip(1);
        let bytes: Vec<u8> = bytes.take(MAX_LOGGED).copied().collect();
        String::from_utf8_lossy(&bytes).replace(char::is_control, " ")
    };
    match level {
        _ if !with_visit(|visit| visit.host.logs()) => {}
        0 => tracing::trace!("{}", message()),
        1 => tracing::debug!("{}", message()),
        2 => tracing::info!("{}", message()),
        _ => tracing::warn!("{}", message()),
    }
    0
}

fn setresp(stack: Stack) -> c_int {
    let protocol = match (stack.top(), stack.number(1) as i64) {
        (1, 2) => Protocol::Resp2,
        (1, 3) => Protocol::Resp3,
        (1, _) => stack.fail("ERR RESP version must be 2 or 3."),
        _ => stack.fail("ERR redis.setresp() requires one argument."),
    };
    with_visit(|visit| visit.scratch.reply.protocol = protocol);
    0
}

fn set_repl(stack: Stack) -> c_int {
    match (stack.top(), stack.number(1) as i64) {
        (1, bits @ 0..=3) => {
            let readers = tessera_shard::Readers::from_bits_truncate(bits as u8);
            with_visit(|visit| visit.host.set_readers(readers));
            0
        }
        (1, _) => stack.fail(
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        ),
        _ => stack.fail("ERR redis.set_repl() requires one argument."),
    }
}

fn acl_check_cmd(stack: Stack) -> c_int {
    let checked = with_visit(|visit| {
        gather(stack, visit.scratch)?;
        let mut words = Args::new(&visit.scratch.bytes, &visit.scratch.spans);
        match names::resolve(words) {
            Ok(entry) if entry.command.accepts(words.len()) => {
                words.split_off(entry.command.words);
                Ok(visit.host.allows(entry, words))
            }
            Ok(_) => Err("ERR Wrong number of args for redis.acl_check_cmd()"),
            Err(_) => Err("ERR Invalid command passed to redis.acl_check_cmd()"),
        }
    });
    stack.push_boolean(checked.unwrap_or_else(|text| stack.fail(text)));
    1
}

/// What `register_function` was given. The callback is at index 2.
#[derive(Default)]
struct Declaration {
    name: Option<Borrowed>,
    description: Option<Borrowed>,
    flags: ScriptFlags,
}

fn register_function(stack: Stack) -> c_int {
    if with_visit(|visit| visit.registered.is_none()) {
        stack.fail("ERR redis.register_function can only be called on FUNCTION LOAD command");
    }
    let Declaration {
        name,
        description,
        flags,
    } = match stack.top() {
        1 => named_arguments(stack),
        2 => positional_arguments(stack),
        _ => stack.fail("ERR wrong number of arguments to redis.register_function"),
    };
    let Some(name) = name else {
        stack.fail("ERR redis.register_function must get a function name argument");
    };
    if stack.kind(2) != LUA_TFUNCTION {
        stack.fail("ERR redis.register_function must get a callback argument");
    } else if !is_valid_name(name) {
        stack.fail(BAD_NAME);
    }
    stack.push_copy(2);
    let callback = stack.keep();
    let is_new = with_visit(|visit| {
        let registered = visit.registered.as_mut().expect("a library is loading");
        let is_new = !registered.contains_key(name);
        if is_new {
            let registration = Registration {
                description: description.map(Box::from),
                flags,
                callback: Compiled(callback),
            };
            registered.insert(name.into(), registration);
        }
        is_new
    });
    if !is_new {
        stack.release(callback);
        stack.fail("ERR Function already exists in the library");
    }
    0
}

fn positional_arguments(stack: Stack) -> Declaration {
    let name = stack.text(1);
    if name.is_none() {
        stack.fail("ERR first argument to redis.register_function must be a string");
    } else if stack.kind(2) != LUA_TFUNCTION {
        stack.fail("ERR second argument to redis.register_function must be a function");
    }
    Declaration {
        name,
        ..Declaration::default()
    }
}

fn named_arguments(stack: Stack) -> Declaration {
    if stack.kind(1) != LUA_TTABLE {
        stack.fail(
            "ERR calling redis.register_function with a single argument is only applicable to Lua \
             table (representing named arguments).",
        );
    }
    // The callback, the name and the description stay at 2, 3 and 4, above which is the first key.
    stack.set_top(5);
    let keep_text = |place, refusal| {
        let text = stack.text(-1).unwrap_or_else(|| stack.fail(refusal));
        stack.replace(place);
        Some(text)
    };
    let mut declaration = Declaration::default();
    while stack.next(1) {
        stack.push_copy(-2);
        let Some(key) = stack.text(-1) else {
            stack.fail("ERR named argument key given to redis.register_function is not a string");
        };
        let known = ["function_name", "description", "callback", "flags"];
        let key = known
            .iter()
            .position(|name| key.eq_ignore_ascii_case(name.as_bytes()));
        stack.pop(1);
        match (key, stack.kind(-1)) {
            (Some(0), _) => declaration.name = keep_text(3, "ERR function_name argument given to redis.register_function must be a string"),
            (Some(1), _) => declaration.description = keep_text(4, "ERR description argument given to redis.register_function must be a string"),
            (Some(2), LUA_TFUNCTION) => stack.replace(2),
            (Some(2), _) => stack.fail("ERR callback argument given to redis.register_function must be a function"),
            (Some(_), LUA_TTABLE) => declaration.flags = read_flags(stack),
            (Some(_), _) => stack.fail("ERR flags argument to redis.register_function must be a table representing function flags"),
            (None, _) => stack.fail("ERR unknown argument given to redis.register_function"),
        }
    }
    declaration
}

/// Pops a list of flags.
fn read_flags(stack: Stack) -> ScriptFlags {
    let (mut flags, mut item) = (ScriptFlags::empty(), 1);
    while stack.get_item(-1, item) != LUA_TNIL {
        let flag = stack.text(-1).and_then(ScriptFlags::named);
        flags |= flag.unwrap_or_else(|| stack.fail("ERR unknown flag given"));
        stack.pop(1);
        item += 1;
    }
    stack.pop(2);
    flags
}
