//! The EXPIRE and TTL families, and the ways in which commands spell a deadline.

use tessera_protocol::{Reply, parse_integer};

use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Handler, KeyFlags as K, KeySpec,
    Millis,
};

pub(super) static COMMANDS: &[Command] = &[
    setter("expire", |db, args, reply| {
        expire(db, args, reply, TimeForm::Ex)
    })
    .doc(
        "key seconds [NX | XX | GT | LT]",
        "Makes a key expire after some seconds.",
    ),
    setter("pexpire", |db, args, reply| {
        expire(db, args, reply, TimeForm::Px)
    })
    .doc(
        "key milliseconds [NX | XX | GT | LT]",
        "Makes a key expire after some milliseconds.",
    ),
    setter("expireat", |db, args, reply| {
        expire(db, args, reply, TimeForm::ExAt)
    })
    .doc(
        "key unix-time-seconds [NX | XX | GT | LT]",
        "Makes a key expire at a time given in seconds.",
    ),
    setter("pexpireat", |db, args, reply| {
        expire(db, args, reply, TimeForm::PxAt)
    })
    .doc(
        "key unix-time-milliseconds [NX | XX | GT | LT]",
        "Makes a key expire at a time given in milliseconds.",
    ),
    getter("ttl", |db, args, reply| ttl(db, args, reply, TimeForm::Ex))
        .tips(&["nondeterministic_output"])
        .doc("key", "Tells how many seconds a key has left."),
    getter("pttl", |db, args, reply| ttl(db, args, reply, TimeForm::Px))
        .tips(&["nondeterministic_output"])
        .doc("key", "Tells how many milliseconds a key has left."),
    getter("expiretime", |db, args, reply| {
        ttl(db, args, reply, TimeForm::ExAt)
    })
    .doc("key", "Tells a key's deadline in seconds."),
    getter("pexpiretime", |db, args, reply| {
        ttl(db, args, reply, TimeForm::PxAt)
    })
    .doc("key", "Tells a key's deadline in milliseconds."),
    Command::data("persist", 2, persist)
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_UPDATE)])
        .doc("key", "Removes a key's deadline."),
];

const fn setter(name: &'static str, handler: Handler) -> Command {
    Command::data(name, -3, handler)
        .flags(&[F::WRITE, F::FAST])
        .keys(const { &[KeySpec::at(1, K::RW_UPDATE)] })
}

const fn getter(name: &'static str, handler: Handler) -> Command {
    Command::data(name, 2, handler)
        .flags(&[F::READONLY, F::FAST])
        .keys(const { &[KeySpec::at(1, K::RO_ACCESS)] })
}

/// How a number stands for a deadline: in seconds or milliseconds, from now or from the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeForm {
    Ex,
    Px,
    ExAt,
    PxAt,
}

impl TimeForm {
    /// For `Args::choice`.
    pub(super) const WORDS: &[(&str, Self)] = &[
        ("EX", Self::Ex),
        ("PX", Self::Px),
        ("EXAT", Self::ExAt),
        ("PXAT", Self::PxAt),
    ];

    /// The milliseconds in one unit, and the time that is counted from.
    #[inline]
    pub(super) fn unit_and_origin(self, now: Millis) -> (Millis, Millis) {
        match self {
            Self::Ex => (1000, now),
            Self::Px => (1, now),
            Self::ExAt => (1000, 0),
            Self::PxAt => (1, 0),
        }
    }

    /// The deadline that an amount of any sign stands for, unless it overflows.
    #[inline]
    pub(super) fn deadline(self, amount: i64, now: Millis) -> CommandResult<Millis> {
        let (unit, origin) = self.unit_and_origin(now);
        (amount.checked_mul(unit))
            .and_then(|millis| millis.checked_add(origin))
            .ok_or(CommandError::InvalidExpireTime)
    }

    /// Reads a deadline as SET does: the amount must be positive.
    #[inline]
    pub(super) fn parse_positive(self, amount: &[u8], now: Millis) -> CommandResult<Millis> {
        match parse_integer(amount).ok_or(CommandError::NotAnInteger)? {
            ..=0 => Err(CommandError::InvalidExpireTime),
            amount => self.deadline(amount, now),
        }
    }
}

/// When a new deadline may replace the present one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Nx,
    Xx,
    Gt,
    Lt,
}

impl Condition {
    /// For `Args::choice`.
    pub(super) const WORDS: &[(&str, Self)] = &[
        ("NX", Self::Nx),
        ("XX", Self::Xx),
        ("GT", Self::Gt),
        ("LT", Self::Lt),
    ];

    /// Having no deadline counts as having the latest of all.
    pub(super) fn allows(self, present: Option<Millis>, new: Millis) -> bool {
        match self {
            Self::Nx => present.is_none(),
            Self::Xx => present.is_some(),
            Self::Gt => present.is_some_and(|present| new > present),
            Self::Lt => present.is_none_or(|present| new < present),
        }
    }
}

/// Reads EXPIRE's conditions, of which XX may go with GT or LT.
fn conditions(mut args: Args) -> CommandResult<impl Iterator<Item = Condition>> {
    let mut given = [None; 4];
    while let Some(word) = args.get(0) {
        let condition = (args.choice(Condition::WORDS))
            .ok_or_else(|| CommandError::echoing("ERR Unsupported option ", word, ""))?;
        given[condition as usize] = Some(condition);
    }
    match given {
        [Some(_), xx, gt, lt] if xx.or(gt).or(lt).is_some() => Err(CommandError::Message(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        )),
        [_, _, Some(_), Some(_)] => Err(CommandError::Message(
            "ERR GT and LT options at the same time are not compatible",
        )),
        _ => Ok(given.into_iter().flatten()),
    }
}

/// As `Db::set_deadline`, with that as the command's effect.
pub(super) fn set_deadline(db: &mut Db, key: &[u8], deadline: Option<Millis>) -> bool {
    let is_changed = db.set_deadline(key, deadline);
    match deadline {
        _ if !is_changed => {}
        None => db.rewrite_if_changed(&[&"PERSIST", &key]),
        Some(due) if db.has_come(due) => db.rewrite_if_changed(&[&"DEL", &key]),
        Some(due) => db.rewrite_if_changed(&[&"PEXPIREAT", &key, &due]),
    }
    is_changed
}

/// EXPIRE key seconds [NX | XX | GT | LT], and its forms in other units
fn expire(db: &mut Db, mut args: Args, reply: &mut Reply, form: TimeForm) -> CommandResult {
    let (key, amount) = (args.key()?, args.arg()?);
    let mut conditions = conditions(args)?;
    let amount = parse_integer(amount).ok_or(CommandError::NotAnInteger)?;
    let deadline = form.deadline(amount, db.now())?;
    let allowed = conditions.all(|condition| {
        (db.probe(key)).is_some_and(|entry| condition.allows(entry.deadline(), deadline))
    });
    if !allowed {
        db.note_use(key);
    }
    reply.integer((allowed && set_deadline(db, key, Some(deadline))).into());
    Ok(())
}

/// TTL key, and its forms in other units
fn ttl(db: &mut Db, mut args: Args, reply: &mut Reply, form: TimeForm) -> CommandResult {
    let (unit, origin) = form.unit_and_origin(db.now());
    reply.integer(
        match db.inspect(args.key()?).map(|entry| entry.deadline()) {
            None => -2,
            Some(None) => -1,
            Some(Some(deadline)) => {
                let millis = deadline - origin;
                millis / unit + i64::from(millis % unit * 2 >= unit)
            }
        },
    );
    Ok(())
}

/// PERSIST key
fn persist(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.integer(db.set_deadline(args.key()?, None).into());
    Ok(())
}
