//! BITFIELD: integers of any width within a string.

use tessera_protocol::{Reply, parse_integer};

use super::field_at;
use crate::commands::strings::write_padded;
use crate::db::MAX_ALLOCATION;
use crate::types::bitmap::BitField;
use crate::{Args, CommandError, CommandResult, Db, KeyFlags};

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

struct Operation {
    field: BitField,
    is_signed: bool,
    action: Action,
    overflow: Overflow,
}

impl Operation {
    /// Reads the encoding and the offset.
    fn read(args: &mut Args, overflow: Overflow, max_len: usize) -> CommandResult<Self> {
        let encoding = args.arg()?.split_first();
        let (is_signed, width) = match encoding.map(|(sign, width)| (sign, parse_integer(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as u32),
            Some((b'u', Some(width @ 1..=63))) => (false, width as u32),
            _ => {
                return Err(CommandError::Message(
                    "ERR Invalid bitfield type. Use something like i16 u8. \
                     Note that u64 is not supported but i64 is.",
                ));
            }
        };
        let field = match args.arg()? {
            [b'#', index @ ..] => field_at(index, width, width, max_len)?,
            offset => field_at(offset, 1, width, max_len)?,
        };
        let action = Action::Get;
        Ok(Self {
            field,
            is_signed,
            action,
            overflow,
        })
    }

    /// The number that the field's width of low bits stands for.
    fn decode(&self, bits: u64) -> i64 {
        let spare = 64 - self.field.width;
        match self.is_signed {
            true => (bits << spare) as i64 >> spare,
            false => (bits << spare >> spare) as i64,
        }
    }

    fn get(&self, bytes: &[u8]) -> i64 {
        self.decode(self.field.get(bytes))
    }

    /// What the field is to hold, unless that overflows under FAIL.
    fn outcome(&self, old: i64) -> Option<i64> {
        let max = i64::MAX >> (63 + u32::from(self.is_signed) - self.field.width);
        let min = if self.is_signed { !max } else { 0 };
        let wanted = match self.action {
            Action::Get => old.into(),
            Action::Add(increment) => i128::from(old) + i128::from(increment),
            // Redis takes a negative value for too large if the field is unsigned, and also if its
            // distance to a narrow field's maximum overflows.
            Action::Set(value @ ..0)
                if !self.is_signed
                    || (self.field.width < 64 && max.checked_sub(value).is_none()) =>
            {
                (value as u64).into()
            }
            Action::Set(value) => value.into(),
        };
        let nearest = wanted.clamp(min.into(), max.into());
        match self.overflow {
            Overflow::Wrap => Some(self.decode(wanted as u64)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == wanted).then_some(nearest as i64),
        }
    }
}

/// The length that the writes among these arguments need.
pub(super) fn growth(mut args: Args) -> usize {
    let (mut end, _key) = (0, args.next());
    while let Some(word) = args.next() {
        if (word.eq_ignore_ascii_case(b"SET") || word.eq_ignore_ascii_case(b"INCRBY"))
            && let Ok(operation) = Operation::read(&mut args, Overflow::Wrap, MAX_ALLOCATION)
        {
            end = operation.field.end().max(end);
        }
    }
    end
}

fn parse(mut args: Args, max_len: usize) -> CommandResult<Vec<Operation>> {
    const MODES: &[(&str, Overflow)] = &[
        ("WRAP", Overflow::Wrap),
        ("SAT", Overflow::Saturate),
        ("FAIL", Overflow::Fail),
    ];
    type Change = fn(i64) -> Action;
    const CHANGES: &[(&str, Change)] = &[("SET", Action::Set), ("INCRBY", Action::Add)];
    let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
    while !args.is_empty() {
        if args.len() > 1 && args.keyword("OVERFLOW") {
            overflow = (args.choice(MODES))
                .ok_or(CommandError::Message("ERR Invalid OVERFLOW type specified"))?;
        } else if args.len() > 2 && args.keyword("GET") {
            operations.push(Operation::read(&mut args, overflow, max_len)?);
        } else {
            let change =
                (args.choice(CHANGES).filter(|_| args.len() >= 3)).ok_or(CommandError::Syntax)?;
            let operation = Operation::read(&mut args, overflow, max_len)?;
            let action = change(args.integer()?);
            operations.push(Operation {
                action,
                ..operation
            });
        }
    }
    Ok(operations)
}

/// BITFIELD key [GET encoding offset | OVERFLOW mode | SET encoding offset value | INCRBY ...] ...
pub(super) fn bitfield(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    run(db, args, reply, true)
}

/// BITFIELD_RO key [GET encoding offset] ...
pub(super) fn bitfield_ro(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    run(db, args, reply, false)
}

fn run(db: &mut Db, mut args: Args, reply: &mut Reply, may_write: bool) -> CommandResult {
    let (key, operations) = (args.key()?, parse(args, db.max_string_len())?);
    let writes = (operations.iter()).filter(|operation| !matches!(operation.action, Action::Get));
    reply.array(operations.len());
    let Some(len) = writes.map(|operation| operation.field.end()).max() else {
        let bytes = db.string(key)?.unwrap_or_default();
        (operations.iter()).for_each(|operation| reply.integer(operation.get(bytes)));
        return Ok(());
    };
    if !may_write {
        return Err(CommandError::Message(
            "ERR BITFIELD_RO only supports the GET subcommand",
        ));
    }
    let (mut string, grew) = write_padded(db, key, len)?;
    let mut changes = 0;
    for operation in &operations {
        let old = operation.get(string.bytes());
        match (operation.action, operation.outcome(old)) {
            (Action::Get, _) => reply.integer(old),
            (_, None) => reply.null(),
            (action, Some(new)) => {
                let field = operation.field;
                field.replace(string.range_mut(field.span()), new as u64);
                changes += usize::from(grew || new != old);
                reply.integer(if let Action::Set(_) = action {
                    old
                } else {
                    new
                });
            }
        }
    }
    if changes > 0 {
        string.count_changes(changes);
        string.commit("setbit");
    } else if grew {
        string.commit_all(&[]);
    }
    Ok(())
}

/// BITFIELD only reads its key if it has nothing but GET and OVERFLOW.
pub(super) fn find_key(mut args: Args, found: &mut dyn FnMut(usize, KeyFlags)) -> Option<()> {
    args.next();
    let mut only_reads = true;
    while only_reads && !args.is_empty() {
        let operands = args.choice(&[("GET", 2), ("OVERFLOW", 1)]);
        only_reads = operands.and_then(|count| args.split_off(count)).is_some();
    }
    found(
        0,
        if only_reads {
            KeyFlags::RO_ACCESS
        } else {
            KeyFlags::RW_ACCESS_UPDATE
        },
    );
    Some(())
}
