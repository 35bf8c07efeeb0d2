//! SET, and the commands that share its options.

use tessera_protocol::Reply;

use super::comparison::{Comparison, Test};
use crate::commands::expire::{TimeForm, set_deadline};
use crate::commands::keys::delete;
use crate::db::Expiry;
use crate::value::{Str, Value};
use crate::{Args, CommandError, CommandResult, Db, Event, KeyFlags, Millis};

/// What a command is asked to do with the deadline. An option may be repeated, and the last amount
/// counts, but two different ones conflict.
#[derive(Clone, Copy, Default)]
enum Lifetime<'a> {
    #[default]
    Unsaid,
    /// KEEPTTL or PERSIST, whichever the command has.
    Word,
    Timed(TimeForm, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// The next argument must be `word` or a time.
    fn read(&mut self, args: &mut Args<'a>, word: &str) -> CommandResult {
        *self = match (*self, args.choice(TimeForm::WORDS)) {
            (Self::Unsaid, Some(form)) => Self::Timed(form, args.arg()?),
            (Self::Timed(old, _), Some(form)) if old == form => Self::Timed(form, args.arg()?),
            (Self::Unsaid | Self::Word, None) if args.keyword(word) => Self::Word,
            _ => return Err(CommandError::Syntax),
        };
        Ok(())
    }

    /// Its meaning to a command whose word is KEEPTTL.
    fn expiry(self, now: Millis) -> CommandResult<Expiry> {
        Ok(match self {
            Self::Unsaid => Expiry::Never,
            Self::Word => Expiry::Keep,
            Self::Timed(form, amount) => Expiry::At(form.parse_positive(amount, now)?),
        })
    }
}

#[derive(Default)]
struct Options<'a> {
    /// XX or NX.
    must_exist: Option<bool>,
    comparison: Option<Comparison<'a>>,
    get: bool,
    lifetime: Lifetime<'a>,
}

impl<'a> Options<'a> {
    /// The next argument must be one of the options that SET and MSETEX both have.
    fn read_shared(&mut self, args: &mut Args<'a>) -> CommandResult {
        match args.choice(&[("NX", false), ("XX", true)]) {
            Some(wanted) if self.must_exist == Some(!wanted) => return Err(CommandError::Syntax),
            Some(wanted) => self.must_exist = Some(wanted),
            None => self.lifetime.read(args, "KEEPTTL")?,
        }
        Ok(())
    }

    /// As in Redis, NX or XX may follow a comparison, but not precede it.
    fn of_set(mut args: Args<'a>) -> CommandResult<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            if args.keyword("GET") {
                options.get = true;
            } else if let Some(test) = args.choice(Test::WORDS) {
                let operand = args.arg()?;
                let old = options.comparison.replace(Comparison { test, operand });
                if options.must_exist.is_some() || old.is_some_and(|old| old.test != test) {
                    return Err(CommandError::Syntax);
                }
            } else {
                options.read_shared(&mut args)?;
            }
        }
        Ok(options)
    }

    fn allow(&self, db: &mut Db, key: &[u8]) -> CommandResult<bool> {
        if (self.must_exist).is_some_and(|wanted| db.probe(key).is_some() != wanted) {
            db.note_use(key);
            return Ok(false);
        }
        match self.comparison {
            None => Ok(true),
            Some(comparison) if db.probe(key).is_none() => Ok(comparison.test.is_negated()),
            Some(comparison) => comparison.holds(db.string(key)?.unwrap_or_default()),
        }
    }
}

/// Records the plain SET that repeats a change.
#[inline]
pub(super) fn record_set(db: &mut Db, key: &[u8], value: &[u8], expiry: Expiry) {
    match expiry {
        Expiry::Never => db.rewrite_if_changed(&[&"SET", &key, &value]),
        Expiry::Keep => db.rewrite_if_changed(&[&"SET", &key, &value, &"KEEPTTL"]),
        Expiry::At(due) => db.rewrite_if_changed(&[&"SET", &key, &value, &"PXAT", &due]),
    }
}

#[inline]
fn store_as_set(db: &mut Db, key: &[u8], value: &[u8], expiry: Expiry) {
    db.set_string(key, value, expiry);
    record_set(db, key, value, expiry);
}

/// A deadline that has come deletes the key instead.
fn store_expiring(db: &mut Db, key: &[u8], value: &[u8], deadline: Millis) {
    if db.has_come(deadline) {
        delete(db, key);
    } else {
        store_as_set(db, key, value, Expiry::At(deadline));
        db.announce(key, Event::EXPIRE);
    }
}

/// SET key value [condition] [GET] [lifetime]
pub(super) fn set(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, value) = (args.key()?, args.arg()?);
    if args.is_empty() {
        db.set_string(key, value, Expiry::Never);
        reply.ok();
        return Ok(());
    }
    let options = Options::of_set(args)?;
    let expiry = options.lifetime.expiry(db.now())?;
    if options.get {
        reply.bulk_or_null(db.string(key)?);
    }
    let is_allowed = options.allow(db, key)?;
    match expiry {
        _ if !is_allowed => {}
        Expiry::At(deadline) => store_expiring(db, key, value, deadline),
        _ => store_as_set(db, key, value, expiry),
    }
    match (options.get, is_allowed) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

/// SET reads its key only with some options.
pub(super) fn set_key(args: Args, found: &mut dyn FnMut(usize, KeyFlags)) -> Option<()> {
    let flags = if args.skip(2).any(|arg| arg.eq_ignore_ascii_case(b"GET")) {
        KeyFlags::RW_ACCESS_UPDATE
    } else if args.skip(2).any(Test::is_named) {
        KeyFlags::RW_UPDATE
    } else {
        KeyFlags::OW_UPDATE
    };
    found(0, flags);
    Some(())
}

/// SETEX key seconds value, and PSETEX
pub(super) fn setex(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    form: TimeForm,
) -> CommandResult {
    let (key, amount, value) = (args.key()?, args.arg()?, args.arg()?);
    store_expiring(db, key, value, form.parse_positive(amount, db.now())?);
    reply.ok();
    Ok(())
}

/// GETSET key value
pub(super) fn getset(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, value) = (args.key()?, args.arg()?);
    reply.bulk_or_null(db.string(key)?);
    store_as_set(db, key, value, Expiry::Never);
    Ok(())
}

/// GETEX key [EX seconds | PX milliseconds | EXAT time | PXAT time | PERSIST]
pub(super) fn getex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut lifetime) = (args.key()?, Lifetime::Unsaid);
    while !args.is_empty() {
        lifetime.read(&mut args, "PERSIST")?;
    }
    let Some(string) = db.read::<Str>(key)? else {
        reply.null();
        return Ok(());
    };
    reply.bulk(string.bytes());
    let deadline = match lifetime {
        Lifetime::Unsaid => return Ok(()),
        Lifetime::Word => None,
        Lifetime::Timed(form, amount) => Some(form.parse_positive(amount, db.now())?),
    };
    set_deadline(db, key, deadline);
    Ok(())
}

/// MSET key value [key value ...]
pub(super) fn mset(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    for (key, value) in args.pairs().ok_or(CommandError::WrongArity)? {
        db.set_string(key, value, Expiry::Never);
    }
    reply.ok();
    Ok(())
}

/// MSETNX key value [key value ...], and SETNX
pub(super) fn msetnx(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let pairs = args.pairs().ok_or(CommandError::WrongArity)?;
    let taken = pairs.clone().find(|(key, _)| db.probe(key).is_some());
    if let Some((key, _)) = taken {
        db.note_use(key);
    } else {
        pairs.for_each(|(key, value)| db.set_string(key, value, Expiry::Never));
        db.rewrite_if_changed(&[&if args.len() == 2 { "SET" } else { "MSET" }, &args]);
    }
    reply.integer(taken.is_none().into());
    Ok(())
}

/// MSETEX numkeys key value [key value ...] [NX | XX] [lifetime]
pub(super) fn msetex(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let count = (args.integer().ok())
        .filter(|count| (1..=i32::MAX.into()).contains(count))
        .ok_or(CommandError::Message("ERR invalid numkeys value"))?;
    let pairs = (args.split_off(count as usize * 2).and_then(Args::pairs))
        .ok_or(CommandError::Message("ERR wrong number of key-value pairs"))?;
    let mut options = Options::default();
    while !args.is_empty() {
        options.read_shared(&mut args)?;
    }
    let expiry = options.lifetime.expiry(db.now())?;
    for (passed, (key, _)) in pairs.clone().enumerate() {
        if !options.allow(db, key)? {
            pairs.take(passed).for_each(|(key, _)| db.note_use(key));
            reply.integer(0);
            return Ok(());
        }
    }
    for (key, value) in pairs {
        // Unlike SET, this announces the deadline first, and stores one that has passed.
        if let Expiry::At(_) = expiry {
            db.store(key, Value::string(value), expiry, Event::EXPIRE);
            db.announce(key, Event::SET);
        } else {
            db.set_string(key, value, expiry);
        }
        record_set(db, key, value, expiry);
    }
    reply.integer(1);
    Ok(())
}
