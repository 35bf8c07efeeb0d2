//! A cursor over the arguments of a search command, and the codes that its errors begin with.

use tessera_protocol::{parse_double, parse_integer};

use crate::{Error, Result};

macro_rules! codes {
    ($($code:ident $prefix:literal)*) => {
        /// The first word of an error reply.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $(#[doc = concat!("`SEARCH_", $prefix, "`")] $code,)*
        }

        impl Code {
            fn prefix(self) -> &'static str {
                match self {
                    $(Self::$code => concat!("SEARCH_", $prefix, " "),)*
                }
            }
        }
    };
}

codes! {
    AddArgs "ADD_ARGS"
    AdhocBatchSize "ADHOC_BATCH_SIZE_IRRELEVANT"
    AdhocEfRuntime "ADHOC_EF_RUNTIME_IRRELEVANT"
    AliasConflict "ALIAS_CONFLICT"
    ArgUnrecognized "ARG_UNRECOGNIZED"
    AttrBad "ATTR_BAD"
    Expr "EXPR"
    FieldDup "FIELD_DUP"
    Generic "GENERIC"
    GeoCoordinatesInvalid "GEO_COORDINATES_INVALID"
    HybridAttrNonHybrid "HYBRID_ATTR_NON_HYBRID"
    HybridPolicyBad "HYBRID_POLICY_BAD"
    IndexExists "INDEX_EXISTS"
    IndexNotFound "INDEX_NOT_FOUND"
    JsonTypeInvalid "JSON_TYPE_INVALID"
    LimitOver "LIMIT_OVER"
    NumericValueInvalid "NUMERIC_VALUE_INVALID"
    OutOfMemory "INDEX_BG_OOM_FAIL"
    OptionBad "OPTION_BAD"
    OptionInvalid "OPTION_INVALID"
    OrderOptionBad "ORDER_OPTION_BAD"
    ParamDup "PARAM_DUP"
    ParamNotFound "PARAM_NOT_FOUND"
    ParseArgs "PARSE_ARGS"
    PathBad "PATH_BAD"
    PropNotFound "PROP_NOT_FOUND"
    QueryBad "QUERY_BAD"
    RangeAttrNonRange "RANGE_ATTR_NON_RANGE"
    ReducerNotFound "REDUCER_NOT_FOUND"
    Syntax "SYNTAX"
    Timeout "TIMEOUT"
    TypeUnsupported "TYPE_UNSUP"
    ValueBad "VALUE_BAD"
    ValueNotFound "VALUE_NOT_FOUND"
    VectorBlobSizeMismatch "VECTOR_BLOB_SIZE_MISMATCH"
    VectorLenBad "VECTOR_LEN_BAD"
    VectorNotAllowed "VECTOR_NOT_ALLOWED"
    WeightNotAllowed "WEIGHT_NOT_ALLOWED"
}

impl Code {
    pub fn error(self, message: impl AsRef<[u8]>) -> Error {
        Error::of(&[self.prefix().as_bytes(), message.as_ref()])
    }

    /// An error whose message has a client's bytes between two texts.
    pub fn around(self, before: &str, bytes: &[u8], after: &str) -> Error {
        self.error([before.as_bytes(), bytes, after.as_bytes()].concat())
    }
}

/// The error for a feature of RediSearch that Tessera lacks.
pub fn unsupported(feature: &str) -> Error {
    Code::TypeUnsupported.error(format!("{feature} is not supported by Tessera"))
}

/// Why an argument could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Unparsable,
    OutOfBounds,
    Unknown,
}

impl Fault {
    pub fn text(self) -> &'static str {
        match self {
            Self::Missing => "Expected an argument, but none provided",
            Self::Unparsable => "Could not convert argument to expected type",
            Self::OutOfBounds => "Value is outside acceptable bounds",
            Self::Unknown => "Unknown argument",
        }
    }

    /// `Bad arguments for OPTION: …`
    pub fn of(self, option: &str) -> Error {
        Code::ParseArgs.error(format!("Bad arguments for {option}: {}", self.text()))
    }
}

pub type Read<T> = std::result::Result<T, Fault>;

/// Turns a [`Fault`] into the usual error: `words.list().of("PREFIX")?`.
pub trait OfOption<T> {
    fn of(self, option: &str) -> Result<T>;
}

impl<T> OfOption<T> for Read<T> {
    fn of(self, option: &str) -> Result<T> {
        self.map_err(|fault| fault.of(option))
    }
}

/// The arguments that are still to be read. Reading a number or a choice moves on only if it succeeds.
#[derive(Clone, Debug)]
pub struct Words<'a> {
    all: &'a [&'a [u8]],
    position: usize,
}

impl<'a> Words<'a> {
    pub fn new(all: &'a [&'a [u8]]) -> Self {
        Self { all, position: 0 }
    }

    pub fn rest(&self) -> &'a [&'a [u8]] {
        &self.all[self.position..]
    }

    pub fn len(&self) -> usize {
        self.rest().len()
    }

    pub fn is_empty(&self) -> bool {
        self.rest().is_empty()
    }

    /// How many arguments have been read.
    pub fn position(&self) -> usize {
        self.position
    }

    pub fn peek(&self) -> Option<&'a [u8]> {
        self.rest().first().copied()
    }

    /// Takes the next argument if it is `keyword`, in any case.
    pub fn keyword(&mut self, keyword: &str) -> bool {
        self.choice(&[(keyword, ())]).is_ok()
    }

    /// Takes the next argument if it is one of `keywords`, and gives it as it is spelled there.
    pub fn one_of<'k>(&mut self, keywords: &[&'k str]) -> Option<&'k str> {
        keywords
            .iter()
            .copied()
            .find(|keyword| self.keyword(keyword))
    }

    /// The value whose name is the next argument, in any case.
    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Read<T> {
        self.read(|word| choose(choices, word).ok_or(Fault::Unknown))
    }

    pub fn word(&mut self) -> Read<&'a [u8]> {
        self.next().ok_or(Fault::Missing)
    }

    /// A whole number that fits `T`. It may be written as a double, such as `1e3`.
    pub fn integer<T: TryFrom<i64>>(&mut self) -> Read<T> {
        self.at_least(i64::MIN)
    }

    pub fn at_least<T: TryFrom<i64>>(&mut self, min: i64) -> Read<T> {
        self.read(|word| {
            let whole = |value: &f64| value.fract() == 0.0 && value.abs() <= i64::MAX as f64;
            let value = parse_integer(word)
                .or_else(|| parse_double(word).filter(whole).map(|value| value as i64))
                .ok_or(Fault::Unparsable)?;
            let fitting = T::try_from(value).ok().filter(|_| value >= min);
            fitting.ok_or(Fault::OutOfBounds)
        })
    }

    pub fn double(&mut self) -> Read<f64> {
        self.read(|word| parse_double(word).ok_or(Fault::Unparsable))
    }

    /// A count, and then that many arguments.
    pub fn list(&mut self) -> Read<Self> {
        let count = self.integer::<u32>()?;
        self.slice(count as usize)
    }

    /// The next `count` arguments.
    pub fn slice(&mut self, count: usize) -> Read<Self> {
        let slice = self.rest().get(..count).ok_or(Fault::Missing)?;
        self.position += count;
        Ok(Self::new(slice))
    }

    /// The error for a next argument that means nothing in `place`. For FT.SEARCH and FT.AGGREGATE that
    /// is `<main>`, and the cursor begins at the query.
    pub fn unknown(&self, place: &str) -> Error {
        let after = format!("` at position {} for {place}", self.position);
        Code::ArgUnrecognized.around(
            "Unknown argument `",
            self.peek().unwrap_or_default(),
            &after,
        )
    }

    fn read<T>(&mut self, parse: impl FnOnce(&[u8]) -> Read<T>) -> Read<T> {
        let value = parse(self.peek().ok_or(Fault::Missing)?)?;
        self.position += 1;
        Ok(value)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.peek().inspect(|_| self.position += 1)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.rest().len(), Some(self.rest().len()))
    }
}

/// The value that has this name, in any case.
pub fn choose<T: Copy>(choices: &[(&str, T)], name: &[u8]) -> Option<T> {
    let named = |choice: &&(&str, T)| name.eq_ignore_ascii_case(choice.0.as_bytes());
    choices.iter().find(named).map(|choice| choice.1)
}

/// The name of a value in a table that lists every value.
pub(crate) fn name_in<T: PartialEq>(choices: &[(&'static str, T)], value: &T) -> &'static str {
    let found = choices.iter().find(|choice| choice.1 == *value);
    found.map_or("", |choice| choice.0)
}

/// A decimal number or an infinity, as queries and positions write them. No text is 0.
pub(crate) fn parse_decimal(text: &[u8]) -> Option<f64> {
    if text.is_empty() {
        return Some(0.0);
    }
    let value: f64 = str::from_utf8(text.trim_ascii_start()).ok()?.parse().ok()?;
    (!value.is_nan()).then_some(value)
}

#[cfg(test)]
pub(crate) fn split(line: &str) -> Vec<&[u8]> {
    line.split_whitespace().map(str::as_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_read_leaves_the_argument() {
        let all = split("1e3 -1 1.5 limit 2 a");
        let mut words = Words::new(&all);
        assert_eq!(words.integer::<u8>(), Err(Fault::OutOfBounds));
        assert_eq!(words.integer(), Ok(1000));
        assert_eq!(words.at_least::<i64>(0), Err(Fault::OutOfBounds));
        assert_eq!(words.integer(), Ok(-1));
        assert_eq!(words.integer::<i64>(), Err(Fault::Unparsable));
        assert_eq!(words.double(), Ok(1.5));
        let unknown = "SEARCH_ARG_UNRECOGNIZED Unknown argument `limit` at position 3 for <main>";
        assert_eq!(words.unknown("<main>"), unknown.into());
        assert_eq!(words.one_of(&["SLOP", "LIMIT"]), Some("LIMIT"));
        assert_eq!(words.list().err(), Some(Fault::Missing));
    }
}
