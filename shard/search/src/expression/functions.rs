//! The table of functions, and the checks on their arguments.

use std::borrow::Cow;

use super::calendar::{self, Moment};
use super::{places, strings};
use crate::value::Value;
use crate::{Error, Result};

/// The most terms that `matched_terms` gives.
const MAX_TERMS: f64 = 100.0;

#[derive(Debug)]
pub(super) struct Function {
    pub(super) name: &'static str,
    /// The fewest and the most arguments.
    arity: (usize, usize),
    pub(super) body: Body,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Body {
    Case,
    Exists,
    MatchedTerms,
    Math(fn(f64) -> f64),
    Date(fn(Moment) -> i64),
    General(fn(&Arguments) -> Result<Value>),
}

const fn function(name: &'static str, fewest: usize, most: usize, body: Body) -> Function {
    let arity = (fewest, most);
    Function { name, arity, body }
}

static FUNCTIONS: &[Function] = {
    use Body::{Date, General, Math};
    &[
        function("case", 3, 3, Body::Case),
        function("exists", 1, 1, Body::Exists),
        function("matched_terms", 0, 1, Body::MatchedTerms),
        function("abs", 1, 1, Math(f64::abs)),
        function("ceil", 1, 1, Math(f64::ceil)),
        function("exp", 1, 1, Math(f64::exp)),
        function("floor", 1, 1, Math(f64::floor)),
        function("log", 1, 1, Math(f64::ln)),
        function("log2", 1, 1, Math(f64::log2)),
        function("sqrt", 1, 1, Math(f64::sqrt)),
        function("minute", 1, 1, Date(|at| at.start_of(60))),
        function("hour", 1, 1, Date(|at| at.start_of(3600))),
        function("day", 1, 1, Date(|at| at.start_of(calendar::DAY))),
        function("month", 1, 1, Date(Moment::start_of_month)),
        function("year", 1, 1, Date(|at| at.year().0)),
        function("dayofyear", 1, 1, Date(|at| at.year().1)),
        function("monthofyear", 1, 1, Date(|at| at.month().0)),
        function("dayofmonth", 1, 1, Date(|at| at.month().1 + 1)),
        function("dayofweek", 1, 1, Date(Moment::weekday)),
        function("timefmt", 1, 2, General(calendar::timefmt)),
        function("parsetime", 2, 2, General(calendar::parsetime)),
        function("geodistance", 2, 4, General(places::geodistance)),
        function("contains", 2, 2, General(strings::contains)),
        function("format", 1, 65535, General(strings::format)),
        function("lower", 1, 1, General(strings::lower)),
        function("upper", 1, 1, General(strings::upper)),
        function("split", 1, 3, General(strings::split)),
        function("startswith", 2, 2, General(strings::startswith)),
        function("strlen", 1, 1, General(strings::strlen)),
        function("substr", 3, 3, General(strings::substr)),
        function("to_number", 1, 1, General(strings::to_number)),
        function("to_str", 1, 1, General(strings::to_str)),
    ]
};

impl Function {
    /// The function of this name, if it takes `count` arguments.
    pub(super) fn find(name: &[u8], count: usize) -> Result<&'static Self> {
        let mut all = FUNCTIONS.iter();
        let function = (all.find(|it| name.eq_ignore_ascii_case(it.name.as_bytes())))
            .ok_or_else(|| Error::of(&[b"SEARCH_EXPR Unknown function name '", name, b"'"]))?;
        let wanted = match function.arity {
            (fewest, most) if (fewest..=most).contains(&count) => return Ok(function),
            (fewest, most) if fewest == most => most.to_string(),
            (fewest, most) => format!("between {fewest} and {most}"),
        };
        let rest = format!("' expects {wanted} arguments, but got {count}");
        Err(Error::of(&[
            b"SEARCH_EXPR Function '",
            name,
            rest.as_bytes(),
        ]))
    }
}

/// As many values as the function's arity allows.
pub(super) struct Arguments<'a> {
    pub(super) function: &'static str,
    pub(super) values: &'a [Cow<'a, Value>],
}

impl Arguments<'_> {
    pub(super) fn text(&self, at: usize) -> Result<&[u8]> {
        (self.values[at].as_text()).ok_or_else(|| self.wrong_type(at, "STRING(v, 0)"))
    }

    pub(super) fn text_or(&self, at: usize, default: &'static [u8]) -> Result<&[u8]> {
        self.values.get(at).map_or(Ok(default), |_| self.text(at))
    }

    pub(super) fn number(&self, at: usize) -> Result<f64> {
        match self.values[at].plain() {
            Value::Number(number) => Ok(*number),
            _ => Err(self.wrong_type(at, "TYPE(v, RSValueType_Number)")),
        }
    }

    /// The wording, and the numbers of the types, are those that RediSearch's clients see.
    pub(super) fn wrong_type(&self, at: usize, check: &str) -> Error {
        let kind = match self.values[at].plain() {
            Value::Number(_) => 1,
            Value::Text(_) => 2,
            Value::Null => 3,
            Value::Array(_) => 5,
            Value::Map(_) | Value::Matches(_) => 8,
        };
        Error::from(format!(
            "SEARCH_PARSE_ARGS Invalid type ({kind}) for argument {at} in function '{}'. \
             VALIDATE_ARG__{check} was false.",
            self.function
        ))
    }
}

pub(super) fn matched_terms(terms: Option<&Value>, arguments: &[Cow<Value>]) -> Value {
    let asked = arguments.first().and_then(|most| most.to_number());
    let most = (asked.filter(|most| (1.0..=MAX_TERMS).contains(most))).unwrap_or(MAX_TERMS);
    match terms.map(Value::elements) {
        None | Some([]) => Value::Null,
        Some(terms) => Value::Array(terms[..terms.len().min(most as usize)].into()),
    }
}
