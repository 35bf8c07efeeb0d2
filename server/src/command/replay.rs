//! What a command means in a recorded stream: an append-only file, or a primary's stream.

use tessera_shard::{Args, CommandError, CommandResult, Group, Handler, Settings, index_warning};

use super::{Action, Entry, Form, names, registry, slot_removal};

#[derive(Clone, Copy)]
pub(crate) enum Statement {
    Data(Handler),
    /// Redis before version 7 can record a script instead of its effects.
    Script(Form),
    /// A subcommand of FUNCTION or SCRIPT.
    ChangeScripts,
    Select(u16),
    Multi,
    Exec,
    /// REPLCONF GETACK.
    AskForAcknowledgement,
    /// It only keeps a link alive.
    Nothing,
}

/// Why a recorded command cannot run.
#[derive(Clone)]
pub(crate) enum Refusal {
    Unknown,
    /// It is a command of this server's, but none that a stream records.
    Misplaced(&'static Entry),
    Failed(&'static Entry, CommandError),
}

/// Tessera records a command's original name, and Redis the one from `rename-command`.
#[inline]
pub(crate) fn resolve(words: Args) -> CommandResult<&'static Entry> {
    registry().resolve(words).or_else(|_| names::resolve(words))
}

/// `last` is the command before this one, which a stream often repeats.
#[inline]
pub(crate) fn interpret(
    mut words: Args,
    last: Option<&'static Entry>,
    settings: &Settings,
) -> Result<(&'static Entry, Statement), Refusal> {
    let name = words.get(0).unwrap_or_default();
    let found = last.filter(|entry| entry.is_named(name));
    let entry = (found.or_else(|| resolve(words).ok()))
        .or_else(|| search_command(name))
        .or_else(|| slot_removal::resolve(words))
        .ok_or(Refusal::Unknown)?;
    if !entry.command.accepts(words.len()) {
        return Err(Refusal::Failed(entry, CommandError::WrongArity));
    }
    if entry.group == Group::Search {
        warn_of_lacks(entry, words);
    }
    let statement = match entry.command.handler {
        Action::Data(handler) => Statement::Data(handler),
        Action::Script(form) => Statement::Script(form),
        _ => {
            words.split_off(entry.command.words);
            without_keys(entry, words, settings)?
        }
    };
    Ok((entry, statement))
}

/// Redis records its search commands under names that begin with an underscore.
#[cold]
fn search_command(name: &[u8]) -> Option<&'static Entry> {
    (registry().get(name.strip_prefix(b"_")?)).filter(|entry| entry.group == Group::Search)
}

#[cold]
fn warn_of_lacks(entry: &Entry, mut words: Args) {
    words.next();
    if let Some(warning) = index_warning(entry.command.name, words) {
        tracing::warn!("{warning}");
    }
}

fn without_keys(
    entry: &'static Entry,
    mut args: Args,
    settings: &Settings,
) -> Result<Statement, Refusal> {
    let container = entry.command.name.split('|').next().unwrap_or_default();
    Ok(match (container, entry.command.handler) {
        ("function" | "script", Action::Sequenced(_)) => Statement::ChangeScripts,
        ("select", _) => {
            let number = (args.integer())
                .and_then(|number| number.try_into().or(Err(CommandError::NotAnInteger)))
                .and_then(|number| Ok(database(number, settings)?));
            Statement::Select(number.map_err(|error| Refusal::Failed(entry, error))?)
        }
        ("multi", _) => Statement::Multi,
        ("exec", _) => Statement::Exec,
        ("replconf", _) if args.keyword("GETACK") => Statement::AskForAcknowledgement,
        ("ping" | "replconf", _) => Statement::Nothing,
        _ => return Err(Refusal::Misplaced(entry)),
    })
}

/// A database's number, if the server has that database.
pub(crate) fn database(number: u64, settings: &Settings) -> Result<u16, String> {
    let count = settings.databases;
    (u16::try_from(number).ok())
        .filter(|number| usize::from(*number) < count)
        .ok_or_else(|| format!("it uses database {number}, but the setting 'databases' is {count}"))
}

/// Whether a command is recorded although it has failed with this error.
pub(crate) fn is_recorded_failure(command: &str, error: &[u8]) -> bool {
    // RedisBloom records an item that it refuses. PFADD adds the elements before a corrupt register.
    error == b"ERR non scaling filter is full\r\n"
        || command == "pfadd" && error.starts_with(b"INVALIDOBJ")
}
