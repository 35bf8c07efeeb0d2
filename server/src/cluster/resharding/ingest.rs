//! Reads the commands of a stream, and runs them on the slots that a target imports.

use tessera_protocol::{Limits, Parsed, Reply, RequestParser};
use tessera_shard::{Args, Caller, CommandError, CommandResult, Db, Flags, Handler, Settings};

use crate::command::replay::{Statement, interpret, is_recorded_failure};
use crate::command::{Entry, slots};

const LIMITS: Limits = Limits {
    max_bulk_len: u32::MAX as usize,
    authenticated: true,
};
const MALFORMED: CommandError = CommandError::Message("ERR The stream is malformed");

/// Visits each of some whole commands that works on the keyspace, with its arguments and its bytes.
pub(super) fn for_each_command<E: From<CommandError>>(
    mut stream: &[u8],
    settings: &Settings,
    mut visit: impl FnMut(&'static Entry, Handler, Args, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let (mut parser, mut spans, mut last) = (RequestParser::default(), Vec::new(), None);
    while !stream.is_empty() {
        let Ok(Parsed::Array { len }) = parser.parse(stream, LIMITS, &mut spans) else {
            return Err(MALFORMED.into());
        };
        let bytes = stream.split_off(..len).ok_or(MALFORMED)?;
        let words = Args::new(bytes, &spans);
        let (entry, statement) = interpret(words, last, settings).map_err(|_| MALFORMED)?;
        if let Statement::Data(handler) = statement {
            let args = Args::new(bytes, spans.get(entry.command.words..).ok_or(MALFORMED)?);
            visit(entry, handler, args, bytes)?;
        }
        last = Some(entry);
    }
    Ok(())
}

/// Call it within `Db::ingest`. A source sends only what has worked, so an error means that the copy
/// differs.
pub(crate) fn commands(db: &mut Db, stream: &[u8]) -> CommandResult {
    let (settings, mut reply) = (db.settings().clone(), Reply::default());
    let caller = Caller {
        client: db.caller().client,
        ..Caller::default()
    };
    for_each_command(stream, &settings, |entry, handler, args, _| {
        let (command, keys) = (&entry.command, slots::keys(entry, args));
        if keys.is_empty() || command.flags.contains(Flags::PUBSUB) || !db.covers(command, args) {
            return Err(MALFORMED);
        }
        keys.iter().try_for_each(|key| db.check_import_of(key))?;
        reply.bytes.clear();
        db.call(command, handler, caller, args, &mut reply);
        match reply.bytes.strip_prefix(b"-") {
            Some(error) if !is_recorded_failure(command.name, error) => {
                let before = format!("ERR The command '{}' has failed: ", command.name);
                Err(CommandError::echoing(&before, error, ""))
            }
            _ => Ok(()),
        }
    })
}
