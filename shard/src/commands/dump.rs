//! DUMP and RESTORE.

use tessera_protocol::Reply;

use super::keys::delete;
use crate::rdb::payload;
use crate::{
    Args, Command, CommandError, CommandResult, Db, Event, Flags as F, KeyFlags as K, KeySpec,
    Millis, access,
};

const RESTORE_SYNTAX: &str =
    "key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]";

pub(super) static COMMANDS: &[Command] = &[
    Command::data("dump", 2, dump)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS)])
        .tips(&["nondeterministic_output"])
        .doc("key", "Gives a key's value as a payload for RESTORE."),
    Command::data("restore", -4, restore)
        .grows_by(expansion)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::OW_UPDATE)])
        .categories(&["dangerous"])
        .doc(RESTORE_SYNTAX, "Makes a key from a payload of DUMP."),
];

pub(super) static SERVER_COMMANDS: &[Command] = &[Command::data("restore-asking", -4, restore)
    .grows_by(expansion)
    .flags(&[F::WRITE, F::DENYOOM, F::ASKING])
    .keys(&[KeySpec::at(1, K::OW_UPDATE)])
    .categories(&["keyspace", "dangerous"])
    .doc(
        RESTORE_SYNTAX,
        "RESTORE as if after ASKING. MIGRATE sends it.",
    )];

/// A payload is compressed, and has no indexes.
fn expansion(args: Args) -> usize {
    16 * args.size()
}

/// DUMP key
fn dump(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    db.entry(key);
    reply.bulk_or_null((db.peek(key)).map(|entry| payload::dump_value(entry, db.settings())));
    Ok(())
}

#[derive(Default)]
struct Options {
    replace: bool,
    is_absolute: bool,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(mut args: Args) -> CommandResult<Self> {
        const BAD_IDLE: CommandError =
            CommandError::Message("ERR Invalid IDLETIME value, must be >= 0");
        const BAD_FREQ: CommandError =
            CommandError::Message("ERR Invalid FREQ value, must be >= 0 and <= 255");
        let mut options = Self::default();
        while !args.is_empty() {
            if args.keyword("REPLACE") {
                options.replace = true;
            } else if args.keyword("ABSTTL") {
                options.is_absolute = true;
            } else if options.frequency.is_none() && args.keyword("IDLETIME") {
                options.idle_seconds = Some(args.integer()?.try_into().map_err(|_| BAD_IDLE)?);
            } else if options.idle_seconds.is_none() && args.keyword("FREQ") {
                options.frequency = Some(args.integer()?.try_into().map_err(|_| BAD_FREQ)?);
            } else {
                return Err(CommandError::Syntax);
            }
        }
        Ok(options)
    }
}

/// RESTORE key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]
fn restore(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut ttl) = (args.key()?, args);
    let serialized = args.nth(1).ok_or(CommandError::Syntax)?;
    let options = Options::parse(args)?;
    if !options.replace && db.probe(key).is_some() {
        db.note_use(key);
        return Err(CommandError::Message(
            "BUSYKEY Target key name already exists.",
        ));
    }
    let deadline = match ttl.integer()? {
        ..0 => return Err(CommandError::Message("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        time if options.is_absolute => Some(time),
        // As in Redis, a sum that overflows lies in the past.
        time => Some(time.wrapping_add(db.now()).max(1)),
    };
    db.home(key).0.stats.checked_payloads += 1;
    let value = payload::parse_value(db, serialized)?;
    if deadline.is_some_and(|deadline| db.has_come(deadline)) {
        delete(db, key);
    } else {
        let stamp = access::restored(
            db.settings(),
            db.now(),
            options.idle_seconds,
            options.frequency,
        );
        db.adopt_stamped(key, (value, deadline), stamp, |db| {
            db.announce(key, Event::generic("restore"))
        });
        record_restore(db, key, deadline, serialized, args);
    }
    reply.ok();
    Ok(())
}

/// Records a RESTORE with an absolute deadline, and with a payload that Redis reads.
fn record_restore(db: &mut Db, key: &[u8], deadline: Option<Millis>, given: &[u8], options: Args) {
    if !db.is_recording() {
        return;
    }
    // A payload ends with its version and a checksum. Valkey numbers its own versions from 80.
    let is_valkeys = given[given.len() - 10] >= 80;
    let entry = db.peek(key).filter(|_| is_valkeys);
    let own = entry.map(|entry| payload::dump_value(entry, db.settings()));
    let (serialized, due) = (own.as_deref().unwrap_or(given), deadline.unwrap_or(0));
    db.rewrite_if_changed(&[&"RESTORE", &key, &due, &serialized, &options, &"ABSTTL"]);
}
