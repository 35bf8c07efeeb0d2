//! The steps of a request as they are written, before their names are resolved.

use std::borrow::Cow;

use super::{MAX_SORT_KEYS, MAX_STEPS};
use crate::Result;
use crate::words::{Code, OfOption, Words};

#[derive(Clone, Debug)]
pub(super) enum Clause<'a> {
    Load(&'a [&'a [u8]]),
    LoadAll,
    Apply {
        expression: &'a [u8],
        name: &'a [u8],
    },
    Filter(&'a [u8]),
    Arrange(Arrange<'a>),
    Group(Group<'a>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Arrange<'a> {
    /// Each property, and whether it descends.
    pub(super) keys: Vec<(&'a [u8], bool)>,
    pub(super) offset: usize,
    pub(super) count: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Group<'a> {
    pub(super) keys: Vec<&'a [u8]>,
    pub(super) reducers: Vec<Reduce<'a>>,
}

#[derive(Clone, Debug)]
pub(super) struct Reduce<'a> {
    pub(super) function: &'a [u8],
    pub(super) arguments: Words<'a>,
    pub(super) name: Cow<'a, [u8]>,
}

pub(super) const DIRECTIONS: [(&str, bool); 2] = [("ASC", false), ("DESC", true)];

#[derive(Clone, Debug, Default)]
pub(super) struct Clauses<'a>(pub(super) Vec<Clause<'a>>);

impl<'a> Clauses<'a> {
    pub(super) fn push(&mut self, clause: Clause<'a>) -> Result {
        if self.0.len() == MAX_STEPS {
            return Err(Code::LimitOver.error(format!("More than {MAX_STEPS} steps")));
        }
        self.0.push(clause);
        Ok(())
    }

    /// Between two GROUPBYs, all SORTBYs and LIMITs are one step, which runs where the first stands.
    pub(super) fn arrange(&mut self) -> Result<&mut Arrange<'a>> {
        let gathers = |clause: &&Clause| matches!(clause, Clause::Arrange(_) | Clause::Group(_));
        if !matches!(self.0.iter().rfind(gathers), Some(Clause::Arrange(_))) {
            self.push(Clause::Arrange(Arrange::default()))?;
        }
        let last = self.0.iter_mut().rev().find_map(|clause| match clause {
            Clause::Arrange(arrange) => Some(arrange),
            _ => None,
        });
        Ok(last.expect("there is one by now"))
    }

    /// Reads what follows APPLY's expression.
    pub(super) fn read_apply(&mut self, expression: &'a [u8], words: &mut Words<'a>) -> Result {
        let name = match words.keyword("AS") {
            true => words.next().ok_or("SEARCH_PARSE_ARGS AS needs argument")?,
            false => expression,
        };
        self.push(Clause::Apply { expression, name })
    }

    /// Reads the reducers that follow GROUPBY's properties.
    pub(super) fn read_group(&mut self, properties: Words<'a>, words: &mut Words<'a>) -> Result {
        let key = |word: &'a [u8]| {
            word.strip_prefix(b"@").ok_or_else(|| {
                let guess = [word, b"`. Did you mean `@", word].concat();
                Code::ParseArgs.around(
                    "Bad arguments for GROUPBY: Unknown property `",
                    &guess,
                    "`?",
                )
            })
        };
        let keys = properties.map(key).collect::<Result<_>>()?;
        let mut reducers = Vec::new();
        while words.keyword("REDUCE") {
            let function = words.word().of("REDUCE")?;
            let arguments = words.list().of(&String::from_utf8_lossy(function))?;
            let name = match words.keyword("AS") {
                true => words.word().of("AS")?.into(),
                false => generated_name(function, arguments.rest()).into(),
            };
            reducers.push(Reduce {
                function,
                arguments,
                name,
            });
        }
        self.push(Clause::Group(Group { keys, reducers }))
    }
}

impl<'a> Arrange<'a> {
    pub(super) fn add_key(&mut self, name: &'a [u8], descending: bool) -> Result {
        if self.keys.len() == MAX_SORT_KEYS {
            let message = format!("Cannot sort by more than {MAX_SORT_KEYS} fields");
            return Err(Code::LimitOver.error(message));
        }
        self.keys.push((name, descending));
        Ok(())
    }
}

fn generated_name(function: &[u8], arguments: &[&[u8]]) -> Vec<u8> {
    let bare: Vec<_> = (arguments.iter())
        .map(|word| &word[word.iter().take_while(|byte| **byte == b'@').count()..])
        .collect();
    ([b"__generated_alias", function, &bare.join(&b',')].concat()).to_ascii_lowercase()
}

/// A name without its `@`. If `needs_prefix`, it must have that or begin with `$`.
pub(super) fn property_name<'a>(
    word: &'a [u8],
    needs_prefix: bool,
    step: &[u8],
) -> Result<&'a [u8]> {
    match word {
        [b'@', name @ ..] => Ok(name),
        _ if word.starts_with(b"$") || !needs_prefix => Ok(word),
        _ => {
            let start =
                "Missing prefix: name requires '@' prefix, JSON path require '$' prefix, got: ";
            Err(Code::ParseArgs.around(start, &[word, b" in ", step].concat(), ""))
        }
    }
}
