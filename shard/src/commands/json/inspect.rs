//! The commands that tell something of each selected value.

use tessera_protocol::Reply;

use super::replies::write_number;
use super::{NO_ARRAY, NO_KEY, NO_PATH, NOT_A_STRING, path, path_or_root, read};
use crate::types::json::{Json, Number, Path, View, Work};
use crate::{Args, CommandError, CommandResult, Db};

const NO_OBJECT: CommandError = CommandError::Message("ERR Path does not exist or not an object");

/// A command's errors where it finds nothing to answer for. `None` is a null reply.
pub(super) struct Absent {
    /// For a missing key, with a JSONPath and with a legacy path.
    pub(super) key: [Option<CommandError>; 2],
    /// For a legacy path that selects nothing.
    pub(super) path: Option<CommandError>,
    /// For a legacy path that selects a value of another type.
    pub(super) kind: Option<CommandError>,
}

impl Absent {
    const NULL: Self = Self {
        key: [None, None],
        path: None,
        kind: None,
    };
    const NULL_UNLESS_PATH: Self = Self {
        key: [None, None],
        path: Some(NO_PATH),
        kind: None,
    };
}

/// Answers for each selected value that `accept` takes, and with a null for the others.
pub(super) fn answer<'d, T>(
    reply: &mut Reply,
    (root, path_text): (Option<Json<'d>>, &[u8]),
    absent: Absent,
    accept: impl Fn(Json<'d>) -> Option<T>,
    write: impl Fn(&mut Reply, T, &mut Work) -> CommandResult,
) -> CommandResult {
    let refuse = |reply: &mut Reply, error: &Option<CommandError>| match error {
        Some(error) => Err(error.clone()),
        None => {
            reply.null();
            Ok(())
        }
    };
    let Some(root) = root else {
        return refuse(
            reply,
            &absent.key[usize::from(Path::is_legacy_text(path_text))],
        );
    };
    let work = &mut Work::on(root.size());
    let path = match path(path_text, work) {
        // As in Redis, a malformed path is no more of an error than one that selects nothing.
        Err(_) if absent.path.is_none() && Path::is_legacy_text(path_text) => {
            return refuse(reply, &None);
        }
        path => path?,
    };
    if path.is_legacy() {
        return match path.first(root, work)?.map(accept) {
            None => refuse(reply, &absent.path),
            Some(None) => refuse(reply, &absent.kind),
            Some(Some(value)) => write(reply, value, work),
        };
    }
    let values = path.select(root, work)?;
    reply.array(values.len());
    for value in values {
        match accept(value) {
            Some(value) => write(reply, value, work)?,
            None => reply.null(),
        }
    }
    Ok(())
}

/// key [path]
fn subject<'d, 'a>(
    db: &'d mut Db,
    mut args: Args<'a>,
) -> CommandResult<(Option<Json<'d>>, &'a [u8])> {
    Ok((read(db, args.key()?)?, path_or_root(&mut args)))
}

fn write_count(reply: &mut Reply, count: usize, _: &mut Work) -> CommandResult {
    reply.count(count);
    Ok(())
}

/// JSON.STRLEN key [path]
pub(super) fn strlen(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let absent = Absent {
        key: [Some(NO_KEY), None],
        path: Some(NO_PATH),
        kind: Some(NOT_A_STRING),
    };
    let len = |value: Json| Some(value.string()?.len());
    answer(reply, subject(db, args)?, absent, len, write_count)
}

/// JSON.ARRLEN key [path]
pub(super) fn arrlen(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let absent = Absent {
        key: [Some(NO_KEY), None],
        path: Some(NO_PATH),
        kind: Some(NO_ARRAY),
    };
    let len = |value: Json| Some(value.array()?.len);
    answer(reply, subject(db, args)?, absent, len, write_count)
}

/// JSON.OBJLEN key [path]
pub(super) fn objlen(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let absent = Absent {
        key: [Some(NO_OBJECT), None],
        path: None,
        kind: Some(CommandError::Message(
            "WRONGTYPE wrong type of path value - expected object",
        )),
    };
    let len = |value: Json| Some(value.object()?.len);
    answer(reply, subject(db, args)?, absent, len, write_count)
}

/// JSON.OBJKEYS key [path]
pub(super) fn objkeys(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let absent = Absent {
        key: [Some(NO_KEY), None],
        path: None,
        kind: Some(NO_OBJECT),
    };
    answer(
        reply,
        subject(db, args)?,
        absent,
        Json::object,
        |reply, object, work| {
            reply.array(object.len);
            object.entries().try_for_each(|(name, value)| {
                reply.bulk(name);
                Ok(work.spend(value.steps() + name.len())?)
            })
        },
    )
}

/// JSON.TYPE key [path]
pub(super) fn kind(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if reply.is_resp3() {
        reply.array(1);
    }
    answer(
        reply,
        subject(db, args)?,
        Absent::NULL,
        Some,
        |reply, value, _| {
            reply.bulk(match value.view() {
                View::Null => "null",
                View::Bool(_) => "boolean",
                View::Number(Number::Integer(_)) => "integer",
                View::Number(Number::Float(_)) => "number",
                View::String(_) => "string",
                View::Array(_) => "array",
                View::Object(_) => "object",
            });
            Ok(())
        },
    )
}

/// JSON.RESP key [path]
pub(super) fn resp(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    answer(
        reply,
        subject(db, args)?,
        Absent::NULL_UNLESS_PATH,
        Some,
        write_nested,
    )
}

fn write_nested(reply: &mut Reply, value: Json, work: &mut Work) -> CommandResult {
    work.spend(value.steps())?;
    match value.view() {
        View::Null => reply.null(),
        View::Bool(value) => reply.status(if value { "true" } else { "false" }),
        View::Number(number) => write_number(reply, number),
        View::String(text) => {
            work.spend_on_bytes(text.len())?;
            reply.bulk(text);
        }
        View::Array(array) => {
            reply.array(1 + array.len);
            reply.status("[");
            (array.entries()).try_for_each(|(_, value)| write_nested(reply, value, work))?;
        }
        View::Object(object) => {
            reply.array(1 + 2 * object.len);
            reply.status("{");
            for (name, value) in object.entries() {
                work.spend_on_bytes(name.len())?;
                reply.bulk(name);
                write_nested(reply, value, work)?;
            }
        }
    }
    Ok(())
}

/// JSON.DEBUG <MEMORY key [path] | HELP>
pub(super) fn debug(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if args.keyword("HELP") {
        reply.array(2);
        reply.bulk("MEMORY <key> [path] - reports memory usage");
        reply.bulk("HELP                - this message");
        return Ok(());
    }
    if !args.keyword("MEMORY") {
        return Err(CommandError::Message(
            "ERR unknown subcommand - try `JSON.DEBUG HELP`",
        ));
    }
    if args.is_empty() {
        return Err(CommandError::WrongArity);
    }
    let memory = |value: Json| Some(value.memory());
    match subject(db, args)? {
        (None, path) if Path::is_legacy_text(path) => reply.count(0),
        (None, _) => reply.array(0),
        subject => answer(
            reply,
            subject,
            Absent::NULL_UNLESS_PATH,
            memory,
            write_count,
        )?,
    }
    Ok(())
}
