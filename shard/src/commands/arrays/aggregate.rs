//! AROP. As in Redis, numbers are 80-bit floats, and other elements are passed over.

use std::cmp::Ordering;
use std::ops::{BitAnd, BitOr, BitXor, Range};

use tessera_protocol::{Decimal, Extended, IntegerText, Reply};

use super::{parse_range, read_or_empty};
use crate::types::array::{Array, Element, float_of_decimal};
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db};

#[derive(Clone, Copy)]
enum Operation {
    Sum,
    /// The number that lies furthest to this side.
    Extreme(Ordering),
    And,
    Or,
    Xor,
    Match,
    Used,
}

const OPERATIONS: &[(&str, Operation)] = &[
    ("SUM", Operation::Sum),
    ("MIN", Operation::Extreme(Ordering::Less)),
    ("MAX", Operation::Extreme(Ordering::Greater)),
    ("AND", Operation::And),
    ("OR", Operation::Or),
    ("XOR", Operation::Xor),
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
    #[inline(always)]
    fn of(element: Element) -> Option<Self> {
        match element {
            Element::Integer(value) => Some(Self::Integer(value)),
            Element::Float(value) => Extended::of_double(value).map(Self::Float),
            Element::Text(text) => Self::of_text(text).map(Self::Float),
        }
    }

    /// It is rounded to a double first if Redis keeps it as one.
    #[inline]
    fn of_text(text: &[u8]) -> Option<Extended> {
        match Element::may_hide_float(text).then(|| Decimal::parse(text)) {
            Some(Some(decimal)) => float_of_decimal(text, decimal)
                .map_or_else(|| Some(decimal.into()), Extended::of_double),
            _ => Extended::parse(text),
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

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        if let (Self::Integer(one), Self::Integer(other)) = (self, other)
            && let Some(sum) = one.checked_add(other)
        {
            return Self::Integer(sum);
        }
        let floats = self.float().zip(other.float());
        (floats.and_then(|(one, other)| one.plus(other))).map_or(Self::Undefined, Self::Float)
    }

    #[inline(always)]
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => Some(one.cmp(&other)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }

    #[inline(always)]
    fn truncated(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value),
            _ => self.float()?.truncated(),
        }
    }

    fn reply(number: Option<Self>, reply: &mut Reply) {
        match number {
            None => reply.null(),
            Some(Self::Integer(value)) if value.unsigned_abs() < 10u64.pow(17) => {
                reply.bulk(IntegerText::new().format(value));
            }
            Some(other) => reply.bulk(other.float().map_or("nan".into(), Extended::rounded_text)),
        }
    }
}

/// Combines the values that the elements of a range have.
#[inline(never)]
fn reduce<T: Copy>(
    (array, range, is_descending): (Stored<Array>, Range<u64>, bool),
    value_of: impl Fn(Element) -> Option<T>,
    combine: impl Fn(T, T) -> T,
) -> Option<T> {
    let mut result = None;
    array.walk(
        range,
        is_descending,
        #[inline(always)]
        |_, element| {
            if let Some(value) = value_of(element) {
                result = Some(result.map_or(value, |result| combine(result, value)));
            }
            true
        },
    );
    result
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
    let array = read_or_empty(db, key)?;
    let (walk, upwards) = (
        (array, range.clone(), is_descending),
        (array, range.clone(), false),
    );
    match operation {
        Operation::Used => reply.count(array.count_in(range)),
        Operation::Match => {
            let wanted = Element::new(args.arg()?);
            let count = reduce(
                upwards,
                |it| Some(usize::from(it == wanted)),
                |one, other| one + other,
            );
            reply.count(count.unwrap_or(0));
        }
        Operation::Sum => {
            // Sums on the way may be rounded if they overflow, and those depend on the direction.
            let whole = (!is_descending).then(|| array.fold_integers(&range, 0, i64::checked_add));
            let whole = whole.flatten().map(Number::Integer);
            Number::reply(
                whole.or_else(|| reduce(walk, Number::of, Number::plus)),
                reply,
            );
        }
        Operation::Extreme(side) => {
            let further = |best, next: Number| match next.compare(best) == Some(side) {
                true => next,
                false => best,
            };
            let whole = match side {
                Ordering::Less => {
                    array.fold_integers(&range, i64::MAX, |one, other| Some(one.min(other)))
                }
                _ => array.fold_integers(&range, i64::MIN, |one, other| Some(one.max(other))),
            };
            let whole = whole.map(Number::Integer);
            Number::reply(whole.or_else(|| reduce(walk, Number::of, further)), reply);
        }
        Operation::And => bitwise(array, range, -1, i64::bitand, reply),
        Operation::Or => bitwise(array, range, 0, i64::bitor, reply),
        Operation::Xor => bitwise(array, range, 0, i64::bitxor, reply),
    }
    Ok(())
}

/// Combines the numbers' whole parts. `neutral` leaves any of them as it is.
fn bitwise(
    array: Stored<Array>,
    range: Range<u64>,
    neutral: i64,
    combine: impl Fn(i64, i64) -> i64 + Copy,
    reply: &mut Reply,
) {
    let whole = array.fold_integers(&range, neutral, |one, other| Some(combine(one, other)));
    let truncated = |element: Element| Number::of(element)?.truncated();
    match whole.or_else(|| reduce((array, range, false), truncated, combine)) {
        Some(bits) => reply.integer(bits),
        None => reply.null(),
    }
}
