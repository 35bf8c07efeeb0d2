//! The commands that change booleans, numbers and strings.

use tessera_protocol::Reply;

use super::replies::{write_number, write_text};
use super::targets::{Target, Targets};
use super::{NO_KEY, NOT_A_STRING, open, operand, path};
use crate::types::json::{Editable, Json, Number, Precision, Printer, Style, View, Work};
use crate::{Args, CommandError, CommandResult, Db};

/// JSON.TOGGLE key path
pub(super) fn toggle(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let (path, root) = (path(args.arg()?)?, document.root());
    let is_bool = |value: Json| matches!(value.view(), View::Bool(_)).then_some(false);
    let mut targets = Targets::find(root, &path, &mut Work::on(root.size()), is_bool)?
        .or_if_legacy(CommandError::Message(
            "ERR Path does not exist or not a bool",
        ))?;
    for Target { trail, data, .. } in &mut targets.list {
        *data = matches!(document.root().at(trail).view(), View::Bool(false));
        document.set_bool(trail, *data);
    }
    targets.reply(reply, |reply, value| match path.is_legacy() {
        true => reply.bulk(if *value { "true" } else { "false" }),
        false => reply.integer((*value).into()),
    });
    document.end(!targets.is_empty(), "json.toggle");
    Ok(())
}

/// JSON.STRAPPEND key [path] value
pub(super) fn strappend(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let allowance = &mut db.allowance();
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let path = path(if args.len() > 1 { args.arg()? } else { b"." })?;
    let root = document.root();
    let work = &mut Work::on(root.size());
    let mut targets = Targets::find(root, &path, work, |value| value.string().map(<[u8]>::len))?
        .or_if_legacy(CommandError::Message(
            "ERR Path does not exist or not a string",
        ))?;
    if !targets.is_empty() {
        let suffix = operand(args.arg()?)?;
        let suffix = suffix.root().string().ok_or(NOT_A_STRING)?;
        targets.check_growth(root, suffix.len(), work, allowance)?;
        for Target { trail, data, .. } in &mut targets.list {
            *data = document.append_text(trail, suffix);
        }
    }
    targets.reply(reply, |reply, len| reply.count(*len));
    document.end(!targets.is_empty(), "json.strappend");
    Ok(())
}

struct Operation {
    event: &'static str,
    on_integers: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> f64,
}

impl Operation {
    /// An element of a typed array is rounded to its precision, if that has the range for it.
    fn apply(&self, (value, precision): Stored, operand: Number) -> CommandResult<Number> {
        if let Some((value, operand)) = value.to_i64().zip(operand.to_i64()) {
            let result = (self.on_integers)(value, operand).map(|it| Number::Integer(it.into()));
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

/// JSON.NUMINCRBY key path number
pub(super) fn numincrby(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let sum = Operation {
        event: "json.numincrby",
        on_integers: i64::checked_add,
        on_floats: |value, operand| value + operand,
    };
    calculate(db, args, reply, &sum)
}

/// JSON.NUMMULTBY key path number
pub(super) fn nummultby(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let product = Operation {
        event: "json.nummultby",
        on_integers: i64::checked_mul,
        on_floats: |value, operand| value * operand,
    };
    calculate(db, args, reply, &product)
}

/// JSON.NUMPOWBY key path number
pub(super) fn numpowby(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let power = Operation {
        event: "json.numpowby",
        on_integers: |value, operand| value.checked_pow(operand.try_into().ok()?),
        on_floats: f64::powf,
    };
    calculate(db, args, reply, &power)
}

fn calculate(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    operation: &Operation,
) -> CommandResult {
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let (path, root) = (path(args.arg()?)?, document.root());
    let mut targets = Targets::find(root, &path, &mut Work::on(root.size()), stored)?;
    if !reply.is_resp3() {
        let absent = "ERR Path does not exist or does not contains a number";
        targets = targets.or_if_legacy(CommandError::Message(absent))?;
    }
    if !targets.is_empty() {
        let View::Number(operand) = operand(args.arg()?)?.root().view() else {
            return Err(CommandError::Message("bad input number"));
        };
        for repeats in (targets.list).chunk_by_mut(|one, next| one.trail == next.trail) {
            let mut current = repeats[0].data;
            for target in repeats {
                current.0 = operation.apply(current, operand)?;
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
