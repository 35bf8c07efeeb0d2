//! What follows the two queries of FT.HYBRID: COMBINE, the steps and the options.

use super::sides::counted;
use super::{Hybrid, NO_DIALECT};
use crate::pipeline::aggregation::BAD_LOAD;
use crate::pipeline::clauses::{Clause, DIRECTIONS, property_name};
use crate::pipeline::fusion::Fusion;
use crate::words::{Code, Fault, Words};
use crate::{Error, Result};

const OPTIONS: &str = "COMBINE LOAD APPLY FILTER GROUPBY SORTBY NOSORT LIMIT PARAMS TIMEOUT \
    WITHCURSOR FORMAT DIALECT EXPLAINSCORE";

fn refusal(option: &str, reason: &str) -> Error {
    Code::ParseArgs.error(format!("{option}: {reason}"))
}

/// FT.HYBRID's wording of a fault in an option's value.
pub(super) fn complaint(option: &str) -> impl Fn(Fault) -> Error {
    move |fault| match fault {
        Fault::Unknown => refusal(option, "Invalid value for argument"),
        _ => refusal(option, fault.text()),
    }
}

/// Reads options, each of which but LOAD and APPLY may come only once.
#[derive(Default)]
pub(super) struct Once(Vec<&'static str>);

impl Once {
    pub(super) fn next(
        &mut self,
        words: &mut Words,
        options: &[&'static str],
    ) -> Result<Option<&'static str>> {
        let Some(word) = words.peek() else {
            return Ok(None);
        };
        let option = (words.one_of(options))
            .ok_or_else(|| Code::ParseArgs.around("", word, ": Unknown argument"))?;
        if self.has(option) {
            return Err(refusal(option, "Argument specified multiple times"));
        }
        if !matches!(option, "LOAD" | "APPLY") {
            self.0.push(option);
        }
        Ok(Some(option))
    }

    fn has(&self, option: &str) -> bool {
        self.0.contains(&option)
    }
}

/// A count that is not 0, and that many arguments.
fn list<'a>(words: &mut Words<'a>, option: &str) -> Result<Words<'a>> {
    match words.integer::<u32>() {
        Err(_) => Err(refusal(option, "Failed to parse the argument count")),
        Ok(0) => Err(refusal(option, "Invalid argument count")),
        Ok(count) => (words.slice(count as usize)).map_err(|_| {
            refusal(
                option,
                "Not enough arguments were provided based on argument count",
            )
        }),
    }
}

impl<'a> Hybrid<'a> {
    pub(super) fn read_tail(&mut self, words: &mut Words<'a>) -> Result {
        let options: Vec<_> = OPTIONS.split(' ').collect();
        let mut once = Once::default();
        while let Some(option) = once.next(words, &options)? {
            let fault = complaint(option);
            match option {
                "COMBINE" => self.read_combine(words)?,
                "LOAD" => self.read_load(words)?,
                "APPLY" => self
                    .clauses
                    .read_apply(words.word().map_err(fault)?, words)?,
                "FILTER" => self
                    .clauses
                    .push(Clause::Filter(words.word().map_err(fault)?))?,
                "GROUPBY" => self.clauses.read_group(list(words, option)?, words)?,
                "SORTBY" => self.read_sort(list(words, option)?)?,
                "LIMIT" => self.read_limit(words)?,
                "PARAMS" => {
                    list(&mut words.clone(), option)?;
                    self.options.params.read(words)?;
                }
                "TIMEOUT" => self.options.timeout_ms = words.integer().map_err(fault)?,
                "WITHCURSOR" => return Err(crate::words::unsupported("WITHCURSOR in FT.HYBRID")),
                "FORMAT" => {
                    let expand = words.choice(&[("STRING", false), ("EXPAND", true)]);
                    self.options.expand = expand.map_err(fault)?;
                }
                "DIALECT" => return Err(Code::ParseArgs.error(NO_DIALECT)),
                "EXPLAINSCORE" => {
                    return Err(
                        Code::ParseArgs.error("EXPLAINSCORE is not yet supported by FT.HYBRID")
                    );
                }
                _ => {}
            }
        }
        if !once.has("NOSORT") {
            self.clauses.arrange()?;
        } else if once.has("SORTBY") {
            return Err(Code::ParseArgs.error("NOSORT is not allowed with SORTBY"));
        }
        Ok(())
    }

    fn read_load(&mut self, words: &mut Words<'a>) -> Result {
        if words.keyword("*") {
            return self.clauses.push(Clause::LoadAll);
        }
        let count = words.at_least(1).map_err(|fault| match fault {
            Fault::Missing => complaint("LOAD")(fault),
            _ => Code::ParseArgs.error(BAD_LOAD),
        })?;
        let list = (words.slice(count))
            .map_err(|_| Code::ParseArgs.error("Not enough arguments for LOAD"))?;
        self.clauses.push(Clause::Load(list.rest()))
    }

    fn read_sort(&mut self, mut list: Words<'a>) -> Result {
        let arrange = self.clauses.arrange()?;
        while let Some(word) = list.next() {
            let name = property_name(word, true, b"SORTBY")?;
            arrange.add_key(name, list.choice(&DIRECTIONS).unwrap_or(false))?;
        }
        Ok(())
    }

    fn read_limit(&mut self, words: &mut Words) -> Result {
        let mut pair =
            (words.slice(2)).map_err(|_| refusal("LIMIT", "Not enough arguments were provided"))?;
        let mut number = |name| {
            let message = format!("LIMIT {name} must be a non-negative integer");
            pair.integer().map_err(|_| Code::ParseArgs.error(message))
        };
        let (offset, count): (usize, usize) = (number("offset")?, number("count")?);
        if count == 0 && offset != 0 {
            return Err(
                Code::LimitOver.error("The `offset` of the LIMIT must be 0 when `num` is 0")
            );
        } else if count > self.max_rows {
            return Err(
                Code::LimitOver.error(format!("LIMIT exceeds maximum of {}", self.max_rows))
            );
        }
        let arrange = self.clauses.arrange()?;
        (arrange.offset, arrange.count) = (offset, Some(count));
        Ok(())
    }

    fn read_combine(&mut self, words: &mut Words<'a>) -> Result {
        let method = words.choice(&[("RRF", "RRF"), ("LINEAR", "LINEAR")]);
        let method = method.map_err(complaint("COMBINE"))?;
        let count = match words.integer::<u32>() {
            Err(Fault::Missing) => Err(format!("Missing {method} argument count")),
            Err(fault) => Err(format!(
                "Invalid {method} argument count, error: {}",
                fault.text()
            )),
            Ok(0) => Err(format!(
                "Explicitly specifying {method} requires at least one argument, argument count must be positive"
            )),
            Ok(count) if count % 2 == 1 => Err(format!(
                "{method} expects pairs of key value arguments, argument count must be an even number"
            )),
            Ok(count) => Ok(count as usize),
        };
        let list = &mut counted(
            words,
            count.map_err(|it| Code::ParseArgs.error(it))?,
            method,
        )?;
        let options: &[_] = match method {
            "RRF" => &["CONSTANT", "WINDOW", "YIELD_SCORE_AS"],
            _ => &["ALPHA", "BETA", "WINDOW", "YIELD_SCORE_AS"],
        };
        let (mut once, mut weights) = (Once::default(), [0.3, 0.7]);
        while let Some(option) = once.next(list, options)? {
            let fault = complaint(option);
            match option {
                "CONSTANT" => self.fusion = Fusion::Ranks(list.double().map_err(fault)?),
                "ALPHA" => weights[0] = list.double().map_err(fault)?,
                "BETA" => weights[1] = list.double().map_err(fault)?,
                "WINDOW" => match list.integer::<i32>().map_err(fault)? {
                    ..1 => return Err(refusal(option, "Value below minimum")),
                    window => self.window = window as usize,
                },
                _ => self.fused_name = Some(list.word().map_err(fault)?),
            }
        }
        match (once.has("ALPHA"), once.has("BETA")) {
            (true, false) => return Err(Code::Syntax.error("Missing value for BETA")),
            (false, true) => return Err(Code::Syntax.error("Missing value for ALPHA")),
            _ if method == "LINEAR" => self.fusion = Fusion::Linear(weights),
            _ => {}
        }
        Ok(())
    }
}
