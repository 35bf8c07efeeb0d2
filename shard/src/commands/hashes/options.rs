//! The arguments of the commands that take `FIELDS numfields field ...`.
//!
//! Redis has three grammars for them, each with its own errors.

use tessera_protocol::parse_integer;

use crate::commands::expire::{Condition, TimeForm};
use crate::types::hash::MAX_DEADLINE;
use crate::{Args, CommandError, CommandResult, Db, Millis};

const REPEATED_FIELDS: CommandError =
    CommandError::Message("ERR FIELDS keyword specified multiple times");

/// Reads a field's deadline.
pub(super) fn deadline(args: &mut Args, form: TimeForm, db: &Db) -> CommandResult<Millis> {
    let amount = args.integer()?;
    if amount < 0 {
        return Err(CommandError::Message(
            "ERR invalid expire time, must be >= 0",
        ));
    }
    match form.deadline(amount, db.now())? {
        deadline @ ..=MAX_DEADLINE => Ok(deadline),
        // Valkey allows later ones, and its files must load.
        _ if db.is_replaying() => Ok(MAX_DEADLINE),
        _ => Err(CommandError::InvalidExpireTime),
    }
}

/// Reads `FIELDS numfields field [field ...]`, which must be all of the arguments.
pub(super) fn only_fields(mut args: Args) -> CommandResult<Args> {
    if !args.keyword("FIELDS") {
        return Err(CommandError::Message(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    if args.at_least(1, "ERR Number of fields must be a positive integer")? != args.len() {
        return Err(CommandError::Message(
            "ERR The `numfields` parameter must match the number of arguments",
        ));
    }
    Ok(args)
}

/// Reads `numfields`, and `width` arguments for each field.
fn counted<'a>(
    args: &mut Args<'a>,
    width: usize,
    invalid: &'static str,
) -> CommandResult<Args<'a>> {
    let count = parse_integer(args.next().ok_or(CommandError::WrongArity)?)
        .filter(|count| (1..=i32::MAX.into()).contains(count))
        .ok_or(CommandError::Message(invalid))?;
    (args.split_off(count as usize * width))
        .ok_or(CommandError::Message("ERR wrong number of arguments"))
}

fn unknown(args: Args) -> CommandError {
    CommandError::echoing(
        "ERR unknown argument: ",
        args.get(0).unwrap_or_default(),
        "",
    )
}

/// Reads `[NX | XX | GT | LT] FIELDS numfields field [field ...]`, in either order.
pub(super) fn conditional_fields(mut args: Args) -> CommandResult<(Option<Condition>, Args)> {
    let (mut condition, mut conflict, mut fields) = (None, false, None);
    while !args.is_empty() {
        if let Some(given) = args.choice(Condition::WORDS) {
            conflict |= condition
                .replace(given)
                .is_some_and(|earlier| earlier != given);
        } else if !args.keyword("FIELDS") {
            return Err(unknown(args));
        } else if fields.is_some() {
            return Err(REPEATED_FIELDS);
        } else if args.len() < 2 {
            return Err(CommandError::Message(
                "ERR FIELDS requires at least numfields and one field argument",
            ));
        } else {
            fields = Some(counted(
                &mut args,
                1,
                "ERR Parameter `numFields` should be greater than 0",
            )?);
        }
    }
    let fields = fields.ok_or(CommandError::Message("ERR missing FIELDS argument"))?;
    if conflict {
        return Err(CommandError::Message(
            "ERR Multiple condition flags specified",
        ));
    }
    Ok((condition, fields))
}

/// What sets HGETEX's arguments apart from HSETEX's.
pub(super) struct Grammar {
    /// The arguments for each field.
    width: usize,
    /// The word that may stand in the place of a deadline.
    alternative: &'static str,
    conflict: &'static str,
    conditions: &'static [(&'static str, bool)],
}

pub(super) const HGETEX: Grammar = Grammar {
    width: 1,
    alternative: "PERSIST",
    conflict: "ERR Only one of EX, PX, EXAT, PXAT or PERSIST arguments can be specified",
    conditions: &[],
};

pub(super) const HSETEX: Grammar = Grammar {
    width: 2,
    alternative: "KEEPTTL",
    conflict: "ERR Only one of EX, PX, EXAT, PXAT or KEEPTTL arguments can be specified",
    conditions: &[("FNX", false), ("FXX", true)],
};

pub(super) struct Options<'a> {
    pub(super) fields: Args<'a>,
    pub(super) deadline: Option<Millis>,
    /// PERSIST or KEEPTTL was given.
    pub(super) alternative: bool,
    /// Whether all the fields must exist, or none may.
    pub(super) must_exist: Option<bool>,
}

impl Grammar {
    /// Reads the options and the fields, in any order.
    pub(super) fn parse<'a>(&self, mut args: Args<'a>, db: &Db) -> CommandResult<Options<'a>> {
        let (mut fields, mut at, mut alternative, mut must_exist) = (None, None, false, None);
        while !args.is_empty() {
            let form = args.choice(TimeForm::WORDS);
            if form.is_some() || args.keyword(self.alternative) {
                if at.is_some() || alternative {
                    return Err(CommandError::Message(self.conflict));
                }
                match form {
                    None => alternative = true,
                    Some(_) if args.is_empty() => {
                        return Err(CommandError::Message("ERR missing expire time"));
                    }
                    Some(form) => at = Some(deadline(&mut args, form, db)?),
                }
            } else if let Some(given) = args.choice(self.conditions) {
                if must_exist.replace(given).is_some() {
                    return Err(CommandError::Message(
                        "ERR Only one of FXX or FNX arguments can be specified",
                    ));
                }
            } else if db.is_replaying() && (args.keyword("NX") || args.keyword("XX")) {
                // Valkey's conditions on the key, which have held if it has recorded the command.
            } else if !args.keyword("FIELDS") {
                return Err(unknown(args));
            } else if fields.is_some() {
                return Err(REPEATED_FIELDS);
            } else {
                fields = Some(counted(
                    &mut args,
                    self.width,
                    "ERR invalid number of fields",
                )?);
            }
        }
        let fields = fields.ok_or(CommandError::Message("ERR missing FIELDS argument"))?;
        Ok(Options {
            fields,
            deadline: at,
            alternative,
            must_exist,
        })
    }
}
