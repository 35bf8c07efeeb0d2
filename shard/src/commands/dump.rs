//! DUMP and RESTORE.

use tessera_protocol::Reply;

use super::keys::delete;
use crate::effects::BATCH;
use crate::rdb::payload;
use crate::table::Entry;
use crate::types::hash::Hash;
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

/// Records a RESTORE with an absolute deadline, and with a payload that both Redis and Valkey read
/// if there is one.
fn record_restore(db: &mut Db, key: &[u8], deadline: Option<Millis>, given: &[u8], options: Args) {
    if !db.is_recording() {
        return;
    }
    let entry = db.peek(key).filter(|_| !payload::is_shared(given));
    let own = entry.map(|entry| payload::dump_portably(entry, db.settings()));
    let timed = entry.map(timed_fields).unwrap_or_default();
    let (serialized, due) = (own.as_deref().unwrap_or(given), deadline.unwrap_or(0));
    db.rewrite_if_changed(&[&"RESTORE", &key, &due, &serialized, &options, &"ABSTTL"]);
    for run in timed
        .chunk_by(|one, next| one.0 == next.0)
        .flat_map(|run| run.chunks(BATCH))
    {
        let names: Vec<&[u8]> = run.iter().map(|(_, name)| &**name).collect();
        db.rewrite_if_changed(&[
            &"HPEXPIREAT",
            &key,
            &run[0].0,
            &"FIELDS",
            &names.len(),
            &names,
        ]);
    }
}

/// Those of a hash that have deadlines, the earliest first.
fn timed_fields(entry: Entry) -> Vec<(Millis, Box<[u8]>)> {
    let fields = entry
        .typed::<Hash>()
        .into_iter()
        .flat_map(|hash| hash.iter());
    let mut timed: Vec<_> =
        (fields.filter_map(|field| Some((field.deadline?, (*field.key).into())))).collect();
    timed.sort_unstable();
    timed
}
