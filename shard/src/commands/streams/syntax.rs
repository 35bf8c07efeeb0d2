//! The arguments that several stream commands share: ids, intervals and trimming options.

use std::ops::RangeInclusive;

use tessera_protocol::parse_integer;

use crate::types::stream::{Id, References, Threshold, Trim};
use crate::{Args, CommandError, CommandResult, Db};

pub(super) const INVALID_ID: CommandError =
    CommandError::Message("ERR Invalid stream ID specified as stream command argument");

pub(super) const REFERENCES: &[(&str, References)] = &[
    ("KEEPREF", References::Keep),
    ("DELREF", References::Delete),
    ("ACKED", References::Respect),
];

/// Reads `ms-seq`, or `ms` for the first id of that time.
#[inline]
pub(super) fn id(text: &[u8]) -> CommandResult<Id> {
    Id::parse(text, 0).ok_or(INVALID_ID)
}

/// Checks all the ids before yielding any, so that a bad one changes nothing.
#[inline]
pub(super) fn ids(texts: Args) -> CommandResult<impl Iterator<Item = Id>> {
    texts.into_iter().try_for_each(|text| id(text).map(drop))?;
    Ok(texts.filter_map(|text| Id::parse(text, 0)))
}

/// Reads an id, `-` or `+`.
pub(super) fn bound(text: &[u8], missing_seq: u64) -> CommandResult<Id> {
    match text {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => Id::parse(text, missing_seq).ok_or(INVALID_ID),
    }
}

/// Reads the lower end of an interval, which `(` makes exclusive.
pub(super) fn start(text: &[u8]) -> CommandResult<Id> {
    let Some(text) = text.strip_prefix(b"(") else {
        return bound(text, 0);
    };
    (id(text)?.next()).ok_or(CommandError::Message(
        "ERR invalid start ID for the interval",
    ))
}

pub(super) fn interval(from: &[u8], to: &[u8]) -> CommandResult<RangeInclusive<Id>> {
    let start = start(from)?;
    let Some(to) = to.strip_prefix(b"(") else {
        return Ok(start..=bound(to, u64::MAX)?);
    };
    let end = Id::parse(to, u64::MAX).ok_or(INVALID_ID)?.previous();
    Ok(start..=end.ok_or(CommandError::Message("ERR invalid end ID for the interval"))?)
}

/// Reads the next argument if it is this word and at least `values` arguments follow it.
#[inline]
pub(super) fn option(args: &mut Args, word: &str, values: usize) -> bool {
    args.len() > values && args.keyword(word)
}

/// Reads an integer. Anything else gets the error `message`.
pub(super) fn integer_or(args: &mut Args, message: &'static str) -> CommandResult<i64> {
    parse_integer(args.arg()?).ok_or(CommandError::Message(message))
}

/// Reads an integer. A negative one gets the error `message`.
pub(super) fn non_negative(args: &mut Args, message: &'static str) -> CommandResult<usize> {
    usize::try_from(args.integer()?).map_err(|_| CommandError::Message(message))
}

/// The options that XADD and XTRIM share, as far as they have been read.
#[derive(Default)]
pub(super) struct TrimOptions {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl TrimOptions {
    /// Reads one option, if one is next.
    pub(super) fn read(&mut self, args: &mut Args) -> CommandResult<bool> {
        if option(args, "MAXLEN", 1) {
            self.read_precision(args)?;
            let len = non_negative(args, "ERR The MAXLEN argument must be >= 0.")?;
            self.threshold = Some(Threshold::MaxLen(len));
        } else if option(args, "MINID", 1) {
            self.read_precision(args)?;
            self.threshold = Some(Threshold::MinId(id(args.arg()?)?));
        } else if option(args, "LIMIT", 1) {
            self.limit = Some(non_negative(args, "ERR The LIMIT argument must be >= 0.")?);
        } else if self.references.is_none() {
            self.references = args.choice(REFERENCES);
            return Ok(self.references.is_some());
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn read_precision(&mut self, args: &mut Args) -> CommandResult {
        if self.threshold.is_some() {
            return Err(CommandError::Message(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        self.is_approximate = option(args, "~", 1);
        if !self.is_approximate {
            option(args, "=", 1);
        }
        Ok(())
    }

    /// The trim that the options ask for, if any.
    #[inline]
    pub(super) fn finish(
        self,
        is_required: bool,
        db: &Db,
    ) -> CommandResult<Option<(Trim, References)>> {
        let limit = match (self.threshold, self.limit, self.is_approximate) {
            (None, Some(1..), _) => {
                Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy")
            }
            (None, ..) if is_required => {
                Err("ERR syntax error, XTRIM must be called with a trimming strategy")
            }
            // Redis records an approximate trim as an exact one, and leaves its LIMIT in place.
            (_, Some(_), false) if db.is_replaying() => Ok(usize::MAX),
            (_, Some(_), false) => {
                Err("ERR syntax error, LIMIT cannot be used without the special ~ option")
            }
            (_, None, false) | (_, Some(0), true) => Ok(usize::MAX),
            (_, Some(limit), true) => Ok(limit),
            (_, None, true) => Ok(match db.settings().stream_node_max_entries {
                0 => 10_000,
                entries => entries.saturating_mul(100).min(1_000_000),
            }),
        };
        let (limit, is_approximate) = (limit.map_err(CommandError::Message)?, self.is_approximate);
        Ok(self.threshold.map(|threshold| {
            let trim = Trim {
                threshold,
                is_approximate,
                limit,
            };
            (trim, self.references.unwrap_or_default())
        }))
    }
}
