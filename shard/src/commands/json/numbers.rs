//! JSON.NUMINCRBY, JSON.NUMMULTBY and JSON.NUMPOWBY.

use tessera_protocol::Reply;

use super::replies::{write_number, write_text};
use super::targets::{Target, Targets};
use super::{NO_KEY, array_around, open, operand, path};
use crate::types::json::{Editable, Json, Number, Precision, Printer, Style, Trail, View, Work};
use crate::{Args, CommandError, CommandResult, Db};

/// The most that a number's encoding can grow by.
const GROWTH: usize = 8;

struct Operation {
    event: &'static str,
    on_integers: fn(i128, i128) -> Option<i128>,
    on_floats: fn(f64, f64) -> f64,
}

impl Operation {
    /// An element of a typed array is rounded to its precision, if that has the range for it.
    fn apply(&self, (value, precision): Stored, operand: Number) -> CommandResult<Number> {
        if let Some((value, operand)) = value.to_i64().zip(operand.to_i64()) {
            let result = (self.on_integers)(value.into(), operand.into()).map(Number::Integer);
            let result = result.filter(|result| result.to_i64().is_some());
            return result.ok_or(CommandError::Message("ERR numeric overflow"));
        }
        let result = (self.on_floats)(value.to_f64(), operand.to_f64());
        if !result.is_finite() {
            return Err(CommandError::Message("ERR result is not a number"));
        }
        let rounded = precision.and_then(|precision| precision.round(result));
        Ok(Number::Float(rounded.unwrap_or(result)))
    }
}

/// A number, with the precision of its array if that is typed.
type Stored = (Number, Option<Precision>);

fn stored(value: Json) -> Option<Stored> {
    match (value, value.view()) {
        (Json::Element(_, precision), View::Number(number)) => Some((number, Some(precision))),
        (_, View::Number(number)) => Some((number, None)),
        _ => None,
    }
}

/// Redis types each array of only integers or only floats unasked, and that shows in arithmetic.
#[derive(Clone, Copy)]
enum Typing {
    Integers,
    Floats(Precision),
    /// Arithmetic is as outside an array.
    Exact,
}

const NARROW: [Precision; 3] = [Precision::Half, Precision::Brain, Precision::Single];

struct RedisArrays<'a> {
    root: Json<'a>,
    /// The value around the last number that was asked for.
    last: Option<(Trail, Typing)>,
}

impl RedisArrays<'_> {
    /// What Redis makes of a number that is in no typed array here, if that is not `own`.
    fn other_result(
        &mut self,
        trail: &[u32],
        (operation, value, operand): (&Operation, Number, Number),
        own: Option<&Number>,
        work: &mut Work,
    ) -> CommandResult<Option<Number>> {
        Ok(match (value, operand, own) {
            (_, _, Some(Number::Integer(_))) => None,
            (Number::Integer(value), Number::Integer(operand), _) => {
                let is_integer = |it: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(it);
                let result = (operation.on_integers)(value, operand).filter(is_integer);
                match self.typing(trail, work)? {
                    Typing::Integers => result.map(Number::Integer),
                    _ => None,
                }
            }
            (Number::Float(value), _, Some(&Number::Float(result))) => {
                let narrowest = NARROW.into_iter().find(|it| it.holds(value));
                if narrowest.is_none_or(|it| it.holds(result)) {
                    return Ok(None);
                }
                match self.typing(trail, work)? {
                    Typing::Floats(it) if !it.holds(result) => it.round(result).map(Number::Float),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    fn typing(&mut self, trail: &[u32], work: &mut Work) -> CommandResult<Typing> {
        let Some((_, parent)) = trail.split_last() else {
            return Ok(Typing::Exact);
        };
        if let Some((_, typing)) = self.last.as_ref().filter(|last| *last.0 == *parent) {
            return Ok(*typing);
        }
        let (mut are_integers, mut holding) = (true, NARROW.map(Some));
        let mut typing = Typing::Exact;
        for (_, element) in array_around(self.root, trail)
            .into_iter()
            .flat_map(|it| it.entries())
        {
            work.spend(element.steps())?;
            let number = stored(element).map(|(number, _)| number);
            are_integers &= matches!(number, Some(Number::Integer(_)));
            let holds =
                |it: &Precision| matches!(number, Some(Number::Float(value)) if it.holds(value));
            holding = holding.map(|precision| precision.filter(holds));
            typing = match holding.into_iter().flatten().next() {
                Some(precision) => Typing::Floats(precision),
                None if are_integers => Typing::Integers,
                None => Typing::Exact,
            };
            if matches!(typing, Typing::Exact) {
                break;
            }
        }
        self.last = Some((parent.into(), typing));
        Ok(typing)
    }
}

/// JSON.NUMINCRBY key path number
pub(super) fn numincrby(
    db: &mut Db,
    args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let sum = Operation {
        event: "json.numincrby",
        on_integers: i128::checked_add,
        on_floats: |value, operand| value + operand,
    };
    calculate(db, args, reply, work, &sum)
}

/// JSON.NUMMULTBY key path number
pub(super) fn nummultby(
    db: &mut Db,
    args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let product = Operation {
        event: "json.nummultby",
        on_integers: i128::checked_mul,
        on_floats: |value, operand| value * operand,
    };
    calculate(db, args, reply, work, &product)
}

/// JSON.NUMPOWBY key path number
pub(super) fn numpowby(
    db: &mut Db,
    args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let power = Operation {
        event: "json.numpowby",
        on_integers: |value, operand| value.checked_pow(operand.try_into().ok()?),
        on_floats: f64::powf,
    };
    calculate(db, args, reply, work, &power)
}

fn calculate(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
    operation: &Operation,
) -> CommandResult {
    let is_replicated = db.is_recording() || work.is_replay();
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let (path, root) = (path(args.arg()?, work)?, document.root_for(work));
    let mut targets = Targets::find(root, &path, work, stored)?;
    if !reply.is_resp3() {
        let absent = "ERR Path does not exist or does not contains a number";
        targets = targets.or_if_legacy(CommandError::Message(absent))?;
    }
    if !targets.is_empty() {
        let View::Number(operand) = operand(args.arg()?)?.root().view() else {
            return Err(CommandError::Message("bad input number"));
        };
        targets.spend_on_splits(root, GROWTH, work)?;
        let mut arrays = RedisArrays { root, last: None };
        for repeats in (targets.list).chunk_by_mut(|one, next| one.trail == next.trail) {
            let mut current = repeats[0].data;
            for target in repeats {
                let own = operation.apply(current, operand);
                let other = match (is_replicated, current) {
                    (true, (value, None)) => {
                        let sum = (operation, value, operand);
                        arrays.other_result(&target.trail, sum, own.as_ref().ok(), work)?
                    }
                    _ => None,
                };
                current.0 = other.filter(|_| work.meets_defect()).map_or(own, Ok)?;
                target.data = current;
            }
        }
    }
    for Target { trail, data, .. } in &targets.list {
        document.set_number(trail, data.0);
    }
    document.end(!targets.is_empty(), operation.event);
    let results = targets.outcomes().map(|outcome| Some(outcome?.0));
    write_results(reply, results, path.is_legacy())
}

/// RESP3 has an array of numbers whatever the path, and RESP2 has JSON text.
fn write_results(
    reply: &mut Reply,
    results: impl ExactSizeIterator<Item = Option<Number>>,
    is_legacy: bool,
) -> CommandResult {
    if reply.is_resp3() {
        reply.array(results.len());
        results.for_each(|result| match result {
            Some(number) => write_number(reply, number),
            None => reply.null(),
        });
        return Ok(());
    }
    let print = |printer: &mut Printer, result| {
        match result {
            Some(number) => printer.number(number),
            None => printer.value(Json::NULL)?,
        }
        Ok(())
    };
    let sizes = (results.len(), usize::MAX);
    Ok(write_text(
        reply,
        &Style::default(),
        sizes,
        |printer| match is_legacy {
            true => print(printer, results.flatten().last()),
            false => printer.array(results, print),
        },
    )?)
}
