//! The definitions of search indexes, and the dictionaries of spell checking. A snapshot holds each in a module's
//! record before its keys.
//!
//! ```text
//! | 247 | module id | when: a field | field ... | 0 |
//! ```

use std::collections::BTreeMap;

use tessera_search::definition::{self, Definition, Loaded, RdbField};
use tessera_search::dictionaries;

use super::module::{self, DOUBLE, END, FLOAT, SIGNED, STRING, UNSIGNED};
use super::wire::{self, Source};
use super::write::Writer;
use super::{Error, Reader, Result};
use crate::Db;
use crate::search::Indexes;

pub(super) const NAME: &str = "ft_index0";
pub(super) const DICTIONARIES: &str = "scdtype00";
const MODULE_DATA: u8 = 247;
/// Redis gives a module the record's own word for when it was written, wherever it stands.
const BEFORE_KEYS: u64 = 1;
const AFTER_KEYS: u64 = 2;

/// Empty if there is nothing to save.
pub(crate) fn records(indexes: &Indexes) -> Vec<u8> {
    let mut out = Writer::default();
    if indexes.definitions().len() > 0 {
        let id = module::id(NAME, definition::RDB_VERSION as u16);
        write(
            &mut out,
            id,
            BEFORE_KEYS,
            definition::save(indexes.definitions()),
        );
    }
    if !indexes.dictionaries.is_empty() {
        let id = module::id(DICTIONARIES, dictionaries::RDB_VERSION as u16);
        write(&mut out, id, AFTER_KEYS, indexes.dictionaries.save());
    }
    out.0
}

fn write(out: &mut Writer, id: u64, when: u64, fields: Vec<RdbField>) {
    out.raw(&[MODULE_DATA])
        .number(id)
        .number(UNSIGNED)
        .number(when);
    for field in fields {
        match field {
            RdbField::Unsigned(number) => out.number(UNSIGNED).number(number),
            RdbField::Signed(number) => out.number(UNSIGNED).number(number as u64),
            RdbField::Double(number) => out.number(DOUBLE).raw(&number.to_le_bytes()),
            RdbField::Float(number) => out.number(FLOAT).raw(&number.to_le_bytes()),
            RdbField::String(bytes) => out.number(STRING).string(&bytes),
        };
    }
    out.number(END);
}

/// The module's id, and the fields after "when".
fn fields(record: &[u8]) -> Result<(u64, Vec<RdbField>)> {
    let (reader, mut fields) = (&mut Reader::of_record(record, None), Vec::new());
    reader.take(1)?;
    let id = reader.number()?;
    wire::skip_numbers(reader, 2)?;
    loop {
        fields.push(match reader.number()? {
            END => return Ok((id, fields)),
            SIGNED => RdbField::Signed(reader.number()? as i64),
            UNSIGNED => RdbField::Unsigned(reader.number()?),
            FLOAT => RdbField::Float(f32::from_le_bytes(wire::array(reader)?)),
            DOUBLE => RdbField::Double(reader.double()?),
            STRING => RdbField::String(reader.string()?),
            _ => return Err(Error::Damaged),
        });
    }
}

/// By the name of each index, the requests that make it over keys that are there already.
pub type Definitions = BTreeMap<Vec<u8>, Vec<Vec<Vec<u8>>>>;

fn requests(definition: &Definition) -> Vec<Vec<Vec<u8>>> {
    let mut definition = definition.clone();
    definition.skip_initial_scan = false;
    let mut requests = definition.requests();
    // Without SKIPINITIALSCAN, the last of the synonyms has the keys indexed again.
    if let Some(words) = (requests.iter_mut()).rfind(|words| words[0] == b"FT.SYNUPDATE") {
        words.remove(3);
    }
    requests
}

impl Db<'_> {
    pub fn definitions(&self) -> Definitions {
        (self.indexes().definitions())
            .map(|definition| (definition.name.clone(), requests(definition)))
            .collect()
    }

    pub fn has_dictionaries(&self) -> bool {
        !self.indexes().dictionaries.is_empty()
    }

    /// Makes those indexes of a whole `Record::Indexes` that it can, since the keys are of use without the
    /// others. Gives what the log should say.
    pub fn load_indexes(&mut self, record: &[u8]) -> Result<Vec<String>> {
        let (id, fields) = fields(record)?;
        if module::name(id, 9) == DICTIONARIES {
            let is_whole = self.edit_dictionaries(|all| all.load(&fields)).is_some();
            let warning = "Dropped the spelling dictionaries that cannot be read";
            return Ok(Vec::from_iter((!is_whole).then(|| warning.into())));
        }
        let Loaded {
            definitions,
            losses,
        } = definition::load(module::version(id).into(), &fields);
        let dropped = |which: &str, why: &[u8]| format!("Dropped {which}: {}", why.escape_ascii());
        let mut warnings = Vec::from_iter(losses.iter().map(|(which, why)| dropped(which, &why.0)));
        for definition in definitions {
            let which = format!("the search index \"{}\"", definition.name.escape_ascii());
            let warning = definition.warning();
            warnings.extend(match self.restore_indexes(vec![definition]) {
                Ok(()) => warning,
                Err(error) => Some(dropped(&which, &error.text(""))),
            });
        }
        Ok(warnings)
    }
}
