//! Reads the arguments of REDUCE.

use super::clauses::{DIRECTIONS, Reduce};
use super::reducer::{Function, MAX_SAMPLE, Reducer};
use crate::Result;
use crate::words::{Code, OfOption, Words, choose, unsupported};

const FUNCTIONS: [(&str, Function); 12] = [
    ("COUNT", Function::Count),
    ("SUM", Function::Sum),
    ("AVG", Function::Average),
    ("STDDEV", Function::Deviation),
    ("MIN", Function::Min),
    ("MAX", Function::Max),
    ("QUANTILE", Function::Quantile(0.0)),
    ("COUNT_DISTINCT", Function::Distinct),
    ("COUNT_DISTINCTISH", Function::Distinctish),
    ("TOLIST", Function::List),
    ("FIRST_VALUE", Function::First(None)),
    ("RANDOM_SAMPLE", Function::Sample(0)),
];

pub(super) fn parse(
    reduce: &Reduce,
    mut slot_of: impl FnMut(&[u8]) -> Result<usize>,
) -> Result<Reducer> {
    let name = String::from_utf8_lossy(reduce.function);
    let Some(mut function) = choose(&FUNCTIONS, reduce.function) else {
        return Err(match &*name.to_ascii_uppercase() {
            lacking @ ("COLLECT" | "HLL" | "HLL_SUM") => unsupported(lacking),
            _ => Code::ReducerNotFound.around("No such reducer: ", reduce.function, ""),
        });
    };
    let words = &mut reduce.arguments.clone();
    let mut property = |words: &mut Words| {
        let missing = || Code::ParseArgs.error(format!("Missing arguments for {name}"));
        slot_of(words.next().ok_or_else(missing)?)
    };
    let slot = match function {
        Function::Count if words.is_empty() => None,
        Function::Count => return Err(Code::AttrBad.error("Count accepts 0 values only")),
        _ => Some(property(words)?),
    };
    match &mut function {
        Function::Quantile(share) => {
            *share = words.double().of(&name)?;
            if !(0.0..=1.0).contains(share) {
                return Err(Code::ParseArgs.error("Percentage must be between 0.0 and 1.0"));
            }
            // Quantiles are exact, so a resolution changes nothing.
            if !words.is_empty() && !(1..=MAX_SAMPLE).contains(&words.integer().of("<resolution>")?)
            {
                return Err(Code::ParseArgs.error("Invalid resolution"));
            }
        }
        Function::First(key) if words.keyword("BY") => {
            *key = Some((property(words)?, words.choice(&DIRECTIONS).unwrap_or(false)));
        }
        Function::Sample(size) => {
            *size = words.integer().of("<sample size>")?;
            if *size > MAX_SAMPLE {
                return Err(Code::ParseArgs.error("Sample size too large"));
            }
        }
        _ => {}
    }
    // The other reducers ignore spare arguments.
    if matches!(function, Function::Quantile(_) | Function::First(_)) && !words.is_empty() {
        return Err(words.unknown(&name));
    }
    Ok(Reducer { function, slot })
}
