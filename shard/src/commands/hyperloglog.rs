//! HyperLogLog commands.

use tessera_protocol::Reply;

use crate::types::hyperloglog::{self, HyperLogLog, Invalid, Union};
use crate::value::Str;
use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec, Rules,
};

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("pfadd", -2, pfadd)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, K::RW_INSERT)])
        .doc(
            "key [element [element ...]]",
            "Shows elements to a HyperLogLog.",
        ),
    Command::data("pfcount", -2, pfcount)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::range(1, -1, 1, K::RW.union(K::ACCESS))])
        .rule(Rules::HAS_EFFECTS)
        .doc(
            "key [key ...]",
            "Estimates how many distinct elements HyperLogLogs have seen together.",
        ),
    Command::data("pfmerge", -2, pfmerge)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[
            KeySpec::at(1, K::RW_INSERT.union(K::ACCESS)),
            KeySpec::range(2, -1, 1, K::RO_ACCESS),
        ])
        .doc(
            "destkey [sourcekey [sourcekey ...]]",
            "Adds to a HyperLogLog all that others have seen.",
        ),
    Command::data("pfdebug", 3, pfdebug)
        .flags(&[F::WRITE, F::DENYOOM, F::ADMIN])
        .keys(&[KeySpec::at(2, K::RW.union(K::ACCESS))])
        .doc(
            "subcommand key",
            "Shows how a HyperLogLog is stored, or makes it dense.",
        ),
];

impl From<Invalid> for CommandError {
    fn from(invalid: Invalid) -> Self {
        Self::Message(match invalid {
            Invalid::Header => "WRONGTYPE Key is not a valid HyperLogLog string value.",
            Invalid::Registers => "INVALIDOBJ Corrupted HLL object detected",
        })
    }
}

/// PFADD key [element [element ...]]
fn pfadd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut value = db.write_or_create::<Str>(args.key()?)?;
    let mut changes = usize::from(value.is_new());
    if value.is_new() {
        value.set_bytes(hyperloglog::EMPTY);
    }
    let outcome = hyperloglog::add(&mut value, args, &mut changes);
    let changed = changes > 0;
    if changed {
        value.count_changes(changes);
        value.commit("pfadd");
    }
    outcome?;
    reply.integer(changed.into());
    Ok(())
}

/// PFCOUNT key [key ...]
fn pfcount(db: &mut Db, mut keys: Args, reply: &mut Reply) -> CommandResult {
    reply.integer(match keys.len() {
        1 => count_and_cache(db, keys.key()?)?,
        _ => count_union(db, keys)?,
    });
    Ok(())
}

fn count_and_cache(db: &mut Db, key: &[u8]) -> CommandResult<i64> {
    let Some(sketch) = db.string(key)?.map(HyperLogLog::parse).transpose()? else {
        return Ok(0);
    };
    if let Some(count) = sketch.cached_count() {
        return Ok(count);
    }
    let count = sketch.count()?;
    if db.lets_readers_tidy()
        && let Some(mut value) = db.write::<Str>(key)?
    {
        hyperloglog::cache_count(&mut value, count);
        value.commit_all(&[]);
    }
    Ok(count)
}

/// Not inlined, so that a cached count does not pay for the union's stack frame.
#[inline(never)]
fn count_union(db: &mut Db, keys: Args) -> CommandResult<i64> {
    let mut union = Union::new();
    include_all(db, keys, &mut union)?;
    Ok(union.count()?)
}

/// PFMERGE destkey [sourcekey [sourcekey ...]]
fn pfmerge(db: &mut Db, mut keys: Args, reply: &mut Reply) -> CommandResult {
    let mut union = Union::new();
    include_all(db, keys, &mut union)?;
    let mut value = db.write_or_create::<Str>(keys.key()?)?;
    if value.is_new() {
        value.set_bytes(hyperloglog::EMPTY);
    }
    union.store(&mut value)?;
    value.commit("pfadd");
    reply.ok();
    Ok(())
}

/// PFDEBUG <GETREG | DECODE | ENCODING | TODENSE> key
fn pfdebug(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (name, key) = (args.arg()?, args.key()?);
    let missing = CommandError::Message("ERR The specified key does not exist");
    let mut value = db.write::<Str>(key)?.ok_or(missing)?;
    let sketch = HyperLogLog::parse(value.bytes())?;
    let is_sparse = !sketch.is_dense();
    match &*name.to_ascii_lowercase() {
        b"encoding" => reply.status(if is_sparse { "sparse" } else { "dense" }),
        b"decode" if is_sparse => reply.bulk(sketch.sparse_codes()),
        b"decode" => return Err(CommandError::Message("ERR HLL encoding is not sparse")),
        word @ (b"getreg" | b"todense") => {
            let mut union = Union::new();
            union.include(sketch)?;
            if word == b"todense" {
                reply.integer(is_sparse.into());
            } else {
                reply.array(union.registers().len());
                (union.registers().iter()).for_each(|rank| reply.integer((*rank).into()));
            }
            if is_sparse {
                hyperloglog::make_dense(&mut value, union.registers());
                value.commit_unseen();
            }
        }
        _ => {
            return Err(CommandError::echoing(
                "ERR Unknown PFDEBUG subcommand '",
                name,
                "'",
            ));
        }
    }
    Ok(())
}

fn include_all(db: &mut Db, keys: Args, union: &mut Union) -> CommandResult {
    for key in keys {
        if let Some(bytes) = db.string(key)? {
            union.include(HyperLogLog::parse(bytes)?)?;
        }
    }
    Ok(())
}
