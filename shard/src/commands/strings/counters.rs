//! Strings that hold numbers.

use tessera_protocol::{Extended, IntegerText, Reply, parse_integer};

use super::set::record_set;
use crate::commands::expire::TimeForm;
use crate::commands::keys::delete;
use crate::db::{Expiry, Write};
use crate::value::Str;
use crate::{Args, CommandError, CommandResult, Db};

/// A kind of number that a counter can hold.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    const EVENT: &str;
    /// Ends the error for text that is not such a number.
    const COMPLAINT: &str;
    /// The error for a step whose size is not such a number.
    const STEP_TOO_LARGE: &str;

    fn parse(text: &[u8]) -> Option<Self>;
    /// The smallest and the largest.
    fn limits() -> (Self, Self);
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    fn store(self, string: &mut Write<Str>);
    fn reply(self, reply: &mut Reply);

    #[inline]
    fn parse_named(text: &[u8], name: &str) -> CommandResult<Self> {
        Self::parse(text).ok_or_else(|| format!("ERR {name} {}", Self::COMPLAINT).into())
    }

    /// A new counter is zero.
    #[inline]
    fn load(string: &Write<Str>) -> CommandResult<Self> {
        if string.is_new() {
            return Ok(Self::ZERO);
        }
        Self::parse_named(string.bytes(), "value")
    }
}

impl Number for i64 {
    const ZERO: Self = 0;
    const EVENT: &str = "incrby";
    const COMPLAINT: &str = "is not an integer or out of range";
    const STEP_TOO_LARGE: &str = "ERR applied increment would overflow";

    #[inline]
    fn parse(text: &[u8]) -> Option<Self> {
        parse_integer(text)
    }

    fn limits() -> (Self, Self) {
        (Self::MIN, Self::MAX)
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_sub(other)
    }

    #[inline]
    fn store(self, string: &mut Write<Str>) {
        let old = 0..string.bytes().len();
        string.splice(old, IntegerText::new().format(self).as_bytes());
    }

    fn reply(self, reply: &mut Reply) {
        reply.integer(self);
    }
}

impl Number for Extended {
    const ZERO: Self = Self::ZERO;
    const EVENT: &str = "incrbyfloat";
    const COMPLAINT: &str = "is not a valid float";
    const STEP_TOO_LARGE: &str = "ERR applied increment would be Infinity";

    fn parse(text: &[u8]) -> Option<Self> {
        Self::parse(text)
    }

    fn limits() -> (Self, Self) {
        (-Self::largest(), Self::largest())
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_add(-other)
    }

    fn store(self, string: &mut Write<Str>) {
        string.set_bytes(self.to_string().as_bytes());
    }

    fn reply(self, reply: &mut Reply) {
        reply.extended(self);
    }
}

#[inline]
fn add(db: &mut Db, key: &[u8], increment: i64, reply: &mut Reply) -> CommandResult {
    let mut string = db.write_or_create::<Str>(key)?;
    let sum = (i64::load(&string)?.checked_add(increment)).ok_or(CommandError::Message(
        "ERR increment or decrement would overflow",
    ))?;
    sum.store(&mut string);
    string.commit(i64::EVENT);
    reply.integer(sum);
    Ok(())
}

/// INCR key
pub(super) fn incr(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    add(db, args.key()?, 1, reply)
}

/// DECR key
pub(super) fn decr(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    add(db, args.key()?, -1, reply)
}

/// INCRBY key increment
pub(super) fn incrby(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    add(db, args.key()?, args.integer()?, reply)
}

/// DECRBY key decrement
pub(super) fn decrby(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, increment) = (args.key()?, args.integer()?.checked_neg());
    let increment = increment.ok_or(CommandError::Message("ERR decrement would overflow"))?;
    add(db, key, increment, reply)
}

/// INCRBYFLOAT key increment
pub(super) fn incrbyfloat(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let mut string = db.write_or_create::<Str>(key)?;
    let increment = Extended::parse(args.arg()?).ok_or(CommandError::NotAFloat)?;
    let sum = (Extended::load(&string)?.checked_add(increment)).ok_or(CommandError::Message(
        "ERR increment would produce NaN or Infinity",
    ))?;
    let text = sum.to_string();
    string.set_bytes(text.as_bytes());
    string.commit(Extended::EVENT);
    record_set(db, key, text.as_bytes(), Expiry::Keep);
    reply.bulk(text);
    Ok(())
}

#[derive(Clone, Copy)]
enum Increment {
    Integer(i64),
    Float(Extended),
}

/// INCREX's options. Each may be given once.
#[derive(Default)]
struct Options<'a> {
    increment: Option<Increment>,
    saturate: bool,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    time: Option<(TimeForm, &'a [u8])>,
    persist: bool,
    /// ENX: a deadline that the key has already stays.
    first_deadline_only: bool,
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            let lifetime_is_open = options.time.is_none() && !options.persist;
            if options.increment.is_none() && args.keyword("BYINT") {
                let increment = i64::parse_named(args.arg()?, "Increment")?;
                options.increment = Some(Increment::Integer(increment));
            } else if options.increment.is_none() && args.keyword("BYFLOAT") {
                let increment = Extended::parse_named(args.arg()?, "Increment")?;
                if !increment.is_finite() {
                    return Err(CommandError::Message(
                        "ERR BYFLOAT increment cannot be Infinity",
                    ));
                }
                options.increment = Some(Increment::Float(increment));
            } else if !options.saturate && args.keyword("SATURATE") {
                options.saturate = true;
            } else if options.lower.is_none() && args.keyword("LBOUND") {
                options.lower = Some(args.arg()?);
            } else if options.upper.is_none() && args.keyword("UBOUND") {
                options.upper = Some(args.arg()?);
            } else if !options.first_deadline_only && !options.persist && args.keyword("ENX") {
                options.first_deadline_only = true;
            } else if !options.first_deadline_only && lifetime_is_open && args.keyword("PERSIST") {
                options.persist = true;
            } else {
                let form = args.choice(TimeForm::WORDS).filter(|_| lifetime_is_open);
                options.time = Some((form.ok_or(CommandError::Syntax)?, args.arg()?));
            }
        }
        Ok(options)
    }

    fn bounds<N: Number>(&self) -> CommandResult<(N, N)> {
        let (min, max) = N::limits();
        let lower = (self.lower).map_or(Ok(min), |text| N::parse_named(text, "LBOUND"))?;
        let upper = (self.upper).map_or(Ok(max), |text| N::parse_named(text, "UBOUND"))?;
        if lower > upper {
            return Err(CommandError::Message(
                "ERR LBOUND can't be greater than UBOUND",
            ));
        }
        Ok((lower, upper))
    }
}

/// INCREX key [BYFLOAT float | BYINT integer] [SATURATE] [bounds] [lifetime] [ENX]
pub(super) fn increx(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, options) = (args.key()?, Options::parse(args)?);
    match options.increment.unwrap_or(Increment::Integer(1)) {
        Increment::Integer(increment) => add_within(db, key, increment, &options, reply),
        Increment::Float(increment) => add_within(db, key, increment, &options, reply),
    }
}

/// Replies with the counter's value and the step that it took.
fn add_within<N: Number>(
    db: &mut Db,
    key: &[u8],
    increment: N,
    options: &Options,
    reply: &mut Reply,
) -> CommandResult {
    let (bounds, now) = (options.bounds()?, db.now());
    let (come, is_recording) = (db.latest_come(), db.is_recording());
    if options.first_deadline_only && options.time.is_none() {
        return Err(CommandError::Message("ERR ENX flag requires an expiration"));
    }
    let deadline = (options
        .time
        .map(|(form, amount)| form.parse_positive(amount, now)))
    .transpose()?;
    let mut string = db.write_or_create::<Str>(key)?;
    let old = N::load(&string)?;
    let new = bounded_sum(old, increment, bounds, options.saturate)?;
    let step = new.map_or(Some(N::ZERO), |new| new.minus(old));
    reply.array(2);
    new.unwrap_or(old).reply(reply);
    (step.ok_or(CommandError::Message(N::STEP_TOO_LARGE))?).reply(reply);
    let Some(new) = new else {
        return Ok(());
    };
    let keeps_deadline = options.first_deadline_only && string.entry().deadline().is_some();
    let deadline = deadline.filter(|_| !keeps_deadline);
    if deadline.is_some_and(|deadline| deadline <= come) {
        drop(string);
        delete(db, key);
        return Ok(());
    }
    new.store(&mut string);
    let text = is_recording.then(|| string.bytes().to_vec());
    string.commit(N::EVENT);
    let mut expiry = Expiry::Keep;
    if deadline.is_some() || options.persist {
        db.set_deadline(key, deadline);
        expiry = deadline.into();
    }
    record_set(db, key, &text.unwrap_or_default(), expiry);
    Ok(())
}

/// `None` if the sum is out of bounds and may not saturate.
fn bounded_sum<N: Number>(
    old: N,
    increment: N,
    (lower, upper): (N, N),
    saturate: bool,
) -> CommandResult<Option<N>> {
    let (min, max) = N::limits();
    if !(min..=max).contains(&old) {
        return Err(CommandError::Message("ERR value cannot be Infinity"));
    }
    let passed = match old.plus(increment) {
        Some(sum) if sum < lower => lower,
        Some(sum) if sum > upper => upper,
        Some(sum) => return Ok(Some(sum)),
        None if increment < N::ZERO => lower,
        None => upper,
    };
    Ok(saturate.then_some(passed))
}
