//! The options that FT.SEARCH, FT.AGGREGATE and FT.HYBRID share.

use crate::Result;
use crate::definition::{Definition, KeyType};
use crate::query::NumericRange;
use crate::settings::{Scorer, SearchSettings};
use crate::text::{Circle, Language, Unit};
use crate::words::{Code, Fault, OfOption, Words, choose, parse_decimal, unsupported};

/// The values of `$name` in a query.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(foldhash::HashMap<Vec<u8>, Vec<u8>>);

impl Params {
    pub fn get(&self, name: &[u8]) -> Result<&[u8]> {
        let value = self.0.get(name).map(Vec::as_slice);
        value.ok_or_else(|| Code::ParamNotFound.around("Parameter not found `", name, "`"))
    }

    /// Reads what follows PARAMS.
    pub fn read(&mut self, words: &mut Words) -> Result {
        let list = words.list().of("PARAMS")?;
        if !self.0.is_empty() {
            return Err(Code::AddArgs
                .error("Multiple PARAMS are not allowed. Parameters can be defined only once"));
        }
        let (pairs @ [_, ..], []) = list.rest().as_chunks() else {
            return Err(Code::AddArgs.error("Parameters must be specified in PARAM VALUE pairs"));
        };
        for [name, value] in pairs {
            if self.0.insert(name.to_vec(), value.to_vec()).is_some() {
                return Err(Code::AddArgs.around("Duplicate parameter `", name, "`"));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CursorOptions {
    /// Rows in each reply.
    pub count: usize,
    pub max_idle_ms: u64,
}

impl CursorOptions {
    /// Reads what follows WITHCURSOR.
    pub fn read(words: &mut Words, settings: &SearchSettings) -> Result<Self> {
        let mut cursor = Self {
            count: 1000,
            max_idle_ms: settings.cursor_max_idle_ms,
        };
        while let Some(option) = words.one_of(&["COUNT", "MAXIDLE"]) {
            let value: u32 = words.at_least(1).of(option)?;
            match option {
                "COUNT" => cursor.count = value as usize,
                _ => cursor.max_idle_ms = settings.cursor_max_idle_ms.min(value.into()),
            }
        }
        Ok(cursor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub offset: usize,
    /// With 0, only the number of results is wanted.
    pub count: usize,
}

impl Limit {
    /// Reads what follows LIMIT. `max_count` is the setting for the command's results.
    pub fn read(words: &mut Words, max_count: usize, settings: &SearchSettings) -> Result<Self> {
        if words.len() < 2 {
            return Err(Code::ParseArgs.error("LIMIT requires two arguments"));
        }
        let (Ok(offset), Ok(count)) = (words.integer(), words.integer()) else {
            return Err(Code::ParseArgs.error("LIMIT needs two numeric arguments"));
        };
        let max_offset = settings.max_search_results;
        if count == 0 && offset != 0 {
            Err(Code::LimitOver.error("The `offset` of the LIMIT must be 0 when `num` is 0"))
        } else if count > max_count {
            Err(Code::LimitOver.error(format!("LIMIT exceeds maximum of {max_count}")))
        } else if offset > max_offset {
            Err(Code::LimitOver.error(format!("OFFSET exceeds maximum of {max_offset}")))
        } else {
            Ok(Self { offset, count })
        }
    }
}

/// FILTER and GEOFILTER of FT.SEARCH, each with the name of its field.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    Numeric(Vec<u8>, NumericRange),
    Geo(Vec<u8>, Circle),
}

impl Filter {
    /// Reads what follows GEOFILTER.
    pub(super) fn read_geo(words: &mut Words) -> Result<Self> {
        let Ok(&[field, longitude, latitude, radius, unit]) =
            words.slice(5).map(|five| five.rest())
        else {
            return Err(Code::ParseArgs.error("GEOFILTER requires 5 arguments"));
        };
        let number = |word, name| parse_decimal(word).ok_or(Fault::Unparsable).of(name);
        let circle = Circle {
            longitude: number(longitude, "<lon>")?,
            latitude: number(latitude, "<lat>")?,
            radius: number(radius, "<radius>")?,
            unit: Unit::named(unit)
                .ok_or_else(|| Code::ParseArgs.around("Unknown distance unit ", unit, ""))?,
        };
        Ok(Self::Geo(field.to_vec(), circle))
    }

    /// Reads what follows FILTER.
    pub(super) fn read_numeric(words: &mut Words) -> Result<Self> {
        let Ok(&[field, min, max]) = words.slice(3).map(|three| three.rest()) else {
            return Err(Code::ParseArgs.error("FILTER requires 3 arguments"));
        };
        Ok(Self::Numeric(
            field.to_vec(),
            NumericRange::parse(min, max)?,
        ))
    }
}

/// Everything that a query is resolved with, and the flags that shape its reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub dialect: u8,
    pub params: Params,
    /// 0 is no limit.
    pub timeout_ms: u64,
    /// Words are expanded to their stems.
    pub stems: bool,
    /// Words are expanded to their synonym groups.
    pub synonyms: bool,
    pub verbatim: bool,
    pub no_stop_words: bool,
    /// The index's, if none is given.
    pub language: Option<Language>,
    pub in_fields: Vec<Vec<u8>>,
    pub in_keys: Option<Vec<Vec<u8>>>,
    pub filters: Vec<Filter>,
    pub slop: Option<u32>,
    pub in_order: bool,
    pub scorer: Scorer,
    pub tanh_factor: u64,
    /// What HAMMING compares payloads with.
    pub payload: Option<Vec<u8>>,
    /// It is an FT.SEARCH that orders by score, or that marks its matches.
    pub ranks: bool,
    pub with_scores: bool,
    pub explain_score: bool,
    pub add_scores: bool,
    pub with_sort_keys: bool,
    pub with_payloads: bool,
    pub no_content: bool,
    /// The last of WITHCOUNT and WITHOUTCOUNT.
    pub with_count: Option<bool>,
    /// FORMAT EXPAND: JSON values are given as RESP3 values.
    pub expand: bool,
    pub cursor: Option<CursorOptions>,
}

impl Options {
    pub fn new(settings: &SearchSettings) -> Self {
        Self {
            dialect: settings.dialect,
            params: Params::default(),
            timeout_ms: settings.timeout_ms,
            stems: true,
            synonyms: true,
            verbatim: false,
            no_stop_words: false,
            language: None,
            in_fields: Vec::new(),
            in_keys: None,
            filters: Vec::new(),
            slop: None,
            in_order: false,
            scorer: settings.scorer,
            tanh_factor: settings.tanh_factor,
            payload: None,
            with_scores: false,
            explain_score: false,
            ranks: false,
            add_scores: false,
            with_sort_keys: false,
            with_payloads: false,
            no_content: false,
            with_count: None,
            expand: false,
            cursor: None,
        }
    }

    /// Reads one option of those that FT.AGGREGATE takes only before its first LOAD, GROUPBY, APPLY or FILTER,
    /// if one is next: VERBATIM, SCORER, LANGUAGE, ADDSCORES and the like.
    pub fn read_leading(&mut self, words: &mut Words) -> Result<bool> {
        let flags = [
            ("VERBATIM", &mut self.verbatim),
            ("NOSTOPWORDS", &mut self.no_stop_words),
            ("INORDER", &mut self.in_order),
            ("WITHSCORES", &mut self.with_scores),
            ("EXPLAINSCORE", &mut self.explain_score),
            ("ADDSCORES", &mut self.add_scores),
            ("WITHSORTKEYS", &mut self.with_sort_keys),
            ("WITHPAYLOADS", &mut self.with_payloads),
            ("NOCONTENT", &mut self.no_content),
        ];
        if let Some((_, flag)) = flags.into_iter().find(|(name, _)| words.keyword(name)) {
            *flag = true;
        } else if let Ok(with_count) = words.choice(&[("WITHCOUNT", true), ("WITHOUTCOUNT", false)])
        {
            self.with_count = Some(with_count);
        } else if words.keyword("INFIELDS") {
            self.in_fields = words.list().of("INFIELDS")?.map(<[u8]>::to_vec).collect();
        } else if words.keyword("INKEYS") {
            self.in_keys = Some(words.list().of("INKEYS")?.map(<[u8]>::to_vec).collect());
        } else if words.keyword("SLOP") {
            let slop = words.double().of("SLOP")? as i32;
            self.slop = slop.try_into().ok();
        } else if words.keyword("LANGUAGE") {
            let language = Language::named(words.word().of("LANGUAGE")?)?;
            self.language = Some(language.ok_or_else(|| Code::QueryBad.error("No such language"))?);
        } else if words.keyword("SCORER") {
            self.set_scorer(words.word().of("SCORER")?)?;
        } else if words.keyword("PAYLOAD") {
            self.payload = Some(words.word().of("PAYLOAD")?.to_vec());
        } else if words.keyword("EXPANDER") {
            (self.stems, self.synonyms) = match words.word().of("EXPANDER")? {
                b"DEFAULT" => (true, true),
                b"PHONETIC" => return Err(unsupported("PHONETIC")),
                name => (name == b"SBSTEM", name == b"SYNONYM"),
            };
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn set_scorer(&mut self, name: &[u8]) -> Result {
        self.scorer = Scorer::named(name)
            .ok_or_else(|| Code::QueryBad.around("No such scorer ", name, ""))?;
        Ok(())
    }

    /// Reads one option of those that may come anywhere, if one is next: PARAMS, DIALECT, TIMEOUT, FORMAT,
    /// WITHCURSOR and BM25STD_TANH_FACTOR.
    pub fn read_anywhere(&mut self, words: &mut Words, settings: &SearchSettings) -> Result<bool> {
        let options = [
            "PARAMS",
            "DIALECT",
            "TIMEOUT",
            "FORMAT",
            "WITHCURSOR",
            "BM25STD_TANH_FACTOR",
        ];
        let Some(option) = words.one_of(&options) else {
            return Ok(false);
        };
        let bad = |message: &str| Code::ParseArgs.error(message);
        match (option, words.peek()) {
            ("PARAMS", _) => self.params.read(words)?,
            ("WITHCURSOR", _) => self.cursor = Some(CursorOptions::read(words, settings)?),
            ("TIMEOUT", None) => return Err(bad("Need argument for TIMEOUT")),
            ("FORMAT", None) => return Err(Code::ValueBad.error("Need an argument for FORMAT")),
            (_, None) => return Err(bad(&format!("Need an argument for {option}"))),
            ("TIMEOUT", _) => {
                self.timeout_ms = words
                    .integer()
                    .map_err(|_| bad("TIMEOUT requires a non negative integer"))?;
            }
            ("DIALECT", _) => {
                let dialect = words.at_least(1).ok().filter(|dialect| *dialect <= 4);
                self.dialect = dialect
                    .ok_or_else(|| bad("DIALECT requires a non negative integer >=1 and <= 4"))?;
                if self.expand && self.dialect < 3 {
                    return Err(
                        Code::LimitOver.error("EXPAND format requires dialect 3 or greater")
                    );
                }
            }
            ("FORMAT", Some(format)) => {
                let expand = choose(&[("EXPAND", true), ("STRING", false)], format);
                self.expand = expand.ok_or_else(|| {
                    Code::ParseArgs.around("FORMAT ", format, " is not supported")
                })?;
                words.next();
            }
            _ => {
                let bad = |_| bad("BM25STD_TANH_FACTOR must be between 1 and 10000 inclusive");
                self.tanh_factor = words.at_least(1).map_err(bad)?;
            }
        }
        Ok(true)
    }

    /// Refuses options that do not go with each other, with the index or with the protocol.
    pub fn check(&self, definition: &Definition, resp3: bool) -> Result {
        if self.with_count == Some(true) && self.cursor.is_some() {
            Err(Code::ParseArgs
                .error("FT.AGGREGATE does not support using WITHCOUNT and WITHCURSOR together"))
        } else if self.explain_score && !self.with_scores {
            Err(Code::ParseArgs.error("EXPLAINSCORE must be accompanied with WITHSCORES"))
        } else if self.expand && !resp3 {
            Err(Code::ValueBad.error("EXPAND format is only supported with RESP3"))
        } else if self.expand && definition.key_type != KeyType::Json {
            Err(Code::ValueBad.error("EXPAND format is only supported with JSON"))
        } else {
            Ok(())
        }
    }

    /// Whether a JSON path gives all of its values, rather than the first.
    pub fn returns_all_values(&self) -> bool {
        self.dialect >= 3 || self.expand
    }
}
