//! Adding entries, and the settings that govern it.

use tessera_protocol::Reply;

use super::effects::record_window;
use super::event;
use super::syntax::{self, TrimOptions, option};
use crate::types::stream::{Id, MAX_ENTRY_BYTES, Pairs, Stream, Threshold, Trimmed, content_name};
use crate::{Args, CommandError, CommandResult, Db, Millis};

/// How much of a new entry's id the client chose.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NewId {
    Automatic,
    Time(u64),
    Exact(Id),
}

impl NewId {
    fn parse(text: &[u8]) -> CommandResult<Self> {
        match Id::split(text) {
            Some((ms, Some(b"*"))) => Ok(Self::Time(ms)),
            _ => syntax::id(text).map(Self::Exact),
        }
    }

    #[inline]
    fn after(self, last: Id, now: Millis) -> CommandResult<Id> {
        let next = last.next().ok_or(CommandError::Message(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        match self {
            Self::Automatic => Ok(next.max(Id::new(now as u64, 0))),
            Self::Time(ms) if ms >= next.ms => Ok(next.max(Id::new(ms, 0))),
            Self::Exact(id) if id >= next => Ok(id),
            _ => Err(CommandError::Message(
                "ERR The ID specified in XADD is equal or smaller than the target stream top item",
            )),
        }
    }
}

/// An idempotent producer, and its name for the message unless the content is to give one.
type Sender<'a> = (&'a [u8], Option<&'a [u8]>);

/// What comes before XADD's fields.
struct AddOptions<'a> {
    id: NewId,
    may_create: bool,
    sender: Option<Sender<'a>>,
    trim: TrimOptions,
}

impl<'a> AddOptions<'a> {
    #[inline]
    fn parse(args: &mut Args<'a>, is_replaying: bool) -> CommandResult<Self> {
        let mut options = Self {
            id: NewId::Automatic,
            may_create: true,
            sender: None,
            trim: TrimOptions::default(),
        };
        while args.get(0).is_some() && !args.keyword("*") {
            if args.keyword("NOMKSTREAM") {
                options.may_create = false;
            } else if option(args, "IDMPAUTO", 1) {
                options.set_sender("IDMPAUTO", (args.arg()?, None))?;
            } else if option(args, "IDMP", 2) {
                options.set_sender("IDMP", (args.arg()?, args.next()))?;
            } else if !options.trim.read(args)? {
                options.id = NewId::parse(args.arg()?)?;
                break;
            }
        }
        if options.sender.is_some() && options.id != NewId::Automatic && !is_replaying {
            return Err(CommandError::Message(
                "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
            ));
        }
        Ok(options)
    }

    fn set_sender(&mut self, word: &str, sender: Sender<'a>) -> CommandResult {
        let problem = match (self.sender.replace(sender), sender) {
            (Some(_), _) => "IDMP/IDMPAUTO specified multiple times".into(),
            (_, ([], _)) => format!("{word} requires a non-empty producer ID"),
            (_, (_, Some([]))) => format!("{word} requires a non-empty idempotent ID"),
            _ => return Ok(()),
        };
        Err(format!("ERR syntax error, {problem}").into())
    }
}

/// XADD key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO pid | IDMP pid iid]
/// [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field value ...]
pub(super) fn xadd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let (now, is_replaying) = (db.now(), db.is_replaying());
    let options = AddOptions::parse(&mut args, is_replaying)?;
    let trim = options.trim.finish(false, db)?;
    let pairs = (args.pairs().filter(|pairs| pairs.len() > 0)).ok_or(CommandError::WrongArity)?;
    if options.id == NewId::Exact(Id::ZERO) {
        let is_emptied =
            trim.is_some_and(|(trim, _)| matches!(trim.threshold, Threshold::MaxLen(0)));
        if is_replaying && is_emptied && db.probe(key).is_none() {
            return create_empty(db, key, reply);
        }
        return Err(CommandError::Message(
            "ERR The ID specified in XADD must be greater than 0-0",
        ));
    }
    let mut value = db.write_or_create::<Stream>(key)?;
    let is_new = value.is_new();
    if is_new && !options.may_create {
        reply.null();
        return Ok(());
    }

    let (stream, mut digest) = (value.stream(), None);
    let sender = options.sender.map(|(producer, message)| {
        let message = message.unwrap_or_else(|| digest.insert(content_name(pairs.clone())));
        (producer, message)
    });
    // Redis passes a new message on with its id and a duplicate without, so a replay goes by that
    // and not by what is remembered here.
    if let Some((producer, message)) = sender
        && options.id == NewId::Automatic
        && let known = stream.recall(producer, message)
        && (known.is_some() || is_replaying)
    {
        stream.count_duplicate();
        value.commit_note();
        reply.bulk_or_null(known.map(Id::text));
        return Ok(());
    }
    let id = options.id.after(stream.log().last_id(), now)?;
    if pairs.bytes() > MAX_ENTRY_BYTES {
        return Err(CommandError::Message(
            "ERR Elements are too large to be stored",
        ));
    }
    if let Some((producer, message)) = sender {
        stream.remember(producer, message, id, now);
    }
    value.append(id, pairs);
    let trimmed = trim.and_then(|(trim, references)| value.stream().trim(trim, references));
    let len = value.stream().log().len();
    value.commit_all(if trimmed.is_some() {
        &["xadd", "xtrim"]
    } else {
        &["xadd"]
    });
    if db.is_recording() {
        record_xadd(
            db,
            key,
            (id, args),
            is_new,
            sender,
            trimmed.map(|trimmed| (trimmed, len)),
        );
    }
    reply.bulk(id.text());
    Ok(())
}

/// Redis 5 rewrites a stream that has never had an entry as `XADD key MAXLEN 0 0-0 x y`.
fn create_empty(db: &mut Db, key: &[u8], reply: &mut Reply) -> CommandResult {
    let mut value = db.write_or_create::<Stream>(key)?;
    value.stream();
    value.commit("xadd");
    db.rewrite_if_changed(&[&"XADD", &key, &("MAXLEN", "0"), &"0-1", &("x", "y")]);
    db.rewrite_if_changed(&[&"XSETID", &key, &Id::ZERO, &("ENTRIESADDED", "0")]);
    record_window(db, key);
    reply.bulk(Id::ZERO.text());
    Ok(())
}

/// `trimmed` comes with the length that remains. A message's name goes in a command of its own, so
/// that a server which still remembers an earlier message of that name does not drop the entry.
fn record_xadd(
    db: &mut Db,
    key: &[u8],
    entry: (Id, Args),
    is_new: bool,
    sender: Option<(&[u8], &[u8])>,
    mut trimmed: Option<(Trimmed, usize)>,
) {
    let plain = trimmed.take_if(|(trimmed, _)| trimmed.is_plain() && sender.is_none());
    db.rewrite_if_changed(&[
        &"XADD",
        &key,
        &plain.map(|(_, len)| ("MAXLEN", len)),
        &entry,
    ]);
    if is_new {
        record_window(db, key);
    }
    if let Some(sender) = sender {
        db.rewrite_if_changed(&[&"XIDMPRECORD", &key, &sender, &entry.0]);
    }
    if let Some((trimmed, _)) = trimmed {
        trimmed.record(db, key);
    }
}

/// XCFGSET key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]
pub(super) fn xcfgset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut value = (db.write::<Stream>(args.key()?)?).ok_or(CommandError::NoSuchKey)?;
    if args.is_empty() {
        return Err(CommandError::Message(
            "ERR At least one parameter must be specified",
        ));
    }
    let (mut seconds, mut size) = (None, None);
    while !args.is_empty() {
        let (given, name, max, unit) = if option(&mut args, "IDMP-DURATION", 1) {
            (&mut seconds, "IDMP-DURATION", 86_400, "seconds")
        } else if option(&mut args, "IDMP-MAXSIZE", 1) {
            (&mut size, "IDMP-MAXSIZE", 10_000, "entries")
        } else {
            return Err(CommandError::Syntax);
        };
        if given.is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let number = args.integer()?;
        if !(1..=max).contains(&number) {
            return Err(format!("ERR {name} must be between 1 and {max} {unit}").into());
        }
        *given = Some(number as u32);
    }
    let mut window = value.stream().window();
    window.seconds = seconds.unwrap_or(window.seconds);
    window.size = size.unwrap_or(window.size);
    if value.stream().set_window(window) {
        value.commit_unseen();
    }
    reply.ok();
    Ok(())
}

/// XIDMPRECORD key pid iid id
pub(super) fn xidmprecord(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, producer, message) = (args.key()?, args.arg()?, args.arg()?);
    let (id, now, is_replaying) = (syntax::id(args.arg()?)?, db.now(), db.is_replaying());
    if producer.is_empty() {
        return Err(CommandError::Message("ERR producer ID must be non-empty"));
    }
    if message.is_empty() {
        return Err(CommandError::Message("ERR idempotent ID must be non-empty"));
    }
    let mut value = db.write::<Stream>(key)?.ok_or(CommandError::NoSuchKey)?;
    let stream = value.stream();
    if stream.log().get(id).is_none() {
        return Err(CommandError::Message("ERR No such message in stream"));
    }
    match stream.recall(producer, message) {
        Some(known) if known == id && !is_replaying => {}
        Some(_) if !is_replaying => {
            return Err(CommandError::Message(
                "ERR IID already exists for this producer with a different stream ID",
            ));
        }
        _ => {
            stream.remember(producer, message, id, now);
            value.commit_unseen();
        }
    }
    reply.ok();
    Ok(())
}

/// XSETID key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]
pub(super) fn xsetid(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let below = |what| Err(format!("ERR The ID specified in XSETID is smaller than {what}").into());
    let (key, id) = (args.key()?, syntax::id(args.arg()?)?);
    let (mut added, mut max_deleted) = (None, Id::ZERO);
    while !args.is_empty() {
        if option(&mut args, "ENTRIESADDED", 1) {
            let count = syntax::non_negative(&mut args, "ERR entries_added must be positive")?;
            added = Some(count as u64);
        } else if option(&mut args, "MAXDELETEDID", 1) {
            max_deleted = syntax::id(args.arg()?)?;
            if id < max_deleted {
                return below("the provided max_deleted_entry_id");
            }
        } else {
            return Err(CommandError::Syntax);
        }
    }
    let mut value = db.write::<Stream>(key)?.ok_or(CommandError::NoSuchKey)?;
    let log = value.stream().log();
    if id < log.max_deleted_id() {
        return below("current max_deleted_entry_id");
    }
    if log.last().is_some_and(|last| id < last.id) {
        return below("the target stream top item");
    }
    if added.is_some_and(|added| added < log.len() as u64) {
        return Err(CommandError::Message(
            "ERR The entries_added specified in XSETID is smaller than the target stream length",
        ));
    }
    if max_deleted == Id::ZERO {
        max_deleted = log.max_deleted_id();
    }
    let added = added.unwrap_or(log.entries_added());
    value.stream().set_counters(id, added, max_deleted);
    value.commit_unseen();
    db.announce(key, event("xsetid"));
    reply.ok();
    Ok(())
}
