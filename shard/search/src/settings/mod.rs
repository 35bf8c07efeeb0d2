//! The options of FT.CONFIG, which are also the `search-*` settings of CONFIG.
//!
//! A value is kept as CONFIG writes it: a number, `yes` or `no`, or a word.

mod table;

use tessera_protocol::Reply;

pub use table::OPTIONS;

use crate::words::{Code, Fault, Words, choose, name_in, unsupported};
use crate::{Error, Result};

/// The most results that a search or an aggregate can be allowed. FT.CONFIG shows it as `unlimited`.
pub const UNLIMITED_RESULTS: usize = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Scorer {
    Bm25Std,
    Bm25StdNorm,
    Bm25StdTanh,
    Bm25,
    TfIdf,
    TfIdfDocNorm,
    DisMax,
    DocScore,
    Hamming,
}

impl Scorer {
    const NAMES: [(&str, Self); 9] = [
        ("BM25STD", Self::Bm25Std),
        ("BM25STD.NORM", Self::Bm25StdNorm),
        ("BM25STD.TANH", Self::Bm25StdTanh),
        ("BM25", Self::Bm25),
        ("TFIDF", Self::TfIdf),
        ("TFIDF.DOCNORM", Self::TfIdfDocNorm),
        ("DISMAX", Self::DisMax),
        ("DOCSCORE", Self::DocScore),
        ("HAMMING", Self::Hamming),
    ];

    /// A scorer's name is in capitals.
    pub fn named(name: &[u8]) -> Option<Self> {
        choose(&Self::NAMES, name).filter(|scorer| scorer.name().as_bytes() == name)
    }

    pub fn name(self) -> &'static str {
        name_in(&Self::NAMES, &self)
    }
}

/// The options that change results or limits.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SearchSettings {
    pub dialect: u8,
    /// 0 is no limit.
    pub timeout_ms: u64,
    /// The fewest bytes in a prefix, a suffix or an infix.
    pub min_prefix: usize,
    pub max_expansions: usize,
    pub max_search_results: usize,
    pub max_aggregate_results: usize,
    /// The fewest bytes in a token that is indexed under its stem too.
    pub min_stem_len: usize,
    pub scorer: Scorer,
    pub cursor_max_idle_ms: u64,
    pub cursors_per_index: usize,
    /// How many positions lie between the values of a TEXT field.
    pub multi_text_slop: u32,
    pub tanh_factor: u64,
    /// FT.PROFILE reports times.
    pub profile_clock: bool,
}

impl Default for SearchSettings {
    fn default() -> Self {
        Self {
            dialect: 1,
            timeout_ms: 500,
            min_prefix: 2,
            max_expansions: 200,
            max_search_results: 1_000_000,
            max_aggregate_results: UNLIMITED_RESULTS,
            min_stem_len: 4,
            scorer: Scorer::Bm25Std,
            cursor_max_idle_ms: 300_000,
            cursors_per_index: 128,
            multi_text_slop: 100,
            tanh_factor: 4,
            profile_clock: true,
        }
    }
}

/// The values that an option takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The least and the greatest.
    Integer(i64, i64),
    /// `yes` or `no`, which FT.CONFIG spells `true` and `false`.
    Flag,
    Choice(&'static [&'static str]),
    Text,
}

#[derive(Clone, Copy, Debug)]
pub struct SearchOption {
    /// Its names in FT.CONFIG. Some options have none.
    pub names: &'static [&'static str],
    /// Its name in CONFIG.
    pub setting: Option<&'static str>,
    pub kind: Kind,
    pub default: &'static str,
    /// It can be set only at start-up.
    pub immutable: bool,
    /// What it does, or why it does nothing.
    pub about: &'static str,
    /// Stores a value that is valid for `kind`. An option that has none has no effect.
    pub apply: Option<fn(&mut SearchSettings, &str)>,
}

impl SearchOption {
    /// The option that FT.CONFIG knows by this name.
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        let is = |known: &&str| name.eq_ignore_ascii_case(known.as_bytes());
        OPTIONS.iter().find(|option| option.names.iter().any(is))
    }

    /// Reads `FT.CONFIG SET name …`, and gives the option and its new value. If words are left over, the
    /// value is set all the same, and the reply is the status `EXCESSARGS`.
    pub fn read_set(name: &[u8], words: &mut Words) -> Result<(&'static Self, String)> {
        let option =
            Self::named(name).ok_or_else(|| Code::OptionInvalid.error("Invalid option"))?;
        if option.immutable {
            return Err(Code::OptionBad.error("Not modifiable at runtime"));
        }
        Ok((option, option.read_value(name, words)?))
    }

    /// Reads the next argument of `loadmodule`, and its value. An error repeats neither, since one may be a
    /// password.
    pub fn read_argument(words: &mut Words) -> Result<(&'static Self, String)> {
        let (number, name) = (Words::position(words) + 1, words.next().unwrap_or_default());
        let unknown = || format!("argument {number} is not an option of RediSearch");
        let option = Self::named(name).ok_or_else(unknown)?;
        let value = option.read_value(name, words);
        let with_name = |error: Error| Error::of(&[option.key().as_bytes(), b": ", &error.0]);
        Ok((option, value.map_err(with_name)?))
    }

    /// Its name in CONFIG, or else its first in FT.CONFIG.
    pub fn key(&self) -> &'static str {
        self.setting.unwrap_or_else(|| self.names[0])
    }

    fn read_value(&self, name: &[u8], words: &mut Words) -> Result<String> {
        let bad = |fault: Fault| Code::ParseArgs.error(fault.text());
        match &name.to_ascii_uppercase()[..] {
            b"NOGC" | b"NO_MEM_POOLS" | b"FORK_GC_CLEAN_NUMERIC_EMPTY_NODES" => {
                return Ok("yes".into());
            }
            b"PARTIAL_INDEXED_DOCS" => {
                let is_on = words.at_least::<u64>(0).map_err(bad)? > 0;
                return Ok(if is_on { "yes" } else { "no" }.into());
            }
            b"OSS_GLOBAL_PASSWORD" => return words.word().map(|_| "*******".into()).map_err(bad),
            b"UPGRADE_INDEX" => return Err(unsupported("An index of RediSearch 1")),
            _ => {}
        }
        Ok(match self.kind {
            Kind::Integer(_, max) if self.limits_results() => {
                let value: i64 = words.integer().map_err(bad)?;
                if value < 0 { max } else { value.min(max) }.to_string()
            }
            Kind::Integer(min, max) => match words.at_least::<i64>(min).map_err(bad)? {
                value if value <= max => value.to_string(),
                _ if self.names == ["DEFAULT_DIALECT"] => {
                    let message = format!("Default dialect version cannot be higher than {max}");
                    return Err(Code::ValueBad.error(message));
                }
                _ => return Err(bad(Fault::OutOfBounds)),
            },
            Kind::Flag => {
                let flag = choose(
                    &[("true", "yes"), ("false", "no")],
                    words.word().map_err(bad)?,
                );
                flag.ok_or_else(|| bad(Fault::Unparsable))?.to_owned()
            }
            Kind::Choice(_) if words.is_empty() => return Err(bad(Fault::Missing)),
            Kind::Choice(choices) => {
                let what = match self.names[0] {
                    "DEFAULT_SCORER" => "default scorer",
                    name => name,
                };
                let invalid = || Code::ValueBad.error(format!("Invalid {what} value"));
                words.one_of(choices).ok_or_else(invalid)?.to_owned()
            }
            Kind::Text => String::from_utf8_lossy(words.word().map_err(bad)?).into_owned(),
        })
    }

    fn limits_results(&self) -> bool {
        self.kind == Kind::Integer(0, UNLIMITED_RESULTS as i64)
    }

    fn shown<'v>(&self, value: &'v str) -> Option<&'v str> {
        match (self.kind, value) {
            (Kind::Flag, "yes") => Some("true"),
            (Kind::Flag, _) => Some("false"),
            (Kind::Text, "") => None,
            _ if self.limits_results() && value.parse() == Ok(UNLIMITED_RESULTS) => {
                Some("unlimited")
            }
            _ => Some(value),
        }
    }
}

/// Replies to `FT.CONFIG GET name`, or with `help` to `FT.CONFIG HELP name`. The name may be `*`.
pub fn reply_options(
    name: &[u8],
    help: bool,
    value_of: impl Fn(&SearchOption) -> String,
    reply: &mut Reply,
) {
    let found: Vec<_> = OPTIONS
        .iter()
        .flat_map(|option| option.names.iter().map(move |known| (known, option)))
        .filter(|(known, _)| name == b"*" || name.eq_ignore_ascii_case(known.as_bytes()))
        .collect();
    if reply.is_resp3() {
        reply.map(found.len());
    } else {
        reply.array(found.len());
    }
    for (name, option) in found {
        if !reply.is_resp3() {
            reply.array(if help { 5 } else { 2 });
        }
        reply.status(name);
        if help {
            if reply.is_resp3() {
                reply.map(2);
            }
            reply.status("Description");
            reply.status(match option.apply {
                Some(_) => option.about.to_owned(),
                None => format!("No effect. {}.", option.about),
            });
            reply.status("Value");
        }
        reply.bulk_or_null(option.shown(&value_of(option)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::split;

    fn set(name: &str, value: &str) -> Result<String> {
        let set = SearchOption::read_set(name.as_bytes(), &mut Words::new(&split(value)));
        set.map(|(_, value)| value)
    }

    #[test]
    fn the_table_has_the_defaults_of_the_struct() {
        for option in OPTIONS {
            let mut settings = SearchSettings::default();
            option
                .apply
                .inspect(|apply| apply(&mut settings, option.default));
            assert_eq!(settings, SearchSettings::default(), "{option:?}");
            assert!(match option.kind {
                Kind::Integer(min, max) => (min..=max).contains(&option.default.parse().unwrap()),
                Kind::Flag => ["yes", "no"].contains(&option.default),
                Kind::Choice(choices) => choices.contains(&option.default),
                Kind::Text => true,
            });
        }
    }

    #[test]
    fn values_are_checked_and_spelled_as_config_spells_them() {
        assert_eq!(set("maxsearchresults", "-1").unwrap(), "2147483648");
        assert_eq!(set("_PRINT_PROFILE_CLOCK", "FALSE").unwrap(), "no");
        assert_eq!(set("ON_TIMEOUT", "FAIL").unwrap(), "fail");
        assert_eq!(
            set("ON_TIMEOUT", "wait"),
            Err("SEARCH_VALUE_BAD Invalid ON_TIMEOUT value".into())
        );
        assert_eq!(
            set("NOGC", "true"),
            Err("SEARCH_OPTION_BAD Not modifiable at runtime".into())
        );
        assert!(set("DEFAULT_DIALECT", "5").is_err());
    }
}
