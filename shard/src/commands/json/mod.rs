//! The commands that Redis has in its RedisJSON module.
//!
//! Error texts and table entries are the module's, however uneven. With a JSONPath a command answers
//! for each selected value; with a legacy path, a read answers for the first and a write for the last.
//! A write checks all that it selects before it changes any.

mod arrays;
mod get;
mod inspect;
mod mset;
mod numbers;
mod remove;
mod replies;
mod scalars;
mod set;
mod targets;
#[cfg(test)]
mod tests;

use tessera_protocol::{Reply, parse_integer};

use crate::db::Write;
use crate::rdb::payload::dump_value;
use crate::types::json::{
    self, Container, Document, Json, Packed, Path, PathError, SyntaxError, TooMuchWork, Work,
};
use crate::value::Stored;
use crate::{
    Args, Begin, Command, CommandError, CommandResult, Db, Flags as F, Handler, KeyFlags as K,
    KeySpec,
};

/// For estimates of memory: how many places a wide path is taken to select, and what it costs for a
/// packed document to become a large one.
const LIKELY_PLACES: usize = 1024;
const LAYOUT_CHANGE: usize = 1024;

const KEY_RO: &[KeySpec] = &[KeySpec::at(1, K::RO)];
const KEY_RW: &[KeySpec] = &[KeySpec::at(1, K::RW)];
const KEY_AFTER_MEMORY: &[KeySpec] = &[KeySpec {
    begin: Begin::Keyword {
        word: "MEMORY",
        from: 1,
    },
    ..KEY_RO[0]
}];

const fn reader(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::READONLY, F::MODULE])
        .keys(KEY_RO)
}

const fn writer(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::WRITE, F::MODULE])
        .keys(KEY_RW)
}

const fn grower(name: &'static str, arity: i32, handler: Handler) -> Command {
    writer(name, arity, handler)
        .flags(&[F::DENYOOM])
        .grows_by(|args| growth(args.size(), args.get(1)))
}

/// What storing so many bytes at some paths may take beyond the usual. A short float takes more than
/// its text, and a path that is not plain names and indexes may select many places.
fn growth<'a>(bytes: usize, paths: impl IntoIterator<Item = &'a [u8]>) -> usize {
    let is_wide = |path: &[u8]| {
        (path.windows(2)).any(|pair| pair == b".." || b"*?:,".contains(&pair[1]))
            || path.starts_with(b"*")
    };
    let places = if paths.into_iter().any(is_wide) {
        LIKELY_PLACES
    } else {
        1
    };
    LAYOUT_CHANGE + places * bytes
}

/// The handler that runs another through `change`.
macro_rules! changes {
    ($handler:path) => {
        |db, args, reply| change(db, args, reply, $handler)
    };
}

pub(crate) static COMMANDS: &[Command] = &[
    grower("json.set", -4, changes!(set::set)).doc(
        "key path value [NX | XX] [FORMAT <JSON | STRING>] [FPHA <BF16 | FP16 | FP32 | FP64>]",
        "Sets a document, or the values at a path.",
    ),
    grower("json.mset", -4, mset::mset)
        .grows_by(|args| growth(args.size(), args.skip(1).step_by(3)))
        .keys(&[KeySpec::range(1, -1, 3, K::RW)])
        .doc(
            "key path value [key path value ...]",
            "Sets values in several documents at once.",
        ),
    grower("json.merge", -4, changes!(set::merge)).doc(
        "key path value [FORMAT <JSON | STRING>]",
        "Applies a merge patch to the values at a path.",
    ),
    reader("json.get", -2, get::get).doc(
        "key [INDENT indent] [NEWLINE newline] [SPACE space] [NOESCAPE] \
         [FORMAT <STRING | EXPAND1 | EXPAND>] [path [path ...]]",
        "Gives a document, or the values at some paths.",
    ),
    // The module declares only the first key, but routing and access checks need them all.
    reader("json.mget", -3, get::mget)
        .keys(&[KeySpec::range(1, -2, 1, K::RO)])
        .doc(
            "key [key ...] path",
            "Gives the values at one path of several documents.",
        ),
    writer("json.del", -2, changes!(remove::del))
        .doc("key [path]", "Deletes a document, or the values at a path."),
    writer("json.forget", -2, changes!(remove::del)).doc("key [path]", "The same as `JSON.DEL`."),
    writer("json.clear", -2, changes!(remove::clear)).doc(
        "key [path]",
        "Empties arrays and objects, and sets numbers to 0.",
    ),
    writer("json.toggle", 3, changes!(scalars::toggle)).doc("key path", "Inverts booleans."),
    writer("json.numincrby", 4, changes!(numbers::numincrby))
        .doc("key path number", "Adds to numbers."),
    writer("json.nummultby", 4, changes!(numbers::nummultby))
        .doc("key path number", "Multiplies numbers."),
    writer("json.numpowby", 4, changes!(numbers::numpowby))
        .doc("key path number", "Raises numbers to a power."),
    grower("json.strappend", -3, changes!(scalars::strappend))
        .doc("key [path] value", "Appends a JSON string to strings."),
    reader("json.strlen", -2, inspect::strlen)
        .doc("key [path]", "Gives the lengths of strings, in bytes."),
    grower("json.arrappend", -3, changes!(arrays::arrappend))
        .doc("key path value [value ...]", "Appends values to arrays."),
    grower("json.arrinsert", -5, changes!(arrays::arrinsert)).doc(
        "key path index value [value ...]",
        "Inserts values into arrays, before an index.",
    ),
    writer("json.arrpop", -2, changes!(arrays::arrpop)).doc(
        "key [FORMAT <STRINGS | EXPAND1 | EXPAND>] [path [index]]",
        "Removes and gives one element of arrays.",
    ),
    writer("json.arrtrim", 5, changes!(arrays::arrtrim))
        .doc("key path start stop", "Keeps only a range of arrays."),
    reader("json.arrindex", -4, arrays::arrindex).doc(
        "key path value [start [stop]]",
        "Finds the first place of a value in arrays.",
    ),
    reader("json.arrlen", -2, inspect::arrlen).doc("key [path]", "Gives the lengths of arrays."),
    reader("json.objkeys", -2, inspect::objkeys).doc("key [path]", "Gives the names in objects."),
    reader("json.objlen", -2, inspect::objlen).doc("key [path]", "Counts the members of objects."),
    reader("json.type", -2, inspect::kind).doc("key [path]", "Gives the types of values."),
    reader("json.resp", -2, inspect::resp).doc("key [path]", "Gives values as nested replies."),
    // The module declares no key.
    reader("json.debug", -2, inspect::debug)
        .keys(KEY_AFTER_MEMORY)
        .doc(
            "<MEMORY key [path] | HELP>",
            "Gives the bytes that values take.",
        ),
];

const WRONG_TYPE: CommandError = CommandError::Message("Existing key has wrong Redis type");
const NO_KEY: CommandError =
    CommandError::Message("ERR could not perform this operation on a key that doesn't exist");
const NO_PATH: CommandError = CommandError::Message("ERR Path does not exist");
const NO_ARRAY: CommandError = CommandError::Message("ERR Path does not exist or not an array");
const NOT_A_STRING: CommandError =
    CommandError::Message("WRONGTYPE wrong type of path value - expected string");
const TOO_DEEP: CommandError = CommandError::Message("ERR recursion limit exceeded");

impl From<TooMuchWork> for CommandError {
    fn from(_: TooMuchWork) -> Self {
        Self::Message("ERR too much work for one command on this document: use a narrower path")
    }
}

impl From<PathError> for CommandError {
    fn from(error: PathError) -> Self {
        error.to_string().into()
    }
}

impl From<SyntaxError> for CommandError {
    fn from(error: SyntaxError) -> Self {
        error.to_string().into()
    }
}

#[inline]
fn read<'d>(db: &'d mut Db, key: &[u8]) -> CommandResult<Option<Json<'d>>> {
    let document = db.read::<Document>(key).or(Err(WRONG_TYPE))?;
    Ok(document.map(Stored::root))
}

#[inline]
fn open<'w>(db: &'w mut Db, key: &'w [u8]) -> CommandResult<Option<Write<'w, Document>>> {
    db.write(key).or(Err(WRONG_TYPE))
}

/// Runs the handler of a write to one document.
#[inline]
fn change(
    db: &mut Db,
    args: Args,
    reply: &mut Reply,
    handler: impl FnOnce(&mut Db, Args, &mut Reply, &mut Work) -> CommandResult,
) -> CommandResult {
    let work = &mut Work::new(db.is_replaying());
    handler(db, args, reply, work)?;
    if let Some(key) = args.get(0).filter(|_| work.has_avoided_defect()) {
        record_document(db, key);
    }
    Ok(())
}

/// Records the outcome of a command that a replay would not repeat.
#[cold]
fn record_document(db: &mut Db, key: &[u8]) {
    if !db.is_rewriting() {
        return;
    }
    let Some(entry) = db.peek(key) else {
        return db.rewrite_if_changed(&[&"DEL", &key]);
    };
    let (due, payload) = (
        entry.deadline().unwrap_or(0),
        dump_value(entry, db.settings()),
    );
    db.rewrite_if_changed(&[&"RESTORE", &key, &due, &&payload[..], &"REPLACE", &"ABSTTL"]);
}

impl Write<'_, Document> {
    /// The root, for whose size the work then allows.
    #[inline]
    fn root_for(&self, work: &mut Work) -> Json<'_> {
        let root = self.get().root();
        work.extend(root.size());
        root
    }

    /// Ends a command that has not failed. As in Redis, a WATCH fails even if nothing has changed.
    #[inline]
    fn end(self, is_changed: bool, event: &'static str) {
        match is_changed {
            true => self.commit(event),
            false => self.fail_watches(),
        }
    }
}

#[inline]
fn text(argument: &[u8]) -> CommandResult<&str> {
    str::from_utf8(argument).or(Err(CommandError::Message("Couldn't parse as UTF-8 string")))
}

#[inline]
fn path(argument: &[u8], work: &mut Work) -> CommandResult<Path> {
    Ok(Path::parse(text(argument)?, work)?)
}

/// The array that the value at a trail is an element of.
fn array_around<'a>(root: Json<'a>, trail: &[u32]) -> Option<Container<'a>> {
    root.at(trail.split_last()?.1).array()
}

/// The next argument, or else the root as a legacy path.
#[inline]
fn path_or_root<'a>(args: &mut Args<'a>) -> &'a [u8] {
    args.next().unwrap_or(b".")
}

/// A value that is compared or calculated with. Unlike that of one to store, its error has a code.
fn operand(argument: &[u8]) -> CommandResult<Packed> {
    json::parse(text(argument)?, None).map_err(|error| format!("ERR {error}").into())
}

fn integer(argument: &[u8]) -> CommandResult<i64> {
    parse_integer(argument).ok_or(CommandError::Message("Couldn't parse as integer"))
}
