//! The definitions of search indexes, which a snapshot holds in a module's record before its keys.
//!
//! ```text
//! | 247 | module id | when: a field | field ... | 0 |
//! ```

use tessera_search::definition::{self, Definition, Loaded, RDB_VERSION, RdbField};

use super::module::{self, DOUBLE, END, FLOAT, SIGNED, STRING, UNSIGNED};
use super::wire::{self, Source};
use super::write::Writer;
use super::{Error, Reader, Result};
use crate::Db;

pub(super) const NAME: &str = "ft_index0";
const MODULE_DATA: u8 = 247;
const BEFORE_KEYS: u64 = 1;

/// Empty if there are none.
pub(crate) fn record<'a>(definitions: impl ExactSizeIterator<Item = &'a Definition>) -> Vec<u8> {
    let mut out = Writer::default();
    if definitions.len() > 0 {
        out.raw(&[MODULE_DATA])
            .number(module::id(NAME, RDB_VERSION as u16));
        out.number(UNSIGNED).number(BEFORE_KEYS);
        for field in definition::save(definitions) {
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
    out.0
}

/// The version, and the fields after "when".
fn fields(record: &[u8]) -> Result<(u16, Vec<RdbField>)> {
    let (reader, mut fields) = (&mut Reader::of_record(record, None), Vec::new());
    reader.take(1)?;
    let version = module::version(reader.number()?);
    wire::skip_numbers(reader, 2)?;
    loop {
        fields.push(match reader.number()? {
            END => return Ok((version, fields)),
            SIGNED => RdbField::Signed(reader.number()? as i64),
            UNSIGNED => RdbField::Unsigned(reader.number()?),
            FLOAT => RdbField::Float(f32::from_le_bytes(wire::array(reader)?)),
            DOUBLE => RdbField::Double(reader.double()?),
            STRING => RdbField::String(reader.string()?),
            _ => return Err(Error::Damaged),
        });
    }
}

impl Db<'_> {
    /// Makes those indexes of a whole `Record::Indexes` that it can, since the keys are of use without the
    /// others. Gives what the log should say.
    pub fn load_indexes(&mut self, record: &[u8]) -> Result<Vec<String>> {
        let (version, fields) = fields(record)?;
        let Loaded {
            definitions,
            losses,
        } = definition::load(version.into(), &fields);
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
