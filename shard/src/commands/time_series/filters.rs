//! The arguments about labels: the filters that select series, and the labels that a reply shows.

use std::sync::Arc;

use tessera_protocol::{Reply, parse_double};

use super::{after, ensure, replies};
use crate::types::time_series::labels::{Filter, Labels};
use crate::{Args, CommandError, CommandResult, Db, OwnedArgs};

const MAX_SELECTED: usize = 50;

/// `label=value`, `label=(value,...)` or `label=`, or one of those with `!=`.
fn parse_filter(text: &[u8]) -> Option<Filter<'_>> {
    let is_negated = memchr::memmem::find(text, b"!=").is_some();
    let is_mark = |byte: &u8| *byte == b'=' || is_negated && *byte == b'!';
    let trimmed = |text: &[u8]| text.iter().take_while(|byte| is_mark(byte)).count();
    text.contains(&b'=').then_some(())?;
    let text = &text[trimmed(text)..];
    let name = text.split(is_mark).next().filter(|name| !name.is_empty())?;
    let values = match &text[name.len() + trimmed(&text[name.len()..])..] {
        [] => None,
        b"()" => Some(Vec::new()),
        [b'(', list @ ..] => {
            let mut values = Vec::from_iter(list.strip_suffix(b")")?.split(|byte| *byte == b','));
            values.sort_unstable();
            values.dedup();
            Some((!values[0].is_empty()).then_some(values)?)
        }
        value => Some(value.split(is_mark).take(1).collect()),
    };
    Some(Filter {
        name,
        is_required: values.is_some() != is_negated,
        values,
    })
}

pub(super) fn parse_filters(args: Args) -> CommandResult<Vec<Filter>> {
    let filters: Option<Vec<_>> = args.map(parse_filter).collect();
    let filters = filters.ok_or(CommandError::Message("ERR TSDB: failed parsing labels"))?;
    let has_matcher = filters.iter().any(|it| it.required_values().is_some());
    ensure(has_matcher, "ERR TSDB: please provide at least one matcher").map(|()| filters)
}

/// The arguments before and after the first occurrence of a word.
pub(super) fn split_at<'a>(mut args: Args<'a>, word: &str) -> Option<(Args<'a>, Args<'a>)> {
    let rest = after(args, word)?;
    Some((args.split_off(args.len() - rest.len() - 1)?, rest))
}

impl Db<'_> {
    /// The keys that any of these commands would read, given its arguments.
    pub fn keys_by_label(&self, database: u16, args: Args) -> Vec<Arc<[u8]>> {
        let rest = after(args, "FILTER").unwrap_or(args);
        let filters = split_at(rest, "GROUPBY").map_or(rest, |(filters, _)| filters);
        let found = self.series_matching(database, &parse_filters(filters).unwrap_or_default());
        found.into_iter().map(|(key, _)| key).collect()
    }
}

/// The labels that a reply shows.
pub(super) enum Shown {
    None,
    All,
    Selected(OwnedArgs),
}

/// Whether a list of labels ends here. A word that lacks its option's arguments is a label.
fn begins_option(mut args: Args) -> bool {
    let is_number = |text: Option<&[u8]>| text.and_then(parse_double).is_some();
    let mut is_any = |words: &[&str]| words.iter().any(|word| args.keyword(word));
    if is_any(&["COUNT", "FILTER_BY_TS", "FILTER_BY_VALUE"]) {
        is_number(args.next())
    } else if is_any(&["ALIGN"]) {
        is_any(&["start", "end", "-", "+"]) || is_number(args.next())
    } else if is_any(&["AGGREGATION"]) {
        is_number(args.get(1))
    } else if is_any(&["GROUPBY"]) {
        args.next().is_some() && args.keyword("REDUCE")
    } else {
        is_any(&["LATEST", "WITHLABELS"])
    }
}

/// The names of SELECTED_LABELS, and the options without them.
pub(super) fn take_selected(options: Args) -> Option<(Args, OwnedArgs)> {
    let mut rest = after(options, "SELECTED_LABELS")?;
    let (before, mut list) = (options.take(options.len() - rest.len()), rest);
    while !rest.is_empty() && !begins_option(rest) {
        rest.next();
    }
    let names = list.split_off(list.len() - rest.len())?;
    Some((names, before.chain(rest).collect()))
}

impl Shown {
    pub(super) fn parse(options: Args, selected: Option<Args>) -> CommandResult<Self> {
        let shows_all = after(options, "WITHLABELS").is_some();
        let Some(names) = selected else {
            return Ok(if shows_all { Self::All } else { Self::None });
        };
        ensure(
            !shows_all,
            "ERR TSDB: cannot accept WITHLABELS and SELECT_LABELS together",
        )?;
        ensure(
            !names.is_empty(),
            "ERR TSDB: SELECT_LABELS should have at least 1 parameter",
        )?;
        ensure(
            names.len() <= MAX_SELECTED,
            "ERR TSDB: reached max size for SELECT_LABELS",
        )?;
        Ok(Self::Selected(names.collect()))
    }

    pub(super) fn write(&self, labels: &Labels, reply: &mut Reply) {
        match self {
            Self::None => replies::entries(reply, 0),
            Self::All => {
                let all = labels.iter().map(|(name, value)| (name, Some(value)));
                replies::labels(reply, labels.len(), all)
            }
            Self::Selected(names) => {
                let selected = names.args().map(|name| (name, labels.get(name)));
                replies::labels(reply, names.args().len(), selected)
            }
        }
    }
}
