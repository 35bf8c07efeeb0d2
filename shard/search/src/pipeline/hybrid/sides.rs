//! The SEARCH and VSIM clauses of FT.HYBRID.

use super::NO_DIALECT;
use super::tail::{Once, complaint};
use crate::request::Options;
use crate::words::{Code, OfOption, Words};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct VectorSide<'a> {
    /// The field's name, without `@`.
    pub field: &'a [u8],
    /// The name of the parameter that holds the vector, without `$`.
    pub parameter: &'a [u8],
    pub nearness: Nearness,
    /// A query that the vector matches must match too.
    pub filter: Option<&'a [u8]>,
    /// EF_RUNTIME, EPSILON, HYBRID_POLICY and BATCH_SIZE, spelled as a query's attributes are.
    pub attributes: Vec<(&'static str, &'a [u8])>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nearness {
    /// KNN, with a count that is at most the window.
    Nearest(usize),
    /// RANGE, with its radius.
    Within(f64),
}

/// What YIELD_SCORE_AS calls a query's score.
type Name<'a> = Option<&'a [u8]>;

fn bad(message: impl AsRef<[u8]>) -> Error {
    Code::ParseArgs.error(message)
}

fn unknown(word: &[u8], place: &str) -> Error {
    Code::ArgUnrecognized.around("Unknown argument `", word, &format!("` in {place}"))
}

fn duplicate(option: &str) -> Error {
    Code::ParamDup.error(format!("Duplicate {option} argument"))
}

pub(super) fn read_text<'a>(
    words: &mut Words<'a>,
    options: &mut Options,
) -> Result<(&'a [u8], Name<'a>)> {
    if words.is_empty() {
        return Err(bad("Missing subqueries count for FT.HYBRID"));
    }
    let missing = match words.at_least::<u32>(1) {
        Ok(2) => "SEARCH keyword is required",
        Ok(_) => return Err(bad("FT.HYBRID currently supports only two subqueries")),
        Err(_) => "Invalid subqueries count: expected an unsigned integer",
    };
    if !words.keyword("SEARCH") {
        return Err(Code::Syntax.error(missing));
    }
    let query = (words.next()).ok_or_else(|| bad("No query string provided for SEARCH"))?;
    let mut name = None;
    loop {
        match words.one_of(&["VSIM", "SCORER", "YIELD_SCORE_AS", "DIALECT"]) {
            Some("VSIM") => return Ok((query, name)),
            Some("SCORER") => options.set_scorer(words.word().of("SCORER")?)?,
            Some("DIALECT") => return Err(bad(NO_DIALECT)),
            Some(option) => name = Some(words.word().of(option)?),
            None if words.is_empty() => return Err(Code::Syntax.error("VSIM argument is required")),
            None => return Err(unknown(words.rest()[0], "SEARCH")),
        }
    }
}

/// Reads what follows VSIM.
pub(super) fn read_vector<'a>(words: &mut Words<'a>) -> Result<(VectorSide<'a>, Name<'a>)> {
    let mut prefixed = |prefix: &[u8], missing, bare| {
        let word = words.next().ok_or_else(|| Code::Syntax.error(missing))?;
        (word.strip_prefix(prefix)).ok_or_else(|| Code::Syntax.error(bare))
    };
    let no_dollar = "Invalid vector argument, expected a parameter name starting with $";
    let mut side = VectorSide {
        field: prefixed(
            b"@",
            "Missing vector field name",
            "Missing @ prefix for vector field name",
        )?,
        parameter: prefixed(b"$", "Missing vector argument", no_dollar)?,
        nearness: Nearness::Nearest(10),
        filter: None,
        attributes: Vec::new(),
    };
    if words.keyword("KNN") {
        side.read_pairs(words, "KNN", &["K", "EF_RUNTIME", "SHARD_K_RATIO"])?;
    } else if words.keyword("RANGE") {
        side.read_pairs(words, "RANGE", &["RADIUS", "EPSILON"])?;
    }
    if words.keyword("FILTER") {
        side.read_filter(words)?;
    }
    let mut name = None;
    while words.keyword("YIELD_SCORE_AS") {
        if name.is_some() {
            return Err(duplicate("YIELD_SCORE_AS"));
        }
        name =
            Some((words.next()).ok_or_else(|| bad("Missing argument value for YIELD_SCORE_AS"))?);
    }
    Ok((side, name))
}

impl<'a> VectorSide<'a> {
    /// Reads a count and that many words of options with values. The first of `options` is required.
    fn read_pairs(
        &mut self,
        words: &mut Words<'a>,
        clause: &str,
        options: &[&'static str],
    ) -> Result {
        if words.is_empty() {
            return Err(bad("Missing argument count"));
        }
        let count: u32 = (words.integer())
            .map_err(|_| bad("Invalid argument count: expected an unsigned integer"))?;
        if count == 0 || count % 2 == 1 {
            return Err(Code::Syntax.error(format!(
                "Invalid argument count: {count} (must be a positive even number for key/value pairs)"
            )));
        }
        let mut seen = Vec::new();
        for read in (0..count).step_by(2) {
            let word = words.peek().ok_or_else(|| {
                Code::Syntax.error(format!(
                    "Expected arguments {count}, but {read} were provided"
                ))
            })?;
            let option = words.one_of(options).ok_or_else(|| unknown(word, clause))?;
            if seen.contains(&option) {
                return Err(duplicate(option));
            }
            seen.push(option);
            self.read_value(option, words)?;
        }
        if !seen.contains(&options[0]) {
            return Err(bad(format!("Missing required argument {}", options[0])));
        }
        Ok(())
    }

    fn read_value(&mut self, option: &'static str, words: &mut Words<'a>) -> Result {
        let word =
            (words.peek()).ok_or_else(|| bad(format!("Missing argument value for {option}")))?;
        let invalid = || Code::Syntax.error(format!("Invalid {option} value"));
        match option {
            "K" => self.nearness = Nearness::Nearest(words.at_least(1).map_err(|_| invalid())?),
            "RADIUS" => {
                let radius = words.double().ok().filter(|radius| *radius >= 0.0);
                self.nearness = Nearness::Within(radius.ok_or_else(invalid)?);
            }
            "EF_RUNTIME" if words.at_least::<u64>(1).is_ok() => {
                self.attributes.push((option, word))
            }
            "EPSILON" if words.double().is_ok_and(|it| it > 0.0) => {
                self.attributes.push((option, word))
            }
            // Every shard gives all K, since no result may depend on the number of shards.
            "SHARD_K_RATIO" => match words.double() {
                Ok(ratio) if ratio > 0.0 && ratio <= 1.0 => {}
                Ok(ratio) => {
                    return Err(Code::QueryBad.error(format!(
                        "Invalid shard k ratio value: Shard k ratio must be greater than 0 and at \
                         most 1 (got {ratio})"
                    )));
                }
                Err(_) => {
                    return Err(Code::QueryBad.around("Invalid shard k ratio value '", word, "'"));
                }
            },
            _ => return Err(invalid()),
        }
        Ok(())
    }

    /// The filter stands alone, or after a count and before its options.
    fn read_filter(&mut self, words: &mut Words<'a>) -> Result {
        let Ok(count) = words.integer() else {
            self.filter =
                Some((words.next()).ok_or_else(|| bad("Missing argument count for FILTER"))?);
            return Ok(());
        };
        let list = &mut counted(words, count, "FILTER")?;
        self.filter =
            Some((list.next()).ok_or_else(|| bad("Missing filter-expression for FILTER"))?);
        let mut once = Once::default();
        while let Some(option) = once.next(list, &["POLICY", "BATCH_SIZE"])? {
            self.attributes.push(match option {
                "POLICY" => {
                    let policy = list.choice(&[("ADHOC", "ADHOC_BF"), ("BATCHES", "BATCHES")]);
                    (
                        "HYBRID_POLICY",
                        policy.map_err(complaint(option))?.as_bytes(),
                    )
                }
                _ => (option, list.word().map_err(complaint(option))?),
            });
        }
        Ok(())
    }
}

pub(super) fn counted<'a>(words: &mut Words<'a>, count: usize, clause: &str) -> Result<Words<'a>> {
    let left = words.len();
    words.slice(count).map_err(|_| {
        Code::Syntax.error(format!(
            "Not enough arguments in {clause}, specified {count} but provided only {left}"
        ))
    })
}
