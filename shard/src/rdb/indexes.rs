//! The definitions of search indexes, which a snapshot holds in a module's record before its keys.
//!
//! ```text
//! | 247 | module id | when: a field | field ... | 0 |
//! ```

use tessera_search::definition::{self, Definition, RDB_VERSION, RdbField};

use super::module::{self, DOUBLE, END, FLOAT, SIGNED, STRING, UNSIGNED};
use super::wire::{self, Source};
use super::write::Writer;
use super::{Error, Reader, Result};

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

/// Reads a whole `Record::Indexes`, or gives the reason why it cannot.
pub fn parse_indexes(record: &[u8]) -> std::result::Result<Vec<Definition>, String> {
    let (version, fields) = fields(record).map_err(|_| "they are damaged")?;
    definition::load(version.into(), &fields).map_err(|error| error.0.escape_ascii().to_string())
}
