//! The request of FT.AGGREGATE.

use super::clauses::{Clause, Clauses, DIRECTIONS};
use super::planner::{Planner, repeated};
use super::rows::{Extra, Layout};
use super::{Input, Plan};
use crate::Result;
use crate::definition::Definition;
use crate::request::{Limit, Options};
use crate::settings::SearchSettings;
use crate::words::{Code, Fault, OfOption, Words, choose, unsupported};

#[derive(Clone, Debug)]
pub struct Aggregation<'a> {
    pub query: &'a [u8],
    pub options: Options,
    clauses: Clauses<'a>,
    max_rows: usize,
}

impl<'a> Aggregation<'a> {
    /// Reads the arguments that follow the index's name.
    pub fn parse(arguments: &'a [&'a [u8]], settings: &SearchSettings) -> Result<Self> {
        let words = &mut Words::new(arguments);
        let mut request = Self {
            query: words
                .next()
                .ok_or("SEARCH_PARSE_ARGS No query string provided")?,
            options: Options::new(settings),
            clauses: Clauses::default(),
            max_rows: settings.max_aggregate_results,
        };
        while request.options.read_leading(words)? || request.read_anywhere(words, settings)? {}
        if let Some(option) = words.one_of(&["RETURN", "SUMMARIZE", "HIGHLIGHT"]) {
            let message = format!("{option} is not supported on FT.AGGREGATE");
            return Err(Code::ParseArgs.error(message));
        }
        while !words.is_empty() {
            if !request.read_anywhere(words, settings)? {
                request.read_step(words)?;
            }
        }
        Ok(request)
    }

    /// `yields` are the names of the distances that the query yields, for `Input::Yield`.
    /// `seed` decides RANDOM_SAMPLE.
    pub fn plan(&self, definition: &Definition, yields: &[&[u8]], seed: u64) -> Result<Plan> {
        let options = &self.options;
        if options.explain_score {
            return Err(unsupported("EXPLAINSCORE on FT.AGGREGATE"));
        }
        let mut planner = Planner::new(definition, self.max_rows);
        for (position, name) in yields.iter().enumerate() {
            if planner.knows(name) {
                return Err(repeated(name));
            }
            planner.provide_distance(name, Input::Yield(position))?;
        }
        if options.add_scores {
            planner.provide(b"__score", Input::Score)?;
        }
        (self.clauses.0.iter()).try_for_each(|clause| planner.clause(clause, seed))?;
        let extras = [
            options.with_scores.then_some(Extra::Score),
            options.with_payloads.then_some(Extra::Payload),
            options.with_sort_keys.then_some(Extra::SortKey),
        ];
        let layout = Layout {
            extras: extras.into_iter().flatten().map(|it| (it, None)).collect(),
            ..Layout::new(options)
        };
        Ok(planner.finish(layout, options.with_count == Some(true)))
    }

    fn read_anywhere(&mut self, words: &mut Words<'a>, settings: &SearchSettings) -> Result<bool> {
        if words.keyword("LIMIT") {
            let limit = Limit::read(words, settings.max_aggregate_results, settings)?;
            let arrange = self.clauses.arrange()?;
            (arrange.offset, arrange.count) = (limit.offset, Some(limit.count));
        } else if words.keyword("SORTBY") {
            self.read_sort(words)?;
        } else {
            return self.options.read_anywhere(words, settings);
        }
        Ok(true)
    }

    fn read_sort(&mut self, words: &mut Words<'a>) -> Result {
        let list = words.list().of("SORTBY")?;
        if !list.is_empty() {
            let arrange = self.clauses.arrange()?;
            if !arrange.keys.is_empty() {
                let message =
                    "Multiple SORTBY steps are not allowed. Sort multiple fields in a single step";
                return Err(Code::ParseArgs.error(message));
            }
            for word in list {
                if let Some(name) = word.strip_prefix(b"@") {
                    arrange.add_key(name, false)?;
                    continue;
                }
                let descending = choose(&DIRECTIONS, word).ok_or_else(|| {
                    Code::ParseArgs.around("MISSING ASC or DESC after sort field (", word, ")")
                })?;
                if let Some(key) = arrange.keys.last_mut() {
                    key.1 = descending;
                }
            }
        }
        if words.keyword("MAX") {
            let most: u32 = words.integer().map_err(|_| Fault::Unparsable).of("MAX")?;
            if most > 0 {
                self.clauses.arrange()?.count = Some(most as usize);
            }
        }
        Ok(())
    }

    fn read_step(&mut self, words: &mut Words<'a>) -> Result {
        let clauses = &mut self.clauses;
        match words.one_of(&["GROUPBY", "APPLY", "FILTER", "LOAD"]) {
            Some("GROUPBY") => clauses.read_group(words.list().of("GROUPBY")?, words),
            Some("APPLY") => clauses.read_apply(words.word().of("APPLY/FILTER")?, words),
            Some("FILTER") => clauses.push(Clause::Filter(words.word().of("APPLY/FILTER")?)),
            Some(_) if words.keyword("*") => clauses.push(Clause::LoadAll),
            Some(_) => match words.list() {
                Err(Fault::Unparsable) => Err(Code::ParseArgs.error(BAD_LOAD)),
                list => clauses.push(Clause::Load(list.of("LOAD")?.rest())),
            },
            None => Err(words.unknown("<main>")),
        }
    }
}

pub(super) const BAD_LOAD: &str = "Bad arguments for LOAD: Expected number of fields or `*`";
