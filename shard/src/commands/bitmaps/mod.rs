//! Commands that treat a string as an array of bits.

mod bitfield;

use std::ops::Range;

use tessera_protocol::{Reply, parse_integer};

use super::keys::delete;
use super::strings::{clamped, clamped_in_order, write_padded};
use crate::command::growth::size_in;
use crate::db::Expiry;
use crate::types::bitmap::{self, BitField, Operator};
use crate::value::{Stored, Str, Value};
use crate::{
    Args, Command, CommandError, CommandResult, Db, Event, Flags as F, KeyFlags as K, KeySpec,
};

const READS: &[KeySpec] = &[KeySpec::at(1, K::RO_ACCESS)];

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("setbit", 4, setbit)
        .grows_by(|args| size_in(args.get(1)) / 8)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE)])
        .doc(
            "key offset value",
            "Sets or clears a bit, and gets the old one.",
        ),
    Command::data("getbit", 3, getbit)
        .flags(&[F::READONLY, F::FAST])
        .keys(READS)
        .doc("key offset", "Gets a bit."),
    Command::data("bitcount", -2, bitcount)
        .flags(&[F::READONLY])
        .keys(READS)
        .doc(
            "key [start end [BYTE | BIT]]",
            "Counts the bits that are set.",
        ),
    Command::data("bitpos", -3, bitpos)
        .flags(&[F::READONLY])
        .keys(READS)
        .doc(
            "key bit [start [end [BYTE | BIT]]]",
            "Finds the first bit with a given value.",
        ),
    Command::data("bitop", -4, bitop)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[
            KeySpec::at(2, K::OW_UPDATE),
            KeySpec::range(3, -1, 1, K::RO_ACCESS),
        ])
        .doc(
            "<AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> destkey key [key ...]",
            "Combines bitmaps bit by bit and stores the result.",
        ),
    Command::data("bitfield", -2, bitfield::bitfield)
        .grows_by(bitfield::growth)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RW_ACCESS_UPDATE.union(K::VARIABLE_FLAGS))])
        .key_finder(bitfield::find_key)
        .doc(
            "key [GET encoding offset | OVERFLOW <WRAP | SAT | FAIL> | SET encoding offset value | \
             INCRBY encoding offset increment] ...",
            "Reads and changes integers of any width at any bit offset.",
        ),
    Command::data("bitfield_ro", -2, bitfield::bitfield_ro)
        .flags(&[F::READONLY, F::FAST])
        .keys(READS)
        .doc(
            "key [GET encoding offset] ...",
            "Reads integers of any width at any bit offset.",
        ),
];

/// The field at `text` times `unit` bits, which must begin within `max_len` bytes.
fn field_at(text: &[u8], unit: u32, width: u32, max_len: usize) -> CommandResult<BitField> {
    let offset = (parse_integer(text).and_then(|number| number.checked_mul(unit.into())))
        .and_then(|offset| usize::try_from(offset).ok())
        .filter(|offset| offset / 8 < max_len)
        .ok_or(CommandError::Message(
            "ERR bit offset is not an integer or out of range",
        ))?;
    Ok(BitField { offset, width })
}

fn single_bit(db: &Db, args: &mut Args) -> CommandResult<BitField> {
    field_at(args.arg()?, 1, 1, db.max_string_len())
}

/// Reads the optional BYTE or BIT that ends a range, and gives its size in bits.
fn range_unit(mut args: Args) -> CommandResult<usize> {
    let unit = args.choice(&[("BYTE", 8), ("BIT", 1)]).unwrap_or(8);
    args.finish().and(Ok(unit))
}

fn in_bits(range: Range<usize>, unit: usize) -> Range<usize> {
    range.start * unit..range.end * unit
}

/// SETBIT key offset value
fn setbit(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, bit) = (args.key()?, single_bit(db, &mut args)?);
    let new = (args.choice(&[("0", 0), ("1", 1)])).ok_or(CommandError::Message(
        "ERR bit is not an integer or out of range",
    ))?;
    let (mut string, grew) = write_padded(db, key, bit.end())?;
    let old = bit.replace(string.range_mut(bit.span()), new);
    if grew || old != new {
        string.commit("setbit");
    }
    reply.integer(old as i64);
    Ok(())
}

/// GETBIT key offset
fn getbit(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, bit) = (args.key()?, single_bit(db, &mut args)?);
    reply.integer(bit.get(db.string(key)?.unwrap_or_default()) as i64);
    Ok(())
}

/// BITCOUNT key [start end [BYTE | BIT]]
fn bitcount(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let (start, end) = match args.len() {
        0 => (0, -1),
        2 | 3 => (args.integer()?, args.integer()?),
        _ => return Err(CommandError::Syntax),
    };
    let unit = range_unit(args)?;
    let bytes = db.string(key)?.unwrap_or_default();
    let range = clamped_in_order(start, end, bytes.len() * 8 / unit);
    reply.count(bitmap::count(bytes, in_bits(range, unit)));
    Ok(())
}

/// BITPOS key bit [start [end [BYTE | BIT]]]
fn bitpos(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let bit = match args.integer()? {
        number @ (0 | 1) => number == 1,
        _ => {
            return Err(CommandError::Message(
                "ERR The bit argument must be 1 or 0.",
            ));
        }
    };
    let start = match args.len() {
        0 => 0,
        1..=3 => args.integer()?,
        _ => return Err(CommandError::Syntax),
    };
    let (end, unit) = (args.next(), range_unit(args)?);
    let end = (end.map(|end| parse_integer(end).ok_or(CommandError::NotAnInteger))).transpose()?;
    let position = match db.string(key)? {
        None => (!bit).then_some(0),
        Some(bytes) => {
            let range = clamped(start, end.unwrap_or(-1), bytes.len() * 8 / unit);
            // Without an end, the string counts as followed by zeros.
            let padding = (!bit && end.is_none() && !range.is_empty()).then_some(bytes.len() * 8);
            bitmap::find(bytes, in_bits(range, unit), bit).or(padding)
        }
    };
    reply.integer(position.map_or(-1, |position| position as i64));
    Ok(())
}

const OPERATORS: &[(&str, Operator)] = &[
    ("AND", Operator::And),
    ("OR", Operator::Or),
    ("XOR", Operator::Xor),
    ("NOT", Operator::Not),
    ("DIFF", Operator::Diff),
    ("DIFF1", Operator::Diff1),
    ("ANDOR", Operator::AndOr),
    ("ONE", Operator::One),
];

/// BITOP operator destkey key [key ...]
fn bitop(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (name, operator) =
        *(OPERATORS.iter().find(|(name, _)| args.keyword(name))).ok_or(CommandError::Syntax)?;
    let destination = args.key()?;
    match (operator, args.len()) {
        (Operator::Not, 2..) => {
            return Err(CommandError::Message(
                "ERR BITOP NOT must be called with a single source key.",
            ));
        }
        (Operator::Diff | Operator::Diff1 | Operator::AndOr, 1) => {
            return Err(
                format!("ERR BITOP {name} must be called with at least two source keys.").into(),
            );
        }
        _ => {}
    }
    let sources: Vec<&[u8]> = (db.read_all::<Str>(args)?.into_iter())
        .map(|source| source.map(Stored::bytes).unwrap_or_default())
        .collect();
    let len = sources
        .iter()
        .map(|source| source.len())
        .fold(0, usize::max);
    let result = bitmap::combine(operator, sources[0], &sources[1..], len);
    if result.is_empty() {
        delete(db, destination);
    } else {
        // Valkey has only the first four operators.
        let is_shared = matches!(
            operator,
            Operator::And | Operator::Or | Operator::Xor | Operator::Not
        );
        let copy = (!is_shared && db.is_recording()).then(|| result.clone());
        db.store(
            destination,
            Value::string(result),
            Expiry::Never,
            Event::SET,
        );
        if let Some(result) = copy {
            db.rewrite_if_changed(&[&"SET", &destination, &result.as_slice()]);
        }
    }
    reply.count(len);
    Ok(())
}
