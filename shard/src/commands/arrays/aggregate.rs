//! AROP. As in Redis, numbers are 80-bit floats, and other elements are passed over.

use std::cmp::Ordering;

use tessera_protocol::{Extended, IntegerText, Reply};

use super::{parse_range, read_or_empty};
use crate::types::array::Element;
use crate::{Args, CommandError, CommandResult, Db};

#[derive(Clone, Copy)]
enum Operation {
    Sum,
    /// The number that lies furthest to this side.
    Extreme(Ordering),
    Bitwise(fn(i64, i64) -> i64),
    Match,
    Used,
}

const OPERATIONS: &[(&str, Operation)] = &[
    ("SUM", Operation::Sum),
    ("MIN", Operation::Extreme(Ordering::Less)),
    ("MAX", Operation::Extreme(Ordering::Greater)),
    ("AND", Operation::Bitwise(|one, other| one & other)),
    ("OR", Operation::Bitwise(|one, other| one | other)),
    ("XOR", Operation::Bitwise(|one, other| one ^ other)),
    ("MATCH", Operation::Match),
    ("USED", Operation::Used),
];

/// Such a float holds any integer exactly, so integers give the same results without the software
/// arithmetic.
#[derive(Clone, Copy)]
enum Number {
    Integer(i64),
    Float(Extended),
    /// The sum of opposite infinities.
    Undefined,
}

impl Number {
    #[inline]
    fn of(element: Element) -> Option<Self> {
        match element.as_in_redis() {
            Element::Integer(value) => Some(Self::Integer(value)),
            Element::Float(value) => Extended::of_double(value).map(Self::Float),
            Element::Text(text) => Extended::parse(text).map(Self::Float),
        }
    }

    #[inline]
    fn float(self) -> Option<Extended> {
        match self {
            Self::Integer(value) => Some(value.into()),
            Self::Float(value) => Some(value),
            Self::Undefined => None,
        }
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        if let (Self::Integer(one), Self::Integer(other)) = (self, other)
            && let Some(sum) = one.checked_add(other)
        {
            return Self::Integer(sum);
        }
        let floats = self.float().zip(other.float());
        (floats.and_then(|(one, other)| one.plus(other))).map_or(Self::Undefined, Self::Float)
    }

    #[inline]
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => Some(one.cmp(&other)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }

    #[inline]
    fn truncated(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value),
            _ => self.float()?.truncated(),
        }
    }

    fn reply(self, reply: &mut Reply) {
        match self {
            Self::Integer(value) if value.unsigned_abs() < 10u64.pow(17) => {
                reply.bulk(IntegerText::new().format(value));
            }
            _ => reply.bulk(self.float().map_or("nan".into(), Extended::rounded_text)),
        }
    }
}

/// AROP key start end <SUM | MIN | MAX | AND | OR | XOR | MATCH value | USED>
pub(super) fn arop(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, (range, is_descending)) = (args.key()?, parse_range(&mut args)?);
    let operation = args.choice(OPERATIONS);
    let operation = operation.ok_or(CommandError::Message("ERR unknown operation"))?;
    match (operation, args.len()) {
        (Operation::Match, 1) => {}
        (Operation::Match, _) => {
            return Err(CommandError::Message("ERR MATCH requires a value argument"));
        }
        (_, 0) => {}
        _ => return Err(CommandError::WrongArity),
    }
    let (array, mut result) = (read_or_empty(db, key)?, None::<Number>);
    match operation {
        Operation::Used => {
            reply.count(array.count_in(range));
            return Ok(());
        }
        Operation::Match => {
            let (wanted, mut count) = (Element::new(args.arg()?), 0);
            array.walk(range, false, |_, element| {
                count += usize::from(element == wanted);
                true
            });
            reply.count(count);
            return Ok(());
        }
        _ => {}
    }
    array.walk(range, is_descending, |_, element| {
        let Some(number) = Number::of(element) else {
            return true;
        };
        result = match (operation, result) {
            (Operation::Bitwise(combine), _) => match (result, number.truncated()) {
                (_, None) => result,
                (Some(Number::Integer(old)), Some(new)) => Some(Number::Integer(combine(old, new))),
                (_, Some(first)) => Some(Number::Integer(first)),
            },
            (Operation::Sum, Some(sum)) => Some(sum.plus(number)),
            (Operation::Extreme(side), Some(best)) if number.compare(best) != Some(side) => result,
            _ => Some(number),
        };
        true
    });
    match (operation, result) {
        (_, None) => reply.null(),
        (Operation::Bitwise(_), Some(Number::Integer(bits))) => reply.integer(bits),
        (_, Some(number)) => number.reply(reply),
    }
    Ok(())
}
