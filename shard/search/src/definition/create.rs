//! FT.CREATE and FT.ALTER.

use super::{
    Checks, Definition, Field, FieldKind, KeyType, MAX_FIELDS, MAX_PREFIXES, MAX_TEXT_FIELDS,
};
use crate::Result;
use crate::text::{Language, StopWords};
use crate::words::{Code, OfOption, Words, choose, parse_decimal};

/// FT.ALTER adds no TEXT field beyond this many, unless the index is wide.
const NARROW_TEXT_FIELDS: usize = 32;

impl Definition {
    /// Reads `FT.CREATE name arguments…`. It takes all that Redis does: see [`Self::lacks`].
    pub fn create(name: &[u8], arguments: &[&[u8]], checks: &impl Checks) -> Result<Self> {
        let mut words = Words::new(arguments);
        let mut definition = Self::new(name);
        while definition.read_option(&mut words, checks)? {}
        if definition.wide && !definition.field_masks {
            return Err(Code::QueryBad.error("MAXTEXTFIELDS cannot be used with NOFIELDS"));
        }
        if definition.prefixes.is_empty() {
            definition.prefixes.push(Vec::new());
        }
        if !words.keyword("SCHEMA") {
            return Err(match words.peek() {
                Some(word) => Code::ArgUnrecognized.around("Unknown argument `", word, "`"),
                None => Code::ParseArgs.error("No schema found"),
            });
        }
        if words.is_empty() {
            return Err(Code::ParseArgs.error("Fields arguments are missing"));
        }
        definition.read_fields(words, checks)?;
        definition.wide |= definition.is_too_narrow();
        Ok(definition)
    }

    /// Reads `FT.ALTER name arguments…`, and tells whether existing keys are to be indexed again. An error
    /// changes nothing. With `if_new`, as in `_FT._ALTERIFNX`, nor does a first field that exists.
    pub fn alter(
        &mut self,
        arguments: &[&[u8]],
        if_new: bool,
        checks: &impl Checks,
    ) -> Result<bool> {
        let mut words = Words::new(arguments);
        let scan = !words.keyword("SKIPINITIALSCAN");
        if !words.keyword("SCHEMA") {
            return Err("ALTER must be followed by SCHEMA".into());
        }
        if !words.keyword("ADD") {
            return Err("Unknown action passed to ALTER SCHEMA".into());
        }
        if words.is_empty() {
            return Err("No fields provided".into());
        }
        if if_new && self.field(read_names(&mut words.clone())?.1).is_some() {
            return Ok(false);
        }
        let before = self.fields.len();
        let mut added = self.read_fields(words, checks);
        if added.is_ok() && self.is_too_narrow() {
            let message = "Cannot add more fields. Declare index with wide fields to allow adding unlimited fields";
            added = Err(Code::LimitOver.error(message));
        }
        added.inspect_err(|_| self.fields.truncate(before))?;
        Ok(scan)
    }

    fn is_too_narrow(&self) -> bool {
        !self.wide && self.field_masks && self.text_field_count() > NARROW_TEXT_FIELDS
    }

    fn text_field_count(&self) -> usize {
        self.text_fields(|_| true).count_ones() as usize
    }

    /// Reads one option of the index, if one is next.
    fn read_option(&mut self, words: &mut Words, checks: &impl Checks) -> Result<bool> {
        let valued = [
            "ON",
            "FILTER",
            "LANGUAGE",
            "LANGUAGE_FIELD",
            "SCORE",
            "SCORE_FIELD",
            "PAYLOAD_FIELD",
            "INDEXALL",
        ];
        if let Some(option) = words.one_of(&valued) {
            self.set(option, words.word().of(option)?, checks)?;
        } else if words.keyword("PREFIX") {
            let prefixes = words.list().of("PREFIX")?;
            if prefixes.len() > MAX_PREFIXES {
                let count = prefixes.len();
                let message = format!(
                    "Number of prefixes ({count}) exceeds maximum allowed ({MAX_PREFIXES})"
                );
                return Err(Code::LimitOver.error(message));
            }
            self.prefixes = prefixes.map(<[u8]>::to_vec).collect();
        } else if words.keyword("STOPWORDS") {
            self.stop_words = StopWords::new(words.list().of("STOPWORDS")?);
        } else if words.keyword("TEMPORARY") {
            let seconds: i64 = words.integer().of("TEMPORARY")?;
            self.temporary_ms =
                (seconds != -1).then(|| seconds.clamp(0, i64::MAX / 1000) as u64 * 1000);
        } else if words.keyword("NOOFFSETS") {
            (self.offsets, self.highlighting) = (false, false);
        } else if words.keyword("NOHL") {
            self.highlighting = false;
        } else if words.keyword("NOFIELDS") {
            self.field_masks = false;
        } else if words.keyword("NOFREQS") {
            self.frequencies = false;
        } else if words.keyword("MAXTEXTFIELDS") {
            self.wide = true;
        } else if words.keyword("SKIPINITIALSCAN") {
            self.skip_initial_scan = true;
        } else {
            // These mean nothing in RediSearch either.
            return Ok(words.one_of(&["ASYNC", "NOSCOREIDX"]).is_some());
        }
        Ok(true)
    }

    fn set(&mut self, option: &str, value: &[u8], checks: &impl Checks) -> Result {
        let invalid = |what| Code::AddArgs.around("Invalid ", what, "");
        match option {
            "ON" => {
                let invalid = || Code::AddArgs.around("Invalid rule type: ", value, "");
                self.key_type = choose(&KeyType::NAMES, value).ok_or_else(invalid)?;
            }
            "FILTER" => {
                checks.filter(value)?;
                self.filter = Some(value.to_vec());
            }
            "LANGUAGE" => {
                self.language = Language::of_redis(value).ok_or_else(|| invalid(b"language"))?
            }
            "SCORE" => {
                let score = parse_decimal(value)
                    .filter(|score| !value.is_empty() && (0.0..=1.0).contains(score));
                self.score = score.ok_or_else(|| invalid(b"score"))?;
            }
            "INDEXALL" => {
                let enabled = choose(&[("ENABLE", true), ("DISABLE", false)], value);
                self.index_all = enabled
                    .ok_or_else(|| invalid(b"argument for `INDEXALL`, use ENABLE/DISABLE"))?;
            }
            "LANGUAGE_FIELD" => self.language_field = Some(value.to_vec()),
            "SCORE_FIELD" => self.score_field = Some(value.to_vec()),
            _ => self.payload_field = Some(value.to_vec()),
        }
        Ok(())
    }

    fn read_fields(&mut self, mut words: Words, checks: &impl Checks) -> Result {
        while !words.is_empty() {
            let (path, name) = read_names(&mut words)?;
            self.check_room_for(name)?;
            let mut field = Field::read(name, path, self.key_type, &mut words)?;
            if self.key_type == KeyType::Json {
                self.inspect_path(&mut field, checks)?;
            }
            self.add_field(field)?;
        }
        Ok(())
    }

    /// Redis refuses a bad path only where it needs the path's shape. Elsewhere one selects nothing.
    fn inspect_path(&self, field: &mut Field, checks: &impl Checks) -> Result {
        let renames = self
            .fields
            .iter()
            .chain([&*field])
            .any(|field| field.name != field.path);
        let shape = checks.json_path(&field.path).ok_or_else(|| {
            let parts: [&[u8]; 7] = [
                b"Invalid JSONPath '",
                &field.path,
                b"' in attribute '",
                &field.name,
                b"' in index '",
                &self.name,
                b"'",
            ];
            Code::PathBad.error(parts.concat())
        });
        match &mut field.kind {
            FieldKind::Vector(vector) => vector.multi = !shape?.single,
            FieldKind::Text(_) if field.indexed && self.offsets && renames => {
                field.undefined_order = !shape?.ordered
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check_room_for(&self, name: &[u8]) -> Result {
        if self.fields.len() == MAX_FIELDS {
            Err(Code::LimitOver.error(format!("Schema is limited to {MAX_FIELDS} fields")))
        } else if self.field(name).is_some() {
            Err(Code::QueryBad.around("Duplicate field in schema - ", name, ""))
        } else {
            Ok(())
        }
    }

    pub(super) fn add_field(&mut self, mut field: Field) -> Result {
        if let (FieldKind::Text(text), true) = (&mut field.kind, field.indexed) {
            let bit = self.text_field_count();
            if bit == MAX_TEXT_FIELDS {
                return Err(Code::LimitOver.error(format!(
                    "Schema is limited to {MAX_TEXT_FIELDS} TEXT fields"
                )));
            }
            text.bit = Some(bit as u8);
        }
        self.fields.push(field);
        Ok(())
    }
}

/// `path [AS name]`
fn read_names<'a>(words: &mut Words<'a>) -> Result<(&'a [u8], &'a [u8])> {
    let path = words.word().of("SCHEMA")?;
    let name = if words.keyword("AS") {
        words.next()
    } else {
        Some(path)
    };
    Ok((
        path,
        name.ok_or_else(|| Code::ParseArgs.error("AS requires an argument"))?,
    ))
}
