//! ARGREP. The work of a search is a bounded multiple of the text that it reads, or it is refused.

use std::borrow::Cow;

use memchr::memmem::Finder;
use tessera_protocol::{Aggregate, Reply};

use super::regex::{Regex, TOO_COMPLEX};
use super::{between, parse_index, parse_limit, read_or_empty, reply_index, reply_pair};
use crate::types::array::Element;
use crate::{Args, CommandError, CommandResult, Db, glob_matches};

/// Redis's limits.
const MAX_PREDICATES: usize = 250;
const MAX_REGEX: usize = 2048;

/// A glob may take as many steps as its length times the text's. This much of its length is free.
const FREE_GLOB: usize = 64;
/// How many further steps a search's globs may need.
const MAX_GLOB_STEPS: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Exact,
    Substring,
    Glob,
    Regex,
}

const FORMS: &[(&str, Form)] = &[
    ("EXACT", Form::Exact),
    ("MATCH", Form::Substring),
    ("GLOB", Form::Glob),
    ("RE", Form::Regex),
];

#[derive(Default)]
struct Options<'a> {
    patterns: Vec<(Form, Cow<'a, [u8]>)>,
    needs_all: bool,
    ignores_case: bool,
    with_values: bool,
    limit: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            if let Some(form) = args.choice(FORMS) {
                options.add(form, args.arg()?)?;
            } else if let Some(needs_all) = args.choice(&[("AND", true), ("OR", false)]) {
                options.needs_all = needs_all;
            } else if args.keyword("LIMIT") {
                options.limit = Some(parse_limit(&mut args)?);
            } else if args.keyword("WITHVALUES") {
                options.with_values = true;
            } else if args.keyword("NOCASE") {
                options.ignores_case = true;
            } else {
                return Err(CommandError::Syntax);
            }
        }
        if options.patterns.is_empty() {
            return Err(CommandError::Syntax);
        }
        for (form, pattern) in &mut options.patterns {
            if options.ignores_case && *form != Form::Regex {
                pattern.to_mut().make_ascii_lowercase();
            }
        }
        Ok(options)
    }

    fn add(&mut self, form: Form, pattern: &'a [u8]) -> CommandResult {
        if self.patterns.len() == MAX_PREDICATES {
            return Err(format!("ERR too many predicates, maximum is {MAX_PREDICATES}").into());
        }
        if form == Form::Regex && pattern.len() > MAX_REGEX {
            let text = format!("ERR regular expression is too long, maximum is {MAX_REGEX} bytes");
            return Err(text.into());
        }
        self.patterns.push((form, pattern.into()));
        Ok(())
    }
}

enum Predicate<'a> {
    Exact(&'a [u8]),
    Substring(Box<Finder<'a>>),
    Glob(&'a [u8]),
    Regex(Box<Regex>),
}

struct Search<'a> {
    predicates: Vec<Predicate<'a>>,
    needs_all: bool,
    /// Room for an element in lower case, if a predicate needs that.
    lowered: Option<Vec<u8>>,
    glob_steps: usize,
}

impl<'a> Search<'a> {
    fn new(options: &'a Options) -> CommandResult<Self> {
        let Options { patterns, .. } = options;
        let regexes = patterns.iter().filter(|it| it.0 == Form::Regex).count();
        let compile = |(form, pattern): &'a (Form, Cow<[u8]>)| {
            Ok(match form {
                Form::Exact => Predicate::Exact(pattern),
                Form::Substring => Predicate::Substring(Box::new(Finder::new(pattern))),
                Form::Glob => Predicate::Glob(pattern),
                Form::Regex => {
                    Predicate::Regex(Regex::new(pattern, options.ignores_case, regexes)?)
                }
            })
        };
        Ok(Self {
            predicates: patterns.iter().map(compile).collect::<CommandResult<_>>()?,
            needs_all: options.needs_all,
            lowered: (options.ignores_case && regexes < patterns.len()).then(Vec::new),
            glob_steps: 0,
        })
    }

    /// `None` says that the search is too complex.
    #[inline]
    fn matches(&mut self, original: &[u8]) -> Option<bool> {
        let text = self.lowered.as_mut().map_or(original, |lowered| {
            lowered.clear();
            lowered.extend(original.iter().map(u8::to_ascii_lowercase));
            lowered
        });
        for predicate in &mut self.predicates {
            let is_match = match predicate {
                Predicate::Exact(wanted) => *wanted == text,
                Predicate::Substring(finder) => finder.find(text).is_some(),
                Predicate::Regex(regex) => regex.matches(original)?,
                Predicate::Glob(pattern) => {
                    let steps =
                        (pattern.len().saturating_sub(FREE_GLOB)).saturating_mul(text.len());
                    self.glob_steps = self.glob_steps.saturating_add(steps);
                    if self.glob_steps > MAX_GLOB_STEPS {
                        return None;
                    }
                    glob_matches(pattern, text)
                }
            };
            if is_match != self.needs_all {
                return Some(is_match);
            }
        }
        Some(self.needs_all)
    }
}

/// Reads an end of the range. `None` stands for the array's highest index.
fn parse_bound(text: &[u8]) -> CommandResult<Option<u64>> {
    match text {
        b"-" => Ok(Some(0)),
        b"+" => Ok(None),
        _ => parse_index(text).map(Some),
    }
}

/// ARGREP key start end predicate [predicate ...] [AND | OR] [LIMIT limit] [WITHVALUES] [NOCASE]
pub(super) fn argrep(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let bounds = [parse_bound(args.arg()?)?, parse_bound(args.arg()?)?];
    let options = Options::parse(args)?;
    let (mut search, mut outcome) = (Search::new(&options)?, Some(false));
    // One exact text is found without spelling the numbers.
    let only = match &options.patterns[..] {
        [(Form::Exact, text)] if !options.ignores_case => Some(Element::new(text)),
        _ => None,
    };
    let array = read_or_empty(db, key)?;
    let [first, last] = bounds.map(|it| it.unwrap_or_else(|| array.len().saturating_sub(1)));
    let (range, is_descending) = between(first, last);
    reply.counted(Aggregate::Array, |reply| {
        let mut count = 0;
        array.walk(
            range,
            is_descending,
            #[inline(always)]
            |index, element| {
                outcome = match only {
                    Some(wanted) => Some(element == wanted),
                    None => element.with_text(|text| search.matches(text)),
                };
                match outcome {
                    Some(true) if options.with_values => reply_pair(reply, index, element),
                    Some(true) => reply_index(reply, index),
                    _ => return outcome.is_some(),
                }
                count += 1;
                Some(count) != options.limit
            },
        );
        count
    });
    for predicate in search.predicates {
        if let Predicate::Regex(regex) = predicate {
            regex.keep();
        }
    }
    outcome.map(drop).ok_or(TOO_COMPLEX)
}
